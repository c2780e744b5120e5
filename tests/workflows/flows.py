"""A team whose workspace has a worker, and a clock that a test can move."""

import itertools
import textwrap

from backends import CairnError
from backends.postgres.driver.connection import connect
from tests.rules.team import Team
from tests.site import soon


class Flows(Team):
    """In a workflow's text, `@` stands for the test's own folder."""

    def __init__(self, site, name):
        super().__init__(site, name)
        self.call("agent", "add", "chief", "--person", "write:/")
        self._marks = itertools.count()

    def end(self):
        for run in self.runs():
            if run["state"] == "running":
                try:
                    self.call("workflow", "cancel", run["id"])
                except CairnError as error:
                    if "has already ended" not in error.message:
                        raise
        for request in self.json("request", "list"):
            self.call("request", "reject", request["id"])
        for file in [*self.owner.rglob("*.workflow.yaml"), *self.owner.rglob("*.function.yaml")]:
            file.unlink()
        super().end()

    def text(self, text):
        return textwrap.dedent(text).replace("@/", f"{self.here}/").replace("@.", f".{self.here}")

    def add(self, text, name="flow", agent="clerk"):
        self.write({f"{name}.workflow.yaml": f"as: {agent}\n{self.text(text)}"})

    def watch(self, on, name="flow", agent="clerk"):
        self.add(f"on: {on}\nsteps:\n  note: {{if: yes}}", name, agent)

    def start(self, *words, name="flow") -> int:
        return self.json("workflow", "start", f"{self.here}/{name}", *words)["id"]

    def run_steps(self, steps, *words, agent="clerk"):
        """Runs them to their end."""
        self.add("steps:\n" + textwrap.indent(textwrap.dedent(steps), "  "), agent=agent)
        return self.ended(self.start(*words))

    def show(self, number):
        run = self.json("workflow", "show", number)
        return run | {"steps": {step["name"]: step for step in run["steps"]}}

    def ended(self, number, seconds=20):
        return soon(lambda: (run := self.show(number))["state"] != "running" and run, seconds)

    def until(self, number, step, state):
        return soon(lambda: (own := self.show(number)["steps"][step])["state"] == state and own, 20)

    def runs(self, name=None):
        """Oldest first."""
        found = self.json("workflow", "runs")
        ours = [run for run in found if run["path"].startswith(f"{self.here}/")]
        return [run for run in ours if name in (None, run["workflow"])][::-1]

    def fired(self, name="flow"):
        """Each run's event and file, once all that was saved before has been dealt with."""
        soon(lambda: not self.sql(_PENDING, self._name)[0][0], 20)
        return [(run["event"], (run["file"] or "").removeprefix(f"{self.here}/")) for run in self.runs(name)]

    def sql(self, text, *values):
        with connect(self.site.embedded.url) as admin:
            admin.execute("set search_path = cairnfs")
            cursor = admin.execute(text, values or None)
            return cursor.fetchall() if cursor.description else None

    def pass_time(self, interval):
        """Moves back every time that a schedule, a wait or a retry goes by. They are all in Postgres."""
        self.sql(
            "update workflow set scheduled = scheduled - %s::interval, due = due - %s::interval",
            interval,
            interval,
        )
        self.sql("update procrastinate_jobs set scheduled_at = scheduled_at - %s::interval", interval)


_PENDING = """
select followed < head or exists (select from sighting) or exists (select from request_event)
       or exists (select from workflow where due <= now())
  from workspace w join automation a on a.workspace = w.id where name = %s
"""
