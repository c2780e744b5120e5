"""What `mountctl sync --once` does with changes on one side, and on both."""

import os
import random
import shutil

import pytest

from tests.site import shell
from tests.sync.conftest import put, texts

LINES = "one\ntwo\nthree\nfour\nfive\n"


def described(folder):
    return {
        path.relative_to(folder): path.readlink()
        if path.is_symlink()
        else (path.is_dir() or path.read_bytes(), bool(path.stat().st_mode & 0o100))
        for path in folder.rglob("*")
    }


def test_files_folders_links_and_modes_go_both_ways(sandbox):
    box = sandbox()
    for side, name in ((box.here, "ours"), (box.there, "theirs")):
        (side / name / "empty").mkdir(parents=True)
        (side / name / "odd \udcff?#%2F\n").write_bytes(b"\xef\xbb\xbfa\r\n\0")
        (side / name / "large").write_bytes(random.randbytes(5 << 20))
        (side / name / "run").write_text("")
        (side / name / "run").chmod(0o755)
        (side / name / "link").symlink_to("../nowhere")
    box.sync()
    assert described(box.here) == described(box.there)
    assert len(described(box.here)) == 12

    (box.here / "theirs/run").chmod(0o644)
    (box.there / "ours/run").chmod(0o644)
    for side, name in ((box.here, "theirs"), (box.there, "ours")):
        (side / name / "link").unlink()
        (side / name / "link").symlink_to("run")
        (side / name / "empty").rmdir()
        (side / name / "empty").write_text("now a file")
        (side / name / "large").unlink()
        put(side / name, large__inside="now a folder")
    box.sync()
    assert described(box.here) == described(box.there)
    assert not os.access(box.there / "theirs/run", os.X_OK)
    assert (box.here / "ours/link").readlink().name == "run"
    assert (box.here / "ours/large/inside").exists()
    assert (box.there / "theirs/empty").is_file()
    os.utime(box.here / "ours/run")
    assert box.sync() == []
    assert sorted(os.listdir(box.root)) == [".vfs", box.top]


def test_stale_saves_are_merged_against_what_the_folder_last_had(sandbox):
    box = sandbox(merged=LINES, clash=LINES, log="start\n", strict=LINES)
    box.served.call("on-conflict", f"/{box.top}/strict", "reject")
    theirs, ours = LINES.replace("one", "ONE"), LINES.replace("five", "FIVE")
    put(box.there, merged=theirs, clash=theirs, log="start\ntheirs\n", strict=theirs, new="theirs")
    put(box.here, merged=ours, clash=LINES.replace("one", "1"), log="start\nours\n", strict=ours, new="ours")
    assert "it has changed since you read it" in box.fail()
    landed = {
        "merged": "ONE\ntwo\nthree\nfour\nFIVE\n",
        "clash": LINES.replace("one", "1"),
        "log": "start\ntheirs\nours\n",
        "strict": theirs,
        "new": "theirs",
    }
    assert texts(box.there) == landed
    assert texts(box.here) == landed | {"strict.rejected": ours, "new.rejected": "ours"}
    conflicts = [one["path"] for one in box.served.json("conflicts") if one["agent"] == box.agent]
    assert conflicts == [f"/{box.top}/clash"]
    assert f"/{box.top}/clash" in (box.root / ".vfs/status").read_text().partition("in conflict")[2]
    assert box.sync() == []


def test_a_removal_never_takes_an_edit_with_it(sandbox):
    box = sandbox(a="1", b="1", c="1", d="1", ours__old="1", theirs__old="1")
    for remover, editor, gone, edited, folder in (
        (box.here, box.there, "a", "b", "ours"),
        (box.there, box.here, "c", "d", "theirs"),
    ):
        (remover / gone).unlink()
        (remover / edited).unlink()
        shutil.rmtree(remover / folder)
        put(editor, **{edited: "edited", f"{folder}__new": "new"})
    box.sync()
    wanted = {"b": "edited", "d": "edited", "ours__new": "new", "theirs__new": "new"}
    assert texts(box.here) == texts(box.there) == wanted


