"""The root command lists every command, and loads only the one that runs."""

import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from vfs.cli.main import mountctl

LOADED = """
import sys
from vfs.cli.main import mountctl
mountctl(sys.argv[1:], standalone_mode=False)
print("loaded:", *(name for name in sys.modules if name.startswith("vfs.cli.commands.")))
"""


@pytest.mark.parametrize(
    ("arguments", "modules"),
    [
        (["--help"], []),
        (["--help", "--all"], []),
        (["agent", "--help"], ["vfs.cli.commands.agents"]),
    ],
)
def test_only_the_module_of_the_command_is_loaded(arguments, modules):
    printed = subprocess.check_output([sys.executable, "-c", LOADED, *arguments], text=True)
    assert printed.rpartition("loaded:")[2].split() == modules


def listed_by(*arguments):
    lines = CliRunner().invoke(mountctl, arguments).output.partition("Everyday:\n")[2].splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line.startswith(" "))


def test_help_shows_a_dozen_commands_and_says_where_the_rest_are():
    assert len(listed_by("--help")) == 12
    assert listed_by() == listed_by("-h") == listed_by("--help")
    assert CliRunner().invoke(mountctl, ["--help"]).stdout.endswith("mountctl --help --all\n")
    assert CliRunner().invoke(mountctl, ["--all", "status"]).exit_code == 2


@pytest.mark.parametrize("arguments", [["--help", "--all"], ["--all", "-h"]])
def test_help_gives_each_command_its_own_summary_on_one_line(arguments):
    listed = listed_by(*arguments)
    commands = [command for name, command in mountctl.commands.items() if name not in ("umount", "merge")]
    assert listed == {command.name: command.get_short_help_str(70) for command in commands}


def test_umount_and_merge_are_short_for_other_commands():
    assert mountctl.commands["umount"] is mountctl.commands["unmount"]
    assert mountctl.commands["merge"] is mountctl.commands["branch"].commands["merge"]


def test_a_mistyped_command_gets_a_suggestion():
    result = CliRunner().invoke(mountctl, ["stauts"])
    assert result.exit_code == 2
    assert "Did you mean one of: 'starter', 'status'?" in result.stderr


def test_no_command_loads_the_core_before_it_runs():
    program = "import sys; from vfs.cli.main import mountctl; dict(mountctl.commands); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"trio", "psycopg", "msgspec"} & set(loaded)


def test_no_help_shows_a_bound_that_is_only_the_size_of_an_integer():
    for name in mountctl.commands:
        assert not re.search(r"<=\s*\d{7}", CliRunner().invoke(mountctl, [name, "--help"]).output), name
    assert CliRunner().invoke(mountctl, ["undo", "--run", str(1 << 63)]).exit_code == 2
