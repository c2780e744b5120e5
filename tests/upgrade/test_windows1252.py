"""Records that the first release read as Windows-1252. See `make_windows1252.sh`."""

import lzma
from pathlib import Path

import pytest

from backends import CairnError


def test_they_read_as_before_and_nothing_else_is_guessed(new_site, tmp_path):
    site, backup, load = new_site, tmp_path / "backup.tar", tmp_path / "load.csv"
    backup.write_bytes(lzma.decompress(Path(__file__).with_name("windows1252.tar.xz").read_bytes()))
    site.call("backup", "restore", backup)
    assert site.json("encoding") == {"encoding": "windows-1252", "inherited": True}
    assert site.json("--workspace", "plain", "encoding") == {"encoding": "utf-8", "inherited": False}

    load.write_text("file,town\nzoe.md,Malmö\n")
    site.call("base", "load", "/people", load)
    assert site.json("base", "show", "/people") == [{"file": "zoe.md", "name": "Zoë", "town": "Malmö"}]
    site.call("export", "/people", tmp_path / "out")
    stored = (tmp_path / "out/zoe.md").read_bytes()
    assert stored == "---\r\nname: Zoë\r\ntown: Malmö\r\n---\r\nA crêpe.\r\n".encode("cp1252")
    load.write_bytes(b"name\n" + "Иван\n".encode("cp1251"))
    with pytest.raises(CairnError, match="line 2: this is not valid UTF-8"):
        site.call("base", "load", "/people", load)

    site.call("--workspace", "plain", "index", "--wait")
    (skipped,) = site.json("--workspace", "plain", "index")["skipped"]
    assert (skipped["path"], skipped["reason"][:7]) == ("/invoice.md", "line 1:")
    site.call("--workspace", "plain", "encoding", "windows-1251")
    site.call("--workspace", "plain", "index", "--wait")
    assert site.json("--workspace", "plain", "index")["skipped"] == []
    assert "Счёт" in site.call("--workspace", "plain", "search", "счёт")
