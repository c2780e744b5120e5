"""The key that signs a workspace's webhooks."""

import base64
import secrets

from backends.system.keyring import Keyring
from vfs.workspace import Workspace


async def ensure_signing_key(workspace: Workspace, *, renew: bool = False) -> str:
    """Makes one if there is none. Returns it as it is stored."""
    calls = workspace.workflow_calls
    if not renew and (stored := await calls.signing_key(None, replace=False)):
        return stored
    new = await workspace.secrets.encrypt(base64.b64encode(secrets.token_bytes(32)).decode())
    return await calls.signing_key(new, replace=renew) or new


def read_signing_key(stored: str, keyring: Keyring) -> bytes:
    return base64.b64decode(keyring.decrypt(stored, "the key that signs webhooks"))
