"""The options of `convert` and of the command, checked once."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from csv2wds.dataset.conditions import Condition
from csv2wds.errors import UsageError, escape, format_names, one_of, shell_word, text_list, true_or_false, whole_number
from csv2wds.ingest.options import CsvOptions
from csv2wds.shards.options import ShardOptions
from csv2wds.shards.rows import EXTENSION
from csv2wds.threads import usable_cores

ENGINES = ("local", "ray")


@dataclass(frozen=True)
class Recipe:
    """The options that decide what is written. The same sources and recipe give the same dataset."""

    csv: CsvOptions
    shards: ShardOptions
    where: tuple[Condition, ...] = ()
    drop_missing: tuple[str, ...] = ()
    shuffle: bool = False
    seed: int = 0
    split: tuple[tuple[str, float], ...] = ()
    split_by: str | None = None
    sort_by: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = ()  # each column of --files, with the column of its paths

    @property
    def reorders(self) -> bool:
        return self.shuffle or bool(self.sort_by)

    @property
    def tested_columns(self) -> dict[str, str]:
        """The columns that decide where a row goes, each with a flag that names it. They need not be stored."""
        flags = {each.column: "--where" for each in self.where} | dict.fromkeys(self.drop_missing, "--drop-missing")
        flags |= dict.fromkeys(self.sort_by, "--sort-by")
        return flags if self.split_by is None else flags | {self.split_by: "--split-by"}

    @property
    def split_flags(self) -> str | None:
        """All that decides a row's split, as a manifest stores it. To print it, use `quote_split_flags`."""
        shares = ",".join(f"{name}={share!r}" for name, share in self.split)
        by = "" if self.split_by is None else f" --split-by {self.split_by}"
        return f"--split {shares}{by} --seed {self.seed}" if shares else None


def quote_split_flags(flags: str) -> str:
    """Make `Recipe.split_flags` fit for a shell. Only the column's name can need quotes."""
    return escape(re.sub(r"(?s)(?<= --split-by ).*(?= --seed )", lambda column: shell_word(column[0]), flags))


class ConvertOptions:
    """The recipe, and where and how it is carried out."""

    def __init__(
        self,
        dest: str,
        *,
        layout: str | None = None,
        shard_size: int | str | None = None,
        shard_rows: int | None = None,
        block_rows: int | None = None,
        files: Mapping[str, str] | None = None,
        files_root: str | os.PathLike[str] | None = None,
        members: Mapping[str, str] | None = None,
        where: str | Sequence[str] | None = None,
        drop_missing: str | Sequence[str] | None = None,
        shuffle: bool = False,
        sort_by: str | Sequence[str] | None = None,
        seed: int = 0,
        split: str | Mapping[str, float] | None = None,
        split_by: str | None = None,
        overwrite: bool = False,
        append: bool = False,
        engine: str = "local",
        ray_address: str | None = None,
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **csv: Any,
    ) -> None:
        one_of("engine", engine, ENGINES)
        overwrite, append = true_or_false("overwrite", overwrite or False), true_or_false("append", append or False)
        if overwrite and append:
            raise UsageError("--overwrite replaces the dataset and --append adds to it. Give one of them.")
        if split_by is not None and not split:
            raise UsageError("--split-by needs --split, as in --split train=0.9,val=0.1.")
        if not isinstance(split_by, str | None):
            raise UsageError(f"split_by must be the name of one column, not {split_by!r}.")
        if isinstance(sort_by, set | frozenset):
            raise UsageError("sort_by needs its columns in order. Give a list, and not a set.")
        sort_by = text_list("sort_by", sort_by)
        if shuffle and sort_by:
            raise UsageError("--shuffle and --sort-by each decide the order of the rows. Give one of them.")
        if ray_address is not None and engine != "ray":
            raise UsageError("--ray-address needs --engine ray.")
        file_columns, member_columns = _pairs("files", files, "{'image': 'path'}"), _members(members, layout)
        if files_root is not None and not (file_columns and isinstance(files_root, str | os.PathLike) and files_root):
            raise UsageError("--files-root is a folder or a URL, and needs --files, as in --files image=path.")
        self.files_root = files_root and os.fspath(files_root)
        default_layout = "rows" if file_columns or member_columns else None
        shards = ShardOptions.parse(layout or default_layout, shard_size, shard_rows, block_rows)
        self.recipe = Recipe(
            CsvOptions(**csv),
            replace(shards, members=member_columns),
            tuple(map(Condition.parse, text_list("where", where))),
            tuple(text_list("drop_missing", drop_missing)),
            true_or_false("shuffle", shuffle or False),
            whole_number("seed", seed, 0),
            _shares(split) if split else (),
            split_by,
            tuple(dict.fromkeys(sort_by)),
            file_columns,
        )
        self.threads = usable_cores() if threads is None else whole_number("threads", threads, 1)
        self.overwrite, self.append, self.layout_given = overwrite, append, layout is not None
        self.dest, self.storage_options, self.engine, self.ray_address = dest, storage_options, engine, ray_address
        self.urls = [f"{dest.rstrip('/')}/{name}" for name, _ in self.recipe.split] or [dest]  # one for each dataset


def _pairs(argument: str, given: object, example: str) -> tuple[tuple[str, str], ...]:
    if given is None:
        return ()
    texts = [*given, *given.values()] if isinstance(given, Mapping) else [None]
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) and text and text.isprintable() for text in texts
    ):
        raise UsageError(f"{argument} must map names to columns, as in {example}, not {given!r}.")
    return tuple(given.items())


def _members(given: object, layout: str | None) -> tuple[tuple[str, str], ...]:
    members = _pairs("members", given, "{'cls': 'label'}")
    for extension, _ in members:
        if not EXTENSION.fullmatch(extension) or extension.rpartition(".")[2] == "json":
            raise UsageError(
                f"--member: '{escape(extension, 40)}' cannot be the extension. Use up to 30 lower-case letters and "
                "digits, as in cls or txt, but not json, which holds the row."
            )
    if members and layout == "blocks":
        raise UsageError("--member writes a member for each row, so it needs the rows layout. Leave out --layout.")
    return members


def _shares(split: str | Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    try:
        pairs = [part.partition("=")[::2] for part in split.split(",")] if isinstance(split, str) else split.items()
        shares = tuple((name.strip(), float(share)) for name, share in pairs)
    except (ValueError, TypeError, AttributeError):
        raise UsageError(f"--split must be names and shares, as in train=0.9,val=0.1, not {split!r}.") from None
    names = [name.casefold() for name, _ in shares]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
        raise UsageError(
            f"--split: each name becomes a folder, so make them plain and distinct, not {format_names(names)}."
        )
    total = sum(share for _, share in shares)
    if not all(share > 0 for _, share in shares) or not math.isclose(total, 1, abs_tol=1e-6):
        raise UsageError(f"--split: the shares must each be above 0 and add up to 1, but they add up to {total:g}.")
    return shares
