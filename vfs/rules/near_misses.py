"""Names that look like a rule file's, and are not."""

import re

from vfs.formats.paths import display_path

RULE_NAMES = (b"BASE.yaml", b"POLICY.md", b"SKILL.md", b"ONTOLOGY.yaml")

# ._NAME holds what macOS keeps beside NAME.
_AUTOMATION = re.compile(rb"(?!\._|\.#)\.*(.*?)\.(workflow|function)s?(\.ya?ml)", re.IGNORECASE | re.DOTALL)


def near_miss(name: bytes) -> str | None:
    """What to say of a file with such a name."""
    meant = next((one for one in RULE_NAMES if name.lower().replace(b".yml", b".yaml") == one.lower()), name)
    if found := _AUTOMATION.fullmatch(name):
        meant = (found[1] or b"NAME") + b"." + (found[2] + found[3]).lower()
    # policy.md is a common name for a page that is only a page.
    if name in (meant, b"policy.md"):
        return None
    return f"it has no effect under this name. Rename it {display_path(meant)}."
