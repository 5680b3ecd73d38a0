"""The names of a dataset's shards as one pattern, as webdataset takes them."""

from collections.abc import Sequence

from csv2wds.shards.manifest import Shard, shard_number


def brace_pattern(shards: Sequence[Shard]) -> str:
    """Return a pattern such as `shard-{000000..000007}.tar`, which expands to the names of the shards in order."""
    ranges: list[list[int]] = []
    for shard in shards:
        number = shard_number(shard.name) or 0
        if ranges and _continues(ranges[-1], number):
            ranges[-1].append(number)
        else:
            ranges.append([number])
    parts = list(map(_format_range, ranges))
    return f"shard-{parts[0]}.tar" if len(parts) == 1 else f"shard-{{{','.join(parts)}}}.tar"


def _continues(numbers: list[int], number: int) -> bool:
    """A range in braces rises in equal strides, and pads all its numbers to the same width."""
    stride = number - numbers[-1]
    same_width = len(f"{number:06d}") == len(f"{numbers[0]:06d}")
    return stride > 0 and same_width and (len(numbers) == 1 or stride == numbers[1] - numbers[0])


def _format_range(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"{numbers[0]:06d}"
    stride = numbers[1] - numbers[0]
    return f"{{{numbers[0]:06d}..{numbers[-1]:06d}{'' if stride == 1 else f'..{stride}'}}}"
