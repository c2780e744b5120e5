"""Whole files' vectors, from those that the search index keeps of their passages."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from backends.postgres.api.search import StoredFile
from vfs.core.fs.tree_reader import TreeReader

Vectors = NDArray[np.float32]

# A file says what it is about at its start.
_PASSAGES = 3
_FILES_AT_ONCE = 2000


def unit(vectors: Vectors) -> Vectors:
    """Scales each row in place. One of zeros stays so."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-9)[:, None]
    return vectors


async def stored_vectors(
    reader: TreeReader, vector_set: int, dimensions: int, files: Sequence[StoredFile]
) -> Vectors:
    """A row for each file, which is zeros if the index has none for it yet."""
    vectors = np.zeros((len(files), dimensions), np.float32)
    for start in range(0, len(files), _FILES_AT_ONCE):
        batch = await reader.all_calls.memory.file_vectors(
            vector_set, files[start : start + _FILES_AT_ONCE], _PASSAGES
        )
        for row, vector in enumerate(batch, start):
            if vector:
                vectors[row] = np.frombuffer(vector, ">f2")
    return unit(vectors)
