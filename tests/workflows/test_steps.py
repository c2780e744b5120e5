"""Each kind of step, and how steps follow each other."""

import base64
import errno
import hmac
import json
import os
from contextlib import closing

import pytest

from tests.observing import ctl, fails_with, texts
from tests.rules.team import record
from tests.services.receiver import Receiver
from tests.site import soon


def states(run):
    return {name: step["state"] for name, step in run["steps"].items()}


def test_file_steps_keep_a_values_text_as_text(flows):
    flows.write(
        {"in/a.md": "---\n# Kept.\nstatus: new\n---\nBody.\n", "old": "x", "data.json": '{"n": 1.10}'}
    )
    odd = 'x: "y" #$HOME\n---'
    run = flows.run_steps(
        """
        note: {write: '@/out/$STEM.txt', text: 'Costs $$5: $FIELD_STATUS'}
        more: {needs: note, append: $OUTPUT_NOTE, text: again}
        card: {write: '@/out/card.md', fields: {title: $INPUT_ODD, tags: [a, $NAME]}, text: Hello}
        mark: {update: $FILE, fields: {status: done}}
        json: {update: '@/data.json', fields: {by: $AGENT}}
        file: {needs: mark, move: $FILE, to: '@/done/'}
        drop: {remove: '@/old'}
        none: {write: '@/empty', text: ''}
        """,
        f"{flows.here}/in/a.md",
        f"odd={odd}",
    )
    assert (run["state"], run["reason"]) == ("succeeded", None)
    assert {name: text for name, text in texts(flows.owner).items() if "workflow" not in name} == {
        "empty": "",
        "out/a.txt": "Costs $5: new\nagain\n",
        "out/card.md": f"---\ntitle: {json.dumps(odd)}\ntags: [a, a.md]\n---\nHello\n",
        "done/a.md": "---\n# Kept.\nstatus: done\n---\nBody.\n",
        "data.json": '{\n  "n": 1.10,\n  "by": "owner"\n}\n',
    }


def test_a_step_is_held_to_the_rules_and_never_replaces_by_a_move(flows):
    flows.write(
        {"people/BASE.yaml": "fields: {age: number}", "people/a.md": record(age=1), "b": "b", "c": "c"}
    )
    run = flows.run_steps("""
        old: {update: '@/people/a.md', fields: {age: many}}
        shell: {run: 'echo kept > @./kept; printf -- "---\\nage: x\\n---\\n" > @./people/b.md'}
        over: {move: '@/b', to: '@/c'}
    """)
    assert set(states(run).values()) == {"failed"}
    assert ["is not a number" in run["steps"][name]["error"] for name in ("old", "shell")] == [True, True]
    assert ((flows.owner / "c").read_text(), (flows.owner / "kept").exists()) == ("c", False)


def test_conditions_branch_and_the_branches_join(flows):
    run = flows.run_steps("""
        count: {run: echo 12}
        many: {needs: count, if: $OUTPUT_COUNT > 9}
        few: {needs: count, if: $OUTPUT_COUNT <= 9}
        shout: {needs: many, run: echo "MANY $OUTPUT_COUNT"}
        whisper: {needs: few, run: echo few}
        join: {needs: [shout, whisper], run: 'echo "$OUTPUT_SHOUT, $STATE_WHISPER"'}
    """)
    assert [name for name, state in states(run).items() if state != "done"] == ["few", "whisper"]
    assert (run["state"], run["steps"]["join"]["output"]) == ("succeeded", "MANY 12, skipped")


def test_steps_that_do_not_need_each_other_run_at_once(flows):
    flows.add("steps: {a: {run: sleep 60}, b: {run: sleep 60}}")
    number = flows.start()
    soon(lambda: set(states(flows.show(number)).values()) == {"running"}, 20)


def test_runs_that_change_one_file_all_land(flows):
    flows.write({"count": "0\n"})
    flows.add("steps: {add: {run: 'n=$(cat @./count); echo $((n + 1)) > @./count'}}")
    numbers = [flows.start() for _ in range(5)]
    assert {flows.ended(number)["state"] for number in numbers} == {"succeeded"}
    assert (flows.owner / "count").read_text() == "5\n"


def kept_changes(flows, log):
    """The diff of the branch that a step's log says how to get."""
    (line,) = [line for line in log.splitlines() if "are kept" in line]
    branch = flows.site.json(*line.partition("run: mountctl ")[2].split())["name"]
    diff = flows.call("branch", "diff", branch)
    flows.call("branch", "remove", branch)
    return diff


