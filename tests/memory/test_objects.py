"""Business objects over two bases and an application's database."""

import errno
import json
import os
import secrets

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import fails_with
from tests.rules.team import Team, record
from tests.site import MOUNTCTL, shell

ONTOLOGY = """\
objects:
  Company: {from: /companies, description: Who we sell to.}
  Contact: {from: /people, links: {company: {to: Company, back: people}}}
  Deal:
    from: /db/deal
    fields: [name, amount]
    links:
      company: {to: Company, by: company_domain, matches: domain, back: deals}
      contact: Contact
  Invoice: {from: /db/invoice, links: {deal: {to: Deal, by: deal_id, back: invoices}}}
"""
FILES = {
    "companies/BASE.yaml": "fields: {name: text, domain: text}",
    "people/BASE.yaml": "fields: {name: text, company: {to: ../companies}, follows: {type: list}}",
    "companies/acme.md": record(name="Acme", domain="Acme.example"),
    "companies/globex.md": record(name="Globex", domain="globex.example"),
    "people/ada.md": record(name="Ada", company="[[acme]]"),
    "people/bob.md": record(name="Bob", company="acme"),
}
TABLES = """
create table deal (id int primary key, name text, amount numeric, company_domain text, contact text);
create table invoice (deal_id int references deal, part int, primary key (deal_id, part));
insert into deal values (1, 'Anvils', 1.10, 'acme.example', 'ada'), (2, 'Rockets', 900, 'acme.example', null),
    (3, 'Lasers', 5, 'globex.example', 'nobody');
insert into invoice values (1, 1), (1, 2);
"""


class Shop(Team):
    def __init__(self, site):
        super().__init__(site, "objects")
        with connect(site.embedded.url) as admin:
            admin.execute("create database objects")
        self.url = site.embedded.url.replace("/cairnfs?", "/objects?")
        self.objects = self.roots["scout"] / ".vfs/objects"
        self.clerks_objects = self.roots["clerk"] / ".vfs/objects"

    def sql(self, text):
        with connect(self.url) as connection:
            connection.execute(text)

    def name_objects(self, text):
        (self.roots["owner"] / "ONTOLOGY.yaml").write_text(text.replace("from: /", f"from: {self.here}/"))

    def hide(self, *paths):
        self.call("agent", "set", "clerk", "read:/", *(f"hide:{self.here}{path}" for path in paths))

    def text(self, name, agent="scout"):
        return self.control(agent, f"objects/{name}")


@pytest.fixture(scope="session")
def whole_shop(site):
    return Shop(site)


@pytest.fixture
def shop(whole_shop):
    shop = whole_shop.begin()
    shop.sql(f"drop schema public cascade; create schema public; {TABLES}")
    shop.call("source", "add", f"{shop.here}/db", shop.url, "--writable")
    shop.write(FILES)
    shop.name_objects(ONTOLOGY)
    yield shop
    shop.call("source", "remove", f"{shop.here}/db")


def names(folder):
    return sorted(os.listdir(folder))


def test_an_object_shows_its_fields_and_links_and_traces_back(shop):
    assert names(shop.objects) == ["Company", "Contact", "Deal", "Invoice", "README.md"]
    assert names(shop.objects / "Company") == ["acme", "globex"]
    assert shop.text("Deal/1/object.md") == (
        "# Deal: Anvils\n\nOrigin: /db/deal/1.json\n\n## Fields\n\n- name: Anvils\n- amount: 1.10\n\n"
        "## company (Company)\n\n- /.vfs/objects/Company/acme/object.md: Acme\n\n"
        "## contact (Contact)\n\n- /.vfs/objects/Contact/ada/object.md: Ada\n\n"
        "## invoices (Invoice)\n\n"
        "- /.vfs/objects/Invoice/1,1/object.md\n- /.vfs/objects/Invoice/1,2/object.md\n"
    )
    assert (shop.objects / "Deal/1/origin").resolve() == shop.scout / "db/deal/1.json"
    assert (shop.objects / "Contact/ada/company/acme/origin").resolve() == shop.scout / "companies/acme.md"
    assert "Who we sell to. From /companies. Links: people (Contact), deals (Deal)." in shop.text("README.md")
    for missing in ("Firm", "Deal/9", "Deal/x", "Company/acme.md", "Company/BASE.yaml", "Deal/1/name"):
        assert not os.path.lexists(shop.objects / missing)


def test_every_link_can_be_followed_both_ways(shop):
    expected = {
        "Contact/ada/company": ["acme"],
        "Company/acme/people": ["ada", "bob"],
        "Deal/2/company": ["acme"],
        "Company/acme/deals": ["1", "2"],
        "Deal/1/contact": ["ada"],
        "Contact/ada/Deal.contact": ["1"],
        "Invoice/1,2/deal": ["1"],
        "Deal/1/invoices": ["1,1", "1,2"],
        "Deal/2/contact": [],
        "Deal/3/contact": [],
        "Company/globex/people": [],
    }
    assert {link: names(shop.objects / link) for link in expected} == expected
    assert all((shop.objects / link / name).is_dir() for link in expected for name in expected[link])
    for unlinked in ("Company/acme/deals/3", "Deal/1/contact/bob", "Company/globex/people/ada"):
        assert not os.path.lexists(shop.objects / unlinked)
    amounts = shop.sh(shop.objects, "grep -h amount Contact/bob/company/*/deals/*/object.md").stdout
    assert amounts == "- amount: 1.10\n- amount: 900\n"


