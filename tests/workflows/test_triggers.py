"""What starts a run, and what does not."""

import json
import time
from datetime import datetime

import pytest

from tests.observing import ctl, replace_in
from tests.rules.team import record
from tests.site import soon

ANY = "{created: '@/in', changed: '@/in', removed: '@/in'}"
SAVES = {
    "redirect": "echo new > in/a",
    "append": "echo new >> in/a",
    "sed": "sed -i s/old/new/ in/a",
    "sed with a backup": "sed -i.bak s/old/new/ in/a",
    "vim": "vim -es -u NONE -c 'set nocp backupcopy=no' -c s/old/new/ -c wq in/a",
    "by rename": "echo new > in/a.tmp && mv in/a.tmp in/a",
    "copy with times": "echo new > b && cp -p b in/a",
    "rsync": "echo newer > b && rsync b in/a",
    "several programs": "{ /bin/echo n; sleep 0.3; /bin/echo e; sleep 0.3; /bin/echo w; } > in/a",
    "remove and copy": "echo new > b && rm in/a && cp b in/a",
    "remove and make": "python3 -c \"import os; os.remove('in/a'); open('in/a', 'w').write('new')\"",
}


def test_the_workflow_of_the_manual(flows):
    flows.write({"inbox/old.txt": "before it", "output/.keep": ""})
    flows.add("""
        on: {created: '@/inbox/*.txt'}
        steps:
          count:
            run: wc -w < "$FILE" > @./output/count.txt
          sign-off: {needs: [count], approve: owner}
    """)
    (flows.scout / "inbox/a.txt").write_text("three short words\n")
    (run,) = soon(flows.runs)
    request = flows.until(run["id"], "sign-off", "asking")["request"]
    assert (flows.owner / "output/count.txt").read_text() == "3\n"
    flows.call("request", "approve", request)
    assert flows.ended(run["id"])["state"] == "succeeded"
    saved = flows.json("log", f"{flows.here}/output/count.txt")
    assert [(one["agent"], one["message"]) for one in saved] == [("clerk", f"flow: count (run {run['id']})")]


@pytest.mark.parametrize("way", SAVES)
def test_one_save_fires_once(flows, way):
    flows.write({"in/a": "old\n"})
    flows.watch(ANY)
    flows.sh(flows.scout, SAVES[way])
    assert flows.fired() == [("changed", "in/a")]


def test_a_file_that_is_written_slowly_fires_when_it_is_closed(flows):
    (flows.owner / "in").mkdir()
    flows.add(f"on: {ANY}\nsteps:\n  read: {{run: cat $FILE}}")
    flows.sh(flows.scout, "{ sleep 0.8; /bin/echo one; sleep 0.5; /bin/echo two; } > in/a")
    assert flows.fired() == [("created", "in/a")]
    assert flows.ended(flows.runs()[0]["id"])["steps"]["read"]["output"] == "one\ntwo"


def test_arriving_and_going(flows):
    flows.write({"in/gone": "a", "in/left": "b", "in/kept": "c", "batch/one": "d", "loose": "e"})
    flows.watch(ANY)
    flows.sh(
        flows.scout,
        "rm in/gone; mv in/left out; mv batch loose in; touch in/empty in/kept; chmod 600 in/kept",
    )
    assert sorted(flows.fired()) == [
        *(("created", f"in/{name}") for name in ("batch/one", "empty", "loose")),
        *(("removed", f"in/{name}") for name in ("gone", "left")),
    ]


def test_a_name_like_scratch_fires_only_if_it_stays(flows):
    flows.write({"in/a": "a"})
    flows.watch(ANY)
    flows.sh(flows.scout, "echo a > in/temp-readings.txt; echo b > in/b.part; sleep 0.3; mv in/b.part in/b")
    assert flows.fired() == [("created", "in/b"), ("created", "in/temp-readings.txt")]


