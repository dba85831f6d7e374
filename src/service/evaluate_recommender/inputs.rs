//! Reads the inputs for evaluating a recommender: an interaction log from after the training period, another system's
//! recommendation lists, and a column to segment by.

use std::path::Path;

use super::LeftOutPairs;
use crate::config::{Config, InteractionRole, Metric, MinRating};
use crate::data::{self, Binning, Cell, ColumnSelection, InteractionRows, ProgressFn, Table, Values, guess};
use crate::engine::recommenders::recommend::{HeldOutPair, HeldOutPairs, HeldOutPredictions, Recommender};
use crate::service::interaction_file::{self, ModelIndices};
use crate::support::error::{Error, Result};
use crate::support::units::counted;
use crate::support::warning::{Warning, WarningKind};

/// Takes the place of an unknown or repeated item in a list. It matches no item, and so counts as a miss.
const NO_ITEM: u32 = u32::MAX;

/// An interaction log, with the run's derived columns and filter applied.
pub struct InteractionLog {
    table: Table,
    pub rows: InteractionRows,
    /// The model's index for each user and item in the log, or `None` if the model does not know it.
    model_indices: ModelIndices,
    /// The lowest rating that counts as liked.
    min_rating: MinRating,
}

impl InteractionLog {
    pub fn read(
        path: &Path,
        mut config: Config,
        overrides: &[String],
        recommender: &Recommender,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let mut table = interaction_file::open(path, &mut config, overrides, on_progress)?;
        table.derive_and_filter(&config.data, on_progress)?;
        // A run's config already names its columns. For a model file, the user and item columns are guessed from the
        // table. `data.guess` lists the other columns to guess, which here is only the value.
        config.data.guess.get_or_insert_with(|| vec![InteractionRole::Value]);
        guess::fill_interaction_roles(&mut config, &table.fields());
        let rows = InteractionRows::read(&table, &config, on_progress)?;
        if config.data.min_rating == MinRating::Auto && config.data.value.is_some() {
            config.data.min_rating = recommender.model().scalars().min_rating;
        }
        let min_rating = rows.min_rating(&config);
        Ok(Self { model_indices: ModelIndices::new(&rows, recommender.model())?, table, rows, min_rating })
    }

    /// Returns the user-item pairs that can be scored. A pair must be relevant (positive, or rated highly enough), and
    /// the model must know its user and its item. The other pairs are counted in `left_out`. Rows that repeat a pair
    /// are combined as in training.
    pub fn scorable_pairs(&self, predicts_ratings: bool, left_out: &mut LeftOutPairs) -> Vec<HeldOutPair> {
        let value = |row: usize| self.rows.values.as_ref().map_or(1.0, |values| values[row]);
        let rows_with_both_ids = (0..self.rows.len()).filter_map(|row| Some((self.rows.pair(row)?, value(row))));
        let mut rows: Vec<_> = rows_with_both_ids.filter(|(_, value)| !value.is_nan()).collect();
        rows.sort_by_key(|&(pair, _)| pair);
        let mut pairs = Vec::new();
        for pair_rows in rows.chunk_by(|(pair, _), (other_pair, _)| pair == other_pair) {
            let sum: f64 = pair_rows.iter().map(|&(_, value)| f64::from(value)).sum();
            let mean = (sum / pair_rows.len() as f64) as f32;
            let ([user_in_log, item_in_log], _) = pair_rows[0];
            let is_relevant = match self.min_rating {
                MinRating::AtLeast(rating) => mean >= rating as f32,
                _ => predicts_ratings || sum > 0.0,
            };
            match (self.model_indices.users[user_in_log], self.model_indices.items[item_in_log]) {
                _ if !is_relevant => left_out.not_relevant += 1,
                (None, _) => left_out.unknown_user += 1,
                (_, None) => left_out.unknown_item += 1,
                (Some(user), Some(item)) => pairs.push(HeldOutPair { user, item, value: mean }),
            }
        }
        pairs
    }

