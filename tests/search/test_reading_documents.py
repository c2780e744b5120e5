import errno
import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends import CairnError
from tests.search.documents import docx_with, pdf_with
from vfs.search.chunking import documents, formats
from vfs.search.chunking.formats import LARGEST, is_document, passages_of
from vfs.search.chunking.passage import Passage


def refusal_of(name, data):
    with pytest.raises(CairnError) as raised:
        passages_of(name, data)
    return raised.value


def test_documents_are_known_by_name_in_any_case():
    names = [b"a.pdf", b"/x/A.PDF", b"b.Docx", b"pdf", b"a.pdf.txt", b"a.pdf/notes", b"c.doc"]
    assert [name for name in names if is_document(name)] == names[:3]


def test_a_pdf_is_numbered_by_page_from_any_folder_and_thread(tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    pdf = pdf_with(["Café opens\nat nine", "", "A line of the long page.\n" * 60])
    with ThreadPoolExecutor() as threads:
        passages, again = threads.map(passages_of, [b"a.pdf", b"B.PDF"], [pdf, pdf])
    assert passages == again
    assert passages[0] == Passage(1, 1, "", "Café opens\nat nine")
    assert [(passage.line, passage.last_line) for passage in passages[1:]] == [(3, 3), (3, 3)]


def test_a_docx_is_cut_at_headings_with_its_tables_in_place():
    blocks = ["# Plan", "Intro", "", "## Costs", [["item", "price"], ["rope", "12"]], "After", "# End", "Bye"]
    assert passages_of(b"a.docx", docx_with(blocks)) == [
        Passage(1, 2, "Plan", "Plan\n\nIntro", (1, 1, 2)),
        Passage(4, 7, "Plan > Costs", "Costs\n\nitem | price\n\nrope | 12\n\nAfter", (4, 4, 5, 5, 6, 6, 7)),
        Passage(8, 9, "End", "End\n\nBye", (8, 8, 9)),
    ]


def test_a_docx_is_read_with_its_tracked_changes_accepted():
    changes = b"<w:del><w:r><w:delText>old</w:delText></w:r></w:del><w:ins><w:r><w:t>new</w:t></w:r></w:ins>"
    edited = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(docx_with(["the "]))) as old, zipfile.ZipFile(edited, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</w:p>", changes + b"</w:p>"))
    assert passages_of(b"a.docx", edited.getvalue()) == [Passage(1, 1, "", "the new")]


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        (b"q3.pdf", pdf_with(["text"])[:60], "damaged"),
        (b"q3.pdf", pdf_with(["text"], encrypted=True), "encrypted"),
        (b"q3.pdf", pdf_with(["", ""]), "no text"),
        (b"q3.docx", b"plain text", "damaged"),
        (b"q3.docx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
    ],
    ids=["cut short", "locked pdf", "scan", "not a zip", "locked docx"],
)
def test_an_unreadable_document_says_why(name, data, reason):
    message = refusal_of(name, data).message
    assert reason in message
    assert "q3" not in message


def test_an_empty_document_has_no_passages_and_a_huge_one_is_refused():
    assert passages_of(b"a.pdf", b"") == []
    assert refusal_of(b"a.pdf", bytes(LARGEST + 1)).errno == errno.EFBIG


def test_a_docx_that_would_unpack_to_gigabytes_is_refused():
    file = io.BytesIO(docx_with(["text"]))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("word/media/padding", b"0")
        archive.getinfo("word/media/padding").file_size = 2_000_000_000
    assert refusal_of(b"a.docx", file.getvalue()).errno == errno.EFBIG


def test_a_document_with_too_much_text_is_refused(monkeypatch):
    monkeypatch.setattr(formats, "MAX_TEXT_SIZE", 10)
    assert refusal_of(b"a.pdf", pdf_with(["one page", "and another"])).errno == errno.EFBIG


def test_a_reader_that_runs_out_of_time_is_given_up_on(monkeypatch):
    monkeypatch.setattr(documents, "SECONDS", 0.001)
    assert refusal_of(b"a.pdf", pdf_with(["text"])).errno == errno.ETIMEDOUT


def test_a_reader_that_is_killed_or_starved_is_no_fault_of_the_file(monkeypatch, tmp_path):
    (program := tmp_path / "killed.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(documents, "_PROGRAM", str(program))
    assert refusal_of(b"a.pdf", pdf_with(["text"])).errno == errno.EAGAIN
    monkeypatch.setattr(documents, "_CLOCK_SECONDS", 0)
    assert refusal_of(b"a.pdf", pdf_with(["text"])).errno == errno.EAGAIN
