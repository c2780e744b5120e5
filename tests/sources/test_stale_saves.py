"""A save from an older copy never takes back another agent's edit to an object or a row."""

import json
import shlex
from contextlib import closing
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

from backends import CairnError
from backends.postgres.driver.connection import connect
from tests.observing import give_view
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
# Each reads all of $F, and nothing tells whether it shows any of it.
UNSURE = [
    "dash -c 'cat $F > $T; true'",
    "{ cat $F; } > $T",
    "awk 'END {}' $F",
    "read -r line < $F",
    "cat $F > /dev/null",
]


@pytest.fixture
def bucket(site, here):
    with closing(MemoryS3()) as server:
        server.objects |= {f"{number}.md": b"one\n" for number in range(1, 13)}
        site.call("source", "add", f"{here}/media", f"s3://memory?endpoint={server.endpoint}", "--writable")
        yield server.objects
        site.call("source", "remove", f"{here}/media")


def bash(script, file, check=True):
    with NamedTemporaryFile() as local:
        command = f'timeout 20 bash {"-ec" if check else "-c"} "$SCRIPT"'
        return shell(command, SCRIPT=script, F=file, D=file.parent, T=local.name, check=check)


def is_refused(script, file):
    """And kept, if so."""
    done, kept = bash(script, file, check=False), file.with_name(f"{file.name}.rejected")
    if done.returncode:
        assert "Stale file handle" in done.stderr
        assert kept.read_text()
        kept.unlink()
    return bool(done.returncode)


def forced(script, file):
    root = next(folder for folder in file.parents if (folder / ".vfs").exists())
    return f"echo force /{file.relative_to(root)} > {root}/.vfs/ctl; {script}"


def bases(site, here):
    with connect(site.embedded.url) as connection:
        count = "select count(distinct path) from cairnfs.{} where position(%s in path) = 1"
        return [
            connection.execute(count.format(table), [f"{here}/".encode()]).fetchone()[0]
            for table in ("source_base", "source_version")
        ]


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


def test_no_read_lets_an_older_copy_take_back_a_change_to_a_table(app, planner, tmp_path):
    app.show(BOATS, "--writable", "--allow-delete")
    table, copy = planner / "db/boat.csv", tmp_path / "copy"
    changes = [
        ("insert into boat values (13)", "wc -l $F"),
        ("update boat set crew = 9 where id = 1", "cat $F"),
        ("delete from boat where id = 2", "grep -r Tern $D --include='boat.*'"),
    ]
    for number, (change, look) in enumerate(changes):
        edit = f"sed -E 's/^1,[^,]*/1,Skua {number}/' $F > {copy}"
        bash(edit, table)
        app.sql(change)
        before = app.copy("boat")
        assert is_refused(f"{look}; cp {copy} $F", table), change
        assert app.copy("boat") == before
        bash(f"cp $F {copy}.2; {edit.replace('$F', f'{copy}.2')}.3; cp {copy}.3 $F", table)
        assert app.sql("select name from boat where id = 1") == [(f"Skua {number}",)]
    app.sql("insert into boat values (14)")
    assert "Stale" in bash(f"dash -c 'cat {copy}.3 > $F'", table, check=False).stderr
    soon((planner / "db/boat.csv.rejected").exists)
    (planner / "db/boat.csv.rejected").unlink()
    bash(forced(f"cp {copy}.3 $F", table), table)
    assert app.sql("select max(id) from boat") == [(13,)]


def test_another_agents_older_export_takes_nothing_back(app, planner, executor, tmp_path):
    app.show(BOATS, "--writable", "--allow-delete")
    table, copy = executor / "db/boat.csv", tmp_path / "copy"
    bash(f"sed s/^3,Tern/3,Skua/ $F > {copy}", planner / "db/boat.csv")
    app.sql("update boat set crew = 9 where id = 1; insert into boat values (13)")
    before = app.copy("boat")
    for look in ("true", "wc -l $F"):
        assert is_refused(f"{look}; cp {copy} $F", table), look
    assert app.copy("boat") == before
    # It may set a value back from its own read.
    bash("sed -i s/^1,Tern,9/1,Tern,3/ $F", table)
    assert app.sql("select crew from boat where id = 1") == [(3,)]


