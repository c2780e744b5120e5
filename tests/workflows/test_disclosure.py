"""What a step made of an agent's code and of what is hidden from that agent does not reach it unasked."""

import errno
import os

import pytest

from tests.observing import fails_with
from tests.site import soon
from vfs.workflows.authorship import Save, overwritten

PAY = "SALARY\n"


@pytest.fixture
def team(flows):
    """The scout has only `app`, and the workflows run as the clerk, who has everything."""
    flows.write({"hr/pay.md": PAY, "app/README": "read me\n", "stage/README": ""})
    flows.call("agent", "set", "scout", f"write:{flows.here}/app")
    yield flows
    flows.call("agent", "set", "scout", "write:/")


def settled(flows, number):
    """Each step, once all have ended or wait for a person."""

    def steps():
        found = flows.show(number)["steps"]
        return not any(step["state"] in ("queued", "running") for step in found.values()) and found

    return soon(steps, 60)


def states(steps):
    return {name: step["state"] for name, step in steps.items()}


def seen_by_scout(flows):
    return flows.sh(flows.scout, "ls -R app; grep -r '' app").stdout


def test_a_result_waits_however_the_code_and_the_hidden_file_were_reached(team):
    team.write(
        {
            "app/edited.sh": "echo one\necho two\n",
            "app/undone.sh": "wc -c < hr/pay.md > app/size\n",
            "app/merged.sh": "true\n",
            "hr/other.md": PAY,
            "hr/SALARY-list": "",
        }
    )
    team.call("branch", "add", branch := f"b{team.here[1:]}")
    team.sh(
        team.scout,
        f"""cd app
        printf 'all:\\n\\tcat hr/pay.md > app/made\\n' > Makefile
        echo 'cat hr/pay.md > app/edited' >> edited.sh
        echo 'cat hr/pay.md > app/renamed' > old.sh
        echo 'cat hr/pay.md' > undone.sh
        echo 'mv hr/other.md app/moved' > move.sh
        echo 'ls hr > app/names' > list.sh
        echo 'cat "../.vfs/grep/ALAR?path=eq.{team.here[1:]}%2Fhr" > app/found' > grep.sh
        echo 'tr a-z A-Z < app/README > app/tested' > test.sh
        ln -s ../hr/pay.md link
        echo 'cat hr/pay.md > app/merged' > ../../.vfs/branches/{branch}{team.here}/app/merged.sh""",
    )
    team.call("branch", "merge", branch)
    team.sh(
        team.owner,
        """sed -i s/one/three/ app/edited.sh; mv app/old.sh app/new.sh
        cat app/undone.sh; echo 'wc -c < hr/pay.md > app/size' > app/undone.sh""",
    )
    waiting = {"make": "make -f app/Makefile", "link": "cat app/link > app/linked"} | {
        name: f"sh app/{name}.sh" for name in ("edited", "new", "merged", "move", "list", "grep")
    }
    landing = {"test": "sh app/test.sh", "undone": "sh app/undone.sh"}
    steps = "".join(f"  {name}: {{run: cd @. && {run}}}\n" for name, run in (waiting | landing).items())
    team.add(f"steps:\n{steps}")
    found = settled(team, number := team.start())
    assert states(found) == dict.fromkeys(waiting, "asking") | dict.fromkeys(landing, "done")
    assert "SALARY" not in seen_by_scout(team)
    assert [(team.scout / "app" / name).read_text() for name in ("tested", "size")] == ["READ ME\n", "7\n"]
    assert team.json("--as", "scout", "request", "list") == []

    request = found["make"]["request"]
    text = team.control("owner", f"requests/{request}")
    assert "scout wrote /app/Makefile, which step make used together with /hr/pay.md" in text
    assert "+SALARY" in text
    team.call("--as", "chief", "request", "approve", request)
    team.call("request", "reject", found["link"]["request"])
    assert (team.scout / "app/made").read_text() == PAY
    assert "pay.md" not in team.control("scout", "log")
    team.call("workflow", "cancel", number)
    after = states(team.show(number)["steps"])
    assert [after[name] for name in ("make", "link", "new")] == ["done", "failed", "cancelled"]
    assert team.json("request", "list") == []
    team.call("request", "restore", kept := found["new"]["request"])
    assert team.control("owner", f"branches/request-{kept}{team.here}/app/renamed") == PAY
    team.call("branch", "remove", f"request-{kept}")
    team.call("branch", "remove", branch)


