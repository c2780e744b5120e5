"""Requests, branches and the log show only the rows and columns that their reader may see."""

import errno
import json
import secrets

import pytest

from tests.observing import fails_with, fill, give_view, head
from tests.sources.test_oversight import edit

CUSTOMERS = """
create table customer (id int primary key, name text check (name <> 'Bad'), email text, "tax/id" text,
                       unique (name, email));
insert into customer values (1, 'Ada', 'SECRET-1', 'SECRET-2'), (2, 'Bo', 'SECRET-1', null),
                            (3, 'SECRET-3', null, null);
"""
HIDDEN = ("hide:/db/customer/*/email", "hide:/db/customer/*/tax%2Fid", "hide:/db/customer/3/")
NOTES = """
create role {role};
create function me() returns text language sql stable
    return current_setting('request.jwt.claims')::json ->> 'agent';
create table note (id int primary key, agent text default me(), body text, sealed bool default false);
create table reader (agent text, of text);
insert into note values (1, 'guest', 'Old'), (2, 'guest', 'Older');
grant all on note, reader to {role};
alter table note enable row level security;
create policy own on note using (agent = me());
create policy shared on note for select
    using (exists (select from reader where reader.agent = me() and of = note.agent));
create policy unsealed on note as restrictive using (agent = me() or sealed is not true);
"""


class Reviewer:
    """A person, with a view that starts at the test's folder."""

    def __init__(self, site, here, *rules):
        self.site, self.here, self.name = site, here, f"reviewer-{secrets.token_hex(3)}"
        site.call("agent", "add", self.name, "--person", *(r.replace(":/", f":{here}/", 1) for r in rules))

    def call(self, *arguments):
        return self.site.call("--as", self.name, *arguments)

    def states(self):
        return [
            request["state"] for request in self.site.json("--as", self.name, "request", "list", self.here)
        ]

    def is_told_to_approve(self, number):
        return "To approve" in self.site.run("--as", self.name, "request", "show", number).stderr

    def reads(self, number):
        forms = (["request", "show"], ["request", "show", "--lines"], ["--json", "request", "show"])
        return "".join(self.call(*form, number) for form in forms)


@pytest.fixture
def proposed(site, here):
    """Gives the number of the guest's request, and rejects what is left of it afterwards."""
    give_view(site, here, "propose:/")
    yield lambda: site.json("request", "list", here)[0]["id"]
    for request in site.json("request", "list", here):
        site.call("request", "reject", request["id"])


def test_a_change_beside_hidden_columns_is_shown_without_them_and_can_be_approved(
    site, here, app, guest, proposed
):
    app.show(CUSTOMERS, "--writable")
    reviewer = Reviewer(site, here, "write:/db", *HIDDEN, "hide:/db/customer/*/id")
    edit(guest / "db/customer/1.json", name="Ada King")
    number = proposed()
    waiting = reviewer.reads(number)
    assert reviewer.is_told_to_approve(number)
    reviewer.call("request", "approve", number)
    for seen in (waiting, reviewer.reads(number), reviewer.call("log", "-p", app.path)):
        assert ("Ada King" in seen, "SECRET" in seen, "out of your sight" in seen) == (True, False, False)
    assert app.sql("select * from customer where id = 1") == [(1, "Ada King", "SECRET-1", "SECRET-2")]


@pytest.mark.parametrize("kind", ["update", "insert", "delete"])
def test_a_change_to_hidden_columns_is_open_and_is_left_to_someone_who_sees_it(
    site, here, app, guest, proposed, kind
):
    app.show(CUSTOMERS, "--writable", "--allow-delete")
    reviewer, before = Reviewer(site, here, "write:/db", *HIDDEN), app.copy("customer")
    start, rows = head(guest.parent), guest / "db/customer"
    if kind == "update":
        edit(rows / "1.json", name="Ada King", email="SECRET-4", **{"tax/id": "SECRET-5"})
    elif kind == "insert":
        (rows / "7.json").write_text('{"name": "Ada King", "email": "SECRET-4"}')
    else:
        (rows / "1.json").unlink()
    number = proposed()
    seen = reviewer.reads(number)
    assert ("Ada" in seen, "SECRET" in seen, "out of your sight" in seen) == (True, False, True)
    assert not reviewer.is_told_to_approve(number)
    assert reviewer.states() == Reviewer(site, here, "read:/db").states() == ["open"]
    with fails_with(errno.EACCES, "out of your sight"):
        reviewer.call("request", "approve", number)
    assert app.copy("customer") == before
    site.call("request", "approve", number)
    after = app.copy("customer")
    assert "SECRET" not in reviewer.reads(number) + reviewer.call("log", "-p", app.path)
    with fails_with(errno.ESTALE, "out of your sight"):
        reviewer.call("undo", app.path, "--agent", "guest", "--since", start)
    assert app.copy("customer") == after != before


