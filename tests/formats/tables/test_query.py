import pytest

from backends.tables.model import Filter, Group, Order, Query
from tests.formats.tables.tables import refused, table
from vfs.formats.tables import parse_query

COLUMNS = table("id a.b doc:json order")


def parsed(text):
    return parse_query(text.encode(), COLUMNS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id=eq.a+b%26c,(d).e", Filter("id", "eq", "a+b&c,(d).e")),
        ("id=not.is.NULL", Filter("id", "is", "null", negated=True)),
        (r'id=in.(1,"a,\")",)', Filter("id", "in", ("1", 'a,")', ""))),
        ("id=in.()", Filter("id", "in", ())),
        ("id=like(any).{O*,P*}", Filter("id", "like", ("O*", "P*"), modifier="any")),
        ("%22a.b%22=wfts(french).le chat", Filter("a.b", "wfts", "le chat", modifier="french")),
        ('"order"=gt.1', Filter("order", "gt", "1")),
        ("doc->a->0->>b=eq.1", Filter("doc", "eq", "1", json_path=("a", "0", "b"), as_text=True)),
    ],
)
def test_filters_read_as_in_postgrest(text, expected):
    assert parsed(text) == Query(where=(expected,))


def test_conditions_nest():
    inner = Group("and", (Filter("id", "ov", "[1,2)"), Filter("doc", "cs", '{"a":[1,"}"]}')), negated=True)
    assert parsed('not.or=("a.b".eq."x,y", not.and(id.ov.[1,2),doc.cs.{"a":[1,"}"]}),id.lt.1.5)').where == (
        Group("or", (Filter("a.b", "eq", "x,y"), inner, Filter("id", "lt", "1.5")), negated=True),
    )


def test_columns_order_and_range_are_chosen():
    assert parsed("select=n:id,doc&order=id.desc.nullslast,doc&limit=0&offset=5") == Query(
        (), (("n", "id"), ("doc", "doc")), (Order("id", True, False), Order("doc")), 0, 5
    )
    assert parsed("select=*") == parsed("") == Query()
    assert len(parsed("select=*,n:id").select) == 5


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x=eq.1", "columns are: id, a.b"),
        ("order=x", "columns are"),
        ("id=5", "operators are: eq, neq"),
        ("id", "no value"),
        ("id=is.5", "not_null"),
        ("id=in(any).(1)", "not an operator"),
        ("id->a=eq.1", "cannot look inside"),
        ("id=in.(1", "expected"),
        ("or=(id.eq.1))", "expected"),
        ("order=id.down", "desc"),
        ("limit=-1", "whole number"),
        ("limit=1&limit=2", "twice"),
        ("select=id,id", "twice"),
        ("select=id::text", "casts"),
        ("id=eq.%ff", "UTF-8"),
        ("id=eq.%00", "NUL"),
        ("or=(" + "or(" * 40, "nested"),
    ],
)
def test_a_faulty_query_is_refused_with_what_is_valid(text, reason):
    with refused(reason):
        parsed(text)
