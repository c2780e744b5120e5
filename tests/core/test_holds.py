"""`mountctl lock` keeps every other agent's writes off a path, whether or not they ask."""

import os

import pytest

from backends import CairnError
from tests.actors import append, command, control, error_of, errors
from tests.site import shell, soon

WRITES = {
    "overwrite": lambda root: (root / "held/f").write_text("x"),
    "append": lambda root: append(root / "held/f", "x"),
    "update": lambda root: os.open(root / "held/f", os.O_RDWR),
    "truncate": lambda root: os.truncate(root / "held/f", 0),
    "chmod": lambda root: (root / "held/f").chmod(0o600),
    "touch": lambda root: os.utime(root / "held/f"),
    "xattr": lambda root: os.setxattr(root / "held/f", "user.a", b"x"),
    "remove": lambda root: (root / "held/f").unlink(),
    "create": lambda root: (root / "held/new").write_text("x"),
    "create scratch": lambda root: (root / "held/f.tmp").write_text("x"),
    "mkdir": lambda root: (root / "held/new").mkdir(),
    "rmdir": lambda root: (root / "held/empty").rmdir(),
    "symlink": lambda root: (root / "held/new").symlink_to("f"),
    "link in": lambda root: os.link(root / "free", root / "held/new"),
    "link out": lambda root: os.link(root / "held/f", root / "new"),
    "write by another name": lambda root: (root / "alias").write_text("x"),
    "rename away": lambda root: (root / "held/f").rename(root / "new"),
    "rename over": lambda root: (root / "free").rename(root / "held/f"),
    "rename the folder": lambda root: (root / "held").rename(root / "new"),
    "rename a folder above": lambda root: root.rename(f"{root}-moved"),
}


@pytest.fixture(autouse=True)
def _no_lock_is_left(site):
    yield
    for lock in site.json("locks"):
        if lock["kind"] == "path":
            site.call("locks", "--break", lock["path"])


def test_every_kind_of_write_is_kept_off_and_told_who_holds_the_lock(site, here, planner, executor):
    shell('cd "$P"; mkdir -p held/empty; echo text > held/f; ln held/f alias; echo free > free', P=planner)
    site.call("--as", "planner", "lock", f"{here}/held", "--for", "10m")
    before = site.json("log", here)
    outcomes = {}
    for kind, write in WRITES.items():
        error_of(command, executor, "separator")
        outcomes[kind] = error_of(write, executor), "planner has locked" in errors(executor).splitlines()[-1]
    assert outcomes == dict.fromkeys(WRITES, ("EBUSY", True))
    assert site.json("log", here) == before


def test_the_holder_writes_others_read_and_neighbours_are_free(site, here, planner, executor):
    (planner / "f").write_text("one")
    site.call("--as", "executor", "lock", f"{here}/f")
    shell('sed -i s/one/two/ "$F"', F=executor / "f")
    assert (planner / "f").read_text() == "two"
    assert [error_of((planner / name).write_text, "x") for name in ("f", "f2", "g")] == ["EBUSY", None, None]
    assert shell('sed -i s/two/three/ "$F"', F=planner / "f", check=False).returncode == 4
    assert (executor / "f").read_text() == "two"


def test_a_shell_locks_and_unlocks_through_the_control_file(here, planner, executor):
    (planner / "my plan").write_text("one")
    shell('echo "lock \'$P\' --for 5m" > "$CTL"', P=f"{here}/my plan", CTL=control(planner) / "ctl")
    assert (
        f"{here}/my plan  planner  exclusive path  held until " in (control(executor) / "locks").read_text()
    )
    assert error_of((executor / "my plan").write_text, "two") == "EBUSY"
    assert error_of(command, executor, f"unlock '{here}/my plan'") == "ENOLCK"
    command(planner, f"unlock '{here}/my plan'")
    (executor / "my plan").write_text("two")
    assert (planner / "my plan").read_text() == "two"


def test_a_name_can_be_locked_before_its_file_exists(here, planner, executor):
    command(planner, f"lock {here}/coming")
    assert error_of((executor / "coming").write_text, "x") == "EBUSY"


def test_a_second_lock_on_above_or_below_it_is_worth_a_retry(site, here, planner, executor):
    (planner / "a").mkdir()
    command(planner, f"lock {here}/a")
    for path in (here, f"{here}/a", f"{here}/a/b"):
        assert error_of(command, executor, f"lock {path}") == "EBUSY"
    done = site.run("lock", executor / "a", check=False)
    assert (done.returncode, "planner has locked" in done.stderr) == (75, True)


def test_what_was_being_written_when_the_lock_came_is_kept_as_refused(here, planner, executor):
    (planner / "f").write_text("one")
    descriptor = os.open(executor / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"two")
    command(planner, f"lock {here}/f")
    assert error_of(os.close, descriptor) == "EBUSY"
    assert [(executor / name).read_text() for name in ("f", "f.rejected")] == ["one", "two"]


def test_a_lock_ends_when_its_time_is_up_and_locking_again_sets_that_time(site, here, planner, executor):
    command(planner, f"lock {here}/f --for 1h")
    assert error_of((executor / "f").write_text, "x") == "EBUSY"
    command(planner, f"lock {here}/f --for 1s")
    soon(lambda: (executor / "f").write_text("x"), 20)
    assert site.json("locks") == []


def test_the_owner_can_break_a_lock(site, here, planner, executor):
    command(planner, f"lock {here}")
    with pytest.raises(CairnError, match="no lock that you may break"):
        site.call("--as", "executor", "locks", "--break", here)
    site.call("locks", "--break", here)
    assert error_of((executor / "f").write_text, "x") is None


def test_only_who_may_write_a_path_may_lock_it(site, here, guest):
    site.call("agent", "set", "guest", f"append:{here}")
    assert error_of(command, guest, f"lock {here}") == "EACCES"


@pytest.mark.parametrize("length", ["0s", "8d", "soon", "-1m"])
def test_a_length_that_makes_no_sense_is_refused(site, here, planner, length):
    assert error_of(command, planner, f"lock {here} --for {length}") == "EINVAL"
    assert site.json("locks") == []
