"""The jobs that time Hothouse's own command.

A job measures one case (a data set with a model's settings), and records named figures, which results.py lists.
Every repeat is a new process, with an empty store (folder of runs) and no cache of binned tables.
"""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import floors
import pyarrow.parquet
import scores
from command import CommandResult, Hothouse
from jobs import OLDER_BINARY, Job

# Saving a model of this workload takes far longer than training it, so only a repeat whose model is to be scored
# saves one.
SLOW_TO_SAVE_WORKLOAD = "huge"
SWEEP_L2_VALUES = range(1, 65)


@contextlib.contextmanager
def hothouse_with_new_store(job: Job) -> Iterator[Hothouse]:
    with tempfile.TemporaryDirectory(prefix="store-", dir=job.data_folder.parent) as store:
        hothouse = Hothouse(job.binary, Path(store), job.device, job.threads, time_limit=job.time_limit)
        # Version 0.1.0 has no `--preset plain`, but its defaults are the same as that preset.
        has_plain_preset = job.system != OLDER_BINARY or hothouse.has_plain_preset()
        yield hothouse if has_plain_preset else replace(hothouse, preset_flags=())


def json_or_raise(result: CommandResult) -> Any:
    # A negative exit code means that the command was killed on purpose before saving, which is no error.
    if result.exit_code > 0:
        raise RuntimeError(result.stderr.strip())
    return result.json


def time_training(job: Job) -> None:
    for _ in range(job.repeats):
        with hothouse_with_new_store(job) as hothouse:
            time_one_run(job, hothouse, kill_before_saving=job.case.workload == SLOW_TO_SAVE_WORKLOAD)


def time_training_and_score(job: Job) -> None:
    """Also records the first repeat's memory, and the scores and size of its model."""
    with hothouse_with_new_store(job) as hothouse:
        # Setting `idle_gpu_bytes` turns on the measurement of peak GPU memory.
        run = time_one_run(job, replace(hothouse, idle_gpu_bytes=job.idle_gpu_bytes), kill_before_saving=False)
        record_model_figures(job, hothouse, run)
    time_training(replace(job, repeats=job.repeats - 1))


def time_one_run(job: Job, hothouse: Hothouse, kill_before_saving: bool) -> Any:
    """Returns the run as `--json` prints it, or `None` if the run was killed before saving."""
    result = hothouse.run_case("train", job.case, job.data_folder, kill_before_saving=kill_before_saving)
    run = json_or_raise(result)
    # The run's journal (progress log) has a "round" report with the scores and the seconds of training so far, a
    # periodic "sample" report of timings, and a "ready" report just before the first round.
    last_round = hothouse.journal_reports("round")[-1]
    seconds_by_phase = phase_seconds(hothouse.journal_reports("sample"))
    if run:
        seconds = run["seconds"]
        # `from_file` is the time from opening the data file to the first round.
        prepare, from_file = seconds["prepare"], seconds["load"] + seconds["prepare"]
        train, evaluate = seconds["train"], seconds["evaluate"]
        job.record(command=result.seconds, save=seconds["save"], hash=run["model_hash"], seconds=seconds)
    else:
        # The run was killed before it printed its times, so they come from its journal. The time to prepare is
        # then an overestimate, since it includes any wait for the device to open.
        load = json.loads(hothouse.last_run_file("run.json").read_text())["seconds"]["load"]
        from_file = hothouse.journal_reports("ready")[0]["time"] - result.started_at
        prepare = max(from_file - load, 0)
        train, evaluate = last_round["seconds"] - seconds_by_phase["evaluate"], seconds_by_phase["evaluate"]
    job.record(
        train=train,
        with_evaluation=train + evaluate,
        prepare=prepare,
        from_file=from_file,
        phases={phase: seconds / last_round["round"] for phase, seconds in seconds_by_phase.items()},
        last_scores=[last_round["train"], last_round.get("valid")],
        nvml_bytes=result.nvml_bytes,
    )
    return run


def phase_seconds(timing_reports: list[Any]) -> dict[str, float]:
    """The total seconds of each phase of training.

    Each report has every phase's mean time per round since the previous report.
    """
    totals: dict[str, float] = {"evaluate": 0.0}
    for previous, report in zip([{"round": 0}, *timing_reports], timing_reports, strict=False):
        for phase, seconds_per_round in report["phases"]:
            totals[phase] = totals.get(phase, 0.0) + seconds_per_round * (report["round"] - previous["round"])
    return totals


