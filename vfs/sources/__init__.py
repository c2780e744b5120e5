"""Sources: databases, queries and buckets, shown at a path of the workspace.

Their data stays where it is. `Sources` lets a workspace show them.
"""

from vfs.sources.admin import add_source, change_source, probe_source, require_owner, source_at
from vfs.sources.common.settings import Secret, Settings, secret_of, settings_of, split_address
from vfs.sources.common.source_admin import SourceAdmin
from vfs.sources.materialize import materialize
from vfs.sources.outside_changes import Surveys
from vfs.sources.parts import Part, parts_of
from vfs.sources.provider import Sources
from vfs.sources.schedules import keep_schedules, refresh_source
from vfs.sources.tables.state import row_file
