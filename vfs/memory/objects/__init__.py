"""The business objects that /ONTOLOGY.yaml names.

Each is a record or a row, read when it is asked for and through the caller's view. Nothing is kept.
"""

from vfs.memory.objects.catalog import Catalog, ontology_faults, open_catalog
from vfs.memory.objects.kinds import Join, Objects
from vfs.memory.objects.reports import NO_KINDS, describe, overview, overview_text, summaries

__all__ = [
    "NO_KINDS",
    "Catalog",
    "Join",
    "Objects",
    "describe",
    "ontology_faults",
    "open_catalog",
    "overview",
    "overview_text",
    "summaries",
]
