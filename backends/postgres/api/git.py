"""The functions for recording the paths that git repositories have tracked."""

from collections.abc import Sequence

from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.replies import Extent, Reply, Stat


class GitFile(Reply, frozen=True):
    """A version of an index, a loose object or a pack."""

    stat: Stat
    # From the git directory.
    path: bytes


class ScanProgress(Reply, frozen=True):
    until: int
    is_done: bool
    unclaimed_seconds: float


class GitCalls(SubjectCalls):
    async def update_access(self, repository: int) -> None:
        await self._call(NOTHING, "api_judge_git", repository)

    async def request_scan(self, repository: int, until: int | None) -> ScanProgress:
        return await self._call(ScanProgress, "api_request_git_scan", repository, until)

    async def claim_scans(self) -> list[int]:
        return await self._call(list[int], "api_claim_git_scans")

    async def files(self, repository: int, after: int) -> tuple[int, list[GitFile]]:
        """The latest commit, and what the caller may scan of all that has come after a commit."""
        return await self._call(tuple[int, list[GitFile]], "api_git_files", repository, after)

    async def extents(self, files: Sequence[GitFile]) -> list[list[Extent] | None]:
        versions = as_json([(file.stat.inode, file.stat.version) for file in files])
        return await self._call(list[list[Extent] | None], "api_git_extents", versions)

    async def record(
        self,
        repository: int,
        paths: Sequence[bytes],
        stamps: Sequence[tuple[int, int]] = (),
        commits: Sequence[tuple[bytes, bytes | None]] = (),
        until: int | None = None,
    ) -> bool:
        """Returns whether it was taken."""
        found = map(as_json, (paths, stamps, commits))
        return await self._call(bool, "api_record_git_scan", repository, *found, until)
