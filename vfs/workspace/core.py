"""The parts that stored files and folders work with."""

from dataclasses import dataclass

import trio

from backends.postgres.calls import Calls
from vfs.workspace.blocks import Blocks
from vfs.workspace.commits import Committer
from vfs.workspace.contents import Contents
from vfs.workspace.locks import Locks
from vfs.workspace.merge_bases import MergeBases
from vfs.workspace.nodes import Observer
from vfs.workspace.outside import Outside
from vfs.workspace.processes import Processes
from vfs.workspace.refusals import Refusals
from vfs.workspace.replica import Replica
from vfs.workspace.reporting import Reporter
from vfs.workspace.saves import Saves
from vfs.workspace.stale_saves import StaleSaves


@dataclass(frozen=True, slots=True)
class Core:
    calls: Calls
    replica: Replica
    committer: Committer
    blocks: Blocks
    contents: Contents
    saves: Saves
    processes: Processes
    bases: MergeBases
    stale: StaleSaves
    locks: Locks
    refusals: Refusals
    reporter: Reporter
    outside: Outside
    observers: list[Observer]
    nursery: trio.Nursery
