"""A save made from an old reading of a file is never silent."""

import fcntl
import json
import os
import time

import pytest

from backends import CairnError
from tests.actors import command, control, error_of, errors
from tests.observing import give_view
from tests.site import shell

BASE = "one\ntwo\nthree\n"
THEIRS = "ONE!\ntwo\nthree\n"
OURS = "one\ntwo\nTHREE\n"
MERGED = "ONE!\ntwo\nTHREE\n"

# Each saves $OURS as $F, and runs $MEANWHILE once the file has been read.
VIM = """printf 'y\\n' | vim -N -u NONE -i NONE -es -c 'set backupskip= writebackup backupcopy={}' \
    -c '3s/.*/THREE/' -c 'call system($MEANWHILE)' -c 'w!' -c 'q!' "$F" """
READ = 'cat "$F"; eval "$MEANWHILE"; '
EDITS = {
    "redirect": READ + 'printf %s "$OURS" > "$F"',
    "python": READ + """python3 -c 'import os; open(os.environ["F"], "w").write(os.environ["OURS"])'""",
    "tmp and mv": READ + 'printf %s "$OURS" > "$F.tmp"; mv "$F.tmp" "$F"',
    "mktemp and mv": READ + 'new=$(mktemp -p "${F%/*}"); printf %s "$OURS" > "$new"; mv "$new" "$F"',
    "cp": READ + 'cp "$T/f" "$F"',
    "sed": """sed -i -e '1e eval "$MEANWHILE"' -e s/three/THREE/ "$F" """,
    "sed with a backup": """sed -i.bak -e '1e eval "$MEANWHILE"' -e s/three/THREE/ "$F" """,
    "vim": VIM.format("auto"),
    "vim, backing up by renaming": VIM.format("no"),
    "vim, backing up by copying": VIM.format("yes"),
    "vim with no backup": VIM.format("auto nowritebackup"),
    "a line at a time": READ + '{ /bin/echo one; /bin/echo two; /bin/echo THREE; } > "$F"',
}
OVERWRITES = {
    "cp -p": READ + 'cp -p "$T/f" "$F"',
    "rsync": READ + 'rsync -a "$T/f" "$F"',
    "tar": READ + 'tar -C "$T" -c f | tar -C "${F%/*}" -x',
    "rm first": READ + 'rm "$F"; printf %s "$OURS" > "$F"',
    "under flock": READ + """flock "$F.lock" sh -c 'printf %s "$OURS" > "$F"'""",
}


@pytest.fixture
def records(site, here):
    def find(*options):
        return [
            record
            for record in site.json(*options, "conflicts", "--all")
            if record["path"].startswith(f"{here}/")
        ]

    return find


@pytest.fixture
def outcomes(records):
    return lambda: [(record["outcome"], record["agent"], record["other_agent"]) for record in records()]


@pytest.fixture
def save_with(planner, executor, tmp_path):
    def run(script, check=True):
        (planner / "f").write_text(BASE)
        (tmp_path / "f").write_text(OURS)
        os.utime(tmp_path / "f", (1e9, 1e9))
        meanwhile = 'printf %s "$THEIRS" > "$OTHER"'
        names = {"F": executor / "f", "OTHER": planner / "f", "T": tmp_path}
        return shell(f"set -e; {script}", check=check, MEANWHILE=meanwhile, OURS=OURS, THEIRS=THEIRS, **names)

    return run


@pytest.fixture
def fall_behind(planner, executor):
    """The executor reads a file, and then the planner changes it."""

    def arrange(name="f", base=BASE, theirs=THEIRS):
        (planner / name).write_text(base)
        assert (executor / name).read_text() == base
        (planner / name).write_text(theirs)
        return executor / name

    return arrange


@pytest.fixture
def conflict(fall_behind, records):
    fall_behind().write_text("1\ntwo\nthree\n")
    [record] = records()
    return record["id"]