def test_a_conflict_in_a_hidden_column_is_told_without_its_name(site, here, app, guest, proposed):
    app.show(CUSTOMERS, "--writable", "--allow-delete")
    reviewer = Reviewer(site, here, "write:/db", *HIDDEN)
    (guest / "db/customer/1.json").unlink()
    app.sql("update customer set email = 'SECRET-4' where id = 1")
    assert reviewer.states() == ["in conflict"]
    assert "email" not in reviewer.reads(proposed())


@pytest.mark.parametrize("name", ["Bad", "Bo"])
def test_a_refused_approval_quotes_no_hidden_value(site, here, app, guest, proposed, name):
    app.show(CUSTOMERS, "--writable")
    reviewer = Reviewer(site, here, "write:/db", *HIDDEN)
    edit(guest / "db/customer/1.json", name=name)
    refusal = site.run("--as", reviewer.name, "request", "approve", proposed(), check=False).stderr
    assert ("constraint" in refusal, "SECRET" in refusal) == (True, False)


def test_a_shared_branch_hides_what_a_wider_agent_staged_in_it(site, here, app, planner_root, guest_root):
    app.show(CUSTOMERS, "--writable")
    give_view(site, here, "write:/db", *HIDDEN)
    name = here[1:]
    site.call("branch", "add", name)
    wide, narrow = (root / f".vfs/branches/{name}{app.path}" for root in (planner_root, guest_root))
    edit(wide / "customer/1.json", name="Ada King", email="SECRET-4")
    edit(wide / "customer/3.json", name="SECRET-5")
    (wide / "customer/7.json").write_text('{"name": "Di", "email": "SECRET-6"}')
    assert json.loads((narrow / "customer/7.json").read_text()) == {"id": 7, "name": "Di"}
    edit(narrow / "customer/1.json", name="Ada Lovelace")
    seen = "".join((narrow / file).read_text() for file in ("customer/1.json", "customer.csv"))
    diff = site.call("--as", "guest", "branch", "diff", name)
    assert ("Lovelace" in seen, "Lovelace" in diff, "SECRET" in seen + diff) == (True, True, False)
    with fails_with(errno.EACCES, "out of your sight"):
        site.call("--as", "guest", "branch", "merge", name)
    site.call("branch", "merge", name)
    site.call("branch", "remove", name)
    assert app.sql("select name, email from customer where id = 1") == [("Ada Lovelace", "SECRET-4")]


@pytest.fixture
def notes(app):
    role = f"role_{secrets.token_hex(4)}"
    app.show(NOTES.format(role=role), "--writable", "--allow-delete", "--role", role)


@pytest.mark.usefixtures("notes")
def test_row_security_decides_who_sees_and_decides_on_a_proposed_row(site, here, app, guest, proposed):
    stranger, manager = (Reviewer(site, here, "write:/db", "write:/memo") for _ in range(2))
    app.sql("insert into reader values (%s, 'guest')", manager.name)
    edit(guest / "db/note/1.json", body="Edited")
    (guest / "db/note/2.json").unlink()
    (guest / "db/note/3.json").write_text('{"body": "Added"}')
    (guest / "db/note/4.json").write_text('{"body": "Sealed", "sealed": true}')
    number, bodies = proposed(), ["Edited", "Older", "Added", "Sealed"]

    def bodies_in(text):
        return [body for body in bodies if body in text]

    assert stranger.states() == []
    with fails_with(errno.ENOENT):
        stranger.reads(number)
    fill(guest, "memo")
    assert stranger.states() == manager.states() == ["open"]
    assert "note/" not in stranger.reads(number)
    assert bodies_in(manager.reads(number)) == bodies[:3]
    assert bodies_in(site.call("request", "show", number)) == bodies
    assert bodies_in((guest.parent / f".vfs/requests/{number}").read_text()) == bodies
    for decision in ("approve", "reject"):
        with fails_with(errno.EACCES, "out of your sight"):
            stranger.call("request", decision, number)
    manager.call("request", "approve", number, *(f"--path={app.path}/note/{key}.json" for key in (1, 2, 3)))
    assert app.sql("select body from note order by id") == [("Edited",), ("Added",)]
    assert (bodies_in(stranger.reads(number)), bodies_in(manager.reads(number))) == ([], bodies[:3])


@pytest.mark.usefixtures("notes")
def test_a_shared_branch_keeps_each_agents_rows_apart(site, here, app, planner_root, guest_root):
    give_view(site, here, "write:/db")
    reviewer, name = Reviewer(site, here, "write:/db"), here[1:]
    site.call("branch", "add", name)
    own, other = (root / f".vfs/branches/{name}{app.path}/note/1.json" for root in (guest_root, planner_root))
    edit(own, body="Edited")
    with fails_with(errno.EACCES):
        other.write_text('{"body": "Mine"}')
    other.with_suffix(".json.rejected").unlink()
    assert "note/" not in reviewer.call("branch", "diff", name)
    assert "Edited" in site.call("branch", "diff", name)
    site.call("branch", "remove", name)
