//! From a config to a [`Log`], step by step.

use std::time::Instant;

use rayon::prelude::*;

use super::assembly::Parts;
use super::events::{self, Events, Read, Reader};
use super::labels::Labels;
use super::roles::Roles;
use super::{Log, LogCounts, SparseRows, holdout, pairs};
use crate::config::{Config, SplitMethod};
use crate::data::load::{hash_of_both, open_with_rows};
use crate::data::split::PartFacts;
use crate::data::{Detected, PartsFacts, ReadOptions, RowCounts, Step, Watch, clock};
use crate::error::{Error, Result};
use crate::text::quote;

pub struct LoadedLog {
    pub log: Log,
    pub rows: RowCounts,
    pub counts: LogCounts,
    /// Empty unless the split is by time.
    pub parts: PartsFacts,
    /// As a table's.
    pub hash: String,
    /// `None` when a validation file took the place of a split.
    pub split: Option<SplitMethod>,
    pub detected: Vec<Detected>,
    pub warnings: Vec<String>,
    /// From the last row being read: numbering the ids, and making and splitting the pairs.
    pub prepare_seconds: f64,
}

pub fn load_log(config: &Config, watch: Watch) -> Result<LoadedLog> {
    let split = holdout::split_of_log(config);
    let Files { read, mut valid, roles, name, rows, filtered, hash, detected, mut warnings, read_at } =
        Files::read(config, split, watch)?;
    let Read { users, items, labels, events: mut train } = read;
    let labels = roles.label.is_some().then(|| Labels::choose(&mut train, labels, items.len()));
    let trains_on_all = split.is_none() && config.data.train_on_valid;
    if trains_on_all {
        train.append(&mut valid);
    }
    let mut parts = PartsFacts::default();
    if split.is_some_and(SplitMethod::needs_times) {
        (train, valid) = split_by_time(train, users.len(), split, &roles, config)?;
        [parts.train, parts.valid] = [&mut train, &mut valid].map(|events| take_times(events, &roles));
    }
    let (train_rows, valid_rows) = (events::rows(&train), events::rows(&valid));
    let mut rows = RowCounts {
        read: rows,
        skipped: rows - train_rows - valid_rows,
        filtered,
        train: train_rows,
        valid: valid_rows,
        test: 0,
    };

    let (shape, mut counts) = ((users.len(), items.len()), LogCounts::default());
    let (train, tally) = pairs::combine(train, shape, config.has_ratings(), watch)?;
    let (mut valid, valid_tally) = pairs::combine(valid, shape, config.has_ratings(), watch)?;
    counts.pairs.cancelled = tally.cancelled + valid_tally.cancelled;
    check_wanted(&train, &name, config)?;
    let before = train.nonzeros();
    let mut train = pairs::keep_common(train, config.data.min_user_count, config.data.min_item_count, watch)?;
    counts.pairs.rare = (before - train.nonzeros()) as u64;
    if !has_wanted(&train, config) {
        return Err(Error::input(format!(
            "the minimum counts leave nothing of {name} to train on. Lower data.min_user_count or data.min_item_count"
        )));
    }

    watch(Step::Splitting.at(0, 2))?;
    if split == Some(SplitMethod::Random) {
        valid = holdout::at_random(&train, &users, &items, config);
        train = train.retained(|user, item, _| !valid.has(user, item));
        rows.valid = tally.rows_of(&valid);
        rows.train -= rows.valid;
    }
    watch(Step::Splitting.at(1, 2))?;
    let train_rows = (config.eval.include_seen && !config.has_ratings()).then(|| tally.rows_of_each(&train));
    let log = Parts { users, items, labels, train, train_rows, valid }.assemble(config, &mut counts);
    warnings.extend(counts.warnings(config, split.or(trains_on_all.then_some(SplitMethod::None))));
    let prepare_seconds = read_at.elapsed().as_secs_f64();
    Ok(LoadedLog { log, rows, counts, parts, hash, split, detected, warnings, prepare_seconds })
}

/// The complete rows of the training file and of any validation file.
struct Files {
    /// With the training file's events.
    read: Read,
    valid: Vec<Events>,
    /// Of the training file.
    roles: Roles,
    name: String,
    rows: u64,
    filtered: u64,
    hash: String,
    detected: Vec<Detected>,
    warnings: Vec<String>,
    read_at: Instant,
}

