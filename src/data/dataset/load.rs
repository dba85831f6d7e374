//! Loads the dataset that a config describes: assigns roles to the columns and splits the rows.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::audit::{Audit, KnownRows, QueryCounts, skip_trained_rows};
use super::features::{FeatureFile, Features};
use super::groups::{NO_GROUP, renumber};
use super::outcomes::{Outcomes, of_side};
use super::roles::{AuxiliaryColumns, Roles};
use super::share::{Share, check_same_rows, hash_distributed};
use super::split::{self, SetSummary, SplitSet, SplitSummary, Splitter, latest};
use super::target::{self, Labels};
use crate::cluster::Communicator;
use crate::config::{Config, SplitMethod};
use crate::data::io::identity::combine_hashes;
use crate::data::io::scan::free_memory;
use crate::data::io::source::Column;
use crate::data::{Dataset, Detected, Field, Labelled, ReadOptions, Recipe, Table, Target, Watch};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

pub struct Loaded {
    pub dataset: Dataset,
    pub rows: RowCounts,
    pub parts: SplitSummary,
    /// BLAKE3, in hexadecimal: of the file, or of both files' hashes when there are two.
    pub hash: String,
    /// `None` when a validation file took the place of a split.
    pub split: Option<SplitMethod>,
    /// `split.folds`, which is 0 for a single split.
    pub folds: u32,
    pub valid_ids: RowIds,
    /// The column that orders the rows for the out-of-time score, if the run has one.
    pub latest: Option<String>,
    /// The positive class, for the logistic objective.
    pub positive: Option<String>,
    pub detected: Vec<Detected>,
    pub warnings: Vec<Warning>,
}

/// Identifies some rows of one file, in the same way in every fold.
#[derive(Debug, Clone, Default)]
pub struct RowIds {
    /// Each row's number in the file, from 0.
    pub numbers: Vec<u64>,
    /// Each row's query, or else its group in a split by group, or its block of time in a split by time.
    pub groups: Option<Vec<u32>>,
}

/// Row counts over the training file and any validation file. `read` is `skipped + train + valid + test`.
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

/// Opens the config's files, reads the target and splits the rows. The features are read later,
/// by the dataset's scans. With cross-validation, this is the last fold.
pub fn load(config: &Config, watch: Watch) -> Result<Loaded> {
    UnsplitRows::read(config, watch)?.last_fold()
}

/// A config's rows, read once to be split any number of times.
pub struct UnsplitRows {
    /// The training file, and any validation file.
    files: Vec<(Arc<FeatureFile>, Outcomes)>,
    /// `None` with a validation file.
    splitter: Option<Splitter>,
    /// The column that orders the rows for the out-of-time score.
    latest: Option<Column>,
    /// Whether the validation file's rows are used for validation or for training.
    valid_file_set: SplitSet,
    features: Vec<Field>,
    target: Target,
    recipe: Recipe,
    hash: String,
    warnings: Vec<Warning>,
    /// The ranks that a fold's rows are divided between.
    pub communicator: Communicator,
}

impl UnsplitRows {
    pub fn read(config: &Config, watch: Watch) -> Result<Self> {
        Self::read_distributed(config, &Communicator::default(), watch)
    }

