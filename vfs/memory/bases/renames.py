"""A relation keeps its text when its record is renamed. Tables and objects show the name that it has now."""

from collections import defaultdict

from backends.postgres.api.memory import FormerName, RecordCalls
from backends.tables.values import Row, Value
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import name_bytes, name_text
from vfs.memory.bases.base import Base
from vfs.rules.field_values import relation_key
from vfs.rules.validation import folder_from
from vfs.rules.wikilinks import slug_of

_Names = dict[str, list[FormerName]]


class Renames:
    """The present names of the renamed records that a base's relations name."""

    def __init__(self, by_field: dict[str, _Names]) -> None:
        self._by_field = by_field

    def involve(self, field: str, names: list[str] | None) -> bool:
        """Whether a relation that now leads to one of the names, or with None to any, may spell another."""
        renamed = {
            relation_key(name_text(one.name_now))
            for own in self._by_field.get(field, {}).values()
            for one in own
        }
        return bool(renamed) and (names is None or not renamed.isdisjoint(map(relation_key, names)))

    def apply(self, row: Row, written: int) -> Row:
        """`written` is the commit that saved the record."""
        for field, names in self._by_field.items():
            if (value := row.get(field)) is not None:
                is_list = isinstance(value, list)
                now = [
                    _name_now(one, names, written) for one in (value if isinstance(value, list) else [value])
                ]
                row[field] = now if is_list else now[0]
        return row


def _name_now(value: Value, names: _Names, written: int) -> Value:
    """It agrees with `vfs.rules.graph`."""
    former = names.get(slug_of(name_bytes(str(value))), [])
    holder = next((one for one in former if written < one.lost), None)
    if holder is None and former and not former[-1].is_taken:
        holder = former[-1]
    return holder.name_now[:-3].decode(errors="replace") if holder else value


async def renames_for(reader: TreeReader, base: Base) -> Renames:
    by_folder: dict[str, _Names] = {}
    by_field = {}
    for field in base.schema.fields:
        if field.to is not None:
            if (folder := folder_from(base.path, field.to)) not in by_folder:
                by_folder[folder] = defaultdict(list)
                for one in await RecordCalls(reader.calls).former_names(folder.encode()):
                    if one.name_now.lower().endswith(b".md"):
                        by_folder[folder][one.slug].append(one)
            by_field[field.name] = by_folder[folder]
    return Renames({field: names for field, names in by_field.items() if names})
