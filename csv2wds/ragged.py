"""`Ragged`: the form in which a batch holds lists of numbers that differ in length."""

from itertools import pairwise
from typing import Any, NamedTuple


class Ragged(NamedTuple):
    """The lists of a batch, back to back. Row `i` has `values[offsets[i] : offsets[i + 1]]`.

    Attributes:
        values: The items of all lists, as a tensor or, with `output="numpy"`, an array.
        offsets: One more int64 than there are rows, from 0 to `len(values)`.

    Example:
        >>> import csv2wds, pyarrow, torch
        >>> baskets = csv2wds.convert(pyarrow.table({"items": [[4, 7], [], [1]]}), "baskets")
        >>> items = next(iter(csv2wds.Loader(baskets, 3, shuffle=False)))["items"]
        >>> items
        Ragged(values=tensor([4, 7, 1]), offsets=tensor([0, 2, 2, 3]))
        >>> torch.nn.EmbeddingBag(10, 16, include_last_offset=True)(*items).shape
        torch.Size([3, 16])
    """

    values: Any
    offsets: Any

    def to(self, device: Any, non_blocking: bool = False) -> "Ragged":
        """Move both tensors to a device.

        Args:
            device: As for `Tensor.to`.
            non_blocking: As for `Tensor.to`.

        Returns:
            The same lists on that device.

        Example:
            >>> import csv2wds, torch
            >>> csv2wds.Ragged(torch.tensor([4, 7]), torch.tensor([0, 2])).to("cpu").values.device.type
            'cpu'
        """
        return Ragged(*(tensor.to(device=device, non_blocking=non_blocking) for tensor in self))

    def tolist(self) -> list[list[Any]]:
        """Return a Python list for each row.

        Example:
            >>> import csv2wds, torch
            >>> csv2wds.Ragged(torch.tensor([4, 7, 1]), torch.tensor([0, 2, 2, 3])).tolist()
            [[4, 7], [], [1]]
        """
        values = self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]
