"""mountctl run: what is inside, and that the command behaves as it would outside."""

import fcntl
import http.server
import json
import os
import re
import select
import signal
import socket
import ssl
import struct
import subprocess
import sys
import termios
import threading
from pathlib import Path

import pytest
import trio
from trio._core._thread_cache import IDLE_TIMEOUT

from backends import CairnError
from backends.system.sandbox import Limits, run_sandboxed
from tests.site import MOUNTCTL, soon
from vfs.host.mounts.mount_points import our_mounts
from vfs.host.sandbox.layout import chosen_variables

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.fixture(scope="module")
def coder_token(site):
    site.call("agent", "add", "coder")
    return site.call("agent", "token", "coder").strip()


@pytest.fixture
def run(site, here, coder_token):
    site.call("agent", "set", "coder", f"write:{here}", f"propose:{here}/asked", f"read:{here}/fixed")

    def run(script, *options, **more):
        return site.run("run", "coder", *options, "--", "bash", "-c", f"cd .{here}; {script}", **more)

    return run


def start(site, script, **streams):
    command = [*MOUNTCTL, "run", "coder", "--", "bash", "-c", script]
    return subprocess.Popen(command, env=site.environment, cwd="/", **streams)


def sandbox_mounts():
    """Not those that the host's own user may have for an agent of that name."""
    temporary = [(path, one) for path, one in our_mounts().items() if path.name.startswith("cairnfs-txn-")]
    return [folder for folder, mounted in temporary if mounted.source == "coder@main"]


def test_it_passes_on_the_streams_and_status_and_says_how_to_undo(site, run, planner, here):
    (planner / "fixed").write_text("as it was\n")
    script = "cat > new; echo x > fixed; echo maybe > asked; pwd; sleep 999 & exit 7"
    done = run(script, "-m", "Try it", stdin="typed\n", check=False)
    assert (done.returncode, done.stdout) == (7, f"/workspace{here}\n")
    assert (planner / "new").read_text() == "typed\n"
    assert site.json("log", f"{here}/new")[0]["message"] == "Try it"
    assert f"made 1 change:\n  create {here}/new\n" in done.stderr
    assert re.search(f"Refused: .*{here}/fixed", done.stderr)
    assert "+maybe" in site.call(*re.search(r"mountctl (request show \d+)", done.stderr)[1].split())
    site.call(*re.search("Undo it: mountctl (.*)", done.stderr)[1].split())
    assert os.listdir(planner) == ["fixed"]
    assert not sandbox_mounts()


def test_nothing_of_the_host_is_inside(site, run, planner_root, coder_token, tmp_path):
    (own := tmp_path / "user").mkdir()
    (own / "diary").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        probes = {
            "variables": "cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n'",
            "descriptors": "find /proc/[0-9]*/fd -mindepth 1 ! -name '[012]' -printf '%l\\n' 2>/dev/null",
            "sockets": "find / \\( -path /usr -o -path /proc \\) -prune -o -type s -print",
            "abstract sockets": "tail -n +2 /proc/net/unix",
            "paths": f"ls -d {own} {site.home} {planner_root} /root /run /dev/fuse /etc/shadow ~/*",
            "mounts": "awk '$3 ~ /^fuse.cairnfs/ {print $2}' /proc/mounts",
            "network": f"(: > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}) && echo reached",
            "interfaces": "awk -F: 'NR > 2 {print $1}' /proc/net/dev",
            "writable": "for d in / /usr /etc /dev; do touch $d/x && echo $d; done",
            "powers": "grep CapEff /proc/self/status",
        }
        script = "; ".join(f"echo @@; {probe}" for probe in probes.values())
        done = run(
            script, MOUNTCTL_TOKEN=coder_token, HOME=str(own), XDG_CACHE_HOME=str(Path.home() / ".cache")
        )
    found = dict(zip(probes, map(str.strip, done.stdout.split("@@\n")[1:]), strict=True))
    variables = found.pop("variables")
    assert "HOME=/home/agent" in variables
    for secret in (coder_token, site.environment["AWS_SECRET_ACCESS_KEY"], "MOUNTCTL_", "AWS_"):
        assert secret not in variables
    assert all(
        line.startswith(("/proc", "/dev/null", "pipe:", "anon_inode:", "/workspace"))
        for line in found.pop("descriptors").splitlines()
    )
    assert found == dict.fromkeys(found, "") | {
        "mounts": "/workspace",
        "interfaces": "lo",
        "powers": f"CapEff:\t{0:016}",
    }


