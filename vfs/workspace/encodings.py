"""The workspace's encoding, for text that has no byte order mark and is not UTF-8."""

from backends.postgres.records import EncodingSetting


class WorkspaceEncoding:
    """The setting as a lease last heard it. A change to it raises the number of every view."""

    def __init__(self) -> None:
        self._setting, self._view = EncodingSetting(), 0

    def learn(self, view: int, setting: EncodingSetting) -> None:
        if view >= self._view:
            self._setting, self._view = setting, view

    @property
    def name(self) -> str | None:
        """For files. With None, such text is refused."""
        return self._setting.name

    @property
    def for_loads(self) -> str | None:
        """For what is written to a table. One that the upgrade set says nothing of new text."""
        return None if self._setting.is_inherited else self._setting.name
