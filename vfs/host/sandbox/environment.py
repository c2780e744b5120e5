"""The variables that a sandbox is given. No message here repeats a value, which may be a secret."""

import errno
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dotenv.parser import parse_stream

from backends import CairnError
from backends.decoding import local_text

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_FILE_SIZE = 128 << 10
_INHERITED = ("TERM", "COLORTERM", "NO_COLOR", "TZ")


def chosen_variables(files: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """Later ones win, and `given` over the files. A name with no value has this process's."""
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    entries = [entry for file in files for entry in _in_file(file)]
    for text in given:
        name, equals, value = text.partition("=")
        entries.append(("--env", name, value if equals else None))
    for where, name, own in entries:
        if not _NAME.fullmatch(name) or "\0" in (own or ""):
            raise _malformed(where)
        if name.startswith("MOUNTCTL_"):
            raise CairnError(
                errno.EINVAL, f"{where}: {name} would let the command out of its view. Leave it out."
            )
        if own is None and name not in os.environ:
            raise CairnError(errno.EINVAL, f"{where}: a variable that it names is not set. Export it first.")
        variables[name] = os.environ[name] if own is None else own
    return variables


def _in_file(file: str) -> Iterator[tuple[str, str, str | None]]:
    with Path(file).expanduser().open("rb") as opened:
        raw = opened.read(_MAX_FILE_SIZE + 1)
    if len(raw) > _MAX_FILE_SIZE:
        raise CairnError(
            errno.E2BIG, f"{file} is over {_MAX_FILE_SIZE >> 10} KiB. Bring it in with --ro-bind."
        )
    for binding in parse_stream(io.StringIO(local_text(raw, file), newline=None)):
        blank = binding.original.string.removesuffix(binding.original.string.lstrip()).count("\n")
        where = f"{file}, line {binding.original.line + blank}"
        if binding.error:
            raise _malformed(where)
        if binding.key is not None:
            yield where, binding.key, binding.value


def _malformed(where: str) -> CairnError:
    return CairnError(errno.EINVAL, f"{where}: write NAME=VALUE, or NAME to pass on your own.")
