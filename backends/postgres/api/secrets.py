"""Encrypting a secret for the database, under the key that the database names."""

from backends.postgres.api.leased import Leased
from backends.postgres.arguments import LIVE
from backends.postgres.driver.pool import Database
from backends.system.keyring import Keyring


class SecretCalls(Leased):
    def __init__(self, database: Database, secret: bytes, keyring: Keyring) -> None:
        super().__init__(database, secret, LIVE)
        self.keyring = keyring

    async def key_id(self) -> str:
        return await self._call(str, "api_key_id")

    async def encrypt(self, text: str) -> str:
        return self.keyring.require(await self.key_id(), "store a secret").encrypt(text)