def test_a_field_fires_when_it_changes_and_not_when_it_stays(flows):
    flows.write(
        {
            "deals/BASE.yaml": "fields: {status: text, won: boolean}",
            "deals/a.md": record(status="new", won="yes"),
        }
    )
    flows.watch("{field: {in: '@/deals', name: status}}", "any")
    flows.watch("{field: {in: '@/deals', name: won}}", "won")
    flows.add("""
        on: {field: {in: '@/deals', name: status, to: ready}}
        steps: {say: {run: 'echo "$OLD>$NEW $FIELD_WON $AGENT"'}}
    """)
    deal = flows.scout / "deals/a.md"
    for old, new in (("new", "Ready"), ("yes", "true"), ("Ready", "ready"), ("ready", "done")):
        replace_in(deal, old, new)
    # Each save fires when it is known to be over, so those of two files can fire in either order.
    assert flows.fired() == [("field", "deals/a.md")]
    (flows.scout / "deals/b.md").write_text(record(status="ready"))
    (flows.scout / "deals/b.md").rename(flows.scout / "deals/c.md")
    assert flows.fired() == [("field", "deals/a.md"), ("field", "deals/b.md")]
    assert [file for _, file in flows.fired("any")] == ["deals/a.md", "deals/a.md", "deals/b.md"]
    assert flows.fired("won") == []
    assert flows.ended(flows.runs("flow")[0]["id"])["steps"]["say"]["output"] == "new>Ready yes scout"


def test_a_record_that_is_removed_and_copied_back_has_only_changed(flows):
    flows.write({"in/a.md": record(status="ready"), "b": record("More.", status="ready")})
    flows.watch("{field: {in: '@/in', name: status, to: ready}, removed: '@/in'}")
    flows.watch("{created: '@/in'}", "queue")
    flows.sh(flows.scout, "rm in/a.md; cp b in/a.md")
    assert (flows.fired(), flows.fired("queue")) == ([], [("created", "in/a.md")])


def test_a_file_that_comes_back_later_or_from_another_mount_has_gone_and_arrived(flows):
    flows.write({"in/a": "a", "in/b": "b"})
    flows.watch(ANY)
    flows.sh(flows.scout, "rm in/a; sleep 0.6; echo new > in/a; rm in/b")
    flows.write({"in/b": "new"})
    assert sorted(flows.fired()) == [
        (event, f"in/{name}") for event in ("created", "removed") for name in "ab"
    ]


def test_another_agents_approval_fires_for_who_may_see_its_run(flows):
    flows.view("read:/")
    flows.add(
        "on: {request: [opened, decided]}\nsteps: {say: {run: 'echo $STATE $APPROVER $MESSAGE'}}", "tell"
    )
    flows.add("steps: {ask: {approve: owner, message: private}}", agent="scout")
    request = flows.until(number := flows.start(), "ask", "asking")["request"]
    flows.call("request", "approve", request)
    assert flows.fired("tell") == [("opened", ""), ("decided", "")]
    assert [flows.ended(run["id"])["steps"]["say"]["output"] for run in flows.runs("tell")] == [
        f"{state} owner flow: ask (run {number})" for state in ("open", "approved")
    ]
    flows.view("read:/tell.workflow.yaml")
    flows.until(flows.start(), "ask", "asking")
    assert len(flows.fired("tell")) == 2


def test_drafts_fire_nothing_until_they_land(flows):
    flows.write({"in/.keep": ""})
    flows.watch(ANY, agent="scout")
    flows.view("propose:/")
    (flows.clerk / "in/proposed").write_text("a")
    (branch := flows.roots["owner"] / ".vfs/branches/drafted").mkdir()
    (branch / flows.here[1:] / "in/drafted").write_text("b")
    assert flows.fired() == []
    flows.approve("clerk")
    ctl(flows.roots["owner"], "commit drafted")
    assert flows.fired() == [("created", "in/proposed"), ("created", "in/drafted")]


def test_what_its_agent_cannot_see_fires_nothing(flows):
    flows.view("read:/", "hide:/in/secret")
    flows.watch(ANY)
    flows.write({"in/secret": "a", "in/open": "b"})
    assert flows.fired() == [("created", "in/open")]


def test_a_workflow_that_sets_itself_off_is_stopped(flows):
    flows.add("on: {changed: '@/ping'}\nsteps: {echo: {append: '@/pong', text: x}}", "ping")
    flows.add("on: {changed: '@/pong'}\nrepeats: 5\nsteps: {echo: {append: '@/ping', text: x}}", "pong")
    flows.add("on: {changed: '@/own'}\nrepeats: 2\nsteps: {echo: {run: echo x >> $FILE}}", "own")
    flows.write({"ping": "a\n", "pong": "a\n", "own": "a\n"})
    flows.sh(flows.scout, "echo b >> ping; echo b >> own")
    soon(lambda: [run["state"] for run in flows.runs()].count("stopped") == 2, 20)
    # A run's save sets the next one off just before the run itself ends.
    soon(lambda: all(run["state"] != "running" for run in flows.runs()), 20)
    assert [run["state"] for run in flows.runs("own")] == ["succeeded"] * 3 + ["stopped"]
    assert [run["state"] for run in flows.runs("ping")] == ["succeeded", "stopped"]
    assert "set itself off" in flows.runs("ping")[-1]["reason"]
    assert "stopped" in flows.control("scout", "workflows")


