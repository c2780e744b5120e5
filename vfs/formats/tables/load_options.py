"""The options of a load. They have the same names after a `?`, as a command's flags and in a workflow."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from backends.decoding import Decoder, encoding_named
from backends.errors import refusal, shown

Spelling = Literal["name", "flag", "key"]

# Each option's values: its choices, what stands for any text, or nothing for a switch.
OPTIONS: dict[str, tuple[str, ...] | str] = {
    "dates": ("dmy", "mdy"),
    "decimal": ("point", "comma"),
    "encoding": "NAME",
    "sheet": "NAME",
    "ignore-extra": (),
    "null-rows": (),
    "upsert": "KEY",
    "dry-run": (),
}
_SWITCHED = {"": True, "true": True, "false": False}


@dataclass(frozen=True)
class LoadOptions:
    """How a load's file is to be read and applied."""

    dates: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    # The workspace's, for text that is not UTF-8. No user gives it.
    fallback: str | None = None
    # Of a workbook.
    sheet: str | None = None
    ignore_extra: bool = False
    # Whether a row of empty cells is a row of NULLs.
    null_rows: bool = False
    # Whether an export with these columns is known to have had such a row. No user gives it.
    has_exported_nulls: bool = False
    # The columns that rows are matched by, between commas.
    upsert: str | None = None
    dry_run: bool = False
    # How the user gives them, so that a refusal can name one. None where there is no way, as in a row's file.
    spelling: Spelling | None = None
    # The names that `ignore_extra` has passed over so far.
    ignored: dict[str, None] = field(default_factory=dict, compare=False)

    def spelled(self, name: str, value: str = "") -> str:
        if self.spelling == "flag":
            return f"--{name} {value}".strip()
        return f"`{name}: {value or 'true'}`" if self.spelling == "key" else f"?{name}={value}".rstrip("=")

    def advice(self, purpose: str, name: str, *values: str) -> str:
        """A sentence with a space before it, or nothing where no option can be given."""
        ways = " or ".join(self.spelled(name, value) for value in values or [""])
        return f" {purpose}, load with {ways}." if self.spelling else ""

    def decoder(self) -> Decoder:
        """For one pass over the file."""
        option = f"load with {self.spelled('encoding', 'NAME')}, " if self.spelling else ""
        fix = f"Save it as UTF-8, {option}or name the workspace's encoding with mountctl encoding NAME."
        return Decoder(self.fallback, self.encoding, fix=fix)

    def summary(self, counts: str) -> str:
        """What a load tells its user."""
        ignored = f" Ignored {', '.join(map(shown, self.ignored))}." if self.ignored else ""
        return f"{counts}.{ignored}{' This was a dry run, so nothing was changed.' * self.dry_run}"


NO_OPTIONS = LoadOptions()


def load_options(given: Iterable[tuple[str, str]], spelling: Spelling) -> LoadOptions:
    """From names and values. A switch's value is empty, `true` or `false`."""
    found: dict[str, Any] = {}
    for name, value in given:
        values, attribute = OPTIONS.get(name), name.replace("-", "_")
        if values is None:
            raise refusal(f"a load has no option {shown(name)}. {listing(spelling)}")
        if attribute in found:
            raise refusal(f"{name} is given twice. Give it once.")
        if isinstance(values, str) and value:
            found[attribute] = encoding_named(value) if name == "encoding" else value
        elif isinstance(values, tuple) and value.lower() in (values or _SWITCHED):
            found[attribute] = value.lower() if values else _SWITCHED[value.lower()]
        else:
            raise refusal(f"{name} cannot be {shown(value)}. {listing(spelling)}")
    return LoadOptions(**found, spelling=spelling)


def listing(spelling: Spelling) -> str:
    spelled = LoadOptions(spelling=spelling).spelled
    forms = (spelled(name, one if isinstance(one, str) else "|".join(one)) for name, one in OPTIONS.items())
    return f"A load takes: {', '.join(forms)}."
