"""What the process behind a request is up to, which the kernel does not say.

A shell ignores an error at its own close, and to the kernel `a > f` looks like `{ a; b; } > f`. So its script
is read, to tell which write or close is the last that a `>` or `>>` brings. A wrong guess refuses a load
aloud, or leaves its refusal to the last close. It never decides what is stored.
"""

import os
import re
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from vfs.core.processes import Process, lineage
from vfs.core.programs import is_shell

# These remove a file in order to make it anew, when they cannot rename onto it.
_MOVERS = re.compile(r"mv|cp|install|tar|bsdtar|unzip|cpio")
# An editor does that when it puts its backup in place of a save that has failed.
_EDITORS = re.compile(r"[gn]?vim?(?:\..*)?|ex|emacs.*")
# Field 52 in proc_pid_stat(5), counted from the one after the name.
_EXIT_CODE_FIELD = 49
# A shell keeps its scripts open on descriptors from this one up.
_FIRST_SCRIPT_DESCRIPTOR = 10
_MAX_SCRIPT = 64 << 10
_READ_SCRIPTS = f'for f; do test -f "$f" && head -c {_MAX_SCRIPT} "$f" && echo; done'
_SCRIPT_SECONDS = 2

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*+\)|`[^`]*`"
_PART = rf"""\\.|'[^']*'|"(?:\\.|{_SUBSTITUTION}|[^"\\])*+"|{_SUBSTITUTION}|\$\{{[^{{}}]*\}}"""
_TOKEN = re.compile(
    r"\\\n|#[^\n]*|(?P<redirection>(?:\d?|&)(?:>[>|&]?|<<<|<<-?|<[&>]?))|(?P<end>[;&|()\n])"
    rf"""|(?P<word>(?:{_PART}|[^\s;&|<>()'"\\`])++)""",
    re.DOTALL,
)
_PIECE = re.compile(rf"""{_PART}|[^'"\\]+""", re.DOTALL)
_EXPANSION = re.compile(rf"{_SUBSTITUTION}|\$\{{[^{{}}]*\}}|\$(?:\w+|[@*#?$!])")
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-? *['"\\]?([A-Za-z_]\w*+)['"]?(.*+\n?)(?:.*+\n)*?(?:\t*\1$|.*+\Z)""", re.MULTILINE
)
_FUNCTION = re.compile(r"(?<![\w.:-])([\w.:-]++)\s*\(\s*\)|\bfunction\s+([\w.:-]+)")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r'"?\$\{?(\w+)\}?"?')
_CONVERSION = re.compile(r"%[-+ #0-9.]*[a-zA-Z]")
_OPENERS = {"{": "}", "(": ")", "if": "fi", "case": "esac"} | dict.fromkeys(("for", "while", "until"), "done")
_KEYWORDS = {"then", "else", "elif", "do", "!", "export", "local", "readonly"}
# The shell runs these itself, and they may run anything.
_OPAQUE = {"exec", "eval", ".", "source", "command", "builtin"}
# They run one command, and write nothing.
_WRAPPERS = {"env", "flock", "ionice", "nice", "nohup", "stdbuf", "sudo", "time", "timeout"}
# Stands for what is known only when the script runs.
_ANY = "\0"
# The kernel keeps this much of a program's name.
_NAME_LENGTH = 15


def _program(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    return ""


def is_mover(pid: int) -> bool:
    return _MOVERS.fullmatch(_program(pid)) is not None


def is_editor(pid: int) -> bool:
    return _EDITORS.fullmatch(_program(pid)) is not None


def is_shell_pid(pid: int) -> bool:
    return is_shell(Process(name=_program(pid)))


def is_writing_shell(pid: int) -> bool:
    """Whether it is a shell that waits for no command, so that what comes through its file is its own."""
    with suppress(OSError):
        if Path(f"/proc/{pid}/wchan").read_text() == "do_wait":
            return False
    return is_shell_pid(pid)


def command_of(shell: int, pid: int) -> str | None:
    """The name of a program that a shell has run itself, or by a wrapper such as `timeout`."""
    parent = next((one for one in lineage(pid)[1:] if one == shell or _program(one) not in _WRAPPERS), 1)
    return _program(pid) if parent == shell else None


def _arguments(pid: int) -> tuple[bytes, ...]:
    return tuple(Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:-1])


