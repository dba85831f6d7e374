"""Time `hothouse predict` from Parquet to Parquet, on each device and with contributions.

cargo build --release && python benches/predict.py [--device cpu --device cuda]

The model is 500 trees of depth 6 on the flights demo, and the rows to predict are copies of that table.
"""

import argparse
import filecmp
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
SETTINGS = ["model.rounds=500", "model.max_depth=6", "model.max_leaves=0", "eval.early_stopping=0", "split.method=none"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/hothouse")
    parser.add_argument("--device", action="append", help="a device to time; may be repeated [default: auto]")
    parser.add_argument("--copies", type=int, default=36, help="the number of copies of the table's 112,259 rows")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_folder:
        folder = Path(temporary_folder)

        def hothouse(*arguments: str) -> str:
            command = [str(args.binary.resolve()), "--store", "store", "--json", *arguments]
            return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout

        def time_prediction(copy_count: int, output: str, *flags: str) -> None:
            data = folder / f"{copy_count}-copies"
            data.mkdir(exist_ok=True)
            for copy in range(copy_count):
                shutil.copyfile(ROOT / "assets/flights.parquet", data / f"{copy}.parquet")
            start_time = time.perf_counter()
            # "last" means the most recent run, which trained the model.
            report = json.loads(hothouse("predict", "last", data.name, "-o", output, *flags))
            seconds = time.perf_counter() - start_time
            print(f"{report['rows']:>10,} rows  {' '.join(flags):<29} on {report['device']:<7} {seconds:6.2f} s")

        hothouse("train", "demo:flights", "--target", "arr_delay", *(f"--set={setting}" for setting in SETTINGS))
        devices = args.device or ["auto"]
        outputs = [f"out-{index}.parquet" for index in range(len(devices))]
        for copy_count in sorted({1, args.copies}):
            for device, output in zip(devices, outputs, strict=True):
                time_prediction(copy_count, output, "--device", device)
            if not all(filecmp.cmp(folder / outputs[0], folder / output, shallow=False) for output in outputs):
                raise SystemExit("the devices' predictions differ")
        for device, output in zip(devices, outputs, strict=True):
            time_prediction(1, output, "--device", device, "--contributions")
        if not all(filecmp.cmp(folder / outputs[0], folder / output, shallow=False) for output in outputs):
            raise SystemExit("the devices' contributions differ")


if __name__ == "__main__":
    main()
