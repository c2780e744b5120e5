"""Promoting lessons: one request that adds their rules to skills, and marks them as promoted."""

import errno
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import NamedTuple

import trio

from backends import CairnError
from backends.decoding import decoded, saved_like
from backends.postgres.arguments import Tree
from backends.postgres.replies import Stat
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.write.bulk_save import NewText
from vfs.formats.front_matter import find_front_matter
from vfs.formats.paths import display_path, name_bytes, normal_path
from vfs.formats.tables.names import did_you_mean, loose_name
from vfs.history.change_requests import Review
from vfs.memory.bases.base import records_of
from vfs.memory.playbooks import Playbook, catalog, folder_name, plain_keys
from vfs.rules.records import with_fields
from vfs.rules.yaml_text import parse_page
from vfs.workspace import Workspace

HOUSE_RULES = b"/skills/house-rules/SKILL.md"

_MAX_RULE_LENGTH = 1000
_MESSAGE = "Promote "
_CLEANING_SECONDS = 10

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*?)[ \t#:]*")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_ITEM = re.compile(r"[-*+] |\s+\S")


class Lesson(NamedTuple):
    """A record that proposes a rule for a skill."""

    path: bytes
    status: str
    rule: str
    skill: str


class Promotion(NamedTuple):
    """What promoting the lessons did."""

    # The request that was made, and the lessons that are in it, by skill.
    request: int | None
    promoted: dict[bytes, list[Lesson]]
    # Lessons that an earlier request holds, with its id.
    waiting: dict[bytes, int]
    # Why others were left out.
    notes: list[str]


async def promote(workspace: Workspace, base: bytes, names: Sequence[bytes]) -> Promotion:
    """The named lessons, or else those that are adopted. A name is a path, or that of a file in `base`."""
    branch = await workspace.branches.add(f"promote-{secrets.token_hex(4)}")
    try:
        reader, notes = workspace.reader(Tree(branch.id)), list[str]()
        lessons = await (_named(reader, base, names, notes) if names else _adopted(reader, base, notes))
        waiting, outdated = await _pending(workspace, {lesson.path for lesson in lessons})
        by_skill = await _by_skill(reader, [one for one in lessons if one.path not in waiting], notes)
        if not by_skill:
            return Promotion(None, {}, waiting, notes)
        notes += await _written_by_others(workspace, by_skill)
        message = _message(by_skill)
        await reader.save(await _changes(reader, by_skill), message)
        request = await workspace.branches.submit(branch, message, may_approve=True)
        for review in outdated:
            await workspace.requests.close(
                review.reference, "withdrawn", text=f"Request {request} replaces it."
            )
            notes.append(f"Request {review.request.id} was out of date, and is withdrawn.")
        return Promotion(request, by_skill, waiting, notes)
    finally:
        with trio.move_on_after(_CLEANING_SECONDS, shield=True), suppress(CairnError):
            await workspace.branches.remove(branch)


@contextmanager
def _about(path: bytes) -> Iterator[None]:
    try:
        yield
    except CairnError as error:
        raise CairnError(error.errno, f"{display_path(path)}: {error.message}") from None


def _lesson(path: bytes, data: bytes, encoding: str | None) -> Lesson:
    with _about(path):
        page = parse_page(data, encoding)
    fields = plain_keys(page.fields.values) if page.fields else {}
    status, rule, skill = (
        " ".join(value.split()) if isinstance(value := fields.get(key), str) else ""
        for key in ("status", "rule", "skill")
    )
    return Lesson(path, status.lower(), rule, skill)


async def _adopted(reader: TreeReader, base: bytes, notes: list[str]) -> list[Lesson]:
    if not await reader.exists(base):
        raise CairnError(
            errno.ENOENT,
            f"There is no {display_path(base)} in your view. Run mountctl starter, or give --base PATH.",
        )
    lessons = []
    async for file, data in reader.texts(await records_of(reader, base)):
        try:
            lessons.append(_lesson(file.path, data, reader.encoding))
        except CairnError as error:
            notes.append(error.message)
    return [lesson for lesson in lessons if lesson.status == "adopted"]


async def _named(reader: TreeReader, base: bytes, names: Sequence[bytes], notes: list[str]) -> list[Lesson]:
    lessons = {}
    for name in names:
        path, data = await _find(reader, base, name)
        lesson = _lesson(path, data, reader.encoding)
        if lesson.status == "rejected":
            raise CairnError(
                errno.EINVAL, f"{display_path(path)} was rejected. Set its status to adopted first."
            )
        if lesson.status == "promoted":
            notes.append(
                f"{display_path(path)} is already promoted. To do it again, set its status to adopted."
            )
        else:
            lessons[path] = lesson
    return [*lessons.values()]


async def _find(reader: TreeReader, base: bytes, name: bytes) -> tuple[bytes, bytes]:
    path = normal_path(name if b"/" in name else base + b"/" + name)
    folder = path.rpartition(b"/")[0]
    known = [file.path for file in await records_of(reader, folder)]
    matches = [one for one in known if path in (one, one[:-3])] or [
        one for one in known if path.lower() in (one.lower(), one[:-3].lower())
    ]
    if len(matches) == 1 and (found := await reader.text(matches[0])):
        return matches[0], found[1]
    hint = did_you_mean(
        display_path(path[len(folder) + 1 :]), [display_path(one[len(folder) + 1 : -3]) for one in known]
    )
    raise CairnError(
        errno.ENOENT,
        "There is no lesson "
        f"{display_path(path)}.{hint or f' Give the name of a file in {display_path(base)}.'}",
    )


async def _pending(workspace: Workspace, wanted: set[bytes]) -> tuple[dict[bytes, int], list[Review]]:
    """The wanted lessons that a request holds; and the caller's own requests that a new one replaces."""
    waiting, outdated = dict[bytes, int](), []
    async for review in workspace.requests.all(pending=True):
        if not (review.request.message or "").startswith(_MESSAGE):
            continue
        held = {
            c.path: c.before.stat for c in review.changes() if c.before and not c.path.endswith(b"/SKILL.md")
        }
        is_replaceable = review.request.agent == workspace.agent and held and held.keys() <= wanted
        if is_replaceable and (review.state != "open" or await _any_changed(workspace, held)):
            outdated.append(review)
        else:
            waiting |= dict.fromkeys(held.keys() & wanted, review.request.id)
    return waiting, outdated


async def _any_changed(workspace: Workspace, versions: dict[bytes, Stat]) -> bool:
    for path, version in versions.items():
        if not (now := await workspace.committed(path)) or now.content_version != version.content_version:
            return True
    return False


async def _by_skill(reader: TreeReader, lessons: list[Lesson], notes: list[str]) -> dict[bytes, list[Lesson]]:
    """One that cannot be promoted does not hold up the others."""
    skills = [one for one in (await catalog(reader)).playbooks if one.kind == "skill"] if lessons else []
    by_skill, faults = defaultdict(list), []
    for lesson in lessons:
        try:
            with _about(lesson.path):
                if not 0 < len(lesson.rule) <= _MAX_RULE_LENGTH:
                    reason = (
                        f"its rule is over {_MAX_RULE_LENGTH:,} characters"
                        if lesson.rule
                        else "it has no rule"
                    )
                    raise CairnError(
                        errno.EINVAL, f"{reason}. Write rule: and one sentence in its front matter."
                    )
                skill = _skill_for(lesson.skill, skills)
            by_skill[skill].append(lesson)
        except CairnError as error:
            faults.append(error.message)
    if faults and not by_skill:
        raise CairnError(errno.EINVAL, "\n".join(faults))
    notes += faults
    return by_skill


async def _written_by_others(workspace: Workspace, by_skill: dict[bytes, list[Lesson]]) -> list[str]:
    """Whoever may write a lesson may also mark it as adopted, or reword it afterwards."""
    notes = []
    for lesson in (one for lessons in by_skill.values() for one in lessons):
        async with aclosing(workspace.history.log(lesson.path)) as saves:
            if (last := await anext(saves, None)) and last.agent != workspace.agent:
                notes.append(
                    f"{display_path(lesson.path)} was last saved by {last.agent}. Read it before you approve."
                )
    return notes


def _skill_for(given: str, skills: list[Playbook]) -> bytes:
    name = given.strip("[]") or folder_name(HOUSE_RULES)
    if "/" in name:
        path = normal_path(name_bytes(name))
        found = [one.file.path for one in skills if one.file.path in (path, path + b"/SKILL.md")]
    else:
        found = [
            one.file.path
            for one in skills
            if loose_name(name) in (loose_name(one.name), loose_name(folder_name(one.file.path)))
        ]
    if len(found) == 1 or HOUSE_RULES in found:
        return HOUSE_RULES if HOUSE_RULES in found else found[0]
    if found:
        paths = " and ".join(map(display_path, found))
        raise CairnError(errno.EINVAL, f"{paths} are each named {name!r}. Set its skill: to one's path.")
    hint = did_you_mean(name, [one.name for one in skills])
    raise CairnError(
        errno.EINVAL,
        f"there is no skill {name[:200]!r} in your view.{hint} "
        "Set its skill: to one that mountctl playbooks lists.",
    )


def _message(by_skill: dict[bytes, list[Lesson]]) -> str:
    count = sum(map(len, by_skill.values()))
    skills = display_path(next(iter(by_skill)))[-200:] if len(by_skill) == 1 else f"{len(by_skill)} skills"
    return f"{_MESSAGE}{count} lesson{'s' * (count != 1)} to {skills}"


async def _changes(reader: TreeReader, by_skill: dict[bytes, list[Lesson]]) -> list[NewText]:
    changes = []
    for skill, lessons in by_skill.items():
        for path in (skill, *(lesson.path for lesson in lessons)):
            with _about(path):
                if not (found := await reader.text(path)):
                    raise CairnError(errno.ESTALE, "it has just left your view. Try again.")
                version, data = found
                if path == skill:
                    changed = with_rules(
                        data, {lesson.path: lesson.rule for lesson in lessons}, reader.encoding
                    )
                else:
                    changed = with_fields(data, {"status": "promoted"}, reader.encoding)
            if changed != data:
                changes.append(NewText(path, changed, version))
    return changes


def with_rules(skill: bytes, rules: dict[bytes, str], encoding: str | None = None) -> bytes:
    """Adds to the list under Lessons. `rules` are by their lessons' paths; one that is listed is replaced."""
    text = decoded(skill, encoding)
    end = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    front = find_front_matter(text)
    lines = _LINE.findall(text)
    if lines and not lines[-1].endswith(("\n", "\r")):
        lines[-1] += end
    body = len(_LINE.findall(text[: front.body])) if front else 0
    if not (section := _section(lines, body)):
        lines += [end] * bool(lines and lines[-1].strip()) + [f"## Lessons{end}"]
        section = len(lines), len(lines)
    start, stop = section
    added = []
    for path, rule in rules.items():
        link = _link(path)
        line = f"- {rule} {link}{end}"
        for number in range(start, len(lines)):
            if lines[number].startswith("- ") and lines[number].rstrip().endswith(link):
                lines[number] = line
                break
        else:
            added.append(line)
    while not lines[stop - 1].strip():
        stop -= 1
    if added:
        before = [end] * (not _ITEM.match(lines[stop - 1]))
        lines[stop:stop] = before + added + [end] * any(line.strip() for line in lines[stop : stop + 1])
    return saved_like(skill, "".join(lines), encoding)


def _link(path: bytes) -> str:
    """A wikilink cannot spell every name."""
    return f"(`{display_path(path)}`)" if re.search(rb"[\[\]|#`]", path) else f"([[{display_path(path)}]])"


def _section(lines: list[str], body: int) -> tuple[int, int] | None:
    """The lines between the heading and the next."""
    headings = [*_headings(lines, body), (len(lines), "")]
    for place, (number, title) in enumerate(headings):
        if title.lower().split() in (["lessons"], ["lessons", "learned"], ["lessons", "learnt"]):
            return number + 1, headings[place + 1][0]
    return None


def _headings(lines: list[str], body: int) -> Iterator[tuple[int, str]]:
    fence = ""
    for number, line in enumerate(lines[body:], body):
        marks = _FENCE.match(line)
        if fence:
            fence = "" if marks and marks[1].startswith(fence) and line.strip() == marks[1] else fence
        elif marks:
            fence = marks[1]
        elif heading := _HEADING.fullmatch(line.rstrip("\r\n")):
            yield number, heading[2]
