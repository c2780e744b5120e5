"""The agent's rules, to know what is `local` and what can only be added to. The server enforces them."""

from collections.abc import Sequence

from vfs.core.access.globs import compile_glob
from vfs.core.access.view import glob_matches


class Access:
    def __init__(self, rules: Sequence[str]) -> None:
        parts = [rule.partition(":") for rule in reversed(rules)]
        self._rules = [(level, compile_glob(glob)) for level, _, glob in parts if level != "git"]

    def is_local(self, path: bytes, is_folder: bool) -> bool:
        return self._is("local", path + b"/" * is_folder)

    def is_append_only(self, path: bytes) -> bool:
        return self._is("append", path)

    def _is(self, wanted: str, path: bytes) -> bool:
        return (
            any(level == wanted and glob_matches(glob, path) for level, glob in self._rules)
            and next(level for level, glob in self._rules if glob_matches(glob, path)) == wanted
        )
