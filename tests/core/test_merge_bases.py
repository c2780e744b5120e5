"""Which version a save is taken to have been made from, and what follows when that cannot be told."""

import os
from unittest.mock import Mock

import psycopg
import pytest

from backends.postgres.arguments import LIVE
from backends.postgres.replies import Stat
from tests.actors import Cast, append, control
from tests.site import shell, soon
from vfs.core.commit.save_groups import DirEntry
from vfs.core.processes import Process
from vfs.core.programs import Attention
from vfs.core.write.base_choice import surest
from vfs.core.write.merge_bases import MergeBase, MergeBases

PLAN = "# Plan\n\none\ntwo\nthree\nfour\nfive\nsix\n"
THEIRS = PLAN + "from planner\n"
OURS = PLAN.replace("one", "ONE!")
MERGED = OURS + "from planner\n"
SAVE = 'printf %s "$OURS" > "$F"'

WALKS = {
    "grep -r": "grep -r Page $D",
    "grep with a glob": "cd $D; grep Page *.md",
    "tar": "tar -C $D -cf - . | wc -c",
    "find -exec for each": r"find $D -name '*.md' -exec wc -l {} \;",
    "find and xargs": "find $D -type f | xargs md5sum",
    "git status": "git --git-dir $T/git --work-tree $D status",
    "a script": """python3 -c 'import os, pathlib
[p.read_bytes() for p in sorted(pathlib.Path(os.environ["D"]).iterdir(), reverse=True)]'""",
}
GLANCES = [
    "cat $F > $T/copy",
    "head -c1 $F",
    "wc $F",
    "wc -l < $F",
    "cat $F | wc -l",
    # The pipe is not on the usual descriptor.
    "exec 3</dev/null 4</dev/null; cat $F | wc -l",
    # The shell is too busy to tell whether a pipeline goes on.
    "cat $F & while kill -0 $! 2>/dev/null; do :; done",
    "grep -c one $F",
    "sh -c 'wc -l < $F'",
]
# Each removes the planner's line, having read it.
REMOVALS = {
    "cat": 'cat $F; printf %s "$PLAN" > $F',
    "sed -i": "sed -i /planner/d $F",
    "find -exec": "find $D -name plan.md -exec sed -i /planner/d {} +",
    "grep and mv": "grep -v planner $F > $F.tmp; mv $F.tmp $F",
    "by the local disk": "grep -v planner $F > $T/new; mv $T/new $F",
    "a loop in find": r"find $D/plan.md -exec bash -c 'grep -v planner $1 > $T/new; cp $T/new $1' - {} \;",
    "a redirected filter": "grep -v planner < $F > $F.tmp; mv $F.tmp $F",
    "a variable in find": r"""find $F -exec sh -c 'text=$(sed /planner/d $0); echo "$text" > $0' {} \;""",
    "from a backup": "mv $F $F.orig; sed /planner/d $F.orig > $F",
    "fileinput": """python3 -c 'import fileinput, os
for line in fileinput.input(os.environ["F"], inplace=True): print(line * ("planner" not in line), end="")'""",
    "a pipe": """grep -v planner $F | python3 -c 'import os, sys
text = sys.stdin.read(); open(os.environ["F"], "w").write(text)'""",
}
# Each opens the file, and then saves a text that it had before.
PROBES = [
    "open(F).read(1)",
    "shutil.copy(F, T + '/backup')",
    "shutil.copy(F, F + '.copy')",
    "hashlib.md5(open(F, 'rb').read())",
]


def python(code):
    return f"python3 - <<'END'\nimport hashlib, os, shutil\nglobals().update(os.environ)\n{code}\nEND\n"


@pytest.fixture
def conflicts(site, here):
    return lambda *options: [
        one for one in site.json("conflicts", *options) if one["path"].startswith(f"{here}/")
    ]


