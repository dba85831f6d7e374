//! The Data screen's menus and descriptions for a column: its role, its type, the learning task that it implies as a
//! target, and how its bins are stored.

use crate::data::{ColumnType, Field, requested_objective};
use crate::engine::progress::BinStorage;
use crate::engine::trees::binning::is_sparse;
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::workbench::screens::setup::roles::Role;
use crate::workbench::shell::app::{Effect, MenuChoice, State};

const TREE_ROLES: [(Role, &str); 9] = [
    (Role::Target, "The column that the trees predict"),
    (Role::Feature, "An input to the trees"),
    (Role::Dropped, "Not used as a feature"),
    (Role::Weight, "Row weight, in training and in the scores"),
    (Role::Exposure, "Time at risk, for models of counts and claims"),
    (Role::Query, "Query group ID, for learning to rank"),
    (Role::TimeSplit, "Hold out the most recent rows, by this column"),
    (Role::GroupSplit, "Hold out random groups, defined by this column"),
    (Role::Offset, "Base margin, which the trees add to"),
];
const INTERACTION_ROLES: [(Role, &str); 5] = [
    (Role::User, "Recommender: user ID"),
    (Role::Item, "Recommender: item ID"),
    (Role::Value, "Recommender: quantity or rating"),
    (Role::Time, "Recommender: timestamp, for a split by time"),
    (Role::ItemName, "Recommender: item display name"),
];

impl State {
    /// The learning task, such as `regression`, if this column were the target. `None` until the column is profiled.
    pub fn task_text_for_target(&self, column_index: usize) -> Option<String> {
        let (column, config) = (self.table.column_profile(column_index)?, &self.setup.config);
        let is_category = column.kind == ColumnType::Category || config.data.categorical.contains(&column.name);
        let ignored_warnings = &mut Vec::new();
        let objective = requested_objective(config, ignored_warnings).unwrap_or(config.model.objective);
        Some(match (objective, column.distinct) {
            (Some(objective), _) => objective.name().to_owned(),
            (None, 0 | 1) => "constant column".to_owned(),
            (None, _) if column.kind == ColumnType::Time => "dates: not a valid target".to_owned(),
            (None, distinct_count) if is_category || distinct_count == 2 => {
                format!("{} classes", units::count(distinct_count))
            }
            (None, _) => "regression".to_owned(),
        })
    }

    /// How a feature's bins are stored. The flag is true if a run reported the storage, and false for an estimate.
    pub fn bin_storage(&self, column_index: usize) -> Option<(BinStorage, bool)> {
        let (field, config) = (self.table.fields().get(column_index)?, &self.setup.config);
        let role = Some(self.table.role_lookup(config)(field))
            .filter(|role| matches!(role, Role::Feature | Role::Categorical))?;
        // Just before its first round, a run reports how it stores each group of columns.
        let monitored_run = self.live.as_ref().map(|live| &live.latest_run);
        let run_on_this_table = monitored_run.filter(|run| config.data.path == std::path::Path::new(&run.record.data));
        let reported_group = run_on_this_table
            .and_then(|run| run.ready_report.as_ref())
            .and_then(|report| report.column_groups.iter().find(|group| group.names.contains(&field.name)));
        if let Some(group) = reported_group {
            return Some((group.storage, /* is_reported */ true));
        }
        let (column, row_count) = (self.table.column_profile(column_index)?, self.table.row_count() as u64);
        let is_numeric = role == Role::Feature && matches!(field.kind, ColumnType::Number | ColumnType::Boolean);
        let distinct_with_missing = column.distinct + u64::from(column.missing > 0);
        let storage = match distinct_with_missing {
            0 | 1 => BinStorage::SkippedConstant,
            _ if is_numeric
                && is_sparse(self.table.distribution(column_index)?.zero_count, row_count)
                && self.table.expects_sparse_storage =>
            {
                BinStorage::Sparse
            }
            _ => BinStorage::Dense,
        };
        Some((storage, /* is_reported */ false))
    }