def test_a_rename_keeps_the_document_and_the_other_sides_edit(sandbox):
    box = sandbox(a="a", b="b", ours__x="x", theirs__y="y")
    inode = (box.there / "a").stat().st_ino
    (box.here / "ours").rename(box.here / "ours2")
    (box.here / "a").rename(box.here / "ours2/a2")
    put(box.there, a="a, edited", ours__x="x, edited")
    (box.there / "theirs").rename(box.there / "theirs2")
    (box.there / "b").rename(box.there / "theirs2/b2")
    put(box.here, b="b, edited", theirs__y="y, edited")
    box.sync()
    wanted = {f"{name}": f"{name.partition('__')[2][0]}, edited" for name in texts(box.there)}
    assert sorted(wanted) == ["ours2__a2", "ours2__x", "theirs2__b2", "theirs2__y"]
    assert texts(box.here) == texts(box.there) == wanted
    assert (box.there / "ours2/a2").stat().st_ino == inode


def test_the_view_holds_and_what_is_refused_is_kept(sandbox):
    box = sandbox(
        "read:@/specs",
        "hide:@/secret",
        "append:@/chat",
        specs__a="1",
        specs__b="1",
        specs__c="c",
        secret="s",
        chat="hi\n",
    )
    assert not (box.here / "secret").exists()
    put(box.here, specs__a="mine", specs__new="mine", secret="mine", chat="hi\nho\n")
    (box.here / "specs/.a.swp").touch()
    (box.here / "specs/b").unlink()
    (box.here / "specs/c").rename(box.here / "specs/d")
    (box.here / "huge").write_bytes(bytes(21 << 20))
    said = box.fail()
    (box.here / "huge").unlink()
    kept = {"specs__a": "1", "specs__b": "1", "specs__c": "c", "chat": "hi\nho\n"}
    assert texts(box.there) == kept | {"secret": "s"}
    ours = {"specs__a.rejected": "mine", "specs__new": "mine", "secret": "mine", "specs__d": "c"}
    assert texts(box.here) == kept | ours | {"specs__.a.swp": ""}
    for text in (said, (box.root / ".vfs/errors").read_text()):
        assert all(f"/{name}:" in text for name in ("specs/a", "specs/b", "specs/new", "secret", "huge"))
        assert ".swp" not in text

    box.served.call("agent", "set", box.agent, f"write:/{box.top}", f"hide:/{box.top}/chat", "hide:secret")
    (box.here / "secret").unlink()
    assert {("sent", "specs/new"), ("removed here", "chat")} < set(box.sync())


def test_a_lock_or_a_pause_only_delays_an_edit(sandbox):
    box = sandbox(a="1")
    put(box.here, a="2")
    for hold, release in ((["lock"], ["unlock"]), (["agent", "pause"], ["agent", "resume"])):
        box.served.call(*hold, what := box.agent if "agent" in hold else f"/{box.top}/a")
        assert "not in step yet" in box.fail()
        assert (texts(box.here), texts(box.there)) == ({"a": "2"}, {"a": "1"})
        box.served.call(*release, what)
    assert box.sync() == [("sent", "a")]


def test_a_quota_only_delays_an_edit(sandbox):
    box = sandbox(a="1")
    box.served.call("agent", "quota", box.agent, "--bytes", "1K")
    put(box.here, **(large := {"a": "a" * 2000, "b": "b" * 2000}))
    assert box.fail().count("not in step yet") == 2
    assert (texts(box.here), texts(box.there)) == (large, {"a": "1"})
    assert ".rejected" not in (box.root / ".vfs/status").read_text()
    box.served.call("agent", "quota", box.agent, "--bytes", "none")
    box.sync()
    assert texts(box.there) == large


