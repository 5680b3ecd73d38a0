"""Turns the patterns in `--columns`, `--type` and the other flags that name columns into a source's own names."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from csv2wds import patterns
from csv2wds.conversion.options import Recipe
from csv2wds.ingest.columns import speller


def has_patterns(recipe: Recipe) -> bool:
    names = (*(recipe.csv.columns or ()), *(recipe.csv.types or ()), *recipe.drop_missing, *recipe.sort_by)
    return bool(recipe.csv.exclude) or any(map(patterns.is_pattern, names))


def with_names(recipe: Recipe, known: Sequence[str], key: Callable[[str], str]) -> Recipe:
    """Return the recipe with names only. Two names are the same if their keys are."""
    csv, spelled = recipe.csv, speller(known, key)
    columns = csv.columns and patterns.expand(map(spelled, csv.columns), known, "--columns")
    if csv.exclude:
        columns = patterns.without(columns or known, map(spelled, csv.exclude), known, "--exclude")
    types = patterns.by_column({spelled(name): kind for name, kind in (csv.types or {}).items()}, known, "--type")
    drop_missing = tuple(patterns.expand(recipe.drop_missing, known, "--drop-missing"))
    sort_by = tuple(patterns.expand(recipe.sort_by, known, "--sort-by"))
    csv = replace(csv, columns=columns, exclude=None, types=types)
    return replace(recipe, csv=csv, drop_missing=drop_missing, sort_by=sort_by)
