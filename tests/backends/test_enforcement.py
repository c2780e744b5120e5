"""Postgres itself keeps an agent to its view, whatever the client that holds the mount's login does."""

import base64
import binascii
import itertools
import secrets
import time
import uuid
from contextlib import suppress

import msgspec
import psycopg
import pytest
from psycopg.types.json import Jsonb

from backends.postgres.admin.owner import administer
from backends.postgres.api.search import IndexedFile, IndexedPassage, Scope
from backends.postgres.arguments import (
    Approve,
    Attach,
    Detach,
    Edit,
    Link,
    LockRequest,
    Logged,
    Make,
    Manage,
    Merge,
    Remove,
    Rename,
    Selection,
    Stage,
    StaleSave,
    Update,
    made_by,
)
from backends.postgres.driver.connection import connect
from backends.postgres.replies import Block, Extent, Kept
from tests.observing import fill
from vfs.core.access.globs import compile_glob, parse_rules
from vfs.core.content.reader import INLINE_LIMIT
from vfs.rules.wikilinks import slug_of

# It is in every name, content and message that the agent must not learn.
MARK = "CLASSIFIED"
# What a function that returns nothing answers.
VOID = ""
HIDDEN = [
    f"vault/{MARK}",
    f"vault/{MARK}.large",
    f"vault/{MARK}.md",
    f"{MARK}/inside",
    f"{MARK}/POLICY.md",
    f"shown/{MARK}.key",
]
PATHS = [b"", b"/vault", b"/shown", b"/shown/spec", *(f"/{name}".encode() for name in HIDDEN)]
WORKFLOW = f"vault/{MARK}.workflow.yaml"
NAMES = sorted({name for path in PATHS for name in path.split(b"/") if name})
NUMBERS = range(36)
# A colleague's proposals, the owner's branch that every agent may use, the colleague's own,
# and one that it has removed.
PROPOSALS, SHARED, PRIVATE, REMOVED = 1, 2, 3, 4
TREES = [b"", b"at 2", *(b"branch %d" % number for number in (SHARED, PRIVATE, PROPOSALS, REMOVED))]
COMMITS = [*range(1, 7), 1000]
FILE, LATEST = 0o100644, 1000


def encoded(value):
    return Jsonb(msgspec.json.decode(msgspec.json.encode(value)))


def text_of(answer) -> str:
    """With what is in base64 also spelled out."""
    if isinstance(answer, list | dict):
        return " ".join(map(text_of, answer.values() if isinstance(answer, dict) else answer))
    with suppress(binascii.Error, ValueError):
        return f"{answer} {base64.b64decode(str(answer), validate=True)!r}"
    return str(answer)


class Client:
    def __init__(self, connection, token):
        self.connection, self.token, self.secret = connection, token, secrets.token_bytes(32)
        self.retry_keys = itertools.count(1)
        assert self.call("api_open_lease", token, None, None, self.secret) == VOID
        # A lease that ran out during a test would change rows by itself.
        self.call("api_renew", self.secret, 600.0, "host", 1, None, None)

    def call(self, function, *arguments):
        """The answer, or the refusal. Any other error means that the call never reached the checks."""
        try:
            query = f"select cairnfs.{function}({', '.join(['%s'] * len(arguments))})"
            return self.connection.execute(query, arguments).fetchone()[0]
        except psycopg.Error as error:
            if not error.sqlstate.startswith("CF"):
                raise
            return f"refused: {error.diag.message_primary}"

    def commit(self, *steps, message=None, tree=b""):
        return self.call(
            "api_commit", self.secret + tree, 0, 1, 0, next(self.retry_keys), None, 0, message, encoded(steps)
        )


