import errno
import os
import select
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

from backends.errors import CairnError
from backends.postgres.admin.embedded import EmbeddedPostgres
from tests.services.host import downloads
from tests.services.postgres15 import Postgres15

START = """
import sys
from pathlib import Path
from backends.postgres.admin.embedded import EmbeddedPostgres
EmbeddedPostgres(Path(sys.argv[1]), Path(sys.argv[2])).start(print)
"""


def ask(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchone()[0] if cursor.description else None


def data_folder(server):
    return Path(ask(server.url, "show data_directory"))


def pid_of(server):
    return int((data_folder(server) / "postmaster.pid").read_text().split()[0])


def socket_folder(server):
    return Path(psycopg.conninfo.conninfo_to_dict(server.url)["host"])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = EmbeddedPostgres(tmp_path_factory.mktemp("a home") / "postgres", downloads())
    server.start(print)
    ask(server.url, "create table kept as select 'still here' as note")
    yield server
    server.destroy()


@pytest.fixture
def server(shared):
    shared.start(print)
    return shared


@pytest.fixture
def embedded():
    servers = []

    def make(folder):
        servers.append(EmbeddedPostgres(folder, downloads()))
        return servers[-1]

    yield make
    for server in servers:
        server.destroy()


@pytest.fixture
def open_folder():
    """A folder that the server's user can reach, even when the tests run as root."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def test_it_is_durable_private_and_has_pgvector(server):
    expected = {"fsync": "on", "synchronous_commit": "on", "listen_addresses": "", "server_encoding": "UTF8"}
    assert {name: ask(server.url, f"show {name}") for name in expected} == expected
    assert ask(server.url, "select current_database()") == "cairnfs"
    ask(server.url, "create extension vector; create extension pg_trgm")
    assert stat.S_IMODE(socket_folder(server).stat().st_mode) == 0o700
    assert os.getsid(pid_of(server)) != os.getsid(0)


def test_psql_takes_the_url(server):
    command = [server.program("psql"), "-XAt", server.url, "-c", "select note from kept"]
    assert subprocess.check_output(command, text=True) == "still here\n"


def test_sql_errors_stay_out_of_the_log(server):
    with pytest.raises(psycopg.Error):
        ask(server.url, "select a_refusal")
    assert "a_refusal" not in (data_folder(server).parent / "postgres.log").read_text()


def test_starting_again_changes_and_says_nothing(server):
    pid, said = pid_of(server), []
    server.start(said.append)
    assert (pid_of(server), said) == (pid, [])


def test_it_comes_back_after_kill_9(server):
    pid = pid_of(server)
    pidfd = os.pidfd_open(pid)
    os.kill(pid, signal.SIGKILL)
    select.select([pidfd], [], [])
    os.close(pidfd)
    assert not server.running()
    server.start(print)
    assert ask(server.url, "select note from kept") == "still here"


def test_pid_files_that_name_another_process_are_ignored(server):
    url, data = server.url, data_folder(server)
    files = [data / "postmaster.pid", socket_folder(server) / ".s.PGSQL.5432.lock"]
    contents = [file.read_text().partition("\n")[2] for file in files]
    server.stop()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=data.stat().st_uid) as bystander:
        for file, rest in zip(files, contents, strict=True):
            file.write_text(f"{bystander.pid}\n{rest}")
        assert (server.running(), server.exists(), server.url) == (False, True, url)
        server.stop()
        server.start(print)
        assert bystander.poll() is None
    assert ask(url, "select note from kept") == "still here"


def test_a_removed_socket_comes_back(server):
    shutil.rmtree(socket_folder(server))
    server.start(print)
    assert ask(server.url, "select 1") == 1


def test_a_failed_start_gives_the_reason(server):
    settings = data_folder(server) / "postgresql.auto.conf"
    server.stop()
    settings.write_text("work_mem = 'plenty'\n")
    with pytest.raises(CairnError, match=r"did not start \(configuration file .*postgres\.log"):
        server.start(print)
    settings.write_text("")


def test_lost_data_is_not_silently_replaced(server):
    data = data_folder(server)
    server.stop()
    aside = data.rename(data.with_name("aside"))
    with pytest.raises(CairnError, match="is gone"):
        server.start(print)
    aside.rename(data)


def test_racing_starts_in_a_long_home_share_one_server(open_folder, embedded, server):
    folder = open_folder / ("a long, 'odd' name " * 8) / "postgres"
    (folder / "data.new").mkdir(parents=True)
    (folder / "data.new" / "PG_VERSION").write_text("left by an interrupted initdb")
    other = embedded(folder)
    assert not other.exists()
    command = [sys.executable, "-c", START, folder, downloads()]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    # Reading to the end also shows that the server kept none of the callers' descriptors.
    assert "".join(racer.communicate()[0] for racer in racers).count("Creating") == 1
    assert [racer.returncode for racer in racers] == [0, 0, 0]
    assert ask(other.url, "select to_regclass('kept')") is None
    assert pid_of(other) != pid_of(server)


def test_a_private_home_stays_private_can_move_and_is_destroyed_whole(tmp_path, embedded):
    (tmp_path / "old").mkdir(mode=0o700)
    first = embedded(tmp_path / "old" / "postgres")
    first.start(print)
    ask(first.url, "create table moved as select 1")
    first.stop()
    home = (tmp_path / "old").rename(tmp_path / "new")
    moved = embedded(home / "postgres")
    moved.start(print)
    assert ask(moved.url, "table moved") == 1
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    places = [data_folder(moved).parent, socket_folder(moved), home / "postgres"]
    moved.destroy()
    assert not any([moved.running(), moved.exists(), *(place.exists() for place in places)])


def test_a_home_that_is_a_file_is_a_clear_error(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(CairnError, match="MOUNTCTL_HOME") as failure:
        EmbeddedPostgres(tmp_path / "home" / "postgres", downloads()).start(print)
    assert failure.value.errno == errno.ENOTDIR


def test_the_oldest_server_wants_a_password_and_lacks_pgvector():
    old = Postgres15()
    old.start()
    old.stop()
    old.start()
    assert ask(old.superuser_url, "show server_version").startswith("15.")
    assert ask(old.superuser_url, "select count(*) from pg_available_extensions where name = 'vector'") == 0
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(old.superuser_url, password="wrong")
    old.stop()
