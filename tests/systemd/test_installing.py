"""mountctl systemd install, judged by systemd's own parser."""

import re
import sys
from pathlib import Path

import pytest

from backends import CairnError
from tests.site import Site, shell
from tests.systemd.conftest import ROOT
from tests.systemd.manager import settings_of

URL = "postgresql://cairn:hunter2@127.0.0.1:1/app"
KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hunter3"}


@pytest.fixture
def bare(tmp_path):
    return Site(tmp_path)


def verify(folder, tmp_path, options="", level="info"):
    """It exits with 0 after a line that it cannot read, so only silence passes."""
    done = shell(
        f'systemd-analyze {options} verify "$UNITS"/cairnfs-* 2>&1',
        UNITS=folder, XDG_RUNTIME_DIR=tmp_path, SYSTEMD_LOG_LEVEL=level, check=False,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_templates_are_valid_as_they_are(tmp_path):
    assert verify(ROOT / "systemd", tmp_path) == ""


def test_any_path_stays_one_word(bare, tmp_path, monkeypatch):
    odd = tmp_path / 'it\'s 100%i "$HOME" \\n é; x'
    (odd / "bin").mkdir(parents=True)
    (odd / "bin/mountctl").touch(0o755)
    monkeypatch.setattr(sys, "executable", str(odd / "bin/python"))
    units = tmp_path / "units"
    bare.call(
        "systemd", "install", "--dir", units, "--mounts", odd, "--credentials", odd, MOUNTCTL_HOME=str(odd)
    )
    assert verify(units, tmp_path) == ""
    parsed = verify(units, tmp_path, level="debug")
    assert f"Environment: MOUNTCTL_HOME={odd}\n" in parsed
    command = re.search(r"Command Line: (.* mount --foreground .*)", parsed)[1]
    words = shell(f"printf '%s\\n' {command}").stdout.replace("$$", "$").splitlines()
    assert (words[3], words[-1]) == (f"{odd}/bin/mountctl", f"{odd}/i/workspace")
    with pytest.raises(CairnError, match="no control character"):
        bare.call("systemd", "install", "--dir", tmp_path / "none", "--mounts", "/a\nExecStartPre=/bin/false")
    assert not (tmp_path / "none").exists()


def test_user_units_keep_the_environments_secrets_in_credentials(bare, tmp_path):
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "XDG_DATA_HOME": "", "MOUNTCTL_HOME": ""}
    written = bare.json("systemd", "install", "--user", MOUNTCTL_DATABASE=URL, **KEYS, **home)
    units, credentials = tmp_path / ".config/systemd/user", tmp_path / ".config/cairnfs/credentials"
    assert verify(units, tmp_path, "--user") == ""
    secret = [path for path in map(Path, written) if "hunter" in path.read_text()]
    assert secret == [credentials / "cairnfs.database", credentials / "cairnfs.aws"]
    assert [path.stat().st_mode & 0o777 for path in (credentials, *secret)] == [0o700, 0o600, 0o600]
    settings = settings_of(units / "cairnfs-mount@.service", "ada")
    assert ("LoadCredential", f"cairnfs.database:{secret[0]}") in settings
    assert ("WantedBy", "default.target") in settings
    assert dict(settings)["ExecStart"].endswith(f" ada {tmp_path}/cairnfs/ada/workspace")
    assert "Wants" not in dict(settings)

    assert len(bare.json("systemd", "install", "--user", **home)) == 5
    assert not (units / "cairnfs-database.service").exists()


def test_a_joined_host_gets_no_unit_that_only_the_owner_can_run(bare, tmp_path):
    bare.home.mkdir(exist_ok=True)
    (bare.home / "config.toml").write_text(f'database = "{URL}"\ntoken = "cairn_x"\n')
    said = bare.call("systemd", "install", "--dir", units := tmp_path / "units")
    assert {path.name for path in units.glob("cairnfs-*")} == {
        "cairnfs-mount@.service",
        "cairnfs-server.service",
    }
    assert re.findall(r"enable --now (\S+)", said) == ["cairnfs-mount@AGENT"]
    assert verify(units, tmp_path) == ""


def test_a_unit_of_somebody_elses_is_not_replaced(bare, tmp_path):
    (units := tmp_path / "units").mkdir()
    (own := units / "cairnfs-worker.service").write_text("[Service]\n")
    with pytest.raises(CairnError, match="Move it away first"):
        bare.call("systemd", "install", "--dir", units)
    assert (list(units.iterdir()), own.read_text()) == ([own], "[Service]\n")


def test_a_credential_that_is_not_text_is_named(bare, tmp_path):
    (tmp_path / "cairnfs.token").write_text("cairn_é", "windows-1252")
    with pytest.raises(CairnError, match=r"cairnfs\.token, line 1: this is not valid UTF-8"):
        bare.call("status", CREDENTIALS_DIRECTORY=str(tmp_path))
