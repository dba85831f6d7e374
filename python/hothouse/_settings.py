"""Converts Python keyword arguments to a training config, and to the TOML and JSON that the native module reads."""

import datetime
import json
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hothouse import _frames, _native
from hothouse._errors import InputError

# As a setting's value, this restores the default even if a config file has set it.
UNSET = object()


def make_config(
    source: "_native.Table | str", settings: Mapping[str, Any], config_file: "str | os.PathLike[str] | None" = None
) -> _native.Config:
    """Builds a config.

    `source` is a table, or the path of a data file or a config file. `settings` maps the names of settings to values,
    and may have two other keys: `preset`, and `valid`. `valid` is the validation data, as a fraction of the rows, a
    path or a table. With a `config_file`, `source` replaces the data that the file names.
    """
    settings = dict(settings)
    preset = settings.pop("preset", None)
    valid = settings.pop("valid", None)
    valid_table = None
    if isinstance(valid, numbers.Real):
        settings["split.valid"] = valid
    elif _frames.is_path(valid):
        settings["data.valid"] = valid
    elif valid is not None:
        valid_table = valid if isinstance(valid, _native.Table) else _frames.to_native_table(valid)

    config_source: _native.Table | str | os.PathLike[str] = source
    replacement_table = None
    if config_file is not None:
        if not os.fspath(config_file).lower().endswith(".toml"):
            raise InputError(f"config must name a .toml file, not {config_file}")
        config_source = config_file
        if isinstance(source, str):
            settings = {"data.path": source, **settings}
        else:
            replacement_table = source
    return _native.Config(config_source, replacement_table, valid_table, preset, to_toml_assignments(settings))


def to_toml_assignments(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Returns the name and the TOML value of each setting that is not `None`."""
    return [(name, to_toml(name, value)) for name, value in settings.items() if value is not None]


def to_toml(name: str, value: Any) -> str:
    """Formats a value as TOML. `name` is the setting's name, for error messages."""
    if value is UNSET:
        # The native module takes empty text to mean the default.
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, str | os.PathLike):
        return to_toml_string(str(os.fspath(value)))
    if isinstance(value, datetime.date):
        return to_toml_string(value.isoformat())
    if isinstance(value, np.datetime64):
        return to_toml_string(str(value))
    if isinstance(value, datetime.timedelta):
        return to_toml_string(f"{round(value.total_seconds())}s")
    if isinstance(value, Mapping):
        entries = (f"{to_toml_string(to_text(key))} = {to_toml(name, entry)}" for key, entry in value.items())
        return "{ " + ", ".join(entries) + " }"
    if isinstance(value, Iterable):
        return "[" + ", ".join(to_toml(name, item) for item in value) + "]"
    raise InputError(f"{name} cannot be a {type(value).__name__}. Give a number, a string, a list or a dict")


def to_toml_string(text: str) -> str:
    """A TOML string. JSON's escapes are valid there, but TOML also forbids a bare DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def to_options_json(options: Mapping[str, Any]) -> str:
    """Formats an operation's options as JSON, leaving out those that are `None`."""
    given_options = {name: value for name, value in options.items() if value is not None}
    return json.dumps(
        given_options, default=lambda value: value.item() if isinstance(value, np.generic) else str(value)
    )


def to_text(value: Any) -> str:
    """An id, a class or a column's name, as the text that Hothouse uses for it: `true` for True, `3` for 3.0."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def to_texts(values: Any) -> list[str]:
    """Applies `to_text` to one value or to several. `None` gives an empty list."""
    if values is None:
        return []
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    return [to_text(value) for value in values]
