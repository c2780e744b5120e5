"""Linux's calls that Python may lack: renames that replace nothing, and files that are only in memory."""

import ctypes
import errno
import os

_NOREPLACE = 1
_EXCHANGE = 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)

_libc = ctypes.CDLL(None, use_errno=True)
_CLOSE_ON_EXEC = 1


def try_rename_exclusively(folder: int, name: bytes, new_folder: int, new_name: bytes) -> bool:
    """Raises `FileExistsError` if the new name is taken. False where the filesystem cannot, as on NFS."""
    return _renameat2(folder, name, new_folder, new_name, _NOREPLACE)


def try_exchange(folder: int, name: bytes, other_folder: int, other_name: bytes) -> bool:
    """Swaps two names' files. False where the filesystem cannot."""
    return _renameat2(folder, name, other_folder, other_name, _EXCHANGE)


def _renameat2(folder: int, name: bytes, new_folder: int, new_name: bytes, flags: int) -> bool:
    if not hasattr(_libc, "renameat2"):
        return False
    if not _libc.renameat2(folder, name, new_folder, new_name, flags):
        return True
    if (number := ctypes.get_errno()) in _UNSUPPORTED:
        return False
    raise OSError(number, os.strerror(number))


def memory_file(name: str) -> int:
    """A new descriptor. Pythons that are built for an old glibc, as conda's are, lack `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor
