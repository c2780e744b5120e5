"""The embedded Postgres as a service: it runs for as long as this process does."""

import errno
import signal

import trio

from backends import CairnError
from vfs.host.settings import Settings
from vfs.host.setup.database import start_embedded
from vfs.host.supervisor import Supervisor

_LOOK_SECONDS = 1


def keep_database(settings: Settings) -> None:
    if settings.database:
        raise CairnError(
            errno.EINVAL,
            "A database is set, so the embedded one is not used. Run mountctl systemd install again.",
        )
    supervisor, server = Supervisor(), settings.home.embedded()
    start_embedded(settings)

    async def watch() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            supervisor.ready()
            while server.running():
                with trio.move_on_after(_LOOK_SECONDS):
                    await anext(signals)
                    return
        raise CairnError(errno.EIO, "The embedded Postgres has ended. Start it again.")

    trio.run(watch)
    supervisor.stopping()
    server.stop()
