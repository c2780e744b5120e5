"""Watching a workspace: one event for each save that the view may see."""

import json
import signal

import psycopg
import pytest

from tests.actors import Cast, append, command, control, error_of
from tests.site import MOUNTCTL, shell, soon

SAVES = {
    "redirect": ("echo new > f", "write", "f"),
    "new file": ("echo new > g", "create", "g"),
    "empty file": ("touch g", "create", "g"),
    "append": ("echo new >> f", "append", "f"),
    "several writes": ("{ echo 1; echo 2; echo 3; } > f", "write", "f"),
    "sed": ("sed -i s/old/new/ f", "write", "f"),
    "tmp and mv": ("echo new > f.tmp; mv f.tmp f", "write", "f"),
    "vim": (
        "vim -N -u NONE -i NONE -es -c 'set backupskip= writebackup' -c s/old/new/ -c wq f",
        "write",
        "f",
    ),
    "cp -p": ("cp -p f g", "create", "g"),
    "rsync": ("rsync -a f g", "create", "g"),
    "mkdir": ("mkdir g", "create", "g"),
    "chmod": ("chmod 600 f", "set", "f"),
    "rm": ("rm f", "remove", "f"),
    "mv": ("mv f g", "rename", "g"),
}


@pytest.fixture
def cast():
    with Cast() as processes:
        yield processes


@pytest.fixture
def head(site):
    return lambda: site.json("log", "-n", "1")[0]["commit"]


def events_until(reader, last_path):
    events = []
    while (event := json.loads(reader.line()))["paths"] != [last_path]:
        events.append(event)
    return events


@pytest.mark.parametrize("tool", SAVES)
def test_a_save_is_one_event(cast, here, planner, executor, tool):
    script, kind, name = SAVES[tool]
    (planner / "f").write_text("old\n")
    reader = cast.cat(control(executor) / "watch")
    shell(f'cd "$P"; {script}; mkdir end', P=planner)
    events = events_until(reader, f"{here}/end")
    assert [(e["agent"], [(c["kind"], c["path"]) for c in e["changes"]]) for e in events] == [
        ("planner", [(kind, f"{here}/{name}")])
    ]


def test_a_save_that_is_flushed_in_parts_keeps_one_number_and_is_one_event_in_a_replay(
    cast, head, here, planner, executor
):
    """A flush does not say whether it is the last, and a live watcher is not kept waiting to find out."""
    (planner / "f").write_text("old\n")
    start, reader = head(), cast.cat(control(executor) / "watch")
    shell('cd "$P"; { /bin/echo 1; /bin/echo 2; /bin/echo 3; } > f; mkdir end', P=planner)
    live = events_until(reader, f"{here}/end")
    assert ({event["save"] for event in live}, live[-1]["commit"]) == ({start + 1}, start + 3)
    assert events_until(cast.cat(control(executor) / f"watch?after={start}"), f"{here}/end") == live[-1:]


def test_an_event_says_what_the_log_says(site, cast, here, planner, executor):
    reader = cast.cat(control(executor) / "watch")
    command(planner, "message Plan the week")
    (planner / "d").mkdir()
    command(planner, "message")
    event = json.loads(reader.line())
    assert (event, event["message"]) == (site.json("log", here)[0], "Plan the week")


def test_only_what_the_view_may_see_and_nothing_quiet_is_told(site, cast, here, planner, guest_root):
    site.call("agent", "set", "guest", f"read:{here}", f"hide:{here}/secret*")
    reader = cast.cat(guest_root / ".vfs/watch")
    shell(
        """cd "$P"; echo x > secret; echo x > open; mv open secret2; mkdir .git; echo x > .git/HEAD
        sqlite3 db 'create table t (n)'; echo x > last; mkdir end""",
        P=planner,
    )
    events = events_until(reader, f"{here}/end")
    paths = {path for event in events for path in event["paths"]}
    # Whether `open` is told depends on whether it was still in sight when the watcher asked.
    assert paths - {f"{here}/open"} == {f"{here}/last"}
    assert "secret" not in json.dumps(events)


def test_a_watch_resumes_from_any_event_with_no_gap(head, here, planner, executor):
    start = head()
    shell(
        'cd "$P"; echo 1 > a; exec 3> b; echo 2 > c; echo 3 >&3; exec 3>&-; sed -i s/1/4/ a; rm c', P=planner
    )

    def replay(after, count):
        text = (control(executor) / f"watch?after={after}&limit={count}").read_text()
        return [json.loads(line) for line in text.splitlines()]

    events = replay(start, 5)
    assert [event["paths"] for event in events] == [[f"{here}/{name}"] for name in "acbac"]
    for told, event in enumerate(events[:-1], 1):
        assert [e["commit"] for e in replay(event["commit"], 5 - told)] == [
            e["commit"] for e in events[told:]
        ]


def test_mountctl_watch_replays_more_than_a_page_of_one_folder(site, head, here, planner):
    start = head()
    (planner / "outside").mkdir()
    (planner / "d").mkdir()
    for number in range(250):
        (planner / f"d/{number}").mkdir()
    lines = site.call("watch", f"{here}/d", "--after", start, "-n", 251).splitlines()
    assert [json.loads(line)["commit"] for line in lines] == list(range(start + 2, start + 253))


def test_a_number_from_the_future_is_refused(head, planner):
    assert error_of((control(planner) / f"watch?after={head() + 1000}").read_text) == "EINVAL"


def test_watchers_miss_nothing_across_lost_connections(site, cast, head, here, planner, executor):
    (planner / "log").write_text("start\n")
    start = head()
    watchers = [
        cast.cat(control(executor) / "watch"),
        cast.start(*MOUNTCTL, "watch", "--after", start, environment=site.environment),
    ]
    follower = cast.cat(control(executor) / f"follow{here}/log")
    with psycopg.connect(site.embedded.url, autocommit=True) as database:
        for number in range(1, 5):
            append(planner / "log", f"{number}\n")
            assert [json.loads(watcher.line())["commit"] for watcher in watchers] == [start + number] * 2
            assert follower.line() == f"{number}\n"
            database.execute(
                "select pg_terminate_backend(pid) from pg_stat_activity where usename ~ '^cairnfs_mount'"
            )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_blocked_reader_can_be_killed(cast, planner, number):
    reader = cast.cat(control(planner) / "watch")
    (planner / "d").mkdir()
    reader.line()
    reader.process.send_signal(number)
    assert reader.process.wait(20) == -number


def test_agents_shows_who_is_here(site, cast, planner):
    def visitors():
        lines = (control(planner) / "agents").read_text().splitlines()
        return [line.split()[:2] for line in lines if line.startswith(("planner ", "tourist "))]

    site.call("agent", "add", "tourist", "--person", "read:/")
    assert visitors() == [["planner", "agent"]]
    root = site.mount("tourist")
    assert visitors() == [["planner", "agent"], ["tourist", "person"]]
    reader = cast.cat(root / ".vfs/watch")
    site.call("unmount", "--force", root)
    assert reader.process.wait(20) == 1
    soon(lambda: visitors() == [["planner", "agent"]])
