"""Names that mean something: those of files which only serve to save another."""

import mimetypes
import os
import re
from functools import cache

_RANDOM = rb"[A-Za-z0-9_]"
_BACKUP = re.compile(rb"(.+?)(?:~|\.~\d+~|\.bak|\.orig|___jb_old___)", re.DOTALL)
_SCRATCH_ENDING = rb"(?:[._-](?:tmp|temp)(?:[._-][\w.-]+)?|\.new|\.part|___jb_tmp___)"
# The dot of `.env.tmp` may be its original's own.
_DOTTED_SCRATCH = re.compile(rb"(\..+?)" + _SCRATCH_ENDING, re.DOTALL)
# Each captures the name of the file that is being saved, where it shows.
_SCRATCH = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"\.?(.+?)" + _SCRATCH_ENDING,
        rb"\.(.+)\.sw[a-px]x?",
        rb"#(.+)#",
        rb"\.#(.+)",
        rb"\.(.+)\.[A-Za-z0-9]{6}",
        rb"()(?:sed" + _RANDOM + rb"{6}|4913|\.goutputstream-\w+|\.?tmp" + _RANDOM + rb"{6,10})",
        rb"()\.?(?:tmp|temp)(?:[._-].*)?",
    )
]

# Names that only a copy of another file would have. Each captures that file's name.
_COPY = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"(.+?)(?:~|\.~\d+~|___jb_old___)",
        rb"(.+)(?:\.rejected|___jb_tmp___|\.crswap|\.vsctmp)",
        rb"\.(.+)\.(?:sw[a-px]x?|un~|kate-swp)",
        # Vim adds no dot to a name that starts with one.
        rb"(\..+)\.(?:sw[a-px]x?|un~)",
        rb"#(.+)#",
        rb"\.#(.+)",
    )
]
# In the workspace a file of its own may have such a name. A private one was let in as that file's scratch.
_PRIVATE_COPY = [
    re.compile(pattern, re.DOTALL) for pattern in (rb"(.+)\.tmp(?:[._-]?\d[\w.-]*)?", rb"\.(.+)\.tmp")
]
# What vim and emacs put around a file's name when they keep its copies in a folder of their own. They may
# spell its whole path, with % or ! for each slash. It must agree with `history/purge_copies.sql`.
_DISTANT_COPY = re.compile(rb"#(.+)#|(.+?)(?:\.~\d+~|~|\.sw[a-p])|(%.+)", re.DOTALL)
# What sets `f.4711` and `f.save` apart from `.env.local`.
_COPY_SUFFIX = re.compile(rb"\d|old|backup|prev|save|rej|swap")
_EARLIER_REJECTED = re.compile(rb"(.+)\.\d+\.rejected", re.DOTALL)

_SET_ASIDE = re.compile(rb".+[._~-](?:old|bak|backup|orig|prev)[\d._~-]*", re.DOTALL)
# Locks and journals work only if every host sees them, and NAME.rejected is ours.
_NEVER_SCRATCH = re.compile(rb"(?is)(?:.*[._-])?(?:lock(?:file)?|lck|pid|journal|wal|shm|rejected)")
_LOG = re.compile(rb"(?is)(?:.*[._-])?logs?(?:[._-][\d._-]+)?")
_HIDDEN_AND_RANDOM = re.compile(rb"\.[0-9a-f-]{8,}")
_SEPARATOR = re.compile(rb"(?<=[^._~-])[._~-]")
# Beside those that `mimetypes` knows in every Python.
_MORE_FILE_TYPES = b"""
    7z age asc bash cfg conf db diff docx enc env go gpg ini ipynb java jsonl key log lz4 md md5
    parquet patch pem php pptx rb rs rst sha1 sha256 sha512 sig sql sqlite toml ts webp
    xlsx yaml yml zst
"""
_MAX_TARGETS = 4

# Among the files that scratch may be saved onto: any in its folder.
ANY_FILE = b""


def is_backup(name: bytes) -> bool:
    return _BACKUP.fullmatch(name) is not None


def is_log(name: bytes) -> bool:
    return _LOG.fullmatch(name) is not None


