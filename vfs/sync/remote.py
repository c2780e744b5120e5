"""The server, by its REST API. These calls block."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from backends import CairnError, OutageError
from backends.http import CHUNK, Failure, Response, Transport, is_plain, parse_address
from vfs.formats.paths import normal_path, printable

T = TypeVar("T")

Kind = Literal["file", "folder", "link", "special"]
_Headers = dict[str, str] | None
_Body = bytes | IO[bytes] | None

CONTROL = b"/.vfs"

# What is refused stays in the folder, and may be sent again every few seconds.
_OWN_COPY = {"Cairn-Keep-Refused": "no"}
_OUTAGES = (429, 502, 503, 504)
_PASSING = (408, 423, 500, 507)


class RefusedError(CairnError):
    """The server refused a change. `is_passing` if it may be taken later, as after a lock."""

    def __init__(
        self, code: int, message: str, path: bytes | None = None, *, is_passing: bool = False
    ) -> None:
        super().__init__(code, message, path)
        self.is_passing = is_passing


class RacedError(Exception):
    """A file has changed since it was looked at, on either side. The next round sees how."""


class Listed(msgspec.Struct, frozen=True):
    """One entry of the workspace."""

    path: str
    kind: Kind
    size: int
    mode: int
    id: int | None
    version: str | None
    target: str | None

    @property
    def executable(self) -> bool:
        return bool(self.mode & 0o100)


class Agent(msgspec.Struct, frozen=True):
    """The agent that the token stands for."""

    name: str
    paused: bool
    rules: list[str]


class Saved(msgspec.Struct, frozen=True):
    """The server's answer to a change."""

    request: int | None
    version: str | None
    stale: str | None
    rewritten: bool


class _Answer(msgspec.Struct, frozen=True):
    origin: str
    stamp: str
    agent: Agent
    entries: list[Listed] | None


class _Problem(msgspec.Struct, frozen=True):
    detail: str
    errno: str
    path: str | None = None


class Tree(NamedTuple):
    """All that the agent sees of the workspace, at one moment."""

    origin: str
    stamp: str
    agent: Agent
    entries: dict[bytes, Listed]


