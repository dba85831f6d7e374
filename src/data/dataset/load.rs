//! Loads the dataset that a config describes: assigns roles to the columns and splits the rows.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::audit::{Audit, KnownRows, QueryCounts, skip_copies_of_train_rows};
use super::features::{FeatureFile, Features};
use super::groups::{NO_GROUP, renumber_groups};
use super::local_rows::{MpiRankRows, check_ranks_have_same_data, hash_distributed};
use super::roles::{AuxiliaryColumns, Roles};
use super::row_labels::{RowLabels, gather_split_set};
use super::split::{self, SetSummary, SplitSet, SplitSummary, Splitter, out_of_time};
use super::target::{self, TargetColumn};
use crate::cluster::Communicator;
use crate::config::{Config, SplitMethod};
use crate::data::io::same_data::combine_hashes;
use crate::data::io::scan::free_memory_bytes;
use crate::data::io::source::Column;
use crate::data::{
    Dataset, DetectedProperty, Field, LabelledRows, PreprocessingRecipe, ProgressFn, ReadOptions, Table, TargetSpec,
};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

/// The training file comes first in every list that has an element for each file.
const TRAIN_FILE_INDEX: usize = 0;

/// One fold's dataset, with a description of how it was read and split.
pub struct LoadedDataset {
    pub dataset: Dataset,
    pub row_counts: RowCounts,
    pub split_summary: SplitSummary,
    /// The file's BLAKE3 hash in hexadecimal. With a validation file, it is the hash of both files' hashes.
    pub data_hash: String,
    /// `None` when a validation file took the place of a split.
    pub split_method: Option<SplitMethod>,
    /// The number of cross-validation folds, or 0 for a single split, as in the setting `split.folds`.
    pub fold_count: u32,
    pub valid_row_ids: RowIds,
    /// The column that orders the rows for the out-of-time score, if the run has one. That score comes from training on
    /// the earlier rows and scoring the latest.
    pub out_of_time_column: Option<String>,
    /// The positive class, for the logistic objective.
    pub positive_class: Option<String>,
    /// How the files were read, such as their separator and encoding.
    pub detected_formats: Vec<DetectedProperty>,
    pub warnings: Vec<Warning>,
}

/// Identifies a subset of one file's rows, in the same way in every fold.
#[derive(Debug, Clone, Default)]
pub struct RowIds {
    /// Each row's number in the file, from 0.
    pub row_numbers: Vec<u64>,
    /// An id that is shared by rows that are not independent. It is the row's query if there are queries. Otherwise it
    /// is the row's group in a split by group, or its block of time in a split by time.
    pub groups: Option<Vec<u32>>,
}

/// Row counts over the training file and any validation file. `read` equals `skipped + train + valid + test`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct RowCounts {
    pub read: u64,
    pub skipped: u64,
    /// How many of the skipped rows `data.filter` excluded.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub filtered: u64,
    pub train: u64,
    pub valid: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub test: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Opens the config's files, reads the target and splits the rows. The features are read later, by the dataset's scans.
/// With cross-validation, the result is the last fold.
pub fn load(config: &Config, on_progress: ProgressFn) -> Result<LoadedDataset> {
    UnsplitRows::read(config, on_progress)?.build_last_fold()
}

/// The data that a config names, before it is split. It is read once, and each fold's dataset is built from it.
pub struct UnsplitRows {
    /// The training file, followed by any validation file. Each comes with its rows' targets, weights and so on.
    files: Vec<(Arc<FeatureFile>, RowLabels)>,
    /// Assigns the training file's rows to sets. `None` if there is a validation file, since no split is then needed.
    splitter: Option<Splitter>,
    /// The column that orders the rows for the out-of-time score.
    out_of_time_column: Option<Column>,
    /// Whether the validation file's rows are used for validation or for training.
    valid_file_assignment: SplitSet,
    features: Vec<Field>,
    target: TargetSpec,
    recipe: PreprocessingRecipe,
    data_hash: String,
    warnings: Vec<Warning>,
    /// The MPI ranks that a fold's rows are divided between.
    pub communicator: Communicator,
}

