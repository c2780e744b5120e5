"""Metrics and JSON logs, from a real mount, server and worker."""

import json
import os
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.served import Served
from tests.services.host import free_port
from tests.site import MOUNTCTL, soon

JSON_LOGS = {"MOUNTCTL_LOG_FORMAT": "json"}


def scrape(port):
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert "private" not in text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(port, name, **labels):
    """None if there is no such series."""
    found = [s.value for s in scrape(port) if s.name == name and labels.items() <= s.labels.items()]
    return sum(found) if found else None


def listening(pid):
    """The process's TCP sockets that listen, as the kernel writes their addresses."""
    own = {os.path.basename(os.path.realpath(link)) for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path(f"/proc/net/{name}") for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


@pytest.fixture(scope="module")
def served(site):
    port = free_port()
    with closing(Served(site, "observed", "--metrics", str(port))) as server:
        server.metrics = port
        yield server


@pytest.fixture(scope="module")
def watched(site, served):
    """A mount with metrics and JSON logs, and its port."""
    served.call("agent", "add", "watched", "read:/", "write:/private-folder")
    (served.owner / "private-folder").mkdir()
    port = free_port()
    mount = site.mount("watched", "--workspace", "observed", "--metrics", port, **JSON_LOGS)
    yield mount, port
    site.call("unmount", mount)


def test_a_mount_counts_requests_commits_and_blocks_on_loopback(site, served, watched):
    mount, port = watched
    (mount / "private-folder/private-file").write_bytes(os.urandom(1 << 20))
    with pytest.raises(PermissionError):
        (mount / "private-refused").mkdir()

    assert total(port, "cairnfs_info", role="mount", agent="watched", workspace="observed") == 1
    assert total(port, "cairnfs_fuse_requests_total", operation="create", result="ok") == 1
    assert total(port, "cairnfs_fuse_requests_total", operation="mkdir", result="EACCES") == 1
    assert total(port, "cairnfs_fuse_request_seconds_sum", operation="flush") > 0
    assert total(port, "cairnfs_database_calls_total", function="api_commit", result="ok") == 2
    assert total(port, "cairnfs_store_requests_total", operation="put", result="ok") == 1
    assert listening(site.pid(mount)) == [f"0100007F:{port:04X}"]
    assert listening(site.pid(served.owner)) == []


def test_a_mount_that_did_not_ask_loads_no_metrics():
    probe = "import sys, vfs.host.mounts.process; sys.exit('prometheus_client' in sys.modules)"
    subprocess.run([MOUNTCTL[0], "-c", probe], check=True, cwd=Path(MOUNTCTL[1]).parent)


def test_a_refusal_is_one_line_of_json_whatever_its_name(site, watched):
    mount, _ = watched
    with pytest.raises(PermissionError):
        (mount / 'two\nlines "é"').touch()
    log = next(entry["log"] for entry in site.json("status")["mounts"] if entry["path"] == str(mount))
    lines = [json.loads(line) for line in Path(log).read_text().splitlines()]
    assert {line["level"] for line in lines} == {"info"}
    wanted = {"role": "mount", "mount": str(mount), "agent": "watched", "errno": "EACCES"}
    assert wanted.items() <= lines[-1].items()
    assert lines[-1]["path"].endswith('lines "é"')


def test_a_crash_is_one_line_of_json_too():
    crash = "from vfs.host.logs import start_logging; start_logging('worker'); 1 / 0"
    done = subprocess.run(
        [MOUNTCTL[0], "-c", crash], env=JSON_LOGS, cwd=Path(MOUNTCTL[1]).parent, capture_output=True,
        check=False,
    )  # fmt: skip
    assert "ZeroDivisionError" in json.loads(done.stderr)["exception"]


def test_the_server_counts_by_route_and_never_by_path(served):
    http = served.http()
    http.put(f"{served.api}/files/private-upload", content=b"text").raise_for_status()
    http.get(f"{served.api}/files/private-missing")
    http.request("PRIVATE", f"{served.url}/private-nowhere")
    counted = {
        (sample.labels["route"], sample.labels["result"]): sample.value
        for sample in scrape(served.metrics)
        if sample.name == "cairnfs_http_requests_total"
    }
    files = "/v1/{workspace}/files/{path:path}"
    assert counted == {(f"PUT {files}", "201"): 1, (f"GET {files}", "404"): 1, ("other", "404"): 1}


def test_a_worker_counts_steps_shows_the_index_and_logs_json(site, served):
    # Another worker would take the step.
    site.stop_workers()
    port = free_port()
    command = [*MOUNTCTL, "--workspace", "observed", "worker", "--metrics", str(port)]
    with subprocess.Popen(command, env=site.environment | JSON_LOGS, stderr=subprocess.PIPE) as worker:
        try:
            lines = [worker.stderr.readline()]
            (served.owner / "private.workflow.yaml").write_text(
                "as: owner\non: {created: /*.in}\n"
                "steps:\n  private-step: {append: /private.out, text: done}\n"
            )
            (served.owner / "private.in").write_text("go")
            soon(lambda: total(port, "cairnfs_workflow_steps_total", kind="append", result="done"), 30)
            assert total(port, "cairnfs_index_lag_seconds", workspace="observed") is not None
            (served.owner / "private.workflow.yaml").unlink()
        finally:
            worker.terminate()
        lines += worker.stderr.readlines()
    said = [(line["role"], line["level"], line["message"]) for line in map(json.loads, lines)]
    assert said == [("worker", "info", "started"), ("worker", "info", "stopped")]


def test_a_taken_port_or_a_bad_setting_is_explained_and_mounts_nothing(site, served, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = site.run("mount", "owner", tmp_path / "m", "--metrics", port, check=False)
    assert f"Cannot serve metrics on 127.0.0.1, port {port} (Address already in use)" in done.stderr
    assert not (tmp_path / "m").is_mount()
    assert "give a port from 1 to 65535" in site.run("worker", "--metrics", "70000", check=False).stderr
    assert "Set it to text or json" in site.run("status", check=False, MOUNTCTL_LOG_FORMAT="xml").stderr
