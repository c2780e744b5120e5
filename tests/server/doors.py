"""Each way into a workspace, behind the same few verbs. A refusal is raised with the door's own sentence."""

import io
import os
import re
from contextlib import ExitStack, asynccontextmanager, contextmanager
from unittest.mock import patch
from urllib.parse import quote

import httpx2
import mcp
from anyio.from_thread import start_blocking_portal
from mcp.client.stdio import StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from tusclient.client import TusClient
from tusclient.exceptions import TusCommunicationError

import cairnfs
from tests.site import MOUNTCTL


class RefusedError(Exception):
    pass


def connect(served, agent=None, **options):
    with patch.dict(os.environ, served.site.environment, clear=True):
        return cairnfs.connect(agent, workspace=served.workspace, **options)


class Tools(ExitStack):
    """The official MCP client, for tests that are not async."""

    def __init__(self, served, agent, transport, mode="auto"):
        super().__init__()
        self._portal = self.enter_context(start_blocking_portal())
        opening = self._opened(served, agent, served.token(agent) if transport == "http" else None, mode)
        self._client = self.enter_context(self._portal.wrap_async_context_manager(opening))

    @staticmethod
    @asynccontextmanager
    async def _opened(served, agent, token, mode):
        arguments = [*MOUNTCTL[1:], "--workspace", served.workspace, "mcp", agent]
        server = StdioServerParameters(command=MOUNTCTL[0], args=arguments, env=served.site.environment)
        headers = {"Authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
            server = streamable_http_client(f"{served.url}/mcp", http_client=http) if token else server
            async with mcp.Client(server, mode=mode) as client:
                yield client

    def listed(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def content(self, tool, /, **arguments):
        result = self._portal.call(self._client.call_tool, tool, arguments)
        if result.is_error:
            raise RefusedError(result.content[0].text)
        return result.content

    def __call__(self, tool, /, **arguments):
        answer, *self.notices = (part.text for part in self.content(tool, **arguments))
        return answer


class Door(ExitStack):
    def __init__(self, served):
        super().__init__()
        self.served, self.agent = served, served.agent()
        self.open()


class MountDoor(Door):
    def open(self):
        self._root = self.served.mount(self.agent)
        self.callback(self.served.call, "unmount", self._root)

    @contextmanager
    def _at(self, path):
        try:
            yield self._root / path[1:]
        except FileNotFoundError:
            raise RefusedError(f"There is no {path}.") from None
        except OSError:
            entries = re.split(r"(?m)^(?=\d{4}-)", (self._root / ".vfs/errors").read_text())
            raise RefusedError(entries[-1]) from None

    def read(self, path):
        with self._at(path) as file:
            return file.read_text()

    def names(self, path):
        with self._at(path) as folder:
            return sorted(os.listdir(folder))

    def write(self, path, text):
        with self._at(path) as file:
            file.write_text(text)

    def append(self, path, text):
        with self._at(path) as file, file.open("a") as opened:
            opened.write(text)

    def remove(self, path):
        with self._at(path) as file:
            file.unlink()

    def move(self, path, to):
        with self._at(path) as file:
            file.rename(self._root / to[1:])

    def lock(self, path, verb="lock"):
        with self._at("/.vfs/ctl") as ctl:
            ctl.write_text(f"{verb} {path}\n")

    def unlock(self, path):
        self.lock(path, "unlock")


class PythonDoor(Door):
    def open(self):
        self._client = self.enter_context(connect(self.served, self.agent))

    def __getattr__(self, verb):
        def call(*arguments):
            try:
                return getattr(self._client, verb)(*arguments)
            except cairnfs.CairnError as error:
                raise RefusedError(error.message) from None

        return call

    def read(self, path):
        return self.read_text(path)

    def names(self, path):
        return sorted(entry.name for entry in self.entries(path))


class RestDoor(Door):
    """Like any client of a stateless API, it keeps the ETags that it was given."""

    def open(self):
        self._http, self._read = self.served.http(self.agent), {}

    def _call(self, verb, url, **options):
        response = self._http.request(verb, url, **options)
        if response.is_error:
            raise RefusedError(response.json()["detail"])
        return response

    def _base(self, path):
        return {"Cairn-Base": self._read.pop(path)} if path in self._read else {}

    def read(self, path):
        response = self._call("GET", f"/files{quote(path)}")
        self._read[path] = response.headers["etag"]
        return response.text

    def names(self, path):
        return sorted(entry["name"] for entry in self._call("GET", f"/files{quote(path)}").json()["entries"])

    def write(self, path, text):
        self._call("PUT", f"/files{quote(path)}", content=text, headers=self._base(path))

    def append(self, path, text):
        self._call("POST", f"/files{quote(path)}", content=text)

    def remove(self, path):
        self._call("DELETE", f"/files{quote(path)}")

    def move(self, path, to):
        self._call("POST", "/move", json={"path": path, "to": to})

    def lock(self, path):
        self._call("PUT", f"/locks{quote(path)}")

    def unlock(self, path):
        self._call("DELETE", f"/locks{quote(path)}")


class UploadDoor(RestDoor):
    def write(self, path, text):
        headers = {"Authorization": self._http.headers["authorization"]} | self._base(path)
        client = TusClient(f"{self.served.api}/uploads", headers)
        try:
            client.uploader(
                file_stream=io.BytesIO(text.encode()), chunk_size=16, metadata={"path": path}
            ).upload()
        except TusCommunicationError as error:
            raise RefusedError(error.response_content.decode()) from None


class McpDoor(Door):
    transport = "stdio"

    def open(self):
        self._tools = self.enter_context(Tools(self.served, self.agent, self.transport))

    def read(self, path):
        return self._tools("read", path=path)

    def names(self, path):
        return sorted(re.findall(r"(?m)^([^/\n]+?)(?:/|  [\d,]+ bytes)$", self._tools("list", path=path)))

    def write(self, path, text):
        self._tools("write", path=path, content=text)

    def append(self, path, text):
        self._tools("write", path=path, content=text, mode="append")

    def remove(self, path):
        self._tools("remove", path=path)

    def move(self, path, to):
        self._tools("move", path=path, to=to)

    def lock(self, path):
        self._tools("lock", path=path)

    def unlock(self, path):
        self._tools("lock", path=path, action="unlock")


class McpOverHttpDoor(McpDoor):
    transport = "http"


DOORS = {
    "mount": MountDoor,
    "python": PythonDoor,
    "rest": RestDoor,
    "tus": UploadDoor,
    "mcp": McpDoor,
    "mcp-http": McpOverHttpDoor,
}
