"""The functions for branches and requests. A fresh key makes each change safe to send twice."""

from typing import Literal
from uuid import uuid4

from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.replies import Branch, Difference, RemovedBranch, Request

Answer = Literal["shown", "comment", "changes requested", "rejected", "withdrawn", "approvable", "approved"]


class ReviewCalls(SubjectCalls):
    is_always_live = True

    async def add_branch(self, name: str | None, at: int | None, *, private: bool = False) -> Branch:
        return await self._call(Branch, "api_add_branch", str(uuid4()), name, at, private)

    async def branches(self, name: str | None = None, *, join: bool = False) -> list[Branch]:
        return await self._call(list[Branch], "api_branches", name, join)

    async def branch_changes(self, branch: int) -> tuple[Branch, list[Difference], list[Difference]]:
        """Also the rows of sources that it has only read."""
        return await self._slow_call(
            tuple[Branch, list[Difference], list[Difference]], "api_branch_changes", branch
        )

    async def remove_branch(self, branch: int) -> RemovedBranch | None:
        return await self._slow_call(RemovedBranch | None, "api_remove_branch", branch)

    async def removed_branches(self, *, own: bool, limit: int | None) -> list[RemovedBranch]:
        return await self._slow_call(list[RemovedBranch], "api_removed_branches", own, limit)

    async def restore_branch(self, branch: int, reference: str) -> Branch | None:
        return await self._slow_call(Branch | None, "api_restore_branch", branch, reference)

    async def submit_branch(self, branch: int, message: str | None, own_decision: bool) -> int:
        return await self._slow_call(int, "api_submit_branch", str(uuid4()), branch, message, own_decision)

    async def submit_proposals(self, message: str | None, *, seal: bool) -> int | None:
        return await self._slow_call(int | None, "api_submit_proposals", str(uuid4()), message, seal)

    async def request(self, number: int) -> Request | None:
        return await self._slow_call(Request | None, "api_request", number)

    async def requests(
        self, agent: str | None, pending: bool | None, before: int | None, limit: int
    ) -> tuple[list[Request], int | None]:
        return await self._slow_call(
            tuple[list[Request], int | None], "api_requests", agent, pending, before, limit
        )

    async def answer(
        self, number: int, revision: int, kind: Answer, text: str | None, documents: list[int] | None
    ) -> None:
        await self._slow_call(
            NOTHING, "api_answer_request", str(uuid4()), number, revision, kind, text, as_json(documents)
        )
