"""Scores raw rows with a model that Hothouse exported for XGBoost. Needs Python 3.11, pandas and xgboost.

From a shell:  python NAME_scorer.py rows.csv [--contributions] > scored.csv
From Python:   Scorer().predict(frame), where frame may come from Scorer().read(path)

It reads plain CSV, Parquet and LibSVM, with decimal points and ISO 8601 times. It derives calendar
parts but no SQL expression: it names any such column that the rows lack.
"""

import csv
import json
import re
import signal
import sys
import unicodedata
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xgboost

SCHEMA = Path(__file__).with_name(Path(__file__).name.removesuffix("_scorer.py") + "_schema.json")
# Missing among numbers, times and booleans. In a category, whatever is not a level is missing.
NO_NUMBER = {"", *r"none na n/a #n/a <na> n.a. nan nat null nil missing \n ? - -- – — .".split()}
FLAGS = dict.fromkeys(["true", "yes", "t", "y"], 1) | dict.fromkeys(["false", "no", "f", "n"], 0)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LARGEST = np.finfo(np.float32).max


def spell(value: Any) -> str:
    """The level that Hothouse makes of a number, a boolean or a time."""
    if isinstance(value, float):
        if value == 0 or 1e-5 <= abs(value) < 1e21:
            return np.format_float_positional(value + 0.0, trim="-")
        return np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    if isinstance(value, datetime):
        time = value.astimezone(UTC) if value.tzinfo else value
        return f"{time:%Y-%m-%d %H:%M:%S.%f}".removesuffix("000").removesuffix(".000").removesuffix(" 00:00:00")
    return str(value).lower() if isinstance(value, bool) else str(value)


def readings(cell: Any) -> Iterator[str]:
    """The levels that a cell may mean, the most literal first."""
    text = unicodedata.normalize("NFC", spell(cell))
    tidy = text.strip().replace("\xa0", " ")
    whole, _, fraction = tidy.partition(".")
    yield from (text, tidy)
    if whole.lstrip("-").isdigit() and not fraction.strip("0"):
        yield whole
    if tidy.lower() in ("true", "false"):
        yield tidy.lower()
    # A code such as 007 is not the number 7.
    if not (tidy.isdigit() and tidy.startswith("0")):
        for parse in (float, datetime.fromisoformat):
            with suppress(ValueError, OverflowError):
                yield spell(parse(tidy))
                return


def as_number(text: str) -> float | str:
    """So that -999 is -999.00. A code such as 007 stays text, as does anything else that is no number."""
    with suppress(ValueError):
        return text if len(text) > 1 and text.isdigit() and text.startswith("0") else float(text)
    return text


def read_csv(path: str | Path) -> pd.DataFrame:
    """Every cell as text. pandas would fill out a short row, and shift the columns of rows that end in a comma."""
    csv.field_size_limit(1 << 30)
    with open(path, newline="", encoding="utf-8-sig") as file:
        lines, rows = csv.reader(file), []
        names = next(filter(None, lines), [])
        for cells in lines:
            if len(cells) <= 1 and not "".join(cells).strip():
                # Only a table of one column has no other way to write an empty row.
                rows += [[""]] * (len(names) == 1)
            elif len(cells) < len(names) or any(cells[len(names) :]):
                raise ValueError(f"{path}, line {lines.line_num}: {len(cells)} cells under {len(names)} column names")
            else:
                rows.append(cells[: len(names)])
    frame = pd.DataFrame(rows, columns=names)
    return frame.loc[:, ~frame.columns.duplicated()]


def as_text(name: str) -> str:
    """A class that a spreadsheet would run as a formula gets an apostrophe in front."""
    is_harmless = re.fullmatch(r"[-+=@/*<> ]*|[-+][0-9.,%]*|[-+]([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+", name.strip())
    is_formula = name.startswith(("\t", "\r")) or (name.lstrip().startswith(tuple("=+-@")) and not is_harmless)
    return "'" + name if is_formula else name


def print_csv(scored: pd.DataFrame, classes: list[str]) -> None:
    if classes:
        scored = scored.assign(prediction=scored["prediction"].map({name: as_text(name) for name in classes}))
    # A spreadsheet may split at semicolons or tabs too, and so bare a formula in mid-cell.
    may_split = any(set(name) & set(";\t") for name in scored.columns)
    scored.to_csv(sys.stdout, index=False, quoting=csv.QUOTE_NONNUMERIC if may_split else csv.QUOTE_MINIMAL)


