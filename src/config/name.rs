//! Validation of run names, wherever they are set.

use toml_edit::Value;

use super::value_types::{InvalidValue, Text, ValueType};

pub const MAX_NAME_LENGTH: usize = 200;
/// The value type that parses a name and limits its length. Error messages describe it as "text".
const NAME_TEXT: Text = Text("text", MAX_NAME_LENGTH);

/// Refuses a name that commands would mistake for an id or a keyword. The error completes a sentence that starts with
/// "a name", such as "cannot be empty".
pub fn check_name(name: &str) -> Result<(), String> {
    let name = name.trim();
    // A run's id is a number. A sweep's id is `s` followed by at least three digits.
    let is_sweep_number = |number: &str| number.len() >= 3 && number.bytes().all(|byte| byte.is_ascii_digit());
    // In commands, `last` means the latest run, and `SWEEP/best` means a sweep's best trial.
    let is_run_keyword = name == "last" || name.ends_with("/best");
    if name.is_empty() {
        Err("cannot be empty".to_owned())
    } else if is_run_keyword {
        Err(format!("cannot be \"{name}\", which commands already use to refer to a run. Choose another"))
    } else if name.parse::<u64>().is_ok() || name.strip_prefix('s').is_some_and(is_sweep_number) {
        Err(format!("cannot be \"{name}\", which commands would read as an id. Include a word in it"))
    } else {
        Ok(())
    }
}

/// The value type of the setting `name`.
pub(super) struct RunName;

impl ValueType for RunName {
    type Parsed = String;

    fn read(&self, value: &Value) -> Result<String, InvalidValue> {
        NAME_TEXT.read(value).and_then(|name| check_name(&name).map(|()| name).map_err(InvalidValue::Because))
    }

    fn write(&self, parsed: &String) -> Option<Value> {
        NAME_TEXT.write(parsed)
    }

    fn valid_values_text(&self) -> String {
        NAME_TEXT.valid_values_text()
    }

    fn text_to_toml(&self, text: &str) -> Value {
        NAME_TEXT.text_to_toml(text)
    }
}
