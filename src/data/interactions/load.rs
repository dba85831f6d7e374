//! Loads a [`Log`] as a config describes: reads the files, combines rows into pairs, filters them and splits them.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use strum::VariantArray;

use super::assembly::Parts;
use super::events::{self, Events, Read, Reader};
use super::labels::Labels;
use super::minimum_counts::apply_minimum_counts;
use super::numbering::Names;
use super::pairs::MergeCounts;
use super::periods::{Periods, TestPeriod};
use super::roles::Roles;
use super::timeline::PairAges;
use super::{Log, LogCounts, Pair, SparseRows, holdout, likes, pairs};
use crate::config::{Config, DataConfig, HalfLife, LogRole, MinRating, ModelKind, SplitMethod, ValueTransform};
use crate::data::dataset::guess;
use crate::data::dataset::load::{hash_of_both, open_with_rows};
use crate::data::io::source::Column;
use crate::data::{Detected, ReadOptions, RowCounts, SplitSummary, Step, Watch};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{self, Warning, WarningKind};

pub struct LoadedLog {
    /// The interactions that the validation stage trains on and is scored on.
    pub log: Log,
    /// `None` if the run has no final fit.
    pub whole: Option<Arc<WholeLog>>,
    /// Trains on everything before the test set, and is scored on that set.
    pub test: Option<Arc<Log>>,
    pub rows: RowCounts,
    pub counts: LogCounts,
    /// Empty unless the split is by time.
    pub parts: SplitSummary,
    /// The hash of the data files, computed as for a table.
    pub hash: String,
    /// `None` when a validation file took the place of a split.
    pub split: Option<SplitMethod>,
    /// `[data]` with the guessed roles, and the scale that quantities were divided by.
    pub settings: DataConfig,
    /// The columns that were guessed, by their settings' keys.
    pub guessed: BTreeMap<String, String>,
    pub detected: Vec<Detected>,
    pub warnings: Vec<Warning>,
    /// The time spent after the last row was read, on numbering the ids and on building and splitting the pairs.
    pub prepare_seconds: f64,
}

/// Every row of an interaction log with none held out, for the final fit.
pub struct WholeLog {
    pub log: Log,
    pub rows: u64,
}

impl LoadedLog {
    /// Writes the settings that loading inferred from the data into `config`.
    pub fn resolve_config(&self, config: &mut Config) {
        config.split.method = self.split;
        for &role in LogRole::VARIANTS {
            config.data.set_column(role, self.settings.column_of(role));
        }
        config.data.guess.clone_from(&self.settings.guess);
        config.data.value_scale = self.settings.value_scale;
        config.data.min_rating = self.settings.min_rating;
    }
}

