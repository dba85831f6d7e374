//! Chooses `data.half_life` by training short models with a few candidates, and scoring each on the validation pairs.

use super::stopping::StopRequests;
use super::validation::StopOnlyObserver;
use crate::config::{Config, HalfLife, SplitMethod};
use crate::data::LoadedInteractions;
use crate::engine::backend::Session;
use crate::engine::rounds::Checkpointing;
use crate::runs::resolve_recommender_defaults;
use crate::support::error::Result;

/// With fewer validation users, the best candidate would be chosen by chance.
const MIN_USERS: usize = 100;
/// Decay must improve the score by this fraction to be used.
const MIN_GAIN: f64 = 0.02;
/// The maximum number of candidates in the coarse search. The first is a quarter of the interaction log's time span,
/// and each later one is a quarter of the previous one.
const MAX_STEPS: i32 = 5;

/// The half-life with the best validation score, or `Off` if decay does not clearly help or cannot be judged.
pub fn choose_half_life(
    loaded: &LoadedInteractions,
    config: &Config,
    session: &Session,
    stop: &StopRequests,
) -> Result<HalfLife> {
    let log = &loaded.log;
    let valid_user_count = (0..log.valid.rows()).filter(|&user| !log.valid.range(user).is_empty()).count();
    let can_compare = valid_user_count >= MIN_USERS && loaded.split != Some(SplitMethod::Random);
    let Some(timeline) = log.timeline.as_ref().filter(|_| can_compare) else { return Ok(HalfLife::Off) };
    let time_span = f64::from(timeline.age_quantile(0.95));
    if time_span == 0.0 {
        return Ok(HalfLife::Off);
    }
    let _span = tracing::info_span!("choose_half_life").entered();
    let half_life_of = |span: f64| match timeline.units_per_day {
        Some(units_per_day) => HalfLife::Days(round_to_two_digits(span / units_per_day)),
        None => HalfLife::Units(round_to_two_digits(span)),
    };
    let best_span = search_span(time_span, |span| {
        let half_life = span.map_or(HalfLife::Off, half_life_of);
        let score = score_half_life(loaded, config, half_life, session, stop);
        tracing::info!(%half_life, score, "tried a half-life");
        stop.check().map(|()| score)
    })?;
    Ok(best_span.map_or(HalfLife::Off, half_life_of))
}

/// Shortens the span while that raises its `score`, and then tries half and twice the best. A span of `None` means no
/// decay.
fn search_span(time_span: f64, mut score: impl FnMut(Option<f64>) -> Result<Option<f64>>) -> Result<Option<f64>> {
    let Some(score_without_decay) = score(None)? else { return Ok(None) };
    let (mut best_span, mut best_score) = (None, score_without_decay);
    let mut try_span = |span: f64| -> Result<bool> {
        let better_score = score(Some(span))?.filter(|score| *score > best_score);
        best_score = better_score.unwrap_or(best_score);
        Ok(better_score.is_some())
    };
    for span in (1..=MAX_STEPS).map(|step| time_span / 4_f64.powi(step)) {
        if !try_span(span)? {
            break;
        }
        best_span = Some(span);
    }
    for span in best_span.into_iter().flat_map(|best| [best / 2.0, best * 2.0]) {
        if try_span(span)? {
            best_span = Some(span);
            break;
        }
    }
    Ok(best_span.filter(|_| best_score > score_without_decay + MIN_GAIN * score_without_decay.abs()))
}

/// The first metric of a model with a third of its kind's usual rounds, negated if lower is better. `None` if training
/// fails, which the run itself then reports.
fn score_half_life(
    loaded: &LoadedInteractions,
    config: &Config,
    half_life: HalfLife,
    session: &Session,
    stop: &StopRequests,
) -> Option<f64> {
    let usual_rounds = Config::defaults(config.model.kind, config.model.feedback).model.rounds;
    let mut config = config.for_final_fit(usual_rounds.div_ceil(3));
    config.data.half_life = half_life;
    resolve_recommender_defaults(loaded, &mut config);
    let mut params = config.recommender_params();
    params.final_users = params.eval_users;
    let trained = session.factorize_from(&loaded.log, &params, Checkpointing::default(), &mut StopOnlyObserver(stop));
    let score = (*trained.ok()?.1.valid.first()?)?;
    Some(if params.metrics.first().is_none_or(|metric| metric.higher_is_better()) { score } else { -score })
}

/// Rounding keeps the saved config readable.
fn round_to_two_digits(span: f64) -> f64 {
    format!("{span:.1e}").parse().unwrap_or(span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_peak_and_ignores_a_slight_gain() {
        let search_with_peak = |peak: f64, height: f64| {
            search_span(320.0, |span| {
                Ok(Some(1.0 + span.map_or(0.0, |span| height / (1.0 + (span / peak).ln().abs()))))
            })
        };
        assert_eq!(search_with_peak(10.0, 0.5), Ok(Some(10.0)));
        assert_eq!(search_with_peak(150.0, 0.5), Ok(Some(160.0)));
        assert_eq!(search_with_peak(10.0, 0.01), Ok(None));
        assert_eq!(search_with_peak(10.0, -0.5), Ok(None));
    }
}
