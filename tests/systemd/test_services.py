"""The installed units' own commands, against a notification socket."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
import trio

from tests.services.host import free_port
from tests.site import Site, shell, soon
from tests.systemd.conftest import ROOT, proxy_to
from tests.systemd.manager import Service
from vfs.host.mounts import mount_points
from vfs.host.supervisor import Supervisor

# mountctl, in which SIGUSR1 does FAULT and leaves the rest of the process running.
FAULTY = """
import importlib, signal, time, trio
from vfs.cli import main
async def never(*_, **__):
    await trio.sleep_forever()
signal.signal(signal.SIGUSR1, lambda *_: FAULT)
main()
"""


def faulty(fault):
    return [sys.executable, "-c", FAULTY.replace("FAULT", fault)]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """An embedded installation, which only its unit has ever started."""
    with closing(Site(tmp_path_factory.mktemp("units"), PYTHONPATH=str(ROOT))) as site:
        site.call("systemd", "install", "--dir", site.folder / "units", "--mounts", site.folder / '50% "$of"')
        with closing(Service(site.folder / "units/cairnfs-database.service")) as database:
            database.await_ready()
            site.call("index", "model", "none")
            site.call("agent", "add", "night-shift", "write:/")
            yield site
            site.call("fsck")
            database.stop()
            assert not site.embedded.running()


@pytest.fixture
def folder(own):
    yield (path := own.folder / '50% "$of"/night-shift/workspace')
    if mount_points.is_ours(path):
        mount_points.detach(path, lazily=True)


@pytest.fixture
def start(own, folder):
    def start_unit(name, **options):
        template, at, instance = name.partition("@")
        unit = own.folder / f"units/cairnfs-{template}{at}.service"
        return services.enter_context(closing(Service(unit, instance, **options)))

    with ExitStack() as services:
        yield start_unit


def test_a_mount_is_fed_through_an_outage_and_commits_what_is_open_when_stopped(own, start, folder, tmp_path):
    proxy, url = proxy_to(own)
    with closing(proxy):
        mount = start("mount@night-shift", MOUNTCTL_DATABASE=url, MOUNT_OPTIONS="--no-guide --lease 30")
        mount.await_ready()
        assert os.listdir(folder) == []
        proxy.hang()
        with subprocess.Popen(["mkdir", folder / "made"]) as waiting:
            soon(lambda: proxy.hits["hang"])
            assert mount.is_fed()
            assert waiting.poll() is None
            proxy.heal()
        assert waiting.returncode == 0

        hold = (
            "import sys; f = open(sys.argv[1], 'w'); f.write('kept'); f.flush(); print(flush=True); input()"
        )
        with subprocess.Popen(
            [sys.executable, "-c", hold, folder / "made/open"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as writer:
            writer.stdout.readline()
            mount.stop()
            writer.kill()
    assert not mount_points.is_ours(folder)
    own.call("export", "/made", tmp_path / "out")
    assert (tmp_path / "out/open").read_text() == "kept"


def test_a_mount_that_takes_no_requests_is_not_fed_and_a_restart_clears_it(own, start, folder):
    jam = "setattr(importlib.import_module('vfs.fuse.request_loop')._ReadingTurn, '__aenter__', never)"
    mount = start("mount@night-shift", program=faulty(jam), abstract=True)
    mount.await_ready()
    (folder / "before").write_text("saved")
    assert mount.is_fed()
    mount.process.send_signal(signal.SIGUSR1)
    with subprocess.Popen(["sh", "-c", 'while stat -f "$0"; do :; done >/dev/null 2>&1', folder]):
        try:
            assert mount.starves()
        finally:
            mount.process.kill()
    assert mount_points.is_dead(folder)

    (token := own.folder / "units/credentials/night-shift.token").parent.mkdir()
    token.write_text("cairn_wrong\n")
    refused = start("mount@night-shift")
    assert (refused.process.wait(30), refused.pending()) == (1, [])
    assert "Clearing the dead mount" in refused.log
    assert "token" in refused.log
    token.write_text(own.call("agent", "token", "night-shift"))
    again = start("mount@night-shift")
    again.await_ready()
    assert (folder / "before").read_text() == "saved"
    again.stop()


def test_the_server_is_fed_only_while_it_answers(start, tmp_path):
    shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=files.example "
        '-keyout "$T/key" -out "$T/certificate"',
        T=tmp_path,
    )
    port, jam = free_port(), "setattr(importlib.import_module('vfs.server.app')._Routes, '__call__', 0)"
    options = f"--port {port} --certificate {tmp_path}/certificate --key {tmp_path}/key"
    server = start("server", program=faulty(jam), SERVE_OPTIONS=options)
    server.await_ready()
    socket.create_connection(("127.0.0.1", port)).close()
    assert server.is_fed()
    assert server.log.count("\n") == 1
    server.process.send_signal(signal.SIGUSR1)
    assert server.starves()
    assert "the watchdog was not fed: /health answered 5" in server.log
    server.stop()


def test_the_worker_is_fed_only_while_its_loop_turns(start):
    worker = start("worker", program=faulty("time.sleep(1.5)"))
    worker.await_ready()
    assert worker.is_fed()
    worker.process.send_signal(signal.SIGUSR1)
    assert worker.starves()
    assert worker.is_fed()
    worker.stop()


def test_gc_runs_once(start):
    gc = start("gc")
    assert gc.process.wait(30) == 0
    assert "main: removed" in gc.log


def test_another_processs_watchdog_is_not_fed_and_children_inherit_nothing(monkeypatch, public):
    async def prove():
        pass

    async def serve():
        Supervisor().ready(prove)
        await trio.sleep(0.05)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(address := str(public / "notify"))
        variables = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "20000", "WATCHDOG_PID": str(os.getppid())}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        trio.run(serve)
        assert listener.recv(100) == b"READY=1"
        with pytest.raises(BlockingIOError):
            listener.recv(100)
    assert not variables.keys() & os.environ.keys()
