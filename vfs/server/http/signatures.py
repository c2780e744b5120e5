"""A function's signature as the schema of its arguments, so that no front end describes them again."""

import errno
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_type_hints

import msgspec

from backends import CairnError
from vfs.formats.tables.names import did_you_mean


class Signature:
    """A function's parameters, but for the first, which is the client."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hints = get_type_hints(function, include_extras=True)
        self.parameters = {
            one.name: (one.name, hints[one.name], *([] if one.default is one.empty else [one.default]))
            for one in list(inspect.signature(function).parameters.values())[1:]
        }
        self.returns = hints["return"]
        self.description = " ".join((function.__doc__ or "").split())
        fields: list[Any] = list(self.parameters.values())
        self._struct = msgspec.defstruct(function.__name__, fields, kw_only=True, forbid_unknown_fields=True)

    def schema(self) -> dict[str, Any]:
        (schema,) = msgspec.json.schema_components([self._struct])[1].values()
        return {key: value for key, value in schema.items() if key != "title"}

    def arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Numbers and truth values may come as text."""
        for name in given.keys() - self.parameters.keys():
            known = ", ".join(self.parameters) or "none"
            hint = did_you_mean(name, self.parameters) or f" There are: {known}."
            raise CairnError(errno.EINVAL, f"There is no argument {name[:60]!r}.{hint}")
        try:
            return msgspec.structs.asdict(msgspec.convert(given, self._struct, strict=False))
        except msgspec.ValidationError as error:
            reason = str(error).replace("`$.", "`").replace(" - at", ", for")
            raise CairnError(errno.EINVAL, f"{reason}. Correct that argument.") from None


signature_of = cache(Signature)
