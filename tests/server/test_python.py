"""The `cairnfs` package."""

import errno
import inspect
import io
import os
import re
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import trio

import cairnfs
from tests.fuse.claims import JOBS, add_jobs, claim, race
from tests.server.doors import connect
from tests.site import shell


def test_the_blocking_form_has_every_method():
    def methods(kind):
        return {name for name, _ in inspect.getmembers(kind, callable) if not name.startswith("_")}

    assert methods(cairnfs.Client) - methods(cairnfs.BlockingClient) == {"reading", "files_at"}


def test_a_script(served, top, mounted):
    with connect(served) as workspace:
        events = workspace.events(f"/{top}")
        saved = workspace.write(f"/{top}/a", io.BytesIO(b"0123"), message="Why")
        assert (next(events).message, workspace.read(f"/{top}/a", 1, 2).data) == ("Why", b"12")
        (mounted / "a").write_text("other")
        with pytest.raises(cairnfs.CairnError) as refusal:
            workspace.write(f"/{top}/a", "x", if_version=saved.version)
        assert refusal.value.errno == errno.ESTALE
        workspace.download(f"/{top}/a", copy := io.BytesIO(), at=str(saved.commit))
        assert copy.getvalue() == b"0123"
    with pytest.raises(cairnfs.CairnError, match="closed"):
        workspace.head()


def test_a_wrong_name_or_token_is_a_plain_error(served):
    with pytest.raises(cairnfs.CairnError, match="nobody"):
        connect(served, "nobody")
    with pytest.raises(cairnfs.CairnError, match="token"):
        connect(served, token="cairn_wrong")


def test_async_on_a_branch(served, top, mounted):
    served.call("branch", "add", top)

    async def main():
        async with cairnfs.connect_async(workspace=served.workspace, branch=top) as workspace:
            await workspace.write(f"/{top}/a", "draft")

    with patch.dict(os.environ, served.site.environment, clear=True):
        trio.run(main)
    assert not (mounted / "a").exists()
    served.call("branch", "merge", top)
    assert (mounted / "a").read_text() == "draft"


def test_the_manuals_script_runs_and_a_script_that_never_closes_ends(site, tmp_path):
    root = Path(__file__).parents[2]
    example = re.search(r"(?s)```python\n(.*?)```", (root / "docs/python.md").read_text())[1]
    (tmp_path / "a.py").write_text(f"{example}\nleft_open = cairnfs.connect()\n")
    done = shell(
        '"$PYTHON" "$SCRIPT"',
        PYTHON=sys.executable,
        SCRIPT=tmp_path / "a.py",
        **site.environment | {"PYTHONPATH": root},
    )
    assert (done.stdout.splitlines()[0], done.stderr) == ("- [x] Ship it", "")


def test_a_wrong_argument_is_named_and_changes_nothing(served, top, mounted):
    (mounted / "a").write_text("one")
    path = f"/{top}/a"
    with connect(served) as workspace:
        for name, call in [
            ("data", lambda: workspace.write(path, None)),
            ("data", lambda: workspace.write(path, io.StringIO("text"))),
            ("offset", lambda: workspace.read(path, -1)),
            ("into", lambda: workspace.download(path, "copy")),
            ("path", lambda: workspace.exists(None)),
            ("limit", lambda: workspace.log(limit=0)),
            ("duration", lambda: workspace.lock(path, duration=60)),
            ("rules", lambda: workspace.add_agent("someone", "read:/")),
            ("paths", lambda: workspace.approve(1, paths=path)),
            ("inputs", lambda: workspace.start("flow", inputs={"count": 1})),
            ("keep", lambda: workspace.resolve(1, keep="mine")),
        ]:
            with pytest.raises(cairnfs.CairnError, match=f"as `{name}`. Give"):
                call()
    assert (mounted / "a").read_text() == "one"


def test_what_one_call_gives_another_takes(served, top, mounted):
    with connect(served) as workspace:
        first = workspace.write(path := Path("/", top, "a"), bytearray(b"caf\xe9\n")).commit
        workspace.write(path, workspace.read_text(path, encoding="cp1252") + "more\n", encoding="cp1252")
        assert (mounted / "a").read_bytes() == b"caf\xe9\nmore\n"
        assert workspace.read(path, at=first).data == b"caf\xe9\n"
        assert len(workspace.log(path, since=first)) == len(workspace.diff(path, since=first)) == 1
        workspace.restore(path, first)
    assert (mounted / "a").read_bytes() == b"caf\xe9\n"


@pytest.mark.parametrize("replace", [False, True])
def test_a_job_that_a_script_and_a_mount_rename_at_once_has_one_winner(served, top, mounted, replace):
    add_jobs(mounted)
    with connect(served) as one, connect(served) as other:

        def move(workspace, job):
            try:
                workspace.move(f"/{top}/todo/{job}", f"/{top}/doing/{job}", replace=replace)
            except cairnfs.CairnError as error:
                raise OSError(error.errno, error.message) from error

        outcomes = race([partial(move, one), partial(move, other), partial(claim, mounted)])
    assert [outcome[None] for outcome in outcomes] == [1] * len(JOBS)
    assert sorted(os.listdir(mounted / "doing")) == JOBS