def test_local_paths_stay_on_their_own_side(sandbox):
    box = sandbox("local:node_modules", r"local:\[é]", node_modules__theirs="1", build__out="1")
    put(box.here, node_modules__ours="1", **{"[é]": "1"})
    assert box.sync() == []
    box.served.call("group", "set", "building", "local:build/", "local:node_modules", r"local:\[é]")
    box.served.call("agent", "set", box.agent, f"write:/{box.top}", "group:building")
    put(box.here, build__out="2")
    assert box.sync() == []
    assert texts(box.here) == {"node_modules__ours": "1", "build__out": "2", "[é]": "1"}
    assert texts(box.there) == {"node_modules__theirs": "1", "build__out": "1"}


def test_proposals_stay_in_the_folder_until_they_are_decided(sandbox):
    box = sandbox("propose:@", a="1")
    for text, verdict, after in (("2", "approve", "2"), ("3", "reject", "2")):
        put(box.here, a=text)
        assert "proposed in request" in box.run().stdout
        assert box.sync() == []
        assert (box.here / "a").read_text() == text != (box.there / "a").read_text()
        (request,) = (one for one in box.served.json("request", "list") if one["state"] == "open")
        box.served.call("request", verdict, request["id"], *["-m", "No."] * (verdict == "reject"))
        box.sync()
        assert texts(box.here) == texts(box.there) == {"a": after}


def test_rules_are_the_servers(sandbox):
    schema = "fields:\n  name: {type: text, required: true}\n  boss: {type: relation, to: %s}\n"
    box = sandbox()
    put(box.there, **{"people__BASE.yaml": schema % f"/{box.top}/people"})
    box.sync()
    put(
        box.here / "people",
        **{"ada.md": "---\nname: Ada\nboss: zed\n---\n", "zed.md": "---\nname: Zed\n---\n"},
    )
    assert box.sync() == [("sent", "people/zed.md"), ("sent", "people/ada.md")]
    put(box.here / "people", **{"zed.md": "No name."})
    assert "name" in box.fail()
    assert (box.here / "people/zed.md.rejected").read_text() == "No name."
    assert "Zed" in (box.here / "people/zed.md").read_text()


def test_sources_and_pipes_are_left_alone(sandbox):
    box = sandbox()
    database = box.served.site.json("status")["database"]
    box.served.call("source", "add", f"/{box.top}/answer.csv", database, "--query", "select 42")
    os.mkfifo(box.here / "pipe")
    assert box.sync() == []
    assert os.listdir(box.here) == ["pipe"]
    box.served.call("source", "remove", f"/{box.top}/answer.csv")


@pytest.mark.parametrize(
    ("saved", "count"),
    [("uno\ntwo\nthree\n", 1), ("one\ntwo\n3\n", 1), ("uno\ntwo\nTHREE\n", 0)],
    ids=["takes it back", "changes the same line", "has the edit"],
)
def test_a_fetch_between_a_read_and_its_save_hides_nothing(sandbox, saved, count):
    box = sandbox(a="one\ntwo\nthree\n")
    put(box.there, a="one\ntwo\nTHREE\n")
    box.sync()
    put(box.here, a=saved)
    box.sync()
    conflicts = [one for one in box.served.json("conflicts") if one["agent"] == box.agent]
    assert (texts(box.there), len(conflicts)) == ({"a": saved}, count)


def test_lines_added_to_a_format_with_keys_are_merged_and_not_appended(sandbox):
    box = sandbox(**{"trip.yaml": "port: Kiel\ncrew: 4\n"})
    put(box.there, **{"trip.yaml": "days: 5\nport: Kiel\ncrew: 4\nboat: Tern\n"})
    put(box.here, **{"trip.yaml": "port: Kiel\ncrew: 4\ndays: 3\n"})
    box.sync()
    assert texts(box.here) == texts(box.there)
    assert sorted(texts(box.there)["trip.yaml"].splitlines()) == [
        "boat: Tern",
        "crew: 4",
        "days: 3",
        "port: Kiel",
    ]
    assert [one["reason"] for one in box.served.json("conflicts") if one["agent"] == box.agent] == [
        "both changed key days; the other changes of both were kept"
    ]


