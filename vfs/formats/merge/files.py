"""The entry points, which choose how a file is merged by the format that its name stands for.

A change that is known to be an append can be joined or undone even in a file too large to merge.
"""

import os
import re
from enum import Enum, auto

from msgspec import Struct

from vfs.formats.merge.choice import Attempt, UnmergeableError
from vfs.formats.merge.code import CODE, PYTHON, REQUIREMENTS, is_requirements, python_faults
from vfs.formats.merge.documents import merge_document
from vfs.formats.merge.framing import unframe
from vfs.formats.merge.identity import ID_FIELDS, Identity, field_identity
from vfs.formats.merge.json_keys import JsonMerge, fields, is_container
from vfs.formats.merge.markdown import merge_markdown
from vfs.formats.merge.notebooks import NotebookMerge
from vfs.formats.merge.sequences import Rules, merge_lines, split_lines
from vfs.formats.merge.tables import merge_table
from vfs.formats.merge.toml_syntax import parse_toml
from vfs.formats.merge.yaml_syntax import parse_yaml

MERGE_LIMIT = 1 << 20
MAX_CLASHES = 20
MAX_CLASH_LENGTH = 60


class Format(Enum):
    """A kind of file that has its own rules for merging."""

    MARKDOWN = auto()
    PROSE = auto()
    LOG = auto()
    JSON = auto()
    NOTEBOOK = auto()
    YAML = auto()
    TOML = auto()
    CSV = auto()
    PYTHON = auto()
    REQUIREMENTS = auto()
    CODE = auto()


# The first pattern that matches the whole name, in any letter case, decides.
_NAMES = {
    Format.MARKDOWN: r".*\.(md|markdown|mdx|mdc|mdown|mkd|qmd|rmd)",
    Format.REQUIREMENTS: r"(.*[-_.])?(requirements|constraints)([-_.].*)?\.(txt|in)",
    Format.CODE: r"(cmakelists|robots|conanfile)\.txt",
    Format.PROSE: r".*\.(txt|text|rst|adoc|asciidoc|org)"
    r"|readme|notes?|todo|changelog|changes|history|news|authors|contributors|journal|diary|minutes",
    Format.NOTEBOOK: r".*\.ipynb",
    Format.JSON: r".*\.json",
    Format.YAML: r".*\.(ya?ml|cff)|(pixi|pubspec)\.lock",
    Format.TOML: r".*\.toml|(cargo|uv|poetry|pdm)\.lock|pipfile",
    Format.CSV: r".*\.(csv|tsv|tab|psv)",
    Format.PYTHON: r".*\.py[iw]?",
    Format.LOG: r".*\.(jsonl|ndjson)|(.*[-_.])?logs?([-_.][-_.0-9]+)?",
}
_PATTERNS = {form: re.compile(names, re.IGNORECASE | re.DOTALL) for form, names in _NAMES.items()}


def format_of(name: str | bytes) -> Format:
    """`name` may be a whole path. One that tells nothing is code, which merges most warily."""
    last = os.fsdecode(name).rpartition("/")[2]
    return next((form for form, pattern in _PATTERNS.items() if pattern.fullmatch(last)), Format.CODE)


def is_markdown(name: str | bytes) -> bool:
    return format_of(name) is Format.MARKDOWN


def keeps_both_insertions(name: str | bytes) -> bool:
    """Prose and logs, in which lines that two agents add at one place cannot make each other wrong."""
    return format_of(name) in (Format.MARKDOWN, Format.PROSE, Format.LOG)


class Merged(Struct, frozen=True):
    """The result of `merge_keeping_ours`."""

    data: bytes
    # Each place where the sides clashed, in a few printable words: "key modified", "line 7: Depth is 5 m."
    clashes: tuple[str, ...]


