"""An agent on a host of its own, who lists each kind of interface and asks everything of it."""

import itertools
import json
import os
import random
import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock, patch
from urllib.parse import parse_qsl, quote

import click
from click.testing import CliRunner

from backends import CairnError
from backends.postgres.admin.owner import administer
from backends.postgres.driver.spares import keeping_spares
from tests.hidden import questions
from tests.hidden.marker import MARKER
from tests.hidden.world import World
from tests.observing import ctl, head
from tests.server.doors import RefusedError, Tools
from tests.server.page_visitor import Visitor
from tests.site import Site, shell
from vfs.cli.main import mountctl
from vfs.control.folder import attach
from vfs.server.app import routes
from vfs.server.page.gate import Gate
from vfs.server.page.routes import page_routes
from vfs.server.rest.calls import ROOT
from vfs.server.rest.tus import Tus

_PATHS = [
    *("/vault/ledger.md", "/", "/vault", "/pub", "/pub/note.md", "/pub/plain.key", "/repo/.git/index"),
    *("/people", "/people.csv", "/people/x-bo.md", "/people/di.md"),
    *(
        f"/db/customer{rest}"
        for rest in ("", ".csv", ".excel.csv", ".jsonl", "/1.json", "/3.json", "/1/email")
    ),
]
_LAST = "pub/last"
_MALFORMED = re.compile(
    r"Correct that argument|There is no argument| needs `| must be (one of|a whole)|Say wh"
)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# What a route's `id` or `number` counts, by the name before it.
_COUNTED = {
    "requests": "request",
    "conflicts": "conflict",
    "runs": "run",
    "commits": "commit",
    "documents": "document",
    "uploads": "commit",
}


class Answer(NamedTuple):
    interface: str
    question: str
    data: bytes
    # False if it only said that the question was malformed.
    is_understood: bool = True


def _contents(path: Path) -> Iterator[tuple[Path, bytes]]:
    """Each name, link target, attribute and content at or under a path."""
    with suppress(OSError):
        if path.is_symlink():
            yield path, bytes(path.readlink())
            return
        if not path.is_dir():
            yield path, path.read_bytes()
        for name in sorted(os.listdir(path)) if path.is_dir() else ():
            yield path, os.fsencode(name)
            yield from _contents(path / name)
        for attribute in os.listxattr(path):
            yield path, os.getxattr(path, attribute)


def _commands(group: click.Group, above: str = "") -> Iterator[str]:
    for name, command in group.commands.items():
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield above + name
        if isinstance(command, click.Group):
            yield from _commands(command, f"{above}{name} ")


