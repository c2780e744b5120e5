"""What of this host a sandbox has, in files and variables, and what is kept from it."""

import errno
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from dotenv.parser import parse_stream

from backends import CairnError
from backends.decoding import local_text
from backends.system.sandbox import PROGRAMS, WORKING_FOLDER, sized_tmpfs
from vfs.host.mounts.mount_points import our_mounts, real_path
from vfs.host.sandbox.network.namespace import INSIDE
from vfs.host.settings import Settings

HOME = Path("/home/agent")

_SYSTEM_PATH = ["/usr/local/bin", "/usr/bin", "/bin"]
# Not all of /etc/ssl and /etc/pki, which hold private keys too.
_FOR_NETWORK = (
    "gai.conf services protocols ssl/certs ssl/cert.pem ssl/openssl.cnf "
    "ca-certificates pki/ca-trust pki/tls/certs pki/tls/cert.pem crypto-policies"
)
# The gateway may have to wait for each of this host's name servers in turn.
_RESOLVER = f"nameserver {INSIDE[0]}\noptions timeout:30\n"
_CREDENTIALS = ("~/.aws", "~/.pgpass", "~/.pg_service.conf", "~/.postgresql", "/run/postgresql")
_NAMING_CREDENTIALS = (
    "PGPASSFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "CREDENTIALS_DIRECTORY",
)
# Programs refuse some things to root, and try others that cannot work here.
_INSTEAD_OF_ROOT = 1000
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_FILE_SIZE = 128 << 10
_INHERITED = ("TERM", "COLORTERM", "NO_COLOR", "TZ")


class Bind(NamedTuple):
    source: Path
    target: Path


class Layout:
    def __init__(self, settings: Settings, binds: Sequence[str], home: str | None, *, net: bool) -> None:
        self._net = net
        self._ours = [real_path(str(path)) for path in _own_places(settings)] + [*our_mounts()]
        named = filter(None, map(os.environ.get, _NAMING_CREDENTIALS))
        self._credentials = [real_path(path) for path in (*_CREDENTIALS, *named)]
        self._binds = [self._bind(text) for text in binds]
        _require_places(self._binds)
        self._home = None if home is None else self._own_home(home)
        self._user = os.getuid() or _INSTEAD_OF_ROOT, os.getgid() or _INSTEAD_OF_ROOT

    def keep_out(self, store: str) -> None:
        """The database says where the store is, so that is known last."""
        if store.startswith(("/", "file:///")):
            self._ours.append(real_path(unquote(store[7:]) if store.startswith("file:") else store))
            for bind in self._binds:
                self._require_not_ours(bind.source)
            if self._home:
                self._own_home(str(self._home))

    def _require_not_ours(self, source: Path) -> None:
        if inside := next((place for place in self._ours if source.is_relative_to(place)), None):
            raise CairnError(
                errno.EACCES,
                f"{inside} is a mount or a folder of cairnfs, and would let the command out of its view. "
                "Choose another path, or give the agent a rule.",
            )

    def _bind(self, text: str) -> Bind:
        given, colon, target = text.rpartition(":") if ":/" in text else (text, "", "")
        source = real_path(given)
        self._require_not_ours(source)
        if not given or not source.exists():
            raise CairnError(errno.ENOENT, f"--ro-bind: there is no {given!r}. Write PATH, or PATH:/INSIDE.")
        where = Path(os.path.normpath(target if colon else Path(given).expanduser().absolute()))
        if HOME.is_relative_to(where) or any(map(where.is_relative_to, (WORKING_FOLDER, "/proc", "/dev"))):
            raise CairnError(
                errno.EINVAL, f"--ro-bind: the sandbox needs {where} for itself. Write {given}:/opt/NAME."
            )
        return Bind(source, where)

    def _own_home(self, text: str) -> Path:
        """A mask would not do here: what may be written could be moved from under it."""
        self._require_not_ours(home := real_path(text))
        if held := next(
            (path for path in (*self._ours, *self._credentials) if path.is_relative_to(home)), None
        ):
            raise CairnError(
                errno.EACCES, f"--home: {home} would hold {held}. Give the agent a folder of its own."
            )
        if home.exists() and not home.is_dir():
            raise CairnError(errno.ENOTDIR, f"--home: {home} is a file. Give a folder, or a new name.")
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return home

    def files(self, agent: str) -> dict[str, bytes]:
        """Made for it, since the host's would name every user and machine."""
        uid, gid = self._user
        return {
            "/etc/passwd": f"{agent}:x:{uid}:{gid}::{HOME}:/bin/bash\n".encode(),
            "/etc/group": f"{agent}:x:{gid}:\n".encode(),
            "/etc/hosts": b"127.0.0.1 localhost sandbox\n",
            "/etc/nsswitch.conf": b"passwd: files\ngroup: files\nhosts: files dns\n",
        } | ({"/etc/resolv.conf": _RESOLVER.encode()} if self._net else {})

    def variables(self, agent: str) -> dict[str, str]:
        """Its PATH keeps the parts of ours that a bind brings in."""
        entries = [Path(entry) for entry in os.environ.get("PATH", "").split(":") if entry.startswith("/")]
        kept = [
            str(bind.target / entry.relative_to(top))
            for entry in entries
            for bind in self._binds
            for top in bind
            if entry.is_relative_to(top)
        ]
        path = ":".join(dict.fromkeys([*kept, *_SYSTEM_PATH, f"{HOME}/.local/bin"]))
        return {
            "PATH": path,
            "HOME": str(HOME),
            "USER": agent,
            "LOGNAME": agent,
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
        }

    def tmpfs(self) -> list[str]:
        """The folders that it can write which are in memory."""
        paths = ["/tmp", "/var/tmp", "/dev/shm", *[str(HOME)] * (not self._home)]
        return [path for path in paths if not any(Path(path).is_relative_to(to) for _, to in self._binds)]

    def options(self, mount: Path, files: Mapping[str, int], tmp_size: int) -> Iterator[str]:
        yield from ("--uid", str(self._user[0]), "--gid", str(self._user[1]))
        for path in self.tmpfs():
            yield from sized_tmpfs(path, tmp_size)
        for path, descriptor in files.items():
            yield from ("--ro-bind-data", str(descriptor), path)
        if self._net:
            for name in _FOR_NETWORK.split():
                yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
        yield from ("--bind", str(self._home), str(HOME)) if self._home else ()
        for programs in map(Path, PROGRAMS):
            yield from self._masks(Bind(programs, programs), mount)
        for bind in self._binds:
            yield from ("--ro-bind", str(bind.source), str(bind.target), *self._masks(bind, mount))
        yield from ("--bind", str(mount), WORKING_FOLDER, "--chdir", WORKING_FOLDER)
        # Each is a tmpfs with no limit.
        yield from ("--remount-ro", "/dev", "--remount-ro", "/")

    def _masks(self, bind: Bind, mount: Path) -> Iterator[str]:
        """A credential that is bound by its own name is wanted."""
        mounts = {mount, *our_mounts()}
        private = {path for path in (*self._ours, *self._credentials, *mounts) if bind.source in path.parents}
        for path in sorted(path for path in private if private.isdisjoint(path.parents)):
            inside = str(bind.target / path.relative_to(bind.source))
            # This process must not look at the mount that it serves.
            if path in mounts or os.path.isdir(path):
                yield from ("--tmpfs", inside, "--remount-ro", inside)
            elif os.path.exists(path):
                yield from ("--ro-bind", os.devnull, inside)


