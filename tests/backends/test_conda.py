import re
import shutil
from pathlib import Path

import pytest

from backends.errors import CairnError
from backends.system.conda import CondaEnvironment

LOCK = Path(__file__).parents[2] / "backends" / "postgres" / "admin" / "postgres18.lock"


@pytest.fixture
def lock(tmp_path):
    """One small package out of the real lock."""
    line = next(line for line in LOCK.read_text().splitlines() if "/ca-certificates-" in line)
    path = tmp_path / "small.lock"
    path.write_text(f'specs = ["ca-certificates"]\n[linux-64]\n{line}\n[linux-aarch64]\n{line}\n')
    return path


def test_it_installs_once_and_again_after_a_wipe(lock, tmp_path):
    environment, said = CondaEnvironment(lock, tmp_path / "cache"), []
    environment.install(said.append)
    environment.install(said.append)
    assert len(said) == 1
    shutil.rmtree(tmp_path / "cache")
    environment.install(said.append)
    assert (environment.prefix / "ssl" / "cacert.pem").exists()


def test_an_interrupted_install_starts_over(lock, tmp_path):
    environment = CondaEnvironment(lock, tmp_path / "cache")
    (environment.prefix / "conda-meta").mkdir(parents=True)
    (environment.prefix / "conda-meta" / "half.json").write_text("{")
    environment.install(print)
    assert environment.installed()


def test_a_package_with_another_hash_is_refused(lock, tmp_path):
    lock.write_text(re.sub("[0-9a-f]{64}", "0" * 64, lock.read_text()))
    environment = CondaEnvironment(lock, tmp_path / "cache")
    with pytest.raises(CairnError, match="Could not install small"):
        environment.install(print)
    assert not environment.prefix.exists()


def test_a_processor_without_a_list_gets_the_specs_solved(lock, tmp_path):
    lock.write_text('specs = ["ca-certificates"]\n')
    environment = CondaEnvironment(lock, tmp_path / "cache")
    environment.install(print)
    assert (environment.prefix / "ssl" / "cacert.pem").exists()
