"""Quotas on bytes and files."""

import errno
import os

import pytest

from backends import CairnError
from tests.site import shell, soon

OVER = os.strerror(errno.EDQUOT)


@pytest.fixture(scope="module")
def tenant_root(site):
    site.call("agent", "add", "tenant", "write:/test-*", "propose:asked")
    return site.mount("tenant")


@pytest.fixture
def tenant(site, tenant_root, here):
    site.call("agent", "quota", "tenant", "--bytes", "40K", "--files", "4")
    soon(lambda: os.statvfs(tenant_root).f_files == 4)
    yield (folder := tenant_root / here[1:])
    for name in os.listdir(folder):
        (folder / name).unlink()
    assert used(site) == (0, 0)


def used(site):
    return tuple(site.json("agent", "quota", "tenant")["used"].values())


def test_bytes_are_refused_kept_and_shown_by_df(site, tenant, planner):
    (tenant / "a").write_bytes(b"a" * 32768)
    space = os.statvfs(tenant)
    assert (space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize, space.f_ffree) == (
        40960,
        8192,
        3,
    )
    with pytest.raises(OSError, match=OVER):
        (tenant / "b").write_bytes(b"b" * 8193)
    assert ((planner / "b").read_bytes(), (tenant / "b.rejected").read_bytes()) == (b"", b"b" * 8193)
    assert "over its quota of 40960" in (tenant.parent / ".vfs/errors").read_text()
    (tenant / "a").write_bytes(b"a" * 32767)
    (tenant / "b.rejected").rename(tenant / "b")
    assert used(site) == (40960, 2)


def echo(folder, size, redirection):
    script = f'cd "$HERE" && dash -c \'printf %s "$TEXT" {redirection}\''
    return shell(script, HERE=folder, TEXT="x" * size, check=False).returncode


@pytest.mark.parametrize(
    ("redirection", "room"),
    [("> new", 100), (">> b", 100), ("> b", 960), ("1<> b", 960), ("1<> theirs", 100)],
)
def test_a_shell_is_told_when_the_total_passes_the_quota(site, tenant, planner, redirection, room):
    (tenant / "a").write_bytes(bytes(40_000))
    (tenant / "b").write_bytes(bytes(860))
    (planner / "theirs").write_bytes(bytes(100))
    assert echo(tenant, room + 1, redirection) == 1
    assert used(site)[0] == 40_860
    assert (tenant / f"{redirection.split()[1]}.rejected").read_bytes().count(b"x") == room + 1
    assert echo(tenant, room, redirection) == 0
    assert used(site)[0] == 40_960


def test_room_that_was_made_since_the_last_count_is_found(site, tenant, planner):
    (tenant / "a").write_bytes(bytes(40_000))
    with (tenant / "b").open("wb", buffering=0) as file:
        (planner / "a").unlink()
        for _ in range(3):
            os.pwrite(file.fileno(), bytes(30_000), 1 << 30)
        with pytest.raises(OSError, match=OVER):
            file.write(bytes(30_000))
        with pytest.raises(OSError, match=OVER):
            file.close()


def test_a_runaway_writer_is_stopped_at_its_write(tenant):
    file = os.open(tenant / "huge", os.O_WRONLY | os.O_CREAT)
    with pytest.raises(OSError, match=OVER):
        os.write(file, bytes(1 << 20))
    os.close(file)


def test_files_are_counted_and_anothers_removal_frees_them(site, tenant, planner):
    for name in "abcd":
        (tenant / name).touch()
    for make in ((tenant / "e").touch, (tenant / "e").mkdir):
        with pytest.raises(OSError, match=OVER):
            make()
    (planner / "a").unlink()
    (tenant / "e").touch()
    assert used(site) == (0, 4)


def test_an_agent_is_charged_only_for_its_own_bytes_of_a_shared_file(site, tenant, planner):
    (planner / "log").write_bytes(bytes(100_000))
    with (tenant / "log").open("ab") as log:
        log.write(b"12345")
    assert used(site) == (5, 0)


def test_branches_and_proposals_count(site, tenant, here):
    (branch := tenant.parent / ".vfs/branches/hoard").mkdir()
    (branch / here[1:] / "kept").write_bytes(bytes(30_000))
    with pytest.raises(OSError, match=OVER):
        (tenant / "asked").write_bytes(bytes(30_000))
    site.call("branch", "remove", "hoard")
    (tenant / "asked").write_bytes(bytes(30_000))
    assert used(site) == (30_000, 1)


def test_one_that_is_over_a_lowered_quota_can_clear_up(site, tenant):
    (tenant / "a").write_bytes(bytes(5000))
    site.call("agent", "quota", "tenant", "--bytes", "100")
    (tenant / "a").rename(tenant / "b")
    os.truncate(tenant / "b", 4000)
    assert (used(site), os.statvfs(tenant).f_bavail) == ((4000, 1), 0)
    with pytest.raises(CairnError, match="owner"):
        site.call("--as", "tenant", "agent", "quota", "tenant", "--bytes", "none")


def test_only_the_owner_sees_what_another_agent_uses(site, guest_root, planner_root):
    done = site.run("--as", "guest", "agent", "quota", "planner", check=False)
    assert done.returncode == 1
    assert "bytes" not in done.stdout
