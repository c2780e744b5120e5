"""Records whose encoding the first release guessed. See `make_windows1252.sh`."""

import lzma
from pathlib import Path

import pytest

import cairnfs
from backends import CairnError

NAMES = {"big-endian.md": "Åsa", "long.md": "René", "wide.md": "Иван", "zoe.md": "Zoë"}
RUSSIAN = "---\nname: Пётр\n---\n".encode("cp1251")


def test_they_read_as_before_and_nothing_else_is_guessed(new_site, tmp_path, monkeypatch):
    site, backup, load = new_site, tmp_path / "backup.tar", tmp_path / "load.csv"
    backup.write_bytes(lzma.decompress(Path(__file__).with_name("windows1252.tar.xz").read_bytes()))
    site.call("backup", "restore", backup)
    assert site.json("encoding") == {"encoding": "utf-8"}

    def names():
        return {row["file"]: row["name"] for row in site.json("base", "show", "/people")}

    site.call("index", "--wait")
    (skipped,) = site.json("index")["skipped"]
    assert (skipped["path"], skipped["reason"][:7]) == ("/invoice.md", "line 1:")
    assert "A soufflé." in site.call("search", "soufflé")
    assert "Борщ." in site.call("grep", "Борщ", "/people")

    monkeypatch.setenv("MOUNTCTL_HOME", str(site.home))
    with cairnfs.connect() as workspace:
        assert all(f"name: {name}" in workspace.read_text(f"/people/{file}") for file, name in NAMES.items())
        for path in ("/people/pyotr.md", "/people/zoe.md"):
            with pytest.raises(CairnError, match=r"line 2: this is not valid UTF-8.*mountctl encoding"):
                workspace.write(path, RUSSIAN, keep_refused=False)
        workspace.append("/people/long.md", b"More.\n")
        with pytest.raises(CairnError, match="not valid UTF-8"):
            workspace.append("/people/long.md", "Ещё.\n".encode("cp1251"), keep_refused=False)
        stored = {name: workspace.read(f"/people/{name}").data for name in NAMES}
        # A new schema has every record checked again.
        workspace.edit("/people/BASE.yaml", "town: text", "town: text, age: number")
        assert workspace.read("/people/BASE.yaml").data.startswith("description: Invités".encode())
        assert names() == NAMES

        before = workspace.write("/mark", b"").commit
        load.write_text("file,town\n" + "".join(f"{file},Łódź\n" for file in NAMES))
        site.call("base", "load", "/people", load)
        edited = "---\r\nname: Zoë\r\ntown: Łódź\r\n---\r\nA crêpe.\r\n"
        assert (workspace.read("/people/zoe.md").data, names()) == (edited.encode(), NAMES)
        site.call("restore", "/people", "--to", str(before))
        assert ({name: workspace.read(f"/people/{name}").data for name in NAMES}, names()) == (stored, NAMES)

        # What the release took for Windows-1252 may have been in the encoding that is now named.
        site.call("encoding", "windows-1251")
        workspace.write("/people/pyotr.md", RUSSIAN)
        assert names() == NAMES | {"long.md": "Renй", "zoe.md": "Zoл", "pyotr.md": "Пётр"}
    site.call("index", "--wait")
    assert site.json("index")["skipped"] == []
    assert "Счёт" in site.call("search", "счёт")
