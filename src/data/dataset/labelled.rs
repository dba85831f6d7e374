//! Reads the rows with known targets on which a finished model is scored: a test set, or a new file.

use std::path::Path;
use std::sync::Arc;

use super::audit::{Fingerprint, feature_hashes};
use super::load::open_non_empty;
use super::roles::AuxiliaryColumns;
use super::row_labels::{RowLabels, gather_split_set};
use super::split::SplitSet;
use super::target;
use crate::data::io::source::{Column, ColumnReadSpec, ParseAs};
use crate::data::schema::level_rules::LevelRule;
use crate::data::schema::text::{self, DecimalMark};
use crate::data::segments::{Binning, Segment, segments};
use crate::data::{
    Batch, ColumnSelection, ColumnType, DataStep, Field, OutputFormat, PreprocessingRecipe, ProgressFn, ReadOptions,
    Table, TargetSpec, Values,
};
use crate::support::error::{Error, Result};
use crate::support::text::{quote, split_at_commas};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The most segments that `--by` may produce. A segment is a group of rows that is scored separately, such as the rows
/// with one value of the `--by` column.
const MAX_SEGMENTS: usize = 1_000;

/// A table, and the subset of its rows to be scored.
pub struct LabelledRows {
    pub table: Arc<Table>,
    /// The split assignment of every row of the file. The rows to be scored are `Test`.
    assignments: Vec<SplitSet>,
    /// The targets, weights, exposures and queries of the rows to be scored, in order.
    pub labels: RowLabels,
    pub warnings: Vec<Warning>,
}

impl LabelledRows {
    /// Selects the rows that `assignments` marks as `Test`. `labels` covers every row of the file.
    pub(in crate::data) fn of_test_rows(table: Arc<Table>, labels: &RowLabels, assignments: Vec<SplitSet>) -> Self {
        Self { table, labels: labels.of_split_set(&assignments, SplitSet::Test), assignments, warnings: Vec::new() }
    }

    /// Opens a file with the derived columns, filter and column roles that the model was trained with. `extra_columns`
    /// names any other columns that the caller needs.
    pub fn open(
        path: &Path,
        options: &ReadOptions,
        (target, recipe): (&TargetSpec, &PreprocessingRecipe),
        extra_columns: &[&str],
        on_progress: ProgressFn,
    ) -> Result<Self> {
        // `recipe.origin` is set only for a model that was imported from another library.
        if let Some(import_origin) = &recipe.origin {
            import_origin.require_target_and_query(target)?;
        }
        let mut table = open_non_empty(path, &recipe.read_options(options.clone()), on_progress)?;
        let [mut weight_name, exposure_name, query_name] =
            [&target.weight, &target.exposure, &target.query].map(Option::as_deref);
        let mut warnings = Vec::new();
        let is_derived = |name: &str| recipe.derive.iter().any(|derivation| derivation.name == name);
        let is_in_file = |name: &str| table.resolve_column_name(name, /* purpose */ "").is_ok();
        if let Some(weight) = weight_name.take_if(|name| !is_derived(name) && !is_in_file(name)) {
            warnings.push(Warning::new(
                WarningKind::MissingColumn,
                format!("there is no column {}, so each row has a weight of 1", quote(weight)),
            ));
        }
        let auxiliary_names = [weight_name, exposure_name, query_name];
        let needed_columns =
            extra_columns.iter().copied().chain([target.name.as_str()]).chain(auxiliary_names.into_iter().flatten());
        let needed_columns = needed_columns.chain(target.offset.iter().map(String::as_str));
        table.apply_recipe(recipe, &needed_columns.collect::<Vec<_>>(), on_progress)?;
        // An imported model may know its classes only as 0, 1 and so on. If the file has class names instead, they are
        // mapped to those numbers.
        let imported_class_indices = match &recipe.origin {
            Some(import_origin) => import_origin.read_class_indices(&table, target, &mut warnings, on_progress)?,
            None => None,
        };
        let targets = match imported_class_indices {
            Some(class_indices) => class_indices,
            None => target::read_validation_target(&table, &reconstruct_target_column(target), target, on_progress)?,
        };
        let auxiliary = AuxiliaryColumns::find(&table, auxiliary_names, &target.offset)?;
        let labels = RowLabels::read(&table, (&target.name, targets), &auxiliary, &mut warnings, on_progress)?;
        let assignments = SplitSet::Test.assign_rows_with_targets(&labels.targets);
        Ok(Self { warnings, ..Self::of_test_rows(Arc::new(table), &labels, assignments) })
    }

