"""The options of a load, in CSV, JSON and workbooks."""

import datetime
import io
import zipfile

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from tests.formats.tables.tables import refused, table
from vfs.formats.tables import load_csv, load_json, load_options, workbooks

ORDERS = table("id:integer note due:date total:decimal")
HEADER = ["id", "note", "due", "total"]


def options_of(text):
    return load_options((word.partition("=")[::2] for word in text.split()), "flag")


def loaded(data, options="", columns=ORDERS):
    file = io.BytesIO(data.encode() if isinstance(data, str) else data)
    return b"".join(load_csv(file, columns, options_of(options)).chunks()).decode()


def workbook(*rows, change=lambda sheet: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(file)
    return file.getvalue()


def edited(data, *replacements):
    """For what only a spreadsheet writes."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            part = old.read(name).replace(b" />", b"/>").replace(b"<v></v>", b"<v/>")
            for before, after in replacements:
                part = part.replace(before, after)
            new.writestr(name, part)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "options", "rows"),
    [
        ("due\n03.04.2024\n2024-03-04\n", "dates=dmy", "2024-04-03\n2024-03-04\n"),
        ("due\n03.04.2024\n", "dates=MDY", "2024-03-04\n"),
        ('id,total\n1,2\n2,1.234\n3,"1,234"\n', "decimal=comma", "1,2\n2,1234\n3,1.234\n"),
        ("id;total\n1;2\n2;1.234\n3;1,234\n", "decimal=comma", "1,2\n2,1234\n3,1.234\n"),
        ("id;total\n1;2\n2;1.234\n3;1,234\n", "decimal=point", "1,2\n2,1.234\n3,1234\n"),
        ("Report\n,a,ID,b,c\n0,x,1,y,z\n,a,ID,b,c\n1,id,2,,\n,sum,,,9\n", "ignore-extra", "1\n2\n"),
        ("a,note,id\nx,n,1\nid,b,note\n2,y,m\n", "ignore-extra", "n,1\nm,2\n"),
    ],
)
def test_an_option_settles_what_a_file_leaves_open(data, options, rows):
    assert loaded(data, options) == rows


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        ("due\n03.04.2024\n", "", "line 2.*--dates dmy or --dates mdy"),
        ("id;total\n1;1,234\n", "", "line 2.*--decimal point or --decimal comma"),
        ("id,a,b,c\n1,2,3,4\n", "", "no column 'a'.*--ignore-extra"),
        ("due\n12/31/2024\n", "dates=dmy", "line 2.*does not fit --dates dmy"),
        ("id,total\n1,2\n2,1.5\n", "decimal=comma", "line 3.*does not fit"),
        ("a,b,c,d\n1,x,,\n", "ignore-extra", "needs a header"),
        ("id,note,a\n1,x,y\n2,x\n", "ignore-extra", "line 3: there are 2 cells"),
        ("id\n1\n", "dates=ymd", "dates cannot be 'ymd'.*--dates dmy|mdy"),
    ],
)
def test_a_refusal_names_the_option(data, options, reason):
    with refused(reason):
        loaded(data, options)


def test_json_takes_the_same_options():
    options = options_of("dates=dmy decimal=comma ignore-extra")
    data = b'{"due": "03.04.2024", "total": "1.234", "colour": 1}'
    assert list(load_json(io.BytesIO(data), ORDERS, options)) == [(1, {"due": "2024-04-03", "total": "1234"})]
    assert options.summary("Done") == "Done. Ignored 'colour'."


@pytest.mark.parametrize("is_1904", [False, True])
def test_a_workbook_loads_what_its_cells_hold(is_1904):
    def change(sheet):
        sheet.merge_cells("A1:D1")
        sheet.merge_cells("B4:B5")
        sheet["B6"].number_format = "00000"
        sheet.parent.create_sheet("Empty")
        if is_1904:
            sheet.parent.epoch = CALENDAR_MAC_1904

    data = workbook(
        ["Orders"],
        [],
        [*HEADER, "check"],
        [1, "a_x000D_\nb", datetime.date(2024, 4, 3), 1.234, "#N/A"],
        [2, None, "31.12.2024", "1.234,5"],
        [3, 1234, None, 1e-7],
        [4, datetime.timedelta(hours=30), None, "=19.99*3"],
        [123456789012345],
        change=change,
    )
    data = edited(data, (b"<v/>", b"<v>59.969999999999992</v>"))
    assert loaded(data, "ignore-extra decimal=comma").split("\n") == [
        *('1,"a\r', 'b",2024-04-03,1.234', '2,"a\r', 'b",2024-12-31,1234.5', "3,01234,,0.0000001"),
        *("4,30:00:00,,59.97", "123456789012345,,,", ""),
    ]


def test_a_workbook_that_cannot_be_read_rightly_is_refused(monkeypatch):
    def with_second(sheet):
        sheet.parent.create_sheet("May").append([7, "x", None, 1])

    formula, two = workbook(HEADER, [1, None, None, "=1+1"]), workbook(HEADER, change=with_second)
    merged = workbook(HEADER, [1, "a", None, 5], [2], change=lambda sheet: sheet.merge_cells("D2:D3"))
    assert loaded(two, "sheet=may") == "7,x,,1\n"
    early = workbook(HEADER, [1, None, datetime.date(1900, 1, 1)])
    assert loaded(early) == "1,,1900-01-01,\n"
    with refused("line 2, column due: this cell has a date in early 1900"):
        loaded(edited(early, (b"<workbookPr", b'<fileVersion appName="Calc"/><workbookPr')))
    assert (
        loaded(workbook(["People"], ["name", "town"], ["_x005F_x0041_"]), "", table("name town"))
        == "_x0041_,\n"
    )
    for data, reason in [
        (formula, "line 2, column total: .*formula with no result"),
        (edited(formula, (b"<v/>", b"<v>0</v>")), "formula with no result"),
        (workbook(HEADER, [1, "a\nb"], [], [2, "#DIV/0!"]), "line 4, column note: .*#DIV/0!"),
        (workbook(HEADER, [9007199254740993]), "lost digits"),
        (workbook(HEADER, [1.234]), "not a whole number"),
        (workbook(HEADER, [1, None, 45292]), "not a date"),
        (merged, "line 3, column total: .*merged"),
        (two, "'Sheet', 'May'.*--sheet NAME"),
        (edited(two, (b"</sheetData>", b" " * (9 << 20) + b"</sheetData>")), "unpacks to 18 MiB"),
        (two[:-100], "damaged"),
    ]:
        with refused(reason):
            loaded(data)
    monkeypatch.setattr(workbooks, "MAX_CELLS", 5)
    with refused("at most 5 cells"):
        loaded(formula)
