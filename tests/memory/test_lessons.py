"""Lessons become rules of a skill, once a person approves."""

import errno
import itertools

import pytest

from tests.observing import append, fails_with, replace_in
from vfs.memory.lessons import with_rules

IN_SCHOOL = ("--workspace", "school")
_numbers = itertools.count()


@pytest.fixture(scope="module")
def school_root(site):
    site.call("workspace", "add", "school")
    site.call(*IN_SCHOOL, "starter")
    site.call(*IN_SCHOOL, "agent", "add", "pupil", "read:/", "write:/classes", "propose:/skills")
    root = site.mount("owner", *IN_SCHOOL, name="school")
    yield root
    site.call("unmount", root)


class Class:
    """A base of lessons and a skill, of one test's own."""

    def __init__(self, site, root):
        self.site, self.name = site, f"class-{next(_numbers)}"
        self.base, self.skill = root / "classes" / self.name, root / "skills" / self.name / "SKILL.md"
        self.base.mkdir(parents=True)
        self.skill.parent.mkdir()
        (self.base / "BASE.yaml").write_bytes((root / "memory/lessons/BASE.yaml").read_bytes())
        self.skill.write_text(f"---\nname: {self.name}\ndescription: A skill.\n---\nBe kind.\n")

    def file(self, name, status="adopted", skill=None):
        fields = f"rule: Mind the {name}.\nskill: {skill or self.name}\nsource: a test\nstatus: {status}"
        (self.base / f"{name}.md").write_text(f"---\n{fields}\n---\n")

    def promote(self, *arguments):
        return self.site.json(*IN_SCHOOL, "promote", "--base", f"/classes/{self.name}", *arguments)["id"]

    def decide(self, how, request):
        self.site.call(*IN_SCHOOL, "request", how, request)

    def rules(self):
        return sorted(
            line[2:].partition(" (")[0] for line in self.skill.read_text().splitlines() if "[[" in line
        )


@pytest.fixture
def taught(site, school_root):
    yield Class(site, school_root)
    assert site.json(*IN_SCHOOL, "branch", "list") == []


def test_an_adopted_lesson_reaches_house_rules_only_when_approved(site, school_root):
    skill, lesson = school_root / "skills/house-rules/SKILL.md", school_root / "memory/lessons/zones.md"
    text = "---\nrule: Give the time zone.\nsource: a missed call\nstatus: proposed  # for now\n---\nWhy.\n"
    lesson.write_text(text)
    before = skill.read_text()
    assert "set status: adopted" in site.run(*IN_SCHOOL, "promote").stderr
    replace_in(lesson, "proposed", "adopted")
    request = site.json(*IN_SCHOOL, "promote")["id"]
    assert f"Request {request} already holds /memory/lessons/zones.md" in site.call(*IN_SCHOOL, "promote")
    assert (skill.read_text(), "adopted" in lesson.read_text()) == (before, True)
    site.call(*IN_SCHOOL, "request", "approve", request)
    assert skill.read_text() == f"{before}\n- Give the time zone. ([[/memory/lessons/zones.md]])\n"
    assert lesson.read_text() == text.replace("proposed", "promoted")
    assert site.json(*IN_SCHOOL, "promote", "zones")["id"] is None


@pytest.mark.parametrize(("ending", "headings"), [("\n## Lessons\n", 1), ("", 2)])
def test_two_promotions_to_one_skill_both_land(taught, ending, headings):
    append(taught.skill, ending)
    taught.file("gap")
    first = taught.promote()
    taught.file("step", "proposed")
    second = taught.promote("Step")
    taught.decide("approve", second)
    taught.decide("approve", first)
    assert taught.rules() == ["Mind the gap.", "Mind the step."]
    assert taught.skill.read_text().count("Lessons") == headings


def test_a_lesson_is_promoted_anew_after_a_rejection_or_a_change(site, taught):
    taught.file("gap")
    taught.decide("reject", taught.promote())
    outdated = taught.promote()
    replace_in(taught.base / "gap.md", "the gap", "every gap")
    taught.decide("approve", taught.promote())
    assert site.json(*IN_SCHOOL, "request", "show", outdated)["state"] == "withdrawn"
    assert taught.rules() == ["Mind every gap."]
    assert "promoted" in (taught.base / "gap.md").read_text()
    taught.file("gap")
    taught.decide("approve", taught.promote())
    assert taught.rules() == ["Mind the gap."]


def test_a_promotion_says_who_else_last_saved_a_lesson(site, taught):
    taught.file("gap")
    done = site.run(*IN_SCHOOL, "--as", "pupil", "promote", "--base", f"/classes/{taught.name}")
    assert "gap.md was last saved by owner" in done.stderr


def test_an_agent_may_promote_but_not_approve(site, taught):
    taught.file("gap")
    request = taught.promote("--as", "pupil")
    with fails_with(errno.EACCES):
        site.call(*IN_SCHOOL, "--as", "pupil", "request", "approve", request)
    assert taught.promote() == request
    taught.decide("approve", request)
    assert taught.rules() == ["Mind the gap."]


def test_a_lesson_that_cannot_be_promoted_says_why_and_holds_up_no_other(taught):
    taught.file("typo", skill="house-rulez")
    taught.file("no", "rejected")
    with fails_with(errno.EINVAL, "Did you mean house-rules?"):
        taught.promote()
    with fails_with(errno.EINVAL, "was rejected"):
        taught.promote("no.md")
    with fails_with(errno.ENOENT, "Did you mean typo?"):
        taught.promote("typos")
    taught.file("gap", skill=f"/skills/{taught.name}")
    taught.decide("approve", taught.promote())
    assert taught.rules() == ["Mind the gap."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Café", "Café\n\n## Lessons\n\n{rule}\n"),
        ("# LESSONS\n- Old.\n\n# Next\n", "# LESSONS\n- Old.\n{rule}\n\n# Next\n"),
        ("## Lessons\n## Next\n", "## Lessons\n\n{rule}\n\n## Next\n"),
        ("```\n# Lessons\n```\n", "```\n# Lessons\n```\n\n## Lessons\n\n{rule}\n"),
    ],
)
def test_a_skill_keeps_its_bytes_around_the_new_rule(encoding, before, after):
    def saved(body):
        return f"---\nname: a\n# Lessons\n---\n{body}".replace("\n", "\r\n").encode(encoding)

    assert with_rules(saved(before), {b"/l/a.md": "Do."}, "cp1252") == saved(
        after.format(rule="- Do. ([[/l/a.md]])")
    )
