"""The README and docs/: their links lead somewhere, their commands exist, and their examples run."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import closing, suppress
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import click
import pytest
from markdown_it import MarkdownIt

from backends.postgres.driver.connection import connect
from tests.services.host import free_port
from tests.site import MOUNTCTL, Site
from vfs.cli.main import mountctl

ROOT = Path(__file__).parent.parent
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *GUIDES]
# Those that a page may name without `mountctl`. The two left out are also the system's.
COMMANDS = set(mountctl.commands) - {"mount", "grep"}


def tokens(page, *kinds):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type in kinds]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = [token.attrs.get("href") or token.attrs["src"] for token in tokens(page, "link_open", "image")]
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def options(command, *, deep=False):
    own = {
        name for one in command.get_params(click.Context(command)) for name in one.opts + one.secondary_opts
    }
    return own.union(*(options(sub, deep=True) for sub in getattr(command, "commands", {}).values() if deep))


def unknown_words(line):
    """`line` follows `mountctl`. Capitals stand for any word."""
    command, is_value = mountctl, False
    for word in re.findall(r"""'[^']*'|"[^"]*"|[^\s\[\]]+""", line):
        if word in ("--", "|", "&&", "&") or word.startswith("#"):
            return
        if re.match(r"--?[a-z]", word):
            if word.partition("=")[0] not in options(command) | {"--help"}:
                yield word
            is_value = any(word in one.opts and not one.is_flag for one in command.params)
        elif is_value:
            is_value = False
        elif isinstance(command, click.Group) and word.islower():
            if word not in command.commands:
                yield word
                return
            command = command.commands[word]


def test_every_relative_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in links(page):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {ROOT / name for name, _ in links(PAGES[0])}


@pytest.mark.parametrize("page", ["architecture.md", "internals.md"])
def test_the_design_names_files_and_folders_that_exist(page):
    spans = {token.content for token in tokens(ROOT / "docs" / page, "code_inline")}
    paths = {one for one in spans if re.fullmatch(r"[\w.]+/[\w./]*|\w+\.(py|sql|c|sh|toml)", one)}
    folders = (ROOT, ROOT / "backends/postgres/schema/functions")
    assert paths
    assert {path for path in paths if not any((folder / path).exists() for folder in folders)} == set()


def test_a_wrong_command_or_option_is_noticed():
    assert [*unknown_words("--workspace site agent add ada --person --persn")] == ["--persn"]
    assert [*unknown_words("agent ad ada")] == ["ad"]


def test_every_command_and_option_exists():
    anywhere, unknown = options(mountctl, deep=True), []
    for page in PAGES:
        for token in tokens(page, "code_inline", "fence"):
            code = re.sub(r"\\\n|\$\((?!mountctl).*?\)", " ", token.content)
            lines = re.findall(r"(?<![\w/.-])mountctl ([^\n;)]*)", code)
            if token.type == "code_inline" and " -" in code and code.split()[0] in COMMANDS:
                lines.append(code)
            unknown += [f"{page.name}: {word} in {line}" for line in lines for word in unknown_words(line)]
            # The options that performance.md names alone are the benchmarks'.
            alone = re.match(r"--\w[\w-]*", code)
            if alone and alone[0] not in anywhere and page.name != "performance.md":
                unknown.append(f"{page.name}: {alone[0]}")
    assert not unknown, "\n".join(unknown)


class Example(NamedTuple):
    page: str
    start: str
    # Patterns that the block, and then `after`, must print in this order.
    prints: list[str]
    after: str = ""


