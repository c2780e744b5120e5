"""Changes to sources, cut down to the rows and columns that a view shows."""

import re

from msgspec.structs import replace

from backends.postgres.replies import Difference, SourceChange, State
from backends.tables.values import Row, indented, parse
from vfs.core.access.globs import Level
from vfs.core.access.view import View

UNSAFE_IN_NAME = r"[%/?\x00-\x1f\x7f]|^\."


def column_name(column: str) -> bytes:
    """The name of a column's file, which is what a view rule matches."""
    return re.sub(UNSAFE_IN_NAME, lambda match: f"%{ord(match[0]):02X}", column).encode()


def _columns_folder(path: bytes) -> bytes:
    return path.removesuffix(b".json") + b"/"


def shows_row(view: View, path: bytes) -> bool:
    return view.covering(path, _columns_folder(path)) > Level.HIDE


def masked(view: View, change: SourceChange) -> SourceChange | None:
    """The change without its hidden columns, or None if its row is hidden."""
    if not shows_row(view, change.path):
        return None
    folder = _columns_folder(change.path)
    if Level.HIDE not in view.levels_beneath(folder, dotted=False):
        return change

    def split(text: bytes | None) -> tuple[bytes | None, Row]:
        row = parse(text.decode()) if text else None
        if not isinstance(row, dict):
            return text, {}
        hidden = {name: row[name] for name in row if view.hides(folder + column_name(name), folder)}
        seen = {name: row[name] for name in row if name not in hidden}
        return f"{indented(seen)}\n".encode(), hidden

    (before, hidden_before), (after, hidden_after) = split(change.before), split(change.after)
    is_partial = indented(hidden_before) != indented(hidden_after)
    return replace(change, before=before, after=after, is_partial=is_partial)


def change_in(difference: Difference) -> SourceChange | None:
    """None for a stored file, and for a row that Postgres has left out."""
    state = difference.before or difference.after
    if not difference.outside or not state:
        return None
    source, agent = difference.outside
    before, after = (side.text if side else None for side in (difference.before, difference.after))
    return SourceChange(source, state.spots[0].path, before, after, agent)


def showing(difference: Difference, change: SourceChange | None) -> Difference:
    """The difference with only that much of its change. With None, it is as Postgres gives a hidden one."""
    if change is None:
        return replace(difference, document=0, before=None, after=None, hidden=True)

    def side(state: State | None, text: bytes | None) -> State | None:
        return State(replace(state.stat, size=len(text or b"")), state.spots, text) if state else None

    before, after = side(difference.before, change.before), side(difference.after, change.after)
    return replace(difference, before=before, after=after, hidden=change.is_partial)
