"""A workspace from Python, with no mount: `connect` for scripts, and `connect_async` for trio."""

from backends import CairnError
from cairnfs.clients import BlockingClient, connect, connect_async
from vfs.client import Client, shapes

__all__ = ["BlockingClient", "CairnError", "Client", "connect", "connect_async", "shapes"]