def _may_be_script(descriptor: Path) -> bool:
    with suppress(OSError):
        is_only_read = descriptor.lstat().st_mode & (stat.S_IRUSR | stat.S_IWUSR) == stat.S_IRUSR
        is_file = not os.readlink(descriptor).startswith(("pipe:", "/dev/"))
        return int(descriptor.name) >= _FIRST_SCRIPT_DESCRIPTOR and is_only_read and is_file
    return False


def is_zip(pid: int) -> bool:
    """It removes an archive before it renames the next version onto it."""
    return _program(pid) == "zip"


def exit_code(pid: int) -> int:
    """Of a process that is closing its files as it ends: minus the signal if it was killed. Otherwise 0."""
    with suppress(OSError, IndexError, ValueError):
        after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return os.waitstatus_to_exitcode(int(after_name[_EXIT_CODE_FIELD]))
    return 0


class Place(Enum):
    """Where a write or a close stands among those of its redirection."""

    # Where a script has several redirections that it may be of, the first of these holds.
    EARLIER = auto()
    # In a loop or a function, where nothing shows which is the last.
    REPEATED = auto()
    UNKNOWN = auto()
    LAST = auto()


class _Redirection(NamedTuple):
    target: str
    appends: bool
    # The words of each simple command that it covers. None if they are not in the script.
    commands: list[list[str]] | None
    # Whether any of them may run after the last.
    repeats: bool


@dataclass(slots=True)
class _Group:
    closer: str = ""
    commands: list[list[str]] = field(default_factory=list)
    repeats: bool = False


class Script:
    """A shell's script, for the redirections that may be of one file."""

    def __init__(self, text: str, environment: Mapping[str, str], name: str, *, appends: bool) -> None:
        self._variables: dict[str, list[str]] = {key: [f"'{value}'"] for key, value in environment.items()}
        found = list(self._parse(_HERE_DOCUMENT.sub(r"\2", text)))
        opaque = _OPAQUE.union(*_FUNCTION.findall(text)) - {""}
        self._redirections = [
            one._replace(commands=None)
            if any(words[0] in opaque or "$" in words[0] for words in one.commands or ())
            else one
            for one in found
            if one.appends == appends and self._may_name(one.target, name)
        ]

    def place_of_close(self, program: str) -> Place:
        """For a program that the shell has run."""
        places = []
        for one in self._redirections:
            if one.commands is None:
                return Place.UNKNOWN
            places += _places((_runs(words, program) for words in one.commands), repeats=one.repeats)
        return _agreed(places)

    def place_of_line(self, line: str) -> Place:
        """For a line that the shell has written itself, with its newline if it has one."""
        places = []
        for one in self._redirections:
            if one.commands is None:
                return Place.REPEATED
            lines = [each for words in one.commands for each in _lines_printed(words)]
            found = _places((_fits(each, line) for each in lines), repeats=one.repeats)
            # A variable that is printed alone may hold any number of lines.
            if found == [Place.LAST] and line.endswith("\n") and not lines[-1].strip(_ANY + "\n"):
                found = [Place.UNKNOWN if len(lines) == 1 else Place.REPEATED]
            places += found
        return _agreed(places)

    def _parse(self, text: str) -> Iterator[_Redirection]:
        groups, words = [_Group()], list[str]()
        targets: list[tuple[str, str]] = []
        closed: _Group | None = None
        operator = ""
        for token in _TOKEN.finditer(text + "\n"):
            kind, word = token.lastgroup, token[0]
            if kind == "redirection":
                operator = word
            elif kind == "word" and operator:
                targets.append((operator, word))
                operator = ""
            elif kind == "word" and (words or word not in (*_KEYWORDS, *_OPENERS, *_OPENERS.values())):
                if not words and (assignment := _ASSIGNMENT.fullmatch(word)):
                    self._variables.setdefault(assignment[1], []).append(assignment[2])
                else:
                    words.append(word)
            elif kind:
                covered = closed or _Group(commands=[words] if words else [])
                yield from _redirections(targets, covered)
                groups[-1].commands += covered.commands
                groups[-1].repeats |= covered.repeats
                words, targets, closed, operator = [], [], None, ""
                if word in _OPENERS:
                    groups.append(_Group(_OPENERS[word], repeats=_OPENERS[word] == "done"))
                elif word == groups[-1].closer:
                    closed = groups.pop()

    def _may_name(self, word: str, name: str, depth: int = 0) -> bool:
        variable = _VARIABLE.fullmatch(word)
        if variable and depth < 3 and (values := self._variables.get(variable[1])):
            return any(self._may_name(value, name, depth + 1) for value in values)
        return _fits(_text(word).rpartition("/")[2].partition("?")[0], name)


