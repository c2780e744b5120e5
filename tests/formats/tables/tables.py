import errno
from contextlib import contextmanager

import pytest

from backends import CairnError
from backends.tables.model import Column


def table(spec):
    """From `name:kind` words. The kind is text unless given, and `!` is NOT NULL."""
    words = ((*word.rstrip("!").split(":"), "text", word.endswith("!")) for word in spec.split())
    return [Column(name, kind, kind, nullable=not required) for name, kind, *_, required in words]


@contextmanager
def refused(saying):
    with pytest.raises(CairnError, match=saying) as caught:
        yield
    assert caught.value.errno == errno.EINVAL
