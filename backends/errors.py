"""The one error type: an errno for programs, a sentence for people, and its cause."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

_SHOWN = 60


class Fault(NamedTuple):
    """One thing that is wrong with a file or a program, and where."""

    reason: str
    line: int | None = None
    # A number, or in a table a name.
    column: int | str | None = None
    # Empty if whoever found the fault saw only the file's bytes.
    path: bytes = b""

    @property
    def text(self) -> str:
        """The reason, after its line and column."""
        column = "" if self.column is None else f", column {self.column}"
        return self.reason if self.line is None else f"line {self.line}{column}: {self.reason}"


class CairnError(Exception):
    """A failure or a refusal. `message` says what happened and what to do, and never holds a secret."""

    def __init__(
        self, code: int, cause: str, path: bytes | None = None, faults: Sequence[Fault] = (), *, fix: str = ""
    ) -> None:
        self.errno = code
        self.message = f"{cause} {fix}" if fix else cause
        super().__init__(self.message)
        # What to do, if that was given apart from the cause. `mountctl doctor` shows it on its own line.
        self.fix = fix
        # The workspace path that was refused. The message names it, so a caller need not.
        self.path = path
        # What the message says is wrong, for code that would otherwise parse it.
        self.faults = faults

    @property
    def cause(self) -> str:
        """The message without its `fix`."""
        return self.message.removesuffix(self.fix).rstrip()

    @property
    def fault(self) -> Fault:
        """The one fault, or else the whole message as one."""
        return self.faults[0] if len(self.faults) == 1 else Fault(self.message)


class UnfinishedError(CairnError):
    """Text is refused as it stands, but more bytes at its end could put it right."""


class ProvisionalError(CairnError):
    """A load is refused as it stands, and is likely wrong, but a later line could still make it valid."""


class OutageError(CairnError):
    """The database or the store did not answer, so the same request is worth repeating."""

    def __init__(self, cause: str, *, fix: str = "") -> None:
        super().__init__(errno.EIO, cause, fix=fix)


@contextmanager
def suppress_errno(*codes: int) -> Iterator[None]:
    """As `contextlib.suppress`, for a `CairnError` with one of these errnos."""
    try:
        yield
    except CairnError as error:
        if error.errno not in codes:
            raise


def refusal(
    reason: str, line: int | None = None, column: int | str | None = None, *, is_final: bool = True
) -> CairnError:
    """An error with one fault. It is not final if more lines could put it right."""
    fault = Fault(reason, line, column)
    return (CairnError if is_final else UnfinishedError)(errno.EINVAL, fault.text, faults=[fault])


def shown(text: str) -> str:
    """Short, and on one line."""
    return repr(text if len(text) <= _SHOWN else text[:_SHOWN] + "...")
