"""Secrets are in no dump and no backup, and all that needs none works without their key."""

import base64
import errno
import gzip
import json
import os
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psycopg
import pytest

from backends.postgres.admin.owner import administer
from backends.postgres.driver.connection import connect
from backends.system.keyring import Key, Keyring, NoKeyError, parse_keys
from tests.actors import error_of
from tests.backup.conftest import kill, rows
from tests.observing import fails_with
from tests.services.endpoints import KEY
from tests.site import Site
from tests.sources.application import Application

PASSWORD, WORD = "source-password-4711", "workflow-secret-4711"
FIX = "mountctl key import"
FLOW = "as: owner\non: manual\nsteps:\n  count: {run: printf $WORD | wc -c, secrets: [WORD]}\n"


@pytest.fixture(scope="module")
def keeper(tmp_path_factory, s3, endpoints_server):
    """A home with each kind of secret, which `secrets` lists, and with one source that has none."""
    with closing(Site(tmp_path_factory.mktemp("keeper"), MODEL_KEY=KEY)) as site:
        site.call("init")
        site.call("index", "model", "none")
        site.app = Application(site)
        site.app.sql("create table t (id int primary key); insert into t values (7)")
        site.call("source", "add", "/open", site.app.url)
        site.call("source", "add", "/db", site.app.url, PGPASSWORD=PASSWORD)
        site.call("source", "add", "/all.csv", "/db", "--query", "table t")
        s3.make_bucket("secretive")
        site.call("source", "add", "/bucket", "s3://secretive", **s3.environment())
        site.run("workflow", "secret", "set", "WORD", stdin=WORD)
        site.call("index", "chat", "talker", "--url", endpoints_server.url, "--key", "env:MODEL_KEY")
        (files := site.folder / "files").mkdir()
        (files / "count.workflow.yaml").write_text(FLOW)
        site.call("import", files)
        site.link, site.signing_key = site.json("share", "/")["url"], site.json("workflow", "signing-key")
        site.secrets = [
            *(PASSWORD, WORD, KEY, s3.environment()["AWS_SECRET_ACCESS_KEY"]),
            site.link.split("/")[-2].partition(".")[2],
            site.signing_key["key"].removeprefix("whsec_"),
            site.keyring.decrypt(
                rows(site.embedded.url, "select mount_password from installation")[0][0], ""
            ),
        ]
        yield site


def key_ids(site):
    with administer(site.embedded.url) as admin:
        return {admin.key_id(), *(one.value.split(":")[1] for one in admin.stored_secrets())}


def key_finding(site):
    return next(
        one for one in json.loads(site.run("doctor", "--json", check=False).stdout) if one["check"] == "key"
    )


def test_neither_a_dump_nor_a_backup_holds_a_secret_or_the_key(keeper, tmp_path):
    dump = subprocess.check_output([keeper.embedded.program("pg_dump"), keeper.embedded.url])
    keeper.call("backup", "create", tmp_path / "b.tar")
    with tarfile.open(tmp_path / "b.tar") as tar:
        parts = [(one.name, tar.extractfile(one).read()) for one in tar]
    backup = b"".join(gzip.decompress(data) if name.endswith(".gz") else data for name, data in parts)
    raw = [text.encode() for text in (*keeper.secrets, *keeper.call("key", "export").split())]
    raw.append(base64.b64decode(keeper.signing_key["key"].removeprefix("whsec_")))
    forms = [form for one in raw for form in (one, one.hex().encode(), base64.b64encode(one)[:-4])]
    for copy in (dump, backup):
        assert b"talker" in copy
        assert [form for form in forms if form in copy] == []
    assert (keeper.home / "secrets.key").stat().st_mode & 0o777 == 0o600


def test_a_host_without_the_key_is_told_the_fix_and_does_all_else(keeper, tmp_path):
    with closing(Site(tmp_path, MOUNTCTL_DATABASE=keeper.embedded.url)) as other:
        root = other.mount("owner")
        (root / "note").write_text("saved")
        assert {"all.csv", "bucket", "db", "open"} <= set(os.listdir(root))
        assert all((root / name).is_dir() for name in ("bucket", "db", "open"))
        # Any size that it was given would be wrong.
        assert error_of(os.stat, root / "all.csv") == "ENOKEY"
        assert (root / "open/t.csv").read_text() == "id\n7\n"
        assert [error_of(os.listdir, root / name) for name in ("db", "bucket")] == ["ENOKEY"] * 2
        assert FIX in (root / ".vfs/errors").read_text()
        for command in (
            ["workflow", "signing-key"],
            ["source", "set", "/db", keeper.app.url],
            ["key", "rotate"],
        ):
            with fails_with(errno.ENOKEY, FIX):
                other.call(*command, PGPASSWORD="another")
        other.call("source", "set", "/db", "--read-only")
        assert other.json("share", "/note")["url"]
        assert [one["url"] for one in other.json("share", "--list")] == [None, None]
        found = key_finding(other)
        assert (found["state"], "the source /db" in found["detail"], FIX in found["fix"]) == (
            "failed",
            True,
            True,
        )

        (tmp_path / "key").write_text(f"# the key\r\n{keeper.call('key', 'export').strip()}\r\n", "utf-16")
        other.call("key", "import", tmp_path / "key")
        assert ((root / "db/t.csv").read_text(), os.listdir(root / "bucket")) == ("id\n7\n", [])


