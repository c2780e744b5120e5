"""From nothing to three agents at work, and back after a stop or a crash."""

import os
import random
import signal

from tests.observing import fill, listing, snapshot
from tests.site import shell, soon

GIT = "git -c user.name=Ada -c user.email=ada@example.org"
VIEWS = {
    "researcher": ["read:/specs", "write:/research"],
    "planner": ["read:/research", "write:/plans"],
    "executor": ["read:/plans", "write:/work"],
}


def test_three_agents_pass_work_along_and_every_byte_is_back_after_down_and_up(new_site, tmp_path):
    site, workspace, specs = new_site, tmp_path / "workspace", tmp_path / "specs"
    fill(specs, *(f"{language}/{number}.md" for language in ("en", "ελ", "中文") for number in range(5)))
    (specs / "large").write_bytes(random.Random(0).randbytes(5 << 20))
    places = {"W": workspace, "SPECS": specs, "GIT_CONFIG_GLOBAL": "/dev/null"}

    printed = site.run("up", workspace).stdout
    assert "on your PATH" in printed
    assert printed.splitlines()[-3:] == [
        f"  echo hello > {workspace}/hello.md",
        "  mountctl agent add researcher read:/ write:/research",
        "  mountctl mount researcher ~/researcher",
    ]
    shell("cp -r $SPECS $W/specs", **places)
    assert snapshot(workspace / "specs", times=False) == snapshot(specs, times=False)
    for agent, rules in VIEWS.items():
        site.call("agent", "add", agent, *rules)
    researcher, planner, executor = map(site.mount, VIEWS)
    shell("cd $D && mkdir research && cat specs/en/1.md > research/notes.md", D=researcher)
    shell("cd $D && mkdir plans && tr a-z A-Z < research/notes.md > plans/plan.md", D=planner)
    shell("cd $D && mkdir work && cp plans/plan.md work/done.md", D=executor)
    assert (workspace / "work/done.md").read_text() == "EN/1.MD"
    assert listing(executor) == ["WORKSPACE.md", "plans/", "plans/plan.md", "work/", "work/done.md"]
    for file in (researcher / "specs/en/1.md", planner / "research/notes.md", executor / "plans/plan.md"):
        assert "Permission denied" in shell("echo no > $F", F=file, LC_ALL="C", check=False).stderr
    assert [(entry["agent"], *entry["paths"]) for entry in site.json("log", "-n", 6)][::2] == [
        ("executor", "/work/done.md"),
        ("planner", "/plans/plan.md"),
        ("researcher", "/research/notes.md"),
    ]

    shell(f"cd $SPECS && git init -q && git add ?? && {GIT} commit -qm First", **places)
    shell(
        f"git clone -q $SPECS $W/clone && cd $W/clone && echo more >> en/1.md && {GIT} commit -qam Next",
        **places,
    )
    before = snapshot(workspace)
    del before["WORKSPACE.md"]
    site.run("down")
    assert [listing(mount) for mount in (workspace, researcher, planner, executor)] == [[]] * 4
    assert not site.json("status")["running"]

    shell("rm -rf $CACHE", CACHE=site.home / "cache")
    restarted = site.run("up")
    assert (restarted.stdout, restarted.stderr.count(" is mounted as ")) == ("", 4)
    after = snapshot(workspace)
    assert after.keys() ^ before.keys() == {"WORKSPACE.md"}
    assert [name for name in before if after[name] != before[name]] == []
    assert (executor / "work/done.md").read_text() == "EN/1.MD"
    checked = shell("cd $W/clone && git fsck --strict && git status -s && git log --format=%s", **places)
    assert checked.stdout == "Next\nFirst\n"


def test_up_recovers_from_a_killed_mount_and_a_killed_database(new_site, tmp_path):
    site, workspace = new_site, tmp_path / "workspace"
    site.expected_warnings.append("waiting out an outage")
    site.call("up", workspace)
    fill(workspace, "first")
    pid = site.pid(workspace)
    assert site.call("up", workspace) == ""
    assert site.pid(workspace) == pid

    os.kill(pid, signal.SIGKILL)
    soon(lambda: site.json("status")["stopped"])
    checked = site.run("check", workspace, check=False)
    assert (checked.returncode, checked.stderr) == (
        1,
        f"mountctl: The mount at {workspace} is dead: its process has ended. Run mountctl up.\n",
    )
    site.call("up", workspace)
    fill(workspace, "second")

    (row,) = site.json("sql", "select split_part(pg_read_file('postmaster.pid'), E'\\n', 1)::int as pid")
    for pid in (site.pid(workspace), row["pid"]):
        os.kill(pid, signal.SIGKILL)
    soon(lambda: not site.embedded.running() and site.json("status")["stopped"])
    site.call("up")
    assert [(workspace / name).read_text() for name in ("first", "second")] == ["first", "second"]

    site.call("unmount", workspace)
    assert "agent add researcher" in site.call("up")
    site.call("agent", "add", "researcher")
    assert site.call("up") == ""
    assert site.json("status")["mounts"] == []
