import errno

import pytest

from tests.observing import fails_with
from vfs.formats.quantities import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("1 hour 30 mins", 5400),
        (" 7D ", 604800),
        ("2w", 1209600),
        ("0.5s", 0.5),
    ],
)
def test_a_length_of_time_is_read_as_people_write_it(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "10", "m", "0s", "-5m", "5ms", "1month", "1h30", "1e3s", "1,5h", "9999w"]
)
def test_what_would_be_a_guess_is_refused(text):
    with fails_with(errno.EINVAL, "Write it like 30s"):
        parse_duration(text)
