"""A backup in the age format, as a stream.

pyrage reads and writes in a loop of its own, so it runs in a thread at one end of a pipe.
"""

import errno
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from threading import Thread
from typing import TYPE_CHECKING, Any, BinaryIO

import pyrage

from backends import CairnError
from backends.system.keyring import (
    PUBLIC_KEYS,
    SECRET_KEY,
    SSH_SECRET_KEY,
    key_lines,
    parse_keys,
    read_key_file,
)

if TYPE_CHECKING:
    from _typeshed import SupportsRead, SupportsWrite

Recipient = pyrage.x25519.Recipient | pyrage.ssh.Recipient
Identity = pyrage.x25519.Identity | pyrage.ssh.Identity

MAGIC = b"age-encryption.org/"


def recipients_in(given: str) -> list[Recipient]:
    """`given` is a public key, or a file of keys. A secret key there stands for its public half."""
    if given.startswith(PUBLIC_KEYS) and not os.path.exists(given):
        return [_recipient(given, "--recipient")]
    lines = key_lines(read_key_file(given))
    if not lines:
        raise CairnError(errno.EINVAL, f"There is no key in {given}. Make one with mountctl key new.")
    return [_recipient(line, f"Line {number} of {given}") for number, line in lines]


def _recipient(text: str, origin: str) -> Recipient:
    if SSH_SECRET_KEY in text:
        raise CairnError(errno.EINVAL, f"{origin} begins a private key. Give its .pub file.")
    try:
        if text.upper().startswith(SECRET_KEY):
            return pyrage.x25519.Identity.from_str(text.upper()).to_public()
        return (pyrage.ssh.Recipient if text.startswith("ssh-") else pyrage.x25519.Recipient).from_str(text)
    except (pyrage.RecipientError, pyrage.IdentityError):
        raise CairnError(
            errno.EINVAL,
            f"{origin} is no age key, or public Ed25519 or RSA key for SSH. Make one with mountctl key new.",
        ) from None


def identities_in(file: str) -> list[Identity]:
    data = read_key_file(file)
    text = "".join(f"{line}\n" for _, line in key_lines(data))
    if not text or text.startswith(PUBLIC_KEYS):
        raise CairnError(
            errno.EINVAL,
            f"There is no secret key in {file}. Give the secret half of a key that backup create was given.",
        )
    if SSH_SECRET_KEY not in text:
        return [key.identity for key in parse_keys(data, file)]
    try:
        return [pyrage.ssh.Identity.from_buffer(text.encode())]
    except pyrage.IdentityError:
        raise CairnError(
            errno.EINVAL, f"{file} cannot be used. Give an Ed25519 or RSA key that has no passphrase."
        ) from None


class _Guarded:
    """A stream for pyrage, which would hide its errors: it turns them into its own, or drops the last."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.error: BaseException | None = None

    def _call(self, method: Callable[[Any], Any], argument: object) -> Any:
        if self.error:
            raise self.error
        try:
            return method(argument)
        except BaseException as error:
            self.error = error
            raise

    def read(self, size: int) -> bytes:
        return bytes(self._call(self._stream.read, size))

    def write(self, data: bytes) -> int:
        self._call(self._stream.write, data)
        return len(data)

    def flush(self) -> None:
        """The stream's owner does that."""


def _in_thread(
    work: Callable[[Any, Any], object], source: object, sink: object, end: BinaryIO
) -> Future[None]:
    """Closes its end of the pipe once the future has the outcome."""
    outcome: Future[None] = Future()
    reader, writer = _Guarded(source), _Guarded(sink)

    def run() -> None:
        failure = None
        try:
            work(reader, writer)
        except BaseException as error:  # noqa: BLE001
            failure = error
        if failure := reader.error or writer.error or failure:
            outcome.set_exception(failure)
        else:
            outcome.set_result(None)
        with suppress(BrokenPipeError):
            end.close()

    Thread(target=run, daemon=True).start()
    return outcome


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


@contextmanager
def encrypting(sink: "SupportsWrite[bytes]", recipients: list[Recipient]) -> Iterator[BinaryIO]:
    theirs, ours = _pipe()
    outcome = _in_thread(lambda *ends: pyrage.encrypt_io(ends[0], ends[1], recipients), theirs, sink, theirs)
    try:
        with ours:
            yield ours
    except BrokenPipeError:
        outcome.result()
        raise
    except Exception:
        # The sink is not given up while the thread still writes to it.
        outcome.exception()
        raise
    outcome.result()


class Decrypted:
    """The plain bytes of a stream. Each piece has been authenticated before `read` gives it."""

    def __init__(self, source: "SupportsRead[bytes]", name: str, identities: list[Identity]) -> None:
        self._name = name
        self._ours, theirs = _pipe()
        self._outcome = _in_thread(
            lambda *ends: pyrage.decrypt_io(ends[0], ends[1], identities), source, theirs, theirs
        )

    def read(self, size: int = -1, /) -> bytes:
        if len(data := self._ours.read(size)) < size:
            try:
                self._outcome.result()
            except (pyrage.DecryptError, OSError) as error:
                raise self._explained(error) from None
        return data

    def close(self) -> None:
        """Waits for the thread, which may be reading the source."""
        self._ours.close()
        self._outcome.exception()

    def _explained(self, error: Exception) -> Exception:
        if getattr(error, "errno", None):
            return error
        if "No matching keys" in str(error):
            return CairnError(
                errno.ENOKEY,
                f"{self._name} was encrypted for another key, or its start is damaged. Give --identity the "
                "secret half of a key that backup create was given.",
            )
        return CairnError(
            errno.EBADMSG,
            f"{self._name} is damaged: it is cut off, or a byte has changed. Copy it again, or use another "
            "backup.",
        )
