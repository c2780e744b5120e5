"""The OpenAPI document, made from the same signatures that check requests."""

import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from vfs.client.shapes import Changed, Listing, Run
from vfs.server.http import events, problems
from vfs.server.http.signatures import signature_of
from vfs.server.rest import files, tus
from vfs.server.rest.calls import CALLS, ROOT

Json = dict[str, Any]

_TEXT: Json = {"type": "string"}
_BYTES: Json = {"schema": {"type": "string", "format": "binary"}}
_IN_PATH = re.compile(r"\{(\w+)(?::path)?\}")
_SEGMENTS = {
    "workspace": "The token's workspace. The default is main.",
    "path": "A path from the workspace's root. Its slashes need no escaping.",
}
_HEADERS = {
    "Range": "One range, like bytes=0-99.",
    "If-Range": "Give the range only if the file has this ETag.",
    "If-Match": "Refuse with 412 unless the file has this ETag.",
    "If-None-Match": "For a read, an ETag that the client has. For a save, * refuses to replace a file.",
    "Cairn-Base": "The ETag that the body was made from. What others have saved since is merged in.",
    "Cairn-Fetched": "The ETags that a copy has had, perhaps unread. The last is the base.",
    "Cairn-Keep-Refused": "With no, a refusal leaves no NAME.rejected. For a client that has its own copy.",
    "Last-Event-ID": "The commit to go on from.",
    "Idempotency-Key": "A repeat with the same key gives the same run.",
    "Tus-Resumable": tus.VERSION,
    "Upload-Length": "The file's size.",
    "Upload-Metadata": "`path` or `filename`, and optionally `message`, each with its value in base64.",
    "Upload-Offset": "How many bytes the server has.",
    "Upload-Checksum": f"One of {', '.join(tus.CHECKSUMS)}, and the body's digest in base64.",
}


class _Document:
    def __init__(self) -> None:
        self.paths: Json = {}
        self.schemas: Json = {}

    def schema(self, shape: Any) -> Json:
        (schema,), named = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
        self.schemas |= named
        return schema

    def json(self, shape: Any) -> Json:
        return {"application/json": {"schema": self.schema(shape)}}

    def add(
        self,
        verb: str,
        path: str,
        name: str,
        about: Callable[..., Any] | str,
        responses: dict[int, Json | None],
        headers: str = "",
        body: Json | None = None,
    ) -> Json:
        """A function's parameters are in the path, or else in the query or, with `body={}`, in JSON."""
        in_path = _IN_PATH.findall(path)
        schema = {} if isinstance(about, str) else signature_of(about).schema()
        known = schema.get("properties", {})
        parameters = [
            {"name": one, "in": "path", "required": True, "schema": known.get(one, _TEXT)}
            | ({"description": _SEGMENTS[one]} if one in _SEGMENTS else {})
            for one in in_path
        ]
        rest = {one: shape for one, shape in known.items() if one not in in_path}
        required = [one for one in schema.get("required", ()) if one in rest]
        if body == {}:
            own = schema | {"properties": rest, "required": required}
            body = {"application/json": {"schema": own}} if rest else None
        else:
            parameters += (
                {"name": one, "in": "query", "required": one in required, "schema": shape}
                for one, shape in rest.items()
            )
        parameters += (
            {"name": one, "in": "header", "description": _HEADERS[one], "schema": _TEXT}
            for one in headers.split()
        )
        refusal = {
            "description": "A refusal.",
            "content": {problems.MEDIA_TYPE: {"schema": self.schema(problems.Problem)}},
        }
        operation = {
            "operationId": name,
            "tags": [path.removeprefix(ROOT).split("/")[1]],
            "description": about if isinstance(about, str) else signature_of(about).description,
            "parameters": parameters,
            "responses": {
                str(status): {"description": "Proposed or started." if status == 202 else "Done."}
                | ({"content": content} if content else {})
                for status, content in responses.items()
            }
            | {"default": refusal},
        } | ({"requestBody": {"content": body, "required": bool(required)}} if body else {})
        self.paths.setdefault(_IN_PATH.sub(r"{\1}", path), {})[verb.lower()] = operation
        return operation


def _add_files(document: _Document) -> None:
    path, raw = ROOT + "/files/{path}", {"application/octet-stream": _BYTES}
    shown: dict[int, Json | None] = {200: {"*/*": {}}, 206: {"*/*": {}}, 304: None}
    changed: dict[int, Json | None] = dict.fromkeys((200, 201, 202), document.json(Changed))
    reading = "Range If-Range If-Match If-None-Match"
    saving = "If-Match If-None-Match Cairn-Base Cairn-Fetched Cairn-Keep-Refused"
    document.schema(Listing)
    for at, name in ((path, "read"), (ROOT + "/documents/{id}", "read_by_id")):
        operation = document.add("GET", at, name, files.getting, shown, reading)
        operation["description"] += " A folder gives a Listing. What is in a public folder needs no token."
        operation["security"] = [{"token": []}, {}]
    document.add("PUT", path, "write", files.putting, changed, saving, raw)
    document.add("POST", path, "append", files.appending, changed, "Cairn-Keep-Refused", raw)
    document.add("DELETE", path, "remove", files.removing, changed, "If-Match")
    link = document.add(
        "GET", "/s/{workspace}/{link}/{path}", "read_link", "Read by a signed link.", shown, reading
    )
    link["security"] = []


def _add_uploads(document: _Document) -> None:
    every, one, part = ROOT + "/uploads", ROOT + "/uploads/{id}", {tus.MEDIA_TYPE: _BYTES}
    document.add("OPTIONS", every, "upload_options", "Show the TUS extensions.", {204: None})["security"] = []
    headers = "Tus-Resumable Upload-Length Upload-Metadata If-Match If-None-Match Cairn-Base"
    document.add("POST", every, "begin_upload", "Begin a resumable upload (TUS).", {201: None}, headers)
    document.add(
        "HEAD", one, "upload_offset", "Ask how far an upload has come.", {200: None}, "Tus-Resumable"
    )
    headers = "Tus-Resumable Upload-Offset Upload-Checksum"
    document.add(
        "PATCH", one, "upload", "Send more bytes. The last make one commit.", {204: None}, headers, part
    )
    document.add("DELETE", one, "end_upload", "Give an upload up.", {204: None}, "Tus-Resumable")


@cache
def document() -> Json:
    made = _Document()
    _add_files(made)
    for call in CALLS:
        answer = {call.status: None if call.status == 204 else made.json(signature_of(call.method).returns)}
        headers, body = "If-Match" * call.takes_version, Json() if call.has_body else None
        made.add(call.verb, ROOT + call.path, call.method.__name__, call.method, answer, headers, body)
    stream: dict[int, Json | None] = {200: {"text/event-stream": {}}}
    made.add("GET", ROOT + "/events", "events", events.following, stream, "Last-Event-ID")
    about = "Start a workflow. The body is $INPUT_BODY, and each plain field of JSON or a form an input too."
    body = {"application/json": {"schema": {"type": "object"}}, "text/plain": {"schema": _TEXT}}
    made.add(
        "POST", ROOT + "/hooks/{workflow}", "hook", about, {202: made.json(Run)}, "Idempotency-Key", body
    )
    _add_uploads(made)
    return {
        "openapi": "3.1.0",
        "info": {"title": "cairnfs", "version": version("cairnfs")},
        "security": [{"token": []}],
        "paths": made.paths,
        "components": {
            "schemas": made.schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


async def _answer(_: Request) -> Response:
    return problems.json_response(document())


def routes() -> list[Route]:
    return [Route(path, _answer) for path in ("/openapi.json", "/v1/openapi.json")]
