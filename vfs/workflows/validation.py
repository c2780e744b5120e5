"""What the core asks of this package before a commit: to read a workflow or function, or to run functions."""

import errno
from typing import Any

import msgspec

from backends import CairnError, UnfinishedError
from backends.postgres.api.rules import Constraints, Role, ValidationResult
from backends.system.sandbox import Limits, run_sandboxed
from vfs.core.commit.validation import Content
from vfs.formats.paths import display_path, printable
from vfs.formats.yaml_tree import SIZE_LIMIT
from vfs.workflows.model import Function
from vfs.workflows.variables import file_variables

MAX_CONTENT_SIZE = 64 << 20
_COMPLAINT = 1000


async def check(role: Role, constraints: Constraints, content: Content) -> ValidationResult:
    if role == "function":
        return await _pass_functions(constraints.path, constraints.functions, content)
    from vfs.workflows.parser import parse_function, parse_workflow

    if content.size > 4 * SIZE_LIMIT:
        raise CairnError(errno.EFBIG, f"it is over {SIZE_LIMIT >> 10} KiB. Move long commands into scripts.")
    data = await content.read(0, content.size)
    return ValidationResult(
        spec=(parse_workflow if role == "workflow" else parse_function)(data, content.encoding)
    )


async def _pass_functions(
    path: bytes, functions: list[tuple[bytes | None, dict[str, Any]]], content: Content
) -> ValidationResult:
    """Each gets what the one before it has left."""
    if content.size > MAX_CONTENT_SIZE:
        raise CairnError(
            errno.EFBIG, f"a function takes at most {MAX_CONTENT_SIZE >> 20} MiB. Save it elsewhere."
        )
    given = data = await content.read(0, content.size)
    for own, spec in functions:
        function, name = msgspec.convert(spec, Function), display_path(own) if own else "a function"
        limits = Limits(function.seconds, function.memory, MAX_CONTENT_SIZE)
        done = await run_sandboxed(function.command, file_variables(path), limits, stdin=data)
        failure = done.failure or (
            "printed nothing" if function.transforms and data and not done.stdout else None
        )
        if failure:
            said = done.stderr or (b"" if function.transforms else done.stdout)
            complaint = printable(" ".join(said[:_COMPLAINT].decode(errors="replace").split()))
            reason = f"{name} {failure}" + (f": {complaint}" if complaint else ". Put the content right.")
            # The rest of the file may be still to come, from another process that has it open.
            raise UnfinishedError(errno.EINVAL, reason)
        data = done.stdout if function.transforms else data
    return ValidationResult(output=None if data == given else data)
