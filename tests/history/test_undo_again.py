"""Undo knows what is already undone."""

import random

import pytest

from backends.postgres.driver.connection import connect
from backends.postgres.schema.migrate import migrations
from tests.observing import append, ctl, fill, give_view, head, listing, replace_in, status_line, texts
from tests.site import shell

LINES = "".join(f"line {n}\n" for n in range(1, 7))
NOTHING = {"commit": None, "changes": [], "conflicts": []}


@pytest.fixture
def undo(site, here, planner, planner_root):
    """Undoes what an agent has done in this test."""
    start = head(planner_root)
    return lambda *more, agent="executor", path=here: site.json(
        "undo", path, "--agent", agent, "--since", start, *more
    )


def marks(site, path):
    """Oldest first, what has undone each of the executor's saves."""
    return [save["undone_by"] for save in site.json("log", path, "--agent", "executor")][::-1]


def do_everything(folder):
    append(folder / "log.md", "done\n")
    replace_in(folder / "text.md", "line 2", "edited")
    (folder / "gone").unlink()
    (folder / "moved").rename(folder / "elsewhere")
    (folder / "mode").chmod(0o700)
    fill(folder, "new/made")


@pytest.mark.parametrize("again", ["agent", "run", "commits", "restore first"])
def test_a_second_undo_spares_the_same_changes_by_another_agent(
    site, here, undo, planner, executor, executor_root, again
):
    fill(planner, "log.md", "gone", "moved", "mode")
    (planner / "text.md").write_text(LINES)
    start = head(executor_root)
    do_everything(executor)
    first = site.json("restore", here, "--to", start) if again == "restore first" else undo()
    do_everything(planner)
    before = texts(planner)
    saves = site.json("log", here, "--agent", "executor")
    assert {(*save["undone_by"], save["partly_undone"]) for save in saves} == {(first["commit"], False)}
    if again == "run":
        assert site.json("undo", here, "--run", status_line(executor_root, "run")) == NOTHING
    elif again == "commits":
        assert [site.json("undo", "--commit", save["commit"]) for save in saves] == [NOTHING] * len(saves)
        said = site.run("undo", "--commit", saves[0]["commit"]).stderr
        assert said == f"There is nothing to change: it was undone by commit {first['commit']}.\n"
        for text in (
            site.call("log", here),
            site.call("log", "-p", here),
            (executor_root / ".vfs/log").read_text(),
        ):
            assert f"undone by commit {first['commit']}" in text
    else:
        assert undo() == NOTHING
    assert texts(planner) == before


def test_a_later_undo_takes_only_what_an_earlier_one_left(site, here, undo, planner, executor, executor_root):
    draft = executor_root / ".vfs/branches" / here[1:]
    draft.mkdir()
    fill(draft / here[1:], "a", "b")
    ctl(executor_root, f"commit {here[1:]}")
    first = undo(path=f"{here}/a")["commit"]
    assert site.json("log", here, "--agent", "executor")[0]["partly_undone"]
    assert f"partly undone by commit {first}" in site.call("log", here)
    fill(planner, "a")
    fill(executor, "c")
    second = undo()["commit"]
    assert listing(planner) == ["a"]
    assert marks(site, here) == [[first, second], [second]]


def test_an_agent_that_undoes_itself_twice_does_not_bring_its_work_back(planner, executor, executor_root):
    (planner / "text.md").write_text(LINES)
    start = head(executor_root)
    replace_in(executor / "text.md", "line 2", "edited")
    ctl(executor_root, f"undo --since {start}")
    replace_in(planner / "text.md", "line 2", "theirs")
    last = head(executor_root)
    ctl(executor_root, f"undo --since {start}")
    assert head(executor_root) == last


def test_undoing_an_undo_or_restoring_brings_work_back_to_be_undone_again(
    site, here, undo, planner, executor
):
    (planner / "text.md").write_text(LINES)
    replace_in(executor / "text.md", "line 2", "edited")
    fill(executor, "made")
    done, commit = texts(planner), site.json("log", "-n", 1)[0]["commit"]
    for bring_back in (lambda n: ("undo", "--commit", n), lambda _: ("restore", here, "--to", commit)):
        undone = undo()["commit"]
        assert (texts(planner), marks(site, here)) == ({"text.md": LINES}, [[undone]] * 2)
        site.call(*bring_back(undone))
        assert (texts(planner), marks(site, here)) == (done, [[], []])
        assert site.json("undo", "--commit", undone) == NOTHING
    undo()
    assert texts(planner) == {"text.md": LINES}


