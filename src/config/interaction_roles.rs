//! The roles that the columns of an interaction log (a table of user-item events) can have.

use strum::VariantArray;

use super::DataConfig;
use super::keywords::Keywords;

#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum InteractionRole {
    User,
    Item,
    /// The strength of an interaction, such as a quantity or a rating.
    Value,
    Time,
    /// The item's display name. Its setting is `data.label`, but it is not a training target.
    ItemName,
}

/// The optional roles. The setting `data.guess` lists which of them to guess from the column names.
pub const OPTIONAL_ROLES: Keywords<InteractionRole> = Keywords::of(&[
    (InteractionRole::Value, &["value"]),
    (InteractionRole::Time, &["time"]),
    (InteractionRole::ItemName, &["label"]),
]);

impl InteractionRole {
    /// The key of the setting that names this role's column.
    pub fn setting_key(self) -> &'static str {
        match self {
            Self::User => "data.user",
            Self::Item => "data.item",
            Self::Value => "data.value",
            Self::Time => "data.time",
            Self::ItemName => "data.label",
        }
    }
}

impl DataConfig {
    pub fn column_of(&self, role: InteractionRole) -> Option<&str> {
        match role {
            InteractionRole::User => self.user.as_deref(),
            InteractionRole::Item => self.item.as_deref(),
            InteractionRole::Value => self.value.as_deref(),
            InteractionRole::Time => self.time.as_deref(),
            InteractionRole::ItemName => self.label.as_deref(),
        }
    }

    pub fn set_column(&mut self, role: InteractionRole, column: Option<&str>) {
        let field = match role {
            InteractionRole::User => &mut self.user,
            InteractionRole::Item => &mut self.item,
            InteractionRole::Value => &mut self.value,
            InteractionRole::Time => &mut self.time,
            InteractionRole::ItemName => &mut self.label,
        };
        *field = column.map(str::to_owned);
    }
}
