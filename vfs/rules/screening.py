"""Checking a file's bytes as they are written. Only what no later bytes could put right is refused."""

import codecs
import json
import re
from contextlib import suppress

from backends import UnfinishedError
from backends.postgres.rule_calls import Verdict, WriteTerms
from vfs.rules.checking import compiled, require_small, verdict_of
from vfs.rules.forbidding import ForbiddenScreen
from vfs.rules.yaml_text import is_decodable
from vfs.tabular.encoding import marked_encoding

_LINE_END = re.compile(r"[\r\n]")
# Of a line that is not over yet, this much shows whether it may be three dashes.
_LINE_START = 200


class RuleScreen:
    """Reads one run of consecutive writes, which starts at `start` and comes after the bytes `before`."""

    def __init__(self, terms: WriteTerms, start: int, before: bytes) -> None:
        self._role, self._terms, self._end = terms.role, terms.terms, start
        self._stored_fields = terms.fields
        self._schema, rules = compiled(terms.terms)
        self._forbidden = ForbiddenScreen(rules, start, before) if rules else None
        self._head = _Head() if self._role != "file" and not start else None

    async def feed(self, data: bytes) -> Verdict | None:
        self._end += len(data)
        # First, so that no other refusal quotes a secret.
        if self._forbidden:
            await self._forbidden.feed(data)
        if self._role != "file":
            require_small(self._end)
        if self._head and (head := self._head.feed(data)) is not None:
            self._head = None
            if is_decodable(head):
                with suppress(UnfinishedError):
                    return self._new_claims(verdict_of(self._role, self._terms, head))
        return None

    def _new_claims(self, verdict: Verdict) -> Verdict | None:
        """A record's keys and relations, unless it has none or the stored record has the same."""
        relations = [link for link in verdict.links or () if link[3] is not None]
        if not (self._schema and verdict.fields and (verdict.keys or relations)):
            return None
        names = {name for key in self._schema.unique for name in key}
        fields = [field for field in self._schema.fields if field.to is not None]
        fields += filter(None, map(self._schema.field, names))
        new, stored = (json.loads(bytes(text)) or {} for text in (verdict.fields, self._stored_fields))
        if all(new.get(field.name) == stored.get(field.name) for field in fields):
            return None
        return Verdict(keys=verdict.keys, links=relations)


class _Head:
    """Gathers a Markdown file until its front matter is closed, or it is seen to have none. It looks at each
    line once, so that the parser need not run at every write."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._decoder: codecs.IncrementalDecoder | None = None
        self._line = ""
        self._is_open = False

    def feed(self, data: bytes) -> bytes | None:
        """Returns all the whole characters so far, once they hold every field."""
        self._data += data
        if self._decoder is None:
            if len(self._data) < len(codecs.BOM_UTF32) and not self._data[:1].isalnum():
                return None
            data = bytes(self._data)
            self._decoder = codecs.getincrementaldecoder(marked_encoding(data) or "utf-8")("replace")
        *lines, rest = _LINE_END.split(self._line + self._decoder.decode(data).replace("\ufeff", ""))
        self._line = rest[:_LINE_START]
        if any(map(self._ends_fields, lines)) or not (self._is_open or "---".startswith(rest.strip())):
            return bytes(self._data[: len(self._data) - len(self._decoder.getstate()[0])])
        return None

    def _ends_fields(self, line: str) -> bool:
        if self._is_open:
            return line.rstrip() in ("---", "...")
        self._is_open = line.strip() == "---"
        return not self._is_open and bool(line.strip())