def test_a_restore_that_keeps_a_new_name_leaves_the_rename_to_be_undone(site, here, undo, planner, executor):
    fill(planner, "old")
    commit = site.json("log", "-n", 1)[0]["commit"]
    (executor / "old").write_text("edited")
    (executor / "old").rename(executor / "new")
    site.call("restore", f"{here}/new", "--to", commit)
    undo()
    assert texts(planner) == {"old": "old"}


def test_a_file_that_has_taken_anothers_place_is_undone_once(site, undo, planner, executor):
    (planner / "text.md").write_text(LINES)
    replace_in(executor / "text.md", "line 2", "edited")
    shell("cat $F > $F.copy; rm $F; cp $F.copy $F; rm $F.copy", F=planner / "text.md")
    first = undo()["commit"]
    assert (planner / "text.md").read_text() == LINES
    site.call("undo", "--commit", first)
    assert undo()["commit"]
    replace_in(planner / "text.md", "line 2", "edited")
    assert undo() == NOTHING


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_shared_log_holds_exactly_the_appends_that_are_not_undone(
    site, here, undo, planner, executor, guest, seed
):
    choose, folders = random.Random(seed), {"planner": planner, "executor": executor}
    start = ["", "start\n", "too long to merge\n" * 70_000][seed - 1]
    give_view(site, here, "write:/")
    (guest / "log.md").write_text(start)
    # Each append as [commit, agent, text, is it there]; and the last undo, with the appends that it toggled.
    appends, last = [], None
    for _ in range(30):
        agent, action = choose.choice(list(folders)), choose.random()
        if action < 0.5 or not appends:
            append(folders[agent] / "log.md", text := choose.choice(["done\n", "done\n", "other\n"]))
            appends.append([site.json("log", "-n", 1)[0]["commit"], agent, text, True])
            continue
        if action < 0.7 and last:
            commit, toggled = site.json("undo", "--commit", last[0])["commit"], last[1]
        elif action < 0.85:
            one = choose.choice(appends)
            commit, toggled = site.json("undo", "--commit", one[0])["commit"], [one] * one[3]
        else:
            commit, toggled = undo(agent=agent)["commit"], [a for a in appends if a[1] == agent and a[3]]
        assert bool(commit) == bool(toggled)
        for one in toggled:
            one[3] = not one[3]
        last = (commit, toggled) if commit else last
        assert (planner / "log.md").read_text() == start + "".join(a[2] for a in appends if a[3])
    log = {save["commit"]: not save["undone_by"] for save in site.json("log", f"{here}/log.md")}
    assert [log[a[0]] for a in appends] == [a[3] for a in appends]


def test_a_log_is_shared_out_among_its_writers_even_if_one_made_it(
    undo, planner, executor, guest, site, here
):
    give_view(site, here, "write:/")
    (executor / "log.md").write_text("done\n")
    for folder in (planner, guest, executor):
        append(folder / "log.md", "done\n")
    first = undo()["commit"]
    undo(agent="planner")
    assert (planner / "log.md").read_text() == "done\n"
    site.call("undo", "--commit", first)
    assert (planner / "log.md").read_text() == "done\n" * 3
    undo()
    assert undo() == NOTHING
    assert (planner / "log.md").read_text() == "done\n"


def test_a_table_never_loses_its_header_to_a_later_undo(site, here, undo, planner, executor, guest):
    give_view(site, here, "write:/")
    (executor / "fleet.csv").write_text("boat,crew\n")
    for folder in (planner, guest):
        append(folder / "fleet.csv", "Tern,3\n")
    undo(agent="guest")
    assert len(undo("--skip-conflicts")["conflicts"]) == 1
    assert (planner / "fleet.csv").read_text() == "boat,crew\nTern,3\n"


