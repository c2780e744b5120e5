"""Each parser of ours that needs no server, with its grammar's pieces and its limit."""

import io
import os
import tempfile
from pathlib import Path
from unittest import mock

from backends.tables.model import Column, Table
from tests.fuzz.running import Target
from vfs.control.reports import SAVE_FIELDS, report_options
from vfs.core.access.globs import MAX_GLOB_LENGTH, Level
from vfs.core.access.view import View
from vfs.formats.file_names import scratch_for
from vfs.formats.merge import MERGE_LIMIT, merge
from vfs.formats.paths import MAX_NAME_LENGTH, MAX_PATH_LENGTH
from vfs.formats.quantities import parse_duration, parse_size
from vfs.formats.tables import front_matter_row, load_csv, parse_query
from vfs.formats.tables.evaluator import OPERANDS, Evaluator
from vfs.formats.yaml_tree import SIZE_LIMIT
from vfs.history.when import is_when, time_at
from vfs.host.apply.wanted import read_wanted
from vfs.rules.policies import parse_policy
from vfs.rules.schema import parse_schema
from vfs.rules.wikilinks import LARGEST, links_in
from vfs.search.patterns.outlines import Pattern
from vfs.search.patterns.trigrams import needed
from vfs.sources.tables.names import key_in, split_name
from vfs.workflows.parser import parse_function, parse_workflow

COLUMNS = (
    Column("id", "numeric", "integer", nullable=False),
    Column("name", "text", "text"),
    Column("price", "numeric", "decimal"),
    Column("due", "date", "date"),
    Column("done", "boolean", "boolean"),
    Column("data", "jsonb", "json"),
    Column("tags", "text[]", "other"),
)
# A line of .vfs/ctl is the longest way to give a time or a size.
MAX_COMMAND_LENGTH = 32 << 10
# A CSV file has no limit, but its layout is guessed from its start.
_CSV_BYTES = 1 << 18

