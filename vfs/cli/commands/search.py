"""search, grep and ask."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from backends import CairnError
from vfs.cli.options import in_workspace, with_settings
from vfs.cli.output import print_content, print_json
from vfs.formats.paths import display_path, path_text
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import searched_place
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.search.results import Found, Hit
    from vfs.workspace import Workspace

_GREP_SECONDS = 600


def _filtering(command: Any) -> Any:
    for option in (
        click.option(
            "--until", metavar="WHEN", help="Only files last written up to this commit, tag, time or age."
        ),
        click.option("--since", metavar="WHEN", help="Only files last written after it."),
        click.option("--agent", metavar="AGENT", help="Only files that this agent last wrote."),
        click.option("--branch", metavar="NAME", help="Search a branch, and not the live tree."),
        click.option("--exact", is_flag=True, help="Score every passage, however long that takes."),
    ):
        command = option(command)
    return command


async def _search(
    settings: Settings,
    workspace: "Workspace",
    query: str,
    path: bytes,
    *,
    limit: int = 0,
    budget: int = 0,
    exact: bool,
    **commits: str | None,
) -> "Found":
    from vfs.search.searcher import Filters, Searcher

    filters = Filters(
        path, await workspace.history.selection(commits["agent"], commits["since"], commits["until"])
    )
    searcher = Searcher(workspace.reader(), settings.home.downloads)
    found = await (searcher.gather if budget else searcher.search)(
        query, filters, budget or limit, exact=exact
    )
    for note in found.notes:
        say(note)
    if found.is_embedding:
        say("Recent passages are found by their words only, for now. See mountctl index --wait.")
    if not found.has_words:
        say(
            "No passage has those words. These are the nearest in meaning."
            if found.hits
            else "Nothing was found."
        )
    return found


@click.command()
@click.argument("query")
@click.argument("path", required=False)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 500), default=10, show_default=True, help="How many hits."
)
@_filtering
@with_settings
def search(
    settings: Settings, query: str, path: str | None, limit: int, branch: str | None, **filters: Any
) -> None:
    """Find passages by their words and meaning, best first.

    Each hit is printed as PATH:LINE: TEXT. --json gives its whole passage and its commit.
    """
    from vfs.client import shapes

    settings, where = searched_place(settings, path, branch)
    hits = in_workspace(
        settings, lambda workspace: _search(settings, workspace, query, where, limit=limit, **filters)
    ).hits
    if settings.json:
        print_json([shapes.Hit.of(hit).as_json() for hit in hits])
    elif hits:
        click.echo("\n".join(hit.as_line() for hit in hits))


@click.command()
@click.argument("pattern")
@click.argument("path", required=False)
@click.option("-i", "--ignore-case", is_flag=True, help="In any letter case.")
@click.option("-w", "--word-regexp", is_flag=True, help="Only as whole words.")
@click.option("-E", "--extended-regexp", is_flag=True, help="PATTERN is an extended regular expression.")
@click.option("-F", "--fixed-strings", is_flag=True, help="PATTERN is plain text.")
@click.option("-P", "--perl-regexp", is_flag=True, help="PATTERN is a Perl regular expression.")
@click.option("-l", "--files-with-matches", "only_paths", is_flag=True, help="Print only the files' paths.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing, and exit with 1 if no line matches.")
@click.option("-r", "-R", "-n", "-I", is_flag=True, hidden=True, expose_value=False)
@click.option("--branch", metavar="NAME", help="Read a branch, and not the live tree.")
@with_settings
def grep(
    settings: Settings,
    pattern: str,
    path: str | None,
    branch: str | None,
    only_paths: bool,
    quiet: bool,
    **flags: bool,
) -> None:
    """Print the lines that grep -rn would, through the index.

    PATTERN is a basic regular expression, as for grep. Put -- before one that starts with a dash.
    """
    from vfs.search import grep as grepping

    settings, where = searched_place(settings, path, branch)
    letters = {
        "ignore_case": "i",
        "word_regexp": "w",
        "extended_regexp": "E",
        "fixed_strings": "F",
        "perl_regexp": "P",
    }
    wanted = grepping.pattern_with(
        os.fsencode(pattern), "".join(letters[flag] for flag in flags if flags[flag])
    )
    rows: list[Any] = []

    async def work(workspace: "Workspace") -> bool:
        """Returns whether any line matched."""
        last, unprinted = None, bytearray()
        async with grepping.grep(workspace.reader(), wanted, where, _GREP_SECONDS) as lines:
            async for line in lines:
                if quiet:
                    return True
                if only_paths and line.path == last:
                    continue
                last = line.path
                if settings.json:
                    rows.append(
                        {"path": path_text(last), "line": line.number, "text": os.fsdecode(line.text)}
                    )
                else:
                    unprinted += last + b"\n" if only_paths else line.as_bytes()
                if len(unprinted) > 1 << 16:
                    print_content(bytes(unprinted))
                    unprinted.clear()
        print_content(bytes(unprinted))
        if sources := await grepping.sources_under(workspace.reader(), where):
            say(
                f"Sources are left out: {', '.join(map(display_path, sources))}. Use grep on a "
                "mount for those."
            )
        return last is not None

    if not in_workspace(settings, work) and quiet:
        sys.exit(1)
    if settings.json and not quiet:
        print_json(rows)


@click.command()
@click.argument("question")
@click.argument("path", required=False)
@click.option(
    "--budget",
    type=click.IntRange(1, 100_000),
    default=2000,
    show_default=True,
    metavar="TOKENS",
    help="How much the passages may take.",
)
@click.option("--no-answer", is_flag=True, help="Only gather the passages, even if a chat model is set.")
@_filtering
@with_settings
def ask(
    settings: Settings,
    question: str,
    path: str | None,
    budget: int,
    no_answer: bool,
    branch: str | None,
    **filters: Any,
) -> None:
    """Gather the best passages for a question, and answer from them.

    Each passage comes with its path, lines and commit. For an answer, see mountctl index chat.
    """
    from vfs.client import shapes
    from vfs.search import answers

    settings, where = searched_place(settings, path, branch)

    async def work(workspace: "Workspace") -> "tuple[list[Hit], answers.Answer | CairnError | None]":
        hits = (await _search(settings, workspace, question, where, budget=budget, **filters)).hits
        return hits, None if no_answer else await answers.answer_from(workspace.reader(), question, hits)

    hits, outcome = in_workspace(settings, work)
    answer = outcome if isinstance(outcome, answers.Answer) else None
    if settings.json:
        passages = [{"number": number} | shapes.Hit.of(hit).as_json() for number, hit in enumerate(hits, 1)]
        tokens = answers.tokens_in(answers.context(hits))
        print_json(
            {
                "answer": answer and answer.text,
                "cited": answer.cited if answer else [],
                "tokens": tokens,
                "passages": passages,
            }
        )
    else:
        print_content(
            (answer.with_citations(hits) if answer else answers.context(hits)).encode(errors="replace")
        )
    if answer and answer.warning:
        say(answer.warning)
    if isinstance(outcome, CairnError):
        raise outcome