    /// Calls `visit` with each batch of rows to be scored and its row count. The file must have all the model's
    /// `fields`, but only the positions in `used_columns` are read. `levels_of` returns the model's categories for the
    /// field at a given index.
    pub fn scan(
        &mut self,
        (fields, used_columns): (&[Field], &[usize]),
        levels_of: &dyn Fn(usize) -> Vec<String>,
        on_progress: ProgressFn,
        visit: &mut dyn FnMut(&[Values], usize) -> Result<()>,
    ) -> Result<()> {
        let selection = self.table.select_model_fields(fields, levels_of, on_progress)?;
        self.warnings.extend(selection.warnings);
        let read_specs: Vec<_> = used_columns.iter().map(|&index| selection.read_specs[index].clone()).collect();
        self.table.scan_unfiltered(&read_specs, &mut |batch| {
            on_progress(DataStep::Predicting.progress(batch.first_row, self.table.rows()))?;
            let rows = self.scored_rows_in(batch);
            match rows.len() {
                0 => Ok(()),
                count if count == batch.rows => visit(&batch.columns, count),
                count => visit(&batch.columns.iter().map(|values| values.gather(&rows)).collect::<Vec<_>>(), count),
            }
        })
    }

    /// Reads the named columns of the rows to be scored, for an output in `format`. An entry of `names` may list
    /// several columns, with commas between them.
    pub fn read_columns_for_output(&self, names: &[String], format: OutputFormat) -> Result<(Vec<Field>, Vec<Values>)> {
        let mut selection = ColumnSelection::default();
        for name in split_at_commas(names, |name| self.table.has_column(name)) {
            self.table.select_for_output(&mut selection, &name, format)?;
        }
        let mut chunks_by_column = vec![Vec::new(); selection.fields.len()];
        self.table.scan(&selection, &mut |batch| {
            let rows = self.scored_rows_in(&batch);
            chunks_by_column
                .iter_mut()
                .zip(&batch.columns)
                .for_each(|(column_chunks, values)| column_chunks.push(values.gather(&rows)));
            Ok(())
        })?;
        Ok((selection.fields, chunks_by_column.iter().map(|column_chunks| Values::concat(column_chunks)).collect()))
    }

    /// Hashes the rows to be scored. `fields` and `levels_of` are as for [`LabelledRows::scan`].
    pub fn fingerprints(
        &self,
        fields: &[Field],
        levels_of: &dyn Fn(usize) -> Vec<String>,
        on_progress: ProgressFn,
    ) -> Result<Vec<Fingerprint>> {
        let hashes = feature_hashes(
            &self.table,
            &self.table.select_model_fields(fields, levels_of, on_progress)?.read_specs,
            on_progress,
        )?;
        let uses_weights = true;
        Ok(self.labels.fingerprints(&gather_split_set(&hashes, &self.assignments, SplitSet::Test), uses_weights))
    }

    /// Excludes some rows from scoring. `positions` are ascending indices into the rows to be scored, and not row
    /// numbers in the file.
    pub fn leave_out(&mut self, positions: &[usize]) {
        let row_numbers = self.row_numbers();
        positions.iter().for_each(|&position| self.assignments[row_numbers[position] as usize] = SplitSet::Skipped);
        let remaining_positions = (0..row_numbers.len()).filter(|position| positions.binary_search(position).is_err());
        self.labels = self.labels.gather(&Vec::from_iter(remaining_positions));
    }

    /// The zero-based row numbers, in the file, of the rows to be scored.
    pub fn row_numbers(&self) -> Vec<u64> {
        (0..)
            .zip(&self.assignments)
            .filter(|(_, split_set)| **split_set == SplitSet::Test)
            .map(|(number, _)| number)
            .collect()
    }

