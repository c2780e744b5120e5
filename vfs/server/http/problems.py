"""How a failure becomes a status and a problem+json body (RFC 9457)."""

import errno
import json
import logging
from collections.abc import Collection
from http import HTTPStatus

from msgspec import Struct, to_builtins
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from backends import CairnError, OutageError, UnfinishedError
from backends.postgres.driver.errors import EndedError
from vfs.core.commit.validation import BrokenRuleError
from vfs.core.write.put import UnmetError
from vfs.formats.paths import path_text

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_BY_KIND = {EndedError: 401, UnmetError: 412, BrokenRuleError: 422, UnfinishedError: 422, OutageError: 503}
_BY_STATUS = {
    403: (errno.EACCES, errno.EPERM, errno.EROFS),
    404: (errno.ENOENT,),
    409: (
        *(errno.EEXIST, errno.ESTALE, errno.EAGAIN, errno.ENOTEMPTY, errno.EISDIR, errno.ENOTDIR),
        *(errno.EXDEV, errno.ENOLCK, errno.ELOOP),
    ),
    410: (errno.ENODATA,),
    413: (errno.EFBIG, errno.E2BIG),
    423: (errno.EBUSY,),
    500: (errno.EIO, errno.ENOKEY),
    507: (errno.ENOSPC, errno.EDQUOT),
}
_BY_ERRNO = {code: status for status, codes in _BY_STATUS.items() for code in codes}


class Problem(Struct):
    """`detail` says what happened and what to do. `errno` is what a mount would have answered.

    `path` is the refused path that `detail` names, if any.
    """

    type: str
    title: str
    status: int
    detail: str
    errno: str
    path: str | None


class HttpError(CairnError):
    """A refusal of the request itself."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(_BY_STATUS.get(403 if status == 401 else status, [errno.EINVAL])[0], message)
        self.status, self.headers = status, headers or {}


def wrong_method(allowed: Collection[str]) -> HttpError:
    return HttpError(405, f"Use {' or '.join(allowed)} here.", {"Allow": ", ".join(allowed)})


def explained(error: Exception) -> CairnError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, CairnError):
        return error
    if isinstance(error, ClientDisconnect):
        return HttpError(400, "The request broke off, and nothing was saved. Send it again.")
    if isinstance(error, UnicodeError):
        return HttpError(400, "Some text is not valid Unicode. Send it as UTF-8.")
    if isinstance(error, OSError) and error.errno in _BY_STATUS[507]:
        return CairnError(errno.ENOSPC, "The server's disk is full. Free some space, then try again.")
    log.error("a request failed unexpectedly", exc_info=error)
    return CairnError(
        errno.EIO, "The server met a fault of its own. Its log has the details; please report it."
    )


def status_of(error: CairnError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return next(
        (s for kind, s in _BY_KIND.items() if isinstance(error, kind)), _BY_ERRNO.get(error.errno, 400)
    )


def json_response(
    value: object,
    status: int = 200,
    headers: dict[str, str] | None = None,
    media_type: str = "application/json",
) -> Response:
    """The standard library's encoder can spell the stray bytes of a name."""
    return Response(json.dumps(to_builtins(value)) + "\n", status, headers, media_type)


def problem_response(failure: Exception) -> Response:
    error = explained(failure)
    status = status_of(error)
    headers = dict(error.headers) if isinstance(error, HttpError) else {}
    headers |= {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status, {})
    title = next((known.phrase for known in HTTPStatus if known == status), "Refused")
    path = path_text(error.path) if error.path else None
    problem = Problem("about:blank", title, status, error.message, errno.errorcode[error.errno], path)
    return json_response(problem, status, headers, MEDIA_TYPE)
