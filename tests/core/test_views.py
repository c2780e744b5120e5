"""Each agent sees the workspace through its rules, and what they hide is absent."""

import errno
import os

import pytest

from tests.observing import fails_with, fill, give_view, listing, saves
from tests.site import shell, soon

CHANGES = {
    "overwrite": lambda folder: (folder / "a").write_text("new"),
    "append": lambda folder: (folder / "a").open("a"),
    "create": lambda folder: (folder / "b").write_text("new"),
    "truncate": lambda folder: os.truncate(folder / "a", 0),
    "chmod": lambda folder: (folder / "a").chmod(0o600),
    "touch": lambda folder: os.utime(folder / "a", (1, 1)),
    "xattr": lambda folder: os.setxattr(folder / "a", "user.note", b"new"),
    "remove": lambda folder: (folder / "a").unlink(),
    "rename": lambda folder: (folder / "a").rename(folder / "b"),
    "mkdir": lambda folder: (folder / "b").mkdir(),
    "rmdir": lambda folder: (folder / "empty").rmdir(),
    "symlink": lambda folder: (folder / "b").symlink_to("a"),
    "link": lambda folder: (folder / "b").hardlink_to(folder / "a"),
    "fifo": lambda folder: os.mkfifo(folder / "b"),
}


def test_read_allows_no_change_of_any_kind(site, here, planner, guest):
    fill(planner, "a", "empty/")
    give_view(site, here, "read:/")
    for change in CHANGES.values():
        with fails_with(errno.EACCES):
            change(guest)
    assert (guest / "a").read_text() == "a"
    assert saves(site, here) == ["create a", "create empty"]


def test_append_makes_files_and_adds_to_them_and_nothing_more(site, here, planner, guest):
    fill(planner, "a", "empty/")
    give_view(site, here, "append:/")
    for name in ("overwrite", "truncate", "chmod", "xattr", "remove", "rename", "rmdir"):
        with fails_with(errno.EACCES):
            CHANGES[name](guest)
    shell("echo more >> $D/a; echo new > $D/b", D=guest)
    assert [(planner / name).read_text() for name in "ab"] == ["amore\n", "new\n"]


@pytest.mark.parametrize("view", ["write:/**/*.md", "append:/"])
def test_an_agent_removes_the_empty_folders_that_it_made_and_no_others(site, here, planner, guest, view):
    fill(planner, "theirs/")
    give_view(site, here, "read:/", view)
    shell('cd $D; mkdir -p a/b full; rmdir -p a/b; rm -r "$(mktemp -d -p .)"', D=guest)
    fill(planner, "full/file")
    with fails_with(errno.ENOTEMPTY):
        (guest / "full").rmdir()
    with fails_with(errno.EACCES):
        (guest / "theirs").rmdir()
    (guest / "kept").mkdir()
    give_view(site, here, "read:/")
    with fails_with(errno.EACCES):
        (guest / "kept").rmdir()
    assert listing(planner) == ["full/", "full/file", "kept/", "theirs/"]


def test_an_agent_writes_only_its_own_folder(site, here, planner, guest):
    fill(planner, "specs/a", "other/b")
    give_view(site, here, "read:/specs", "write:/own")
    fill(guest, "own/deep/c")
    for refused in ("specs/new", "beside"):
        with fails_with(errno.EACCES):
            (guest / refused).write_text("no")
    with fails_with(errno.EACCES):
        (guest / "own/deep/c").rename(guest / "specs/c")
    assert listing(guest) == ["own/", "own/deep/", "own/deep/c", "specs/", "specs/a"]
    assert (planner / "own/deep/c").read_text() == "own/deep/c"


def test_the_last_match_wins(site, here, planner, guest):
    fill(planner, "d/open", "d/shut", "top")
    give_view(site, here, "write:/", "hide:/d", "read:/d/open")
    assert listing(guest) == ["d/", "d/open", "top"]
    give_view(site, here, "read:/d/open", "write:/", "hide:/d")
    assert listing(guest) == ["top"]
    give_view(site, here, "hide:/d", "write:/")
    assert listing(guest) == ["d/", "d/open", "d/shut", "top"]