    /// Groups the rows to be scored by their value, or range of values, in the column `name`.
    pub fn segments_by(&self, name: &str, binning: Binning, on_progress: ProgressFn) -> Result<Vec<Segment>> {
        let (column, row_numbers) = (self.table.column(name, "in --by")?, self.row_numbers());
        let mut segment_by = |column: &Column| -> Result<Vec<Segment>> {
            let values = self.read_rows(std::slice::from_ref(&column.read_spec), &row_numbers, on_progress)?;
            Ok(segments(&values[0], column.kind(), binning))
        };
        let mut segments = segment_by(column)?;
        let are_segments_ranges = segments.iter().any(|segment| segment.range.is_some());
        // Parsing the column as numbers may have merged distinct ids, such as 007 and 7. If so, and each value is its
        // own segment, the column is read again as text.
        if !column.parses_losslessly && !are_segments_ranges && column.kind() != ColumnType::Category {
            segments = segment_by(&column.as_category())?;
        }
        if segments.len() > MAX_SEGMENTS {
            return Err(Error::input(format!(
                "{} has {} different values, and --by takes at most {}. Choose a coarser column",
                quote(name),
                units::count(segments.len() as u64),
                units::count(MAX_SEGMENTS as u64),
            )));
        }
        Ok(segments)
    }

    /// Reads the named columns, with the types that the table gives them. `row_numbers` lists the rows to read, in
    /// ascending order.
    pub fn read_columns_at(
        &self,
        names: &[String],
        row_numbers: &[u64],
        on_progress: ProgressFn,
    ) -> Result<Vec<(Field, Values)>> {
        let columns = names.iter().map(|name| self.table.column(name, "to segment by")).collect::<Result<Vec<_>>>()?;
        let values = self.read_rows(
            &Vec::from_iter(columns.iter().map(|column| column.read_spec.clone())),
            row_numbers,
            on_progress,
        )?;
        Ok(columns.iter().map(|column| column.field()).zip(values).collect())
    }

    /// The positions in `batch` of the rows to be scored.
    fn scored_rows_in(&self, batch: &Batch) -> Vec<usize> {
        let assignments = &self.assignments[batch.first_row as usize..][..batch.rows];
        (0..batch.rows).filter(|&row| assignments[row] == SplitSet::Test).collect()
    }

    fn read_rows(
        &self,
        read_specs: &[ColumnReadSpec],
        row_numbers: &[u64],
        on_progress: ProgressFn,
    ) -> Result<Vec<Values>> {
        let mut chunks_by_column = vec![Vec::new(); read_specs.len()];
        self.table.scan_read_specs(read_specs, &mut |batch| {
            let batch_end = batch.first_row + batch.rows as u64;
            let wanted_count_before = |bound: u64| row_numbers.partition_point(|&number| number < bound);
            let wanted_in_batch = &row_numbers[wanted_count_before(batch.first_row)..wanted_count_before(batch_end)];
            let rows = Vec::from_iter(wanted_in_batch.iter().map(|number| (number - batch.first_row) as usize));
            chunks_by_column
                .iter_mut()
                .zip(&batch.columns)
                .for_each(|(column_chunks, values)| column_chunks.push(values.gather(&rows)));
            on_progress(DataStep::GroupingRows.progress(batch_end, self.table.rows()))
        })?;
        Ok(chunks_by_column.iter().map(|column_chunks| Values::concat(column_chunks)).collect())
    }
}

/// Reconstructs the training file's target column, inferring its type from the class names.
fn reconstruct_target_column(target: &TargetSpec) -> Column {
    let is_number =
        |class: &String| text::parse_number(class, DecimalMark::Point).is_some() && !text::has_leading_zero(class);
    let is_boolean = |class: &String| text::parse_boolean(class).is_some();
    // A regression target has no classes, so it counts as numeric too.
    let parse_as = if target.classes.iter().all(is_number) {
        ParseAs::F64(DecimalMark::Point)
    } else if target.classes.iter().all(is_boolean) {
        ParseAs::Boolean
    } else {
        // The text is used as it is, apart from Unicode NFC normalisation.
        ParseAs::Text(LevelRule::NfcOnly)
    };
    let read_spec = ColumnReadSpec { position: 0, parse_as };
    Column { name: target.name.clone(), read_spec, type_stats: None, parses_losslessly: true, warnings: Vec::new() }
}
