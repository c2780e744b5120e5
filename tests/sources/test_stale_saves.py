"""A save from an older copy never takes back another agent's edit to an object or a row."""

import json
from contextlib import closing

import pytest

from backends.postgres.connection import connect
from tests.services.memory_s3 import MemoryS3
from tests.site import shell, soon

BOATS = """create table boat (id int primary key, name text, crew int, length numeric);
insert into boat select id, 'Tern', 3, 7.50 from generate_series(1, 12) id"""
# Each goes over the file $F in the folder $D, and shows the agent nothing that it would save from.
LOOKS = [
    "grep -r nothing $D",
    "wc $F; md5sum $F; head -c1 $F; wc -l < $F; grep -c e $F; head -1 $F",
    "cat $D/*",
    "find $D -type f -exec cat {} +",
    "tar cf - $D | wc -c",
    "python3 -c 'import sys; [open(name).read() for name in sys.argv[1:]]' $D/*",
    "python3 -c 'import sys; open(sys.argv[1]).close(); open(sys.argv[1], \"r+\").close()' $F",
]


@pytest.fixture
def bucket(site, here):
    with closing(MemoryS3()) as server:
        server.objects |= {f"{number}.md": b"one\n" for number in range(1, 13)}
        site.call("source", "add", f"{here}/media", f"s3://memory?endpoint={server.endpoint}", "--writable")
        yield server.objects
        site.call("source", "remove", f"{here}/media")


def bash(script, file, check=True):
    return shell('timeout 20 bash -c "$SCRIPT"', SCRIPT=script, F=file, D=file.parent, check=check)


def is_refused(script, file):
    """And kept, if so."""
    done, kept = bash(script, file, check=False), file.with_name(f"{file.name}.rejected")
    if done.returncode:
        assert "Stale file handle" in done.stderr
        assert kept.read_text()
        kept.unlink()
    return bool(done.returncode)


def bases(site, here):
    with connect(site.embedded.url) as connection:
        count = "select count(*) from cairnfs.source_base where position(%s in path) = 1"
        return connection.execute(count, [f"{here}/".encode()]).fetchone()[0]


@pytest.mark.parametrize("save", ["echo ONE | tee $F", "echo ONE > $F.tmp && mv $F.tmp $F || ! rm $F.tmp"])
def test_no_look_lets_an_older_copy_replace_an_object(bucket, planner, executor, save):
    mine = planner / "media/1.md"
    bash("cat $F", mine)
    bash("echo two >> $F", executor / "media/1.md")
    for look in LOOKS:
        bash(look, mine, check=False)
        assert is_refused(save, mine), look
    assert bucket["1.md"] == b"one\ntwo\n"
    assert not is_refused(f"cat $F; {save}", mine)
    assert bucket["1.md"] == b"ONE\n"


def test_no_look_lets_an_older_copy_put_back_a_column(app, planner, executor):
    app.show(BOATS, "--writable")
    mine = planner / "db/boat/1.json"
    copy = json.loads(bash("cat $F", mine).stdout)
    bash("echo 9 > $F", executor / "db/boat/1/crew")
    for look in LOOKS:
        bash(look, mine, check=False)
        mine.write_text(json.dumps(copy | {"name": look}))
        assert app.sql("select name, crew from boat where id = 1") == [(look, 9)]


def test_a_glance_does_not_let_an_older_copy_replace_a_table(app, planner, tmp_path):
    app.show(BOATS, "--writable", "--allow-delete")
    table = planner / "db/boat.csv"
    bash(f"sed s/Tern/Skua/ $F > {tmp_path}/copy", table)
    app.sql("insert into boat values (13)")
    assert is_refused(f"wc -l $F; cp {tmp_path}/copy $F", table)
    assert app.sql("select count(*) from boat") == [(13,)]


def test_a_process_or_pipeline_saves_from_its_own_read(bucket, planner, executor):
    mine = planner / "media/1.md"
    bash("cat $F", mine)
    for script in ("find $F -exec sed -i s/b/B/ {} +", "tr b B < $F > $F.tmp; mv $F.tmp $F") * 2:
        bash("echo b >> $F", executor / "media/1.md")
        bash(script, mine)
    assert bucket["1.md"] == b"one\nB\nB\nB\nB\n"


def test_an_object_that_another_agent_wrote_must_be_read_first(bucket, planner, executor):
    mine, save = planner / "media/new.md", "echo mine | tee $F"
    bash("echo theirs > $F", executor / "media/new.md")
    for before in ("true", "grep -r nothing $D", "echo more >> $F"):
        assert is_refused(f"{before}; {save}", mine), before
    assert bucket["new.md"] == b"theirs\nmore\n"
    assert not is_refused(f"cat $F; {save}", mine)


def test_an_agent_replaces_its_own_objects_and_those_from_outside_unread(bucket, planner, executor):
    mine = planner / "media/1.md"
    bash("cp $D/2.md $F && echo a | tee $F && echo b >> $F && echo c | tee $F", mine)
    assert bucket["1.md"] == b"c\n"
    bucket["1.md"] = b"from outside\n"
    assert is_refused("echo d | tee $F", mine)


def test_what_an_agent_read_or_wrote_outlasts_its_mount(site, here, app, bucket, executor):
    app.show(BOATS, "--writable")

    def on_new_mount(script):
        mount = site.mount("planner", name="again")
        try:
            return shell(f"cd {mount}{here}; {script}", check=False).stdout
        finally:
            site.call("unmount", mount)

    on_new_mount("cat media/1.md media/2.md db/boat/1.json; echo a > media/2.md; echo a > media/3.md")
    bucket["1.md"] = b"from outside\n"
    bash("echo 9 > $F", executor / "db/boat/1/crew")
    row = '{"id": 1, "name": "Skua", "crew": 3, "length": 7.5}'
    kept = on_new_mount(
        f"grep -r nothing .; echo '{row}' > db/boat/1.json; for n in 1 2 3; do echo b > media/$n.md; done;"
        "cat media/*.rejected; rm media/*.rejected"
    )
    assert (kept, bucket["1.md"], bucket["2.md"], bucket["3.md"]) == (
        "b\n",
        b"from outside\n",
        b"b\n",
        b"b\n",
    )
    assert app.sql("select name, crew, length::text from boat where id = 1") == [("Skua", 9, "7.50")]


def test_purge_and_gc_remove_bases(site, here, app, planner):
    app.show(BOATS, "--writable")
    bash("sed -i s/Tern/Skua/ $F; cat $D/2.json", planner / "db/boat/1.json")
    soon(lambda: bases(site, here) == 2)
    site.call("purge", f"{here}/db/boat/1.json", "--yes")
    assert bases(site, here) == 1
    site.call("source", "remove", app.path)
    app.is_shown = False
    site.call("gc")
    assert bases(site, here) == 0


def test_undo_of_an_overwrite_does_not_advise_restore(site, here, bucket, planner):
    bash("echo two | tee $F", planner / "media/1.md")
    said = site.run("undo", f"{here}/media", "--agent", "planner", "--since", "1h", check=False).stderr
    assert "the bucket's versions" in said
    assert "restore" not in said
