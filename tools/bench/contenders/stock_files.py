"""Stock webdataset on files. A sample has only what a training loop needs: the file, and its label."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import boto3
import torch
import webdataset as wds

from tools.bench.pictures import Batch, Epochs, Pictures, Reading

_SHARDS = 8


def convert(pictures: Pictures, dest: Path) -> None:
    rows = pictures.rows()
    with wds.ShardWriter(str(dest / "shard-%d.tar"), maxcount=-(-len(rows) // _SHARDS), verbose=0) as writer:
        for number, (path, label) in enumerate(rows):
            with open(f"{pictures.folder}/{path}", "rb") as file:
                writer.write({"__key__": str(number), "jpg": file.read(), "cls": label})


def convert_and_sync(pictures: Pictures, dest: Path) -> None:
    """Like csv2wds, this returns only once the shards are on the disk."""
    convert(pictures, dest)
    for path in dest.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())


def one_pass(tars: Path, _dest: Path) -> None:
    for _ in wds.DataPipeline(wds.SimpleShardList(sorted(map(str, tars.glob("*.tar")))), wds.tarfile_to_samples()):
        pass


def load(reading: Reading) -> Epochs:
    urls = [f"{reading.url}/{name}" for name in reading.names]
    if reading.endpoint:  # It has no s3://. Signed URLs cost far less than a pipe from `aws s3 cp`.
        sign = partial(boto3.client("s3", endpoint_url=reading.endpoint).generate_presigned_url, "get_object")
        urls = [sign(dict(zip(("Bucket", "Key"), url.split("/", 3)[2:], strict=True))) for url in urls]
    dataset = wds.DataPipeline(
        wds.SimpleShardList(urls),
        wds.split_by_worker,
        wds.shuffle(_SHARDS),
        wds.tarfile_to_samples(),
        wds.shuffle(1000),
        wds.batched(reading.batch_size, collation_fn=_collate),
    )
    options = {"num_workers": reading.workers, "persistent_workers": True, "collate_fn": tuple}
    batches: Iterable[Batch] = wds.WebLoader(dataset, batch_size=None, **options) if reading.workers else dataset
    return lambda _: batches


def _collate(samples: list[dict[str, Any]]) -> Batch:
    return [sample["jpg"] for sample in samples], torch.tensor([int(sample["cls"]) for sample in samples])