def record_model_figures(job: Job, hothouse: Hothouse, run: Any) -> None:
    """Records the run's scores and peak memory, and its `work`: the bytes and operations of each kernel in a round."""
    score = run["metrics"]["valid"][job.case.metric] if job.case.has_validation else None
    job.record(score=score, rows=run["rows"]["train"], **run["memory"])
    if job.case.kind == "trees":
        model = json.loads(hothouse.last_run_file("model.json").read_bytes())
        # A slot of the histogram pool holds one node's histogram.
        histogram_bytes = hothouse.journal_reports("sample")[-1]["pool"]["slot_bytes"]
        # `leaves` is the mean number of leaves in a tree. A binary tree of n nodes has (n + 1) / 2 leaves.
        job.record(leaves=sum(len(tree) + 1 for tree in model["trees"]) / 2 / len(model["trees"]))
        job.record(work=floors.tree_round_work(job.case, run, model, histogram_bytes))
    else:
        user_factors, item_factors = scores.saved_factors(hothouse.last_run_file("model.safetensors"))
        # The pair AUC is the fraction of training pairs that outscore a random popular item.
        job.record(pair_auc=scores.pair_auc(job.data_folder, user_factors, item_factors))
        job.record(work=floors.factor_round_work(job.case, run))


def check_finished(trials: list[Any]) -> None:
    for trial in trials:
        if trial["status"] != "finished":
            raise RuntimeError(f"a trial did not finish: {trial.get('error')}")


def time_rounds(job: Job) -> None:
    """Records the mean time of a round.

    The repeats run as one sweep over almost equal values of l2, so that the table is read only once.
    """
    l2_values = [job.case.model["l2"] + repeat / 1000 for repeat in range(job.repeats)]
    with hothouse_with_new_store(job) as hothouse:
        trials = json_or_raise(hothouse.run_case("sweep", job.case, job.data_folder, f"--over=model.l2={l2_values}"))
    check_finished(trials)
    for trial in trials:
        job.record(round=trial["seconds"]["train"] / trial["rounds"], rows=trial["rows"]["train"])


def run_with_folds(job: Job, subcommand: str, extra_flag: str) -> tuple[Any, float]:
    """Runs a command with five folds on the job's table, and returns the JSON that it prints and its seconds.

    The target is the table's last column.
    """
    table = job.data_folder / "train.parquet"
    target = pyarrow.parquet.read_schema(table).names[-1]
    with hothouse_with_new_store(job) as hothouse:
        flags = ["--target", target, "--set=split.folds=5", "--device", job.device, *hothouse.preset_flags]
        return hothouse.run_without_case(subcommand, str(table), *flags, extra_flag)


def time_one_sweep(job: Job) -> dict[float, str]:
    """Returns the model's hash for each value of l2."""
    trials, seconds = run_with_folds(job, "sweep", f"--over=model.l2={list(SWEEP_L2_VALUES)}")
    check_finished(trials)
    job.record(command=seconds)
    return {trial["values"]["model.l2"]: trial["model_hash"] for trial in trials}


def time_sweep(job: Job) -> None:
    for _ in range(job.repeats):
        time_one_sweep(job)


def time_sweep_and_check(job: Job) -> None:
    """Also trains the first, middle and last trials alone, to compare their models with the sweep's."""
    sweep_hashes = time_one_sweep(job)
    time_sweep(replace(job, repeats=job.repeats - 1))
    checked_values = [SWEEP_L2_VALUES[index] for index in (0, len(SWEEP_L2_VALUES) // 2, -1)]
    job.record(hashes=[sweep_hashes[l2] for l2 in checked_values])
    standalone_results = [run_with_folds(job, "train", f"--set=model.l2={l2}") for l2 in checked_values]
    job.record(hashes=[run["model_hash"] for run, _ in standalone_results])


def time_first_run(job: Job) -> None:
    """Times two runs that share a new, empty cache for the CUDA driver's compiled kernels."""

    def command_seconds(driver_cache: str) -> float:
        with hothouse_with_new_store(job) as hothouse:
            result = replace(hothouse, driver_cache=Path(driver_cache)).run_case("train", job.case, job.data_folder)
        json_or_raise(result)
        return result.seconds

    for _ in range(job.repeats):
        with tempfile.TemporaryDirectory(prefix="driver-cache-", dir=job.data_folder.parent) as driver_cache:
            first, second = command_seconds(driver_cache), command_seconds(driver_cache)
        job.record(first_run=first, second_run=second, first_run_delay=first - second)