impl UnsplitRows {
    pub fn read(config: &Config, on_progress: ProgressFn) -> Result<Self> {
        Self::read_distributed(config, &Communicator::default(), on_progress)
    }

    pub fn read_distributed(config: &Config, communicator: &Communicator, on_progress: ProgressFn) -> Result<Self> {
        // The cache budget is a quarter of the free memory. Divide it by the number of MPI ranks, since they may all be
        // on one machine.
        let max_cached_bytes =
            (!communicator.is_single_rank()).then(|| free_memory_bytes() / 4 / communicator.rank_count());
        let options = ReadOptions { max_cached_bytes, ..ReadOptions::of(config) };
        let mut table = open_non_empty(&config.data.path, &options, on_progress)?;
        let mut recipe = table.derive_and_filter(&config.data, on_progress)?;
        let mut roles = Roles::assign(&mut table, &mut recipe, config, on_progress)?;
        // Only a sample of the file is read when the aim is to estimate a run's memory use. A sample may lack the cell
        // that determines a column's format, so no schema is inferred from it.
        let reads_whole_file = config.data.file_sampling.is_none();
        if reads_whole_file {
            recipe.schema = table.infer_schema(&recipe, &roles, on_progress)?;
        }
        let mut warnings = std::mem::take(&mut roles.warnings);
        // Replace the column names in the config with their exact spellings in the table.
        let mut config = config.clone();
        [config.data.weight, config.data.exposure, config.data.query] =
            roles.auxiliary.names().map(|name| name.map(str::to_owned));
        config.data.offset = roles.auxiliary.offset_names();

        let TargetColumn { spec: target, row_targets } =
            target::read(&table, &roles.target, roles.target_is_categorical, &config, &mut warnings, on_progress)?;
        let mut labels =
            RowLabels::read(&table, (&target.name, row_targets), &roles.auxiliary, &mut warnings, on_progress)?;
        let splitter = (config.data.valid.is_none())
            .then(|| Splitter::new(&table, &roles, (&target, &mut labels), &config, &mut warnings, on_progress))
            .transpose()?;
        let out_of_time_column = match &splitter {
            Some(splitter) if splitter.method != SplitMethod::Time => {
                out_of_time::choose_column(&table, &labels.targets, &config, on_progress)?
            }
            _ => None,
        };
        let mut data_hash = tracing::info_span!("hash")
            .in_scope(|| hash_distributed(&table.stored_files, communicator, on_progress))?;
        let mut train_file =
            FeatureFile::new(table, roles.features.iter().map(|column| column.read_spec.clone()).collect());

        let mut valid_file = None;
        if let Some(path) = &config.data.valid {
            let table = open_non_empty(path, &recipe.read_options(options.clone()), on_progress)?;
            data_hash = combine_train_and_valid_hashes(
                &data_hash,
                &hash_distributed(&table.stored_files, communicator, on_progress)?,
            );
            let (mut file, mut valid_labels) =
                read_validation_file(table, (&train_file.table, &roles), &target, &recipe, &mut warnings, on_progress)?;
            if !config.data.allow_overlap && reads_whole_file {
                warnings.extend(skip_copies_of_train_rows(
                    (&train_file, &labels),
                    (&file, &mut valid_labels),
                    on_progress,
                )?);
            }
            if config.data.train_on_valid {
                train_file.unify_numeric_types(&mut file);
            }
            // The same query id in the two files means two different queries, so the validation file's ids are moved
            // past the training file's. Those are all below its row count.
            let train_file_row_count = labels.targets.len() as u32;
            let valid_query_ids = valid_labels.queries.iter_mut().flatten();
            valid_query_ids.filter(|query| **query != NO_GROUP).for_each(|query| *query += train_file_row_count);
            valid_file = Some((Arc::new(file), valid_labels));
        }
        Ok(Self {
            files: std::iter::once((Arc::new(train_file), labels)).chain(valid_file).collect(),
            splitter,
            out_of_time_column,
            valid_file_assignment: if config.data.train_on_valid { SplitSet::Train } else { SplitSet::Valid },
            features: roles.features.iter().map(Column::field).collect(),
            target,
            recipe,
            data_hash,
            warnings,
            communicator: communicator.clone(),
        })
    }

