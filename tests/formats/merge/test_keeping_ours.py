import pytest

from vfs.formats.merge import Merged, is_markdown, merge_keeping_ours
from vfs.formats.merge.files import Format, format_of


def kept(name, *texts):
    """Texts are written with | for a line end."""
    merged = merge_keeping_ours(name, *(f"{text}|".replace("|", "\n").encode() for text in texts))
    return merged and (merged.data.decode().replace("\n", "|")[:-1], *merged.clashes)


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "result"),
    [
        ("a|b|c|d", "a|O|c|d", "a|T|c|D", ("a|O|c|D", "line 2: O")),
        ("a|b|c", "a|O|c", "A|T|C", ("A|O|C", "line 2: O")),
        ("a|b|c", "a|b|O", "new|a|b|T", ("new|a|b|O", "line 4: O")),
        ("a|fee 1", "a|fee 2", "a|fee 3|more", ("a|fee 2|more", "line 2: fee 2")),
        ("a|b|c|d", "a|c|d", "a|T|c|D", ("a|c|D", "line 2: b")),
        ("a|b|c|d|e", "a|O|c|d|e", "a|c|d|e|b", ("a|O|c|d|e", "line 2: O")),
        ("a|b|c|d|e", "b|c|d|e|a", "b|c|a|d|e", ("b|c|d|e|a", "line 1: a")),
    ],
)
def test_ours_wins_a_line_and_their_other_changes_stay(base, ours, theirs, result):
    assert kept("a.txt", base, ours, theirs) == result


def test_a_clash_in_front_matter_names_its_key():
    page = "---|title: Harbour|modified: {}|{}---|Depth is {}.|The fee is {}.".format
    assert kept("a.md", page(1, "", 4, 10), page(3, "", 4, 12), page(2, "by: b|", 5, 10)) == (
        page(3, "by: b|", 5, 12),
        "key modified",
    )


def test_a_clash_in_json_names_its_key():
    config = '{{"db": {{"port": {}, "host": "{}"}}}}'.format
    assert kept("a.json", config(1, "x"), config(2, "x"), config(3, "y")) == (config(2, "y"), "key db.port")


def test_without_a_clash_it_is_the_plain_merge():
    assert merge_keeping_ours("a.txt", b"a\nb\n", b"A\nb\n", b"a\nB\n") == Merged(b"A\nB\n", ())


def test_binary_content_is_not_merged():
    assert merge_keeping_ours("a.txt", b"a\n\0", b"b\n\0", b"c\n\0") is None


def test_clashes_are_few_short_and_printable():
    base, ours, theirs = (
        b"".join(b"%d\n%d%s\n" % (n, n, end * 99) for n in range(30)) for end in (b"a", b"\x1b\xff", b"c")
    )
    clashes = merge_keeping_ours("a.txt", base, ours, theirs).clashes
    assert (len(clashes), clashes[-1]) == (20, "11 more places")
    assert all(clash.isprintable() and len(clash) <= 61 for clash in clashes)


def test_names_tell_prose_and_markdown():
    names = ["a.md", "/x/A.MD", b"a.markdown", "a.txt", "README", "requirements.txt", "a.log", "Makefile"]
    assert [name for name in names if is_markdown(name)] == names[:3]
    assert [name for name in names if format_of(name) in (Format.MARKDOWN, Format.PROSE)] == names[:5]
