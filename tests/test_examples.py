import re
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import csv2wds
from tests.support.processes import ROOT, environment, example_versions, python, torchrun, torchrun_arguments

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


def test_the_demo_trains_with_equal_steps_every_row_and_a_falling_loss(flights_csv):
    output = python("-m", "tools.demo", flights_csv).stdout
    lines = sorted(re.findall(r"epoch (\d), rank (\d) .*: (\d+) steps, (\d+) rows, loss (\S+)", output))
    assert [line[2:4] for line in lines] == [("20", "10001"), ("20", "10000")] * 3
    assert float(lines[4][4]) < float(lines[2][4]) < float(lines[0][4])


@example_versions("train_ddp.py")
def test_the_ddp_example_takes_equal_steps_and_every_row(script, flights):
    lines = sorted(re.findall(r"rank (\d) .*: (\d+) steps, (\d+) rows", torchrun(2, script, flights).stdout))
    assert lines == [("0", "20", "10001")] * 3 + [("1", "20", "10000")] * 3


@example_versions("resume.py")
def test_a_job_killed_mid_epoch_carries_on_with_another_process_count(script, flights, tmp_path):
    checkpoint = tmp_path / "checkpoint.pt"
    # A pipe in the place of the second checkpoint holds the job there, mid-epoch, however fast this machine is.
    stall = (
        "import os, runpy, sys; replace = os.replace\n"
        "os.replace = lambda new, old: (replace(new, old), str(old).endswith('.pt') and os.mkfifo(new))\n"
        "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    (tmp_path / "stall.py").write_text(stall)
    arguments = [*torchrun_arguments(2), tmp_path / "stall.py", script, flights, checkpoint]
    with subprocess.Popen([sys.executable, *arguments], env=environment()) as job:
        while not (checkpoint.exists() and (tmp_path / "checkpoint.pt.new").is_fifo()):
            assert job.poll() is None
            time.sleep(0.05)
        ranks = psutil.Process(job.pid).children(recursive=True)
        for process in (job, *ranks):
            process.kill()
    (tmp_path / "checkpoint.pt.new").unlink()
    output = torchrun(3, script, flights, checkpoint).stdout
    assert "resuming epoch 0 with 159 of 209 steps left" in output
    assert "between 2 and 2 times" in output


@example_versions("flights.py")
def test_the_flights_model_beats_the_mean_and_writes_its_predictions(script, flights_csv, tmp_path):
    output = python(script, flights_csv, tmp_path).stdout
    mean, _, trained = map(float, re.findall(r"off by (\S+)", output))
    assert trained < mean / 2
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert f"{len(predictions):,} predictions" in output
    assert round(((predictions.prediction - predictions.arr_delay) ** 2).mean() ** 0.5, 1) == trained


def test_the_recommender_learns_from_lists_and_leaves_an_encoding_to_serve_with(tmp_path):
    output = torchrun(2, EXAMPLES / "recommender.py", tmp_path).stdout
    right, guessing = map(float, re.findall(r"([\d.]+)%", output)[-2:])
    assert right > guessing + 10
    assert csv2wds.Dataset(tmp_path / "data/train").stats["user"].distinct is None
    row = {"user": "new", "item": 1, "genres": ["Drama"], "history": [], "time": "2024-01-01"}
    assert csv2wds.Encoding.load(tmp_path / "encoding.json")([row])["genres"].tolist() == [[3]]