    /// Divides the rows into segments by the values, or bins, of `column`. Returns each segment's value, and the
    /// indices in `eval_pairs.pairs` of the user-item pairs that have a row in that segment.
    pub fn segments(
        &self,
        column: &str,
        binning: Binning,
        eval_pairs: &HeldOutPairs,
    ) -> Result<Vec<(Cell, Vec<usize>)>> {
        let (values, column_type) = read_column(&self.table, column)?;
        let pair_index_of_row = |row: usize| {
            let (user, item) = self.model_indices.of_row(&self.rows, row);
            eval_pairs.pairs.binary_search_by_key(&(user?, item?), |pair| (pair.user, pair.item)).ok()
        };
        let (scored_rows, pair_index_by_scored_row): (Vec<usize>, Vec<usize>) =
            (0..self.rows.len()).filter_map(|row| Some((row, pair_index_of_row(row)?))).unzip();
        let value_and_pair_indices = |segment: data::Segment| {
            let mut pair_indices =
                Vec::from_iter(segment.rows.iter().map(|&scored_row| pair_index_by_scored_row[scored_row]));
            pair_indices.sort_unstable();
            pair_indices.dedup();
            (segment.value, pair_indices)
        };
        let segments = data::segments(&values.gather(&scored_rows), column_type, binning);
        Ok(segments.into_iter().map(value_and_pair_indices).collect())
    }
}

fn read_column(table: &Table, name: &str) -> Result<(Values, data::ColumnType)> {
    let (mut selection, mut batches) = (ColumnSelection::default(), Vec::new());
    table.select_for_copying(&mut selection, name)?;
    table.scan(&selection, &mut |batch| {
        batches.extend(batch.columns);
        Ok(())
    })?;
    Ok((Values::concat(&batches), selection.fields[0].kind))
}

/// Reads another system's recommendation lists, from a file with a row for each user and recommended item. A user's
/// items are ordered by a `rank` column, or else by descending `score`, or else by the order of the rows.
pub fn read_lists(
    path: &Path,
    config: &Config,
    eval_pairs: &HeldOutPairs,
    on_progress: ProgressFn,
) -> Result<(HeldOutPredictions, Vec<Warning>)> {
    if eval_pairs.has_ratings() {
        return Err(Error::input("--lists scores ranked items, and this model predicts ratings. Use a run that ranks"));
    }
    let mut config = config.clone();
    let table = interaction_file::open(path, &mut config, &[], on_progress)?;
    let fields = table.fields();
    let find_column = |name: &str| {
        fields.iter().find(|field| data::normalise_name(&field.name) == name).map(|field| field.name.clone())
    };
    // Rows are sorted in ascending order, so scores are negated. The rank or score is read as the interaction's value.
    let sign = if find_column("rank").is_some() { 1.0 } else { -1.0 };
    config.data.value = find_column("rank").or_else(|| find_column("score"));
    let rows = InteractionRows::read(&table, &config, on_progress)?;
    let model_indices = ModelIndices::new(&rows, eval_pairs.recommender.model())?;

    let signed_value = |row: usize| rows.values.as_ref().map_or(0.0, |values| sign * values[row]);
    // A row with no rank or score comes last.
    let sort_key = |row: usize| if signed_value(row).is_nan() { f32::INFINITY } else { signed_value(row) };
    let has_both_ids = |&row: &usize| rows.pair(row).is_some();
    let mut listed_rows = Vec::from_iter((0..rows.len()).filter(has_both_ids));
    listed_rows.sort_by(|&one, &other| sort_key(one).total_cmp(&sort_key(other)));
    let mut lists = vec![Vec::new(); eval_pairs.users.len()];
    for row in listed_rows {
        let (user, item) = model_indices.of_row(&rows, row);
        let Some(user_position) = user.and_then(|user| eval_pairs.users.binary_search(&user).ok()) else { continue };
        // An item that is listed again keeps its rank but counts as a miss, so that it cannot be a hit twice.
        let item = item.filter(|item| !lists[user_position].contains(item));
        if lists[user_position].len() < Metric::MAX_K as usize {
            lists[user_position].push(item.unwrap_or(NO_ITEM));
        }
    }
    let empty_list_count = lists.iter().filter(|list| list.is_empty()).count();
    if empty_list_count == lists.len() {
        return Err(Error::input(format!(
            "{} has no list for any user who is scored. Check that its ids are written as in the log",
            path.display()
        )));
    }
    let warning = (empty_list_count > 0).then(|| {
        let text =
            format!("{} has no list for {}, who score 0", path.display(), counted(empty_list_count as u64, "user"));
        Warning::new(WarningKind::PartialScore, text)
    });
    Ok((HeldOutPredictions::Lists(lists), rows.warnings.into_iter().chain(warning).collect()))
}
