"""The checks that the core runs on each file that a rule covers: at its commit, and as it is written.

A write is refused only for what no later bytes could put right.
"""

import errno
import hashlib
import json
import re
from contextlib import suppress

import msgspec

from backends import UnfinishedError
from backends.decoding import BOM, Decoder, NotTextError
from backends.errors import CairnError, Fault, refusal
from backends.postgres.api.calls import Calls
from backends.postgres.api.rules import Constraints, Role, RuleCalls, ValidationResult, WriteConstraints
from backends.tables.values import compact
from vfs.core.commit.validation import Content, Screen
from vfs.core.lru import LruDict
from vfs.formats.front_matter import YAML_FENCE
from vfs.formats.paths import display_path, name_bytes, normal_path
from vfs.rules.policies import Forbidden, ForbiddenScreen, Rules, parse_policy, require_allowed
from vfs.rules.records import SIZE_LIMIT, Key, parse_record
from vfs.rules.schema import Schema, parse_schema
from vfs.rules.wikilinks import Link

# By the constraints' identity, which is quicker than their value. Each is held, so that none is reused.
_compiled: LruDict[int, tuple[Constraints, Schema | None, Rules]] = LruDict(100)

_LINE_END = re.compile(r"[\r\n]")
# Of a line that is not over yet, this much shows whether it may be three dashes.
_LINE_START = 200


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
        fields=msgspec.Raw(compact(record.fields).encode()), keys=keys, links=[(*link,) for link in links]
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


class RuleScreen(Screen):
    """Reads one run of consecutive writes, which starts at `start` and comes after the bytes `before`."""

    def __init__(
        self, constraints: WriteConstraints, start: int, before: bytes, encoding: str | None = None
    ) -> None:
        self._digest = constraints.digest
        self._role, self._constraints, self._end = constraints.role, constraints.constraints, start
        self._stored_fields = constraints.fields
        self._schema, rules = compiled(constraints.constraints)
        self._forbidden = ForbiddenScreen(rules, start, before, encoding) if rules else None
        self._head = _Head(encoding) if self._role != "file" and not start else None

    async def feed(self, data: bytes) -> ValidationResult | None:
        self._end += len(data)
        # First, so that no other refusal quotes a secret.
        if self._forbidden:
            await self._forbidden.feed(data)
        if self._role != "file":
            require_small(self._end)
        if self._head and (head := self._head.feed(data)) is not None:
            with suppress(UnfinishedError):
                return self._new_claims(validate(self._role, self._constraints, head.encode(), None))
        return None

    async def fault_in(self, claims: ValidationResult, calls: Calls, inode: int) -> Fault | None:
        return await RuleCalls(calls).record_fault(inode, self._digest, claims)

    def _new_claims(self, result: ValidationResult) -> ValidationResult | None:
        """A record's keys and relations, unless it has none or the stored record has the same."""
        relations = [link for link in result.links or () if link[3] is not None]
        if not (self._schema and result.fields and (result.keys or relations)):
            return None
        names = {name for key in self._schema.unique for name in key}
        fields = [field for field in self._schema.fields if field.to is not None]
        fields += filter(None, map(self._schema.field, names))
        new, stored = (json.loads(bytes(text)) or {} for text in (result.fields, self._stored_fields))
        if all(new.get(field.name) == stored.get(field.name) for field in fields):
            return None
        return ValidationResult(keys=result.keys, links=relations)


class _Head:
    """Gathers a Markdown file until its front matter is closed, or it is seen to have none. It looks at each
    line once, so that the parser need not run at every write."""

    def __init__(self, encoding: str | None) -> None:
        self._decoder, self._has_choice = Decoder(encoding), encoding is not None
        self._parts: list[str] | None = []
        self._line = ""
        self._is_open = False

    def feed(self, data: bytes) -> str | None:
        """Returns all the text so far, once: when it holds every field. Raises for what is not text."""
        try:
            text = self._decoder.decode(data)
        except NotTextError:
            if not self._has_choice:
                raise
            # The whole file decides between UTF-8 and the workspace's encoding.
            self._parts = None
        if self._parts is None:
            return None
        self._parts.append(text)
        *lines, rest = _LINE_END.split(self._line + text.replace(BOM, ""))
        self._line = rest[:_LINE_START]
        if any(map(self._ends_fields, lines)) or not (self._is_open or YAML_FENCE.startswith(rest.strip())):
            head, self._parts = "".join(self._parts), None
            return head
        return None

    def _ends_fields(self, line: str) -> bool:
        if self._is_open:
            return line.rstrip() in (YAML_FENCE, "...")
        self._is_open = line.strip() == YAML_FENCE
        return not self._is_open and bool(line.strip())
