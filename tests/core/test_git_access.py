"""A repository is closed to a view that hides a path which it has ever tracked."""

import hashlib
import itertools
import re
import subprocess

import pytest

from backends import CairnError
from tests.core.test_git_paths import GIT
from tests.site import MOUNTCTL, WORKER_SECONDS, shell

COMMITTED = """git init -q --template= app; cd app
echo code > main.c; echo SECRET > .env; git add -A; git commit -qm 1
"""
UNTRACKED = COMMITTED.replace("git add -A", "git add main.c")
_numbers = itertools.count()


class Scene:
    """A folder, as the owner and as an agent see it. In `view`, @ stands for it."""

    def __init__(self, site, owner_root, coder_root):
        self.site, self.name = site, f"scene-{next(_numbers)}"
        self.owner_root, self.coder_root = owner_root, coder_root
        self.top = f"/{self.name}"
        (owner_root / self.name).mkdir()

    def call(self, *arguments):
        return self.site.call("--workspace", "repositories", *arguments)

    def view(self, *rules):
        self.call("agent", "set", "coder", *(rule.replace("@", self.top) for rule in rules))

    def owner(self, script):
        return shell(f"{GIT}cd $D; {script}", D=self.owner_root / self.name).stdout

    def coder(self, script, check=True):
        variables = {"D": self.coder_root / self.name, "ROOT": self.coder_root, "TOP": self.top}
        return shell(f"{GIT}cd $D; {script}", check=check, **variables)

    def assert_closed(self, folder):
        done = self.coder(f"git -C {folder} cat-file --batch-all-objects --batch", check=False)
        assert (done.returncode, done.stdout) == (128, "")
        assert "is closed to coder" in self.last_error()

    def last_error(self):
        return (self.coder_root / ".vfs/errors").read_text().splitlines()[-1]


@pytest.fixture(scope="module")
def roots(site):
    site.call("workspace", "add", "repositories")
    site.call("--workspace", "repositories", "agent", "add", "coder")
    mounts = [site.folder / f"repositories-{agent}" for agent in ("owner", "coder")]
    for agent, mount in zip(("owner", "coder"), mounts, strict=True):
        site.call("--workspace", "repositories", "mount", agent, mount)
    yield mounts
    for mount in mounts:
        site.call("unmount", mount)


@pytest.fixture
def scene(site, roots):
    return Scene(site, *roots)


def test_a_closed_repository_gives_nothing_and_takes_nothing_until_the_owner_allows_it(scene, tmp_path):
    scene.owner("git init -q --template= .; " + COMMITTED + "git rm -q --cached .env; git commit -qm 2")
    scene.call("tag", scene.name)
    scene.view("write:/", "hide:nothing")
    assert scene.coder("git -C app show HEAD~:.env").stdout == "SECRET\n"

    scene.view("write:/", "hide:@/app/.env")
    scene.assert_closed("app")
    advice = scene.last_error()
    assert ".env" not in advice
    before = scene.owner("find . -type f -exec cksum {} + | sort")
    for attempt in (
        "git commit -am x",
        "git init",
        "git add -A",
        "mv .git ../out",
        "ln .git/index x",
        "rm .git/HEAD",
    ):
        assert scene.coder(f"cd app; {attempt}", check=False).returncode, attempt
    assert scene.owner("find . -type f -exec cksum {} + | sort") == before

    scene.call("--as", "coder", "branch", "add", scene.name)
    for tree in ("", f"/.vfs/at/{scene.name}", f"/.vfs/branches/{scene.name}"):
        readable = scene.coder(f"cd $ROOT{tree}$TOP/app; grep -rl '' .git", check=False).stdout
        assert readable == ".git/HEAD\n"
    scene.call("--as", "coder", "export", f"{scene.top}/app", tmp_path)
    assert sorted(file.name for file in tmp_path.rglob("*") if file.is_file()) == ["HEAD", "main.c"]

    scene.call(*advice.partition("with: mountctl ")[2].split())
    assert scene.coder("git -C app show HEAD~:.env; ls -A app").stdout == "SECRET\n.git\nmain.c\n"


