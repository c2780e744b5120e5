"""A write fails once its bytes are sure to break a rule, since shells ignore an error from close."""

import errno
import itertools
import os
import random

import pytest
import trio

from backends import CairnError
from backends.postgres.api.rules import Constraints, WriteConstraints
from tests.actors import error_of
from tests.observing import fails_with, listing, texts
from tests.rules.team import record
from tests.rules.test_enforcing_policies import KEY, NO_SECRETS
from tests.site import soon
from vfs.core.commit.validation import Content
from vfs.rules.validation import RuleScreen, check

TOKEN = "ghp" + "_" + "a1" * 18
PRIVATE_KEY = "-----BEGIN " + "PRIVATE KEY-----\nMIIEvQIBADANBg\n-----END PRIVATE KEY-----\n"
BAD = record("One.\n\n\nTwo" + " two" * 2000 + "\nThree.\n", name="Tern", crew="many")


@pytest.fixture
def ruled(team):
    schema = "fields: {name: {type: text, required: true}, crew: number}\n"
    team.write({"POLICY.md": NO_SECRETS, "boats/BASE.yaml": schema})
    team.write({"notes": "one\n", "boats/old.md": record(name="Old")})
    return team


AT_ONCE = """dash -c 'printf %s "$TEXT" > $NAME'"""
BY_LINES = """dash -c 'printf %s "$TEXT" | while read -r line; do echo "$line"; done {} $NAME'"""


@pytest.mark.parametrize(
    ("way", "name", "text"),
    [
        (AT_ONCE, "boats/old.md", record("One.\n", name="Tern", crew="many")),
        ('echo -ne "$TEXT" > $NAME', "boats/new.md", record("One.\n\n\nTwo.\n", name="Tern", crew="many")),
        (BY_LINES.format(">"), "boats/old.md", BAD),
        (BY_LINES.format(">>"), "boats/new.md", BAD),
        ('printf %s "$TEXT" > $NAME', "boats/new.md", "No fields"),
        (AT_ONCE, "boats/new.md", "\ufeff" + BAD[:40].replace("\n", "\r\n")),
        ('printf %s "$TEXT" > $NAME', "boats/POLICY.md", "---\nforbids: [credentials]\n---\n"),
        (BY_LINES.format(">"), "notes", f"a\n{KEY}\nb\n"),
        ('printf %s "$TEXT" > $NAME', "new", TOKEN),
        ('printf %s "$TEXT" > $NAME', "boats/new.md", record(f"{TOKEN}\n", name="Fine")),
        ('{ printf %s "${TEXT:0:9}"; printf %s "${TEXT:9}"; } > $NAME', "notes", f"{KEY}\n"),
        ('printf %s "$TEXT" >> $NAME', "notes", f"{TOKEN}\n"),
        (BY_LINES.format(">>"), "notes", PRIVATE_KEY),
    ],
    ids=range(13),
)
def test_a_shell_is_told_and_all_that_it_writes_is_kept(ruled, way, name, text):
    before = {n: (ruled.owner / n).read_bytes() for n in listing(ruled.owner) if n[-1] != "/"}
    assert ruled.sh(ruled.scout, way, NAME=name, TEXT=text, check=False).returncode == 1
    assert (ruled.scout / f"{name}.rejected").read_bytes() == text.encode()
    assert {n: (ruled.owner / n).read_bytes() for n in listing(ruled.owner) if n[-1] != "/"} == before
    errors = ruled.control("scout", "errors")
    assert f"/{name}: not saved: " in errors
    assert KEY not in errors


TWIN = record("Text.\n", name="King", email="ADA@acme.example")
LOST = record("Text.\n", name="King", company="nowhere")


@pytest.mark.parametrize("way", [AT_ONCE, BY_LINES.format(">")], ids=["at once", "by lines"])
@pytest.mark.parametrize(
    ("agent", "name", "text", "reason"),
    [
        ("scout", "new", TWIN, "/people/ada.md has the same email"),
        ("scout", "old", TWIN, "/people/ada.md has the same email"),
        ("scout", "ada", LOST, 'line 3: company: there is no record "nowhere"'),
        ("clerk", "new", TWIN, "/people/ada.md has the same email"),
        ("clerk", "old", LOST, 'line 3: company: there is no record "nowhere"'),
    ],
    ids=range(5),
)
def test_a_shell_is_told_of_a_duplicate_key_or_a_missing_relation(crm, way, agent, name, text, reason):
    crm.write({"people/old.md": record(name="Old", email="old@acme.example")})
    crm.view("propose:/")
    folder, name = getattr(crm, agent), f"people/{name}.md"
    before = texts(crm.owner / "people")
    assert crm.sh(folder, way, NAME=name, TEXT=text, check=False).returncode == 1
    assert (folder / f"{name}.rejected").read_text() == text
    assert texts(crm.owner / "people") == before
    assert f"/{name}: not saved: {reason}" in crm.control(agent, "errors")


def test_keys_and_relations_that_a_commit_allows_pass(crm):
    (crm.owner / "companies/acme.md").unlink()
    text = record(name="Ada", email="new@acme.example", company="acme")
    crm.sh(crm.scout, AT_ONCE, NAME="people/ada.md", TEXT=text)
    assert (crm.owner / "people/ada.md").read_text() == text
    (branch := crm.roots["scout"] / ".vfs/branches/later").mkdir()
    crm.sh(branch / crm.here[1:], AT_ONCE, NAME="people/king.md", TEXT=LOST)
    assert (branch / crm.here[1:] / "people/king.md").read_text() == LOST
    crm.call("branch", "remove", "later")


