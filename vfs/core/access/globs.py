"""Rules and globs, compiled to the patterns that Postgres evaluates."""

import errno
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from backends import CairnError
from backends.postgres.arguments import Glob, Rule
from vfs.formats.paths import display_path, name_bytes

MAX_RULES = 200
MAX_GLOB_LENGTH = 1024
MAX_WILDCARDS = 32


class Level(IntEnum):
    """What a view rule allows at a path, from least to most."""

    # Only a rule can be one of these three. A git rule decides no path, and keeps a repository open whatever
    # it has tracked. A group stands for its rules, and what is local is hidden.
    GIT = -3
    GROUP = -2
    LOCAL = -1
    HIDE = 0
    READ = 1
    APPEND = 2
    PROPOSE = 3
    WRITE = 4


ANY_FOLDERS = "(?:/[^/]+)*"
# What editors put before and after a name for its backups, swap files and half-written copies.
# `hiding_glob` in access/moved_hides.sql must agree.
_BACKUP_PREFIX = r"(?:\.#|[.#])?"
_BACKUP_SUFFIX = (
    r"(?:~|#|\.~[0-9]+~|\.un~|\.sw[a-px]x?|___jb_(?:old|tmp)___"
    r"|\.(?:bak|orig|rej|old|save|tmp|kate-swp)(?:\.[^/]*)?)"
)
_CLASSES = {"alnum", "alpha", "blank", "digit", "lower", "punct", "space", "upper", "xdigit"}


class _Part(NamedTuple):
    """What lies between two slashes of a glob."""

    regex: str
    # The longest run of it that has no wildcard.
    literal: str
    is_plain: bool


def parse_rules(texts: Sequence[str]) -> list[Rule]:
    if len(texts) > MAX_RULES:
        raise CairnError(
            errno.E2BIG, f"A view has at most {MAX_RULES} rules. Cover more paths with each glob."
        )
    return [_parse_rule(text) for text in texts]


def rule_text(access: int, glob: bytes) -> str:
    return f"{Level(access).name.lower()}:{display_path(glob)}"


def _parse_rule(text: str) -> Rule:
    name, colon, glob = text.partition(":")
    level = Level.__members__.get(name.strip().upper())
    if level is None or not colon:
        raise CairnError(
            errno.EINVAL,
            f"{text!r} is not a rule. Write ACCESS:GLOB, such as read:/specs, where ACCESS is hide, read, "
            "append, propose, write, local or git; or group:NAME.",
        )
    if level == Level.GROUP:
        return Rule(level, Glob(name_bytes(glob.strip()), b"", "", []))
    return Rule(level, compile_glob(glob, with_backups=level == Level.HIDE))


def compile_glob(text: str, *, with_backups: bool = False) -> Glob:
    """The patterns match a path read as Latin-1, with a slash after it if it is a folder's."""
    source = name_bytes(text)
    glob = source.decode("latin-1")
    try:
        names = _split(glob)
        parts = [None if name == "**" else _compile_part(name) for name in names]
    except ValueError as error:
        raise CairnError(errno.EINVAL, f"{text[:80]!r} is not a valid glob: {error}.") from error
    if not parts:
        return Glob(b"/", b"", "^", [])
    if "/" not in glob.rstrip("/"):
        parts.insert(0, None)
    if parts[-1] is None:
        parts.append(_compile_part("*"))
    pieces = [ANY_FOLDERS if part is None else f"/{part.regex}" for part in parts]
    # A stem that a ** follows adds nothing to the one that includes the **.
    stems = [f"^{''.join(pieces[:n])}/$" for n in range(len(parts)) if parts[n] is not None]
    pattern = "".join(pieces) + ("/" if glob.endswith("/") else "(?:/|$)")
    if with_backups and (last := parts[-1]) and not glob.endswith("/"):
        backup = rf"(?:{_BACKUP_PREFIX}{last.regex}{_BACKUP_SUFFIX}|\.#{last.regex})"
        pattern = f"{''.join(pieces[:-1])}/(?:{last.regex}(?:/|$)|{backup}$)"
    return Glob(source, _needle(parts).encode("latin-1"), f"^{pattern}", stems)


def _split(glob: str) -> list[str]:
    if not glob.strip():
        raise ValueError("it is empty; write / for everything")
    if len(glob) > MAX_GLOB_LENGTH or sum(map(glob.count, "*?[")) > MAX_WILDCARDS:
        raise ValueError(f"a glob has at most {MAX_GLOB_LENGTH} bytes and {MAX_WILDCARDS} wildcards")
    if glob != glob.strip(" \t\r\n"):
        raise ValueError("it starts or ends with a space; remove it, or write [ ] if the name has one")
    if glob.startswith("!"):
        raise ValueError(r"there is no negation; add a later rule, or write \! for a name that starts so")
    names = [name for name in glob.split("/") if name]
    if "." in names or ".." in names:
        raise ValueError("it has a . or .. part; write the path from the workspace's root, such as /specs")
    return [name for n, name in enumerate(names) if name != "**" or names[n + 1 : n + 2] != ["**"]]


def _needle(parts: list[_Part | None]) -> str:
    """The longest text that every match must contain. The last part may be inside a backup's name."""
    prefix = ""
    for part in parts[:-1]:
        if part is None or not part.is_plain:
            break
        prefix += f"/{part.literal}"
    return max([prefix, *(part.literal for part in parts if part)], key=len)


def _escaped(character: str) -> str:
    return character if character.isascii() and character.isalnum() else f"\\u{ord(character):04x}"


def _compile_part(name: str) -> _Part:
    if not name.strip("*"):
        return _Part("[^/]+", "", is_plain=False)
    regex, literals, at = "", [""], 0
    while at < len(name):
        character = name[at]
        at += 1
        if character in "*?[":
            literals.append("")
            if character == "[":
                members, at = _compile_class(name, at)
                regex += members
            else:
                regex += "[^/]*" if character == "*" else "[^/]"
            continue
        if character == "{" and "," in name[at:].partition("}")[0] and "}" in name[at:]:
            raise ValueError(r"there are no {a,b} choices; write a rule for each, or \{ for a name with one")
        if character == "\\":
            if at == len(name):
                raise ValueError(r"it has a \ with nothing after it; separate folders with /")
            character = name[at]
            at += 1
        regex += _escaped(character)
        literals[-1] += character
    return _Part(regex, max(literals, key=len), is_plain=len(literals) == 1)


def _compile_class(name: str, at: int) -> tuple[str, int]:
    """Reads from just after a `[`, and returns the regex and where the class ends."""
    negated = name[at : at + 1] in ("!", "^")
    at += negated
    members = ""
    while at < len(name) and (name[at] != "]" or not members):
        if name.startswith("[:", at):
            title = name[at + 2 :].partition(":]")[0]
            if title not in _CLASSES:
                raise ValueError(f"it names an unknown class; use one of {', '.join(sorted(_CLASSES))}")
            members += f"[:{title}:]"
            at += len(title) + 4
            continue
        at += name[at] == "\\" and at + 1 < len(name)
        members += _escaped(name[at])
        if name[at + 1 : at + 2] == "-" and name[at + 2 : at + 3] not in ("]", ""):
            lowest = name[at]
            at += 2
            at += name[at] == "\\" and at + 1 < len(name)
            if name[at] < lowest:
                raise ValueError("a range in [ ] runs backwards; put the lower end first")
            members += f"-{_escaped(name[at])}"
        at += 1
    if at >= len(name):
        raise ValueError(r"a [ is never closed; close it with ], or write \[ for a name with one")
    return f"(?!/)[{'^' * negated}{members}]", at + 1
