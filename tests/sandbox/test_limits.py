"""A run's limits: as root, through cgroups where the host has them, and as a user who may make none."""

import json
from pathlib import Path

import pytest

from backends.system.cgroups import usable_memory
from tests.sandbox.world import USER

HOLD = "python3 -c 'import sys, time; held = b\"x\" * (int(sys.argv[1]) << 20); time.sleep(int(sys.argv[2]))'"
# Six processes share 40 MiB, and each reserves 64 GiB.
FRUGAL = """python3 -c '
import mmap, os, time
held, reserved = b"x" * (40 << 20), mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, 0)
for _ in range(5):
    os.fork() or time.sleep(0.5) or os._exit(0)
print({os.wait()[1] for _ in range(5)})'"""
IN_MEMFD = """python3 -c '
import os, time
file = os.memfd_create("held")
for _ in range(120):
    os.write(file, bytes(1 << 20))
time.sleep(60)'"""


@pytest.mark.parametrize("user", [0, USER])
def test_each_limit_holds_and_is_named(world, user):
    script = f"""{FRUGAL}
        {HOLD} 120 60; echo alone $?
        {IN_MEMFD}; echo memfd $?
        {HOLD} 50 60 & {HOLD} 50 60 & wait -n; echo together $?; kill $(jobs -p); wait
        for at in /tmp /var/tmp /dev/shm ~; do head -c 3M /dev/zero > $at/full; wc -c < $at/full; done
        for n in $(seq 40); do sleep 60 & done; wait; echo survived"""
    limits = ("--memory", "100M", "--processes", "20", "--tmp-size", "2M")
    done = world.mountctl("--json", "run", "visitor", *limits, "--", "bash", "-c", script, user=user)
    printed, brace, summary = done.stdout.partition("{\n")
    assert printed == "{0}\nalone 137\nmemfd 137\ntogether 137\n" + f"{2 << 20}\n" * 4, done.stderr
    assert (done.returncode, json.loads(brace + summary)["limits"]) == (
        137,
        ["memory", "tmp-size", "processes"],
    )
    for sentence in (
        "passed its limit of 100.0 MiB of memory. Raise it with --memory.",
        *(f" {at} filled its limit of 2.0 MiB." for at in ("/tmp", "/var/tmp", "/dev/shm", "/home/agent")),
        "2.0 MiB. Raise it with --tmp-size.",
        "passed its limit of 20 processes and threads. Raise it with --processes.",
    ):
        assert sentence in done.stderr


def test_a_command_that_ends_at_the_limit_of_processes_has_the_same_status(world):
    script = "for n in 1 2 3 4 5 6; do sleep 60 & done; wait"
    done = world.mountctl("run", "visitor", "--processes", "3", "--", "sh", "-c", script, user=0)
    assert done.returncode == 137, done.stderr


def test_the_defaults_leave_half_of_the_host_and_let_node_start(world):
    script = """df --output=size -B1 /tmp /var/tmp /dev/shm ~ | tail -n +2; cat /proc/self/oom_score_adj
        node -e 'console.log(new WebAssembly.Memory({initial: 1}).buffer.byteLength)'
        cat /proc/self/cgroup"""
    done = world.mountctl("run", "visitor", "--", "bash", "-c", script, user=0)
    lines = done.stdout.split()
    assert sum(map(int, lines[:4])) == pytest.approx(usable_memory() / 2, rel=0.001)
    assert lines[4:6] == ["1000", "65536"]
    assert "Limit" not in done.stderr
    for name in {line.rpartition("/")[2] for line in lines[6:]} - {""}:
        assert not [*Path("/sys/fs/cgroup").rglob(name)]
