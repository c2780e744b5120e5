"""The parts that stored files and folders work with."""

from dataclasses import dataclass

import trio

from backends.postgres.api.calls import Calls
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import SaveGroups
from vfs.core.content.blocks import Blocks
from vfs.core.content.reader import ContentReader
from vfs.core.local.rejected import Refusals
from vfs.core.nodes import Observer
from vfs.core.processes import Processes
from vfs.core.providers.source_log import SourceLog
from vfs.core.session.audit_buffer import AuditBuffer
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.write.merge_bases import MergeBases
from vfs.core.write.stale_saves import StaleSaves


@dataclass(frozen=True, slots=True)
class Core:
    calls: Calls
    metadata: MetadataCache
    committer: Committer
    blocks: Blocks
    contents: ContentReader
    saves: SaveGroups
    processes: Processes
    bases: MergeBases
    stale: StaleSaves
    locks: Locks
    refusals: Refusals
    reporter: AuditBuffer
    outside: SourceLog
    observers: list[Observer]
    nursery: trio.Nursery
