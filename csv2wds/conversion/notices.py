"""Says when a filter or a split did what was asked, but hardly what was meant."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from csv2wds.conversion.options import Recipe
from csv2wds.conversion.routing import Observed
from csv2wds.dataset.conditions import Condition, absence_notice
from csv2wds.errors import counted, format_names, shell_word

# A share is far from the one asked for if it is off by this factor, or by this part of all rows.
_MOST_FACTOR, _MOST_DIFFERENCE = 1.5, 0.1


def condition_notices(observed: Observed) -> Iterator[str]:
    """Describe each condition whose text no row has."""
    for condition, keys in groupby(observed.unmatched, key=lambda key: key[0]):
        texts = [text for _, text in keys]
        yield absence_notice(condition, texts, observed.unmatched[condition, texts[0]], _flag)


def _flag(condition: Condition) -> str:
    return f"--where {shell_word(str(condition))}"


def split_notice(recipe: Recipe, rows: Sequence[int], observed: Observed) -> str | None:
    """Describe splits with these numbers of rows, if they have few keys, or any is far from its share."""
    findings = []
    if observed.keys:
        held = (
            f"{name} has {format_names(sorted(key for key, at in observed.keys.items() if at == split), 5)}"
            for split, (name, _) in enumerate(recipe.split)
        )
        findings.append(f"The splits are drawn by only {counted(len(observed.keys), 'value')}: {'; '.join(held)}.")
    shares = [(name, count / sum(rows), asked) for (name, asked), count in zip(recipe.split, rows, strict=True)]
    if any(_is_far(got, asked) for _, got, asked in shares):
        listed = (f"{name} has {100 * got:.3g}% of the rows, not {100 * asked:.3g}%" for name, got, asked in shares)
        findings.append(f"The splits are far from their shares: {'; '.join(listed)}.")
    return " ".join([*findings, split_advice(recipe)]) if findings else None


def _is_far(share: float, asked: float) -> bool:
    return not 1 / _MOST_FACTOR < share / asked < _MOST_FACTOR or abs(share - asked) >= _MOST_DIFFERENCE


def split_advice(recipe: Recipe) -> str:
    if recipe.split_by is None:
        return "Each row is drawn alone, so few rows split unevenly. Try a larger share, or another --seed."
    return (
        f"--split-by {shell_word(recipe.split_by)} keeps all rows with one value in one split, and does not stratify. "
        "To have every value in every split, leave it out. To keep groups apart, try another --seed."
    )
