"""Postgres's errors, turned into ours by SQLSTATE."""

import base64
import errno

from backends.errors import CairnError, Fault, OutageError
from backends.postgres.driver.urls import without_password

_REFUSED_LOGIN = ("password", "pg_hba", "authentication", "role ", "permission denied", "no such user")


class NoPasswordError(CairnError):
    """The server wants a password, and none was found."""


class ChangedError(CairnError):
    """An op's file is no longer what the op was worked out from."""


class RenewError(CairnError):
    """The lease has expired or has lost a lock, and must be renewed before it changes anything."""


class EndedError(CairnError):
    """The lease is over for good."""


class DryRunError(CairnError):
    """A commit that was only being tried has passed every check."""


class WithheldError(CairnError):
    """A git directory's bytes are kept from this view."""


class UnscannedError(WithheldError):
    """A file of a git repository is withheld until the paths in it are known."""

    def __init__(self, message: str, detail: bytes) -> None:
        """`detail` is the git directory's inode, and then its path."""
        inode, slash, rest = detail.partition(b"/")
        super().__init__(errno.EACCES, message, slash + rest)
        self.repository = int(inode)


class ReviewError(CairnError):
    """The change may only be proposed."""


def translate(state: str, message: str, detail: bytes | None = None, hint: bytes | None = None) -> CairnError:
    path = base64.b64decode(detail) if detail and state.startswith("CF") else None
    faults = [Fault(hint.decode(errors="replace"), path=path)] if hint and path else []
    match state:
        case "CFCHG":
            return ChangedError(errno.ESTALE, message)
        case "CFRNW":
            return RenewError(errno.EIO, message)
        case "CFEND":
            return EndedError(errno.EACCES, message)
        case "CFDRY":
            return DryRunError(errno.ECANCELED, message)
        case "CFCLO":
            return WithheldError(errno.EACCES, message, path)
        case "CFGIT":
            return UnscannedError(message, path or b"")
        case "CFREV":
            return ReviewError(errno.EACCES, message, path, faults)
        case _ if state.startswith("CF") and hint and not path:
            return CairnError(int(state[2:]), message, fix=hint.decode(errors="replace"))
        case _ if state.startswith("CF"):
            return CairnError(int(state[2:]), message, path, faults)
        case "53100":
            return CairnError(errno.ENOSPC, "The database's disk is full. Free some space, then try again.")
        case "3F000" | "42P01":
            return CairnError(errno.EIO, "The database is not set up for cairnfs.", fix="Run mountctl init.")
        case "42883":
            return CairnError(errno.EIO, "The database's schema is out of date.", fix="Run mountctl migrate.")
        case "42501":
            return CairnError(
                errno.EACCES,
                f"The database role may not do this ({message}).",
                fix="Use the role that ran mountctl init, or set MOUNTCTL_TOKEN.",
            )
        case "22003" | "22008" | "22021" | "22P05":
            return CairnError(errno.EINVAL, f"A value cannot be stored ({message}). Give another.")
        # A migration has replaced the functions while the call was in one.
        case "XX000" if message.startswith("cache lookup failed"):
            return OutageError(f"The database's schema has just changed ({message}).", fix="Try again.")
        # No answer, a lost connection, a rollback by the server, too few resources, a shutdown, a standby.
        case _ if state[:2] in ("", "08", "40", "53", "57") or state in ("25006", "55P03"):
            return OutageError(f"The database is unavailable ({message}).", fix="Try again once it is back.")
    return CairnError(errno.EIO, f"The database refused a request: {message} (SQLSTATE {state}).")


def translate_connect(url: str, text: str) -> CairnError:
    """libpq gives no SQLSTATE for a failed connection, so this goes by its words."""
    reason = text.strip().splitlines()[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
    start = f"Cannot connect to {without_password(url)} ({reason})."
    if "certificate" in reason:
        return CairnError(
            errno.EIO,
            start,
            fix="Name the server's authority with sslrootcert=FILE in the URL, and use the host name that "
            "is in its certificate.",
        )
    if "does not support SSL" in reason:
        return CairnError(errno.EIO, start, fix="Turn TLS on at the server, or take sslmode out of the URL.")
    if "SSL required" in reason:
        return CairnError(errno.EIO, start, fix="Add sslmode=verify-full to the URL.")
    if "tenant" in reason.lower():
        return CairnError(errno.EACCES, start, fix="Write the user as ROLE.PROJECT, and check the region.")
    if "no password supplied" in reason:
        return NoPasswordError(
            errno.EACCES,
            start,
            fix="Put the password in PGPASSWORD, ~/.pgpass or the URL in MOUNTCTL_DATABASE.",
        )
    if any(words in reason for words in _REFUSED_LOGIN):
        return CairnError(errno.EACCES, start, fix="Check the user and the password.")
    if "no such database" in reason or ("database" in reason and "does not exist" in reason):
        return CairnError(errno.EIO, start, fix="Create that database, or correct its name.")
    return OutageError(start, fix="Check the host and the port, and that the server is running.")
