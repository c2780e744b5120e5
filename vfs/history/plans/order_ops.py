"""Turning a plan into the ops of one commit, in an order in which each is possible."""

import time
from collections import Counter
from itertools import zip_longest
from stat import S_ISGID, S_ISUID
from typing import NamedTuple

from backends.postgres.arguments import Edit, Link, Make, Op, Remove, Rename, Update, made_by
from vfs.core.content.write_buffer import edit_of
from vfs.core.session.metadata_cache import ROOT
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.paths import MAX_NAME_LENGTH
from vfs.history.plans.apply_change import LOG_LIMIT
from vfs.history.plans.plan import ROOT_DOCUMENT, Key, Plan, Target


class _Move(NamedTuple):
    """With no `old` a name is made, and with no `new` one is removed."""

    target: Target
    old: Key | None
    new: Key | None


class Ordering:
    """Builds the ops of a plan's commit, so that no op needs a name or a folder that a later one provides."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.ops: list[Op] = []
        # For each op, the agents whose work it commits.
        self.writers: list[list[int]] = []
        live = [target for target in plan.targets.values() if target.now]
        self._inodes = {ROOT_DOCUMENT: ROOT} | {t.document: t.now.inode for t in live if t.now}
        self._taken = {key for target in live for key in target.keys}
        self._sizes = Counter(folder for folder, _ in self._taken)
        self._parents = {target.document: target.keys[0][0] for target in live if target.keys}

    async def run(self) -> None:
        moves: list[_Move] = []
        for target in self._plan.targets.values():
            if target.now and target.wanted:
                await self._update(target)
            left = [key for key in target.present if key not in target.wanted]
            came = [key for key in target.wanted if key not in target.present]
            moves += [_Move(target, old, new) for old, new in zip_longest(left, came)]
        moves.sort(key=self._rank)
        while moves:
            waiting = [move for move in moves if not await self._try(move)]
            moves = waiting if len(waiting) < len(moves) else self._move_aside(waiting)

    def _rank(self, move: _Move) -> tuple[int, int]:
        """Removals from the inside out, then the rest from the outside in."""
        return (1, len(self._plan.ancestors(move.new))) if move.new else (0, -len(move.target.path))

    def _add(self, target: Target, op: Op) -> None:
        self.ops.append(op)
        self.writers.append(sorted(target.writers))

    async def _update(self, target: Target) -> None:
        now, like = target.now, target.like
        assert now
        op = Update(inode=now.inode)
        if like.mode != now.mode:
            op.mode = like.mode
        if like.xattrs != now.xattrs:
            op.xattrs = dict.fromkeys(now.xattrs or {}) | (like.xattrs or {})
        if now.is_file and (target.text is not None or like.content_version != now.content_version):
            op.mtime, op.edit = time.time_ns(), await self._edit(target)
            op.like = None if op.edit else (like.inode, like.version)
            # An edit would clear them.
            if like.mode & (S_ISUID | S_ISGID):
                op.mode = like.mode
        if op != Update(inode=now.inode):
            self._add(target, op)

    async def _edit(self, target: Target) -> Edit | None:
        """What only adds to a file is committed as an append, which is all that some views allow."""
        tree, now, text = self._plan.tree, target.now, target.text
        size = target.like.size if text is None else len(text)
        if (
            now
            and not now.forgotten
            and now.size < size <= min(LOG_LIMIT, now.size + MERGE_LIMIT)
            and not now.quiet
        ):
            whole = await tree.contents.read_all(target.like) if text is None else text
            if not target.like.quiet and whole.startswith(await tree.contents.read_all(now)):
                return await edit_of(tree.contents.blocks, whole[now.size :], append=True)
        return None if text is None else await edit_of(tree.contents.blocks, text)

    async def _try(self, move: _Move) -> bool:
        target, old, new = move
        if new and (new in self._taken or new[0] not in self._inodes or self._is_inside(new[0], target)):
            return False
        if old and new:
            self._add(target, Rename(self._inodes[old[0]], old[1], self._inodes[new[0]], new[1], "keep"))
        elif old:
            if self._sizes[target.document]:
                return False
            self._add(target, Remove(self._inodes[old[0]], old[1], target.like.is_folder))
        elif new and target.document in self._inodes:
            self._add(target, Link(self._inodes[new[0]], new[1], self._inodes[target.document]))
        elif new:
            op = await self._making(target, new)
            self._inodes[target.document] = made_by(len(self.ops))
            self._add(target, op)
        self._record(move)
        return True

    async def _making(self, target: Target, key: Key) -> Make:
        like = target.like
        op = Make(self._inodes[key[0]], key[1], like.rdev, like.target, like=(like.inode, like.version))
        op.mode, op.uid, op.gid = like.mode, like.uid, like.gid
        op.xattrs = dict(like.xattrs or {}) or None
        if target.text is None:
            op.atime, op.mtime = like.atime, like.mtime
        else:
            op.edit = await self._edit(target)
        return op

    def _record(self, move: _Move) -> None:
        if move.old:
            self._taken.remove(move.old)
            self._sizes[move.old[0]] -= 1
        if move.new:
            self._taken.add(move.new)
            self._sizes[move.new[0]] += 1
            self._parents[move.target.document] = move.new[0]

    def _is_inside(self, folder: int, target: Target) -> bool:
        while target.like.is_folder and folder not in (ROOT_DOCUMENT, target.document):
            folder = self._parents[folder]
        return folder == target.document

    def _move_aside(self, moves: list[_Move]) -> list[_Move]:
        """Every move waits for another, as in a swap, so one name makes way under a passing one."""
        awaited = {move.new for move in moves}
        stuck = next(move for move in moves if move.old and move.old in awaited)
        assert stuck.old
        folder, name = stuck.old
        aside = (folder, (b".moving-%d-" % len(self.ops) + name)[:MAX_NAME_LENGTH])
        self._add(stuck.target, Rename(self._inodes[folder], name, self._inodes[folder], aside[1], "keep"))
        self._record(stuck._replace(new=aside))
        return [stuck._replace(old=aside) if move is stuck else move for move in moves]
