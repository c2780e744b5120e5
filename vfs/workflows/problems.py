"""What `workflow check` finds: all that would refuse a file, keep it from firing, or fail its steps."""

import errno
import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from backends import CairnError, webhooks
from backends.postgres.api.workflows import Needs, WorkflowCalls
from backends.system.sandbox import WORKING_FOLDER
from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.formats.paths import display_path, name_bytes, name_text, printable
from vfs.rules.names import near_miss
from vfs.workflows.model import Step, Trigger, Workflow, is_function
from vfs.workflows.operations import find_workflow
from vfs.workflows.parser import parse_function, parse_workflow
from vfs.workspace import Workspace

# Unless the workspace has a folder of that name.
_HOST_TOPS = ("home", "Users", "root", "mnt", "tmp", "var", "etc", "opt", "usr", WORKING_FOLDER[1:])
_SANDBOX_TOPS = ("tmp", "dev", "proc", "etc", "usr", "bin", "sbin", "lib", WORKING_FOLDER[1:])
# Elsewhere in a command, a word with a slash first may be a pattern or text.
_ABSOLUTE = re.compile(r"""(?:([<>])|^|\s)\s*["']?(/[^\s"';|&()<>]+)""")
# What each kind of step must be allowed at its own path, and that as a verb.
_ACCESS = {
    "write": (Level.APPEND, "write"),
    "append": (Level.APPEND, "append to"),
    "update": (Level.PROPOSE, "update"),
    "move": (Level.PROPOSE, "move"),
    "remove": (Level.PROPOSE, "remove"),
    "materialize": (Level.READ, "read"),
    "refresh": (Level.READ, "read"),
}


class Checked(NamedTuple):
    """What `mountctl workflow check` found in one file."""

    path: bytes
    problems: list[str]
    # What is no fault, but may make a workflow's steps wait for a person.
    cautions: Sequence[str] = ()


async def check_saved(workspace: Workspace, given: str | None, mounts: Sequence[str]) -> list[Checked]:
    """One workflow or function; or all of them, and the files whose names only look like theirs."""
    if given:
        try:
            found, listed = [], [await find_workflow(workspace, given, or_function=True)]
        except CairnError as error:
            also = "No local file has that name. " * (error.errno == errno.ENOENT)
            raise CairnError(error.errno, also + error.message) from None
    else:
        found, listed = await _misnamed(workspace), await WorkflowCalls(workspace.calls).listed()
    for one in listed:
        text = await workspace.reader().text(one.path)
        found.append(
            await check_file(workspace, one.path, text[1], mounts) if text else Checked(one.path, [])
        )
        if one.hindrance:
            found[-1].problems.append(f"it is not in effect: {one.hindrance}")
    return found


async def _misnamed(workspace: Workspace) -> list[Checked]:
    reader = workspace.reader()
    files = [file for end in (b".yaml", b".yml") for file in await reader.files(b"", suffix=end)]
    named = ((file.path, file.path.rpartition(b"/")[2]) for file in files)
    return [
        Checked(path, [advice])
        for path, name in named
        if name.count(b".") > 1 and (advice := near_miss(name))
    ]


async def check_file(workspace: Workspace, path: bytes, data: bytes, mounts: Sequence[str]) -> Checked:
    """`mounts` are this host's. Only a person is told of hosts and secrets."""
    if advice := near_miss(path.rpartition(b"/")[2]):
        return Checked(path, [advice])
    try:
        parsed = (parse_function if is_function(path) else parse_workflow)(data, workspace.encoding)
    except CairnError as error:
        return Checked(path, [error.message])
    needs = await WorkflowCalls(workspace.calls).needs(parsed)
    tops = {name_text(name) for name in await workspace.committed_names(b"")}
    paths = _Paths(parsed.agent if isinstance(parsed, Workflow) else "", needs.rules, tops, mounts)
    problems = needs.faults + [(one.line, text) for one in parsed.triggers for text in paths.of_trigger(one)]
    for step in parsed.steps if isinstance(parsed, Workflow) else ():
        problems += ((step.line, text) for text in (*paths.of_step(step), *_unset(step, needs)))
    lines = [f"line {line}: {printable(text)}" for line, text in sorted(set(problems))]
    return Checked(path, lines, _cautions(needs) if isinstance(parsed, Workflow) else ())


