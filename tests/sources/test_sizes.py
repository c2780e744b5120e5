"""Tables, queries and reports have true sizes and times, so tools that trust those get every byte."""

import errno
import fcntl
import mmap
import os
import shlex
import shutil
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import psycopg
import pytest

import cairnfs
from backends import CairnError
from tests.observing import append, fails_with, give_view
from tests.site import shell, soon
from vfs.core.fs import generated_files

SHOP = """create table t (id int primary key, price int, note text);
insert into t select n, 10, repeat('x', {width}) from generate_series(1, {rows}) n"""
COPIERS = """set -e -o pipefail; cd $T
tar -C $D -cf - t.csv | tar -xOf - > by-tar
rsync $D/t.csv by-rsync
cp $D/t.csv by-cp
cat $D/t.csv > by-cat
zip -qj t.zip $D/t.csv; unzip -p t.zip > by-zip
{ head -n -1 $D/t.csv; tail -n 1 $D/t.csv; } > by-head-and-tail
$PYTHON -S -c 'import shutil, sys; shutil.copy(sys.argv[1], "by-shutil")' $D/t.csv
node -e 'fs.copyFileSync(process.argv[1], "by-copyFileSync")
fs.writeFileSync("by-readFileSync", fs.readFileSync(process.argv[1]))' $D/t.csv
git init -q repo; git --git-dir repo/.git --work-tree $D add t.csv; git -C repo show :t.csv > by-git"""


def sent(path, target):
    """With no stat first."""
    source, copy = os.open(path, os.O_RDONLY), os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    while os.sendfile(copy, source, None, 1 << 30):
        pass
    os.close(source)
    os.close(copy)
    return target.read_bytes()


def test_every_tool_copies_all_of_a_table(app, planner, tmp_path):
    app.show(SHOP.format(width=1000, rows=1100))
    table, whole = planner / "db/t.csv", app.copy("t")
    shell(COPIERS, D=table.parent, T=tmp_path, PYTHON=sys.executable)
    copies = {copy.name: copy.read_bytes() == whole for copy in tmp_path.glob("by-*")}
    assert (len(copies), all(copies.values())) == (10, True), copies
    assert sent(table, tmp_path / "sent") == whole
    with table.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        app.sql("delete from t where id > 5")
        assert table.read_bytes() == app.copy("t")
        assert (mapped[:], os.fstat(file.fileno()).st_size) == (whole, len(whole))
        assert os.path.samestat(os.fstat(file.fileno()), table.stat())


def test_each_generated_file_has_the_size_of_its_readers_view(site, here, app, planner, guest, tmp_path):
    app.show(SHOP.format(width=3, rows=9))
    site.call("source", "add", f"{here}/dear.csv", app.path, "--query", "select * from t")
    (tmp_path / "people").mkdir()
    (tmp_path / "people/BASE.yaml").write_text("fields: {name: text}\n")
    site.call("import", tmp_path / "people", f"{here}/people")
    (planner / "people/ada.md").write_text("---\nname: Ada\n---\n")
    give_view(site, here, "read:/", "hide:/db/t/1.json", "hide:/db/t/*/note")
    names = [f"db/t.{form}" for form in ("csv", "jsonl", "json", "md", "excel.csv", "csv?id=gt.5")]
    names += ["db/.schema/t.sql", "dear.csv", "dear.csv?limit=1", "people.csv", "people.json?select=name"]
    names += [f"../.vfs/{name}" for name in ("status", "log", "agents", f"history{here}/people/ada.md")]
    for path in (*(planner / name for name in names), guest / "db/t.csv", guest / "../WORKSPACE.md"):
        assert 0 < path.stat().st_size == len(sent(path, tmp_path / "sent")), path
    assert (guest / "db/t.csv").read_text() == "id,price\n" + "".join(f"{n},10\n" for n in range(2, 10))
    for name in ("watch", "search/ada", "ask/ada"):
        assert (planner.parent / ".vfs" / name).stat().st_size == 0

    unlisted = ["people.csv", "db/t.json", "db/t.csv?id=gt.5"]
    git = "git --git-dir $T/.git --work-tree $D"
    added = shell(f"git init -q $T; {git} add {shlex.join(unlisted)}; {git} ls-files", D=planner, T=tmp_path)
    assert sorted(added.stdout.split()) == sorted(unlisted)

    site.call("export", here, tmp_path / "exported")
    assert sorted(os.listdir(tmp_path / "exported")) == ["db", "people"]
    for name in ("db", "db/t.csv", "dear.csv", "people.csv"):
        with pytest.raises(CairnError, match="from a mount"):
            site.call("export", f"{here}/{name}", tmp_path / "none")
    with patch.dict(os.environ, site.environment, clear=True), cairnfs.connect("planner") as client:
        assert client.stat(f"{app.path}/t.csv").size == len(app.copy("t"))
        with patch.object(generated_files, "MAX_SNAPSHOT", 10), fails_with(errno.EFBIG, "Pipe it from cat"):
            client.stat(f"{app.path}/t.csv")
        assert client.read(f"{app.path}/t.csv").data == app.copy("t")


