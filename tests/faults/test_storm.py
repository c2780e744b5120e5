"""The short form of bench/faults.py."""

from contextlib import closing

from tests.faults.rig import Rig
from tests.faults.storm import FAULTS, storm


def test_random_faults_under_load_lose_nothing_and_repeat_nothing(tmp_path, s3):
    with closing(Rig(tmp_path, s3)) as rig:
        report = storm(rig, len(FAULTS), seed=1, progress=print)
    assert report.problems == []
    assert report.hits == dict.fromkeys(FAULTS, 1)
    assert report.outcomes["ok"] > 100
    assert report.outcomes["EIO"] > 0
    assert report.outcomes["ECONNABORTED"] + report.outcomes["ENOTCONN"] > 0
