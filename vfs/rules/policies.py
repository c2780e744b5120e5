"""What a POLICY.md says in its front matter, and looking for the text that it forbids.

Its body is for agents and people to read. A refusal never repeats the match, which may be a secret.
"""

import codecs
import difflib
import errno
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import regex
import trio
from msgspec import Struct

from backends.decoding import BOM, SET_ENCODING, WIDE, Decoder, looks_binary, marked
from backends.errors import CairnError, refusal
from vfs.core.commit.validation import Content
from vfs.formats.paths import display_path, normal_path
from vfs.formats.tables.regexes import compile_regex
from vfs.rules.names import READINGS
from vfs.rules.yaml_text import Yaml, parse_page

CREDENTIALS = "credentials"

_KEYS = ("read", "forbid")
_MOST = 100

_CHUNK = 1 << 20
# A longer match may be missed where it crosses the edge of a chunk, or of a write.
_OVERLAP = 1024
# More than this is looked at in a thread.
_SMALL = 32 << 10
_SECONDS = 5.0
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_STRAY_BYTE = regex.compile("[\udc80-\udcff]")
# Where text has been cut off at its start, a match this near the cut may depend on what came before.
_MARGIN = 64
# One of each kind of character that an assertion such as `\b` or `$` tells apart.
_NEXT_CHARACTERS = ("a", "0", " ", "\n")
# Negative lookaheads, conditions, atomic groups and possessive repeats: more text can take their match away.
_REVOCABLE = regex.compile(r"\(\?[!(>]|[*+?}]\+")

# Each starts with plain text, which is much quicker to look for than a choice between them all.
_CREDENTIALS = {
    r"-----BEGIN (?:[A-Z]+ )*PRIVATE KEY(?: BLOCK)?-----": "a private key",
    r"AKIA[0-9A-Z]{16}\b": "an AWS access key",
    r"ASIA[0-9A-Z]{16}\b": "an AWS access key",
    r"gh(?<!\wgh)[pousr]_[A-Za-z0-9]{30,}": "a GitHub token",
    r"github_pat_\w{22,}": "a GitHub token",
    r"glpat-[\w-]{20,}": "a GitLab token",
    r"xox[abeprs]-\d[\w-]{10,}": "a Slack token",
    r"sk-(?<![\w-]sk-)(?=[\w-]{0,60}[A-Za-z0-9]{16})(?=[\w-]{0,60}\d)[\w-]{20,}": "an API key",
    r"k_live_[A-Za-z0-9]{16,}(?<=[sr]k_live_\w+)": "a Stripe key",
    r"sb_secret_[\w-]{20,}": "a Supabase key",
    r"AIza[\w-]{35}": "a Google API key",
    r"hf_(?<!\whf_)[A-Za-z]{34}\b": "a Hugging Face token",
    r"npm_(?<!\wnpm_)[A-Za-z0-9]{36}\b": "an npm token",
    r"eyJ[\w-]{10,2000}\.eyJ[\w-]{10,4000}\.[\w-]{20,}": "a signed token",
    # Not one that stands in for a password, such as $PASSWORD or <secret>.
    r"://[^\s/:@]{0,100}:(?!(?i:pass(?:word)?|secret|x+)@)[^\s/@$<{*%][^\s/@]{5,200}@\w": "a URL's password",
    r"(?i:secret_access_key)[\"']?\s*[=:]\s*[\"']?[A-Za-z0-9/+]{40}": "an AWS secret key",
}


class Forbidden(Struct, frozen=True, omit_defaults=True):
    """One item of a policy's `forbid`."""

    # None stands for the built-in patterns of credentials.
    pattern: str | None = None
    reason: str | None = None


# Each with its policy's path, unless that is hidden.
Rules = Sequence[tuple[bytes | None, Forbidden]]


class Policy(Struct, frozen=True, omit_defaults=True):
    """What a POLICY.md requires to be read, and what it forbids."""

    # From the root, or from the policy's folder.
    read: tuple[str, ...] = ()
    forbid: tuple[Forbidden, ...] = ()


def parse_policy(data: bytes, encoding: str | None = None) -> Policy:
    """Other keys, such as a title, are let be, unless they look like a slip that would lift a rule."""
    fields = parse_page(data, encoding).fields
    given: dict[str, tuple[list[Yaml], int]] = {}
    for key, value in fields.values.items() if fields else ():
        assert fields
        name, line = key.strip().lower(), fields.lines[key]
        items: list[Yaml] = value if isinstance(value, list) else [value] * (value is not None)
        if name in given or len(items) > _MOST:
            raise refusal(f"give {name} once, with at most {_MOST} items.", line)
        if name in _KEYS:
            given[name] = items, line
        elif meant := [k for k in _KEYS if name.startswith(k)] or difflib.get_close_matches(
            name, _KEYS, 1, 0.8
        ):
            raise refusal(f"{key!r} would have no effect. Write {meant[0]}.", line)
    (read, read_line), (forbid, forbid_line) = (given.get(key, ([], 0)) for key in _KEYS)
    return Policy(
        tuple(_reading(item, read_line) for item in read),
        tuple(_forbidden(item, forbid_line) for item in forbid),
    )


