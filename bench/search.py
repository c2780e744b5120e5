"""Search and grep in a large workspace. Its pages and their vectors are made up."""

import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from statistics import mean, median

from bench import pages
from bench.checks import check
from bench.command import execute, new_parser, say, scaled
from bench.deployment import Deployment, deployed
from bench.report import Report, Target
from bench.s3 import running_minio
from bench.searching import hits_for, indexed
from bench.timing import percentile, timed
from vfs.search.results import Hit

PAGES, FOLDERS, QUESTIONS, GREPS = 150_000, 100, 200, 9
QUICK, FAITHFUL, QUICKER = Target("under", 100, "ms"), Target("at least", 0.95, ""), Target("under", 1, "x")
# Two views of 1%, each with the pages that it shows.
VIEWS = {
    "folder": ("read:/team-7", lambda number: number % FOLDERS == 7),
    "names": ("read:*-shared.md", lambda number: number % 101 == 0),
}


def path_of(number: int) -> str:
    return f"team-{number % FOLDERS}/{number // 10_000}/page-{number}{'-shared' * (number % 101 == 0)}.md"


def write_pages(folder: Path, numbers: list[int]) -> Path:
    for number in numbers:
        (folder / path_of(number)).parent.mkdir(parents=True, exist_ok=True)
        (folder / path_of(number)).write_text(pages.page(number))
    return folder


def measure(options: Namespace, folder: Path) -> Report:
    report, count = Report("Search at scale"), scaled(PAGES, options.scale, least=1000)
    with (
        pages.embedding_service() as url,
        running_minio(folder / "s3", report.versions) as s3,
        deployed(folder / "cairnfs", s3, report.versions) as deployment,
    ):
        say(f"Importing {count:,} pages")
        local = write_pages(folder / "local", list(range(count)))
        deployment.mountctl("import", local)
        deployment.mountctl("index", "model", "none")
        report.add(f"index the words of {count:,} pages", count / indexed(deployment, "main"), "pages/s")
        deployment.mountctl("index", "model", "made-up", "--url", url)
        report.add("store their vectors, and build the graph", indexed(deployment, "main"), "s")
        report.add("passages", deployment.site.json("index")["passages"], "")
        questions = [
            pages.question(n * 7919 % count) for n in range(scaled(QUESTIONS, options.scale, least=10))
        ]
        time_searches(report, deployment, questions)
        for agent, view in (("owner", "all"), ("most", "99%")):
            found, exact = (
                hits_for(deployment, "main", questions[::8], agent=agent, exact=way) for way in (False, True)
            )
            report.add(
                f"with a view of {view}: top ten, as a share of `--exact`'s", agreement(found, exact), ""
            )
        for name, (rule, shows) in VIEWS.items():
            alone = write_pages(folder / name, list(filter(shows, range(count))))
            compare_view(report, deployment, name, rule, alone, url, questions[::2])
        time_greps(report, deployment, local, count)
    report.notes.append(
        "The pages and vectors are made up, and a loopback service gives each question's vector."
    )
    return report


def _seconds(mount: Path, questions: list[str]) -> list[float]:
    def ask(question: str) -> None:
        text = (mount / ".vfs/search" / question).read_text()
        check("\n#" not in f"\n{text}", f"a search was not whole: {text}")

    ask("warm up")
    return [timed(ask, question) for question in questions]


def time_searches(report: Report, deployment: Deployment, questions: list[str]) -> None:
    say("Searching")
    for agent, rules in (("reader", ["write:/"]), ("most", ["read:/", "hide:/team-3", "hide:**/.env"])):
        mount = deployment.mount(agent).path
        deployment.mountctl("agent", "set", agent, *rules)
        seconds = report.raw[agent] = _seconds(mount, questions)
        view = "all" if agent == "reader" else "99%"
        report.add(f"`.vfs/search` with a view of {view}, median", median(seconds) * 1000, "ms", QUICK)
        report.add("that at the 95th percentile", percentile(seconds, 95) * 1000, "ms")
    seconds = [timed(deployment.mountctl, "search", question) for question in questions[:9]]
    report.add("`mountctl search`, with the start of its process", median(seconds) * 1000, "ms")


def agreement(found: list[list[Hit]], exact: list[list[Hit]]) -> float:
    places = [[{(hit.path, hit.passage.line) for hit in hits} for hits in side] for side in (found, exact)]
    return mean(len(one & other) / len(other) for one, other in zip(*places, strict=True) if other)


def compare_view(
    report: Report, deployment: Deployment, name: str, rule: str, alone: Path, url: str, questions: list[str]
) -> None:
    """The exact scan is of another workspace, which holds only what the view shows."""
    say(f"A view of 1%, by {name}")
    deployment.mountctl("workspace", "add", name)
    deployment.mountctl("--workspace", name, "index", "model", "made-up", "--url", url)
    deployment.mountctl("--workspace", name, "import", alone)
    indexed(deployment, name)
    mount = deployment.mount(name).path
    deployment.mountctl("agent", "set", name, rule)
    found, exact = (
        hits_for(deployment, "main", questions, agent=name),
        hits_for(deployment, name, questions, exact=True),
    )
    report.add(f"`{rule}`: top ten, as a share of an exact scan's", agreement(found, exact), "", FAITHFUL)
    report.add(f"`{rule}`: `.vfs/search`, median", median(_seconds(mount, questions[:20])) * 1000, "ms")


def time_greps(report: Report, deployment: Deployment, local: Path, count: int) -> None:
    say("Grepping")
    mount, lines = deployment.mount("grepper").path, {}
    ways = {
        "grep -r": lambda text: subprocess.check_output(["grep", "-rn", text, local], text=True).removeprefix(
            str(local)
        ),
        "mountctl grep": lambda text: deployment.mountctl("grep", text).replace(": ", ":", 1),
        ".vfs/grep": lambda text: (mount / ".vfs/grep" / text).read_text().replace(": ", ":", 1),
    }
    seconds: dict[str, list[float]] = {way: [] for way in ways}
    for number in range(GREPS + 1):
        text = pages.ticket(number * 7919 % count)
        for way, run in ways.items():
            seconds[way].append(
                timed(lambda way=way, run=run, text=text: lines.update({way: run(text).strip()}))
            )
        check(len(set(lines.values())) == 1, f"the greps differ: {lines}")
    report.raw["grep_seconds"] = seconds
    # The first round warms the page cache.
    theirs, command, mounted = (median(samples[1:]) for samples in seconds.values())
    report.add("`grep -rn` for one line in a cached local copy", theirs * 1000, "ms")
    report.add("`mountctl grep` over that", command / theirs, "x", QUICKER)
    report.add("`.vfs/grep` over that", mounted / theirs, "x")


if __name__ == "__main__":
    sys.exit(execute(new_parser("search", __doc__).parse_args(), measure))