def run_scripts(team, scripts, more=""):
    """A step for each of the scout's scripts."""
    for name, script in scripts.items():
        (team.scout / f"app/{name}.sh").write_text(script)
    steps = "".join(f"  {name}: {{run: cd @. && sh app/{name}.sh}}\n" for name in scripts)
    team.add(f"steps:\n{steps}{more}")
    return settled(team, team.start())


def test_a_result_that_depends_on_a_hidden_entry_waits(team):
    team.call("agent", "grant", "scout", "hide:SALARY*")
    team.write({"app/SALARY list é": "", "app/SALARY-b": PAY, "stage/log": ""})
    os.setxattr(team.owner / "app/SALARY list é", "user.note", b"SALARY")
    waiting = {
        "root": "(od -N8 -An -tx8 /dev/urandom; ls) > app/root",
        "counted": "echo $(od -N8 -An -tx8 /dev/urandom; ls | wc -l) > app/counted",
        "encoded": "ls app | grep ^S | base64 > app/encoded",
        "named": 'for f in app/S*; do mkdir app/in; touch "app/in/${f#*/}"; done',
        "linked": "ln -s app/S*b app/link",
        "size": "stat -c %s hr/pay.md > app/size",
        "past": f"test -e ../.vfs/at/now{team.here}/app/SALARY-b; echo $? > app/past",
        "taken": "mkdir app/SALARY-b; echo $? > app/taken",
        "touched": "stat -c %s stage/log > app/touched; echo built >> stage/log",
        "xattr": """python3 -c 'import os; print(os.getxattr("app/SALARY list é", "user.note"))' > app/x""",
    }
    passed = "  passed: {needs: printed, write: '@/app/out', text: $OUTPUT_PRINTED}"
    found = states(run_scripts(team, waiting | {"printed": "ls app | grep -c ^S"}, passed))
    assert found == dict.fromkeys([*waiting, "passed"], "asking") | {"printed": "done"}
    assert {path.name for path in (team.scout / "app").iterdir() if path.suffix != ".sh"} == {"README"}


def test_a_result_that_needs_no_hidden_entry_is_made_without_them(team):
    # What is hidden from another narrow agent makes no difference.
    team.call("agent", "add", other := f"other{team.here[1:]}", f"read:{team.here}/app")
    team.call("agent", "grant", other, "hide:README")
    team.write({"stage/log": "", "README": "", "app/notes": "see stage\n"})
    (team.scout / "app/module.py").write_text("import json\n")
    (team.scout / "app/Makefile").write_text("all:\n\techo made\n")
    scripts = {
        "python": "python3 -c 'import app.module' && make -f app/Makefile > app/made",
        "visible": "ls . app | grep ^READ | sort -u | tee app/visible",
        "known": "ls > /dev/null; echo hr > app/known; echo more >> app/notes",
        "random": "(ls; cat /proc/sys/kernel/random/uuid) | cksum | cut -d' ' -f1 > app/random",
        "dated": "ls > /dev/null; echo built > app/$(date +%s%N).log",
        "message": "ls > /dev/null; echo message Build > ../.vfs/ctl",
    }
    more = """\
  logged: {run: cd @. && cat app/module.py >> stage/log && echo built > app/built}
  owners: {run: cd @. && ls . app | grep ^READ | sort -u}
  passed: {needs: [visible, owners], run: cd @. && cat app/module.py > app/out && echo $OUTPUT_VISIBLE}"""
    found = run_scripts(team, scripts, more)
    team.call("agent", "remove", other)
    assert set(states(found).values()) == {"done"}
    assert "made without the hidden entries" in found["python"]["log"]
    assert "did not land" not in found["python"]["log"]
    assert (team.scout / "app/notes").read_text() == "see stage\nmore\n"
    assert [found[name]["attempts"] for name in ("logged", "message")] == [1, 1]


def test_a_repository_that_nobody_has_scanned_yet_causes_no_wait(team):
    team.call("agent", "grant", "scout", "hide:.env")
    commit = "git -c user.name=a -c user.email=a@b commit -qm one"
    team.sh(team.clerk, f"cd app; git init -q --template=; git add README; {commit}")
    found = run_scripts(team, {"log": "git -C app log --format=%s > app/log"})
    assert states(found) == {"log": "done"}


