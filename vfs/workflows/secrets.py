"""Workflows' secrets: keeping them out of what a run records, and the key that signs webhooks."""

import base64
import json
import re
import secrets
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from backends.postgres.api.workflows import WorkflowCalls
from backends.system.keyring import Keyring
from vfs.workflows.variables import storable
from vfs.workspace import Workspace

MASK = "***"
# Masking anything shorter would mask much else.
SHORTEST_SECRET = 4


class Masker:
    """Hides secrets in text: as they are, line by line, and as a URL, JSON or base64 would spell them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms: set[str] = set()
        for secret in secrets:
            forms |= {secret, *map(str.strip, secret.splitlines()), quote(secret, ""), quote_plus(secret)}
            forms |= {json.dumps(secret)[1:-1], base64.b64encode(secret.encode()).decode().rstrip("=")}
            # As `echo | base64` gives it.
            forms.add(base64.b64encode(f"{secret}\n".encode()).decode().rstrip("="))
        known = sorted((form for form in forms if len(form) >= SHORTEST_SECRET), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, known))) if known else None

    def __call__(self, text: str | bytes) -> str:
        text = storable(text.decode(errors="replace") if isinstance(text, bytes) else text)
        return self._pattern.sub(MASK, text) if self._pattern else text

    def in_bytes(self, data: bytes) -> bytes:
        """For bytes that are no text, and must otherwise stay as they are."""
        text = data.decode(errors="surrogateescape")
        return self._pattern.sub(MASK, text).encode(errors="surrogateescape") if self._pattern else data


async def ensure_signing_key(workspace: Workspace, *, renew: bool = False) -> str:
    """Makes one if there is none. Returns it as it is stored."""
    calls = WorkflowCalls(workspace.calls)
    if not renew and (stored := await calls.signing_key(None, replace=False)):
        return stored
    new = await workspace.secrets.encrypt(base64.b64encode(secrets.token_bytes(32)).decode())
    return await calls.signing_key(new, replace=renew) or new


def read_signing_key(stored: str, keyring: Keyring) -> bytes:
    return base64.b64decode(keyring.decrypt(stored, "the key that signs webhooks"))