# As a reader would paste them, into one shell.
RUN = [
    Example(
        "README.md",
        "./run up",
        [r"^Launch: Monday\nBudget: 9000$", r"^Launch: Monday\nBudget: 100$"],
    ),
    Example(
        "README.md",
        "cp -r docs",
        [
            r"^add 'count.txt'\n/specs/history.md:\d+: ",
            r"executor .*/output/count.txt\n.*planner .*/plans/plan.md\n.*researcher .*/research/topics.md",
            r"^\[\]\nA  count.txt\ncounted",
        ],
        """mountctl request list --json
        git -C ~/workspace/output status -s
        [ $(< ~/executor/output/count.txt) = $(grep -rh '^## ' docs | wc -l) ] && echo counted""",
    ),
    Example(
        "history.md",
        "mountctl log",
        [r"^\+## Audit", r"planner .*## Audit", r"^[1-9]\d+ .*/v1/plans/plan.md", r"^\+\d+$"],
    ),
    Example(
        "history.md",
        "mountctl agent pause",
        [r"/research/topics.md", r"^## Audit\nresumed"],
        """echo resumed >> ~/researcher/research/topics.md
        grep -x -e '## Audit' -e resumed ~/planner/research/topics.md""",
    ),
    Example(
        "history.md",
        "mountctl retention",
        [r"\Agone"],
        "[ -e ~/workspace/leaked.env ] || grep hunter2 ~/workspace/.vfs/history/leaked.env || echo gone",
    ),
    Example(
        "review.md", "mountctl branch add", [r"^\+Start again", "^Start"], "cat ~/workspace/plans/next.md"
    ),
    Example("review.md", "mountctl txn --", [r"^plan.md$"], "cat ~/workspace/output/index"),
    Example("review.md", "mkdir", ["Add Ada", "merged", "^Ada wrote"], "cat ~/workspace/people/ada.md"),
    Example(
        "review.md",
        "mountctl txn -m",
        [r"^txn@\d+ +owner", "^draft$"],
        "cat ~/workspace/.vfs/branches/txn-*/plans/draft.md",
    ),
    Example(
        "review.md",
        "mountctl workspace add",
        [r"builder .*read:/public"],
        "mountctl --workspace site agent list",
    ),
    Example("agents.md", "mountctl group set", [r"hide:\S*\.env.*billing", "^cairn_"]),
    Example("sandboxes.md", "mountctl run", ["^history.md$"], "cat ~/workspace/research/pages.txt"),
    Example(
        "search.md",
        "mountctl search",
        [
            r"^/specs/history.md:\d+: .*purge does not reach",
            r"^/specs/\w+.md:\d+: .*--timeout",
            "/specs/semantics.md",
            r"^/specs/hosts.md:\d+: .*Rolling upgrade",
            "specs/review.md",
            r"^/specs/agents.md:\d+: ## Quotas\n/specs/history.md:\d+: ## Audit",
        ],
    ),
    Example(
        "links.md",
        "echo",
        [
            r"terms.md:1 -> /research/call.md",
            r"call.md: .*read at commit \d+, changed in commit \d+ by owner",
            r"terms.md:1: broken link: .*Globex",
        ],
    ),
    Example("bases.md", "mkdir", [r"\Afile,name\nada-king.md,Ada King\n\Z"]),
    Example(
        "sources.md",
        "mountctl source add",
        [r"^id,email,active\n1,ada@example.com,t\nid,total,company_domain\n3,40,\n2,25,acme.example\n\Z"],
    ),
    Example("search.md", "mountctl source set", [r"^/db/customer/1.json:\d+: .*ada@example.com"]),
    Example("sources.md", "psql", [r"^id,agent_id,title\n\S+,Plans\n\Z"]),
    Example("objects.md", "cat", [r"total.* 25", "ada-king"]),
    Example(
        "loading.md", "printf", [r"^1 record made, 0 updated, 0 unchanged. Ignored 'Fax'. This was a dry run"]
    ),
    Example(
        "workflows.md",
        "mountctl agent add",
        [r"/inbox/a.txt +sign-off asking", r"counter .*sign-off", "^a.txt is signed off"],
        """mountctl request approve 2
        mountctl workflow show 1 --wait
        cat ~/workspace/output/log.md""",
    ),
    Example(
        "workflows.md", "mountctl workflow host", ["^whsec_", "HOOK_KEY"], "mountctl workflow secret list"
    ),
    Example(
        "server.md",
        "mountctl serve",
        [r'"path": ?"/notes/a.md"', r"# cairnfs\n\ncairnfs is one shared", '"score"', r"^id: \d+"],
    ),
    Example("server.md", "mountctl share", [r"^http://127", "^# cairnfs", "/v1/main/documents/"]),
    Example("sync.md", "(umask", ["^Start again"], "cat ~/work/plans/next.md"),
    Example("playbooks.md", "mountctl starter", ["House rules"], "cat ~/scout/AGENTS.md"),
    Example("playbooks.md", "mountctl playbooks", ["/skills/house-rules/SKILL.md"] * 2),
    Example("playbooks.md", "printf", [r"^\+.*Give the time zone"], "mountctl request show 3"),
    Example("text.md", "printf", [r"towns.txt.*line 1", r"^/towns.txt:1: Moskva: Москва"]),
    Example("backup.md", "mountctl backup create ~", ["^cairnfs-backup.json$"], "tar tf ~/cairn.tar"),
    Example("backup.md", "(umask", ["^age-encryption.org/v1$"], "head -n1 ~/cairn.tar.age"),
    Example("secrets.md", "(umask", ["^AGE-SECRET-KEY-1$"], "cut -c-16 ~/cairnfs.key"),
    Example(
        "secrets.md",
        "mountctl key rotate",
        ["^2$", "ada@example.com"],
        "mountctl key export | wc -l; cat ~/workspace/db/customer.csv",
    ),
]

