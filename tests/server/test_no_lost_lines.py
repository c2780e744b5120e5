"""Agents read, walk, save, append and remount at random, by every front end. No line is lost unsaid."""

import itertools
import random
from contextlib import ExitStack

from tests.server.doors import Tools, connect
from tests.site import shell
from tests.sync.conftest import Sandbox

NAMES = ("notes.md", "list.txt")
SAVES = [
    'printf %s "$TEXT" > $F',
    'printf %s "$TEXT" > $F.tmp; mv $F.tmp $F',
    'printf %s "$TEXT" > $T/new; mv $T/new $F',
    'printf %s "$TEXT" > $T/new; cp -p $T/new $F',
    'rm $F; printf %s "$TEXT" > $F',
    "flock $F.lock sh -c 'printf %s \"$TEXT\" > $F'",
]
LOOKS = [
    "grep -r x $D || [ $? = 1 ]",
    "tar -cf - -C $D . | wc",
    "find $D -type f -exec wc {} +",
    "wc $F",
    "head -c1 $F",
]
FRONT_ENDS = ["mount", "mount", "python", "rest", "mcp", "sync"]


class Agent(ExitStack):
    """It saves edits of what it last read or saved. `known` has every line that it has read or written."""

    def __init__(self, served, top, folder):
        super().__init__()
        folder.mkdir()
        self._served, self._top, self._folder = served, top, folder
        self._copy = Sandbox(served, folder, f"write:/{top}")
        self.name, self.buffers, self.known = self._copy.agent, {}, set()
        self._http, self._tools = served.http(self.name), self.enter_context(Tools(served, self.name, "http"))
        self._run = self.enter_context(ExitStack())
        self.start_afresh()

    def start_afresh(self):
        self._run.close()
        self._root = self._served.mount(self.name)
        self._run.callback(self._served.call, "unmount", self._root)
        self._client = self._run.enter_context(connect(self._served, self.name))

    def shell(self, script, name, text=""):
        folder = self._root / self._top
        return shell(f"{script}; true", D=folder, F=folder / name, T=self._folder, TEXT=text).stdout

    def sync(self):
        assert self._copy.run().exception is None
        return self._copy.root / self._top

    def read(self, how, name):
        path = f"/{self._top}/{name}"
        if how == "mount":
            return self.shell("cat $F", name)
        if how == "python":
            return self._client.read_text(path)
        if how == "rest":
            return self._http.get(f"/files{path}").raise_for_status().text
        return self._tools("read", path=path) if how == "mcp" else (self.sync() / name).read_text()

    def write(self, how, name, text, script, *, appends=False):
        path = f"/{self._top}/{name}"
        if how == "mount":
            self.shell(script, name, text)
        elif how == "python":
            (self._client.append if appends else self._client.write)(path, text)
        elif how == "rest":
            self._http.request("POST" if appends else "PUT", f"/files{path}", content=text).raise_for_status()
        elif how == "mcp":
            self._tools("write", path=path, content=text, mode="append" if appends else "replace")
        else:
            with (self._copy.root / self._top / name).open("a" if appends else "w") as file:
                file.write(text)
            self.sync()


def edited(lines, chance, new_line):
    lines = list(lines)
    for _ in range(chance.randint(1, 2)):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.choice([0, 0, 1])] = [new_line()] * chance.choice([0, 1, 1, 1])
    return lines or [new_line()]


def in_conflicts(served, path):
    folders = [
        served.owner / f".vfs/conflicts/{one['id']}"
        for one in served.json("conflicts")
        if one["path"] == path
    ]
    assert len(folders) <= 1
    sides = [
        side for folder in folders for side in folder.iterdir() if side.name.startswith(("theirs", "ours"))
    ]
    return {line for side in sides for line in side.read_text().splitlines(keepends=True)}


def play(served, folder, seed, steps):
    """Returns how many saves were merged, and how many left a conflict."""
    chance, numbers, top = random.Random(seed), itertools.count(), served.folder()

    story = []

    def new_line():
        return f"line {next(numbers)} of the file\n"

    def live(name):
        return (served.owner / top / name).read_text().splitlines(keepends=True)

    for name in NAMES:
        (served.owner / top / name).write_text("".join(new_line() for _ in range(8)))
    with ExitStack() as stack:
        agents = [stack.enter_context(Agent(served, top, folder / str(number))) for number in range(3)]
        for agent in agents:
            agent.sync()
        for step in range(steps):
            agent, name, how = chance.choice(agents), chance.choice(NAMES), chance.choice(FRONT_ENDS)
            [action] = chance.choices(
                ["read", "look", "fetch", "save", "append", "filter", "restart"], [30, 12, 5, 36, 10, 5, 2]
            )
            before, written = set(live(name)), []
            if action == "read":
                agent.buffers[name] = agent.read(how, name).splitlines(keepends=True)
                agent.known.update(agent.buffers[name])
            elif action == "look":
                agent.shell(chance.choice(LOOKS), name)
            elif action == "fetch":
                agent.sync()
            elif action == "restart":
                agent.start_afresh()
            elif action == "save":
                agent.buffers[name] = edited(agent.buffers.get(name, []), chance, new_line)
                written = [line for line in agent.buffers[name] if line not in agent.known]
                agent.write(how, name, "".join(agent.buffers[name]), chance.choice(SAVES))
            elif action == "append":
                written = [new_line()]
                agent.write(how, name, written[0], 'printf %s "$TEXT" >> $F', appends=True)
            else:
                written = [new_line()]
                agent.write("mount", name, written[0].strip(), 'sed -i "1i $TEXT" $F')
            after = set(live(name))
            story.append((step, agent.name, name, action, how, *(line.split()[1] for line in live(name))))
            lost = ((before - agent.known) | set(written)) - after
            agent.known.update(written)
            if lost:
                told = "\n".join(" ".join(map(str, one)) for one in story if one[2] == name)
                assert lost <= in_conflicts(served, f"/{top}/{name}"), told
    records = [one for one in served.json("conflicts", "--all") if one["path"].startswith(f"/{top}/")]
    return [
        sum(len(one["overwritten"]) for one in records if one["outcome"] == outcome)
        for outcome in ("merged", "conflict")
    ]


def test_each_line_is_in_the_file_was_removed_by_its_reader_or_is_in_a_conflict(served, tmp_path):
    merged, conflicts = play(served, tmp_path, seed=1, steps=250)
    assert min(merged, conflicts) >= 5, "the walk must meet both outcomes"