def test_an_upsert_of_another_agents_older_export_takes_nothing_back(app, planner, executor, tmp_path):
    app.show(BOATS, "--writable")
    upsert, copy = f"cat $T >> '{executor}/db/boat.csv?upsert=id'", tmp_path / "copy"
    bash(f"cat $F > {copy}", planner / "db/boat.csv")
    app.sql("update boat set crew = 9 where id = 1; insert into boat values (13), (14)")
    before = app.copy("boat")
    for edit in ("cat", "sed s/^3,Tern/3,Skua/", "cut -d, -f1-3"):
        assert is_refused(f"{edit} {copy} > $T; {upsert}", executor / "db/boat.csv"), edit
    assert app.copy("boat") == before
    # One row is no copy of the export, though it leaves the table much like it.
    bash(f"head -2 {copy} > $T; {upsert}", executor / "db/boat.csv")
    assert app.sql("select crew from boat where id = 1") == [(3,)]


def test_a_replacement_that_is_no_export_goes_through(app, planner, executor):
    app.show(BOATS, "--writable", "--allow-delete")
    (planner / "db/boat.csv").read_text()
    app.sql("insert into boat values (13)")
    for first, rest in (("Auk,1", "Auk,1"), ("Tern,3", "Tern,3"), ("Auk,1", "Tern,3"), ("Tern,3", "Tern,3")):
        bash(
            f"{{ echo 1,{first},7.50; seq -f %g,{rest},7.50 2 12; }} > $T; cat $T > $F",
            executor / "db/boat.csv",
        )
        assert app.sql("select name || ',' || crew from boat where id in (1, 13)") == [(first,)]
        (planner / "db/boat.csv").read_text()


def test_no_refusal_tells_what_another_agent_was_shown(site, here, app, planner, guest):
    app.show(BOATS, "--writable", "--allow-delete")
    copy = (planner / "db/boat.csv").read_text()
    app.sql("update boat set crew = 9 where id = 1")
    app.sql("do $$ begin create role sailor; exception when duplicate_object then end $$")
    app.sql("grant all on boat to sailor")
    site.call("source", "set", app.path, "--role", "sailor")
    give_view(site, here, "write:/")
    (guest / "db/boat.csv").write_text(copy)
    assert app.copy("boat").decode() == copy


def test_no_number_of_reads_pushes_out_a_copy(site, here, app, planner, tmp_path):
    app.show(BOATS, "--writable", "--allow-delete")
    table, row = planner / "db/boat.csv", planner / "db/boat/1.json"
    bash(f"cp $F {tmp_path}/table; jq '.name = \"Skua\"' $D/boat/1.json > {tmp_path}/row", table)
    for crew in range(10, 20):
        app.sql(f"update boat set crew = {crew} where id = 1")
        assert f"1,Tern,{crew}" in table.read_text()
        row.read_text()
    assert is_refused(f"cp {tmp_path}/table $F", table)
    assert is_refused(f"cat $F; cp {tmp_path}/row $F", row)
    mount = site.mount("planner", name="copier")
    assert is_refused(f"cp {tmp_path}/table $F", Path(f"{mount}{here}/db/boat.csv"))
    # This row has been read only in the table, and on the other mount.
    app.sql("update boat set crew = 9 where id = 2")
    older = json.dumps({"id": 2, "name": "Skua", "crew": 3, "length": 7.5})
    assert is_refused(f"echo '{older}' > $F", Path(f"{mount}{here}/db/boat/2.json"))
    site.call("unmount", mount)
    assert app.sql("select name, crew from boat where id = 1") == [("Tern", 19)]


