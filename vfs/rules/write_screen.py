"""Checking a file's bytes as they are written. Only what no later bytes could put right is refused."""

import json
import re
from contextlib import suppress

from backends import UnfinishedError
from backends.decoding import BOM, Decoder, NotTextError
from backends.postgres.api.rules import ValidationResult, WriteConstraints
from vfs.formats.front_matter import YAML_FENCE
from vfs.rules.forbidden_text import ForbiddenScreen
from vfs.rules.validation import compiled, require_small, validate

_LINE_END = re.compile(r"[\r\n]")
# Of a line that is not over yet, this much shows whether it may be three dashes.
_LINE_START = 200


class RuleScreen:
    """Reads one run of consecutive writes, which starts at `start` and comes after the bytes `before`."""

    def __init__(
        self, constraints: WriteConstraints, start: int, before: bytes, encoding: str | None = None
    ) -> None:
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
