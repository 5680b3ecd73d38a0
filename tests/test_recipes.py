"""Each recipe of the manual runs as printed, on the rows that it shows and generated ones, and its model learns."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import csv2wds
from csv2wds.cli import main
from tests.support.processes import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE))


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return np.random.default_rng(0)


def follow(title, columns):
    """Write the recipe's CSV with these further rows, run its command and its code, and return the code's names."""
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", SECTIONS[title], re.DOTALL | re.MULTILINE))
    assert blocks["csv"].splitlines()[0] == ",".join(columns)
    _, _, *arguments = shlex.split(blocks["console"])
    Path(arguments[1]).write_text(blocks["csv"] + pd.DataFrame(columns).to_csv(index=False, header=False))
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    names = {"__name__": "__main__"}
    exec(compile(blocks["python"], f"recipes.md, {title}", "exec"), names)
    assert names["val"].encoding.to_json() == names["train"].encoding.to_json()
    return names


def times(rng, start, days, rows):
    return pd.Timestamp(start) + pd.to_timedelta(np.sort(rng.integers(days * 86_400, size=rows)), "s")


def values(loader, column):
    return loader.dataset.to_pandas([column])[column].explode()


def test_every_recipe_has_a_test():
    assert list(SECTIONS) == re.findall(r'= follow\("(.*?)"', Path(__file__).read_text())


def test_the_click_model_beats_a_coin_on_a_later_day(rng, rows=5000):
    ad, views = rng.integers(30, size=rows), rng.geometric(0.01, rows)
    columns = {
        "time": times(rng, "2024-03-01", 7, rows),
        "click": (rng.random(rows) < np.where(ad % 2, 0.9, 0.1)).astype(int),
        "n_views": views,
        "n_clicks": pd.Series(views // 20, dtype="Int64").mask(views < 10),
        "site": [f"s{each}" for each in rng.integers(50, size=rows)],
        "ad": [f"{each:04x}" for each in ad],
    }
    names = follow("Click logs", columns)
    assert names["loss"] < 0.45  # A coin gets 0.69.
    assert values(names["train"], "time").max() < values(names["val"], "time").min()


def test_the_recommender_finds_the_taste_in_a_history(rng, rows=6000):
    item, taste = rng.integers(40, size=rows), rng.integers(2, size=rows)
    columns = {
        "time": times(rng, "2024-01-01", 90, rows),
        "item": item,
        "genres": np.where(item % 2, "Action|Comedy", "Drama"),
        "history": [(2 * rng.integers(20, size=rng.integers(1, 6)) + each).tolist() for each in taste],
        "liked": (item % 2 == taste).astype(int),
    }
    names = follow("A recommender", columns)
    assert names["accuracy"] > 0.9
    assert values(names["train"], "time").max() < values(names["val"], "time").min()
    request = csv2wds.Encoding.load("encoding.json")([{"item": 999, "genres": ["Drama"], "history": [2, 4]}])
    assert request["item"].tolist() == [0]
    assert names["model"](request).isfinite().all()


def test_the_forecast_follows_the_day_and_no_window_crosses_the_split(rng, hours=24 * 40):
    hour = np.repeat(np.arange(2, hours), 2)
    load = 40 + 10 * np.sin(hour * np.pi / 12) + rng.normal(size=len(hour))
    columns = {
        "meter": ["m1", "m2"] * (hours - 2),
        "time": (pd.Timestamp("2024-01-01") + pd.to_timedelta(hour, "h")).strftime("%Y-%m-%d %H:%M"),
        "load": np.where(rng.random(len(hour)) < 0.02, np.nan, load.round(1)),
        "temp": rng.normal(size=len(hour)).round(1),
    }
    names = follow("A time series", columns)
    assert names["error"] < 0.3  # The mean is off by 0.9.
    assert np.mean(names["forecast"]) == pytest.approx(40, abs=2)
    assert values(names["train"], "time").max() < values(names["val"], "time").min()


def test_the_text_model_carries_over_to_other_products(rng, rows=1500):
    words = {"positive": ["great", "lovely", "works"], "negative": ["broke", "awful", "late"]}
    sentiment = rng.choice(list(words), rows)
    columns = {
        "product": [f"p{each}" for each in rng.integers(300, size=rows)],
        "review": ["", *(f"Well, it is {rng.choice(words[each])}" for each in sentiment[1:])],
        "sentiment": sentiment,
    }
    names = follow("Text", columns)
    assert names["accuracy"] > 0.9
    assert set(values(names["train"], "product")).isdisjoint(values(names["val"], "product"))


def test_the_image_model_tells_classes_apart_whatever_the_size_of_a_picture(rng, each=120):
    for label, colour in {"cat": (200, 60, 60), "dog": (60, 60, 200)}.items():
        Path("photos", label).mkdir(parents=True)
        for number in range(each + 1):
            Image.new("RGB", tuple(rng.integers(20, 50, 2)), colour).save(f"photos/{label}/{number}.jpg")
    labels = ["cat"] * each + ["dog"] * each
    columns = {"path": [f"{label}/{1 + row % each}.jpg" for row, label in enumerate(labels)], "label": labels}
    names = follow("Images", columns)
    assert names["accuracy"] > 0.9


def test_each_fold_is_scored_on_patients_that_it_never_saw(rng, rows=1000):
    dose = rng.uniform(0, 10, rows).round(1)
    columns = {
        "patient": rng.integers(300, size=rows),
        "age": rng.integers(20, 90, rows),
        "dose": dose,
        "pressure": rng.integers(100, 160, rows),
        "outcome": np.where(dose < 4, "recovered", "relapsed"),
    }
    names = follow("K-fold", columns)
    assert len(names["scores"]) == 5
    assert min(names["scores"]) > 0.85
    assert set(values(names["train"], "patient")).isdisjoint(values(names["val"], "patient"))