    pub fn read_distributed(config: &Config, communicator: &Communicator, watch: Watch) -> Result<Self> {
        // Divide the cache budget by the number of ranks, since they may all be on one machine.
        let kept_bytes = (!communicator.is_single_rank()).then(|| free_memory() / 4 / communicator.size());
        let options = ReadOptions { kept_bytes, ..ReadOptions::of(config) };
        let mut table = open_with_rows(&config.data.path, &options, watch)?;
        let mut recipe = table.apply(&config.data, watch)?;
        let mut roles = Roles::assign(&mut table, &mut recipe, config, watch)?;
        // A sample may lack the cell that determines a column's format, so no schema is inferred from one.
        if config.data.sampling.is_none() {
            recipe.schema = table.infer_schema(&recipe, &roles, watch)?;
        }
        let mut warnings = std::mem::take(&mut roles.warnings);
        let mut config = config.clone();
        [config.data.weight, config.data.exposure, config.data.query] =
            roles.auxiliary.names().map(|name| name.map(str::to_owned));
        config.data.offset = roles.auxiliary.offset_names();

        let Labels { target, values } =
            target::read(&table, &roles.target, roles.target_is_categorical, &config, &mut warnings, watch)?;
        let mut outcomes = Outcomes::read(&table, (&target.name, values), &roles.auxiliary, &mut warnings, watch)?;
        let splitter = (config.data.valid.is_none())
            .then(|| Splitter::new(&table, &roles, (&target, &mut outcomes), &config, &mut warnings, watch))
            .transpose()?;
        let latest = match &splitter {
            Some(splitter) if splitter.method != SplitMethod::Time => {
                latest::column(&table, &outcomes.targets, &config, watch)?
            }
            _ => None,
        };
        let mut hash =
            tracing::info_span!("hash").in_scope(|| hash_distributed(&table.contents, communicator, watch))?;
        let mut train_file =
            FeatureFile::new(table, roles.features.iter().map(|column| column.request.clone()).collect());

        let mut valid_file = None;
        if let Some(path) = &config.data.valid {
            let table = open_with_rows(path, &recipe.read_options(options.clone()), watch)?;
            hash = hash_of_both(&hash, &hash_distributed(&table.contents, communicator, watch)?);
            let (mut file, mut valid_outcomes) =
                read_like(table, (&train_file.table, &roles), &target, &recipe, &mut warnings, watch)?;
            if !config.data.allow_overlap && config.data.sampling.is_none() {
                warnings.extend(skip_trained_rows((&train_file, &outcomes), (&file, &mut valid_outcomes), watch)?);
            }
            if config.data.train_on_valid {
                train_file.train_together(&mut file);
            }
            // Offset the query ids, because the same id in another file is a different query.
            let (ids, query_offset) = (valid_outcomes.queries.iter_mut().flatten(), outcomes.targets.len() as u32);
            ids.filter(|query| **query != NO_GROUP).for_each(|query| *query += query_offset);
            valid_file = Some((Arc::new(file), valid_outcomes));
        }
        Ok(Self {
            files: std::iter::once((Arc::new(train_file), outcomes)).chain(valid_file).collect(),
            splitter,
            latest,
            valid_file_set: if config.data.train_on_valid { SplitSet::Train } else { SplitSet::Valid },
            features: roles.features.iter().map(Column::field).collect(),
            target,
            recipe,
            hash,
            warnings,
            communicator: communicator.clone(),
        })
    }

    /// The number of columns that are features.
    pub fn column_count(&self) -> usize {
        self.features.len()
    }

    /// The number of folds, which is 1 with no cross-validation.
    pub fn folds(&self) -> usize {
        self.splitter.as_ref().map_or(1, Splitter::folds)
    }

    /// The last fold, which a run trains first. The other folds are checked now, so an invalid one fails before
    /// training.
    pub fn last_fold(&self) -> Result<Loaded> {
        (0..self.folds() - 1).try_for_each(|fold| self.sides(fold, &mut Vec::new()).map(drop))?;
        self.fold(self.folds() - 1)
    }

    pub fn fold(&self, fold: usize) -> Result<Loaded> {
        let mut warnings = self.warnings.clone();
        let sides = self.sides(fold, &mut warnings)?;
        let times = self.splitter.as_ref().and_then(Splitter::times);
        self.build_dataset(sides, times, fold + 1 == self.folds(), warnings)
    }

    /// The dataset for the final fit, which has no validation rows.
    pub fn for_final_fit(&self) -> Result<Loaded> {
        self.build_dataset(self.final_sides()?, None, false, Vec::new())
    }

    /// The earlier rows to train on, and the latest rows to score. `None` if the run has no out-of-time score.
    pub fn hold_out_latest(&self, watch: Watch) -> Result<Option<(Loaded, Labelled)>> {
        let Some(column) = &self.latest else { return Ok(None) };
        let (file, outcomes) = &self.files[0];
        let times = split::times(&file.table, column, watch)?;
        let mut sides = self.sides(self.folds() - 1, &mut Vec::new())?.swap_remove(0);
        latest::hold_out(&mut sides, &times, column, outcomes)?;
        let latest_rows = Labelled::of_test_rows(file.table.clone(), outcomes, sides.clone());
        Ok(Some((self.build_dataset(vec![sides], Some((&times, column)), false, Vec::new())?, latest_rows)))
    }

