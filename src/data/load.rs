//! From a config to a dataset: columns get their roles and rows their parts.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::source::{Column, Pick, Reading};
use super::target::{self, Labels};
use super::{Batch, BatchSource, Dataset, Detected, Part, ReadOptions, Table, Watch, split};
use crate::config::{Config, DataConfig, Objective, SplitMethod};
use crate::error::{Error, Result};
use crate::text::quote;
use crate::units;

/// Features that take no more than this stay in memory after their first scan.
const KEPT_BYTES: u64 = 64 << 20;

pub struct Loaded {
    pub dataset: Dataset,
    pub rows: RowCounts,
    /// BLAKE3, in hexadecimal: of the file, or of both files' hashes when there are two.
    pub hash: String,
    /// `None` when a validation file took the place of a split.
    pub split: Option<SplitMethod>,
    /// For the logistic objective.
    pub positive: Option<String>,
    pub detected: Vec<Detected>,
    pub warnings: Vec<String>,
}

/// Over the training file and any validation file: `read` is the sum of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct RowCounts {
    pub read: u64,
    pub skipped: u64,
    pub train: u64,
    pub valid: u64,
}

/// Opens the config's files, reads the target and splits the rows. The features are read later,
/// by the dataset's scans.
pub fn load(config: &Config, watch: Watch) -> Result<Loaded> {
    let options = ReadOptions::of(config);
    let table = open_with_rows(&config.data.path, &options, watch)?;
    let Roles { target: target_column, target_is_categorical, features, mut warnings } =
        Roles::assign(&table, &config.data)?;
    let Labels { target, values } =
        target::read(&table, &target_column, target_is_categorical, config, &mut warnings, watch)?;
    warnings.extend(skipped_warning(&values, &target.name));

    let mut hash = table.hash(watch)?;
    let fields = features.iter().map(Column::field).collect();
    let picks = features.iter().map(|column| column.pick.clone()).collect();
    let (files, train_targets, valid_targets, method);
    if let Some(path) = &config.data.valid {
        let valid = open_with_rows(path, &options, watch)?;
        let mut selection = valid.select_like(&features, watch)?;
        let valid_values = target::read_like(&valid, &target_column, &target, watch)?;
        selection.warnings.extend(skipped_warning(&valid_values, &target.name));
        warnings.extend(selection.warnings.iter().map(|warning| format!("{}: {warning}", valid.name())));
        hash = hash_of_both(&hash, &valid.hash(watch)?);

        let (train_parts, valid_parts) = (split::whole(&values, Part::Train), split::whole(&valid_values, Part::Valid));
        train_targets = split::targets_of(&values, &train_parts, Part::Train);
        valid_targets = split::targets_of(&valid_values, &valid_parts, Part::Valid);
        files = vec![File::new(table, picks, train_parts), File::new(valid, selection.picks, valid_parts)];
        method = None;
    } else {
        let chosen = split::method(&config.split, &target)?;
        let parts = split::assign(&values, target.classes.len(), chosen, config.split.valid, config.seed);
        train_targets = split::targets_of(&values, &parts, Part::Train);
        valid_targets = split::targets_of(&values, &parts, Part::Valid);
        warnings.extend(split::check(chosen, &target, &train_targets, &valid_targets)?);
        files = vec![File::new(table, picks, parts)];
        method = Some(chosen);
    }

    let read = files.iter().map(|file| file.table.rows() + file.table.bad_rows()).sum();
    let detected = Detected::merge(files.iter().flat_map(|file| file.table.detected()));
    let (train, valid) = (train_targets.len() as u64, valid_targets.len() as u64);
    Ok(Loaded {
        rows: RowCounts { read, skipped: read - train - valid, train, valid },
        hash,
        split: method,
        positive: target.classes.last().filter(|_| target.objective == Objective::Logistic).cloned(),
        detected,
        warnings,
        dataset: Dataset {
            features: fields,
            target,
            train_targets,
            valid_targets,
            weights: None,
            exposures: None,
            queries: None,
            recipe: super::Recipe::default(),
            source: Box::new(files),
        },
    })
}

pub(super) fn hash_of_both(train: &str, valid: &str) -> String {
    blake3::hash(format!("{train} {valid}").as_bytes()).to_string()
}

