"""The encoding of text that has no byte order mark and is not UTF-8."""

from contextlib import suppress

from backends.decoding import NotTextError, decoded, marked
from backends.postgres.replies import EncodingSetting

LEGACY_ENCODING = "windows-1252"


class WorkspaceEncoding:
    """The workspace's encoding for text that is not UTF-8, as a lease last heard it.

    A change to it raises the number of every view.
    """

    def __init__(self) -> None:
        # With None, such text is refused.
        self.name: str | None = None
        self._view = 0

    def learn(self, view: int, setting: EncodingSetting) -> None:
        if view >= self._view:
            self.name, self._view = setting.name, view


def legacy_as_utf8(data: bytes, setting: str | None) -> bytes:
    """A whole version that `is_legacy_text`, as the first release read it. Every reader can take the result.

    It stays as it is if that release refused it too, or if the workspace's `setting` can read it.
    """
    if marked(data):
        return data
    even, odd = data[0::2].count(0), data[1::2].count(0)
    text = data.decode(errors="surrogateescape")
    stray = len(text) - len(text.encode(errors="ignore").decode())
    sound = len(text) - len(text.encode("ascii", "ignore")) - stray
    with suppress(UnicodeDecodeError):
        if even or odd:
            return data.decode("utf-16-le" if odd > even else "utf-16-be").encode()
        if stray > sound and not (setting and _is_readable(data, setting)):
            return data.decode(LEGACY_ENCODING).encode()
    return data


def _is_readable(data: bytes, setting: str) -> bool:
    try:
        decoded(data, setting)
    except NotTextError:
        return False
    return True