RUN_ELSEWHERE = [
    ("python.md", "import cairnfs"),  # server/test_python.py
    ("operating.md", "#!/bin/bash"),  # deploy/test_nightly.py
]

# Only their commands and options are checked.
NOT_RUN = {
    "installs on the host": [
        ("operating.md", "sudo apt-get"),
        ("operating.md", "mountctl agent add nightly"),
        ("deploying.md", "sudo mountctl systemd"),
        ("deploying.md", "exec 5<>/dev/fuse"),
    ],
    "needs a container engine": [
        ("deploying.md", "sudo install"),
        ("deploying.md", "mountctl mount"),
        ("deploying.md", "docker build"),
        ("deploying.md", "cd containers"),
    ],
    "needs another host": [
        ("operating.md", "export MOUNTCTL_DATABASE"),
        ("backup.md", "mountctl backup create cairn.tar"),
        ("hosts.md", "# on the owner's host"),
        ("scaling.md", "MOUNTCTL_HOME="),
    ],
    "needs a provider": [
        ("hosts.md", "mountctl init"),
        ("search.md", "mountctl index model"),
        ("sandboxes.md", "mountctl agent add coder"),
    ],
}

SHOP = """
create table customer (id int primary key, email text, active boolean);
create table invoice (id int primary key, total int, company_domain text);
insert into customer values (1, null, true), (2, 'bo@example.com', false);
insert into invoice values (1, 5, null), (2, 25, 'acme.example'), (3, 40, null);
"""


@cache
def blocks():
    """All but the data, the output and the walk-throughs, which are run whole."""
    data = {"", "ini", "json", "markdown", "mermaid", "promql", "text", "toml", "yaml"}
    fences = [(page, one) for page in PAGES if page not in GUIDES for one in tokens(page, "fence")]
    return [(page.name, one.content) for page, one in fences if one.info not in data]


def block(page, start):
    found = [text for name, text in blocks() if name == page and text.startswith(start)]
    assert len(found) == 1, f"{len(found)} blocks of {page} start with {start}"
    return found[0]


def test_every_block_is_run_or_listed():
    named = [*RUN, *RUN_ELSEWHERE, *(one for group in NOT_RUN.values() for one in group)]
    assert sorted((page, block(page, start)) for page, start, *_ in named) == sorted(blocks())


