""".vfs/status, errors and log."""

import errno
import os

import pytest

from tests.observing import fails_with, fill, give_view
from tests.site import shell


def test_the_control_folder_opens_by_name_at_the_root_and_is_not_listed(planner_root, planner):
    assert ".vfs" not in os.listdir(planner_root)
    assert {"ctl", "errors", "log", "status"} <= set(os.listdir(planner_root / ".vfs"))
    assert not (planner / ".vfs").exists()
    assert not (planner_root / ".vfs/nothing").exists()


def test_programs_that_read_all_of_the_control_folder_come_to_an_end(new_site, tmp_path):
    new_site.call("init")
    new_site.call("index", "model", "none")
    root = new_site.mount("owner")
    fill(root, ".gitignore", "notes/plan.md")
    new_site.call("tag", "v1")
    script = """set -e; cd "$V"
        timeout 20 cat * */* 2>/dev/null || [ $? = 1 ]
        # As rg and fd do.
        timeout 20 find . -type d -exec sh -c 'test ! -e "$0/.gitignore" || cat "$0/.gitignore"' {} ';'
        timeout 20 grep -r plan .
        timeout 20 tar -cf "$T/control.tar" .
        timeout 20 cp -r . "$T/copy" """
    assert "./at/v1/notes/plan.md:notes/plan.md" in shell(script, V=root / ".vfs", T=tmp_path).stdout
    assert "agent: owner" in (tmp_path / "copy/status").read_text()


def test_the_control_folder_cannot_be_changed(planner_root, planner):
    control = planner_root / ".vfs"
    fill(planner, "mine")
    for change in (
        lambda: (control / "status").write_text("mine"),
        lambda: (control / "new").write_text("mine"),
        lambda: (control / "new.tmp").write_text("mine"),
        lambda: control.rename(planner / "moved"),
        lambda: (planner / "mine").rename(control / "mine"),
        (control / "new").mkdir,
        (control / "ctl").unlink,
        control.rmdir,
    ):
        with fails_with(errno.EACCES):
            change()


def test_status_says_who_i_am_and_what_i_may_do(site, here, guest_root):
    give_view(site, here, "write:/", "hide:/vault")
    (latest,) = site.json("log", "-n", 1)
    assert (guest_root / ".vfs/status").read_text().splitlines()[:7] == [
        "agent: guest",
        "workspace: main",
        f"commit: {latest['commit']}",
        f"run: {next(m['run'] for m in site.json('status')['mounts'] if m['agent'] == 'guest')}",
        "view (the last match wins):",
        f"  write:{here}",
        f"  hide:{here}/vault",
    ]


def test_errors_explains_my_refusals_to_me_alone(site, here, guest, guest_root, planner_root):
    give_view(site, here, "read:/")
    with fails_with(errno.EACCES):
        (guest / "a").write_text("no")
    assert not (guest / "missing").exists()
    last = (guest_root / ".vfs/errors").read_text().splitlines()[-1]
    assert last.partition("  ")[2] == (
        f"{here}/a: not changed: guest may not write there. "
        "Write where .vfs/status says you may, or ask the owner for access."
    )
    assert f"{here}/" not in (planner_root / ".vfs/errors").read_text()


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", "dcba"),
        ("limit=2", "dc"),
        ("limit=2&offset=1", "cb"),
        ("limit=0", ""),
        ("agent=eq.planner&limit=2", "ca"),
        ("agent=neq.planner", "db"),
        ("agent=not.in.(planner,nobody)", "db"),
        ("or=(agent.ilike.EX_C%25,agent.in.(%22a,b%22))", "db"),
        ("path=like.*%2Fb", "b"),
        ("commit=gt.{a}&commit=lte.{c}", "cb"),
        ("time=gt.2000-01-01", "dcba"),
        ("time=lt.2000-01-01", ""),
        ("order=commit.asc&limit=3", "abc"),
        ("order=agent.desc,commit", "acbd"),
    ],
)
def test_the_log_takes_options_after_a_question_mark(
    site, here, planner, executor, guest_root, options, names
):
    for name, folder in zip("abcd", (planner, executor) * 2, strict=True):
        fill(folder, name)
    site.call("agent", "set", "guest", f"read:{here}")
    commits = {entry["paths"][0][-1]: entry["commit"] for entry in site.json("log", "-n", 4)}
    log = guest_root / f".vfs/log?message=like.*{here[1:]}%2F*&{options.format_map(commits)}"
    lines = [line.split("  ") for line in log.read_text().splitlines()]
    assert [(int(commit), agent, change) for commit, _, agent, change in lines] == [
        (commits[name], "planner" if name in "ac" else "executor", f"create {here}/{name}") for name in names
    ]
    assert log.name not in os.listdir(log.parent)


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("limit=many", "limit is 'many'"),
        ("agent=planner", "no operator 'planner'"),
        ("colour=eq.red", "'colour' is not an option of this file"),
        ("commit=gt.x", "commit: 'x' is not a number"),
        ("time=gt.03.04.2024", "2024-03-04 or 2024-04-03"),
        ("order=colour", "no column 'colour'"),
    ],
)
def test_a_bad_option_is_explained(planner_root, option, reason):
    with fails_with(errno.EINVAL):
        (planner_root / f".vfs/log?{option}").read_text()
    assert reason in (planner_root / ".vfs/errors").read_text()
