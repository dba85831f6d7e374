//! Loads [`Interactions`] as a config describes: reads the files' rows (events), combines the rows of each user-item
//! pair, and filters and splits the pairs.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use strum::VariantArray;

use super::assembly::RawInteractions;
use super::events::{self, EventBatch, EventReader, NumberedEvents};
use super::item_names::ItemNames;
use super::minimum_counts::apply_minimum_counts;
use super::numbering::DistinctIds;
use super::pair_ages::PairAges;
use super::pairs::MergeRecord;
use super::periods::{Periods, TestPeriod};
use super::roles::InteractionColumns;
use super::{InteractionCounts, Interactions, Pair, SparseRows, holdout, likes, overlap, pairs};
use crate::config::{Config, DataConfig, HalfLife, InteractionRole, MinRating, ModelKind, SplitMethod, ValueTransform};
use crate::data::dataset::guess;
use crate::data::dataset::load::{combine_train_and_valid_hashes, open_non_empty};
use crate::data::io::source::Column;
use crate::data::{DataStep, DetectedProperty, ProgressFn, ReadOptions, RowCounts, SplitSummary, Table};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{self, Warning, WarningKind};

pub struct LoadedInteractions {
    /// The interactions that the validation stage trains on and is scored on.
    pub interactions: Interactions,
    /// The interactions that the final fit retrains on, or `None` if the run has no final fit.
    pub final_fit: Option<Arc<FinalFitInteractions>>,
    /// The interactions of the test stage, which trains on everything before the test set and is scored on that set.
    pub test_stage: Option<Arc<Interactions>>,
    pub row_counts: RowCounts,
    pub counts: InteractionCounts,
    /// Empty unless the split is by time.
    pub split_summary: SplitSummary,
    /// The hash of the data files, computed as for a table.
    pub hash: String,
    /// `None` when a validation file took the place of a split.
    pub split_method: Option<SplitMethod>,
    /// The config's `[data]` section, with the guessed columns, and the resolved `value_scale` and `min_rating`.
    pub data_config: DataConfig,
    /// The name of each column whose role was guessed, keyed by the role's setting.
    pub guessed_columns: BTreeMap<String, String>,
    pub detected_properties: Vec<DetectedProperty>,
    pub warnings: Vec<Warning>,
    /// The time spent after the last row was read, on numbering the ids and on building and splitting the pairs.
    pub prepare_seconds: f64,
}

/// Every row of an interaction log with none held out, for the final fit.
pub struct FinalFitInteractions {
    pub interactions: Interactions,
    pub row_count: u64,
}

impl LoadedInteractions {
    /// Writes the settings that loading inferred from the data into `config`.
    pub fn write_inferred_settings(&self, config: &mut Config) {
        config.split.method = self.split_method;
        for &role in InteractionRole::VARIANTS {
            config.data.set_column(role, self.data_config.column_of(role));
        }
        config.data.guess.clone_from(&self.data_config.guess);
        config.data.value_scale = self.data_config.value_scale;
        config.data.min_rating = self.data_config.min_rating;
    }
}