def test_a_key_that_a_merge_will_replace_is_not_refused(crm):
    text = (crm.scout / "people/ada.md").read_text()
    (crm.owner / "people/ada.md").write_text(moved := text.replace("ada@", "countess@"))
    crm.write({"people/king.md": TWIN})
    (crm.scout / "people/ada.md").write_text(text + "More.\n")
    assert (crm.owner / "people/ada.md").read_text() == moved + "More.\n"


def test_a_retry_at_close_is_kept_once(ruled):
    with fails_with(errno.EINVAL), (ruled.scout / "notes").open("w") as file:
        file.write(f"one\n{KEY}\n")
        file.flush()
    assert (ruled.scout / "notes.rejected").read_text() == f"one\n{KEY}\n"
    assert "/notes: not saved: line 2: this looks like" in ruled.control("scout", "errors")


def test_a_secret_is_seen_across_two_appends(ruled):
    script = "printf ${KEY:0:9} >> notes; echo ${KEY:9} >> notes"
    assert ruled.sh(ruled.scout, script, KEY=KEY, check=False).returncode == 1


@pytest.mark.parametrize(("before", "status"), [("x", 0), (" ", 1)])
@pytest.mark.parametrize("way", ["echo $TOKEN >> notes", "echo $TOKEN | dd of=notes bs=200000 seek=1"])
def test_the_stored_bytes_before_a_write_count(ruled, way, before, status):
    ruled.write({"notes": before * 200_000})
    assert ruled.sh(ruled.scout, way, TOKEN=TOKEN, check=False).returncode == status


def test_a_logger_goes_on_after_a_refused_line(ruled):
    def logs():
        log.write("next\n")
        return error_of(log.flush) is None

    with (ruled.scout / "notes").open("a") as log:
        log.write(f"{KEY}\n")
        assert error_of(log.flush) == "EINVAL"
        soon(logs)
    assert (ruled.owner / "notes").read_text() == "one\nnext\n"
    assert (ruled.scout / "notes.rejected").read_text().startswith(f"{KEY}\nnext\n")


def test_a_rule_that_was_lifted_after_open_refuses_nothing(ruled):
    with (ruled.scout / "notes").open("w") as file:
        (ruled.owner / "POLICY.md").unlink()
        file.write(f"{KEY}\n")
    assert (ruled.owner / "notes").read_text() == f"{KEY}\n"


def test_a_file_that_has_no_name_is_not_checked(ruled):
    with (ruled.scout / "temporary").open("w+b", buffering=0) as file:
        os.unlink(ruled.scout / "temporary")
        file.write(f"{KEY}\n".encode())
        assert os.pread(file.fileno(), 20, 0) == KEY.encode()


PATTERNS = [r"\bcat\b", r"^dog$", r"fox(?![\s\S]*ok)", r"owl\Z", r"(?<!no )eel", r"hen(?!\n\nok)\n"]
WORDS = [KEY, TOKEN, "cat", "dog", "fox", "owl", "eel", "hen", "no ", "ok", "é", "x" * 1100]
WORDS += [" ", "\n", "\r\n"] * 3
LINES = ["---\n", "---\r\n", "---", "-", "...\n", "\n", " ", "name: Zoë\n", "name: Zoe\n", "crew: 1", "x\n"]


async def first_refused(role, constraints, pieces) -> int | None:
    screen = RuleScreen(WriteConstraints(role, constraints=constraints), 0, b"")
    for number, piece in enumerate(pieces):
        try:
            await screen.feed(piece)
        except CairnError:
            return number
    return None


async def passes(role, constraints, data) -> bool:
    async def read(start, stop):
        return data[start:stop]

    try:
        await check(role, constraints, Content(len(data), read, [(0, len(data))], True))
    except CairnError:
        return False
    return True


@pytest.mark.parametrize("role", ["file", "record"])
def test_no_way_of_cutting_up_a_valid_file_is_refused(role):
    chance, early, valid = random.Random(0), 0, 0
    name = {"name": "name", "type": "choice", "choices": ["Zoë"], "required": True}
    schema = Constraints(b"/b", {"fields": [name, {"name": "crew", "type": "number"}]})
    rules = [Constraints(forbidden=[(None, [{"pattern": pattern}])]) for pattern in (None, *PATTERNS)]
    for _ in range(1000):
        if role == "file":
            constraints, text = chance.choice(rules), "".join(chance.choices(WORDS, k=8))
        else:
            lines = ["---\n", "name: Zoë\n", "---\n", "é\n"]
            for _ in range(chance.randrange(3)):
                lines.insert(chance.randrange(5), chance.choice(LINES))
            constraints, text = schema, "".join(lines)
        data = text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "windows-1252"]))
        cuts = sorted({0, len(data), *chance.choices(range(len(data)), k=chance.choice([1, 30]))})
        refused = trio.run(first_refused, role, constraints, [data[a:b] for a, b in itertools.pairwise(cuts)])
        is_valid = trio.run(passes, role, constraints, data)
        assert refused is None or not is_valid, (constraints, data, cuts)
        early, valid = early + (refused is not None), valid + is_valid
    assert min(early, valid) > 80
