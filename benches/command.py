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

from card import Peak
from cases import Case, Settings

REFUSED = 3


@dataclass(frozen=True)
class Done:
    json: Any  # `None` if it printed none
    notes: str
    code: int
    seconds: float
    device_opened_at: float
    nvml_bytes: int | None
    resident_bytes: int


@dataclass(frozen=True)
class Hothouse:
    binary: Path
    store: Path
    device: str
    threads: int
    idle_bytes: int | None = None
    limit: float | None = None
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
        """Unless the case says otherwise, it is scored only at its end."""
        train, valid = (next(data.glob(f"{side}.*")) for side in ("train", "valid"))
        rarely = {"early_stopping": 0, "every": case.model["rounds"]} if "rounds" in case.model else {}
        # No curve is wanted, and a log's final scores take all its validation users anyway.
        no_curve = {} if case.kind == "trees" else {"users": 1}
        sections: dict[str, Settings] = {"data": case.roles, "model": case.model, "split": {"method": "none"}}
        if case.has_validation:
            evaluation = {"metrics": [case.metric]} | rarely | no_curve | case.evaluation
            sections |= {"data": case.roles | {"valid": str(valid)}, "split": {}, "eval": evaluation}
        command = [str(self.binary), verb, str(train), "--device", self.device, "--store", str(self.store), "--json"]
        command += self.preset_flags
        command += [
            f"--set={name}.{key}={json.dumps(it)}" for name, keys in sections.items() for key, it in keys.items()
        ]
        pipe = subprocess.PIPE
        return subprocess.Popen([*command, *flags], stdout=pipe, stderr=pipe, env=self.environment())

    def run(self, verb: str, case: Case, data: Path, *flags: str, saves: bool = True) -> Done:
        """Unless it `saves`, it is killed once its last round is in the journal of the store's only run."""
        began, peak, ended, was_cut = time.time(), Peak(self.idle_bytes), threading.Event(), threading.Event()
        process: Any = self.start(verb, case, data, *flags)

        def watch() -> None:
            while not ended.wait(self.limit if saves else 0.05):
                if not saves and any(it["round"] == case.model["rounds"] for it in self.reports("sample")):
                    was_cut.set()
                if was_cut.is_set() or (self.limit and time.time() - began >= self.limit):
                    os.kill(process.pid, signal.SIGKILL)
                    return

        threading.Thread(target=watch, daemon=True).start()
        # A run's first line comes once its device is open.
        notes, opened_at = process.stderr.readline() if verb == "train" else b"", time.time()
        printed, notes = process.stdout.read(), (notes + process.stderr.read()).decode()
        ended.set()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, nvml_bytes = time.time() - began, peak.end()
        code = process.returncode = os.waitstatus_to_exitcode(status)
        if code not in (0, REFUSED) and not was_cut.is_set():
            raise RuntimeError(f"hothouse {verb} ended with {code} after {seconds:.1f} s: {notes.strip()}")
        document = json.loads(printed) if printed and not was_cut.is_set() else None
        return Done(document, notes, code, seconds, opened_at, nvml_bytes, usage.ru_maxrss << 10)

    def file(self, name: str) -> Path:
        """Of the store's latest run."""
        return max(self.store.glob("runs/[0-9]*"), default=self.store) / name

    def reports(self, kind: str) -> list[Any]:
        """What the latest run's journal has of this kind so far, each with its `time` in seconds."""
        journal = self.file("journal.jsonl")
        entries = map(json.loads, journal.read_bytes().split(b"\n")[1:-1] if journal.exists() else [])
        return [it["progress"][kind] | {"time": it["time"] / 1e3} for it in entries if kind in it["progress"]]
