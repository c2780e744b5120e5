"""What a restore refuses, what an interrupted one leaves, and the format."""

import hashlib
import json
import os
import shutil
import tarfile
from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from backends import CairnError
from backends.blobs.store import open_store
from backends.postgres.schema.migrate import SQL_FOLDER
from tests.backup.conftest import LARGE, exported, kill, rows
from vfs.backup.archive import MANIFEST, Writer
from vfs.backup.places import opened_input
from vfs.backup.restore import restore


def keys_in(site):
    with patch.dict(os.environ, site.environment):
        return sorted(key for key, _ in open_store(site.environment["MOUNTCTL_STORE"]).sizes(""))


def with_manifest(backup, path, **changes):
    with tarfile.open(backup) as archive, path.open("wb") as file:
        writer = Writer(file, datetime.now(UTC))
        for member in archive.getmembers()[:-1]:
            data = archive.extractfile(member).read()
            writer.add(
                member.name,
                json.dumps(json.loads(data) | changes).encode() if member.name == MANIFEST else data,
            )
        writer.finish()
    return path


def test_tar_and_sha256sum_can_read_a_backup(backup):
    with tarfile.open(backup) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    assert json.loads(members["cairnfs-backup.json"])["format"] == 1
    assert [data for name, data in members.items() if name.startswith("blocks/1/")].count(LARGE) == 1
    assert members["SHA256"].decode().strip() == hashlib.sha256(backup.read_bytes()[:-2048]).hexdigest()


def test_a_damaged_cut_off_or_too_new_backup_changes_nothing(backup, target, tmp_path):
    whole, bad = backup.read_bytes(), tmp_path / "bad.tar"
    places = [*range(20, 6000, 257), len(whole) // 2, *range(len(whole) - 3000, len(whole), 199)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for data in (*flipped, *(whole[:at] for at in (*places, len(whole) - 2048)), whole + b"\0"):
        bad.write_bytes(data)
        with pytest.raises(CairnError, match="is damaged"):
            target.call("backup", "restore", bad)
    (tmp_path / "empty").touch()
    for file, message in (
        (tmp_path / "empty", "is not a backup"),
        (tmp_path, "is not a file"),
        (with_manifest(backup, tmp_path / "format.tar", format=2, tables=None), "format 2.*Upgrade"),
        (with_manifest(backup, tmp_path / "schema.tar", schema=999), "schema version 999.*Upgrade"),
    ):
        with pytest.raises(CairnError, match=message):
            target.call("backup", "restore", file)
    assert rows(target.url, "select from pg_namespace where nspname = 'cairnfs'") == []
    assert keys_in(target) == []


def test_the_databases_password_need_not_be_an_argument(backup, target, tmp_path):
    (file := tmp_path / "url").write_text(f"{target.url}\r\n", "utf-8-sig")
    with pytest.raises(CairnError, match="URL is not valid"):
        target.call("backup", "restore", file, "--database", "localhost")
    target.call("backup", "restore", backup, "--database", f"file:{file}", MOUNTCTL_DATABASE="")
    (target.home / "config.toml").unlink()
    assert target.json("fsck", "--database", "env:URL", URL=target.url, MOUNTCTL_DATABASE="") == []


def test_nothing_is_overwritten(origin, backup, target):
    whole, log = backup.read_bytes(), origin.json("log")
    with pytest.raises(CairnError, match="already there"):
        origin.call("backup", "create", backup)
    with pytest.raises(CairnError, match="the workspace main has files"):
        origin.call("backup", "restore", backup)
    assert (backup.read_bytes(), origin.json("log")) == (whole, log)
    target.call("init")
    target.call("agent", "add", "early")
    with pytest.raises(CairnError, match="would overwrite"):
        target.call("backup", "restore", backup)


def test_a_copy_in_the_same_store_shares_no_block_with_its_original(origin, backup, new_site):
    new_site.call("init", "--store", origin.home / "store")
    new_site.call("backup", "restore", backup)
    assert exported(new_site) == LARGE
    new_site.call("purge", "/large", "--yes")
    assert origin.json("fsck") == []


def test_a_killed_backup_leaves_no_file_of_its_name(origin, tmp_path):
    kill(origin, "vfs.backup.archive.Writer.finish", "backup", "create", tmp_path / "b.tar")
    (left,) = tmp_path.iterdir()
    assert (left.name.startswith(".unfinished-"), left.stat().st_mode & 0o777) == (True, 0o600)
    with pytest.raises(CairnError, match="cut off"):
        origin.call("backup", "verify", left)


def test_a_killed_restore_leaves_no_workspace_and_can_be_run_again(backup, target):
    kill(target, "backends.postgres.schema.migrate.migrate", "backup", "restore", backup)
    left = keys_in(target)
    with pytest.raises(CairnError, match=r"mountctl (init|migrate)"):
        target.call("log")
    target.call("backup", "restore", backup)
    assert (keys_in(target), exported(target)) == (left, LARGE)


def test_a_later_release_loads_the_rows_and_then_migrates_them(backup, target, tmp_path):
    for part in ("migrations", "functions"):
        shutil.copytree(SQL_FOLDER / part, tmp_path / "later" / part)
    number = len(list((SQL_FOLDER / "migrations").iterdir())) + 1
    (tmp_path / f"later/migrations/{number:04}_later.sql").write_text(
        "-- oldest client: 1\nalter table agent add shout text; update agent set shout = upper(name);"
    )
    store = open_store(str(tmp_path / "store"))
    target.environment["MOUNTCTL_STORE"] = store.url
    with opened_input(str(backup), [], rereadable=True) as file:
        restore(file, target.url, store, target.keyring, lambda _: None, lambda *_: None, tmp_path / "later")
    assert rows(target.url, "select shout from agent where id = 1") == [("OWNER",)]