def _require_places(binds: Sequence[Bind]) -> None:
    """Within what is read-only, a bind can cover a path but cannot make one."""
    earlier = [Bind(path, path) for path in map(Path, PROGRAMS) if path.exists()]
    for bind in binds:
        outer = next((one for one in reversed(earlier) if bind.target.is_relative_to(one.target)), None)
        if outer and not os.path.lexists(outer.source / bind.target.relative_to(outer.target)):
            raise CairnError(
                errno.EROFS,
                f"--ro-bind: {bind.target} cannot be made, since {outer.target} is read-only. "
                "Choose a place such as /opt/NAME.",
            )
        earlier.append(bind)


def _own_places(settings: Settings) -> Iterator[Path]:
    home = settings.home
    yield from (home.config, home.data, home.blocks, *home.embedded().folders)
    if settings.database:
        parts = urlsplit(settings.database)
        hosts = [
            unquote(parts.netloc.rpartition("@")[2]).partition(":")[0],
            *parse_qs(parts.query).get("host", []),
        ]
        for host in (host for host in hosts if host.startswith("/")):
            yield from Path(host).glob(".s.PGSQL.*")


def chosen_variables(files: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """Later ones win, and `given` over the files. A name with no value has this process's.

    No message repeats a value, which may be a secret.
    """
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    entries = [entry for file in files for entry in _in_file(file)]
    for text in given:
        name, equals, value = text.partition("=")
        entries.append(("--env", name, value if equals else None))
    for where, name, own in entries:
        if not _NAME.fullmatch(name) or "\0" in (own or ""):
            raise _malformed(where)
        if name.startswith("MOUNTCTL_"):
            raise CairnError(
                errno.EINVAL, f"{where}: {name} would let the command out of its view. Leave it out."
            )
        if own is None and name not in os.environ:
            raise CairnError(errno.EINVAL, f"{where}: a variable that it names is not set. Export it first.")
        variables[name] = os.environ[name] if own is None else own
    return variables


def _in_file(file: str) -> Iterator[tuple[str, str, str | None]]:
    with Path(file).expanduser().open("rb") as opened:
        raw = opened.read(_MAX_FILE_SIZE + 1)
    if len(raw) > _MAX_FILE_SIZE:
        raise CairnError(
            errno.E2BIG, f"{file} is over {_MAX_FILE_SIZE >> 10} KiB. Bring it in with --ro-bind."
        )
    for binding in parse_stream(io.StringIO(local_text(raw, file), newline=None)):
        blank = binding.original.string.removesuffix(binding.original.string.lstrip()).count("\n")
        where = f"{file}, line {binding.original.line + blank}"
        if binding.error:
            raise _malformed(where)
        if binding.key is not None:
            yield where, binding.key, binding.value


def _malformed(where: str) -> CairnError:
    return CairnError(errno.EINVAL, f"{where}: write NAME=VALUE, or NAME to pass on your own.")
