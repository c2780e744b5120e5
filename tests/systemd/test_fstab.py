"""The real mount(8), with an fstab and a /sbin of the test's own."""

import os
import pwd
import sys

import pytest

from tests.site import soon
from vfs.cli import fstab

INSTALL = """
mkdir $T/sbin $T/volume/workspace
mountctl systemd install --dir $T/sbin --credentials $CREDENTIALS
mount --bind $T/sbin /sbin
echo "planner $T/volume/workspace cairnfs _netdev,nofail,x-systemd.automount,uid=4001,gid=4002 0 0" >$T/fstab
"""


def test_fstab_mounts_for_a_container_which_sees_the_remount_too(host, here, planner):
    host.run(INSTALL)
    container = host.container("$T/volume", "$T/inside", "rslave")
    folder = f"$T/inside/workspace{here}"
    (planner / "note").write_text("from the host\n")

    host.run("mount -a --fstab $T/fstab")
    seen = container.run(
        f"cd {folder}; stat -c %u:%g note; head -c 2M /dev/zero >note; git init -q", user=4001
    )
    assert seen.stdout == "4001:4002\n"
    assert (planner / "note").read_bytes() == bytes(2 << 20)
    assert (planner / "note").stat().st_uid == os.getuid()
    assert "Permission denied" in container.run(f"echo >{folder}/note", user=4003, check=False).stderr
    assert host.run("mount -a --fstab $T/fstab; grep -c $T/volume/workspace /proc/mounts").stdout == "1\n"

    host.run("umount $T/volume/workspace")
    soon(lambda: not host.run("find $MOUNTCTL_HOME/mounts -name '*.json'").stdout)
    assert container.run("ls $T/inside/workspace").stdout == ""
    host.run("mount --fstab $T/fstab -o ro,noexec,uid=daemon,gid=root $T/volume/workspace")
    assert container.run(f"stat -c %U:%G {folder}/note").stdout == "daemon:root\n"
    assert container.run(f"wc -c <{folder}/note", user=4001).stdout == f"{2 << 20}\n"
    assert "Read-only" in container.run(f"echo >{folder}/note", user=4001, check=False).stderr
    assert "noexec" in host.run("findmnt -no OPTIONS $T/volume/workspace; umount $T/volume/workspace").stdout

    script = "echo cairn_wrong >$CREDENTIALS/planner.token; mount -t cairnfs planner@main $T/volume/workspace"
    refused = host.run(script, check=False)
    assert refused.returncode == 32
    assert "token" in refused.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("colour=red", "no option 'colour'"),
        ("token=hunter2", "credentials=FOLDER"),
        ("remount,ro", "mount it again"),
        ("home=here", "full path"),
        ("uid=no-such-one", "no user 'no-such-one'. Give uid="),
        ("uid=4294967295", "no user '4294967295'"),
        ("uid=0,gid=no-such-one", "no group 'no-such-one'. Give gid="),
        ("gid=5", "gid= goes with uid="),
    ],
)
def test_a_wrong_option_is_explained(options, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MOUNTCTL_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["mount.cairnfs", "ada", str(tmp_path / "ada"), "-o", options])
    with pytest.raises(SystemExit, match=r"^1$"):
        fstab.main()
    assert complaint in (said := capsys.readouterr().err)
    assert "hunter2" not in said


def test_a_named_user_brings_its_own_group(tmp_path, monkeypatch):
    user = next(user for user in pwd.getpwall() if user.pw_uid != user.pw_gid)
    monkeypatch.setattr(sys, "argv", ["mount.cairnfs", "ada", str(tmp_path), "-o", f"uid={user.pw_name}"])
    monkeypatch.setattr(fstab, "mountctl", lambda: None)
    fstab.main()
    assert {f"--uid={user.pw_uid}", f"--gid={user.pw_gid}"} < set(sys.argv)
