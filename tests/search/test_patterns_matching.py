"""Files piped through one grep give the lines that grep gives for each of them."""

import errno
import itertools
from pathlib import Path

import pytest
import trio

from backends import CairnError
from vfs.search.patterns import process
from vfs.search.patterns.outlines import Pattern
from vfs.search.patterns.process import check_pattern, matching


async def stream(items):
    for item in items:
        if isinstance(item, Exception):
            raise item
        yield item


def find(pattern, *files, seconds=10):
    """Each file is a list of pieces, and its key is its position."""

    async def run():
        keyed = stream((key, stream(pieces)) for key, pieces in enumerate(files))
        async with matching(pattern, keyed, seconds) as found:
            return [line async for line in found]

    return trio.run(run)


def greps():
    """This process's grep children, zombies included."""
    found = []
    for task in Path("/proc/self/task").iterdir():
        try:
            children = (task / "children").read_text().split()
            found += [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "grep\n"]
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def test_lines_are_numbered_within_their_own_file():
    files = [b"a\nb"], [], [b""], [b"b\r\n", b"a", b"", b"b:", b"\xff\n", b""], [b"\n\nb"]
    assert find(Pattern(b"b"), *files) == [(0, 2, b"b"), (3, 1, b"b\r"), (3, 2, b"ab:\xff"), (4, 3, b"b")]
    assert find(Pattern(b"^$"), *files) == [(4, 1, b""), (4, 2, b"")]
    assert find(Pattern(b"bb"), *files) == []


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        (Pattern(b"a+"), [1]),
        (Pattern(b"^a+$", "extended"), [2]),
        (Pattern(b".", "fixed"), [3]),
        (Pattern(rb"\d", "perl"), [3]),
        (Pattern("É".encode(), ignore_case=True), [4]),
        (Pattern(b"a", whole_words=True), [1]),
        (Pattern(b"--version"), [3]),
        (Pattern(b"aa\n1"), [2, 3]),
    ],
)
def test_each_option_means_what_it_does_to_grep(pattern, numbers):
    assert [number for _, number, _ in find(pattern, ["a+\naa\n--version 1.\né\n".encode()])] == numbers


def test_long_lines_and_more_output_than_a_pipe_holds():
    long = b"x" * 3_000_000
    found = find(Pattern(b"x"), [long], *[[b"-\nx marks the spot\n"]] * 10_000)
    assert found == [(0, 1, long), *((key, 2, b"x marks the spot") for key in range(1, 10_001))]


@pytest.mark.parametrize("ending", ["break", "cancel", "raise"])
def test_leaving_early_ends_grep_and_closes_the_files(ending):
    closed = []
    mine = CairnError(errno.EFBIG, "Too many lines.")

    async def endless():
        try:
            for key in itertools.count():
                yield key, stream([b"line\n" * 1000])
        finally:
            closed.append(True)

    async def run():
        raised = None
        files = endless()
        try:
            with trio.CancelScope() as scope:
                async with matching(Pattern(b"line"), files, 10) as found:
                    assert await anext(found) == (0, 1, b"line")
                    assert len(greps()) == 1
                    if ending == "raise":
                        raise mine
                    if ending == "cancel":
                        scope.cancel()
                        await trio.sleep_forever()
        except CairnError as error:
            raised = error
        assert (raised, closed, greps()) == (mine if ending == "raise" else None, [True], [])

    trio.run(run)


def test_a_file_that_cannot_be_read_fails_the_search_with_its_own_error():
    error = CairnError(errno.EIO, "The store did not answer.")
    with pytest.raises(CairnError) as raised:
        find(Pattern(b"a"), [b"a\n" * 50_000, error])
    assert raised.value is error


def test_a_slow_pattern_is_stopped():
    with pytest.raises(CairnError, match="1 s of CPU time") as raised:
        find(Pattern(rb"\(.*\)\(.*\)\1\2x$"), itertools.repeat(b"abcdefghij" * 7 + b"zx\n"), seconds=0.1)
    assert raised.value.errno == errno.ETIMEDOUT


def test_memory_is_limited(monkeypatch):
    monkeypatch.setattr(process, "_MEMORY_MIB", 16)
    with pytest.raises(CairnError, match="out of memory") as raised:
        find(Pattern(b"y"), [b"x" * 1_000_000] * 32)
    assert raised.value.errno == errno.ENOMEM


def test_a_host_without_grep_is_told_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setattr("vfs.search.patterns.process._SYSTEM_PATH", str(tmp_path))
    with pytest.raises(CairnError, match="Install GNU grep"):
        find(Pattern(b"a"))


def test_a_grep_that_an_agent_put_on_the_path_is_not_run(monkeypatch, tmp_path):
    (tmp_path / "grep").write_text("#!/bin/sh\nexit 2\n")
    (tmp_path / "grep").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find(Pattern(b"a")) == []


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (Pattern(b""), "empty"),
        (Pattern(b"a\0"), "NUL"),
        (Pattern(b"a" * 4097), "4,097 bytes"),
        (Pattern(b"(a", "extended"), r"pattern: Unmatched \("),
        (Pattern(b"(a", "perl"), "parenthesis"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_cause(pattern, cause):
    for attempt in (lambda: trio.run(check_pattern, pattern), lambda: find(pattern, [b"a\n" * 100_000])):
        with pytest.raises(CairnError, match=cause) as raised:
            attempt()
        assert raised.value.errno == errno.EINVAL


def test_warnings_are_not_a_refusal():
    pattern = Pattern(b"*a|" * 1365 + b"b", "extended")
    trio.run(check_pattern, pattern)
    assert find(pattern, [b"b"]) == [(0, 1, b"b")]


def test_a_missing_grep_is_not_an_errno_that_turns_a_mounts_opens_off(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "_SYSTEM_PATH", str(tmp_path))
    with pytest.raises(CairnError, match="not installed") as caught:
        process._program()
    assert caught.value.errno == errno.ENOPKG
