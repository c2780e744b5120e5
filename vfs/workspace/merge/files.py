"""The entry points, which choose how a file is merged."""

from msgspec import Struct

from .choice import Attempt, UnmergeableError
from .formats import Format, format_of
from .framing import unframe
from .front_matter import merge_markdown
from .json_keys import merge_json
from .json_syntax import is_container
from .lines import PROSE, merge_lines
from .yaml_keys import merge_yaml

MERGE_LIMIT = 1 << 20
MAX_CLASHES = 20
MAX_CLASH_LENGTH = 60
JSON_SUFFIXES = (b".json",)
MARKDOWN_SUFFIXES = (b".md", b".markdown", b".mdx")
YAML_SUFFIXES = (b".yaml", b".yml")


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
    if any(len(content) > MERGE_LIMIT or b"\0" in content for content in contents):
        return None
    try:
        frame, texts = unframe(base, ours, theirs)
        return frame.around(_merge_text(format_of(name), texts, attempt))
    except (UnmergeableError, RecursionError):
        return None


def _merge_text(form: Format, texts: list[str], attempt: Attempt) -> str:
    base, ours, theirs = texts
    if form is Format.JSON:
        return merge_json(base, ours, theirs, attempt)
    if is_container(ours) and is_container(theirs):
        # Two one-line records may instead be the first two appends to a log.
        multiline = "\n" in ours.strip() or "\n" in theirs.strip()
        if multiline or is_container(base):
            return merge_json(base, ours, theirs, attempt)
    if form is Format.MARKDOWN:
        return merge_markdown(base, ours, theirs, attempt)
    if form is Format.YAML:
        return merge_yaml(base, ours, theirs, attempt)
    return merge_lines(base, ours, theirs, PROSE, attempt)
