import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from csv2wds import Error
from csv2wds.storage import lease
from csv2wds.storage.once import compute_once

fork = multiprocessing.get_context("fork")


def read(folder):
    return (folder / "answer").read_text()


def answer(text):
    return lambda draft: (draft / "answer").write_text(text)


def test_one_process_computes_while_the_others_wait(tmp_path):
    together, answers = fork.Barrier(4), fork.SimpleQueue()

    def compute(draft):
        (tmp_path / f"computed-{os.getpid()}").touch()
        time.sleep(0.2)
        answer(str(os.getpid()))(draft)

    def ask():
        together.wait()
        answers.put(compute_once(tmp_path / "cache/result", compute, read))

    processes = [fork.Process(target=ask) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0
    (computed,) = tmp_path.glob("computed-*")
    assert [answers.get() for _ in processes] == [computed.name.removeprefix("computed-")] * 4
    assert os.listdir(tmp_path / "cache") == ["result"]


def test_the_work_of_a_killed_process_is_done_again_and_cleared_away(tmp_path, monkeypatch):
    def die(draft):
        answer("half")(draft)
        os.kill(os.getpid(), signal.SIGKILL)

    killed = fork.Process(target=compute_once, args=(tmp_path / "result", die, read))
    killed.start()
    killed.join()
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.1)
    assert compute_once(tmp_path / "result", answer("whole"), read) == "whole"
    assert os.listdir(tmp_path) == ["result"]


@pytest.mark.parametrize("remakes_its_draft", [False, True])
def test_a_process_that_was_taken_for_dead_gets_the_same_result(tmp_path, monkeypatch, remakes_its_draft):
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.1)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 600)
    began, overtaken = threading.Event(), threading.Event()

    def pause(draft):
        began.set()
        overtaken.wait()
        if remakes_its_draft:
            draft.mkdir(parents=True)
        answer("late")(draft)

    with ThreadPoolExecutor() as pool:
        late = pool.submit(compute_once, tmp_path / "result", pause, read)
        began.wait()
        first = compute_once(tmp_path / "result", answer("first"), read)
        overtaken.set()
    assert first == late.result() == read(tmp_path / "result") == "first"


def test_a_failure_leaves_nothing_for_the_next_process_to_wait_for(tmp_path):
    def fail(draft):
        answer("half")(draft)
        raise Error("bad row")

    with pytest.raises(Error, match="bad row"):
        compute_once(tmp_path / "result", fail, read)
    assert os.listdir(tmp_path) == []
