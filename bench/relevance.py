"""How well search finds. Each folder has `files/` and `questions.jsonl`, whose lines give a `question`, the
`file` that answers it, and perhaps the `spans` of characters that do."""

import json
import random
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

from bench.checks import BenchError, check
from bench.command import execute, new_parser, say, scaled
from bench.deployment import Deployment, deployed
from bench.report import Report, Target
from bench.s3 import running_minio
from bench.searching import hits_for, indexed
from vfs.search.results import Hit

CHARACTERS = 5000
FIRST, COVERED = Target("at least", 0.95, ""), Target("at least", 0.90, "")

LINK_FORMS = {"mentions": "(({}))", "links": "[[{}]]"}

Question = dict[str, Any]


def measure(options: Namespace, folder: Path) -> Report:
    report = Report("Relevance")
    for data in options.data:
        if not (data / "questions.jsonl").is_file() or not (data / "files").is_dir():
            raise BenchError(f"{data} needs a files folder and a questions.jsonl")
    with (
        running_minio(folder / "s3", report.versions) as s3,
        deployed(folder / "cairnfs", s3, report.versions) as deployment,
    ):
        for number, data in enumerate(options.data):
            lines = (data / "questions.jsonl").read_text(encoding="utf-8-sig").splitlines()
            questions = [json.loads(line) for line in lines if line.strip()]
            questions = questions[:: len(questions) // scaled(len(questions), min(options.scale, 1))]
            score_set(report, deployment, f"set-{number}", data, questions, reranked=options.reranker)
            for kind, form in LINK_FORMS.items() if options.links else ():
                copy = with_mentions(data, folder / f"{data.name} with {kind}", form)
                score_set(report, deployment, f"{kind}-{number}", copy, questions, reranked=False)
    return report


def with_mentions(data: Path, copy: Path, form: str) -> Path:
    """Each file names three others at random, so that no link helps and each may mislead."""
    (copy / "files").mkdir(parents=True)
    files, chance = sorted((data / "files").iterdir()), random.Random(1)
    for file in files:
        others = chance.sample([other.stem for other in files if other != file], 3)
        ending = f"\n\nSee also {', '.join(map(form.format, others))}.\n"
        (copy / "files" / file.name).write_bytes(file.read_bytes() + ending.encode())
    return copy


def score_set(
    report: Report,
    deployment: Deployment,
    workspace: str,
    data: Path,
    questions: list[Question],
    *,
    reranked: bool,
) -> None:
    deployment.mountctl("workspace", "add", workspace)
    deployment.mountctl("--workspace", workspace, "import", data.absolute() / "files")
    ways = {
        "words alone": ("model", "none"),
        "default": ("model", "default"),
        "reranked": ("reranker", "default"),
    }
    for way, setting in list(ways.items())[: 2 + reranked]:
        say(f"{data.name}: {way}")
        deployment.mountctl("--workspace", workspace, "index", *setting)
        indexed(deployment, workspace)
        texts = [question["question"] for question in questions]
        found = hits_for(deployment, workspace, texts, limit=20, by_words=way == "words alone")
        pairs, title = list(zip(questions, found, strict=True)), f"{data.name}, {way}"
        if "spans" in questions[0]:
            files = {path.name: path.read_text() for path in (data / "files").iterdir()}
            share = mean(covered(question, hits, files[question["file"]]) for question, hits in pairs)
            report.add(
                f"{title}: answers' share in the top {CHARACTERS:,} characters",
                share,
                "",
                COVERED if way == "default" else None,
            )
            continue
        for depth in (1, 5):
            recall = mean(f"/{q['file']}".encode() in [hit.path for hit in hits[:depth]] for q, hits in pairs)
            report.add(
                f"{title}: recall@{depth}", recall, "", FIRST if (way, depth) == ("default", 1) else None
            )


def covered(question: Question, hits: list[Hit], text: str) -> float:
    """The passage that crosses the limit counts only up to it."""
    wanted = {at for start, stop in question["spans"] for at in range(start, stop)}
    found, left = set(), CHARACTERS
    for hit in hits:
        taken = min(len(hit.passage.text), left)
        left -= taken
        if hit.path == f"/{question['file']}".encode():
            start = next(_places(text, hit), None)
            check(start is not None, f"a passage is not at {hit.path!r}:{hit.passage.line}")
            found.update(range(start, start + taken))
    return len(wanted & found) / len(wanted)


def _places(text: str, hit: Hit) -> Iterator[int]:
    at = -1
    while (at := text.find(hit.passage.text, at + 1)) >= 0:
        if text.count("\n", 0, at) + 1 == hit.passage.line:
            yield at


if __name__ == "__main__":
    parser = new_parser("relevance", __doc__)
    parser.add_argument("data", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--reranker", action="store_true", help="also score with the cross-encoder")
    parser.add_argument("--links", action="store_true", help="also with random links, and their words alone")
    sys.exit(execute(parser.parse_args(), measure))