@pytest.fixture
def do(executor, tmp_path):
    """Runs a script on the executor's mount."""
    names = {"D": executor, "F": executor / "plan.md", "T": tmp_path, "PLAN": PLAN, "OURS": OURS}
    return lambda script: shell(f"set -e; {script}", **names)


@pytest.fixture
def plan(planner, do):
    """The planner's file, to which it has added a line since the executor read it."""
    (file := planner / "plan.md").write_text(PLAN)
    do("cat $F")
    append(file, "from planner\n")
    return file


@pytest.fixture
def run(site, here, executor_root):
    """Runs a script as the executor, in a run of its own."""

    def start(script, *options):
        texts = ["-e", "F=plan.md", "-e", f"OURS={OURS}", "-e", f"PLAN={PLAN}"]
        return site.run("run", "executor", *options, *texts, "--", "bash", "-c", f"cd .{here}; {script}")

    return start


@pytest.mark.parametrize("walk", WALKS)
def test_a_walk_shows_nothing_so_the_save_is_merged(planner, do, plan, conflicts, walk):
    for number in range(12):
        (planner / f"page{number}.md").write_text("Page\n")
    (planner / "z.md").write_text("Page\n")
    do("git init -q --bare $T/git; git --git-dir $T/git --work-tree $D add page0.md plan.md")
    plan.write_text(THEIRS)
    do(f"{WALKS[walk]}; {SAVE}")
    assert (plan.read_text(), conflicts()) == (MERGED, [])


@pytest.mark.parametrize("glance", GLANCES)
def test_taking_an_edit_back_after_a_glance_leaves_a_conflict(site, do, plan, conflicts, glance):
    do(f"{glance}; {SAVE}")
    [conflict] = conflicts()
    assert (plan.read_text(), site.call("conflicts", "show", conflict["id"], "theirs")) == (OURS, THEIRS)


@pytest.mark.parametrize("probe", PROBES)
def test_a_process_that_opens_the_file_and_saves_an_older_text_leaves_a_conflict(
    site, do, plan, conflicts, probe
):
    do(python(f"{probe}; open(F, 'w').write(OURS)"))
    [conflict] = conflicts()
    assert (plan.read_text(), site.call("conflicts", "show", conflict["id"], "theirs")) == (OURS, THEIRS)


def test_a_tool_that_reads_again_just_before_it_saves_its_buffer_leaves_a_conflict(
    planner, executor, conflicts
):
    (planner / "plan.md").write_text(PLAN)
    buffer = (executor / "plan.md").read_text()
    (planner / "plan.md").write_text(PLAN.replace("six", "seven"))
    (executor / "plan.md").read_text()
    (executor / "plan.tmp").write_text(buffer.replace("one", "ONE!"))
    (executor / "plan.tmp").rename(executor / "plan.md")
    assert ((planner / "plan.md").read_text(), len(conflicts())) == (OURS, 1)


@pytest.mark.parametrize(
    "change",
    ["text.replace('from planner', '- [x] from planner').replace('one', '1')", "PLAN", "''", "'a new text'"],
)
def test_a_script_changes_what_it_read_with_no_conflict(do, plan, conflicts, change):
    do(python(f"text = open(F).read(); open(F, 'w').write({change})"))
    assert (plan.read_text(), conflicts("--all")) == (eval(change, {"text": THEIRS, "PLAN": PLAN}), [])


def test_a_filter_removes_an_edit_beside_other_changes_with_no_conflict(do, plan, conflicts):
    do("sed -i '/planner/d; s/one/ONE!/' $F")
    assert (plan.read_text(), conflicts("--all")) == (OURS, [])


def test_changing_the_same_line_after_a_glance_leaves_a_conflict(do, plan, conflicts):
    do("cat $F")
    plan.write_text(THEIRS.replace("one", "uno"))
    do("grep -c four $F; printf '%sfrom planner\\n' \"$OURS\" > $F")
    assert (plan.read_text(), len(conflicts())) == (MERGED, 1)


