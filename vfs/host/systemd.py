"""The units of systemd/ and the fstab helper, rewritten for one installation."""

import errno
import os
import pwd
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from backends import CairnError
from backends.system.durable import write_file
from backends.system.keyring import format_keys
from vfs.host.messages import say
from vfs.host.settings import PREFIX, Settings, has_joined, read_config, read_credential, xdg_folder

# As the templates have them.
MOUNTS, CREDENTIALS = Path("/srv/cairnfs"), Path("/etc/cairnfs/credentials")
DATABASE_UNIT = "cairnfs-database.service"

_SYSTEM_UNITS = Path("/etc/systemd/system")
_TEMPLATES = Path(__file__).with_name("units")
_ONLY_THE_OWNERS = ["cairnfs-worker.service", "cairnfs-gc.service", "cairnfs-gc.timer"]
_HEADER = "# Written by mountctl systemd install, which replaces it."
_PASSED_ON = ("PYTHONPATH", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")


class Installation(NamedTuple):
    settings: Settings
    mounts: Path
    credentials: Path
    for_user_manager: bool
    # Whom the system's manager runs them as, if not root.
    account: str | None

    def environment(self) -> dict[str, str]:
        """What leads a process to this home and these servers. None of it is secret."""
        home = self.settings.home
        places = {"XDG_CONFIG_HOME": home.config.parent.parent, "XDG_DATA_HOME": home.data.parent}
        places = {"MOUNTCTL_HOME": home.data} if os.environ.get("MOUNTCTL_HOME") else places
        places["XDG_CACHE_HOME"] = home.downloads.parent
        return {name: str(place) for name, place in places.items()} | {
            name: os.environ[name] for name in _PASSED_ON if os.environ.get(name)
        }

    def units(self) -> dict[str, str]:
        left_out = [] if self._is_embedded() else [DATABASE_UNIT]
        left_out += _ONLY_THE_OWNERS if has_joined(self.settings) else []
        return {
            template.name: f"{_HEADER} Change it with systemctl edit.\n{self._unit(template)}"
            for template in sorted(_TEMPLATES.glob("cairnfs-*"))
            if template.name not in left_out
        }

    def _is_embedded(self) -> bool:
        return not (self.settings.database or read_credential(self.credentials / f"{PREFIX}database"))

    def _unit(self, template: Path) -> str:
        service = [f"Environment={_word(f'{name}={value}')}" for name, value in self.environment().items()]
        service += [f"User={_literal(self.account)}"] if self.account else []
        changes = {
            "[Service]\n": "\n".join(["[Service]", *service, ""]),
            "/usr/bin/env mountctl": _command(),
            f"{MOUNTS}/%i/workspace": "%i".join(
                _argument(f"{self.mounts}/AGENT/workspace").rsplit("AGENT", 1)
            ),
            f":{CREDENTIALS}/": f":{_literal(str(self.credentials))}/",
        }
        wanted = ["network-online.target"] * (not self.for_user_manager)
        wanted += [DATABASE_UNIT] * self._is_embedded()
        order = f"Wants=network-online.target\nAfter=network-online.target {DATABASE_UNIT}\n"
        changes[order] = "Wants={0}\nAfter={0}\n".format(" ".join(wanted)) if wanted else ""
        if self.for_user_manager:
            changes["multi-user.target"] = "default.target"
        # In one pass, so that nothing in a path is taken for a thing to replace.
        return re.sub(
            "|".join(map(re.escape, changes)), lambda found: changes[found[0]], template.read_text()
        )

    def fstab_helper(self) -> str:
        variables = self.environment() | {"CREDENTIALS_DIRECTORY": str(self.credentials)}
        # mount(8) gives a helper no PATH.
        variables["PATH"] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        return f'#!/bin/sh\n{_HEADER}\n{exports}exec {shlex.quote(sys.executable)} -P -m vfs.cli.fstab "$@"\n'

    def secrets(self) -> dict[str, str]:
        """What this command was given that a service would not find in the home."""
        saved, settings = read_config(self.settings.home), self.settings
        given = {"database": settings.database, "store": settings.store}
        found = {key: value for key, value in given.items() if value and value != saved.get(key)}
        key, secret = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
        # A session's keys would expire under the service.
        if key and secret and not os.environ.get("AWS_SESSION_TOKEN"):
            found["aws"] = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = {secret}"
        if provided := settings.home.keyring().provided():
            found["key"] = format_keys(provided).strip()
        return {PREFIX + name: f"{value}\n" for name, value in found.items()}


class File(NamedTuple):
    path: Path
    text: str
    mode: int


def install(
    settings: Settings, mounts: Path | None, credentials: Path | None, folder: Path | None, *, user: bool
) -> tuple[list[Path], Path]:
    """Takes the options of `mountctl systemd install`. Returns what it wrote, and where mounts will be."""
    if not (user or folder or os.geteuid() == 0):
        raise CairnError(errno.EACCES, "Only root may install the system's units. Use sudo, or add --user.")
    account = _owner_of_home(settings)
    mounts = mounts or (
        Path.home() / "cairnfs" if user else Path(account.pw_dir, "cairnfs") if account else MOUNTS
    )
    usual = settings.home.config.parent / "credentials" if user else CREDENTIALS
    credentials = credentials or (folder / "credentials" if folder else usual)
    installation = Installation(
        settings, mounts, credentials, user, account.pw_name if account and not user else None
    )
    units = folder or (xdg_folder("XDG_CONFIG_HOME", ".config") / "systemd/user" if user else _SYSTEM_UNITS)
    files = [File(units / name, text, 0o644) for name, text in installation.units().items()]
    if not user:
        files.append(File((folder or Path("/sbin")) / "mount.cairnfs", installation.fstab_helper(), 0o755))
    files += [File(credentials / name, text, 0o600) for name, text in installation.secrets().items()]
    _write_all(files)
    if settings.token and not has_joined(settings):
        say(f"MOUNTCTL_TOKEN was not saved. Put it in {credentials}/AGENT.token, with mode 600.")
    for name in filter(os.environ.get, ("PGPASSWORD", "AWS_SESSION_TOKEN", "AWS_PROFILE")):
        say(f"The units will not have {name}. Give them a credential in {credentials}.")
    return [file.path for file in files], mounts


def _owner_of_home(settings: Settings) -> pwd.struct_passwd | None:
    """None for root. A service of root's would leave files in another's home that they cannot open."""
    uid = settings.home.data.stat().st_uid if settings.home.data.exists() else os.geteuid()
    try:
        return pwd.getpwuid(uid) if uid else None
    except KeyError:
        raise CairnError(
            errno.ENOENT,
            f"{settings.home.data} belongs to user {uid}, who has no account. Add one, or chown it.",
        ) from None


def _write_all(files: list[File]) -> None:
    """Writes none if one would replace what somebody else wrote, or a masked unit."""
    for path, text, _ in files:
        if _HEADER in text and os.path.lexists(path) and _HEADER.encode() not in path.read_bytes():
            raise CairnError(errno.EEXIST, f"{path} was not written by this command. Move it away first.")
    for path, text, mode in files:
        path.parent.mkdir(mode=0o755 if mode & 0o044 else 0o700, parents=True, exist_ok=True)
        write_file(path, text.encode())
        path.chmod(mode)


def _command() -> str:
    script = Path(sys.executable).with_name("mountctl")
    program, *rest = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "mountctl"]
    # systemd allows a program's path no quote or backslash, however it is written.
    through = [] if _argument(program) == program else ["/bin/sh", "-c", 'exec "$0" "$@"']
    return " ".join(map(_argument, [*through, program, *rest]))


def _literal(text: str) -> str:
    if not text.isprintable():
        raise CairnError(
            errno.EINVAL, f"A unit cannot hold {text!r}. Choose a path in UTF-8, with no control character."
        )
    return text.replace("%", "%%")


def _word(text: str) -> str:
    if re.fullmatch(r"[\w/.,:=@+-]+", text, re.ASCII):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _literal(text)) + '"'


def _argument(text: str) -> str:
    return _word(text.replace("$", "$$"))