@pytest.mark.parametrize("view", ["write:/", "write:/*.md"])
@pytest.mark.parametrize(
    "way",
    [
        """python3 -c 'import fileinput
for line in fileinput.input("f.md", inplace=True): print(line.replace("three", "THREE"), end="")'""",
        "mv f.md f.md.bak; sed s/three/THREE/ f.md.bak > f.md",
        "mv f.md f.md.bak; sed s/three/THREE/ f.md.bak > f.md.tmp; mv f.md.tmp f.md",
        "mv f.md f.md~; sed s/three/THREE/ f.md~ > f.md",
    ],
    ids=["fileinput", "redirect", "rename", "tilde"],
)
def test_reading_a_backup_is_reading_the_file_that_it_was(site, here, planner, guest, outcomes, view, way):
    give_view(site, here, "read:/", view)
    for _ in range(2):
        (planner / "f.md").unlink(missing_ok=True)
        (planner / "f.md").write_text(BASE)
        shell(f'set -e; cd "$HERE"; {way}', HERE=guest)
        assert ((planner / "f.md").read_text(), outcomes()) == (OURS, [])
    shell('rm -f "$HERE"/f.md?*', HERE=guest)


def test_moving_a_file_aside_is_not_reading_it(planner, executor, outcomes):
    (planner / "f").write_text(BASE)
    shell('mv "$F" "$F.bak"; echo new > "$F"', F=executor / "f")
    assert outcomes() == [("conflict", "executor", "planner")]


@pytest.mark.parametrize("tool", EDITS)
def test_edits_to_different_lines_both_survive(save_with, outcomes, planner, executor, tool):
    save_with(EDITS[tool])
    assert [(mount / "f").read_text() for mount in (planner, executor)] == [MERGED, MERGED]
    assert outcomes() == [("merged", "executor", "planner")]


@pytest.mark.parametrize("tool", OVERWRITES)
def test_a_save_that_means_to_overwrite_lands_and_both_sides_are_kept(
    site, save_with, records, planner, tool
):
    save_with(OVERWRITES[tool])
    assert (planner / "f").read_text() == OURS
    [record] = records()
    assert record["outcome"] == "conflict"
    assert [site.call("conflicts", "show", record["id"], side) for side in ("ours", "theirs")] == [
        OURS,
        THEIRS,
    ]


@pytest.mark.parametrize("their_save", ["in place", "by rename"])
@pytest.mark.parametrize("clear", [os.unlink, lambda file: os.rename(file, f"{file}~")], ids=["rm", "backup"])
def test_an_edit_made_the_instant_before_the_file_is_cleared_away_is_noticed(
    records, planner, executor, their_save, clear
):
    for name in "abcdefgh":
        (planner / name).write_text(BASE)
        (executor / name).read_text()
        (save_in_place if their_save == "in place" else save_by_rename)(planner / name, THEIRS)
        clear(executor / name)
        (executor / name).write_text(OURS)
    assert [record["path"][-1] for record in records()] == list("hgfedcba")


def test_saving_what_was_read_puts_it_back(fall_behind, outcomes, planner):
    fall_behind().write_text(BASE)
    assert (planner / "f").read_text() == BASE
    assert outcomes() == [("conflict", "executor", "planner")]


def test_a_quiet_file_is_never_merged(site, fall_behind, outcomes, here, planner):
    (planner / ".git").mkdir()
    fall_behind(".git/config").write_text(OURS)
    assert (planner / ".git/config").read_text() == OURS
    assert outcomes() == [("conflict", "executor", "planner")]
    assert f"{here}/" not in site.call("conflicts")


def test_a_save_over_a_file_that_was_never_read_lands_with_a_conflict(outcomes, planner, executor):
    (planner / "f").write_text(BASE)
    (executor / "f").write_text(OURS)
    assert ((planner / "f").read_text(), outcomes()) == (OURS, [("conflict", "executor", "planner")])


def test_reading_again_makes_a_save_fresh(fall_behind, outcomes, planner):
    file = fall_behind()
    file.read_text()
    file.write_text(OURS)
    assert ((planner / "f").read_text(), outcomes()) == (OURS, [])


def test_reading_again_makes_a_save_fresh_beside_an_old_backup_too(fall_behind, outcomes, planner):
    (planner / "f~").write_text(THEIRS)
    file = fall_behind()
    file.read_text()
    file.write_text(OURS)
    assert ((planner / "f").read_text(), outcomes()) == (OURS, [])


def test_two_agents_that_make_the_same_edit_agree(fall_behind, outcomes, planner):
    fall_behind(base="5\n", theirs="6\n").write_text("6\n")
    assert ((planner / "f").read_text(), outcomes()) == ("6\n", [])


def save_in_place(file, text):
    file.write_text(text)


def save_by_rename(file, text):
    file.with_suffix(".tmp").write_text(text)
    file.with_suffix(".tmp").rename(file)