def scratch_for(name: bytes) -> bytes | None:
    """The name that a scratch file stands in for: empty if that cannot be told, None if it is not scratch."""
    for pattern in (_BACKUP, *_SCRATCH):
        if match := pattern.fullmatch(name):
            return match[1]
    return None


def is_scratch(name: bytes) -> bool:
    return scratch_for(name) is not None


def originals_of(name: bytes, *, numbered: bool = True, is_private: bool = False) -> dict[bytes, bool]:
    """The files that this may be a copy of, or a copy of a copy, each with whether the name leaves no doubt.

    `.plan.md.swp` leaves none, and `plan.md.bak` does. `numbered` reads `f.1.rejected` as a copy of `f` too.
    """
    found: dict[bytes, bool] = {}
    patterns = _COPY + [_EARLIER_REJECTED] * numbered + _PRIVATE_COPY * is_private
    waiting = [name]
    while waiting:
        copy = waiting.pop()
        stems = [stem for stem in _stems(copy) if _COPY_SUFFIX.search(copy.partition(stem)[2])]
        dotted = _DOTTED_SCRATCH.fullmatch(copy)
        possible = [scratch_for(copy), dotted[1] if dotted else None, *stems]
        found = dict.fromkeys(filter(None, possible), False) | found
        for pattern in patterns:
            if (match := pattern.fullmatch(copy)) and not found.get(match[1]):
                found[match[1]] = True
                waiting.append(match[1])
    return found


def distant_original(name: bytes) -> bytes | None:
    """What an editor's copy in another folder would be of: a name, or a path on the editor's host."""
    if not (match := _DISTANT_COPY.fullmatch(name)):
        return None
    original = match[1] or match[2] or match[3]
    if original.startswith(b"!"):
        return b"!".join(part.replace(b"!", b"/") for part in original.split(b"!!"))
    return original.replace(b"%", b"/") if original.startswith(b"%") else original


def is_set_aside(name: bytes) -> bool:
    """Whether a program may give this name to the old file, until it has put the new one in its place."""
    return is_scratch(name) or _SET_ASIDE.fullmatch(name) is not None


def is_mkstemp(flags: int, mode: int) -> bool:
    """Whether a file is made as by mkstemp(3) and its like in other languages.

    cp, mv and tar also make files exclusively, but only for writing.
    """
    return flags & (os.O_ACCMODE | os.O_EXCL) == os.O_RDWR | os.O_EXCL and mode & 0o777 == 0o600


def scratch_targets(name: bytes, flags: int = 0, mode: int = 0) -> list[bytes]:
    """The files that a new one may be about to replace: none, if it looks like a file in its own right.

    A temporary file is made as by mkstemp, or has a well-known name, or has its target's name and then
    something that is no file type: `plan.md.4711`, but not `plan.md.gz`.
    """
    if _NEVER_SCRATCH.fullmatch(name):
        return []
    if is_mkstemp(flags, mode) or is_scratch(name) or _HIDDEN_AND_RANDOM.fullmatch(name):
        return [ANY_FILE]
    return _stems(name)


def _stems(name: bytes) -> list[bytes]:
    """The names that this one starts with, likeliest first, unless it ends in a file type."""
    if has_file_type(name):
        return []
    spellings = dict.fromkeys((name, name.removeprefix(b".")))
    targets = [one[: found.start()] for one in spellings for found in _SEPARATOR.finditer(one)]
    return sorted(targets, key=lambda target: (not has_file_type(target), -len(target)))[:_MAX_TARGETS]


def has_file_type(name: bytes) -> bool:
    stem, _, ending = name.rpartition(b".")
    return bool(stem) and ending.lower() in _file_types()


@cache
def _file_types() -> frozenset[bytes]:
    """Not from the host's own list, so that every mount answers alike."""
    known = mimetypes.MimeTypes()
    endings = (*known.types_map[True], *known.types_map[False], *known.encodings_map, *known.suffix_map)
    return frozenset([*(ending[1:].lower().encode() for ending in endings), *_MORE_FILE_TYPES.split()])
