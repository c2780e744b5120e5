"""A base's schema and keys hold at every door."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.observing import RENAME_EXCHANGE, ctl, fails_with, fill, listing, renameat2
from tests.rules.team import PEOPLE, record
from tests.site import soon

ADA = record(name="Ada", email="ada@acme.example", company="acme")
TWIN = record(name="A. King", email='" ADA@Acme.example"')
NAMELESS = record(email="x@acme.example")
UNTOUCHED = ["BASE.yaml", "ada.md"]


def test_a_record_keeps_its_bytes(crm):
    data = b"\xef\xbb\xbf---\r\n# why\r\nemail:   g@x.example\r\nName: NO  # Norway\r\nown: 1.10\r\n---\r\n"
    (crm.scout / "people/g.md").write_bytes(data)
    assert (crm.owner / "people/g.md").read_bytes() == data


def test_a_refused_record_leaves_only_its_text_and_the_reason(crm):
    with fails_with(errno.EINVAL):
        (crm.scout / "people/x.md").write_text(NAMELESS)
    assert listing(crm.owner / "people") == UNTOUCHED
    assert (crm.scout / "people/x.md.rejected").read_text() == NAMELESS
    assert "/people/x.md: not saved: line 1: name is required" in crm.control("scout", "errors")


def test_a_duplicate_is_refused_with_the_record_to_update(crm):
    crm.sh(crm.scout, 'echo "$TEXT" > people/king.md', TEXT=TWIN, check=False)
    errors = crm.control("scout", "errors")
    assert (
        "/people/king.md: not saved: /people/ada.md has the same email. Update that record instead" in errors
    )
    assert errors.endswith("Your text is in /people/king.md.rejected.\n")
    assert listing(crm.owner / "people") == UNTOUCHED


def test_a_key_is_free_once_its_record_has_changed_or_gone(crm):
    (crm.scout / "people/ada.md").write_text(record(name="Ada", email="new@acme.example"))
    (crm.scout / "people/king.md").write_text(TWIN)
    (crm.scout / "people/king.md").rename(crm.scout / "people/queen.md")
    with fails_with(errno.EINVAL):
        (crm.clerk / "people/again.md").write_text(TWIN)
    (crm.scout / "people/queen.md").unlink()
    (crm.clerk / "people/again.md").write_text(TWIN)


def test_of_two_agents_that_race_with_one_key_just_one_wins(crm):
    def file(folder, number):
        try:
            (folder / f"people/{folder.parent.name}-{number}.md").write_text(record(name="N", email=number))
        except OSError as error:
            return error.errno
        return 0

    with ThreadPoolExecutor(2) as pool:
        for number in range(15):
            assert sorted(pool.map(file, (crm.scout, crm.clerk), (number, number))) == [0, errno.EINVAL]
    assert len(listing(crm.owner / "people")) == 15 + len(UNTOUCHED)


def test_a_hidden_duplicate_is_not_named(crm):
    crm.view("write:/people", "hide:/people/ada.md", "hide:/people/BASE.yaml")
    with fails_with(errno.EINVAL):
        (crm.clerk / "people/king.md").write_text(TWIN)
    assert "ada" not in crm.control("clerk", "errors").rpartition("/people/king.md: ")[2]


@pytest.mark.parametrize("text", [NAMELESS, TWIN])
@pytest.mark.parametrize(
    "way",
    [
        "mv outside.md people/x.md",
        "ln outside.md people/x.md",
        "ln -s ../outside.md people/x.md",
        "cp outside.md people/x.txt; mv people/x.txt people/x.md; rm people/x.txt",
        "cp outside.md people/X.MD",
        "rsync outside.md people/x.md",
        "touch people/x.md; cat outside.md >> people/x.md; test -s people/x.md || rm people/x.md",
        "mkdir people/x.md",
    ],
)
def test_no_way_in_skips_the_check(crm, way, text):
    crm.sh(crm.scout, f'echo "$TEXT" > outside.md; {way}', TEXT=text, check=False)
    assert listing(crm.owner / "people") == UNTOUCHED


@pytest.mark.parametrize(
    "way",
    [
        ": > people/ada.md",
        "truncate -s 9 people/ada.md",
        "printf nome | dd of=people/ada.md bs=1 seek=4 conv=notrunc",
        "ln people/ada.md other; echo text > other",
        "touch empty; mv empty people/ada.md",
        "sed -i /^name/d people/ada.md",
        "vim -u NONE -N -es -c 'set writebackup backupcopy=no | g/^name/d' -c wq people/ada.md",
    ],
)
def test_no_edit_breaks_a_record(crm, way):
    crm.sh(crm.scout, way, check=False)
    soon(lambda: f"{crm.here}/people/ada.md: not saved" in (crm.roots["scout"] / ".vfs/errors").read_text())
    assert (crm.owner / "people/ada.md").read_text() == ADA
    assert listing(crm.owner / "people") == UNTOUCHED


def test_an_exchange_is_checked(crm):
    (crm.scout / "outside.md").write_text(NAMELESS)
    with fails_with(errno.EPERM):
        renameat2(crm.scout / "people/ada.md", crm.scout / "outside.md", RENAME_EXCHANGE)


@pytest.mark.parametrize(
    "way",
    [
        "sed -i s/Ada/Augusta/ people/ada.md",
        "perl -pi -e s/Ada/Augusta/ people/ada.md",
        "vim -u NONE -N -es -c 'set writebackup backupcopy=no | %s/Ada/Augusta/' -c wq people/ada.md",
        "sed s/Ada/Augusta/ people/ada.md > people/ada.md.tmp && mv people/ada.md.tmp people/ada.md",
        "cp people/ada.md old; { head -1 old; sed -n 2s/Ada/Augusta/p old; tail -n +3 old; } > people/ada.md",
        "exec 3> people/ada.md; while read -r line; do echo ${line/Ada/Augusta} >&3; done <<< ${TEXT%?}",
    ],
)
def test_editors_update_a_record_and_leave_nothing(crm, way):
    assert not crm.sh(crm.scout, f"set -e; {way}", TEXT=ADA).stderr
    assert (crm.owner / "people/ada.md").read_text() == ADA.replace("Ada", "Augusta")
    assert listing(crm.owner / "people") == listing(crm.scout / "people") == UNTOUCHED


def test_a_record_that_is_never_finished_is_refused(crm):
    with fails_with(errno.EINVAL):
        (crm.scout / "people/x.md").write_text("---\nname: X\n")
    assert (crm.scout / "people/x.md.rejected").read_text() == "---\nname: X\n"
    soon(lambda: listing(crm.owner / "people") == UNTOUCHED)
    assert listing(crm.scout / "people") == [*UNTOUCHED, "x.md.rejected"]


def test_a_record_may_have_a_name_like_scratch(crm):
    (crm.scout / "companies/temp-agency.md").write_text(record(name="Temps"))
    assert (crm.owner / "companies/temp-agency.md").exists()


@pytest.mark.parametrize("access", ["write", "append"])
def test_a_base_stores_files_with_names_like_scratch(crm, access, tmp_path):
    crm.view(f"{access}:/people")
    names = ["office_temp.csv", "photo.jpg.orig", "prices.new", "temp_2026.csv"]
    fill(tmp_path, *names)
    crm.sh(crm.clerk, "mv $T/* people", T=tmp_path)
    assert [(crm.owner / "people" / name).read_text() for name in names] == names


def test_an_agent_that_may_only_add_makes_a_record_through_scratch(crm):
    crm.view("append:/people")
    crm.sh(
        crm.clerk, 'echo "$TEXT" > people/x.md.tmp && mv people/x.md.tmp people/x.md', TEXT=record(name="X")
    )
    assert listing(crm.owner / "people") == [*UNTOUCHED, "x.md"]


def test_an_agent_that_may_only_add_leaves_nothing_when_refused(crm):
    crm.view("append:/people")
    with fails_with(errno.EINVAL):
        (crm.clerk / "people/x.md").write_text(TWIN)
    assert listing(crm.owner / "people") == UNTOUCHED


def test_a_merge_of_two_saves_is_checked_as_merged(crm):
    stale = (crm.clerk / "people/ada.md").read_text()
    (crm.scout / "people/ada.md").write_text(ADA.replace("ada@", "lovelace@"))
    (crm.clerk / "people/ada.md").write_text(stale + "A note.\n")
    with fails_with(errno.EINVAL):
        (crm.clerk / "people/x.md").write_text(record(name="X", email="lovelace@acme.example"))


def test_a_new_relation_must_lead_to_a_record(crm):
    with fails_with(errno.EINVAL):
        (crm.scout / "people/x.md").write_text(record(name="X", company="acne"))
    assert 'line 3: company: there is no record "acne" in /companies.' in crm.control("scout", "errors")
    (crm.scout / "companies/acme.md").rename(crm.scout / "companies/acme-corp.md")
    for number, value in enumerate(
        ["acme", "Acme Corp", "[[acme-corp]]", f"{crm.here}/companies/acme-corp.md"]
    ):
        (crm.scout / f"people/{number}.md").write_text(record(name="X", company=value))
    (crm.scout / "companies/acme-corp.md").unlink()
    (crm.scout / "people/ada.md").write_text(ADA + "Her company has gone, and she can still be edited.\n")


def test_an_import_is_checked_and_lands_whole_or_not_at_all(crm, tmp_path):
    for name, text in {
        "fine.md": record(name="Fine"),
        "x.md": NAMELESS,
        "y.md": record(name="Y", company=1),
    }.items():
        (tmp_path / name).write_text(text)
    with fails_with(errno.EINVAL, "x.md: not saved: line 1: name is required"):
        crm.call("import", tmp_path, f"{crm.here}/people")
    (tmp_path / "x.md").write_text(TWIN)
    with fails_with(errno.EINVAL, "ada.md has the same email"):
        crm.call("import", tmp_path, f"{crm.here}/people")
    assert listing(crm.owner / "people") == UNTOUCHED


def test_a_base_that_is_imported_with_its_records_checks_them(team, tmp_path):
    for name, text in {
        "BASE.yaml": PEOPLE,
        "a.md": record(name="A", email="ada@acme.example"),
        "b.md": TWIN,
    }.items():
        (tmp_path / name).write_text(text)
    with fails_with(errno.EINVAL, "has the same email"):
        team.call("import", tmp_path, team.here)
    (tmp_path / "b.md").unlink()
    team.call("import", tmp_path, team.here)
    with fails_with(errno.EINVAL):
        (team.scout / "b.md").write_text(TWIN)


def test_a_branch_is_checked_when_it_is_merged(crm):
    name = f"b{crm.here[1:]}"
    branch = crm.roots["scout"] / ".vfs/branches" / name
    branch.mkdir()
    (branch / crm.here[1:] / "people/x.md").write_text(TWIN)
    with fails_with(errno.EINVAL):
        ctl(crm.roots["scout"], f"merge {name}")
    assert "ada.md has the same email" in crm.control("scout", "errors")
    (branch / crm.here[1:] / "people/ada.md").unlink()
    ctl(crm.roots["scout"], f"merge {name}")
    assert listing(crm.owner / "people") == ["BASE.yaml", "x.md"]


def test_a_proposal_is_checked_when_it_is_made_and_when_it_is_approved(crm):
    crm.view("propose:/people")
    for text in (NAMELESS, TWIN):
        with fails_with(errno.EINVAL):
            (crm.clerk / "people/x.md").write_text(text)
    assert not crm.waiting("clerk")
    (crm.clerk / "people/x.md").write_text(record(name="X", email="x@x.example"))
    (crm.scout / "people/y.md").write_text(record(name="Y", email="x@x.example"))
    with fails_with(errno.EINVAL, "y.md has the same email"):
        crm.approve("clerk")


def test_a_restore_cannot_bring_back_a_duplicate(crm):
    crm.call("tag", tag := f"tag{crm.here[1:]}")
    (crm.scout / "people/ada.md").unlink()
    (crm.scout / "people/king.md").write_text(TWIN)
    with fails_with(errno.EINVAL, "king.md has the same email"):
        crm.call("restore", f"{crm.here}/people/ada.md", "--to", tag)
    crm.call("restore", f"{crm.here}/people", "--to", tag)
    assert listing(crm.owner / "people") == UNTOUCHED


def test_a_schema_change_lists_the_records_that_it_would_break(crm):
    crm.write({"people/b.md": record(name="B"), "people/c.md": record(name="b"), "people/README.md": "Hi."})
    stricter = PEOPLE.replace("email: {type: text}", "email: {type: text, required: true}")
    with fails_with(errno.EINVAL):
        (crm.owner / "people/BASE.yaml").write_text(stricter)
    listed = crm.control("owner", "errors").rpartition("would not fit the new schema:")[2]
    assert [line.split(":")[0] for line in listed.splitlines()[1:3]] == ["  /people/b.md", "  /people/c.md"]
    assert "ada.md" not in listed
    with fails_with(errno.EINVAL):
        (crm.owner / "people/BASE.yaml").write_text(PEOPLE.replace("[email]", "[name]"))
    assert "has the same name" in crm.control("owner", "errors")
    assert (crm.scout / "people/BASE.yaml").read_text() == PEOPLE


def test_a_mount_follows_a_new_schema_and_its_removal(crm):
    (crm.scout / "people/b.md").write_text(record(name="B"))
    (crm.owner / "people/BASE.yaml").write_text(PEOPLE.replace("[email]", "[name]"))
    with fails_with(errno.EINVAL):
        (crm.scout / "people/c.md").write_text(record(name="b"))
    (crm.scout / "people/king.md").write_text(TWIN)
    (crm.owner / "people/BASE.yaml").unlink()
    (crm.scout / "people/c.md").write_text(NAMELESS)


def test_a_base_that_a_person_moves_is_still_one(crm):
    os.rename(crm.owner / "people", crm.owner / "contacts")
    with fails_with(errno.EINVAL):
        (crm.scout / "contacts/king.md").write_text(TWIN)
    assert "/contacts/ada.md has the same email" in crm.control("scout", "errors")


def test_a_faulty_schema_is_refused_and_kept(team):
    with fails_with(errno.EINVAL):
        (team.owner / "BASE.yaml").write_text("fields:\n  name: {type: txet}\n")
    assert "Did you mean" in team.control("owner", "errors")
    soon(lambda: listing(team.owner) == ["BASE.yaml.rejected"])