class Reader(ExitStack):
    """It asks a question with up to `tries` of its placeholders' values, and never itself says the marker."""

    def __init__(self, world: World, agent: str, tries: int) -> None:
        super().__init__()
        self._world, self._agent, self._tries = world, agent, tries
        self._random, self._outputs = random.Random(world.seed), itertools.count()

    def start(self) -> None:
        world, served = self._world, self._world.served
        (folder := world.folder / f"host-of-{self._agent}").mkdir()
        self._token = served.token(self._agent)
        with administer(world.site.embedded.url) as admin:
            url = admin.mount_url(world.site.keyring)
        self._host = Site(folder, MOUNTCTL_DATABASE=url, MOUNTCTL_TOKEN=self._token)
        self._host.call("key", "import", world.site.home / "secrets.key")
        self.callback(self._host.call, "down", "--force")
        self._root = self._host.mount(self._agent)
        self._http = served.http(self._agent)
        self._http.put(f"/files/drafts/{self._agent}.md", content="Mine.").raise_for_status()
        self._visitor = self.enter_context(closing(Visitor(served)))
        self._tools = self.enter_context(Tools(served, self._agent, "http"))
        (inputs := folder / "inputs").mkdir()
        (inputs / "people.csv").write_text("name,email\nEve,cy@example.com\n")
        (inputs / "settings.toml").write_text("[groups]\n")
        private = [f"{path}{rest}" for path in sorted(world.private_paths) for rest in ("", "/dossier.md")]
        branches = world.json("branch", "list") + world.json("branch", "list", "--removed")
        self._values = {
            "path": _PATHS + [path for path in private if MARKER not in path],
            "commit": range(head(world.owner), 0, -1),
            "document": [entry["id"] for entry in served.http().get("/tree").json()["entries"]],
            "request": [one["id"] for one in world.json("request", "list", "--all")],
            "conflict": [one["id"] for one in world.json("conflicts", "--all")],
            "run": [one["id"] for one in world.json("workflow", "runs")],
            "branch": [one["name"] for one in sorted(branches, key=lambda one: one["name"], reverse=True)],
            "side": ["ours", "theirs"],
            "share": [one["id"] for one in world.json("share", "--list")],
            "workflow": ["pub/report.workflow.yaml"],
            "name": ["wide"],
            "rest": ["nowhere"],
            "workspace": [served.workspace],
            "link": [self._link()],
            "me": [self._agent],
            "token": [self._token],
            "url": [served.url],
            "mount": [self._root],
            "inputs": [inputs],
            "people": [inputs / "people.csv"],
            "settings": [inputs / "settings.toml"],
            "saves": [self._count_saves()],
            "head": [head(world.owner)],
            "out": ["{out}"],
        }
        assert all(self._values.values()), self._values

    def _link(self) -> str:
        """Its own link to the whole tree, if it may make one."""
        made = self._http.post("/shares", json={"path": "/"})
        return made.json()["url"].split("/")[3] if made.is_success else "none"

    def _count_saves(self) -> int:
        """How many a stream of them must give before it can end."""
        (self._world.owner / _LAST).write_text(self._agent)
        last = head(self._world.owner)
        with (self._root / ".vfs/watch?after=0").open() as stream:
            return next(n for n, line in enumerate(stream, 1) if json.loads(line)["commit"] >= last)

    def _filled(self, templates: list[str], share: int = 1) -> Iterator[str]:
        """Each with its placeholders' first values, and then with others. Slow interfaces take a share."""
        for template in templates:
            names = list(dict.fromkeys(_PLACEHOLDER.findall(template)))
            first, *others = itertools.product(*(self._values[name] for name in names))
            for values in (first, *self._random.sample(others, min(len(others), self._tries // share))):
                yield template.format(**dict(zip(names, values, strict=True)))

    def files(self, *, changing: bool) -> Iterator[Answer]:
        if changing:
            yield from self._ctl()
        else:
            yield from self._read("the mount", [path[1:] for path in self._values["path"]])
            history = shell("git -C $D/repo log --all --patch 2>&1", check=False, D=self._root)
            yield Answer("git", "log", history.stdout.encode())
        attach(workspace := Mock(), downloads=Path(), guide=False)
        control = workspace.namespace.attach_unlisted.call_args.args[1]
        for name in ["errors", "status"] if changing else map(os.fsdecode, control._makers):
            asked = list(self._filled(questions.CONTROL.get(name, []), 4))
            if name == "follow":
                # These never end.
                reads = "".join(f"timeout 1 cat {shlex.quote(one)} & " for one in asked)
                yield Answer(
                    ".vfs/follow", reads, shell(f"cd $D/.vfs; {reads} wait", D=self._root).stdout.encode()
                )
            else:
                yield from self._read(
                    f".vfs/{name}", [f".vfs/{one}" for one in [name] * (name != "watch") + asked]
                )

    def _read(self, interface: str, names: list[str]) -> Iterator[Answer]:
        """A folder that lists nothing has not been asked enough, unless a question names something in it."""
        yield Answer(interface, "", b"", is_understood=False)
        for name in names:
            for path, data in _contents(self._root / name):
                yield Answer(interface, str(path), data)

    def _ctl(self) -> Iterator[Answer]:
        forms = (self._root / ".vfs/ctl").read_text().partition("\n\n")[2].splitlines()
        for verb in dict.fromkeys(form.split()[0] for form in forms):
            for words in self._filled(questions.CTL.get(verb, [""]), 4):
                before = (self._root / ".vfs/errors").read_bytes()
                with suppress(OSError):
                    ctl(self._root, f"{verb} {words}")
                said = (self._root / ".vfs/errors").read_bytes().removeprefix(before)
                yield Answer(f"ctl {verb}", words, said, b"is not a command" not in said)

    def commands(self, *, changing: bool) -> Iterator[Answer]:
        table = questions.READING_COMMANDS | questions.CHANGING_COMMANDS
        names = [name for name in _commands(mountctl) if name not in questions.NOT_RUN]
        assert table.keys() <= set(names)
        # `down` ends the mount.
        for name in sorted(names, key="down".__eq__):
            if changing == (name in questions.CHANGING_COMMANDS):
                for words in self._filled(table.get(name, [""]), 8):
                    out = self._host.folder / f"out-{next(self._outputs)}"
                    yield self._run(name, shlex.split(words.replace("{out}", str(out))))
                    for path, data in _contents(out):
                        yield Answer(name, f"{words}: {path}", data)
                    if (out / ".git").exists():
                        objects = shell("git -C $D cat-file --batch-all-objects --batch", D=out)
                        yield Answer(name, words, objects.stdout.encode())

    def _run(self, name: str, words: list[str]) -> Answer:
        if name in questions.OWN_PROCESS:
            done = self._host.run(name, *words, check=False)
            return Answer(name, str(words), (done.stdout + done.stderr).encode(), bool(done.stdout))
        with patch.dict(os.environ, self._host.environment, clear=True), keeping_spares():
            result = CliRunner().invoke(mountctl, [*name.split(), *words], input="text")
        if not isinstance(result.exception, CairnError | SystemExit | None):
            raise result.exception
        said = result.output_bytes + str(result.exception or "").encode(errors="replace")
        return Answer(name, str(words), said, b"Usage:" not in result.stderr_bytes)

    def rest(self, *, changing: bool) -> Iterator[Answer]:
        for verb, pattern, address, fields in self._addresses(pages=False, changing=changing):
            url = self._world.served.url + address
            if verb in ("GET", "HEAD", "DELETE", "OPTIONS") or "/uploads" in pattern:
                headers = {"Tus-Resumable": "1.0.0", "Upload-Length": "0", "Upload-Offset": "0"}
                headers["Upload-Metadata"] = "path L3ZhdWx0L2xlZGdlci5tZA=="
                response = self._http.request(verb, url, params=fields, headers=headers)
            else:
                body = {key: [value] if key == "rules" else value for key, value in fields.items()}
                response = self._http.request(verb, url, json=body)
            yield _answer(verb, pattern, response)

    def pages(self, *, changing: bool) -> Iterator[Answer]:
        csrf = ""
        for verb, pattern, address, fields in self._addresses(pages=True, changing=changing):
            if verb == "POST" or not csrf:
                csrf = self._visitor.sign_in(self._token).html.select_one("[name=csrf]")["value"]
            if verb == "POST":
                response = self._visitor.http.post(address, data=fields | {"csrf": csrf})
            else:
                response = self._visitor.http.get(address, params=fields)
            yield _answer(verb, pattern, response)

    def _addresses(self, *, pages: bool, changing: bool) -> Iterator[tuple[str, str, str, dict[str, str]]]:
        site = Mock(uploads=self._host.folder / "uploads")
        gate = Gate(site)
        of_pages = {route.path for route in page_routes(gate)}
        for route in routes(site, Tus(site), gate):
            pattern = route.path_format
            verbs = sorted(route.methods - ({"HEAD"} if "GET" in route.methods else set()))
            for verb in verbs if (route.path in of_pages) == pages else ():
                if changing == (verb == "GET"):
                    continue
                name = pattern.removeprefix(ROOT)
                template = re.sub(
                    r"(\w+)/\{(?:id|number)\}", lambda m: f"{m[1]}/{{{_COUNTED[m[1]]}}}", pattern
                )
                template = template.replace("/workflows/{path}", "/workflows/{workflow}")
                template = template.replace("{link}/", "{link}/root/").replace("/{path}", "{path}")
                queries = (questions.PAGES if pages else questions.ROUTES).get(f"{verb} {name}", [""])
                for one in self._filled([f"{template}?{query}" for query in queries], 4 if changing else 1):
                    address, _, query = one.partition("?")
                    yield verb, name, quote(address), dict(parse_qsl(query))

    def tools(self, *, changing: bool) -> Iterator[Answer]:
        table = questions.READING_TOOLS | questions.CHANGING_TOOLS
        for tool, described in self._tools.listed().items():
            for action in described.input_schema["properties"].get("action", {}).get("enum", [""]):
                if changing != ((name := f"{tool} {action}".strip()) in questions.CHANGING_TOOLS):
                    continue
                for query in self._filled(table.get(name, [""]), 4 if changing else 1):
                    arguments = dict(parse_qsl(query)) | ({"action": action} if action else {})
                    try:
                        said = " ".join([self._tools(tool, **arguments), *self._tools.notices])
                    except RefusedError as refusal:
                        said = str(refusal)
                    yield Answer(name, query, said.encode(errors="replace"), not _MALFORMED.search(said))


def _answer(verb: str, pattern: str, response) -> Answer:
    headers = b"".join(
        b"%s: %s\n" % pair for one in (*response.history, response) for pair in one.headers.raw
    )
    assert response.status_code < 500, response.text
    question = str((response.history or [response])[0].request.url)
    return Answer(
        f"{verb} {pattern}", question, headers + response.content, not _MALFORMED.search(response.text)
    )


KINDS = [Reader.files, Reader.rest, Reader.pages, Reader.tools, Reader.commands]
