"""A few rows as people read them. Whatever came from a file is escaped."""

import html

import numpy as np
import pyarrow as pa

from csv2wds.dataset.views import View
from csv2wds.errors import counted, escape, format_names
from csv2wds.types import column_types, storable_type

CELL_CHARACTERS = 60
_SHOWN_ROWS, _SHOWN_COLUMNS = 5, 30  # in a notebook


def text_columns(table: pa.Table) -> list[list[str]]:
    """Return each column of a small table as its name and then its cells. A missing value is empty."""
    columns = []
    for name, kind, column in zip(table.column_names, column_types(table.schema), table.columns, strict=True):
        cells = kind.show(column.combine_chunks()).to_pylist()
        columns.append([escape(cell or "", CELL_CHARACTERS) for cell in (name, *cells)])
    return columns


def notebook_html(view: View) -> str:
    names = view.schema.names
    caption = f"{view.name}: {counted(len(view), 'row')}, {counted(len(names), 'column')}"
    if len(names) > _SHOWN_COLUMNS:
        caption += f". These are the first {_SHOWN_COLUMNS}: choose others with head(columns=[...])."
    if nested := [field.name for field in view.schema if not storable_type(field.type)]:
        caption += f". Lists of lists are not shown: {format_names(nested)}."
    shown = [name for name in names[:_SHOWN_COLUMNS] if name not in nested]
    if not shown:
        return f"<p>{html.escape(escape(caption))}</p>"
    return html_table(view.take(np.arange(min(_SHOWN_ROWS, len(view))), shown), caption)


def html_table(table: pa.Table, caption: str) -> str:
    """Show a small table in a notebook, with each column's type under its name."""

    def row(tag: str, cells: tuple[str, ...]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    names, *rows = zip(*text_columns(table), strict=True)
    types = tuple(kind.name for kind in column_types(table.schema))
    # Without these classes, Jupyter typesets the text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(escape(caption))}</p><table>'
        f"<thead>{row('th', names)}{row('td', types)}</thead>"
        f"<tbody>{''.join(row('td', cells) for cells in rows)}</tbody></table></div>"
    )
