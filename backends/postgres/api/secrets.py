"""Encrypting a secret for the database, under the key that the database names."""

from backends.postgres.api.calls import Calls
from backends.postgres.api.leased import SubjectCalls


class SecretCalls(SubjectCalls):
    is_always_live = True

    def __init__(self, calls: Calls) -> None:
        super().__init__(calls)
        self.keyring = calls.keyring

    async def key_id(self) -> str:
        return await self._call(str, "api_key_id")

    async def encrypt(self, text: str) -> str:
        return self.keyring.require(await self.key_id(), "store a secret").encrypt(text)
