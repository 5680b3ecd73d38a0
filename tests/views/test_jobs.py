"""Views under torchrun, and under each trainer."""

import re

import numpy as np
import pandas as pd
import pytest

import csv2wds
from tests.integrations.test_ray import cluster  # noqa: F401
from tests.support.processes import ROOT, reports, torchrun

pytestmark = pytest.mark.slow


def test_the_forecast_beats_the_last_hour(tmp_path):
    hours, rng = pd.date_range("2013-08-01", "2013-10-20", freq="h", tz="UTC"), np.random.default_rng(0)
    frame = pd.DataFrame({"time_hour": hours.repeat(3), "origin": ["EWR", "JFK", "LGA"] * len(hours)})
    frame["temp"] = 60 + 8 * np.sin(frame.time_hour.dt.hour * np.pi / 12) + rng.normal(size=len(frame))
    frame = frame.assign(**{name: rng.random(len(frame)) for name in ("dewp", "humid", "wind_speed", "pressure")})
    frame.to_csv(tmp_path / "weather.csv", index=False)
    output = torchrun(2, ROOT / "examples/forecast.py", tmp_path / "weather.csv", tmp_path / "weather").stdout
    last_hour, *_, trained = map(float, re.findall(r"off by (\S+)", output))
    assert trained < last_hour / 2


def test_each_trainer_sees_every_sample_once_on_two_ranks(stored, frame, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    torchrun(2, ROOT / "tests/jobs/views.py", stored().url, tmp_path, env=env)
    rows = frame[frame.label != 1]
    groups = rows.groupby("key", sort=False).id.agg(list).tolist()
    windows = [ids[at : at + 3] for ids in groups for at in range(len(ids) - 2)]
    expected = {"rows": [[row] for row in rows.id], "windows": windows, "groups": groups}
    first, second = reports(tmp_path)
    assert len(first) == 12
    for way, batches in first.items():
        assert len(batches) == len(second[way]), way
        assert sorted(sample for batch in batches + second[way] for sample in batch) == expected[way.split()[1]], way


@pytest.mark.usefixtures("cluster")
def test_ray_converts_a_view_as_threads_do(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("csv2wds.conversion.executors.ray._LEAST_UNIT_BYTES", 1000)
    rows = stored().filter("label != 1").fold(0, of=3)[0]
    for name, view in {"rows": rows, "groups": rows.groups("key")}.items():
        assert csv2wds.convert(view, tmp_path / name, engine="ray").to_arrow() == view.to_arrow()
