"""Reading workflows' files, their conditions and their schedules."""

import errno
import itertools
import random
import re
from datetime import UTC, datetime, timedelta

import pytest

from backends import CairnError
from backends.webhooks import listed_form, require_listed
from tests.observing import fails_with
from vfs.workflows.conditions import holds, parse_condition
from vfs.workflows.parser import parse_function, parse_workflow
from vfs.workflows.schedules import due_between, times_after

TEXT = """\
as: executor
on:
  created: /inbox/*.txt
  weekly: Monday 09:00
  zone: Europe/Berlin
steps:
  tell:
    needs: [count]
    if: $OUTPUT_COUNT > 3
    webhook: https://example.com/hook
  count:
    run: |
      wc -w < "$FILE"
    timeout: 1m
"""


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("steps:", "Steps :").replace("Europe/Berlin", "europe/berlin").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    assert parse_workflow(data) == parse_workflow(TEXT.encode())
    assert [step.name for step in parse_workflow(data).steps] == ["count", "tell"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("as: executor\n", "", "line 1: it needs the agent"),
        ("created:", "create:", "line 3: there is no key 'create'. Did you mean created"),
        ("*.txt", "[a", "line 3: .* is not a valid glob"),
        ("Monday 09:00", "Monday 9", "line 4: '9' is not a time of day"),
        ("weekly: Monday 09:00", "cron: 0 0 30 2 *", "line 4: .* is no schedule"),
        ("Europe/Berlin", "Berlin", "line 5: .* Did you mean Europe/Berlin"),
        ("[count]", "[cuont]", "line 8: there is no step 'cuont'. Did you mean count"),
        ("    timeout: 1m", "    needs: tell", "line 8: tell needs count needs tell"),
        ("    needs: [count]\n", "", "line 8: .OUTPUT_COUNT is there only after count"),
        (
            "OUTPUT_COUNT",
            "OUTPUT_CONT",
            "line 9: there is no variable .OUTPUT_CONT. Did you mean OUTPUT_COUNT",
        ),
        ("> 3", "is big", "line 9: that is no condition"),
        ("example.com", "$NAME", "line 10: .* no variable or password before its path"),
        ("timeout: 1m", "timeout: 60", "line 14: '60' is not a length of time"),
        ("timeout: 1m", "timeout: 2d", "line 14: that may be at most 1d"),
        ("timeout: 1m", "wait: 1m", "line 14: count has both run and wait"),
        ("timeout: 1m", "text: a", "line 14: text has no meaning beside run"),
        ("timeout: 1m", "secrets: [LD_PRELOAD]", "line 14: That cannot name a secret"),
        ("timeout: 1m", 'timeout: "\\0"', "line 14, column 14: a NUL"),
        ("timeout: 1m", 'if: "\\ud800"', "line 14"),
        ("/inbox/*.txt", "*.txt", r"line 3, column 12: .*Put quotes around text that starts with \*"),
        ("timeout: 1m", "timeout: 1m\n  say: {append: a, text: Hello, world}", "line 15: .* 'Hello, world'"),
        ("    if:", "    body: {text: Hello, big world}\n    if:", "line 9: .* 'Hello, big world'"),
        ("  weekly: Monday 09:00", "  field: {in: /a, name: 1,3}", "line 4: .* around '1,3'"),
        ("/inbox/*.txt\n  weekly: Monday 09:00", "", "line 3: `on` names no trigger"),
        ("  tell:", "  Count:", "line 11: count and Count would share their variables"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, reason):
    with pytest.raises(CairnError, match=reason):
        parse_workflow(TEXT.replace(old, new).encode())


def test_a_damaged_file_is_read_or_refused_and_never_crashes():
    chance, refused = random.Random(3), 0
    pieces = ["", "[", "{", ": ", "- ", "\n", "  ", "$", '"', "~", "[a]", "{a: b}", "on", "run"]
    for _ in range(1500):
        at = chance.randrange(len(TEXT))
        data = (TEXT[:at] + chance.choice(pieces) + TEXT[at + chance.randrange(12) :]).encode()
        for parse in (parse_workflow, parse_function):
            try:
                parse(data)
            except CairnError:
                refused += 1
    assert 1500 < refused < 3000


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("as: clerk\nsteps:\n  a: {rnu: ls}\n", "line 3: there is no key 'rnu'"),
        ("steps: {a: {run: ls}}\nas: nobody\n", "line 2: there is no agent named nobody"),
        ("as: clerk\nsteps:\n  a: {approve: scout}\n", "line 3: scout is no person"),
    ],
)
def test_a_faulty_workflow_is_refused_when_it_is_saved(flows, tmp_path, text, reason):
    with fails_with(errno.EINVAL):
        (flows.owner / "a.workflow.yaml").write_text(text)
    assert f"/a.workflow.yaml: not saved: {reason}" in flows.control("owner", "errors")
    assert (flows.owner / "a.workflow.yaml.rejected").read_text() == text
    (tmp_path / "a.workflow.yaml").write_text(text)
    done = flows.run("workflow", "check", tmp_path / "a.workflow.yaml", check=False)
    assert (done.returncode, reason in done.stdout) == (1, True)


