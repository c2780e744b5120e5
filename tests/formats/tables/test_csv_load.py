import io
import random
import tracemalloc
from functools import partial

import pytest

from backends.tables.model import Column
from backends.tables.values import Number
from tests.formats.tables.tables import refused, table
from vfs.formats.tables import LoadOptions, encoding, load_csv, rows_as_csv

SALES = table("id:integer! city_name total:decimal")
ROWS = "1,Tromsø,1.5\n2,,-2000.25\n"
CLEAN = "id,city_name,total\n" + ROWS


def opened(data, columns=SALES, **options):
    return load_csv(
        io.BytesIO(data.encode() if isinstance(data, str) else data), columns, LoadOptions(**options)
    )


def loaded(data, columns=SALES, **options):
    return b"".join(opened(data, columns, **options).chunks()).decode()


def values(kind, cells, delimiter=","):
    rows = "".join(f'1{delimiter}"{cell}"\n' for cell in cells)
    result = loaded(f"id{delimiter}v\n{rows}", table(f"id:integer v:{kind}"))
    return [line[2:] for line in result.splitlines()]


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",,\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in ";\t|"),
        CLEAN.replace(",", ", "),
        CLEAN.rstrip(),
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        "Sales report\nExported:,2024-01-31\n\n" + CLEAN,
        "Total,,\n,,\n" + CLEAN + ",,\n",
        " ID ,City Name,TOTAL\n" + ROWS,
        "id;city_name;total\n1;Tromsø;1,5\n2;;\u22122.000,25\n",
        '"id","city_name","total"\n"1","Tromsø","1.5"\n"2",,"-2,000.25"\n',
        "id,city_name,total\n1,Tromsø,1.5\n\ufeffid,city_name,total\n2,,-2000.25\n",
        "id,city_name,total\n1,Tromsø,1.5\nTotal,ID,city_name\n-2000.25,2,\n",
        "1,Tromsø,1.5\nid,city_name,total\n2,,-2000.25\n",
        ROWS,
        ROWS.replace(",", ";"),
    ],
)
def test_csv_as_people_save_it_loads_like_a_clean_one(data):
    assert opened(data).columns == ["id", "city_name", "total"]
    assert loaded(data) == ROWS


def test_a_header_may_name_some_columns_in_any_order():
    data = "Total;id\n1,5;7\n"
    assert (opened(data).columns, loaded(data)) == (["total", "id"], "1.5,7\n")


def test_without_a_header_generated_columns_may_be_left_out():
    columns = [*SALES, Column("twice", "integer", "integer", generated=True)]
    assert opened("1,a,2\n", columns).columns == ["id", "city_name", "total"]
    assert opened("1,a,2,4\n", columns).columns[-1] == "twice"


def test_a_row_that_holds_a_column_name_is_still_a_row():
    assert loaded("1,total,\n2,id,3\n") == "1,total,\n2,id,3\n"


def test_text_is_never_altered():
    rows = '1,,\n2,"",\n3,NULL,\n4, 007 ,\n5,"a\r\nb\r""c""\n\\.\n",\n6,"1,5",\n7,03/04/24,\n'
    assert loaded(rows) == rows
    assert loaded('id;city_name\n1;5" disk, red\n') == '1,"5"" disk, red"\n'
    assert loaded("v\na\n\\.\nb\n", table("v")) == 'a\n"\\."\nb\n'


def test_a_repeated_header_is_dropped_where_every_column_is_text():
    assert loaded("a_b,c\n1,2\n3,4\nA b,C\n5,6\n", table("a_b c")) == "1,2\n3,4\n5,6\n"


def test_an_empty_line_is_a_null_row_only_as_copy_writes_it():
    exported = partial(loaded, has_exported_nulls=True)
    assert exported('v\na\n\n""\nv\n', table("v")) == 'a\n\n""\nv\n'
    assert exported("v\r\na\r\n\r\n", table("v")) == "a\n"
    assert exported("v\na\n\n", table("v!")) == "a\n"
    assert exported("a,b\n,\n\n", table("a b")) == ",\n"
    assert exported("a,b\n,\n1,2\n", table("a b")) == ",\n1,2\n"
    assert exported("a,b\r\n1,2\r\n,\r\n", table("a b")) == "1,2\n"
    assert exported("a,b\nt,2\n,\n", table("a:boolean b")) == "t,2\n,\n"
    with refused("line 3: this empty row could be NULLs or left by a spreadsheet"):
        exported("a,b\nTRUE,2\n,\n,\n", table("a:boolean b"))
    with refused("line 3: this empty row could be NULLs"):
        loaded("a,b\n1,2\n,\n", table("a b"))
    assert loaded("b,a\r\n,\r\n\r\n", table("a b"), null_rows=True) == ",\n"


