"""Kills and cuts at random under load, then checks every acknowledged write: python -m bench.faults"""

import secrets
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import click

from tests.faults.rig import Rig
from tests.faults.storm import FAULTS, storm
from tests.services.minio import Minio


@click.command(help=__doc__)
@click.option("--faults", type=click.IntRange(1), default=200, show_default=True, help="How many to cause.")
@click.option("--seed", type=int, help="Repeat the faults of an earlier run.")
def main(faults: int, seed: int | None) -> None:
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    print(f"Seed {seed}", flush=True)
    started = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cairnfs-faults-")))
        s3 = Minio(folder / "s3")
        s3.start()
        stack.callback(s3.stop)
        rig = stack.enter_context(closing(Rig(folder, s3)))
        report = storm(rig, faults, seed, lambda line: print(line, flush=True))
        print(f"\n{faults} faults in {time.monotonic() - started:.0f} s, seed {seed}")
        for fault in FAULTS:
            print(f"{report.hits[fault]:8,}  {fault}")
        print("Writes")
        for outcome, count in report.outcomes.most_common():
            print(f"{count:8,}  {'acknowledged' if outcome == 'ok' else f'failed with {outcome}'}")
        print(f"{report.landed_unacknowledged:8,}  of the failed ones were appends that had landed")
        print(
            "\n".join(report.problems)
            or "Nothing acknowledged was lost, nothing landed twice, fsck is clean."
        )
    sys.exit(bool(report.problems))


if __name__ == "__main__":
    main()
