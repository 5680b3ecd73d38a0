"""Tell shapes apart, from a CSV of pictures and labels, on every GPU.

torchrun --nproc-per-node 2 examples/images.py FOLDER

It draws made-up pictures into FOLDER, and packs them there. It needs Pillow.
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image, ImageDraw
from torch import nn

import csv2wds

SHAPES = ["ellipse", "rectangle", "line"]


def draw_pictures(folder, each=400):
    """The CSV is sorted by class, as a list of a folder's files would be."""
    rng, lines = np.random.default_rng(0), ["path,label"]
    for label, shape in enumerate(SHAPES):
        (folder / shape).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            picture = Image.fromarray(rng.integers(60, size=(32, 32, 3), dtype=np.uint8))
            corners = [*rng.integers(1, 10, 2).tolist(), *rng.integers(22, 31, 2).tolist()]
            getattr(ImageDraw.Draw(picture), shape)(corners, fill=tuple(rng.integers(140, 256, 3).tolist()))
            picture.save(folder / shape / f"{number}.jpg")
            lines.append(f"{shape}/{number}.jpg,{label}")
    (folder / "labels.csv").write_text("\n".join(lines))


def decode(batch, rng):
    """This runs on the workers. `rng` is seeded for each batch, so a resumed run flips the same pictures."""
    pixels = np.stack([Image.open(io.BytesIO(file)).convert("RGB") for file in batch["image"]])
    flipped = rng.random(len(pixels)) < 0.5
    pixels[flipped] = pixels[flipped, :, ::-1]
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), batch["label"]  # Bytes travel faster than floats.


def main(folder):
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
    dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
    if dist.get_rank() == 0:
        draw_pictures(folder)
        packing = {"files": {"image": "path"}, "members": {"cls": "label"}, "split": "train=0.8,val=0.2"}
        csv2wds.convert(folder / "labels.csv", folder / "shards", overwrite=True, **packing)
    dist.barrier()

    options = {"columns": ["image", "label"], "transform": decode, "device": device}
    train = csv2wds.Loader(folder / "shards/train", batch_size=16, num_workers=2, **options)
    held_out = csv2wds.Loader(folder / "shards/val", batch_size=64, shuffle=False, **options)

    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 5, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten()]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(16 * 6 * 6, len(SHAPES))).to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(3):
        train.set_epoch(epoch)
        steps = seen = 0
        for pixels, labels in train:  # the same number of steps on every rank
            loss = nn.functional.cross_entropy(model(pixels / 255), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps, seen = steps + 1, seen + len(labels)
        print(f"epoch {epoch}, rank {dist.get_rank()}: {steps} steps, {seen} pictures\n", end="", flush=True)

    counts = torch.zeros(2, device=device)
    with torch.no_grad():
        for pixels, labels in held_out:
            counts[0] += (model.module(pixels / 255).argmax(1) == labels).sum()
            counts[1] += len(labels)
    dist.all_reduce(counts)
    if dist.get_rank() == 0:
        print(f"{counts[0] / counts[1]:.1%} of {counts[1]:.0f} held-out pictures are right")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
