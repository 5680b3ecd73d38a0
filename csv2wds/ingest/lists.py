"""What cells say about lists: the type of those in JSON and Parquet, and which text looks like one.

Text becomes a list only by `--type`, which a notice offers.
"""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.arrays import Ints
from csv2wds.errors import counted, format_names, type_flag
from csv2wds.ingest.csv.evidence import Trait
from csv2wds.types import BOOL, FLOAT32, FLOAT64, INT64, STRING, ColumnType, ListType, list_type
from csv2wds.types.list_cells import split_cell
from csv2wds.types.lists import DEFAULT_SEPARATOR
from csv2wds.types.scalars import EXACT_IN_FLOAT64

_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})")
_FRACTION = re.compile(r"-?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?|inf|Infinity|NaN)")
_BRACKETED = r"(?s)[\[{].*[\]}]"
_PIPED = r"[^|]{1,40}(?:\|[^|]{1,40})+"
_SHOWN_CHARACTERS = 30


def number_traits(words: Iterable[str]) -> int:
    """Return the traits that items with these spellings give their list."""
    traits = 0
    for word in words:
        if _FRACTION.fullmatch(word):
            traits |= Trait.FLOAT_ITEM
        elif _INTEGER.fullmatch(word) and -(2**63) <= (number := int(word)) < 2**63:
            traits |= Trait.INTEGER_ITEM | Trait.ROUNDED * (abs(number) > EXACT_IN_FLOAT64)
        else:
            traits |= Trait.TEXT_ITEM
    return traits


def item_trait(item: ColumnType) -> int:
    by_family = {"number": Trait.INTEGER_ITEM if item.limits else Trait.FLOAT_ITEM, "bool": Trait.BOOLEAN_ITEM}
    return by_family.get(item.family, Trait.TEXT_ITEM)


def inferred_list(seen: int) -> ListType:
    """Return the type that holds lists with all these traits."""
    kinds = seen & (Trait.INTEGER_ITEM | Trait.FLOAT_ITEM | Trait.TEXT_ITEM | Trait.BOOLEAN_ITEM)
    if kinds | Trait.INTEGER_ITEM == Trait.INTEGER_ITEM | Trait.FLOAT_ITEM and not seen & Trait.ROUNDED:
        item: ColumnType = FLOAT64
    else:
        item = {Trait.INTEGER_ITEM: INT64, Trait.BOOLEAN_ITEM: BOOL}.get(kinds, STRING)
    return ListType.of(item, None)


def look_of_lists(words: pa.Array) -> Ints:
    """Return the traits by which cells of text look like lists."""
    traits = np.zeros(len(words), np.int64)
    for at in np.flatnonzero(arrays.matches(words, f"{_PIPED}|{_BRACKETED}")).tolist():
        cell = words[at].as_py()
        items = split_cell(cell, DEFAULT_SEPARATOR, numbers=True) or []
        kinds = number_traits(filter(None, items)) & ~Trait.ROUNDED
        if not kinds & Trait.TEXT_ITEM or split_cell(cell, DEFAULT_SEPARATOR, numbers=False) is not None:
            traits[at] = Trait.NEARLY_LIST | kinds | len(items) << Trait.LENGTH_SHIFT
    return traits


def suggested_type(counts: dict[int, int], total: int) -> ColumnType | None:
    """Return the type for a column whose `total` cells have these counts by their traits, if they look like lists."""
    of_lists = {traits: count for traits, count in counts.items() if traits & Trait.NEARLY_LIST}
    lengths, share = {traits >> Trait.LENGTH_SHIFT for traits in of_lists}, sum(of_lists.values()) / max(1, total)
    if share < 0.25 or max(lengths) < 2:  # A list of one item, with no brackets, looks like any other cell.
        return None
    others = (traits for traits in counts if traits not in of_lists)
    seen = np.bitwise_or.reduce([*of_lists, *(0 if each & Trait.NUMBER else Trait.TEXT_ITEM for each in others)])
    item = inferred_list(int(seen)).item
    is_vector = share == 1 and len(lengths) == 1 and total > 1 and item.is_numeric
    return list_type(FLOAT32 if item == FLOAT64 else item, lengths.pop() if is_vector else None)


def explain_bad_list(name: str, cell: str, type: ListType, separator: str, *, requested: bool) -> tuple[str, str]:
    """Return why a cell does not fit a column of lists, and what to do about it."""
    subject = f"{format_names([cell])} in column {format_names([name])}"
    whose = "as --type asks" if requested else "as the others are"
    if (items := split_cell(cell, separator, numbers=type.item.is_numeric)) is None:
        return f"{subject} is not a list, {whose}", "Close its brackets and quotes"
    if "..." in items:
        return f"{subject} was shortened with '...' when it was saved", "Save it again from .tolist()"
    words = arrays.strings([item for item in items if item is not None])
    if len(unfit := np.flatnonzero(~arrays.present(type.item.parse(words)))):
        word = words[int(unfit[0])].as_py()
        marks = [] if cell.lstrip()[:1] in "[{" else [mark for mark in ",; " if mark in word and mark != separator]
        advice = f"Pass --list-separator '{marks[0]}'" if marks else "Correct the cell, pass another --type"
        return f"{subject} has the item {format_names([word[:_SHOWN_CHARACTERS]])}, which is no {type.item}", advice
    if type.length and len(items) != type.length:
        reason = f"{subject} has {counted(len(items), 'item')}, but {type} has {type.length:,}"
        return reason, f"Pass {type_flag(name, f'{type.item}[]')} for lists of any length"
    return f"{subject} is not a list of {type.item}, {whose}", f"Pass {type_flag(name, type)} to read it as one"
