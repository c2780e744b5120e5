"""The parts of a rule file's YAML, read with refusals that give the line."""

from collections.abc import Collection
from itertools import pairwise

from backends.errors import refusal, shown
from vfs.formats.tables.names import did_you_mean, loose_name
from vfs.formats.yaml_tree import Node, Pairs


def settings_in(pairs: Pairs, known: Collection[str]) -> dict[str, Node]:
    """By their proper names, and without those that are empty."""
    found, proper = {}, {loose_name(name): name for name in known}
    for key, value in pairs.values():
        given = word_in(key, "a key")
        if (name := proper.get(loose_name(given))) is None:
            require_whole_texts(pairs)
            hint = did_you_mean(given, known)
            raise refusal(
                f"there is no key {shown(given)}.{hint} The keys are: {', '.join(known)}.", key.line
            )
        if name in found:
            raise refusal(f"{name} is given twice. Remove one.", key.line)
        found[name] = value
    return {name: value for name, value in found.items() if not value.is_null and value.value != ""}


def require_whole_texts(pairs: Pairs) -> None:
    """`{text: Hello, world}` is valid YAML, with a key `world`."""
    for (_, before), (key, value) in pairwise(pairs.values()):
        follows_text = isinstance(before.value, str) and before.bare and before.end.line == key.start.line
        if follows_text and before.value and value.bare and value.value == "":
            whole = shown(f"{before.value}{',':<{key.start.column - before.end.column}}{key.value}")
            reason = f"between braces a comma ends a value, so {shown(str(key.value))} is a key with none."
            raise refusal(f"{reason} Put quotes around {whole}, or give it a value such as null.", key.line)


def word_in(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or not node.value.strip():
        raise refusal(f"{what} is needed here, as plain text.", node.line)
    return node.value.strip()


def items_in(node: Node | None) -> list[Node]:
    """One value stands for a list of one."""
    return [] if node is None else node.value if isinstance(node.value, list) else [node]
