"""A tree in plain Python, and what two lines of work must come to if they keep out of each other's way."""

import itertools
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

ROOT = 0

_identities = itertools.count(1)


class Node(NamedTuple):
    kind: str  # folder, file or symlink
    mode: int
    content: bytes = b""

    def __repr__(self):
        digest = f"{len(self.content)}#{zlib.crc32(self.content):08x}"
        return f"{self.kind} {self.mode:o} {digest} {self.content[:40]}"


def is_within(path, top):
    return f"{path}/".startswith(f"{top}/")


def parent_of(path):
    return path.rpartition("/")[0]


@dataclass
class Tree:
    """Paths start with a slash, and the root's is empty. Hard links share an identity."""

    names: dict[str, int] = field(default_factory=dict)
    nodes: dict[int, Node] = field(default_factory=dict)

    def copy(self):
        return Tree(dict(self.names), dict(self.nodes))

    def __getitem__(self, path):
        return self.nodes[self.names[path]]

    def paths(self, *kinds, under=""):
        return sorted(p for p in self.names if is_within(p, under) and (not kinds or self[p].kind in kinds))

    def shape(self, under=""):
        """All that can be seen: each path's node, and the first path that is the same file."""
        first = {}
        return {p: (self[p], first.setdefault(self.names[p], p)) for p in self.paths(under=under)}

    def make(self, path, node):
        self.names[path] = next(_identities)
        self.nodes[self.names[path]] = node

    def change(self, path, **fields):
        self.nodes[self.names[path]] = self[path]._replace(**fields)

    def link(self, path, new):
        self.names[new] = self.names[path]

    def remove(self, path):
        return {p.removeprefix(path): self.names.pop(p) for p in self.paths(under=path)}

    def rename(self, old, new, *, swap=False):
        if self.names[old] != self.names.get(new):
            moved, replaced = self.remove(old), self.remove(new)
            self.names |= {new + rest: identity for rest, identity in moved.items()}
            self.names |= {old + rest: identity for rest, identity in replaced.items() if swap}

    def documents(self):
        """Each one's node and places. A place is a folder's identity and a name, so it moves along."""
        places = defaultdict(set)
        for path, identity in self.names.items():
            above, _, name = path.rpartition("/")
            places[identity].add((self.names[above] if above else ROOT, name))
        return {identity: (self.nodes[identity], found) for identity, found in places.items()}

    def identified(self, known):
        """With the identities that `known` gives for its own, and new ones for the rest."""
        identities = {own: known.get(own) or next(_identities) for own in self.nodes}
        return Tree(
            {path: identities[own] for path, own in self.names.items()},
            {identities[own]: node for own, node in self.nodes.items()},
        )


def touched(before, after):
    """The documents that differ, and their places before and after."""
    old, new = before.documents(), after.documents()
    found = set()
    for identity in old | new:
        if old.get(identity) != new.get(identity):
            found |= {identity} | (old.get(identity, (0, set()))[1] | new.get(identity, (0, set()))[1])
    return found


def combined(base, ours, theirs):
    """Theirs, with each document that ours has changed. None if that is no tree."""
    old, new = base.documents(), ours.documents()
    changed = {identity for identity in old | new if old.get(identity) != new.get(identity)}
    documents = {i: d for i, d in theirs.documents().items() if i not in changed}
    documents |= {i: d for i, d in new.items() if i in changed}
    waiting = [(identity, *place) for identity, (_, places) in documents.items() for place in places]
    tree, folders = Tree(nodes={i: node for i, (node, _) in documents.items()}), {ROOT: ""}
    while ready := [entry for entry in waiting if entry[1] in folders]:
        for identity, folder, name in ready:
            folders[identity] = path = f"{folders[folder]}/{name}"
            if tree.names.setdefault(path, identity) != identity:
                return None
        waiting = [entry for entry in waiting if entry not in ready]
    return None if waiting else tree


class Moment(NamedTuple):
    commit: int
    tree: Tree
    # Who made all the commits since the moment before, if that is known.
    agent: str | None = None
    # Whether there was just one.
    is_landing: bool = False
    # All that was touched on the way, even if it was put back.
    touched: frozenset = frozenset()


@dataclass
class Line:
    """Main, a branch or an agent's proposals: a tree, and the moments that led to it."""

    moments: list[Moment]
    # For all but main, the moment of main that it started from.
    fork: int = 0

    @property
    def tree(self):
        return self.moments[-1].tree

    def touched(self, after=0, until=None):
        return {item for moment in self.moments[after:until][1:] for item in moment.touched}

    def merged_into(self, main):
        """None unless the two have kept out of each other's way."""
        if self.touched() & main.touched(self.fork):
            return None
        return combined(self.moments[0].tree, self.tree, main.tree)

    def undone(self, after, last):
        """The tree without what was done between two moments, if later work has kept out of its way."""
        if self.touched(after, last + 1) & self.touched(last):
            return None
        return combined(self.moments[last].tree, self.moments[after].tree, self.tree)
