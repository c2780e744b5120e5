"""Which change wrote each line, found by walking from the newest text to the oldest."""

from typing import Generic, TypeVar

from vfs.formats.diff.lines import gaps, readable_lines, stored_lines

T = TypeVar("T")


class Blame(Generic[T]):
    """The change that wrote each line of a text.

    `lines` are the newest text's, with their ends. `labels` has None for each not yet attributed.
    """

    def __init__(self, text: bytes) -> None:
        self.lines = [line.encode("latin-1") for line in readable_lines(text)]
        self.labels: list[T | None] = [None] * len(self.lines)
        self._unattributed = len(self.lines)
        # The text that the walk has reached is `_reached`, less the last `_cut` bytes of its last line.
        # Cutting for real would copy a long line once for each append to it.
        self._reached, self._size, self._cut = stored_lines(text), len(text), 0
        # For each line reached, its place in `lines` if it is there and still unattributed.
        self._places: list[int | None] = list(range(len(self.lines)))

    @property
    def done(self) -> bool:
        return not self._unattributed

    def step(self, label: T, older: bytes) -> None:
        """The change `label` turned `older` into the text of the previous step."""
        if self.done:
            return
        if self._cut:
            self._reached[-1], self._cut = self._reached[-1][: -self._cut], 0
        # A diff could pair an unfinished last line with an equal one that was appended.
        if "".join(self._reached).startswith(older.decode("latin-1")):
            self.step_append(label, len(older))
            return
        lines = stored_lines(older)
        places: list[int | None] = []
        kept = 0
        for gap in gaps(lines, self._reached):
            for place in self._places[gap.new_start : gap.new_end]:
                self._attribute(place, label)
            places += self._places[kept : gap.new_start]
            places += [None] * (gap.end - gap.start)
            kept = gap.new_end
        self._places = places + self._places[kept:]
        self._reached, self._size = lines, len(older)

    def step_append(self, label: T, older_size: int) -> None:
        """The change `label` added all but the first `older_size` bytes of the previous step's text."""
        while self._size > older_size and not self.done:
            self._attribute(self._places[-1], label)
            length, excess = len(self._reached[-1]) - self._cut, self._size - older_size
            if excess < length:
                self._places[-1] = None
                self._size, self._cut = older_size, self._cut + excess
            else:
                del self._reached[-1], self._places[-1]
                self._size, self._cut = self._size - length, 0

    def _attribute(self, place: int | None, label: T) -> None:
        if place is not None:
            self.labels[place] = label
            self._unattributed -= 1