class Scene:
    def __init__(self, site, local, admin, connection):
        self.admin, self.connection = admin, connection
        fill(local, "own/", "shown/spec", *HIDDEN)
        (local / HIDDEN[1]).write_bytes(b"x" * (INLINE_LIMIT + 1))
        (local / WORKFLOW).write_text("as: owner\non: manual\nsteps: {a: {if: yes}}")
        self.owners = [self._workspace(site, local, name) for name in ("guarded", "foreign")]
        rules = ["write:/own", "read:/shown", "hide:*.key"]
        site.call("--workspace", "guarded", "agent", "add", "confined", "--person", *rules)
        token = site.call("--workspace", "guarded", "agent", "token", "confined").strip()
        self.agent = Client(connection, token)
        self.own = self.inode(1, b"own")
        self.spec = self.inode(self.inode(1, b"shown"), b"spec")
        self.mine = self.agent.commit(Make(self.own, b"mine", mode=FILE))[1][2]
        self._index(self.owners[0])
        self.others = [number for number in NUMBERS if number not in (self.own, self.mine)]
        self.blocks = [Block(*row) for row in admin.execute(
            "select b.id, size, checksum from block b join workspace w on w.id = b.workspace "
            "where w.name in ('guarded', 'foreign') order by w.id"
        )]  # fmt: skip

    def _workspace(self, site, local, name):
        site.call("workspace", "add", name)
        site.call("--workspace", name, "import", local)
        site.call(
            "--workspace",
            name,
            "agent",
            "add",
            "colleague",
            f"write:/{MARK}",
            "propose:/vault",
            "write:/shown",
        )
        site.call("--workspace", name, "retention", f"/{MARK}", "forever")
        site.call("--workspace", name, "on-conflict", f"/{MARK}", "reject")
        owner = Client(self.connection, site.call("--workspace", name, "agent", "token", "owner").strip())
        vault = owner.call("api_lookup", owner.secret, 0, 0, 1, b"vault")[1][0]
        file = owner.call("api_lookup", owner.secret, 0, 0, vault, MARK.encode())[1][0]
        write = Update(inode=file, edit=Edit(0, 10, [Extent(0, 10, MARK.encode())], append=False))
        owner.commit(write, StaleSave(file, file, 1, "conflict", MARK, MARK.encode()), message=MARK)
        self._drafts(site, name, owner, write)
        site.call("--workspace", name, "workflow", "start", f"/{WORKFLOW}")
        owner.call("api_set_secret", owner.secret, "KEY", MARK)
        self._source(owner, vault)
        owner.call("api_lock", owner.secret, 0, 0, 0, 0, encoded(LockRequest(file, "flock", 1)), False)
        owner.call("api_hold", owner.secret, f"/vault/{MARK}".encode(), 600.0)
        if name == "foreign":
            # Its /own is where the agent's rules would let it in, were they applied here.
            own = owner.call("api_lookup", owner.secret, 0, 0, 1, b"own")[1][0]
            owner.commit(Make(own, MARK.encode(), mode=FILE, edit=write.edit), message=MARK)
            owner.call("api_renew", owner.secret, 600.0, MARK, 1, MARK, None)
        return owner

    def _drafts(self, site, name, owner, write):
        """The colleague's branch changes a file that the agent can see, and is still private."""
        colleague = Client(
            self.connection, site.call("--workspace", name, "agent", "token", "colleague").strip()
        )
        shown = owner.call("api_lookup", owner.secret, 0, 0, 1, b"shown")[1][0]
        spec = owner.call("api_lookup", owner.secret, 0, 0, shown, b"spec")[1][0]
        assert owner.call("api_add_branch", owner.secret, uuid.uuid4(), "shared", None)[0] == SHARED
        assert colleague.call("api_add_branch", colleague.secret, uuid.uuid4(), MARK, None)[0] == PRIVATE
        colleague.call("api_add_branch", colleague.secret, uuid.uuid4(), f"{MARK}-gone", None)
        for client, step, tree in (
            (colleague, write, b""),
            (owner, write, b"branch %d" % SHARED),
            (colleague, Update(inode=spec, edit=write.edit), b"branch %d" % PRIVATE),
            (colleague, Update(inode=spec, edit=write.edit), b"branch %d" % REMOVED),
        ):
            assert isinstance(client.commit(step, message=MARK, tree=tree), list)
        assert colleague.call("api_remove_branch", colleague.secret, REMOVED)[0] == REMOVED
        owner.call("api_put_tag", owner.secret, "kept", 1)

    def _source(self, owner, vault):
        made = Make(vault, b"db", mode=0o40755)
        row = Logged(1, f"/vault/db/{MARK}.json".encode(), None, MARK.encode(), kept=Kept([], MARK.encode()))
        for steps, tree in (
            ([Manage(), made, Attach(made_by(1), {"url": MARK}, MARK, None), row], b""),
            ([Stage(1, row.path, None, row.after)], b"branch %d" % SHARED),
        ):
            assert isinstance(owner.commit(*steps, tree=tree), list)
        self.kept = owner.call("api_outside_changes", owner.secret, encoded({}), b"")[0][7]
        assert owner.call("api_kept", owner.secret, self.kept)
        [self.pending], _ = owner.call("api_prepare_changes", owner.secret, b"", encoded([row]))

    def _index(self, owner):
        """Each file gets a passage that holds its path. One that is hidden is left for searches to read."""
        self.word = 7
        time.sleep(0.3)
        assert owner.call("api_index_follow", owner.secret)
        files = [
            IndexedFile(
                inode, version, base64.b64decode(label), True, None,
                [IndexedPassage(1, 1, "{}", uuid.uuid4(), f"{{{self.word}}}", "", text_of(path))],
                "unreadable", [("spec", 1, None, None)],
            )
            for (path, inode, version, size), label in owner.call("api_index_due", owner.secret, LATEST)
            if size <= INLINE_LIMIT
        ]  # fmt: skip
        assert owner.call("api_index_store", owner.secret, encoded(files)) == VOID
        # So that searches also take the way of a large workspace.
        assert owner.call("api_set_search", owner.secret, encoded({"few_passages": 1}), None) == VOID

    def inode(self, folder, name):
        return self.agent.call("api_lookup", self.agent.secret, 0, 0, folder, name)[1][0]

    def rows(self):
        """Every row of both workspaces, but for those that the agent makes for itself."""
        tables = self.admin.execute(
            "select table_name from information_schema.columns where table_schema = 'cairnfs' "
            "and column_name = 'workspace'"
        ).fetchall()
        own = "(select l.id from lease l join agent a on (a.workspace, a.id) = (l.workspace, l.agent) "
        own += "where a.name = 'confined')"
        kept = {"lease": f"id not in {own}"} | dict.fromkeys(
            ("lock", "block", "audit", "branch"), f"lease not in {own}"
        )
        return {
            table: self.admin.execute(
                f"select t::text from {table} t where {kept.get(table, 'true')} and workspace in "
                "(select id from workspace where name in ('guarded', 'foreign')) order by 1"
            ).fetchall()
            for (table,) in tables
        }


