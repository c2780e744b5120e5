"""The table that sets the systems' times side by side."""

from collections import defaultdict
from statistics import median

from bench.peers.systems import TITLES
from bench.peers.workload import UNSEEN
from bench.report import TARGET_COLUMNS, Report, Target, quantity

_TWICE, _NO_SLOWER = Target("at least", 2, "x"), Target("at least", 1, "x")
_TARGETS = {
    **dict.fromkeys(["create", "append", "save", "git", "read_cold", "read_warm", "remove"], _TWICE),
    **dict.fromkeys(["write_large", "read_large"], _NO_SLOWER),
}
_GUARANTEES = {
    "cairnfs": "`close` returns after a synchronous Postgres commit, with large content in S3 by then. "
    "The two mounts share no cache.",
    "local": "`close` does not wait for the disk. Both mounts are one folder, so no read is cold.",
    "seaweedfs": "its metadata is in a Postgres of the same build and settings as ours (`fsync` and "
    "`synchronous_commit` on), but by default its volume server does not sync content to disk. "
    "Another mount learns of a change some time after `close`.",
    "rclone": "`close` and `fsync` reach only its own cache, and the upload that follows is not timed, "
    "so its writes do not compare with the others'. The other mount is told to drop its listings before "
    "it reads. Appends from two mounts overwrite each other.",
    "s3fs": "`close` uploads the whole file. A rename copies and deletes, so it is not atomic. "
    "Appends from two mounts overwrite each other.",
}


class Comparison:
    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._titles: dict[str, str] = {}
        self._seconds: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
        self._failed: set[tuple[str, str]] = set()

    def record(self, name: str, key: str, title: str, seconds: float | None) -> None:
        """None is a failure, which withdraws the step's figure however its other rounds went."""
        self._titles[key] = title
        if seconds is None:
            self._failed.add((name, key))
        else:
            self._seconds[name][key].append(seconds)

    def fill(self, report: Report, patience: float) -> None:
        report.columns = [
            "seconds",
            *(TITLES[name] for name in self._names),
            "SeaweedFS / ours",
            *TARGET_COLUMNS,
        ]
        for key, title in self._titles.items():
            ours, theirs = self._median("cairnfs", key), self._median("seaweedfs", key)
            ratio = None if {ours, theirs} & {None, UNSEEN} else theirs / ours
            report.rows.append(
                [
                    title,
                    *(self._cell(name, key, patience) for name in self._names),
                    "" if ratio is None else quantity(ratio, "x"),
                    *(_TARGETS[key].cells(ratio) if key in _TARGETS else ["", ""]),
                ]
            )
        report.notes += [f"{TITLES[name]}: {_GUARANTEES[name]}" for name in self._names]
        report.raw["seconds"] = {name: dict(steps) for name, steps in self._seconds.items()}

    def _median(self, name: str, key: str) -> float | None:
        samples = self._seconds.get(name, {}).get(key)
        return median(samples) if samples and (name, key) not in self._failed else None

    def _cell(self, name: str, key: str, patience: float) -> str:
        seconds = self._median(name, key)
        if seconds is None:
            return "**failed**" if (name, key) in self._failed else "**did not run**"
        return f"over {patience:g}" if seconds == UNSEEN else quantity(seconds)
