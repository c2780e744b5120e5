"""mountctl run: every refusal is counted, and content that is still refused fails the run."""

import json
import re

import pytest

NO_CODES = "---\nforbid: [{pattern: 'ZZ[0-9]{4}', reason: Leave out ticket codes.}]\n---\n"


@pytest.fixture
def run(team):
    team.write({"POLICY.md": NO_CODES})

    def run(script, *options):
        return team.run(
            *options, "run", "clerk", "--", "bash", "-c", f"cd .{team.here}; {script}", check=False
        )

    return run


def test_every_refusal_is_counted_and_the_next_run_has_the_reasons(team, run):
    done = run("for n in $(seq 105); do echo ZZ1234 > $n.md; done 2>/dev/null; true")
    assert done.returncode == 1
    assert "Refused: 85 more before these, 105 in all." in done.stderr
    assert f"105 files\n  {team.here}/1.md.rejected\n" in done.stderr
    later = run("cat /workspace/.vfs/errors; rm *.rejected")
    assert later.returncode == 0
    told = re.findall(f"Leave out ticket codes.*\nYour text is in {team.here}/(.*).md.rejected", later.stdout)
    assert told == [str(n) for n in range(1, 106)]


def test_only_content_that_is_still_refused_fails_a_run(team, run):
    team.view("write:/", "read:/fixed")
    script = """
        echo ZZ1234 > removed.md; rm removed.md.rejected
        echo ZZ1234 > renamed.md; echo fine > renamed.md.rejected; mv renamed.md.rejected renamed.md
        echo ZZ1234 > rewritten.md; echo fine > rewritten.md
        echo ZZ1234 > replaced.md; echo fine > new; mv new replaced.md
        echo one > log.md; echo ZZ1234 >> log.md; echo two >> log.md
        echo old > added.md; echo ZZ1234 > added.md; echo more >> added.md
        echo x > fixed; true"""
    done = run(script, "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["status"], summary["refusal_count"]) == (1, 1, 7)
    still = [file["path"].removeprefix(team.here) for file in summary["rejected"]]
    assert still == ["/log.md.rejected", "/added.md.rejected"]


def test_scratch_that_a_run_leaves_is_refused_content(team, run):
    team.view("read:/", "write:/*.md")
    team.write({"plan.md": "old\n"})
    assert run("sed -i.bak s/old/new/ plan.md").returncode == 0
    done = run("echo work > plan.md.tmp")
    assert done.returncode == 1
    assert f"as private scratch. Your text is in {team.here}/plan.md.tmp.rejected." in done.stderr
    assert (team.clerk / "plan.md.bak.rejected").read_text() == "old\n"
    (team.clerk / "plan.md.tmp.rejected").rename(team.clerk / "plan.md")
    assert (team.owner / "plan.md").read_text() == "work\n"


def test_scratch_that_is_left_fails_a_transaction_unless_it_is_a_backup(team):
    def txn(script):
        return team.run("--as", "clerk", "txn", "--", "sh", "-c", f"cd .{team.here}; {script}", check=False)

    team.view("read:/", "write:/*.md")
    team.write({"plan.md": "old\n"})
    assert txn("sed -i.bak s/old/new/ plan.md").returncode == 0
    assert txn("echo half > plan.md; echo work > plan.md.tmp").returncode == 1
    assert (team.owner / "plan.md").read_text() == "new\n"
    assert (team.clerk / "plan.md.tmp.rejected").read_text() == "work\n"


def test_refused_content_outlasts_its_branch(team):
    team.view("read:/", "write:/*.md")
    script = f"echo work > .{team.here}/a.md.tmp"
    assert (
        team.run("run", "clerk", "--branch", "brief", "--", "sh", "-c", script, check=False).returncode == 1
    )
    assert "/a.md.tmp.rejected" not in team.control("clerk", "status").split()
    team.call("branch", "remove", "brief")
    assert "/a.md.tmp.rejected" in team.control("clerk", "status").split()
    assert (team.clerk / "a.md.tmp.rejected").read_text() == "work\n"
