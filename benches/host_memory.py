"""Compare a run's peak host memory with `hothouse plan`, and check how commands end under a memory limit.

    pip install numpy pandas pyarrow scipy
    cargo build --release && python benches/host_memory.py plans|limits [CASE[:SETTINGS]...]

A case is one of cases.py's. SETTINGS is `plain` for the case's own settings, `default` for none but the columns' roles,
or `tune` for a search. `plans` trains each case and gets its peak memory from the operating system. `limits` runs each
case under `ulimit -d` and `ulimit -v`, and expects it to finish, or to exit with code 3 and advice. This script exits
with 1 if any check fails. Figures are in MiB and seconds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cases import CASES, Case
from data_folder import DataFolder, given_or_temporary_folder
from printing import format_mib, print_heading, print_row

DEFAULT_CASES = (
    "tall-depth8",
    "wide",
    "categorical",
    "multiclass",
    "small",
    "sparse",
    "movies-als128",
    "music-als128",
)
# For each check, the SETTINGS to try on a case that names none.
DEFAULT_SETTINGS = {"plans": ("plain", "default"), "limits": ("default", "tune")}
OUT_OF_MEMORY_EXIT_CODE = 3
# This is added to each `ulimit -v`, because the address space also holds the program and its libraries, which cannot
# even be loaded in much less.
PROGRAM_CODE_MEBIBYTES = 256


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: bytes
    stderr: str
    seconds: float
    peak_bytes: int
    # Whether the command was killed for running longer than --seconds.
    has_timed_out: bool


@dataclass(frozen=True)
class Job:
    case: Case
    # "plain", "default" or "tune": see SETTINGS above.
    settings_name: str
    data_folder: Path
    options: argparse.Namespace

    @property
    def name(self) -> str:
        return f"`{self.case.name}`, {self.settings_name}"

    def flags(self) -> list[str]:
        settings = {f"data.{key}": value for key, value in self.case.column_roles.items()}
        if self.settings_name != "plain":
            # This is listed among the roles, but it names no column, so it is left to its default.
            settings.pop("data.value_transform", None)
            preset = []
        else:
            settings |= {f"model.{key}": value for key, value in self.case.model.items()}
            settings |= {"data.valid": str(next(self.data_folder.glob("valid.*"))), "eval.early_stopping": 0}
            preset = ["--preset", "plain"]
        assignments = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        return [
            str(next(self.data_folder.glob("train.*"))),
            "--device",
            self.options.device,
            "--json",
            *preset,
            *assignments,
        ]

    def run(self, *arguments: str, ulimit_flag: str = "") -> CommandResult:
        """Runs a hothouse command on the case, and kills it after --seconds."""
        with (
            tempfile.TemporaryDirectory(dir=self.data_folder.parent) as store,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile("w+") as stderr,
        ):
            shell = ["sh", "-c", f'ulimit {ulimit_flag} && exec "$@"', "sh"] if ulimit_flag else []
            command = [*shell, str(self.options.binary), *arguments, *self.flags(), "--store", store]
            start_time = time.perf_counter()
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
            timer = threading.Timer(self.options.seconds, process.kill)
            timer.start()
            _, status, usage = os.wait4(process.pid, 0)
            exit_code = process.returncode = os.waitstatus_to_exitcode(status)
            seconds = time.perf_counter() - start_time
            timer.cancel()
            stdout.seek(0)
            stderr.seek(0)
            has_timed_out = exit_code < 0 and seconds >= self.options.seconds
            # `ru_maxrss` is in KiB.
            peak_bytes = usage.ru_maxrss * 1024
            return CommandResult(exit_code, stdout.read(), stderr.read(), seconds, peak_bytes, has_timed_out)

    def train(self, ulimit_flag: str = "") -> CommandResult:
        arguments = ("tune", "--time", self.options.tune_time) if self.settings_name == "tune" else ("train",)
        return self.run(*arguments, ulimit_flag=ulimit_flag)


def check_plan(job: Job) -> bool:
    """Prints a table row, and returns whether training's peak memory is within what `hothouse plan` predicted."""
    plan_result = job.run("plan", *(["--exact"] if job.options.exact else []))
    train_result = job.train()
    if plan_result.exit_code != 0 or (train_result.exit_code != 0 and not train_result.has_timed_out):
        print_row(
            job.name,
            None,
            None,
            None,
            None,
            None,
            f"failed: {plan_result.stderr.strip()} {train_result.stderr.strip()}",
        )
        return False
    plan = json.loads(plan_result.stdout)
    rounds = None if train_result.has_timed_out else json.loads(train_result.stdout)["rounds"]
    is_within_plan: bool = train_result.peak_bytes <= plan["host_bytes"]
    result = ("ok" if is_within_plan else "over the plan") + (", cut short" if train_result.has_timed_out else "")
    memory = map(format_mib, (plan["host_bytes"], train_result.peak_bytes))
    # If only early stopping ends the run, "host_rounds" is the number of rounds that "host_bytes" allows for.
    print_row(job.name, *memory, plan["host_rounds"], rounds, train_result.seconds, result)
    return is_within_plan


