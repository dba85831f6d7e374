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

# The exit code of a run that does not fit its device.
REFUSED = 3


@dataclass(frozen=True)
class CommandResult:
    # What the command printed, or `None` if it printed nothing or was killed.
    json: Any
    stderr: str
    exit_code: int
    seconds: float
    # A Unix time.
    device_opened_at: float
    # The peak memory use on the GPU, and on the host.
    nvml_bytes: int | None
    resident_bytes: int


@dataclass(frozen=True)
class Hothouse:
    """The binary, with the store and the options that each of its commands gets."""

    binary: Path
    store: Path
    device: str
    threads: int
    # The GPU memory that was in use beforehand. The GPU's peak is measured only if this is set.
    idle_bytes: int | None = None
    # The seconds after which a command is killed.
    limit: float | None = None
    # The size of the bin cache, which is off by default.
    cache_size: str = "0"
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
        return b"plain:" in subprocess.run([self.binary, "train", "--help"], capture_output=True, check=True).stdout

    def call(self, verb: str, *arguments: str) -> tuple[Any, float]:
        """Runs any command in the store, and returns the JSON that it prints and its seconds."""
        command = [str(self.binary), verb, *arguments, "--store", str(self.store), "--json"]
        start_time = time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True, env=self.environment(), timeout=self.limit)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            raise RuntimeError(f"hothouse {verb} ended with {process.returncode}: {process.stderr.strip()}")
        return json.loads(process.stdout), seconds

    def start(self, verb: str, case: Case, data: Path, *flags: str) -> "subprocess.Popen[bytes]":
        """Starts a command on a case. Unless the case says otherwise, the model is scored only after its last round."""
        train, valid = (next(data.glob(f"{split}.*")) for split in ("train", "valid"))
        final_round_only = {"early_stopping": 0, "every": case.model["rounds"]} if "rounds" in case.model else {}
        # A recommender's scores during training are not needed, so they use one user. Its final scores use them all.
        one_user = {} if case.kind == "trees" else {"users": 1}
        sections: dict[str, Settings] = {"data": case.roles, "model": case.model, "split": {"method": "none"}}
        if case.has_validation:
            evaluation = {"metrics": [case.metric]} | final_round_only | one_user | case.evaluation
            sections |= {"data": case.roles | {"valid": str(valid)}, "split": {}, "eval": evaluation}
        command = [str(self.binary), verb, str(train), "--device", self.device, "--store", str(self.store), "--json"]
        command += self.preset_flags
        command += [
            f"--set={section}.{key}={json.dumps(value)}"
            for section, settings in sections.items()
            for key, value in settings.items()
        ]
        pipe = subprocess.PIPE
        return subprocess.Popen([*command, *flags], stdout=pipe, stderr=pipe, env=self.environment())

    def run(self, verb: str, case: Case, data: Path, *flags: str, saves_model: bool = True) -> CommandResult:
        """Runs a command on a case. Unless `saves_model`, it is killed as soon as its last round is in the journal."""
        start_time, peak_monitor = time.time(), PeakMemoryMonitor(self.idle_bytes)
        has_ended, was_killed = threading.Event(), threading.Event()
        process: Any = self.start(verb, case, data, *flags)

        def kill_when_due() -> None:
            while not has_ended.wait(self.limit if saves_model else 0.05):
                if not saves_model and any(
                    sample["round"] == case.model["rounds"] for sample in self.reports("sample")
                ):
                    was_killed.set()
                if was_killed.is_set() or (self.limit and time.time() - start_time >= self.limit):
                    os.kill(process.pid, signal.SIGKILL)
                    return

        threading.Thread(target=kill_when_due, daemon=True).start()
        # A run prints its first line once its device is open.
        stderr, opened_at = process.stderr.readline() if verb == "train" else b"", time.time()
        stdout, stderr = process.stdout.read(), (stderr + process.stderr.read()).decode()
        has_ended.set()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, nvml_bytes = time.time() - start_time, peak_monitor.end()
        exit_code = process.returncode = os.waitstatus_to_exitcode(status)
        if exit_code not in (0, REFUSED) and not was_killed.is_set():
            raise RuntimeError(f"hothouse {verb} ended with {exit_code} after {seconds:.1f} s: {stderr.strip()}")
        document = json.loads(stdout) if stdout and not was_killed.is_set() else None
        return CommandResult(document, stderr, exit_code, seconds, opened_at, nvml_bytes, usage.ru_maxrss << 10)

    def file(self, name: str) -> Path:
        """The path of a file of the store's most recent run."""
        return max(self.store.glob("runs/[0-9]*"), default=self.store) / name

    def reports(self, kind: str) -> list[Any]:
        """The progress reports of one kind in the most recent run's journal, each with its Unix `time` added."""
        journal = self.file("journal.jsonl")
        entries = map(json.loads, journal.read_bytes().split(b"\n")[1:-1] if journal.exists() else [])
        return [
            entry["progress"][kind] | {"time": entry["time"] / 1e3} for entry in entries if kind in entry["progress"]
        ]
