"""Random edits, each made to a folder on a mount and to its model. Few names, so that work collides."""

import errno
import os
import shutil

from tests.history.model.model import Node, is_within, parent_of
from tests.observing import RENAME_EXCHANGE, renameat2

NAMES = "abcd"
DEEPEST = 3
# Past what is kept in the row.
LARGE = 140_000


class Editor:
    def __init__(self, random, note, root, tree):
        self.random, self.note, self.root, self.tree = random, note, str(root), tree
        self._moves_folder = False

    def edit(self, *, proposing=False):
        edits = {
            self.create: 6, self.mkdir: 5, self.overwrite: 2, self.append: 3, self.patch: 1, self.truncate: 1,
            self.sed: 2, self.vim: 2, self.remake: 1, self.rename: 6, self.replace: 2, self.swap: 2,
            self.remove: 1 + len(self.tree.names) ** 2 / 20,
            self.chmod: 1, self.symlink: 1, self.link: 2,
        }  # fmt: skip
        edit = self.random.choices(list(edits), list(edits.values()))[0]
        try:
            edit()
        except _NothingFitsError:
            pass
        except OSError as error:
            if not (proposing and error.errno == errno.EXDEV and self._moves_folder):
                raise
            self.note("  (EXDEV)")

    def _pick(self, paths):
        if not paths:
            raise _NothingFitsError
        return self.random.choice(paths)

    def _file(self):
        return self._pick(self.tree.paths("file"))

    def _free(self):
        folders = [p for p in ["", *self.tree.paths("folder")] if p.count("/") < DEEPEST]
        return self._pick([p for f in folders for n in NAMES if (p := f"{f}/{n}") not in self.tree.names])

    def _line(self):
        return b"%06x\n" % self.random.getrandbits(24)

    def _text(self):
        if self.random.random() < 0.06:
            return self._line() + self.random.randbytes(LARGE // 2).hex("\n", 40).encode() + b"\n"
        return b"".join(self._line() for _ in range(self.random.choice([0, 1, 3, 6, 6])))

    def _revised(self, path):
        lines = self.tree[path].content.splitlines(keepends=True) or [b""]
        lines[self.random.randrange(len(lines))] = self._line()
        return b"".join(lines)

    def _write(self, path, content, flags, offset=0, mode=0o600):
        descriptor = os.open(self.root + path, os.O_WRONLY | flags, mode)
        try:
            assert os.pwrite(descriptor, content, offset) == len(content)
        finally:
            os.close(descriptor)

    def _create(self, path, content):
        self._write(path, content, os.O_CREAT | os.O_EXCL)
        self.tree.make(path, Node("file", 0o600, content))

    def _rename(self, old, new):
        self._moves_folder = self.tree[old].kind == "folder"
        os.rename(self.root + old, self.root + new)
        self.tree.rename(old, new)

    def _remove(self, path):
        (shutil.rmtree if self.tree[path].kind == "folder" else os.unlink)(self.root + path)
        self.tree.remove(path)

    def create(self):
        path, content = self._free(), self._text()
        self.note(f"  create {path}, {len(content)} bytes")
        self._create(path, content)

    def mkdir(self):
        self.note(f"  mkdir {(path := self._free())}")
        os.mkdir(self.root + path, 0o700)
        self.tree.make(path, Node("folder", 0o700))

    def symlink(self):
        path, target = self._free(), self._line().strip()
        self.note(f"  symlink {path}")
        os.symlink(target, self.root + path)
        self.tree.make(path, Node("symlink", 0o777, target))

    def link(self):
        path, new = self._file(), self._free()
        self.note(f"  link {path} {new}")
        os.link(self.root + path, self.root + new)
        self.tree.link(path, new)

    def overwrite(self):
        self.note(f"  overwrite {(path := self._file())}")
        content = self._revised(path) if self.random.random() < 0.7 else self._text()
        self._write(path, content, os.O_TRUNC)
        self.tree.change(path, content=content)

    def append(self):
        self.note(f"  append {(path := self._file())}")
        self._write(path, more := self._line() + self._text(), os.O_APPEND)
        self.tree.change(path, content=self.tree[path].content + more)

    def patch(self):
        old, piece = self.tree[path := self._file()].content, self._line()
        at = self.random.randrange(len(old) + 4)
        self.note(f"  patch {path} at {at}")
        self._write(path, piece, 0, at)
        self.tree.change(path, content=old[:at].ljust(at, b"\0") + piece + old[at + len(piece) :])

    def truncate(self):
        old = self.tree[path := self._file()].content
        size = self.random.randrange(len(old) + 4)
        self.note(f"  truncate {path} to {size}")
        os.truncate(self.root + path, size)
        self.tree.change(path, content=old[:size].ljust(size, b"\0"))

    def chmod(self):
        path = self._pick(self.tree.paths("file", "folder"))
        mode = self.random.choice([0o700, 0o750, 0o755])
        self.note(f"  chmod {mode:o} {path}")
        os.chmod(self.root + path, mode)
        self.tree.change(path, mode=mode)

    def sed(self):
        self.note(f"  sed -i {(path := self._file())}")
        self._create(scratch := f"{parent_of(path)}/sedA1b2C3", self._revised(path))
        self._rename(scratch, path)

    def vim(self):
        self.note(f"  vim {(path := self._file())}")
        content = self._revised(path)
        self._rename(path, f"{path}~")
        try:
            self._create(path, content)
        finally:
            self._remove(f"{path}~")

    def remake(self):
        self.note(f"  remove and create {(path := self._file())}")
        content = self._revised(path)
        self._remove(path)
        self._create(path, content)

    def remove(self):
        self.note(f"  rm -rf {(path := self._pick(self.tree.paths()))}")
        self._remove(path)

    def rename(self):
        old, new = self._pick(self.tree.paths()), self._free()
        if not is_within(new, old):
            self.note(f"  rename {old} {new}")
            self._rename(old, new)

    def _apart_from(self, path):
        return [p for p in self.tree.paths() if not is_within(p, path) and not is_within(path, p)]

    def replace(self):
        tree = self.tree
        old = self._pick(tree.paths())
        alike = [
            p for p in self._apart_from(old) if (tree[p].kind == "folder") == (tree[old].kind == "folder")
        ]
        new = self._pick([p for p in alike if tree.paths(under=p) == [p]])
        self.note(f"  rename {old} over {new}")
        if tree[old].kind == "file":
            # Straight over another, a file made in the last seconds would be a save, and the run would
            # depend on the clock.
            self._rename(old, old := f"{old}-moved")
        self._rename(old, new)

    def swap(self):
        one = self._pick(self.tree.paths())
        other = self._pick(self._apart_from(one))
        self.note(f"  swap {one} {other}")
        self._moves_folder = "folder" in (self.tree[one].kind, self.tree[other].kind)
        renameat2(os.fsencode(self.root + one), os.fsencode(self.root + other), RENAME_EXCHANGE)
        self.tree.rename(one, other, swap=True)


class _NothingFitsError(Exception):
    pass
