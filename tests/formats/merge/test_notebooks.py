import json

import pytest

from vfs.formats.merge import merge, merge_keeping_ours


def cell(name, source=None, run=None, kind="code"):
    found = {
        "cell_type": kind,
        "id": name,
        "metadata": {},
        "source": (source or f"{name} = 1").splitlines(True),
    }
    outputs = [{"output_type": "stream", "name": "stdout", "text": [f"run {run}\n"]}] if run else []
    return found | ({"execution_count": run, "outputs": outputs} if kind == "code" else {})


def book(cells, ids=True):
    cells = [{key: value for key, value in one.items() if ids or key != "id"} for one in cells]
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5 if ids else 4}
    return (json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n").encode()


A, B, C, D = map(cell, "abcd")


def note(source):
    return cell("n", source, kind="markdown")


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    "versions",
    [
        ([A], [A, B], [A, C], [A, C, B]),
        (
            [A, B],
            [A, cell("b", run=1)],
            [A, cell("b", "b = 1\né = 2")],
            [A, cell("b", "b = 1\né = 2", run=1)],
        ),
        [[cell("a", source)] for source in ("x\ny\nz", "X\ny\nz", "x\ny\nz\né", "X\ny\nz\né")],
        [[note(source)] for source in ("x", "x\nours", "x\ntheirs", "x\ntheirs\nours")],
    ],
)
def test_edits_to_different_cells_and_lines_both_survive(versions, ids):
    *texts, merged = (book(cells, ids) for cells in versions)
    assert merge("a.ipynb", *texts) == merged


def test_a_cell_is_followed_by_its_id_wherever_it_goes():
    ran = cell("a", run=1)
    assert merge("A.IPYNB", *map(book, ([A, B, C], [B, C, A], [ran, B, D, C]))) == book([B, D, C, ran])


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "kept", "clash"),
    [
        ([A], [cell("a", run=1)], [cell("a", run=2), B], [cell("a", run=1), B], "outputs of cell a"),
        ([A], [cell("a", "a = 1\no")], [cell("a", "a = 1\nt")], [cell("a", "a = 1\no")], "source of cell a"),
        ([A, B], [B], [cell("a", "t"), B, C], [B, C], "cell a"),
        ([A], [A, B], [cell("b", "t"), A], [B, A], "cell b"),
        ([A, B, C], [B, A, C], [A, C, B], [B, A, C], "the order of the cells"),
    ],
)
def test_a_clash_names_its_cell(base, ours, theirs, kept, clash):
    texts = [book(cells) for cells in (base, ours, theirs)]
    assert merge("a.ipynb", *texts) is None
    merged = merge_keeping_ours("a.ipynb", *texts)
    assert (merged.data, clash in merged.clashes) == (book(kept), True)


def test_without_ids_an_output_never_goes_to_another_cell():
    assert merge("a.ipynb", *(book(cells, ids=False) for cells in ([A], [cell("a", run=1)], [B]))) is None


def test_a_cell_that_became_markdown_gets_no_outputs():
    assert merge("a.ipynb", *map(book, ([A], [cell("a", run=1)], [cell("a", kind="markdown")]))) is None


def test_a_cell_that_one_side_runs_and_the_other_makes_markdown_stays_one_kind_of_cell():
    texts = book([A]), book([cell("a", run=1)]), book([cell("a", kind="markdown")])
    assert merge("a.ipynb", *texts) is None
    assert merge_keeping_ours("a.ipynb", *texts).data == texts[1]