def test_links_follow_a_renamed_record(shop):
    (shop.owner / "companies/acme.md").rename(shop.owner / "companies/apex.md")
    assert names(shop.objects / "Company/apex/people") == ["ada", "bob"]
    assert names(shop.objects / "Contact/ada/company") == ["apex"]


def test_recursive_commands_end(shop):
    found = shop.sh(shop.objects, "find . >/dev/null && ls -lR >/dev/null && grep -rl 'Deal: Anvils'")
    assert (found.stdout, found.stderr) == ("Deal/1/object.md\n", "")


def test_objects_are_live_and_are_changed_through_their_origin(shop):
    assert names(shop.objects / "Company/globex/deals") == ["3"]
    shop.sql("update deal set company_domain = 'globex.example' where id = 2; delete from deal where id = 3")
    assert names(shop.objects / "Company/globex/deals") == ["2"]
    (shop.objects / "Deal/2/origin").write_text('{"name": "Sleds"}')
    (shop.objects / "Contact/bob/origin").write_text(record(name="Bob", company="globex"))
    assert "/Deal/2/object.md: Sleds\n" in shop.text("Contact/bob/company/globex/object.md", "owner")
    with fails_with(errno.EACCES):
        (shop.objects / "Deal/2/object.md").write_text("")


def test_lists_and_odd_values_link_alike_from_both_ends(shop):
    odd = 'a/b, "c" & (d)\\ 100%?'
    shop.sql(f"""
        create table tag (id text primary key, "order" text, deals int[], people jsonb);
        insert into tag values ('{odd}', e'x\\n## forged', '{{1,3}}', '["ada", "bob.md"]');
        update deal set contact = '{odd}' where id = 2""")
    shop.write(
        {"people/ada.md": record(follows=f"[2, two, 001, {10**30}]"), "people/Cy.MD": record(name="Cy")}
    )
    shop.name_objects("""objects:
      Contact: {from: /people, links: {follows: Deal}}
      Deal: {from: /db/deal, links: {tag: {to: Tag, by: Contact}}}
      Tag: {from: /db/tag, title: order, links: {deals: Deal, people: Contact}}""")
    (tag,) = names(shop.objects / "Tag")
    expected = {
        "Contact": ["Cy.MD", "ada", "bob"],
        "Contact/ada/follows": ["2"],
        "Deal/2/Contact.follows": ["ada"],
        "Deal/1/Contact.follows": [],
        "Deal/2/tag": [tag],
        f"Tag/{tag}/Deal.tag": ["2"],
        f"Tag/{tag}/deals": ["1", "3"],
        "Deal/3/Tag.deals": [tag],
        f"Tag/{tag}/people": ["ada", "bob"],
        "Contact/bob/Tag.people": [tag],
    }
    assert {link: names(shop.objects / link) for link in expected} == expected
    assert "object.md: x\\n## forged\n" in shop.text("Deal/2/object.md")
    assert json.loads((shop.objects / "Tag" / tag / "origin").read_text())["id"] == odd
    assert (shop.objects / "Contact/Cy.MD/origin").is_file()


def test_a_large_table_is_listed_whole_and_an_object_shows_its_first_links(shop):
    shop.sql("insert into deal select n, 'No. ' || n, 1, 'globex.example' from generate_series(4, 3200) n")
    assert len(names(shop.objects / "Deal")) == 3200
    assert len(names(shop.objects / "Company/globex/deals")) == 3198
    text = shop.text("Company/globex/object.md")
    assert text.count("/Deal/") == 20
    assert "All are in /.vfs/objects/Company/globex/deals/" in text
    listed = shop.json("objects", "Company", "globex", "deals")
    assert [each["title"] for each in listed[1:]] == [f"No. {n}" for n in range(4, 3201)]
    cut = shell(f"{' '.join(MOUNTCTL)} --workspace objects objects Deal | head -2", **shop.site.environment)
    assert (cut.stdout.split(), cut.stderr) == (["NAME", "TITLE", "1", "Anvils"], "")