pub fn load_log(config: &Config, watch: Watch) -> Result<LoadedLog> {
    let (given, mut config) = (&config.data, config.clone());
    let Files { read, valid, valueless, roles, name, rows, filtered, hash, detected, mut warnings, read_finished_at } =
        Files::read(&mut config, watch)?;
    let Read { users, items, labels, events: mut train } = read;
    let labels = roles.label.is_some().then(|| Labels::choose(&mut train, labels, items.len()));
    config.data.min_rating = likes::resolve_min_rating(&train, &config);
    if config.data.value.is_none() && config.data.min_rating != MinRating::Off {
        return Err(Error::input("data.min_rating needs ratings. Name their column with --value or data.value"));
    }
    let time = roles.time.as_ref().filter(|_| !config.has_ratings());
    let builder = Builder { users: &users, items: &items, labels: labels.as_ref(), time };
    let whole_rows = events::rows(&train);
    let whole = match config.has_final_fit() {
        true => Some(builder.combine(Vec::<&Events>::from_iter(&train), &config, watch)?),
        false => None,
    };

    let Periods { train, valid, test, mut left_out, split, parts } =
        Periods::new(train, valid, users.len(), &roles, &config, &mut warnings)?;
    let (train_rows, valid_rows) = (events::rows(&train), events::rows(&valid));
    let test_rows = test.as_ref().map_or(0, |test| events::rows(&test.rows));
    if train_rows == 0 {
        return Err(no_complete_row(&name, &warnings));
    }
    let mut rows = RowCounts {
        read: rows,
        skipped: rows - train_rows - valid_rows - test_rows,
        filtered,
        train: train_rows,
        valid: valid_rows,
        test: test_rows,
    };

    let mut counts = LogCounts::default();
    let mut train = builder.combine(train, &config, watch)?;
    let (mut valid, valid_merges) = builder.pairs(valid, &config, watch)?;
    counts.pairs.cancelled = (train.merges.cancelled.len() + valid_merges.cancelled.len()) as u64;
    check_positive_pairs(&train.pairs, &name, &config)?;
    train = train.without_rare(&config, watch)?;
    counts.pairs.rare = train.rare.len() as u64;
    if !has_positive_pairs(&train.pairs, &config) {
        return Err(Error::input(format!(
            "the minimum counts leave nothing of {name} to train on. Lower data.min_user_count or data.min_item_count"
        )));
    }
    train.check_ages(time, &config)?;

    watch(Step::Splitting.at(0, 2))?;
    let mut test_stage = None;
    if let Some(TestPeriod { earlier, rows }) = test {
        left_out.extend(rows.iter().flat_map(Events::pairs));
        let earlier = builder.combine(earlier, &config, watch)?.without_rare(&config, watch)?;
        test_stage = Some((earlier, builder.pairs(rows, &config, watch)?.0));
    }
    if split == Some(SplitMethod::Random) {
        if config.has_test_set() {
            let test = holdout::at_random(&train.pairs, &users, &items, config.split.test, &config);
            train.pairs = train.pairs.retained(|user, item, _| !test.has(user, item));
            rows.test = train.merges.rows_of(&test);
            left_out.extend(test.pairs_where(|_, _| true));
            test_stage = Some((train.clone(), test));
        }
        valid = holdout::at_random(&train.pairs, &users, &items, config.split.valid, &config);
        train.pairs = train.pairs.retained(|user, item, _| !valid.has(user, item));
        rows.valid = train.merges.rows_of(&valid);
        rows.train -= rows.valid + rows.test;
    }
    watch(Step::Splitting.at(1, 2))?;
    if config.data.value.is_some() && config.data.value_transform == ValueTransform::Log && !config.has_ratings() {
        config.data.value_scale.get_or_insert_with(|| pairs::default_value_scale(&train.pairs));
    }
    let left_out = [left_out, valid_merges.cancelled, valueless.clone()].concat();
    let log = builder.assemble(train, valid, left_out, &config, &mut counts);
    warnings.extend(counts.warnings(&config, split.or(config.data.train_on_valid.then_some(SplitMethod::None))));

    let assemble = |train: Combined, held_out, left_out| {
        let is_trainable = has_positive_pairs(&train.pairs, &config);
        is_trainable.then(|| builder.assemble(train, held_out, left_out, &config, &mut LogCounts::default()))
    };
    let test = test_stage.and_then(|(earlier, test)| assemble(earlier, test, Vec::new()));
    let test = test.filter(|test| test.valid.nonzeros() > 0).map(Arc::new);
    if config.has_test_set() && test.is_none() {
        warnings.push(Warning::new(
            WarningKind::Split,
            "the test set has no pair that could be scored: its users or items are new, or its pairs are repeats",
        ));
    }
    let whole = whole.map(|whole| whole.without_rare(&config, watch)).transpose()?;
    let whole =
        whole.and_then(|whole| assemble(whole, SparseRows::with_capacity(users.len(), items.len(), 0), valueless));
    let whole = whole.map(|log| Arc::new(WholeLog { log, rows: whole_rows }));
    if config.has_final_fit() && whole.is_none() {
        warnings.push(Warning::new(
            WarningKind::NoFinalFit,
            "with the held-out rows added, no pair has a positive sum, so there is no final fit",
        ));
    }
    let unset_roles = LogRole::VARIANTS.iter().copied().filter(|&role| given.column_of(role).is_none());
    let guessed =
        unset_roles.filter_map(|role| Some((role.key().into(), config.data.column_of(role)?.into()))).collect();
    let (settings, prepare_seconds) = (config.data, read_finished_at.elapsed().as_secs_f64());
    Ok(LoadedLog {
        log,
        whole,
        test,
        rows,
        counts,
        parts,
        hash,
        split,
        settings,
        guessed,
        detected,
        warnings,
        prepare_seconds,
    })
}