class Remote:
    """The workspace's side of a sync."""

    def __init__(self, url: str, workspace: str, token: str) -> None:
        address = parse_address(url, "That is no server's address. Write it like https://files.example.com.")
        if not is_plain(token):
            raise CairnError(errno.EINVAL, "That is not a token. Give what mountctl agent token NAME prints.")
        self.url, self._root = url.strip(), f"/v1/{quote(os.fsencode(workspace), safe='')}/"
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._transport = Transport(
            address, self._explain, connections=2, connect_seconds=10, read_seconds=120
        )

    def tree(self, last: Tree | None) -> Tree:
        answer = self._call(_Answer, "GET", f"tree?since={quote(last.stamp)}" if last else "tree")
        if answer.entries is None and last:
            return last._replace(agent=answer.agent)
        entries = {os.fsencode(entry.path): entry for entry in answer.entries or ()}
        if answer.entries is None or any(
            not path or normal_path(path) != path or (path + b"/").startswith(CONTROL + b"/")
            for path in entries
        ):
            raise self._unexpected(200)
        return Tree(answer.origin, answer.stamp, answer.agent, entries)

    def status(self) -> bytes:
        with self._exchange("GET", _file(CONTROL + b"/status")) as response:
            return response.read()

    def download(self, path: bytes, into: IO[bytes]) -> str:
        """Returns the version."""
        with self._exchange("GET", _file(path), {"Sec-Purpose": "prefetch"}) as response:
            for chunk in response.stream(CHUNK):
                into.write(chunk)
            if "etag" not in response.headers:
                raise RacedError
            return response.headers["etag"].removeprefix("W/").strip('"')

    def create(self, path: bytes, body: IO[bytes]) -> Saved:
        return self._call(Saved, "PUT", _file(path), _OWN_COPY | {"If-None-Match": "*"}, body)

    def replace(self, path: bytes, body: IO[bytes], fetched: list[str], *, is_stale: bool) -> Saved:
        """Unless it `is_stale`, the file must still be the last of the versions that were fetched."""
        tags = [f'"{version}"' for version in fetched]
        headers = {"Cairn-Fetched": ", ".join(tags)} | ({} if is_stale else {"If-Match": tags[-1]})
        return self._call(Saved, "PUT", _file(path), _OWN_COPY | headers, body)

    def append(self, path: bytes, body: IO[bytes]) -> Saved:
        return self._call(Saved, "POST", _file(path), _OWN_COPY, body)

    def remove(self, path: bytes, version: str | None) -> Saved:
        return self._call(Saved, "DELETE", _file(path), {"If-Match": f'"{version}"'} if version else None)

    def make_folder(self, path: bytes) -> Saved:
        return self._post("folders", path)

    def make_link(self, path: bytes, target: str) -> Saved:
        return self._post("symlinks", path, target=target)

    def move(self, path: bytes, to: bytes) -> Saved:
        return self._post("move", path, to=os.fsdecode(to))

    def announce_move(self, path: bytes, to: bytes) -> None:
        with self._exchange("POST", "announced-moves", *_json_body(path, to=os.fsdecode(to))) as response:
            response.read()

    def set_executable(self, path: bytes, executable: bool) -> Saved:
        return self._post("executable", path, executable=executable)

    def saves(self) -> Iterator[None]:
        """Yields on connecting and after each save, until the server ends the stream."""
        with self._exchange("GET", "events") as response:
            while chunk := response.read1(CHUNK):
                if chunk.strip(b":\n"):
                    yield

    def _post(self, route: str, path: bytes, **fields: object) -> Saved:
        return self._call(Saved, "POST", route, *_json_body(path, **fields))

    def _call(
        self, shape: type[T], verb: str, target: str, headers: _Headers = None, body: _Body = None
    ) -> T:
        with self._exchange(verb, target, headers, body) as response:
            return self._decoded(response, shape)

    @contextmanager
    def _exchange(
        self, verb: str, target: str, headers: _Headers = None, body: _Body = None
    ) -> Iterator[Response]:
        """A file is sent from where it stands."""
        headers = self._authorization | (headers or {})
        if not isinstance(body, bytes | None):
            headers["Content-Length"] = str(os.fstat(body.fileno()).st_size - body.tell())
        with self._transport.request(verb, self._root + target, headers, body) as response:
            if response.status >= 300:
                raise self._refusal(verb, target, response)
            yield response

    def _explain(self, failure: Failure) -> CairnError:
        if failure.tls and "EOF" not in failure.tls:
            return CairnError(
                errno.EPROTO,
                f"TLS with {self.url} failed: {failure.tls}. For your own certificate, set SSL_CERT_FILE.",
            )
        return OutageError(
            f"{self.url} does not answer. Check the address, and that mountctl serve runs there."
        )

    def _refusal(self, verb: str, target: str, response: Response) -> Exception:
        status = response.status
        if status in _OUTAGES:
            return OutageError(f"{self.url} cannot serve now (status {status}). See the server's log.")
        if status == 413 and "json" not in response.headers.get("content-type", ""):
            return RefusedError(errno.EFBIG, "it is too large for the server's proxy.")
        problem = self._decoded(response, _Problem)
        code, detail = getattr(errno, problem.errno, errno.EIO), printable(problem.detail.partition("\n")[0])
        if status == 403 and code == errno.EACCES and target.startswith("tree"):
            # A git repository in the view has yet to be scanned.
            return OutageError(detail)
        if status == 401 or target.startswith(("tree", "events")):
            return CairnError(errno.EACCES if status == 401 else errno.EINVAL, detail)
        if status == 412 or (status == 404 and verb in ("GET", "DELETE")):
            return RacedError()
        path = os.fsencode(problem.path) if problem.path else None
        return RefusedError(code, detail, path, is_passing=status in _PASSING or code == errno.EAGAIN)

    def _decoded(self, response: Response, shape: type[T]) -> T:
        try:
            # The standard library's decoder can read the stray bytes of a name.
            return msgspec.convert(json.loads(response.read()), shape)
        except (ValueError, msgspec.ValidationError):
            raise self._unexpected(response.status) from None

    def _unexpected(self, status: int) -> CairnError:
        return CairnError(
            errno.EPROTO, f"{self.url} does not answer as mountctl serve does (status {status}). Check --url."
        )


def _file(path: bytes) -> str:
    return f"files{quote(path)}"


def _json_body(path: bytes, **fields: object) -> tuple[dict[str, str], bytes]:
    return {"Content-Type": "application/json"}, json.dumps({"path": os.fsdecode(path), **fields}).encode()