def test_text_of_the_other_kind_is_put_down_to_the_suffix():
    with pytest.raises(CairnError, match=r"line 2: .* function's text.* \.function\.yaml"):
        parse_workflow(b"on: /a/*.json\ntransform: jq .")
    with pytest.raises(CairnError, match=r"line 6: .* workflow's text.* \.workflow\.yaml"):
        parse_function(TEXT.encode())


def test_names_that_nearly_make_a_workflow_are_reported(flows):
    names = {
        ".d.workflow.yaml": "d.workflow.yaml",
        "a.Workflow.yaml": "a.workflow.yaml",
        "b.workflow.YAML": "b.workflow.yaml",
        "c.functions.yml": "c.function.yml",
    }
    flows.write(dict.fromkeys([*names, "my-workflow.yaml"], "a: b"))
    for command in (("lint", flows.here), ("workflow", "check")):
        said = flows.run(*command, check=False).stdout
        assert dict(re.findall(rf"{flows.here}/([^:]+):.* Rename it (.+)\.", said)) == names
    flows.sh(flows.owner, "rm *.y* *.Y* .d*")


def test_check_finds_paths_out_of_the_view_or_on_the_host(flows, tmp_path):
    flows.view("read:/in", "write:/out", "append:/log")
    (draft := tmp_path / "draft.yaml").write_text(
        flows.text(f"""\
        as: clerk
        on:
          created: ['@/in/*.txt', '*.md', '@/log']
          changed: '@/other/*.txt'
          removed: {flows.owner}/in/*.txt
        steps:
          a: {{write: '@/out/$STEM.txt', text: a}}
          b: {{write: '@/in/$STEM.txt', text: a}}
          c: {{append: '@/log', text: a}}
          d: {{remove: '@/log'}}
          e: {{move: $FILE, to: '@/done/'}}
          f: {{write: ~/workspace/a, text: a}}
          g: {{run: 'sed /t/d $FILE > @./out/a 2> /dev/null'}}
          h: {{run: 'echo a > @/out/a'}}
          i: {{run: bash /home/me/a.sh}}
        """)
    )
    said = flows.run("workflow", "check", draft, check=False).stdout.replace(flows.here, "@")
    assert re.findall(r"line (\d+): (.*?)\. ", said) == [
        ("4", "clerk cannot see @/other/*.txt, so nothing there fires"),
        ("5", f"{flows.roots['owner']}@/in/*.txt is a path on the host"),
        ("8", "clerk may not write @/in/$STEM.txt"),
        ("10", "clerk may not remove @/log"),
        ("11", "clerk may not write @/done/"),
        ("12", "~/workspace/a is a path on the host"),
        ("14", "in a command, @/out/a is not in the workspace"),
        ("15", "/home/me/a.sh is a path on the host"),
    ]


def test_the_listing_gives_a_schedules_zone_and_check_takes_a_functions_name(flows):
    flows.watch("{daily: '09:00', zone: Asia/Tokyo}")
    flows.write({"tidy.function.yaml": "on: /home/me/*.json\ntransform: jq ."})
    assert "  daily 09:00 Asia/Tokyo  " in flows.control("owner", "workflows")
    assert (
        "line 1: /home/me/*.json is a path on the host"
        in flows.run("workflow", "check", "tidy", check=False).stdout
    )


def test_runs_are_found_by_the_name_of_a_workflow_that_has_gone(flows):
    number = flows.run_steps("a: {if: yes}")["id"]
    (flows.owner / "flow.workflow.yaml").unlink()
    assert [run["id"] for run in flows.json("workflow", "runs", f"{flows.here}/flow")] == [number]


def test_the_graph_shows_what_waits_for_what(flows):
    flows.add("steps: {c: {needs: [a, b], wait: 1h}, a: {run: 'echo \"<\"'}, b: {if: $FILE}}")
    assert flows.call("workflow", "graph", f"{flows.here}/flow") == (
        'on by hand\n1. a: run echo "<"\n1. b: if $FILE\n2. a, b -> c: wait 1h\n'
    )
    assert '  s0["a: run echo #34;#60;#34;"]\n  on --> s0\n' in flows.call(
        "workflow", "graph", "flow", "--mermaid"
    )


