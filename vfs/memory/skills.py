"""What the Agent Skills specification asks of a SKILL.md."""

import re
import unicodedata

from backends.errors import CairnError, Fault
from vfs.formats.paths import printable
from vfs.rules.yaml_text import Yaml, parse_page

_LONGEST = {"name": 64, "description": 1024, "compatibility": 500}
_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")


def folder_name(path: bytes) -> str:
    """Of the folder that holds a file. The root has none."""
    return path.rpartition(b"/")[0].rpartition(b"/")[2].decode(errors="replace")


def plain_keys(fields: dict[str, Yaml]) -> dict[str, Yaml]:
    return {key.strip().lower(): value for key, value in fields.items()}


def skill_faults(path: bytes, data: bytes, encoding: str | None = None) -> list[Fault]:
    """Each says how to put it right, and leaves the path for the caller to add."""
    try:
        page = parse_page(data, encoding)
    except CairnError as error:
        return [error.fault]
    if page.fields is None:
        return [
            Fault("it has no front matter. Start it with name: and description:, between two lines of ---.")
        ]
    fields, folder = plain_keys(page.fields.values), folder_name(path)
    faults = []
    for key, longest in _LONGEST.items():
        value = fields.get(key) or ""
        if not isinstance(value, str):
            faults.append(f"its {key} is not plain text. Put it in quotes.")
        elif len(value := value.strip()) > longest:
            faults.append(
                f"its {key} has {len(value):,} characters, and the limit is {longest:,}. Shorten it."
            )
        elif key == "name":
            faults += _name_faults(value, folder)
        elif key == "description" and not value:
            faults.append("it has no description. Add one that says what it does and when to use it.")
    if not isinstance(fields.get("metadata") or {}, dict):
        faults.append("its metadata is not a mapping. Write it as indented lines of KEY: VALUE.")
    return [Fault(reason) for reason in faults]


def _name_faults(name: str, folder: str) -> list[str]:
    name, folder = (unicodedata.normalize("NFKC", text) for text in (name, folder))
    if not name:
        return [f"it has no name. Add name: {printable(folder) or 'NAME'}."]
    if not _NAME.fullmatch(name) or name != name.lower():
        return [f"its name is {name!r}. Use lower-case letters and digits, with single hyphens between them."]
    if name != folder:
        return [f"its name is {name!r}, and its folder's is {folder!r}. Make them the same."]
    return []
