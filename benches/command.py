"""Runs the hothouse binary on a case."""

import json
import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cases import Case, Settings
from nvml import PeakMemoryMonitor

# The exit code of a run that does not fit in its device's memory.
DOES_NOT_FIT_EXIT_CODE = 3
JOURNAL_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class CommandResult:
    # The JSON that the command printed, or `None` if it printed nothing or was killed.
    json: Any
    stderr: str
    exit_code: int
    seconds: float
    # The Unix time at which the command was started.
    started_at: float
    # The peak memory use on the GPU, as NVML reports it.
    nvml_bytes: int | None
    # The peak memory use on the host (resident set size).
    resident_bytes: int


@dataclass(frozen=True)
class Hothouse:
    """The binary, with the store (folder of runs) and the options that each of its commands gets."""

    binary: Path
    store: Path
    device: str
    threads: int
    # The GPU memory that was in use before any command ran. The peak GPU memory is measured only if this is set.
    idle_gpu_bytes: int | None = None
    # The seconds after which a command is killed.
    time_limit: float | None = None
    # The size of Hothouse's disk cache of binned tables. "0" turns the cache off.
    cache_size: str = "0"
    # The `plain` preset turns off Hothouse's automatic defaults, so that runs are comparable with other libraries.
    preset_flags: tuple[str, ...] = ("--preset", "plain")
    # A folder to use in place of the CUDA driver's usual cache of compiled kernels.
    driver_cache: Path | None = None

    def environment(self) -> dict[str, str]:
        variables = dict.fromkeys(["RAYON_NUM_THREADS", "POLARS_MAX_THREADS"], str(self.threads))
        variables["HOTHOUSE_CACHE_SIZE"] = self.cache_size
        if self.driver_cache:
            variables["CUDA_CACHE_PATH"] = str(self.driver_cache)
        return os.environ | variables

    def has_plain_preset(self) -> bool:
        """Whether the binary is new enough for its help to list `--preset plain`."""
        return b"plain:" in subprocess.run([self.binary, "train", "--help"], capture_output=True, check=True).stdout

    def run_without_case(self, subcommand: str, *arguments: str) -> tuple[Any, float]:
        """Returns the JSON that the command prints, and the seconds that it takes."""
        command = [str(self.binary), subcommand, *arguments, "--store", str(self.store), "--json"]
        start_time = time.perf_counter()
        process = subprocess.run(
            command, capture_output=True, text=True, env=self.environment(), timeout=self.time_limit
        )
        seconds = time.perf_counter() - start_time
        if process.returncode:
            raise RuntimeError(f"hothouse {subcommand} ended with {process.returncode}: {process.stderr.strip()}")
        return json.loads(process.stdout), seconds

    def start_case(self, subcommand: str, case: Case, data_folder: Path, *flags: str) -> "subprocess.Popen[bytes]":
        """Starts a command on a case. Unless the case says otherwise, the model is scored only after its last round."""
        train, valid = (next(data_folder.glob(f"{split}.*")) for split in ("train", "valid"))
        score_last_round_only = {"early_stopping": 0, "every": case.model["rounds"]} if "rounds" in case.model else {}
        # `eval.users` is the number of users that a recommender is scored on during training. Nothing needs those
        # scores, so they are made as cheap as possible. The final scores still use up to 100,000 users.
        score_one_user = {} if case.kind == "trees" else {"users": 1}
        config: dict[str, Settings] = {"data": case.column_roles, "model": case.model, "split": {"method": "none"}}
        if case.has_validation:
            evaluation = {"metrics": [case.metric]} | score_last_round_only | score_one_user | case.evaluation
            config |= {"data": case.column_roles | {"valid": str(valid)}, "split": {}, "eval": evaluation}
        command = [
            str(self.binary),
            subcommand,
            str(train),
            "--device",
            self.device,
            "--store",
            str(self.store),
            "--json",
        ]
        command += self.preset_flags
        command += [
            f"--set={section}.{key}={json.dumps(value)}"
            for section, settings in config.items()
            for key, value in settings.items()
        ]
        pipe = subprocess.PIPE
        return subprocess.Popen([*command, *flags], stdout=pipe, stderr=pipe, env=self.environment())

    def run_case(
        self, subcommand: str, case: Case, data_folder: Path, *flags: str, kill_before_saving: bool = False
    ) -> CommandResult:
        """Runs a command on a case, and waits for it.

        With `kill_before_saving`, the command is killed as soon as its journal (progress log) has the last round.
        """
        start_time, peak_monitor = time.time(), PeakMemoryMonitor(self.idle_gpu_bytes)
        has_ended, was_killed_after_last_round = threading.Event(), threading.Event()
        process: Any = self.start_case(subcommand, case, data_folder, *flags)

        def has_reported_last_round() -> bool:
            # A "sample" is a periodic report of the time that each phase of training takes.
            return any(report["round"] == case.model["rounds"] for report in self.journal_reports("sample"))

        def kill_when_due() -> None:
            seconds_between_checks = JOURNAL_POLL_SECONDS if kill_before_saving else self.time_limit
            while not has_ended.wait(seconds_between_checks):
                if kill_before_saving and has_reported_last_round():
                    was_killed_after_last_round.set()
                is_overdue = self.time_limit and time.time() - start_time >= self.time_limit
                if was_killed_after_last_round.is_set() or is_overdue:
                    os.kill(process.pid, signal.SIGKILL)
                    return

        threading.Thread(target=kill_when_due, daemon=True).start()
        stdout, stderr = process.stdout.read(), process.stderr.read().decode()
        has_ended.set()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, nvml_bytes = time.time() - start_time, peak_monitor.stop_and_read_peak()
        exit_code = process.returncode = os.waitstatus_to_exitcode(status)
        if exit_code not in (0, DOES_NOT_FIT_EXIT_CODE) and not was_killed_after_last_round.is_set():
            raise RuntimeError(f"hothouse {subcommand} ended with {exit_code} after {seconds:.1f} s: {stderr.strip()}")
        document = json.loads(stdout) if stdout and not was_killed_after_last_round.is_set() else None
        # `ru_maxrss` is in KiB.
        return CommandResult(document, stderr, exit_code, seconds, start_time, nvml_bytes, usage.ru_maxrss * 1024)

    def last_run_file(self, name: str) -> Path:
        """The path of a file of the store's most recent run."""
        return max(self.store.glob("runs/[0-9]*"), default=self.store) / name

    def journal_reports(self, kind: str) -> list[Any]:
        """The progress reports of one kind in the most recent run's journal.

        Each gets a `time` in seconds since the Unix epoch. The journal itself has milliseconds.
        """
        journal = self.last_run_file("journal.jsonl")
        # Skip the header line, and the text after the last newline, which may be an unfinished entry.
        entries = map(json.loads, journal.read_bytes().split(b"\n")[1:-1] if journal.exists() else [])
        return [
            entry["progress"][kind] | {"time": entry["time"] / 1e3} for entry in entries if kind in entry["progress"]
        ]
