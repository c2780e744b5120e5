"""Text, merged by lines."""

from vfs.formats.merge.choice import Attempt, prefer
from vfs.formats.merge.sequences import Rules, merge_sequence


def merge_lines(base: str, ours: str, theirs: str, rules: Rules, attempt: Attempt) -> str:
    """Each text is whole lines: empty, or ending in a newline."""
    if base in (ours, theirs) or ours == theirs:
        return prefer(base, ours, theirs)
    versions = split_lines(base), split_lines(ours), split_lines(theirs)
    return join_lines(merge_sequence(versions, rules, attempt))


def split_lines(text: str) -> list[str]:
    # str.splitlines would also split at form feeds, lone CRs and Unicode separators.
    return text.split("\n")[:-1]


def join_lines(lines: list[str]) -> str:
    return "\n".join(lines) + "\n" if lines else ""
