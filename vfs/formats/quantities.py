"""Times, lengths of time and sizes as people write them: 90s, 1h30m, 7d, 512M, 1.5 GiB."""

import errno
import re
from datetime import datetime
from fractions import Fraction

from backends import CairnError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = re.compile(
    r"(\d{1,10}(?:\.\d{1,6})?) *(s(?:ecs?|econds?)?|m(?:ins?|inutes?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?) *"
)
_LONGEST = 100 * 365 * 86400
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,6})?) *(?:([kmgt])(?:i?b)?|b)?")
_UNITS = "kmgt"


def parse_duration(text: str) -> float:
    """Seconds. A bare number is refused, since its unit would be a guess."""
    rest, parts = _PART.subn("", text.strip().lower())
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in _PART.findall(text.lower()))
    if rest or not parts or not 0 < seconds <= _LONGEST:
        raise CairnError(errno.EINVAL, f"{text!r} is not a length of time. Write it like 30s, 10m, 2h or 7d.")
    return seconds


def duration_text(seconds: float) -> str:
    """In the largest unit, up to days, that it is a whole number of."""
    unit = next((unit for unit in "dhm" if seconds and seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.10g}{unit}"


def parse_size(text: str) -> int:
    """Bytes. Every unit is a power of 1,024."""
    found = _SIZE.fullmatch(text.strip().lower())
    size = int(Fraction(found[1]) * 1024 ** (_UNITS.index(found[2]) + 1 if found[2] else 0)) if found else -1
    if not 0 <= size < 1 << 62:
        raise CairnError(errno.EINVAL, f"{text[:40]!r} is not a size. Write it like 500K, 20M or 2G.")
    return size


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size_text(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"