@pytest.mark.parametrize("export", ["trip.csv", "trip.jsonl?id=eq.a,b"])
def test_a_row_that_was_read_in_its_table_takes_nothing_back(app, planner, export):
    old = {"at": "2024-03-14T10:00:00+00:00", "done": False, "note": "a, b", "tags": ["x", "y"], "cost": None}
    new = {"at": "now()", "done": "true", "note": "''", "tags": "'{}'", "cost": "5"}
    app.show(
        """create table trip (id text primary key, at timestamptz, done bool, note text, tags text[],
                              cost int);
        insert into trip values ('a,b', '2024-03-14 10:00Z', false, 'a, b', '{x,y}', null)""",
        "--writable",
    )
    (row,), text = (planner / "db/trip").iterdir(), shlex.quote(json.dumps({"id": "a,b"} | old))
    (planner / "db" / export).read_text()
    app.sql(f"update trip set {', '.join(f'{name} = {value}' for name, value in new.items())}")
    assert is_refused(f"grep -r nothing $D; echo {text} > $F", row)
    assert "older value of at, done, note, tags, cost" in (planner.parent / ".vfs/errors").read_text()
    assert not is_refused(f"cat $F; echo {text} > $F", row)
    assert app.sql("select note, cost from trip") == [("a, b", None)]


def test_a_replacement_that_deletes_much_must_be_forced(app, planner):
    app.show(BOATS, "--writable", "--allow-delete")
    table, cut = planner / "db/boat.csv", "(head -3 $F; exit 1) | cat > $F"
    assert bash(cut, table, check=False).returncode
    assert "delete 10 of the table's 12 rows" in (planner.parent / ".vfs/errors").read_text()
    (planner / "db/boat.csv.rejected").unlink()
    assert bash("sed -i 's/^[0-9]/10&/' $F", table, check=False).returncode
    assert "delete 12 of the table's 12 rows" in (planner.parent / ".vfs/errors").read_text()
    bash("rm $F.rejected; sed -i 9,13d $F", table)
    assert app.sql("select count(*) from boat") == [(7,)]
    bash(forced("sed -i '3,$d' $F", table), table)
    assert app.sql("select count(*) from boat") == [(1,)]


def test_an_unsure_read_lets_no_older_value_back_into_a_row(app, planner, tmp_path):
    app.show(BOATS, "--writable")
    mine, crew = planner / "db/boat/1.json", "select crew from boat where id = 1"
    copy = json.loads(bash("cat $F", mine).stdout) | {"name": "Skua"}
    app.sql("update boat set crew = 9")
    for look in (*UNSURE, "for n in {1..9}; do awk 'END {}' $F $D/1/*; done"):
        assert is_refused(f"{look}; echo '{json.dumps(copy)}' > $F", mine), look
    assert is_refused("echo 3 > $F", planner / "db/boat/1/crew")
    assert app.sql(crew) == [(9,)]
    for script in (
        f"jq .crew=3 $F > {tmp_path}/new; cp {tmp_path}/new $F",
        "cat $F; echo 3 > $D/1/crew",
        forced("echo 3 > $D/1/crew", planner / "db/boat/1/crew"),
        "flock $F bash -c 'echo $(($(jq .crew $F) - 6)) > $D/1/crew'",
    ):
        bash(script, mine)
        assert app.sql(crew) == [(3,)], script
        app.sql("update boat set crew = 9")


def test_an_unsure_read_lets_no_older_copy_replace_an_object(bucket, planner, executor):
    mine = planner / "media/1.md"
    bash("cat $F", mine)
    bash("echo two >> $F", executor / "media/1.md")
    assert is_refused("echo ONE > $F", mine)
    for look in UNSURE:
        assert is_refused(f"{look}; echo ONE | tee $F", mine), look
    assert is_refused("echo ONE > $F.tmp && mv $F.tmp $F || ! rm $F.tmp", mine)
    bash('text=$(tr n N < $F); echo "$text" > $F', mine)
    assert bucket["1.md"] == b"oNe\ntwo\n"
    bucket["1.md"] = b"from outside\n"
    assert is_refused("awk 'END {}' $F; printf 'oNe\\ntwo\\n' > $F", mine)
    bash(forced("echo mine > $F", mine), mine)
    assert bucket["1.md"] == b"mine\n"