def test_a_line_in_common_with_an_edit_does_not_show_that_it_was_seen(do, plan, conflicts):
    append(plan, "## Notes\n")
    do("wc $F; printf '%s## Notes\nmine\n' \"$OURS\" > $F")
    assert [[one["other_agents"] for one in conflict["overwritten"]] for conflict in conflicts()] == [
        [["planner"]]
    ]


def test_what_git_stashes_and_brings_back_has_not_been_seen(do, planner, conflicts):
    (plan := planner / "plan.md").write_text(PLAN)
    git = "git -C $D -c user.name=a -c user.email=a@example.com --git-dir $T/git --work-tree $D"
    do(f"git init -q --bare $T/git; {git} add .; {git} commit -qm first; cat $F")
    append(plan, "from planner\n")
    # Git goes by `stat`, which follows another mount's save a moment later.
    soon(lambda: do("stat -c %s $F").stdout == f"{len(THEIRS)}\n")
    do(f"{git} stash -q; {git} stash pop -q; {SAVE}")
    assert (plan.read_text(), len(conflicts())) == (OURS, 1)


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_saving_ones_own_text_again_is_not_dropped(planner, executor, conflicts, is_made_anew):
    (executor / "plan.md").write_text(PLAN)
    if is_made_anew:
        (executor / "plan.md").unlink()
    (planner / "plan.md").write_text(THEIRS)
    (executor / "plan.md").write_text(OURS if is_made_anew else PLAN)
    assert ((planner / "plan.md").read_text(), len(conflicts())) == (OURS if is_made_anew else PLAN, 1)


def test_a_save_that_has_the_edit_has_seen_it_whatever_showed_it(do, plan, conflicts):
    do('text=$(sed s/one/ONE!/ $F); echo "$text" > $F')
    assert (plan.read_text(), conflicts("--all")) == (MERGED, [])


@pytest.mark.parametrize("removal", REMOVALS)
def test_what_was_read_and_removed_stays_removed(do, plan, conflicts, removal):
    do(REMOVALS[removal])
    assert (plan.read_text(), conflicts("--all")) == (PLAN, [])


def test_a_formatter_in_a_walk_does_not_show_its_agent_what_it_passes_on(do, plan, conflicts):
    do("find $D -name '*.md' -exec sed -i s/four/4/ {} +")
    assert plan.read_text() == THEIRS.replace("four", "4")
    do(SAVE)
    assert (plan.read_text(), conflicts()) == (MERGED.replace("four", "4"), [])


def test_a_process_saves_from_its_own_read_whatever_else_reads_on_the_mount(planner, executor, conflicts):
    (planner / "plan.md").write_text(PLAN)
    with Cast() as cast:
        editor = cast.actor(executor / "plan.md", os.O_RDONLY)
        editor.do("os.read(f, 100) and None")
        append(planner / "plan.md", "from planner\n")
        shell("cat $F", F=executor / "plan.md")
        editor.do(f"__import__('pathlib').Path({str(executor / 'plan.md')!r}).write_text({OURS!r})")
    assert ((planner / "plan.md").read_text(), conflicts()) == (MERGED, [])


@pytest.mark.parametrize(("name", "text", "count"), [("notes.md", MERGED, 0), ("results.txt", OURS, 1)])
def test_a_next_draft_is_merged_only_in_markdown(planner, executor, conflicts, name, text, count):
    (executor / name).write_text(PLAN)
    append(planner / name, "from planner\n")
    (executor / name).write_text(OURS)
    assert ((planner / name).read_text(), len(conflicts())) == (text, count)


