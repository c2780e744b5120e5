"""Chooses how a file is merged."""

from .choice import UnmergeableError
from .framing import unframe
from .front_matter import merge_markdown
from .json_keys import merge_json
from .json_syntax import is_container
from .lines import merge_lines
from .yaml_keys import merge_yaml

MERGE_LIMIT = 1 << 20


def merge(name: bytes, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Join `ours`, the save being made, with `theirs`, saved since `base`. None if they cannot be joined."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if any(len(content) > MERGE_LIMIT or b"\0" in content for content in (base, ours, theirs)):
        return None
    try:
        frame, texts = unframe(base, ours, theirs)
        return frame.around(_merge_text(name.lower(), *texts))
    except (UnmergeableError, RecursionError):
        return None


def _merge_text(name: bytes, base: str, ours: str, theirs: str) -> str:
    if name.endswith(b".json"):
        return merge_json(base, ours, theirs)
    if is_container(ours) and is_container(theirs):
        # Two one-line records may instead be the first two appends to a log.
        multiline = "\n" in ours.strip() or "\n" in theirs.strip()
        if multiline or is_container(base):
            return merge_json(base, ours, theirs)
    if name.endswith((b".md", b".markdown", b".mdx")):
        return merge_markdown(base, ours, theirs)
    if name.endswith((b".yaml", b".yml")):
        return merge_yaml(base, ours, theirs)
    return merge_lines(base, ours, theirs)
