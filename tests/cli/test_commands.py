"""What the commands print, and how they exit."""

import errno
import json
import random
import signal
import subprocess
import sys

import click
import pytest

from tests.observing import fails_with, fill, listing
from tests.site import MOUNTCTL, soon
from vfs.cli.main import mountctl


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *MOUNTCTL[1:], "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"psycopg", "trio", "boto3", "botocore", "pyfuse3", "rich"}
    assert done.stdout.partition("Everyday:\n")[2].split()[0] == "up"


def test_every_command_has_help(new_site):
    for name, command in mountctl.commands.items():
        assert command.help
        for below in command.commands if isinstance(command, click.Group) else ():
            assert command.commands[below].help
            assert new_site.call(name, below, "--help").startswith(f"Usage: mountctl {name} {below} ")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["agent", "show", "owner"], 0),
        (["agent", "show", "nobody"], 1),
        (["dance"], 2),
        (["mount", "owner"], 2),
        (["mount", "owner", "folder", "--lag", "nan"], 2),
        (["agent", "set", "owner"], 2),
        (["log", "-n", "0"], 2),
    ],
)
def test_exit_0_is_success_1_failure_and_2_wrong_usage(site, arguments, status):
    done = site.run(*arguments, check=False)
    assert done.returncode == status
    assert (bool(done.stdout), bool(done.stderr)) == (status == 0, status != 0)


def test_status_and_check_show_a_live_mount(site, planner_root):
    status = site.json("status")
    assert (status["database"], status["running"]) == (site.embedded.url, True)
    (entry,) = [entry for entry in status["mounts"] if entry["path"] == str(planner_root)]
    assert (entry["agent"], entry["workspace"]) == ("planner", "main")
    assert [str(planner_root), "planner", "main", str(entry["run"]), str(entry["pid"])] in map(
        str.split, site.call("status").splitlines()
    )
    assert site.json("check", planner_root) == {
        "path": str(planner_root),
        "agent": "planner",
        "workspace": "main",
    }
    with fails_with(errno.ENOENT, "is not a cairnfs mount"):
        site.call("check", site.folder)


def test_before_up_status_answers_and_other_commands_say_what_to_do(new_site):
    status = new_site.json("status")
    assert (status["running"], status["mounts"]) == (False, [])
    new_site.call("down")
    with fails_with(errno.ECONNREFUSED, "Start it with mountctl up"):
        new_site.call("log")


def test_a_flag_beats_the_environment_which_beats_the_file(new_site, tmp_path):
    def url(name):
        return f"postgresql:///{name}?host={tmp_path}"

    new_site.home.mkdir()
    (new_site.home / "config.toml").write_text(f'database = "{url("file")}"\n')
    assert new_site.json("status")["database"] == url("file")
    variable = {"MOUNTCTL_DATABASE": url("variable")}
    assert new_site.json("status", **variable)["database"] == url("variable")
    assert new_site.json("status", "--database", url("flag"), **variable)["database"] == url("flag")


def test_sql_prints_a_table_or_json(site):
    assert (
        site.call("sql", "select 1 as n, null as nothing, 'a\nb' as t")
        == "N  NOTHING  T\n1           a\\nb\n"
    )
    assert site.json("sql", "select name, '100%' as p from workspace where id = 1") == [
        {"name": "main", "p": "100%"}
    ]
    assert json.loads(site.run("sql", "--json", stdin="\ufeffselect 1;\r\nselect 2 as n;\r\n").stdout) == [
        {"n": 2}
    ]
    with fails_with(errno.EINVAL, 'The SQL failed: relation "nothing" does not exist.'):
        site.call("sql", "select * from nothing")


def test_sql_can_show_every_table(site):
    site.call("agent", "token", "owner")
    for table in site.json("sql", "select tablename from pg_tables where schemaname = 'cairnfs'"):
        site.call("sql", f"select * from {table['tablename']} limit 5")
    assert site.json("sql", "select '-infinity'::timestamptz as t") == [{"t": "-infinity"}]


def test_sql_runs_what_cannot_run_in_a_transaction(site):
    assert site.json("sql", "vacuum branch") == []