def test_a_bind_leaves_out_what_is_private_beneath_it(site, run, planner_root, tmp_path):
    (tmp_path / ".pgpass").write_text("*:*:*:*:hunter2\n")
    (tmp_path / "notes").write_text("shared\n")
    script = f"cd {tmp_path}; cat notes .pgpass; find /opt/site/home /opt/site/planner -mindepth 1; touch x"
    done = run(
        script,
        "--ro-bind",
        tmp_path,
        "--ro-bind",
        f"{site.folder}:/opt/site",
        check=False,
        PGPASSFILE=str(tmp_path / ".pgpass"),
    )
    assert done.stdout == "shared\n"
    assert "Read-only file system" in done.stderr
    assert "find:" not in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ro-bind", "{site}/planner/x"], "is a mount or a folder of cairnfs"),
        (["--ro-bind", "{site}/home"], "is a mount or a folder of cairnfs"),
        (["--ro-bind", "/no/such"], "there is no '/no/such'"),
        (["--ro-bind", "/usr:/workspace/x"], "needs /workspace/x for itself"),
        (["--ro-bind", "/bin/sh:/usr/local/bin/no-such"], "since /usr is read-only"),
        (["--ro-bind", "/usr:/opt/a", "--ro-bind", "/bin/sh:/opt/a/no-such"], "since /opt/a is read-only"),
        (["--home", "{site}"], "a folder of its own"),
        (["--env", "MOUNTCTL_TOKEN=x"], "out of its view"),
        (["--env", "NOT_SET_ANYWHERE"], "is not set"),
        (["--env", "=x"], "write NAME=VALUE"),
        (["--allow-host", "https://me:hunter2@example.com/"], "--allow-host: a URL is not HOST or HOST:PORT"),
        (["--memory", "lots"], "--memory: 'lots' is not a size"),
        (["--memory", "512"], "--memory is at least 16.0 MiB"),
        (["--tmp-size", "0"], "--tmp-size is at least"),
    ],
)
def test_options_that_cannot_be_met_are_refused(site, planner_root, options, message):
    with pytest.raises(CairnError, match=message):
        site.call("run", "coder", *(option.format(site=site.folder) for option in options), "--", "true")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_reads_however_it_was_saved(tmp_path, encoding):
    text = "# keys\r\nexport A=1\r\n\r\nB = 'two words' \r\nC=\"x\r\ny\"\r\nD=$A\r\n"
    (file := tmp_path / "env").write_bytes(text.encode(encoding))
    found = chosen_variables([str(file)], ["A=é=1"])
    assert [found[name] for name in "ABCD"] == ["é=1", "two words", "x\ny", "$A"]
    file.write_bytes(f"{text}\r\nsk secret value\r\n".encode(encoding))
    with pytest.raises(CairnError, match=r"env, line 9: write NAME=VALUE, or NAME to pass on your own\.$"):
        chosen_variables([str(file)], [])


def test_it_runs_on_a_python_without_memfd_create(site, run, planner, here):
    """As conda's are."""
    program = "import os; vars(os).pop('memfd_create', None); from vfs.cli.main import main; main()"
    for arguments in (
        ["run", "coder", "--", "sh", "-c", f"echo otter > .{here}/seen"],
        ["grep", "-q", "otter", f"{here}"],
    ):
        subprocess.run([sys.executable, "-c", program, *arguments], env=site.environment, check=True)
    assert (planner / "seen").read_text() == "otter\n"


def test_a_branch_is_a_draft_that_later_runs_go_on_with(site, run, planner, here):
    run("echo one > draft", "--branch", "try")
    done = run("echo two >> draft", "--branch", "try")
    assert f"Branch try holds 1 change:\n  create {here}/draft" in done.stderr
    assert not os.listdir(planner)
    site.call(*re.search("Merge: +mountctl (.*)", done.stderr)[1].split())
    assert (planner / "draft").read_text() == "one\ntwo\n"
    site.call("branch", "remove", "try")


