"""CSV files to WebDataset shards to multi-GPU training: equal steps on every rank, and every row once.

These names are the whole public interface, with `csv2wds.integrations`. Each is imported when first used, so that
the command starts at once and never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from csv2wds.errors import Error

if TYPE_CHECKING:
    from csv2wds.conversion.convert import convert
    from csv2wds.dataset.dataset import Dataset
    from csv2wds.features.encoding import Encoding
    from csv2wds.features.specs import Categorical, DateParts, Label, Numeric, Text
    from csv2wds.loader.group import open_on_all_ranks
    from csv2wds.loader.loader import Loader
    from csv2wds.loader.map_batches import map_batches
    from csv2wds.ragged import Ragged
    from csv2wds.wds.decode import decode
    from csv2wds.wds.pipeline import pipeline

__all__ = [
    "Categorical",
    "Dataset",
    "DateParts",
    "Encoding",
    "Error",
    "Label",
    "Loader",
    "Numeric",
    "Ragged",
    "Text",
    "convert",
    "decode",
    "map_batches",
    "open_on_all_ranks",
    "pipeline",
]

_MODULES = {
    "Categorical": "features.specs",
    "Dataset": "dataset.dataset",
    "DateParts": "features.specs",
    "Encoding": "features.encoding",
    "Label": "features.specs",
    "Loader": "loader.loader",
    "Numeric": "features.specs",
    "Ragged": "ragged",
    "Text": "features.specs",
    "convert": "conversion.convert",
    "decode": "wds.decode",
    "map_batches": "loader.map_batches",
    "open_on_all_ranks": "loader.group",
    "pipeline": "wds.pipeline",
}

if not TYPE_CHECKING:  # Type checkers should still catch a misspelled name.

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("csv2wds")
        if name not in _MODULES:
            raise AttributeError(f"module 'csv2wds' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"csv2wds.{_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