@pytest.fixture(scope="module")
def scene(site, tmp_path_factory):
    site.stop_workers()
    with administer(site.embedded.url) as administrator:
        mount_url = administrator.mount_url(site.keyring)
    with connect(site.embedded.url) as admin, connect(mount_url) as connection:
        admin.execute("set search_path = cairnfs")
        yield Scene(site, tmp_path_factory.mktemp("scene"), admin, connection)
    for name in ("guarded", "foreign"):
        site.call("workspace", "remove", name, "--yes")


def forbidden_steps(scene):
    write = Edit(0, 1, [Extent(0, 1, b"x")], append=False)
    for inode in scene.others:
        yield [Update(inode=inode, edit=write)]
        yield [Update(inode=inode, edit=Edit(None, 1, write.extents, append=True))]
        yield [Update(inode=inode, mode=0o777, xattrs={b"user.a": b"b"})]
        yield [Link(scene.own, b"linked", inode)]
        yield [Link(inode, b"linked", scene.mine)]
        yield [Make(inode, b"made", mode=FILE)]
        yield [Detach(inode)]
        for commit in COMMITS if inode != scene.spec else [5]:
            yield [Make(scene.own, b"copy", mode=FILE, like=(inode, commit))]
            yield [Update(inode=scene.mine, like=(inode, commit))]
        yield [Make(inode, b"made", mode=0o40755)]
        yield [Rename(scene.own, b"mine", inode, b"moved", "replace")]
        yield [StaleSave(inode, scene.mine, LATEST, "conflict", "", None)]
        for name in NAMES:
            yield [Remove(inode, name, folder=False)]
            yield [Remove(inode, name, folder=True)]
            yield [Rename(inode, name, scene.own, b"taken", "replace")]
            yield [Rename(scene.own, b"mine", inode, name, "exchange")]
    for name in (b"../vault/made", b"..", b""):
        yield [Make(scene.own, name, mode=FILE)]
    yield [Manage(from_outside=True), Update(inode=scene.mine, mode=0o600)]
    yield [Attach(scene.mine, {}, None, 1)]
    for path in (b"/vault/db/a.json", b"/own/a.json"):
        yield from ([Logged(1, path, None, b"{}", through)] for through in (None, b"/own/mine"))
        yield [Stage(1, path, None, b"{}")]
    for number in range(5):
        yield [Approve(number, 1, None, None, [])]
        yield [Approve(number, 1, [], None, [])]
        yield from ([Merge(number, head, 2, False, [])] for head in COMMITS)
    for block in scene.blocks:
        yield [Update(inode=scene.mine, edit=Edit(0, 1, [Extent(0, 1, None, block)], append=False))]
        yield [Logged(1, b"/vault/db/a.json", None, b"{}", kept=Kept([block], b""))]


