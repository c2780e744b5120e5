"""WORKSPACE.md: how to work here, for one agent's view, in under 500 words."""

from backends.postgres.replies import Agent
from vfs.control.virtual import TextFile
from vfs.core.access.globs import rule_text
from vfs.workspace import Workspace

_MAX_RULE_WORDS = 50

_GUIDE = """\
# Workspace {workspace}

You are **{agent}**. Other agents share this folder. Use `cat`, `grep`, `>` and `git`.
Each save is a commit in your name, which others see at once.

## Your view

{view}

## Finding things

Read `.vfs/playbooks` first: it lists this team's skills, policies and prompts.
`cat '.vfs/search/who owns billing?limit=5'` ranks passages; `.vfs/grep/PATTERN` is a quick `grep -rn`.
Write `%2F` for `/`.

## Working with others

- Read a file just before you change it. If someone saved it in between, both edits are merged; where they
  cannot be, or you never read it, yours lands and `.vfs/conflicts/` keeps both.
- To post to a shared log, append: `echo "done" >> log.md`. No line is lost.
- For a counter or a queue, use `flock FILE COMMAND`, which binds every agent (on a file, not a folder).
- To keep others off a file or folder: `echo "lock /plan.md --for 10m" > .vfs/ctl`, then `unlock /plan.md`.
- Say why you change things: `echo "message Draft the plan" > .vfs/ctl` labels your next saves.

## Tables

`TABLE/KEY.json` is a row, and `TABLE/new.json` inserts one. Query with `'TABLE.csv?COLUMN=eq.VALUE'`.
To try a load, append to `'TABLE.csv?dry-run'`, then read it.

## When a write is refused

`cat .vfs/errors` gives the reason. Shells ignore errors from closing a file, so look at `.vfs/status` before
you finish. Refused content is kept as `NAME.rejected`, for you alone.

## The control folder

`.vfs`, at the top of this folder, opens by name but is not listed.

| path | holds |
|---|---|
| `.vfs/status` | your view and sources; your proposed, refused and conflicting files |
| `.vfs/log` | recent saves; filter it like `'.vfs/log?agent=eq.{agent}&limit=5'` |
| `.vfs/history/PATH`, `.vfs/at/2h/` | a file's versions; the tree as it was |
| `.vfs/links/PATH`, `.vfs/why/PATH` | its links; what its writer had read |
| `.vfs/branches/NAME/` | a private copy: `mkdir` it, then `merge NAME` in `ctl` |
| `.vfs/requests/` | answers to your proposals |
| `.vfs/workflows`, `.vfs/runs/` | automation, and its logs |
| `.vfs/agents`, `.vfs/locks` | who is here; who holds what |
| `.vfs/watch`, `.vfs/follow/PATH` | streams of saves, and of appends |
| `.vfs/ctl` | takes commands, such as `restore` and `submit`; read it |

`watch` and `follow` never end, so use `timeout` or `head -n 1`.
"""

_RULES = """\
The last rule that matches a path decides, and a folder's rule covers what is in it. With `append` you may
make files and add to their ends. With `propose` only you see your writes, until a person approves them.
`local` paths are never shared. What no rule matches does not exist for you. Paths start at this folder.

{rules}"""


def guide_text(workspace: str, agent: Agent) -> str:
    return _GUIDE.format(workspace=workspace, agent=agent.name, view=_view_text(agent))


def _view_text(agent: Agent) -> str:
    if agent.owner:
        return "You own this workspace, and may read and write everything."
    if not agent.rules:
        return "You have no rules yet, so you can see nothing. Ask the owner for access."
    lines: list[str] = []
    for rule in agent.rules:
        line = f"- `{rule_text(*rule)}`"
        if len(" ".join([*lines, line]).split()) > _MAX_RULE_WORDS:
            lines.append(f"- and {len(agent.rules) - len(lines)} more, in `.vfs/status`")
            break
        lines.append(line)
    return _RULES.format(rules="\n".join(lines))


class GuideFile(TextFile):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(self._text)
        self._workspace = workspace
        self._by_view: dict[int, bytes] = {}

    async def size(self) -> int:
        """For listings, which take no snapshots."""
        return len(await self._text())

    async def prepare_open(self, flags: int) -> None:
        await super().prepare_open(flags)
        await self._workspace.head()

    async def _text(self) -> bytes:
        view = self._workspace.view_number
        if view not in self._by_view:
            agent = await self._workspace.agents.named(self._workspace.agent)
            self._by_view = {view: guide_text(self._workspace.name, agent).encode()}
        return self._by_view[view]