/// Loads the interactions of each stage of a run: the validation stage, and any test stage and final fit.
pub fn load_interactions(config: &Config, on_progress: ProgressFn) -> Result<LoadedInteractions> {
    let (given_data_config, mut config) = (&config.data, config.clone());
    let LoadedFiles {
        numbered,
        valid: valid_file_events,
        pairs_without_value,
        columns,
        file_name,
        row_count,
        filtered_out_row_count,
        hash,
        detected_properties,
        mut warnings,
        read_finished_at,
    } = LoadedFiles::read(&mut config, on_progress)?;
    let NumberedEvents { users, items, item_names: distinct_names, batches: mut train_file_events } = numbered;
    let item_names =
        columns.item_name.is_some().then(|| ItemNames::choose(&mut train_file_events, distinct_names, items.len()));
    config.data.min_rating = likes::resolve_min_rating(&train_file_events, &config);
    if config.data.value.is_none() && config.data.min_rating != MinRating::Off {
        return Err(Error::input("data.min_rating needs ratings. Name their column with --value or data.value"));
    }
    let time_column = columns.time.as_ref().filter(|_| !config.predicts_ratings());
    let builder = InteractionsBuilder { users: &users, items: &items, item_names: item_names.as_ref(), time_column };

    // The final fit trains on every row of the training file, so its pairs are built before the rows are split.
    let final_fit_row_count = events::row_count(&train_file_events);
    let final_fit_pairs = match config.has_final_fit() {
        true => {
            Some(builder.training_pairs(Vec::<&EventBatch>::from_iter(&train_file_events), &config, on_progress)?)
        }
        false => None,
    };

    let Periods {
        train: train_events,
        valid: valid_events,
        test: test_period,
        left_out: mut left_out_pairs,
        split_method,
        split_summary,
    } = Periods::new(train_file_events, valid_file_events, users.len(), &columns, &config, &mut warnings)?;
    let (train_row_count, valid_row_count) = (events::row_count(&train_events), events::row_count(&valid_events));
    let test_row_count = test_period.as_ref().map_or(0, |period| events::row_count(&period.rows));
    if train_row_count == 0 {
        return Err(no_complete_row_error(&file_name, &warnings));
    }
    let mut row_counts = RowCounts {
        read: row_count,
        skipped: row_count - train_row_count - valid_row_count - test_row_count,
        filtered: filtered_out_row_count,
        train: train_row_count,
        valid: valid_row_count,
        test: test_row_count,
    };

    let mut counts = InteractionCounts::default();
    let mut train = builder.training_pairs(train_events, &config, on_progress)?;
    let (mut valid_pairs, valid_merge_record) = builder.merge_into_pairs(valid_events, &config, on_progress)?;
    counts.pairs.cancelled = (train.merge_record.zero_sum_pairs.len() + valid_merge_record.zero_sum_pairs.len()) as u64;
    require_trainable_pairs(&train.pairs, &file_name, &config)?;
    train = train.without_rare_pairs(&config, on_progress)?;
    counts.pairs.rare = train.rare_pairs.len() as u64;
    if !has_trainable_pairs(&train.pairs, &config) {
        return Err(Error::input(format!(
            "the minimum counts leave nothing of {file_name} to train on. Lower data.min_user_count or \
             data.min_item_count"
        )));
    }
    train.check_ages(time_column, &config)?;

    on_progress(DataStep::SplittingPairs.progress(0, 2))?;
    // The pairs that the test stage trains on, and the pairs that it is scored on.
    let mut test_stage_pairs = None;
    if let Some(TestPeriod { earlier_rows, rows: test_rows }) = test_period {
        left_out_pairs.extend(test_rows.iter().flat_map(EventBatch::pairs));
        let earlier_pairs =
            builder.training_pairs(earlier_rows, &config, on_progress)?.without_rare_pairs(&config, on_progress)?;
        let (test_pairs, _) = builder.merge_into_pairs(test_rows, &config, on_progress)?;
        test_stage_pairs = Some((earlier_pairs, test_pairs));
    }
    // A random split holds out whole pairs rather than rows, so until now every row has been a training row.
    if split_method == Some(SplitMethod::Random) {
        if config.has_test_set() {
            let test_pairs = holdout::choose_random_pairs(&train.pairs, &users, &items, config.split.test, &config);
            train.pairs = train.pairs.retain_entries(|user, item, _| !test_pairs.contains(user, item));
            row_counts.test = train.merge_record.total_log_rows(&test_pairs);
            left_out_pairs.extend(test_pairs.pairs_where(|_, _| true));
            test_stage_pairs = Some((train.clone(), test_pairs));
        }
        valid_pairs = holdout::choose_random_pairs(&train.pairs, &users, &items, config.split.valid, &config);
        train.pairs = train.pairs.retain_entries(|user, item, _| !valid_pairs.contains(user, item));
        row_counts.valid = train.merge_record.total_log_rows(&valid_pairs);
        row_counts.train -= row_counts.valid + row_counts.test;
    }
    on_progress(DataStep::SplittingPairs.progress(1, 2))?;
    if config.data.value.is_some() && config.data.value_transform == ValueTransform::Log && !config.predicts_ratings() {
        config.data.value_scale.get_or_insert_with(|| pairs::default_value_scale(&train.pairs));
    }
    let left_out_pairs = [left_out_pairs, valid_merge_record.zero_sum_pairs, pairs_without_value.clone()].concat();
    let interactions = builder.assemble(train, valid_pairs, left_out_pairs, &config, &mut counts);
    // Training on the validation file holds nothing out, so the warnings treat it like `split.method = "none"`.
    let effective_split_method = split_method.or(config.data.train_on_valid.then_some(SplitMethod::None));
    warnings.extend(counts.warnings(&config, effective_split_method));

    let assemble_if_trainable = |train: TrainingPairs, held_out, left_out| {
        let is_trainable = has_trainable_pairs(&train.pairs, &config);
        is_trainable.then(|| builder.assemble(train, held_out, left_out, &config, &mut InteractionCounts::default()))
    };
    let test_stage =
        test_stage_pairs.and_then(|(train, test_pairs)| assemble_if_trainable(train, test_pairs, Vec::new()));
    // In the test stage, the `valid` matrix holds the test pairs.
    let test_stage = test_stage.filter(|stage| stage.valid.nonzeros() > 0).map(Arc::new);
    if config.has_test_set() && test_stage.is_none() {
        warnings.push(Warning::new(
            WarningKind::Split,
            "the test set has no pair that could be scored: its users or items are new, or its pairs are repeats",
        ));
    }
    let final_fit_pairs = final_fit_pairs.map(|pairs| pairs.without_rare_pairs(&config, on_progress)).transpose()?;
    let final_fit = final_fit_pairs.and_then(|pairs| {
        let nothing_held_out = SparseRows::with_capacity(users.len(), items.len(), 0);
        let interactions = assemble_if_trainable(pairs, nothing_held_out, pairs_without_value)?;
        Some(Arc::new(FinalFitInteractions { interactions, row_count: final_fit_row_count }))
    });
    if config.has_final_fit() && final_fit.is_none() {
        warnings.push(Warning::new(
            WarningKind::NoFinalFit,
            "with the held-out rows added, no pair has a positive sum, so there is no final fit",
        ));
    }
    let guessed_columns = guessed_columns(given_data_config, &config.data);
    Ok(LoadedInteractions {
        interactions,
        final_fit,
        test_stage,
        row_counts,
        counts,
        split_summary,
        hash,
        split_method,
        data_config: config.data,
        guessed_columns,
        detected_properties,
        warnings,
        prepare_seconds: read_finished_at.elapsed().as_secs_f64(),
    })
}

