"""Numbers as people write them. Each function raises `ValueError` with the reason and the fix."""

import re

# A spreadsheet, like a double, keeps no more than this.
EXACT_DIGITS = 15
LOST_DIGITS = "may have lost digits in a spreadsheet. Format the column as text, and enter every digit again."

_TIDY = str.maketrans(dict.fromkeys("\u2212\u2013", "-") | dict.fromkeys("\u00a0\u202f\u2009\u2019'", " "))
_SPECIAL = re.compile(r"nan|[+-]?inf(?:inity)?", re.IGNORECASE)


def _grammar(mark: str, grouping: str) -> re.Pattern[str]:
    # The second form of grouping is India's: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping} ]\d{{3}})+|[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}"
    return re.compile(rf"([+-]?)(?=[{mark}]?\d)(\d*|{grouped})(?:[{mark}](\d*))?([eE][+-]?\d+)?", re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def readings(text: str) -> dict[str, str]:
    """The number in plain digits, by each decimal mark with which it can be read."""
    if _SPECIAL.fullmatch(text):
        return dict.fromkeys(_GRAMMARS, text)
    text = text.translate(_TIDY)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    found = {}
    for mark, grammar in _GRAMMARS.items():
        if parts := grammar.fullmatch(text):
            sign, whole, fraction, exponent = parts.groups("")
            digits = whole.replace(",", "").replace(".", "").replace(" ", "") or "0"
            found[mark] = sign.strip("+") + digits + (fraction and "." + fraction) + exponent
    if not found:
        raise ValueError("is not a number. Write digits alone, as in -1234.5, or leave the cell empty.")
    return found


def whole(number: str) -> str:
    digits, point, fraction = number.partition(".")
    if "e" in number.lower() or (point and len(digits.lstrip("-")) > EXACT_DIGITS):
        raise ValueError(LOST_DIGITS)
    if fraction.strip("0") or not digits.lstrip("-").isdigit():
        raise ValueError("is not a whole number, which this column needs.")
    return digits
