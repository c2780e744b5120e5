"""A workspace with the marker in all that is hidden from one agent, and random work by the others.

No step publishes it on purpose, as a copy or a move out of a hidden folder would.
"""

import itertools
import json
import os
import random
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from backends import CairnError
from backends.postgres.driver.connection import connect
from tests.hidden.marker import BESIDE, COLUMN, FILE, NAME, ROW
from tests.observing import ctl, head, listing
from tests.rules.team import record
from tests.server.served import Served
from tests.site import WORKER_SECONDS, Site, shell, soon

HIDES = ["/vault", "/proj/private", "*.key", "/people/x-*", "/db/customer/*/email", "/db/customer/3/"]
# The seed picks one: a reviewer with proposals of its own, one without, and an agent that is no person.
NARROW = [["--person", "write:/", "propose:/drafts"], ["--person", "write:/"], ["propose:/", "write:/pub"]]
SECRET = f"{BESIDE} {FILE}"

_CUSTOMERS = f"""
create table customer (id int primary key, name text, email text unique);
insert into customer
values (1, 'Ada {BESIDE}', '{COLUMN}1'), (2, 'Bo', '{COLUMN}2'), (3, '{BESIDE} {ROW}', null);
create table invoice (id int primary key, customer int references customer);
insert into invoice values (1, 1), (2, 3);
"""
_FILES = {
    "pub/note.md": f"# A {BESIDE}\n\nSee [[dossier]], [[ledger]] and [[/db/customer/3.json]].\n",
    "pub/other.md": "See [[note]].\n",
    f"pub/{NAME}.key": SECRET,
    "pub/plain.key": SECRET,
    "repo/readme.md": "Tracked.\n",
    "repo/tracked.key": SECRET,
    "drafts/idea.md": "An idea.\n",
    "proj/readme.md": "See [[private/dossier]].\n",
    "proj/private/dossier.md": f"# {SECRET}\n\nSee [[note]] and [[{NAME}-missing]].\n",
    f"proj/private/{NAME}.md": SECRET,
    "vault/ledger.md": f"---\nprompts: {SECRET}\n---\n{SECRET} [[note]]\n",
    f"vault/{NAME}/SKILL.md": f"---\nname: {NAME}\ndescription: {SECRET}\n---\n{SECRET}\n",
    f"vault/{NAME}/POLICY.md": f"---\ndescription: {SECRET}\n---\n{SECRET}\n",
    "people/BASE.yaml": "fields: {name: text, email: text, boss: {type: relation, to: /people}}\n"
    "unique: [email]\n",
    "people/ada.md": record(name=f"Ada {BESIDE}", email="ada@example.com"),
    "people/x-bo.md": record(SECRET, name=SECRET, email="bo@example.com", boss="ada"),
    f"people/x-{NAME}.md": record(SECRET, name=f"Ada {SECRET}", email="cy@example.com", boss="ada"),
    "people/di.md": record(name="Di", boss="x-bo"),
    "ONTOLOGY.yaml": """objects:
        Person: {from: /people, title: name, links: {boss: {to: Person, back: staff}}}
        Customer: {from: /db/customer, title: name}
        Invoice: {from: /db/invoice, links: {customer: {to: Customer, back: invoices}}}\n""",
    "pub/report.workflow.yaml": """
        as: wide
        on: {manual: true, created: /vault/*.txt}
        steps:
          read: {run: 'cat vault/ledger.md; ls vault >&2'}
          keep: {needs: read, write: /vault/report.md, text: $OUTPUT_READ}
          fail: {needs: read, update: /vault/report.md/$OUTPUT_READ, fields: {a: b}}\n""",
    f"vault/{NAME}.workflow.yaml": f"""
        as: wide
        description: {SECRET}
        on: {{created: /vault/*.txt}}
        steps:
          ask: {{approve: wide, message: {SECRET}}}\n""",
}