/// Builds the [`Log`] of each stage of a run, from the ids of all the rows.
#[derive(Clone, Copy)]
struct Builder<'a> {
    users: &'a Names,
    items: &'a Names,
    labels: Option<&'a Labels>,
    time: Option<&'a Column>,
}

impl Builder<'_> {
    fn pairs<Batch>(&self, events: Vec<Batch>, config: &Config, watch: Watch) -> Result<(SparseRows, MergeCounts)>
    where
        Batch: Borrow<Events> + Send + Sync,
    {
        let shape = (self.users.len(), self.items.len());
        match config.data.min_rating {
            // A validation file may have no ratings, and then each of its rows is liked.
            MinRating::AtLeast(rating) if events.iter().any(|events| !events.borrow().values.is_empty()) => {
                let (mut pairs, merges) = pairs::combine(events, shape, true, watch)?;
                likes::to_feedback(&mut pairs, rating);
                Ok((pairs, merges))
            }
            _ => pairs::combine(events, shape, config.has_ratings(), watch),
        }
    }

    fn combine<Batch>(&self, events: Vec<Batch>, config: &Config, watch: Watch) -> Result<Combined>
    where
        Batch: Borrow<Events> + Send + Sync,
    {
        let shape = (self.users.len(), self.items.len());
        let ages = self.time.and_then(|time| PairAges::of(events.iter().map(Batch::borrow).collect(), shape, time));
        let (pairs, merges) = self.pairs(events, config, watch)?;
        Ok(Combined { pairs, merges, ages, rare: Vec::new() })
    }

    /// `left_out` has the log's pairs that neither `train` nor `valid` accounts for.
    fn assemble(
        &self,
        train: Combined,
        valid: SparseRows,
        left_out: Vec<Pair>,
        config: &Config,
        counts: &mut LogCounts,
    ) -> Log {
        let (Self { users, items, labels, .. }, Combined { pairs: train, merges, ages, rare }) = (*self, train);
        let counts_rows = config.eval.include_seen || config.model.kind == ModelKind::BuyAgain;
        let train_rows = (counts_rows && !config.has_ratings()).then(|| merges.rows_of_each(&train));
        let timeline = ages.map(|ages| ages.timeline_of(&train));
        let left_out = [left_out, merges.cancelled, rare].concat();
        Parts { users, items, labels, train, train_rows, timeline, valid, left_out }.assemble(config, counts)
    }
}

/// The pairs that one stage trains on.
#[derive(Clone)]
struct Combined {
    pairs: SparseRows,
    merges: MergeCounts,
    ages: Option<PairAges>,
    /// The pairs that the minimum counts removed.
    rare: Vec<Pair>,
}

impl Combined {
    fn without_rare(self, config: &Config, watch: Watch) -> Result<Self> {
        let (pairs, rare) =
            apply_minimum_counts(self.pairs, config.data.min_user_count, config.data.min_item_count, watch)?;
        Ok(Self { pairs, rare, ..self })
    }

    /// Fails if the model needs ages that the times cannot give.
    fn check_ages(&self, time: Option<&Column>, config: &Config) -> Result<()> {
        let Some(name) = time.filter(|_| config.needs_ages()).map(|time| quote(&time.name)) else { return Ok(()) };
        match (&self.ages, config.data.half_life) {
            (None, _) => Err(Error::input(format!("no training row has a time in {name}. Choose another data.time"))),
            (Some(ages), HalfLife::Days(_)) if !ages.knows_days() => Err(Error::input(format!(
                "{name} holds numbers that are not Unix times. Give data.half_life as a number in the column's own unit"
            ))),
            _ => Ok(()),
        }
    }
}

/// The complete rows of the training file and of any validation file.
struct Files {
    /// The ids of both files, and the training file's events.
    read: Read,
    valid: Vec<Events>,
    /// The pairs of the rows in either file that were skipped because they have no value.
    valueless: Vec<Pair>,
    /// The training file's columns.
    roles: Roles,
    name: String,
    rows: u64,
    filtered: u64,
    hash: String,
    detected: Vec<Detected>,
    warnings: Vec<Warning>,
    read_finished_at: Instant,
}

