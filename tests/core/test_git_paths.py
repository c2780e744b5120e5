"""The paths that a repository has tracked are found in its files, in any format and order."""

import random
import re
from contextlib import closing

import pytest

from tests.site import shell
from vfs.core.git_access import TrackedPaths

GIT = """set -e; export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
git() { command git -c user.name=T -c user.email=t@example.invalid -c init.defaultBranch=main -c gc.auto=0 \
  -c protocol.file.allow=always "$@"; }
"""
HISTORY = """
git init -q --template= $FORMAT $R; cd $R; mkdir -p src/deep docs
for f in old src/deep/a docs/b $'caf\\xe9 \\n'; do echo "$f" > "$f"; done; git add -A; git commit -qm 1
git rm -q old; git mv src lib; git commit -qm 2
git checkout -qb side; echo s > side; git add side; git commit -qm 3; git checkout -q main
echo u > stashed; git stash -qu
echo t > staged; git add staged
"""
TRACKED = {b"old", b"src/deep/a", b"lib/deep/a", b"docs/b", b"caf\xe9 \n", b"side", b"stashed", b"staged"}
FOLDERS = {b"src/", b"src/deep/", b"lib/", b"lib/deep/", b"docs/"}


def files_of(repository):
    names = (b"/" + bytes(file.relative_to(repository / ".git")) for file in (repository / ".git").rglob("*"))
    return sorted(name for name in names if re.search(rb"(/index|[./][0-9a-f]{38,}|\.pack)$", name))


def scan(paths, repository, names):
    for name in names:
        paths.add((files_of(repository).index(name), 0), name, repository / ".git" / name[1:].decode())
    found = paths.take_findings()
    return set(found.paths), {files_of(repository)[number] for number, _ in found.stamps}


@pytest.mark.parametrize(
    ("options", "then"),
    [
        ("", ""),
        ("", "git gc -q; git update-index --index-version 4"),
        ("", "git update-index --split-index; echo t2 > staged; git add staged; git prune"),
        ("", "git commit -qm 4; git sparse-checkout set --cone --sparse-index lib"),
        ("--object-format=sha256", "git repack -qd"),
    ],
)
def test_every_path_is_found(tmp_path, options, then):
    shell(GIT + HISTORY + then, R=tmp_path, FORMAT=options)
    names = files_of(tmp_path)
    random.Random(1).shuffle(names)
    names.sort(key=lambda name: b"sharedindex" not in name)
    with closing(TrackedPaths()) as paths:
        assert scan(paths, tmp_path, names) == (TRACKED | FOLDERS, set(names))


def test_a_sparse_index_names_the_folders_that_it_leaves_out(tmp_path):
    shell(GIT + HISTORY + "git sparse-checkout set --cone --sparse-index lib", R=tmp_path, FORMAT="")
    with closing(TrackedPaths()) as paths:
        assert scan(paths, tmp_path, [b"/index"])[0] >= {b"docs/", b"lib/deep/a", b"staged"}


def test_a_file_is_held_back_until_it_is_whole_and_all_in_it_has_a_path(tmp_path):
    shell(GIT + "git init -q $R; cd $R; echo secret > .env; git add .env", R=tmp_path)
    index, blob = files_of(tmp_path)
    whole = (tmp_path / ".git/index").read_bytes()
    with closing(TrackedPaths()) as paths:
        (tmp_path / ".git/index").write_bytes(whole[:20])
        assert scan(paths, tmp_path, [blob, index]) == (set(), set())
        (tmp_path / ".git/index").write_bytes(whole)
        assert scan(paths, tmp_path, [index]) == ({b".env"}, {blob, index})


def test_a_tree_in_no_commit_is_held_back_while_it_has_an_unknown_name_or_blob(tmp_path):
    script = """git init -q $R; cd $R; echo 1 > a; git add a; git write-tree
    printf '100644 blob %s\\tsecret\\n' $(git hash-object a) | git mktree
    printf '100644 blob %s\\ta\\n' $(echo 2 | git hash-object --stdin) | git mktree --missing"""
    trees = shell(GIT + script, R=tmp_path).stdout.split()
    with closing(TrackedPaths()) as paths:
        _, released = scan(paths, tmp_path, files_of(tmp_path))
    assert [f"/objects/{tree[:2]}/{tree[2:]}".encode() in released for tree in trees] == [True, False, False]