def merge(name: str | bytes, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Join `ours`, the change being made, with `theirs`, saved since `base`. None if they conflict."""
    return _merge(name, (base, ours, theirs), Attempt())


def reapply(name: str | bytes, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """`merge`, to undo the edit that turned `ours` into `base`. It joins more edits that touch."""
    return _merge(name, (base, ours, theirs), Attempt(is_undo=True))


def merge_keeping_ours(name: str | bytes, base: bytes, ours: bytes, theirs: bytes) -> Merged | None:
    """`merge`, for a stale save: ours wins where the sides clash, and their other changes stay.

    With no clashes, the result is `merge`'s. None if the content is binary or too large, or if no valid
    result can be made.
    """
    if (merged := merge(name, base, ours, theirs)) is not None:
        return Merged(merged, ())
    clashes: list[str] = []
    merged = _merge(name, (base, ours, theirs), Attempt(clashes=clashes))
    if merged is None or not clashes:
        return None
    places = list(dict.fromkeys(map(_printable, clashes)))
    if len(places) > MAX_CLASHES:
        places[MAX_CLASHES - 1 :] = [f"{len(places) - MAX_CLASHES + 1} more places"]
    return Merged(merged, tuple(places))


def _printable(place: str) -> str:
    start = "".join(char if char.isprintable() else " " for char in place[:MAX_CLASH_LENGTH])
    return start + "…" * (len(place) > MAX_CLASH_LENGTH)


def _merge(name: str | bytes, contents: tuple[bytes, bytes, bytes], attempt: Attempt) -> bytes | None:
    base, ours, theirs = contents
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if any(len(content) > MERGE_LIMIT for content in contents):
        return None
    form = format_of(name)
    try:
        frame, (old, our, their) = unframe(base, ours, theirs, has_whole_lines=form is not Format.LOG)
        return frame.around(_merge_text(form, old, our, their, attempt))
    except (UnmergeableError, RecursionError):
        return None


def _merge_text(form: Format, base: str, ours: str, theirs: str, attempt: Attempt) -> str:
    if form is Format.NOTEBOOK:
        return NotebookMerge(attempt).document(base, ours, theirs)
    if form is Format.JSON or (form is not Format.PYTHON and _is_json(base, ours, theirs)):
        return JsonMerge(attempt).document(base, ours, theirs)
    if form is Format.PROSE and is_requirements(ours) and is_requirements(theirs):
        form = Format.REQUIREMENTS
    match form:
        case Format.MARKDOWN | Format.PROSE:
            return merge_markdown(base, ours, theirs, attempt)
        case Format.YAML | Format.TOML:
            return merge_document(
                base, ours, theirs, parse_yaml if form is Format.YAML else parse_toml, attempt
            )
        case Format.CSV:
            return merge_table(base, ours, theirs, attempt)
    return merge_lines(base, ours, theirs, _LINE_RULES[form], attempt)


def _is_json(base: str, ours: str, theirs: str) -> bool:
    # Two one-line records may instead be the first two appends to a log.
    multiline = "\n" in ours.strip() or "\n" in theirs.strip()
    return is_container(ours) and is_container(theirs) and (multiline or is_container(base))


def join_append(name: bytes, base: bytes, ours: bytes, appended: bytes) -> bytes | None:
    """Ours, with the lines that the other side has appended to `base`. None if they conflict."""
    if keeps_both_insertions(name):
        if ours.startswith(base):
            return base + appended + ours[len(base) :]
        return ours + appended if ours[-1:] in (b"", b"\n") else None
    if format_of(name) is Format.CSV and ours.startswith(base):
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


def _record_id(line: str) -> Identity | None:
    try:
        return field_identity(fields(line), ID_FIELDS)
    except ValueError:
        return None


# Both sides' new lines are kept, but no record's id twice.
_LOG = Rules(identity=_record_id)
_LINE_RULES = {Format.LOG: _LOG, Format.PYTHON: PYTHON, Format.REQUIREMENTS: REQUIREMENTS, Format.CODE: CODE}