def test_requests_fire_when_opened_and_when_decided(flows, receiver):
    flows.add(
        f"on: {{request: [opened, decided]}}\nsteps: {{tell: {{webhook: '{receiver.url}'}}}}", agent="scout"
    )
    flows.view("propose:/")
    flows.sh(flows.clerk, "echo a > a; echo b > b")
    soon(lambda: receiver.requests)
    flows.approve("clerk")
    soon(lambda: len(receiver.requests) == 2)
    told = [json.loads(request.body) for request in receiver.requests]
    assert [(one["event"], one["state"], one["agent"]) for one in told] == [
        ("opened", "open", "clerk"),
        ("decided", "approved", "clerk"),
    ]
    assert told[1]["paths"] == f"{flows.here}/a\n{flows.here}/b"
    assert len(flows.fired()) == 2


@pytest.mark.parametrize(("missed", "runs"), [("once", 1), ("all", 3)])
def test_a_schedule_catches_up_after_days_with_no_worker(flows, missed, runs):
    hour = (datetime.now().astimezone().utctimetuple().tm_hour + 9 + 12) % 24
    flows.add(f"""
        on: {{daily: '{hour}:30', zone: Asia/Tokyo, missed: {missed}}}
        steps: {{say: {{run: 'echo "$TIME $MISSED"'}}}}
    """)
    assert flows.fired() == []
    flows.pass_time("3 days")
    assert flows.fired() == [("schedule", "")] * runs
    assert flows.ended(flows.runs()[0]["id"])["steps"]["say"]["output"].endswith(
        f"T{hour:02}:30:00+09:00 {3 - runs}"
    )


@pytest.mark.parametrize("on", ["weekly: Monday 9am", "cron: 0 0 1 * *", "every: 30d"])
def test_each_kind_of_schedule_fires_when_its_time_has_come(flows, on):
    flows.watch(f"{{{on}}}")
    assert flows.fired() == []
    flows.pass_time("32 days")
    assert flows.fired() == [("schedule", "")]


def test_an_interval_fires_by_the_real_clock(flows):
    flows.watch("{every: 1s}")
    time.sleep(2.2)
    assert len(flows.fired()) >= 2


def test_a_source_fires_on_outside_changes_and_steps_refresh_and_fill_it(flows, table):
    flows.watch("{source: '@/db/deal'}", "outside")
    flows.write({"rows.csv": "id,name,colour\n3,c,red\n"})
    table.execute("insert into deal values (2, 'b')")
    run = flows.run_steps("""
        look: {refresh: '@/db'}
        fill: {needs: look, materialize: '@/rows.csv', into: '@/db/deal', ignore-extra: true, force: true}
        name: {needs: fill, update: '@/db/deal/1.json', fields: {name: run $RUN}}
    """)
    assert (run["state"], run["reason"]) == ("succeeded", None)
    assert table.execute("select name from deal order by id").fetchall() == [
        (f"run {run['id']}",),
        ("b",),
        ("c",),
    ]
    assert flows.fired("outside") == [("created", "db/deal/2.json")]


def test_a_hidden_row_is_in_no_trigger_and_no_listing(flows, table, receiver):
    table.execute("insert into deal values (2, 'b')")
    flows.view("write:/", "hide:/db/deal/2")
    flows.add(f"on: {{request: opened}}\nsteps: {{tell: {{webhook: '{receiver.url}'}}}}")
    flows.watch("{changed: '@/db/deal'}", "narrow")
    flows.watch("{changed: '@/db/deal'}", "wide", "owner")
    flows.call("agent", "set", "scout", f"propose:{flows.here}")
    flows.sh(flows.scout, """for n in 2 1; do echo '{"name": "new"}' > db/deal/$n.json; done""")
    soon(lambda: receiver.requests, 20)
    flows.approve()
    flows.call("agent", "set", "scout", "write:/")
    assert flows.fired("narrow") == [("changed", "db/deal/1.json")]
    assert len(flows.fired("wide")) == 2
    assert json.loads(receiver.requests[0].body)["paths"] == f"{flows.here}/db/deal/1.json"
    assert "2.json" not in flows.call("--as", "clerk", "workflow", "runs")
