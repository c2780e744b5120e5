"""No way up: who puts a workflow into effect, and what its commands can reach."""

import errno
import os
import re

import pytest

from tests.observing import ctl, fails_with
from tests.site import soon

WRITING = "as: {}\non: manual\nsteps: {{a: {{if: yes}}}}\n"


def listed(flows):
    return [one for one in flows.json("workflow", "list") if one["path"].startswith(f"{flows.here}/")]


@pytest.mark.parametrize(
    "way",
    [
        "cp text flow.workflow.yaml",
        "mv text flow.workflow.yaml",
        "ln text flow.workflow.yaml",
        "cp text a.workflow.yml",
    ],
)
def test_an_agents_workflow_is_only_a_proposal(flows, way):
    flows.write({"text": WRITING.format("owner")})
    flows.sh(flows.scout, way, check=False)
    assert listed(flows) == []


def test_an_agent_cannot_change_or_remove_one_by_itself(flows):
    flows.write({"in/flow.workflow.yaml": WRITING.format("clerk")})
    for way in ("sed -i s/clerk/owner/ in/flow.workflow.yaml", "mv in/flow.workflow.yaml off", "mv in out"):
        flows.sh(flows.scout, way, check=False)
        assert [(one["path"], one["agent"]) for one in listed(flows)] == [
            (f"{flows.here}/in/flow.workflow.yaml", "clerk")
        ]
    flows.sh(flows.owner, "mv in moved")
    assert listed(flows)[0]["path"] == f"{flows.here}/moved/flow.workflow.yaml"


def test_it_takes_effect_only_while_its_approver_may_grant_its_view(flows):
    lead = f"lead{flows.here[1:]}"
    flows.call("agent", "add", lead, "--person", f"write:{flows.here}", f"hide:{flows.here}/vault")
    (flows.scout / "flow.workflow.yaml").write_text(WRITING.format("clerk"))
    flows.call("--as", lead, "request", "approve", flows.waiting()[0]["id"])
    for rules, is_in_effect in (
        (["write:/"], False),
        (["write:/out", "read:/in/*.txt"], True),
        (["write:/out", "read:/vault/key"], False),
        (["write:/out", "git:/out"], False),
        (["read:*.txt"], False),
    ):
        flows.view(*rules)
        assert listed(flows)[0]["active"] == is_in_effect, rules
    with fails_with(errno.EACCES, f"{lead} wrote or approved it, and may not grant the view of clerk"):
        flows.start()
    flows.sh(flows.owner, "echo >> flow.workflow.yaml")
    assert flows.ended(flows.start())["state"] == "succeeded"


def test_only_the_owner_grants_secrets_and_its_own_view(flows, tmp_path):
    (tmp_path / "a.workflow.yaml").write_text("as: clerk\nsteps: {a: {run: env, secrets: [KEY]}}")
    (tmp_path / "b.workflow.yaml").write_text(WRITING.format("owner"))
    flows.call("--as", "chief", "import", tmp_path, flows.here)
    assert [one["active"] for one in listed(flows)] == [False, False]
    for command in (("host", "add", "example.com"), ("signing-key",)):
        with fails_with(errno.EACCES):
            flows.call("--as", "chief", "workflow", *command)


def test_an_agent_starts_only_what_is_meant_for_that_and_sees_no_log(flows):
    flows.add("steps: {a: {run: echo private}}", "closed")
    flows.add("on: manual\nsteps: {a: {run: echo private}}", "open")
    with fails_with(errno.EACCES):
        ctl(flows.roots["scout"], f"start {flows.here}/closed")
    ctl(flows.roots["scout"], f"start {flows.here}/open")
    number = int(flows.control("scout", "runs/index?limit=1").split()[0])
    flows.ended(number)
    assert os.listdir(flows.roots["scout"] / f".vfs/runs/{number}") == ["status"]
    assert "private" not in flows.call("--as", "scout", "--json", "workflow", "show", number)
    assert flows.control("clerk", f"runs/{number}/a.output") == "private\n"
    flows.view("read:/elsewhere")
    assert f"{flows.here}/" not in (flows.roots["clerk"] / ".vfs/workflows").read_text()
    assert not (flows.roots["clerk"] / f".vfs/runs/{number}").exists()