def test_a_script_sets_back_what_it_has_just_read(app, bucket, planner, tmp_path):
    app.show(BOATS, "--writable")
    row = planner / "db/boat/1.json"
    bash("cat $F", row)
    for script in (
        """[ $(jq .crew $F) = 9 ] && echo '{"crew": 3}' > $F""",
        "grep -q 9 $D/1/crew && echo 3 > $D/1/crew",
        "read -r n < $D/1/crew; echo $((n - 6)) > $D/1/crew",
        'new=$(jq .crew=3 $F); echo "$new" > $F',
        f"jq .crew=3 $F > {tmp_path}/new; cat {tmp_path}/new > $F; true",
    ):
        app.sql("update boat set crew = 9")
        bash(script, row)
        assert app.sql("select crew from boat where id = 1") == [(3,)], script
    bash("cat $F", planner / "media/1.md")
    for script in ("grep -q two $F && echo one > $F", 'new=$(sed s/two/one/ $F); echo "$new" > $F'):
        bucket["1.md"] = b"two\n"
        bash(script, planner / "media/1.md")
        assert bucket["1.md"] == b"one\n", script


def test_a_binary_object_is_saved_from_the_copy_that_cp_made(bucket, planner, tmp_path):
    copy = tmp_path / "1.md"
    for number in range(2):
        bucket["1.md"] = b"\0%d" % number
        bash(f"cp $F {tmp_path}; printf x >> {copy}; cp {copy} $F", planner / "media/1.md")
        assert bucket["1.md"] == b"\0%dx" % number
    bucket["1.md"] = b"\0theirs"
    assert is_refused(f"cp $F {copy}.bak; cp {copy} $F", planner / "media/1.md")


@pytest.mark.parametrize("name", ["db/boat/1.json", "db/boat.csv", "media/1.md"])
def test_a_long_lived_process_sets_back_what_it_has_read_again(app, bucket, planner, name):
    app.show(BOATS, "--writable", "--allow-delete")
    file, kept = planner / name, planner / f"{name}.rejected"

    def finish():
        app.sql("update boat set name = 'Done' where id = 1")
        bucket["1.md"] = b"Done\n7.50\n"

    def reset(length="7.50"):
        file.write_text(file.read_text().replace("Done", "Tern").replace("7.50", length, 1))

    bucket["1.md"] = b"Tern\n7.50\n"
    file.read_text()
    for _ in range(2):
        finish()
        reset()
        assert "Done" not in file.read_text()
    # This may as well be an edit of its older copy, so it is told once.
    finish()
    with pytest.raises(OSError, match="Stale"):
        reset("8.25")
    soon(kept.exists)
    kept.unlink()
    reset("8.25")
    assert "Done" not in file.read_text()
    assert "8.25" in file.read_text()


@pytest.mark.parametrize("name", ["db/boat/1.json", "media/1.md"])
def test_an_older_copy_does_not_bring_back_what_another_deleted(app, bucket, planner, tmp_path, name):
    app.show(BOATS, "--writable", "--allow-delete")
    file, copy = planner / name, tmp_path / "copy"

    def delete():
        app.sql("delete from boat where id = 1")
        bucket.pop("1.md", None)

    bash(f"cp $F {copy}", file)
    delete()
    text = shlex.quote(copy.read_text().strip())
    for save in (f"cp {copy} $F", f"echo {text} > $F", f"cp {copy} $F.tmp; mv $F.tmp $F || ! rm $F.tmp"):
        assert is_refused(save, file), save
        assert not file.exists(), save
    bash(forced(f"cp {copy} $F", file), file)
    # What it has made itself, it may make again.
    for _ in range(2):
        delete()
        bash(f"echo {text} > $F; cat $F", file)
    bash(f"cp $F {copy}", file)
    delete()
    assert is_refused(f"cp {copy} $F", file)


