"""pyfuse3, loaded after our hook (hook.c) so that the hook comes between it and libfuse."""

import ctypes
import errno
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_int64, c_uint64, c_void_p
from enum import IntEnum
from typing import NamedTuple

from backends import CairnError

_spec = importlib.util.find_spec("vfs.fuse._hook")
if _spec is None or _spec.origin is None:
    raise CairnError(errno.ENOENT, "cairnfs's C hook has not been built. Install it again with ./run or pip.")
_hook = ctypes.CDLL(_spec.origin, ctypes.RTLD_GLOBAL)

import pyfuse3  # noqa: E402

__all__ = ["LockCall", "Verb", "pyfuse3"]

_hook.cairn_allow_interrupt.argtypes = [c_void_p]
_hook.cairn_reply.argtypes = [c_void_p, c_int]
_hook.cairn_reply_holder.argtypes = [c_void_p, c_int, c_int64, c_int64, c_int]
_hook.cairn_expire_entry.argtypes = [c_uint64, c_char_p]
_hook.fuse_req_ctx.restype = ctypes.POINTER(c_int)
# A lock call's request, and an errno or 0.
reply: Callable[[int, int], object] = _hook.cairn_reply
# The request, and the type, start, length and pid of the lock that is in its way.
reply_holder: Callable[[int, int, int, int, int], object] = _hook.cairn_reply_holder
# A folder and a name. It may block, as `pyfuse3.invalidate_entry` does.
expire_entry: Callable[[int, bytes], object] = _hook.cairn_expire_entry
_read_request = c_void_p.in_dll(_hook, "cairn_read_request")
_flush_owner = c_uint64.in_dll(_hook, "cairn_flush_owner")
_flush_pid = c_int.in_dll(_hook, "cairn_flush_pid")


class Verb(IntEnum):
    TEST = 0
    TRY = 1
    WAIT = 2


class LockCall(NamedTuple):
    request: int
    inode: int
    handle: int
    verb: int
    is_flock: int
    type: int
    owner: int
    start: int
    length: int
    pid: int


_interruptible: dict[int, Callable[[], object]] = {}
_lock_handlers: list[Callable[[LockCall], None]] = []


# The owner is read as signed, to fit a bigint.
@ctypes.CFUNCTYPE(None, c_void_p, c_uint64, c_uint64, c_int, c_int, c_int, c_int64, c_int64, c_int64, c_int)  # type: ignore[untyped-decorator]
def _on_lock(*arguments: int) -> None:
    _lock_handlers[-1](LockCall(*arguments))


@ctypes.CFUNCTYPE(None, c_void_p, c_void_p)  # type: ignore[untyped-decorator]
def _on_interrupt(request: int, _: int) -> None:
    if callback := _interruptible.get(request):
        callback()


c_void_p.in_dll(_hook, "cairn_on_lock").value = ctypes.cast(_on_lock, c_void_p).value
c_void_p.in_dll(_hook, "cairn_on_interrupt").value = ctypes.cast(_on_interrupt, c_void_p).value


def descriptor() -> int:
    """From which the kernel's requests are read. It is negative if the hook has not seen the mount."""
    return int(_hook.cairn_descriptor())


def handle_locks(handler: Callable[[LockCall], None]) -> None:
    """The handler must not block. Each call is answered later, by `reply` or `reply_holder`."""
    _lock_handlers.append(handler)


def read_request() -> int:
    """Only for a read's handler, before it first waits."""
    return _read_request.value or 0


def read_pid() -> int:
    """Likewise. A `fuse_ctx` begins with the uid, the gid and the pid."""
    return int(_hook.fuse_req_ctx(_read_request)[2])


def flush_owner() -> int:
    """Only for a flush's handler, before it first waits."""
    return c_int64(_flush_owner.value).value


def flush_pid() -> int:
    """Likewise."""
    return _flush_pid.value


@contextmanager
def on_interrupt(request: int, callback: Callable[[], object]) -> Iterator[None]:
    """Calls back if the process behind the request gets a signal. The reply comes after this block."""
    _interruptible[request] = callback
    _hook.cairn_allow_interrupt(request)
    try:
        yield
    finally:
        del _interruptible[request]


def interrupt_all() -> None:
    for callback in list(_interruptible.values()):
        callback()
