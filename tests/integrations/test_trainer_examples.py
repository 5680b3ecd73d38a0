"""In this process, as each trainer takes seconds to import. The other tests here run them on two ranks."""

import re
import runpy

import pytest

import csv2wds
from tests.support.processes import example_versions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::lightning.*")]


@pytest.fixture
def example(script, monkeypatch, tmp_path, capsys):
    def run(trainer, *arguments):
        pytest.importorskip(trainer)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [str(script), *map(str, arguments)])
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    return run


def last(name, output):
    return float(re.findall(rf"{name}: ([\d.]+)", output)[-1])


# Always predicting the mean would be off by about 0.8 standard deviations.
@example_versions("train_lightning.py")
def test_the_lightning_example_learns(example, flights):
    assert last("mean error", example("lightning", flights, "--devices", 1)) < 0.4


@example_versions("train_accelerate.py")
def test_the_accelerate_example_learns_and_scores_every_row(example, flights):
    output = example("accelerate", flights)
    assert last("mean error", output) < 0.4
    assert f"epoch 1, {len(csv2wds.Dataset(flights)):,} rows" in output


@example_versions("train_transformers.py")
def test_the_transformers_example_learns(example, flights, tmp_path):
    rows = csv2wds.Dataset(flights).to_pandas()[:2000]
    rows["tailnum"] = "N123" + rows["carrier"]
    url = csv2wds.convert(rows, tmp_path / "marked").url
    assert last("accuracy", example("transformers", url, "--steps", 60)) > 0.9
