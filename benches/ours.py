"""Hothouse's side of the comparison. Every repeat is a process of its own, with no bin cache."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import floors
import scores
from cases import GROWTH
from command import Done, Hothouse
from jobs import Job

# Saving this one's model takes far longer than training it, so only the first repeat does.
SAVED_ONCE = "huge"


def measure(job: Job, binary: Path, limit: float | None) -> None:
    for repeat in range(1 if job.case in GROWTH else job.repeats):
        with tempfile.TemporaryDirectory(prefix="store-", dir=job.data.parent) as store:
            hothouse = Hothouse(binary, Path(store), job.device, job.threads, limit=limit)
            if job.case in GROWTH:
                time_trials(job, hothouse)
            elif repeat == 0:
                note_model(job, hothouse, time_run(job, replace(hothouse, idle_bytes=job.idle_bytes), saves=True))
            else:
                time_run(job, hothouse, saves=job.case.workload != SAVED_ONCE)


def checked(done: Done) -> Any:
    if done.code > 0:
        raise RuntimeError(done.notes.strip())
    return done.json


def time_trials(job: Job, hothouse: Hothouse) -> None:
    """As a sweep whose trials barely differ, so that the repeats share one reading of the table."""
    penalties = [job.case.model["l2"] + repeat / 1000 for repeat in range(job.repeats)]
    for trial in checked(hothouse.run("sweep", job.case, job.data, f"--over=model.l2={penalties}")):
        if trial["status"] != "finished":
            raise RuntimeError(f"a trial did not finish: {trial.get('error')}")
        job.note(round=trial["seconds"]["train"] / trial["rounds"], rows=trial["rows"]["train"])


def time_run(job: Job, hothouse: Hothouse, saves: bool) -> Any:
    done = hothouse.run("train", job.case, job.data, saves=saves)
    record, last = checked(done), hothouse.reports("round")[-1]
    phases = phase_seconds(hothouse.reports("sample"))
    if record:
        seconds = record["seconds"]
        prepare, from_file = seconds["prepare"], seconds["load"] + seconds["prepare"]
        whole = {"command": done.seconds, "hash": record["model_hash"], "seconds": seconds}
        train, evaluate = seconds["train"], seconds["evaluate"]
    else:
        # The journal's own times, which for preparing take in a little more than the record's do.
        loading = json.loads(hothouse.file("run.json").read_text())["seconds"]["load"]
        from_file = hothouse.reports("ready")[0]["time"] - done.device_opened_at
        prepare = max(from_file - loading, 0)
        train, evaluate, whole = last["seconds"] - phases["evaluate"], phases["evaluate"], {}
    job.note(
        train=train,
        with_evaluation=train + evaluate,
        prepare=prepare,
        from_file=from_file,
        phases={phase: seconds / last["round"] for phase, seconds in phases.items()},
        last_scores=[last["train"], last.get("valid")],
        nvml_bytes=done.nvml_bytes,
        **whole,
    )
    return record


def phase_seconds(samples: list[Any]) -> dict[str, float]:
    """A sample gives each phase's mean over the rounds since the one before."""
    totals: dict[str, float] = {"evaluate": 0.0}
    for before, sample in zip([{"round": 0}, *samples], samples, strict=False):
        for phase, seconds in sample["phases"]:
            totals[phase] = totals.get(phase, 0.0) + seconds * (sample["round"] - before["round"])
    return totals


def note_model(job: Job, hothouse: Hothouse, record: Any) -> None:
    score = record["metrics"]["valid"][job.case.metric] if job.case.validates else None
    job.note(score=score, rows=record["rows"]["train"], **record["memory"])
    if job.case.kind == "trees":
        model, pool = json.loads(hothouse.file("model.json").read_bytes()), hothouse.reports("sample")[-1]["pool"]
        job.note(leaves=sum(len(tree) + 1 for tree in model["trees"]) / 2 / len(model["trees"]))
        job.note(work=floors.of_trees(job.case, record, model, pool["slot_bytes"]))
    else:
        job.note(pair_auc=scores.pair_auc(job.data, *scores.saved_factors(hothouse.file("model.safetensors"))))
        job.note(work=floors.of_factors(job.case, record))