    fn train_file(&self) -> &(Arc<FeatureFile>, RowLabels) {
        &self.files[TRAIN_FILE_INDEX]
    }

    /// The file that has the held-out rows: the validation file if there is one, and otherwise the training file.
    fn held_out_file(&self) -> &(Arc<FeatureFile>, RowLabels) {
        &self.files[self.files.len() - 1]
    }

    /// The number of columns that are features.
    pub fn feature_count(&self) -> usize {
        self.features.len()
    }

    /// The number of folds, which is 1 with no cross-validation.
    pub fn fold_count(&self) -> usize {
        self.splitter.as_ref().map_or(1, Splitter::fold_count)
    }

    /// Builds the last fold, which is the one that a run trains first. The other folds' splits are checked too, so that
    /// an invalid one fails before any training.
    pub fn build_last_fold(&self) -> Result<LoadedDataset> {
        (0..self.fold_count() - 1).try_for_each(|fold| self.assignments(fold, &mut Vec::new()).map(drop))?;
        self.build_fold(self.fold_count() - 1)
    }

    pub fn build_fold(&self, fold: usize) -> Result<LoadedDataset> {
        let mut warnings = self.warnings.clone();
        let assignments = self.assignments(fold, &mut warnings)?;
        let times = self.splitter.as_ref().and_then(Splitter::times);
        let is_last_fold = fold + 1 == self.fold_count();
        self.build_dataset(assignments, times, /* is_audited */ is_last_fold, warnings)
    }

    /// Builds the dataset for the final fit, which retrains with the validation rows among the training rows.
    pub fn for_final_fit(&self) -> Result<LoadedDataset> {
        let is_audited = false;
        self.build_dataset(self.final_fit_assignments()?, /* times */ None, is_audited, Vec::new())
    }

    /// Returns the earlier rows to train on, and the latest rows to score. `None` if the run has no out-of-time score.
    pub fn out_of_time_split(&self, on_progress: ProgressFn) -> Result<Option<(LoadedDataset, LabelledRows)>> {
        let Some(column) = &self.out_of_time_column else { return Ok(None) };
        let (file, labels) = self.train_file();
        let times = split::read_time_keys(&file.table, column, on_progress)?;
        let mut assignments = self.last_fold_assignments()?.swap_remove(TRAIN_FILE_INDEX);
        out_of_time::hold_out_latest_rows(&mut assignments, &times, column, labels)?;
        let out_of_time_rows = LabelledRows::of_test_rows(file.table.clone(), labels, assignments.clone());
        let is_audited = false;
        Ok(Some((
            self.build_dataset(vec![assignments], Some((&times, column)), is_audited, Vec::new())?,
            out_of_time_rows,
        )))
    }

