"""Prometheus metrics. Only a process that was given --metrics imports this."""

import errno
from contextlib import suppress
from importlib.metadata import version

import prometheus_client as prometheus
import trio

from backends import CairnError, meters
from backends.postgres.api.search import SearchCalls
from vfs.workspace import Workspace

# Each kind's name, the label that says which one, and its description.
_FAMILIES: dict[meters.Kind, tuple[str, str, str]] = {
    "fuse": ("fuse_request", "operation", "Requests from the kernel"),
    "database": ("database_call", "function", "Attempts at a call to Postgres"),
    "store": ("store_request", "operation", "Transfers of a block"),
    "http": ("http_request", "route", "HTTP requests"),
    "step": ("workflow_step", "kind", "Attempts at a workflow's step"),
}
_BUCKETS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)
_INDEX_SECONDS = 5
# Each with the field of `Progress` that it shows.
_INDEX_GAUGES = {
    prometheus.Gauge(f"cairnfs_index_{name}", text, ["workspace"]): field
    for name, field, text in (
        ("lag_seconds", "seconds", "How far the search index is behind."),
        ("waiting_files", "files", "Files whose words are not indexed yet."),
        ("waiting_passages", "unembedded", "Passages that are not embedded yet."),
    )
}


class _Families:
    def __init__(self) -> None:
        self._counters, self._histograms = {}, {}
        for kind, (name, label, text) in _FAMILIES.items():
            self._counters[kind] = prometheus.Counter(f"cairnfs_{name}s", f"{text}.", [label, "result"])
            self._histograms[kind] = prometheus.Histogram(
                f"cairnfs_{name}_seconds", f"{text}, by duration.", [label], buckets=_BUCKETS
            )

    def count(self, kind: meters.Kind, name: str, result: str, seconds: float) -> None:
        self._counters[kind].labels(name, result).inc()
        self._histograms[kind].labels(name).observe(seconds)


def serve_metrics(address: tuple[str, int], **about: str) -> None:
    """From a thread, so that it answers while the process is busy or blocked. Once in a process."""
    host, port = address
    try:
        prometheus.start_http_server(port, host)
    except (OSError, UnicodeError) as error:
        raise CairnError(
            errno.EINVAL,
            f"Cannot serve metrics on {host}, port {port} ({getattr(error, 'strerror', error)}). "
            "Give each process a free port of its own with --metrics.",
        ) from None
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
    meters.listener = _Families()
    prometheus.Info("cairnfs", "What this process is.").info({"version": version("cairnfs"), **about})


async def keep_index_gauges(workspace: Workspace) -> None:
    try:
        while True:
            progress = await SearchCalls(workspace.calls).progress()
            for gauge, field in _INDEX_GAUGES.items():
                gauge.labels(workspace.name).set(getattr(progress, field))
            await trio.sleep(_INDEX_SECONDS)
    finally:
        # A value that is no longer kept up must not pass for the present.
        for gauge in _INDEX_GAUGES:
            with suppress(KeyError):
                gauge.remove(workspace.name)
