//! Chooses the columns that are not features by default: row indexes, IDs, and some sources of derived columns.
//!
//! A derived column is computed by an SQL expression in `data.derive`, and its *sources* are the columns that it is
//! computed from. The sources may be excluded if the derived column is the target, weight, exposure, query or split
//! column.
//!
//! The statistics that need a pass over the data are gathered once, in [`ColumnExclusionStats`]. The decision then depends
//! on the config alone, so training and the workbench can use the same code for it.

use rustc_hash::FxHashSet;

use super::identifiers::IdentifierKind;
use crate::config::{Config, SplitColumnUse};
use crate::data::io::source::Column;
use crate::data::{ColumnType, DataStep, Field, PreprocessingRecipe, ProgressFn, Table, normalise_name};
use crate::support::error::Result;
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

/// How much the ratio of two proportional columns may vary through rounding.
const RATIO_TOLERANCE: f64 = 1e-5;

/// What a pass over the data found about its columns, from which the excluded columns are chosen.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ColumnExclusionStats {
    fields: Vec<Field>,
    /// The columns that look like a row index or an ID, by name.
    identifiers: Vec<(String, IdentifierKind)>,
    derived: Vec<DerivedColumn>,
}

#[derive(Debug, Clone, PartialEq)]
struct DerivedColumn {
    name: String,
    /// Every column that it is made from, directly or through other derived columns.
    sources: Vec<String>,
    /// Whether this column is one column of the file, multiplied by a constant.
    is_rescaled: bool,
    /// Whether this column maps one-to-one to one column of the file.
    is_one_to_one: bool,
}

/// A column that is not used as a feature unless `data.keep` lists it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExcludedColumn {
    pub column: String,
    /// The text that follows the column's name in a message, such as `is a row index`.
    pub reason: String,
}

impl ExcludedColumn {
    pub fn warning(&self) -> Warning {
        let (column, reason) = (quote(&self.column), &self.reason);
        Warning::new(
            WarningKind::UnusedColumn,
            format!("{column} {reason}, so it is not used as a feature. To use it, add it to data.keep"),
        )
    }
}

impl Table {
    /// Gathers the column statistics, reading only the columns for which `should_read` is true.
    pub fn column_exclusion_stats(
        &self,
        recipe: &PreprocessingRecipe,
        should_read: &dyn Fn(&str) -> bool,
        on_progress: ProgressFn,
    ) -> Result<ColumnExclusionStats> {
        let file_columns = self
            .file
            .columns
            .iter()
            .filter(|column| column.read_spec.derived_index().is_none() && should_read(&column.name));
        // A column of dates such as 01/02/24 is read as text until `data.date_order` says which number is the month. It
        // could then pass for an ID. It must stay a feature, so that training asks the user for that setting.
        let needs_date_order = |column: &Column| {
            // `recipe.inputs` lists the columns that the expressions in `data.derive` and `data.filter` read.
            let is_read_by_expression = recipe.inputs.iter().any(|input| input.name == column.name);
            !is_read_by_expression && column.undecided_date_order_message().is_some()
        };
        let file_columns: Vec<&Column> = file_columns.filter(|column| !needs_date_order(column)).collect();
        let identifiers = self.find_identifiers(&file_columns, on_progress)?;
        let mut derived = Vec::new();
        for derivation in &recipe.derive {
            derived.push(self.describe_derived_column(&derivation.name, recipe, should_read, on_progress)?);
        }
        Ok(ColumnExclusionStats { fields: self.fields(), identifiers, derived })
    }

    /// Lists the sources of the derived column `name`. If exactly one of them is a column of the file, and
    /// `should_read(name)` is true, this also compares the values of the two columns.
    fn describe_derived_column(
        &self,
        name: &str,
        recipe: &PreprocessingRecipe,
        should_read: &dyn Fn(&str) -> bool,
        on_progress: ProgressFn,
    ) -> Result<DerivedColumn> {
        // The list starts with the derived column itself, which is skipped to leave only its sources.
        let source_names: indexmap::IndexSet<_> = recipe.names_and_their_sources(&[name]).into_iter().skip(1).collect();
        let is_source_in_file = |column: &&Column| {
            column.read_spec.derived_index().is_none() && source_names.contains(column.name.as_str())
        };
        let (mut is_rescaled, mut is_one_to_one) = (false, false);
        if should_read(name)
            && let [source] = self.file.columns.iter().filter(is_source_in_file).collect::<Vec<_>>()[..]
        {
            let source_and_derived = [source.clone(), self.column(name, "in data.derive")?.clone()];
            is_rescaled = self.are_proportional(&source_and_derived, on_progress)?;
            let stats = self.identifier_stats(&source_and_derived, /* max_rows */ usize::MAX, on_progress)?;
            let (source_distinct, derived_distinct) = (stats[0].distinct_count(), stats[1].distinct_count());
            // The distinct counts of large columns are estimates, so the derived column may have 2 % fewer distinct
            // values than its source.
            is_one_to_one = source.kind() != ColumnType::Time && derived_distinct * 100 >= source_distinct * 98;
        }
        let sources = source_names.into_iter().map(str::to_owned).collect();
        Ok(DerivedColumn { name: name.to_owned(), sources, is_rescaled, is_one_to_one })
    }