ODD = os.fsdecode(b"\xff\xfe")
FILES = [
    "a.md",
    "b.md",
    "ab.txt",
    ".dot.md",
    "d/a.md",
    "d/e/a.md",
    "*",
    "[x]",
    "é",
    "two\nlines",
    ODD,
    "a+(b)",
]


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("/*.md", [".dot.md", "a.md", "b.md"]),
        ("/?.md", ["a.md", "b.md"]),
        ("/[!a].md", ["b.md"]),
        ("/[a-b].md", ["a.md", "b.md"]),
        ("/[[:alpha:]]b.txt", ["ab.txt"]),
        ("/**/a.md", ["a.md", "d/a.md", "d/e/a.md"]),
        ("a.md", ["a.md", "d/a.md", "d/e/a.md"]),
        ("/*/a.md", ["d/a.md"]),
        ("/d", ["d/a.md", "d/e/a.md"]),
        ("/d/**", ["d/a.md", "d/e/a.md"]),
        ("/a", []),
        ("/A.MD", []),
        (r"/\*", ["*"]),
        (r"/\[x]", ["[x]"]),
        ("/a+(b)", ["a+(b)"]),
        ("/é", ["é"]),
        ("/??", ["é", ODD]),
        (f"/{ODD}", [ODD]),
        ("/two*lines", ["two\nlines"]),
    ],
    ids=ascii,
)
def test_globs_are_those_of_gitignore_and_match_bytes(site, globbed, guest_root, glob, matched):
    def files():
        return [name for name in listing(guest_root / globbed[1:]) if not name.endswith("/")]

    give_view(site, globbed, "hide:/", f"read:{glob}")
    assert files() == sorted(matched)
    give_view(site, globbed, "read:/", f"hide:{glob}")
    assert files() == sorted(set(FILES) - set(matched))


@pytest.fixture(scope="module")
def globbed(planner_root):
    fill(planner_root / "globbed", *FILES)
    return "/globbed"


def test_a_glob_that_ends_in_a_slash_matches_only_folders(site, here, planner, guest):
    fill(planner, "build", "src/build/out")
    site.call("agent", "set", "guest", f"read:{here}", "hide:build/")
    assert listing(guest) == ["build", "src/"]


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("read:", "it is empty"),
        ("read:/a[", "never closed"),
        ("read:/[z-a]", "runs backwards"),
        ("read:/[[:nope:]]", "unknown class"),
        ("read:/a\\", "nothing after it"),
        ("read:/*.{md,txt}", "no {a,b} choices"),
        ("read:!/a", "no negation"),
        ("read:/a/../b", "a . or .. part"),
        ("read: /a", "starts or ends with a space"),
        ("read:/" + "*a" * 33, "at most 1024 bytes and 32 wildcards"),
        ("/specs", "is not a rule"),
        ("admin:/", "is not a rule"),
    ],
)
def test_a_bad_rule_is_explained_and_the_view_stays(site, guest_root, rule, reason):
    before = site.json("agent", "show", "guest")
    with fails_with(errno.EINVAL, reason):
        site.call("agent", "set", "guest", "write:/", rule)
    assert site.json("agent", "show", "guest") == before


def test_a_view_has_at_most_200_rules(site, here, planner, guest):
    fill(planner, "0", "199", "200")
    rules = [f"read:/{number}" for number in range(201)]
    with fails_with(errno.E2BIG, "at most 200 rules"):
        give_view(site, here, *rules)
    give_view(site, here, *rules[:200])
    with fails_with(errno.E2BIG, "at most 200 rules"):
        site.call("agent", "grant", "guest", "read:/more")
    assert listing(guest) == ["0", "199"]


def test_hidden_means_absent(site, here, planner, guest, guest_root, tmp_path):
    fill(planner, "open", "secret", "vault/key")
    (planner / "pointer").symlink_to("secret")
    give_view(site, here, "write:/", "hide:/secret", "hide:/vault")
    assert listing(guest) == ["open", "pointer"]
    for name in ("secret", "vault", "vault/key", "pointer"):
        with fails_with(errno.ENOENT):
            (guest / name).stat()
        with fails_with(errno.ENOENT):
            (guest / name).read_text()
    with fails_with(errno.ENOENT):
        (guest / "secret").rename(guest / "taken")
    with fails_with(errno.ENOENT):
        (guest / "taken").hardlink_to(guest / "secret")
    assert saves(site, here, "", "--as", "guest") == ["create open", "create pointer"]
    assert saves(site, here, "secret", "--as", "guest") == []
    assert f"{here}/secret" not in (guest_root / ".vfs/log").read_text()
    site.call("--as", "guest", "export", here, tmp_path / "out")
    assert listing(tmp_path / "out") == ["open", "pointer"]
    with fails_with(errno.ENOENT):
        site.call("--as", "guest", "export", f"{here}/vault", tmp_path / "vault")


def test_a_refusal_does_not_tell_whether_a_hidden_name_is_taken(site, here, planner, guest):
    fill(planner, "open", "secret-file", "secret-folder/")
    give_view(site, here, "write:/", "hide:/secret-*")
    for name in ("secret-file", "secret-folder", "secret-nothing"):
        for attempt in (lambda path: path.write_text("x"), os.mkdir, (guest / "open").rename):
            with fails_with(errno.EACCES):
                attempt(guest / name)
    assert (planner / "secret-file").read_text() == "secret-file"