    /// Builds the dataset for one split. `assignments` has the set of every row of each file. `times` has every row's
    /// time and the time column, from which each set's time range is reported and target encoding gets its row order.
    /// With `is_audited`, the dataset's first scan also checks for leakage.
    fn build_dataset(
        &self,
        assignments: Vec<Vec<SplitSet>>,
        times: Option<(&[i64], &Column)>,
        is_audited: bool,
        mut warnings: Vec<Warning>,
    ) -> Result<LoadedDataset> {
        let [mut train, mut valid] =
            [SplitSet::Train, SplitSet::Valid].map(|split_set| self.labels_in_set(&assignments, split_set));
        train.check_weights("training").and(valid.check_weights("validation"))?;
        let split_summary = self.split_summary(&assignments, times, &train, &valid);
        let valid_query_counts = split_summary.valid.as_ref().and_then(|summary| summary.queries);
        warnings.extend(valid_query_counts.and_then(|query_counts| query_counts.warning("validation")));
        let [train_targets, valid_targets] = [&mut train, &mut valid].map(|labels| std::mem::take(&mut labels.targets));
        let RowLabels { weights, exposures, offsets, mut queries, .. } = train.concat(valid);
        queries.iter_mut().for_each(|queries| renumber_groups(queries));

        let row_counts = self.row_counts(&split_summary);
        // In learning to rank, all the rows of a query must go to the same MPI rank.
        let ranking_queries = queries.as_deref().filter(|_| self.target.objective.is_ranking());
        let mpi_rank_rows = (!self.communicator.is_single_rank())
            .then(|| MpiRankRows::new(&self.communicator, [train_targets.len(), valid_targets.len()], ranking_queries))
            .transpose()?;
        let first_train_row = mpi_rank_rows.as_ref().map_or(0, |mpi_rank_rows| mpi_rank_rows.train.start);
        let audit = is_audited.then(|| {
            Audit::new(&self.features, &self.target, &train_targets, row_counts.read)
                .with_first_train_row(first_train_row)
        });
        let files = self.files.iter().map(|(file, _)| file.clone()).collect();
        let valid_row_ids = self.row_ids(&assignments, SplitSet::Valid);
        let row_dependence = self
            .splitter
            .as_ref()
            .map(|splitter| splitter.row_dependence(&assignments[TRAIN_FILE_INDEX], times))
            .unwrap_or_default();
        let loaded = LoadedDataset {
            row_counts,
            split_summary,
            data_hash: self.data_hash.clone(),
            split_method: self.splitter.as_ref().map(|splitter| splitter.method),
            fold_count: if self.fold_count() > 1 { self.fold_count() as u32 } else { 0 },
            valid_row_ids,
            out_of_time_column: self.out_of_time_column.as_ref().map(|column| column.name.clone()),
            positive_class: self.target.classes.last().filter(|_| self.target.objective.is_binary()).cloned(),
            detected_formats: DetectedProperty::merge(
                self.files.iter().flat_map(|(file, _)| file.table.detected_properties()),
            ),
            warnings,
            dataset: Dataset {
                features: self.features.clone(),
                target: self.target.clone(),
                train_targets,
                valid_targets,
                weights,
                exposures,
                offsets,
                queries,
                recipe: self.recipe.clone(),
                source: Box::new(Features::new(files, assignments, audit, mpi_rank_rows, row_dependence)),
            },
        };
        check_ranks_have_same_data(&loaded.dataset, &self.communicator).map(|()| loaded)
    }

    /// Whether the files are still as they were when they were read.
    pub fn is_unchanged(&self) -> bool {
        self.files.iter().all(|(file, _)| file.table.check_unchanged().is_ok())
    }

    /// The hash of the data files, as in [`LoadedDataset`].
    pub fn data_hash(&self) -> &str {
        &self.data_hash
    }

    /// The rows that no fold trains or validates on.
    pub fn test_set(&self) -> Result<(LabelledRows, RowIds)> {
        let mut assignments = self.last_fold_assignments()?;
        let (row_ids, (file, labels)) = (self.row_ids(&assignments, SplitSet::Test), self.train_file());
        Ok((LabelledRows::of_test_rows(file.table.clone(), labels, assignments.swap_remove(TRAIN_FILE_INDEX)), row_ids))
    }

    /// Selects rows by their row numbers in the validation file if there is one, and otherwise in the training file.
    pub fn held_out_rows(&self, row_numbers: &[u64]) -> Result<LabelledRows> {
        let (file, labels) = self.held_out_file();
        let mut assignments = vec![SplitSet::Skipped; labels.targets.len()];
        for &number in row_numbers {
            let missing_row_error = || Error::input(format!("{} has no row {}", file.table.name(), number + 1));
            *assignments.get_mut(number as usize).ok_or_else(missing_row_error)? = SplitSet::Test;
        }
        Ok(LabelledRows::of_test_rows(file.table.clone(), labels, assignments))
    }