    fn are_proportional(&self, pair: &[Column; 2], on_progress: ProgressFn) -> Result<bool> {
        if pair.iter().any(|column| column.kind() != ColumnType::Number) {
            return Ok(false);
        }
        let (mut first_ratio, mut is_ratio_constant) = (None, true);
        self.scan_read_specs(&pair.each_ref().map(|column| column.read_spec.clone()), &mut |batch| {
            let ratios =
                batch.columns[0].floats().zip(batch.columns[1].floats()).map(|(source, derived)| source / derived);
            for ratio in ratios.filter(|ratio| !ratio.is_nan()) {
                let first_ratio: f64 = *first_ratio.get_or_insert(ratio);
                is_ratio_constant &= (ratio - first_ratio).abs() < RATIO_TOLERANCE * first_ratio.abs();
            }
            on_progress(DataStep::CheckingRows.progress(batch.first_row, self.rows()))
        })?;
        Ok(is_ratio_constant)
    }
}

/// A set of names from a config, which match the table's column names whatever their case.
struct NameSet(FxHashSet<String>);

impl NameSet {
    fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        Self(names.into_iter().map(|name| normalise_name(name)).collect())
    }

    fn contains(&self, name: &str) -> bool {
        self.0.contains(&normalise_name(name))
    }
}

impl ColumnExclusionStats {
    pub(in crate::data) fn is_index(&self, name: &str) -> bool {
        self.identifiers.iter().any(|(column, kind)| column == name && *kind == IdentifierKind::Index)
    }

    /// The columns that are excluded by default and would otherwise be features under this config.
    pub fn excluded_columns(&self, config: &Config) -> Vec<ExcludedColumn> {
        let data = &config.data;
        if data.keep_all || (self.identifiers.is_empty() && self.derived.is_empty()) {
            return Vec::new();
        }
        let names_with_roles = [&data.target, &data.weight, &data.exposure, &data.query].into_iter().flatten();
        let non_features =
            NameSet::new(names_with_roles.chain(&data.offset).chain(config.split_column()).chain(&data.drop));
        // Listing a column in `data.keep`, `data.text` or `model.monotone` shows that it is meant to be a feature.
        let named_features = data.keep.iter().chain(data.text.iter().flatten());
        let explicit_features = NameSet::new(named_features.chain(config.model.monotone.iter().map(|(name, _)| name)));
        let categorical = NameSet::new(&data.categorical);

        let mut excluded_columns = self.leaking_columns(config, &non_features);
        excluded_columns.extend(self.sources_of_auxiliary_columns(config));
        let identifiers_of_kind = |wanted_kind: IdentifierKind, reason: &str| -> Vec<ExcludedColumn> {
            let columns =
                self.identifiers.iter().filter(|(name, kind)| *kind == wanted_kind && !categorical.contains(name));
            columns.map(|(name, _)| ExcludedColumn { column: name.clone(), reason: reason.to_owned() }).collect()
        };
        excluded_columns.extend(identifiers_of_kind(IdentifierKind::Index, "is a row index"));
        let mut ids = identifiers_of_kind(IdentifierKind::Id, "differs in nearly every row, like an ID");
        // A column of free text is treated as an ID, unless text features, such as n-grams, will be made from it. That
        // happens automatically only while `data.text` is unset.
        let detects_text_columns =
            data.text.is_none() && config.features.makes_text_features(/* text_columns */ None);
        if !detects_text_columns {
            ids.extend(identifiers_of_kind(IdentifierKind::FreeText, "differs in nearly every row, like an ID"));
        }
        // The IDs are excluded only if some other feature is left. Otherwise the user evidently intends the model to
        // learn from them.
        let names_to_exclude = NameSet::new(excluded_columns.iter().chain(&ids).map(|excluded| &excluded.column));
        let remains_feature = |name: &str| {
            !non_features.contains(name) && (explicit_features.contains(name) || !names_to_exclude.contains(name))
        };
        if self.fields.iter().any(|field| remains_feature(&field.name)) {
            excluded_columns.extend(ids);
        }

        let mut seen_names = FxHashSet::default();
        excluded_columns.retain(|ExcludedColumn { column, .. }| {
            !non_features.contains(column) && !explicit_features.contains(column) && seen_names.insert(column.clone())
        });
        excluded_columns
    }