impl Files {
    /// Fills in the roles that `config` leaves to be guessed.
    fn read(config: &mut Config, watch: Watch) -> Result<Self> {
        let options = ReadOptions::of(config);
        let mut table = open_with_rows(&config.data.path, &options, watch)?;
        let is_value_optional = config.data.value.is_none() && !config.has_ratings();
        guess::fill_log_roles(config, &table.fields());
        let unusable = match is_value_optional && config.data.value.is_some() {
            true => guess::unusable_value(&table, watch)?,
            false => None,
        };
        let unused_value = config.data.value.take_if(|name| unusable.as_deref() == Some(name.as_str()));
        let split = holdout::split_of_log(config);
        let recipe = table.apply(&config.data, watch)?;
        let mut roles = Roles::of_training(&table, config, split.is_some_and(SplitMethod::needs_times))?;
        roles.warnings.extend(unused_value.map(|name| {
            let name = quote(&name);
            Warning::new(
                WarningKind::UnusedColumn,
                format!("many rows have no {name} above 0, so each row counts 1. To use that column, set data.value"),
            )
        }));
        let mut other = config.data.valid.as_ref().map(|path| open_with_rows(path, &options, watch)).transpose()?;
        let names = [Some(&roles.user), Some(&roles.item), roles.value.as_ref()];
        let names: Vec<_> = names.into_iter().flatten().map(|column| column.name.as_str()).collect();
        other.iter_mut().try_for_each(|table| table.follow(&recipe, &names, watch))?;
        let mut other =
            other.map(|table| Roles::of_validation(&table, config).map(|roles| (table, roles))).transpose()?;
        if config.data.train_on_valid {
            other = other.map(|(table, valid_roles)| {
                let valid_roles = valid_roles.with_times_like(&table, roles.time.as_ref());
                (table, valid_roles)
            });
        }

        let mut reader = Reader::default();
        let batches = tracing::info_span!("read_rows").in_scope(|| reader.read(&table, &mut roles, watch))?;
        let mut hash = table.hash(watch)?;
        if let Some((table, roles)) = &mut other {
            reader.read(table, roles, watch)?;
            hash = hash_of_both(&hash, &table.hash(watch)?);
        }
        let tables = || std::iter::once(&table).chain(other.as_ref().map(|(table, _)| table));
        let rows = tables().map(|table| table.rows() + table.bad_rows()).sum();
        let filtered = tables().map(|table| table.filtered_rows()).sum();
        let detected = Detected::merge(tables().flat_map(|table| table.detected()));
        let read_finished_at = Instant::now();
        let mut read = tracing::info_span!("number_ids").in_scope(|| reader.finish());
        let mut valid = read.events.split_off(batches);

        if let Some((valid_table, _)) = &other {
            let files = ((&table, &read.events[..]), (valid_table, &mut valid[..]));
            roles.warnings.extend(super::overlap::skip_trained_rows(files.0, files.1, config, watch)?);
        }
        let mut valueless = events::skip_incomplete(&mut read.events, &mut roles, table.filtered_rows());
        let (name, mut warnings) = (table.name().to_owned(), std::mem::take(&mut roles.warnings));
        if events::rows(&read.events) == 0 {
            return Err(no_complete_row(&name, &warnings));
        }
        if let Some((table, roles)) = &mut other {
            valueless.extend(events::skip_incomplete(&mut valid, roles, table.filtered_rows()));
            warnings.extend(roles.warnings.iter().map(|warning| warning.in_file(table.name())));
        }
        Ok(Self { read, valid, valueless, roles, name, rows, filtered, hash, detected, warnings, read_finished_at })
    }
}

fn no_complete_row(file: &str, warnings: &[Warning]) -> Error {
    Error::input(format!("{file} has no complete row: {}", warning::join(warnings, "; ")))
}

fn has_positive_pairs(train: &SparseRows, config: &Config) -> bool {
    let are_ratings = config.has_ratings();
    train.values.iter().any(|value| are_ratings || *value > 0.0)
}

fn check_positive_pairs(train: &SparseRows, file: &str, config: &Config) -> Result<()> {
    if has_positive_pairs(train, config) {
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