def test_an_edit_that_is_moved_in_from_another_filesystem_is_merged(do, planner, conflicts):
    (planner / "plan.md").write_text(PLAN)
    do("sed s/one/ONE!/ $F > $T/new")
    append(planner / "plan.md", "from planner\n")
    do("mv $T/new $F")
    assert ((planner / "plan.md").read_text(), conflicts()) == (MERGED, [])


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_new_document_is_not_mixed_with_an_edit_of_the_old(do, plan, executor, conflicts, side):
    menu = "# Menu\n\nsoup\nbread\nfish\nrice\ncake\n"
    ours = menu if side == "ours" else PLAN + "seven\n"
    if side == "theirs":
        plan.write_text(menu)
    (executor / "plan.md").write_text(ours)
    assert (plan.read_text(), len(conflicts())) == (ours, 1)


def test_a_rewrite_in_place_with_no_truncate_is_not_silent(site, do, plan, conflicts):
    plan.write_text(PLAN.replace("six", "SIX"))
    do('printf %s "$OURS" | dd of=$F conv=notrunc')
    [conflict] = conflicts()
    assert (plan.read_text(), "SIX" in site.call("conflicts", "show", conflict["id"], "theirs")) == (
        OURS,
        True,
    )


def test_a_clash_keeps_the_other_changes_and_is_named(site, do, plan, conflicts):
    plan.write_text(THEIRS.replace("one", "uno"))
    do(SAVE)
    [conflict] = conflicts()
    assert (plan.read_text(), "line 3" in conflict["reason"]) == (MERGED, True)
    assert site.call("conflicts", "show", conflict["id"], "ours") == OURS
    do(SAVE)
    assert plan.read_text() == MERGED


def test_a_file_has_one_open_conflict_which_lists_every_overwritten_version(
    site, planner, executor, conflicts
):
    for number in range(3):
        (planner / "status").write_text(f"planner {number}\n")
        (executor / "status").write_text(f"executor {number}\n")
    [conflict] = conflicts()
    lost = [f"{agent} {number}\n" for number in range(3) for agent in ("planner", "executor")][-2::-1]
    versions = [one["version"] for one in conflict["overwritten"]]
    assert [
        site.call("conflicts", "show", conflict["id"], "theirs", "--version", v) for v in versions
    ] == lost
    folder = control(planner) / f"conflicts/{conflict['id']}"
    assert [
        (folder / name).read_text() for name in ["theirs", *(f"theirs-{v}" for v in versions[1:])]
    ] == lost
    site.call("conflicts", "resolve", conflict["id"])
    assert conflicts() == []
    (planner / "status").write_text("again\n")
    assert [len(one["overwritten"]) for one in conflicts()] == [1]


def test_every_agent_whose_lines_were_overwritten_is_told(site, here, planner, executor, guest, conflicts):
    site.call("agent", "set", "guest", f"write:{here}")
    append(guest / "log", "guest\n")
    append(planner / "log", "planner\n")
    (executor / "log").write_text("executor\n")
    [conflict] = conflicts()
    for mount in (guest, planner, executor):
        assert f"see .vfs/conflicts/{conflict['id']}\n" in (control(mount) / "status").read_text()


@pytest.mark.parametrize("read", ["n=$(cat $F)", "read n < $F", "n=$(head -1 $F)"])
def test_a_counter_under_a_lock_makes_no_conflict(planner, executor, conflicts, read):
    (planner / "count").write_text("0\n")
    for mount, step in [(executor, 1), (planner, 1), (executor, -1), (planner, 1), (executor, 5)]:
        shell(f"flock $F.lock sh -c '{read}; echo $((n + {step})) > $F'", F=mount / "count")
    assert ((planner / "count").read_text(), conflicts()) == ("7\n", [])


@pytest.mark.parametrize("policy", ["merge", "reject"])
def test_gits_rewrites_are_left_alone(site, here, do, plan, conflicts, policy):
    site.call("on-conflict", here, policy)
    git = "git --git-dir $T/git --work-tree"
    do(f'git init -q --bare $T/git; printf %s "$OURS" > $T/plan.md; {git} $T -C $T add plan.md')
    do(f"{git} $D -C $D checkout -- plan.md")
    assert (plan.read_text(), conflicts()) == (OURS, [])
    assert [one["outcome"] for one in conflicts("--all")] == ["overwritten"]


