"""The check that the core runs on each file that a rule covers."""

import errno
import hashlib

import msgspec

from backends.errors import CairnError, refusal
from backends.postgres.api.rules import Constraints, Role, ValidationResult
from vfs.core.commit.validation import Content
from vfs.core.lru import LruDict
from vfs.formats.paths import display_path, name_bytes, normal_path
from vfs.rules.forbidden_text import Rules, require_allowed
from vfs.rules.policies import Forbidden, parse_policy
from vfs.rules.records import SIZE_LIMIT, Key, fields_json, parse_record
from vfs.rules.schema import Schema, parse_schema
from vfs.rules.wikilinks import Link

# By the constraints' identity, which is quicker than their value. Each is held, so that none is reused.
_compiled: LruDict[int, tuple[Constraints, Schema | None, Rules]] = LruDict(100)


def compiled(constraints: Constraints) -> tuple[Schema | None, Rules]:
    if id(constraints) not in _compiled:
        rules = [
            (path, msgspec.convert(rule, Forbidden)) for path, own in constraints.forbidden for rule in own
        ]
        schema = None if constraints.schema is None else msgspec.convert(constraints.schema, Schema)
        _compiled[id(constraints)] = constraints, schema, rules
    return _compiled[id(constraints)][1:]


async def check(role: Role, constraints: Constraints, content: Content) -> ValidationResult:
    rules = compiled(constraints)[1]
    # First, so that no other refusal quotes a secret.
    if rules:
        await require_allowed(rules, content)
    if role == "file":
        return ValidationResult()
    require_small(content.size)
    return validate(role, constraints, await content.read(0, content.size), content.encoding)


def require_small(size: int) -> None:
    if size > SIZE_LIMIT:
        raise CairnError(
            errno.EFBIG, f"it is over {SIZE_LIMIT >> 20} MiB. Move the long part to another file."
        )


def validate(role: Role, constraints: Constraints, data: bytes, encoding: str | None) -> ValidationResult:
    """Parses a record or a rule file."""
    if role == "schema":
        return ValidationResult(spec=parse_schema(data, encoding))
    if role == "policy":
        return ValidationResult(spec=parse_policy(data, encoding))
    if role == "ontology":
        from vfs.rules.ontology import parse_ontology

        parse_ontology(data, encoding)
        return ValidationResult()
    schema = compiled(constraints)[0]
    assert schema
    record = parse_record(data, schema, encoding)
    keys = [_stored_key(key, constraints.base or b"") for key in record.keys]
    links = [placed(link, constraints.base or b"") for link in record.links]
    for link in links:
        _require_in_its_base(link)
    return ValidationResult(
        fields=msgspec.Raw(fields_json(record)), keys=keys, links=[(*link,) for link in links]
    )


def _stored_key(key: Key, base: bytes) -> tuple[str, str, list[tuple[str, str]]]:
    """A relation is left to Postgres, which knows the other names of its record."""
    plain = [part for part in key.parts if isinstance(part, str)]
    digest = hashlib.blake2b(repr((key.label, plain)).encode(), digest_size=16).hexdigest()
    relations = [(part[0], folder_from(base, part[1])) for part in key.parts if not isinstance(part, str)]
    return key.label, digest, relations


def folder_from(base: bytes, to: str) -> str:
    """The folder of a relation, from the root."""
    path = to.encode()
    return normal_path(path if to.startswith("/") else base + b"/" + path).decode(errors="replace")


def placed(link: Link, base: bytes) -> Link:
    return link if link.to is None else link._replace(to=folder_from(base, link.to))


def _require_in_its_base(link: Link) -> None:
    if link.to is not None and link.target.startswith("/") and link.target.rpartition("/")[0] != link.to:
        target, base = display_path(name_bytes(link.target)), display_path(link.to.encode())
        raise refusal(f"{link.field}: {target} is not in {base}. Name a record that is.", link.line)
