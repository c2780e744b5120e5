"""Doing one step, of whatever kind. It blocks."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol
from urllib.parse import quote

from msgspec.structs import replace

from backends import CairnError, OutageError, webhooks
from backends.meters import measuring
from backends.postgres.api.jobs import Order, Result
from backends.system.keyring import Keyring, NoKeyError
from backends.tables.values import compact, parse
from vfs import sources
from vfs.formats.paths import name_bytes
from vfs.formats.tables import load_options
from vfs.workflows.attempts import Attempt
from vfs.workflows.conditions import holds
from vfs.workflows.disclosure import asking_first, record_reads
from vfs.workflows.file_steps import change_file
from vfs.workflows.questions import ask
from vfs.workflows.secrets import read_signing_key
from vfs.workflows.variables import filled, filled_data, storable
from vfs.workspace import Workspace

Work = Callable[[Workspace], Awaitable[Result]]


class Host(Protocol):
    """What a worker does for one attempt, with its lease."""

    keyring: Keyring

    def in_workspace(self, work: Work, *, transaction: bool) -> Result: ...
    def run_command(self, order: Order) -> Result: ...
    async def refresh(self, workspace: Workspace, path: bytes) -> int: ...


def perform(order: Order, host: Host) -> Result:
    try:
        secrets = {
            name: host.keyring.decrypt(stored, f"the secret {name}") for name, stored in order.secrets.items()
        }
    except NoKeyError as error:
        return Attempt(order).failed(error.message)
    attempt = Attempt(replace(order, secrets=secrets))
    with measuring("step", attempt.step.kind) as measure:
        try:
            result = _perform(attempt, host)
        except CairnError as error:
            result = attempt.refused(error)
        measure.result = result.state
        return result


def _perform(attempt: Attempt, host: Host) -> Result:
    step = attempt.step
    if step.condition and not holds(step.condition, attempt.variables):
        return Result("skipped")
    match step.kind:
        case "if":
            return attempt.done()
        case "wait":
            return Result("asleep", seconds=step.seconds)
        case "approve":
            return host.in_workspace(partial(ask, attempt=attempt), transaction=False)
        case "webhook":
            cleared = host.in_workspace(partial(_clear, attempt=attempt), transaction=False)
            return _call_webhook(attempt, host.keyring) if cleared.state == "done" else cleared
        case "run":
            return host.run_command(attempt.order)
        case "refresh":
            return host.in_workspace(partial(_refresh, attempt=attempt, host=host), transaction=False)
        case "materialize":
            return host.in_workspace(partial(_materialize, attempt=attempt), transaction=False)
    return host.in_workspace(partial(change_file, attempt=attempt), transaction=True)


async def _clear(workspace: Workspace, attempt: Attempt) -> Result:
    """For a step that has no transaction: it is done if the step need not ask a person first."""
    found = await record_reads(workspace, attempt)
    return asking_first(attempt, found) if found.must_ask else attempt.done()


async def _refresh(workspace: Workspace, attempt: Attempt, host: Host) -> Result:
    return attempt.done(str(await host.refresh(workspace, attempt.step.subject.encode())))


async def _materialize(workspace: Workspace, attempt: Attempt) -> Result:
    """An upsert that is done twice changes nothing the second time."""
    path = attempt.path(attempt.step.subject)
    workspace.read_set.note_path(workspace.tree, (await workspace.files.need(path)).path)
    if (cleared := await _clear(workspace, attempt)).state != "done":
        return cleared
    workspace.set_message(attempt.title)
    options = load_options(attempt.step.load.items(), "key")
    done = await sources.materialize(
        workspace, path, attempt.step.to.encode(), options, force=attempt.step.force
    )
    attempt.say(options.summary(done.counts))
    return attempt.done(str(done.inserted + done.updated))


def _call_webhook(attempt: Attempt, keyring: Keyring) -> Result:
    order = attempt.order
    try:
        key = read_signing_key(order.signing_key, keyring)
        answer = webhooks.send(_call(attempt), order.hosts, key, attempt.step.seconds)
    except CairnError as error:
        return attempt.failed(error.message, may_retry=isinstance(error, OutageError))
    output = attempt.output(answer.body)
    if answer.status >= 300:
        reason = f"the webhook answered with status {answer.status}."
        return attempt.failed(reason, output, may_retry=answer.is_worth_repeating, wait=answer.retry_after)
    attempt.say(f"status {answer.status}")
    return attempt.done(output)


def _call(attempt: Attempt) -> webhooks.Call:
    step, variables = attempt.step, attempt.with_secrets
    is_secret = step.subject.startswith("$")
    url = filled(step.subject, variables, str if is_secret else lambda text: quote(name_bytes(text), ""))
    headers = {
        name: " ".join(storable(filled(text, variables)).split()) for name, text in step.headers.items()
    }
    given = parse(step.body)
    if isinstance(given, str):
        body, kind = storable(filled(given, variables)), "text/plain; charset=utf-8"
    elif given is None:
        told = {name.lower(): storable(text) for name, text in attempt.variables.items() if text}
        body, kind = "" if step.method in ("GET", "DELETE") else compact(dict(told)), "application/json"
    else:
        body, kind = compact(filled_data(given, variables)), "application/json"
    if body and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = kind
    return webhooks.Call(step.method, url, headers, body.encode(), attempt.order.key)
