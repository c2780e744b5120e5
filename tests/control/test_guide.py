"""WORKSPACE.md tells an agent how to work here."""

import errno
import os

import pytest

from tests.observing import fails_with
from tests.site import soon


@pytest.mark.parametrize(
    "rules",
    [
        ["read:/specs", "write:/plans"],
        [f"read:/folder-{number}" for number in range(200)],
        [f"read:/{'many words ' * 40}{number}" for number in range(200)],
    ],
    ids=["two rules", "200 rules", "200 wordy rules"],
)
def test_it_is_under_500_words_and_is_what_agent_prompt_prints(site, guest_root, rules):
    site.call("agent", "set", "guest", *rules)
    text = (guest_root / "WORKSPACE.md").read_text()
    assert text == site.call("agent", "prompt", "guest")
    assert len(text.split()) < 500
    soon(lambda: (guest_root / "WORKSPACE.md").stat().st_size == len(text.encode()))


def test_it_names_the_agent_and_its_view(site, guest_root):
    site.call("agent", "set", "guest", "read:/nowhere", "hide:**/.env")
    text = (guest_root / "WORKSPACE.md").read_text()
    assert "You are **guest**." in text
    assert "- `read:/nowhere`\n- `hide:**/.env`\n" in text
    assert os.listdir(guest_root) == ["WORKSPACE.md"]


def test_it_is_read_only(planner_root, planner):
    guide = planner_root / "WORKSPACE.md"
    (planner / "mine").touch()
    for change in (
        lambda: guide.write_text("mine"),
        lambda: guide.chmod(0o666),
        lambda: guide.rename(planner / "moved"),
        lambda: (planner / "mine").rename(guide),
        guide.unlink,
    ):
        with fails_with(errno.EACCES):
            change()


def test_no_guide_hides_it(site, planner_root):
    root = site.mount("planner", "--no-guide", name="no-guide")
    assert sorted(os.listdir(root)) == sorted(set(os.listdir(planner_root)) - {"WORKSPACE.md"})
    assert not (root / "WORKSPACE.md").exists()
    site.call("unmount", root)