/// The column of each role that is set in `resolved` but not in `given`, keyed by the role's setting.
fn guessed_columns(given: &DataConfig, resolved: &DataConfig) -> BTreeMap<String, String> {
    let unset_roles = InteractionRole::VARIANTS.iter().copied().filter(|&role| given.column_of(role).is_none());
    unset_roles.filter_map(|role| Some((role.setting_key().into(), resolved.column_of(role)?.into()))).collect()
}

/// Builds the [`Interactions`] of each stage of a run (validation, test and final fit). Its ids are those of all the
/// rows that were read.
#[derive(Clone, Copy)]
struct InteractionsBuilder<'a> {
    users: &'a DistinctIds,
    items: &'a DistinctIds,
    item_names: Option<&'a ItemNames>,
    time_column: Option<&'a Column>,
}

impl InteractionsBuilder<'_> {
    /// Merges the rows of each user-item pair. With `data.min_rating`, also turns ratings into likes and dislikes.
    fn merge_into_pairs<Batch>(
        &self,
        batches: Vec<Batch>,
        config: &Config,
        on_progress: ProgressFn,
    ) -> Result<(SparseRows, MergeRecord)>
    where
        Batch: Borrow<EventBatch> + Send + Sync,
    {
        let shape = (self.users.len(), self.items.len());
        let has_values = || batches.iter().any(|batch| !batch.borrow().values.is_empty());
        match config.data.min_rating {
            // A validation file may have no ratings, and then each of its rows is liked.
            MinRating::AtLeast(min_rating) if has_values() => {
                let are_ratings = true;
                let (mut pairs, merge_record) = pairs::merge_rows(batches, shape, are_ratings, on_progress)?;
                likes::convert_to_implicit_feedback(&mut pairs, min_rating);
                Ok((pairs, merge_record))
            }
            _ => pairs::merge_rows(batches, shape, config.predicts_ratings(), on_progress),
        }
    }

    /// Like [`Self::merge_into_pairs`], and also finds each pair's age if the rows have times.
    fn training_pairs<Batch>(
        &self,
        batches: Vec<Batch>,
        config: &Config,
        on_progress: ProgressFn,
    ) -> Result<TrainingPairs>
    where
        Batch: Borrow<EventBatch> + Send + Sync,
    {
        let shape = (self.users.len(), self.items.len());
        let ages = self
            .time_column
            .and_then(|time| PairAges::from_events(batches.iter().map(Batch::borrow).collect(), shape, time));
        let (pairs, merge_record) = self.merge_into_pairs(batches, config, on_progress)?;
        Ok(TrainingPairs { pairs, merge_record, ages, rare_pairs: Vec::new() })
    }

    /// `left_out` has the pairs that occur in the interaction log but that neither `train` nor `valid` accounts for.
    fn assemble(
        &self,
        train: TrainingPairs,
        valid: SparseRows,
        left_out: Vec<Pair>,
        config: &Config,
        counts: &mut InteractionCounts,
    ) -> Interactions {
        let Self { users, items, item_names, .. } = *self;
        let TrainingPairs { pairs: train, merge_record, ages, rare_pairs } = train;
        // The buy-again baseline ranks a user's items by their numbers of rows.
        let keeps_row_counts = config.eval.include_seen || config.model.kind == ModelKind::BuyAgain;
        let rows_per_train_pair =
            (keeps_row_counts && !config.predicts_ratings()).then(|| merge_record.log_rows_per_pair(&train));
        let train_pair_ages = ages.map(|ages| ages.ages_of(&train));
        let left_out = [left_out, merge_record.zero_sum_pairs, rare_pairs].concat();
        RawInteractions { users, items, item_names, train, rows_per_train_pair, train_pair_ages, valid, left_out }
            .assemble(config, counts)
    }
}