def test_hiding_a_name_hides_its_backups_and_swap_files(site, here, planner, guest):
    fill(planner, ".env", ".env~", ".env.swp", "..env.swp", "#.env#", ".#.env", ".env.bak", ".env.orig")
    fill(planner, ".env.swpx", ".env.example", ".envrc")
    give_view(site, here, "read:/", "hide:**/.env")
    assert listing(guest) == [".env.example", ".envrc"]


def test_the_past_shows_only_if_the_path_then_and_the_path_now_both_do(site, here, planner, guest):
    fill(planner, "open/leaving", "open/folder/inside", "vault/coming")
    give_view(site, here, "read:/open")
    assert listing(guest / "open") == ["folder/", "folder/inside", "leaving"]
    (planner / "open/leaving").rename(planner / "vault/left")
    (planner / "open/folder").rename(planner / "vault/folder")
    (planner / "vault/coming").rename(planner / "open/came")
    assert listing(guest) == ["open/", "open/came"]
    assert saves(site, here, "", "--as", "guest") == ["create open", "create open/came"]


def test_a_new_view_reaches_a_live_mount_at_once(site, here, planner, guest):
    fill(planner, "a", "b")
    give_view(site, here, "write:/a")
    assert (guest / "a").read_text() == "a"
    assert not (guest / "b").exists()
    site.call("agent", "grant", "guest", f"read:{here}/b")
    assert (guest / "b").read_text() == "b"
    site.call("agent", "grant", "guest", f"read:{here}/a")
    with fails_with(errno.EACCES):
        (guest / "a").write_text("new")
    site.call("agent", "grant", "guest", f"hide:{here}/a")
    with fails_with(errno.ENOENT):
        (guest / "a").read_text()
    soon(lambda: not (guest / "a").exists())
    assert listing(guest) == ["b"]


def test_a_file_held_open_takes_no_writes_once_the_view_forbids_them(site, here, planner, guest):
    fill(planner, "a")
    give_view(site, here, "write:/")
    descriptor = os.open(guest / "a", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"late")
    give_view(site, here, "read:/")
    with fails_with(errno.EACCES):
        os.close(descriptor)
    assert (planner / "a").read_text() == "a"
    assert (guest / "a.rejected").read_text() == "late"
    (guest / "a.rejected").unlink()


def test_a_folder_move_that_would_change_access_falls_back_to_copying(site, here, planner, guest):
    fill(planner, "app/code", "app/secret", "plain/code")
    give_view(site, here, "write:/", "hide:/app/secret")
    with fails_with(errno.EXDEV):
        (guest / "app").rename(guest / "moved")
    shell("mv $D/app $D/moved", D=guest, check=False)
    (guest / "plain").rename(guest / "renamed")
    assert listing(planner) == ["app/", "app/secret", "moved/", "moved/code", "renamed/", "renamed/code"]


def test_a_folder_moves_freely_under_a_rule_that_follows_it(site, here, planner, guest):
    fill(planner, "app/code", "app/.env")
    give_view(site, here, "write:/", "hide:**/.env")
    (guest / "app").rename(guest / "moved")
    assert listing(guest) == ["moved/", "moved/code"]
    assert listing(planner) == ["moved/", "moved/.env", "moved/code"]


@pytest.mark.parametrize("other_name", ["read", "hide"])
def test_writing_a_hard_linked_file_needs_write_on_every_name(site, here, planner, guest, other_name):
    fill(planner, "theirs")
    (planner / "mine").hardlink_to(planner / "theirs")
    give_view(site, here, "write:/", f"{other_name}:/theirs")
    with fails_with(errno.EACCES):
        (guest / "mine").write_text("new")
    (guest / "mine").unlink()
    assert (planner / "theirs").read_text() == "theirs"


def test_a_hard_link_is_no_way_to_write_a_file_that_is_only_readable(site, here, planner, guest):
    fill(planner, "theirs")
    give_view(site, here, "write:/", "read:/theirs")
    with fails_with(errno.EACCES):
        (guest / "mine").hardlink_to(guest / "theirs")


def test_a_folder_with_hidden_files_cannot_be_removed_or_replaced(site, here, planner, guest):
    fill(planner, "app/code", "app/.env", "empty/")
    give_view(site, here, "write:/", "hide:**/.env")
    assert "Directory not empty" in shell("LC_ALL=C rm -r $D/app", D=guest, check=False).stderr
    with fails_with(errno.ENOTEMPTY):
        (guest / "empty").rename(guest / "app")
    assert listing(planner) == ["app/", "app/.env", "empty/"]
