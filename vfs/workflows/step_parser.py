"""One step of a workflow."""

import re
from typing import Any

from backends.errors import refusal, shown
from backends.tables.values import Number, Value, compact
from vfs.formats.paths import normal_path
from vfs.formats.tables.load_options import OPTIONS, load_options
from vfs.formats.yaml_tree import Node, pairs_of, typed_value
from vfs.rules.yaml_text import items_in, word_in
from vfs.workflows.conditions import parse_condition
from vfs.workflows.model import Step, StepKind
from vfs.workflows.values import at_line, count_in, mapping_in, memory_in, seconds_in, text_in, truth_in
from vfs.workflows.variables import require_secret_name

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,62}")
_HEADER = re.compile(
    r"(?!(?:host|content-length|transfer-encoding|connection)\Z)[\w!#$%&'*+.^`|~-]+", re.ASCII | re.IGNORECASE
)
_METHODS = ("POST", "PUT", "PATCH", "GET", "DELETE")
_DAY = 86400
# The keys that each kind has, beside those that all do.
_KINDS: dict[StepKind, tuple[str, ...]] = {
    "run": ("timeout", "memory", "secrets"),
    "write": ("text", "fields"),
    "append": ("text",),
    "update": ("fields",),
    "move": ("to",),
    "remove": (),
    "wait": (),
    "webhook": ("method", "headers", "body", "timeout", "secrets"),
    "refresh": (),
    "materialize": ("into", "force", *OPTIONS),
    "approve": ("message", "timeout"),
}
_COMMON = ("needs", "if", "retries", "optional")
_KEYS = tuple(dict.fromkeys((*_KINDS, *_COMMON, *(key for keys in _KINDS.values() for key in keys))))
# A kind that has any of these keys needs one of them.
_REQUIRED = ("text", "fields", "to", "into")
# The default and the longest.
_TIMEOUTS = {"run": (300, _DAY), "webhook": (30, 300), "approve": (7 * _DAY, 365 * _DAY)}
_WEBHOOK_RETRIES, _MAX_RETRIES = 8, 20


def parse_step(key: Node, node: Node) -> tuple[Step, dict[str, Node]]:
    """With its settings, for refusals that need the other steps."""
    name = word_in(key, "a step's name")
    if not _NAME.fullmatch(name):
        raise refusal(
            f"{shown(name)} cannot name a step. Use a letter, then letters, digits, - and _.", key.line
        )
    given = mapping_in(node, _KEYS, f"{name}: {{run: COMMAND}}")
    if (text := pairs_of(node).get("text")) and not text[1].bare:
        # Other settings that are empty count as not given.
        given["text"] = text[1]
    kind = _kind(name, given, key.line)
    settings: dict[str, Any] = {
        "needs": tuple(dict.fromkeys(word_in(one, "a step's name") for one in items_in(given.get("needs")))),
        "retries": count_in(given.get("retries"), _WEBHOOK_RETRIES * (kind == "webhook"), _MAX_RETRIES),
        "may_fail": truth_in(given.get("optional")),
        "secrets": tuple(map(_secret, items_in(given.get("secrets")))),
    }
    if test := given.get("if"):
        with at_line(test):
            settings["condition"] = parse_condition(word_in(test, "a condition"))
    if kind in _TIMEOUTS:
        settings["seconds"] = seconds_in(given.get("timeout"), *_TIMEOUTS[kind])
    if kind != "if":
        settings |= {"subject": word_in(given[kind], f"what to {kind}")} | _own_settings(kind, given)
    return Step(name, kind, key.line, **settings), given


def _kind(name: str, given: dict[str, Node], line: int) -> StepKind:
    kinds = [kind for kind in _KINDS if kind in given]
    if len(kinds) > 1:
        raise refusal(
            f"{name} has both {kinds[0]} and {kinds[1]}. Make a step of each.", given[kinds[1]].line
        )
    if not kinds and "if" not in given:
        raise refusal(f"{name} does nothing. Give it one of: {', '.join(_KINDS)}.", line)
    kind: StepKind = kinds[0] if kinds else "if"
    for key, value in given.items():
        if key not in (known := (kind, *_KINDS.get(kind, ()), *_COMMON)):
            raise refusal(
                f"{key} has no meaning beside {kind}. The keys there are: {', '.join(known)}.", value.line
            )
    required = [key for key in _KINDS.get(kind, ()) if key in _REQUIRED]
    if required and given.keys().isdisjoint(required):
        raise refusal(f"{kind} needs {' or '.join(required)} beside it. Add that to {name}.", line)
    return kind


def _own_settings(kind: StepKind, given: dict[str, Node]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if text := given.get("text") or given.get("message"):
        found["text"] = text_in(text, "the text")
    if place := given.get("to") or given.get("into"):
        found["to"] = word_in(place, "a path")
    if fields := given.get("fields"):
        if not isinstance(fields.value, dict):
            raise refusal("fields are keys and values, as in {status: done}.", fields.line)
        found["fields"] = compact(_data(fields))
    if kind == "run":
        found["memory"] = memory_in(given.get("memory"))
    elif kind == "wait":
        found["seconds"] = seconds_in(given["wait"], 0, 365 * _DAY)
    elif kind == "webhook":
        found |= _webhook(given)
    elif kind == "materialize":
        found["force"] = "force" in given and truth_in(given["force"])
        found["load"] = {name: word_in(node, name) for name, node in given.items() if name in OPTIONS}
        for name, value in found["load"].items():
            with at_line(given[name]):
                load_options([(name, value)], "key")
    elif kind == "refresh":
        with at_line(given[kind]):
            found["subject"] = normal_path(word_in(given[kind], "a path").encode()).decode()
    return found


def _data(node: Node) -> Value:
    """A number that JSON would spell otherwise, such as 01234 or +49, stays as the text that was written."""
    if isinstance(node.value, list):
        return [_data(item) for item in node.value]
    if isinstance(node.value, dict):
        return {name: _data(item) for name, (_, item) in node.value.items()}
    value = typed_value(node)
    return value if value is None or isinstance(value, bool) or value == Number(node.value) else node.value


def _secret(node: Node) -> str:
    with at_line(node):
        return require_secret_name(word_in(node, "a secret's name"))


def _webhook(given: dict[str, Node]) -> dict[str, Any]:
    url = word_in(given["webhook"], "a URL")
    is_secret = url.strip("${}") in (one.value for one in items_in(given.get("secrets")))
    if not is_secret and not re.fullmatch(r"(?i)https?://[^\s/?#$@\\]+(?:[/?]\S*)?", url):
        reason = (
            "a webhook's URL is like https://example.com/hook, with no variable or password before its path"
        )
        raise refusal(f"{reason}. Or give all of it as one secret.", given["webhook"].line)
    method = word_in(given["method"], "a method").upper() if "method" in given else "POST"
    if method not in _METHODS:
        raise refusal(f"the method is one of {', '.join(_METHODS)}.", given["method"].line)
    headers, body = {}, given.get("body")
    if node := given.get("headers"):
        if not isinstance(node.value, dict):
            raise refusal("headers are keys and values, as in {X-Team: sales}.", node.line)
        for name, (key, value) in node.value.items():
            if not _HEADER.fullmatch(name):
                raise refusal(f"{shown(name)} is not a header that can be set. Remove it.", key.line)
            headers[name] = text_in(value, "a header's value")
    return {
        "method": method,
        "headers": headers,
        "body": compact(body.value if isinstance(body.value, str) else _data(body)) if body else "null",
    }
