"""Reading a workflow's or a function's file. Each refusal gives its line."""

from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from backends.errors import refusal, shown
from vfs.core.access.agents import check_label
from vfs.formats.tables.names import did_you_mean
from vfs.formats.yaml_tree import Node, pairs_of
from vfs.rules.yaml_text import (
    items_in,
    maybe_unfinished,
    parse_pairs,
    require_whole_texts,
    settings_in,
    word_in,
)
from vfs.workflows.model import Function, Step, Workflow
from vfs.workflows.step_parser import parse_step
from vfs.workflows.trigger_parser import MAX_TRIGGERS, glob_trigger, with_triggers
from vfs.workflows.values import at_line, count_in, memory_in, seconds_in, truth_in
from vfs.workflows.variables import BUILT_IN, OPEN_PREFIXES, names_in, variable_name

MAX_STEPS, MAX_REPEATS = 100, 100
FUNCTION_SECONDS, MAX_FUNCTION_SECONDS = 10, 60

_KEYS = {
    "workflow": ("description", "as", "on", "steps", "repeats", "disclose"),
    "function": ("description", "on", "check", "transform", "timeout", "memory"),
}
_TELLING = {"steps": "workflow", "check": "function", "transform": "function"}
# The settings in which variables are filled in. In a command, that is for the shell.
_TEMPLATES: tuple[str, ...] = ("if", "write", "append", "update", "move", "remove", "materialize", "webhook")
_TEMPLATES += ("text", "message", "fields", "to", "headers", "body")


def parse_workflow(data: bytes, encoding: str | None = None) -> Workflow:
    with maybe_unfinished():
        given = _settings(data, encoding, "workflow")
        if "as" not in given:
            raise refusal("it needs the agent that it runs as. Add `as: AGENT`.", 1)
        workflow = Workflow(
            _agent(given["as"]),
            given["as"].line,
            triggers=(),
            steps=(),
            description=_description(given),
            repeats=count_in(given.get("repeats"), 0, MAX_REPEATS),
        )
        workflow = with_triggers(workflow, given.get("on"))
        steps, settings = _steps(given.get("steps"))
        workflow = replace(workflow, steps=steps)
        for step in steps:
            _require_known_variables(workflow, step, settings[step.name])
        return _with_disclosed(workflow, given.get("disclose"))


def parse_function(data: bytes, encoding: str | None = None) -> Function:
    with maybe_unfinished():
        given = _settings(data, encoding, "function")
        if not (globs := items_in(given.get("on"))):
            raise refusal("it needs the files that it is for. Add one like `on: /data/*.json`.", 1)
        line = given["on"].line
        if len(globs) > MAX_TRIGGERS:
            raise refusal(f"a function has at most {MAX_TRIGGERS} globs. Use wider ones.", line)
        if ("check" in given) == ("transform" in given):
            raise refusal("it needs either `check: COMMAND` or `transform: COMMAND`. Give one.", line)
        return Function(
            tuple(glob_trigger("save", "saving", one) for one in globs),
            word_in(given.get("check") or given["transform"], "a command"),
            "transform" in given,
            seconds_in(given.get("timeout"), FUNCTION_SECONDS, MAX_FUNCTION_SECONDS),
            memory_in(given.get("memory")),
            _description(given),
        )


def _settings(data: bytes, encoding: str | None, kind: str) -> dict[str, Node]:
    pairs = parse_pairs(data, encoding)
    kinds = {_TELLING[name]: key for name, (key, _) in pairs.items() if name in _TELLING}
    if kinds and kind not in kinds:
        other, key = kinds.popitem()
        reason = f"this is a {other}'s text, and a file is one only if its name ends in .{other}.yaml."
        raise refusal(f"{reason} Rename it.", key.line)
    for _, value in pairs.values():
        for node in _nodes(value):
            require_whole_texts(pairs_of(node))
    return settings_in(pairs, _KEYS[kind])


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for inner in node.value if isinstance(node.value, list) else chain(*pairs_of(node).values()):
        yield from _nodes(inner)


def _description(given: dict[str, Node]) -> str:
    return " ".join(word_in(given["description"], "a description").split()) if "description" in given else ""


def _agent(node: Node) -> str:
    with at_line(node):
        return check_label(word_in(node, "an agent's name"), "an agent")


def _with_disclosed(workflow: Workflow, node: Node | None) -> Workflow:
    if node and isinstance(node.value, str) and node.value.lower() in ("true", "false"):
        return replace(workflow, discloses_to_all=truth_in(node))
    return replace(workflow, discloses_to=tuple(map(_agent, items_in(node))))


def _steps(node: Node | None) -> tuple[tuple[Step, ...], dict[str, dict[str, Node]]]:
    if node is None or not isinstance(node.value, dict) or not node.value:
        reason = "it needs steps, each under its name and with no dash, as in `steps: {count: {run: wc -w}}`."
        raise refusal(reason, node.line if node else 1)
    if len(node.value) > MAX_STEPS:
        raise refusal(f"a workflow has at most {MAX_STEPS} steps. Split it.", node.line)
    steps, settings, variables = dict[str, Step](), {}, dict[str, str]()
    for key, value in node.value.values():
        step, settings[word_in(key, "a step's name")] = parse_step(key, value)
        if (other := variables.get(variable_name(step.name))) is not None:
            raise refusal(f"{step.name} and {other} would share their variables. Rename one.", step.line)
        steps[step.name], variables[variable_name(step.name)] = step, step.name
    for step in steps.values():
        for name in step.needs:
            if name not in steps:
                hint = did_you_mean(name, steps) or f" The steps are: {', '.join(steps)}."
                raise refusal(f"there is no step {shown(name)}.{hint}", settings[step.name]["needs"].line)
    return _in_order(steps, settings), settings


def _in_order(steps: dict[str, Step], settings: dict[str, dict[str, Node]]) -> tuple[Step, ...]:
    """As they are written, but for those that come before what they need."""
    placed: dict[str, Step] = {}

    def place(step: Step, waiting: list[str]) -> None:
        if step.name in waiting:
            circle = " needs ".join([*waiting[waiting.index(step.name) :], step.name])
            raise refusal(
                f"{circle}, so none can start. Remove one of those.", settings[step.name]["needs"].line
            )
        if step.name not in placed:
            for name in step.needs:
                place(steps[name], [*waiting, step.name])
            placed[step.name] = step

    for step in steps.values():
        place(step, [])
    return tuple(placed.values())


def _require_known_variables(workflow: Workflow, step: Step, given: dict[str, Node]) -> None:
    def of_steps(steps: Iterable[Step]) -> dict[str, str]:
        return {
            f"{kind}_{variable_name(one.name)}": one.name for one in steps for kind in ("OUTPUT", "STATE")
        }

    everyone, known = of_steps(workflow.steps), {*BUILT_IN, *step.secrets, *of_steps(workflow.before(step))}
    for key in given.keys() & {*_TEMPLATES, "run"}:
        for node in _nodes(given[key]):
            for name in names_in(node.value) if isinstance(node.value, str) else ():
                if name in everyone and name not in known:
                    raise refusal(
                        f"${name} is there only after {everyone[name]}. Add that to `needs`.", node.line
                    )
                if key != "run" and name not in known and not name.startswith(OPEN_PREFIXES):
                    hint = did_you_mean(name, known) or " List a secret under `secrets`, or write $$ for a $."
                    raise refusal(f"there is no variable ${name}.{hint}", node.line)