pub(super) fn open_with_rows(path: &std::path::Path, options: &ReadOptions, watch: Watch) -> Result<Table> {
    let table = Table::open(path, options, watch)?;
    if table.rows() == 0 {
        let why: String = table.file.warnings.iter().map(|warning| format!(". Note that {warning}")).collect();
        return Err(Error::input(format!("{} has column names but no rows{why}", table.name())));
    }
    Ok(table)
}

fn skipped_warning(values: &[f64], target: &str) -> Option<String> {
    match values.iter().filter(|value| value.is_nan()).count() {
        0 => None,
        1 => Some(format!("1 row has no {target} and was skipped")),
        rows => Some(format!("{} rows have no {target} and were skipped", units::count(rows as u64))),
    }
}

struct Roles {
    target: Column,
    target_is_categorical: bool,
    features: Vec<Column>,
    warnings: Vec<String>,
}

impl Roles {
    fn assign(table: &Table, data: &DataConfig) -> Result<Self> {
        let Some(target) = &data.target else {
            return Err(Error::input(
                "no target is set. Name the column to predict with --target or data.target, or a log's columns with --user and --item",
            ));
        };
        let target = table.column(target, "the target")?;
        let resolve = |names: &[String], setting| -> Result<Vec<&str>> {
            names.iter().map(|name| table.spelling_of(name, setting)).collect()
        };
        let dropped = resolve(&data.drop, "in data.drop")?;
        let categorical = resolve(&data.categorical, "in data.categorical")?;
        if dropped.contains(&target.name.as_str()) {
            return Err(Error::input(format!("{} is the target, so take it out of data.drop", quote(&target.name))));
        }

        let is_categorical = |column: &Column| categorical.contains(&column.name.as_str());
        let features: Vec<Column> = (table.file.columns.iter())
            .filter(|column| column.name != target.name && !dropped.contains(&column.name.as_str()))
            .map(|column| if is_categorical(column) { column.as_category() } else { column.clone() })
            .collect();
        if features.is_empty() {
            let fix = match dropped.len() {
                0 => "It needs at least one more. If it has more, set data.separator",
                _ => "Take one out of data.drop",
            };
            let (file, target) = (table.name(), quote(&target.name));
            return Err(Error::input(format!("{file} has no column left to learn from beside {target}. {fix}")));
        }
        let mut warnings = table.warnings(&dropped);
        warnings.extend(features.iter().flat_map(|column| column.warnings.iter().cloned()));

        // A target whose cells are all numbers stays numeric, so that 1 and 1.0 are one class.
        let target_is_categorical = is_categorical(target);
        let as_text = target_is_categorical && !target.lossless && !matches!(target.pick.reading, Reading::Boolean);
        let target = if as_text { target.as_category() } else { target.clone() };
        Ok(Self { target, target_is_categorical, features, warnings })
    }
}

/// One file's features, and the part of each of its rows.
struct File {
    table: Table,
    picks: Vec<Pick>,
    parts: Vec<Part>,
    kept: OnceLock<Vec<Batch>>,
}

impl File {
    fn new(table: Table, picks: Vec<Pick>, parts: Vec<Part>) -> Self {
        Self { table, picks, parts, kept: OnceLock::new() }
    }

    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[Part]) -> Result<()>) -> Result<()> {
        let mut visit = |batch: &Batch| visit(batch, &self.parts[batch.first_row as usize..][..batch.rows]);
        if let Some(batches) = self.kept.get() {
            self.table.check_unchanged()?;
            return batches.iter().try_for_each(visit);
        }
        let row_bytes: usize = self.picks.iter().map(|pick| pick.reading.bytes()).sum();
        let mut kept = (self.table.rows() * row_bytes as u64 <= KEPT_BYTES).then(Vec::new);
        self.table.lend_picks(&self.picks, &mut |batch| {
            visit(batch)?;
            if let Some(kept) = &mut kept {
                kept.push(Batch { columns: std::mem::take(&mut batch.columns), ..*batch });
            }
            Ok(())
        })?;
        if let Some(kept) = kept {
            self.kept.get_or_init(|| kept);
        }
        Ok(())
    }
}

impl BatchSource for Vec<File> {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[Part]) -> Result<()>) -> Result<()> {
        self.iter().try_for_each(|file| file.scan(visit))
    }
}
