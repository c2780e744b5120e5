"""Stale saves, branches, requests and undo all merge by the file's format."""

import errno

import pytest

from tests.observing import append, fails_with, give_view, head

# Merged by lines, these two would give one key twice.
BASE = "a = 1\nb = 1\n"
OURS = "port = 1\na = 1\nb = 1\n"
THEIRS = "a = 1\nb = 2\nport = 2\n"


@pytest.fixture
def config(planner):
    (planner / "app.toml").write_text(BASE)
    return planner / "app.toml"


def test_a_stale_save_wins_the_key_and_names_it(site, here, config, executor):
    assert (executor / config.name).read_text() == config.read_text()
    config.write_text(THEIRS)
    (executor / config.name).write_text(OURS)
    assert sorted(config.read_text().splitlines()) == ["a = 1", "b = 2", "port = 1"]
    [conflict] = [found for found in site.json("conflicts") if found["path"] == f"{here}/{config.name}"]
    assert "key port" in site.call("conflicts", "show", conflict["id"])


def test_a_branch_does_not_merge(site, here, config, executor_root):
    name = here[1:]
    site.call("branch", "add", name)
    (executor_root / ".vfs/branches" / name / name / config.name).write_text(OURS)
    config.write_text(THEIRS)
    with fails_with(errno.ESTALE, config.name):
        site.call("branch", "merge", name)
    assert config.read_text() == THEIRS
    site.call("branch", "remove", name)


def test_a_request_is_not_approved(site, here, config, guest):
    give_view(site, here, "propose:/")
    assert (guest / config.name).read_text() == BASE
    (guest / config.name).write_text(OURS)
    config.write_text(THEIRS)
    [request] = site.json("request", "list", here)
    with fails_with(errno.ESTALE, config.name):
        site.call("request", "approve", request["id"])
    assert config.read_text() == THEIRS
    site.call("--as", "guest", "request", "withdraw", request["id"])


def test_an_undo_puts_back_no_key_that_is_there_again(site, here, config, executor, planner_root):
    config.write_text(OURS)
    since = head(planner_root)
    assert (executor / config.name).read_text() == OURS
    (executor / config.name).write_text(BASE)
    assert config.read_text() == BASE
    config.write_text(THEIRS)
    with fails_with(errno.ESTALE, config.name):
        site.call("undo", here, "--agent", "executor", "--since", since)
    assert config.read_text() == THEIRS


def test_an_undo_takes_no_table_from_under_a_later_append(site, here, config, executor, planner_root):
    since = head(planner_root)
    append(executor / config.name, "[server]\n")
    append(config, "port = 2\n")
    with fails_with(errno.ESTALE, config.name):
        site.call("undo", here, "--agent", "executor", "--since", since)
    assert config.read_text() == BASE + "[server]\nport = 2\n"
