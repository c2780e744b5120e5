"""What a POLICY.md says in its front matter. Its body is for agents and people to read."""

import difflib

from msgspec import Struct

from backends.errors import refusal
from vfs.formats.file_names import READINGS
from vfs.formats.paths import normal_path
from vfs.formats.tables.regexes import compile_regex
from vfs.rules.yaml_text import Yaml, parse_page

CREDENTIALS = "credentials"

_KEYS = ("read", "forbid")
_MOST = 100


class Forbidden(Struct, frozen=True, omit_defaults=True):
    """One item of a policy's `forbid`."""

    # None stands for the built-in patterns of credentials.
    pattern: str | None = None
    reason: str | None = None


class Policy(Struct, frozen=True, omit_defaults=True):
    """What a POLICY.md requires to be read, and what it forbids."""

    # From the root, or from the policy's folder.
    read: tuple[str, ...] = ()
    forbid: tuple[Forbidden, ...] = ()


def parse_policy(data: bytes, encoding: str | None = None) -> Policy:
    """Other keys, such as a title, are let be, unless they look like a slip that would lift a rule."""
    fields = parse_page(data, encoding).fields
    given: dict[str, tuple[list[Yaml], int]] = {}
    for key, value in fields.values.items() if fields else ():
        assert fields
        name, line = key.strip().lower(), fields.lines[key]
        items: list[Yaml] = value if isinstance(value, list) else [value] * (value is not None)
        if name in given or len(items) > _MOST:
            raise refusal(f"give {name} once, with at most {_MOST} items.", line)
        if name in _KEYS:
            given[name] = items, line
        elif meant := [k for k in _KEYS if name.startswith(k)] or difflib.get_close_matches(
            name, _KEYS, 1, 0.8
        ):
            raise refusal(f"{key!r} would have no effect. Write {meant[0]}.", line)
    (read, read_line), (forbid, forbid_line) = (given.get(key, ([], 0)) for key in _KEYS)
    return Policy(
        tuple(_reading(item, read_line) for item in read),
        tuple(_forbidden(item, forbid_line) for item in forbid),
    )


def _reading(item: Yaml, line: int) -> str:
    if not isinstance(item, str) or item.strip().rpartition("/")[2].encode() not in READINGS or ".." in item:
        raise refusal(
            "read takes paths of policies and skills, like /POLICY.md or /skills/house-rules/SKILL.md.", line
        )
    path = normal_path(item.strip().encode()).decode()
    return path if item.strip().startswith("/") else path[1:]


def _forbidden(item: Yaml, line: int) -> Forbidden:
    if isinstance(item, str) and item.strip().lower() == CREDENTIALS:
        return Forbidden()
    parts = {key.strip().lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    pattern, reason = parts.pop("pattern", None), parts.pop("reason", None)
    if parts or not pattern or not isinstance(pattern, str) or not isinstance(reason, str | None):
        raise refusal(f"forbid takes {CREDENTIALS}, or items like {{pattern: 'REGEX', reason: TEXT}}.", line)
    try:
        matches_nothing = compile_regex(pattern).search("", timeout=1)
    except (ValueError, TimeoutError) as error:
        fix = "Simplify it, or escape punctuation."
        raise refusal(f"{pattern!r} is no regular expression ({error}). {fix}", line) from None
    if matches_nothing:
        raise refusal(f"{pattern!r} matches empty text, and would forbid everything. Use + for *.", line)
    return Forbidden(pattern, reason and " ".join(reason.split()))
