"""What a check has found."""

import re
from typing import Literal, NamedTuple

from backends import CairnError


class Finding(NamedTuple):
    check: str
    # With a warning everything works, but less well, or has yet to be set up.
    state: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None


def failure(check: str, error: CairnError) -> Finding:
    """An error's message gives the cause, and after that the fix."""
    found = re.fullmatch(r"(.*?)(?:\. (?=[A-Z])|: (?![^(]*\)))(.+)", error.message, re.DOTALL)
    if not found:
        return Finding(check, "failed", error.message, "Put that right, and run mountctl doctor again.")
    return Finding(check, "failed", found[1], found[2][0].upper() + found[2][1:])
