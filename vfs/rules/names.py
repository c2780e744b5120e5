"""The names that rules go by: those of records and rule files, and of the scratch that a base refuses."""

import re

from vfs.formats.file_names import scratch_for
from vfs.formats.paths import display_path

_NO_RECORDS = (b"README.md", b"AGENTS.md", b"CLAUDE.md", b"POLICY.md", b"SKILL.md")
# The files that a policy can require an agent to have read.
READINGS = (b"POLICY.md", b"SKILL.md")

RULE_NAMES = (b"BASE.yaml", b"POLICY.md", b"SKILL.md", b"ONTOLOGY.yaml")

# ._NAME holds what macOS keeps beside NAME.
_AUTOMATION = re.compile(rb"(?!\._|\.#)\.*(.*?)\.(workflow|function)s?(\.ya?ml)", re.IGNORECASE | re.DOTALL)
# Editors' own files, and hidden ones.
_NO_DATA = re.compile(rb"[.#].*|.*~|4913", re.DOTALL)


def is_record_name(name: bytes) -> bool:
    """In a base. It must agree with `rules/rule_files.sql`."""
    return name.lower().endswith(b".md") and not name.startswith(b".") and name not in _NO_RECORDS


def is_scratch_in_base(name: bytes) -> bool:
    """Scratch that nobody would take for data, as `prices.new` and the record `temp-agency.md` may be."""
    original = scratch_for(name)
    if original is None or is_record_name(name):
        return False
    return _NO_DATA.fullmatch(name) is not None or is_record_name(original)


def near_miss(name: bytes) -> str | None:
    """What to say of a name that looks like a rule file's, and is not."""
    meant = next((one for one in RULE_NAMES if name.lower().replace(b".yml", b".yaml") == one.lower()), name)
    if found := _AUTOMATION.fullmatch(name):
        meant = (found[1] or b"NAME") + b"." + (found[2] + found[3]).lower()
    # policy.md is a common name for a page that is only a page.
    if name in (meant, b"policy.md"):
        return None
    return f"it has no effect under this name. Rename it {display_path(meant)}."
