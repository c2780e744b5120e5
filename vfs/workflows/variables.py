"""What a step is told of its run, and filling that in. A value is never read as anything but text."""

import errno
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from backends import CairnError
from backends.tables.values import Value
from vfs.formats.paths import name_text
from vfs.rules.wikilinks import is_markdown, unquoted_link
from vfs.rules.yaml_text import Yaml, parse_page
from vfs.workflows.model import Step, Workflow, name_of

if TYPE_CHECKING:
    from backends.postgres.api.jobs import Order

# One that its trigger does not give is empty.
BUILT_IN = (
    *("WORKFLOW", "RUN", "STEP", "EVENT", "TIME", "DATE", "AGENT", "FILE", "NAME", "STEM", "COMMIT"),
    *("FIELD", "OLD", "NEW", "MISSED", "REQUEST", "STATE", "MESSAGE", "APPROVER", "PATHS"),
)
# Of a record's fields and a manual start's inputs, which no file lists.
OPEN_PREFIXES = ("FIELD_", "INPUT_")

_VARIABLE = re.compile(r"\$(?:\$|([A-Z][A-Z0-9_]*)|\{([A-Z][A-Z0-9_]*)\})")
_RESERVED = re.compile(
    r"(?:FIELD|INPUT|OUTPUT|STATE|LD|BASH|LC)_.*|PATH|HOME|LANG|ENV|IFS|PS4|SHELLOPTS|BASHOPTS"
)


def variable_name(text: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", text.strip().upper())


def require_secret_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z][A-Z0-9_]{0,62}", name) or name in BUILT_IN or _RESERVED.fullmatch(name):
        raise CairnError(
            errno.EINVAL,
            "That cannot name a secret. Use capitals, digits and _, and no name of another variable.",
        )
    return name


def names_in(template: str) -> list[str]:
    return [name for found in _VARIABLE.finditer(template) if (name := found[1] or found[2])]


def filled(template: str, variables: Mapping[str, str], spell: Callable[[str], str] = str) -> str:
    """`spell` makes a value fit its place."""

    def value(found: re.Match[str]) -> str:
        return spell(variables.get(name, "")) if (name := found[1] or found[2]) else "$"

    return _VARIABLE.sub(value, template)


def filled_data(data: Value, variables: Mapping[str, str]) -> Value:
    if isinstance(data, dict):
        return {name: filled_data(value, variables) for name, value in data.items()}
    if isinstance(data, list):
        return [filled_data(item, variables) for item in data]
    return storable(filled(data, variables)) if isinstance(data, str) else data


def storable(text: str) -> str:
    """Postgres and the environment take no NUL, and UTF-8 takes no stray byte of a file's name."""
    return text.replace("\0", "").encode(errors="replace").decode()


def file_variables(path: bytes) -> dict[str, str]:
    """$FILE is from the root, which is the working folder. It never starts as an option would."""
    relative = name_text(path[1:])
    name = PurePosixPath(relative)
    return {
        "FILE": f"./{relative}" if relative.startswith("-") else relative,
        "NAME": name.name,
        "STEM": name.stem,
    }


def fields_in(path: bytes, data: bytes, encoding: str | None) -> dict[str, str]:
    """As variables. A list has one item a line."""
    with suppress(CairnError):
        if is_markdown(path) and (fields := parse_page(data, encoding).fields):
            return {
                f"FIELD_{variable_name(name)}": storable(_field_text(value))
                for name, value in fields.values.items()
                if name.strip()
            }
    return {}


def _field_text(value: Yaml) -> str:
    value = unquoted_link(value) or value
    if isinstance(value, dict):
        return "\n".join(f"{name}: {_field_text(item)}" for name, item in value.items())
    return "\n".join(map(_field_text, value)) if isinstance(value, list) else (value or "").strip()


def variables_for(order: "Order", workflow: Workflow, step: Step) -> dict[str, str]:
    """Without its secrets."""
    time = order.created.astimezone(ZoneInfo(workflow.zone))
    found = dict.fromkeys(BUILT_IN, "") | {"EVENT": order.event, "TIME": time.isoformat(timespec="seconds")}
    found |= {"WORKFLOW": name_of(order.path), "RUN": str(order.run), "STEP": step.name} | order.variables
    found |= {"DATE": found["TIME"][:10]} | (file_variables(order.file) if order.file else {})
    for earlier in workflow.before(step):
        name = variable_name(earlier.name)
        found[f"STATE_{name}"], found[f"OUTPUT_{name}"] = order.ended.get(earlier.name, ("", ""))
    return found