def _cautions(needs: Needs) -> list[str]:
    return [
        f"{name} can write {', '.join(map(display_path, globs)) or 'files'}, which its commands may read. "
        f"If one also reads a secret or what is hidden from {name}, what {name} could see of the result "
        f"waits for a person. To allow that, add `disclose: [{name}]`."
        for name, globs in needs.writers
    ]


def _unset(step: Step, needs: Needs) -> Iterator[str]:
    if needs.hosts is None:
        return
    for name in set(step.secrets).difference(needs.secrets or ()):
        yield f"{name} is not set. Use mountctl workflow secret set {name}."
    try:
        if step.kind == "webhook" and not step.subject.startswith("$"):
            webhooks.require_listed(step.subject, needs.hosts)
    except CairnError as error:
        yield error.message


class _Paths:
    """A path with wildcards or variables is at fault only if nothing that it could stand for would do."""

    def __init__(
        self, agent: str, rules: list[tuple[int, bytes]] | None, tops: Collection[str], mounts: Sequence[str]
    ) -> None:
        self._agent, self._tops, self._mounts = agent, tops, mounts
        self._view = None if rules is None else View(rules)

    def of_trigger(self, trigger: Trigger) -> Iterator[str]:
        glob = name_text(trigger.glob.source) if trigger.glob else ""
        if self._is_on_host(glob, _HOST_TOPS):
            yield _on_host(glob)
        elif "/" in glob.rstrip("/") and self._most(glob, r"[*?[\\]") == Level.HIDE:
            yield f"{self._agent} cannot see {glob}, so nothing there fires. {self._grant('read')}"

    def of_step(self, step: Step) -> Iterator[str]:
        if step.kind == "run":
            yield from self._of_command(step.subject)
        if step.kind in _ACCESS:
            yield from self._of_path(step.subject, *_ACCESS[step.kind])
        if step.to:
            yield from self._of_path(step.to, Level.APPEND, "write")

    def _of_path(self, path: str, needed: Level, verb: str) -> Iterator[str]:
        if self._is_on_host(path, _HOST_TOPS):
            yield _on_host(path)
        elif self._most(path, r"\$") < needed:
            yield f"{self._agent} may not {verb} {path}. {self._grant('read' if verb == 'read' else 'write')}"

    def _of_command(self, command: str) -> Iterator[str]:
        for redirect, path in _ABSOLUTE.findall(command):
            if self._is_on_host(path, ("home", "Users")):
                yield _on_host(path)
            elif redirect and path.split("/")[1] not in _SANDBOX_TOPS:
                yield f"in a command, {path} is not in the workspace. Leave out its first slash."

    def _is_on_host(self, path: str, host_tops: Collection[str]) -> bool:
        if path.startswith("~/") or any(f"{path}/".startswith(f"{mount}/") for mount in self._mounts):
            return True
        start, _, rest = path.partition("/")
        return not start and (top := rest.partition("/")[0]) in host_tops and top not in self._tops

    def _most(self, path: str, unknown: str) -> Level:
        """The most that the view allows at the path or under it, going by what comes before `unknown`."""
        if self._view is None:
            return Level.WRITE
        known, *rest = re.split(unknown, path, maxsplit=1)
        own = name_bytes(os.path.normpath("/" + (known.rpartition("/")[0] if rest else known).lstrip("/")))
        folder = own.rstrip(b"/") + b"/"
        return max(
            [self._view.covering(own), self._view.covering(folder), *self._view.levels_beneath(folder)]
        )

    def _grant(self, access: str) -> str:
        return f"Correct the path, or use mountctl agent grant {self._agent} {access}:PATH."


def _on_host(path: str) -> str:
    return f"{path} is a path on the host. Write it from the workspace's root."
