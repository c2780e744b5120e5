"""What a workflow's or a function's file says. Postgres keeps this as JSON, and reads some of it."""

import re
from typing import Literal

from msgspec import Struct

from backends.postgres.arguments import Glob

TriggerKind = Literal[
    "manual", "created", "changed", "removed", "field", "source", "opened", "decided", "every", "cron", "save"
]
StepKind = Literal[
    "run",
    "write",
    "append",
    "update",
    "move",
    "remove",
    "wait",
    "webhook",
    "refresh",
    "materialize",
    "approve",
    "if",
]
# Any of these, each of which is all of its tests. A test is one word, or two with an operator between them.
Condition = list[list[list[str]]]

_SUFFIX = re.compile(rb"\.(workflow|function)\.ya?ml\Z")


class Trigger(Struct, frozen=True, omit_defaults=True):
    """One item of a workflow's or a function's `on`."""

    kind: TriggerKind
    # As it is shown.
    text: str
    glob: Glob | None = None
    field: str = ""
    to: str | None = None
    seconds: float = 0
    cron: str = ""
    # Of its glob.
    line: int = 0


class Step(Struct, frozen=True, omit_defaults=True):
    """One step of a workflow."""

    name: str
    kind: StepKind
    line: int
    # What follows its kind: a command, a path, a URL or a person.
    subject: str = ""
    needs: tuple[str, ...] = ()
    condition: Condition | None = None
    # A file's text, or a question's.
    text: str | None = None
    # This and `body` are JSON in a string, since Postgres would put their keys in another order.
    fields: str = "{}"
    # Where a file or its rows go.
    to: str = ""
    method: str = "POST"
    headers: dict[str, str] = {}
    body: str = "null"
    secrets: tuple[str, ...] = ()
    # How long it waits, or may take.
    seconds: float = 0
    memory: int = 0
    retries: int = 0
    may_fail: bool = False
    # The options of a `materialize`.
    load: dict[str, str] = {}
    force: bool = False


class Workflow(Struct, frozen=True, omit_defaults=True):
    """What a NAME.workflow.yaml says."""

    agent: str
    agent_line: int
    triggers: tuple[Trigger, ...]
    # Each comes after those that it needs.
    steps: tuple[Step, ...]
    description: str = ""
    zone: str = "UTC"
    # Whether each time that passed with no worker gets a run, and not only the last.
    catches_up: bool = False
    # How often it may set itself off.
    repeats: int = 0
    # The agents that may see what their own code made of what is hidden from them.
    discloses_to: tuple[str, ...] = ()
    discloses_to_all: bool = False

    @property
    def has_secrets(self) -> bool:
        return any(step.secrets for step in self.steps)

    def before(self, step: Step) -> list[Step]:
        """Those that it needs, and that they need."""
        names = set(step.needs)
        for other in reversed(self.steps):
            if other.name in names:
                names.update(other.needs)
        return [other for other in self.steps if other.name in names]


class Function(Struct, frozen=True, omit_defaults=True):
    """What a NAME.function.yaml says."""

    triggers: tuple[Trigger, ...]
    command: str
    # Whether its output takes the place of the content.
    transforms: bool
    seconds: float
    memory: int
    description: str = ""


def name_of(path: bytes) -> str:
    return _SUFFIX.sub(b"", path.rpartition(b"/")[2]).decode(errors="replace")


def is_function(path: bytes) -> bool:
    return bool((found := _SUFFIX.search(path)) and found[1] == b"function")
