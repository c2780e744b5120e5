"""Logs and JSON Lines: both sides' new lines are kept, but no record's id twice."""

from .identity import ID_FIELDS, Identity, field_identity
from .json_syntax import fields
from .sequences import Rules


def _record_id(line: str) -> Identity | None:
    try:
        return field_identity(fields(line), ID_FIELDS)
    except ValueError:
        return None


LOG = Rules(identity=_record_id)
