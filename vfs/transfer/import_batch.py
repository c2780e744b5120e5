"""The steps of one of an import's commits, which are gathered while the one before is still landing."""

from backends.postgres.arguments import Link, Make, Remove, Update, made_by
from vfs.core.commit.save_groups import OpenSave
from vfs.core.content.write_buffer import WriteBuffer
from vfs.core.write.services import Core

_INLINE_PER_COMMIT = 16 << 20

ImportStep = Make | Update | Link | Remove


class Numbering:
    """Until its step has landed, an inode goes by `made_by` of that step's place in the whole import."""

    def __init__(self) -> None:
        self.steps = 0
        self._landed: dict[int, int] = {}
        self._wanted: list[int] = []

    def keep(self, number: int) -> None:
        """Later steps may name this one."""
        self._wanted.append(number)

    def inode(self, number: int) -> int:
        return self._landed.get(number, number)

    def landed(self, first_step: int, steps: int, first_id: int) -> None:
        own = range(first_step, first_step + steps)
        self._landed |= {n: first_id + made_by(n) - first_step for n in self._wanted if made_by(n) in own}
        self._wanted = [number for number in self._wanted if number not in self._landed]


class Batch:
    def __init__(self, numbering: Numbering, most_steps: int) -> None:
        self._numbering, self._most_steps = numbering, most_steps
        self._first = numbering.steps
        self.steps: list[ImportStep] = []
        self._drafts: list[tuple[Make | Update, WriteBuffer]] = []
        self._inline = 0

    @property
    def is_full(self) -> bool:
        return len(self.steps) >= self._most_steps or self._inline >= _INLINE_PER_COMMIT

    def add(self, step: ImportStep) -> int:
        """Returns the number of the inode that it makes, if it makes one."""
        self.steps.append(step)
        self._numbering.steps += 1
        return made_by(self._numbering.steps - 1)

    def fill(self, step: Make | Update, buffer: WriteBuffer) -> None:
        self._drafts.append((step, buffer))
        self._inline += buffer.buffered

    async def land(self, core: Core, save: OpenSave) -> None:
        for filled, buffer in self._drafts:
            await buffer.settle()
            filled.edit = buffer.edit()
        for step in self.steps:
            if not isinstance(step, Update):
                step.parent = self._named(step.parent)
            if isinstance(step, Link):
                step.inode = self._named(step.inode)
        _mark_runs(self.steps)
        receipt = await core.committer.commit(self.steps, save, unfinished=self.is_full)
        self._numbering.landed(self._first, len(self.steps), receipt.first_id)

    def _named(self, number: int) -> int:
        inode = self._numbering.inode(number)
        return inode if inode > 0 else inode + self._first


def _mark_runs(steps: list[ImportStep]) -> None:
    """Postgres makes a run of ordinary small files in one folder several times as fast."""
    linked = {step.inode for step in steps if isinstance(step, Link)}
    first: Make | None = None
    for number, step in enumerate(steps):
        if isinstance(step, Make) and _is_ordinary(step) and made_by(number) not in linked:
            first = first if first and first.parent == step.parent else step
            first.alike += 1
        else:
            first = None


def _is_ordinary(step: Make) -> bool:
    edit = step.edit
    if edit is None or edit.database or step.xattrs:
        return False
    return not edit.size or (len(edit.extents) == 1 and len(edit.extents[0].data or b"") == edit.size)
