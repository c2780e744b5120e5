"""Procrastinate, which hands each due step to one worker, and to another if that one dies.

It runs on asyncio, in a thread of its own. `workflows/steps.sql` makes its jobs, and judges their results.
"""

import asyncio
import logging
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any, Literal

import msgspec
import procrastinate
import psycopg
from procrastinate.jobs import DeleteJobCondition
from psycopg_pool import AsyncConnectionPool

from backends.postgres.api.leased import as_json
from backends.postgres.driver.connection import SCHEMA, can_listen, options_of

log = logging.getLogger(__name__)

STEPS_AT_ONCE = 6
_BEAT_SECONDS = 1.0
# A worker that has been silent for this long is taken to be dead. If it is not, its steps cannot land.
_STALLED_SECONDS = 6.0
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2


class Masking(msgspec.Struct, frozen=True):
    """How a command is to be run again, once it has met entries that are hidden from its code's authors."""

    # The authors' rules. With none, nothing is masked and the result is withheld.
    views: list[list[tuple[int, bytes]]] = []
    # The commit that the first attempt started from, and its result's fingerprint.
    forked_at: int = 0
    unmasked: dict[str, str] = {}
    # That of the first masked attempt, if it differed.
    masked: dict[str, str] | None = None


class Order(msgspec.Struct, frozen=True):
    """One attempt at a step."""

    attempt: int
    failures: int
    key: str
    # The end of what earlier attempts have logged.
    log: str
    place: int
    run: int
    path: bytes
    spec: dict[str, Any]
    event: str
    file: bytes | None
    variables: dict[str, str]
    created: datetime
    # The state and output of each step that has ended.
    ended: dict[str, tuple[str, str]]
    # The paths in sources that earlier approvals were about.
    approved_rows: list[bytes]
    # These and the signing key come encrypted.
    secrets: dict[str, str]
    hosts: list[str]
    signing_key: str
    masking: Masking | None

    def __repr__(self) -> str:
        return f"Order(run {self.run}, step {self.place})"


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    state: Literal["done", "skipped", "failed", "asleep", "asking", "again"]
    output: str = ""
    error: str | None = None
    log: str | None = None
    # How long to sleep, to wait for an answer, or to wait before trying again. None after a conflict.
    seconds: float | None = None
    masking: Masking | None = None
    # The rest is for asking, where the output is the question's title.
    question: str = ""
    about: list[bytes] = []
    is_open_ended: bool = False
    # Whether the question has text from earlier in the run.
    quotes_run: bool = False


# It blocks. The bytes are the secret of the step's lease.
Perform = Callable[[Order, bytes], Result]


class _Pool(AsyncConnectionPool):
    """Procrastinate names no schema. A pooler would pass a session's search path on to other clients."""

    @asynccontextmanager
    async def connection(
        self,
        timeout: float | None = None,  # noqa: ASYNC109 - the base class's signature
    ) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        async with super().connection(timeout) as connection:
            # psycopg reads times in no other style.
            await connection.execute(f"set local search_path = {SCHEMA}; set local datestyle = ISO")
            yield connection


class Engine:
    """`queue` is that of one workspace, or None for all."""

    def __init__(self, url: Callable[[], str], queue: str | None, perform: Perform) -> None:
        self._url, self._queue, self._perform = url, queue, perform
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_working, name="engine", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """The steps that are under way go back to the queue."""
        self._stopping.set()
        self._thread.join(3)

    def _keep_working(self) -> None:
        last = ""
        while not self._stopping.is_set():
            try:
                asyncio.run(self._work())
            except Exception as error:  # noqa: BLE001 - it must outlast any outage
                if (problem := str(error.__cause__ or error).partition("\n")[0]) != last:
                    log.info("workflows' steps are held up: %s", last := problem)
            time.sleep(0 if self._stopping.is_set() else _RETRY_SECONDS)

    async def _work(self) -> None:
        url = self._url()
        listens = can_listen(url)
        options = options_of(url) | {"prepare_threshold": None}
        connector = procrastinate.PsycopgConnector(
            pool_factory=_Pool, kwargs=options, min_size=1, max_size=3, timeout=10
        )
        app = procrastinate.App(connector=connector)

        @app.task(name="step", retry=procrastinate.RetryStrategy(wait=_RETRY_SECONDS))
        async def step(step: int, turn: int) -> None:
            await self._step(connector, step, turn)

        async with app.open_async():
            worker = asyncio.create_task(
                app.run_worker_async(
                    queues=[self._queue] if self._queue else None,  # type: ignore[arg-type]
                    concurrency=STEPS_AT_ONCE,
                    fetch_job_polling_interval=_POLL_SECONDS,
                    listen_notify=listens,
                    update_heartbeat_interval=_BEAT_SECONDS,
                    stalled_worker_timeout=_STALLED_SECONDS,
                    shutdown_graceful_timeout=0,
                    delete_jobs=DeleteJobCondition.ALWAYS,
                    install_signal_handlers=False,
                )
            )
            try:
                await self._watch_over(connector, worker)
            finally:
                worker.cancel()
                with suppress(asyncio.CancelledError):
                    await worker

    async def _watch_over(
        self, connector: procrastinate.PsycopgConnector, worker: "asyncio.Task[None]"
    ) -> None:
        due = 0.0
        while not (self._stopping.is_set() or worker.done()):
            if time.monotonic() > due:
                due = time.monotonic() + _BEAT_SECONDS
                await connector.execute_query_async(
                    "select admin_requeue_stalled(%(silence)s)", silence=_STALLED_SECONDS
                )
            await asyncio.sleep(0.2)

    async def _step(self, connector: procrastinate.PsycopgConnector, step: int, turn: int) -> None:
        lease = secrets.token_bytes(32)
        row = await connector.execute_query_one_async(
            "select admin_begin_step(%(step)s, %(turn)s, %(lease)s)::text as answer",
            step=step,
            turn=turn,
            lease=lease,
        )
        if row["answer"] == "null":
            return
        order = msgspec.json.decode(row["answer"], type=Order)
        result = await asyncio.wrap_future(self._in_thread(order, lease))
        await connector.execute_query_async(
            "select admin_end_step(%(step)s, %(attempt)s, %(result)s::jsonb)",
            step=step,
            attempt=order.attempt,
            result=as_json(result),
        )

    def _in_thread(self, order: Order, lease: bytes) -> "Future[Result]":
        """Not in a pool, whose threads would keep the process from ending."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(self._perform(order, lease))
            except Exception:
                log.exception("%r could not be done", order)
                future.set_result(Result("failed", error="it met an unexpected error. See the worker's log."))

        threading.Thread(target=work, daemon=True).start()
        return future
