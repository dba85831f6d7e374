//! Chooses which of an interaction log's rows or user-item pairs are held out for validation.

use rayon::prelude::*;

use super::SparseRows;
use super::events::EventBatch;
use super::grouping::GroupedByUser;
use super::numbering::DistinctIds;
use crate::config::{Config, SplitMethod};
use crate::support::random::{Purpose, Stream};

/// The split method, or `None` when a validation file replaces the split. If the config names no method, the
/// result may be `latest`, which holds out each user's latest rows. That choice is provisional: once the rows are
/// loaded, it may be changed to `time` or `random`.
pub fn interaction_split_method(config: &Config) -> Option<SplitMethod> {
    let implied_method = match (config.split.has_time_settings(), &config.data.time) {
        (true, _) => SplitMethod::Time,
        (false, Some(_)) => SplitMethod::Latest,
        (false, None) => SplitMethod::Random,
    };
    config.data.valid.is_none().then(|| config.split.method.unwrap_or(implied_method))
}

/// The cutoff time that holds out about `fraction` of all rows.
pub fn global_cutoff(batches: &[EventBatch], fraction: f64) -> Option<i64> {
    let mut times = batches.iter().map(|batch| batch.times.as_slice()).collect::<Vec<_>>().concat();
    choose_cutoff(&mut times, fraction)
}

/// For each user, the cutoff time that holds out about `fraction` of that user's rows.
pub fn per_user_cutoffs(batches: &[EventBatch], user_count: usize, fraction: f64) -> Vec<Option<i64>> {
    let times_by_user = GroupedByUser::new(batches.par_iter(), user_count, |batch, row| batch.times[row]);
    // The users are visited in parallel blocks, each of which fills its own vector.
    let mut cutoffs_by_block = vec![Vec::new(); times_by_user.block_sizes().len()];
    times_by_user.visit_users(&mut cutoffs_by_block, |cutoffs, _user, times| {
        cutoffs.push(choose_cutoff(times, fraction));
    });
    cutoffs_by_block.concat()
}

/// The time from which about `fraction` of `times` are held out. The latest time is always held out, and the earliest
/// never is. `None` if all the times are equal.
fn choose_cutoff(times: &mut [i64], fraction: f64) -> Option<i64> {
    let earliest = *times.iter().min()?;
    // The epsilon stops 0.29 × 100 from being truncated to 28.
    let held_out_count = ((fraction * times.len() as f64 + 1e-9) as usize).clamp(1, times.len());
    let (_, &mut cutoff, _) = times.select_nth_unstable(times.len() - held_out_count);
    if cutoff > earliest { Some(cutoff) } else { times.iter().copied().filter(|time| *time > earliest).min() }
}

/// Splits the rows into those before their user's cutoff time and the rest.
pub fn split_at_cutoff(
    batches: Vec<EventBatch>,
    cutoff_of_user: impl Fn(usize) -> Option<i64> + Sync + Send,
) -> (Vec<EventBatch>, Vec<EventBatch>) {
    let split_batch = |batch: EventBatch| {
        let rows = batch.users.iter().zip(&batch.times);
        let is_late: Vec<_> =
            rows.map(|(&user, &time)| cutoff_of_user(user as usize).is_some_and(|cutoff| time >= cutoff)).collect();
        (batch.filtered(|row| !is_late[row]), batch.filtered(|row| is_late[row]))
    };
    batches.into_par_iter().map(split_batch).unzip()
}

/// Chooses the pairs to hold out: for each user, those with the smallest random draws. The number to hold out is
/// rounded stochastically, so that the pairs of users with few pairs are held out at the same rate. At least one of
/// each user's pairs stays in training.
pub fn choose_random_pairs(
    pairs: &SparseRows,
    users: &DistinctIds,
    items: &DistinctIds,
    fraction: f64,
    config: &Config,
) -> SparseRows {
    let (random_stream, are_ratings) = (Stream::new(config.seed, Purpose::DataSplit), config.predicts_ratings());
    let item_keys: Vec<_> = (0..items.len()).into_par_iter().map(|item| items.random_key(item)).collect();
    pairs.subset(|user, held_out| {
        let user_stream = random_stream.fork(users.random_key(user));
        let candidates = || pairs.entries(user).filter(|&(_, value)| are_ratings || value > 0.0);
        // The top 53 bits of the user's stream key give a uniform number in [0, 1).
        let (candidate_count, uniform) =
            (candidates().count(), (user_stream.key() >> 11) as f64 / (1_u64 << 53) as f64);
        let held_out_count =
            ((fraction * candidate_count as f64 + uniform) as usize).min(candidate_count.saturating_sub(1));
        if held_out_count > 0 {
            let mut draws: Vec<_> =
                candidates().map(|(item, value)| (user_stream.draw(item_keys[item as usize]), item, value)).collect();
            let (smallest_draws, ..) =
                draws.select_nth_unstable_by_key(held_out_count, |&(draw, item, _)| (draw, item));
            smallest_draws.sort_unstable_by_key(|&(_, item, _)| item);
            smallest_draws.iter().for_each(|&(_, item, value)| held_out.push(item, value));
        }
    })
}
