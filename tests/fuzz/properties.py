"""What must hold beyond not crashing: round trips, and agreement with another implementation."""

import csv
import io
import json
import re
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from hypothesis import reject
from hypothesis import strategies as st

from backends.tables.model import Column, Filter, Group, Table
from tests.fuzz.running import Property
from tests.fuzz.targets import COLUMNS, TARGETS
from vfs.core.access.globs import compile_glob
from vfs.core.access.view import glob_matches
from vfs.formats.merge import merge
from vfs.formats.quantities import duration_text, parse_duration, parse_size
from vfs.formats.tables import front_matter_row, load_csv, parse_query
from vfs.history.when import time_at
from vfs.rules.wikilinks import links_in
from vfs.search.patterns.outlines import Pattern
from vfs.search.patterns.trigrams import needed, signature
from vfs.sources.tables.names import ROW, is_shortened, key_in, row_stem, split_name


def _joined(*pieces: str, most: int) -> st.SearchStrategy[str]:
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=most).map("".join)


_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
_AWKWARD = _TEXT | _joined(*'%,./?"\\()&;\n a', ".json", "%2C", most=6)
_PART = st.just("**") | _joined(*"aab**?", "[ab]", "[!a]", "[]-\\a]", "[[:alpha:]]", "\\a", most=4)
GLOBS = st.builds(
    lambda start, parts, end: start + "/".join(parts) + end,
    st.sampled_from(["", "/"]),
    st.lists(_PART, min_size=1, max_size=5),
    st.sampled_from(["", "", "/"]),
)
_NAMES = ["a", "b", "ab", "aab", "bab", "]"]
PATHS = st.lists(
    st.lists(st.sampled_from(_NAMES), min_size=1, max_size=5).map("/".join), min_size=20, max_size=20
)
_JSON = st.recursive(
    st.integers() | _TEXT | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=4,
)


