"""A bucket as a folder: one object for each file, as other clients of the bucket see it."""

from vfs.sources.buckets.folders import BucketState
from vfs.sources.buckets.object_locks import ObjectLocks
from vfs.sources.buckets.objects import Objects
from vfs.sources.buckets.survey import BucketSurvey
from vfs.sources.buckets.undo import ObjectUndo
from vfs.sources.buckets.undo_plan import ObjectChange, assess_objects

__all__ = [
    "BucketState",
    "BucketSurvey",
    "ObjectChange",
    "ObjectLocks",
    "ObjectUndo",
    "Objects",
    "assess_objects",
]