def _redirections(targets: list[tuple[str, str]], covered: _Group) -> Iterator[_Redirection]:
    for operator, target in targets:
        if operator.rstrip("|").endswith(">"):
            is_output = operator[0] in ">1&"
            commands = covered.commands if is_output else None
            yield _Redirection(target, operator.endswith(">>"), commands, covered.repeats)


def _places(matches: Iterable[bool], *, repeats: bool) -> list[Place]:
    """`matches` says of each thing that a redirection covers whether it may be the one in question."""
    *earlier, last = [False, *matches]
    if not (last or any(earlier)):
        return []
    return [Place.REPEATED if repeats else Place.EARLIER if any(earlier) else Place.LAST]


def _agreed(places: list[Place]) -> Place:
    return next((one for one in Place if one in places), Place.UNKNOWN)


def _runs(words: list[str], program: str) -> bool:
    names = [_text(word).rpartition("/")[2][:_NAME_LENGTH] for word in words]
    return program in (names if names[0] in _WRAPPERS else names[:1])


def _lines_printed(words: list[str]) -> list[str]:
    """By `echo` or `printf`. Any other command counts as one line that the shell does not write."""
    command, *arguments = map(_text, words)
    if command == "echo":
        flags = arguments.pop(0) if arguments and re.fullmatch("-[neE]+", arguments[0]) else ""
        text = " ".join(arguments) + "\n" * ("n" not in flags)
    elif command == "printf" and (arguments := arguments[arguments[:1] == ["--"] :]):
        text = _formatted(arguments[0], arguments[1:])
        # An array, or a variable with no quotes, may use the format any number of times.
        if any("@" in word or word.startswith(("$", "`")) for word in words[2:] if _ANY in _text(word)):
            text *= 2
    else:
        return [""]
    return re.findall(r"[^\n]*\n|[^\n]+", text.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t"))


def _formatted(form: str, arguments: list[str]) -> str:
    def convert(found: re.Match[str]) -> str:
        argument = left.pop() if left else ""
        return argument if found[0] == "%s" else _ANY

    left, text = arguments[::-1], ""
    while not text or (left and _CONVERSION.search(form)):
        text += _CONVERSION.sub(convert, form) or _ANY
    return text


def _text(word: str) -> str:
    """Without its quotes."""

    def unquoted(piece: str) -> str:
        if piece[0] == "'":
            return piece[1:-1]
        if piece[0] == '"':
            return re.sub(r'\\(["\\])', r"\1", _EXPANSION.sub(_ANY, piece[1:-1]))
        return piece[1:] if piece[0] == "\\" else _EXPANSION.sub(_ANY, piece)

    return "".join(map(unquoted, _PIECE.findall(word)))


def _fits(template: str, text: str) -> bool:
    first, *rest = template.split(_ANY)
    if not rest or template.endswith("\n") != text.endswith("\n"):
        return template == text
    at = len(first)
    for part in rest[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.startswith(first) and text[at:].endswith(rest[-1])


def script_of(shell: int, opener: Process, name: bytes, *, appends: bool) -> Script:
    """What the shell that opened a file was given with `-c`, and the scripts that it has open. It blocks."""
    texts: list[bytes] = []
    environment: dict[str, str] = {}
    with suppress(OSError, subprocess.TimeoutExpired):
        words, parent = _arguments(shell), opener.ancestors[0][0] if opener.ancestors else 1
        # After an exec, it runs a script that knows nothing of the redirection.
        began = _arguments(parent) if opener.is_forked else opener.arguments
        if words[: len(began)] != began:
            return Script("", {}, "", appends=appends)
        texts += [text for flag, text in pairwise(words) if re.fullmatch(rb"-[a-z]*c[a-z]*", flag)][:1]
        variables = os.fsdecode(Path(f"/proc/{shell}/environ").read_bytes()).split("\0")
        environment = dict(one.partition("=")[::2] for one in variables)
        if files := [one for one in Path(f"/proc/{shell}/fd").iterdir() if _may_be_script(one)]:
            # A script may be on this mount, and a process that waits for its own mount cannot be killed.
            command = ["sh", "-c", _READ_SCRIPTS, "sh", *map(str, files)]
            done = subprocess.run(command, capture_output=True, timeout=_SCRIPT_SECONDS, check=False)
            texts.append(done.stdout)
    text = b"\n".join(texts)
    # A part of a script may lack the redirection in question.
    return Script(
        os.fsdecode(text) * (len(text) < _MAX_SCRIPT), environment, os.fsdecode(name), appends=appends
    )