@pytest.mark.parametrize("save", [save_in_place, save_by_rename])
def test_a_second_save_from_the_same_stale_buffer_keeps_the_other_edit(fall_behind, outcomes, planner, save):
    file = fall_behind()
    save(file, OURS)
    save(file, OURS + "four\n")
    assert (planner / "f").read_text() == MERGED + "four\n"
    assert outcomes() == [("merged", "executor", "planner")] * 2


@pytest.mark.parametrize("save", [save_in_place, save_by_rename])
def test_saving_the_same_text_again_after_a_merge_keeps_the_other_edit(fall_behind, outcomes, planner, save):
    file = fall_behind()
    save(file, OURS)
    save(file, OURS)
    assert (planner / "f").read_text() == MERGED
    assert outcomes() == [("merged", "executor", "planner")] * 2


def test_several_flushes_make_one_save_against_one_base(site, fall_behind, outcomes, here, planner):
    with fall_behind().open("w") as file:
        for line in OURS.splitlines(keepends=True):
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
    assert (planner / "f").read_text() == MERGED
    assert outcomes() == [("merged", "executor", "planner")]
    assert [save["agent"] for save in site.json("log", f"{here}/f")] == ["executor", "planner", "planner"]


def test_a_save_that_ends_up_agreeing_leaves_no_conflict_from_its_earlier_flush(fall_behind, outcomes):
    with fall_behind().open("w") as file:
        for part in (THEIRS[:2], THEIRS[2:]):
            file.write(part)
            file.flush()
            os.fsync(file.fileno())
    assert [outcome for outcome, *_ in outcomes() if outcome == "conflict"] == []


def test_a_save_reaches_a_file_that_was_replaced_while_it_was_open(planner, executor):
    (planner / "f").write_text(BASE)
    (executor / "f").read_text()
    with (executor / "f").open("w") as file:
        save_by_rename(planner / "f", THEIRS)
        file.write(OURS)
    assert (planner / "f").read_text() == MERGED


def test_partial_writes_apply_to_the_current_version(outcomes, planner, executor):
    (planner / "f").write_text("....")
    with (planner / "f").open("r+b", 0) as first, (executor / "f").open("r+b", 0) as second:
        os.pwrite(first.fileno(), b"a", 0)
        os.pwrite(second.fileno(), b"b", 3)
    assert ((planner / "f").read_text(), outcomes()) == ("a..b", [])


def test_json_is_merged_by_keys_even_on_one_line(fall_behind, planner):
    fall_behind("f.json", '{"a": 1, "b": 1}', '{"a": 2, "b": 1, "c": 3}').write_text('{"a": 1, "d": 4}')
    assert json.loads((planner / "f.json").read_text()) == {"a": 2, "c": 3, "d": 4}


def test_json_that_cannot_be_merged_lands_valid(fall_behind, outcomes, planner):
    base = '{\n"a": 1,\n"b": 1,\n"c": 1\n}\n'
    ours = base.replace('"c": 1', '"c": 1,\n"new": "ours"')
    fall_behind("f.json", base, base.replace('"a"', '"new": "theirs",\n"a"')).write_text(ours)
    pairs = json.loads((planner / "f.json").read_text(), object_pairs_hook=sorted)
    assert (pairs, outcomes()) == (sorted(json.loads(ours).items()), [("conflict", "executor", "planner")])


def test_front_matter_is_merged_by_keys(fall_behind, planner):
    note = "---\na: {}\nb: {}\n---\ntext\n".format
    fall_behind("f.md", note(1, 1), note(2, 1)).write_text(note(1, 2))
    assert (planner / "f.md").read_text() == note(2, 2)


def test_edits_to_one_line_land_as_written_with_no_markers(conflict, outcomes, planner, executor):
    assert (planner / "f").read_text() == "1\ntwo\nthree\n"
    assert outcomes() == [("conflict", "executor", "planner")]
    for mount in (planner, executor):
        assert f"see .vfs/conflicts/{conflict}\n" in (control(mount) / "status").read_text()


def test_overwrite_lands_and_opens_no_conflict(site, here, fall_behind, outcomes, planner):
    site.call("on-conflict", here, "reject")
    site.call("on-conflict", f"{here}/f", "overwrite")
    fall_behind().write_text(OURS)
    assert ((planner / "f").read_text(), outcomes()) == (OURS, [("overwritten", "executor", "planner")])
    assert f"{here}/" not in site.call("conflicts")


