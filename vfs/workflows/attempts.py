"""One attempt at a step: what it is given, what it records, and how it ends."""

import base64
import errno
from datetime import datetime

import msgspec

from backends import CairnError, OutageError
from backends.decoding import NotTextError, decoded, marked
from backends.postgres.api.jobs import Order, Result
from backends.postgres.api.workflows import WorkflowCalls
from backends.postgres.replies import Branch
from vfs.core.commit.validation import FAULTS_NAMED
from vfs.formats.paths import display_path, name_bytes, normal_path
from vfs.workflows.model import Workflow, name_of
from vfs.workflows.secrets import Masker
from vfs.workflows.variables import filled, storable, variable_name, variables_for
from vfs.workspace import Workspace

MAX_OUTPUT_LENGTH = 64 << 10
_MAX_PAUSE = 3600
_MAX_REFUSED = 1 << 20


class Attempt:
    """One try at a step, which gathers its log and makes its result."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.workflow = msgspec.convert(order.spec, Workflow)
        self.step = self.workflow.steps[order.place]
        self.variables = variables_for(order, self.workflow, self.step)
        self.mask = Masker(order.secrets.values())
        self._log = bytearray(order.log.encode())
        if order.attempt > 1:
            self.say(f"attempt {order.attempt}")

    @property
    def with_secrets(self) -> dict[str, str]:
        return self.variables | self.order.secrets

    @property
    def title(self) -> str:
        return f"{name_of(self.order.path)}: {self.step.name} (run {self.order.run})"

    def path(self, template: str) -> bytes:
        if not (path := normal_path(name_bytes(filled(template, self.variables)))):
            raise CairnError(errno.EINVAL, f"{template} names no file in this run. Start it with one.")
        return path

    def record(self, printed: bytes) -> None:
        self._log += printed

    def say(self, text: str) -> None:
        start = "\n" * bool(self._log and not self._log.endswith(b"\n"))
        line = f"{start}# {datetime.now().astimezone():%Y-%m-%d %H:%M:%S} {text}\n"
        self.record(line.encode(errors="replace"))

    def log(self, *, so_far: bool = False) -> str:
        """While it runs, a line that is not whole may end in half of a secret."""
        return self.mask(bytes(self._log[: self._log.rfind(b"\n") + 1] if so_far else self._log))

    @property
    def _is_output_used(self) -> bool:
        return f"OUTPUT_{variable_name(self.step.name)}".encode() in msgspec.json.encode(self.workflow.steps)

    def text_of(self, printed: bytes, encoding: str | None) -> bytes | str:
        """What is in no known encoding is only shown, and is refused if a later step would read it."""
        try:
            return decoded(printed.replace(b"\0", b"") if not marked(printed) else printed, encoding)
        except NotTextError as error:
            if self._is_output_used:
                raise CairnError(error.errno, f"its output, {error.message}") from None
            return printed

    def output(self, printed: bytes | str) -> str:
        """One that is too long is cut short, unless a later step would read it."""
        text = self.mask(printed).rstrip("\r\n")
        if len(text.encode()) <= MAX_OUTPUT_LENGTH:
            return text
        if self._is_output_used:
            raise CairnError(
                errno.E2BIG, f"its output is over {MAX_OUTPUT_LENGTH >> 10} KiB. Pass it on in a file."
            )
        return text.encode()[:MAX_OUTPUT_LENGTH].decode(errors="ignore")

    def done(self, output: str = "") -> Result:
        return Result("done", output, log=self.log())

    def failed(self, reason: str, output: str = "", *, may_retry: bool = True, wait: float = 0) -> Result:
        self.say(reason)
        if may_retry and self.order.failures < self.step.retries:
            pause = min(max(2.0**self.order.failures, wait), _MAX_PAUSE)
            return Result("again", error=self.mask(reason), log=self.log(), seconds=pause)
        return Result("failed", output, self.mask(reason), self.log())

    def refused(self, error: CairnError) -> Result:
        """A conflict and an outage are no fault of the step, and use up none of its retries."""
        if error.errno == errno.ESTALE or isinstance(error, OutageError):
            self.say(error.message)
            return Result("again", error=self.mask(error.message), log=self.log())
        return self.failed(error.message)

    async def commit(self, workspace: Workspace, branch: Branch, output: str) -> Result:
        """Commits the transaction that the workspace is in. Postgres then knows that the step is done."""
        workspace.set_message(self.title)
        await WorkflowCalls(workspace.calls).report_step(self.log(), output)
        try:
            await workspace.branches.commit(branch)
        except CairnError as error:
            if error.errno == errno.EINVAL:
                await self._keep_refused(workspace, branch, error)
            raise
        return self.done(output)

    async def _keep_refused(self, workspace: Workspace, branch: Branch, refusal: CairnError) -> None:
        """A step has no mount that outlasts it, so its log takes the place of NAME.rejected."""
        room, refused = _MAX_REFUSED, {fault.path for fault in refusal.faults[:FAULTS_NAMED]}
        for change in await workspace.branches.changes(branch):
            file = change.after
            if file and file.stat.is_file and file.path in refused:
                data = await workspace.read_version(file.stat, 0, room)
                room -= len(data)
                part = f", its first {len(data):,} bytes" * (len(data) < file.size)
                if is_binary := storable(data.decode(errors="replace")).encode() != data:
                    data = base64.encodebytes(self.mask.in_bytes(data))
                self.say(f"refused {display_path(file.path)}{part}{', in base64' * is_binary}:")
                self.record(data)
