"""Of those who rename a job to one name, one wins, and the others are told that the job has gone."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.actors import control, error_of
from tests.fuse.claims import JOBS, add_jobs, one_winner
from tests.observing import RENAME_NOREPLACE, fill, give_view, renameat2


@pytest.fixture
def unaware(site, planner, executor, executor_root):
    """The planner renames a job, and the executor's kernel begins `call` before it can have been told."""
    pid = site.pid(executor_root)

    def attempt(call, old, new):
        for path in (executor / old, (executor / new).parent):
            os.stat(path)
        with ThreadPoolExecutor() as pool:
            os.kill(pid, signal.SIGSTOP)
            try:
                os.rename(planner / old, planner / new)
                outcome = pool.submit(error_of, call, executor / old, executor / new)
                time.sleep(0.05)
            finally:
                os.kill(pid, signal.SIGCONT)
        return outcome.result()

    return attempt


@pytest.mark.parametrize("rename", [os.rename, partial(renameat2, flags=RENAME_NOREPLACE)])
@pytest.mark.parametrize("job", ["todo/job", "todo/job/"])
@pytest.mark.parametrize("new", ["doing/job", "todo/job.doing"])
def test_the_second_to_rename_finds_the_job_gone(planner, unaware, rename, job, new):
    fill(planner, job, "doing/")
    assert unaware(rename, job, new) == "ENOENT"


@pytest.mark.parametrize("new", ["doing/current", "todo/current"])
def test_so_it_does_where_each_job_replaces_the_last(planner, executor, unaware, new):
    fill(planner, "todo/1", "todo/2", "todo/3", "doing/", new)
    os.stat(executor / new)
    assert [unaware(os.rename, f"todo/{job}", new) for job in "123"] == ["ENOENT"] * 3


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        (os.link, "EEXIST"),
        (lambda _, new: new.mkdir(), "EEXIST"),
        (lambda _, new: new.open("x").close(), "EEXIST"),
        (lambda _, new: new.stat(), None),
        (lambda _, new: new.read_text(), None),
        (lambda _, new: new.unlink(), None),
        (lambda _, new: new.rename(new.with_name("done")), None),
    ],
)
def test_every_other_call_finds_the_new_name(planner, unaware, call, outcome):
    fill(planner, "job")
    assert unaware(call, "job", "job.doing") == outcome


def test_renaming_onto_another_link_of_the_file_does_nothing(planner, executor):
    for job in JOBS:
        fill(planner, job)
        os.stat(executor / job)
        os.link(planner / job, planner / f"{job}.too")
        os.rename(executor / job, executor / f"{job}.too")
    assert len(os.listdir(planner)) == 2 * len(JOBS)


def test_a_race_between_mounts_has_one_winner(planner, executor):
    add_jobs(planner)
    one_winner([planner, executor])


def test_a_race_in_a_branchs_folder_has_one_winner(site, here, planner, executor):
    add_jobs(planner)
    site.call("branch", "add", "claims")
    one_winner([control(root) / "branches/claims" / here[1:] for root in (planner, executor)])
    site.call("branch", "remove", "claims")


def test_a_race_for_local_paths_has_one_winner(site, here, guest):
    give_view(site, here, "write:/", "local:queue")
    other = site.mount("guest", name="guest-too")
    add_jobs(guest / "queue")
    one_winner([guest / "queue", other / here[1:] / "queue"])
    site.call("unmount", other)
