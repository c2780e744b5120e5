"""search, grep and ask."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from backends import CairnError
from vfs.cli.options import in_workspace, opened, stacked, with_settings
from vfs.cli.output import print_content, print_json
from vfs.formats.paths import display_path
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import searched_place
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.search.results import Hit
    from vfs.workspace import Workspace

_GREP_SECONDS = 600

_filtering = stacked(
    click.option("--exact", is_flag=True, help="Score every passage, however long that takes."),
    click.option("--branch", metavar="NAME", help="Search a branch, and not the live tree."),
    click.option("--agent", metavar="AGENT", help="Only files that this agent last wrote."),
    click.option("--since", metavar="WHEN", help="Only files last written after it."),
    click.option(
        "--until", metavar="WHEN", help="Only files last written up to this commit, tag, time or age."
    ),
)


async def _search(
    settings: Settings, workspace: "Workspace", query: str, path: bytes, **how: Any
) -> "list[Hit]":
    from vfs.search.searcher import search_in

    found = await search_in(workspace, settings.home.downloads, query, path, **how)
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
    return found.hits


@click.command()
@click.argument("query")
@click.argument("path", required=False)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 500), default=10, show_default=True, help="How many hits."
)
@_filtering
@with_settings
def search(settings: Settings, query: str, path: str | None, branch: str | None, **how: Any) -> None:
    """Find passages by their words and meaning, best first.

    Each hit is printed as PATH:LINE: TEXT. --json gives its whole passage and its commit.
    """
    from vfs.client import shapes

    settings, where = searched_place(settings, path, branch)
    hits = in_workspace(settings, lambda workspace: _search(settings, workspace, query, where, **how))
    if settings.json:
        print_json([shapes.Hit.of(hit).as_json() for hit in hits])
    elif hits:
        click.echo("\n".join(hit.as_line() for hit in hits))


@click.command()
@click.argument("pattern")
@click.argument("path", required=False)
@click.option("-i", "--ignore-case", flag_value="i", help="In any letter case.")
@click.option("-w", "--word-regexp", flag_value="w", help="Only as whole words.")
@click.option("-E", "--extended-regexp", flag_value="E", help="PATTERN is an extended regular expression.")
@click.option("-F", "--fixed-strings", flag_value="F", help="PATTERN is plain text.")
@click.option("-P", "--perl-regexp", flag_value="P", help="PATTERN is a Perl regular expression.")
@click.option("-l", "--files-with-matches", "only_paths", is_flag=True, help="Print only the files' paths.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing, and exit with 1 if no line matches.")
@click.option("-r", "-R", "-n", "-I", is_flag=True, hidden=True, expose_value=False)
@click.option("--branch", metavar="NAME", help="Read a branch, and not the live tree.")
@with_settings
async def grep(
    settings: Settings,
    pattern: str,
    path: str | None,
    branch: str | None,
    only_paths: bool,
    quiet: bool,
    **letters: str | None,
) -> None:
    """Print the lines that grep -rn would, through the index.

    PATTERN is a basic regular expression, as for grep. Put -- before one that starts with a dash.
    """
    from vfs.search import grep as grepping

    settings, where = searched_place(settings, path, branch)
    wanted = grepping.pattern_with(os.fsencode(pattern), "".join(filter(None, letters.values())))
    rows: list[Any] = []
    last, unprinted = None, bytearray()
    async with opened(settings) as workspace:
        async with grepping.grep(workspace.reader(), wanted, where, _GREP_SECONDS) as lines:
            async for line in lines:
                if quiet:
                    return
                if only_paths and line.path == last:
                    continue
                last = line.path
                if settings.json:
                    rows.append({"path": last, "line": line.number, "text": os.fsdecode(line.text)})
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
    if quiet:
        sys.exit(1)
    if settings.json:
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
async def ask(
    settings: Settings, question: str, path: str | None, no_answer: bool, branch: str | None, **how: Any
) -> None:
    """Gather the best passages for a question, and answer from them.

    Each passage comes with its path, lines and commit. For an answer, see mountctl index chat.
    """
    from vfs.client import shapes
    from vfs.search import answers

    settings, where = searched_place(settings, path, branch)
    async with opened(settings) as workspace:
        hits = await _search(settings, workspace, question, where, **how)
        outcome = None if no_answer else await answers.answer_from(workspace.reader(), question, hits)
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
