"""Real pictures: other programs read the shards, and the example trains on them."""

import json
import re
from importlib.util import find_spec

import pytest
import webdataset as wds
from PIL import Image

import csv2wds
from tests.support.processes import ROOT, command, python, torchrun

HUGGING_FACE = """
import json, sys
from datasets import load_dataset
rows = load_dataset("webdataset", data_files=sys.argv[1], split="train")
print(json.dumps([[row["jpg"].width, row["cls"], row["json"]["caption"]] for row in rows]))
"""


@pytest.fixture
def shards(tmp_path):
    """Picture n is n + 1 pixels wide."""
    for row in range(12):
        Image.new("RGB", (row + 1, 4)).save(tmp_path / f"v1.{row}.JPG")
    (tmp_path / "x.csv").write_text("path,label,caption\n" + "".join(f"v1.{n}.JPG,{n % 3},n {n}\n" for n in range(12)))
    flags = ["--files", "image=path", "--member", "cls=label", "--member", "txt=caption", "--shard-rows", 5]
    command("convert", tmp_path / "x.csv", "-o", tmp_path / "out", *flags)
    return tmp_path / "out"


def test_stock_webdataset_decodes_the_pictures_and_labels(shards):
    samples = wds.WebDataset(csv2wds.Dataset(shards).pattern, shardshuffle=False).decode("pil")
    assert [(image.width, label) for image, label in samples.to_tuple("jpg", "cls")] == [
        (n + 1, n % 3) for n in range(12)
    ]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("datasets"), reason="Hugging Face's datasets is not installed.")
def test_hugging_face_loads_them(shards, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path / "huggingface")}
    said = python("-c", HUGGING_FACE, shards / "*.tar", env=offline).stdout
    assert json.loads(said) == [[n + 1, n % 3, f"n {n}"] for n in range(12)]


@pytest.mark.slow
def test_the_example_trains_a_classifier_with_equal_steps_and_every_picture(tmp_path):
    said = torchrun(2, ROOT / "examples/images.py", tmp_path).stdout
    epochs = [tuple(map(int, each)) for each in re.findall(r"(\d+) steps, (\d+) pictures", said)]
    right, held_out = re.search(r"([\d.]+)% of (\d+)", said).groups()
    assert len(epochs) == 6 and len({steps for steps, _ in epochs}) == 1
    assert sum(seen for _, seen in epochs) == 3 * (1200 - int(held_out))
    assert float(right) > 90
