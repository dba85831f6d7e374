//! Handles malformed rows according to `data.bad_rows`: either fails on the first one, or skips and counts them.

use crate::config::BadRowPolicy;
use crate::support::error::{Error, Result};
use crate::support::units::counted;

const MAX_LISTED_ROWS: usize = 5;

/// The malformed rows that were skipped in one file.
#[derive(Debug, Clone)]
pub struct BadRowTracker {
    policy: BadRowPolicy,
    file_name: String,
    /// The word that messages put before a row's number: `line` or `row`.
    line_or_row: &'static str,
    pub count: u64,
    /// The numbers of the first `MAX_LISTED_ROWS` bad rows, for the warning.
    first_row_numbers: Vec<String>,
    /// What is wrong with the first bad row, without the advice on fixing it.
    first_reason: String,
}

impl BadRowTracker {
    pub fn new(policy: BadRowPolicy, file_name: &str, line_or_row: &'static str) -> Self {
        Self {
            policy,
            file_name: file_name.to_owned(),
            line_or_row,
            count: 0,
            first_row_numbers: Vec::new(),
            first_reason: String::new(),
        }
    }

    /// Records a bad row. `reason` says what is wrong, and may give the fix in a second sentence.
    pub fn add(&mut self, row_number: u64, reason: &str) -> Result<()> {
        let Self { file_name, line_or_row, .. } = self;
        if self.policy == BadRowPolicy::Error {
            return Err(Error::input(format!(
                "{file_name}, {line_or_row} {row_number}: {reason}. To leave such rows out, \
                 set data.bad_rows = \"skip\""
            )));
        }
        if self.count == 0 {
            reason.split(". ").next().unwrap_or_default().clone_into(&mut self.first_reason);
        }
        self.count += 1;
        if self.first_row_numbers.len() < MAX_LISTED_ROWS {
            self.first_row_numbers.push(row_number.to_string());
        }
        Ok(())
    }

    pub fn warning(&self) -> Option<String> {
        let (plural, verb) = if self.count == 1 { ("", "was") } else { ("s", "were") };
        let more_suffix = if self.count > MAX_LISTED_ROWS as u64 { " and more" } else { "" };
        (self.count > 0).then(|| {
            format!(
                "{} could not be read and {verb} skipped: {}{plural} {}{more_suffix} ({})",
                counted(self.count, "row"),
                self.line_or_row,
                self.first_row_numbers.join(", "),
                self.first_reason,
            )
        })
    }
}
