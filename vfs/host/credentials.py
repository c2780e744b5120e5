"""Secrets as files in CREDENTIALS_DIRECTORY, where LoadCredential or a container's secrets put them."""

import os
from pathlib import Path

from backends.decoding import local_text

# mountctl may run inside another service, whose own `token` is none of ours.
PREFIX = "cairnfs."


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
