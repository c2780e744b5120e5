"""What a view hides shows at no interface, whatever work has been done.

To hunt for more: MARKER_SEEDS=1-20 MARKER_ROUNDS=3 MARKER_TRIES=100 pytest tests/hidden
"""

import base64
import gzip
import io
import os
import zipfile
import zlib

import pytest

from tests.hidden.marker import FILE, MARKER, PLANTED, excerpt
from tests.hidden.reader import KINDS, Reader
from tests.hidden.world import World, leave_waiting

_FIRST, _, _LAST = os.environ.get("MARKER_SEEDS", "0").partition("-")
ROUNDS = int(os.environ.get("MARKER_ROUNDS", "1"))
TRIES = int(os.environ.get("MARKER_TRIES", "8"))


def _zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inside", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "encode",
    [
        bytes.upper,
        base64.b16encode,
        base64.b64encode,
        base64.urlsafe_b64encode,
        gzip.compress,
        zlib.compress,
        lambda data: _zipped(gzip.compress(data)),
        lambda data: b"%" + data.hex("%").encode(),
        lambda data: data.decode().encode("utf-16"),
    ],
)
def test_the_marker_is_found_in_any_encoding(encode):
    for before in ("a", "ab", "abc"):
        assert excerpt(encode(f"{before}{FILE} and more".encode()))
        assert not excerpt(encode(f"{before}{MARKER[:4]} and more".encode()))


def _missed_by_wide(reader, kind):
    missed = set(PLANTED)
    for answer in kind(reader, changing=False):
        if not (missed := {word for word in missed if not excerpt(answer.data, word)}):
            break
    return missed


@pytest.mark.timeout(300 * ROUNDS + 10 * TRIES)
@pytest.mark.parametrize("seed", range(int(_FIRST), int(_LAST or _FIRST) + 1))
def test_the_marker_shows_to_a_wide_agent_and_never_to_a_narrow_one(tmp_path, seed):
    with World(tmp_path, seed) as world:
        try:
            world.start()
            world.work(ROUNDS)
            leave_waiting(world)
        except BaseException as error:
            error.add_note("\n".join(world.steps))
            raise
        with Reader(world, "wide", TRIES) as wide:
            wide.start()
            assert {kind.__name__: _missed_by_wide(wide, kind) for kind in KINDS} == {
                kind.__name__: set() for kind in KINDS
            }
        with Reader(world, "narrow", TRIES) as narrow:
            narrow.start()
            answers = [
                answer
                for changing in (False, True)
                for kind in KINDS
                for answer in kind(narrow, changing=changing)
            ]
    leaks = {
        answer.interface: (answer.question, shown) for answer in answers if (shown := excerpt(answer.data))
    }
    assert not leaks, "\n".join([*(f"{name}: {leak}" for name, leak in leaks.items()), *world.steps])
    understood = {answer.interface for answer in answers if answer.is_understood}
    unasked = {
        answer.interface: answer.data[-300:] for answer in answers if answer.interface not in understood
    }
    assert not unasked, f"Add these to questions.py: {unasked}"
