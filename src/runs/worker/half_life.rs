//! Chooses `data.half_life`, the age at which an interaction's weight is halved. For each of a few candidates, a model
//! is trained for a few rounds and scored on the validation pairs.

use super::later_stages::StopOnlyObserver;
use super::stopping::StopRequests;
use crate::config::{Config, HalfLife, SplitMethod};
use crate::data::LoadedInteractions;
use crate::engine::backend::Session;
use crate::engine::rounds::Checkpointing;
use crate::runs::resolve_recommender_defaults;
use crate::support::error::Result;

/// With fewer validation users, the best candidate would be chosen by chance.
const MIN_VALID_USERS: usize = 100;
/// Decay must improve the score by this fraction to be used.
const MIN_IMPROVEMENT: f64 = 0.02;
/// The search tries up to this many widely spaced half-lives, and then refines the best. The first is a quarter of the
/// interaction log's time span, and each later one is a quarter of the previous one.
const MAX_COARSE_CANDIDATES: i32 = 5;

/// The half-life with the best validation score, or `Off` if decay does not clearly help or cannot be judged.
pub fn choose_half_life(
    loaded: &LoadedInteractions,
    config: &Config,
    session: &Session,
    stop: &StopRequests,
) -> Result<HalfLife> {
    let interactions = &loaded.interactions;
    let valid_user_count =
        (0..interactions.valid.rows()).filter(|&user| !interactions.valid.entry_range(user).is_empty()).count();
    let can_compare_candidates =
        valid_user_count >= MIN_VALID_USERS && loaded.split_method != Some(SplitMethod::Random);
    let Some(pair_ages) = interactions.train_pair_ages.as_ref().filter(|_| can_compare_candidates) else {
        return Ok(HalfLife::Off);
    };
    // The time span leaves out the oldest 5 % of the training pairs.
    let time_span = f64::from(pair_ages.age_quantile(0.95));
    if time_span == 0.0 {
        return Ok(HalfLife::Off);
    }
    let _span = tracing::info_span!("choose_half_life").entered();
    let to_setting = |candidate: f64| match pair_ages.units_per_day {
        Some(units_per_day) => HalfLife::Days(round_to_two_significant_digits(candidate / units_per_day)),
        None => HalfLife::TimeColumnUnits(round_to_two_significant_digits(candidate)),
    };
    let best_candidate = search_half_life(time_span, |candidate| {
        let half_life = candidate.map_or(HalfLife::Off, to_setting);
        let score = score_half_life(loaded, config, half_life, session, stop);
        tracing::info!(%half_life, score, "tried a half-life");
        stop.check().map(|()| score)
    })?;
    Ok(best_candidate.map_or(HalfLife::Off, to_setting))
}

/// Shortens the half-life while that raises `score`, and then tries half and twice the best. Half-lives are in the
/// units of `time_span`, and `None` means no decay.
fn search_half_life(time_span: f64, mut score: impl FnMut(Option<f64>) -> Result<Option<f64>>) -> Result<Option<f64>> {
    let Some(score_without_decay) = score(None)? else { return Ok(None) };
    let (mut best_candidate, mut best_score) = (None, score_without_decay);
    // Returns whether the candidate is the best so far.
    let mut try_candidate = |candidate: f64| -> Result<bool> {
        let better_score = score(Some(candidate))?.filter(|score| *score > best_score);
        best_score = better_score.unwrap_or(best_score);
        Ok(better_score.is_some())
    };
    for candidate in (1..=MAX_COARSE_CANDIDATES).map(|step| time_span / 4_f64.powi(step)) {
        if !try_candidate(candidate)? {
            break;
        }
        best_candidate = Some(candidate);
    }
    for candidate in best_candidate.into_iter().flat_map(|best| [best / 2.0, best * 2.0]) {
        if try_candidate(candidate)? {
            best_candidate = Some(candidate);
            break;
        }
    }
    Ok(best_candidate.filter(|_| best_score > score_without_decay + MIN_IMPROVEMENT * score_without_decay.abs()))
}

/// Trains a model for a third of its kind's default rounds, and returns its first validation metric, negated if lower
/// is better. Returns `None` if training fails. The run's own training then reports the error.
fn score_half_life(
    loaded: &LoadedInteractions,
    config: &Config,
    half_life: HalfLife,
    session: &Session,
    stop: &StopRequests,
) -> Option<f64> {
    let usual_rounds = Config::defaults(config.model.kind, config.model.feedback).model.rounds;
    // A final fit's config trains for exactly the given number of rounds, without early stopping.
    let mut config = config.for_final_fit(usual_rounds.div_ceil(3));
    config.data.half_life = half_life;
    resolve_recommender_defaults(loaded, &mut config);
    let mut params = config.recommender_params();
    // Each round is scored on a sample of the users. To save time, the final evaluation uses no more users than that.
    params.final_eval_users = params.eval_users;
    let trained =
        session.train_recommender(&loaded.interactions, &params, Checkpointing::default(), &mut StopOnlyObserver(stop));
    let (_, outcome) = trained.ok()?;
    let score = (*outcome.valid.first()?)?;
    Some(if params.metrics.first().is_none_or(|metric| metric.higher_is_better()) { score } else { -score })
}

/// Rounding keeps the saved config readable.
fn round_to_two_significant_digits(candidate: f64) -> f64 {
    format!("{candidate:.1e}").parse().unwrap_or(candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_peak_and_ignores_a_slight_gain() {
        let search_with_peak = |peak: f64, height: f64| {
            search_half_life(320.0, |candidate| {
                Ok(Some(1.0 + candidate.map_or(0.0, |candidate| height / (1.0 + (candidate / peak).ln().abs()))))
            })
        };
        assert_eq!(search_with_peak(10.0, 0.5), Ok(Some(10.0)));
        assert_eq!(search_with_peak(150.0, 0.5), Ok(Some(160.0)));
        assert_eq!(search_with_peak(10.0, 0.01), Ok(None));
        assert_eq!(search_with_peak(10.0, -0.5), Ok(None));
    }
}
