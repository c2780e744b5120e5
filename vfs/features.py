"""Registers every feature's hooks with a workspace. Each feature is imported when it is first needed."""

from collections.abc import Sequence
from functools import partial

from backends.postgres.api.calls import Calls
from backends.postgres.api.rules import Constraints, Role, RuleCalls, ValidationResult, WriteConstraints
from backends.postgres.api.search import IndexCalls
from backends.postgres.api.workflows import WorkflowCalls
from backends.postgres.arguments import LIVE, Tree
from backends.postgres.replies import Stat
from vfs import sources
from vfs.core.commit.validation import Content, Rules, Screen
from vfs.core.lru import LruDict
from vfs.core.nodes import Node
from vfs.memory.bases.table_names import TableNames
from vfs.rules.names import READINGS, is_record_name, is_scratch_in_base
from vfs.workspace import Workspace

# A policy is checked for its name alone, even where there are no rules yet.
_POLICY = WriteConstraints("policy")


class _Rules(Rules):
    async def check(self, role: Role, constraints: Constraints, content: Content) -> ValidationResult:
        if role in ("workflow", "binding", "function"):
            from vfs.workflows import validation as workflows

            return await workflows.check(role, constraints, content)
        from vfs.rules.validation import check

        return await check(role, constraints, content)

    def screen(
        self, constraints: WriteConstraints, start: int, before: bytes, encoding: str | None
    ) -> Screen:
        from vfs.rules.validation import RuleScreen

        return RuleScreen(constraints, start, before, encoding)

    def is_scratch(self, name: bytes, *, is_temporary: bool = False) -> bool:
        return (is_temporary and not is_record_name(name)) or is_scratch_in_base(name)

    def constraints_by_name(self, name: bytes) -> WriteConstraints | None:
        return _POLICY if name == b"POLICY.md" else None

    def likely_role(self, name: bytes, constraints: Constraints, *, is_whole: bool) -> Role | None:
        if constraints.schema is None or not is_record_name(name):
            return "file"
        return "record" if is_whole else None


def provide(workspace: Workspace) -> None:
    # The versions of policies and skills that Postgres is known to have noted as read.
    noted: LruDict[tuple[Tree, tuple[int, int]], None] = LruDict(10_000)

    async def note_read(calls: Calls, version: Stat) -> None:
        if (calls.tree, version.content_version) not in noted:
            await RuleCalls(calls).note_read(version)
            noted[calls.tree, version.content_version] = None

    async def open_table(tree: Tree, base: bytes, suffix: bytes) -> Node | None:
        from vfs.memory.bases.tables import table_node

        workspace.read_set.note_path(tree, base)
        return await table_node(workspace.reader(tree), base, suffix)

    async def sweep_index(purged: Sequence[bytes]) -> None:
        await IndexCalls(workspace.calls).sweep(purged[0] if purged else None)

    async def forget_runs(purged: Sequence[bytes]) -> None:
        for path in purged or (None,):
            await WorkflowCalls(workspace.calls.on(LIVE)).forget_runs(path)

    workspace.trees.attach(sources.Sources)
    hooks = workspace.hooks
    hooks.rules = _Rules()
    hooks.virtual_names = partial(TableNames, open_table)
    hooks.on_read |= dict.fromkeys(READINGS, note_read)
    hooks.on_collected = [sweep_index, forget_runs]