def test_an_agents_life(site):
    def listed():
        return [agent for agent in site.json("agent", "list") if agent["name"] == "ada"]

    ada = {
        "name": "ada",
        "person": True,
        "owner": False,
        "paused": False,
        "claims": {},
        "rules": ["read:/a", "hide:**/.env"],
        "given": ["read:/a", "hide:**/.env"],
        "quota": {"bytes": None, "files": None},
        "tokens": [],
    }
    assert site.json("agent", "add", "ada", "--person", *ada["rules"]) == ada
    assert listed() == [ada]
    with fails_with(errno.EEXIST, "already an agent named ada"):
        site.call("agent", "add", "ada", "write:/")
    assert site.json("agent", "grant", "ada", "write:/b")["rules"] == [*ada["rules"], "write:/b"]
    assert site.json("agent", "set", "ada", "read:/c") == ada | {"rules": ["read:/c"], "given": ["read:/c"]}
    assert (
        site.call("agent", "show", "ada")
        == "ada (person)\nview:\n  read:/c\nquota:\n  none\ntokens:\n  none\n"
    )
    site.call("agent", "remove", "ada")
    assert listed() == []
    assert site.json("agent", "add", "ada") == ada | {"person": False, "rules": [], "given": []}
    site.call("agent", "remove", "ada")
    for command in (["remove", "owner"], ["set", "owner", "read:/"], ["add", "two words"], ["add", ""]):
        with fails_with(errno.EINVAL):
            site.call("agent", *command)


def test_workspaces_share_nothing(site, planner_root, tmp_path):
    def names():
        return [workspace["name"] for workspace in site.json("workspace", "list")]

    site.expected_warnings.append("This access has ended")
    site.call("workspace", "add", "second")
    with fails_with(errno.EEXIST, "already a workspace named second"):
        site.call("workspace", "add", "second")
    assert {"main", "second"} <= set(names())
    mount = site.mount("owner", "--workspace", "second", name="second")
    assert listing(mount) == ["WORKSPACE.md"]
    (mount / "only-here").write_bytes(random.Random(0).randbytes(200_000))
    assert not (planner_root / "only-here").exists()
    assert [entry["paths"] for entry in site.json("log", mount)] == [["/only-here"]]
    with fails_with(errno.ENOENT, "no agent named planner"):
        site.call("--workspace", "second", "--as", "planner", "log")
    with fails_with(errno.ENOTEMPTY, "Add --yes"):
        site.call("workspace", "remove", "second")
    site.call("workspace", "remove", "second", "--yes")
    assert "second" not in names()
    with fails_with(errno.EACCES):
        (mount / "only-here").read_bytes()
    site.call("umount", mount)
    with fails_with(errno.ENOENT, "no workspace named second"):
        site.call("--workspace", "second", "log")


def test_a_mount_in_the_foreground_commits_what_is_open_when_it_is_stopped(site, here, planner, tmp_path):
    mount = tmp_path / "a folder, with\tan odd name"
    with subprocess.Popen(
        [*MOUNTCTL, "mount", "planner", mount, "--foreground"], env=site.environment
    ) as process:
        try:
            soon((mount / ".vfs").exists, 30)
            assert site.pid(mount) == process.pid
            fill(mount / here[1:], "f")
            file = (mount / here[1:] / "f").open("wb", buffering=0)
            file.write(b"still open")
        finally:
            process.send_signal(signal.SIGTERM)
    with fails_with(errno.ENOTCONN):
        file.close()
    assert process.returncode == 0
    assert (planner / "f").read_text() == "still open"
    assert listing(mount) == []
    assert str(mount) not in [entry["path"] for entry in site.json("status")["stopped"]]


def test_an_empty_list_says_so_and_a_script_still_gets_its_header(site):
    site.call("workspace", "add", "nothing-listed")
    for command in ("conflicts", "locks", "tag", "retention", "branch list", "request list", "source list"):
        done = site.invoke("--workspace", "nothing-listed", *command.split())
        assert done.stderr.startswith("There are no "), command
        assert [line.isupper() for line in done.stdout.splitlines()] == [True], command
    assert site.invoke("--workspace", "nothing-listed", "--json", "conflicts").output == "[]\n"
    site.call("workspace", "remove", "nothing-listed", "--yes")
