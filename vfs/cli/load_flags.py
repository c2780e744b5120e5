"""The flags of the commands that load rows."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from vfs.formats.tables import LoadOptions

# The metavar of each, or None for a switch, and its help.
_FLAGS = {
    "dates": ("dmy|mdy", "Whether 03/04/2024 has its day or its month first."),
    "decimal": ("point|comma", "The decimal mark, which says what 1,234 is."),
    "encoding": ("NAME", "The encoding of a file that is not UTF-8, such as windows-1251."),
    "sheet": ("NAME", "The sheet to load, of a workbook that has several."),
    "ignore-extra": (None, "Pass over columns that the table does not have."),
    "upsert": ("KEY", "Update the row that has the same KEY. Put commas between the parts of one."),
    "dry-run": (None, "Check the rows and count the changes, but make none."),
}


def load_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Passes them as `options`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        from vfs.formats.tables import load_options

        given = ((name, arguments.pop(name.replace("-", "_"))) for name in _FLAGS)
        pairs = [
            (name, "" if value is True else value) for name, value in given if value not in (None, False)
        ]
        command(options=load_options(pairs, "flag"), **arguments)

    for name, (metavar, text) in reversed(_FLAGS.items()):
        click.option(f"--{name}", metavar=metavar, is_flag=metavar is None, help=text)(run)
    return run


def load_json(counts: dict[str, Any], options: "LoadOptions") -> dict[str, Any]:
    extra = {"dry_run": options.dry_run, "ignored": list(options.ignored)}
    return counts | {name: value for name, value in extra.items() if value}
