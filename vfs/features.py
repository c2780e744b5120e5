"""Giving a workspace all that the core leaves to features. Each is imported when it is first needed."""

from typing import TYPE_CHECKING

from backends.postgres.api.rules import Constraints, Role, ValidationResult, WriteConstraints
from backends.postgres.arguments import Tree
from vfs import sources
from vfs.core.commit.validation import Content
from vfs.core.nodes import Node
from vfs.workspace import Workspace

if TYPE_CHECKING:
    from vfs.rules.screening import RuleScreen


async def _check(role: Role, terms: Constraints, content: Content) -> ValidationResult:
    if role in ("workflow", "binding", "function"):
        from vfs.workflows import validation as workflows

        return await workflows.check(role, terms, content)
    from vfs.rules.checking import check

    return await check(role, terms, content)


def _screen(terms: WriteConstraints, start: int, before: bytes, encoding: str | None) -> "RuleScreen":
    from vfs.rules.screening import RuleScreen

    return RuleScreen(terms, start, before, encoding)


def provide(workspace: Workspace) -> None:
    async def derive(tree: Tree, base: bytes, suffix: bytes) -> Node | None:
        from vfs.memory.tables import table_node

        workspace.read_set.note_path(tree, base)
        return await table_node(workspace.reader(tree), base, suffix)

    sources.provide(workspace)
    workspace.provide_rules(_check, _screen, derive)
