//! The role of each column in the next run: a table's target and features, or an interaction log's user and item.

use strum::IntoStaticStr;

use super::state::Setup;
use crate::config::{Config, Feedback, SplitMethod};
use crate::data::{ColumnType, Field, guess};
use crate::support::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Feature,
    Categorical,
    Dropped,
    /// Excluded from the features by default, such as a row index.
    #[strum(serialize = "left out")]
    AutoDropped,
    Target,
    Weight,
    Exposure,
    Offset,
    /// The query id, for learning to rank.
    Query,
    /// The column that orders a table's rows in time. The latest rows are held out for validation.
    #[strum(serialize = "time split")]
    TimeSplit,
    /// The column that groups the rows. Randomly chosen groups are held out for validation.
    #[strum(serialize = "group split")]
    GroupSplit,
    User,
    Item,
    /// An interaction's rating or strength, such as a quantity.
    Value,
    /// The time of an interaction.
    Time,
    /// The item's display name, which the setting `data.label` names. It is not trained on.
    #[strum(serialize = "label")]
    ItemName,
    /// A column of an interaction log that has no role.
    #[strum(serialize = "unused")]
    Unassigned,
}

impl Role {
    const INTERACTION_ROLES: [Self; 5] = [Self::User, Self::Item, Self::Value, Self::Time, Self::ItemName];

    pub fn of_column(name: &str, config: &Config) -> Self {
        let assignment = Self::assignments(config).into_iter().find(|(_, column)| *column == name);
        assignment.map_or(
            if config.model.kind.uses_interactions() { Self::Unassigned } else { Self::Feature },
            |(role, _)| role,
        )
    }

    /// Like [`Role::of_column`], but if `split.method` is unset, the column's type decides between a group and a time
    /// split.
    pub fn of_field(field: &Field, config: &Config) -> Self {
        let type_implies_groups = match field.kind {
            ColumnType::Category | ColumnType::Boolean => true,
            // Only in version 1 of the config format did a numeric column imply a group split.
            ColumnType::Number => config.migrated_from == Some(1),
            ColumnType::Time => false,
        };
        let may_be_group_split = config.split.method != Some(SplitMethod::Time) && !config.split.has_time_settings();
        match Self::of_column(&field.name, config) {
            Self::TimeSplit if may_be_group_split && type_implies_groups => Self::GroupSplit,
            role => role,
        }
    }

    /// The split method that this role stands for, if it is one of the two roles of `split.column`.
    pub fn split_method(self) -> Option<SplitMethod> {
        match self {
            Self::TimeSplit => Some(SplitMethod::Time),
            Self::GroupSplit => Some(SplitMethod::Group),
            _ => None,
        }
    }

    fn is_split(self) -> bool {
        self.split_method().is_some()
    }

    /// The columns that the config names for its kind of model, each with its role.
    pub fn assignments(config: &Config) -> Vec<(Self, &String)> {
        let data = &config.data;
        if config.model.kind.uses_interactions() {
            // `data.label` is the column of the items' display names.
            let names = [&data.user, &data.item, &data.value, &data.time, &data.label];
            return Self::INTERACTION_ROLES
                .into_iter()
                .zip(names)
                .filter_map(|(role, name)| Some((role, name.as_ref()?)))
                .collect();
        }
        let split_role =
            if config.split.method == Some(SplitMethod::Group) { Self::GroupSplit } else { Self::TimeSplit };
        let columns_by_role = [
            (Self::Target, data.target.as_slice()),
            (Self::Weight, data.weight.as_slice()),
            (Self::Exposure, data.exposure.as_slice()),
            (Self::Offset, &data.offset),
            (Self::Query, data.query.as_slice()),
            (split_role, config.split_column().map(std::slice::from_ref).unwrap_or_default()),
            (Self::Dropped, &data.drop),
            (Self::Categorical, &data.categorical),
        ];
        columns_by_role.into_iter().flat_map(|(role, names)| names.iter().map(move |name| (role, name))).collect()
    }

    /// The first role that a run needs and no column has.
    pub fn first_missing_required(config: &Config) -> Option<Self> {
        let required_roles: &[_] =
            if config.model.kind.uses_interactions() { &[Self::User, Self::Item] } else { &[Self::Target] };
        let assignments = Self::assignments(config);
        required_roles.iter().copied().find(|role| assignments.iter().all(|(assigned_role, _)| assigned_role != role))
    }