def ulimit_flags(job: Job) -> Iterator[str]:
    """For each size in --limits, a flag that limits the data segment and one that limits the address space, in KiB."""
    for mebibytes in job.options.limits:
        yield f"-d {mebibytes << 10}"
        yield f"-v {(mebibytes + PROGRAM_CODE_MEBIBYTES) << 10}"


def check_limits(job: Job) -> bool:
    """Trains under each memory limit, prints how many runs ended in each way, and returns whether none crashed."""
    counts = dict.fromkeys(("finished", "refused", "cut short", "other"), 0)
    for ulimit_flag in ulimit_flags(job):
        result = job.train(ulimit_flag)
        if result.exit_code == 0:
            counts["finished"] += 1
        elif result.exit_code == OUT_OF_MEMORY_EXIT_CODE and any(
            word in result.stderr for word in ("memory", "does not fit")
        ):
            counts["refused"] += 1
        elif result.has_timed_out:
            counts["cut short"] += 1
        else:
            counts["other"] += 1
            print(
                f"{job.name}, ulimit {ulimit_flag}: exit code {result.exit_code}: {result.stderr[-500:]}",
                file=sys.stderr,
            )
    print_row(job.name, *counts.values())
    return counts["other"] == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=list(DEFAULT_SETTINGS))
    parser.add_argument("cases", nargs="*", metavar="CASE[:SETTINGS]", default=DEFAULT_CASES)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/hothouse")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of each workload's rows to make")
    parser.add_argument("--folder", type=Path, help="keeps the data for later commands")
    parser.add_argument("--jobs", type=int, default=1, help="the number of cases to run at once")
    parser.add_argument("--seconds", type=float, default=3600, help="a command is cut short after this long")
    parser.add_argument("--exact", action="store_true", help="plan from all of the data, and not from a sample")
    parser.add_argument("--tune-time", default="60s")
    parser.add_argument("--limits", type=int, nargs="+", default=[64, 256, 1024, 4096], metavar="MIB")
    options = parser.parse_intermixed_args()

    selected_cases = []
    for text in options.cases:
        name, _, settings = text.partition(":")
        if name not in CASES or settings not in ("", "plain", "default", "tune"):
            parser.error(f"there is no case {text}")
        selected_cases += [
            (CASES[name], settings_name)
            for settings_name in ([settings] if settings else DEFAULT_SETTINGS[options.check])
        ]

    with given_or_temporary_folder(options.folder) as folder, ThreadPoolExecutor(options.jobs) as pool:
        data = DataFolder(folder, options.scale)
        data.write_missing(case for case, _ in selected_cases)
        jobs = [Job(case, settings, data.folder_of(case), options) for case, settings in selected_cases]
        if options.check == "plans":
            print_heading("Case", "Planned", "Peak", "Rounds planned", "Rounds", "Seconds", "Result")
        else:
            print_heading("Case", "Finished", "Exit code 3, with advice", "Cut short", "Anything else")
        results = list(pool.map(check_plan if options.check == "plans" else check_limits, jobs))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
