"""The names that programs give to files which only serve to save another."""

import re

_RANDOM = rb"[A-Za-z0-9_]"
_BACKUP = re.compile(rb"(.+?)(?:~|\.~\d+~|\.bak|\.orig|___jb_old___)", re.DOTALL)
# Each captures the name of the file that is being saved, where it shows.
_SCRATCH = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"\.?(.+?)(?:[._-](?:tmp|temp)(?:[._-][\w.-]+)?|\.new|\.part|___jb_tmp___)",
        rb"\.(.+)\.sw[a-px]x?",
        rb"#(.+)#",
        rb"\.#(.+)",
        rb"\.(.+)\.[A-Za-z0-9]{6}",
        rb"()(?:sed" + _RANDOM + rb"{6}|4913|\.goutputstream-\w+|\.?tmp" + _RANDOM + rb"{6,10})",
        rb"()\.?(?:tmp|temp)(?:[._-].*)?",
    )
]


def is_backup(name: bytes) -> bool:
    return _BACKUP.fullmatch(name) is not None


def scratch_for(name: bytes) -> bytes | None:
    """The name that a scratch file stands in for: empty if that cannot be told, None if it is not scratch."""
    for pattern in (_BACKUP, *_SCRATCH):
        if match := pattern.fullmatch(name):
            return match[1]
    return None


def is_scratch(name: bytes) -> bool:
    return scratch_for(name) is not None
