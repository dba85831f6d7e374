//! Assigns each of a table's columns a role: the target, a weight, the split column or a feature.

use rustc_hash::FxHashSet;

use super::excluded_columns::ExcludedColumn;
use crate::config::{CalendarPart, Config, SplitColumnUse};
use crate::data::io::source::{Column, ParseAs};
use crate::data::names::rejoin_at_commas;
use crate::data::{ColumnType, PreprocessingRecipe, ProgressFn, Table, normalise_name};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

/// The name of the column that holds a LibSVM file's `qid` values, or the queries from its `.query` file.
const LIBSVM_QUERY: &str = "query";

pub struct Roles {
    pub target: Column,
    /// Whether the config lists the target in `data.categorical`.
    pub target_is_categorical: bool,
    pub auxiliary: AuxiliaryColumns,
    pub split_column: Option<Column>,
    pub features: Vec<Column>,
    pub warnings: Vec<Warning>,
}

/// The optional weight, exposure, query and offset columns.
pub struct AuxiliaryColumns {
    pub weight: Option<Column>,
    pub exposure: Option<Column>,
    pub query: Option<Column>,
    pub offsets: Vec<Column>,
}

impl AuxiliaryColumns {
    /// `names` has the names of the weight, exposure and query columns, in that order.
    pub fn find(table: &Table, names: [Option<&str>; 3], offset_names: &[String]) -> Result<Self> {
        let find = |name: Option<&str>, role| name.map(|name| table.column(name, role).cloned()).transpose();
        let [weight, exposure, query] = names;
        Ok(Self {
            weight: find(weight, "the weight")?,
            exposure: find(exposure, "the exposure")?,
            query: find(query, "the query")?,
            offsets: offset_names
                .iter()
                .map(|name| table.column(name, "the offset").cloned())
                .collect::<Result<_>>()?,
        })
    }

    pub fn offset_names(&self) -> Vec<String> {
        self.offsets.iter().map(|column| column.name.clone()).collect()
    }

    /// The names of the weight, exposure and query columns, in that order.
    pub fn names(&self) -> [Option<&str>; 3] {
        [&self.weight, &self.exposure, &self.query].map(|column| Some(column.as_ref()?.name.as_str()))
    }
}

impl Roles {
    /// Assigns the roles, and adds the calendar parts (such as the weekday) of the time features to `table` and to
    /// `recipe`.
    pub fn assign(
        table: &mut Table,
        recipe: &mut PreprocessingRecipe,
        config: &Config,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let mut roles = Self::from_config(table, config)?;
        let excluded_columns = roles.remove_excluded_features(table, recipe, config, on_progress)?;
        roles.add_calendar_features(table, recipe, config, on_progress)?;
        if roles.features.is_empty() {
            let (dropped_count, column_count) = (config.data.drop.len(), table.file.columns.len());
            let advice: &str = match (dropped_count, column_count) {
                _ if !excluded_columns.is_empty() => &excluded_columns[0].warning().text,
                (0, 1) => "It needs at least one more. If it has more, set data.separator",
                (0, _) => {
                    "A weight, an exposure, an offset, a query and split.column are not features. Add another column"
                }
                _ => "Take one out of data.drop",
            };
            let (file, target) = (table.name(), quote(&roles.target.name));
            return Err(Error::input(format!("{file} has no column left to learn from beside {target}. {advice}")));
        }
        roles.warnings.extend(roles.shared_source_warnings(recipe, &config.data.keep));
        Ok(roles)
    }

    /// Adds the calendar parts of the time features as new features, and records them in `table` and `recipe`.
    fn add_calendar_features(
        &mut self,
        table: &mut Table,
        recipe: &mut PreprocessingRecipe,
        config: &Config,
        on_progress: ProgressFn,
    ) -> Result<()> {
        // With `SplitColumnUse::Calendar`, the split column's calendar parts are features though the column is not.
        let split_column_for_calendar =
            self.split_column.iter().filter(|_| config.split.use_column == SplitColumnUse::Calendar);
        let time_columns =
            self.features.iter().chain(split_column_for_calendar).filter(|column| column.kind() == ColumnType::Time);
        // A time column with a monotone constraint gets no calendar features, since they could break the constraint.
        let is_monotone = |column: &Column| {
            config.model.monotone.iter().any(|(name, _)| normalise_name(name) == normalise_name(&column.name))
        };
        let time_columns: Vec<_> = time_columns.filter(|column| !is_monotone(column)).cloned().collect();
        let calendar_parts = config.data.calendar.as_deref().unwrap_or(&CalendarPart::DEFAULTS);
        // A constant calendar part is normally omitted. It is kept if only a sample of the file was read, since it may
        // vary in the rest. It is also kept when training continues from a model (`model.init`), which may use it.
        let keeps_constant_parts = config.data.file_sampling.is_some() || config.model.init.is_some();
        for (calendar_feature, column) in
            table.add_calendar_columns(&time_columns, calendar_parts, keeps_constant_parts, on_progress)?
        {
            let is_listed_in = |names: &[String]| {
                names.iter().any(|name| normalise_name(name) == normalise_name(&calendar_feature.name))
            };
            if !is_listed_in(&config.data.drop) {
                let is_categorical = is_listed_in(&config.data.categorical);
                self.features.push(if is_categorical { column.as_category() } else { column });
                recipe.calendar.push(calendar_feature);
            }
        }
        Ok(())
    }

