"""A workspace by paths and plain values. Python, REST, MCP and the page all come through `Client`."""

from vfs.client.access import AccessMethods
from vfs.client.files import FileMethods
from vfs.client.history import HistoryMethods
from vfs.client.review import ReviewMethods
from vfs.client.search import SearchMethods
from vfs.client.workflows import WorkflowMethods


class Client(FileMethods, SearchMethods, HistoryMethods, ReviewMethods, WorkflowMethods, AccessMethods):
    """One agent in one workspace. A failure is a `CairnError`, with an errno and a sentence."""
