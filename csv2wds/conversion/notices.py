"""Says when a filter or a split did what was asked, but hardly what was meant."""

from collections.abc import Sequence

from csv2wds.conversion.options import Recipe
from csv2wds.errors import shell_word

# A share is far from the one asked for if it is off by this factor, or by this part of all rows.
_MOST_FACTOR, _MOST_DIFFERENCE = 1.5, 0.1


def uneven_shares(recipe: Recipe, rows: Sequence[int]) -> str | None:
    """Describe the splits, which have these numbers of rows, if any is far from its share."""
    shares = [(name, count / sum(rows), asked) for (name, asked), count in zip(recipe.split, rows, strict=True)]
    if all(
        1 / _MOST_FACTOR < got / asked < _MOST_FACTOR and abs(got - asked) < _MOST_DIFFERENCE
        for _, got, asked in shares
    ):
        return None
    listed = "; ".join(
        f"{name} has {100 * got:.3g}% of the rows, not {100 * asked:.3g}%" for name, got, asked in shares
    )
    return f"The splits are far from their shares: {listed}. {split_advice(recipe)}"


def split_advice(recipe: Recipe) -> str:
    if recipe.split_by is None:
        return "Each row is drawn alone, so few rows split unevenly. Try a larger share, or another --seed."
    return (
        f"--split-by {shell_word(recipe.split_by)} keeps all rows with one value in one split, and does not stratify. "
        "To have every value in every split, leave it out. To keep groups apart, try another --seed."
    )