def test_the_mtime_moves_with_the_bytes_and_only_then(app, planner, executor, tmp_path):
    app.show(SHOP.format(width=1, rows=1))
    table, mtimes = planner / "db/t.csv", []
    for price in range(11, 20):
        app.sql("update t set price = %s", price)
        mtimes.append(table.stat().st_mtime_ns)
        assert table.stat().st_mtime_ns == mtimes[-1] <= time.time_ns()
    assert mtimes == sorted(set(mtimes))

    second = shell("stat -c %Y $F", F=table).stdout
    app.sql("update t set price = 20")
    assert shell("stat -c %Y $F", F=table).stdout != second
    for price, mount in ((21, executor), (22, planner)):
        app.sql("update t set price = %s", price)
        shell("rsync -t $F $T", F=mount / "db/t.csv", T=tmp_path)
        assert (tmp_path / "t.csv").read_text() == f"id,price,note\n1,{price},x\n"


def test_a_slow_stat_is_repeated_until_the_table_changes(app, planner):
    app.show(SHOP.format(width=1, rows=1) + "; create view slow as select t.* from t, pg_sleep(0.26)")
    size = (planner / "db/slow.csv").stat().st_size
    app.sql("update t set price = 100")
    assert (planner / "db/slow.csv").stat().st_size == size + 1


def test_an_open_is_fresh_and_an_archiver_gets_what_it_measured(app, planner, executor, tmp_path):
    app.show(SHOP.format(width=1, rows=1), "--writable")
    table = planner / "db/t.csv"
    assert table.exists()
    app.sql("insert into t values (2, 10, 'x')")
    assert table.read_bytes() == app.copy("t")
    table.lstat()
    append(executor / "db/t.csv", "3,10,x\n")
    assert table.read_bytes() == app.copy("t")
    for price in (11, 100, 9):
        table.lstat()
        app.sql("update t set price = %s where id = 1", price)
        assert table.read_bytes() == app.copy("t")
    with table.open("rb") as file:
        app.sql("insert into t values (4, 10, 'x')")
        fcntl.flock(file, fcntl.LOCK_EX)
        assert file.read() == app.copy("t")

    # Each read of this is longer than the last.
    age = f"extract(epoch from now() - '{app.sql('select now()')[0][0]}')"
    app.sql(f"create view growing as select repeat('x', ({age} * 1e4)::int) || '.' as x")
    shell(
        "cd $T; git init -q; git --work-tree $D add growing.csv; git show :growing.csv > by-git",
        D=table.parent,
        T=tmp_path,
    )
    assert (tmp_path / "by-git").read_text().endswith("x.\n")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(planner / "db/growing.csv", "growing.csv")
    with tarfile.open(tmp_path / "a.tar") as archive:
        assert archive.extractfile("growing.csv").read().endswith(b"x.\n")


