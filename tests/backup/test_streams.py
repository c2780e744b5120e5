"""A backup that is encrypted, or that goes to S3 or through a pipe."""

import errno
import io
import os
import random
import shlex
import tarfile
import weakref

import pyrage
import pytest

from backends import CairnError
from backends.blobs.s3_streams import PART_BYTES, S3Object
from backends.retry import retry_blocking
from backends.system.keyring import parse_keys
from tests.backup.conftest import LARGE, exported, rows
from tests.observing import fails_with
from tests.site import MOUNTCTL, shell
from vfs.backup.encryption import encrypting, identities_in, recipients_in


@pytest.fixture(scope="module")
def key(origin):
    (file := origin.folder / "backup.key").write_text(origin.call("key", "new"))
    return file


def test_an_encrypted_backup_is_an_age_file_and_any_damage_changes_nothing(origin, key, target, tmp_path):
    identity = parse_keys(key.read_bytes(), "")[0]
    (other := tmp_path / "other.key").write_text(origin.call("key", "new"))
    origin.call("backup", "create", file := tmp_path / "b.age", "-r", identity.public)
    whole, bad = file.read_bytes(), tmp_path / "bad"
    assert LARGE[:64] not in whole
    with tarfile.open(fileobj=io.BytesIO(pyrage.decrypt(whole, [identity.identity]))) as tar:
        assert LARGE in [tar.extractfile(member).read() for member in tar]

    # The second is the end of a chunk.
    start = whole.index(b"\n", whole.index(b"\n--- ") + 1) + 17
    places = [start - 20, start + (64 << 10) + 16, len(whole) // 2, len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for data in (*flipped, *(whole[:at] for at in places), whole + b"\0"):
        bad.write_bytes(data)
        with fails_with(errno.EBADMSG, "is damaged"):
            target.call("backup", "restore", bad, "-i", key)
    for options, words in (([], "is encrypted"), (["-i", other], "for another key")):
        with fails_with(errno.ENOKEY, words):
            target.call("backup", "restore", file, *options)
    assert rows(target.url, "select from pg_namespace where nspname = 'cairnfs'") == []
    assert target.json("backup", "verify", file, "-i", other, "-i", key)["blocks"]


def test_a_backup_goes_through_a_pipe(origin, key, target):
    mountctl = shlex.join(MOUNTCTL)
    shell(
        f"""set -o pipefail
        env -u MOUNTCTL_DATABASE -u MOUNTCTL_STORE MOUNTCTL_HOME="$ORIGIN" \\
            {mountctl} --json backup create - -r "$KEY" | {mountctl} backup restore - -i "$KEY" """,
        **target.environment, ORIGIN=origin.home, KEY=key,
    )  # fmt: skip
    assert exported(target) == LARGE


def test_a_backup_goes_to_s3_and_replaces_nothing_there(origin, key, target, s3):
    url = f"{target.environment['MOUNTCTL_STORE']}-backups/b.tar.age"
    with fails_with(errno.ENOENT, "no workspace"):
        origin.call("--workspace", "none", "backup", "create", url, "-r", key, **s3.environment())
    with fails_with(errno.ENOENT, "no object"):
        target.call("backup", "verify", url)
    origin.call("backup", "create", url, "-r", key, **s3.environment())
    with fails_with(errno.EEXIST, "already there"):
        origin.call("backup", "create", url, **s3.environment())
    target.call("backup", "restore", url, "-i", key)
    assert exported(target) == LARGE


def test_an_object_of_several_parts_is_read_as_it_was_written(s3, monkeypatch):
    s3.make_bucket("parts")
    for name, value in s3.environment().items():
        monkeypatch.setenv(name, value)
    data, stored = random.Random(2).randbytes(PART_BYTES + 70_000), S3Object("s3://parts/large", "backup")
    with stored.writing() as upload:
        for start in range(0, len(data), 3_000_000):
            upload.write(data[start : start + 3_000_000])
    with stored.reading() as download:
        assert b"".join(iter(lambda: download.read(1_000_001), b"")) == data


def test_a_fetched_block_is_freed_without_the_garbage_collector():
    block = weakref.ref(retry_blocking(io.BytesIO, 1))
    assert block() is None


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_a_full_disk_is_not_hidden_by_encryption(key, size):
    with (
        open("/dev/full", "wb", buffering=0) as full,
        pytest.raises(OSError, match=os.strerror(errno.ENOSPC)),
        encrypting(full, recipients_in(str(key))) as plain,
    ):
        plain.write(bytes(size))


def test_an_ssh_key_is_read_however_it_was_saved_and_the_wrong_half_is_named(key, tmp_path):
    shell('ssh-keygen -q -t ed25519 -N "" -f "$KEY"', KEY=(secret := tmp_path / "id"))
    text, sealed = secret.read_text(), pyrage.encrypt(b"plain", recipients_in(f"{secret}.pub"))
    for saved in (text.replace("\n", " \r\n").encode("utf-8-sig"), text.encode("utf-16")):
        (copy := tmp_path / "copy").write_bytes(saved)
        assert pyrage.decrypt(sealed, identities_in(str(copy))) == b"plain"
    for read, given, words in (
        (recipients_in, secret, "Give its .pub file"),
        (recipients_in, "", "is empty"),
        (recipients_in, text, "out of the command line"),
        (identities_in, f"# created today\n{key.read_text()}", "out of the command line"),
        (identities_in, f"{secret}.pub", "no secret key"),
        (identities_in, os.devnull, "no secret key"),
    ):
        with fails_with(errno.EINVAL, words):
            read(str(given))


def test_what_is_no_key_makes_no_backup(origin, key, tmp_path):
    (tmp_path / "empty").touch()
    for given in ("age1typo", tmp_path / "empty", key.read_text().strip()):
        with pytest.raises(CairnError, match=r"no age key|no key in|out of the command line"):
            origin.call("backup", "create", tmp_path / "b", "-r", given)
    assert os.listdir(tmp_path) == ["empty"]