@pytest.mark.parametrize("kind", ["local_timestamp", "local_time"])
def test_a_column_with_no_zone_takes_no_offset(kind):
    plain = ["2024-03-04 10:00:00", "2024-03-04T10:00", "2024-03-04 2:30 PM", "now"]
    plain += (
        ["10:00", "2:30 p.m."] if kind == "local_time" else ["-infinity", "0044-03-15 10:00:00 BC", "today"]
    )
    plain += [f"2024-03-04T10:00:00{zone}" for zone in ("Z", ".5Z", "+00:00", "+00", " UTC")]
    assert len(values(kind, plain)) == len(plain)
    for zone in ("+00:30", "+02:00", "-03", " Etc/GMT+2", " Europe/Berlin", " CEST"):
        with refused("line 2, column v: .*has a time zone"):
            values(kind, [f"2024-03-04T10:00:00{zone}"])
    with refused("has a time zone"):
        values(kind, ["Mon Mar  4 10:00:00 CET 2024"])


def test_an_empty_file_has_no_rows():
    assert loaded("") == loaded("\n") == loaded("id,total") == ""


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("decimal", ["1,234", "0,5"], ["1.234", "0.5"]),
        ("decimal", ["1,234", "0.5"], ["1234", "0.5"]),
        ("decimal", ["1.234", "1e-7", "NaN", ""], ["1.234", "1e-7", "NaN", ""]),
        ("decimal", ["1\u202f234,5", "1'234.5", "(1,23,456.00)"], ["1234.5", "1234.5", "-123456.00"]),
        ("integer", ["1,234", " 5 ", "6.0", "+7"], ["1234", "5", "6", "7"]),
        ("boolean", ["TRUE", "No"], ["t", "f"]),
        ("date", ["03.04.2024", "31.12.2024"], ["2024-04-03", "2024-12-31"]),
        ("date", ["3/4/2024", "12/31/2024"], ["2024-03-04", "2024-12-31"]),
        ("date", ["1/1/2024", "2024/3/4", "Mar 4, 2024"], ["2024-01-01", "2024-03-04", "2024-03-04"]),
        ("timestamp", ["2024-03-04 10:00 Europe/Istanbul"], ["2024-03-04 10:00:00 Europe/Istanbul"]),
        ("timestamp", ["31/12/2024 12:05 AM"], ["2024-12-31 00:05:00"]),
        ("timestamp", ["2024-03-10 02:30:00.5+05:45"], ["2024-03-10 02:30:00.5+05:45"]),
    ],
)
def test_numbers_and_dates_are_read_as_their_column_settles(kind, cells, expected):
    assert values(kind, cells) == expected


def test_decimal_commas_in_one_column_settle_another():
    assert loaded("id;total\n1.234;1.234\n2;0,5\n") == "1234,1234\n2,0.5\n"