/// The pairs that one stage trains on.
#[derive(Clone)]
struct TrainingPairs {
    pairs: SparseRows,
    merge_record: MergeRecord,
    ages: Option<PairAges>,
    /// The pairs that were removed because their user or item has too few pairs.
    rare_pairs: Vec<Pair>,
}

impl TrainingPairs {
    fn without_rare_pairs(self, config: &Config, on_progress: ProgressFn) -> Result<Self> {
        let (pairs, rare_pairs) =
            apply_minimum_counts(self.pairs, config.data.min_user_count, config.data.min_item_count, on_progress)?;
        Ok(Self { pairs, rare_pairs, ..self })
    }

    /// Fails if the model needs the pairs' ages, and the time column cannot give them.
    fn check_ages(&self, time_column: Option<&Column>, config: &Config) -> Result<()> {
        let Some(name) =
            time_column.filter(|_| config.needs_interaction_times()).map(|time_column| quote(&time_column.name))
        else {
            return Ok(());
        };
        match (&self.ages, config.data.half_life) {
            (None, _) => Err(Error::input(format!("no training row has a time in {name}. Choose another data.time"))),
            (Some(ages), HalfLife::Days(_)) if !ages.has_known_unit() => Err(Error::input(format!(
                "{name} holds numbers that are not Unix times. Give data.half_life as a number in the column's own unit"
            ))),
            _ => Ok(()),
        }
    }
}

/// The rows of the training file and of any validation file, without those that lack a required value.
struct LoadedFiles {
    /// The ids of both files, and the training file's events.
    numbered: NumberedEvents,
    /// The validation file's events.
    valid: Vec<EventBatch>,
    /// The pairs of the rows in either file that were skipped because they have no value.
    pairs_without_value: Vec<Pair>,
    /// The training file's user, item and other columns.
    columns: InteractionColumns,
    /// The training file's name.
    file_name: String,
    /// The number of rows in both files, including the malformed rows that the reader skipped.
    row_count: u64,
    /// The number of rows that `data.filter` excluded.
    filtered_out_row_count: u64,
    hash: String,
    detected_properties: Vec<DetectedProperty>,
    warnings: Vec<Warning>,
    read_finished_at: Instant,
}