    /// Removes the features that are excluded by default, and returns them.
    fn remove_excluded_features(
        &mut self,
        table: &Table,
        recipe: &PreprocessingRecipe,
        config: &Config,
        on_progress: ProgressFn,
    ) -> Result<Vec<ExcludedColumn>> {
        if config.data.keep_all {
            return Ok(Vec::new());
        }
        let file_features = self.features.iter().filter(|column| column.read_spec.derived_index().is_none());
        // Only a sample of the file is read when the aim is to estimate a run's memory use. Text that never repeats in
        // the sample may repeat in the whole file, so only numeric columns are then tested for being IDs.
        let file_features =
            file_features.filter(|column| config.data.file_sampling.is_none() || column.kind() == ColumnType::Number);
        // If one of these is derived, its values decide whether the columns that it is computed from are excluded.
        let role_columns = [&self.auxiliary.weight, &self.auxiliary.query, &self.split_column].into_iter().flatten();
        let columns_to_read: FxHashSet<_> =
            file_features.chain(role_columns).map(|column| column.name.as_str()).collect();
        let stats = table.column_exclusion_stats(recipe, &|name| columns_to_read.contains(name), on_progress)?;
        let excluded_columns = stats.excluded_columns(config);

        let is_excluded =
            |feature: &mut Column| excluded_columns.iter().any(|excluded| excluded.column == feature.name);
        for column in self.features.extract_if(.., is_excluded) {
            // Drop the parsing warnings of an index column, since it is not used.
            if stats.is_index(&column.name) {
                let column_warnings = column.value_warnings();
                self.warnings.retain(|warning| !column_warnings.contains(warning));
            }
        }
        self.warnings.extend(excluded_columns.iter().map(ExcludedColumn::warning));
        Ok(excluded_columns)
    }

