"""Where this home's servers were last reached, for the links that other commands print."""

from vfs.host.settings import DEFAULT_WORKSPACE, Settings


def server_url(settings: Settings) -> str | None:
    """Any server can show any workspace. One that was started for this workspace comes first."""
    own = settings.workspace or DEFAULT_WORKSPACE
    known = list((settings.home.data / "servers").glob("*"))
    best = max(known, key=lambda note: (note.name == own, note.stat().st_mtime), default=None)
    return best.read_text().strip() if best else None


def note_server_url(settings: Settings, url: str) -> None:
    settings.home.create()
    (folder := settings.home.data / "servers").mkdir(exist_ok=True)
    (folder / (settings.workspace or DEFAULT_WORKSPACE)).write_text(f"{url}\n")
