"""Reading the file. All that can be found wrong without a database is found here."""

import errno
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from backends import CairnError
from backends.decoding import SAVE_AS_UTF8, decoded, fallback_named
from backends.postgres.replies import Quota
from vfs import sources
from vfs.core.access.agents import check_label, group_rules
from vfs.core.access.globs import compile_glob, parse_rules
from vfs.formats.paths import display_path, normal_path
from vfs.formats.quantities import parse_size
from vfs.host.secret_input import url_from
from vfs.host.setup import source_setup

T = TypeVar("T")
Policy = Literal["merge", "reject", "overwrite"]
_Count = Annotated[int, Meta(ge=0, le=1 << 62)]

_LARGEST = 1 << 20
# tomllib's time and memory grow with the square of a dotted key's parts.
_DEEP_KEY = re.compile(
    r"""(?:^|[{,])[ \t]*+\[{0,2}+(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*"|'[^'\n]*+')[ \t]*+\.){32}""",
    re.MULTILINE,
)


class _Table(Struct, forbid_unknown_fields=True, rename="kebab"):
    pass


class _Quota(_Table):
    size: _Count | str | None = field(default=None, name="bytes")
    files: _Count | None = None


class _Agent(_Table):
    view: list[str] = []
    person: bool | None = None
    claims: dict[str, str] = {}
    quota: _Quota = field(default_factory=_Quota)


class _Source(_Table):
    url: str | None = None
    host_keys: bool = False
    writable: bool | None = None
    allow_delete: bool | None = None
    allow_cascade: bool | None = None
    allow_sql: bool | None = None
    role: str | None = None
    claims: dict[str, str] = {}
    schemas: tuple[str, ...] = ()
    query: str | None = None
    snapshot: bool | None = field(default=None, name="schema-snapshot")
    every: str | None = None
    watched: tuple[str, ...] = field(default=(), name="watch")
    indexed: tuple[str, ...] = field(default=(), name="index")
    timeout: str | None = None
    keep: str | None = None


class _Sections(_Table):
    groups: dict[str, Any] | None = None
    agents: dict[str, Any] | None = None
    on_conflict: dict[str, Any] | None = None
    sources: dict[str, Any] | None = None
    encoding: str | None = None


class WantedAgent(NamedTuple):
    view: list[str]
    person: bool | None
    claims: dict[str, str]
    quota: Quota


class WantedSource(NamedTuple):
    settings: sources.Settings
    # Its secret, or the path of the source whose login it shares.
    login: sources.Secret | bytes


class Wanted(NamedTuple):
    """None for a section that the file lacks, and so leaves alone."""

    groups: dict[str, list[str]] | None
    agents: dict[str, WantedAgent] | None
    on_conflict: dict[str, Policy] | None
    sources: dict[bytes, WantedSource] | None
    encoding: str | None


def read_wanted(file: str) -> Wanted:
    with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as opened:
        raw = opened.read(_LARGEST + 1)
    with _at("Standard input" if file == "-" else file):
        if len(raw) > _LARGEST:
            raise CairnError(errno.EFBIG, "it is over 1 MiB. Share rules through groups.")
        try:
            if _DEEP_KEY.search(text := decoded(raw, fix=SAVE_AS_UTF8)):
                raise CairnError(errno.EINVAL, "a key has over 32 parts. Put quotes around a name with dots.")
            found = _as(tomllib.loads(text), _Sections)
        except (ValueError, RecursionError) as error:
            raise CairnError(errno.EINVAL, f"it is not valid TOML: {error}. Put that right.") from None
        if found == _Sections():
            raise CairnError(
                errno.EINVAL, "it is empty. Add [groups], [agents.NAME], [on-conflict] or [sources]."
            )
        return Wanted(
            found.groups and {name: _group(name, one) for name, one in found.groups.items()},
            found.agents and {name: _agent(name, one) for name, one in found.agents.items()},
            found.on_conflict and {glob: _policy(glob, one) for glob, one in found.on_conflict.items()},
            None if found.sources is None else _sources(found.sources),
            None if found.encoding is None else fallback_named(found.encoding) or "utf-8",
        )


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except CairnError as error:
        raise CairnError(error.errno, f"{place}: {error.message}") from None


def _as(value: Any, kind: type[T]) -> T:
    keys = [one.encode_name for one in msgspec.structs.fields(kind)] if issubclass(kind, Struct) else []
    if keys and isinstance(value, dict):
        spelled = {key.lower().replace("_", "-"): item for key, item in value.items()}
        value = spelled if len(spelled) == len(value) else value
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem = re.sub(r" - at `\$\.?", " at `", str(error)).replace(
            "Object contains unknown field", "unknown key"
        )
        raise CairnError(errno.EINVAL, f"{problem}. The keys here are {', '.join(keys)}.") from None


def _group(name: str, value: Any) -> list[str]:
    with _at(f"group {name[:80]!r}"):
        check_label(name, "a group")
        if not isinstance(value, list) or not all(isinstance(rule, str) for rule in value):
            raise CairnError(errno.EINVAL, 'write a list of rules, such as ["read:/specs"].')
        group_rules(value)
        return value


def _agent(name: str, value: Any) -> WantedAgent:
    with _at(f"agent {name[:80]!r}"):
        check_label(name, "an agent")
        found = _as(value, _Agent)
        parse_rules(found.view)
        if not all(text and text.isprintable() for pair in found.claims.items() for text in pair):
            raise CairnError(errno.EINVAL, "a claim's key and value must be printable text.")
        size = parse_size(found.quota.size) if isinstance(found.quota.size, str) else found.quota.size
        return WantedAgent(found.view, found.person, found.claims, Quota(size, found.quota.files))


def _policy(glob: str, value: Any) -> Policy:
    with _at(f"on-conflict {glob[:80]!r}"):
        compile_glob(glob)
        policies: tuple[Policy, ...] = ("merge", "reject", "overwrite")
        for policy in policies:
            if str(value).lower() == policy:
                return policy
        raise CairnError(errno.EINVAL, 'write "GLOB" = "merge", "reject" or "overwrite", with the quotes.')


def _sources(tables: dict[str, Any]) -> dict[bytes, WantedSource]:
    """Those with a login of their own come first."""
    own: dict[bytes, WantedSource] = {}
    borrowers: dict[bytes, tuple[bytes, dict[str, Any]]] = {}
    for text, table in tables.items():
        with _at(f"source {text[:80]!r}"):
            path, options = normal_path(os.fsencode(text)), asdict(_as(table, _Source))
            if path in own or path in borrowers:
                raise CairnError(errno.EINVAL, "that path is there twice. Keep one.")
            url, own_keys = options.pop("url"), options.pop("host_keys")
            given = source_setup.given_settings(options)
            if url is None or url.startswith("/"):
                borrowers[path] = normal_path(os.fsencode(url)) if url else path.rpartition(b"/")[0], given
            else:
                kind, address, secret = sources.split_address(url_from(url), os.environ, own_keys=own_keys)
                own[path] = WantedSource(sources.Settings(kind, address, **given), secret)
    found = dict(own)
    for path, (parent, given) in borrowers.items():
        if parent not in own or not given.keys() & {"query", "snapshot"}:
            raise CairnError(
                errno.EINVAL,
                f"source {display_path(path)}: give it a url. A query's may be another source's path.",
            )
        found[path] = WantedSource(source_setup.borrowing(own[parent].settings, given), parent)
    return found