impl LoadedFiles {
    /// Reads the files, and writes into `config` the columns whose roles it guessed.
    fn read(config: &mut Config, on_progress: ProgressFn) -> Result<Self> {
        let options = ReadOptions::of(config);
        let mut table = open_non_empty(&config.data.path, &options, on_progress)?;
        let dropped_value_column = guess_column_roles(config, &table, on_progress)?;
        let split_method = holdout::interaction_split_method(config);
        let recipe = table.derive_and_filter(&config.data, on_progress)?;
        let mut columns =
            InteractionColumns::for_training(&table, config, split_method.is_some_and(SplitMethod::needs_times))?;
        columns.warnings.extend(dropped_value_column.map(|name| {
            let name = quote(&name);
            Warning::new(
                WarningKind::UnusedColumn,
                format!("many rows have no {name} above 0, so each row counts 1. To use that column, set data.value"),
            )
        }));
        let mut valid_file = None;
        if let Some(path) = &config.data.valid {
            let mut valid_table = open_non_empty(path, &options, on_progress)?;
            let needed_columns = [Some(&columns.user), Some(&columns.item), columns.value.as_ref()];
            let needed_names: Vec<_> =
                needed_columns.into_iter().flatten().map(|column| column.name.as_str()).collect();
            valid_table.apply_recipe(&recipe, &needed_names, on_progress)?;
            let mut valid_columns = InteractionColumns::for_validation(&valid_table, config)?;
            if config.data.train_on_valid {
                valid_columns = valid_columns.with_times_like(&valid_table, columns.time.as_ref());
            }
            valid_file = Some((valid_table, valid_columns));
        }

        let mut reader = EventReader::default();
        let train_batch_count =
            tracing::info_span!("read_rows").in_scope(|| reader.read(&table, &mut columns, on_progress))?;
        let mut hash = table.hash(on_progress)?;
        if let Some((valid_table, valid_columns)) = &mut valid_file {
            reader.read(valid_table, valid_columns, on_progress)?;
            hash = combine_train_and_valid_hashes(&hash, &valid_table.hash(on_progress)?);
        }
        let tables = || std::iter::once(&table).chain(valid_file.as_ref().map(|(table, _)| table));
        let row_count = tables().map(|table| table.rows() + table.bad_row_count()).sum();
        let filtered_out_row_count = tables().map(|table| table.filtered_out_row_count()).sum();
        let detected_properties = DetectedProperty::merge(tables().flat_map(|table| table.detected_properties()));
        let read_finished_at = Instant::now();
        let mut numbered = tracing::info_span!("number_ids").in_scope(|| reader.finish());
        let mut valid = numbered.batches.split_off(train_batch_count);

        if let Some((valid_table, _)) = &valid_file {
            let (train_side, valid_side) = ((&table, &numbered.batches[..]), (valid_table, &mut valid[..]));
            let warning = overlap::skip_copies_of_training_rows(train_side, valid_side, config, on_progress)?;
            columns.warnings.extend(warning);
        }
        let mut pairs_without_value =
            events::remove_incomplete_rows(&mut numbered.batches, &mut columns, table.filtered_out_row_count());
        let (file_name, mut warnings) = (table.name().to_owned(), std::mem::take(&mut columns.warnings));
        if events::row_count(&numbered.batches) == 0 {
            return Err(no_complete_row_error(&file_name, &warnings));
        }
        if let Some((valid_table, valid_columns)) = &mut valid_file {
            pairs_without_value.extend(events::remove_incomplete_rows(
                &mut valid,
                valid_columns,
                valid_table.filtered_out_row_count(),
            ));
            warnings.extend(valid_columns.warnings.iter().map(|warning| warning.in_file(valid_table.name())));
        }
        Ok(Self {
            numbered,
            valid,
            pairs_without_value,
            columns,
            file_name,
            row_count,
            filtered_out_row_count,
            hash,
            detected_properties,
            warnings,
            read_finished_at,
        })
    }
}

/// Guesses the columns of the roles that `config` leaves unset. A guessed value column is dropped again if too many
/// rows lack a value, unless the model needs it for its ratings. Returns the name of a column that was dropped.
fn guess_column_roles(config: &mut Config, table: &Table, on_progress: ProgressFn) -> Result<Option<String>> {
    let is_value_optional = config.data.value.is_none() && !config.predicts_ratings();
    guess::fill_interaction_roles(config, &table.fields());
    let has_optional_guess = is_value_optional && config.data.value.is_some();
    let unusable_column = if has_optional_guess { guess::unusable_value_column(table, on_progress)? } else { None };
    Ok(config.data.value.take_if(|name| unusable_column.as_deref() == Some(name.as_str())))
}

fn no_complete_row_error(file: &str, warnings: &[Warning]) -> Error {
    Error::input(format!("{file} has no complete row: {}", warning::join(warnings, "; ")))
}

/// Whether there is a pair to learn from: any rating, or for implicit feedback a positive value.
fn has_trainable_pairs(train: &SparseRows, config: &Config) -> bool {
    let are_ratings = config.predicts_ratings();
    train.values.iter().any(|value| are_ratings || *value > 0.0)
}

fn require_trainable_pairs(train: &SparseRows, file: &str, config: &Config) -> Result<()> {
    if has_trainable_pairs(train, config) {
        return Ok(());
    }
    let value = quote(config.data.value.as_deref().unwrap_or_default());
    if let MinRating::AtLeast(rating) = config.data.min_rating {
        return Err(Error::input(format!(
            "{file}: no training pair's {value} reaches {rating}. Lower data.min_rating"
        )));
    }
    Err(Error::input(format!(
        "{file}: {value} sums to 0 or less for every training pair, so there is no positive feedback. Choose another \
         value, or count each row as 1 by leaving data.value unset with data.guess=time,label"
    )))
}
