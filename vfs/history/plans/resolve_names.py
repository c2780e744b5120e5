"""Making a plan's names into a tree: each in a folder that will exist, none twice, and no loop."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from vfs.history.plans.apply_change import FORGOTTEN, Change, fold
from vfs.history.plans.plan import ROOT_DOCUMENT, Key, MergeConflict, MergeConflictError, Plan, Target


async def work_out(
    plan: Plan,
    changes: Sequence[Change],
    group_of: Callable[[Change], Hashable] = lambda change: change.origin,
) -> Plan:
    """Whatever conflicts is left out with all its group, and the rest is worked out again without it."""
    states = [state for change in changes for state in (change.before, change.after) if state]
    await plan.load([*(c.document for c in changes), *(spot.folder for s in states for spot in s.spots)])
    documents = {change.document for change in changes}
    paths = {change.origin: change.path for change in changes}
    while True:
        known = len(plan.conflicts)
        groups = {group_of(change) for change in changes if change.origin in plan.conflicts}
        plan.targets.clear()
        for change in changes:
            if group_of(change) not in groups:
                try:
                    await fold(plan, change, documents)
                except MergeConflictError as error:
                    now = plan.targets.get(change.document)
                    plan.conflicts.setdefault(
                        change.origin, MergeConflict(now.path if now else change.path, str(error))
                    )
        if len(plan.conflicts) == known:
            await _NameResolver(plan, paths).run()
        if len(plan.conflicts) == known:
            return plan


class _NameResolver:
    def __init__(self, plan: Plan, paths: dict[int, bytes]) -> None:
        self._plan = plan
        self._paths = paths
        # The folder that stands for each one that has been placed.
        self._folders: dict[int, int] = {ROOT_DOCUMENT: ROOT_DOCUMENT}
        self._new_folders: dict[Key, int] = {}

    async def run(self) -> None:
        known = len(self._plan.conflicts)
        for target in sorted(self._changed(), key=lambda target: target.path):
            try:
                await self._place(target)
            except MergeConflictError as error:
                self._conflict(target, str(error))
        for check in (self._refuse_loops, self._remove_emptied_folders, self._refuse_doubles):
            if len(self._plan.conflicts) == known:
                await check()

    def _changed(self) -> list[Target]:
        return [target for target in self._plan.targets.values() if target.origins]

    def _conflict(self, target: Target, reason: str) -> None:
        for origin in target.origins:
            self._plan.conflicts.setdefault(origin, MergeConflict(self._paths[origin], reason))

    async def _place(self, target: Target) -> None:
        if target.now and target.now.source:
            raise MergeConflictError("it shows a source, which only mountctl source changes")
        if target.wanted and target.text is None and target.like.forgotten:
            raise MergeConflictError(FORGOTTEN)
        if target.like.is_folder and not target.now:
            if not target.doomed:
                await self._folder(target.document, target)
            elif target.document not in self._folders:
                target.wanted = []
        else:
            target.wanted = list(
                dict.fromkeys([(await self._folder(folder, target), name) for folder, name in target.wanted])
            )
            await self._drop_if_there(target)

    async def _drop_if_there(self, target: Target) -> None:
        """A new file that is already there, just so, is no conflict."""
        if target.now or len(target.wanted) != 1 or target.text is not None:
            return
        there = await self._plan.occupant(target.wanted[0])
        if (
            there
            and target.wanted[0] in there.wanted
            and there.text is None
            and (there.like.mode, there.like.target) == (target.like.mode, target.like.target)
            and (not there.like.is_file or await self._plan.tree.contents.are_same(there.like, target.like))
        ):
            target.wanted = []

    async def _folder(self, document: int, needed_by: Target) -> int:
        """One that has gone is made again, unless another folder has its name: that one will do."""
        if document not in self._folders:
            folder = await self._plan.target(document)
            if folder is None:
                raise MergeConflictError(
                    "its folder is out of sight, or belongs to changes that were left out"
                )
            self._folders[document] = document
            try:
                await self._find_home(folder, needed_by)
            except MergeConflictError:
                del self._folders[document]
                raise
        found = above = self._folders[document]
        # Folders that are made for its sake conflict with it, and are held to its writers' views.
        while above != ROOT_DOCUMENT and not (folder := self._plan.targets[above]).now and folder.wanted:
            if needed_by.origins <= folder.origins:
                break
            folder.origins |= needed_by.origins
            folder.writers |= needed_by.writers
            above = self._folders.get(folder.wanted[0][0], ROOT_DOCUMENT)
        return found

    async def _find_home(self, folder: Target, needed_by: Target) -> None:
        if folder.now:
            folder.wanted = [(await self._folder(parent, folder), name) for parent, name in folder.wanted]
            return
        parent, name = (folder.wanted or folder.keys)[0]
        key = (await self._folder(parent, needed_by), name)
        there = await self._plan.occupant(key)
        if there and there.like.is_folder and key in there.wanted:
            if there.doomed and folder.wanted:
                # It was removed and made anew, so it stays as what it was made.
                there.like = replace(there.like, mode=folder.like.mode, xattrs=folder.like.xattrs)
                there.writers |= folder.writers
            there.doomed, folder.wanted = False, []
            self._folders[folder.document] = await self._folder(there.document, needed_by)
        else:
            first = self._folders[folder.document] = self._new_folders.setdefault(key, folder.document)
            folder.wanted, folder.doomed = [key] if first == folder.document else [], False

    async def _refuse_loops(self) -> None:
        for target in self._changed():
            moves = target.like.is_folder and target.wanted and target.wanted != target.present
            if moves and target in self._plan.ancestors(target.wanted[0]):
                self._conflict(target, "it would end up inside itself, since another folder has been moved")

    async def _remove_emptied_folders(self) -> None:
        plan = self._plan
        inside: dict[int, list[Target]] = defaultdict(list)
        for target in plan.targets.values():
            for folder, _ in target.wanted:
                inside[folder].append(target)
        doomed = [target for target in self._changed() if target.doomed and target.now]
        for target in sorted(doomed, key=lambda target: -len(plan.ancestors(target.wanted[0]))):
            assert target.now
            if target.path in plan.occupied or plan.wanted_path(target.wanted[0]) in plan.occupied:
                continue
            if not any(child.wanted for child in inside[target.document]) and all(
                stat.document in plan.targets
                for _, stat in await plan.tree.metadata.children(target.now.inode)
            ):
                target.wanted = []

    async def _refuse_doubles(self) -> None:
        arriving: dict[Key, list[Target]] = defaultdict(list)
        for target in self._changed():
            for key in target.wanted:
                if key not in target.present:
                    arriving[key].append(target)
        for key, targets in arriving.items():
            there = await self._plan.occupant(key)
            if len(targets) > 1 or (there and key in there.wanted):
                for target in targets:
                    self._conflict(target, "something else has taken its name meanwhile")