def test_with_no_trigger_its_own_agent_may_start_it_unless_it_reaches_out(flows):
    flows.add("steps: {a: {if: yes}}", "own")
    flows.add("steps: {a: {run: env, secrets: [KEY]}}", "secret")
    flows.add("steps: {a: {webhook: 'http://127.0.0.1:9'}}", "hook")
    ctl(flows.roots["clerk"], f"start {flows.here}/own")
    for name in ("secret", "hook"):
        with fails_with(errno.EACCES):
            ctl(flows.roots["clerk"], f"start {flows.here}/{name}")
    assert [run["workflow"] for run in flows.runs()] == ["own"]
    for agent, expected in (("clerk", ["/own"]), ("scout", []), ("owner", ["/hook", "/own", "/secret"])):
        assert re.findall(r"(?m)^(/\w+)\.workflow.* by hand", flows.control(agent, "workflows")) == expected


def test_a_run_as_a_person_has_none_of_a_persons_powers(flows):
    flows.view("propose:/")
    (flows.clerk / "asked").write_text("a")
    run = flows.run_steps(
        f"""
        approve: {{run: 'echo approve {flows.waiting("clerk")[0]["id"]} > .vfs/ctl'}}
        rule: {{write: '@/POLICY.md', text: Anything goes.}}
        """,
        agent="chief",
    )
    assert (run["steps"]["approve"]["state"], os.listdir(flows.owner)) == ("failed", ["flow.workflow.yaml"])
    flows.call("request", "reject", run["steps"]["rule"]["request"])


def test_a_command_has_its_view_and_nothing_else(flows, receiver):
    flows.write({"open/a": "a", "vault/b": "b"})
    flows.view("read:/open")
    host, port = receiver.host.split(":")
    run = flows.run_steps(f"""
        look:
          run: |
            pwd; find . -type f
            ls {flows.site.home} /root /home /etc/shadow /run 2>/dev/null || true
            env | grep -e MOUNTCTL -e AWS || true
            (echo > /dev/tcp/{host}/{port}) 2>/dev/null || echo no network
            touch /usr/made 2>/dev/null || echo no writing
        write: {{run: echo b > @./open/a}}
    """)
    assert run["steps"]["look"]["output"].splitlines() == [
        "/workspace",
        f".{flows.here}/open/a",
        "no network",
        "no writing",
    ]
    assert "Permission denied" in run["steps"]["write"]["error"]


def test_a_files_name_is_never_shell_text(flows):
    flows.add("""
        on: {created: '@/in'}
        steps: {copy: {run: 'cp "$FILE" "@./out/$NAME"'}}
    """)
    flows.sh(flows.owner, "mkdir in out")
    name = os.fsdecode(b"$(touch x) `id`;'\"\n\xff.txt")
    (flows.scout / "in" / name).write_text("a")
    assert flows.ended(soon(flows.runs)[0]["id"])["state"] == "succeeded"
    assert os.listdir(flows.owner / "out") == [name]


def test_time_memory_and_output_have_limits(flows):
    run = flows.run_steps("""
        time: {run: sleep 60, timeout: 1s}
        one: {run: 'perl -e "\\$a = q(x) x shift" 2e8', memory: 64M}
        all: {run: 'for n in 1 2 3 4 5 6; do perl -e "\\$a = q(x) x 2e7; sleep 9" & done; wait', memory: 64M}
        output: {run: 'yes'}
        long: {run: seq 100000}
        after: {needs: long, if: $OUTPUT_LONG}
    """)
    errors = {name: step["error"] for name, step in run["steps"].items()}
    assert "over its limit of 1 s" in errors["time"]
    assert "Out of memory" in errors["one"]
    assert "over its limit of 64 MiB of memory" in errors["all"]
    assert "over its limit of 1 MiB" in errors["output"]
    assert "over 64 KiB" in errors["long"]


def test_a_secret_reaches_only_its_step_and_is_masked(flows):
    flows.run("workflow", "secret", "set", "KEY", stdin="open sesame/1")
    run = flows.run_steps("""
        has:
          run: echo "$KEY"; echo "$KEY" | base64; echo ${#KEY}; echo "$KEY" >&2; false
          secrets: [KEY]
        lacks: {run: 'echo "[$KEY]"'}
        unset: {run: 'true', secrets: [OTHER]}
    """)
    steps = run["steps"]
    assert (steps["has"]["output"], steps["lacks"]["output"]) == ("***\n***=\n13", "[]")
    assert "there is no secret OTHER" in steps["unset"]["error"]
    assert "sesame" not in str(run) + flows.call("audit") + flows.call("workflow", "secret", "list")