@pytest.mark.parametrize("tool", ["redirect", "tmp and mv", "sed", "a line at a time"])
def test_reject_fails_the_tool_and_leaves_the_other_edit(site, here, save_with, planner, executor, tool):
    site.call("on-conflict", here, "reject")
    assert "Stale file handle" in save_with(EDITS[tool], check=False).stderr
    assert (planner / "f").read_text() == THEIRS
    assert f"{here}/f: not saved: it has changed since you read it" in errors(executor)


@pytest.mark.parametrize("tool", [tool for tool in EDITS if "vim" in tool or "backup" in tool])
def test_reject_leaves_the_other_edit_with_tools_that_make_backups(site, here, save_with, planner, tool):
    site.call("on-conflict", here, "reject")
    assert save_with(EDITS[tool], check=False).returncode != 0
    assert (planner / "f").read_text() == THEIRS


def test_a_rejected_save_lands_once_the_file_is_read_again(site, here, fall_behind, planner):
    site.call("on-conflict", here, "reject")
    file = fall_behind()
    assert [error_of(file.write_text, OURS) for _ in range(2)] == ["ESTALE", "ESTALE"]
    file.write_text(file.read_text().replace("three", "THREE"))
    assert (planner / "f").read_text() == MERGED


def test_refused_text_is_kept_for_its_author_alone_and_survives_a_remount(site, here, planner):
    site.call("on-conflict", here, "reject")
    site.call("agent", "add", "author", f"write:{here}")
    root = site.mount("author")
    author = root / here[1:]
    (planner / "f").write_text(BASE)
    (author / "f").read_text()
    descriptor = os.open(author / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, OURS.encode())
    (planner / "f").write_text(THEIRS)
    assert error_of(os.close, descriptor) == "ESTALE"
    assert errors(author).endswith(f"Your text is in {here}/f.rejected.\n")
    assert os.listdir(planner) == ["f"]
    assert "f.rejected" not in site.call("log", here)
    site.call("unmount", root)
    site.mount("author")
    assert sorted(os.listdir(author)) == ["f", "f.rejected"]
    assert [(author / name).read_text() for name in ("f", "f.rejected")] == [THEIRS, OURS]
    (author / "f.rejected").unlink()
    assert os.listdir(author) == ["f"]
    site.call("unmount", root)


def test_text_for_a_file_that_was_removed_meanwhile_is_kept(planner, executor):
    (planner / "f").write_text(BASE)
    descriptor = os.open(executor / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, OURS.encode())
    (planner / "f").unlink()
    assert error_of(os.close, descriptor) == "ESTALE"
    assert (executor / "f.rejected").read_text() == OURS


def test_both_sides_of_a_conflict_are_shown(site, conflict, planner):
    folder = control(planner) / f"conflicts/{conflict}"
    diff = "--- theirs (planner)\n+++ ours (executor)\n@@ -1,3 +1,3 @@\n-ONE!\n+1\n two\n three\n"
    assert folder.name in os.listdir(folder.parent)
    assert [(folder / name).read_text() for name in ("ours", "theirs", "diff")] == [
        "1\ntwo\nthree\n",
        THEIRS,
        diff,
    ]
    assert site.call("conflicts", "show", conflict).partition("\n")[2] == diff


@pytest.mark.parametrize("door", ["mountctl", "ctl"])
@pytest.mark.parametrize(
    ("side", "text"), [([], "later\n"), (["ours"], "1\ntwo\nthree\n"), (["theirs"], THEIRS)]
)
def test_resolving_keeps_a_side_or_the_file_as_it_is(
    site, conflict, records, planner, executor, door, side, text
):
    if not side:
        (planner / "f").write_text("later\n")
    if door == "ctl":
        command(executor, " ".join(["resolve", str(conflict), *side]))
    else:
        site.call("conflicts", "resolve", conflict, *side)
    assert [(mount / "f").read_text() for mount in (planner, executor)] == [text, text]
    assert [record["resolved"] for record in records()] == [True]
    assert str(conflict) not in os.listdir(control(planner) / "conflicts")


@pytest.mark.parametrize("who", ["owner", "planner"])
def test_a_conflict_is_resolved_once(site, conflict, planner, who):
    site.call("--as", "planner", "conflicts", "resolve", conflict)
    with pytest.raises(CairnError, match="already been resolved by planner"):
        site.call("--as", who, "conflicts", "resolve", conflict, "theirs")
    assert (planner / "f").read_text() == "1\ntwo\nthree\n"