def test_a_failed_step_writes_nothing_and_a_retry_goes_on_from_it(flows):
    run = flows.run_steps("""
        first: {append: '@/log', text: first}
        second: {needs: first, run: 'echo second >> @./log; cat @./wanted'}
        third: {needs: second, append: '@/log', text: third}
    """)
    assert states(run) == {"first": "done", "second": "failed", "third": "waiting"}
    assert run["reason"].startswith("second: the command ended with status 1: cat: ")
    log = flows.control("clerk", f"runs/{run['id']}/second.log")
    assert "No such file" in log
    assert "+second" in kept_changes(flows, log)
    flows.write({"wanted": "here"})
    flows.call("workflow", "retry", run["id"], "--wait")
    assert (flows.owner / "log").read_text() == "first\nsecond\nthird\n"
    with fails_with(errno.EINVAL, "nothing to retry"):
        flows.call("workflow", "retry", run["id"])


def test_a_cancelled_command_is_ended_and_lands_nothing(flows):
    flows.add("steps: {slow: {run: 'echo a > @./a; echo begun; sleep 613'}}")
    number = flows.start()
    soon(lambda: flows.control("owner", f"runs/{number}/slow.log") == "begun\n", 20)
    flows.call("workflow", "cancel", number)
    soon(
        lambda: (
            flows.sh(flows.site.folder, "grep -qx 'sleep.61[3].' /proc/*/cmdline -as", check=False).returncode
        )
    )
    assert (flows.show(number)["state"], (flows.owner / "a").exists()) == ("cancelled", False)
    assert "+a" in kept_changes(flows, flows.control("owner", f"runs/{number}/slow.log"))


def test_a_wait_lasts_until_its_time(flows):
    flows.add("steps: {rest: {wait: 2d}, then: {needs: rest, write: '@/a', text: a}}")
    flows.until(number := flows.start(), "rest", "asleep")
    flows.pass_time("47 hours")
    assert flows.run_steps("a: {wait: 0.6s}")["state"] == "succeeded"
    assert states(flows.show(number)) == {"rest": "asleep", "then": "waiting"}
    flows.pass_time("1 hour")
    assert flows.ended(number)["state"] == "succeeded"


ASKING = """
    steps:
      ask: {approve: chief, message: Pay $INPUT_SUM?, timeout: 2d, optional: true}
      pay: {needs: ask, if: $OUTPUT_ASK == approved, write: '@/paid', text: yes}
      no: {needs: ask, if: $OUTPUT_ASK != approved, write: '@/unpaid', text: $OUTPUT_ASK}
"""


@pytest.mark.parametrize(
    ("answer", "file", "text", "state"),
    [
        ("approve", "paid", "yes", "approved"),
        ("reject", "unpaid", "rejected", "rejected"),
        (None, "unpaid", "timed out", "withdrawn"),
    ],
)
def test_a_question_waits_in_the_inbox_for_its_person(flows, answer, file, text, state):
    flows.add(ASKING)
    request = flows.until(number := flows.start("sum=5"), "ask", "asking")["request"]
    (listed,) = flows.json("--as", "chief", "request", "list")
    assert (listed["id"], listed["approver"], listed["message"]) == (
        request,
        "chief",
        f"flow: ask (run {number}): Pay 5?",
    )
    for agent, how in (("owner", "approve"), ("clerk", "approve"), ("clerk", "withdraw")):
        with fails_with(errno.EACCES, "is for chief to decide"):
            flows.call("--as", agent, "request", how, request)
    flows.call("--as", "chief", "request", answer, request) if answer else flows.pass_time("2 days")
    assert flows.ended(number)["state"] == "succeeded"
    assert (flows.owner / file).read_text() == f"{text}\n"
    assert flows.json("request", "show", request)["state"] == state


def test_a_rejection_fails_the_run_and_cancelling_withdraws_the_question(flows):
    flows.add("steps: {ask: {approve: owner}}")
    numbers = flows.start(), flows.start()
    requests = [flows.until(number, "ask", "asking")["request"] for number in numbers]
    ctl(flows.roots["owner"], f"reject {requests[0]} too dear")
    ctl(flows.roots["owner"], f"cancel {numbers[1]}")
    assert flows.ended(numbers[0])["reason"] == "ask: rejected by owner: too dear"
    assert flows.json("request", "list") == []


