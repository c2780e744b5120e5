"""The ops of one of an import's commits, which are gathered while the one before is being committed."""

from backends.postgres.arguments import Link, Make, Remove, Update, made_by
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import OpenSave
from vfs.core.content.write_buffer import WriteBuffer

_INLINE_PER_COMMIT = 16 << 20

ImportOp = Make | Update | Link | Remove


class Numbering:
    """The numbers of an import's new inodes. Until its op is committed, each is `made_by` that op's index."""

    def __init__(self) -> None:
        self.ops = 0
        self._committed: dict[int, int] = {}
        self._wanted: list[int] = []

    def keep(self, number: int) -> None:
        """Later ops may name this one."""
        self._wanted.append(number)

    def inode(self, number: int) -> int:
        return self._committed.get(number, number)

    def committed(self, first_op: int, ops: int, first_id: int) -> None:
        own = range(first_op, first_op + ops)
        self._committed |= {n: first_id + made_by(n) - first_op for n in self._wanted if made_by(n) in own}
        self._wanted = [number for number in self._wanted if number not in self._committed]


class Batch:
    """The ops of one commit of an import, with the write buffers that hold their files' bytes."""

    def __init__(self, numbering: Numbering, max_ops: int) -> None:
        self._numbering, self._max_ops = numbering, max_ops
        self._first = numbering.ops
        self.ops: list[ImportOp] = []
        self._buffers: list[tuple[Make | Update, WriteBuffer]] = []
        self._inline = 0

    @property
    def is_full(self) -> bool:
        return len(self.ops) >= self._max_ops or self._inline >= _INLINE_PER_COMMIT

    def add(self, op: ImportOp) -> int:
        """Returns the number of the inode that it makes, if it makes one."""
        self.ops.append(op)
        self._numbering.ops += 1
        return made_by(self._numbering.ops - 1)

    def fill(self, op: Make | Update, buffer: WriteBuffer) -> None:
        self._buffers.append((op, buffer))
        self._inline += buffer.buffered

    async def commit(self, committer: Committer, save: OpenSave) -> None:
        for filled, buffer in self._buffers:
            await buffer.settle()
            filled.edit = buffer.edit()
        for op in self.ops:
            if not isinstance(op, Update):
                op.parent = self._named(op.parent)
            if isinstance(op, Link):
                op.inode = self._named(op.inode)
        _mark_runs(self.ops)
        receipt = await committer.commit(self.ops, save, unfinished=self.is_full)
        self._numbering.committed(self._first, len(self.ops), receipt.first_id)

    def _named(self, number: int) -> int:
        inode = self._numbering.inode(number)
        return inode if inode > 0 else inode + self._first


def _mark_runs(ops: list[ImportOp]) -> None:
    """Postgres makes a run of ordinary small files in one folder several times as fast."""
    linked = {op.inode for op in ops if isinstance(op, Link)}
    first: Make | None = None
    for number, op in enumerate(ops):
        if isinstance(op, Make) and _is_ordinary(op) and made_by(number) not in linked:
            first = first if first and first.parent == op.parent else op
            first.alike += 1
        else:
            first = None


def _is_ordinary(op: Make) -> bool:
    edit = op.edit
    if edit is None or edit.database or op.xattrs:
        return False
    return not edit.size or (len(edit.extents) == 1 and len(edit.extents[0].data or b"") == edit.size)