    pub(super) fn open_role_menu(&mut self) {
        let Some(field) = self.table.field_at_cursor().cloned() else { return };
        let current_role = self.table.role_lookup(&self.setup.config)(&field);
        let current_role = if current_role == Role::Categorical { Role::Feature } else { current_role };
        let choice = |&(role, detail): &(Role, &str)| {
            let field = field.clone();
            let assign_role = move |state: &mut Self| state.choose_role(role, current_role, &field).map(|()| None);
            MenuChoice::new(role.name(), detail, assign_role).ticked(role == current_role)
        };
        let choices = TREE_ROLES.iter().chain(&INTERACTION_ROLES).map(choice).collect();
        self.open_menu(&format!("The role of {}", field.name), choices);
    }

    fn choose_role(&mut self, role: Role, current_role: Role, field: &Field) -> Result<()> {
        // The config does not list a column that was dropped automatically, so there is nothing to toggle when it is
        // made a feature. It is added to `data.keep` below instead.
        let is_undoing_auto_drop = role == Role::Feature && current_role == Role::AutoDropped;
        if role != current_role && !is_undoing_auto_drop {
            self.setup.toggle_role(role, field)?;
        }
        let config = &mut self.setup.config;
        // Set `split.method` even if the role is unchanged, since a config may name a numeric split column but no
        // method.
        config.split.method = role.split_method().or(config.split.method);
        if role == Role::Feature && self.table.role_lookup(config)(field) == Role::AutoDropped {
            config.data.keep.push(field.name.clone());
        }
        Ok(())
    }

    pub(super) fn open_type_menu(&mut self) {
        let Some(field) = self.table.field_at_cursor().cloned() else { return };
        let data = &self.setup.config.data;
        // This is the type that the config gives the column, or `None` if its type is left to be detected.
        let configured_type =
            match (data.categorical.contains(&field.name), data.read_settings.numeric.contains(&field.name)) {
                (true, _) => Some(ColumnType::Category),
                (_, true) => Some(ColumnType::Number),
                _ => None,
            };
        let choice = |(kind, detail): (Option<ColumnType>, &str)| {
            let field = field.clone();
            let label = kind.map_or("as detected", ColumnType::name);
            MenuChoice::new(label, detail, move |state| state.set_type(&field, kind)).ticked(kind == configured_type)
        };
        let choices = [
            (None, "Inferred from its values. Parsing options are in Setup"),
            (Some(ColumnType::Number), "Read codes or text as numbers; other cells are missing"),
            (Some(ColumnType::Category), "Treat each value as an unordered category"),
        ];
        let choices = choices.map(choice).into();
        self.open_menu(&format!("The type of {}", field.name), choices);
    }

    /// Sets the column's type in the config. With a `kind` of `None`, the type is detected from the values.
    fn set_type(&mut self, field: &Field, kind: Option<ColumnType>) -> Result<Option<Effect>> {
        let (config, name) = (&mut self.setup.config, &field.name);
        let (data, uses_interactions) = (&mut config.data, config.model.kind.uses_interactions());
        match kind {
            Some(ColumnType::Category) if uses_interactions => {
                return Err(Error::input("A recommender already treats users and items as ids"));
            }
            Some(ColumnType::Number) if data.derive.iter().any(|derived| derived.name == *name) => {
                return Err(Error::input("A derived column has its expression's type. Press = to add a CAST"));
            }
            _ => {}
        }
        [&mut data.categorical, &mut data.read_settings.numeric]
            .into_iter()
            .for_each(|list| list.retain(|listed_name| listed_name != name));
        match kind {
            Some(ColumnType::Category) if field.kind != ColumnType::Category => data.categorical.push(name.clone()),
            Some(ColumnType::Number) => data.read_settings.numeric.push(name.clone()),
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn prompt_for_row(&mut self) {
        let row_count = self.table.row_count();
        self.open_prompt(
            "Go to row",
            &format!("From 1 to {}.", units::count(row_count as u64)),
            "",
            move |state, typed| {
                let row_number =
                    typed.replace(',', "").parse::<usize>().ok().filter(|number| (1..=row_count).contains(number));
                state.table.row_cursor = Some(row_number.ok_or_else(|| Error::input("There is no such row"))? - 1);
                Ok(None)
            },
        );
    }
}
