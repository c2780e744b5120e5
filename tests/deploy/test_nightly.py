"""The manual's cron recipe, with only its three settings changed."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from backends.postgres.driver.connection import connect
from tests.site import MOUNTCTL, shell, soon

MANUAL = (Path(__file__).parents[2] / "docs/operating.md").read_text().partition("## A nightly job")[2]


def test_the_nightly_job_needs_no_environment_and_fails_on_a_refusal_or_a_dead_mount(site, tmp_path):
    def call(*arguments):
        return site.call("--workspace", "nightly", *arguments)

    def emails():
        return [email for (email,) in shop.execute("select email from customer order by id")]

    def fails(reason):
        before = emails()
        done = subprocess.run(["env", "-i", job], capture_output=True, text=True, timeout=60, check=False)
        assert (done.returncode, emails()) == (1, before)
        assert reason in done.stderr

    with connect(site.embedded.url) as admin:
        admin.execute("create database shop")
    url = site.embedded.url.replace("/cairnfs?", "/shop?")
    site.call("workspace", "add", "nightly")
    call(*shlex.split(re.search(r"mountctl (agent add .*)", MANUAL)[1]))

    # As on a real host, the store's keys reach a job with no environment through its own files.
    keys = [f"{name}={value}" for name, value in site.environment.items() if name.startswith("AWS_")]
    (program := tmp_path / "mountctl").write_text(f'#!/bin/sh\nexec env {shlex.join(keys + MOUNTCTL)} "$@"\n')
    mount, script = site.folder / "nightly", re.search(r"(?s)```bash\n(.*?)```", MANUAL)[1]
    settings = {"/opt/cairnfs/bin": tmp_path, "/srv/cairnfs": site.home, "/srv/nightly": mount}
    for example, real in settings.items():
        script = script.replace(example, str(real))
    (job := tmp_path / "job").write_text(script)
    for file in (program, job):
        file.chmod(0o755)

    with connect(url) as shop:
        shop.execute("create table customer (id integer primary key, email text unique)")
        shop.execute("insert into customer values (1, 'Cy@X.example'), (2, 'bo@x.example')")
        call("source", "add", "/db", url, "--writable")
        call("mount", "nightly", mount)

        subprocess.run(["env", "-i", job], timeout=60, check=True)
        assert emails() == ["cy@x.example", "bo@x.example"]
        [report] = (mount / "reports").iterdir()
        assert report.read_text() == "id,email\n2,bo@x.example\n1,cy@x.example\n"
        report.unlink()

        shop.execute("insert into customer values (3, 'Al@x.example'), (4, 'BO@x.example')")
        fails("customer_email_key")
        assert not os.listdir(mount / "reports")

        os.kill(site.pid(mount), signal.SIGKILL)
        soon(lambda: "not connected" in shell('stat -f "$M"', check=False, M=mount, LC_ALL="C").stderr)
        fails("is dead")
        call("unmount", mount)
        fails("is not a cairnfs mount")
        assert not os.listdir(mount)
        call("source", "remove", "/db")