@pytest.mark.parametrize("lands_by", ["merge", "request", "proposal"])
def test_an_undo_that_is_made_apart_counts_there_and_on_main_once_it_lands(
    site, here, undo, planner, executor, guest, guest_root, lands_by
):
    name = here[1:]
    fill(planner, "log.md")
    append(executor / "log.md", "done\n")
    commit = site.json("log", "-n", 1)[0]["commit"]
    append(planner / "log.md", "done\n")
    give_view(site, here, "write:/" if lands_by == "merge" else "propose:/")
    folder = guest if lands_by == "proposal" else guest_root / ".vfs/branches" / name / name
    if lands_by != "proposal":
        folder.parent.mkdir()
    again = ("--as", "guest", "undo", folder, "--commit", commit)
    assert site.json(*again)["commit"]
    assert site.json(*again) == NOTHING
    assert ((folder / "log.md").read_text(), marks(site, here)) == ("log.mddone\n", [[]])
    if lands_by == "merge":
        ctl(guest_root, f"merge {name}")
    else:
        if lands_by == "request":
            ctl(guest_root, f"submit {name}")
        else:
            site.call("--as", "guest", "request", "withdraw", site.json("request", "list", here)[0]["id"])
            assert site.json(*again)["commit"]
        site.call("request", "approve", site.json("request", "list", here)[0]["id"])
    landed = site.json("log", "-n", 1)[0]["commit"]
    assert marks(site, here) == [[landed]]
    assert undo() == NOTHING
    assert (planner / "log.md").read_text() == "log.mddone\n"
    site.call("undo", "--commit", landed)
    assert ((planner / "log.md").read_text(), marks(site, here)) == ("log.mddone\ndone\n", [[]])
    if lands_by != "proposal":
        folder.parent.rmdir()


def test_a_repository_is_undone_an_agent_at_a_time(undo, planner, executor, guest, site, here):
    give_view(site, here, "write:/")
    shell("git init -q --template= $D", D=planner)
    for folder, text in ((planner, "one"), (executor, "two"), (guest, "three")):
        script = "cd $D; echo $T > $T; git add $T; git -c user.name=a -c user.email=a@a.invalid commit -qm $T"
        shell(f"set -e; {script}", D=folder, T=text)
    undo(agent="guest")
    undo()
    assert undo() == NOTHING
    assert shell("git -C $D fsck --strict && git -C $D log --format=%s", D=planner).stdout == "one\n"


def test_the_upgrade_works_out_what_format_1_had_undone(site, here, undo, planner, executor, executor_root):
    names = ["agent.md", "commit.md", "run.md", "restored.md", "message.md", "redone.md", "mimicked.md"]
    fill(planner, *names)
    start, commits = head(executor_root), {}
    for name in names:
        append(executor / name, "done\n")
        commits[name] = head(executor_root)
    undo(path=f"{here}/agent.md")
    site.call("undo", "--commit", commits["commit.md"])
    site.call("undo", f"{here}/run.md", "--run", status_line(executor_root, "run"))
    site.call("restore", f"{here}/restored.md", "--to", start)
    undo("-m", "Not wanted", path=f"{here}/message.md")
    site.call("undo", "--commit", undo(path=f"{here}/redone.md")["commit"])
    ctl(planner.parent, f"message Undo commit {commits['mimicked.md']}")
    append(planner / "mimicked.md", "more\n")
    ctl(planner.parent, "message")
    recorded = marks(site, here)
    assert [bool(by) for by in recorded] == [True] * 5 + [False] * 2
    (migration,) = [step.text for step in migrations() if step.name.endswith("_reversals")]
    with connect(site.embedded.url) as connection:
        connection.execute("set search_path = cairnfs")
        connection.execute("delete from reversal where commit > %s", [start])
        assert marks(site, here) == [[]] * 7
        backfill = migration[migration.index("with change_set") :]
        connection.execute(
            backfill.replace("where save = number", f"where number > {start} and save = number")
        )
    assert marks(site, here) == recorded


@pytest.mark.parametrize("again", ["echo done >> $F", "sed -i '$a done' $F"])
def test_the_same_line_that_another_added_after_removing_the_agents_is_not_taken(
    site, here, planner, executor, executor_root, again
):
    (log := planner / "log.md").write_text(LINES)
    start = head(executor_root)
    append(executor / "log.md", "done\n")
    shell(f"sed -i /done/d $F; {again}", F=log)
    result = site.run("undo", here, "--agent", "executor", "--since", start, check=False)
    assert (result.returncode, "may be another's" in result.stdout + result.stderr) == (75, True)
    assert log.read_text() == LINES + "done\n"


def test_a_line_that_others_rewrites_have_kept_is_still_the_agents(undo, planner, executor):
    (log := planner / "log.md").write_text(LINES)
    append(executor / "log.md", "done\n")
    shell("sed -i s/1/one/ $F; mv $F $F.orig; { head -3 $F.orig; tail -n +4 $F.orig; } > $F", F=log)
    undo()
    assert log.read_text() == LINES.replace("1", "one")
