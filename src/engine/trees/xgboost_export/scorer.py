"""Scores raw rows with a model that Hothouse exported for XGBoost. Needs Python 3.11, pandas and xgboost.

From a shell:  python NAME_scorer.py rows.csv [--contributions] > scored.csv
From Python:   Scorer().predict(frame), where frame may come from Scorer().read(path)

It reads delimited text, Parquet and LibSVM, and parses each cell as `hothouse predict` does, or else raises an error.
It computes date parts (such as the weekday) and fitted features (target statistics and text features). It cannot
evaluate a column that was derived with SQL, so it reports any such column that the rows lack.
"""

import argparse
import codecs
import csv
import io
import json
import re
import signal
import sys
import unicodedata
import warnings
from bisect import bisect_left
from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xgboost

SCHEMA_PATH = Path(__file__).with_name(Path(__file__).name.removesuffix("_scorer.py") + "_schema.json")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_FLOAT32 = np.finfo(np.float32).max
SEPARATORS = ",\t;|"

# The texts in MISSING mean a missing value in every column. Those in MISSING_IF_TYPED do so only in a column of
# numbers, times or booleans, and are matched ignoring case.
MISSING = {"", *r"NA N/A n/a #N/A <NA> NaN nan NULL null \N ?".split()}
MISSING_IF_TYPED = set("none na n/a n.a. nan nat null nil missing - -- – — .".split())
# These words are enough to show that a column holds booleans. BOOLEAN_SPELLINGS adds those that are accepted only
# once the column is known to hold booleans.
BOOLEAN_WORDS = dict.fromkeys("true wahr vrai verdadero verdadeiro waar".split(), 1)
BOOLEAN_WORDS |= dict.fromkeys("false falsch faux falso onwaar".split(), 0)
BOOLEAN_SPELLINGS = BOOLEAN_WORDS | dict.fromkeys("1 1.0 yes t y".split(), 1) | dict.fromkeys("0 0.0 no f n".split(), 0)

SIMPLE_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)
# The percent sign and the currencies that may accompany a number.
UNITS = "% US$ CA$ AU$ NZ$ HK$ MX$ R$ A$ C$ $ € £ ¥ ￥ ₹ ₩ ₽ ₺ ₪ ₫ ₱ ₦ ₴ ฿ 円 元 zł Kč kr. kr CHF USD EUR GBP JPY INR"
# Identifiers that look like numbers, such as 007, +44 and 12E3.
NUMERIC_ID = re.compile(r"0\d+|\+\d+|\d+[eE]\d+")
# Numbers in which the comma can only be a decimal mark, such as 1,5 and 1.234,567.
DECIMAL_COMMA = re.compile(r"-?([\d.]+,(\d\d?|\d{4,})|0,\d+|\d+\.\d{3},\d+)")

# Control characters, spaces and punctuation.
WORD_SEPARATORS = re.compile(r"[\x00-/:-@\[-`{-\xbf\u2000-\u206f\u3000-\u3003]")
# The schema stores each word's weight as an integer, multiplied by this.
WORD_WEIGHT_SCALE = 1024

MONTH_NAMES = "january february march april may june july august september october november december".split()
# The number of each month, by its first three letters and by its full name (at most 9 letters).
MONTHS = {name[:size]: month for month, name in enumerate(MONTH_NAMES, 1) for size in (3, 9)} | {"sept": 9}
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun|(?:mon|tues|wednes|thurs|fri|satur|sun)day)[,.]? )?"
CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)? *"
# What may follow a time of day: am or pm, or a time zone.
CLOCK_SUFFIX = (
    r"(?:(?P<am_or_pm>am|pm)|Z|UTC|GMT"
    r"|(?P<zone_sign>[-+])(?P<zone_hours>[01]\d|2[0-3])(?::?(?P<zone_minutes>[0-5]\d))?)?"
)
# The patterns for the {placeholders} in DATE_FORMATS.
DATE_FIELDS = {
    "any_year": r"(?P<year>\d{4})",
    "year": r"(?P<year>1[5-9]\d\d|2[01]\d\d)",
    "short_year": r"(?P<short_year>\d\d)",
    "month": r"(?P<month>\d\d?)",
    "month_name": r"(?P<month_name>[a-z]{3,9})",
    "day": r"(?P<day>\d\d?)",
    "ordinal_day": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "quarter": r"(?P<quarter>[1-4])",
    "half_year": r"(?P<half_year>[12])",
    "gap": r"[-/., ]*",
}
# One pattern per line. The date order decides what the groups `day_or_month` and `month_or_day` are.
DATE_FORMATS = r"""
    {any_year}(?P<separator>[-/.]){month}(?P=separator){day}
    (?P<day_or_month>\d\d?)(?P<separator>[-/.])(?P<month_or_day>\d\d?)(?P=separator){any_year}
    (?P<day_or_month>\d\d?)/(?P<month_or_day>\d\d?)/{short_year}
    (?P<day_or_month>\d\d)(?P<separator>[-.])(?P<month_or_day>\d\d)(?P=separator){short_year}
    {ordinal_day}{gap}{month_name}{gap}{year}
    {month_name}{gap}{ordinal_day}[-/.,\s]+{year}
    {year}{gap}{month_name}(?:{gap}{ordinal_day})?
    {day}(?P<separator>[-/.\s]){month_name}(?P=separator){short_year}
    (?P<day>\d\d)(?P<month_name>[a-z][a-z][a-z]){short_year}
    (?P<month_name>[a-z][a-z][a-z])-{short_year}
    {year}[-/]{month}
    {month}[-/]{year}
    {month_name}{gap}{year}
    {year}{gap}M{month}
    {year}[年년]\s*{month}[月월](?:\s*{day}[日일])?
    {year}{gap}Q{quarter}
    Q{quarter}[-/.,\s]+{year}
    {quarter}Q{gap}{year}
    {year}{gap}H{half_year}
    H{half_year}[-/.,\s]+{year}
    {year}{gap}W(?P<week>[0-4]?\d|5[0-3])(?:-(?P<weekday>[1-7]))?
"""
TIME_PATTERNS = [
    re.compile(
        rf"{WEEKDAY}{pattern.format(**DATE_FIELDS)}(?:(?:,?[T ] *|:){CLOCK}{CLOCK_SUFFIX})?", re.ASCII | re.IGNORECASE
    )
    for pattern in DATE_FORMATS.split()
]


