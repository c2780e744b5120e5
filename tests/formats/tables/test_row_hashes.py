"""Which rows a save takes back, judged by the hashes of earlier exports."""

import pytest

from vfs.formats.tables.row_hashes import MAX_CELLS, Export, RowHasher, differences, rows_taken_back

COLUMNS = ("id", "price", "note")


def hashed(rows, key=("id",)):
    hasher = RowHasher("csv", COLUMNS, key, is_whole=True)
    hasher.feed([f"{row}\n".encode() for row in (",".join(COLUMNS), *rows.split())])
    return hasher.hashes()


def count(exports, current, saved, *, is_read=True, key=("id",)):
    pair = hashed(current, key), hashed(saved, key)
    return len(rows_taken_back([Export(hashed(one, key), *pair, is_read) for one in exports]))


@pytest.mark.parametrize(
    ("current", "saved", "rows"),
    [
        ("1,99, 2,20,", "1,10, 2,21,", 1),
        ("1,99, 2,20,", "1,10,mine 2,20,", 1),
        ("1,99,theirs 2,20,", "1,10,mine 2,20,", 1),
        ("1,10, 2,20, 3,30,", "1,11, 2,20,", 1),
        ("1,10,", "1,11, 2,20,", 1),
        ("1,99, 2,20,", "1,99,mine 2,21,", 0),
        ("1,99, 2,20,", "1,98, 2,20,", 0),
        ("1,99,theirs 2,22,", "1,10,theirs 2,22,", 0),
    ],
)
def test_a_save_is_judged_against_the_closest_export(current, saved, rows):
    assert count(["1,10, 2,20,", current], current, saved) == rows


def test_a_changed_cell_is_set_or_deleted_only_after_a_read():
    old, current = "1,10, 2,20,", "1,99, 2,20,"
    for saved in ("1,11, 2,20,", "2,20,"):
        assert count([old], current, saved) == 1
        assert count([old, current], current, saved, is_read=False) == 1
        assert count([old, current], current, saved) == 0


def test_a_write_is_taken_back_only_by_its_own_run_or_by_the_next_draft():
    first, second = hashed("1,10,"), hashed("1,99,")
    write = Export(second, second, first, is_read=False, written=differences(first, second))
    export, draft = Export(first, second, first, is_read=True), Export(first, second, first, False, set())
    assert rows_taken_back([export, write])
    assert not rows_taken_back([export, write._replace(is_of_this_run=True)])
    assert not rows_taken_back([draft, write])


def test_equal_rows_without_a_key_are_counted():
    assert count(["1,10,", "1,10, 1,10,"], "1,10, 1,10,", "1,10,", key=()) == 1


def test_a_large_export_has_no_hashes():
    hasher = RowHasher("csv", COLUMNS, ("id",), is_whole=True)
    hasher.feed([b"1,2,3\n"] * (MAX_CELLS // 3 + 2))
    assert hasher.hashes() is None
