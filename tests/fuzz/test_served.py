"""The targets that need Postgres, or a mount."""

import errno
import os

import pytest
from hypothesis import strategies as st

from backends.postgres.driver.connection import connect
from tests.fuzz.properties import GLOBS, PATHS
from tests.fuzz.running import Property, Target, run
from tests.fuzz.targets import MAX_COMMAND_LENGTH
from vfs.core.access.globs import compile_glob
from vfs.core.access.view import glob_matches

COMMANDS = [
    "message hello", "lock /a --for 10m", "unlock '/a'", "resolve 1 ours", "restore /a --to 2h",
    "undo --commit 1",
    "undo --since 0001-01-02", "tag v1 1", "merge b", "commit b", "drop b", "submit b text",
    "comment 1 text",
    "withdraw 1 /a", "approve 1@1", "reject #1 no", "start /a.workflow.yaml /a n=1", "cancel 1", "retry 1",
]  # fmt: skip


def test_python_and_postgres_match_a_glob_alike(site):
    def check(given):
        text, names, ending = given
        glob, paths = compile_glob(text, with_backups=True), [f"/{name}{ending}" for name in names]
        query = "select array(select path ~ %s from unnest(%s::text[]) path)"
        (found,) = connection.execute(query, [glob.pattern, paths]).fetchone()
        assert [glob_matches(glob, path.encode()) for path in paths] == found

    with connect(site.embedded.url) as connection:
        run(Property(check, st.tuples(GLOBS, PATHS, st.sampled_from(["", "/", "~", ".bak"]))), examples=40)


@pytest.fixture
def own_ctl(site):
    """In a workspace of its own, since commands leave tags and locks."""
    site.call("workspace", "add", "fuzzed-ctl")
    root = site.mount("owner", "--workspace", "fuzzed-ctl", name="fuzzed-ctl")
    (root / "a").write_text("a")
    yield root / ".vfs/ctl"
    site.call("umount", root)
    site.call("workspace", "remove", "fuzzed-ctl", "--yes")


def test_no_line_of_ctl_is_an_internal_error(own_ctl):
    def send(line):
        descriptor = os.open(own_ctl, os.O_WRONLY)
        try:
            os.write(descriptor, line + b"\n")
        except OSError as error:
            if error.errno == errno.EIO:
                raise
        finally:
            os.close(descriptor)

    target = Target(send, COMMANDS, [*"'\"/@#=-", "..", "--for", "--to=", "9" * 300], MAX_COMMAND_LENGTH)
    run(Property(send, target.inputs()), examples=150)