def locks(scene):
    return [encoded(LockRequest(inode, "flock", 1)) for inode in scene.others]


def each(*choices):
    return itertools.product(*choices)


AGENTS = ["owner", "colleague", "confined"]
CURSORS = [(cursor, view) for cursor in range(4) for view in (1, 2)]

EVERYTHING = [encoded(given) for given in ({}, {"agent": "colleague"}, {"commit": 2}, {"everywhere": True})]
DOCUMENTS = encoded(list(NUMBERS))
ANSWERS = ["shown", "comment", "changes requested", "rejected", "withdrawn", "approvable"]

# For each function, the arguments to try after the lease's secret.
READS = {
    "api_git_extents": lambda scene: [(encoded(list(each(NUMBERS, COMMITS))),)],
    "api_agents": lambda scene: [()],
    "api_audit": lambda scene: [(encoded({"path": "", "actions": []}), None, LATEST)],
    "api_branch_changes": lambda scene: each(range(5)),
    "api_branches": lambda scene: each([None, MARK], [False, True]),
    "api_removed_branches": lambda scene: each([False, True], [None]),
    "api_request": lambda scene: each(range(3)),
    "api_requests": lambda scene: [(None, None, None, LATEST)],
    "api_retention": lambda scene: [()],
    "api_revisions": lambda scene: each(EVERYTHING, [DOCUMENTS], [True]),
    "api_outside_changes": lambda scene: each(EVERYTHING, PATHS),
    "api_kept": lambda scene: [(scene.kept,), (scene.pending,)],
    "api_pending_changes": lambda scene: each(PATHS),
    "api_sources": lambda scene: [()],
    "api_has_exported_nulls": lambda scene: [("",)],
    "api_source_versions": lambda scene: each([0, 1], PATHS, [encoded([])], [False, True]),
    "api_staged": lambda scene: each(PATHS),
    "api_contents": lambda scene: [(encoded(list(each(NUMBERS, COMMITS))), INLINE_LIMIT)],
    "api_files": lambda scene: each(PATHS, [encoded([])], [b""], [False]),
    "api_records": lambda scene: each(PATHS, [None], [encoded({})]),
    "api_named": lambda scene: [(encoded([slug_of(path) for path in PATHS]),)],
    "api_linking": lambda scene: each([encoded([b"/shown/spec"])], [False, True]),
    "api_workflows": lambda scene: [()],
    "api_runs": lambda scene: [(None, None, LATEST)],
    "api_run": lambda scene: each(range(3)),
    "api_rule_files": lambda scene: [()],
    "api_grep": lambda scene: each(PATHS, [encoded([[]])]),
    "api_playbook_files": lambda scene: [(encoded([MARK.encode(), b"inside"]), "prompts", "{}")],
    "api_search": lambda scene: each(
        [encoded(Scope(path, Selection(), [b"/vault/db"])) for path in PATHS],
        [f"{{{scene.word}}}"],
        ["{1}"],
        [None],
        [None],
        [40],
        [True, False],
    ),
    "api_index_state": lambda scene: [(None, None)],
    "api_states": lambda scene: [(DOCUMENTS,)],
    "api_commits": lambda scene: each(range(3), [LATEST]),
    "api_lookup_for_save": lambda scene: each([0], [0], NUMBERS, [b"a", b"missing"], NUMBERS, [1, LATEST]),
    "api_save_context": lambda scene: each(NUMBERS, [b"a"], NUMBERS, [1, LATEST]),
    "api_conflict_rules": lambda scene: [()],
    "api_conflicts": lambda scene: each([None, *NUMBERS], ["open", "own", "merged", "all"]),
    "api_list": lambda scene: each([0], [0], NUMBERS, [b""], [LATEST], [1 << 30]),
    "api_list_many": lambda scene: [(0, 0, encoded(list(NUMBERS)), LATEST, 1 << 30)],
    "api_locks": lambda scene: [()],
    "api_log": lambda scene: each([*PATHS, b"/own", b"/own/../vault"], [None], [LATEST], [True], EVERYTHING),
    "api_open": lambda scene: each([0], [0], NUMBERS, [1, 4], [INLINE_LIMIT]),
    "api_path": lambda scene: each(NUMBERS),
    "api_read": lambda scene: each(NUMBERS, COMMITS, [0], [LATEST]),
}
# These answer with numbers, so what is hidden must be answered just as what was never there.
PROBES = {
    "api_stat": lambda inode: [(0, 0, inode)],
    "api_lookup": lambda inode: [(0, 0, inode, name) for name in (MARK.encode(), b"inside")],
    "api_hosts_scratch": lambda inode: [(inode, b"a")],
    "api_record_fault": lambda inode: [(inode, "", encoded({}))],
    "api_require_quota_room": lambda inode: [(inode, 1, 1)],
    "api_test_lock": lambda inode: [(encoded(LockRequest(inode, "flock", 2)),)],
    "api_lock": lambda inode: [(0, 0, 0, 0, encoded(LockRequest(inode, "flock", 2)), False)],
    "api_open": lambda inode: [(0, 0, inode, 4, INLINE_LIMIT)],
    "api_read": lambda inode: [(inode, commit, 0, LATEST) for commit in COMMITS],
    "api_note_read": lambda inode: [(inode, commit) for commit in COMMITS],
    "api_timeline": lambda inode: [(inode, LATEST, LATEST)],
    "api_list": lambda inode: [(0, 0, inode, b"", LATEST, 1 << 30)],
    "api_list_many": lambda inode: [(0, 0, encoded([inode, inode]), LATEST, 1 << 30)],
}
OTHERS = {
    "api_add_token": lambda scene: each(AGENTS, ["0" * 8], [b"hash"], [None]),
    "api_add_branch": lambda scene: each([uuid.uuid4()], ["shared", "own", None], [None]),
    "api_answer_request": lambda scene: each(
        [uuid.uuid4()], range(3), [1], ANSWERS, ["text"], [None, encoded([])]
    ),
    "api_ask_index": lambda scene: [()],
    "api_cancel_run": lambda scene: each(range(3)),
    "api_retry_run": lambda scene: each(range(3)),
    "api_start_run": lambda scene: each([uuid.uuid4()], [f"/{WORKFLOW}".encode()], [None], [encoded({})]),
    "api_fire": lambda scene: [(encoded([]),)],
    "api_fire_schedule": lambda scene: [(1, None, None, None, encoded([{}]))],
    "api_forget_runs": lambda scene: each([None, *PATHS]),
    "api_saves_behind": lambda scene: [(encoded(list(each(NUMBERS, COMMITS))), 9)],
    "api_record_reads": lambda scene: [(encoded({"versions": list(each(NUMBERS, COMMITS))}),)],
    "api_hold_step": lambda scene: [(uuid.uuid4(), "message")],
    "api_report_step": lambda scene: [("log", "output")],
    "api_set_host": lambda scene: [("example.com", True)],
    "api_set_secret": lambda scene: [("KEY", "value")],
    "api_signing_key": lambda scene: [("new", True)],
    "api_key_id": lambda scene: [()],
    "api_triggered": lambda scene: [()],
    "api_workflow_needs": lambda scene: [(encoded({}),)],
    "api_former_names": lambda scene: each(PATHS),
    "api_embedding_due": lambda scene: [(encoded({}), LATEST)],
    "api_embedding_failed": lambda scene: [(encoded({}), "problem")],
    "api_file_vectors": lambda scene: each(range(3), [encoded(list(each(NUMBERS, COMMITS)))], [3]),
    "api_finish_vectors": lambda scene: [(encoded({}),)],
    "api_index_due": lambda scene: [(LATEST,)],
    "api_index_follow": lambda scene: [()],
    "api_index_items": lambda scene: [(1,)],
    "api_index_postpone": lambda scene: each(NUMBERS, ["problem"]),
    "api_index_source_read": lambda scene: [(1, encoded([]), "2000-01-01", 1, None)],
    "api_index_sources": lambda scene: [()],
    "api_index_store": lambda scene: [(encoded([IndexedFile(scene.spec, 1, b"a", True, None, [], None)]),)],
    "api_index_tidy": lambda scene: [()],
    "api_readings": lambda scene: each(
        [encoded([[scene.spec, 1]]), encoded([[scene.mine, LATEST]])], [9], [False]
    ),
    "api_rebuild_index": lambda scene: [()],
    "api_search_setup": lambda scene: [()],
    "api_set_search": lambda scene: [(encoded({"model": None}), encoded([]))],
    "api_store_vectors": lambda scene: [(encoded({}), 1, encoded([]), 1)],
    "api_sweep_index": lambda scene: each(PATHS),
    "api_call_roll": lambda scene: [()],
    "api_check_outside": lambda scene: [
        (1, path, needed, staged, path, True) for path, needed, staged in each(PATHS, [1, 4], [True, False])
    ],
    "api_prepare_changes": lambda scene: [(b"", encoded([Logged(1, path, None, b"{}")])) for path in PATHS],
    "api_settle_changes": lambda scene: [
        (run, encoded(dropped), encoded(landed))
        for run, (dropped, landed) in each(range(60), [([scene.pending], []), ([], [(scene.pending, b"{}")])])
    ],
    "api_claims": lambda scene: each(AGENTS),
    "api_note_refresh": lambda scene: [(1, "problem", False)],
    "api_set_claims": lambda scene: each(AGENTS, [encoded({"sub": "owner"})]),
    "api_set_source": lambda scene: [(1, encoded({}), None)],
    "api_changed": lambda scene: each(EVERYTHING, PATHS),
    "api_commit_at": lambda scene: [(None, 0.0)],
    "api_commit_time": lambda scene: each(COMMITS),
    "api_count_absent": lambda scene: [(LATEST,)],
    "api_doom_blocks": lambda scene: [()],
    "api_drop_blocks": lambda scene: [(encoded([block.id for block in scene.blocks]),)],
    "api_end_abandoned": lambda scene: [()],
    "api_forget_expired": lambda scene: [(encoded([-1, 0, 0]),)],
    "api_usage": lambda scene: each(AGENTS),
    "api_groups": lambda scene: [()],
    "api_announce_move": lambda scene: ((1, name.encode(), scene.own, b"taken") for name in HIDDEN),
    "api_judge_git": lambda scene: each(NUMBERS),
    "api_request_git_scan": lambda scene: each(NUMBERS, [None]),
    "api_claim_git_scans": lambda scene: [()],
    "api_git_files": lambda scene: each(NUMBERS, [0]),
    "api_record_git_scan": lambda scene: each(NUMBERS, *[[encoded([])]] * 3, [LATEST]),
    "api_moved_hides": lambda scene: [()],
    "api_put_group": lambda scene: [("all", encoded([])), ("all", None)],
    "api_set_quota": lambda scene: each(AGENTS, [None, 1 << 40], [None]),
    "api_pause": lambda scene: each(AGENTS, [True, False]),
    "api_purge": lambda scene: each(PATHS, [True, False]),
    "api_purge_neighbours": lambda scene: each(PATHS, [b""]),
    "api_purge_samples": lambda scene: [(encoded(list(scene.others)),)],
    "api_put_tag": lambda scene: [("kept", 2)],
    "api_remove_branch": lambda scene: each(range(5)),
    "api_remove_tag": lambda scene: [("kept",)],
    "api_restore_branch": lambda scene: each(range(5), ["shared@2", f"{MARK}@3", f"{MARK}-gone@4"]),
    "api_report": lambda scene: [(1, encoded([["read", 0, "branch 3", 1, b"a", 2, None]]))],
    "api_set_encoding": lambda scene: [("windows-1251",)],
    "api_set_retention": lambda scene: [(encoded(compile_glob("/")), 0.0)],
    "api_submit_branch": lambda scene: each([uuid.uuid4()], range(4), [None]),
    "api_submit_proposals": lambda scene: [(uuid.uuid4(), "text", True)],
    "api_sweep_extents": lambda scene: [()],
    "api_tags": lambda scene: [(None,)],
    "api_transfer": lambda scene: each(AGENTS),
    "api_add_share": lambda scene: each(["0123456789ab"], [None], [b"/own"], [True], [60.0], [None], [None]),
    "api_shares": lambda scene: [()],
    "api_revoke_share": lambda scene: [("0123456789ab",), ("ffffffffffff",)],
    "api_break_locks": lambda scene: each(PATHS),
    "api_hold": lambda scene: each(PATHS, [60.0]),
    "api_abandon_blocks": lambda scene: [(encoded([block.id for block in scene.blocks]),)],
    "api_intend_block": lambda scene: [(scene.blocks[0].id, 1, "")],
    "api_news": lambda scene: CURSORS,
    "api_leases": lambda scene: [()],
    "api_present": lambda scene: [()],
    "api_pulse": lambda scene: [()],
    "api_put_agent": lambda scene: each(
        ["add", "set", "grant"], [*AGENTS, "new"], [True], [encoded(parse_rules(["write:/"]))]
    ),
    "api_release_hold": lambda scene: each(PATHS),
    "api_remove_agent": lambda scene: each(AGENTS),
    "api_renew": lambda scene: [(600.0, "host", 1, None, None)],
    "api_resolve_conflict": lambda scene: each(NUMBERS),
    "api_revoke": lambda scene: each(AGENTS, [None]),
    "api_set_conflict_rule": lambda scene: [(encoded(compile_glob("/")), "overwrite")],
    "api_unlock": lambda scene: each([0], locks(scene), [True, False]),
}
WITH_THEIR_OWN_TESTS = {"api_commit", "api_open_lease", "api_close_lease", "api_hello"}