    /// Identifies the rows of a held-out set. They are all in the last file, which is [`UnsplitRows::held_out_file`].
    fn row_ids(&self, assignments: &[Vec<SplitSet>], split_set: SplitSet) -> RowIds {
        let (assignments, (_, labels)) = (&assignments[assignments.len() - 1], self.held_out_file());
        let groups = labels.queries.as_ref().or(self.splitter.as_ref().and_then(|splitter| splitter.groups.as_ref()));
        let time_blocks = || {
            let (times, _) = self.splitter.as_ref()?.times()?;
            split::time_blocks(times, assignments, split_set)
        };
        RowIds {
            row_numbers: (0..assignments.len())
                .into_par_iter()
                .filter(|&row| assignments[row] == split_set)
                .map(|row| row as u64)
                .collect(),
            groups: groups.map(|groups| gather_split_set(groups, assignments, split_set)).or_else(time_blocks),
        }
    }

    /// Fingerprints every row that has a target, and records whether the final model trained on it. The final model
    /// comes from the final fit (the retraining with the validation rows) if there was one, and otherwise from the last
    /// fold. `uses_weights` says whether a row's fingerprint includes its weight.
    pub fn known_rows(&self, has_final_fit: bool, uses_weights: bool, on_progress: ProgressFn) -> Result<KnownRows> {
        let assignments = if has_final_fit { self.final_fit_assignments()? } else { self.last_fold_assignments()? };
        let mut known_rows = KnownRows::default();
        for ((file, labels), assignments) in self.files.iter().zip(assignments) {
            known_rows.add_file((file, labels), &assignments, uses_weights, on_progress)?;
        }
        Ok(known_rows)
    }

    /// The rows in one set of the last fold, for each file that has any.
    pub fn rows_in_set(&self, split_set: SplitSet) -> Result<Vec<LabelledRows>> {
        let assignments = self.last_fold_assignments()?;
        let files = self.files.iter().zip(assignments).filter(|(_, assignments)| assignments.contains(&split_set));
        // `of_test_rows` takes the rows that are marked as test rows, so the wanted rows are marked that way.
        let mark_as_test_if_in_set =
            |row_set: SplitSet| if row_set == split_set { SplitSet::Test } else { SplitSet::Skipped };
        let labelled_rows = files.map(|((file, labels), assignments)| {
            LabelledRows::of_test_rows(
                file.table.clone(),
                labels,
                assignments.into_iter().map(mark_as_test_if_in_set).collect(),
            )
        });
        Ok(labelled_rows.collect())
    }

    /// The split assignment of every row of each file.
    fn assignments(&self, fold: usize, warnings: &mut Vec<Warning>) -> Result<Vec<Vec<SplitSet>>> {
        if let Some(splitter) = &self.splitter {
            let (_, labels) = self.train_file();
            return Ok(vec![splitter.assignments(labels, fold, warnings)?]);
        }
        let files = self.files.iter().zip([SplitSet::Train, self.valid_file_assignment]);
        Ok(files.map(|((_, labels), split_set)| split_set.assign_rows_with_targets(&labels.targets)).collect())
    }

    fn last_fold_assignments(&self) -> Result<Vec<Vec<SplitSet>>> {
        self.assignments(self.fold_count() - 1, &mut Vec::new())
    }

    /// Like [`UnsplitRows::assignments`], for the final fit. A validation file's rows are skipped, unless
    /// `data.train_on_valid` is set.
    fn final_fit_assignments(&self) -> Result<Vec<Vec<SplitSet>>> {
        if let Some(splitter) = &self.splitter {
            let (_, labels) = self.train_file();
            return Ok(vec![splitter.final_fit_assignments(labels)?]);
        }
        let valid_file_assignment =
            if self.valid_file_assignment == SplitSet::Train { SplitSet::Train } else { SplitSet::Skipped };
        let files = self.files.iter().zip([SplitSet::Train, valid_file_assignment]);
        Ok(files.map(|((_, labels), split_set)| split_set.assign_rows_with_targets(&labels.targets)).collect())
    }

    fn labels_in_set(&self, assignments: &[Vec<SplitSet>], split_set: SplitSet) -> RowLabels {
        let labels_by_file = self
            .files
            .iter()
            .zip(assignments)
            .map(|((_, labels), assignments)| labels.of_split_set(assignments, split_set));
        labels_by_file.reduce(RowLabels::concat).unwrap_or_default()
    }

