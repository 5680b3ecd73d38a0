"""`sizes.json` for open_clip and `_info.json` for timm: the counts of samples that they read beside the shards."""

import json

from csv2wds.shards.manifest import COMPANION_NAMES, Manifest


def companions(manifest: Manifest, folder_name: str) -> dict[str, bytes]:
    """Return the content of each by its name. timm asks for a split by name, and `train` is its default."""
    sizes, split = {shard.name: shard.rows for shard in manifest.shards}, folder_name if manifest.split else "train"
    of_split = {"name": split, "num_samples": manifest.rows, "filenames": [*sizes], "shard_lengths": [*sizes.values()]}
    contents = (json.dumps(each, indent=1).encode() for each in (sizes, {"splits": {split: of_split}}))
    return dict(zip(COMPANION_NAMES, contents, strict=True))