def test_the_names_in_a_closed_repository_do_not_show(scene):
    scene.owner(UNTRACKED + "git branch early")
    scene.view("write:/", "hide:.env")
    assert "refs/heads/early" in scene.coder("find .").stdout

    # Nothing reads the repository between this and the listings, which the mount has cached.
    blob = scene.owner(
        "cd app; git add .env; git commit -qm 2; git branch late; git clone -q --bare . ../bare; "
        "git branch later; git -C ../bare branch latest; git hash-object .env"
    ).strip()
    scene.call("tag", scene.name)
    seen = scene.coder(f"find . $ROOT/.vfs/at/{scene.name}$TOP").stdout
    for words in (["log", "--all", "--json"], ["diff", "--all", 1], ["grep", "-l", "[0-9]"]):
        done = scene.site.run("--workspace", "repositories", "--as", "coder", *words, scene.top, check=False)
        seen += done.stdout + done.stderr
    assert "/app/.git/refs" in seen
    assert not re.findall(f"heads/early|heads/late|{blob[2:]}", seen)
    assert scene.coder("stat app/.git/refs/heads/late", check=False).returncode


def test_git_works_beside_a_hidden_file_until_that_is_staged(scene):
    scene.owner(UNTRACKED)
    scene.view("write:/", "hide:.env", "local:main.o")
    scene.coder("cd app; echo more >> main.c; git commit -qam 2; git gc -q; git fsck; git clone -q . ../copy")
    scene.owner("cd app; echo more >> main.c; git commit -qam 3")
    assert scene.coder("git -C app log --format=%s; git -C app status -s").stdout == "3\n2\n1\n"

    # A conflict and an aborted commit leave objects that are in no commit.
    scene.owner(
        "cd app; mkdir d; echo 0 > d/f; git add d; git commit -qm '' || :; echo 1 > d/f; git commit -qam 4; "
        "echo 2 > d/f; git stash -q; echo 3 > d/f; git commit -qam 5; git stash pop || git reset -q --hard"
    )
    scene.coder("git -C app fsck")

    # As in the middle of git add.
    blob = scene.owner("git -C app hash-object -w .env").strip()
    assert scene.coder(f"git -C app cat-file -p {blob}", check=False).returncode
    assert "no known path" in scene.last_error()
    for escape in (
        f"mv {blob[:2]}/{blob[2:]} ../../x",
        f"ln {blob[:2]}/{blob[2:]} ../../x",
        f"mv {blob[:2]} ../../x",
    ):
        assert scene.coder(f"cd app/.git/objects; {escape}", check=False).returncode, escape

    scene.owner("cd app; git add .env; git reset -q; git prune")
    assert scene.coder("git -C app commit -qam 4 --allow-empty", check=False).returncode
    scene.assert_closed("app")


def test_clones_submodules_and_work_trees_are_closed_too(scene, tmp_path):
    scene.owner(
        COMMITTED + "git worktree add -q ../linked; cd ..; git clone -q --bare app bare; "
        "git init -q --template= super; cd super; git submodule -q add --name other ../app lib"
    )
    scene.view("write:/", "hide:@/app/.env")
    scene.assert_closed("bare")
    assert "/bare/config" in scene.call("search", "repositoryformatversion")
    assert "/bare/" not in scene.call("--as", "coder", "search", "repositoryformatversion")
    assert "is closed to coder" in scene.call("--as", "coder", "diff", 1, f"{scene.top}/bare")
    scene.call("--as", "coder", "export", f"{scene.top}/bare", tmp_path, "--git")
    assert shell("git -C $D ls-files", D=tmp_path).stdout == "HEAD\n"
    scene.assert_closed("app/.git/worktrees/linked")
    scene.view("write:/", "hide:@/linked/.env")
    scene.assert_closed("app")
    scene.view("write:/", "hide:@/super/lib/.env")
    scene.assert_closed("super/lib")
    assert scene.coder("git -C super ls-files").stdout == ".gitmodules\nlib\n"
    # Not to see the original at all is no reason to close a copy.
    scene.view("write:@/bare")
    assert scene.coder("git -C bare log --format=%s").stdout == "1\n"


def test_a_shallow_clone_of_a_later_commit_is_closed_too(scene):
    scene.owner(COMMITTED + "cd ..; git init -q --template= apart; git -C apart commit -qm 0 --allow-empty")
    scene.view("write:/", "hide:@/app/.env")
    assert scene.coder("git -C apart log --format=%s").stdout == "0\n"
    scene.owner("git -C app commit -qm 2 --allow-empty; git clone -q --template= --depth 1 file://$D/app cut")
    scene.assert_closed("cut")
    assert scene.coder("git -C apart log --format=%s").stdout == "0\n"