def test_an_object_that_is_refused_at_write_is_kept_whole(bucket, planner, executor):
    mine = planner / "media/1.md"
    bash("echo two >> $F", executor / "media/1.md")
    assert bash("{ echo first; echo second; } > $F", mine, check=False).returncode
    kept = planner / "media/1.md.rejected"
    assert (kept.read_text(), bucket["1.md"]) == ("first\nsecond\n", b"one\ntwo\n")
    kept.unlink()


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


def test_what_an_agent_read_or_wrote_outlasts_its_mount(site, here, app, bucket, executor, tmp_path):
    app.show(BOATS, "--writable", "--allow-delete")

    def on_new_mount(script):
        mount = site.mount("planner", name="again")
        try:
            return shell(f"cd {mount}{here}; {script}", check=False).stdout
        finally:
            site.call("unmount", mount)

    on_new_mount(
        f"cp db/boat.csv db/boat/2.json {tmp_path}; cat media/1.md media/2.md db/boat/1.json;"
        "echo a > media/2.md; echo a > media/3.md"
    )
    bucket["1.md"] = b"from outside\n"
    bash("echo 9 > $F", executor / "db/boat/1/crew")
    app.sql("update boat set crew = 8 where id = 2")
    row = '{"id": 1, "name": "Skua", "crew": 3, "length": 7.5}'
    kept = on_new_mount(
        f"grep -r nothing .; echo '{row}' > db/boat/1.json; for n in 1 2 3; do echo b > media/$n.md; done;"
        f"wc db/boat.csv >&2; cp {tmp_path}/boat.csv db;"
        f"awk 'END {{}}' db/boat/2.json; cp {tmp_path}/2.json db/boat;"
        "cat media/*.rejected; rm media/*.rejected db/boat.csv.rejected db/boat/2.json.rejected"
    )
    assert (kept, bucket["1.md"], bucket["2.md"], bucket["3.md"]) == (
        "b\n",
        b"from outside\n",
        b"b\n",
        b"b\n",
    )
    assert app.sql("select name, crew, length::text from boat where id = 1") == [("Skua", 9, "7.50")]
    assert app.sql("select crew from boat where id = 2") == [(8,)]


def test_purge_and_gc_remove_bases(site, here, app, planner):
    app.show(BOATS, "--writable")
    bash("sed -i s/Tern/Skua/ $F; cat $D/2.json", planner / "db/boat/1.json")
    soon(lambda: bases(site, here) == [2, 2])
    site.call("purge", f"{here}/db/boat/1.json", "--yes")
    assert bases(site, here) == [1, 1]
    site.call("source", "remove", app.path)
    app.is_shown = False
    site.call("gc")
    assert bases(site, here) == [0, 0]


def test_materialize_takes_nothing_back_unless_it_is_forced(site, here, app, planner):
    app.show(BOATS, "--writable")
    bash(f"cat $F > {planner}/old.csv", planner / "db/boat.csv")
    (planner / "own.csv").write_text("id,name,crew\n2,Auk,5\n")
    app.sql("update boat set crew = 9 where id = 1")
    into = "--into", f"{here}/db/boat"
    for agent in ("owner", "planner"):
        with pytest.raises(CairnError, match=r"take back changes to a row.*--force"):
            site.call("--as", agent, "materialize", f"{here}/old.csv", *into)
    assert app.sql("select crew from boat where id = 1") == [(9,)]
    site.call("materialize", f"{here}/old.csv", *into, "--force")
    assert app.sql("select crew from boat where id = 1") == [(3,)]
    # A file that is no export sets its rows each time.
    for _ in range(2):
        app.sql("update boat set crew = 7 where id = 2")
        site.call("--as", "planner", "materialize", f"{here}/own.csv", *into)
        assert app.sql("select crew from boat where id = 2") == [(5,)]