def trim(text: str) -> str:
    return text.strip().strip("\0").strip()


def normalise_name(name: Any) -> str:
    """The form in which names that differ only in case or outer spaces are equal."""
    return unicodedata.normalize("NFKC", str(name)).strip().lower()


def parse_simple_number(text: str) -> int | float | None:
    if not SIMPLE_NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() and abs(float(text)) <= 2**63 else float(text)


def parse_grouped_number(text: str, decimal_mark: str) -> int | float | None:
    """A number with this decimal mark, `point` or `comma`, and optional thousands separators."""
    # Convert full-width digits to ASCII.
    if re.search("[０-９]", text):
        text = unicodedata.normalize("NFKC", text)
    simple_number = np.inf if text == "∞" else parse_simple_number(text)
    if simple_number is not None and not (decimal_mark == "comma" and "." in text):
        return simple_number
    decimal_pattern, group_separator = (
        (r"\.", "[, \xa0\u202f’']") if decimal_mark == "point" else (",", "[. \xa0\u202f’']")
    )
    indian_grouping = r"|[1-9]\d{0,2}(?:,\d\d)+,\d{3}" if decimal_mark == "point" else ""
    parts = re.fullmatch(
        rf"([-−+]?)(\d*|[1-9]\d{{0,2}}(?:{group_separator}\d{{3}})+{indian_grouping})(?:{decimal_pattern}(.*))?",
        text,
        re.ASCII,
    )
    if not parts:
        return None
    sign, integer_part, fraction = parts.groups()
    sign_and_digits = ("-" if sign in ("-", "−") else "") + re.sub(r"\D", "", integer_part)
    return parse_simple_number(sign_and_digits if fraction is None else f"{sign_and_digits}.{fraction}")


def parse_number(text: str, decimal_mark: str) -> int | float | None:
    """Like parse_grouped_number, but also accepts a currency, a percent sign or accounting parentheses."""
    number = parse_grouped_number(text, decimal_mark)
    # No currency has more than three ASCII letters.
    if number is not None or len(re.findall("[A-Za-z]", text)) > 3:
        return number
    is_negative, unit = False, None
    # Strip at most one minus sign and one unit, in either order. A negative may be written as -1, (1) or 1.0-.
    while True:
        negative_match = re.fullmatch(r"[-−](.*)|\((.*)\)|(.*[.,].*)-", text)
        units = [
            symbol for symbol in UNITS.split() if text.endswith(symbol) or (text.startswith(symbol) and symbol != "%")
        ]
        if negative_match and not is_negative:
            text, is_negative = "".join(negative_match.groups("")).strip(), True
        elif units and not unit:
            unit = units[0]
            text = (text.removeprefix(unit) if text.startswith(unit) else text.removesuffix(unit)).strip()
        else:
            break
    # Accounting formats write zero as a currency and a dash, such as "$ -".
    if not text and is_negative and unit not in (None, "%"):
        return 0
    number = parse_grouped_number(text, decimal_mark) if re.match(r"[0-9.,+∞]", text) else None
    if number is None:
        return None
    if unit == "%":
        # An exponent is appended to the text, since dividing by 100 would round a second time.
        number = float(np.format_float_positional(float(number)) + "e-2") if np.isfinite(number) else number
    return -number if is_negative else number


def to_micros(time: datetime) -> int:
    """Microseconds since 1970. A time with no zone is in UTC."""
    return (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def parse_time(text: str, order: str | None) -> int | None:
    """Microseconds since 1970, or None if the text is not a time.

    `order` is "day_first" or "month_first". If it is None and the date is ambiguous, this raises ValueError.
    """
    # Rewrite compact dates, dates with underscores, and C's ctime into formats that `TIME_PATTERNS` match.
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)[T ](\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)[-T ](?=\d\d?:)", r"\1-\2-\3T", text)
    if re.fullmatch(r"\d{4}(_\d\d){1,2}", text):
        text = text.replace("_", "-")
    text = re.sub(r"([A-Za-z]{3} +\d\d?) (\d\d?:.*) (\d{4})$", r"\1 \3 \2", text)
    match = next(filter(None, (pattern.fullmatch(text) for pattern in TIME_PATTERNS)), None)
    if not match:
        return None
    fields = {name: value for name, value in match.groupdict().items() if value}
    times = {
        micros_from_fields(fields, candidate_order)
        for candidate_order in ([order] if order else ["day_first", "month_first"])
    } - {None}
    if not order and times and (len(times) > 1 or "short_year" in fields):
        raise ValueError(f"{text!r} needs the order of day and month, which training did not show. Give --date-order")
    return times.pop() if times else None


