"""The scorer (the Python script in an XGBoost export) reads each file as `hothouse predict` does, or refuses it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from test_xgboost import export, hothouse, run_scorer, train


def train_scorer(folder: Path, cells: list[str], *settings: str, separator: str = "\t") -> Any:
    """Trains a model that predicts `i` when `x` is `cells[i]`, and returns its scorer."""
    rows = "".join(f"{cell}{separator}{index}\n" for index, cell in enumerate(cells)) * 30
    (folder / "train.csv").write_text(f"x{separator}y\n{rows}")
    train(folder, "train.csv", "y", "model.objective=squared_error", "split.method=none", *settings)
    return export(folder)[0]


def assert_scores(folder: Path, scorer: Any, text: str | bytes, expected: list[int] | None = None) -> None:
    """Checks that the scorer and `hothouse predict` give the same predictions for a file that contains `text`.

    For each row, `expected` has the index of the training cell (see `train_scorer`) that its `x` should be read as.
    """
    (folder / "new.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    found = scorer.predict(scorer.read(folder / "new.csv"))["prediction"]
    hothouse_predictions = pd.read_csv(io.StringIO(hothouse(folder, "predict", "last", "new.csv")))["prediction"]
    np.testing.assert_allclose(found, hothouse_predictions, atol=1e-4)
    if expected is not None:
        assert found.round().tolist() == expected


def assert_refused(folder: Path, scorer: Any, text: str | bytes, reason: str) -> None:
    (folder / "new.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(ValueError, match=reason):
        scorer.predict(scorer.read(folder / "new.csv"))


def tsv_with_x(cells: list[str]) -> str:
    return "id\tx\n" + "".join(f"a\t{cell}\n" for cell in cells)


def test_the_decimal_mark_is_that_of_training(tmp_path: Path) -> None:
    scorer = train_scorer(tmp_path, ["-3,5", "0,05", "1,234", "12,5", "1.234", "1.234.567,5"], separator=";")
    assert_scores(tmp_path, scorer, "x\n1.234\n", [4])
    assert_scores(tmp_path, scorer, 'id,x\na,"1,234"\n', [2])
    cells = ["(3,50)", "3,5-", "5 %", "12,50 €", "1 234", "1,25e1", "-€3,5", "1’234’567,5"]
    assert_scores(tmp_path, scorer, tsv_with_x(cells), [0, 0, 1, 3, 4, 3, 0, 5])
    assert_refused(tmp_path, scorer, "x\n12.5\n", "--decimal point")
    # new.csv still holds the refused text. The script prints a header, and then the one prediction.
    assert round(float(run_scorer(tmp_path, "new.csv", "--decimal", "point").split()[1])) == 3
    assert scorer.predict(pd.DataFrame({"x": [1.234]}))["prediction"].round().tolist() == [2]


def test_an_ambiguous_decimal_mark_is_refused_if_training_had_no_decimals(tmp_path: Path) -> None:
    scorer = train_scorer(tmp_path, ["1", "12", "1234"])
    assert_scores(tmp_path, scorer, "id,x\na,1.234\nb,12.5\n", [0, 1])
    assert_scores(tmp_path, scorer, "id;x\na;12,5\n", [1])
    for text in ["id;x\na;1.234\n", "id|x\na|1,234\n", "id|x\n2,5|1.234\n", "id|x\na|1.234\nb|2,5\n"]:
        assert_refused(tmp_path, scorer, text, "--decimal")


def test_the_date_order_is_that_of_training(tmp_path: Path) -> None:
    scorer = train_scorer(tmp_path, ["02/01/2024", "13/01/2024", "01/02/2024"])
    assert_scores(tmp_path, scorer, tsv_with_x(["01/02/2024", "2.1.2024", "13/1/24", "2024-01-02"]), [2, 0, 1, 0])
    assert_refused(tmp_path, scorer, "x\n01/13/2024\n", "--date-order month_first")
    scorer = train_scorer(tmp_path, ["2024-01-02", "2024-01-13", "2024-02-01"])
    assert_scores(tmp_path, scorer, "x\n01/13/2024\n", [1])
    for cell in ["01/02/2024", "13/01/24"]:
        assert_refused(tmp_path, scorer, f"x\n{cell}\n", "--date-order")


def test_every_spelling_of_a_date(tmp_path: Path) -> None:
    # Each ISO date has its other spellings, separated by |.
    spellings = {
        "2018-01-15": "15Jan2018|15-Jan-2018|2018Jan15|15th January 2018|Jan. 15, 2018|Monday, January 15, 2018|"
        "2018年1月15日|Mon 2018/1/15|15JAN18|15-Jan-18|2018-W03",
        "2018-01-17": "2018-W03-3|2018_01_17",
        "2018-03-01": "2018-03|2018/3|03/2018|Mar 2018|March, 2018|MAR2018|2018-Mar|2018M03|2018年3月|Mar-18|2018_03",
        "2018-07-01": "2018Q3|2018-q3|Q3 2018|3Q2018|2018H2|H2 2018",
        "2018-10-05 10:30": "05OCT2018:10:30:00|05/Oct/2018:11:30:00 +0100|Fri, 05 Oct 2018 10:30:00 GMT|"
        "Fri Oct  5 10:30:00 2018|20181005T103000Z|2018-10-05T05:00-05:30|5.10.2018 10:30 AM|"
        "20181005 10:30|20181005-10:30:00|20181005 103000",
        "2018-10-05 22:30:00.25": "2018-10-05 10:30:00.250 pm",
    }
    scorer = train_scorer(tmp_path, list(spellings), "data.date_order=day_first", "data.calendar=[]")
    scorer.date_order = "day_first"
    for index, (iso_date, other_spellings) in enumerate(spellings.items()):
        cells = other_spellings.split("|")
        (tmp_path / "new.csv").write_text(tsv_with_x(cells))
        printed = hothouse(tmp_path, "predict", "last", "new.csv", "--set=data.date_order=day_first")
        assert pd.read_csv(io.StringIO(printed))["prediction"].round().tolist() == [index] * len(cells)
        microseconds = pd.Timestamp(iso_date).as_unit("ns").value // 1000
        assert scorer.parse_cells(pd.DataFrame(), "x", "time", cells) == [microseconds] * len(cells)
    for cell in ["1234-05", "2018.01", "20180115", "2018-13", "20180115-000123"]:
        assert_refused(tmp_path, scorer, tsv_with_x([cell]), "cannot read")


@pytest.mark.filterwarnings("ignore:.*unseen in training")
@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (["1.1", "12000", "7"], ["1.1", "7.0", "12000", "1.10", "12E3", "007"], [0, 2, 1, 3, 3, 3]),
        (["WAHR", "FALSCH"], ["WAHR", "falsch", "true", "0"], [0, 1, 0, 1]),
        (["US", "NA", "DE"], ["NA", " DE ", "null", "us"], [1, 2, 3, 3]),
        (["a", "7", "e\u0301 b"], ["7.0", "\xe9\xa0b", "NA"], [1, 2, 3]),
    ],
)
def test_category_levels_are_matched_as_in_training(
    tmp_path: Path, levels: list[str], cells: list[str], expected: list[int]
) -> None:
    # The last training cell is empty, so the index `len(levels)` is predicted for a missing or unseen level.
    scorer = train_scorer(tmp_path, [*levels, ""], "data.categorical=x")
    assert_scores(tmp_path, scorer, tsv_with_x(cells), expected)


def test_text_in_a_number_column_is_missing_only_if_training_allowed_it(tmp_path: Path) -> None:
    scorer = train_scorer(tmp_path, ["1.5", "7", "unknown", "<5"], "data.numeric=x")
    assert_scores(tmp_path, scorer, tsv_with_x(["7", "other", "12 kg", "$1.50", ""]))
    assert_refused(tmp_path, scorer, tsv_with_x(["1,5"]), "--decimal comma")
    # Among this many numbers, training treats one stray word as missing, but does not allow any other word.
    scorer = train_scorer(tmp_path, [*map(str, range(24)), "oops"])
    assert_scores(tmp_path, scorer, tsv_with_x(["7", "oops", "None", "n.a."]))
    assert_refused(tmp_path, scorer, tsv_with_x(["other"]), "cannot read 'other'")


def test_separators_titles_and_encodings(tmp_path: Path) -> None:
    scorer = train_scorer(tmp_path, ["Zürich", "a,b", "c"])
    for separator in ",;\t|":
        assert_scores(tmp_path, scorer, f'id{separator}X\r\n1{separator}Zürich\r\n2{separator}"a,b"\r\n', [0, 1])
    assert_scores(tmp_path, scorer, "Sales report\n\nid;x\n1;c\n", [2])
    assert_scores(tmp_path, scorer, "id\tx\n1\tZürich\n".encode("utf-16"), [0])
    assert_refused(tmp_path, scorer, "id\tx\n1\tZürich\n".encode("cp1252"), "--encoding")
    assert round(float(run_scorer(tmp_path, "new.csv", "--encoding", "cp1252").split()[1])) == 0


def test_a_file_with_no_header_takes_the_names_of_training(tmp_path: Path) -> None:
    (tmp_path / "train.csv").write_text("a,1.5,0\nb,1.5,1\na,2.5,2\n" * 30)
    train(tmp_path, "train.csv", "y", "data.names=kind,size,y", "model.objective=squared_error", "split.method=none")
    scorer, _ = export(tmp_path)
    for text in ["b,1.5,9\na,2.5,9\n", "b;1.5\na;2.5\n", "size,kind\n1.5,b\n2.5,a\n"]:
        assert_scores(tmp_path, scorer, text, [1, 2])
    assert_refused(tmp_path, scorer, "b,1.5,9,9\n", "neither a header nor the 3 columns")
