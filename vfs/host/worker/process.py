"""The worker in the background. It answers its starter before it loads the rest, so nobody waits for that."""

import json
import os
import sys

from vfs.host.detached import READY
from vfs.host.settings import Settings, find_home
from vfs.host.worker.workers import Post


def run_detached() -> None:
    database, store, token = json.load(sys.stdin)
    settings = Settings(find_home(), database, store, token, None, None, False)
    post = Post(settings)
    is_first = post.take()
    os.write(1, READY)
    os.dup2(2, 1)
    if is_first:
        from vfs.host.worker.main import work

        work(settings, post)
