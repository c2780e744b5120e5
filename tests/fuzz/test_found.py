"""Inputs that once crashed a parser, were misread, or took it minutes or gigabytes."""

import pytest

from backends import CairnError
from tests.fuzz.targets import TARGETS
from vfs.core.access.globs import compile_glob
from vfs.core.access.view import glob_matches
from vfs.formats.quantities import parse_size
from vfs.rules.policies import parse_policy
from vfs.rules.wikilinks import links_in
from vfs.workflows.parser import parse_workflow

NESTED = "(" * 30 + "a" + ")+" * 30
ALIASES = f"[&a {'a/' * 500}{', *a' * 1000}]"


def policy(pattern):
    return f"---\nforbid: {{pattern: '{pattern}'}}\n---\n"


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("function", "!%c0%80 ", "not valid YAML"),
        ("front matter", f"---\n{'[' * 2000}{']' * 2000}\n---\n", "line 2, .* nested more than 32 deep"),
        ("function", f"check: a\non: {ALIASES}", "at most 50 globs"),
        ("workflow", f"as: a\non: {{created: {ALIASES}}}", "at most 50 triggers"),
        ("workflow", f"as: a\non: {{cron: {'9' * 5000} * * * *}}", "too large"),
        ("POLICY.md", policy("((a{999}){999}){999}"), "repeats multiply"),
        ("POLICY.md", policy("(?x)((a {9 99}) {999}) {999}"), "repeats multiply"),
        ("POLICY.md", policy(NESTED), "repeats multiply"),
        ("POLICY.md", policy("(?R)"), "cannot call itself"),
        ("query", f"name=match.{NESTED}", "repeats multiply"),
        ("query", r"name=match.(\\{99999}){200}", "repeats multiply"),
        ("query", "name=match.((?1))", "cannot call itself"),
        ("query", f"or=({'tags.cs.{,' * 400})", "brackets are closed"),
        ("apply", "a." * 400_000 + "a = 1", "over 32 parts"),
        ("apply", "a = {" + '"a" . ' * 100_000 + "a = 1}", "over 32 parts"),
        ("apply", '[sources.a]\nurl = "file:\\u0000"', "leads to no file"),
        ("apply", '[sources.a]\nurl = "file:~no such user/a"', "leads to no file"),
    ],
    ids=lambda text: text[:24],
)
def test_it_is_refused_with_the_reason(name, text, reason):
    with pytest.raises(CairnError, match=reason):
        TARGETS[name].parse(text.encode())


@pytest.mark.parametrize(
    ("glob", "start"),
    [("*a" * 30 + "*[b]", b"/" + b"a" * 254), ("**/a/" * 15 + "[b]", b"/a" * 2000 + b"/")],
    ids=["stars", "folders"],
)
def test_a_glob_with_many_wildcards_is_decided_on_a_long_path(glob, start):
    assert glob_matches(compile_glob(glob), start + b"b")
    assert not glob_matches(compile_glob(glob), start + b"c")


def test_a_range_may_end_in_an_escaped_character():
    assert [name for name in "Z]a" if glob_matches(compile_glob(r"[A-\]]"), f"/{name}".encode())] == [
        "Z",
        "]",
    ]


def test_repeats_side_by_side_do_not_multiply():
    pattern = "|".join([r"(\d{4}[ -]?){3}\d{4}[(]+"] * 50)
    assert parse_policy(policy(pattern).encode()).forbid[0].pattern == pattern


def test_a_source_ends_at_its_first_hash_whatever_follows():
    page = f'---\nsource: "/a.md{"#" * 60_000}\\nx"\n---\n'
    assert [link.target for link in links_in(page.encode())] == ["/a.md"]


def test_a_zone_may_be_given_thousands_of_times():
    text = "as: a\nsteps: {a: {wait: 1s}}\non:\n- manual\n" + "- zone: asia/tokyo\n" * 3000
    assert parse_workflow(text.encode()).zone == "Asia/Tokyo"


def test_a_size_keeps_every_digit():
    assert parse_size("9007199254740993") == 9007199254740993