def test_a_webhook_is_signed_and_is_repeated_with_one_key(flows, receiver):
    flows.run("workflow", "secret", "set", "TOKEN", stdin="s3cret-value\n")
    receiver.answers += [
        (503, {"Retry-After": 3000}, b""),
        (500, {}, b""),
        (200, {}, b"thanks, s3cret-value"),
    ]
    flows.add(f"""
        steps:
          tell:
            webhook: {receiver.url}/hook?for=$INPUT_WHO
            method: put
            secrets: [TOKEN]
            headers: {{Authorization: Bearer $TOKEN, X-Who: $INPUT_WHO}}
            body: {{who: $INPUT_WHO, list: [a]}}
    """)
    who = 'é"&\r\nX-Other: 1'
    number = flows.start(f"who={who}")
    step = soon(lambda: (own := flows.show(number)["steps"]["tell"])["due"] and own, 20)
    assert (step["error"], len(receiver.requests)) == ("the webhook answered with status 503.", 1)
    flows.pass_time("1 hour")
    run = flows.ended(number)
    assert (run["state"], run["steps"]["tell"]["output"]) == ("succeeded", "thanks, ***")
    assert len({request.headers["Idempotency-Key"] for request in receiver.requests}) == 1
    method, path, headers, body, _ = receiver.requests[2]
    assert (method, path) == ("PUT", "/hook?for=%C3%A9%22%26%0D%0AX-Other%3A%201")
    assert (headers["Authorization"], headers["X-Other"]) == ("Bearer s3cret-value", None)
    assert json.loads(body) == {"who": who, "list": ["a"]}
    key = base64.b64decode(flows.call("workflow", "signing-key").removeprefix("whsec_"))
    signed = f"{headers['Webhook-Id']}.{headers['Webhook-Timestamp']}.".encode() + body
    assert (
        headers["Webhook-Signature"] == f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}"
    )


def test_a_webhook_goes_only_to_listed_hosts_and_its_headers_only_to_the_first(flows, receiver):
    with closing(Receiver()) as other:
        receiver.answers += [(307, {"Location": other.url}, b"")] * 2
        run = flows.run_steps(f"""
            straight: {{webhook: '{other.url}'}}
            round: {{webhook: '{receiver.url}', headers: {{X-Key: mine}}}}
        """)
        assert [f"{other.host} is not a listed host" in step["error"] for step in run["steps"].values()] == [
            True
        ] * 2
        assert other.requests == []
        assert "line 4: 127.0.0.1" in flows.run("workflow", "check", f"{flows.here}/flow", check=False).stdout
        flows.call("workflow", "host", "add", other.host)
        flows.call("workflow", "retry", run["id"], "--wait")
        assert [request.headers["X-Key"] for request in other.requests] == [None, None]
        flows.call("workflow", "host", "remove", other.host)


def test_a_webhook_that_is_refused_is_not_repeated(flows, receiver):
    receiver.answers.append((404, {}, b""))
    assert flows.run_steps(f"tell: {{webhook: '{receiver.url}'}}")["state"] == "failed"
    assert len(receiver.requests) == 1


def test_unquoted_numbers_and_truths_keep_their_types(flows, receiver):
    flows.write({"a.json": "{}"})
    values = "{count: 3, price: 1.10, ok: true, zip: 01, word: 'true', given: $INPUT_N, list: [-2, false]}"
    run = flows.run_steps(
        f"""
        json: {{update: '@/a.json', fields: {values}}}
        page: {{write: '@/a.md', fields: {values}}}
        tell: {{webhook: '{receiver.url}', body: {values}}}
        """,
        "n=5",
    )
    assert (run["state"], run["reason"]) == ("succeeded", None)
    sent = '{"count":3,"price":1.10,"ok":true,"zip":"01","word":"true","given":"5","list":[-2,false]}'
    assert receiver.requests[0].body.decode() == "".join((flows.owner / "a.json").read_text().split()) == sent
    assert (flows.owner / "a.md").read_text() == record(
        count=3, price="1.10", ok="true", zip='"01"', word='"true"', given='"5"', list="[-2, false]"
    )


def test_only_a_step_that_wrote_names_a_commit(flows):
    steps = flows.run_steps("look: {run: ls @.}\nnote: {write: '@/a', text: a}")["steps"]
    (saved,) = flows.json("log", f"{flows.here}/a")
    assert [(step["state"], step["commit"]) for step in steps.values()] == [
        ("done", None),
        ("done", saved["commit"]),
    ]


def test_a_command_runs_at_the_usual_priority(flows):
    assert flows.run_steps("look: {run: nice}")["steps"]["look"]["output"].strip() == str(os.nice(0))