    /// Finds target leakage: columns derived from the target, and the columns that the target is derived from.
    fn leaking_columns(&self, config: &Config, non_features: &NameSet) -> Vec<ExcludedColumn> {
        let Some(target) = &config.data.target else { return Vec::new() };
        let quoted_target = quote(target);
        let derived_features = || self.derived.iter().filter(|column| !non_features.contains(&column.name));
        let derived_from_target = derived_features().filter(|column| NameSet::new(&column.sources).contains(target));
        let mut leaking_columns: Vec<_> = derived_from_target
            .map(|column| ExcludedColumn {
                column: column.name.clone(),
                reason: format!("is derived from the target {quoted_target}"),
            })
            .collect();

        let Some(DerivedColumn { sources: target_sources, .. }) = self.find_derived(target) else {
            return leaking_columns;
        };
        let other_derived_features: Vec<_> = derived_features()
            .filter(|column| leaking_columns.iter().all(|leaking_column| leaking_column.column != column.name))
            .collect();
        // If one source of the target is hidden from the model, the other sources do not leak the target: with `price`
        // dropped, `area` no longer gives away `price / area`. A source is hidden if it is a dropped column of the
        // file, and no remaining feature is derived from it.
        let dropped_columns = NameSet::new(&config.data.drop);
        let is_hidden_from_model = |source: &String| {
            dropped_columns.contains(source)
                && self.find_derived(source).is_none()
                && other_derived_features.iter().all(|column| !column.sources.contains(source))
        };
        if target_sources.iter().any(is_hidden_from_model) {
            return leaking_columns;
        }
        let reason = format!("is a source of the target {quoted_target}");
        leaking_columns.extend(
            target_sources.iter().map(|source| ExcludedColumn { column: source.clone(), reason: reason.clone() }),
        );
        for column in other_derived_features {
            if let Some(shared_source) = column.sources.iter().find(|source| target_sources.contains(source)) {
                let reason = format!("is derived from {}, as the target {quoted_target} is", quote(shared_source));
                leaking_columns.push(ExcludedColumn { column: column.name.clone(), reason });
            }
        }
        leaking_columns
    }

    /// Finds the sources of a derived exposure, weight, query or split column. The derived column is not a feature, so
    /// a source that carries the same information should not be a feature either.
    fn sources_of_auxiliary_columns(&self, config: &Config) -> Vec<ExcludedColumn> {
        let data = &config.data;
        let derived_named = |name: Option<&String>| self.find_derived(name?);
        let mut excluded_columns = Vec::new();
        let mut exclude_source = |role: &str, column: &DerivedColumn, source: &String| {
            let reason = format!("is a source of the {role} {}", quote(&column.name));
            excluded_columns.push(ExcludedColumn { column: source.clone(), reason });
        };
        if let Some(exposure) = derived_named(data.exposure.as_ref()) {
            // If the exposure has numeric or time sources, only those are excluded. A categorical source then only
            // selects among them, as in a CASE expression, so it says little about the exposure and may be a real
            // feature.
            let numeric_sources: Vec<_> =
                exposure.sources.iter().filter(|source| self.is_numeric_or_time(source)).collect();
            for source in
                exposure.sources.iter().filter(|source| numeric_sources.is_empty() || numeric_sources.contains(source))
            {
                exclude_source("exposure", exposure, source);
            }
        }
        // With `SplitColumnUse::Yes` the split column is itself a feature, so its sources may be features too.
        let split_name = config.split_column().filter(|_| config.split.use_column != SplitColumnUse::Yes);
        // For these roles, the sources are excluded only if the derived column keeps all their information.
        let derived_column_by_role = [
            ("weight", derived_named(data.weight.as_ref()).filter(|column| column.is_rescaled)),
            ("query", derived_named(data.query.as_ref()).filter(|column| column.is_one_to_one)),
            ("split column", derived_named(split_name).filter(|column| column.is_one_to_one)),
        ];
        for (role, column) in derived_column_by_role {
            let Some(column) = column else { continue };
            for source in &column.sources {
                exclude_source(role, column, source);
            }
        }
        excluded_columns
    }

    /// Finds a derived column by name. Case is ignored, unless some column of the table has exactly this name.
    fn find_derived(&self, name: &str) -> Option<&DerivedColumn> {
        let exact_match = self.derived.iter().find(|column| column.name == name);
        let is_table_column = || self.fields.iter().any(|field| field.name == name);
        exact_match.or_else(|| {
            self.derived
                .iter()
                .find(|column| normalise_name(&column.name) == normalise_name(name) && !is_table_column())
        })
    }

    fn is_numeric_or_time(&self, name: &str) -> bool {
        self.fields
            .iter()
            .any(|field| field.name == name && matches!(field.kind, ColumnType::Number | ColumnType::Time))
    }
}
