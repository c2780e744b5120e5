"""Indexed grep gives the lines of grep -rn."""

import errno
import os
import re
import subprocess

import pytest

from tests.observing import append, fails_with, replace_in

FILES = {
    "a.txt": "alpha beta\nAlpha/Beta\n\ngamma (delta) 100%\nlast without newline",
    "deep/b.py": "def alpha():\r\n    return 'beta'\r\n",
    "node_modules/c.js": "alpha in a dependency\n",
    ".git/config": "alpha in a repository\n",
    "latin.txt": b"caf\xe9 alpha\n",
    "wide.md": "Привет, мир\nПРИВЕТ\n你好世界\n",  # noqa: RUF001
    "binary": b"alpha\n\0",
    "empty": "",
    "large.log": "filler line\n" * 50_000 + "alpha at the end\n",
}
CASES = [
    ["alpha"], ["-i", "ALPHA.*beta"], ["-w", "bet"], ["^$"], ["(delta)"], [r"alpha\|gamma"], ["-F", "100%"],
    ["-E", "(gamma|def) .?(delta|alpha)"], ["-i", "привет"], ["好世"], ["-P", r"\d{3}%"], ["newline$"],
    ["nothing"],
]  # fmt: skip


def by_grep(finder, arguments):
    command = ["grep", "-rnaZ", "--exclude=binary", *arguments, "."]
    output = subprocess.run(
        ["timeout", "20", "env", "-C", finder.own, "LC_ALL=C.UTF-8", *command],
        capture_output=True,
        check=False,
    ).stdout
    found = re.findall(rb"\./([^\0]*)\0(\d+):([^\n]*)\n", output)
    return sorted((os.fsdecode(path), int(line), os.fsdecode(text)) for path, line, text in found)


def by_index(finder, arguments):
    found = finder.site.json("grep", *arguments, finder.here)
    return [(one["path"].removeprefix(f"{finder.here}/"), one["line"], one["text"]) for one in found]


def test_the_lines_are_those_of_grep_whether_or_not_they_are_indexed(finder):
    finder.put(FILES)
    (finder.own / "link").symlink_to("a.txt")
    (finder.own / "hard").hardlink_to(finder.own / "a.txt")
    finder.wait()
    assert len(by_grep(finder, ["alpha"])) == 7
    for arguments in CASES:
        assert by_index(finder, arguments) == by_grep(finder, arguments), arguments
    finder.site.stop_workers()
    replace_in(finder.own / "deep/b.py", "alpha", "gamma")
    append(finder.own / "wide.md", "alpha\n")
    finder.put({"new.txt": "gamma alpha\n"})
    (finder.own / "latin.txt").unlink()
    (finder.own / "deep").rename(finder.own / "moved")
    for arguments in (["alpha"], ["gamma"]):
        assert by_index(finder, arguments) == by_grep(finder, arguments)


def test_files_that_cannot_match_are_not_fetched(finder, s3):
    finder.put({"large.log": "filler line\n" * 50_000, "small.txt": "needle-1234\n"})
    finder.wait()
    closed = {"AWS_SECRET_ACCESS_KEY": "wrong", "MOUNTCTL_HOME": str(finder.site.folder / "cold")}
    closed["MOUNTCTL_DATABASE"] = finder.site.embedded.url
    assert (
        finder.site.call("grep", "needle-1234", finder.here, **closed)
        == f"{finder.here}/small.txt:1: needle-1234\n"
    )
    with fails_with(errno.EACCES):
        finder.site.call("grep", "filler", finder.here, **closed)


def test_grep_through_the_control_folder(finder):
    finder.put({"a.txt": "GETQ /api/v1?x=1\ngetq /API\n%2d\n"})

    def lines(name):
        return finder.through(finder.root, name, folder="grep")

    assert (
        lines("GETQ %2Fapi")
        == lines("v1%3Fx=1")
        == lines("getq ?flags=i&limit=1")
        == ["a.txt:1: GETQ /api/v1?x=1"]
    )
    assert lines("^(getq|put) %2FAPI$?flags=E") == ["a.txt:2: getq /API"]
    assert lines("%2d") == ["a.txt:3: %2d"]
    with fails_with(errno.EINVAL):
        lines("a[")


def test_options_and_exit_statuses(finder):
    finder.put({"a.txt": "-x one\n-x two\n"})
    site = finder.site
    assert site.call("grep", "-rnl", "--", "-x", finder.own) == f"{finder.here}/a.txt\n"
    statuses = [
        site.run("grep", "-q", text, finder.here, check=False).returncode for text in ("one", "three")
    ]
    assert statuses == [0, 1]


@pytest.mark.parametrize(
    "arguments", [[""], ["a["], ["-E", "-F", "a"], ["a" * 5000]], ids=lambda a: a[-1][:3]
)
def test_a_bad_pattern_is_refused(finder, arguments):
    with fails_with(errno.EINVAL):
        finder.site.call("grep", *arguments)
