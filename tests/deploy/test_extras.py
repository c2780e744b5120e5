"""A host without the extras. .ci/wheel runs the main job on a real one."""

import random
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from backends import CairnError
from backends.extras import LIBRARIES, require_extra
from vfs.search.patterns.trigrams import signature

ROOT = Path(__file__).parents[2]
IMPORT_ALL = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import cairnfs, vfs.cli, vfs.host
for found in (m for p in (vfs.cli, vfs.host) for m in pkgutil.walk_packages(p.__path__, p.__name__ + ".")):
    if found.name != "vfs.host.server":
        importlib.import_module(found.name)
"""


def test_the_messages_name_what_each_extra_installs():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras.pop("all") == [f"cairnfs[{','.join(extras)}]"]
    assert extras == {extra: list(libraries.values()) for extra, libraries in LIBRARIES.items()}


def test_every_library_that_the_source_imports_is_declared():
    def names(requirements):
        return {re.sub(r"[_.]", "-", re.match(r"[\w.-]+", each)[0].lower()) for each in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = names(project["dependencies"]).union(*map(names, project["optional-dependencies"].values()))
    own = {"backends", "cairnfs", "vfs"}
    text = "\n".join(file.read_text() for package in own for file in (ROOT / package).rglob("*.py"))
    found = re.findall(
        r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?(?:$|  #))", text, re.MULTILINE
    )
    imported = set(map("".join, found)) - own - sys.stdlib_module_names - {"_typeshed"}
    providers = packages_distributions()
    assert "trio" in imported
    assert [module for module in imported if not names(providers[module]) & declared] == []


@pytest.mark.parametrize("extra", LIBRARIES)
def test_one_missing_library_gives_a_command_for_this_python(monkeypatch, extra):
    require_extra(extra, "This")
    monkeypatch.setitem(sys.modules, next(iter(LIBRARIES[extra])), None)
    with pytest.raises(CairnError, match=f"This needs the {extra} extra") as raised:
        require_extra(extra, "This")
    command = shlex.split(raised.value.message.partition("with: ")[2])
    assert command == [sys.executable, "-m", "pip", "install", *LIBRARIES[extra].values()]


def test_the_commands_the_mount_and_the_worker_load_without_any_extra():
    # rich brings markdown-it to every host.
    modules = {module for libraries in LIBRARIES.values() for module in libraries} - {"markdown_it"}
    subprocess.run([sys.executable, "-c", IMPORT_ALL, *modules], check=True, cwd=ROOT)


@pytest.mark.parametrize("size", [0, 2, 3, 100, 70_000])
def test_grep_has_the_same_signatures_without_numpy(monkeypatch, size):
    data = bytes(random.Random(size).choices(b"abcdefghijKLMNOPQRS \n\xc3\xff", k=size))
    expected = signature(data)
    monkeypatch.setitem(sys.modules, "numpy", None)
    assert signature(data) == expected