    fn split_summary(
        &self,
        assignments: &[Vec<SplitSet>],
        times: Option<(&[i64], &Column)>,
        train: &RowLabels,
        valid: &RowLabels,
    ) -> SplitSummary {
        let all_assignments = assignments.concat();
        // The caller has already gathered the training and validation labels. Any others are gathered only if needed.
        let summarise = |split_set, labels_if_gathered: Option<&RowLabels>| {
            let mut summary = SetSummary::of(&all_assignments, split_set, times)?;
            let count_positives =
                |labels: &RowLabels| labels.targets.par_iter().filter(|class| **class == 1.0).count() as u64;
            summary.positives = (self.target.classes.len() == 2).then(|| {
                labels_if_gathered
                    .map_or_else(|| count_positives(&self.labels_in_set(assignments, split_set)), count_positives)
            });
            if self.target.objective.is_ranking() {
                summary.queries = QueryCounts::of(&self.target, &self.labels_in_set(assignments, split_set));
            }
            Some(summary)
        };
        SplitSummary {
            train: summarise(SplitSet::Train, Some(train)),
            valid: summarise(SplitSet::Valid, Some(valid)),
            test: summarise(SplitSet::Test, None),
            gap: summarise(SplitSet::Gap, None),
        }
    }

    fn row_counts(&self, split_summary: &SplitSummary) -> RowCounts {
        let tables = || self.files.iter().map(|(file, _)| &file.table);
        let read = tables().map(|table| table.rows() + table.bad_row_count()).sum();
        let filtered = tables().map(|table| table.filtered_out_row_count()).sum();
        let [train, valid, test] = [&split_summary.train, &split_summary.valid, &split_summary.test]
            .map(|set| set.as_ref().map_or(0, |set| set.rows));
        RowCounts { read, skipped: read - train - valid - test, filtered, train, valid, test }
    }
}

/// Reads a validation file with the training file's column types and roles.
fn read_validation_file(
    mut table: Table,
    (train_table, roles): (&Table, &Roles),
    target: &TargetSpec,
    recipe: &PreprocessingRecipe,
    warnings: &mut Vec<Warning>,
    on_progress: ProgressFn,
) -> Result<(FeatureFile, RowLabels)> {
    let names = roles.features.iter().chain([&roles.target]).map(|column| column.name.as_str());
    let names = names.chain(target.offset.iter().map(String::as_str));
    table.apply_recipe(
        recipe,
        &names.chain(roles.auxiliary.names().into_iter().flatten()).collect::<Vec<_>>(),
        on_progress,
    )?;
    // Each categorical column gets a rule that maps this file's cells to the training file's categories.
    let features = train_table.columns_with_level_rules_for(&table, &roles.features, on_progress)?;
    let mut selection = table.select_like_training_columns(&features, on_progress)?;
    let targets = target::read_validation_target(&table, &roles.target, target, on_progress)?;
    let auxiliary = AuxiliaryColumns::find(&table, roles.auxiliary.names(), &target.offset)?;
    let labels = RowLabels::read(&table, (&target.name, targets), &auxiliary, &mut selection.warnings, on_progress)?;
    warnings.extend(selection.warnings.iter().map(|warning| warning.in_file(table.name())));
    Ok((FeatureFile::new(table, selection.read_specs), labels))
}

pub(in crate::data) fn combine_train_and_valid_hashes(train: &str, valid: &str) -> String {
    combine_hashes(&[train, valid].map(str::to_owned))
}

/// Opens a table, and fails if it has no rows.
pub(in crate::data) fn open_non_empty(path: &Path, options: &ReadOptions, on_progress: ProgressFn) -> Result<Table> {
    let table = Table::open(path, options, on_progress)?;
    if table.rows() == 0 {
        let notes: String = table.file.warnings.iter().map(|warning| format!(". Note that {warning}")).collect();
        return Err(Error::input(format!("{} has column names but no rows{notes}", table.name())));
    }
    Ok(table)
}