# A wildcard can stop at any place in these.
_PATHS = [
    b"/" + b"a" * MAX_NAME_LENGTH,
    b"/a" * (MAX_PATH_LENGTH // 2 - 1) + b"/",
    b"/b/ab.md",
    b"/b/" + b"a" * 200,
]
_YAML = [
    *"[]{},:#'\"|>?%@`",
    *[
        "- ",
        ": ",
        "\n  ",
        "\n- ",
        "&x ",
        "*x",
        "*x, ",
        "! ",
        "!!str ",
        "!%c0%80 ",
        "!%ff ",
        "<<: ",
        "~",
        "a: ",
    ],
    *[
        "---\n",
        "...\n",
        "%YAML 1.3\n",
        '"\\ud800"',
        '"\\U99999999"',
        '"\\0"',
        "\x85",
        "1e999999999",
        "0x",
        "[]",
    ],
]
_REGEX = [
    *"()[]{}|*+?.^$",
    "(?:",
    "(?i)",
    "(?x)",
    "(?V1)",
    "(?V0)",
    "(?R)",
    ")+",
    "){99}",
    "{99}",
    "\\1",
    "\\p{",
]


def _glob(data: bytes) -> None:
    view = View([(Level.HIDE, data), (Level.READ, data)])
    for path in _PATHS:
        view.level(path)


def _query(data: bytes) -> None:
    parse_query(data, COLUMNS)
    # Only a base's queries are evaluated here, and it has fewer types.
    columns = [column for column in COLUMNS if column.type.removesuffix("[]") in OPERANDS]
    Evaluator(columns, parse_query(data, columns), {}).run([{"name": "a" * 100, "tags": ["a"]}])


def _options(data: bytes) -> None:
    report_options(data, SAVE_FIELDS, ["limit"], sortable=True)


def _when(data: bytes) -> None:
    is_when(os.fsdecode(data))
    time_at(os.fsdecode(data))


def _row_name(data: bytes) -> None:
    for key in (("id",), ("id", "name")):
        key_in(split_name(data)[0], Table(None, "items", COLUMNS, key))


def _csv(data: bytes) -> None:
    list(load_csv(io.BytesIO(data), COLUMNS).chunks())


def _wanted(data: bytes) -> None:
    # A source's URL of `-` is read from standard input.
    with tempfile.NamedTemporaryFile(buffering=0) as file, mock.patch("sys.stdin", io.StringIO()):
        file.write(data)
        read_wanted(Path(file.name))


def _grep(data: bytes) -> None:
    for syntax in ("basic", "extended", "fixed", "perl"):
        needed(Pattern(data, syntax, ignore_case=len(data) % 2 == 0))


def _json_merge(data: bytes) -> None:
    merge(b"a.json", data, data.replace(b"1", b"3"), data.replace(b"2", b"4"))


_WORKFLOW = """\
as: bot
on:
  - {created: /in/*.txt, zone: Europe/Berlin}
  - {cron: '0 9 * * 1-5', daily: 9am, weekly: Monday 09:00, every: 2h}
  - field: {in: /deals, name: status, to: ready}
steps:
  count: {run: wc -w $FILE, memory: 64M, retries: 2}
  note: {needs: count, if: $OUTPUT_COUNT > 10 and $NAME matches 'a*', write: /out/$STEM.md, fields: {n: 1}}
"""
_HOOK = "as: bot\nsteps:\n  tell: {webhook: 'http://a.test', headers: {X-A: b}, body: [1]}\n"
_SCHEMA = """\
description: People
fields:
  name: text
  stage: {type: choice, choices: [new, won], required: true}
  firms: {of: relation, to: ../firms}
require: [name]
unique: [[name, stage]]
"""
_WANTED = """\
[groups]
staff = ["read:/specs"]
[agents.ada]
view = ["group:staff", "write:/notes/**"]
claims = {team = "a"}
quota = {bytes = "1G", files = 10}
[on-conflict]
"*.log" = "overwrite"
"""
_SOURCES = """\
[sources."/db"]
url = "postgresql://ada:secret@127.0.0.1:1/shop?sslmode=require"
[sources."/db/top.csv"]
query = "select 1"
every = "1h"
[sources."/files"]
url = "s3://key:secret@bucket/a?endpoint=http://127.0.0.1:1"
"""

TARGETS = {
    "glob": Target(
        _glob,
        ["/b/*.md", "**/[a-c]?/", "/**/a/**/[!b][[:alpha:]]\\*", "*a*a*[b]", "**/a/**/a/[b]"],
        [*"*?[]/!^-{},.", "**/", "*a", "**/a/", "a/", "[a]", "[:alpha:]", "[[:"],
        MAX_GLOB_LENGTH,
    ),
    "query": Target(
        _query,
        [
            "select=id,n:name&order=due.desc.nullslast,id&limit=5&offset=1",
            'or=(id.in.(1,"2"),not.and(name.like(any).{a*,b},tags.cs.{a,b},done.is.null))',
            "tags->>0=not.eq.1&price=gt.1.5&due=lt.2026-01-01",
            "name=match.^(a|b)+$&name=ilike.*a_",
        ],
        [*'&=,:"%', "or(", "->", "not.", "%00", "%ff", "id.eq.1,", "id=eq.1&", "tags.cs.{,", *_REGEX],
        MAX_PATH_LENGTH,
    ),
    "control query": Target(
        _options,
        ["time=gt.0001-01-03T00:00&limit=5", "path=not.in.(/a,/b)&order=time.desc"],
        [*"&=,.%()", "%00", "%ff", "like."],
        MAX_NAME_LENGTH,
    ),
    "when": Target(
        _when,
        ["42", "yesterday", "2h ago", "9:30", "2026-03-01 14:30:00+01:00", "0001-01-01", "9999-12-31T23:59Z"],
        [*"-:+.,TZW1", "ago", "1d", "24", "now"],
        MAX_COMMAND_LENGTH,
    ),
    "duration": Target(
        lambda data: parse_duration(os.fsdecode(data)),
        ["1h30m", "1.5 days"],
        [*"1.-esmw", "1s", "seconds"],
        MAX_COMMAND_LENGTH,
    ),
    "size": Target(
        lambda data: parse_size(os.fsdecode(data)), ["512M", "1.5 GiB"], [*"1.-ektib"], MAX_COMMAND_LENGTH
    ),
    "row name": Target(
        _row_name, ["42.json", "a%2Fb,c.json?x"], [*"%,.?~", "%2", "%00", "%ff", ".csv"], MAX_NAME_LENGTH
    ),
    "scratch name": Target(
        scratch_for,
        [".a.md.swp", "a.md.tmp.12", "a.~1~"],
        [*".#~_-1", ".tmp", ".~1", ".swp"],
        MAX_NAME_LENGTH,
    ),
    "csv": Target(
        _csv,
        [
            'id,name,price,due,done\n1,"a,""b",1.50,2026-01-02,true\n2,b,,,no\n',
            "sep=;\r\nReport\r\nID;Price;Due\r\n1;1.234,50;31.01.2026\r\n",
            '1\tada\t2\t13/2/2026\tt\t{"a": 1}\t{a,b}\n',
            'id,data,tags\n1,"[1]","[""a""]"\n',
        ],
        [*',;|"[{./-', '""', "id,", "id\n", "1,", "1\n", "\r\n", "1e999999999", "\udcff\udcfe", "Jan "],
        _CSV_BYTES,
    ),
    "front matter": Target(
        lambda data: front_matter_row(data, COLUMNS),
        ["---\nid: 1\nname: &x Ada\ndue: 2026-01-02\ndata: {a: [1, *x]}\ntags:\n  - a\n---\nText\n"],
        _YAML,
        SIZE_LIMIT,
    ),
    "workflow": Target(
        parse_workflow,
        [_WORKFLOW, _HOOK, "as: a\non: {cron: 0 9 1 * *}\nsteps: {a: {wait: 1s}}"],
        [*_YAML, *"$/*L", "${", "$A ", "$FILE", " or ", "#5", "- zone: UTC\n  ", "- cron: 0 0 29 2 *\n  "],
        SIZE_LIMIT,
    ),
    "function": Target(
        parse_function, ["on: [/data/*.json]\ncheck: jq .\ntimeout: 5s\n"], [*_YAML, "/a, "], SIZE_LIMIT
    ),
    "BASE.yaml": Target(parse_schema, [_SCHEMA], [*_YAML, "name, ", "list", "file", "/"], SIZE_LIMIT),
    "POLICY.md": Target(
        parse_policy,
        [
            "---\nread: [/POLICY.md]\nforbid:\n  - credentials\n  - {pattern: '\\d{3}-(a|b)+'}\n---\n",
            "---\nforbid: {pattern: '(a)b', reason: No}\n---\n",
        ],
        _YAML + _REGEX,
        SIZE_LIMIT,
    ),
    "apply": Target(
        _wanted,
        [_WANTED, _SOURCES],
        [*"[]{}=.,\"'#%:@/?", "a.", "\\u0000", "\\n", "inf", '"read:/a", '],
        1 << 20,
    ),
    "wikilinks": Target(
        links_in,
        [
            '---\nsource: "/a/b.md:12#top\\nx"\nfirm: [[Acme]]\n---\n',
            "See [[Ada#Work|her]] and `[[no]]`.\n> ```\n[[code]]\n```\n![[b.png]]\n",
        ],
        [*"[]`~#|>:/.1", "[[", "]]", "[[a]]", "```", "` ``", "- ", ":1", "source"],
        LARGEST,
    ),
    "grep": Target(
        _grep,
        ["foo(bar|baz)+[a-c]{2,3}\\.x?", "\\(one\\|two\\)\\{2\\}[[:alpha:]]"],
        [*_REGEX, "\\(", "\\)", "[ab]", "abc|", "k", "s?", "[:"],
        4096,
    ),
    "json merge": Target(
        _json_merge,
        [
            '{"a": 1, "b": [{"id": "x", "n": 1, "m": 2}, 2]}',
            '[\n  1,\n  "\\u00e9",\n  {\n    "a": 2\n  }\n]\n',
        ],
        [*'[]{},:"12', "1,", "2,", "1,2,", '"a":1,', '{"a":', "[1,", "1,\n", "\\ud800", "NaN", "1e999"],
        MERGE_LIMIT,
    ),
}
