"""Where things are kept on this host, and the settings: from flags, environment, credentials, then file.

Credentials are files in CREDENTIALS_DIRECTORY, where LoadCredential or a container's secrets put them.
"""

import errno
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from backends import CairnError
from backends.decoding import NotTextError, decoded, local_text

if TYPE_CHECKING:
    from backends.postgres.admin.embedded import EmbeddedPostgres
    from backends.system.keyring import Keyring

DEFAULT_WORKSPACE = "main"

_KEYS = ("database", "store", "token")
# mountctl may run inside another service, whose own `token` is none of ours.
PREFIX = "cairnfs."


class Home(NamedTuple):
    config: Path
    # The embedded database, the default store, keys, the record of mounts, their logs, and refused content.
    data: Path
    blocks: Path
    # Shared between homes.
    downloads: Path

    def create(self) -> None:
        """Others may pass through it, as the embedded server's user must. What is in it is private."""
        self.data.mkdir(mode=0o711, parents=True, exist_ok=True)

    def keyring(self) -> "Keyring":
        from backends.system.keyring import Keyring

        credential = credential_file("key")
        return Keyring(str(self.data / "secrets.key"), str(credential) if credential else None)

    def embedded(self) -> "EmbeddedPostgres":
        from backends.postgres.admin.embedded import EmbeddedPostgres

        return EmbeddedPostgres(self.data / "postgres", self.downloads)


class Settings(NamedTuple):
    home: Home
    # None stands for the embedded database, and for the store that the database names.
    database: str | None
    store: str | None
    token: str | None
    workspace: str | None
    agent: str | None
    json: bool
    # Set when a path was given inside the mount of a branch.
    branch: str | None = None

    def __repr__(self) -> str:
        return f"Settings(home={self.home})"


def xdg_folder(variable: str, default: str) -> Path:
    given = os.environ.get(variable, "")
    return Path(given) if given.startswith("/") else Path.home() / default


def find_home() -> Home:
    cache = xdg_folder("XDG_CACHE_HOME", ".cache") / "cairnfs"
    if given := os.environ.get("MOUNTCTL_HOME"):
        home = Path(given).expanduser().resolve()
        return Home(home / "config.toml", home, home / "cache", cache)
    config, data = xdg_folder("XDG_CONFIG_HOME", ".config"), xdg_folder("XDG_DATA_HOME", ".local/share")
    return Home(config / "cairnfs/config.toml", data / "cairnfs", cache / "blocks", cache)


def load_settings(*, json: bool = False, **flags: str) -> Settings:
    home = find_home()
    # A process in the background would be the first to read it, and too late to tell anyone.
    wants_json_logs()
    saved = read_config(home) | take_credentials()
    database, store, token = (
        flags.get(key) or os.environ.get(f"MOUNTCTL_{key.upper()}", "").strip() or saved.get(key)
        for key in _KEYS
    )
    if database and database.startswith(("env:", "file:")):
        from vfs.host.secret_input import url_from

        database = url_from(database)
    if store and "://" not in store and ":" not in store.partition("/")[0]:
        store = str(Path(store).expanduser().absolute())
    return Settings(home, database, store, token, flags.get("workspace"), flags.get("agent"), json)


def has_joined(settings: Settings) -> bool:
    """Whether this host is an agent's, by its saved token."""
    return bool(settings.token) and settings.token == read_config(settings.home).get("token")


def wants_json_logs() -> bool:
    given = os.environ.get("MOUNTCTL_LOG_FORMAT", "").strip().lower()
    if given not in ("", "text", "json"):
        raise CairnError(errno.EINVAL, f"MOUNTCTL_LOG_FORMAT is {given[:30]!r}. Set it to text or json.")
    return given == "json"


def read_config(home: Home) -> dict[str, str]:
    if not home.config.exists():
        return {}
    import tomllib

    raw = home.config.read_bytes()
    try:
        found = tomllib.loads(decoded(raw))
    except (ValueError, NotTextError) as error:
        raise _bad_config(
            home, str(error) if isinstance(error, tomllib.TOMLDecodeError) else "not UTF-8"
        ) from None
    config = {key.lower(): value for key, value in found.items()}
    for key, value in config.items():
        if key not in _KEYS or not isinstance(value, str) or len(config) < len(found):
            raise _bad_config(home, f"at {key[:30]!r}")
    return {key: value.strip() for key, value in config.items()}


def write_config(home: Home, config: dict[str, str]) -> None:
    import json

    from backends.system.durable import write_file

    home.create()
    home.config.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in config.items()]
    write_file(home.config, "".join(lines).encode())


def _bad_config(home: Home, reason: str) -> CairnError:
    return CairnError(
        errno.EINVAL,
        f'{home.config} cannot be read ({reason}). Each line is KEY = "VALUE", '
        f"with one each of {', '.join(_KEYS)}.",
    )


def credential_file(name: str) -> Path | None:
    """Where it would be. None if this process is given no credentials."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, PREFIX + name).absolute() if folder else None


def take_credentials() -> dict[str, str]:
    """Returns the settings among them, and points the S3 client at its keys."""
    if not (keys := credential_file("aws")):
        return {}
    # Processes in the background have another working folder.
    os.environ["CREDENTIALS_DIRECTORY"] = str(folder := keys.parent)
    if read_credential(keys):
        os.environ.setdefault("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    found = {key: read_credential(folder / (PREFIX + key)) for key in ("database", "store", "token")}
    return {key: value for key, value in found.items() if value}


def read_credential(file: Path) -> str:
    """Empty if it is missing or blank."""
    try:
        return local_text(file.read_bytes(), f"The credential {file}").strip()
    except FileNotFoundError:
        return ""


def server_url(settings: Settings) -> str | None:
    """Where a server of this home's was last reached. Any will do, but this workspace's own comes first."""
    own = settings.workspace or DEFAULT_WORKSPACE
    known = list((settings.home.data / "servers").glob("*"))
    best = max(known, key=lambda note: (note.name == own, note.stat().st_mtime), default=None)
    return best.read_text().strip() if best else None


def note_server_url(settings: Settings, url: str) -> None:
    settings.home.create()
    (folder := settings.home.data / "servers").mkdir(exist_ok=True)
    (folder / (settings.workspace or DEFAULT_WORKSPACE)).write_text(f"{url}\n")
