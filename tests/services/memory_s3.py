"""Just enough of S3, in memory, for the keys that AWS holds and MinIO does not. It checks no signatures."""

import base64
import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote

_STORED_HEADERS = ("x-amz-server-side-encryption", "x-amz-website-redirect-location")
_EVERYONE = 'uri="http://acs.amazonaws.com/groups/global/AllUsers"'


class MemoryS3(ThreadingHTTPServer):
    """One set of keys, whatever the bucket's name."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects: dict[str, bytes] = {}
        self.requests: Counter[str] = Counter()
        self.page_size = 1000
        self.takes_conditions = True
        self.ignores_conditions = False
        # Called with each request's method and key. It may block, or return a status and a code to fail with.
        self.intercept: Callable[[str, str], tuple[int, str] | None] = lambda *_: None
        # As under KMS, where the same bytes get another tag each time.
        self.salts_tags = False
        self.uploads: Counter[str] = Counter()
        self.token_has_expired = False
        self.has_object_lock = False
        # What each object was uploaded with, of the headers that S3 gives back.
        self.headers: dict[str, dict[str, str]] = {}
        # Each object's ACL besides its owner's rights, as the headers that grant it.
        self.grants: dict[str, dict[str, str]] = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def tag(self, key: str, data: bytes) -> str:
        salt = b"%d" % self.uploads[key] if self.salts_tags else b""
        return f'"{hashlib.md5(data + salt).hexdigest()}"'

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def _digest(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data).digest()).decode()


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: MemoryS3

    def log_message(self, *_) -> None:
        pass

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        key, objects = unquote(path[1:].partition("/")[2]), self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests[self.command if key else "LIST"] += 1
        if query == "acl":
            self._answer(200, self._acl(key))
            return
        if failure := self.server.intercept(self.command, key):
            self._fail(*failure)
            return
        old, wanted, only_new = objects.get(key), self.headers["If-Match"], self.headers["If-None-Match"]
        if self.server.ignores_conditions and self.command != "GET":
            wanted = only_new = None
        needs_digest = self.command == "POST" or (self.command == "PUT" and self.server.has_object_lock)
        if self.server.token_has_expired:
            self._fail(400, "ExpiredToken")
        elif needs_digest and self.headers["Content-MD5"] != _digest(body):
            self._fail(400, "InvalidRequest")
        elif self.command == "POST":
            for doomed in re.findall("<Key>(.*?)</Key>", body.decode()):
                objects.pop(doomed, None)
            self._answer(200, b"<DeleteResult/>")
        elif not key:
            self._answer(200, self._listing(dict(parse_qsl(query))))
        elif self.command in ("PUT", "DELETE") and (wanted or only_new) and not self.server.takes_conditions:
            self._fail(501, "NotImplemented")
        elif old is None and (wanted or self.command != "PUT"):
            self._fail(404, "NoSuchKey")
        elif old is not None and (only_new or wanted not in (None, self.server.tag(key, old))):
            self._fail(412, "PreconditionFailed")
        elif self.command == "PUT":
            objects[key] = body
            self.server.uploads[key] += 1
            self.server.headers[key] = {
                name: value for name, value in self.headers.items() if name.startswith(_STORED_HEADERS)
            }
            self.server.grants[key] = (
                {"read": _EVERYONE}
                if self.headers["x-amz-acl"] == "public-read"
                else {name[12:]: who for name, who in self.headers.items() if name.startswith("x-amz-grant-")}
            )
            self._answer(200, b"", {"ETag": self.server.tag(key, body)})
        elif self.command == "DELETE":
            del objects[key]
            self._answer(204, b"")
        elif span := self.headers["Range"]:
            start, last = map(int, span.removeprefix("bytes=").split("-"))
            headers = {"ETag": self.server.tag(key, old), "Content-Range": f"bytes {start}-{last}/{len(old)}"}
            self._answer(206, old[start : last + 1], headers)
        else:
            self._answer(200, old, {"ETag": self.server.tag(key, old), **self.server.headers.get(key, {})})

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve  # noqa: N815

    def _acl(self, key: str) -> bytes:
        text = ""
        for right, grantees in ({"full-control": 'id="owner"'} | self.server.grants.get(key, {})).items():
            for kind, who in re.findall(r'(id|uri)="(.*?)"', grantees):
                text += f"<Grant><Grantee><{kind.upper()}>{who}</{kind.upper()}></Grantee>"
                text += f"<Permission>{right.upper().replace('-', '_')}</Permission></Grant>"
        text = f"<Owner><ID>owner</ID></Owner><AccessControlList>{text}</AccessControlList>"
        return f"<AccessControlPolicy>{text}</AccessControlPolicy>".encode()

    def _listing(self, options: dict[str, str]) -> bytes:
        prefix, objects = options.get("prefix", ""), self.server.objects.copy()
        entries: dict[str, bytes | None] = {}
        for key, data in objects.items():
            if key.startswith(prefix):
                part, slash, _ = key.removeprefix(prefix).partition("/")
                is_folder = slash and "delimiter" in options
                entries[prefix + part + slash if is_folder else key] = None if is_folder else data
        rest = sorted(key for key in entries if key > unquote(options.get("continuation-token", "")))
        page = rest[: min(int(options["max-keys"]), self.server.page_size)]
        text = f"<EncodingType>url</EncodingType><IsTruncated>{str(page != rest).lower()}</IsTruncated>"
        if page != rest:
            text += f"<NextContinuationToken>{quote(page[-1])}</NextContinuationToken>"
        for key in page:
            if (data := entries[key]) is None:
                text += f"<CommonPrefixes><Prefix>{quote(key)}</Prefix></CommonPrefixes>"
            else:
                text += f"<Contents><Key>{quote(key)}</Key><Size>{len(data)}</Size>"
                text += f"<ETag>{self.server.tag(key, data)}</ETag></Contents>"
        return f"<ListBucketResult>{text}</ListBucketResult>".encode()

    def _fail(self, status: int, code: str) -> None:
        self._answer(status, f"<Error><Code>{code}</Code></Error>".encode())

    def _answer(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