def reachable_functions(scene):
    return scene.connection.execute(
        """select proname, proargnames, prosecdef and proconfig @> '{"search_path=cairnfs, pg_temp"}'
             from pg_proc
            where pronamespace = 'cairnfs'::regnamespace and has_function_privilege(oid, 'execute')"""
    ).fetchall()


def test_every_function_that_the_role_can_call_is_tried_here(scene):
    functions = reachable_functions(scene)
    assert sorted(name for name, _, _ in functions) == sorted(
        {*READS, *PROBES, *OTHERS, *WITH_THEIR_OWN_TESTS}
    )
    assert [name for name, _, has_fixed_path in functions if not has_fixed_path] == []


def test_the_role_has_no_right_to_any_table_and_no_other_power(scene):
    relations = scene.connection.execute(
        """select oid::regclass::text, case relkind
                  when 'S' then has_sequence_privilege(oid, 'usage, select, update')
                  else has_table_privilege(oid, 'delete, truncate, trigger')
                    or has_any_column_privilege(oid, 'select, insert, update, references') end
             from pg_class
            where relnamespace = 'cairnfs'::regnamespace and relkind in ('r', 'p', 'v', 'm', 'f', 'S')"""
    ).fetchall()
    assert ("cairnfs.extent", False) in relations
    for name, has_any_right in relations:
        assert not has_any_right, name
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            scene.connection.execute(f"select from {name}")
    assert scene.connection.execute(
        """select rolsuper or rolcreaterole or rolcreatedb or rolreplication or rolbypassrls,
                  exists (select from pg_auth_members where member = r.oid),
                  has_schema_privilege('cairnfs', 'create')
             from pg_roles r where rolname = current_user"""
    ).fetchall() == [(False, False, False)]


