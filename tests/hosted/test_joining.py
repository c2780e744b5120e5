"""A second host joins with an invitation, over TCP, and holds nothing of the owner's."""

import errno
import json
import os
import pty
import socket
import subprocess
import termios
import tomllib
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from msgspec.structs import replace

from backends.postgres.driver.connection import connect
from backends.postgres.schema.migrate import client_version
from backends.version import VERSION
from tests.actors import Cast, error_of
from tests.hosted.servers import PASSWORD, connections_of
from tests.observing import fails_with, fill
from tests.site import MOUNTCTL, soon
from vfs.host.mounts import mounting
from vfs.host.setup.invitations import parse_invitation, reachable_login
from vfs.workspace import Options


def config_of(site):
    return tomllib.loads((site.home / "config.toml").read_text())


def test_the_joined_host_holds_nothing_of_the_owners(first, second, far, provider):
    assert "private" not in os.listdir(far)
    held = [file.read_bytes() for file in second.home.rglob("*") if file.is_file()]
    for secret in (PASSWORD, second.environment["AWS_SECRET_ACCESS_KEY"], str(provider.certificate)):
        assert not any(secret.encode() in content for content in held)
    assert (second.home / "config.toml").stat().st_mode & 0o777 == 0o600
    url = config_of(second)["database"]
    assert "sslmode=verify-full" in url
    with connect(url) as connection:
        for query in (
            "select from cairnfs.installation",
            "select cairnfs.admin_open_lease('main', null, '')",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(query)
    for command, words in (
        (["mount", "owner", second.folder / "owner"], "cannot act as owner"),
        (["agent", "add", "another"], "Only the workspace's owner"),
        (["agent", "invite", "remote"], "Invite from the owner's host"),
        *(([name], "Run it on the owner's host") for name in ("init", "migrate", "fsck", "sql")),
    ):
        with fails_with(errno.EACCES, words):
            second.call(*command)


def test_an_agents_commands_work_there(first, second, near, far):
    (far / "shared/plan.md").write_text("A plan for billing.\n")
    (far / "proposed/idea.md").write_text("An idea.\n")
    commit = second.json("log", "/shared/plan.md")[0]["commit"]
    (far / "shared/plan.md").write_text("Another.\n")
    fill(second.folder, "local/file")
    for command, shown in (
        ("status", "running"),
        (f"check {far}", "working"),
        (f"diff {commit} /shared/plan.md", "+Another."),
        ("blame /shared/plan.md", "remote"),
        (f"restore /shared/plan.md --to {commit}", ""),
        ("grep billing", "/shared/plan.md:1:"),
        ("search billing", "/shared/plan.md"),
        ("index", ""),
        ("links /shared/plan.md", ""),
        ("why /shared/plan.md", ""),
        ("lint /shared/plan.md", ""),
        ("playbooks", ""),
        ("lock /shared/plan.md", ""),
        ("locks", "/shared/plan.md"),
        ("unlock /shared/plan.md", ""),
        ("conflicts", ""),
        ("request list", "/proposed/idea.md"),
        ("branch add draft", ""),
        ("branch list", "draft"),
        ("branch remove draft", ""),
        ("source list", ""),
        ("workflow list", ""),
        ("agent show remote", "write:/shared"),
        ("agent prompt remote", "remote"),
        (f"import {second.folder}/local /shared/imported", ""),
        (f"export /shared/imported {second.folder}/exported", ""),
        ("up", ""),
    ):
        assert shown in second.call(*command.split()), command
    second.run("txn", "--", "sh", "-c", "echo landed > shared/txn")
    assert (near / "shared/txn").read_text() == "landed\n"
    second.call("undo", "--commit", second.json("log", "/shared/txn")[0]["commit"])
    assert "txn" not in os.listdir(near / "shared")
    assert (second.folder / "exported/file").read_text() == "local/file"
    assert second.json("status")["worker"]["pid"] is None


def test_status_lists_every_lease_with_its_host_and_version(first, second, near, far):
    def mounts(site):
        leases = site.json("status", "--all")["leases"]
        fields = ("agent", "host", "pid", "version", "schema_version")
        return {lease["mount"]: tuple(lease[name] for name in fields) for lease in leases if lease["mount"]}

    host, version = socket.gethostname(), (VERSION, client_version())
    remote = {str(far): ("remote", host, second.pid(far), *version)}
    assert mounts(first) == remote | {str(near): ("owner", host, first.pid(near), *version)}
    assert mounts(second) == remote
    assert f"{host} {second.pid(far)} {VERSION} " in " ".join(first.call("status", "--all").split())
    project = tomllib.loads(Path(MOUNTCTL[1]).with_name("pyproject.toml").read_text())["project"]
    assert project["version"] == VERSION


def test_a_revoked_host_comes_back_with_a_new_invitation(first, new_host):
    def there(*arguments):
        return first.call("--workspace", "other", *arguments)

    first.call("workspace", "add", "other")
    there("agent", "add", "visitor", "write:/")
    there("agent", "invite", "visitor", "-o", file := first.folder / "visitor.json")
    assert file.stat().st_mode & 0o777 == 0o600
    new_host.call("join", file)
    assert new_host.json("status")["workspace"] == "other"
    fill(mount := new_host.mount("visitor", "--lease", "600"), "kept")
    assert (mount / "kept").stat()
    there("agent", "token", "visitor", "--revoke", "all")
    soon(lambda: error_of(os.stat, mount / "kept"))
    with fails_with(errno.EACCES, "revoked"):
        new_host.call("join", file)
    file.write_text(there("agent", "invite", "visitor"), encoding="utf-16")
    new_host.call("join", file)
    new_host.call("down")
    new_host.call("up")
    assert (mount / "kept").read_text() == "kept"


def test_a_join_that_cannot_work_says_why_and_saves_nothing(first, new_host):
    text = first.call("agent", "invite", "remote")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable = first.call(
            "agent", "invite", "remote", "--host", f"127.0.0.1:{closed.getsockname()[1]}"
        )
        for given, variables, code, words in (
            ("", {}, errno.EINVAL, "That is no invitation"),
            (text[:-40], {}, errno.EINVAL, "That is no invitation"),
            (unreachable, {}, errno.EIO, "Check the host and the port"),
            (text, {"AWS_SECRET_ACCESS_KEY": "wrong"}, errno.EACCES, "refused the credentials"),
            (
                text,
                {"MOUNTCTL_STORE": str(new_host.folder)},
                errno.EIO,
                "does not hold this database's content",
            ),
        ):
            (file := new_host.folder / "invitation").write_text(given)
            with fails_with(code, words):
                new_host.call("join", file, **variables)
    assert not (new_host.home / "config.toml").exists()
    with fails_with(errno.EEXIST, "This home has a database of its own"):
        first.call("join", file)


def test_no_invitation_is_made_that_could_not_work_or_would_hold_too_much(first, new_host, provider):
    with fails_with(errno.EINVAL, "holds no owner's credential"):
        first.call("agent", "invite", "owner")
    with fails_with(errno.EINVAL, "HOST:PORT"):
        first.call("agent", "invite", "remote", "--host", "db/../?x")
    with fails_with(errno.ENETUNREACH, "The embedded database listens only on this host"):
        new_host.call("agent", "invite", "remote")
    with provider.as_superuser() as connection:
        connection.execute(f"create role plain login password '{PASSWORD}'")
        connection.execute("create database plain owner plain")
        new_host.call("init", MOUNTCTL_DATABASE=provider.url("plain", user="plain"))
        new_host.call("agent", "add", "remote")
        with fails_with(errno.EACCES, "whose password an invitation must not hold"):
            new_host.call("agent", "invite", "remote")
        connection.execute("alter role plain createrole")
    new_host.call("init")
    with fails_with(errno.ENETUNREACH, "store, which another host cannot reach"):
        new_host.call("agent", "invite", "remote")
    assert new_host.json("agent", "show", "remote")["tokens"] == []


def test_a_socket_is_no_address_for_another_host(first):
    login = parse_invitation(first.call("agent", "invite", "remote").encode()).login
    on_socket = replace(login, host="/run/postgresql", port="5432")
    with fails_with(errno.ENETUNREACH, "--host HOST:PORT"):
        reachable_login(on_socket, None)
    assert "@[fd00::1]:5432/app_pooled?" in reachable_login(on_socket, "[fd00::1]").url(Path("/ca"))


@pytest.mark.usefixtures("near")
def test_a_sandbox_keeps_the_old_mount_until_that_is_forced_to_end(first, new_host, provider, monkeypatch):
    """This mount passes by the pooler, and so holds a connection to listen on too."""
    monkeypatch.setattr(mounting, "_EXIT_MARGIN", 0.2 - Options.timeout)
    invitation = first.call("agent", "invite", "remote", MOUNTCTL_DATABASE=provider.url())
    (file := new_host.folder / "invitation").write_text(invitation)
    new_host.call("join", file)
    mount = new_host.mount("remote")
    pid = new_host.pid(mount)
    soon(lambda: connections_of(pid, provider.port) == 2, 10)
    with Cast() as cast:
        script = "exec 3> /mnt/shared/open; while read line; do eval $line 2>&1; done"
        sandbox = cast.start("bwrap", "--bind", "/", "/", "--bind", mount, "/mnt", "bash", "-c", script)

        def inside(command):
            sandbox.process.stdin.write(f"{command}\n".encode())
            return sandbox.line()

        assert inside("echo started") == "started\n"
        with fails_with(errno.EBUSY, "--force"):
            new_host.call("down")
        assert inside("echo still open >&3; ls -d /mnt/shared") == "/mnt/shared\n"
        monkeypatch.undo()
        new_host.call("down", "--force")
        new_host.call("up")
        assert (mount / "shared/open").read_text() == "still open\n"
        assert "not connected" in inside("ls /mnt/shared")


def typing_the_password(site, *arguments) -> str:
    """What the terminal showed."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        [*MOUNTCTL, *arguments], env=site.environment, start_new_session=True, **streams
    ) as run:
        os.close(theirs)
        shown = b""
        while b"Password for" not in shown:
            shown += os.read(ours, 4096)
        soon(lambda: not termios.tcgetattr(ours)[3] & termios.ECHO)
        os.write(ours, f"{PASSWORD}\n".encode())
        with suppress(OSError):
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert run.returncode == 0, shown
    return shown.decode()


def test_no_password_is_needed_in_an_argument(first, new_host, provider, near):
    url, bare = provider.url(), provider.url(password=None)
    (file := new_host.folder / "url").write_text(f"{url}\n")
    with fails_with(errno.EACCES, "Put the password in PGPASSWORD"):
        new_host.call("init", "--database", bare)
    for given, variables in (("env:URL", {"URL": url}), (f"file:{file}", {})):
        new_host.call("init", "--database", given, **variables)
        assert config_of(new_host) == {"database": url}
    assert "mountctl key import" in new_host.run("init", "--database", "-", stdin=url).stderr
    new_host.call("key", "import", first.keyring.file)
    assert PASSWORD not in typing_the_password(new_host, "init", "--database", bare)
    assert config_of(new_host)["database"].startswith(bare)
    assert new_host.json("status")["running"]

    with connect(provider.url("spare")) as connection:
        connection.execute(
            "create table public.thing (id integer primary key); insert into public.thing values (7)"
        )
    source = provider.url("spare_pooled", password=None)
    typing_the_password(new_host, "source", "add", "/private/asked", source, "--schema", "public")
    file.write_text(provider.url("spare_pooled"))
    new_host.call("source", "add", "/private/filed", f"file:{file}", "--schema", "public")
    for name in ("asked", "filed"):
        assert json.loads((near / f"private/{name}/thing/7.json").read_text()) == {"id": 7}
        new_host.call("source", "remove", f"/private/{name}")