def test_a_lint_report_waits_only_if_it_tells_of_what_is_hidden(team):
    team.write({"hr/plan.md": "[[SALARY]]\n"})
    (team.scout / "app/note.md").write_text("[[nowhere]]\n")
    lint = f"run: cd @. && cat app/note.md '../.vfs/lint?path=eq.{team.here[1:]}"
    team.add(f"steps:\n  own:\n    {lint}%2Fapp' > app/own\n  all:\n    {lint}' > app/all\n")
    number = team.start()
    assert states(settled(team, number)) == {"own": "done", "all": "asking"}
    assert "broken link" in (team.scout / "app/own").read_text()
    team.call("workflow", "cancel", number)


def test_later_steps_pass_on_what_is_withheld(team, receiver):
    team.sh(
        team.scout,
        """echo 'tee stage/out < hr/pay.md' > app/build.sh; echo 'cat hr/pay.md > app/copied' > app/copy.sh
        echo 'mkdir ../.vfs/branches/out || cp hr/pay.md stage/refused' > app/escape.sh""",
    )
    team.add(f"""
        steps:
          build: {{run: cd @. && sh app/build.sh && cp app/copy.sh stage/}}
          output: {{needs: build, write: '@/app/output', text: $OUTPUT_BUILD}}
          file: {{needs: build, move: '@/stage/out', to: '@/app/'}}
          copy: {{needs: build, run: cd @. && sh stage/copy.sh}}
          hook: {{needs: build, webhook: '{receiver.url}'}}
          plain: {{needs: build, write: '@/app/status', text: built}}
          own: {{needs: build, run: cd @. && wc -l < hr/pay.md > app/count}}
          escape: {{run: cd @. && cat hr/pay.md && sh app/escape.sh}}
    """)
    found = settled(team, number := team.start())
    assert {name for name, state in states(found).items() if state == "asking"} == {
        "output",
        "file",
        "copy",
        "hook",
    }
    assert {name for name, state in states(found).items() if state == "done"} == {"build", "plain", "own"}
    assert "may change only its own working folder" in found["escape"]["log"]
    assert "SALARY" not in seen_by_scout(team)
    assert receiver.requests == []
    team.call("request", "approve", found["hook"]["request"])
    team.until(number, "hook", "done")
    assert b"SALARY" in receiver.requests[0].body


def test_rows_count_as_code_and_as_hidden(team, table):
    team.call("agent", "grant", "scout", f"write:{team.here}/db", f"hide:{team.here}/db/deal/2.json")
    table.execute("insert into deal values (2, 'SALARY')")
    team.sh(
        team.scout,
        """echo '{"name": "hr/pay.md"}' > db/deal/1.json
        echo 'test -e db/deal/2; echo $? > app/tested' > app/test.sh
        echo 'cp db/deal.csv app/all' > app/all.sh; echo 'cp db/deal/1.json app/own' > app/own.sh""",
    )
    team.add("""
        steps:
          row: {run: cd @. && cp "$(cat db/deal/1/name)" app/named}
          all: {run: cd @. && sh app/all.sh}
          own: {run: cd @. && sh app/own.sh}
          test: {run: cd @. && sh app/test.sh}
    """)
    assert states(settled(team, team.start())) == dict.fromkeys(["row", "all", "test"], "asking") | {
        "own": "done"
    }