def _reading(item: Yaml, line: int) -> str:
    if not isinstance(item, str) or item.strip().rpartition("/")[2].encode() not in READINGS or ".." in item:
        raise refusal(
            "read takes paths of policies and skills, like /POLICY.md or /skills/house-rules/SKILL.md.", line
        )
    path = normal_path(item.strip().encode()).decode()
    return path if item.strip().startswith("/") else path[1:]


def _forbidden(item: Yaml, line: int) -> Forbidden:
    if isinstance(item, str) and item.strip().lower() == CREDENTIALS:
        return Forbidden()
    parts = {key.strip().lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    pattern, reason = parts.pop("pattern", None), parts.pop("reason", None)
    if parts or not pattern or not isinstance(pattern, str) or not isinstance(reason, str | None):
        raise refusal(f"forbid takes {CREDENTIALS}, or items like {{pattern: 'REGEX', reason: TEXT}}.", line)
    try:
        matches_nothing = compile_regex(pattern).search("", timeout=1)
    except (ValueError, TimeoutError) as error:
        fix = "Simplify it, or escape punctuation."
        raise refusal(f"{pattern!r} is no regular expression ({error}). {fix}", line) from None
    if matches_nothing:
        raise refusal(f"{pattern!r} matches empty text, and would forbid everything. Use + for *.", line)
    return Forbidden(pattern, reason and " ".join(reason.split()))


@lru_cache(1000)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    return regex.compile(pattern, regex.MULTILINE)


def _patterns(rules: Rules) -> Iterator[tuple["regex.Pattern[str]", str]]:
    for path, rule in rules:
        policy = display_path(path) if path else "a policy"
        if rule.pattern is None:
            for pattern, what in _CREDENTIALS.items():
                fix = rule.reason or "Leave it out, and say where it is kept."
                yield _compiled(pattern), f"this looks like {what}, and {policy} forbids credentials. {fix}"
        else:
            what = f"text that matches {rule.pattern!r}" if path else "this text"
            yield (
                _compiled(rule.pattern),
                f"{policy} forbids {what}. {(path and rule.reason) or 'Leave it out.'}",
            )


def _first(rules: Rules, text: str, counts: Callable[["regex.Match[str]"], bool]) -> tuple[int, str] | None:
    """The position and the reason of a match that counts."""
    for pattern, reason in _patterns(rules):
        try:
            for match in pattern.finditer(text, timeout=_SECONDS, concurrent=len(text) > _SMALL):
                if counts(match):
                    return match.start(), reason
        except TimeoutError:
            raise CairnError(
                errno.EINVAL, f"a policy's pattern took over {_SECONDS:.0f} s on it. Ask for a simpler one."
            ) from None
    return None


async def _search(
    rules: Rules, text: str, counts: Callable[["regex.Match[str]"], bool]
) -> tuple[int, str] | None:
    if len(text) > _SMALL:
        return await trio.to_thread.run_sync(_first, rules, text, counts)
    return _first(rules, text, counts)


def _touches(start: int, stop: int, match: "regex.Match[str]") -> bool:
    return match.start() < stop and match.end() > start


def _needs_letters(rules: Rules) -> bool:
    """Credentials are ASCII, and so are found without knowing the encoding. A policy's own pattern is not."""
    return any(rule.pattern is not None for _, rule in rules)


def _unreadable(line: int | None) -> CairnError:
    return refusal(f"this is not valid UTF-8, so a policy cannot check it. {SET_ENCODING}", line)


def _stray_byte(data: bytes, encoding: str, *, is_cut: bool) -> int | None:
    """The place of the first that is not text in that encoding. Either end may be within a character."""
    place = None
    for skip in range(0, 4 if is_cut else 1, 2 if encoding in WIDE else 1):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data[skip:])
        except UnicodeDecodeError as error:
            place = max(place or 0, skip + error.start)
        else:
            return 0 if encoding in WIDE and "\0" in text.strip("\0") else None
    return place


def _encodings(data: bytes, mark: str | None, fallback: str | None, *, is_cut: bool) -> list[str]:
    """Each that the bytes may be text in, so that no way of saving hides a match. UTF-8 is always one."""
    if mark in WIDE:
        return [mark, "utf-8"]
    wide = WIDE if looks_binary(data) else ()
    found = [name for name in wide if _stray_byte(data, name, is_cut=is_cut) is None]
    if fallback and _stray_byte(data, "utf-8", is_cut=is_cut) is not None:
        found.append(fallback)
    return [*found, "utf-8"]


