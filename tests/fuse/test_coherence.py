"""Two mounts, used in turn with no pause, behave as one local folder does."""

import errno
import os
import random
from contextlib import suppress

import pytest

# A name is always of one kind. The kernel answers ENOTDIR and EISDIR from its cache without asking, so a
# name that changes kind is seen only once the kernel has been told.
FOLDERS = ["a", "b", "a/a", "a/b", "b/a"]
FILES = [f"{folder}{name}" for folder in ("", *(f"{f}/" for f in FOLDERS)) for name in ("x", "y")]


def read(path):
    with open(path, "rb") as file:
        return file.read()


def write(path, mode, data):
    with open(path, mode) as file:
        file.write(data)


def after_a_look(operation, *paths):
    """Just after another mount's rename, the kernel may answer mkdir, link and rename from old names."""
    for path in paths:
        with suppress(FileNotFoundError):
            os.close(os.open(path, os.O_RDONLY))
    return operation(*paths)


def random_operation(chance):
    file, other_file = chance.sample(FILES, 2)
    folder, other_folder = chance.sample(FOLDERS, 2)
    # Binary, so that a stale save lands as written, as it does on a local disk.
    data = b"\0" + chance.randbytes(chance.choice([1, 100, 5000]))
    return chance.choice(
        [
            (f"read {file}", lambda root: read(root / file)),
            (f"read {file}", lambda root: read(root / file)),
            (f"write {file}", lambda root: write(root / file, "wb", data)),
            (f"create {file}", lambda root: write(root / file, "xb", data)),
            (f"append {file}", lambda root: write(root / file, "ab", data)),
            (f"patch {file}", lambda root: write(root / file, "r+b", data)),
            (f"unlink {file}", lambda root: os.unlink(root / file)),
            (
                f"rename {file} {other_file}",
                lambda root: after_a_look(os.rename, root / file, root / other_file),
            ),
            (f"link {file} {other_file}", lambda root: after_a_look(os.link, root / file, root / other_file)),
            (f"mkdir {folder}", lambda root: after_a_look(os.mkdir, root / folder)),
            (f"rmdir {folder}", lambda root: os.rmdir(root / folder)),
            (
                f"rename {folder} {other_folder}",
                lambda root: after_a_look(os.rename, root / folder, root / other_folder),
            ),
            (f"list {folder}", lambda root: sorted(os.listdir(root / folder))),
        ]
    )


def outcome(operation, root):
    try:
        return operation(root)
    except OSError as error:
        return errno.errorcode[error.errno]


@pytest.mark.parametrize("seed", range(3))
def test_random_work_on_two_mounts_matches_a_local_folder(planner, executor, tmp_path, seed):
    chance, done = random.Random(seed), []
    for _ in range(600):
        title, operation = random_operation(chance)
        mount = chance.choice([planner, executor])
        done.append(f"{mount.parent.name}: {title}")
        assert outcome(operation, mount) == outcome(operation, tmp_path), "\n".join(done[-8:])


def test_removing_by_a_folders_old_name_spares_the_file(planner, executor):
    for round_ in range(20):
        (planner / "todo").mkdir()
        (planner / "todo/job").write_text("work")
        assert (executor / "todo/job").read_text() == "work"
        (planner / "todo").rename(planner / f"claimed-{round_}")
        with pytest.raises(FileNotFoundError):
            (executor / "todo/job").unlink()
        assert os.listdir(planner / f"claimed-{round_}") == ["job"]


def test_a_folder_can_be_made_the_instant_after_a_view_changes(site, here, guest):
    for round_ in range(10):
        site.call("agent", "set", "guest", f"write:{here}", f"hide:/nothing-{round_}")
        (guest / f"made-{round_}").mkdir()
    assert len(os.listdir(guest)) == 10
