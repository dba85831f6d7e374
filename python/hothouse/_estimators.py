"""scikit-learn estimators for boosted trees."""

import numbers
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hothouse import _frames, _native
from hothouse._errors import InputError
from hothouse._listener import Callback, Listener, callers_stack_level
from hothouse._run import Run, unwrap_training_result
from hothouse._settings import make_config
from hothouse._store import StoreChoice, open_store

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("Classifier and Regressor need scikit-learn 1.6 or later: pip install scikit-learn") from error

# When predicting at most this many numeric rows, pass them to the native module as Python lists. That is quicker than
# building an Arrow table.
MAX_LIST_ROWS = 32
# A float64 represents every integer up to this exactly.
MAX_EXACT_INTEGER = np.float64(2**53 - 1)
# With fewer rows than this, no rows are held out for validation unless the user asks for a split.
MIN_ROWS_FOR_VALIDATION = 20
# If the labels are integers below this, `np.bincount` finds the classes, which is much quicker than sorting.
BINCOUNT_LABEL_LIMIT = 1 << 16


class Estimator(BaseEstimator):  # type: ignore[misc]
    """The base class of `Classifier` and `Regressor`."""

    def __init__(
        self,
        *,
        rounds: int | None = None,
        learning_rate: float | None = None,
        max_depth: int | None = None,
        preset: str | None = None,
        device: str | None = None,
        random_state: Any = None,
        store: StoreChoice = False,
        progress: bool | None = False,
        **settings: Any,
    ) -> None:
        self.rounds = rounds
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.preset = preset
        self.device = device
        self.random_state = random_state
        self.store = store
        self.progress = progress
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._settings}

    def set_params(self, **params: Any) -> "Estimator":
        parameter_names = self._get_param_names()
        for name, value in params.items():
            if name in parameter_names:
                setattr(self, name, value)
            elif name in self._settings or _native.full_key(name):  # `full_key` is `None` for an unknown setting.
                self._settings = {**self._settings, name: value}
            else:
                raise InputError(f"Invalid parameter {name!r} for {type(self).__name__}. See `hothouse settings`")
        return self

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's fraction of the total gain of the splits."""
        check_is_fitted(self)
        gain_fractions = dict(self._model.gains())
        return np.array([gain_fractions.get(column, 0.0) for column in self._columns])

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Writes the model's file, which `hothouse.load` and the `hothouse` command can read."""
        check_is_fitted(self)
        self._model.save(path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, eval_set: Any, callback: Callback | None, overrides: dict[str, Any]
    ) -> None:
        """Trains the model. The settings in `overrides` take priority over the estimator's parameters.

        For a classifier, the labels in `y` and `eval_set` must already be class codes: indices into `classes_`.
        """
        X = self._validate_features(X, reset=True)
        self._columns = column_names(X)
        target_column, weight_column = unused_name("target", self._columns), unused_name("weight", self._columns)
        extra_columns = {target_column: y}
        settings = {**self._training_settings(len(y), eval_set is not None), **overrides}
        if categorical := self._categorical_columns(X, settings):
            settings["categorical"] = categorical
        # `_predict_values` has a shortcut for a few rows, which passes every number as a float. Any `data.*` setting
        # disables the shortcut, because settings such as `categorical` and `derive` (derived columns) treat integers
        # and floats differently.
        self._accepts_number_lists = not any(full_setting_key(name).startswith("data.") for name in settings)
        settings["data.target"] = target_column
        if sample_weight is not None:
            extra_columns[weight_column] = checked_weights(sample_weight)
            settings["data.weight"] = weight_column
        if eval_set is not None:
            valid_X, valid_y = eval_set
            valid_extra_columns = {
                target_column: valid_y,
                **({weight_column: np.ones(len(valid_y))} if weight_column in extra_columns else {}),
            }
            settings["valid"] = self._to_native_table(
                self._validate_features(valid_X, reset=False), valid_extra_columns
            )

        config = make_config(self._to_native_table(X, extra_columns), settings)
        with Listener(self.progress, callback) as listener:
            native_run, exception = open_store(self.store).train(config, listener)
            # Store the model before raising any exception that stopped training, so that an interrupted estimator is
            # still fitted.
            run = Run(native_run)
            self._model = native_run.model()
            self.record_ = run.record
            self.run_id_ = None if self.store is False else run.id
            # This raises the exception, if there is one.
            unwrap_training_result((native_run, exception), data_properties=None)

    def _training_settings(self, row_count: int, has_eval_set: bool) -> dict[str, Any]:
        settings = {name: value for name, value in self.get_params().items() if value is not None}
        settings.pop("store", None)
        settings.pop("progress", None)
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = check_random_state(self.random_state).randint(2**31)
        is_validation_specified = has_eval_set or any(
            name == "valid" or full_setting_key(name).startswith("split.") for name in settings
        )
        if row_count < MIN_ROWS_FOR_VALIDATION and not is_validation_specified:
            settings["split.method"] = "none"
        return settings

    def _categorical_columns(self, X: Any, settings: dict[str, Any]) -> list[Any]:
        """The columns to treat as categorical, although they may hold numbers.

        They are those in the `categorical` setting, which is removed from `settings`, and the pandas `category` columns
        whose categories are numbers.
        """
        columns: list[Any] = []
        for name in [name for name in settings if full_setting_key(name).startswith("data.categorical")]:
            value = settings.pop(name)
            columns.extend([value] if np.isscalar(value) else value)
        # A column may be given by its position, which is replaced with its name.
        for index, column in enumerate(columns):
            if isinstance(column, numbers.Integral) and 0 <= int(column) < X.shape[1]:
                columns[index] = self._columns[int(column)]
        if _frames.is_pandas(X):
            for name, dtype in zip(self._columns, X.dtypes, strict=True):
                if dtype.name == "category" and dtype.categories.dtype.kind in "iuf":
                    columns.append(name)
        return columns

    def _predict_values(self, X: Any) -> NDArray[np.float64]:
        """The predictions: a row for each sample, with a column for each class, or a single column in regression."""
        # `check_is_fitted` is slow, so it is called only to raise its error.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if (rows := self._as_number_lists(X)) is not None:
            return np.array(self._model.predict_rows(self._columns, rows)).reshape(len(rows), -1)
        table = self._to_native_table(self._validate_features(X, reset=False), {})
        device = "cpu" if self.device == "cpu" else "auto"
        with Listener(self.progress) as listener:
            values = np.asarray(self._model.predict_table(table, device, listener))
        return values.reshape(-1, len(self._model.classes()) or 1)

    def _as_number_lists(self, X: Any) -> list[list[float]] | None:
        """The rows of `X` as lists. `None` unless `X` is small, entirely numeric, and has the training columns."""
        is_array = type(X) is np.ndarray and X.ndim == 2
        if not (is_array or _frames.is_pandas(X)) or not self._accepts_number_lists:
            return None
        if not 0 < len(X) <= MAX_LIST_ROWS or X.shape[1] != len(self._columns):
            return None
        # pandas' extension dtypes, such as categories and nullable integers, are not NumPy dtypes.
        if not is_array and not all(isinstance(dtype, np.dtype) for dtype in X.dtypes.values):
            return None
        matrix = X if is_array else X.to_numpy()
        if matrix.dtype.kind not in "fiu" or (np.abs(matrix) > MAX_EXACT_INTEGER).any():
            return None
        if not is_array and X.columns.tolist() != self._columns:
            return None
        if is_array and hasattr(self, "feature_names_in_"):
            # This is scikit-learn's own warning, which users filter by its text.
            text = f"X does not have valid feature names, but {type(self).__name__} was fitted with feature names"
            warnings.warn(text, UserWarning, stacklevel=callers_stack_level())
        rows: list[list[float]] = matrix.tolist()
        return rows

    def _validate_features(self, X: Any, reset: bool) -> Any:
        """A data frame keeps its columns' types. Anything else becomes a matrix of numbers."""
        if _frames.is_frame(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _to_native_table(self, X: Any, extra_columns: Mapping[str, Any]) -> _native.Table:
        if _frames.is_sparse(X):
            # A sparse matrix's columns are always named f0, f1 and so on. It must be made dense to take other names.
            if self._columns == _frames.default_column_names(X.shape[1]):
                return _frames.to_native_table(X, extra_columns)
            X = X.toarray()
        # scikit-learn matches columns by position, and has already checked any names.
        return _frames.to_native_table(_frames.to_arrow(X).rename_columns(self._columns), extra_columns)


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Boosted trees for two or more classes.

    Like `hothouse.train`, it holds out validation rows to choose the number of rounds, and then refits on every row.

    Args:
        rounds, learning_rate, max_depth, preset, device, random_state: The settings of those names. `None` uses
            Hothouse's default.
        store: As for `hothouse.train`. By default no run is kept.
        progress: Whether to show a progress bar.
        **settings: Any other setting that `hothouse settings` lists, named without its section.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        record_: The run's record, with its `metrics` and `best_round`.
        run_id_: The run's id, if it was stored.
    """

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None, callback: Callback | None = None
    ) -> "Classifier":
        """`eval_set` is a pair `(X, y)` to validate on. `callback` is as for `hothouse.train`."""
        self.classes_, codes = encode_labels(checked_targets(self, y, dtype=None))
        if len(self.classes_) < 2:
            raise InputError("y has only one class. A classifier needs at least two")
        if eval_set is not None:
            valid_X, valid_y = unpack_eval_set(eval_set)
            eval_set = valid_X, self._class_codes(checked_targets(self, valid_y, dtype=None))

        # The model is trained on class codes, so settings that name a label are converted to codes too.
        overrides: dict[str, Any] = {}
        if self._settings.get("objective") is None:
            overrides["objective"] = "logistic" if len(self.classes_) == 2 else "softmax"
        class_weights = self._settings.get("class_weight")
        if isinstance(class_weights, Mapping):
            overrides["class_weight"] = dict(
                zip(self._class_codes(np.array(list(class_weights))), class_weights.values(), strict=True)
            )
        if self._settings.get("positive") is not None:
            # `positive` is the label of the positive class.
            overrides["positive"] = str(self._class_codes(np.array([self._settings["positive"]]))[0])
        self._fit(X, codes, sample_weight, eval_set, callback, overrides)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's probability of each of `classes_`."""
        values = self._predict_values(X)
        # The native model's class names are indices into `classes_`. It may list them in another order, or lack some.
        codes = [int(code) for code in self._model.classes()]
        if codes == list(range(len(self.classes_))):
            return values
        probabilities = np.zeros((len(values), len(self.classes_)))
        probabilities[:, codes] = values
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's most probable class."""
        probabilities = self.predict_proba(X)
        if len(self.classes_) == 2:
            is_second_class = probabilities[:, 1] > probabilities[:, 0]
            return np.asarray(self.classes_[is_second_class.view(np.uint8)])
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])

    def _class_codes(self, labels: NDArray[Any]) -> NDArray[np.intp]:
        """Each label's class code: its index in `classes_`."""
        unknown_labels = labels[~np.isin(labels, self.classes_)]
        if len(unknown_labels):
            raise InputError(
                f"{unknown_labels.tolist()[0]!r} is not one of y's classes, which are {self.classes_.tolist()}"
            )
        return np.searchsorted(self.classes_, labels)


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Boosted trees that predict a number.

    It has the same parameters as `Classifier`. The default `objective` is `squared_error`.
    """

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None, callback: Callback | None = None
    ) -> "Regressor":
        """`eval_set` is a pair `(X, y)` to validate on. `callback` is as for `hothouse.train`."""
        if eval_set is not None:
            valid_X, valid_y = unpack_eval_set(eval_set)
            eval_set = valid_X, checked_targets(self, valid_y, dtype=np.float64)
        overrides = {"objective": self._settings.get("objective") or "squared_error"}
        self._fit(X, checked_targets(self, y, dtype=np.float64), sample_weight, eval_set, callback, overrides)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predict_values(X)[:, 0]


def full_setting_key(name: str) -> str:
    """The dotted key of a setting, such as `model.rounds` for `rounds`. An unknown name is returned unchanged."""
    return _native.full_key(name) or name


def column_names(X: Any) -> list[str]:
    if not _frames.is_frame(X):
        return _frames.default_column_names(X.shape[1])
    return [str(name) for name in (X.columns if _frames.is_pandas(X) or _frames.is_polars(X) else X.column_names)]


def unused_name(name: str, columns: list[str]) -> str:
    """Appends underscores to `name` until no column has it."""
    while name in columns:
        name += "_"
    return name


def unpack_eval_set(eval_set: Any) -> tuple[Any, Any]:
    """Accepts `(X, y)`, and `[(X, y)]` as XGBoost and LightGBM write it."""
    if isinstance(eval_set, list) and len(eval_set) == 1:
        eval_set = eval_set[0]
    if not isinstance(eval_set, tuple) or len(eval_set) != 2:
        raise InputError("eval_set takes one pair of validation rows and their targets: eval_set=(X_valid, y_valid)")
    return eval_set[0], eval_set[1]


def checked_targets(estimator: Estimator, y: Any, dtype: Any) -> NDArray[Any]:
    """Validates `y`, and returns it as a one-dimensional array."""
    if y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    return np.asarray(column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True))


def checked_weights(sample_weight: Any) -> NDArray[np.float64]:
    weights = np.asarray(check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"))
    if weights.ndim != 1:
        raise InputError("sample_weight must have one dimension, with a weight for each row")
    if not weights.any():
        raise InputError("every sample weight is zero. Give some rows a weight above zero")
    return weights


def encode_labels(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the sorted distinct labels, and each row's class code: the index of its label among them."""
    if y.dtype.kind in "biuf" and y.min() >= 0 and y.max() < BINCOUNT_LABEL_LIMIT:
        integers = y.astype(np.int32)
        if y.dtype.kind != "f" or np.array_equal(integers, y):
            is_present = np.bincount(integers) > 0
            # A label's code is the number of smaller labels that are present.
            codes = integers if is_present.all() else (np.cumsum(is_present) - 1)[integers]
            return np.flatnonzero(is_present).astype(y.dtype), codes
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)