def micros_from_fields(fields: dict[str, str], order: str) -> int | None:
    """The time that the named groups of a match of TIME_PATTERNS describe, or None if there is no such time."""
    numbers = {name: int(value) for name, value in fields.items() if value.isdigit()}
    if "short_year" in numbers:
        numbers["year"] = numbers["short_year"] + (2000 if numbers["short_year"] < 69 else 1900)
    if "day_or_month" in numbers:
        pair = (numbers["day_or_month"], numbers["month_or_day"])
        numbers["day"], numbers["month"] = pair if order == "day_first" else pair[::-1]
    elif "month_name" in fields:
        numbers["month"] = MONTHS.get(fields["month_name"].lower(), 0)
    # A quarter or a half-year stands for its first month.
    elif "quarter" in numbers:
        numbers["month"] = numbers["quarter"] * 3 - 2
    elif "half_year" in numbers:
        numbers["month"] = numbers["half_year"] * 6 - 5
    hour, minute, second = (numbers.get(name, 0) for name in ("hour", "minute", "second"))
    if "am_or_pm" in fields:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if fields["am_or_pm"].lower() == "pm" else 0)
    try:
        if "week" in numbers:
            since_first_week = timedelta(weeks=numbers["week"] - 1, days=numbers.get("weekday", 1) - 1)
            day = date.fromisocalendar(numbers["year"], 1, 1) + since_first_week
        else:
            day = date(numbers["year"], numbers["month"], numbers.get("day", 1))
        minute_start_micros = to_micros(datetime(day.year, day.month, day.day, hour, minute))
    except ValueError:
        return None
    zone_sign = -1 if fields.get("zone_sign") == "-" else 1
    zone_offset_seconds = zone_sign * (numbers.get("zone_hours", 0) * 3600 + numbers.get("zone_minutes", 0) * 60)
    fraction_micros = int(fields.get("fraction", "").ljust(6, "0")[:6])
    # Second 60 is a leap second.
    return minute_start_micros + (second - zone_offset_seconds) * 1_000_000 + fraction_micros if second <= 60 else None


def to_level_text(value: Any) -> str:
    """The level (category name) that Hothouse makes of a number, a boolean or a time."""
    if isinstance(value, float):
        if value == 0 or 1e-5 <= abs(value) < 1e21:
            return np.format_float_positional(value + 0.0, trim="-")
        return np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    if isinstance(value, datetime):
        time = value.astimezone(UTC) if value.tzinfo else value
        return f"{time:%Y-%m-%d %H:%M:%S.%f}".removesuffix("000").removesuffix(".000").removesuffix(" 00:00:00")
    return str(value).lower() if isinstance(value, bool) else str(value)


def without_zero_fraction(text: str) -> str:
    return re.sub(r"^([-+]?\d+)\.0+$", r"\1", text)


def canonical_spelling(text: str, rule: str) -> str | None:
    """The canonical spelling of a boolean, a number or a time. None for other text, including a NUMERIC_ID.

    `rule` is the column's matching rule: see LevelMatcher.
    """
    if rule == "boolean":
        return to_level_text(bool(BOOLEAN_SPELLINGS[text.lower()])) if text.lower() in BOOLEAN_SPELLINGS else None
    if NUMERIC_ID.fullmatch(text):
        return None
    with_point, with_comma = parse_grouped_number(text, "point"), parse_grouped_number(text, "comma")
    if with_point is not None and with_comma is not None and with_point != with_comma and "," in text:
        return None
    if with_point is not None or with_comma is not None:
        return to_level_text(with_comma if with_point is None else with_point)
    try:
        micros = parse_time(text, None)
    except ValueError:
        return None
    return None if micros is None else to_level_text(EPOCH + timedelta(microseconds=micros))


class LevelMatcher:
    """Matches a cell to the levels (category names) of a categorical column.

    The schema has a matching rule for each column, which says which spellings are the same level:

    - "text": cells are trimmed, and then compared as written.
    - "string": like "text", but a cell that equals a level matches it even if it has outer spaces or looks missing.
    - "boolean": all the spellings of true are the same level, and so are those of false.
    - "number_text": like "text", but a zero fraction is ignored, so 7.0 is 7.
    - "value": all the spellings of a number or a time are the same level.
    - "any": the rule is unknown, so each of the above is tried.
    """

    def __init__(self, levels: list[str], column_schema: dict[str, Any]) -> None:
        self.codes = {level: code for code, level in enumerate(levels)}
        # In the schema, "levels" names the matching rule, and "not_missing" lists markers such as NA that are levels.
        self.rule, self.markers_kept_as_levels = column_schema["levels"], column_schema.get("not_missing", [])
        self.has_decimal_levels = any("." in level and parse_simple_number(level) is not None for level in levels)
        # Each canonical spelling's level, or None if several levels share that spelling.
        self.level_by_spelling: dict[str | None, str | None] = {None: None}
        for level in levels:
            spelling = canonical_spelling(level, self.rule)
            self.level_by_spelling[spelling] = None if spelling in self.level_by_spelling else level

    def level(self, cell: Any) -> str | None:
        """The model's level for a cell, the cell's own text if it is unseen, or None if it is missing."""
        cell_text = unicodedata.normalize("NFC", to_level_text(cell))
        text = trim(cell_text).replace("\xa0", " ")
        if self.rule in ("string", "any"):
            for spelling in (cell_text, text):
                if spelling in self.codes:
                    return spelling
        if text in MISSING and text not in self.markers_kept_as_levels:
            return None
        if self.rule == "boolean" or (self.rule == "any" and text.lower() in BOOLEAN_WORDS):
            text = text.lower()
        elif self.rule in ("number_text", "value", "any"):
            text = without_zero_fraction(text)
        if text in self.codes:
            return text
        if self.rule in ("boolean", "value", "any") or type(cell) in (int, float):
            return self.level_by_spelling.get(canonical_spelling(text, self.rule)) or text
        integer_text = without_zero_fraction(text)
        return integer_text if integer_text in self.codes and not self.has_decimal_levels else text


def normalise_words(text: str) -> str:
    """The words in lower case, with one space between them and one at each end."""
    return " " + "".join(word + " " for word in WORD_SEPARATORS.split(text.lower()) if word)


