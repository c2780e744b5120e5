"""Jupyter notebooks: cells by their ids, a cell's source as code or prose, and its outputs as a whole."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from vfs.formats.merge.choice import Attempt, KeyPath, key_name
from vfs.formats.merge.code import PYTHON
from vfs.formats.merge.json_keys import JsonMerge, Member, fields, join, scan
from vfs.formats.merge.keys import is_reordered_twice
from vfs.formats.merge.markdown import merge_prose
from vfs.formats.merge.sequences import merge_lines, split_lines

_CELLS = ("cells",)


class NotebookMerge(JsonMerge):
    """A notebook's merge. Cells with no ids, as before nbformat 4.5, are merged by their places."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._is_markdown = False

    def _name(self, path: KeyPath) -> str:
        if path[:1] != _CELLS or path == _CELLS:
            return key_name(path)
        return " of ".join([*path[2:3], f"cell {path[1]}"])

    def _array(self, path: KeyPath, versions: list[list[Member]]) -> list[Member]:
        if path != _CELLS:
            return super()._array(path, versions)
        ids = [[str(fields(cell.value).get("id", "")) for cell in cells] for cells in versions]
        if any(len(set(found) - {""}) < len(found) for found in ids):
            return super()._array(path, versions)
        if is_reordered_twice(*map(dict.fromkeys, ids)):
            self._attempt.clash("the order of the cells")
        keyed = [
            [cell._replace(key=key) for key, cell in zip(*pair, strict=True)]
            for pair in zip(ids, versions, strict=True)
        ]
        return self._object(path, keyed)

    def _is_one_record(
        self, path: KeyPath, records: list[Member], counts: Counter[tuple[str, object]]
    ) -> bool:
        """With no id, a cell is known by its source: one side has left it alone, or both have kept a line."""
        if path != _CELLS:
            return super()._is_one_record(path, records, counts)
        cells: list[Any] = [scan(record.value) for record in records]
        if not all(isinstance(cell, dict) for cell in cells):
            return False
        base, ours, theirs = (_source(cell.get("source")) or "" for cell in cells)
        lines = [set(filter(str.strip, split_lines(text + "\n"))) for text in (base, ours, theirs)]
        return all(
            side == base or lines[0] & own for side, own in zip((ours, theirs), lines[1:], strict=True)
        )

    def _value(self, path: KeyPath, base: str, ours: str, theirs: str) -> str:
        if path[:1] == _CELLS and base not in (ours, theirs) and ours != theirs:
            if len(path) == 2:
                our_type, their_type = (fields(text).get("cell_type") for text in (ours, theirs))
                if our_type != their_type:
                    # Each type of cell has its own keys.
                    return self._whole(path, base, ours, theirs)
                self._is_markdown = our_type == "markdown"
            elif path[2:] == ("outputs",):
                return self._whole(path, base, ours, theirs)
            elif path[2:] == ("source",):
                return self._merged_source(path, base, ours, theirs)
        return super()._value(path, base, ours, theirs)

    def _merged_source(self, path: KeyPath, *texts: str) -> str:
        old, our, their = (_source(scan(text)) for text in texts)
        if old is None or our is None or their is None:
            return self._whole(path, *texts)
        # The last line of a source has no line end.
        versions = old and old + "\n", our and our + "\n", their and their + "\n"
        trial = replace(self._attempt, clashes=[] if self._attempt.keeps_ours else None)
        merged = merge_prose(*versions, trial) if self._is_markdown else merge_lines(*versions, PYTHON, trial)
        if trial.clashes:
            self._attempt.clash(self._name(path))
        lists = [text for text in texts if text.startswith("[")]
        if len(lists) < len(texts):
            return _string(merged.removesuffix("\n"))
        *ended, last = merged.removesuffix("\n").split("\n")
        opened = [self._open(text) for text in texts]
        spellings = {scan(member.value): member.value for found in opened for member in found}
        lines = [line + "\n" for line in ended] + [last] * bool(last)
        return join(
            [Member("", "", "", spellings.get(line) or _string(line)) for line in lines], texts, opened
        )


def _source(value: object) -> str | None:
    """A source is a string, or a list of its lines."""
    parts: list[Any] = value if isinstance(value, list) else [value]
    return "".join(parts) if all(isinstance(part, str) for part in parts) else None


def _string(text: str) -> str:
    # Half a surrogate pair can be written only as an escape.
    return json.dumps(text, ensure_ascii=any("\ud800" <= char <= "\udfff" for char in text))
