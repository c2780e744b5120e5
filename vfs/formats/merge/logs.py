"""Logs and JSON Lines: both sides' new lines are kept, but no record's id twice."""

from vfs.formats.merge.identity import ID_FIELDS, Identity, field_identity
from vfs.formats.merge.json_syntax import fields
from vfs.formats.merge.sequences import Rules


def _record_id(line: str) -> Identity | None:
    try:
        return field_identity(fields(line), ID_FIELDS)
    except ValueError:
        return None


LOG = Rules(identity=_record_id)
