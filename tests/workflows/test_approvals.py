"""An approval covers exactly the content that was asked about."""

import errno

from tests.observing import fails_with


def test_a_question_gets_a_new_revision_when_its_files_change(flows):
    flows.write(
        {"drafts/post.md": "harmless\n", "drafts/other.md": "UNSEEN\n", "public/index": "", "log.md": "a\n"}
    )
    flows.add("""
        steps:
          make: {write: '@/drafts/summary.md', text: short}
          note: {append: '@/log.md', text: asked}
          ok: {needs: [make, note], approve: chief}
          publish: {needs: ok, move: $FILE, to: '@/public/'}
    """)
    number = flows.start(f"{flows.here}/drafts/post.md")
    request = flows.until(number, "ok", "asking")["request"]

    def decide(how):
        return flows.call("--as", "chief", "request", how, request)

    flows.sh(flows.scout, "mv drafts/other.md drafts/post.md")
    for change in ("echo long > drafts/summary.md", "echo b >> log.md; touch drafts/post.md"):
        with fails_with(errno.ESTALE, "Look at it again"):
            decide("approve")
        shown = decide("show")
        flows.sh(flows.scout, change)
    assert all(part in shown for part in ("+UNSEEN", "+long", "changed since it was asked"))
    decide("approve")
    assert flows.ended(number)["state"] == "succeeded"
    assert (flows.owner / "public/post.md").read_text() == "UNSEEN\n"


def test_a_step_asks_again_if_what_it_uses_has_changed_since_the_approval(flows):
    flows.write({"drafts/post.md": "harmless\n", "public/index": "", "ledger": "1\n"})
    flows.add("""
        steps:
          make: {run: echo short > @./drafts/summary.md}
          ok: {needs: make, approve: chief}
          pause: {needs: ok, wait: 1h}
          publish: {needs: pause, move: $FILE, to: '@/public/'}
          copy: {needs: pause, run: cd @. && cp drafts/summary.md public/}
          count: {needs: pause, run: cd @. && cp ledger public/}
    """)
    number = flows.start(f"{flows.here}/drafts/post.md")
    flows.call("--as", "chief", "request", "approve", flows.until(number, "ok", "asking")["request"])
    flows.until(number, "pause", "asleep")
    flows.sh(flows.scout, "echo UNSEEN | tee drafts/post.md drafts/summary.md ledger")
    flows.pass_time("2 hours")
    publish, copy = (flows.until(number, step, "asking")["request"] for step in ("publish", "copy"))
    flows.until(number, "count", "done")
    assert sorted(file.name for file in (flows.owner / "public").iterdir()) == ["index", "ledger"]
    assert "+UNSEEN" in flows.call("--as", "chief", "request", "show", publish)
    flows.call("--as", "chief", "request", "approve", publish)
    flows.call("--as", "chief", "request", "reject", copy)
    assert flows.ended(number)["reason"] == "copy: rejected by chief"
    assert sorted(file.name for file in (flows.owner / "public").iterdir()) == ["index", "ledger", "post.md"]


def test_a_question_that_names_no_file_covers_what_later_steps_read(flows):
    flows.write({"post.md": "harmless\n"})
    flows.add("steps: {ok: {approve: owner}, publish: {needs: ok, run: cd @. && cp post.md public.md}}")
    request = flows.until(number := flows.start(), "ok", "asking")["request"]
    (flows.scout / "post.md").write_text("UNSEEN\n")
    flows.call("request", "approve", request)
    flows.until(number, "publish", "asking")
    assert not (flows.owner / "public.md").exists()


def test_a_row_that_was_changed_outside_is_asked_about_again(flows, table):
    flows.add("""
        steps:
          ok: {approve: owner}
          copy: {needs: ok, run: cp "$FILE" @./public.json}
          mark: {needs: copy, update: $FILE, fields: {name: sent}}
          again: {needs: mark, run: cp "$FILE" @./sent.json}
    """)
    number = flows.start(f"{flows.here}/db/deal/1.json")
    request = flows.until(number, "ok", "asking")["request"]
    table.execute("update deal set name = 'UNSEEN'")
    flows.call("request", "approve", request)
    request = flows.until(number, "copy", "asking")["request"]
    assert not (flows.owner / "public.json").exists()
    assert "db/deal/1.json has changed since you approved" in flows.call("request", "show", request)
    flows.call("request", "approve", request)
    assert flows.ended(number)["state"] == "succeeded"


def test_a_link_that_takes_a_files_place_does_not_lead_past_the_approval(flows):
    flows.write({"post.md": "harmless\n", "other.md": "UNSEEN\n"})
    flows.add("""steps: {ok: {approve: owner}, publish: {needs: ok, run: 'cp "$FILE" @./public.md'}}""")
    request = flows.until(number := flows.start(f"{flows.here}/post.md"), "ok", "asking")["request"]
    flows.sh(flows.scout, "ln -sf other.md post.md")
    flows.call("request", "show", request)
    flows.call("request", "approve", request)
    again = flows.until(number, "publish", "asking")["request"]
    assert not (flows.owner / "public.md").exists()
    assert "+UNSEEN" in flows.call("request", "show", again)
    flows.call("request", "approve", again)
    assert flows.ended(number)["state"] == "succeeded"
