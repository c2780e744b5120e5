"""Workers die, and every trigger still gives one run, and every step one commit."""

import random
import secrets
from contextlib import closing

import msgspec
import pytest
import trio

from backends.postgres.api.jobs import Order
from backends.postgres.api.workflows import WorkflowCalls
from backends.postgres.driver.connection import connect
from tests.services.forking import Forked
from tests.site import MOUNTCTL, Site, soon
from tests.workflows.flows import Flows
from vfs.features import provide
from vfs.workflows.attempts import Attempt
from vfs.workflows.disclosure import commit_or_withhold, record_reads
from vfs.workspace import Access, Options, open_workspace

TRIGGERS = 500
# Mounting for a command takes several times as long as a write does, so one trigger in ten has one.
COUNTING = """
    on: {created: '@/in'}
    steps:
      write: {if: '$STEM matches *[1-9]', append: '@/out/$STEM', text: $RUN}
      run: {if: $STEM matches '*0', run: 'echo $RUN >> @./out/$STEM'}
"""


class Workers:
    def __init__(self, site):
        self._site, self.running = site, []

    def start(self):
        log = (self._site.home / "workers/own.log").open("a")
        with log:
            self.running.append(Forked([*MOUNTCTL, "worker"], env=self._site.environment, stderr=log))

    def kill(self, place):
        process = self.running.pop(place)
        process.kill()
        process.wait()

    def close(self):
        while self.running:
            self.kill(0)


@pytest.fixture(scope="module")
def unserved(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("flows-unserved"))) as site:
        site.call("up")
        flows = Flows(site, "unserved")
        site.stop_workers()
        yield flows


@pytest.fixture
def workers(unserved):
    with closing(Workers(unserved.begin().site)) as own:
        yield own
    unserved.end()


def test_a_run_that_no_worker_takes_says_so(unserved, workers):
    flows = unserved
    flows.add("steps: {rest: {wait: 1h}}")
    started = flows.run("workflow", "start", f"{flows.here}/flow")
    assert "No worker is running" in started.stderr
    assert "waiting for a worker" in flows.control("clerk", f"runs/{int(started.stdout)}/status")
    workers.start()
    flows.until(int(started.stdout), "rest", "asleep")
    assert "worker" not in flows.run("workflow", "start", f"{flows.here}/flow").stderr
    assert "worker" not in flows.control("clerk", "runs/index")


@pytest.mark.timeout(400)
def test_500_triggers_give_500_runs_and_500_commits_while_workers_are_killed(unserved, workers):
    flows, chance = unserved, random.Random(8)
    flows.sh(flows.owner, "mkdir in out")
    flows.add(COUNTING)

    def is_idle(triggers):
        ended = "select count(*) from run where ended is not null and event = 'created'"
        return flows.sql(ended)[0][0] >= triggers

    # The first hundred come while there is no worker.
    fatal = chance.sample(range(150, TRIGGERS), 10)
    for number in range(TRIGGERS):
        (flows.scout / f"in/{number}").write_text("a")
        if number in (100, 101):
            workers.start()
        if number in fatal:
            soon(
                lambda n=number: flows.sql("select 1 from step where state = 'running'") or is_idle(n + 1), 60
            )
            workers.kill(chance.randrange(2))
            workers.start()
    soon(lambda: is_idle(TRIGGERS), 120)
    assert len(flows.fired()) == TRIGGERS
    runs = flows.runs()
    assert {run["state"] for run in runs} == {"succeeded"}
    assert any(step["attempts"] > 1 for run in runs for step in run["steps"])
    written = {file.name: file.read_text() for file in (flows.owner / "out").iterdir()}
    assert written == {run["file"].rpartition("/")[2]: f"{run['id']}\n" for run in runs}
    assert len(flows.json("log", "--agent", "clerk", "-n", 2 * TRIGGERS)) == TRIGGERS


