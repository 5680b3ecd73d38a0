"""A destination is always a folder. This tells users who named it like a file, or like a pattern of tars."""

import logging
import re
from collections.abc import Sequence

from csv2wds.errors import escape, shell_word

log = logging.getLogger("csv2wds")

# As for webdataset's ShardWriter, as a brace pattern, or as one tar.
_SHARDS = re.compile(r"(?:[-_.]*(?:%\d*d|\{[^{}]*\}|\*))?\.(?:tar(?:\.\w+)?|tgz)$|[-_.]*%0\d+d$", re.IGNORECASE)
_FILE = re.compile(r"\.(?:(parquet|jsonl|ndjson)|csv|tsv|txt|json)(?:\.(?:gz|zst|bz2|xz|zip))?$", re.IGNORECASE)


def explain_if_named_like_a_file(dest: str, datasets: Sequence[str], argument: str) -> None:
    """Log what was written, and what to type. `datasets` are `dest` itself, or its splits."""
    dest = dest.rstrip("/")
    if not (ending := _SHARDS.search(dest) or _FILE.search(dest)):
        return
    stem = dest[: ending.start()]
    folder = stem + "shards" if stem[-1:] in ("", "/") else stem
    if ending.re is _SHARDS:
        mistaken = "a tar or a pattern of tars"
        advice = f"The shards are named shard-N.tar, in {escape(datasets[0])}. Load that folder by its name."
    else:
        mistaken, file = "a file", f"{folder}-rows.{(ending[1] or 'csv').lower()}"
        advice = f"For one file, run `csv2wds export {shell_word(datasets[0])} -o {shell_word(file)}`."
    log.warning(
        "%s was made as a folder, not as %s. %s Next time, give %s a folder's name, such as %s",
        *(escape(dest), mistaken, advice, argument, shell_word(folder)),
    )