class Terminal:
    """One bash in the checkout, which stops at the first command that fails."""

    def __init__(self, site, *, with_errors=False, **variables):
        self._with_errors = with_errors
        self._site, self._script, self._output = site, site.folder / "script", site.folder / "output"
        (programs := site.folder / "bin").mkdir()
        (programs / "mountctl").write_text(f'#!/bin/sh\nexec {shlex.join(MOUNTCTL)} "$@"\n')
        (programs / "mountctl").chmod(0o755)
        self._bash = subprocess.Popen(
            ["bash", "-eo", "pipefail"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT,
            env=site.environment | variables | {"PATH": f"{programs}:{os.environ['PATH']}"},
            start_new_session=True,
        )  # fmt: skip
        self._source("trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT")

    def paste(self, text):
        """Returns what it printed. A plain mountctl line runs in this process, which is much quicker."""
        printed = ""
        for is_plain, lines in groupby(text.splitlines(), self._is_plain):
            if is_plain:
                for line in lines:
                    result = self._site.invoke(*shlex.split(line, comments=True)[1:])
                    printed += result.output if self._with_errors else result.stdout
            else:
                printed += self._source("\n".join(lines))
        return printed

    @staticmethod
    def _is_plain(line):
        unquoted = re.sub(r"""'[^']*'|"[^"$]*"| #.*""", "", line)
        return bool(re.fullmatch(r"\s*mountctl [\w /:@.-]*", unquoted)) and " -- " not in unquoted

    def _source(self, script):
        self._script.write_text(script)
        errors = self._output if self._with_errors else self._output.with_name("errors")
        streams = f"</dev/null >{self._output} 2>{'&1' if self._with_errors else errors}"
        print(f". {self._script} {streams}; echo", file=self._bash.stdin, flush=True)
        assert self._bash.stdout.readline(), f"{script}\n{errors.read_text()}"
        return self._output.read_text()

    def close(self):
        """Ends a command that hangs too."""
        with suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGTERM)
        self._bash.communicate()


def test_the_examples_run_one_after_another(new_site, tmp_path):
    new_site.call("init")
    new_site.call("index", "model", "none")
    with connect(new_site.embedded.url) as admin:
        admin.execute("create database shop")
    url = new_site.embedded.url.replace("/cairnfs?", "/shop?")
    with connect(url) as shop:
        shop.execute(SHOP)
    port = free_port()
    changes = {
        "./run ": "mountctl ",
        '"$URL"': shlex.quote(url),
        "~/": f"{tmp_path}/",
        "serve &": f"serve --port {port} &",
        ":8420": f":{port}",
    }

    with closing(Terminal(new_site, GIT_CONFIG_GLOBAL="/dev/null")) as terminal:
        for page, start, patterns, after in RUN:
            text = block(page, start) + after
            for written, here in changes.items():
                text = text.replace(written, here)
            printed, place = terminal.paste(text), 0
            for pattern in patterns:
                found = re.compile(pattern, re.MULTILINE).search(printed, place)
                assert found, f"{page}, {start}: no {pattern} in\n{printed[place:]}"
                place = found.end()


def comparable(output):
    """Without what differs between two readers: times, commit and run numbers, and so columns' widths."""
    output = re.sub(r"\d{4}-\d\d-\d\d[ T][\d:.+-]+", "TIME", output)
    output = re.sub(r"(?im)(^|\b(?:commit|run) |txn@|  )\d+\b(?!,)", r"\1N", output)
    return [" ".join(line.split()) for line in output.strip().splitlines()]


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_walk_through_example_prints_what_it_shows(guide, tmp_path):
    """Each `sh` block must succeed, and print all of a `text` block that follows it and nothing else."""
    (folder := tmp_path / guide.stem).mkdir()
    with closing(Site(folder)) as site, closing(Terminal(site, with_errors=True, LC_ALL="C")) as terminal:
        site.call("init")
        site.call("index", "model", "none")
        for commands, shown in pairwise([*tokens(guide, "fence"), None]):
            if commands.info == "text":
                continue
            # `up` would also start a worker, which is slow and which nothing here needs.
            text = commands.content.replace("./run up ", "mountctl mount owner ").replace(
                "~/", f"{tmp_path}/"
            )
            printed = terminal.paste(text).replace(str(tmp_path), "/home/you")
            if shown and shown.info == "text":
                assert comparable(printed) == comparable(shown.content), f"{text}\n{printed}"
