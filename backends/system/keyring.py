"""This host's keys, and the secrets that they encrypt.

A key is an age identity. A stored secret is `age:KEY_ID:BASE64`, so that it names the key that opens it.
"""

import base64
import errno
import hashlib
import re
from pathlib import Path
from typing import Self

import msgspec
import pyrage

from backends.decoding import escaped, readable
from backends.errors import CairnError
from backends.system.durable import exclusive, write_file

MAX_KEY_FILE_SIZE = 1 << 20
SECRET_KEY = "AGE-SECRET-KEY-"
SSH_SECRET_KEY = "PRIVATE KEY-----"
PUBLIC_KEYS = ("age1", "ssh-")
GET_THE_KEY = (
    "Run mountctl key export on a host that has it, and give that to mountctl key import here. "
    "If it is lost, run mountctl key rotate --force, and set the secrets again."
)

_ENCRYPTED = re.compile(r"age:([0-9a-f]{16}):([A-Za-z0-9+/=]+)")


class NoKeyError(CairnError):
    """A secret cannot be read or stored, since this host has no key for it."""

    def __init__(self, cause: str, *, fix: str = "") -> None:
        super().__init__(errno.ENOKEY, cause, fix=fix)


class Key:
    """One key that encrypts secrets."""

    def __init__(self, identity: pyrage.x25519.Identity) -> None:
        self.identity = identity
        self.public = identity.to_public()
        self.id = hashlib.sha256(str(self.public).encode()).hexdigest()[:16]

    @classmethod
    def generate(cls) -> Self:
        return cls(pyrage.x25519.Identity.generate())

    def __repr__(self) -> str:
        return f"Key({self.id})"

    def encrypt(self, text: str) -> str:
        return f"age:{self.id}:{base64.b64encode(pyrage.encrypt(text.encode(), [self.public])).decode()}"


def key_id_of(stored: str) -> str | None:
    """None if the value is not encrypted."""
    found = _ENCRYPTED.fullmatch(stored)
    return found[1] if found else None


def read_key_file(file: str) -> bytes:
    """What is in a file that the user named."""
    # An error about a missing file would repeat the key.
    if SECRET_KEY in file.upper() or SSH_SECRET_KEY in file:
        raise CairnError(
            errno.EINVAL, "Keep a secret key out of the command line: name a file that holds it."
        )
    if not file:
        raise CairnError(errno.EINVAL, "The name of a key's file is empty. Is a variable not set?")
    with open(file, "rb") as opened:
        return opened.read(MAX_KEY_FILE_SIZE)


def key_lines(data: bytes) -> list[tuple[int, str]]:
    """The numbered lines of a key file, as any editor may have saved it, without comments and blanks."""
    lines = enumerate(map(str.strip, escaped(readable(data)).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def parse_keys(data: bytes, origin: str, fix: str = "Copy it again") -> list[Key]:
    keys = []
    for number, line in key_lines(data):
        try:
            keys.append(Key(pyrage.x25519.Identity.from_str(line.upper())))
        except pyrage.IdentityError:
            what = "a public key" if line.startswith(PUBLIC_KEYS) else "no key, or only part of one"
            raise NoKeyError(
                f"Line {number} of {origin} is {what}.",
                fix=f"{fix}: a secret key is one line that starts with {SECRET_KEY}1.",
            ) from None
    return keys


def format_keys(keys: list[Key]) -> str:
    return "".join(f"{key.identity}\n" for key in keys)


class Keyring(msgspec.Struct, frozen=True):
    """Where the keys are. The files are read at each use, so a running process finds a new key at once."""

    # The file that keys are added to.
    file: str | None = None
    # One that a supervisor provides.
    credential: str | None = None

    def keys(self) -> dict[str, Key]:
        """By id, with the one that was given last at the end."""
        return {key.id: key for key in (*_keys_in(self.file), *self.provided())}

    def provided(self) -> list[Key]:
        return _keys_in(self.credential)

    def require(self, key_id: str, purpose: str) -> Key:
        if key := self.keys().get(key_id):
            return key
        raise NoKeyError(f"This host lacks the key {key_id}, which it needs to {purpose}.", fix=GET_THE_KEY)

    def decrypt(self, stored: str, what: str) -> str:
        """`what` names the secret in an error. A value that is not encrypted is returned as it is."""
        if not (found := _ENCRYPTED.fullmatch(stored)):
            return stored
        key = self.require(found[1], f"read {what}")
        try:
            return pyrage.decrypt(base64.b64decode(found[2]), [key.identity]).decode()
        except (pyrage.DecryptError, OSError, ValueError):
            raise NoKeyError(f"The database has a damaged copy of {what}.", fix="Set it again.") from None

    def add(self, keys: list[Key]) -> list[Key]:
        """Returns those that were new. They are on disk by then, and none is ever taken away."""
        assert self.file
        # As a home is made: the embedded server's user must pass through it.
        Path(self.file).parent.mkdir(mode=0o711, parents=True, exist_ok=True)
        with exclusive(Path(f"{self.file}.lock")):
            known = self.keys()
            if new := [*{key.id: key for key in keys if key.id not in known}.values()]:
                write_file(Path(self.file), format_keys([*_keys_in(self.file), *new]).encode())
        return new

    def latest_or_new(self) -> Key:
        return (list(self.keys().values()) or self.add([Key.generate()]))[-1]


def _keys_in(file: str | None) -> list[Key]:
    try:
        return parse_keys(Path(file).read_bytes(), file, "Mend or remove that line") if file else []
    except FileNotFoundError:
        return []
    except OSError as error:
        raise NoKeyError(f"{file} cannot be read ({error.strerror}).", fix="Let this user read it.") from None
