"""A file's bytes as passages: pieces small enough to embed, each with its lines and its heading.

Everything here blocks, is safe to call from any thread, and touches nothing but the bytes that it is given.
"""

from vfs.search.chunking.formats import LARGEST, MAX_TEXT_SIZE, is_document, passages_of
from vfs.search.chunking.passage import Passage
from vfs.search.chunking.rows import row_passages

__all__ = ["LARGEST", "MAX_TEXT_SIZE", "Passage", "is_document", "passages_of", "row_passages"]
