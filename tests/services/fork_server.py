"""A process that imports our code once, and forks a copy of itself for each order on its standard input.

An order brings the copy's three streams, a socket on which this reports the copy's id and then its exit
status, and the socket for orders, so that the copy's own children are forked too.
"""

import gc
import json
import os
import runpy
import select
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

from backends.blobs.s3_client import S3Client
from backends.blobs.s3_location import S3Location
from tests.services.forking import Forked, Servers

_LARGEST_ORDER = 1 << 20


def _report(channel: int, number: int) -> None:
    with suppress(OSError):
        os.write(channel, b"%d" % number)


def serve(orders: socket.socket) -> tuple[dict, socket.socket]:
    """Returns only in a copy, with its order and the socket for orders of its own."""
    children: dict[int, tuple[int, int]] = {}
    while True:
        for ready in select.select([orders, *children], [], [])[0]:
            if ready is not orders:
                pid, channel = children.pop(ready)
                _report(channel, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(channel)
                os.close(ready)
                continue
            order, descriptors, *_ = socket.recv_fds(orders, _LARGEST_ORDER, 5)
            if not order:
                os._exit(0)
            *streams, channel, further = descriptors
            if not (pid := os.fork()):
                orders.close()
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                for own in (*streams, channel, *children, *(other for _, other in children.values())):
                    os.close(own)
                os.set_inheritable(further, False)
                return json.loads(order), socket.socket(fileno=further)
            for theirs in (*streams, further):
                os.close(theirs)
            children[os.pidfd_open(pid)] = pid, channel
            _report(channel, pid)


def become(order: dict, orders: socket.socket) -> None:
    if order["new_session"]:
        os.setsid()
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["environment"])
    Forked.servers, subprocess.Popen = Servers(orders), Forked
    gc.enable()
    sys.argv[:] = order["arguments"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for module in sys.argv[1:]:
        import_module(module)
    # The first client reads S3's description for all. It connects to nothing.
    S3Client(S3Location("none", "", "http://127.0.0.1", "us-east-1"), "store", 1, "key", "secret")
    # Or each copy's first collection would write to every page that it shares.
    gc.freeze()
    become(*serve(socket.socket(fileno=os.dup(0))))
