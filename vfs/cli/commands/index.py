"""mountctl index …"""

import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backends import CairnError
from vfs.cli.options import in_workspace, with_settings
from vfs.cli.output import print_json, say_now_and_then
from vfs.formats.paths import printable
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import glob_in_workspace
from vfs.host.secret_input import first_line
from vfs.host.settings import Settings
from vfs.host.worker import workers

if TYPE_CHECKING:
    from backends.postgres.api.search import Progress
    from vfs.search.models import Role
    from vfs.workspace import Workspace


def lag_text(state: dict[str, Any]) -> str:
    lag, waiting = state["lag"], sum(one["retried"] for one in state["skipped"])
    nouns = {"commits": "commit", "files": "file", "sources": "source"}
    left = [plural(lag[key], noun) for key, noun in nouns.items() if lag[key]]
    parts = [f"{', '.join(left)} behind ({lag['seconds']:.0f} s)"] if left else []
    parts += [f"{plural(lag['unembedded'], 'passage')} to embed"] if lag["unembedded"] else []
    parts += [f"{plural(waiting, 'path')} could not be read yet"] if waiting else []
    parts += [f"not embedding: {state['problem']}"] if state["problem"] else []
    parts = parts or ["up to date" if state["current"] else "catching up"]
    return "; ".join([*parts, f"by words only: {state['words_only']}"] if state["words_only"] else parts)


def _report_with(report: Callable[[str], None]) -> Callable[["Progress"], None]:
    def describe(progress: "Progress") -> None:
        left = [
            f"{plural(count, noun)} to {verb}"
            for count, noun, verb in (
                (progress.commits, "commit", "follow"),
                (progress.files, "file", "read"),
                (progress.sources, "source", "read"),
                (progress.unembedded, "passage", "embed"),
            )
            if count and progress.passages is not None
        ]
        rest = "catching up" if progress.passages is None else "finishing the vectors"
        report(f"Indexing: {', '.join(left) or rest}" if progress.has_worker else "Waiting for a worker.")

    return describe


@click.group(invoke_without_command=True)
@click.option("--wait", is_flag=True, help="Return once all that is committed by now has been indexed.")
@with_settings
def index(settings: Settings, wait: bool) -> None:
    """Show how far the search index has come, or set it up.

    A worker keeps it, and is started here if none runs. What it lacks is still found by its words.
    """
    from vfs.search.state import index_state, wait_for_index

    if click.get_current_context().invoked_subcommand:
        if wait:
            raise click.UsageError("Run mountctl index --wait by itself, afterwards.")
        return

    async def work(workspace: "Workspace") -> dict[str, Any]:
        if wait:
            await wait_for_index(workspace, _report_with(say_now_and_then()))
        return await index_state(workspace)

    workers.start_if_allowed(settings)
    state = in_workspace(settings, work)
    if settings.json:
        print_json(state)
        return
    click.echo(f"index:     {lag_text(state)}")
    if state["passages"] is not None:
        click.echo(f"passages:  {state['passages']:,}")
    for role in ("model", "reranker", "chat"):
        model = state[role]
        text = f"{model['name']} ({model['url'] or model['api']})" if model else "none"
        if role == "model" and model and state["model_in_use"] not in (None, model["name"]):
            text += f"; searches use {state['model_in_use']} until it is ready"
        click.echo(f"{role + ':':<11}{printable(text)}")
    for one in state["skipped"]:
        click.echo(
            printable(f"{'waiting:' if one['retried'] else 'skipped:'}   {one['path']}: {one['reason']}")
        )


def _key(given: str | None, api: str, url: str | None) -> str | None:
    """A provider's own key is never sent to another address unless it is named."""
    if given == "-":
        return first_line(sys.stdin.buffer, "Standard input").strip()
    if given is None:
        return None if url or api == "local" else _key(f"env:{api.upper()}_API_KEY", api, url)
    if not given.startswith("env:"):
        raise click.UsageError(
            "Keep the key out of the command line: give --key env:NAME, or - for standard input."
        )
    if not os.environ.get(given[4:], "").strip():
        raise CairnError(
            errno.EINVAL, f"The variable {given[4:]} is not set. Put the key in it, or give --key."
        )
    return os.environ[given[4:]].strip()


def _choosing(role: "Role", description: str) -> None:
    @index.command(role, help=description)
    @click.argument("name")
    @click.option(
        "--api",
        type=click.Choice(["local", "openai", "cohere"], case_sensitive=False),
        help="Where it runs. The default is openai with --url, and otherwise local.",
    )
    @click.option("--url", help="The API's base URL, if it is not the provider's own.")
    @click.option(
        "--key",
        metavar="env:NAME|-",
        help="Where its key is. The provider's is in OPENAI_API_KEY or COHERE_API_KEY.",
    )
    @with_settings
    def choose(settings: Settings, name: str, api: Any, url: str | None, key: str | None) -> None:
        from backends.models.model import DEFAULT_EMBEDDER, DEFAULT_RERANKER, Model
        from vfs.search import models

        api = api or ("openai" if url else "local")
        if not name.strip() or not f"{name}{url}".isprintable():
            raise click.UsageError("A model's name and URL are printable text.")
        if api == "local" and (url or key or (role == "chat" and name != "none")):
            raise click.UsageError("That needs an endpoint. Give --url, or --api openai or cohere.")
        if api == "local" and name.startswith((".", "~", "/")):
            name = str(Path(name).expanduser().absolute())
        named = {"none": None, "default": DEFAULT_EMBEDDER if role == "model" else DEFAULT_RERANKER}
        model = (
            named[name] if name in named and api == "local" else Model(name, api, url, _key(key, api, url))
        )
        obstacle = in_workspace(
            settings,
            lambda workspace: models.choose(workspace, role, model, settings.home.downloads),
            patient=True,
        )
        if role == "model" and model:
            workers.start_if_allowed(settings)
            say(
                f"It cannot be used yet: {obstacle}"
                if obstacle
                else f"Searches use {model.name} once it has embedded everything. See mountctl index --wait."
            )


_choosing(
    "model",
    """Choose the model that embeds passages.

    NAME is default, none, a Hugging Face repository with an ONNX file, a folder, or an endpoint's model.
    The old vectors serve until the new ones are complete.""",
)
_choosing(
    "reranker",
    "Choose a cross-encoder that reorders the best hits.\n\nNAME is default, none, or as for model.",
)
_choosing("chat", "Choose the chat model with which ask answers.\n\nNAME is none, or an endpoint's model.")


@index.command()
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option("--remove", is_flag=True, help="Take them off the list.")
@with_settings
def ignore(settings: Settings, globs: tuple[str, ...], remove: bool) -> None:
    """List the globs that search skips, or add some. grep skips none."""
    from vfs.search.state import change_ignored

    if remove and not globs:
        raise click.UsageError("Name the globs to remove.")
    given = [glob_in_workspace(glob) for glob in globs]
    now = in_workspace(
        settings, lambda workspace: change_ignored(workspace, given, remove=remove), patient=True
    )
    if settings.json:
        print_json(now)
    elif not globs:
        click.echo("\n".join(now))


@index.command()
@with_settings
def rebuild(settings: Settings) -> None:
    """Throw the index away, and have it made again."""
    from backends.postgres.api.search import SearchCalls

    in_workspace(settings, lambda workspace: SearchCalls(workspace.calls).rebuild(), patient=True)
    workers.start_if_allowed(settings)
    say("The index is being made again. See mountctl index --wait.")