    /// Whether a column has this role when the user has given it none. Such a role may be replaced without asking.
    pub fn is_unchosen(self) -> bool {
        matches!(self, Self::Feature | Self::Unassigned)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Updates the config after a derived (computed) column is renamed from `old` to `new`, so that it keeps its role.
    /// A `new` of `None` means that the column was removed, and clears its role.
    pub fn rename_column(config: &mut Config, old: &str, new: Option<&str>) {
        let single_column_roles = [Self::Target, Self::Weight, Self::Exposure, Self::Query, Self::TimeSplit];
        for role in single_column_roles.into_iter().chain(Self::INTERACTION_ROLES) {
            if let Some(column_setting) =
                role.column_setting(config).filter(|column_setting| column_setting.as_deref() == Some(old))
            {
                *column_setting = new.map(str::to_owned);
            }
        }
        let column_lists =
            [&mut config.data.drop, &mut config.data.keep, &mut config.data.categorical, &mut config.data.offset];
        let text_columns = &mut config.data.text;
        for list in column_lists.into_iter().chain(text_columns) {
            *list =
                list.iter().filter_map(|name| if name == old { new } else { Some(name) }).map(str::to_owned).collect();
        }
    }

    /// The setting that names this role's column. `None` unless the role belongs to a single column.
    fn column_setting(self, config: &mut Config) -> Option<&mut Option<String>> {
        let data = &mut config.data;
        match self {
            Self::Target => Some(&mut data.target),
            Self::Weight => Some(&mut data.weight),
            Self::Exposure => Some(&mut data.exposure),
            Self::Query => Some(&mut data.query),
            Self::TimeSplit | Self::GroupSplit => Some(&mut config.split.column),
            Self::User => Some(&mut data.user),
            Self::Item => Some(&mut data.item),
            Self::Value => Some(&mut data.value),
            Self::Time => Some(&mut data.time),
            Self::ItemName => Some(&mut data.label),
            _ => None,
        }
    }

    fn remove_from_column(self, name: &str, config: &mut Config) {
        match self.column_setting(config) {
            Some(column_setting) => *column_setting = None,
            None if self == Self::Unassigned => {}
            None => [&mut config.data.drop, &mut config.data.categorical, &mut config.data.offset]
                .into_iter()
                .for_each(|list| list.retain(|listed_name| listed_name != name)),
        }
    }

    fn give_to_column(self, name: &str, config: &mut Config) {
        match self {
            Self::Categorical => config.data.categorical.push(name.to_owned()),
            Self::Offset => config.data.offset.push(name.to_owned()),
            Self::Dropped => {
                // `data.keep` lists the columns that are used although they would be left out by default.
                config.data.keep.retain(|kept_name| kept_name != name);
                config.data.drop.push(name.to_owned());
            }
            Self::TimeSplit | Self::GroupSplit => {
                config.split.column = Some(name.to_owned());
                config.split.method = self.split_method();
            }
            _ => {
                if let Some(column_setting) = self.column_setting(config) {
                    *column_setting = Some(name.to_owned());
                }
            }
        }
    }

    fn check_column_type(self, field: &Field) -> Result<()> {
        let reason = match (self, field.kind) {
            (Self::Categorical, ColumnType::Category) => "holds text, so it is a category already",
            (Self::Value | Self::Weight | Self::Exposure | Self::Offset, ColumnType::Category | ColumnType::Time) => {
                &format!("does not hold numbers, so it cannot be the {}", self.name())
            }
            (Self::Time, ColumnType::Category | ColumnType::Boolean) => {
                "holds neither dates nor numbers, so it cannot be the time"
            }
            (Self::TimeSplit, ColumnType::Category | ColumnType::Boolean) => {
                "holds neither dates nor numbers, so the rows cannot be split by its time"
            }
            _ => return Ok(()),
        };
        Err(Error::input(format!("{} {reason}", field.name)))
    }
}

impl Setup {
    /// Gives the column this role, or removes the role if the column already has it. Choosing an interaction log's role
    /// (such as user or item) switches the model to a recommender, and choosing any other role switches it to trees.
    pub fn toggle_role(&mut self, role: Role, field: &Field) -> Result<()> {
        let name = &field.name;
        let is_removal = Role::of_field(field, &self.config) == role;
        if !is_removal {
            role.check_column_type(field)?;
        }
        self.set_uses_interactions(Role::INTERACTION_ROLES.contains(&role));
        let previous_role = Role::of_field(field, &self.config);
        // Trees and recommenders keep separate roles, so after a switch the column may already have the requested role.
        if previous_role == role && !is_removal {
            return Ok(());
        }
        let config = &mut self.config;
        let replaces_target = role == Role::Target && config.data.target.is_some();
        if previous_role == Role::Target || replaces_target {
            clear_target(config);
        }
        let replaces_split_column = role.is_split() && config.split.column.is_some();
        if previous_role.is_split() || replaces_split_column {
            clear_split_column(config);
            config.split.method = None;
        }
        previous_role.remove_from_column(name, config);
        if !is_removal {
            role.give_to_column(name, config);
        }
        [previous_role, role].into_iter().for_each(|role| self.clear_conflicting_settings(role));
        Ok(())
    }