def test_a_conflict_follows_its_file_and_is_absent_where_that_is_hidden(
    site, conflict, records, here, planner, guest_root
):
    site.call("agent", "set", "guest", f"write:{here}", f"hide:{here}/secret")
    assert os.listdir(guest_root / ".vfs/conflicts") == [str(conflict)]
    (planner / "f").rename(planner / "secret")
    assert [record["path"] for record in records()] == [f"{here}/secret"]
    assert (records("--as", "guest"), os.listdir(guest_root / ".vfs/conflicts")) == ([], [])
    assert error_of((guest_root / f".vfs/conflicts/{conflict}/theirs").read_text) == "ENOENT"
    with pytest.raises(CairnError, match="There is no conflict"):
        site.call("--as", "guest", "conflicts", "show", conflict)


def test_who_may_only_read_a_conflict_may_not_resolve_it(site, conflict, records, here, guest_root):
    site.call("agent", "set", "guest", f"read:{here}")
    assert (guest_root / f".vfs/conflicts/{conflict}/theirs").read_text() == THEIRS
    assert [error_of(command, guest_root, f"resolve {conflict} {side}") for side in ("", "theirs")] == [
        "EACCES"
    ] * 2
    assert [record["resolved"] for record in records()] == [False]


@pytest.fixture
def overtaken(planner, executor):
    """The executor's file, which the planner has saved since the executor read it."""
    (planner / "f").write_text(BASE)
    (executor / "f").read_text()
    (planner / "f").write_text(THEIRS)
    return executor / "f"


def test_rewriting_from_the_start_and_truncating_is_a_whole_file_save(planner, executor, outcomes):
    (planner / "f").write_text(BASE)
    with (executor / "f").open("r+") as file:
        text = file.read()
        (planner / "f").write_text(THEIRS)
        file.seek(0)
        file.write(text.replace("three", "THREE"))
        file.truncate()
    assert ((planner / "f").read_text(), outcomes()) == (MERGED, [("merged", "executor", "planner")])


def test_a_merge_does_not_double_the_savers_own_append(planner, overtaken):
    shell('echo four >> "$F"; printf %s "$TEXT" > "$F"', F=overtaken, TEXT=BASE + "four\nfive\n")
    assert (planner / "f").read_text() == THEIRS + "four\nfive\n"


@pytest.mark.parametrize(
    ("save", "text", "outcome"),
    [
        ("""flock "$F" sh -c 'cat "$NEW" > "$F"'""", OURS, "conflict"),
        ('rsync -I "$NEW" "$F"', MERGED, "merged"),
        ('rsync -aI --inplace "$NEW" "$F"', MERGED, "merged"),
    ],
)
def test_opening_a_file_without_reading_it_does_not_hide_a_stale_save(
    overtaken, outcomes, tmp_path, save, text, outcome
):
    (tmp_path / "new").write_text(OURS)
    shell(save, F=overtaken, NEW=tmp_path / "new")
    assert (overtaken.read_text(), outcomes()) == (text, [(outcome, "executor", "planner")])


def test_a_save_made_from_a_reading_under_the_lock_is_not_stale(planner, executor, outcomes):
    (planner / "f").write_text("1")
    with (executor / "f").open("r+") as file:
        (planner / "f").write_text("2")
        fcntl.flock(file, fcntl.LOCK_EX)
        count = int(file.read())
        file.seek(0)
        file.write(str(count + 1))
        file.truncate()
    assert ((planner / "f").read_text(), outcomes()) == ("3", [])


def test_a_save_long_after_removing_the_file_is_still_recorded(overtaken, outcomes):
    overtaken.unlink()
    time.sleep(5.1)
    overtaken.write_text(OURS)
    assert outcomes() == [("conflict", "executor", "planner")]


def test_resolving_to_a_side_spares_what_was_saved_since(site, planner, overtaken, records):
    overtaken.write_text("uno\ntwo\nthree\n")
    shell('echo later >> "$F"', F=planner / "f")
    with pytest.raises(CairnError, match="has changed since the conflict"):
        site.call("conflicts", "resolve", records()[0]["id"], "theirs")
    assert overtaken.read_text() == "uno\ntwo\nthree\nlater\n"