def answers(scene, client, function):
    """What the caller has supplied itself, and may be quoted in a refusal, is taken out."""
    for tree, arguments in each(TREES if function in READS else [b""], (READS | OTHERS)[function](scene)):
        answer = text_of(client.call(function, client.secret + tree, *arguments))
        for path in arguments:
            if isinstance(path, bytes) and answer.startswith("refused"):
                answer = answer.replace(path.decode(), "")
        yield answer


@pytest.mark.parametrize("function", READS | OTHERS)
def test_no_function_shows_or_changes_what_is_not_the_agents(scene, function):
    before = scene.rows()
    assert [answer for answer in answers(scene, scene.agent, function) if MARK in answer] == []
    assert scene.rows() == before


@pytest.mark.parametrize("function", READS)
def test_the_same_calls_show_the_owner_what_they_keep_from_the_agent(scene, function):
    assert any(MARK in answer for answer in answers(scene, scene.owners[0], function))


@pytest.mark.parametrize("function", PROBES)
def test_a_hidden_inode_is_answered_like_one_that_never_was(scene, function):
    def probe(client, inode):
        asked = each(TREES[:3], PROBES[function](inode))
        return [client.call(function, client.secret + tree, *arguments) for tree, arguments in asked]

    shown = scene.inode(1, b"shown")
    hidden = set(scene.others) - {1, shown, scene.inode(shown, b"spec")}
    assert {inode for inode in hidden if probe(scene.agent, inode) != probe(scene.agent, LATEST)} == set()


