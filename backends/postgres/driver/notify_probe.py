"""Finding out whether notifications get through a connection pooler."""

import secrets
from contextlib import suppress

import psycopg

from backends.postgres.driver.connection import connect, is_pooled, translated

# A notification is sent with its sender's reply, so this need not cover a round trip.
_ECHO_SECONDS = 0.5


def can_listen(url: str) -> bool:
    """It blocks. In transaction mode LISTEN succeeds and nothing ever arrives, so only a trial tells."""
    channel = f"cairnfs_trial_{secrets.token_hex(8)}"
    with connect(url) as listener, translated():
        if not is_pooled(listener):
            return True
        with connect(url) as sender:
            try:
                listener.execute(f"listen {channel}")
                sender.execute(f"notify {channel}")
                return any(
                    note.channel == channel for note in listener.notifies(timeout=_ECHO_SECONDS, stop_after=1)
                )
            except psycopg.DatabaseError:
                if listener.broken or sender.broken:
                    raise
                return False
            finally:
                # This may reach another of the pooler's sessions. Nobody uses that channel again.
                with suppress(psycopg.Error):
                    listener.execute(f"unlisten {channel}")
