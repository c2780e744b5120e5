"""A queue of jobs that workers claim by renaming them from `todo` to `doing`."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.actors import error_of
from tests.observing import fill

JOBS = [f"{number:02}" for number in range(12)]


def add_jobs(root):
    fill(root, "doing/", *(f"todo/{job}" for job in JOBS))


def claim(root, job):
    os.rename(root / "todo" / job, root / "doing" / job)


def race(claims):
    """Each job is tried by all at once. Returns each job's errors, with None for a win."""
    with ThreadPoolExecutor(len(claims)) as pool:
        return [Counter(pool.map(error_of, claims, [job] * len(claims))) for job in JOBS]


def one_winner(roots):
    for root in roots:
        assert sorted(os.listdir(root / "todo")) == JOBS
    outcomes = race([partial(claim, root) for root in roots])
    assert outcomes == [{None: 1, "ENOENT": len(roots) - 1}] * len(JOBS), outcomes
