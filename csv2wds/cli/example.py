"""The training loop that `convert` prints. It runs as pasted, with each column encoded to suit its type."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from csv2wds.errors import python_literal
from csv2wds.shards.manifest import Manifest
from csv2wds.stats.statistics import Column
from csv2wds.types import INT64, stored_type

_LABEL_NAME = re.compile(r"(?i)(.*[\W_])?(labels?|target|class|outcome)|y|cls")
_ID_NAME = re.compile(r"(?i)(.*[\W_])?id")
_FEW_VALUES, _MOST_LISTS = 20, 3
_LIST_CHARACTERS = 50  # of the names in one entry, so that its line fits most terminals


class _Entry(NamedTuple):
    """An entry of the loader's `columns`."""

    key: str  # also its variable in the loop
    code: str
    comment: str = ""


def example(urls: Sequence[str], manifests: Sequence[Manifest]) -> str:
    """Return code that loops over a dataset. Of several splits, it trains on one, and encodes the others alike."""
    shares = list(manifests[0].split_shares.items()) or [("", 1.0)]
    training = max(range(len(urls)), key=lambda at: ("train" in shares[at][0].casefold(), shares[at][1]))
    entries = _entries(manifests[training])
    keys = [entry.key for entry in entries]
    size = 64 if "files" in keys else 1024
    lines = ["import csv2wds", "", "columns = {"]
    lines += [f'    "{key}": {code},{comment and "  # " + comment}' for key, code, comment in entries]
    lines += ["}", f"loader = csv2wds.Loader({python_literal(urls[training])}, batch_size={size}, columns=columns)"]
    if others := [url for at, url in enumerate(urls) if at != training]:
        lines.append(
            f"held_out = csv2wds.Loader({python_literal(others[0])}, {size}, columns=loader.encoding, shuffle=False)"
        )
    values = ", ".join(f'batch["{key}"]' for key in keys)
    lines += ["for batch in loader:", f"    {', '.join(keys)} = {values}  # Your training step goes here."]
    return "\n".join([*lines, 'print(len(loader), "steps")'])


def _entries(manifest: Manifest) -> list[_Entry]:
    roles = {column.name: _role(column, manifest.rows) for column in manifest.columns}
    roles |= {paths: None for name, paths in (manifest.files or {}).items() if paths != name and paths in roles}
    label = _guess_label([column for column in manifest.columns if roles[column.name] in ("number", "category")])

    def named(*wanted: str) -> list[str]:
        return [name for each in wanted for name, role in roles.items() if role == each and name != label_name]

    label_name, entries = label and label.name, []
    if numbers := named("number", "time"):
        entries.append(_list_entry("x", 'csv2wds.Numeric({}, normalize=True, fill="mean")', numbers))
    if categories := named("category"):
        entries.append(_list_entry("codes", "csv2wds.Categorical({})", categories))
    if texts := named("text"):
        entries.append(_Entry("text", f"csv2wds.Text({python_literal(texts[0])})", "a list of str, for a tokenizer"))
    for number, name in enumerate(named("bytes")[:_MOST_LISTS]):
        entries.append(
            _Entry(f"files{number or ''}", python_literal(name), "a list of bytes: decode them in transform=")
        )
    of_lists = [column for column in manifest.columns if roles[column.name] == "list"]
    entries += [_lists_entry(column, number) for number, column in enumerate(of_lists[:_MOST_LISTS], 1)]
    if label:
        entries.append(_label_entry(label))
    first = python_literal((column := manifest.columns[0]).name)
    return entries or [_Entry("x", f"csv2wds.Text({first})" if column.type == "string" else first)]


def _role(column: Column, rows: int) -> str | None:
    """Say what a model could take a column for, or None if it is better left out."""
    kind = stored_type(column.type)
    if column.missing == rows or column.infinite:
        return None
    if kind.family == "bytes":
        return "bytes"
    if kind.family == "list":
        return "list" if column.finite(rows) else None
    if kind.family == "text":
        repeats = column.distinct is not None and 2 * column.distinct <= max(rows - column.missing, 4)
        return "category" if repeats else "text"
    if column.min is None or column.max is None or column.mean is None:
        return None
    if kind.family == "temporal":
        return "time"
    numbers_the_rows = _FEW_VALUES < rows == column.max - column.min + 1 and column.distinct in (rows, None)
    return None if kind.limits and numbers_the_rows else "number"


def _guess_label(candidates: Sequence[Column]) -> Column | None:
    """Prefer a column that is named like a label and not like an id, then a whole one, a binary one, and the last."""

    def merit(column: Column) -> tuple[bool, ...]:
        is_label, is_id = (bool(pattern.fullmatch(column.name)) for pattern in (_LABEL_NAME, _ID_NAME))
        return is_label, not is_id, not column.missing, column.distinct == 2

    return max(reversed(candidates), key=merit, default=None)


def _label_entry(column: Column) -> _Entry:
    kind, code = stored_type(column.type), python_literal(column.name)
    comment = "YOUR LABEL: this is a guess. Keep it out of the entries above."
    if kind.family == "text":
        if not column.missing:
            return _Entry("y", f"csv2wds.Label({code})", comment)
        return _Entry("y", f"csv2wds.Categorical({code})", f"{comment} Its codes start at 1, and 0 is missing.")
    if column.missing:
        comment += " It is NaN where missing."
    is_plain = kind.limits and not column.missing and (column.max or 0) <= INT64.limits[1]
    return _Entry("y", code if is_plain else f"csv2wds.Numeric({code})", comment)


def _lists_entry(column: Column, number: int) -> _Entry:
    kind, name = stored_type(column.type), python_literal(column.name)
    if not kind.has_variable_size:
        return _Entry(f"vectors{number}", f"csv2wds.Numeric({name}, fill=0)")
    code = f"csv2wds.Categorical({name})" if kind.scalar.has_counts else f"csv2wds.Numeric({name}, fill=0)"
    return _Entry(f"lists{number}", code, "a Ragged of values and offsets")


def _list_entry(key: str, template: str, names: list[str]) -> _Entry:
    count = 1
    while count < len(names) and len(python_literal(names[: count + 1])) <= _LIST_CHARACTERS:
        count += 1
    comment = f"{count} of {len(names):,} such columns" if count < len(names) else ""
    return _Entry(key, template.format(python_literal(names[:count])), comment)