    fn from_config(table: &Table, config: &Config) -> Result<Self> {
        let data = &config.data;
        let Some(target) = &data.target else {
            return Err(Error::input(
                "no target is set. Name the column to predict with --target or data.target, or a log's columns with --user and --item",
            ));
        };
        let target = table.column(target, "the target")?;
        // Returns each name as the table spells it. `setting` says where the names came from, for error messages.
        let resolve_names = |names: &[String], setting| -> Result<Vec<&str>> {
            let names = rejoin_at_commas(names, table.file.columns.iter().map(|column| column.name.as_str()));
            let lookups = names.iter().map(|name| (name, table.resolve_column_name(name, setting)));
            // A calendar part, such as `sold_weekday`, is not a column yet, so its name is skipped rather than reported
            // as unknown.
            let lookups = lookups.filter(|(name, lookup)| lookup.is_ok() || !table.is_pending_calendar_part(name));
            lookups.map(|(_, lookup)| lookup).collect()
        };
        let dropped_names = resolve_names(&data.drop, "in data.drop")?;
        let mut categorical_names = resolve_names(&data.categorical, "in data.categorical")?;
        let text_names = resolve_names(data.text.as_deref().unwrap_or_default(), "in data.text")?;
        categorical_names.extend(text_names.into_iter().filter(|name| *name != target.name));
        if let Some(name) = resolve_names(&data.keep, "in data.keep")?.iter().find(|name| dropped_names.contains(name))
        {
            return Err(Error::input(format!(
                "{} is in both data.keep and data.drop. Take it out of one",
                quote(name)
            )));
        }
        if dropped_names.contains(&target.name.as_str()) {
            return Err(Error::input(format!("{} is the target, so take it out of data.drop", quote(&target.name))));
        }

        // Only a sparse file, such as LibSVM, has `make_absent_column`, which supplies the features it omits.
        let is_sparse_format = table.file.make_absent_column.is_some();
        let has_libsvm_queries =
            is_sparse_format && table.file.columns.iter().any(|file_column| file_column.name == LIBSVM_QUERY);
        let implied_query = (has_libsvm_queries && !dropped_names.contains(&LIBSVM_QUERY)).then_some(LIBSVM_QUERY);
        let query = data.query.as_deref().or(implied_query);
        let offset_names =
            Vec::from_iter(resolve_names(&data.offset, "in data.offset")?.into_iter().map(str::to_owned));
        let auxiliary =
            AuxiliaryColumns::find(table, [data.weight.as_deref(), data.exposure.as_deref(), query], &offset_names)?;
        let split_column = config.split_column().map(|name| table.column(name, "split.column")).transpose()?;

        let [weight, exposure, query] = auxiliary.names();
        let split_name = split_column.map(|column| column.name.as_str());
        let column_name_by_setting =
            [("data.weight", weight), ("data.exposure", exposure), ("data.query", query), ("split.column", split_name)];
        let column_name_by_setting = Vec::from_iter(
            column_name_by_setting
                .into_iter()
                .chain(offset_names.iter().map(|name| ("data.offset", Some(name.as_str())))),
        );
        if let Some((setting, _)) = column_name_by_setting.iter().find(|(_, name)| *name == Some(&target.name)) {
            let name = quote(&target.name);
            return Err(Error::input(format!("{name} is both the target and {setting}. Give each its own column")));
        }
        let is_split_column_a_feature = config.split.use_column == SplitColumnUse::Yes;
        let non_features =
            [Some(target.name.as_str()), weight, exposure, query, split_name.filter(|_| !is_split_column_a_feature)];
        let non_features = non_features.into_iter().flatten().chain(offset_names.iter().map(String::as_str));
        let non_features: FxHashSet<_> = non_features.chain(dropped_names.iter().copied()).collect();

        let is_categorical = |column: &Column| categorical_names.contains(&column.name.as_str());
        let features: Vec<Column> = (table.file.columns.iter())
            .filter(|column| !non_features.contains(column.name.as_str()))
            .map(|column| if is_categorical(column) { column.as_category() } else { column.clone() })
            .collect();
        // The dropped columns get no warnings.
        let mut warnings = table.warnings(&dropped_names);
        warnings.extend(features.iter().flat_map(|column| column.value_warnings()));

        let target_is_categorical = is_categorical(target);
        // A categorical target is read as text only if parsing would lose information, as when 007 becomes 7. Otherwise
        // it keeps its type, so that 1 and 1.0 are one class.
        let reads_as_text = target_is_categorical
            && !target.parses_losslessly
            && !matches!(target.read_spec.parse_as, ParseAs::Boolean);
        let target = if reads_as_text { target.as_category() } else { target.clone() };
        Ok(Self { target, target_is_categorical, auxiliary, split_column: split_column.cloned(), features, warnings })
    }

    /// Warns of each feature that may leak the target through `data.derive`: one of the two is computed from the other,
    /// or both are computed from the same column. Features in `keep_names` get no warning.
    fn shared_source_warnings(&self, recipe: &PreprocessingRecipe, keep_names: &[String]) -> Vec<Warning> {
        let (target, target_and_sources) =
            (quote(&self.target.name), recipe.names_and_their_sources(&[&self.target.name]));
        let warn = |feature: &Column| {
            let (name, feature_and_sources) = (feature.name.as_str(), recipe.names_and_their_sources(&[&feature.name]));
            let relation = match *target_and_sources.iter().find(|name| feature_and_sources.contains(name))? {
                shared_source if shared_source == self.target.name => {
                    format!("{} is derived from the target {target}", quote(name))
                }
                shared_source if shared_source == name => {
                    format!("the target {target} is derived from {}", quote(name))
                }
                shared_source => {
                    format!("{} and the target {target} are both derived from {}", quote(name), quote(shared_source))
                }
            };
            Some(format!(
                "{relation}, and that feature is being used. If it gives the target away, add it to data.drop"
            ))
        };
        if recipe.derive.is_empty() {
            return Vec::new();
        }
        let is_kept =
            |feature: &Column| keep_names.iter().any(|name| normalise_name(name) == normalise_name(&feature.name));
        Warning::from_texts(
            WarningKind::TargetLeak,
            self.features.iter().filter(|feature| !is_kept(feature)).filter_map(warn),
        )
    }
}
