"""Changes that are known to be appends, which can be joined or undone in a file too large to merge."""

from vfs.formats.merge.code import python_faults
from vfs.formats.merge.files import merge, reapply
from vfs.formats.merge.formats import Format, format_of
from vfs.formats.merge.lines import split_lines

_TEXT = (Format.MARKDOWN, Format.PROSE, Format.LOG)


def join_append(name: bytes, base: bytes, ours: bytes, appended: bytes) -> bytes | None:
    """Ours, with the lines that the other side has appended to `base`. None if they conflict."""
    form = format_of(name)
    if form in _TEXT and ours.startswith(base):
        return base + appended + ours[len(base) :]
    if form in _TEXT and ours[-1:] in (b"", b"\n"):
        return ours + appended
    if form is Format.CSV and ours.startswith(base):
        # The new rows are checked against the header and each other.
        header = base[: base.find(b"\n") + 1]
        merged = merge(name, header, header + ours[len(base) :], header + appended)
        return base + merged[len(header) :] if merged and merged.startswith(header) else None
    return None


def appends_stand_alone(name: bytes, *, keeps_start: bool) -> bool:
    """Whether any of a file's appends can be taken out or put back without a look at the others."""
    form = format_of(name)
    if form is Format.CSV:
        return keeps_start
    return form not in (Format.JSON, Format.NOTEBOOK, Format.YAML, Format.TOML, Format.PYTHON)


def undo_append(name: bytes, content: bytes, cut: range) -> bytes | None:
    """`content` without the bytes of one append. None if what was appended after them depends on them."""
    before, after = content[: cut.start], content[cut.stop :]
    form = format_of(name)
    if not after or not cut:
        return before + after
    if form in (Format.JSON, Format.NOTEBOOK, Format.YAML, Format.TOML):
        return reapply(name, content[: cut.stop], before, content)
    if form is Format.CSV and not before.strip():
        return None
    if form is Format.PYTHON and python_faults(split_lines(after.decode("utf-8", "surrogateescape") + "\n")):
        return None
    return before + after
