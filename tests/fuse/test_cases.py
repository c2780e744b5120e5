"""Faults that users of other filesystems have reported, each as a shell case across two mounts."""

import re
from pathlib import Path

import pytest

from tests.site import shell

CASES = Path(__file__).parent.parent / "cases"


def cases_in(*files):
    return [
        (file, name)
        for file in files
        for name in re.findall(r"^case_(\w+)\(", (CASES / file).read_text(), re.MULTILINE)
    ]


@pytest.mark.parametrize(("file", "name"), cases_in("posix.sh", "concurrent.sh"))
def test_case(planner, executor, file, name):
    script = 'bash "$CASES/run.sh" "$CASES/$FILE" "$ONE" "$OTHER" "$NAME"'
    done = shell(
        script, check=False, timeout=100, CASES=CASES, FILE=file, ONE=planner, OTHER=executor, NAME=name
    )
    assert done.stdout.endswith("1 passed, 0 failed\n"), done.stdout + done.stderr
