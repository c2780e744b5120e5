"""What memory takes from the index: near duplicates, and the catalog's meaning and speed."""

import os
from unittest.mock import patch

from vfs.host.connect import in_workspace
from vfs.host.settings import load_settings
from vfs.memory import similarity

SCHEMA = "fields:\n  claim: text\nrequire: [claim, source, status]\n"
FACTS = {
    "wiped": "The staging database is wiped every Sunday night.",
    "erased": "Each Sunday evening all data in the staging database is erased.",
    "keys": "API keys expire after 90 days.",
    "office": "The Berlin office has two meeting rooms.",
}


def base_of(claims):
    record = "---\nclaim: {}\nsource: the weekly meeting of the whole team\nstatus: confirmed\n---\n"
    return {"BASE.yaml": SCHEMA} | {f"{name}.md": record.format(claim) for name, claim in claims.items()}


def pairs_in(site, base, **who):
    with patch.dict(os.environ, site.environment, clear=True):
        settings = load_settings(**who)
        pairs, note = in_workspace(
            settings,
            lambda opened: similarity.near_duplicates(
                opened.reader(), base.encode(), settings.home.downloads
            ),
        )
    return [[path.decode().rpartition("/")[2] for path in pair[:2]] for pair in pairs], note


def test_the_default_model_finds_a_paraphrase_and_shared_words_stand_in_for_it(site, tmp_path):
    for name, text in base_of(FACTS | {"rooms": "The office in Berlin has 2 meeting rooms."}).items():
        (tmp_path / name).write_text(text)
    site.call("workspace", "add", "alike")
    site.call("--workspace", "alike", "import", tmp_path, "/facts")
    pairs, note = pairs_in(site, "/facts", workspace="alike")
    assert (pairs, note) == ([["office.md", "rooms.md"], ["erased.md", "wiped.md"]], None)
    site.call("--workspace", "alike", "index", "model", "none")
    pairs, note = pairs_in(site, "/facts", workspace="alike")
    assert pairs[0] == ["office.md", "rooms.md"]
    assert "shared words only" in note


def test_a_large_base_is_narrowed_by_the_index_within_the_view(finder, endpoints, monkeypatch):
    monkeypatch.setattr(similarity, "MAX_COMPARED", 10)
    series = {f"invoice-{number}": f"Invoice {number} has been paid in full." for number in range(20)}
    finder.put(
        base_of(series | {"car": "The doctor sold a car.", "auto": "The physician sold a automobile."})
    )
    finder.wait()
    endpoints.embedded.clear()
    assert pairs_in(finder.site, finder.here) == ([["auto.md", "car.md"]], None)
    assert len(endpoints.embedded) < len(series)
    finder.site.call("agent", "set", "guest", f"read:{finder.here}", f"hide:{finder.here}/car.md")
    assert pairs_in(finder.site, finder.here, agent="guest") == ([], None)
    with (finder.own / "car.md").open("a") as record:
        record.write("[[auto]]\n")
    assert pairs_in(finder.site, finder.here) == ([], None)


def test_indexed_playbooks_are_found_by_meaning_and_under_a_new_name(finder):
    finder.put(
        {
            "a/AGENTS.md": "automobile",
            "b.md": "---\nPROMPTS: Walk.\n---\n".encode("utf-16"),
            "c.md": "---\nPROMPTS: Swim.\n---\n",
            "d.md": "Run.",
        }
    )
    finder.wait()
    (finder.own / "d.md").rename(finder.own / "AGENTS.md")

    def found(*query):
        listed = finder.site.json("playbooks", *query)
        return [one["description"] for one in listed if one["path"].startswith(f"{finder.here}/")]

    assert found() == ["Run.", "automobile", "Walk.", "Swim."]
    assert found("car") == ["automobile"]
