import pytest

from tests.formats.tables.tables import table
from vfs.formats.tables import JsonArray, MarkdownTable, SpreadsheetCsv


def rendered(renderer, *records):
    fed = renderer.feed([]) + b"".join(renderer.feed([record.encode() + b"\n"]) for record in records)
    return (fed + renderer.finish()).decode()


def test_a_json_array_has_a_row_a_line():
    assert rendered(JsonArray()) == "[]\n"
    assert rendered(JsonArray(), '{"a":1}', "{}") == '[\n{"a":1},\n{}\n]\n'


def test_markdown_cells_stay_text():
    assert rendered(MarkdownTable(), "first_name,b", '"a|b\\\r\n`c`",<i>_x_ &lt;') == (
        "| first_name | b |\n| --- | --- |\n| a\\|b\\\\<br>\\`c\\` | &lt;i&gt;\\_x\\_ &amp;lt; |\n"
    )


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        *(("text", cell, "'" + cell) for cell in ("=1+1", "+1", "-1", "@a", "  =1", "1234567890123456")),
        ("text", "\ta", '"\'\ta"'),
        ("text", '"\ra"', '"\'\ra"'),
        ("text", "", ""),
        ("decimal", "-1.50000000000000000", "-1.50000000000000000"),
        ("decimal", "-Infinity", "'-Infinity"),
        ("integer", "-9007199254740993", "'-9007199254740993"),
    ],
)
def test_a_spreadsheet_gets_no_formula_and_rounds_nothing(kind, cell, expected):
    assert rendered(SpreadsheetCsv(table(f"v:{kind}")), "-1", cell) == f"\ufeff'-1\r\n{expected}\r\n"