def _glob_agrees_with_git(given: tuple[str, list[str]]) -> None:
    glob, paths = given
    # Git reads a longer run of stars as `**` where its manual says otherwise, and so too `a**/`.
    if re.search(r"[^/]\*\*|\*\*[^/]", glob):
        reject()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("objects", "refs"):
            Path(folder, ".git", name).mkdir(parents=True)
        Path(folder, ".git/HEAD").write_text("ref: refs/heads/main\n")
        Path(folder, ".gitignore").write_text(glob + "\n")
        git = subprocess.run(
            ["git", "-c", "core.excludesFile=", "check-ignore", "--no-index", *paths],
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
    assert not git.stderr
    compiled = compile_glob(glob)
    assert [path for path in paths if glob_matches(compiled, f"/{path}".encode())] == git.stdout.split()


def _key_survives_its_name(key: list[str]) -> None:
    stem, table = row_stem(tuple(key)), Table(None, "items", COLUMNS, ("id", "name")[: len(key)])
    assert split_name(stem + ROW) == (stem, ROW, None)
    assert b"/" not in stem
    assert is_shortened(stem) or key_in(stem, table) == tuple(key)


def _quoted_values_survive_a_query(values: list[str]) -> None:
    quoted = ['"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"' for value in values]
    text = "or=" + quote(f"(name.in.({','.join(quoted)}),name.eq.{quoted[0]})")
    wanted = Filter("name", "in", tuple(values)), Filter("name", "eq", values[0])
    assert parse_query(text.encode(), COLUMNS).where == (Group("or", wanted),)


def _csv_is_read_as_it_was_written(given: tuple[str, list[str]]) -> None:
    delimiter, values = given
    rows, file = [[str(number), f"<{value}>"] for number, value in enumerate(values)], io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([["id", "name"], *rows])
    loaded = b"".join(load_csv(io.BytesIO(file.getvalue().encode()), COLUMNS).chunks())
    assert list(csv.reader(io.StringIO(loaded.decode(), newline=""))) == rows


def _json_text_survives_front_matter(text: str) -> None:
    page = f"---\nname: {json.dumps(text)}\n---\n".encode()
    assert front_matter_row(page, [Column("name", "text", "text")]) == {"name": text}


def _edits_to_different_keys_both_survive(given: tuple[list[object], int | None]) -> None:
    (a, b, ours, theirs), indent = given
    pairs = (a, b), (ours, b), (a, theirs)
    merged = merge(b"a.json", *(json.dumps({"a": x, "b": y}, indent=indent).encode() for x, y in pairs))
    assert json.loads(merged or b"null") == {"a": ours, "b": theirs}


def _no_matching_text_is_ruled_out(given: tuple[str, str]) -> None:
    pattern, text = given
    bits = int.from_bytes(found := signature(text.encode()), "little")
    lists = needed(Pattern(pattern.encode(), "perl"))
    assert re.search(pattern, text)
    assert any(all(bits >> one % (8 * len(found)) & 1 for one in hashes) for hashes in lists)


def _links_are_found(names: list[str]) -> None:
    page = "".join(f"`[[code]]` [[{name}#part|label]]\n" for name in names)
    assert [(link.line, link.target) for link in links_in(page.encode())] == list(enumerate(names, 1))


def _duration_survives(seconds: int) -> None:
    assert parse_duration(duration_text(seconds)) == seconds


def _size_is_exact(given: tuple[int, int]) -> None:
    size, power = given
    count = size >> 10 * power
    assert parse_size(f"{count}{'BKMGT'[power]}") == count << 10 * power


def _time_survives(time: datetime) -> None:
    assert time_at(time.isoformat()) == time


# Each is a pattern, and a text that it matches.
_MATCHES = st.recursive(
    st.sampled_from([("abc", "abc"), ("d", "d"), ("[ef]", "f"), (".", "x"), (r"\.", "."), (r"\d", "7")]),
    lambda inner: st.one_of(
        st.builds(lambda a, b: (a[0] + b[0], a[1] + b[1]), inner, inner),
        st.builds(lambda a, b: (f"({a[0]}|{b[0]})", b[1]), inner, inner),
        st.builds(
            lambda a, repeat: (f"({a[0]}){repeat[0]}", a[1] * repeat[1]),
            inner,
            st.sampled_from([("?", 0), ("?", 1), ("*", 0), ("+", 1), ("+", 2), ("{2}", 2), ("{0,2}", 0)]),
        ),
    ),
    max_leaves=8,
)

PROPERTIES = {name: Property(target.feed, target.inputs()) for name, target in TARGETS.items()} | {
    "glob against git": Property(_glob_agrees_with_git, st.tuples(GLOBS, PATHS)),
    "row name round trip": Property(_key_survives_its_name, st.lists(_AWKWARD, min_size=1, max_size=2)),
    "query round trip": Property(_quoted_values_survive_a_query, st.lists(_AWKWARD, min_size=1, max_size=3)),
    "csv round trip": Property(
        _csv_is_read_as_it_was_written, st.tuples(st.sampled_from(",;\t|"), st.lists(_AWKWARD, max_size=3))
    ),
    "front matter round trip": Property(_json_text_survives_front_matter, _AWKWARD),
    "json merge by keys": Property(
        _edits_to_different_keys_both_survive,
        st.tuples(st.lists(_JSON, min_size=4, max_size=4), st.sampled_from([None, 2])),
    ),
    "grep against re": Property(_no_matching_text_is_ruled_out, _MATCHES),
    "wikilinks round trip": Property(
        _links_are_found, st.lists(_joined(*"aé/.-(", "a b", most=5), max_size=3)
    ),
    "duration round trip": Property(_duration_survives, st.integers(1, 100 * 365 * 86400)),
    "size round trip": Property(_size_is_exact, st.tuples(st.integers(0, 10**18 - 1), st.integers(0, 4))),
    "when round trip": Property(
        _time_survives,
        st.datetimes(
            datetime.fromisoformat("0002-01-01"), datetime.fromisoformat("9998-12-31"), timezones=st.just(UTC)
        ),
    ),
}
