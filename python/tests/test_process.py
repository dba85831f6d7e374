"""How the package behaves in its process: signals, threads, forks and workers."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import hothouse
import pandas as pd
import pytest
from helpers import QUICK_SETTINGS, command_json, run_python

ENDLESS_SETTINGS: dict[str, Any] = {**QUICK_SETTINGS, "rounds": 10_000_000, "early_stopping": 0}


@pytest.fixture(autouse=True)
def restore_ctrl_c_handler() -> None:
    """A shell's background job ignores SIGINT. Without a handler, the tests that send SIGINT would train for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def test_the_callback_sees_each_round_and_can_stop_training(sales: pd.DataFrame) -> None:
    rounds: list[hothouse.Round] = []

    def callback(round: hothouse.Round) -> bool:
        rounds.append(round)
        return round.number == 5

    run = hothouse.train(sales, target="sold", callback=callback, **ENDLESS_SETTINGS)
    assert [round.number for round in rounds[:5]] == [1, 2, 3, 4, 5]
    assert rounds[4].valid["rmse"] < rounds[0].valid["rmse"]
    assert run.status == "stopped"


def test_an_exception_in_the_callback_stops_training_and_is_raised(sales: pd.DataFrame) -> None:
    with pytest.raises(ZeroDivisionError):
        hothouse.train(sales, target="sold", callback=lambda round: 1 / 0 > 0, **ENDLESS_SETTINGS)
    assert hothouse.load("last").status == "stopped"


def test_ctrl_c_from_another_thread_stops_training_and_keeps_the_model(sales: pd.DataFrame, store: Path) -> None:
    """The other thread can only run if training has released the GIL, so this tests that too."""

    def interrupt() -> None:
        # Wait until the run's journal (its file of progress events) records a round.
        while not any('"round"' in journal.read_text() for journal in store.glob("runs/0001/journal.jsonl")):
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(hothouse.Interrupted) as raised:
        hothouse.train(sales, target="sold", **ENDLESS_SETTINGS)
    assert raised.value.run is not None
    assert raised.value.run.status == "stopped"
    assert len(hothouse.load("0001").predict(sales)) == len(sales)


def test_an_interrupted_estimator_is_fitted(sales: pd.DataFrame) -> None:
    estimator = hothouse.Regressor(**ENDLESS_SETTINGS)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(sales[["price"]], sales["sold"], callback=lambda round: signal.raise_signal(signal.SIGINT))
    assert len(estimator.predict(sales[["price"]])) == len(sales)


def test_the_progress_bar_shows_the_rounds(sales: pd.DataFrame, capsys: pytest.CaptureFixture[str]) -> None:
    stderr_of_each_round: list[str] = []

    def stop_once_bar_appears(round: hothouse.Round) -> bool:
        stderr_of_each_round.append(capsys.readouterr().err)
        # The bar shows the round out of the limit, as in "12/10000000".
        return "/10000000 " in stderr_of_each_round[-1]

    hothouse.train(sales, target="sold", progress=True, callback=stop_once_bar_appears, **ENDLESS_SETTINGS)
    assert any("training [" in text for text in stderr_of_each_round)


def test_importing_loads_nothing_heavy_and_training_leaves_signals_alone() -> None:
    script = """
import sys
# SigCgt is the bit mask of the signals for which the process has a handler.
caught_mask = lambda: [line for line in open("/proc/self/status") if line.startswith("SigCgt")][0].split()[1]
# Keep the bits of signals 1 to 31, and ignore the real-time signals.
caught_signals = lambda: int(caught_mask(), 16) & 0x7FFFFFFF
import hothouse
assert "libcuda" not in open("/proc/self/maps").read()
assert not {"numpy", "pyarrow", "sklearn"} & set(sys.modules)
train = hothouse.train
caught_before_training = caught_signals()
train("demo:penguins", target="species", preset="plain", rounds=2).export("model.json")
assert caught_signals() == caught_before_training
"""
    run_python("-c", script)


def test_a_fork_works_before_the_first_use_and_is_refused_after_it() -> None:
    script = """
import os, hothouse
def train():
    return hothouse.train("demo:penguins", target="species", preset="plain", rounds=2, store=False)
def train_in_fork():
    if os.fork() == 0:
        try:
            print(train().status, flush=True)
        except hothouse.ForkError:
            print("refused", flush=True)
        raise SystemExit
    os.wait()
train_in_fork()
run = train()
train_in_fork()
print(run.status)
"""
    assert run_python("-c", script).split() == ["finished", "refused", "finished"]


def test_a_worker_ignores_another_hothouse_package_in_the_current_folder() -> None:
    Path("hothouse").mkdir()
    Path("hothouse/__init__.py").write_text("raise SystemExit('this is not Hothouse')")
    Path("bin").mkdir()
    Path("bin/run.py").write_text("import sys\nfrom hothouse._command import main\nsys.exit(main())")
    run_python("bin/run.py", "train", "demo:penguins", "--target", "species", "--set", "model.rounds=2", "--detach")
    while hothouse.load("last").status == "running":
        time.sleep(0.05)
    assert hothouse.load("last").status == "finished"


def test_python_m_hothouse_returns_the_commands_exit_code() -> None:
    process = subprocess.run([sys.executable, "-m", "hothouse", "show", "7"], capture_output=True, text=True)
    # There is no run 7, and 2 is the exit code for bad input.
    assert process.returncode == 2
    assert process.stderr.startswith("error: ")
    assert run_python("-m", "hothouse", "--version").split() == ["hothouse", hothouse.__version__]


@pytest.mark.skipif(shutil.which("mpiexec") is None, reason="needs MPI")
def test_mpi_ranks_start_through_the_native_module(sales: pd.DataFrame) -> None:
    run = hothouse.train(sales, target="sold", ranks=2, **QUICK_SETTINGS)
    assert command_json("show", "1")["ranks"] == 2
    assert run.model_hash == hothouse.train(sales, target="sold", **QUICK_SETTINGS).model_hash