class Scorer:
    def __init__(self, schema: Path = SCHEMA) -> None:
        self.schema = json.loads(schema.read_text(encoding="utf-8"))
        if self.schema["version"] > 1:
            raise ValueError(f"{schema} is from a newer Hothouse. Use the scorer that was exported with it")
        self.features, self.target = self.schema["features"], self.schema["target"]
        self.booster = xgboost.Booster(model_file=bytearray(schema.with_name(self.schema["model"]).read_bytes()))

    def read(self, path: str | Path) -> pd.DataFrame:
        with open(path, "rb") as file:
            top = file.read(1 << 16)
        if top.startswith(b"PAR1"):
            return pd.read_parquet(path, dtype_backend="pyarrow")
        if not any(feature.get("absent_is_zero") for feature in self.features) or b"," in top.split(b"#")[0]:
            return read_csv(path)
        lines = [line.partition("#")[0].split() for line in Path(path).read_text(encoding="utf-8").splitlines()]
        used = [feature["name"] for feature in self.features if feature["name"][1:].isdigit()]
        places, values = {name[1:]: at for at, name in enumerate(used)}, np.zeros((sum(map(bool, lines)), len(used)))
        for row, words in enumerate(filter(None, lines)):
            for index, _, value in (pair.partition(":") for pair in words[1:]):
                if index in places:
                    values[row, places[index]] = float(value)
        return pd.DataFrame(values, columns=used)

    def predict(self, rows: pd.DataFrame, contributions: bool = False) -> pd.DataFrame:
        """The columns of `hothouse predict`. Contributions are those of the features that the trees use."""
        matrix, classes, exposure = self.matrix(rows), self.target["classes"], self.target.get("exposure")
        names = [*rows.columns, *(derived["name"] for derived in self.schema["derive"])]
        if exposure and exposure.strip().lower() not in [str(name).strip().lower() for name in names]:
            warnings.warn(f"there is no column {exposure!r}, so predictions are for one unit of it", stacklevel=2)
            exposure = None
        values = self.booster.predict(matrix).astype(float)
        best = values.argmax(axis=1) if values.ndim == 2 else np.zeros(len(rows), int)
        if values.ndim == 1 and classes:
            chosen = values > 0.5 if self.schema["threshold"] is None else values >= self.schema["threshold"]
            out = {"prediction": np.take(classes, chosen)}
            out |= {f"probability_{classes[0]}": 1 - values, f"probability_{classes[1]}": values}
        elif classes:
            out = {"prediction": np.take(classes, best)}
            out |= {f"probability_{name}": values[:, at] for at, name in enumerate(classes)}
        else:
            out = {"prediction": values}
        if exposure:
            sizes = np.array([self.number(cell, exposure) for cell in self.column(rows, exposure).tolist()], float)
            sizes[~np.isfinite(sizes) | (sizes < 0)] = np.nan
            out["prediction"] = values * sizes
        if contributions:
            terms = self.contributions(matrix, best)
            for at, feature in enumerate(self.features):
                out["contribution_" + feature["name"] + ("_2" if feature["name"] == "base" else "")] = terms[:, at]
            if exposure:
                out[f"contribution_{exposure}"] = out.get(f"contribution_{exposure}", 0) + np.log(sizes)
            out["contribution_base"] = terms[:, -1]
        return pd.DataFrame(out, index=rows.index)

    def contributions(self, matrix: xgboost.DMatrix, outputs: Any) -> Any:
        """In slices, since XGBoost gives a value for every column, used or not."""
        kept = [feature["position"] for feature in self.features] + [-1]
        terms, step = np.zeros((len(outputs), len(kept))), 1 + 10**7 // self.schema["width"]
        for rows in (np.arange(at, min(at + step, len(outputs))) for at in range(0, len(outputs), step)):
            every = self.booster.predict(matrix.slice(rows), pred_contribs=True, strict_shape=True)
            terms[rows] = every[rows - rows[0], outputs[rows]][:, kept]
        return terms

    def matrix(self, rows: pd.DataFrame) -> xgboost.DMatrix:
        """The rows as the booster takes them, with only the columns that it uses."""
        values = np.empty((len(rows), len(self.features)), np.float32)
        for at, feature in enumerate(self.features):
            codes, cells = pd.factorize(self.column(rows, feature["name"]))
            encode = self.levels if feature["type"] == "category" else self.numbers
            if feature["type"] == "category" and cells.dtype.kind == "f" and cells.dtype.itemsize == 4:
                # By the shortest decimal, so that 0.1 is not 0.10000000149.
                cells = cells.to_numpy(np.float32).astype(str).astype(float)
            values[:, at] = np.append(encode(feature, cells.tolist()), np.nan)[codes]
            if feature.get("absent_is_zero") and np.isnan(values[:, at]).any():
                raise ValueError(f"{feature['name']} has a missing value, which this model would take for 0")
        positions = np.tile([feature["position"] for feature in self.features], len(rows))
        entries = (values.ravel(), positions, np.arange(len(rows) + 1) * len(self.features))
        sparse = scipy.sparse.csr_matrix(entries, shape=(len(rows), self.schema["width"]))
        names, types = self.booster.feature_names, self.booster.feature_types
        return xgboost.DMatrix(sparse, feature_names=names, feature_types=types, enable_categorical=True)

    def column(self, rows: pd.DataFrame, name: str) -> pd.Series:
        for calendar in (part for part in self.schema["calendar"] if part["name"] == name):
            source, part = calendar["column"], calendar["part"]
            codes, cells = pd.factorize(self.column(rows, source))
            micros = [self.number(cell, source, "time") for cell in cells.tolist()] + [None]
            times = pd.Series(np.array(micros, "datetime64[us]")[codes]).dt
            if part in ("week", "weekday"):
                return times.isocalendar()["week" if part == "week" else "day"]
            return getattr(times, part)
        if name in rows:
            return rows[name]
        alike = [other for other in rows.columns if str(other).strip().lower() == name.strip().lower()]
        if len(alike) == 1:
            return rows[alike[0]]
        for derived in (derived for derived in self.schema["derive"] if derived["name"] == name):
            raise ValueError(f"this scorer cannot derive {name!r}. Add it to the rows as: {derived['expression']}")
        raise ValueError(f"the rows have no column {name!r}, which the model needs")

    def levels(self, feature: dict[str, Any], cells: list[Any]) -> Any:
        """Each cell's position among the categories. One that training did not see is missing, with a warning."""
        known = {level: code for code, level in enumerate(feature["categories"])}
        codes = [next((known[form] for form in readings(cell) if form in known), None) for cell in cells]
        strangers = (str(cell).strip() for cell, code in zip(cells, codes, strict=True) if code is None)
        if unseen := [text for text in strangers if text.lower() not in NO_NUMBER.union(self.schema["missing"])]:
            message = f"{feature['name']!r} has categories unseen in training, such as {unseen[0]!r}, read as missing"
            warnings.warn(message, stacklevel=2)
        return np.array(codes, float)

    def numbers(self, feature: dict[str, Any], cells: list[Any]) -> Any:
        """Each cell as an f32, moved where rounding would carry it across one of the trees' cuts."""
        exact = [self.number(cell, feature["name"], feature["type"]) for cell in cells]
        gaps = np.array([0 if value is None else bisect_left(feature["cuts"], value) for value in exact], int)
        edges = np.array([-LARGEST, *feature["thresholds"], LARGEST], np.float32)
        return np.clip(np.array(exact, float), edges[gaps], np.nextafter(edges[gaps + 1], -LARGEST))

    def number(self, cell: Any, name: str, kind: str = "number") -> Any:
        """An int, a float, or None if it is missing. A time is in microseconds since 1970, in UTC."""
        text = str(cell).strip()
        spellings = self.schema["missing"] if isinstance(cell, str) else []
        is_listed = any(as_number(text) == as_number(spelling.strip()) for spelling in spellings)
        if is_listed or pd.isna(cell) or text.lower() in NO_NUMBER:
            return None
        try:
            if kind == "time":
                time = datetime.fromisoformat(text)
                return (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
            if text.lower() in FLAGS and (kind == "boolean" or text.lower() in ("true", "false")):
                return FLAGS[text.lower()]
            return int(text) if text.lstrip("+-").isdigit() else float(text)
        except ValueError:
            raise ValueError(f"this scorer cannot read {text!r} in {name!r} as a {kind}. Convert it first") from None


if __name__ == "__main__":
    paths = [argument for argument in sys.argv[1:] if argument != "--contributions"]
    if len(paths) != 1:
        sys.exit(__doc__)
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        scorer = Scorer()
        print_csv(scorer.predict(scorer.read(paths[0]), "--contributions" in sys.argv), scorer.target["classes"])
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