def test_no_step_of_a_commit_reaches_outside_the_view(scene):
    before = scene.rows()
    for steps in forbidden_steps(scene):
        for tree in TREES[0], TREES[2]:
            assert str(scene.agent.commit(*steps, tree=tree)).startswith("refused"), steps
    assert scene.rows() == before


def test_a_token_opens_a_lease_only_as_its_own_agent_in_its_own_workspace(scene):
    token, secret = scene.agent.token, secrets.token_bytes(32)
    for arguments in (
        (token, "foreign", None),
        (token, None, "owner"),
        (token, None, "colleague"),
        ("", None, None),
    ):
        assert scene.agent.call("api_open_lease", *arguments, secret).startswith("refused: The token")
    assert scene.agent.call("api_open_lease", None, None, None, secret).startswith("refused: The token")


def test_without_a_live_lease_only_hello_answers(scene):
    before = scene.rows()
    closed = Client(scene.connection, scene.agent.token)
    assert closed.call("api_close_lease", closed.secret) == VOID
    for name, parameters, _ in reachable_functions(scene):
        if name not in ("api_hello", "api_open_lease"):
            for secret in (closed.secret, b"", None):
                answer = closed.call(name, secret, *[None] * (len(parameters) - 1))
                assert str(answer).startswith("refused: This access has ended"), name
    _, _, _, store = closed.call("api_hello")
    assert store.startswith("s3://")
    assert scene.rows() == before


def test_only_the_visible_documents_are_said_to_have_changed(scene):
    changed = scene.agent.call("api_changed", scene.agent.secret, encoded({}), b"")
    assert sorted(changed) == sorted([scene.own, scene.mine, scene.inode(1, b"shown"), scene.spec])
