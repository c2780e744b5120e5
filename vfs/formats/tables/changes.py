"""What a save changed, allowing for tools that hold every number as a double."""

import hashlib
import sys
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal, InvalidOperation

from backends.errors import refusal, shown
from backends.tables.values import Number, Row, Value


def same_value(a: Value, b: Value) -> bool:
    return a == b or _identity(a, _exact) == _identity(b, _exact)


def fingerprint(value: Value) -> str:
    """A hash that is the same, on every host, for the values that `same_value` takes for one."""
    return hashlib.blake2b(ascii(_canonical(value)).encode(), digest_size=12).hexdigest()


def _canonical(value: Value) -> object:
    if isinstance(value, dict):
        return {key: _canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if not isinstance(value, Number):
        return value
    if not isinstance(exact := _exact(value), Decimal):
        return (value.text,)
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0")
    return (exact.is_signed(), digits, exact.adjusted()) if digits else ()


def changed_columns(base: Row, saved: Row) -> Row:
    changed: Row = {}
    rounded = []
    for name, value in saved.items():
        if name not in base:
            changed[name] = value
        elif not same_value(base[name], value):
            restored = _Digits(name, base[name]).restored(base[name], value)
            if same_value(base[name], restored):
                rounded.append(name)
            else:
                changed[name] = restored
    if rounded and not changed:
        raise refusal(
            f"the only change is that a number in {shown(rounded[0])} lost digits: the tool rounded it, "
            "as jq and JavaScript do. If the change is deliberate, write the number as a string."
        )
    return changed


def _exact(number: Number) -> Hashable:
    try:
        return Decimal(number.text)
    except InvalidOperation:
        return number


def _as_double(number: Number) -> Hashable:
    """The shortest digits that read back as the same double. jq prints an overflow as the largest one."""
    return Decimal(repr(max(-sys.float_info.max, min(float(number.text), sys.float_info.max))))


def _identity(value: Value, of_number: Callable[[Number], Hashable]) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _identity(item, of_number)) for key, item in value.items())
    if isinstance(value, list):
        return "list", *(_identity(item, of_number) for item in value)
    # Tagged, as Python holds that 1 equals True.
    return ("number", of_number(value)) if isinstance(value, Number) else value


def _numbers(value: Value) -> Iterator[Number]:
    if isinstance(value, Number):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)


class _Digits:
    """Gives the numbers of one column their digits back, even if they were moved within it."""

    def __init__(self, column: str, base: Value) -> None:
        self._column = column
        self._originals: dict[Hashable, dict[Hashable, Number]] = {}
        for number in _numbers(base):
            self._originals.setdefault(_as_double(number), {})[_exact(number)] = number

    def restored(self, base: Value, saved: Value) -> Value:
        """`base` is what stood in the same place, if that is known."""
        if isinstance(saved, Number):
            if isinstance(base, Number) and _exact(saved) in (_exact(base), _as_double(base)):
                return base
            return self._moved(saved)
        if isinstance(saved, dict):
            before = base if isinstance(base, dict) else {}
            return {key: self.restored(before.get(key), item) for key, item in saved.items()}
        if isinstance(saved, list):
            return list(map(self.restored, _aligned(base if isinstance(base, list) else [], saved), saved))
        return saved

    def _moved(self, saved: Number) -> Number:
        originals = self._originals.get(_exact(saved), {})
        if not originals or _exact(saved) in originals:
            return saved
        if len(originals) > 1:
            raise refusal(
                f"{saved.text} in {shown(self._column)} could be any of several rounded numbers. "
                "Edit the row with a tool that keeps every digit."
            )
        return next(iter(originals.values()))


def _aligned(base: list[Value], saved: list[Value]) -> list[Value]:
    """For each saved item, the one that it was: by content, or else by place if none came or went."""
    before = [_identity(item, _as_double) for item in base]
    places: dict[Hashable, list[int]] = {}
    for index, identity in enumerate(before):
        places.setdefault(identity, []).append(index)
    after = [_identity(item, _as_double) for item in saved]
    if after[: len(before)] == before:
        return base + [None] * (len(saved) - len(base))
    aligned: list[Value] = []
    kept = set(after)
    for index, identity in enumerate(after):
        if len(found := places.get(identity, [])) == 1:
            aligned.append(base[found[0]])
        elif len(base) == len(saved) and (before[index] == identity or before[index] not in kept):
            aligned.append(base[index])
        else:
            aligned.append(None)
    return aligned
