"""What a check has found."""

from typing import Literal, NamedTuple

from backends import CairnError


class Finding(NamedTuple):
    check: str
    # With a warning everything works, but less well, or has yet to be set up.
    state: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None


def failure(check: str, error: CairnError) -> Finding:
    fix = error.fix or "Put that right, and run mountctl doctor again."
    detail = error.cause.rstrip(".:") if error.fix else error.message
    return Finding(check, "failed", detail, fix[0].upper() + fix[1:])
