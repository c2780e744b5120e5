"""URLs that hold a password, taken from anywhere but the command line."""

import errno
import os
import re
import sys
from getpass import getpass
from pathlib import Path
from typing import BinaryIO

from backends import CairnError
from backends.decoding import WIDE, local_text, marked

_LONGEST = 1 << 16


def url_from(given: str) -> str:
    """`env:NAME`, `file:PATH` and `-` stand for the URL that is there."""
    if given == "-":
        place = "Standard input"
        url = _ask("URL") if sys.stdin.isatty() else first_line(sys.stdin.buffer, place)
    elif given.startswith("env:"):
        if not (url := os.environ.get(given[4:], "")):
            raise CairnError(errno.EINVAL, f"The variable {given[4:]} is not set. Put the URL in it.")
        place = f"The variable {given[4:]}"
    elif given.startswith("file:"):
        place = given[5:]
        try:
            file = Path(place).expanduser().open("rb")
        except (ValueError, RuntimeError):
            raise CairnError(errno.EINVAL, f"{place!r} leads to no file. Give its whole path.") from None
        with file:
            url = first_line(file, place)
    else:
        return given
    if not url.strip():
        raise CairnError(errno.EINVAL, f"{place} holds no URL. Put it on the first line.")
    return url.strip()


def first_line(file: BinaryIO, place: str) -> str:
    """It reads no further than it must, since the writer of a pipe may keep that open."""
    line = file.readline(_LONGEST)
    if (encoding := marked(line)) and encoding.name in WIDE:
        line += file.read(_LONGEST)
    return re.split(r"[\r\n]", local_text(line, place))[0]


def database_from(given: str) -> str:
    """For the commands that save the URL, and so can afford to ask for it."""
    from backends.postgres.driver.urls import check_url

    return with_asked_password(check_url(url_from(given)))


def with_asked_password(url: str) -> str:
    """On a terminal, asks for a Postgres password if the server wants one and none is to be found."""
    if not (url.startswith(("postgres://", "postgresql://")) and sys.stdin.isatty()):
        return url
    from backends.postgres.driver.connection import connect
    from backends.postgres.driver.errors import NoPasswordError
    from backends.postgres.driver.urls import with_password, without_password

    try:
        connect(url).close()
    except NoPasswordError:
        return with_password(url, _ask(f"Password for {without_password(url)}"))
    except CairnError:
        # Whoever uses the URL reports it.
        return url
    return url


def _ask(what: str) -> str:
    return getpass(f"{what}: ", sys.stderr) or _ask(what)