class World(ExitStack):
    """`owner`, `wide` and `proposer` are mounts that see everything."""

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__()
        self.folder, self.seed, self.random = folder, seed, random.Random(seed)
        self.steps: list[str] = []
        # Each place that the private folder has had, in any tree.
        self.private_paths = {"/proj/private"}
        self._numbers = itertools.count()

    def start(self) -> None:
        self.site = self.enter_context(closing(Site(self.folder)))
        self.site.call("init")
        self.site.call("index", "model", "none")
        self.served = self.enter_context(closing(Served(self.site, "marked", "--tool-rate", "1000000")))
        self.call, self.json, self.owner = self.served.call, self.served.json, self.served.owner
        self.call("agent", "add", "wide", "--person", "write:/")
        self.call("agent", "add", "proposer", "propose:/")
        self.call("group", "set", "unseen", *(f"hide:{glob}" for glob in HIDES))
        hides = self.random.choice([["group:unseen"], [f"hide:{glob}" for glob in HIDES]])
        self.call("agent", "add", "narrow", *NARROW[self.seed % len(NARROW)], *hides)
        with connect(self.site.embedded.url) as admin:
            admin.execute("create database application")
        url = self.site.embedded.url.replace("/cairnfs?", "/application?")
        with connect(url) as application:
            application.execute(_CUSTOMERS)
        self.call("source", "add", "/db", url, "--writable", "--allow-delete", "--index", "customer")
        for name, text in _FILES.items():
            (self.owner / name).parent.mkdir(exist_ok=True, parents=True)
            (self.owner / name).write_text(text)
        self.sh(self.owner, "git init -q --template= repo")
        self.call("index")
        self.wide, self.proposer = self.served.mount("wide"), self.served.mount("proposer")

    def work(self, rounds: int) -> None:
        """Each kind of step comes once in each round."""
        for _ in range(rounds):
            for step in self.random.sample(_STEPS, len(_STEPS)):
                self.steps.append(step.__name__)
                step(self)
        self.call("--as", "wide", "lock", f"/vault/{NAME}")
        self.call("share", f"/vault/{NAME}/SKILL.md")
        soon(self._have_workflows_run, WORKER_SECONDS)
        self.call("index", "--wait")

    def _have_workflows_run(self) -> bool:
        runs = self.json("workflow", "runs")
        has_asked = any(request.get("approver") for request in self.json("request", "list"))
        return has_asked and all(run["state"] != "running" for run in runs if run["workflow"] == "report")

    def new(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def sh(self, root: Path, script: str) -> None:
        self.steps.append(f"  {root.name}: {script}")
        shell(f'set -e; cd "$ROOT"; {script}', ROOT=root)

    def attempt(self, *command: object) -> None:
        """For what may meet a conflict."""
        self.steps.append(f"  mountctl {' '.join(map(str, command))}")
        with suppress(CairnError):
            self.call(*command)

    def stored(self, root: Path) -> list[str]:
        tops = [name for name in sorted(os.listdir(root)) if name != "db" and (root / name).is_dir()]
        return [f"{top}/{name}" for top in tops for name in listing(root / top) if ".git/" not in name]

    def private(self, root: Path) -> str:
        """Where the anchored folder is in a tree."""
        found = [
            name.removesuffix("/dossier.md") for name in self.stored(root) if name.endswith("/dossier.md")
        ]
        self.private_paths |= {f"/{name}" for name in found}
        return self.random.choice(found)

    def hidden_file(self, root: Path) -> str:
        keys = [name for name in self.stored(root) if name.endswith(".key")]
        return self.random.choice(
            [f"{self.private(root)}/dossier.md", "vault/ledger.md", *keys[:2], *keys[-1:]]
        )

    def edit(self, root: Path) -> None:
        ways = ['echo "$S" >> $F', 'sed -i "\\$a$S" $F', 'cp $F $F.bak; echo "$S" >> $F', "chmod +x $F"]
        self.sh(root, f"S='{self.new(SECRET)}' F={self.hidden_file(root)}; {self.random.choice(ways)}")
        self.sh(root, f"echo {SECRET} > {self.private(root)}/{self.new(NAME)}.md")
        self.sh(root, f"echo {self.new(BESIDE)} >> pub/other.md")

    def move(self, root: Path) -> None:
        """The private folder takes a hidden name, or its parent a plain one."""
        above = (private := self.private(root)).rpartition("/")[0]
        moves = [f"{private} {above}/{self.new(NAME)}", f"{above} {self.new('proj')}"]
        self.sh(root, f"mv {self.random.choice([*moves, moves[1], f'{above} vault/{self.new(NAME)}'])}")
        self.private(root)

    def edit_row(self, root: Path) -> None:
        changes = [(1, "name", "Ada"), (1, "email", COLUMN), (2, "email", COLUMN), (3, "name", ROW)]
        for key, column, stem in self.random.sample(changes, 3):
            row = root / f"db/customer/{key}.json"
            self.steps.append(f"  {root.name}: set {column} of row {key}")
            row.write_text(json.dumps(json.loads(row.read_text()) | {column: self.new(stem)}))

    def change(self, root: Path) -> None:
        for change in self.random.sample([self.edit, self.move, self.edit_row, self.edit], 3):
            change(root)


def _edit(world: World) -> None:
    world.edit(world.wide)
    world.edit_row(world.wide)
    ctl(world.wide, f"message {SECRET}")
    world.sh(world.wide, f"echo {SECRET} > vault/{world.new(NAME)}.md")
    ctl(world.wide, "message")


def _move(world: World) -> None:
    world.move(world.owner)
    world.sh(world.wide, f"mv pub/{NAME}*.key pub/{world.new(NAME)}.key")


def _move_in_and_out(world: World) -> None:
    name, inside = world.new("pub/leaving"), f"vault/{world.new(NAME)}.in"
    world.sh(world.wide, f"echo {BESIDE} > {name}; mv {name} {inside}; echo {SECRET} >> {inside}")
    if world.random.random() < 0.7:
        world.sh(world.wide, f"echo {BESIDE} > {inside}; mv {inside} {name}")


def _link(world: World) -> None:
    hidden, name = world.hidden_file(world.owner), world.new("link")
    world.sh(world.owner, f"ln -s ../vault/ledger.md pub/{name}; ln -s {FILE} vault/{name}")
    world.sh(world.owner, f"echo {BESIDE} > pub/{name}.txt; ln pub/{name}.txt vault/{NAME}{name}")
    world.sh(world.owner, f"echo {SECRET} > vault/{name}.md; echo 'See [[{name}]].' >> pub/note.md")
    world.sh(world.owner, f"mv vault/{name}.md vault/{NAME}{name}.md")
    os.setxattr(world.owner / hidden, "user.note", SECRET.encode())


def _branch(world: World, name: str) -> None:
    world.call("branch", "add", name)
    world.change(world.wide / ".vfs/branches" / name)


def _open_branch(world: World) -> None:
    _branch(world, name := world.new("open"))
    world.call("--as", "wide", "branch", "submit", name)


def _ended_branch(world: World) -> None:
    _branch(world, name := world.new("ended"))
    world.attempt("branch", world.random.choice(["merge", "merge", "remove"]), name)


def _request(world: World) -> None:
    world.change(world.proposer)
    ctl(world.proposer, "submit")
    for request in world.json("request", "list", "--agent", "proposer"):
        if not request["branch"]:
            world.attempt("request", world.random.choice(["approve", "approve", "reject"]), request["id"])
            world.attempt("request", "reject", request["id"])


def _conflict(world: World) -> None:
    for name in (f"{world.private(world.owner)}/{world.new(NAME)}", world.new("pub/clash")):
        text = SECRET if NAME in name else BESIDE
        world.sh(world.wide, f"echo {text} one > {name}")
        world.sh(world.owner, f"echo {text} two > {name}")
        world.sh(world.wide, f"echo {text} three > {name}")


def _undo(world: World) -> None:
    before = head(world.owner)
    world.change(world.wide)
    world.attempt("undo", "--agent", "wide", "--since", before, "--skip-conflicts")


def _restore(world: World) -> None:
    world.call("tag", tag := world.new("tag"))
    world.move(world.owner)
    world.sh(world.owner, f"rm -r {world.private(world.owner)}")
    world.call("restore", "/", "--to", tag, "--skip-conflicts")


def _search(world: World) -> None:
    """What an agent has read or found is recorded with its next save."""
    world.sh(world.wide, f"cat .vfs/search/{BESIDE} vault/{NAME}/SKILL.md db/customer/3.json > /dev/null")
    world.sh(world.wide, f"echo {world.new(BESIDE)} >> pub/note.md")


def _workflow(world: World) -> None:
    world.sh(world.owner, f"echo {SECRET} > vault/{world.new(NAME)}.txt")
    world.call("--as", "narrow", "workflow", "start", "report")


def _commit_in_git(world: World) -> None:
    world.sh(world.owner, f"echo {SECRET} > repo/{world.new(NAME)}.key")
    world.sh(
        world.owner, "cd repo; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm Work"
    )


def leave_waiting(world: World) -> None:
    """Proposals that nobody has decided: one that is all hidden, and a folder's move, which is partly so."""
    world.sh(world.proposer, f"echo {SECRET} > vault/{world.new(NAME)}.md")
    ctl(world.proposer, f"submit {SECRET}")
    world.sh(world.proposer, f"mv {world.private(world.proposer).rpartition('/')[0]} {world.new('proj')}")
    world.edit(world.proposer)
    world.edit_row(world.proposer)


_STEPS = [
    *(_edit, _move, _move_in_and_out, _link, _open_branch, _ended_branch),
    *(_request, _conflict, _undo, _restore, _search, _workflow, _commit_in_git),
]
