"""Random work by several agents in one workspace, held to the model after every step.

Where a law says what a landing must give, it must give that. Where none does, it may land or list conflicts,
and the model goes on from what it left.
"""

import errno
import os
import random
import re
import stat
import time
from contextlib import ExitStack
from functools import partial

from backends import CairnError
from tests.history.model.edits import Editor
from tests.history.model.model import Line, Moment, Node, Tree, is_within, parent_of, touched

WRITERS = ["owner", "fenced"]
MOUNTED = "mounted"
CONFLICT = re.compile("because of these conflicts|changed meanwhile. Do the work again")
FORGOTTEN = b"(forgotten)"


def read_tree(root, *, forgetful=False):
    """Its identities are inode numbers."""
    tree, folders = Tree(), [""]
    while folders:
        folder = folders.pop()
        for name in os.listdir(f"{root}{folder}"):
            path = f"{folder}/{name}"
            status = os.lstat(full := f"{root}{path}")
            kind, content = "file", b""
            if stat.S_ISDIR(status.st_mode):
                kind = "folder"
                folders.append(path)
            elif stat.S_ISLNK(status.st_mode):
                kind, content = "symlink", os.fsencode(os.readlink(full))
            else:
                try:
                    with open(full, "rb", buffering=0) as file:
                        content = file.read()
                except OSError as error:
                    if not (forgetful and error.errno == errno.ENODATA):
                        raise
                    content = FORGOTTEN
            tree.names[path] = status.st_ino
            tree.nodes[status.st_ino] = Node(kind, stat.S_IMODE(status.st_mode), content)
    return tree


def require_same(found, expected, what):
    wrong = [
        f"  {path}: {found.get(path)}, not {expected.get(path)}"
        for path in sorted(found | expected)
        if found.get(path) != expected.get(path)
    ]
    assert not wrong, "\n".join([f"{what}:", *wrong])


def check(root, tree):
    """Only open and listings are promised at once: `stat` follows within milliseconds."""
    deadline = time.monotonic() + 2
    while True:
        try:
            found = read_tree(root)
            require_same(found.shape(), tree.shape(), root)
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
        else:
            return found


