//! The roles that the columns of an interaction log can have.

use strum::VariantArray;

use super::DataConfig;
use super::keywords::Keywords;

#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum LogRole {
    User,
    Item,
    /// The strength of an interaction, such as a quantity or a rating.
    Value,
    Time,
    /// The item's display name. It is not a training target.
    Label,
}

/// The optional roles, which are the ones that `data.guess` can list.
pub const OPTIONAL_ROLES: Keywords<LogRole> =
    Keywords::of(&[(LogRole::Value, &["value"]), (LogRole::Time, &["time"]), (LogRole::Label, &["label"])]);

impl LogRole {
    /// The key of the setting that names this role's column.
    pub fn key(self) -> &'static str {
        match self {
            Self::User => "data.user",
            Self::Item => "data.item",
            Self::Value => "data.value",
            Self::Time => "data.time",
            Self::Label => "data.label",
        }
    }
}

impl DataConfig {
    pub fn column_of(&self, role: LogRole) -> Option<&str> {
        match role {
            LogRole::User => self.user.as_deref(),
            LogRole::Item => self.item.as_deref(),
            LogRole::Value => self.value.as_deref(),
            LogRole::Time => self.time.as_deref(),
            LogRole::Label => self.label.as_deref(),
        }
    }

    pub fn set_column(&mut self, role: LogRole, column: Option<&str>) {
        let setting = match role {
            LogRole::User => &mut self.user,
            LogRole::Item => &mut self.item,
            LogRole::Value => &mut self.value,
            LogRole::Time => &mut self.time,
            LogRole::Label => &mut self.label,
        };
        *setting = column.map(str::to_owned);
    }
}
