"""doctor finds each fault, says how to fix it, and sets nothing up."""

import json
import os
import socket
from pathlib import Path
from unittest.mock import patch

import pytest

from backends import CairnError
from backends.blobs.store import open_store
from backends.postgres.schema import migrate
from backends.postgres.schema.migrate import client_version
from tests.hosted.servers import PASSWORD
from tests.site import Site
from vfs.host.doctor import checks
from vfs.host.doctor.checks import failure
from vfs.host.sandbox.network import namespace
from vfs.host.settings import load_settings


def by_check(findings):
    return {finding["check"]: finding for finding in findings}


def states(findings):
    return {finding["check"]: finding["state"] for finding in findings}


def examined(site, **variables):
    """The servers' findings, from this process."""
    with patch.dict(os.environ, site.environment | variables, clear=True):
        return by_check(finding._asdict() for finding in checks.check_servers(load_settings()))


def test_it_works_before_anything_is_set_up(tmp_path):
    findings = Site(tmp_path).json("doctor")
    fine = dict.fromkeys(("fuse", "bubblewrap", "network", "versions"), "ok")
    assert states(findings) == fine | {"database": "warning"} | (
        dict.fromkeys(("connection", "round trip", "extensions", "access", "key", "store"), "skipped")
    )
    assert "mountctl up" in by_check(findings)["database"]["fix"]
    assert os.listdir(tmp_path) == []
    assert "cairnfs-doctor" not in Path("/proc/self/mounts").read_text()


def test_it_names_every_package_that_a_sandboxs_network_lacks(tmp_path, monkeypatch):
    (tmp_path / "nsenter").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(namespace, "SYSTEM_PATH", str(tmp_path))
    finding = checks.check_network()
    assert (finding.state, finding.fix) == ("warning", "Run sudo apt-get install iproute2 nftables.")


def test_it_works_on_a_joined_host(second, monkeypatch):
    monkeypatch.setattr(checks, "SLOW_TRIP_SECONDS", 60)
    found = by_check(second.json("doctor"))
    assert {name: finding["state"] for name, finding in found.items() if finding["state"] != "ok"} == {
        "connection": "warning"
    }
    assert (
        found["connection"]["detail"] == "TLS, through a pooler that passes no notifications, so mounts poll"
    )
    assert found["extensions"]["detail"].endswith("in the schema extensions")
    assert found["access"]["detail"] == "as remote in workspace main"


def test_a_failure_sets_the_exit_status_and_each_has_a_fix(tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name, complaint in (
        ("bwrap", "setting up uid map: Permission denied"),
        ("fusermount3", "mount failed"),
    ):
        (programs / name).write_text(f"#!/bin/sh\necho '{name}: {complaint}' >&2; exit 1\n")
        (programs / name).chmod(0o755)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://ada:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}/app"
        path = f"{programs}:{os.environ['PATH']}"
        done = Site(tmp_path).run("doctor", "--json", check=False, MOUNTCTL_DATABASE=url, PATH=path)
    assert (done.returncode, done.stderr) == (1, "mountctl: 3 checks failed: fuse, bubblewrap, database.\n")
    found = by_check(json.loads(done.stdout))
    assert "--device /dev/fuse" in found["fuse"]["fix"]
    assert "setting up uid map" in found["bubblewrap"]["detail"]
    assert found["database"]["fix"] == "Check the host and the port, and that the server is running."
    assert PASSWORD not in done.stdout


@pytest.mark.parametrize(
    ("setting", "value", "fix"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "/etc/apparmor.d/bwrap"),
        ("kernel/unprivileged_userns_clone", 0, "unprivileged_userns_clone=1"),
        ("user/max_user_namespaces", 0, "max_user_namespaces=15000"),
        ("kernel/apparmor_restrict_unprivileged_userns", 0, "seccomp"),
    ],
)
def test_the_fix_for_a_sandbox_follows_the_kernels_settings(tmp_path, monkeypatch, setting, value, fix):
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(f"{value}\n")
    monkeypatch.setattr(checks, "SYSCTL", tmp_path)
    assert fix in checks.sandbox_fix()


def test_faults_of_the_servers_are_told_apart(first, provider, monkeypatch):
    monkeypatch.setattr(checks, "SLOW_TRIP_SECONDS", 0)
    found = examined(first, MOUNTCTL_DATABASE=provider.url("postgres"))
    assert (found["database"]["state"], found["database"]["fix"]) == ("failed", "Run mountctl init.")
    assert "CREATE EXTENSION vector" in found["extensions"]["fix"]
    assert "--lag" in found["round trip"]["fix"]
    assert found["connection"] == {"check": "connection", "state": "ok", "detail": "TLS, direct", "fix": None}

    found = examined(
        first, MOUNTCTL_DATABASE=provider.url(), MOUNTCTL_TOKEN="old", AWS_SECRET_ACCESS_KEY="wrong"
    )
    assert [found[name]["state"] for name in ("database", "access", "store")] == ["ok", "failed", "failed"]
    assert found["access"]["fix"].startswith("Ask the owner for a new one")
    assert found["store"]["fix"].startswith("Set AWS_ACCESS_KEY_ID")


def test_another_version_and_a_stray_grant_are_noticed(first, provider):
    direct = {"MOUNTCTL_DATABASE": provider.url()}
    with provider.as_superuser() as connection:
        connection.execute("select cairnfs.admin_open_lease('main', null, %s)", [secret := os.urandom(32)])
        connection.execute(
            "select cairnfs.api_renew(%s, 60, 'old-host', 1, null, null, '0.0.1', 1)", [secret]
        )
        connection.execute("grant usage on schema cairnfs to anon; grant select on cairnfs.extent to anon")
        found = examined(first, **direct)
        connection.execute("select cairnfs.api_close_lease(%s)", [secret])
        assert found["versions"]["detail"].endswith("another version runs on old-host")
        assert "gives anon rights" in found["database"]["detail"]
        assert first.json("migrate")["applied"] == ["privileges"]
        assert [examined(first, **direct)[name]["state"] for name in ("database", "versions")] == ["ok", "ok"]
    with patch.object(migrate, "client_version", lambda: client_version() + 1):
        found = examined(first, **direct)["versions"]
    assert (found["state"], found["fix"]) == ("failed", "Run mountctl migrate.")


def test_a_fix_is_told_from_its_cause_whatever_the_words_in_them(tmp_path):
    (file := tmp_path / "Notes: 1. Old").touch()
    with pytest.raises(CairnError) as refused:
        open_store(str(file)).put("key", b"")
    found = failure("store", refused.value)
    assert found.detail.startswith(f"The store {file} cannot be used")
    assert found.fix == "Make it a folder that you can write to."