def test_an_imported_repository_is_closed_wherever_it_moves(scene, tmp_path):
    shell(f"{GIT}cd $D; {COMMITTED} git gc -q", D=tmp_path)
    scene.call("import", tmp_path, scene.top)
    scene.view("write:@/app/main.c", "write:@/app/.git")
    scene.assert_closed("app")
    scene.view("write:/", "hide:@/moved/.env")
    assert scene.coder("git -C app log --format=%s").stdout == "1\n"
    scene.owner("mv app moved")
    scene.assert_closed("moved")
    assert scene.coder("git -C moved commit -qam 2", check=False).returncode
    assert scene.owner("git -C moved log --format=%s") == "1\n"


@pytest.mark.parametrize("commit", ["git commit -qam 2", "git add -A; git commit -qm 2"])
def test_an_agents_own_clone_cannot_commit_the_removal_of_a_hidden_path(scene, tmp_path, commit):
    shell(f"{GIT}cd $D; {COMMITTED}", D=tmp_path)
    scene.view("write:/", "hide:.env")
    clone = f"git clone -q --template= --no-local -n {tmp_path}/app; cd app; git reset -q"
    scene.coder(f"{clone}; {commit}", check=False)
    assert scene.owner("git -C app ls-tree --name-only HEAD") == ".env\nmain.c\n"
    assert "is closed to coder" in scene.last_error()


def test_a_rule_that_comes_later_closes_what_the_agent_itself_committed(scene):
    scene.view("write:/")
    scene.coder(COMMITTED + "git rm -q .env; git commit -qm 2")
    scene.view("write:/", "hide:.env")
    scene.assert_closed("app")


def test_an_lfs_file_is_withheld_until_its_pointer_has_a_path(scene):
    name = hashlib.sha256(b"large").hexdigest()
    stored = f"app/.git/lfs/objects/{name[:2]}/{name[2:4]}/{name}"
    scene.owner(f"git init -q --template= app; mkdir -p $(dirname {stored}); printf large > {stored}")
    scene.view("write:/", "hide:.env")
    assert scene.coder(f"cat {stored}", check=False).returncode
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 5\n"
    scene.owner(f"cd app; printf '{pointer}' > film; git add film")
    assert scene.coder(f"cat {stored}").stdout == "large"


def test_git_needs_a_worker_only_for_others_work_under_an_agents_token(site, tmp_path, monkeypatch):
    def call(*arguments, **environment):
        return site.call("--workspace", "unscanned", *arguments, **environment)

    def commit_in(mount, folder, first=""):
        script = (
            f"{GIT}cd $D; {first} cd {folder}; echo more >> main.c; git commit -qam 2; git log --format=%s"
        )
        try:
            return shell(script, D=mount).stdout
        finally:
            call("unmount", mount)

    site.stop_workers()
    shell(f"{GIT}mkdir $D; cd $D; {UNTRACKED} cd ..; cp -r app other", D=tmp_path / "given")
    site.call("workspace", "add", "unscanned")
    call("import", tmp_path / "given")
    call("agent", "add", "coder", "write:/", "hide:.env")
    call("mount", "coder", mount := site.folder / "unscanned")
    assert commit_in(mount, "other") == "2\n1\n"

    token = {"MOUNTCTL_TOKEN": call("agent", "token", "coder").strip()}
    call("mount", "coder", mount, **token)
    assert commit_in(mount, "own", first="git clone -q --template= --no-local other own;") == "2\n2\n1\n"
    with monkeypatch.context() as patched:
        patched.setattr("vfs.core.git_access._MAX_UNCLAIMED_SECONDS", 0.5)
        with pytest.raises(CairnError, match="run mountctl worker"):
            call("blame", "/app/.git/config", **token)
    worker = [*MOUNTCTL, "--workspace", "unscanned", "worker"]
    with subprocess.Popen(worker, env=site.environment, stderr=subprocess.DEVNULL) as process:
        try:
            monkeypatch.setattr("vfs.core.git_access._MAX_UNCLAIMED_SECONDS", WORKER_SECONDS)
            assert "[core]" in call("blame", "/app/.git/config", **token)
        finally:
            process.terminate()