    /// Builds the dataset for one split. `times` has every row's time, and is used to report each set's time range.
    fn build_dataset(
        &self,
        sides: Vec<Vec<SplitSet>>,
        times: Option<(&[i64], &Column)>,
        is_audited: bool,
        mut warnings: Vec<Warning>,
    ) -> Result<Loaded> {
        let [mut train, mut valid] = [SplitSet::Train, SplitSet::Valid].map(|side| self.outcomes(&sides, side));
        train.check_weights("training").and(valid.check_weights("validation"))?;
        let parts = self.parts(&sides, times, &train, &valid);
        warnings.extend(parts.valid.as_ref().and_then(|part| part.queries?.warning("validation")));
        let [train_targets, valid_targets] = [&mut train, &mut valid].map(|part| std::mem::take(&mut part.targets));
        let Outcomes { weights, exposures, offsets, mut queries, .. } = train.followed_by(valid);
        queries.iter_mut().for_each(|queries| renumber(queries));

        let rows = self.counts(&parts);
        let ranked = queries.as_deref().filter(|_| self.target.objective.is_ranking());
        let share = (!self.communicator.is_single_rank())
            .then(|| Share::new(&self.communicator, [train_targets.len(), valid_targets.len()], ranked))
            .transpose()?;
        let first = share.as_ref().map_or(0, |share| share.train.start);
        let audit =
            is_audited.then(|| Audit::new(&self.features, &self.target, &train_targets, rows.read).starting_at(first));
        let files = self.files.iter().map(|(file, _)| file.clone()).collect();
        let valid_ids = self.ids(&sides, SplitSet::Valid);
        let order = self.splitter.as_ref().map(|splitter| splitter.row_order(&sides[0], times)).unwrap_or_default();
        let loaded = Loaded {
            rows,
            parts,
            hash: self.hash.clone(),
            split: self.splitter.as_ref().map(|splitter| splitter.method),
            folds: if self.folds() > 1 { self.folds() as u32 } else { 0 },
            valid_ids,
            latest: self.latest.as_ref().map(|column| column.name.clone()),
            positive: self.target.classes.last().filter(|_| self.target.objective.is_binary()).cloned(),
            detected: Detected::merge(self.files.iter().flat_map(|(file, _)| file.table.detected())),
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
                source: Box::new(Features::new(files, sides, audit, share, order)),
            },
        };
        check_same_rows(&loaded.dataset, &self.communicator).map(|()| loaded)
    }

    /// Whether the files are still as they were when they were read.
    pub fn is_unchanged(&self) -> bool {
        self.files.iter().all(|(file, _)| file.table.check_unchanged().is_ok())
    }

    /// The hash that [`Loaded`] would have.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// The rows that no fold trains or validates on.
    pub fn test_set(&self) -> Result<(Labelled, RowIds)> {
        let mut sides = self.sides(self.folds() - 1, &mut Vec::new())?;
        let (ids, (file, outcomes)) = (self.ids(&sides, SplitSet::Test), &self.files[0]);
        Ok((Labelled::of_test_rows(file.table.clone(), outcomes, sides.swap_remove(0)), ids))
    }

    /// The rows with these numbers, in the file that has the held-out rows.
    pub fn held_out_rows(&self, numbers: &[u64]) -> Result<Labelled> {
        let (file, outcomes) = &self.files[self.files.len() - 1];
        let mut sides = vec![SplitSet::Skipped; outcomes.targets.len()];
        for &number in numbers {
            let missing = || Error::input(format!("{} has no row {}", file.table.name(), number + 1));
            *sides.get_mut(number as usize).ok_or_else(missing)? = SplitSet::Test;
        }
        Ok(Labelled::of_test_rows(file.table.clone(), outcomes, sides))
    }

    /// Identifies the rows of a held-out set. They are all in the last file.
    fn ids(&self, sides: &[Vec<SplitSet>], side: SplitSet) -> RowIds {
        let (sides, (_, outcomes)) = (&sides[sides.len() - 1], &self.files[self.files.len() - 1]);
        let groups = outcomes.queries.as_ref().or(self.splitter.as_ref().and_then(|splitter| splitter.groups.as_ref()));
        let time_blocks = || split::time_blocks(self.splitter.as_ref()?.times()?.0, sides, side);
        RowIds {
            numbers: (0..sides.len()).into_par_iter().filter(|&row| sides[row] == side).map(|row| row as u64).collect(),
            groups: groups.map(|groups| of_side(groups, sides, side)).or_else(time_blocks),
        }
    }

    /// Fingerprints every row that has a target, and records whether the final model trained on it: the final fit's if
    /// there was one, and otherwise the last fold's.
    pub fn known_rows(&self, has_final_fit: bool, uses_weights: bool, watch: Watch) -> Result<KnownRows> {
        let sides = if has_final_fit { self.final_sides()? } else { self.sides(self.folds() - 1, &mut Vec::new())? };
        let mut known = KnownRows::default();
        for ((file, outcomes), sides) in self.files.iter().zip(sides) {
            known.add((file, outcomes), &sides, uses_weights, watch)?;
        }
        Ok(known)
    }

    /// The rows in one set of the last fold, for each file that has any.
    pub fn labelled(&self, side: SplitSet) -> Result<Vec<Labelled>> {
        let sides = self.sides(self.folds() - 1, &mut Vec::new())?;
        let files = self.files.iter().zip(sides).filter(|(_, sides)| sides.contains(&side));
        let mark = |row_set: SplitSet| if row_set == side { SplitSet::Test } else { SplitSet::Skipped };
        let labelled = files.map(|((file, outcomes), sides)| {
            Labelled::of_test_rows(file.table.clone(), outcomes, sides.into_iter().map(mark).collect())
        });
        Ok(labelled.collect())
    }

    /// The split assignment of every row of each file.
    fn sides(&self, fold: usize, warnings: &mut Vec<Warning>) -> Result<Vec<Vec<SplitSet>>> {
        if let Some(splitter) = &self.splitter {
            return Ok(vec![splitter.sides(&self.files[0].1, fold, warnings)?]);
        }
        let files = self.files.iter().zip([SplitSet::Train, self.valid_file_set]);
        Ok(files.map(|((_, outcomes), side)| side.for_all(&outcomes.targets)).collect())
    }

    /// As [`UnsplitRows::sides`], for the final fit. It leaves out a validation file, unless that is trained on.
    fn final_sides(&self) -> Result<Vec<Vec<SplitSet>>> {
        if let Some(splitter) = &self.splitter {
            return Ok(vec![splitter.final_sides(&self.files[0].1)?]);
        }
        let valid_file_set = if self.valid_file_set == SplitSet::Train { SplitSet::Train } else { SplitSet::Skipped };
        let files = self.files.iter().zip([SplitSet::Train, valid_file_set]);
        Ok(files.map(|((_, outcomes), side)| side.for_all(&outcomes.targets)).collect())
    }

    fn outcomes(&self, sides: &[Vec<SplitSet>], side: SplitSet) -> Outcomes {
        let each = self.files.iter().zip(sides).map(|((_, outcomes), sides)| outcomes.of(sides, side));
        each.reduce(Outcomes::followed_by).unwrap_or_default()
    }

    fn parts(
        &self,
        sides: &[Vec<SplitSet>],
        times: Option<(&[i64], &Column)>,
        train: &Outcomes,
        valid: &Outcomes,
    ) -> SplitSummary {
        let all_sides = sides.concat();
        let summarise = |side, known: Option<&Outcomes>| {
            let mut summarise = SetSummary::of(&all_sides, side, times)?;
            let positives = |part: &Outcomes| part.targets.par_iter().filter(|class| **class == 1.0).count() as u64;
            summarise.positives = (self.target.classes.len() == 2)
                .then(|| known.map_or_else(|| positives(&self.outcomes(sides, side)), positives));
            if self.target.objective.is_ranking() {
                summarise.queries = QueryCounts::of(&self.target, &self.outcomes(sides, side));
            }
            Some(summarise)
        };
        SplitSummary {
            train: summarise(SplitSet::Train, Some(train)),
            valid: summarise(SplitSet::Valid, Some(valid)),
            test: summarise(SplitSet::Test, None),
            gap: summarise(SplitSet::Gap, None),
        }
    }

    fn counts(&self, parts: &SplitSummary) -> RowCounts {
        let tables = || self.files.iter().map(|(file, _)| &file.table);
        let read = tables().map(|table| table.rows() + table.bad_rows()).sum();
        let filtered = tables().map(|table| table.filtered_rows()).sum();
        let [train, valid, test] =
            [&parts.train, &parts.valid, &parts.test].map(|part| part.as_ref().map_or(0, |part| part.rows));
        RowCounts { read, skipped: read - train - valid - test, filtered, train, valid, test }
    }
}

