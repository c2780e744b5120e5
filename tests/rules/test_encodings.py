"""The workspace's encoding, and rules over text that is not UTF-8."""

import pytest
import trio

from backends import CairnError
from backends.postgres.api.rules import Constraints
from tests.rules.team import record
from vfs.core.commit.validation import Content
from vfs.rules.validation import check

KEY = "AKIA" + "IOSFODNN7EXAMPLE"
SECRET = "тайна"


def refusal_of(data, pattern, encoding=None, start=0):
    async def read(first, stop):
        return data[first:stop]

    content = Content(len(data), read, [(start, len(data))], not start, encoding)
    try:
        trio.run(check, "file", Constraints(forbidden=[(None, [{"pattern": pattern}])]), content)
    except CairnError as error:
        return error.message
    return None


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-16-le", "utf-16-be", "utf-32-be", "cp1251"])
def test_no_encoding_gets_text_past_a_policy(encoding):
    def saved(text):
        return ("план\n" * 400 + text).encode(encoding)

    for start in (0, len(saved(""))):
        assert "forbids" in refusal_of(saved("тайна\n"), "тайна", "cp1251", start)
        assert "credentials" in refusal_of(saved(f"{KEY}\n"), None, None, start)
        assert refusal_of(saved("дело\n"), "тайна", "cp1251", start) is None
        assert refusal_of(saved("дело\n"), None, None, start) is None


def test_a_pattern_refuses_text_that_it_cannot_read_but_no_binary_file():
    assert refusal_of(("ok\n" + SECRET).encode("cp1251"), "тайна").startswith(
        "line 2: this is not valid UTF-8"
    )
    assert refusal_of(b"\x89PNG\r\n\x1a\n\0\0\0\r\xff", "тайна") is None
    assert "forbids" in refusal_of("cre\u0302pe".encode(), "crêpe")
    assert "forbids" in refusal_of(b"x" * ((1 << 20) - 3) + "тайна".encode(), "тайна")


def test_one_setting_serves_records_policies_diffs_and_search(team, tmp_path):
    team.write(
        {
            "people/BASE.yaml": "fields: {name: text}",
            "POLICY.md": f"---\nforbid: {{pattern: {SECRET}}}\n---\n",
        }
    )
    ivan, data = team.scout / "people/ivan.md", record(name="Иван").encode("cp1251")
    (tmp_path / "ivan.md").write_bytes(data)
    copy = f"cat {tmp_path}/ivan.md > people/ivan.md"
    assert team.sh(team.scout, copy, check=False).returncode
    assert "line 2: this is not valid UTF-8" in team.control("scout", "errors")
    (tmp_path / "setup.toml").write_text('encoding = "cp1252"')
    team.call("apply", tmp_path / "setup.toml")
    try:
        assert team.json("apply", tmp_path / "setup.toml") == []
        team.sh(team.scout, copy)
        team.call("encoding", "cp1251")
        assert team.call("encoding") == "windows-1251\n"
        assert (team.scout / "people.csv?select=name").read_text() == "name\n" + "Иван\n"
        assert "Иван" in team.call("grep", "Иван", team.here)
        assert "Иван" in team.call("search", "Иван", team.here)
        assert team.json("blame", f"{team.here}/people/ivan.md")[1]["text"] == "name: Иван"
        with pytest.raises(OSError, match="Invalid"):
            (team.scout / "note").write_bytes("тайна\n".encode("cp1251"))
        assert "forbids" in team.control("scout", "errors")
        with pytest.raises(CairnError, match=r"Nothing was changed. .*ivan.md: line 2"):
            team.call("encoding", "utf-8")
        assert ivan.read_bytes() == data
    finally:
        ivan.unlink(missing_ok=True)
        team.call("encoding", "utf-8")