@pytest.mark.parametrize(
    ("kind", "cells", "delimiter", "reason"),
    [
        ("date", ["03/04/2024"], ",", "2024-03-04 or 2024-04-03"),
        ("date", ["03/04/2024", "31/12/2024", "12/31/2024"], ",", "ambiguous"),
        ("date", ["31/12/24"], ",", "four digits"),
        ("date", ["45292"], ",", "not a date"),
        ("timestamp", ["2024-03-04 10:00 UTC+2"], ",", "ambiguous time zone"),
        ("timestamp", ["2024-03-04T10:00:00GMT-03:00"], ",", "ambiguous time zone"),
        ("timestamp", ["Mon Mar  4 10:00:00 IST 2024"], ",", "ambiguous time zone"),
        ("decimal", ["1,234"], ",", "1.234 or 1234"),
        ("decimal", ["1.234"], ";", "ambiguous"),
        ("decimal", ["1.234", "0,5"], ",", "ambiguous"),
        ("decimal", ["5%"], ",", "not a number"),
        ("integer", ["1.234"], ",", "ambiguous"),
        ("integer", ["1.5"], ",", "not a whole number"),
        ("integer", ["9.0072E+15"], ",", "lost digits"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_line_and_column(kind, cells, delimiter, reason):
    with refused(f"line 2, column v: .*{reason}"):
        values(kind, cells, delimiter)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("id,ctiy,total\n1,a,2\n", "line 1: there is no column 'ctiy'.*id, city_name, total"),
        ("Report\nid;ctiy;total\n1;a;2\n", "line 2: there is no column 'ctiy'"),
        ("id,ctiy_name,total\n" + CLEAN, "line 1: this could be a row or a header"),
        ("7,a\n" + CLEAN, "line 1: this could be a row"),
        ("id,ID\n1,2\n", "line 1: .* twice"),
        (CLEAN + "3,a\n", "line 4: there are 2 cells, not 3"),
        (CLEAN + "3,a,1,\n", "line 4: there are 4 cells"),
        ("id,total,\n1,2,3\n", "line 2, column 3: .*no heading"),
        ("1,a\n", "line 1: .*Begin with a header"),
        (CLEAN + '3,"a,1\n4,b,2\n', "line 4: a quote is not closed"),
        (CLEAN + '3,"a,1\n4,"b",2\n', "line 4: a quote is not closed"),
        (CLEAN + "3,a\0,1\n", "line 4: a NUL"),
        (CLEAN.encode() + b"3,\xe9,1\n", "line 4: this is not valid UTF-8"),
        (b"PK\x03\x04", "no .xlsx workbook"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(data, reason):
    with refused(reason):
        loaded(data)


@pytest.mark.parametrize("header", ["name,emial", "nmae,emial", "People\nnmae,emial", "nmae;emial"])
def test_a_mistyped_header_is_not_loaded_into_text_columns(header):
    with refused("there is no column"):
        loaded(f"{header}\nAda,ada@example.com\n", table("name email"))


def test_a_record_is_traced_to_its_line():
    load = opened('Title\nid,city_name\n1,"a\nb"\n\n2,c\n')
    assert [load.line_of(1), load.line_of(2)] == [3, 6]


@pytest.mark.parametrize("seed", range(60))
def test_any_export_loads_back_unchanged_wherever_blocks_end(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(encoding, "BLOCK", rng.randrange(24, 200))
    pieces = ['"', ",", ";", "\t", "\n", "\r", "\r\n", " ", "\\.", "NULL", "é", "😀", "1"]
    makers = {
        "text": lambda: "".join(rng.choices(pieces, k=rng.randrange(4))),
        "decimal": lambda: Number(f"{rng.uniform(-99, 99):.3f}"),
        "json": lambda: {"k": rng.choice(pieces)},
        "boolean": lambda: rng.random() < 0.5,
    }
    kinds = rng.choices(list(makers), [4, 1, 1, 1], k=rng.randint(1, 4))
    columns = table(" ".join(f"c{index}:{kind}" for index, kind in enumerate(kinds)))
    rows = [{c.name: makers[c.kind]() if rng.random() < 0.8 else None for c in columns} for _ in range(40)]
    header = ",".join(column.name for column in columns).encode()
    body = rows_as_csv(rows, columns)
    assert loaded(header + b"\n" + body, columns, has_exported_nulls=True) == body.decode()

    rows = [row for row in rows if any(value is not None for value in row.values())]
    lines = [header, *(rows_as_csv([row], columns)[:-1] for row in rows), b""]
    saved = b"\r\n".join(lines).decode().encode(rng.choice(["utf-8", "utf-16"]))
    assert loaded(saved, columns) == rows_as_csv(rows, columns).decode()


def test_memory_does_not_grow_with_the_file(monkeypatch):
    monkeypatch.setattr(encoding, "BLOCK", 1 << 16)
    rows = b'1,"' + b"a, " * 100 + b'",2.5\n'
    load = opened(rows * 40_000)
    tracemalloc.start()
    size = sum(map(len, load.chunks()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == len(rows) * 40_000
    assert peak < size / 3


@pytest.mark.parametrize("delimiter", ";\t|")
def test_only_decimal_commas_and_delimiters_change(delimiter):
    data = 'id;city_name;total\r\n1;a;1\r\n2;"b,\r\nc";2,50\r\n3;d, e;0,1234\r\n4;f;1,234\r\n;;\r\n'
    assert loaded(data.replace(";", delimiter)) == '1,a,1\n2,"b,\r\nc",2.50\n3,"d, e",0.1234\n4,f,1.234\n'
