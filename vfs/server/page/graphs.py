"""Laying out a workflow's steps from the top down, for a template to draw as SVG."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

WIDTH, HEIGHT = 232, 56

_LANE, _GAP_ACROSS, _GAP_DOWN, _MARGIN = 8, 20, 36, 4
# No step can have this name.
_TRIGGER = ""


class Box(NamedTuple):
    """One step, and where it is drawn."""

    name: str
    title: str
    x: float
    y: float


class Graph(NamedTuple):
    """A workflow, laid out."""

    width: float
    height: float
    # The first is the trigger's.
    boxes: list[Box]
    # As SVG paths.
    arrows: list[str]
    box_width: int = WIDTH
    box_height: int = HEIGHT


def lay_out(trigger: str, steps: Sequence[Mapping[str, Any]]) -> Graph:
    """Each step comes after those that it needs. An arrow has a lane in each row that it passes."""
    needs = {step["name"]: list(step["needs"]) or [_TRIGGER] for step in steps}
    row_of = {_TRIGGER: 0}
    # For each row, its boxes and lanes, each with what leads to it from the row above.
    rows: defaultdict[int, dict[str, list[str]]] = defaultdict(dict, {0: {_TRIGGER: []}})
    for name, needed in needs.items():
        row = row_of[name] = 1 + max(row_of[other] for other in needed)
        rows[row][name] = needed
        for other in needed:
            for passed in range(row_of[other] + 1, row):
                rows[passed][other] = [other]
    middles: dict[tuple[int, str], float] = {}
    width = 0
    for row in range(len(rows)):
        pull = {n: fmean([middles[row - 1, one] for one in above] or [0]) for n, above in rows[row].items()}
        widths = {n: WIDTH if row_of[n] == row else _LANE for n in sorted(pull, key=pull.__getitem__)}
        across = sum(widths.values()) + _GAP_ACROSS * (len(widths) - 1)
        left, width = -across / 2, max(width, across)
        for name, own in widths.items():
            middles[row, name] = left + own / 2
            left += own + _GAP_ACROSS
    middles = {place: x + width / 2 + _MARGIN for place, x in middles.items()}
    titles = {_TRIGGER: trigger} | {step["name"]: step["title"] for step in steps}
    boxes = [
        Box(name, titles[name], middles[row, name] - WIDTH / 2, _top(row)) for name, row in row_of.items()
    ]
    arrows = []
    for name, needed in needs.items():
        for other in needed:
            lanes = [middles[row, other] for row in range(row_of[other], row_of[name])]
            arrows.append(_arrow(row_of[other], [*lanes, middles[row_of[name], name]]))
    return Graph(width + 2 * _MARGIN, _top(len(rows) - 1) + HEIGHT + _MARGIN, boxes, arrows)


def _top(row: int) -> int:
    return _MARGIN + row * (HEIGHT + _GAP_DOWN)


def _arrow(first_row: int, middles: list[float]) -> str:
    """It ends with a short straight part, so that its head points down."""
    path = f"M{middles[0]:g} {_top(first_row) + HEIGHT}"
    for row, (start, end) in enumerate(pairwise(middles), first_row):
        top, bottom = _top(row) + HEIGHT, _top(row + 1) - 8
        bend = (top + bottom) / 2
        path += f"V{top}C{start:g} {bend:g} {end:g} {bend:g} {end:g} {bottom}"
    return f"{path}v7"