def word_scores(step: dict[str, Any], texts: list[str]) -> Any:
    """Scores texts from `normalise_words` with a "word_score" transform step, giving a column for each of its outputs.

    A text's n-grams are its distinct words and pairs of adjacent words. Its score is the sum of their weights, divided
    by the square root of their number.
    """
    positions = {ngram: position for position, ngram in enumerate(step["words"])}
    weights = np.array([output["weights"] for output in step["outputs"]], np.int64)
    scores = np.zeros((len(texts), len(weights)))
    for row, text in enumerate(texts):
        words = text.split(" ")[1:-1]
        ngrams = {f" {word} " for word in words} | {f" {one} {other} " for one, other in pairwise(words)}
        known_positions = [positions[ngram] for ngram in ngrams if ngram in positions]
        scores[row] = weights[:, known_positions].sum(axis=1) / WORD_WEIGHT_SCALE / np.sqrt(max(len(ngrams), 1))
    return scores


def read_text(path: str | Path, encoding: str) -> str:
    data = Path(path).read_bytes()
    if data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        return data.decode(encoding)
    except (UnicodeDecodeError, LookupError):
        raise ValueError(f"{path} is not valid {encoding}. Give its --encoding, or save it as UTF-8") from None


def csv_records(text: str, separator: str) -> Any:
    csv.field_size_limit(1 << 30)
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def find_layout(text: str, expected_names: set[str], fallback_headers: list[list[str]]) -> tuple[str, list[str], int]:
    """Returns the separator, the column names, and the number of records before the first data row.

    The header is the first line that has the most of `expected_names`. If that line has fewer than half of them, the
    file has no header. It then takes the one in `fallback_headers` that has as many names as its first row has cells.
    """
    first_lines = {separator: list(islice(csv_records(text[: 1 << 22], separator), 200)) for separator in SEPARATORS}
    lines = [
        (separator, cells, position + 1)
        for separator, records in first_lines.items()
        for position, cells in enumerate(records)
    ]

    def header_score(line: tuple[str, list[str], int]) -> tuple[int, int, int]:
        _, cells, line_number = line
        return len(expected_names.intersection(map(normalise_name, cells))), -line_number, len(cells)

    header: tuple[str, list[str], int] = max(lines, key=header_score, default=(",", [], 0))
    matched_name_count, _, _ = header_score(header)
    if matched_name_count * 2 >= len(expected_names) or not fallback_headers:
        return header
    for names in fallback_headers:
        for separator, records in first_lines.items():
            if len(next(filter(None, records), [])) == len(names):
                return separator, names, 0
    raise ValueError(f"the file has neither a header nor the {len(fallback_headers[0])} columns that training had")


def read_csv(path: str | Path, text: str, expected_names: set[str], fallback_headers: list[list[str]]) -> pd.DataFrame:
    """Reads every cell as text.

    pandas's own reader is not used, since it would pad a short row, and shift the columns of rows that end in a comma.
    """
    separator, names, header_line_count = find_layout(text, expected_names, fallback_headers)
    lines, rows = csv_records(text, separator), []
    for cells in islice(lines, header_line_count, None):
        if len(cells) <= 1 and not "".join(cells).strip():
            # A blank line is skipped, unless the table has one column. There it is a row with a missing value.
            if len(names) == 1:
                rows.append([""])
        elif len(cells) < len(names) or any(cells[len(names) :]):
            raise ValueError(f"{path}, line {lines.line_num}: {len(cells)} cells under {len(names)} column names")
        # A row that repeats the header is skipped.
        elif cells != names or len(names) == 1:
            rows.append(cells[: len(names)])
    frame = pd.DataFrame(rows, columns=names)
    frame = frame.loc[:, ~frame.columns.duplicated()]
    frame.attrs["has_semicolons"] = separator == ";"
    frame.attrs["has_decimal_commas"] = any(
        DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row if "," in cell
    )
    return frame


def escape_formula(name: str) -> str:
    """Puts an apostrophe before a class name that a spreadsheet would run as a formula."""
    is_harmless = re.fullmatch(
        r"[-+=@/*<> ]*|[-+][0-9.,%]*|[-+]([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+", name.strip()
    )
    is_formula = name.startswith(("\t", "\r")) or (name.lstrip().startswith(tuple("=+-@")) and not is_harmless)
    return "'" + name if is_formula else name


def print_csv(scored: pd.DataFrame, classes: list[str]) -> None:
    if classes:
        scored = scored.assign(prediction=scored["prediction"].map({name: escape_formula(name) for name in classes}))
    # A spreadsheet may also split at semicolons or tabs, which could expose a formula in the middle of a cell.
    has_separator_in_header = any(set(name) & set(";\t") for name in scored.columns)
    scored.to_csv(
        sys.stdout, index=False, quoting=csv.QUOTE_NONNUMERIC if has_separator_in_header else csv.QUOTE_MINIMAL
    )


def unparsed_texts(parsed_texts: dict[str, Any], column_schema: dict[str, Any]) -> list[str]:
    """The texts that were parsed as None, apart from those that the column's schema lists as missing values."""
    missing_texts = column_schema.get("missing", [])
    return [text for text, value in parsed_texts.items() if value is None and text not in missing_texts]