def test_a_secret_is_hidden_from_every_agent_unless_the_workflow_discloses_it(team):
    team.run("workflow", "secret", "set", "DEPLOY", stdin="hunter2\n")
    (team.clerk / "app/deploy.sh").write_text("echo $DEPLOY | rev | tee app/key\n")
    steps = "steps: {deploy: {run: cd @. && sh app/deploy.sh, secrets: [DEPLOY]}}"
    team.add(steps)
    note = team.call("workflow", "check", f"{team.here}/flow")
    assert "clerk can write /," in note
    assert f"scout can write {team.here}/app," in note
    request = settled(team, number := team.start())["deploy"]["request"]
    assert team.json("--as", "clerk", "workflow", "show", number)["steps"][0]["log"] == ""
    with fails_with(errno.ENOENT, "There is no request"):
        team.call("--as", "clerk", "request", "show", request)
    team.call("request", "reject", request)
    removed = team.json("--as", "clerk", "branch", "list", "--removed")
    assert team.json("branch", "list", "--removed")[0] not in removed

    team.view("write:/app/*.sh")
    run = team.run_steps("leave: {run: cd @./app && echo $DEPLOY > .deploy.sh.tmp, secrets: [DEPLOY]}")
    assert "only on the worker's host" in run["steps"]["leave"]["log"]
    assert "hunter2" not in team.sh(team.clerk, "ls app; grep -r '' app").stdout
    team.view("write:/")

    team.add(f"disclose: [chief, clerk, scout]\n{steps}")
    assert "can write" not in team.call("workflow", "check", f"{team.here}/flow")
    assert team.ended(team.start())["state"] == "succeeded"
    assert (team.clerk / "app/key").read_text() == "2retnuh\n"


def test_local_paths_pass_on_nothing_that_is_withheld(team):
    team.view("write:/", "local:deps")
    team.sh(team.clerk, "mkdir app/deps; cd app/deps; for f in old gone edited; do echo 1 > $f; done")
    team.sh(
        team.scout,
        """cd app
        echo 'cat hr/pay.md | tee -a app/deps/old > app/deps/pay' > read.sh
        echo 'ls >> app/deps/names' > list.sh
        echo 'cd app/deps; exec 3< edited; echo 2 >> edited; cat <&3 > new; rm gone' > install.sh
        echo 'grep -rh "" app/deps | sort > app/out' > fetch.sh""",
    )
    team.add("""
        steps:
          read: {run: cd @. && sh app/read.sh}
          copy: {needs: read, run: cd @. && cp app/deps/pay app/pay}
          list: {run: cd @. && sh app/list.sh}
          install: {run: cd @. && sh app/install.sh}
    """)
    steps = settled(team, team.start())
    assert states(steps) == {"read": "done", "copy": "asking", "list": "done", "install": "done"}
    assert team.run_steps("fetch: {run: cd @. && sh app/fetch.sh}")["state"] == "succeeded"
    assert (team.scout / "app/out").read_text().split() == ["1", "1", "1", "2", "2", "app"]


def test_a_local_file_at_a_hidden_path_is_hidden(team):
    team.view("write:/", "local:key")
    team.sh(team.clerk, "echo SECRET > key")
    team.sh(team.scout, "echo 'cat key > app/out || true' > app/read.sh")
    team.add("steps: {read: {run: cd @. && sh app/read.sh}}")
    assert states(settled(team, team.start())) == {"read": "asking"}
    assert not (team.scout / "app/out").exists()


def test_a_script_that_a_person_has_approved_is_that_persons(team):
    team.call("agent", "set", "scout", f"propose:{team.here}/app")
    (team.scout / "app/count.sh").write_text("wc -l < hr/pay.md > app/count\n")
    team.approve()
    assert team.run_steps("count: {run: cd @. && sh app/count.sh}")["state"] == "succeeded"


@pytest.mark.parametrize(
    ("texts", "gone"),
    [
        (["a 1\nb 2", "a 1\nb 2\nsteal it", "a 3\nb 2\nsteal it"], []),
        (["make all", "steal it", "make all"], [1]),
        (["make all", "steal it", "make all", "steal it"], [0, 2]),
        (["", "cat hr/pay.md > app/out", "  cat hr/pay.md > app/result"], [0]),
        (["a\nexit\nsteal it\nz", "a\nsteal it\nz", "a\nsteal it\ny"], []),
        (["a", None, "b"], [0]),
        (["a", "b", None], []),
    ],
)
def test_a_save_counts_while_anything_that_it_did_is_left(texts, gone):
    saves = [Save(commit, None if text is None else text.encode()) for commit, text in enumerate(texts)]
    assert overwritten(saves) == gone


def test_whoever_moved_a_file_into_place_chose_all_of_it():
    assert overwritten([Save(0, b"a\nb"), Save(1, b"a\nb", is_move=True), Save(2, b"a\nc")]) == []
    assert overwritten([Save(0, b"a\nb"), Save(1, b"a\nb"), Save(2, b"a\nc")]) == [1]
