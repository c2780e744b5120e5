"""mountctl serve as a process, with a workspace of its own."""

import itertools
import json
import subprocess

import httpx

from tests.services.forking import Forked
from tests.site import MOUNTCTL

_numbers = itertools.count()


def problem(response, status) -> str:
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    assert response.json()["status"] == status
    return response.json()["detail"]


class Served:
    """`owner` is the owner's mount. Its log is checked when the site closes."""

    def __init__(self, site, workspace, *options):
        self.site, self.workspace, self._options = site, workspace, options
        site.call("workspace", "add", workspace)
        self.call("index", "model", "none")
        self.owner = site.mount("owner", "--workspace", workspace, name=f"{workspace}-owner")
        self.port, self._clients = 0, []
        self.start()

    def call(self, *arguments):
        return self.site.call("--workspace", self.workspace, *arguments)

    def json(self, *arguments):
        return self.site.json("--workspace", self.workspace, *arguments)

    def start(self):
        command = [
            *MOUNTCTL,
            "--workspace",
            self.workspace,
            "--json",
            "serve",
            "--port",
            str(self.port),
            *self._options,
        ]
        with (self.site.home / f"mounts/server-{self.workspace}.log").open("a") as log:
            self.process = Forked(
                command, env=self.site.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        said = json.loads("".join(itertools.takewhile("}\n".__ne__, self.process.stdout)) + "}")
        self.url, self.port, self.sign_in = said["url"], said["port"], said["sign_in"]
        self.api = f"{self.url}/v1/{self.workspace}"

    def stop(self, *, kill=False):
        self.process.kill() if kill else self.process.terminate()
        status = self.process.wait(30)
        self.process.stdout.close()
        assert kill or status == 0

    def close(self):
        for client in self._clients:
            client.close()
        self.stop()
        self.call("unmount", self.owner)

    def agent(self, *rules):
        """A new agent's name."""
        self.call("agent", "add", name := f"agent-{next(_numbers)}", *rules)
        return name

    def token(self, agent="owner"):
        return self.call("agent", "token", agent).strip()

    def http(self, agent="owner"):
        """With no agent, it has no token."""
        headers = {"Authorization": f"Bearer {self.token(agent)}"} if agent else {}
        self._clients.append(httpx.Client(base_url=self.api, headers=headers, timeout=60, trust_env=False))
        return self._clients[-1]

    def head_of(self, verb, path, http, length, **headers) -> bytes:
        """A request's start, for a test that has the socket."""
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        given |= {
            "Host": "localhost",
            "Authorization": http.headers["authorization"],
            "Content-Length": length,
        }
        lines = [f"{verb} /v1/{self.workspace}{path} HTTP/1.1", *(f"{k}: {v}" for k, v in given.items())]
        return "\r\n".join([*lines, "", ""]).encode()

    def mount(self, agent):
        return self.site.mount(agent, "--workspace", self.workspace, name=f"{self.workspace}-{agent}")

    def folder(self):
        """A new one's name, at the root."""
        (self.owner / (name := f"test-{next(_numbers)}")).mkdir()
        return name
