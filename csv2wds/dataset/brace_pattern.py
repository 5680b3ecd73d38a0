"""The names of a dataset's shards as one pattern, as webdataset takes them."""

import re
from collections.abc import Sequence

from csv2wds.shards.manifest import Shard

_NUMBERED = re.compile(r"(.*?)([0-9]+)([^0-9]*)")


def brace_pattern(shards: Sequence[Shard]) -> str:
    """Return a pattern such as `shard-{000000..000007}.tar`, which expands to the names of the shards in order."""
    numbered = [found for shard in shards if (found := _NUMBERED.fullmatch(shard.name))]
    if len(numbered) < len(shards) or len({found.group(1, 3) for found in numbered}) > 1:  # Others named these tars.
        return _one_of([shard.name for shard in shards])
    ranges: list[list[str]] = []
    for found in numbered:
        if ranges and _continues(ranges[-1], found[2]):
            ranges[-1].append(found[2])
        else:
            ranges.append([found[2]])
    return numbered[0][1] + _one_of(list(map(_format_range, ranges))) + numbered[0][3]


def _one_of(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{{{','.join(parts)}}}"


def _continues(numbers: list[str], number: str) -> bool:
    """A range in braces rises in equal strides, and pads all its numbers to the same width."""
    stride = int(number) - int(numbers[-1])
    return stride > 0 and len(number) == len(numbers[0]) and (len(numbers) == 1 or stride == _stride(numbers))


def _format_range(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    return f"{{{numbers[0]}..{numbers[-1]}{'' if _stride(numbers) == 1 else f'..{_stride(numbers)}'}}}"


def _stride(numbers: list[str]) -> int:
    return int(numbers[1]) - int(numbers[0])
