"""Measurements, appended to a JSON Lines file as they are made.

A line has a `case` (data set and settings), a `system` (Hothouse or another library) and some measured figures.
All the lines from one invocation of compare.py have the same `batch`, which is its start time. For each case and
system, only the most recent batch is read.

These figures are times in seconds:

  train            the rounds of training
  with_evaluation  the rounds of training, and computing their metrics
  round            one round, on average
  prepare          from rows in host memory to the first round
  setting_up       the part of `prepare` that is within implicit's `fit`
  from_file        from opening the data file to the first round
  save             saving the model
  command          a whole process
  shap             computing SHAP values
  first_run        a whole process that starts with an empty cache of compiled CUDA kernels
  second_run       the process after that one
  first_run_delay  the difference between those two
  seconds          a map from each stage of Hothouse's command to its time
  phases           a map from each phase of a round to its mean time

The main other figures are:

  score            the validation loss of trees, or the NDCG@10 of a recommender
  last_scores      the training and validation scores of the last round
  pair_auc         the fraction of training user-item pairs that outscore a random popular item
  max_difference   the largest difference between Hothouse's SHAP values and XGBoost's
  rows, leaves     the number of training rows, and the mean number of leaves in a tree
  hash, hashes     the hash of one model, or of several
  work             the bytes and operations of each kernel in a round, as floors.py counts them
  nvml_bytes       the peak GPU memory, as NVML reports it
  finished, error  how the measurement ended
"""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Line = dict[str, Any]
# The `case` and `system` fields of the line that describes the machine.
MACHINE_CASE, NO_SYSTEM = "machine", ""


@dataclass(frozen=True)
class Results:
    path: Path
    # Figures from another device or scale are ignored when reading.
    device: str
    scale: float

    def add(self, invocation_id: float, case: str, system: str, **figures: Any) -> None:
        line = {"case": case, "system": system, "device": self.device, "scale": self.scale, "batch": invocation_id}
        line |= {name: figure for name, figure in figures.items() if figure is not None}
        with self.path.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def read(self) -> "Figures":
        lines_by_job: dict[tuple[str, str], list[Line]] = {}
        for line in map(json.loads, self.path.read_text().splitlines() if self.path.exists() else []):
            if (line["device"], line["scale"]) == (self.device, self.scale):
                job = line["case"], line["system"]
                same_batch = [earlier for earlier in lines_by_job.get(job, []) if earlier["batch"] == line["batch"]]
                lines_by_job[job] = [*same_batch, line]
        return Figures(lines_by_job)


@dataclass(frozen=True)
class Figures:
    """The most recent batch of lines for each job, which is a case and a system. A figure is a field of a line."""

    lines_by_job: dict[tuple[str, str], list[Line]]

    def all(self, case: str, system: str, figure: str) -> list[Any]:
        return [line[figure] for line in self.lines_by_job.get((case, system), []) if figure in line]

    def first(self, case: str, system: str, figure: str) -> Any:
        return next(iter(self.all(case, system, figure)), None)

    def median(self, case: str, system: str, figure: str) -> float | None:
        values = self.all(case, system, figure)
        return float(statistics.median(values)) if values else None