/// Reads a validation file with the training file's column types and roles.
fn read_like(
    mut table: Table,
    (trained, roles): (&Table, &Roles),
    target: &Target,
    recipe: &Recipe,
    warnings: &mut Vec<Warning>,
    watch: Watch,
) -> Result<(FeatureFile, Outcomes)> {
    let names = roles.features.iter().chain([&roles.target]).map(|column| column.name.as_str());
    let names = names.chain(target.offset.iter().map(String::as_str));
    table.follow(recipe, &names.chain(roles.auxiliary.names().into_iter().flatten()).collect::<Vec<_>>(), watch)?;
    let features = trained.columns_for(&table, &roles.features, watch)?;
    let mut selection = table.select_like(&features, watch)?;
    let targets = target::read_like(&table, &roles.target, target, watch)?;
    let auxiliary = AuxiliaryColumns::find(&table, roles.auxiliary.names(), &target.offset)?;
    let outcomes = Outcomes::read(&table, (&target.name, targets), &auxiliary, &mut selection.warnings, watch)?;
    warnings.extend(selection.warnings.iter().map(|warning| warning.in_file(table.name())));
    Ok((FeatureFile::new(table, selection.requests), outcomes))
}

pub(in crate::data) fn hash_of_both(train: &str, valid: &str) -> String {
    combine_hashes(&[train, valid].map(str::to_owned))
}

pub(in crate::data) fn open_with_rows(path: &Path, options: &ReadOptions, watch: Watch) -> Result<Table> {
    let table = Table::open(path, options, watch)?;
    if table.rows() == 0 {
        let why: String = table.file.warnings.iter().map(|warning| format!(". Note that {warning}")).collect();
        return Err(Error::input(format!("{} has column names but no rows{why}", table.name())));
    }
    Ok(table)
}