    /// Guesses an interaction log's user, item and other columns as training would, so that the user can see and change
    /// them.
    pub fn guess_roles(&mut self, fields: &[Field]) {
        if self.config.model.kind.uses_interactions() && !fields.is_empty() {
            let had_no_value_column = self.config.data.value.is_none();
            guess::fill_interaction_roles(&mut self.config, fields);
            if had_no_value_column {
                self.guessed_value_column.clone_from(&self.config.data.value);
            }
        }
    }

    /// Clears `data.value` (the column of ratings or quantities) if it was guessed, and proved unusable once the whole
    /// file was read. The user can still choose that column by hand.
    pub fn withdraw_guessed_value_column(&mut self, unusable_column: &str) {
        if self.guessed_value_column.take().as_deref() == Some(unusable_column) && !self.config.predicts_ratings() {
            self.config.data.value.take_if(|name| name.as_str() == unusable_column);
        }
    }

    /// Call this after `role` has been given to a column or removed from one. It clears the settings that would now be
    /// rejected, or that would make the role have no effect. Such settings come from the user or from a cloned run.
    fn clear_conflicting_settings(&mut self, role: Role) {
        let config = &mut self.config;
        let (split, objective) = (&mut config.split, config.model.objective);
        match role {
            Role::Time if config.data.time.is_some() => {
                _ = split.method.take_if(|method| *method == SplitMethod::Random)
            }
            Role::Time => {
                split.method.take_if(|method| method.needs_times());
                split.valid_from = None;
            }
            Role::Query => {
                if split.column.is_none() {
                    split.method = None;
                }
                // Ranking objectives need a query column, and the other objectives must not have one.
                if objective.is_some_and(|objective| objective.is_ranking() != config.data.query.is_some()) {
                    clear_objective(config);
                }
            }
            Role::Exposure
                if config.data.exposure.is_some() && objective.is_some_and(|objective| !objective.has_log_link()) =>
            {
                clear_objective(config);
            }
            Role::Value if config.data.value.is_none() && config.predicts_ratings() => {
                self.set_kind(self.config.model.kind, Feedback::Implicit);
            }
            _ => {}
        }
    }
}

/// Clears `split.column`, and the time cut-offs and gap that depend on it.
pub(super) fn clear_split_column(config: &mut Config) {
    let split = &mut config.split;
    split.column = None;
    split.valid_from = None;
    split.test_from = None;
    split.gap = None;
}

fn clear_objective(config: &mut Config) {
    config.model.objective = None;
    config.eval.metrics = Vec::new();
}

/// Clears the target and the settings that depend on it, which may not suit the next target.
pub(super) fn clear_target(config: &mut Config) {
    config.data.target = None;
    // `data.positive` is the positive class of a binary target.
    config.data.positive = None;
    config.model.class_weight = None;
    clear_objective(config);
    // Reset the split method too, unless it splits by a column or the user has chosen to hold out no rows.
    let holds_out_no_rows = config.split.method == Some(SplitMethod::None);
    if config.split.column.is_none() && !holds_out_no_rows {
        config.split.method = None;
    }
}