impl Files {
    fn read(config: &Config, split: Option<SplitMethod>, watch: Watch) -> Result<Self> {
        let options = ReadOptions::of(config);
        let mut table = open_with_rows(&config.data.path, &options, watch)?;
        let recipe = table.apply(&config.data, watch)?;
        let mut roles = Roles::of_training(&table, config, split.is_some_and(SplitMethod::needs_times))?;
        let mut other = config.data.valid.as_ref().map(|path| open_with_rows(path, &options, watch)).transpose()?;
        let names = [Some(&roles.user), Some(&roles.item), roles.value.as_ref()];
        let names: Vec<_> = names.into_iter().flatten().map(|column| column.name.as_str()).collect();
        other.iter_mut().try_for_each(|table| table.follow(&recipe, &names, watch))?;
        let mut other =
            other.map(|table| Roles::of_validation(&table, config).map(|roles| (table, roles))).transpose()?;

        let mut reader = Reader::default();
        let batches = reader.read(&table, &mut roles, watch)?;
        let mut hash = table.hash(watch)?;
        if let Some((table, roles)) = &mut other {
            reader.read(table, roles, watch)?;
            hash = hash_of_both(&hash, &table.hash(watch)?);
        }
        let tables = || std::iter::once(&table).chain(other.as_ref().map(|(table, _)| table));
        let rows = tables().map(|table| table.rows() + table.bad_rows()).sum();
        let filtered = tables().map(|table| table.filtered_rows()).sum();
        let detected = Detected::merge(tables().flat_map(|table| table.detected()));
        let read_at = Instant::now();
        let mut read = reader.finish();
        let mut valid = read.events.split_off(batches);

        if let Some((valid_table, _)) = &other {
            let files = ((&table, &read.events[..]), (valid_table, &mut valid[..]));
            roles.warnings.extend(super::overlap::skip_trained_rows(files.0, files.1, config, watch)?);
        }
        events::skip_incomplete(&mut read.events, &mut roles, table.filtered_rows());
        let (name, mut warnings) = (table.name().to_owned(), std::mem::take(&mut roles.warnings));
        if events::rows(&read.events) == 0 {
            return Err(Error::input(format!("{name} has no complete row: {}", warnings.join("; "))));
        }
        if let Some((table, roles)) = &mut other {
            events::skip_incomplete(&mut valid, roles, table.filtered_rows());
            warnings.extend(roles.warnings.iter().map(|warning| format!("{}: {warning}", table.name())));
        }
        Ok(Self { read, valid, roles, name, rows, filtered, hash, detected, warnings, read_at })
    }
}

fn split_by_time(
    events: Vec<Events>,
    users: usize,
    split: Option<SplitMethod>,
    roles: &Roles,
    config: &Config,
) -> Result<(Vec<Events>, Vec<Events>)> {
    if split == Some(SplitMethod::Latest) {
        let cuts = holdout::cut_of_each(&events, users, config.split.valid);
        return Ok(holdout::by_time(events, |user| cuts[user]));
    }
    let Some((typed, column)) = config.split.valid_from.as_ref().zip(roles.time.as_ref()) else {
        let cut = holdout::cut_of_all(&events, config.split.valid);
        return Ok(holdout::by_time(events, |_| cut));
    };
    let cut = clock::key_of("split.valid_from", typed, column)?;
    let (train, valid) = holdout::by_time(events, |_| Some(cut));
    let (place, fix) = match (events::rows(&train), events::rows(&valid)) {
        (0, _) => ("before", "later"),
        (_, 0) => ("at or after", "earlier"),
        _ => return Ok((train, valid)),
    };
    let (name, typed) = (quote(&column.name), quote(typed));
    Err(Error::input(format!("no row's {name} is {place} {typed}. Set split.valid_from {fix}")))
}

/// What a part's times span. They are needed for nothing else.
fn take_times(events: &mut [Events], roles: &Roles) -> Option<PartFacts> {
    let span = |events: &mut Events| {
        let times = std::mem::take(&mut events.times);
        Some([*times.iter().min()?, *times.iter().max()?])
    };
    let spans = events.par_iter_mut().filter_map(span);
    let span = spans.reduce_with(|one, other| [one[0].min(other[0]), one[1].max(other[1])]);
    PartFacts::new(events::rows(events), span.zip(roles.time.as_ref()))
}

fn has_wanted(train: &SparseRows, config: &Config) -> bool {
    let are_ratings = config.has_ratings();
    train.values.iter().any(|value| are_ratings || *value > 0.0)
}

fn check_wanted(train: &SparseRows, file: &str, config: &Config) -> Result<()> {
    if has_wanted(train, config) {
        return Ok(());
    }
    let value = quote(config.data.value.as_deref().unwrap_or_default());
    Err(Error::input(format!(
        "{file}: {value} sums to 0 or less for every training pair, so no item is wanted. Choose another value, or \
         none to count each row as 1"
    )))
}
