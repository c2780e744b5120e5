import pytest

from backends.tables.values import compact, parse
from tests.formats.tables.tables import refused
from vfs.formats.tables import changed_columns, same_value

BIG, NEXT, ROUNDED = "7000000000000000003", "7000000000000000004", "7e+18"


def changes(base, saved):
    return compact(changed_columns(parse(base), parse(saved)))


def test_only_values_count():
    assert changes('{"a":1.10,"b":{"x":1,"y":2},"c":3}', '{"a":1.1,"b":{"y":2,"x":1e0}}') == "{}"
    assert not any(
        same_value(parse("1"), parse(other)) for other in ("true", '"1"', "[1]", "1e99999999999999999999")
    )
    assert not same_value(parse(BIG), parse(ROUNDED))


def test_numbers_that_a_tool_rounded_are_untouched():
    base = f'{{"note":"a","doc":{{"ref":{BIG}}},"amount":12345678901234567890.1200}}'
    saved = '{"note":"b","doc":{"ref":7000000000000000000},"amount":12345678901234567000}'
    assert changes(base, saved) == '{"note":"b"}'


@pytest.mark.parametrize(
    ("base", "saved", "expected"),
    [
        (f'{{"a":{BIG},"b":1}}', f'{{"a":{ROUNDED},"b":2}}', f'{{"a":{BIG},"b":2}}'),
        (f'{{"a":{BIG}}}', f'{{"moved":{ROUNDED}}}', f'{{"moved":{BIG}}}'),
        (f"[{BIG},{NEXT}]", f"[{ROUNDED},{ROUNDED},1]", f"[{BIG},{NEXT},1]"),
        (f"[[{BIG},1],[{NEXT},2]]", f"[[{ROUNDED},2],[{ROUNDED},1]]", f"[[{NEXT},2],[{BIG},1]]"),
        (BIG, NEXT, NEXT),
        (BIG, '"7000000000000000000"', '"7000000000000000000"'),
    ],
)
def test_a_changed_column_gets_its_digits_back(base, saved, expected):
    assert changes(f'{{"v":{base}}}', f'{{"v":{saved}}}') == f'{{"v":{expected}}}'


def test_rounding_alone_is_refused():
    with refused("the tool rounded it.*as a string"):
        changes(f'{{"v":{BIG}}}', f'{{"v":{ROUNDED}}}')


def test_digits_are_never_guessed():
    with refused("any of several"):
        changes(f'{{"v":[{BIG},{NEXT}]}}', f'{{"v":[{ROUNDED}]}}')