def test_a_rotation_is_all_or_nothing_and_ends_the_need_for_the_old_key(keeper, tmp_path):
    (before,) = key_ids(keeper)
    kill(keeper, "backends.postgres.admin.owner.Admin.mount_url", "key", "rotate")
    assert key_ids(keeper) == {before}
    stale = keeper.keyring.keys()[before].encrypt("late")

    (tmp_path / "cairnfs.key").write_text(keeper.call("key", "new"))
    after = keeper.json("key", "rotate", tmp_path / "cairnfs.key")["key"]
    assert key_ids(keeper) == {after} != {before}
    assert keeper.keyring.decrypt(stale, "") == "late"
    with pytest.raises(psycopg.DatabaseError, match="rotated meanwhile"):
        rows(keeper.embedded.url, f"select require_current_key('{stale}')")

    other = Site(tmp_path, MOUNTCTL_DATABASE=keeper.embedded.url, CREDENTIALS_DIRECTORY=str(tmp_path))
    assert other.json("workflow", "signing-key") == keeper.signing_key
    assert other.json("share", "--list")[0]["url"] == keeper.link
    with fails_with(errno.EINVAL, "would lack the new one"):
        other.call("key", "rotate")


def test_a_restore_without_the_key_names_what_to_set_again(keeper, new_site, tmp_path):
    keeper.call("backup", "create", tmp_path / "b.tar")
    done = new_site.run("--json", "backup", "restore", tmp_path / "b.tar")
    commands = json.loads(done.stdout)["set_again"]
    assert [command.removeprefix("mountctl --workspace main ") for command in commands] == [
        "source set /bucket URL",
        "source set /db URL",
        "workflow secret set WORD",
        "workflow signing-key --renew",
        "index chat talker --url URL --key env:NAME",
    ]
    assert all(command in done.stderr for command in commands)
    new_site.call("source", "set", "/db", keeper.app.url, PGPASSWORD="new")
    found = key_finding(new_site)
    assert found["state"] == "failed"
    assert [command in found["fix"] for command in commands] == [True, False, True, True, True]

    new_site.call("up")
    start = partial(new_site.run, "workflow", "start", "/count.workflow.yaml", "--wait", check=False)
    assert start().returncode == 1
    assert FIX in new_site.json("workflow", "show", 1)["steps"][0]["error"]
    new_site.run("key", "import", stdin=keeper.call("key", "export"))
    assert start().returncode == 0
    assert new_site.json("workflow", "show", 2)["steps"][0]["output"] == str(len(WORD))

    (new_site.home / "secrets.key").unlink()
    new_site.stop_workers()
    assert len(new_site.json("key", "rotate", "--force")["set_again"]) == len(commands)
    with administer(new_site.embedded.url) as admin, connect(admin.mount_url(new_site.keyring)) as mount:
        assert mount.info.user.startswith("cairnfs_mount_")


def test_keys_that_are_added_at_once_are_all_kept(tmp_path):
    keyring = Keyring(str(tmp_path / "new/secrets.key"))
    with ThreadPoolExecutor(8) as threads:
        made = [keys[0].id for keys in threads.map(lambda _: keyring.add([Key.generate()]), range(8))]
    assert sorted(keyring.keys()) == sorted(made)


def test_an_error_about_a_key_or_a_secret_does_not_repeat_it(tmp_path):
    (keyring := Keyring(str(tmp_path / "keys"))).add([key := Key.generate()])
    with pytest.raises(NoKeyError, match="Line 2 of it is no key") as caught:
        parse_keys(f"\n{key.identity}"[:-1].encode(), "it")
    assert str(key.identity)[20:40] not in caught.value.message
    for damaged in (key.encrypt("text")[:-8], key.encrypt("text")[:40]):
        with pytest.raises(NoKeyError, match="damaged copy of the word"):
            keyring.decrypt(damaged, "the word")