def test_the_starters_weekly_review_lists_what_needs_a_look(all_flows, tmp_path):
    site, inside = all_flows.site, ("--workspace", "reviewed")
    site.call("workspace", "add", "reviewed")
    site.call(*inside, "index", "model", "none")
    site.call(*inside, "starter")
    (tmp_path / "a.md").write_text("---\nclaim: It rains.\nsource: /gone.md\nstatus: Unconfirmed\n---\n")
    site.call(*inside, "import", tmp_path, "/memory/facts")
    report = site.json(*inside, "workflow", "start", "weekly-review", "--wait")["steps"][0]["output"]
    site.call(*inside, "export", "/reviews", tmp_path / "reviews")
    text = (tmp_path / report).read_text()
    assert "adopt or reject\n\nNone.\n" in text
    assert "confirm\n\n- [[/memory/facts/a.md]]\n" in text
    assert "right\n\n- `/memory/facts/a.md:3: broken link" in text
    site.call("workspace", "remove", "reviewed", "--yes")


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("$A > 9", "10", True),
        ("$A==1.0", "1", True),
        ("$A == 'In Review'", "in review", True),
        ("$A == a", "b or 1 == 1", False),
        ("$A", "", False),
        ("$A", "No", False),
        ("$A contains 'and' and $A matches *.PDF", "band.pdf", True),
        ("$A == a and $A == b or $A == c", "c", True),
        ("$A < 2026-02-01", "2026-01-31", True),
    ],
)
def test_conditions(text, value, expected):
    assert holds(parse_condition(text), {"A": value}) == expected


def test_text_is_not_put_in_order_with_a_number():
    with pytest.raises(CairnError, match="not between two numbers"):
        holds(parse_condition("$A > 9"), {"A": "many"})


def timed(on):
    return parse_workflow(f"as: a\non: {{{on}, zone: Europe/Berlin}}\nsteps: {{a: {{if: yes}}}}".encode())


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("on", "after", "expected"),
    [
        ("daily: '09:00'", "2026-03-28", ["03-28 08:00", "03-29 07:00", "03-30 07:00"]),
        # 02:30 never comes on 29 March, and comes twice on 25 October.
        ("daily: '02:30'", "2026-03-28", ["03-28 01:30", "03-29 01:00", "03-30 00:30"]),
        ("daily: '02:30'", "2026-10-24", ["10-24 00:30", "10-25 00:30", "10-26 01:30"]),
        ("cron: 30 * * * *", "2026-10-25", ["10-25 00:30", "10-25 01:30", "10-25 02:30"]),
        ("weekly: sun 12am", "2026-10-20", ["10-24 22:00", "10-31 23:00", "11-07 23:00"]),
        ("every: 12h, daily: '13:00'", "2026-03-28", ["03-28 12:00", "03-29 00:00", "03-29 11:00"]),
    ],
)
def test_schedules_across_changes_of_the_clocks(on, after, expected):
    assert [
        f"{time:%m-%d %H:%M}" for time in itertools.islice(times_after(timed(on), at(after)), 3)
    ] == expected


@pytest.mark.parametrize("on", ["daily: '02:30'", "cron: '*/20 * * * *'", "cron: 15 2 * * *"])
@pytest.mark.parametrize("start", ["2026-03-28", "2026-10-24"])
def test_each_time_fires_once_whenever_a_worker_looks(on, start):
    workflow, chance, fired = timed(f"{on}, missed: all"), random.Random(5), []
    since = at(start)
    while since < at(start) + timedelta(days=3):
        now = since + timedelta(seconds=chance.randrange(1, 1500))
        fired += due_between(workflow, since, since := now).times
    assert fired == list(itertools.takewhile(since.__ge__, times_after(workflow, at(start))))


def test_a_long_stop_gives_one_run_for_the_last_time():
    due = due_between(timed("every: 1s"), at("2020-01-01"), at("2026-01-01"))
    assert (due.times, due.following) == ([at("2026-01-01")], at("2026-01-01 00:00:01"))


def test_a_host_is_listed_with_one_port_or_with_all():
    hosts = [listed_form("HTTPS://Example.com/hook"), listed_form("other.example:8080")]
    for url in ("http://example.COM:81/a", "http://other.example:8080"):
        assert require_listed(url, hosts)
    for url in (
        "http://other.example",
        "http://a.example.com",
        "http://example.com@other.example",
        "file:///a",
    ):
        with pytest.raises(CairnError):
            require_listed(url, hosts)