@pytest.mark.parametrize(
    ("rules", "work"),
    [
        ((), "mv p q"),
        ((), "mv p p.bak"),
        ((), "mv p q; mkdir p"),
        ((), "mv p q; sed -i s/^/edited/ q/open q/s/key"),
        ((), "mv p x; mv other p; mv x other"),
        ((), "mv lone moved; echo more >> moved"),
        ((), "mv lone moved; sed -i 's/^/edited /' moved"),
        ((), "mv lone moved; echo more >> moved; echo new > lone"),
        ((), "mv lone p/open; sed -i 's/^/edited /' p/open; echo open > lone; echo open > new"),
        (("read:@/p",), "mv p q"),
        (("propose:@",), "mv p q; sed -i s/^/edited/ q/open q/s/key"),
    ],
)
def test_hide_rules_follow_a_move_however_it_is_sent(served, sandbox, rules, work):
    one = sandbox(*rules, p__open="open", p__s__key="SECRET", other__s__key="plain", lone="SECRET")
    narrow = served.agent(f"read:/{one.top}", f"hide:/{one.top}/p/s", f"hide:/{one.top}/lone")
    shell(f"cd $D; {work}", D=one.here)
    one.run()
    for request in served.json("request", "list", f"/{one.top}"):
        served.call("request", "approve", request["id"])
    assert {name for name, text in texts(one.there).items() if "SECRET" in text} - {"p__s__key", "lone"}
    seen = served.call("--as", narrow, "diff", "0", "now", f"/{one.top}")
    assert ("open" in seen, "SECRET" in seen) == (True, False)
    served.call("agent", "remove", narrow)


@pytest.mark.parametrize(
    "work", ["sed -i s/=/=0/ b.env", "echo DATABASE= > a.env"], ids=["twin", "successor"]
)
def test_a_file_with_the_same_words_does_not_take_a_renamed_ones_hide_rule(served, sandbox, work):
    one = sandbox(**{"a.env": "DATABASE=4711", "b.env": "DATABASE=1"})
    narrow = served.agent(f"read:/{one.top}", f"hide:/{one.top}/a.env")
    # Held open, so that no other file gets its inode.
    shell(f"cd $D; exec 3< a.env; mv a.env z.env; sed -i s/=/=0/ z.env; {work}", D=one.here)
    one.run()
    seen = served.call("--as", narrow, "diff", "0", "now", f"/{one.top}")
    assert ("b.env" in seen, "4711" in seen) == (True, False)
    served.call("agent", "remove", narrow)


def test_an_editors_save_is_no_move(served, sandbox):
    one = sandbox(lone="SECRET")
    narrow = served.agent(f"read:/{one.top}", f"hide:/{one.top}/lone")
    shell("cd $D; mv lone lone~; echo other > lone; echo open > new", D=one.here)
    one.sync()
    shell("cd $D; sed -i 's/^/an /' lone; rm lone~; echo 1 > newer; echo 2 > newest", D=one.here)
    one.sync()
    assert served.call("agent", "show", narrow).count("hide:") == 1
    served.call("agent", "remove", narrow)


def test_a_proposed_move_over_a_folder_that_others_see_waits(served, sandbox):
    one = sandbox("propose:@", p__s__key="SECRET", other__s__key="plain")
    narrow = served.agent(f"read:/{one.top}", f"hide:/{one.top}/p/s")
    shell("cd $D; rm -r other; mv p other", D=one.here)
    assert "Move it to a new name" in one.fail()
    assert served.json("request", "list", f"/{one.top}") == []
    assert texts(one.here) == {"other__s__key": "SECRET"}
    served.call("agent", "remove", narrow)