class Driver:
    def __init__(self, site, seed):
        self.site, self.workspace = site, f"model-{seed}"
        self.random = random.Random(seed)
        self.steps = []
        self.note = self.steps.append
        self.mounts = {}
        self.main = Line([Moment(0, Tree())])
        self.branches = {}
        self.makers = {MOUNTED: "owner"}
        self.tags = {}
        # The proposer's tree, and all that it has touched. None once no law says what it must be.
        self.proposed, self.proposals_touched = Tree(), set()
        self.agent = "owner"

    def start(self):
        self.site.call("workspace", "add", self.workspace)
        self.call("agent", "add", "fenced", "--person", "write:/", "hide:/vault")
        self.call("agent", "add", "proposer", "propose:/")
        # Stale saves have tests of their own.
        self.call("on-conflict", "/", "overwrite")
        self.call("branch", "add", MOUNTED)
        self._fork(MOUNTED)
        for agent in [*WRITERS, "proposer"]:
            self._mount(agent, agent)
        self._mount(MOUNTED, "fenced", "--branch", MOUNTED)

    def _mount(self, name, agent, *options):
        options += ("--no-guide", "--workspace", self.workspace)
        self.mounts[name] = self.site.mount(agent, *options, name=f"{self.workspace}-{name}")

    def stop(self):
        for mount in self.mounts.values():
            self.site.call("unmount", "--force", mount)

    def call(self, *arguments, agent="owner"):
        return self.site.call("--workspace", self.workspace, "--as", agent, *arguments)

    def control(self, mount, line):
        try:
            with open(self.mounts[mount] / ".vfs/ctl", "wb", buffering=0) as ctl:
                ctl.write(f"{line}\n".encode())
        except OSError as error:
            reasons = (self.mounts[mount] / ".vfs/errors").read_text()
            latest = re.split(r"(?m)^(?=\d{4}-)", reasons)[-1]
            raise CairnError(error.errno, latest.split(maxsplit=2)[-1].strip()) from None

    def head(self):
        return int(re.search(r"commit: (\d+)", (self.mounts["owner"] / ".vfs/status").read_text())[1])

    def step(self):
        steps = {
            self.edit_main: 10, self.edit_branch: 9, self.propose: 5, self.add_branch: 2, self.merge: 5,
            self.drop_branch: 0.3, self.decide: 3, self.restore: 3, self.undo: 4, self.undo_anything: 2,
            self.propose_restore: 0.7, self.submit: 0.7, self.tag: 0.5,
        }  # fmt: skip
        if self.random.random() < 0.3:
            self.agent = self.random.choice(WRITERS)
        self.random.choices(list(steps), list(steps.values()))[0]()

    def _record(self, line, tree, agent=None, changed=None):
        """A landing, unless it is told what edits have changed."""
        moment = Moment(self.head(), tree, agent, changed is None, changed or touched(line.tree, tree))
        if moment.commit == line.moments[-1].commit:
            return
        before = line.tree
        line.moments.append(moment)
        self.note(
            f"  = {moment.commit}: {' '.join(p + '/' * (tree[p].kind == 'folder') for p in tree.paths())}"
        )
        if line is self.main and self.proposals_touched is not None:
            proposals = Line([Moment(0, before), Moment(0, self.proposed, touched=self.proposals_touched)])
            self.proposed = proposals.merged_into(Line(line.moments[-2:]))
            if self.proposed is None:
                self.proposals_touched = None

    def _edit(self, root, tree, *, proposing=False):
        check(root, tree)
        tree, changed = tree.copy(), set()
        for _ in range(self.random.choice([1, 1, 2, 3, 6])):
            before = tree.copy()
            Editor(self.random, self.note, root, tree).edit(proposing=proposing)
            changed |= touched(before, tree)
        check(root, tree)
        return tree, changed

    def _work(self, line, root, agent):
        tree, changed = self._edit(root, line.tree)
        self._record(line, tree, agent, changed)

    def edit_main(self):
        self.note(f"{self.agent} on main")
        self._work(self.main, self.mounts[self.agent], self.agent)

    def _branch_root(self, name, agent):
        mounted = (name, agent) == (MOUNTED, "fenced")
        return self.mounts[MOUNTED] if mounted else self.mounts[agent] / ".vfs/branches" / name

    def edit_branch(self):
        name = self.random.choice(sorted(self.branches))
        self.note(f"{self.agent} on branch {name}")
        self._work(self.branches[name], self._branch_root(name, self.agent), self.agent)

    def _proposer_tree(self):
        root = self.mounts["proposer"]
        if self.proposals_touched is None:
            self._settle("proposer")
            return read_tree(root).identified({})
        check(root, self.proposed)
        return self.proposed

    def _settle(self, mount):
        """For a tree that the model cannot foresee, and so cannot wait for."""
        os.listdir(self.mounts[mount])
        time.sleep(0.03)

    def propose(self):
        self.note("proposer")
        root = self.mounts["proposer"]
        if self.proposals_touched is not None:
            self.proposed, changed = self._edit(root, self.proposed, proposing=True)
            self.proposals_touched |= changed
            return
        # A proposal may be covering a name that main has taken since, which shows when it gives the name up.
        # It may also see a file twice, if main has saved and moved what it has changed.
        editor = Editor(self.random, self.note, root, self._proposer_tree())
        try:
            editor.edit(proposing=True)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.EBUSY):
                raise
            for path in read_tree(root).paths("file"):
                if path.endswith(".rejected"):
                    os.unlink(f"{root}{path}")
        else:
            found = read_tree(root)
            assert all(found[path] == editor.tree[path] for path in editor.tree.paths())

    def propose_restore(self):
        past = self.main.moments[self._recent(self.main)]
        if self.proposals_touched is None or not (files := past.tree.paths("file")):
            return
        path, before = self.random.choice(files), self._proposer_tree()
        if any(is_within(parent_of(path), p) for p in before.paths("file", "symlink")):
            return
        self.note(f"proposer: restore {path} to {past.commit}")
        self.control("proposer", f"restore {path} {past.commit}")
        self.proposals_touched = None
        assert self._proposer_tree()[path] == past.tree[path]
        check(self.mounts["owner"], self.main.tree)

    def _fork(self, name, fork=None):
        fork = len(self.main.moments) - 1 if fork is None else fork
        self.branches[name] = Line([self.main.moments[fork]], fork)

    def add_branch(self):
        name = self.random.choice(["one", "two"])
        if name in self.branches:
            return
        self.makers[name] = self.agent
        if self.random.random() < 0.7:
            self.note(f"{self.agent} adds branch {name}")
            (self.mounts[self.agent] / ".vfs/branches" / name).mkdir()
            self._fork(name)
        else:
            fork = self._recent(self.main)
            commit = self.main.moments[fork].commit
            self.note(f"{self.agent} adds branch {name} at {commit}")
            self.call("branch", "add", name, "--at", commit, agent=self.agent)
            self._fork(name, fork)

    def drop_branch(self):
        if names := sorted(self.branches.keys() - {MOUNTED}):
            self._drop(self.random.choice(names))

    def _drop(self, name):
        self.note(f"drop {name}")
        self.control(self.makers[name], f"drop {name}")
        del self.branches[name]

    def tag(self):
        name = f"tag{len(self.tags)}"
        self.note(f"tag {name}")
        self.control(self.agent, f"tag {name}")
        self.tags[name] = self.main.tree

    def _recent(self, line):
        return max(0, len(line.moments) - 1 - int(self.random.expovariate(0.25)))

    def _land(self, line, action, expected, agent=None, *, may_refuse=False):
        """Whether it has landed. With no tree to expect, it may always refuse."""
        mount = "owner" if line is self.main else MOUNTED
        before = check(self.mounts[mount], line.tree)
        try:
            action()
        except CairnError as error:
            self.note(f"  refused: {error.message[-300:]}")
            is_conflict = error.errno == errno.ESTALE and CONFLICT.search(error.message)
            if not is_conflict or (expected is not None and not may_refuse):
                raise
            check(self.mounts[mount], line.tree)
            return False
        if expected is None:
            self.note("  (as found)")
            self._settle(mount)
            known = {inode: line.tree.names[path] for path, inode in before.names.items()}
            expected = read_tree(self.mounts[mount]).identified(known)
        else:
            check(self.mounts[mount], expected)
        self._record(line, expected, agent)
        return True

    def _require_kept(self, before, ours):
        """A file that only one side has touched is still somewhere."""
        theirs = Line(self.main.moments[:before]).touched(ours.fork)
        kept = {self.main.tree[path].content for path in self.main.tree.paths()}
        base = ours.moments[0].tree
        old_contents = {base[path].content for path in base.paths()}
        for tree, others in [(self.main.moments[before - 1].tree, ours.touched()), (ours.tree, theirs)]:
            for identity, (node, places) in tree.documents().items():
                # The model cannot tell which file a restore or an undo has brought back.
                is_revived = identity not in base.nodes and node.content in old_contents
                if node.kind != "folder" and not is_revived and not others & {identity, *places}:
                    assert node.content in kept, node

    def merge(self):
        name = self.random.choice(sorted(self.branches))
        branch, agent = self.branches[name], self.random.choice(["owner", self.makers[name]])
        verb = "commit" if name != MOUNTED and self.random.random() < 0.25 else "merge"
        action = partial(self.control, agent, f"{verb} {name}")
        if (
            {moment.agent for moment in branch.moments[1:]} == {"fenced"}
            and branch.tree.shape() != branch.moments[0].tree.shape()
            and self.random.random() < 0.4
        ):
            verb, action = "submit and approve", partial(self._submit_and_approve, name)
        self.note(f"{agent}: {verb} {name}")
        check(self._branch_root(name, self.agent), branch.tree)
        before = len(self.main.moments)
        if self._land(
            self.main,
            action,
            branch.merged_into(self.main),
            may_refuse=verb == "commit" and branch.fork < before - 1,
        ):
            self._require_kept(before, branch)
            self._fork(name)
            if verb == "commit":
                del self.branches[name]
        elif name != MOUNTED:
            check(self._branch_root(name, self.agent), branch.tree)
            self._drop(name)
        else:
            self._restore(branch, MOUNTED, branch.moments[0], "")

    def _submit_and_approve(self, name):
        self.control("fenced", f"submit {name}")
        (request,) = [request for request in self._requests() if request["branch"]]
        try:
            self.control("owner", f"approve {request['id']}@{request['revision']}")
        except CairnError:
            self.control("owner", f"reject {request['id']}")
            raise

    def _requests(self):
        return self.site.json("--workspace", self.workspace, "request", "list")

    def decide(self):
        view = self._proposer_tree()
        if not (requests := self._requests()):
            return
        request = self.random.choice(requests)
        verb = "approve" if self.random.random() < (0.8 if request["mergeable"] else 0.3) else "reject"
        part = self.random.choice(request["paths"] or [None]) if self.random.random() < 0.35 else None
        self.note(f"{self.agent}: {verb} {part or 'all'} of {request['id']}: {' '.join(request['paths'])}")
        is_foreseen, is_only = self.proposals_touched is not None, len(requests) == 1
        self.proposals_touched = None
        expected = view if is_foreseen and is_only and not part else None
        arguments = ["request", verb, request["id"], *(["--path", part] if part else [])]
        decide = partial(self.call, *arguments, agent=self.agent)
        if not self._land(self.main, decide, self.main.tree if verb == "reject" else expected):
            assert part or not request["mergeable"]
            return
        if is_foreseen and verb == "approve":
            # What has been approved was there for its proposer already.
            check(self.mounts["proposer"], view)
        if is_foreseen and is_only and part:
            view = self._proposer_tree()
            assert all(view[path] == self.main.tree[path] for path in view.paths(under=part))
        if is_only and not part:
            self.proposed, self.proposals_touched = self.main.tree, set()

    def submit(self):
        if not all(request["submitted"] for request in self._requests()):
            self.note("proposer: submit")
            self.control("proposer", "submit")

    def restore(self):
        line, mount = self._line()
        past = self.main.moments[min(self._recent(self.main), line.fork if mount == MOUNTED else 1 << 30)]
        self._restore(line, mount, past, self.random.choice(["", *past.tree.paths()]))

    def _line(self):
        """Main or the mounted branch, and a mount to command it through."""
        return (self.main, self.agent) if self.random.random() < 0.8 else (self.branches[MOUNTED], MOUNTED)

    def _restore(self, line, mount, past, path):
        self.note(f"{mount}: restore {path or '/'} to {past.commit}")
        before, agent = line.tree, "fenced" if mount == MOUNTED else mount
        if not self._land(
            line, lambda: self.control(mount, f"restore {path or '/'} {past.commit}"), None, agent
        ):
            assert any(is_within(parent_of(path), p) for p in before.paths("file", "symlink")), "refused"
            return
        require_same(line.tree.shape(path), past.tree.shape(path), "restored")
        inside = {before.names[p] for p in before.paths(under=path)}
        outside = [p for p in before.paths() if not is_within(p, path)]
        made = {p for p in line.tree.paths() if not is_within(p, path)} ^ set(outside)
        assert all(is_within(path, p) for p in made), made
        assert all(line.tree[p] == before[p] for p in outside if before.names[p] not in inside)

    def undo(self):
        """A landing, or a stretch of one agent's work; and then, perhaps, that undo."""
        line, mount = self._line()
        last = len(line.moments) - 1 if self.random.random() < 0.6 else self._recent(line)
        if last == 0:
            return
        moments, after = line.moments, last - 1
        if agent := moments[last].agent:
            while after and moments[after].agent == agent and self.random.random() < 0.85:
                after -= 1
            chosen = ["--agent", agent, "--since", moments[after].commit, "--until", moments[last].commit]
        else:
            chosen = ["--commit", moments[last].commit]
        before, count = line.tree, len(moments)
        self._undo(line, mount, chosen, line.undone(after, last))
        if len(moments) > count and self.random.random() < 0.5:
            self._undo(line, mount, ["--commit", moments[-1].commit], before)

    def undo_anything(self):
        line, mount = self._line()
        moment = line.moments[self._recent(line)]
        chosen = ["--agent", self.random.choice(WRITERS), "--since", moment.commit]
        if moment.is_landing and self.random.random() < 0.5:
            chosen = ["--commit", moment.commit]
        if self.random.random() < 0.5:
            chosen.append("--skip-conflicts")
        if line is self.main and self.random.random() < 0.3:
            chosen.append(self.random.choice(["/", *moment.tree.paths()]))
        self._undo(line, mount, chosen, None)

    def _undo(self, line, mount, chosen, expected):
        agent = "fenced" if mount == MOUNTED else mount
        self.note(f"{mount}: undo {' '.join(map(str, chosen))}")
        where = [self.mounts[MOUNTED]] if mount == MOUNTED else []
        if chosen[0] == "--commit" and len(chosen) == 2:
            action = partial(self.control, mount, f"undo --commit {chosen[1]}")
        else:
            action = partial(self.call, "undo", *chosen, *where, agent=agent)
        self._land(line, action, expected, agent)

    def _check_present(self, proposed):
        for agent in WRITERS:
            check(self.mounts[agent], self.main.tree)
            for name, branch in self.branches.items():
                check(self._branch_root(name, agent), branch.tree)
            for name, tree in self.tags.items():
                check(self.mounts[agent] / ".vfs/at" / name, tree)
        check(self.mounts["proposer"], proposed)

    def _check_past(self, agent, *, forgetful=False):
        for moment in self.main.moments:
            root = self.mounts[agent] / f".vfs/at/{moment.commit}"
            found, expected = read_tree(root, forgetful=forgetful), moment.tree.copy()
            for path in found.paths("file"):
                if found[path].content == FORGOTTEN and path in expected.names:
                    expected.change(path, content=FORGOTTEN)
            require_same(found.shape(), expected.shape(), root)

    def finish(self):
        self.note("the past")
        self._check_past("fenced")
        self.note("gc")
        self.call("gc")
        self._check_past("owner")
        self.note("gc with no retention")
        with ExitStack() as files:
            held = self._open_and_remove(files)
            proposed, requests = self._proposer_tree(), self._shown_requests()
            self.call("retention", "/", "0")
            self.call("gc")
            for file, content in held:
                assert file.read() == content
        # What a mount has cached would hide what gc has taken.
        self.site.call("unmount", self.mounts.pop("owner"))
        self._mount("owner", "owner")
        self._check_present(proposed)
        self._check_past("owner", forgetful=True)
        assert self._shown_requests() == requests
        self.call("fsck")

    def _shown_requests(self):
        return [self.call("request", "show", request["id"]) for request in self._requests()]

    def _open_and_remove(self, files):
        root, tree = self.mounts["owner"], self.main.tree.copy()
        check(self.mounts["fenced"], tree)
        held = []
        for path in tree.paths("file")[:3]:
            file = files.enter_context(open(f"{self.mounts['fenced']}{path}", "rb"))  # noqa: SIM115
            held.append((file, tree[path].content))
            os.unlink(f"{root}{path}")
            tree.remove(path)
        self._record(self.main, tree)
        return held