def test_a_read_in_one_run_is_the_base_in_the_next(run, planner, conflicts):
    (plan := planner / "plan.md").write_text(PLAN)
    run("cat $F")
    append(plan, "from planner\n")
    for _ in range(2):
        run(f"grep -r x .; {SAVE}")
        assert (plan.read_text(), conflicts()) == (MERGED, [])
    run("cat $F")
    assert "Conflict: " in run('printf %s "$OURS" > $F.tmp; mv $F.tmp $F').stderr
    assert (plan.read_text(), len(conflicts())) == (OURS, 1)


def test_a_backup_in_the_next_run_is_no_read(run, planner, conflicts):
    (plan := planner / "plan.md").write_text(PLAN)
    run("cat $F")
    append(plan, "from planner\n")
    run(python("shutil.copy(F, '/tmp/backup'); open(F, 'w').write(OURS)"))
    assert (plan.read_text(), len(conflicts())) == (OURS, 1)


def test_runs_that_follow_each_other_regenerate_a_file_freely(run, planner, conflicts):
    for text in ("$PLAN", "other", "$PLAN"):
        run(f'printf %s "{text}" > out.txt; cat out.txt')
    assert ((planner / "out.txt").read_text(), conflicts("--all")) == (PLAN, [])


def test_another_run_of_the_same_agent_is_another_writer(run, do, planner, conflicts):
    (plan := planner / "plan.md").write_text(PLAN)
    do("cat $F")
    run("sed -i '$a from planner' $F; cat $F")
    do(SAVE)
    assert (plan.read_text(), conflicts()) == (MERGED, [])


def test_reject_holds_an_agent_to_what_it_wrote_in_an_earlier_run(site, here, run, planner):
    site.call("on-conflict", here, "reject")
    run('printf %s "$PLAN" > $F')
    append(planner / "plan.md", "from planner\n")
    assert "Stale file handle" in run(f"{SAVE}; rm $F.rejected").stderr
    assert (planner / "plan.md").read_text() == THEIRS


def test_a_branch_has_its_own_bases_and_its_conflicts_follow_it_to_main(
    site, here, do, plan, planner, executor, conflicts
):
    (planner / "other").write_text("unseen\n")
    site.call("branch", "add", branch := f"bases{here[5:]}")
    folder = control(executor) / "branches" / branch / here[1:]
    shell("cat $D/plan.md; echo mine > $D/other", D=folder)
    do(SAVE)
    assert (plan.read_text(), conflicts()) == (MERGED, [])
    site.call("branch", "merge", branch)
    [conflict] = conflicts()
    assert site.call("--as", "executor", "conflicts", "show", conflict["id"], "theirs") == "unseen\n"


def test_purge_removes_the_bases(site, here, run, planner):
    (planner / "purged.md").write_text(PLAN)
    run("cat purged.md")
    with psycopg.connect(site.embedded.url, autocommit=True) as connection:
        count = "select count(*) from cairnfs.merge_base where name = 'purged.md'"
        assert connection.execute(count).fetchone() == (1,)
        site.call("purge", f"{here}/purged.md", "--yes")
        assert connection.execute(count).fetchone() == (0,)


def test_a_process_that_rewrites_its_own_file_is_sure_of_it_and_asks_for_no_context():
    bases, place, process = MergeBases(LIVE, Mock()), DirEntry(1, b"f"), Process((os.getpid(), 0), "python")
    first = Stat(2, 0o100644, version=1, written=1)
    bases.note_save(place, MergeBase(first, Attention.SEEN, process, is_written=True, save=1))
    bases.note_open(place, first, process, is_counter=False)
    base = surest(bases.for_save(place, [process]))
    assert (base.version, base.is_own) == (first, True)
