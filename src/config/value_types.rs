//! The value types of settings. Each value type reads and writes its TOML form, and describes its valid values.

use std::ops::{Bound, RangeBounds};
use std::path::PathBuf;

use toml_edit::Value;

use crate::support::units;

/// Reads, writes and describes the values of one type of setting.
pub trait ValueType: Sync {
    type Parsed: Clone + PartialEq;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue>;

    /// `None` when there is nothing to write.
    fn write(&self, parsed: &Self::Parsed) -> Option<Value>;

    /// The valid values, in words that complete "must be …".
    fn valid_values_text(&self) -> String;

    /// Every valid value, if the type is a fixed set of words. Otherwise it is empty.
    fn choices(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Converts text that was typed in `--set` or in the workbench's form to a TOML value, which `read` then checks.
    fn text_to_toml(&self, text: &str) -> Value {
        text.parse().unwrap_or_else(|_| text.into())
    }
}

pub enum InvalidValue {
    /// The value has the wrong type, or is not among the valid values.
    NotAllowed,
    /// The reason, as a clause that follows the setting's key in the error message.
    Because(String),
}

impl InvalidValue {
    /// The error message, worded to follow the setting's key.
    pub fn explain(&self, valid_values: &str, value: &Value) -> String {
        match self {
            Self::NotAllowed => format!("must be {valid_values}, not {}", toml_text(value)),
            Self::Because(why) => why.clone(),
        }
    }
}

/// The value as TOML text, without surrounding spaces or comments.
pub fn toml_text(value: &Value) -> String {
    value.clone().decorated("", "").to_string()
}

/// The value as a number. Also accepts strings that parse as numbers, such as `"0.1"` and `".5"`.
fn number(value: &Value) -> Option<f64> {
    let from_string = || value.as_str()?.trim().parse().ok();
    value.as_float().or(value.as_integer().map(|integer| integer as f64)).or_else(from_string)
}

/// Any single value as text, since a column or a class may well be called `2024` or `true`.
pub fn scalar_text(value: &Value) -> Result<String, InvalidValue> {
    match value {
        Value::String(text) => Ok(text.value().clone()),
        Value::Array(_) | Value::InlineTable(_) => Err(InvalidValue::NotAllowed),
        other => Ok(toml_text(other)),
    }
}

pub struct Integer<T> {
    min_value: T,
    max_value: T,
    allows_zero: bool,
}

impl<T> Integer<T> {
    pub const fn between(min_value: T, max_value: T) -> Self {
        Self { min_value, max_value, allows_zero: false }
    }

    /// Like `between`, but 0 is also valid.
    pub const fn zero_or(min_value: T, max_value: T) -> Self {
        Self { min_value, max_value, allows_zero: true }
    }
}

impl<T: Copy + Sync + PartialOrd + TryFrom<i64> + TryInto<i64>> ValueType for Integer<T> {
    type Parsed = T;

    fn read(&self, value: &Value) -> Result<T, InvalidValue> {
        // Below 9e15, just under 2^53, an `f64` holds every integer exactly.
        let integral_float =
            || number(value).filter(|real| real.fract() == 0.0 && real.abs() < 9e15).map(|real| real as i64);
        let integer = value.as_integer().or_else(integral_float).ok_or(InvalidValue::NotAllowed)?;
        let is_allowed =
            |parsed: &T| (self.min_value..=self.max_value).contains(parsed) || (self.allows_zero && integer == 0);
        T::try_from(integer).ok().filter(is_allowed).ok_or(InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &T) -> Option<Value> {
        (*parsed).try_into().ok().map(Value::from)
    }

    fn valid_values_text(&self) -> String {
        let [min_value, max_value] = [self.min_value, self.max_value].map(|limit| match limit.try_into() {
            Ok(limit) if limit < i64::MAX => units::count(limit as u64),
            // This is `i64::MAX`, the largest integer that TOML can hold.
            _ => "2^63 - 1".to_owned(),
        });
        format!("{}a whole number from {min_value} to {max_value}", if self.allows_zero { "0, or " } else { "" })
    }
}

/// A number between a lower and an upper bound.
pub struct Real(pub Bound<f64>, pub Bound<f64>);

impl ValueType for Real {
    type Parsed = f64;

    fn read(&self, value: &Value) -> Result<f64, InvalidValue> {
        let &Self(low, high) = self;
        // Adding zero turns -0 into 0.
        number(value).filter(|real| (low, high).contains(real)).map(|real| real + 0.0).ok_or(InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &f64) -> Option<Value> {
        Some((*parsed).into())
    }

    fn valid_values_text(&self) -> String {
        let bound_text = |bound, words_if_included, words_if_excluded| match bound {
            Bound::Included(limit) => Some(format!("{words_if_included} {}", units::count(limit as u64))),
            Bound::Excluded(limit) => Some(format!("{words_if_excluded} {}", units::count(limit as u64))),
            Bound::<f64>::Unbounded => None,
        };
        let &Self(low, high) = self;
        let limits = [bound_text(low, "at least", "above"), bound_text(high, "at most", "below")];
        format!("a number, {}", limits.into_iter().flatten().collect::<Vec<_>>().join(" and "))
    }
}

pub struct Boolean;

impl ValueType for Boolean {
    type Parsed = bool;

    fn read(&self, value: &Value) -> Result<bool, InvalidValue> {
        scalar_text(value)?.trim().to_lowercase().parse().map_err(|_| InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &bool) -> Option<Value> {
        Some((*parsed).into())
    }

    fn valid_values_text(&self) -> String {
        "true or false".to_owned()
    }

    fn choices(&self) -> Vec<&'static str> {
        vec!["false", "true"]
    }
}

/// A count of bytes.
pub struct ByteSize;

impl ValueType for ByteSize {
    type Parsed = u64;

