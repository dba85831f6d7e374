"""The `Run` class: a trained model with its record, and the methods that predict, evaluate and export with it."""

import html
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.feather

from hothouse import _frames, _native
from hothouse._errors import InputError, Interrupted
from hothouse._listener import Callback, Listener, to_printable
from hothouse._settings import to_options_json, to_text, to_texts, to_toml_assignments

FORMAT_OF_SUFFIX = {".toml": "config", ".json": "model", ".safetensors": "model", ".onnx": "onnx", ".html": "report"}
# The columns that hold user ids and item ids in a table of recommendations or similar items. The `because` columns
# name the items in the user's history that led to a recommendation.
ID_COLUMNS_BY_ROLE = {"user": ["user"], "item": ["item", "because", "because_2", "because_3"]}


@dataclass(frozen=True)
class TrainingData:
    """The properties of a run's training data that decide the types of its results. It holds no rows."""

    frame_kind: _frames.FrameKind | None = None
    integer_columns: frozenset[str] = frozenset()


class Run:
    """One training of a model, kept in a store (a folder of runs). It can also wrap a model file.

    `train`, `tune` and `load` return a `Run`.

    A method that takes `data` accepts a pandas, polars or Arrow table, a matrix or a path. A returned table is the
    same kind of frame as `data`. If `data` is not a frame, it is the kind that the run was trained on. A returned dict
    is what the command of the same name prints with `--json`.
    """

    def __init__(self, native: _native.Run, data_properties: TrainingData | None = None) -> None:
        self._native = native
        self._data_properties = data_properties or TrainingData()

    @property
    def id(self) -> str | None:
        """The id that names the run in commands, such as `0007`. `None` for a model file."""
        return self._native.id()

    @property
    def store(self) -> Path:
        """The folder of the store that has the run."""
        return self._native.store().root()

    @property
    def record(self) -> dict[str, Any]:
        """Everything that is known about the run now, as `hothouse show --json` prints it."""
        return dict(json.loads(self._native.record()))

    @property
    def metrics(self) -> dict[str, dict[str, float | None]]:
        """The scores on each split of the data, such as `metrics["valid"]["auc"]`."""
        return dict(self.record["metrics"])

    @property
    def name(self) -> str:
        return str(self.record["name"])

    @property
    def status(self) -> str:
        """`queued`, `running`, `finished`, `stopped`, `failed` or `died`."""
        return str(self.record["status"])

    @property
    def model_hash(self) -> str | None:
        """A hash of the model, which is equal for two runs that have the same model."""
        if self.id is None:
            return self._native.model().model_hash()
        model_hash: str | None = self.record["model_hash"]
        return model_hash

    @property
    def warnings(self) -> list[str]:
        """The warnings from training."""
        return list(self.record["warnings"])

    def predict(
        self,
        data: Any,
        *,
        keep: Any = None,
        threshold: float | None = None,
        interval: float | None = None,
        device: str | None = None,
    ) -> Any:
        """A table with a `prediction` for each row, and a `probability_CLASS` for each class.

        `keep` names columns of `data` to copy. The positive class is predicted at or above the probability
        `threshold`. For regression, `interval=0.8` adds the `lower` and `upper` ends of an 80 % prediction interval. By
        default the device is whichever is faster. A recommender predicts a score for each user-item pair.
        """
        options = {"keep": to_texts(keep), "threshold": threshold, "interval": interval, "device": device}
        return self._predict(data, options)

    def contributions(self, data: Any, *, class_: Any = None, keep: Any = None, device: str | None = None) -> Any:
        """As `predict`, with each feature's SHAP value as `contribution_FEATURE`, and `contribution_base`.

        With more than two classes the values explain `class_`, which by default is each row's predicted class.
        """
        class_name = None if class_ is None else to_text(class_)
        return self._predict(
            data, {"contributions": True, "class": class_name, "keep": to_texts(keep), "device": device}
        )

    def held_out(self, *, keep: Any = None) -> Any:
        """The predictions for the validation, out-of-fold and test rows. `row` is a row's position, counted from 1."""
        with Listener() as listener:
            return _frames.to_frame(self._native.held_out(to_texts(keep), listener), self._data_properties.frame_kind)

    def evaluate(
        self,
        data: Any = None,
        *,
        by: str | None = None,
        bins: int | None = None,
        metrics: Any = None,
        test: bool = False,
        against: "Run | str | None" = None,
    ) -> dict[str, Any]:
        """Scores labelled rows, and reports their `drift` from the training rows.

        With no `data`, it scores the validation rows, or with `test` the test rows. `by` is a column to group the
        rows by: each of its values, or each of `bins` quantile bins, is also scored separately. `against` is another
        run to score on the same rows.
        """
        source = None if data is None else _frames.to_path_or_table(data)
        other_reference = None if against is None else reference_in_store(self._native.store(), against)
        options = {"by": by, "bins": bins, "metrics": to_texts(metrics), "test": test, "against": other_reference}
        with Listener() as listener:
            return dict(json.loads(self._native.evaluate(source, to_options_json(options), listener)))

    def explain(self, data: Any = None, *, features: Any = None, class_: Any = None) -> dict[str, Any]:
        """The features' importance and effects, and an analysis of the model's errors.

        With no `data`, it uses the validation rows.
        """
        source = None if data is None else _frames.to_path_or_table(data)
        options = {"features": to_texts(features), "class": None if class_ is None else to_text(class_)}
        with Listener() as listener:
            return dict(json.loads(self._native.explain(source, to_options_json(options), listener)))

    def compare(self, *others: "Run | str", metric: str | None = None) -> dict[str, Any]:
        """Compares this run with other runs in its store: their scores, `differences` in `metric`, and settings."""
        return compare_in_store(self._native.store(), [self, *others], metric)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        basket: Any = None,
        include_seen: bool | None = None,
        only: Any = None,
        exclude: Any = None,
        device: str | None = None,
    ) -> Any:
        """A table of the best `k` items for each of `users`, or for a `basket`. With neither, it covers every user.

        A `basket` is a list of items. Alone, it is a new user's history. With one user, it is added to that user's
        history. If `only` is given, only its items are recommended. The items in `exclude` are never recommended.
        """
        with tempfile.TemporaryDirectory() as folder, Listener() as listener:
            options = {
                "users": None if users is None else to_texts(users),
                "basket": None if basket is None else to_texts(basket),
                "k": k,
                "include_seen": include_seen,
                "only": to_item_file(only, Path(folder, "only")),
                "exclude": to_item_file(exclude, Path(folder, "exclude")),
                "device": device,
            }
            return self._to_item_frame(self._native.recommend(to_options_json(options), listener))

    def similar(self, item: Any, k: int = 10) -> Any:
        """A table of the `k` items that are nearest to `item`."""
        with Listener() as listener:
            return self._to_item_frame(self._native.similar(to_text(item), max(k, 0), listener))

    def curves(self) -> Any:
        """A table of every round's scores."""
        with Listener() as listener:
            return _frames.to_frame(self._native.export_table("curves", listener), self._data_properties.frame_kind)

    def export(self, path: "str | os.PathLike[str]", format: str | None = None) -> Path:
        """Writes the run to `path` in a format of `hothouse export`, and returns the path.

        By default the file's suffix chooses the format: `.json` and `.safetensors` are the model, `.onnx` is ONNX,
        `.toml` is the config and `.html` is the report.
        """
        path = Path(path).expanduser()
        format = format or FORMAT_OF_SUFFIX.get(path.suffix.lower())
        if format is None:
            suffixes = ", ".join(FORMAT_OF_SUFFIX)
            raise InputError(f"cannot tell what to export to {path}. Give a format, or end the name in {suffixes}")
        with Listener() as listener:
            self._native.export(format, path, listener)
        return path

    def replay(self, *, progress: bool | None = None) -> "Run":
        """Repeats the training as a new run. The new run's `record["identical"]` says whether its model is the same."""
        with Listener(progress) as listener:
            return unwrap_training_result(self._native.replay(listener), self._data_properties)

    def resume(self, *, progress: bool | None = None, callback: Callback | None = None, **settings: Any) -> "Run":
        """Continues a stopped run, or extends a finished one with more `rounds`."""
        with Listener(progress, callback) as listener:
            return unwrap_training_result(
                self._native.resume(to_toml_assignments(settings), listener), self._data_properties
            )

    def _predict(self, data: Any, options: dict[str, Any]) -> Any:
        source = _frames.to_path_or_table(data)
        with Listener() as listener:
            table = self._native.predict(source, to_options_json(options), listener)
        return _frames.to_frame(table, _frames.frame_kind_of(data) or self._data_properties.frame_kind, index_from=data)

    def _to_item_frame(self, native_table: _native.Table) -> Any:
        """Converts a table of items to a frame. A model holds ids as text, so integer ids are converted back."""
        table = pa.table(native_table)
        if self._data_properties.integer_columns:
            record = self.record
            # `record["user"]` and `record["item"]` are the names of those columns in the training data.
            roles = [role for role in ID_COLUMNS_BY_ROLE if record[role] in self._data_properties.integer_columns]
            names = [name for role in roles for name in ID_COLUMNS_BY_ROLE[role] if name in table.column_names]
            table = _frames.convert_to_integers(table, names)
        return _frames.to_frame(table, self._data_properties.frame_kind)

    def _summary(self) -> list[tuple[str, str]]:
        """The labels and values that `hothouse show` prints."""
        is_model_file = self.id is None
        # A model file's `reference` is its path.
        return [("model file", self._native.reference())] if is_model_file else self._native.summary()

    def __repr__(self) -> str:
        summary = dict(self._summary())
        texts = [text for label, text in summary.items() if label in ("run", "model file", "status", "valid")]
        return to_printable(f"<hothouse.Run {'; '.join(texts)}>")

    def __str__(self) -> str:
        summary = self._summary()
        width = max(len(label) for label, _ in summary)
        return to_printable("\n".join(f"{label:<{width}}  {text}" for label, text in summary))

    def _repr_html_(self) -> str:
        # The table's CSS classes keep a notebook from reading dollar signs in users' text as mathematics.
        style = 'style="text-align: left; vertical-align: top"'
        rows = (
            f"<tr><th {style}>{html.escape(label)}</th><td {style}>{html.escape(text)}</td></tr>"
            for label, text in self._summary()
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle refers to the run in its store, and does not hold the model."""
        if self._native.store().is_temporary():
            raise TypeError("a run that is not stored cannot be pickled. Export its model, or use an estimator")
        return reopen, (self.store, self._native.reference(), self._data_properties)


def reopen(root: Path, reference: str, data_properties: TrainingData | None) -> Run:
    """Unpickles a run: opens it in the store at `root`."""
    return Run(_native.Store(root).run(reference), data_properties)


def unwrap_training_result(
    result: tuple[_native.Run, BaseException | None], data_properties: TrainingData | None
) -> Run:
    """Takes the result of native training. Returns the run, or raises the exception that stopped it early."""
    native, exception = result
    run = Run(native, data_properties)
    if isinstance(exception, KeyboardInterrupt):
        location = "this exception's `run`" if native.store().is_temporary() else f'hothouse.load("{run.id}")'
        interruption = Interrupted(f"training was stopped, and the model so far is in {location}")
        interruption.run = run
        raise interruption from None
    if exception is not None:
        raise exception
    return run


def compare_in_store(store: _native.Store, runs: "list[Run | str]", metric: str | None) -> dict[str, Any]:
    references = [reference_in_store(store, run) for run in runs]
    with Listener() as listener:
        return dict(json.loads(store.compare(references, metric, listener)))


def reference_in_store(store: _native.Store, run: "Run | str") -> str:
    """The text by which `store` finds `run`: its id or name, or a model file's path."""
    if not isinstance(run, Run):
        return str(run)
    if run.id is not None and run.store != store.root():
        raise InputError("only the runs of one store can be compared. Train them with the same store, and not False")
    return run._native.reference()


def to_item_file(items: Any, path: Path) -> str | None:
    """Returns the path of a file that lists `items`. Unless `items` is already a path, it is written to `path`."""
    if items is None:
        return None
    if isinstance(items, os.PathLike):
        return str(os.fspath(items))
    table = pa.table({"item": pa.array(to_texts(items), pa.string())})
    pyarrow.feather.write_feather(table, path, compression="uncompressed")
    return str(path)