def test_an_archiver_keeps_its_snapshot_while_other_files_are_written(app, planner, executor):
    app.show(SHOP.format(width=1, rows=1))
    app.sql("create view waiting as select t.* from t, pg_advisory_xact_lock_shared(1)")
    table = planner / "db/waiting.csv"

    def archive():
        """As bsdtar does, which first opens a file for its xattrs."""
        size = table.lstat().st_size
        table.open("rb").close()
        with table.open("rb") as file:
            return file.read(size)

    with ThreadPoolExecutor() as pool, psycopg.connect(app.url) as blocker:
        blocker.execute("select pg_advisory_xact_lock(1)")
        archived = pool.submit(archive)
        soon(lambda: app.sql("select 1 from pg_locks where locktype = 'advisory' and not granted"))
        (executor / "other").write_text("x")
        app.sql("update t set price = 100")
        blocker.commit()
        assert archived.result() == b"id,price,note\n1,10,x\n"


def test_a_table_that_has_grown_since_a_stat_is_never_cut_short(app, planner, tmp_path):
    app.show(SHOP.format(width=1, rows=3))
    table = planner / "db/t.csv"

    def read(measure, take, buffering=-1):
        size = measure().st_size
        app.sql("update t set note = note || 'yz'")
        with table.open("rb", buffering) as file:
            return take(file, size)

    for buffering in (0, -1):
        with pytest.raises(OSError, match="Stale"):
            read(table.stat, lambda file, size: file.read(size), buffering)
        before = app.copy("t")
        assert read(table.lstat, lambda file, size: file.read(size), buffering) == before
    assert read(table.stat, lambda file, size: b"".join(file)) == app.copy("t")
    assert read(table.stat, lambda file, size: sent(table, tmp_path / "sent")) == app.copy("t")
    assert read(table.stat, lambda file, size: shutil.copy(table, tmp_path)) == str(tmp_path / "t.csv")
    with pytest.raises(OSError, match="Stale"):
        read(table.lstat, lambda file, size: b"".join(file))
    table.resolve()
    app.sql("insert into t values (4, 10, 'x')")
    with table.open("rb") as file:
        assert b"".join(file) == app.copy("t")

    def mapped(file, size):
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as pages:
            return pages[:]

    assert read(table.lstat, mapped) == app.copy("t")


def test_a_stat_is_no_read_and_a_listing_runs_no_query(site, here, app, planner, tmp_path):
    broken = "; create view broken as select 1 / (id - id) as n from t"
    app.show(SHOP.format(width=1, rows=9) + broken, "--writable", "--allow-delete")
    table = planner / "db/t.csv"
    assert "broken.csv" in shell("ls --color=always $D", D=table.parent).stdout
    assert shell("stat $F", F=planner / "db/broken.csv", check=False).returncode
    shell("ls -l $F; test -s $F; : < $F", F=table)
    assert site.json("audit", app.path, "--action", "read") == []
    # Had the stat been a read, this would take back a change since.
    app.sql("update t set price = 11 where id = 1")
    (tmp_path / "new.csv").write_text("id,price\n" + "".join(f"{n},10\n" for n in range(1, 10)))
    shell("cp $T/new.csv $F && echo 10,10,x >> $F", T=tmp_path, F=table)
    assert app.sql("select count(*), max(price) from t") == [(10, 10)]

    shell("tar -C $D -cf $T/a.tar t.csv; tar -C $T -xf $T/a.tar", D=table.parent, T=tmp_path)
    assert [entry["path"] for entry in site.json("audit", app.path, "--action", "read")] == [
        f"{app.path}/t.csv"
    ]
    app.sql("update t set price = 11 where id = 1")
    assert "Stale" in shell("stat $F; cp $T/t.csv $F", T=tmp_path, F=table, check=False).stderr
    table.with_name("t.csv.rejected").unlink()
