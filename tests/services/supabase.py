"""A Supabase project on a loopback port: the gateway, in front of REST on a real Postgres, and Storage."""

import base64
import hmac
import json
import secrets
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.services.supabase_http import Answer, RefusalError, Request
from tests.services.supabase_rest import Rest
from tests.services.supabase_storage import Storage, StoredBucket

_MAX_URL_LENGTH = 8192


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _decoded(text):
    return json.loads(base64.urlsafe_b64decode(text + "=="))


class SupabaseMock:
    """`postgres_url` is a superuser's. As in a new project, the roles `anon`, `authenticated` and
    `service_role` get every right on tables in the exposed schemas, and row security does the rest."""

    def __init__(self, postgres_url, max_rows=1000, schemas=("public",)):
        self.jwt_secret = secrets.token_hex(20)
        self.key = self.token(role="service_role")
        self.anon_key = self.token(role="anon")
        self.secret_key = f"sb_secret_{secrets.token_hex(12)}"
        self.publishable_key = f"sb_publishable_{secrets.token_hex(12)}"
        self.rest = Rest(postgres_url, max_rows, schemas)
        self.storage = Storage()
        self.requests: list[Request] = []
        # Called with each request before it is served. It may block, or return an Answer to give instead.
        self.intercept = None
        self._server = None
        self._port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    def start(self):
        """After `stop`, it comes back at the same URL."""
        self.rest.prepare()
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._server.mock, self._server.connections = self, set()
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(2)
        self.rest.close()

    def add_bucket(self, name, *, readers=(), writers=(), size_limit=50 << 20):
        """`readers` and `writers` are roles, and stand for policies. `service_role` needs none."""
        self.storage.buckets[name] = bucket = StoredBucket({*readers, *writers}, set(writers), size_limit)
        return bucket

    def token(self, **claims):
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
        return f"{signed}.{self._signature(signed)}"

    def serve(self, request):
        self.requests.append(request)
        if self.intercept and (answer := self.intercept(request)):
            return answer
        if len(request.target) > _MAX_URL_LENGTH:
            raise RefusalError(414, message="URI too long")
        roles = dict.fromkeys((self.key, self.secret_key), "service_role")
        roles |= dict.fromkeys((self.anon_key, self.publishable_key), "anon")
        key = request.headers.get("apikey")
        if key not in roles:
            raise RefusalError(401, message="Invalid API key" if key else "No API key found in request")
        claims = self._claims(request.headers.get("Authorization"), roles[key])
        if request.path.startswith("/rest/v1/"):
            if request.path == "/rest/v1/" and roles[key] != "service_role":
                raise RefusalError(403, message="You cannot consume this service")
            if claims is None:
                raise RefusalError(401, code="PGRST301", message="The JWT is not valid")
            return self.rest.serve(request, claims)
        if request.path.startswith("/storage/v1/"):
            return self.storage.serve(request, claims)
        raise RefusalError(404, message="no Route matched with those values")

    def _signature(self, signed):
        return _encoded(hmac.digest(self.jwt_secret.encode(), signed.encode(), "sha256"))

    def _claims(self, authorization, role_of_key):
        if authorization is None:
            return {"role": role_of_key}
        signed, _, signature = authorization.removeprefix("Bearer ").rpartition(".")
        if signature != self._signature(signed):
            return None
        header, claims = map(_decoded, signed.split("."))
        return claims if header["alg"] == "HS256" and claims.get("exp", float("inf")) > time.time() else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def answer(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionError
        try:
            answer = self.server.mock.serve(Request(self.command, self.path, self.headers, body))
        except RefusalError as refusal:
            answer = Answer.of(refusal.fields, refusal.status)
        self.send_response(answer.status)
        for name, value in (*answer.headers, ("Content-Length", len(answer.body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_POST = do_PATCH = do_DELETE = answer  # noqa: N815

    def log_message(self, *arguments):
        pass