class Scorer:
    """Turns raw rows into the model's features, and predicts from them.

    `decimal` (point or comma) and `date_order` (day_first or month_first) override those of the training data.
    """

    def __init__(self, schema: Path = SCHEMA_PATH, decimal: str | None = None, date_order: str | None = None) -> None:
        self.schema = json.loads(schema.read_text(encoding="utf-8"))
        if self.schema["version"] > 2:
            raise ValueError(f"{schema} is from a newer Hothouse. Use the scorer that was exported with it")
        self.features, self.target = self.schema["features"], self.schema["target"]
        self.table_schema = self.schema.get("table") or {"columns": []}
        self.column_schemas = {column["name"]: column for column in self.table_schema["columns"]}
        self.transforms = self.schema.get("transforms", {"steps": []})
        # Each transform step makes some fitted features (target statistics or text features). A feature's "fitted" key
        # is an index into this list, which gives its step's index and its own index among that step's outputs.
        self.fitted_step_outputs = [
            (step_index, output_index)
            for step_index, step in enumerate(self.transforms["steps"])
            for output_index in range(len(step.get("outputs") or step["ngrams"]))
        ]
        self.decimal, self.date_order = decimal, date_order
        # The extra markers of a missing value that training was given, such as -999. One with a leading zero is
        # matched only as text.
        self.missing_texts = {trim(text) for text in self.schema["missing"]}
        self.missing_numbers = {
            parse_simple_number(text) for text in self.missing_texts if not re.fullmatch(r"0\d+", text)
        }
        self.missing_numbers.discard(None)
        self.booster = xgboost.Booster(model_file=bytearray(schema.with_name(self.schema["model"]).read_bytes()))

    def read(self, path: str | Path, encoding: str = "utf-8") -> pd.DataFrame:
        """A byte-order mark overrides `encoding`."""
        with open(path, "rb") as file:
            # This is Parquet's magic number.
            if file.read(4) == b"PAR1":
                return pd.read_parquet(path, dtype_backend="pyarrow")
        text = read_text(path, encoding)
        is_libsvm_model = any(feature.get("absent_is_zero") for feature in self.features)
        # A LibSVM line has a label and then `index:value` pairs.
        if is_libsvm_model and re.match(r"(\s|#.*\n)*[-+.\deE]+([ \t]+\w+:|[ \t]*(#|\r?$))", text, re.MULTILINE):
            return self.read_libsvm(text)
        names = self.table_schema.get("names", [])
        fallback_headers = [names, names[:-1]] if self.table_schema.get("target_is_last") else [names]
        expected_names = self.column_schemas or [
            name for feature in self.features for name in self.source_columns(feature)
        ]
        return read_csv(path, text, set(map(normalise_name, expected_names)), fallback_headers if names else [])

    def read_libsvm(self, text: str) -> pd.DataFrame:
        words_by_line = [line.partition("#")[0].split() for line in text.splitlines()]
        words_by_row = [words for words in words_by_line if words]
        # The LibSVM feature with index 12 is named f12.
        used_names = [feature["name"] for feature in self.features if feature["name"][1:].isdigit()]
        positions = {name[1:]: position for position, name in enumerate(used_names)}
        values = np.zeros((len(words_by_row), len(used_names)))
        for row, words in enumerate(words_by_row):
            for index, _, value in (pair.partition(":") for pair in words[1:]):
                if index in positions:
                    values[row, positions[index]] = float(value)
        return pd.DataFrame(values, columns=used_names)

    def predict(self, rows: pd.DataFrame, contributions: bool = False) -> pd.DataFrame:
        """Returns the columns that `hothouse predict` writes. Only columns that the trees use get a contribution."""
        matrix, exposure_name = self.matrix(rows), self.target.get("exposure")
        column_names = [*rows.columns, *(derived["name"] for derived in self.schema["derive"])]
        if exposure_name and normalise_name(exposure_name) not in map(normalise_name, column_names):
            warnings.warn(f"there is no column {exposure_name!r}, so predictions are for one unit of it", stacklevel=2)
            exposure_name = None
        # A model with offsets has one offset column for each of its outputs.
        offset_names = self.target.get("offset", [])
        offsets = (
            np.array([self.finite_column(rows, name) for name in offset_names]).reshape(len(offset_names), len(rows)).T
        )
        lacks_offset = np.isnan(offsets).any(axis=1)
        if offset_names:
            matrix.set_base_margin(np.nan_to_num(offsets))
        predictions = self.booster.predict(matrix).astype(float)
        predictions[lacks_offset] = np.nan
        is_multiclass = predictions.ndim == 2
        best_class = predictions.argmax(axis=1) if is_multiclass else np.zeros(len(rows), int)
        if self.target["classes"]:
            output_columns = self.class_columns(predictions, best_class, lacks_offset)
        else:
            output_columns = {"prediction": predictions}
        if exposure_name:
            exposures = self.finite_column(rows, exposure_name)
            exposures[exposures < 0] = np.nan
            output_columns["prediction"] = predictions * exposures

        def add_contribution(name: str, amounts: Any) -> None:
            output_columns[f"contribution_{name}"] = output_columns.get(f"contribution_{name}", 0) + amounts

        if contributions:
            # The matrix is built again without the offsets, which XGBoost would count as part of the base value.
            shap_values = self.contributions(self.matrix(rows) if offset_names else matrix, best_class)
            for position, feature in enumerate(self.features):
                sources = self.source_columns(feature)
                for source in sources:
                    # "contribution_base" is reserved for the base value.
                    add_contribution("base_2" if source == "base" else source, shap_values[:, position] / len(sources))
            if exposure_name:
                add_contribution(exposure_name, np.log(exposures))
            for output_index, name in enumerate(offset_names):
                add_contribution(name, np.where(best_class == output_index, offsets[:, output_index], 0))
            output_columns["contribution_base"] = shap_values[:, -1]
        return pd.DataFrame(output_columns, index=rows.index)

    def class_columns(self, probabilities: Any, best_class: Any, lacks_offset: Any) -> dict[str, Any]:
        """A classifier's predicted class, and each class's probability. A row that lacks an offset gets no class."""
        classes, threshold = self.target["classes"], self.schema["threshold"]
        is_binary = probabilities.ndim == 1
        if is_binary:
            is_positive = probabilities > 0.5 if threshold is None else probabilities >= threshold
            columns = {"prediction": np.take(classes, is_positive)}
            columns |= {f"probability_{classes[0]}": 1 - probabilities, f"probability_{classes[1]}": probabilities}
        else:
            columns = {"prediction": np.take(classes, best_class)}
            columns |= {f"probability_{name}": probabilities[:, position] for position, name in enumerate(classes)}
        if lacks_offset.any():
            columns["prediction"] = np.where(lacks_offset, np.array(None), columns["prediction"])
        return columns

    def finite_column(self, rows: pd.DataFrame, name: str) -> Any:
        """An exposure or an offset column, with NaN where it is missing or infinite."""
        numbers = np.array(self.parse_cells(rows, name, "number", self.column(rows, name).tolist()), float)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def contributions(self, matrix: xgboost.DMatrix, class_indices: Any) -> Any:
        """Each row's SHAP values for its class in `class_indices`, which are all 0 unless the model is multiclass.

        They are computed in slices of rows to limit memory, since XGBoost gives a value for every column, used or not.
        """
        # XGBoost puts the base value in the last column.
        used_columns = [feature["position"] for feature in self.features] + [-1]
        row_count, column_count = len(class_indices), self.schema["width"]
        rows_per_slice = 1 + 10**7 // column_count
        shap_values = np.zeros((row_count, len(used_columns)))
        for start in range(0, row_count, rows_per_slice):
            rows = np.arange(start, min(start + rows_per_slice, row_count))
            slice_values = self.booster.predict(matrix.slice(rows), pred_contribs=True, strict_shape=True)
            shap_values[rows] = slice_values[rows - start, class_indices[rows]][:, used_columns]
        return shap_values

    def matrix(self, rows: pd.DataFrame) -> xgboost.DMatrix:
        """The rows as the booster takes them, with only the columns that it uses."""
        values = np.empty((len(rows), len(self.features)), np.float32)
        features_by_step = self.apply_transforms(rows)
        for position, feature in enumerate(self.features):
            if "fitted" in feature:
                step_index, output_index = self.fitted_step_outputs[feature["fitted"]]
                fitted_values = features_by_step[step_index][:, output_index].astype(np.float32)
                distinct_values, value_index_of_row = np.unique(fitted_values, return_inverse=True)
                values[:, position] = self.round_to_float32(feature, distinct_values.tolist())[value_index_of_row]
                continue
            cell_index_of_row, cells = self.distinct_cells(rows, feature)
            if feature["type"] == "category":
                encoded = self.category_codes(feature, cells)
            else:
                encoded = self.round_to_float32(
                    feature, self.parse_cells(rows, feature["name"], feature["type"], cells)
                )
            # A missing cell's index is -1, which picks the appended NaN.
            values[:, position] = np.append(encoded, np.nan)[cell_index_of_row]
            if feature.get("absent_is_zero") and np.isnan(values[:, position]).any():
                raise ValueError(f"{feature['name']} has a missing value, which this model would take for 0")
        column_indices = np.tile([feature["position"] for feature in self.features], len(rows))
        row_starts = np.arange(len(rows) + 1) * len(self.features)
        sparse = scipy.sparse.csr_matrix(
            (values.ravel(), column_indices, row_starts), shape=(len(rows), self.schema["width"])
        )
        names, types = self.booster.feature_names, self.booster.feature_types
        return xgboost.DMatrix(sparse, feature_names=names, feature_types=types, enable_categorical=True)

    def distinct_cells(self, rows: pd.DataFrame, field: dict[str, Any]) -> tuple[Any, list[Any]]:
        """Returns each row's index among the column's distinct cells (-1 if it is missing), and those cells."""
        cell_index_of_row, cells = pd.factorize(self.column(rows, field["name"]))
        if field["type"] == "category" and cells.dtype.kind == "f" and cells.dtype.itemsize == 4:
            # Convert a float32 through its shortest decimal, so that 0.1 does not become 0.10000000149.
            cells = cells.to_numpy(np.float32).astype(str).astype(float)
        return cell_index_of_row, cells.tolist()

    def source_columns(self, feature: dict[str, Any]) -> list[str]:
        """The names of the columns that a feature is made from."""
        if "fitted" not in feature:
            return [feature["name"]]
        step_index, _ = self.fitted_step_outputs[feature["fitted"]]
        return [self.schema["inputs"][index]["name"] for index in self.transforms["steps"][step_index]["columns"]]

    def apply_transforms(self, rows: pd.DataFrame) -> dict[int, Any]:
        """Maps the index of each transform step that the trees use to the matrix of the features that it makes."""
        used_outputs = [self.fitted_step_outputs[feature["fitted"]] for feature in self.features if "fitted" in feature]
        used_step_indices = {step_index for step_index, _ in used_outputs}
        steps = {index: self.transforms["steps"][index] for index in used_step_indices}
        # A vocabulary lists the values that one column had in training.
        vocabulary_indices = {index for step in steps.values() for index in step.get("vocabularies", [])}
        codes_by_vocabulary = {
            index: self.vocabulary_codes(rows, self.transforms["vocabularies"][index]) for index in vocabulary_indices
        }
        return {
            index: self.look_up_statistics(step, codes_by_vocabulary)
            if step["kind"] == "statistics"
            else self.text_features(rows, step)
            for index, step in steps.items()
        }

    def look_up_statistics(self, step: dict[str, Any], codes_by_vocabulary: dict[int, Any]) -> Any:
        """Target statistics and counts. A row's key is a mixed-radix number whose digits are its columns' codes."""
        row_keys: Any = 0
        for index in step["vocabularies"]:
            # A column has a code for each level, one for missing and one for unseen values.
            code_count = len(self.transforms["vocabularies"][index]["levels"]) + 2
            row_keys = row_keys * code_count + codes_by_vocabulary[index]
        # The keys that training saw are stored as the differences between consecutive keys.
        known_keys = pd.Index(np.cumsum(step["key_steps"], dtype=np.int64))
        key_indices = known_keys.get_indexer(row_keys)
        # An output's "buckets" has an index into its "values" for each known key, and a last one for unknown keys,
        # whose key index is -1.
        return np.column_stack(
            [np.take(output["values"], output["buckets"])[key_indices] for output in step["outputs"]]
        )

    def text_features(self, rows: pd.DataFrame, step: dict[str, Any]) -> Any:
        """A text column's word scores, or else a 0/1 feature for each n-gram, which says whether the text has it."""
        cell_index_of_row, levels = self.distinct_levels(rows, step["columns"][0])
        # A missing cell's index is -1, which picks the appended None.
        texts = [normalise_words(level or "") for level in [*levels, None]]
        if step["kind"] == "word_score":
            return word_scores(step, texts)[cell_index_of_row]
        return np.array([[ngram in text for ngram in step["ngrams"]] for text in texts], float)[cell_index_of_row]

    def vocabulary_codes(self, rows: pd.DataFrame, vocabulary: dict[str, Any]) -> Any:
        """Each row's code: 0 if it is missing, 1 to N for the N known levels, or N + 1 for any other value."""
        field, known_levels = self.schema["inputs"][vocabulary["column"]], vocabulary["levels"]
        if vocabulary["matching"] == "integer":
            cell_index_of_row, cells = self.distinct_cells(rows, field)
            levels = self.parse_cells(rows, field["name"], field["type"], cells)
            known_levels = [int(level) for level in known_levels]
        else:
            cell_index_of_row, levels = self.distinct_levels(rows, vocabulary["column"])
        if vocabulary["matching"] == "normalised":
            levels = [None if level is None else normalise_words(level).strip(" ") for level in levels]
        code_by_level = {None: 0} | {level: code for code, level in enumerate(known_levels, 1)}
        unseen_code = len(known_levels) + 1
        codes = np.array([code_by_level.get(level, unseen_code) for level in [*levels, None]], np.int64)
        return codes[cell_index_of_row]

    def distinct_levels(self, rows: pd.DataFrame, column_index: int) -> tuple[Any, list[Any]]:
        """As `distinct_cells`, but each cell becomes its level, even an unseen one, or None if it is missing."""
        field = self.schema["inputs"][column_index]
        vocabularies = self.transforms["vocabularies"]
        exact_vocabularies = (
            entry for entry in vocabularies if (entry["column"], entry["matching"]) == (column_index, "exact")
        )
        matcher = self.level_matcher(field["name"], next(exact_vocabularies, {"levels": []})["levels"])
        cell_index_of_row, cells = self.distinct_cells(rows, field)
        levels = (matcher.level(cell) for cell in cells)
        return cell_index_of_row, [None if level and trim(level) in self.missing_texts else level for level in levels]

    def level_matcher(self, name: str, levels: list[str]) -> LevelMatcher:
        # A model from Hothouse 0.1.0 has no matching rule, so a cell may match a level as any type of value.
        default_rule = "string" if self.schema.get("table") else "any"
        return LevelMatcher(levels, {"levels": default_rule} | self.column_schemas.get(name, {}))

    def column(self, rows: pd.DataFrame, name: str) -> pd.Series:
        """The column of this name, ignoring case if need be. A date part is computed from its time column."""
        date_part = next((entry for entry in self.schema["calendar"] if entry["name"] == name), None)
        if date_part:
            source, part = date_part["column"], date_part["part"]
            cell_index_of_row, cells = pd.factorize(self.column(rows, source))
            micros = self.parse_cells(rows, source, "time", cells.tolist()) + [None]
            times = pd.Series(np.array(micros, "datetime64[us]")[cell_index_of_row]).dt
            if part in ("week", "weekday"):
                return times.isocalendar()["week" if part == "week" else "day"]
            return getattr(times, part)
        if name in rows:
            return rows[name]
        matches = [other for other in rows.columns if normalise_name(other) == normalise_name(name)]
        if len(matches) == 1:
            return rows[matches[0]]
        derived = next((entry for entry in self.schema["derive"] if entry["name"] == name), None)
        if derived:
            raise ValueError(f"this scorer cannot derive {name!r}. Add it to the rows as: {derived['expression']}")
        raise ValueError(f"the rows have no column {name!r}, which the model needs")

    def category_codes(self, feature: dict[str, Any], cells: list[Any]) -> Any:
        """Each cell's position among the categories. One that training did not see is missing, with a warning."""
        matcher = self.level_matcher(feature["name"], feature["categories"])
        levels = [matcher.level(cell) for cell in cells]
        codes = [matcher.codes.get(level) if level is not None else None for level in levels]
        unmatched = (level for level in levels if level is not None and level not in matcher.codes)
        if unseen := [level for level in unmatched if level not in self.missing_texts]:
            message = f"{feature['name']!r} has categories unseen in training, such as {unseen[0]!r}, read as missing"
            warnings.warn(message, stacklevel=2)
        return np.array(codes, float)

    def round_to_float32(self, feature: dict[str, Any], values: list[Any]) -> Any:
        """Each value, clamped so that rounding to f32 cannot move it across one of the trees' split points.

        A feature's "cuts" are the exact split points, and its "thresholds" are the f32s that XGBoost uses for them.
        """
        intervals = np.array([0 if value is None else bisect_left(feature["cuts"], value) for value in values], int)
        edges = np.array([-MAX_FLOAT32, *feature["thresholds"], MAX_FLOAT32], np.float32)
        return np.clip(np.array(values, float), edges[intervals], np.nextafter(edges[intervals + 1], -MAX_FLOAT32))

    def parse_cells(self, rows: pd.DataFrame, name: str, kind: str, cells: list[Any]) -> list[Any]:
        """Each cell as an int, a float, or None if it is missing. A time is in microseconds since 1970, in UTC."""
        # In a column that training forced to be numeric, any text that is not a number counts as missing.
        is_forced_numeric = normalise_name(name) in map(normalise_name, self.schema.get("numeric", []))
        column_schema = self.column_schemas.get(name, {"other_text_is_missing": is_forced_numeric})
        texts = {trim(cell) for cell in cells if isinstance(cell, str)}
        texts = {text for text in texts - MISSING - self.missing_texts if text.lower() not in MISSING_IF_TYPED}
        try:
            if kind == "time":
                parsed_texts = self.parse_times(texts, column_schema)
            elif kind == "boolean" or all(text.lower() in BOOLEAN_WORDS for text in texts):
                parsed_texts = {text: BOOLEAN_SPELLINGS.get(text.lower()) for text in texts}
            else:
                parsed_texts = self.parse_numbers(texts, column_schema, rows.attrs)
            for text in sorted(text for text, value in parsed_texts.items() if value is None):
                # A date in a format that only Hothouse can read must be refused, not treated as missing.
                may_be_date = kind == "time" and re.search(r"\d", text)
                is_missing_by_default = column_schema.get("other_text_is_missing") and not may_be_date
                is_listed_as_missing = (
                    text in column_schema.get("missing", []) or parse_simple_number(text) in self.missing_numbers
                )
                if not is_missing_by_default and not is_listed_as_missing:
                    raise ValueError(f"cannot read {text!r} as a {kind}. Correct or empty such cells")
            return [self.parse_cell(cell, kind, parsed_texts) for cell in cells]
        except ValueError as error:
            raise ValueError(f"column {name!r}: {error}") from None

    def parse_cell(self, cell: Any, kind: str, parsed_texts: dict[str, Any]) -> Any:
        """`parsed_texts` maps each text cell that is not missing to its parsed value."""
        if isinstance(cell, str):
            value = parsed_texts.get(trim(cell))
        elif pd.isna(cell):
            return None
        elif kind == "time" and isinstance(cell, date):
            return to_micros(cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day))
        else:
            value = int(cell) if isinstance(cell, bool) else parse_simple_number(str(cell))
            if value is None or kind == "time" or (kind == "boolean" and value not in (0, 1)):
                raise ValueError(f"cannot read {cell!r} as a {kind}. Convert it first")
            # A model from Hothouse 0.1.0 has no table schema, and applies the missing markers only to text cells.
            if not self.schema.get("table"):
                return value
        # Only NaN differs from itself.
        return None if value != value or (kind == "number" and value in self.missing_numbers) else value

    def parse_times(self, texts: set[str], column_schema: dict[str, Any]) -> dict[str, Any]:
        order = self.date_order or column_schema.get("date_order")
        parsed_texts = {text: parse_time(text, order) for text in sorted(texts)}
        other_order = "month_first" if order == "day_first" else "day_first"
        for text in unparsed_texts(parsed_texts, column_schema):
            if order and parse_time(text, other_order) is not None:
                raise ValueError(
                    f"it is read as {order}, but has {text!r}. For such a file, give --date-order {other_order}"
                )
        return parsed_texts

    def parse_numbers(
        self, texts: set[str], column_schema: dict[str, Any], file_hints: dict[Any, Any]
    ) -> dict[str, Any]:
        """`file_hints` has what `read_csv` noted about the file's separator and decimal marks."""
        decimal_mark = self.decimal or column_schema.get("decimal", "unknown")
        with_point = {text: parse_number(text, "point") for text in sorted(texts)}
        with_comma = {
            text: parse_number(text, "comma") if set(text) & set(".,") else with_point[text] for text in with_point
        }
        if decimal_mark not in ("point", "comma"):
            # Training did not show the decimal mark, so it is inferred from these texts.
            needs_comma = any(with_point[text] is None and with_comma[text] is not None for text in with_point)
            may_use_comma = (
                needs_comma
                or file_hints.get("has_decimal_commas")
                or (decimal_mark == "unknown" and file_hints.get("has_semicolons"))
            )
            for text in with_point:
                is_ambiguous = None not in (with_point[text], with_comma[text]) and with_point[text] != with_comma[text]
                if is_ambiguous and (may_use_comma or "," in text):
                    raise ValueError(f"{text!r} needs the decimal mark, which training did not show. Give --decimal")
            decimal_mark = "comma" if needs_comma else "point"
        parsed_texts, with_other_mark, other_mark = (
            (with_point, with_comma, "comma") if decimal_mark == "point" else (with_comma, with_point, "point")
        )
        for text in unparsed_texts(parsed_texts, column_schema):
            if with_other_mark[text] is not None and with_other_mark[text] not in self.missing_numbers:
                raise ValueError(
                    f"it is read with decimal {decimal_mark}s, but has {text!r}. "
                    f"For such a file, give --decimal {other_mark}"
                )
        return parsed_texts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", help="the file to score")
    parser.add_argument("--contributions", action="store_true", help="add each feature's SHAP value")
    parser.add_argument("--decimal", choices=["point", "comma"], help="if it differs from training's")
    parser.add_argument("--date-order", choices=["day_first", "month_first"], help="if it differs from training's")
    parser.add_argument("--encoding", default="utf-8", help="of a text file with no byte-order mark")
    options = parser.parse_args()
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        scorer = Scorer(decimal=options.decimal, date_order=options.date_order)
        scored = scorer.predict(scorer.read(options.rows, options.encoding), options.contributions)
        print_csv(scored, scorer.target["classes"])
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"error: {error}")
