"""Encrypting a secret for the database, under the key that the database names."""

from backends.keyring import Keyring
from backends.postgres.database import Database
from backends.postgres.leased import Leased
from backends.postgres.requests import LIVE


class SecretCalls(Leased):
    def __init__(self, database: Database, secret: bytes, keyring: Keyring) -> None:
        super().__init__(database, secret, LIVE)
        self.keyring = keyring

    async def key_id(self) -> str:
        return await self._call(str, "api_key_id")

    async def encrypt(self, text: str) -> str:
        return self.keyring.require(await self.key_id(), "store a secret").encrypt(text)