def test_a_run_goes_on_from_its_last_finished_step(unserved, workers):
    flows = unserved
    flows.add("""
        steps:
          first: {append: '@/log', text: first}
          second: {needs: first, run: 'echo second >> @./log; echo begun; test -e @./hurry || sleep 614'}
    """)
    number = flows.start()
    workers.start()
    soon(lambda: "begun" in flows.show(number)["steps"]["second"]["log"], 30)
    workers.kill(0)
    soon(
        lambda: (
            flows.sh(flows.site.folder, "grep -qx 'sleep.61[4].' /proc/*/cmdline -as", check=False).returncode
        )
    )
    flows.write({"hurry": ""})
    workers.start()
    run = flows.ended(number, 40)
    assert (run["state"], [step["attempts"] for step in run["steps"].values()]) == ("succeeded", [1, 2])
    assert (flows.owner / "log").read_text() == "first\nsecond\n"


def test_a_step_whose_commit_landed_just_before_its_worker_died_is_not_done_again(unserved, workers):
    flows = unserved
    flows.add("steps: {once: {run: 'echo once >> @./log; echo said'}}")
    flows.sql("alter function admin_end_step rename to kept_end_step")
    flows.sql(
        "create function admin_end_step(bigint, integer, jsonb) returns void language sql return pg_sleep(3)"
    )
    number = flows.start()
    workers.start()
    soon((flows.owner / "log").exists, 30)
    workers.kill(0)
    flows.sql("drop function admin_end_step; alter function kept_end_step rename to admin_end_step")
    assert flows.show(number)["state"] == "running"
    workers.start()
    step = flows.ended(number, 40)["steps"]["once"]
    assert (step["state"], step["attempts"], step["output"]) == ("done", 1, "said")
    assert (flows.owner / "log").read_text() == "once\n"


@pytest.mark.parametrize(("has_landed", "state"), [(False, "cancelled"), (True, "done")])
def test_a_run_can_be_cancelled_while_a_step_lands(unserved, workers, tmp_path, has_landed, state):
    """The test stands in for a worker, and stops just before or just after the step's commit."""
    flows, lease = unserved, secrets.token_bytes(32)
    flows.add("steps: {once: {write: '@/a', text: a}}")
    number = flows.start()
    [(order,)] = flows.sql(
        "select admin_begin_step(id, turn, %s)::text from step where run = %s", lease, number
    )

    async def work():
        options = Options(tmp_path, tmp_path, transaction=True)
        async with open_workspace(Access(flows.site.embedded.url, lease), options) as workspace:
            provide(workspace)
            if has_landed:
                attempt = Attempt(msgspec.json.decode(order, type=Order))
                await commit_or_withhold(workspace, attempt, await record_reads(workspace, attempt), "")
            else:
                await WorkflowCalls(workspace.calls).report_step("", "")

    trio.run(work)
    flows.call("workflow", "cancel", number)
    run = flows.show(number)
    assert (run["state"], run["steps"]["once"]["state"]) == ("cancelled", state)


def test_a_dead_workers_step_is_handed_on_once(unserved, workers):
    flows = unserved
    flows.add("steps: {rest: {wait: 1h}}")
    flows.start()
    [(job,)] = flows.sql("select max(id) from procrastinate_jobs")
    flows.sql("update procrastinate_jobs set status = 'doing' where id = %s", job)
    with connect(flows.site.embedded.url) as first, first.transaction():
        first.execute("set search_path = cairnfs; select admin_requeue_stalled(6)")
        [(heir,)] = first.execute("select * from procrastinate_register_worker_v1()")
        first.execute(
            "update procrastinate_jobs set status = 'doing', worker_id = %s where id = %s", [heir, job]
        )
        flows.sql("select admin_requeue_stalled(6)")
    state = "select status::text, attempts from procrastinate_jobs where id = %s"
    flows.sql("select admin_requeue_stalled(600)")
    assert flows.sql(state, job) == [("doing", 1)]
    flows.sql("select admin_requeue_stalled(0)")
    assert flows.sql(state, job) == [("todo", 2)]
    flows.sql("delete from procrastinate_workers")
