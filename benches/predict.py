"""Time `hothouse predict` from Parquet to Parquet, on each device and with contributions.

    pip install pandas pyarrow
    cargo build --release && python benches/predict.py [--device cpu --device cuda]

The model is 500 trees of depth 8 on the flights demo, and the rows are copies of that table's.
"""

import argparse
import filecmp
import json
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parent.parent
SETTINGS = ["model.rounds=500", "model.max_depth=8", "model.max_leaves=0", "eval.early_stopping=0", "split.method=none"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/hothouse")
    parser.add_argument("--device", action="append", help="repeat it for more [default: auto]")
    parser.add_argument("--rows", type=int, default=4_000_000)
    args = parser.parse_args()
    flights = pd.read_parquet(ROOT / "assets/flights.parquet")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def hothouse(*arguments: str) -> str:
            command = [str(args.binary.resolve()), "--store", "store", "--json", *arguments]
            return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout

        def predict(rows: int, output: str, *flags: str) -> None:
            data = folder / f"{rows}.parquet"
            if not data.exists():
                flights.sample(rows, replace=True, random_state=0).to_parquet(data, index=False)
            began = time.perf_counter()
            device = json.loads(hothouse("predict", "last", data.name, "-o", output, *flags))["device"]
            print(f"{rows:>10,} rows  {' '.join(flags):<29} on {device:<7} {time.perf_counter() - began:6.2f} s")

        hothouse("train", "demo:flights", "--target", "arr_delay", *(f"--set={each}" for each in SETTINGS))
        outputs = [f"out-{at}.parquet" for at, _ in enumerate(args.device or ["auto"])]
        for rows in [args.rows // 40, args.rows]:
            for device, output in zip(args.device or ["auto"], outputs, strict=True):
                predict(rows, output, "--device", device)
            if not all(filecmp.cmp(folder / outputs[0], folder / other, shallow=False) for other in outputs):
                raise SystemExit("the devices' predictions differ")
        predict(args.rows // 200, "explained.parquet", "--device", "cpu", "--contributions")


if __name__ == "__main__":
    main()