    fn read(&self, value: &Value) -> Result<u64, InvalidValue> {
        let integer = value.as_integer().and_then(|bytes| u64::try_from(bytes).ok());
        let bytes = integer.or_else(|| units::parse_bytes(value.as_str()?));
        bytes.filter(|bytes| *bytes > 0).ok_or(InvalidValue::NotAllowed)
    }

    fn write(&self, bytes: &u64) -> Option<Value> {
        let byte_units = [("GiB", 1 << 30), ("GB", 1_000_000_000), ("MiB", 1 << 20), ("MB", 1_000_000)];
        match byte_units.into_iter().find(|(_, size)| bytes.is_multiple_of(*size)) {
            Some((unit, size)) => Some(format!("{}{unit}", bytes / size).into()),
            None => i64::try_from(*bytes).ok().map(Value::from),
        }
    }

    fn valid_values_text(&self) -> String {
        "a size such as 8GiB or 500MB".to_owned()
    }
}

/// Free text. The fields are its description for error messages, and its maximum number of characters.
pub struct Text(pub &'static str, pub usize);

pub const COLUMN_NAME: Text = Text("a column name", 10_000);

impl ValueType for Text {
    type Parsed = String;

    fn read(&self, value: &Value) -> Result<String, InvalidValue> {
        let &Self(_, max_characters) = self;
        Some(scalar_text(value)?).filter(|text| text.chars().count() <= max_characters).ok_or(InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &String) -> Option<Value> {
        Some(parsed.into())
    }

    fn valid_values_text(&self) -> String {
        let &Self(description, max_characters) = self;
        format!("{description} of up to {} characters", units::count(max_characters as u64))
    }

    /// Only a quoted string is parsed as TOML, so `[kg]` and `1 # of 2` are taken literally.
    fn text_to_toml(&self, text: &str) -> Value {
        text.parse().ok().filter(Value::is_str).unwrap_or_else(|| text.into())
    }
}

pub struct FilePath;

impl ValueType for FilePath {
    type Parsed = PathBuf;

    fn read(&self, value: &Value) -> Result<PathBuf, InvalidValue> {
        Some(scalar_text(value)?).filter(|path| !path.is_empty()).map(PathBuf::from).ok_or(InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &PathBuf) -> Option<Value> {
        Some(parsed.to_string_lossy().as_ref()).filter(|path| !path.is_empty()).map(Value::from)
    }

    fn valid_values_text(&self) -> String {
        "the path of a file".to_owned()
    }
}

/// A value of type `K` that may be unset. An unset value is left out of a saved config.
pub struct Optional<K>(pub K);

impl<K: ValueType> ValueType for Optional<K> {
    type Parsed = Option<K::Parsed>;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        if value.as_str() == Some("") { Ok(None) } else { self.0.read(value).map(Some) }
    }

    fn write(&self, parsed: &Self::Parsed) -> Option<Value> {
        self.0.write(parsed.as_ref()?)
    }

    fn valid_values_text(&self) -> String {
        self.0.valid_values_text()
    }

    fn choices(&self) -> Vec<&'static str> {
        self.0.choices()
    }

    fn text_to_toml(&self, text: &str) -> Value {
        self.0.text_to_toml(text)
    }
}

/// Either a value of type `K`, or `auto`, which is parsed as `None`. With `auto`, the value is worked out from the data
/// or the device.
pub struct AutoOr<K>(pub K);

impl<K: ValueType> ValueType for AutoOr<K> {
    type Parsed = Option<K::Parsed>;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        let is_auto = value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("auto"));
        if is_auto { Ok(None) } else { self.0.read(value).map(Some) }
    }

    fn write(&self, parsed: &Self::Parsed) -> Option<Value> {
        parsed.as_ref().map_or(Some("auto".into()), |parsed| self.0.write(parsed))
    }

    fn valid_values_text(&self) -> String {
        let valid_values = self.0.valid_values_text();
        format!("auto{} {valid_values}", if self.0.choices().is_empty() { " or" } else { "," })
    }

    fn choices(&self) -> Vec<&'static str> {
        let choices = self.0.choices();
        if choices.is_empty() { choices } else { [vec!["auto"], choices].concat() }
    }

    fn text_to_toml(&self, text: &str) -> Value {
        if text.trim_matches(['"', '\'']).eq_ignore_ascii_case("auto") {
            "auto".into()
        } else {
            self.0.text_to_toml(text)
        }
    }
}

/// A list without duplicates. A single value is read as a list of one.
pub struct List<K>(pub K);

impl<K: ValueType> ValueType for List<K> {
    type Parsed = Vec<K::Parsed>;

    fn read(&self, value: &Value) -> Result<Self::Parsed, InvalidValue> {
        let mut list = Vec::new();
        for item in value.as_array().map_or(vec![value], |items| items.iter().collect()) {
            let parsed = self.0.read(item)?;
            if !list.contains(&parsed) {
                list.push(parsed);
            }
        }
        Ok(list)
    }

    fn write(&self, parsed: &Self::Parsed) -> Option<Value> {
        Some(parsed.iter().filter_map(|item| self.0.write(item)).collect())
    }

    fn valid_values_text(&self) -> String {
        format!("a list, each {}", self.0.valid_values_text())
    }

    /// Accepts `a, b`, and also `[a, b]`, which is what remains of `["a", "b"]` after a shell strips the quotes.
    fn text_to_toml(&self, text: &str) -> Value {
        text.parse().ok().filter(|value: &Value| value.is_array() || value.is_str()).unwrap_or_else(|| {
            let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
            items
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(|item| self.0.text_to_toml(item))
                .collect()
        })
    }
}
