"""How well near duplicates are told from records that are merely similar, on the set in alike_records.txt."""

import sys
from argparse import Namespace
from collections import defaultdict
from importlib.resources import files
from itertools import combinations
from pathlib import Path

import numpy as np

from backends.models import open_embedder
from backends.models.model import DEFAULT_EMBEDDER, Model
from bench.command import execute, new_parser
from bench.report import Report
from tests.services.host import downloads
from vfs.memory.similarity import BY_WORDS, by_meaning, gist_of, similarities, unit
from vfs.rules.records import with_fields
from vfs.rules.schema import parse_schema

SOURCES = [
    "/notes/call.md",
    "/inbox/weekly-report.md",
    "https://example.com/handbook",
    "the owner, in January",
]


def labelled() -> dict[str, list[bytes]]:
    """Each base's records, in threes. The two that say the same have different sources."""
    bases = defaultdict(list)
    lines = Path(__file__).with_name("alike_records.txt").read_text().splitlines()
    for number, line in enumerate(line for line in lines if not line.startswith("#")):
        base, *records = line.split(" | ")
        for place, record in enumerate(records):
            title, _, body = record.partition(" // ")
            source = SOURCES[(number + place % 2) % len(SOURCES)]
            status = "proposed" if base == "lessons" else "confirmed"
            fields = {schema_of(base).fields[0].name: title, "source": source, "status": status}
            bases[base].append(with_fields(b"", fields) + body.encode())
    return bases


def schema_of(base: str):
    return parse_schema((files("vfs.memory") / f"starter_files/memory/{base}/BASE.yaml").read_bytes())


def measure(options: Namespace, _: Path) -> Report:
    report = Report("Near duplicates")
    embedder = open_embedder(Model(options.model), downloads(), timeout=30)
    meaning = by_meaning(embedder)
    scored = defaultdict(list)
    for base, records in labelled().items():
        gists = [gist_of(b"", record, schema_of(base)) for record in records]
        whole = meaning.vectors([record.decode() for record in records])
        centred = unit(whole - whole.mean(axis=0))
        for way, scores in {
            "whole records": whole @ whole.T,
            "whole records, centred": centred @ centred.T,
            "what they say": similarities(gists, meaning),
            "shared words": similarities(gists, BY_WORDS),
        }.items():
            pairs = combinations(range(len(records)), 2)
            scored[way] += [(scores[one, other], one % 3 == 0 and other == one + 1) for one, other in pairs]
    for way, pairs in scored.items():
        scores, are_same = map(np.array, zip(*sorted(pairs, reverse=True), strict=True))
        precisions = are_same.cumsum() / np.arange(1, len(pairs) + 1)
        report.add(f"{way}: average precision", float(precisions[are_same].mean()), "")
        if least := {"what they say": meaning.least, "shared words": BY_WORDS.least}.get(way):
            reported = are_same[scores >= least]
            report.add(f"{way}: duplicates reported, of {are_same.sum()}", int(reported.sum()), "")
            report.add(f"{way}: other pairs reported, of {(~are_same).sum():,}", int((~reported).sum()), "")
    return report


if __name__ == "__main__":
    parser = new_parser("alike", __doc__)
    parser.add_argument("--model", default=DEFAULT_EMBEDDER.name, help="a local embedder (%(default)s)")
    sys.exit(execute(parser.parse_args(), measure))
