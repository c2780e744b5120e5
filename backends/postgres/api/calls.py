"""The functions that a lease may call, typed. Those that take a `Cursor` also bring invalidations."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from backends.postgres.api.history import HistoryCalls
from backends.postgres.api.leased import NOTHING, Leased, SubjectCalls, as_json
from backends.postgres.api.review import ReviewCalls
from backends.postgres.api.rules import NeedsValidation, Notes
from backends.postgres.api.upkeep import UpkeepCalls
from backends.postgres.arguments import LIVE, Glob, InUse, LockRequest, Op, Rule, Tree
from backends.postgres.driver.pool import Database, Generation
from backends.postgres.replies import (
    Agent,
    Block,
    Conflict,
    Extent,
    Holder,
    Identity,
    Installation,
    Invalidations,
    Listed,
    ListedLock,
    LiveLease,
    MovedHide,
    Opened,
    Policy,
    Presence,
    Pulse,
    Quota,
    QuotaRoom,
    Receipt,
    Reply,
    SaveContext,
    Stat,
)
from backends.postgres.schema.migrate import client_version
from backends.system.keyring import Keyring
from backends.version import VERSION

# Built once: subscripting a type on each call costs more than decoding the reply.
_INVALIDATIONS: type[tuple[Invalidations, None]] = tuple[Invalidations, None]
_STAT: type[tuple[Invalidations, Stat | None]] = tuple[Invalidations, Stat | None]
_Found = tuple[Stat | None, int | None, SaveContext | None]
_FOR_SAVE: type[tuple[Invalidations, _Found]] = tuple[Invalidations, _Found]
_PAGE: type[tuple[Invalidations, list[Listed]]] = tuple[Invalidations, list[Listed]]
_PAGES: type[tuple[Invalidations, list[list[Listed]]]] = tuple[Invalidations, list[list[Listed]]]
_OPENED: type[tuple[Invalidations, Opened | None]] = tuple[Invalidations, Opened | None]
_HOLDER: type[tuple[Invalidations, Holder | None]] = tuple[Invalidations, Holder | None]


class _Committed(Reply, frozen=True):
    invalidations: Invalidations
    receipt: Receipt | None
    needed: NeedsValidation | None = None


class StoredFile(Reply, frozen=True, gc=False):
    path: bytes
    inode: int
    version: int
    size: int


class Cursor(NamedTuple):
    """The last commit that a client has heard of, and the view that it heard through."""

    commit: int
    view: int


class NewCommit(NamedTuple):
    retry_key: int
    save: int | None
    time: int
    message: str | None
    ops: Sequence[Op]
    notes: Notes


async def hello(database: Database) -> Installation:
    return await database.call(Installation, "api_hello")


class Calls(Leased):
    """The filesystem's own calls, on one tree. A feature makes its calls from this: `SearchCalls(calls)`."""

    def __init__(self, database: Database, secret: bytes, keyring: Keyring, tree: Tree = LIVE) -> None:
        super().__init__(database, secret, tree)
        self.keyring = keyring
        self.history, self.review, self.upkeep = HistoryCalls(self), ReviewCalls(self), UpkeepCalls(self)

    def on(self, tree: Tree) -> "Calls":
        return Calls(self.database, self._secret, self.keyring, tree)

    async def renew(self, seconds: float, host: str, pid: int, mount: str | None, in_use: InUse) -> Identity:
        client = VERSION, client_version()
        return await self._call(Identity, "api_renew", seconds, host, pid, mount, as_json(in_use), *client)

    async def pulse(self) -> Pulse:
        return await self._call(Pulse, "api_pulse")

    async def leases(self) -> list[LiveLease]:
        """Every other for the owner, and for another agent its own."""
        return await self._call(list[LiveLease], "api_leases")

    async def close_lease(self) -> None:
        await self._call(NOTHING, "api_close_lease")

    async def present(self) -> list[Presence]:
        return await self._call(list[Presence], "api_present")

    async def invalidations(self, cursor: Cursor, deadline: float) -> tuple[Invalidations, None]:
        return await self._call(_INVALIDATIONS, "api_news", *cursor, deadline=deadline)

    async def stat(self, cursor: Cursor, inode: int) -> tuple[Invalidations, Stat | None]:
        return await self._call(_STAT, "api_stat", *cursor, inode)

    async def lookup(self, cursor: Cursor, folder: int, name: bytes) -> tuple[Invalidations, Stat | None]:
        return await self._call(_STAT, "api_lookup", *cursor, folder, name)

    async def lookup_for_save(
        self, cursor: Cursor, folder: int, name: bytes, removed: Stat | None
    ) -> tuple[Invalidations, _Found]:
        """Also the version that a save there would replace, and the context for that."""
        old = (removed.inode, removed.version) if removed else (None, None)
        return await self._call(_FOR_SAVE, "api_lookup_for_save", *cursor, folder, name, *old)

    async def page(
        self, cursor: Cursor, folder: int, after: bytes, limit: int, prefetch_bytes: int
    ) -> tuple[Invalidations, list[Listed]]:
        return await self._call(_PAGE, "api_list", *cursor, folder, after, limit, prefetch_bytes)

    async def first_pages(
        self, cursor: Cursor, folders: list[int], limit: int, prefetch_bytes: int
    ) -> tuple[Invalidations, list[list[Listed]]]:
        """Of the first folder, and of as many more as fit whole."""
        return await self._call(_PAGES, "api_list_many", *cursor, as_json(folders), limit, prefetch_bytes)

    async def open(
        self,
        cursor: Cursor,
        inode: int,
        access: int,
        prefetch_bytes: int,
        saving_as: tuple[int, bytes] | None = None,
    ) -> tuple[Invalidations, Opened | None]:
        """With `saving_as`, a folder and a name, it also brings the context for a save there."""
        return await self._call(
            _OPENED, "api_open", *cursor, inode, access, prefetch_bytes, *(saving_as or (None, None))
        )

    async def path(self, inode: int) -> bytes:
        return await self._call(bytes, "api_path", inode)

    async def hosts_scratch(self, folder: int, name: bytes) -> bool:
        return await self._call(bool, "api_hosts_scratch", folder, name)

    async def read(self, stat: Stat, start: int, stop: int) -> list[Extent]:
        return await self._slow_call(list[Extent], "api_read", stat.inode, stat.version, start, stop)

    async def contents(
        self, files: Sequence[StoredFile], largest: int
    ) -> list[tuple[Stat, list[Extent] | None] | None]:
        shape = list[tuple[Stat, list[Extent] | None] | None]
        return await self._slow_call(
            shape, "api_contents", as_json([(f.inode, f.version) for f in files]), largest
        )

    async def files(
        self, path: bytes, names: Sequence[bytes], suffix: bytes, ignoring: bool
    ) -> list[StoredFile]:
        return await self._slow_call(list[StoredFile], "api_files", path, as_json(names), suffix, ignoring)

    async def intend_block(self, block: Block) -> None:
        await self._slow_call(NOTHING, "api_intend_block", str(block.id), block.size, block.checksum)

    async def commit(
        self, cursor: Cursor, epoch: int, new: NewCommit, deadline: float
    ) -> tuple[Invalidations, Receipt | NeedsValidation]:
        arguments = new.retry_key, new.save, new.time, new.message, as_json(new.ops), as_json(new.notes)
        reply = await self._call(_Committed, "api_commit", *cursor, epoch, *arguments, deadline=deadline)
        answer = reply.receipt or reply.needed
        assert answer
        return reply.invalidations, answer

    async def agents(self, *, for_sources: bool = False) -> list[Agent]:
        return await self._call(list[Agent], "api_agents", for_sources)

    async def put_agent(
        self, how: Literal["add", "set", "apply", "grant"], name: str, person: bool | None, rules: list[Rule]
    ) -> Agent:
        return await self._call(Agent, "api_put_agent", how, name, person, as_json(rules))

    async def groups(self) -> dict[str, list[tuple[int, bytes]]]:
        return await self._call(dict[str, list[tuple[int, bytes]]], "api_groups")

    async def put_group(self, name: str, rules: list[Rule] | None, keep_moved: bool) -> None:
        await self._call(
            NOTHING, "api_put_group", name, None if rules is None else as_json(rules), keep_moved
        )

    async def moved_hides(self) -> list[MovedHide]:
        return await self._call(list[MovedHide], "api_moved_hides")

    async def announce_move(
        self, old: tuple[int, bytes], new: tuple[int, bytes], is_folder: bool | None = None
    ) -> None:
        """Each is a folder's inode, and a path from there. `is_folder` is for what is in a source."""
        await self._call(NOTHING, "api_announce_move", *old, *new, is_folder)

    async def set_quota(self, name: str, quota: Quota) -> None:
        await self._call(NOTHING, "api_set_quota", name, quota.size, quota.files)

    async def require_quota_room(self, inode: int, held: int, added: int | None) -> QuotaRoom | None:
        """For uncommitted writes of `held` bytes, of which `added` extend a file that they do not cut."""
        return await self._call(QuotaRoom | None, "api_require_quota_room", inode, held, added)

    async def usage(self, name: str) -> Quota:
        return await self._call(Quota, "api_usage", name)

    async def remove_agent(self, name: str) -> None:
        await self._call(NOTHING, "api_remove_agent", name)

    async def set_claims(self, name: str, claims: dict[str, str | None]) -> Agent:
        return await self._call(Agent, "api_set_claims", name, as_json(claims))

    async def pause(self, name: str, paused: bool) -> None:
        await self._call(NOTHING, "api_pause", name, paused)

    async def transfer(self, name: str) -> list[str]:
        return await self._call(list[str], "api_transfer", name)

    async def add_token(self, name: str, token_id: str, digest: bytes, seconds: float | None) -> None:
        await self._call(NOTHING, "api_add_token", name, token_id, digest, seconds)

    async def revoke(self, name: str, token_id: str | None) -> None:
        await self._call(NOTHING, "api_revoke", name, token_id)

    async def lock(
        self, cursor: Cursor, epoch: int, request: LockRequest, wait: bool
    ) -> tuple[Invalidations, Holder | None]:
        return await self._call(_HOLDER, "api_lock", *cursor, epoch, Generation(), as_json(request), wait)

    async def test_lock(self, request: LockRequest) -> Holder | None:
        holders = await self._call(list[Holder], "api_test_lock", as_json(request))
        return holders[0] if holders else None

    async def unlock(self, request: LockRequest, *, abandon: bool = False) -> bool:
        return await self._call(bool, "api_unlock", Generation(), as_json(request), abandon)

    async def hold(self, path: bytes, seconds: float) -> datetime:
        """Keeps every other agent's writes off a path, and returns until when."""
        return await self._call(datetime, "api_hold", path, seconds)

    async def release_hold(self, path: bytes) -> bool:
        return await self._call(bool, "api_release_hold", path)

    async def locks(self) -> list[ListedLock]:
        return await self._call(list[ListedLock], "api_locks")

    async def break_locks(self, path: bytes) -> int:
        return await self._call(int, "api_break_locks", path)

    async def set_conflict_rule(self, glob: Glob, policy: Policy | None) -> None:
        await self._call(NOTHING, "api_set_conflict_rule", as_json(glob), policy)

    async def conflict_rules(self) -> list[tuple[bytes, Policy]]:
        return await self._call(list[tuple[bytes, Policy]], "api_conflict_rules")

    async def save_context(self, folder: int, name: bytes, theirs: Stat) -> SaveContext:
        return await self._call(SaveContext, "api_save_context", folder, name, theirs.inode, theirs.version)

    async def conflicts(
        self, conflict_id: int | None, which: Literal["open", "own", "merged", "all"]
    ) -> list[Conflict]:
        return await self._slow_call(list[Conflict], "api_conflicts", conflict_id, which)

    async def resolve_conflict(self, conflict_id: int) -> None:
        await self._call(NOTHING, "api_resolve_conflict", conflict_id)


class SecretCalls(SubjectCalls):
    """Encrypting a secret for the database, under the key that the database names."""

    is_always_live = True

    def __init__(self, calls: Calls) -> None:
        super().__init__(calls)
        self.keyring = calls.keyring

    async def key_id(self) -> str:
        return await self._call(str, "api_key_id")

    async def encrypt(self, text: str) -> str:
        return self.keyring.require(await self.key_id(), "store a secret").encrypt(text)
