"""Workflows on the page, with a real worker."""

import itertools
import re
import subprocess

import pytest

from tests.site import MOUNTCTL, soon
from vfs.server.page.workflows import HEIGHT, WIDTH, lay_out

FLOW = """
as: {agent}
steps:
  greet: {{run: 'echo "<b>$INPUT_NAME</b>"; echo noted >&2; echo harmless > {top}/draft.txt'}}
  ask: {{needs: greet, approve: owner, message: 'Due (run 1): file $INPUT_NAME?'}}
  file: {{needs: [greet, ask], write: /{top}/done.txt, text: $INPUT_NAME}}
"""


@pytest.fixture
def worker(served):
    command = [*MOUNTCTL, "--workspace", served.workspace, "worker"]
    with subprocess.Popen(command, env=served.site.environment, stderr=subprocess.DEVNULL) as process:
        yield
        process.terminate()


def test_a_workflow_is_drawn_started_cancelled_retried_and_approved(
    served, reviewer, http, worker, top, mounted
):
    (mounted / f"{top}.workflow.yaml").write_text(FLOW.format(agent=served.agent(f"write:/{top}"), top=top))
    shown = reviewer.open("/workflows").follow(top)
    assert shown.texts("svg .name") == ["on", "greet", "ask", "file"]
    assert len(shown.main.select("svg .arrow")) == 4
    assert shown.press("Start a run", inputs="no equals sign").status == 400
    address = shown.press("Start a run", inputs="name=Ada\r\n").response.url.path

    def run_with(*states):
        return soon(lambda: (run := reviewer.open(address)).texts("svg .state")[1:] == [*states] and run, 30)

    cancelled = run_with("done", "asking", "waiting").press("Cancel the run")
    assert cancelled.texts(".lead .badge") == ["cancelled"]
    assert "waiting" not in cancelled.texts(".steps .badge")
    cancelled.press("Retry")
    run = run_with("done", "asking", "waiting")
    output, log = run.texts("#step-greet pre")
    assert (output, "noted" in log) == ("<b>Ada</b>", True)
    question = reviewer.open(run.main.select_one("#step-ask a")["href"])
    assert question.main.select(f"[href='{address}']")
    assert question.texts("h1")[0].startswith("Due (run 1): file Ada? #")
    assert question.texts("svg .state")[1:] == ["done", "asking", "waiting"]
    assert reviewer.open("/").link("Due (run 1): file Ada?") == question.response.url.path
    # A run is found however many have come since.
    (mounted / f"{top}-more.workflow.yaml").write_text("as: owner\nsteps: {rest: {wait: 0.001s}}\n")
    for _ in range(100):
        assert http.post(f"/hooks/{top}-more").status_code == 202
    assert reviewer.open(question.response.url.path).main.select(f"[href='{address}']")
    assert "harmless" in question.main.text
    (mounted / "draft.txt").write_text("rewritten\n")
    assert question.press("Approve").status >= 400
    question = reviewer.open(question.response.url.path)
    assert "rewritten" in question.main.text
    question.press("Approve")
    links = run_with("done", "done", "done").main.select(".steps a")
    assert {reviewer.open(link["href"]).status for link in links} == {200}
    assert (mounted / "done.txt").read_text().strip() == "Ada"
    (mounted / f"{top}.workflow.yaml").unlink()
    assert reviewer.open(address).texts(".steps .badge") == ["done"] * 3


def test_no_box_covers_another_and_no_arrow_passes_through_one():
    needs = {"a": "", "b": "", "c": "a", "d": "c", "e": "abd", "f": "b", "g": "ef"}
    graph = lay_out("manual", [{"name": name, "needs": [*of], "title": ""} for name, of in needs.items()])
    for one, other in itertools.combinations(graph.boxes, 2):
        assert abs(one.x - other.x) > WIDTH or abs(one.y - other.y) > HEIGHT
    assert all(0 <= box.x <= graph.width - WIDTH and box.y <= graph.height - HEIGHT for box in graph.boxes)
    assert len(graph.arrows) == 10
    lanes = [lane for arrow in graph.arrows for lane in re.findall(r"([\d.]+) (\d+)V(\d+)", arrow)]
    passing = [(float(x), int(top), int(bottom)) for x, top, bottom in lanes if top != bottom]
    assert passing
    for (x, top, bottom), box in itertools.product(passing, graph.boxes):
        assert not (box.x <= x <= box.x + WIDTH and top < box.y < bottom)