def test_hidden_records_rows_and_columns_are_absent(shop):
    seen = shop.clerks_objects
    shop.hide("/people/ada.md", "/db/deal/2.json", "/db/deal/*/amount", "/db/invoice")
    assert names(seen) == ["Company", "Contact", "Deal", "README.md"]
    assert names(seen / "Contact") == names(seen / "Company/acme/people") == ["bob"]
    assert names(seen / "Company/acme/deals") == ["1"]
    assert names(seen / "Deal/1") == ["company", "contact", "object.json", "object.md", "origin"]
    for hidden in ("Contact/ada", "Deal/2", "Deal/1/contact/ada", "Company/acme/deals/2", "Invoice"):
        assert not os.path.lexists(seen / hidden)
    everything = shop.sh(seen, "cat */*/object.*").stdout + shop.call("--as", "clerk", "objects", "Deal")
    assert not [word for word in ("Ada", "ada", "Rockets", "amount", "Invoice") if word in everything]

    shop.hide("/db/deal/*/company_domain", "/db/deal/1/name")
    assert not (seen / "Company/acme/deals").exists()
    assert "Anvils" not in shop.sh(seen, "cat */*/object.*").stdout
    shop.hide("/db/deal/1/company_domain")
    assert (names(seen / "Company/acme/deals"), names(seen / "Deal/1/company")) == (["2"], [])
    shop.call("agent", "set", "clerk", "read:/", "hide:/ONTOLOGY.yaml")
    assert names(seen) == ["README.md"]


def test_row_security_holds(shop):
    role = f"role_{secrets.token_hex(4)}"
    shop.sql(f"""
        create role {role}; grant usage on schema public to {role}; grant select on deal to {role};
        update deal set contact = 'clerk' where id = 2; alter table deal enable row level security;
        create policy p on deal using (contact = current_setting('request.jwt.claims')::json ->> 'agent')""")
    shop.hide()
    shop.call("source", "set", f"{shop.here}/db", "--role", role)
    assert names(shop.clerks_objects / "Deal") == names(shop.clerks_objects / "Company/acme/deals") == ["2"]
    assert names(shop.objects / "Deal") == []
    assert "Rockets" not in shop.text("Company/acme/object.md")


def test_a_faulty_kind_is_explained_and_the_others_work(shop):
    shop.sql("create view won as select * from deal")
    faulty = ONTOLOGY.replace("/people", "/poeple").replace("amount", "amuont").replace("deal_id", "dealid")
    shop.name_objects(
        faulty + "  Won: {from: /db/won}\n  Csv: {from: /db/deal.csv}\n  All: {from: /db}\n"
        "  Deep: {from: /people/ada.md/x}\n  Part: {from: /db/deal, links: {id: Invoice}}\n"
    )
    assert names(shop.objects) == ["Company", "Deal", "Invoice", "Part", "README.md"]
    assert names(shop.objects / "Company/acme/deals") == ["1", "2"]
    assert "- name: Anvils\n" in shop.text("Deal/1/object.md")
    readme = shop.text("README.md")
    for fault in (
        "/ONTOLOGY.yaml: line 3: Contact: /poeple is no base or table. Did you mean people?",
        "line 4: Deal: /db/deal has no field 'amuont'. Did you mean amount?",
        "/db/won is no base or table. A view, or a table with no key,",
        "/db/deal.csv is no base or table. Did you mean deal?",
        "/db is no base or table. Add a BASE.yaml there, or name one table",
        "/people/ada.md/x is no base or table",
        "Part's link id: the key of /db/invoice has several columns",
    ):
        assert fault in readme
    with fails_with(errno.ENOENT, "Did you mean people?"):
        shop.call("objects", "Contact")


def test_a_source_that_is_down_leaves_the_records(shop):
    assert names(shop.objects / "Deal")
    with connect(shop.site.embedded.url) as admin:
        admin.execute("alter database objects allow_connections false")
        try:
            admin.execute("select pg_terminate_backend(pid) from pg_stat_activity where datname = 'objects'")
            text = shop.text("Company/acme/object.md")
            with fails_with(errno.EIO):
                names(shop.objects / "Deal")
        finally:
            admin.execute("alter database objects allow_connections true")
    assert "/Contact/ada/object.md" in text
    assert "## deals (Deal)\n\nNot known: " in text


def test_with_no_ontology_the_folder_says_how_to_make_one(shop):
    (shop.roots["owner"] / "ONTOLOGY.yaml").unlink()
    assert names(shop.objects) == ["README.md"]
    assert "no /ONTOLOGY.yaml" in shop.text("README.md")
    assert shop.json("objects") == []


def test_mountctl_gives_the_same(shop):
    assert shop.json("objects")[0] == {
        "kind": "Company",
        "from": f"{shop.here}/companies",
        "description": "Who we sell to.",
        "links": {"people": "Contact", "deals": "Deal"},
    }
    assert [each["title"] for each in shop.json("objects", "company")] == ["Acme", "Globex"]
    assert shop.call("objects", "Deal", "1.json") == (shop.objects / "Deal/1/object.md").read_text()
    acme = shop.json("objects", "Company", f"{shop.here}/companies/acme.md")
    assert acme == json.loads((shop.objects / "Company/acme/object.json").read_text())
    assert acme["links"]["deals"]["objects"][0]["origin"] == f"{shop.here}/db/deal/1.json"
    for arguments, words in (
        (["Compnay"], "Did you mean Company?"),
        (["Company", "initech"], "There is no Company 'initech'"),
        (["Company", "../people/ada"], "There is no Company"),
        (["Company", "acme", "dels"], "Did you mean deals?"),
    ):
        with fails_with(errno.ENOENT, words):
            shop.call("objects", *arguments)
