"""The scorer (the Python script in an XGBoost export) computes the fitted features as `hothouse predict` does.

Fitted features are learned from the training rows: target statistics, n-grams and word scores.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_xgboost import assert_same_predictions, export, hothouse_predictions, train


def table(seed: int, rows: int) -> pd.DataFrame:
    """Has a high-cardinality category, a category-integer interaction, free text, spelling variants and NaNs."""
    random = np.random.default_rng(seed)
    shop, size, day = (
        random.integers(0, 150 + 20 * seed, rows),
        random.integers(0, 6, rows),
        random.integers(0, 4, rows),
    )
    town, word_indices = random.integers(0, 30, rows), random.integers(0, 40, (rows, 4))
    spellings = random.choice(["Town {}", "town-{}", "TOWN  {}!"], rows)
    vocabulary = [first + last for first in ("Al", "bé", "ΚΑ", "mu", "青") for last in "bcdfghΣk"]
    frame = pd.DataFrame(
        {
            "shop": [f"s{number}" for number in shop],
            "size": [f"z{number}" for number in size],
            "day": pd.array(day, "Int64"),
            "town": [spelling.format(number) for spelling, number in zip(spellings, town, strict=True)],
            "note": [", ".join(vocabulary[index] for index in row) for row in word_indices],
        }
    )
    signal = np.sin(shop) + 2 * ((size + day) % 2) + np.cos(town) + np.sin(word_indices).sum(axis=1)
    return frame.mask(random.random(frame.shape) < 0.03).assign(y=signal, kind=np.digitize(signal, [0, 2]))


@pytest.mark.parametrize(
    ("target", "other_target", "objective"), [("y", "kind", "squared_error"), ("kind", "y", "softmax")]
)
def test_the_scorer_applies_every_transform(tmp_path: Path, target: str, other_target: str, objective: str) -> None:
    table(0, 2500).to_csv(tmp_path / "train.csv", index=False)
    table(1, 300).to_csv(tmp_path / "new.csv", index=False)
    table(1, 300).to_parquet(tmp_path / "new.parquet")
    settings = [f"data.drop={other_target}", f"model.objective={objective}", "model.max_depth=4", "split.folds=0"]
    train(tmp_path, "train.csv", target, *settings)
    scorer, warnings = export(tmp_path)
    assert any("without the scorer" in str(warning) for warning in warnings)

    transforms = json.loads((tmp_path / "model_schema.json").read_text())["transforms"]
    assert {step["kind"] for step in transforms["steps"]} == {"statistics", "ngrams", "word_score"}
    # `matching` says how a cell is looked up in the vocabulary that was saved from training.
    assert {vocabulary["matching"] for vocabulary in transforms["vocabularies"]} == {"exact", "normalised", "integer"}
    for name in ("new.csv", "new.parquet"):
        assert_same_predictions(
            hothouse_predictions(tmp_path, name), scorer.predict(scorer.read(tmp_path / name), contributions=True)
        )
