"""Splits a cell into the items of its list, as JSON, Python, NumPy, PostgreSQL and Spark write them.

Nothing is evaluated. kernels/cpp/csv_lists.cpp reads the commonest of these spellings.
"""

import re

_SPACES = " \t\r\n"
_MISSING_WORDS = frozenset(("null", "NULL", "None", "nan"))
_MISSING_NUMBERS = _MISSING_WORDS | {"NaN", "NA", "<NA>"}
_NUMPY_SCALAR = re.compile(r"np\.(?:u?int|float)\d+\((.*)\)")  # Python's list of NumPy's numbers
_SPACE = re.compile(f"[{_SPACES}]+")
# An item ends at a comma. A quoted one may also end at the space that NumPy puts before the next.
_TEXT_ITEM = re.compile(
    rf"""[{_SPACES}]*+(?:(?P<quoted>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')[{_SPACES}]*+(?:(?P<comma>,)|\Z|(?<=\s)(?=["']))"""
    rf"""|(?P<bare>[^"',{_SPACES}][^,]*+)(?:(?P<next>,)|\Z))""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|U0010[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\\": "\\", "/": "/", '"': '"', "'": "'"}


def split_cell(cell: str, separator: str | None, *, numbers: bool) -> list[str | None] | None:
    """Return the text of each item, with None for a missing one. Return None if the cell is no list."""
    trimmed = cell.strip(_SPACES)
    if trimmed[:1] + trimmed[-1:] in ("[]", "{}"):
        if not (inside := trimmed[1:-1].strip(_SPACES)):
            return []
        if not numbers:
            return _split_text(inside)
        words = inside.split(",") if "," in inside else _SPACE.split(inside)
    elif separator is None or trimmed[:2] in ("['", '["', '{"'):  # The list has been cut off.
        return None
    else:
        words = [] if not trimmed else _SPACE.split(trimmed) if separator == " " else cell.split(separator)
    words = [word.strip(_SPACES) for word in words]
    if not numbers:
        return [word or None for word in words]
    words = [found[1] if word[:1] == "n" and (found := _NUMPY_SCALAR.fullmatch(word)) else word for word in words]
    return [None if word in _MISSING_NUMBERS else word for word in words]


def _split_text(inside: str) -> list[str | None] | None:
    items: list[str | None] = []
    at, wants_more = 0, True
    while at < len(inside):
        if not (found := _TEXT_ITEM.match(inside, at)):
            return None
        if found["quoted"]:
            if (text := _unescaped(found["quoted"][1:-1])) is None:
                return None
            items.append(text)
        else:
            word = found["bare"].rstrip(_SPACES)
            if word[0] in "[{":  # Lists do not nest.
                return None
            items.append(None if word in _MISSING_WORDS else word)
        at, wants_more = found.end(), bool(found["comma"] or found["next"])
    return None if wants_more else items


def _unescaped(text: str) -> str | None:
    if "\\" not in text:
        return text
    try:
        text = _ESCAPE.sub(lambda found: chr(int(code, 16)) if (code := found[1][1:]) else _ESCAPED[found[1]], text)
        return text.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON spells an emoji as two halves.
    except (KeyError, UnicodeError):
        return None