def _readings(parts: Sequence[bytes], encodings: list[str]) -> Iterator[list[str]]:
    """The parts as text in each encoding, the likeliest last. A Mac may save an accent apart."""
    for encoding in reversed(encodings):
        decoder = codecs.getincrementaldecoder(encoding)("replace" if encoding == encodings[0] else "ignore")
        texts = [decoder.decode(part).replace("\r\n", "\n").removeprefix(BOM) for part in parts]
        yield texts
        if (composed := [unicodedata.normalize("NFC", text) for text in texts]) != texts:
            yield composed


async def require_allowed(rules: Rules, content: Content) -> None:
    """Of a binary file, only the first MiB is looked at."""
    found_mark = marked(await content.read(0, min(content.size, 4))) if content.is_whole else None
    mark, lines = found_mark.name if found_mark else None, 1
    for span_start, span_stop in content.spans:
        for start in range(span_start, span_stop, _CHUNK):
            # A wide character starts at a multiple of four, or of two.
            stop, first = min(start + _CHUNK, span_stop), max(start - _OVERLAP + -start % 4, 0)
            data = await content.read(first, min(stop + _OVERLAP, content.size))
            parts = data[: start - first], data[start - first : stop - first], data[stop - first :]
            encodings = _encodings(data, mark, content.encoding, is_cut=first > 0)
            for before, own, after in _readings(parts, encodings):
                is_new = partial(_touches, len(before), len(before) + len(own))
                if found := await _search(rules, before + own + after, is_new):
                    line = lines + own.count("\n", 0, max(found[0] - len(before), 0))
                    raise refusal(found[1], line if content.is_whole else None)
            if _needs_letters(rules) and not (
                mark in WIDE or looks_binary(parts[0].lstrip(b"\0") + parts[1])
            ):
                narrow = next(name for name in encodings if name not in WIDE)
                place = _stray_byte(parts[1], narrow, is_cut=start > 0)
                if place is not None:
                    raise _unreadable(lines + parts[1].count(10, 0, place) if content.is_whole else None)
            if "\0" in own and stop - span_start >= _CHUNK:
                return
            lines += own.count("\n")


def _is_final(match: "regex.Match[str]") -> bool:
    """Whether it matches whatever comes after the text. `AKIA…\\b` at the very end does not yet."""
    pattern, text, start = match.re, match.string, match.start()
    if not all(pattern.match(text + more, start, timeout=_SECONDS) for more in _NEXT_CHARACTERS):
        return False
    if not _REVOCABLE.search(pattern.pattern):
        return True
    # A partial match means that some way through the pattern has run into the end of the text.
    return not pattern.fullmatch(text, start, partial=True, timeout=_SECONDS)


class ForbiddenScreen:
    """Looks at a run of writes as they come, each with the end of the text before it."""

    def __init__(self, rules: Rules, start: int, before: bytes, encoding: str | None = None) -> None:
        """The run starts at the offset `start`, after the bytes `before`."""
        self._rules = rules
        self._size = 0
        self._is_binary = False
        self._decoder = Decoder(encoding, strict=False)
        # Whether all of the run could be text that a policy's own pattern must be able to read.
        self._must_be_read = _needs_letters(rules) and not (encoding or looks_binary(before))
        # Half of a CRLF waits for the next write.
        self._held_return = ""
        if len(before) < start:
            # These bytes may start within a character, and are not the start of a file.
            before = before.lstrip(_CONTINUATION_BYTES)
            self._decoder.decode(b" ")
        self._text = self._decode(before) if start else ""
        self._is_cut = len(before) < start and bool(before)
        # Where the run starts in `_text`, and the line that `_text` starts on, if that is known.
        self._run_start = len(self._text)
        self._line = None if start else 1

    async def feed(self, data: bytes) -> None:
        if self._is_binary:
            data = data[: max(_CHUNK - self._size, 0)]
        self._size += len(data)
        if not (new := self._decode(data)):
            return
        self._is_binary = self._is_binary or "\0" in new
        text = self._text + new
        if found := await _search(self._rules, text, self._counts):
            raise refusal(found[1], self._line_at(text, found[0]))
        self._must_be_read = self._must_be_read and not looks_binary(data)
        if self._must_be_read and new.endswith("\n") and (stray := _STRAY_BYTE.search(new)):
            raise _unreadable(self._line_at(text, len(self._text) + stray.start()))
        cut = max(len(text) - _OVERLAP - _MARGIN, 0)
        self._text, self._run_start = text[cut:], self._run_start - cut
        self._is_cut = self._is_cut or cut > 0
        if self._line:
            self._line += text.count("\n", 0, cut)

    def _line_at(self, text: str, place: int) -> int | None:
        return self._line + text.count("\n", 0, place) if self._line else None

    def _counts(self, match: "regex.Match[str]") -> bool:
        return match.end() > self._run_start and match.start() >= _MARGIN * self._is_cut and _is_final(match)

    def _decode(self, data: bytes) -> str:
        text = self._held_return + self._decoder.decode(data)
        self._held_return = "\r" * text.endswith("\r")
        return text.removesuffix("\r").replace("\r\n", "\n")