def test_signals_reach_the_command_which_can_still_save(site, run, planner, here):
    script = f"trap 'echo one' USR1; trap 'echo bye > .{here}/last; exit 9' TERM"
    script += "; echo ready; while :; do sleep 0.05; done"
    with start(site, script, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == b"one\n"
        process.terminate()
        assert process.wait(20) == 9
    assert (planner / "last").read_text() == "bye\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_nothing_is_left_however_it_ends(site, run, number, status):
    with start(site, "sleep 999 & echo ready; sleep 999", stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        [folder] = sandbox_mounts()
        process.send_signal(number)
        assert process.wait(20) == status
        # The pipe ends when the last process that has it does.
        assert process.stdout.read() == b""
    soon(lambda: not sandbox_mounts() and not folder.exists())


@pytest.mark.parametrize("failure", ["kill -9 $PPID", "echo no such module >&2; exit 1"])
def test_a_command_whose_network_is_not_set_up_does_not_start(site, run, tmp_path, failure):
    (tmp_path / "nft").write_text(f"#!/bin/sh\n{failure}\n")
    (tmp_path / "nft").chmod(0o755)
    command = ["run", "coder", "--allow-host", "localhost:9", "--", "echo", "started"]
    done = site.run(*command, check=False, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.stdout == ""
    assert done.returncode == -9 or "network could not be set up (no such module)" in done.stderr
    soon(lambda: not sandbox_mounts())


def test_a_quiet_command_outlives_the_threads_that_trio_lets_go(run):
    assert run(f"sleep {IDLE_TIMEOUT + 1}; echo alive").stdout == "alive\n"


def test_a_workflows_command_does_too(monkeypatch):
    monkeypatch.setattr("trio._core._thread_cache.IDLE_TIMEOUT", 0.01)
    limits = Limits(seconds=30, memory=1 << 30, output=1 << 20)
    assert trio.run(run_sandboxed, "sleep 0.5; echo alive", {}, limits) == (b"alive\n", b"", None)


def test_it_has_a_terminal_with_job_control_and_gives_ours_back(site, run):
    ours, its = os.openpty()
    modes, seen = termios.tcgetattr(its), bytearray()

    def resize(rows):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, 100, 0, 0))

    def expect(typed, text):
        os.write(ours, typed)
        while text not in seen:
            assert select.select([ours], [], [], 20)[0], seen
            seen.extend(os.read(ours, 4096))
        del seen[: seen.index(text) + len(text)]

    resize(31)
    command = ["setsid", "-c", *MOUNTCTL, "run", "coder", "--env", "PS1=ask ", "--", "bash", "--norc"]
    with subprocess.Popen(command, env=site.environment, stdin=its, stdout=its, stderr=its) as process:
        try:
            expect(b"", b"ask ")
            expect(b"stty size < /dev/tty\r", b"31 100")
            # Before each prompt, readline reads the size and writes it back, which would undo a change.
            expect(b"", b"ask ")
            resize(45)
            expect(b"until stty size | grep 45; do :; done\r", b"45 100")
            expect(b"sh -c 'echo sl\"\"eeping; exec sleep 999'\r", b"sleeping")
            expect(b"\x03", b"ask ")
            expect(b"exit\r", b"made no changes.\r\n")
            assert process.wait(20) == 130
        finally:
            process.kill()
    assert termios.tcgetattr(its) == modes
    os.close(ours)
    os.close(its)


AGENT = """#!/usr/bin/env python3
import os, pathlib, sys, urllib.request
asking = urllib.request.Request(sys.argv[1], headers={"Authorization": os.environ["API_KEY"]})
pathlib.Path("answer").write_bytes(urllib.request.urlopen(asking).read())
with open(pathlib.Path.home() / "sessions", "a") as sessions:
    sessions.write("one\\n")
"""


class Answering(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers["Authorization"].encode())


def test_a_program_under_home_uses_its_key_over_https_and_keeps_its_state(run, planner, tmp_path):
    local, home = tmp_path / "user/.local", tmp_path / "state"
    for folder in ("bin", "share"):
        (local / folder).mkdir(parents=True)
    (local / "share/agent-1.0").write_text(AGENT)
    (local / "share/agent-1.0").chmod(0o755)
    (local / "bin/agent").symlink_to(local / "share/agent-1.0")
    certificate, key = local / "share/ca.pem", tmp_path / "key.pem"
    making = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tmp_path / "env").write_text(f"SSL_CERT_FILE={certificate}\n")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.HTTPServer(("127.0.0.1", 0), Answering) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = [
            "--allow-host",
            f"localhost:{server.server_port}",
            "--ro-bind",
            local,
            "--env",
            "API_KEY",
            "--env-file",
            tmp_path / "env",
            "--home",
            home,
        ]
        script = (
            f"agent https://localhost:{server.server_port}/ && test -s /etc/ssl/certs/ca-certificates.crt"
        )
        for secret in ("first", "second"):
            run(script, *options, API_KEY=secret, PATH=f"{local}/bin:{os.environ['PATH']}")
        server.shutdown()
    assert {file.name: file.read_text() for file in planner.iterdir()} == {"answer": "second"}
    assert (home / "sessions").read_text() == "one\none\n"


def test_names_variables_and_output_are_utf8_in_an_ascii_locale(run, planner, tmp_path):
    (tmp_path / "Zoë.env").write_text("NAME=Zoë\r\n", "utf-16")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    script = 'echo "$NAME" é > "$NAME"; printenv PYTHONUTF8 || cat Zoë'
    assert run(script, "--env-file", tmp_path / "Zoë.env", **locale).stdout == "Zoë é\n"
    assert os.listdir(planner) == ["Zoë"]


def test_the_hook_tells_only_what_is_new_in_the_status(run, here):
    hook = "sh /opt/status-hook.sh 2>&1; echo @$?"
    script = f"({hook}) > /dev/null; {hook}; echo x > asked; {hook}; echo y > plain; {hook}"
    done = run(script, "--ro-bind", f"{EXAMPLES}/status-hook.sh:/opt/status-hook.sh")
    assert re.fullmatch(
        rf"@0\n.*\.vfs/status.*\nproposed .*\n  {here}/asked: open; see .*\n@2\n@0\n", done.stdout
    )
    [entry] = json.loads((EXAMPLES / "claude-settings.json").read_text())["hooks"]["PostToolUse"]
    assert entry["hooks"][0]["command"].endswith("/status-hook.sh")
