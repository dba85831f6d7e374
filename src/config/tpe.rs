//! Proposes a search's next trial from the results so far, with a tree-structured Parzen estimator (Bergstra et al.,
//! 2011, "Algorithms for Hyper-Parameter Optimization").
//!
//! The trials are divided into the best-scoring ones (the good group) and the rest (the bad group), and each group gets
//! a kernel density over the search space. Candidates are drawn from the good density, and the one with the highest
//! ratio of the two densities is proposed. The kernels are multivariate, as in Falkner et al., 2018, "BOHB", so that
//! settings which work together stay together.

use toml_edit::Value;

use super::sweep::{AxisValues, SweepAxis};
use super::trials::toml_to_json;
use super::tune::{SettingMap, json_to_toml};
use super::value_types::toml_text;
use crate::support::random::{Purpose, Stream};

/// With fewer results than this, trials are drawn at random.
const STARTUP_TRIALS: usize = 8;
const GOOD_FRACTION: f64 = 0.15;
const MAX_GOOD_TRIALS: usize = 20;
const CANDIDATES: u64 = 24;
/// The number of uniform random points to try if every candidate repeats an earlier trial.
const FALLBACK_DRAWS: u64 = 500;
/// A kernel's standard deviation, as a fraction of a range.
const BANDWIDTH: f64 = 0.14;
/// On an axis of listed values, the probability that a kernel draws a value uniformly, instead of the value at its
/// centre.
const LIST_SMOOTHING: f64 = 0.3;

/// A position along each axis, from 0 up to 1. `None` where a trial's value is not on the axis.
type Point = Vec<Option<f64>>;

impl SweepAxis {
    /// An axis from `low` to `high`, inclusive.
    pub fn range(key: &'static str, low: f64, high: f64, is_logarithmic: bool, is_integer: bool) -> Self {
        Self { key, axis_values: AxisValues::Range { low, high, is_logarithmic, is_integer } }
    }

    /// `values` must not be empty.
    pub fn list(key: &'static str, values: impl IntoIterator<Item = serde_json::Value>) -> Self {
        let toml_value_text: indexmap::IndexSet<_> =
            values.into_iter().map(|value| toml_text(&json_to_toml(&value))).collect();
        Self { key, axis_values: AxisValues::List(toml_value_text.into_iter().collect()) }
    }

    fn value_at(&self, position: f64) -> serde_json::Value {
        parse_as_json(&self.axis_values.value_at_fraction(position))
    }

    fn position_of(&self, value: &serde_json::Value) -> Option<f64> {
        match self.axis_values {
            AxisValues::List(ref list) => list
                .iter()
                .position(|item| parse_as_json(item) == *value)
                .map(|at| (at as f64 + 0.5) / list.len() as f64),
            AxisValues::Range { low, high, is_logarithmic, is_integer } => {
                // An integer n stands for the interval from n to n + 1.
                let (value, end) =
                    if is_integer { (value.as_f64()? + 0.5, high + 1.0) } else { (value.as_f64()?, high) };
                let value = value.clamp(low, end);
                Some(if is_logarithmic { (value / low).ln() / (end / low).ln() } else { (value - low) / (end - low) })
            }
        }
    }

    /// Samples from the kernel at `centre`, or uniformly from the axis if there is no centre.
    fn sample(&self, centre: Option<f64>, stream: Stream) -> f64 {
        let uniform = |counter| (stream.draw(counter) >> 11) as f64 / (1_u64 << 53) as f64;
        match (centre, &self.axis_values) {
            (Some(centre), AxisValues::List(_)) if uniform(1) >= LIST_SMOOTHING => centre,
            (Some(centre), AxisValues::Range { .. }) => {
                // The sum of three uniform numbers, shifted and scaled to mean 0 and variance 1.
                let roughly_normal = 2.0 * (uniform(1) + uniform(2) + uniform(3) - 1.5);
                (centre + BANDWIDTH * roughly_normal).clamp(0.0, 1.0 - 1e-9)
            }
            _ => uniform(0),
        }
    }

    /// The density of [`SweepAxis::sample`] at `position`.
    fn density(&self, centre: Option<f64>, position: f64) -> f64 {
        let Some(centre) = centre else { return 1.0 };
        match &self.axis_values {
            AxisValues::List(list) => {
                let count = list.len() as f64;
                let is_same = (centre * count).floor() == (position * count).floor();
                LIST_SMOOTHING + if is_same { (1.0 - LIST_SMOOTHING) * count } else { 0.0 }
            }
            AxisValues::Range { .. } => {
                let distance = (position - centre) / BANDWIDTH;
                (-0.5 * distance * distance).exp() / (BANDWIDTH * std::f64::consts::TAU.sqrt())
            }
        }
    }
}

fn parse_as_json(toml_value_text: &str) -> serde_json::Value {
    toml_value_text.parse::<Value>().map(|value| toml_to_json(&value)).unwrap_or_default()
}

/// The kernel density estimate at `at`: the mean of the points' kernels and of a uniform prior.
fn density(axes: &[SweepAxis], points: &[Point], at: &[f64]) -> f64 {
    let kernel = |point: &Point| -> f64 {
        axes.iter().zip(point).zip(at).map(|((axis, &centre), &position)| axis.density(centre, position)).product()
    };
    (1.0 + points.iter().map(kernel).sum::<f64>()) / (1 + points.len()) as f64
}

/// The values of trial `number`. `results` has the earlier trials' values and losses, with infinity for a failure.
/// Values in `results` or `pending` are not proposed again, so this is `None` once a small space is exhausted.
pub fn propose_trial(
    axes: &[SweepAxis],
    results: &[(&SettingMap, f64)],
    pending: &[&SettingMap],
    seed: u64,
    number: u32,
) -> Option<SettingMap> {
    let stream = Stream::new(seed, Purpose::Proposals).fork(number.into());
    let mut ranked = results.to_vec();
    ranked.sort_by(|one, other| one.1.total_cmp(&other.1));
    let point =
        |values: &SettingMap| -> Point { axes.iter().map(|axis| axis.position_of(values.get(axis.key)?)).collect() };
    let points = Vec::from_iter(ranked.iter().map(|(values, _)| point(values)));
    let (good, bad) = points.split_at(((GOOD_FRACTION * points.len() as f64).ceil() as usize).min(MAX_GOOD_TRIALS));

    let sample = |candidate: u64, centre_point: Option<&Point>| -> Vec<f64> {
        let stream = stream.fork(candidate);
        let centre = |at: usize| centre_point.and_then(|point| point[at]);
        axes.iter().enumerate().map(|(at, axis)| axis.sample(centre(at), stream.fork(at as u64))).collect()
    };
    let mut candidates = Vec::new();
    if results.len() >= STARTUP_TRIALS {
        // One draw in every `good.len() + 1` is from the uniform density.
        let centre_point = |candidate: u64| good.get((stream.draw(candidate) % (good.len() as u64 + 1)) as usize);
        for candidate in 0..CANDIDATES {
            let at = sample(candidate, centre_point(candidate));
            candidates.push((density(axes, good, &at) / density(axes, bad, &at), at));
        }
        candidates.sort_by(|one, other| other.0.total_cmp(&one.0));
    }
    let fallback_draws = (CANDIDATES..CANDIDATES + FALLBACK_DRAWS).map(|candidate| sample(candidate, None));
    let values = |at: Vec<f64>| -> SettingMap {
        axes.iter().zip(at).map(|(axis, position)| (axis.key.to_owned(), axis.value_at(position))).collect()
    };
    let is_new = |values: &SettingMap| {
        results.iter().all(|(tried, _)| *tried != values) && pending.iter().all(|tried| *tried != values)
    };
    candidates.into_iter().map(|(_, at)| at).chain(fallback_draws).map(values).find(is_new)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn search(axes: &[SweepAxis], trials: u32, loss: impl Fn(&SettingMap) -> f64) -> Vec<(SettingMap, f64)> {
        let mut tried: Vec<(SettingMap, f64)> = Vec::new();
        for number in 1..=trials {
            let results = Vec::from_iter(tried.iter().map(|(values, loss)| (values, *loss)));
            let Some(values) = propose_trial(axes, &results, &[], 0, number) else { break };
            tried.push((values.clone(), loss(&values)));
        }
        tried
    }

    #[test]
    fn later_trials_are_far_better_than_random_ones() {
        let axes = [
            SweepAxis::range("rate", 0.001, 1.0, true, false),
            SweepAxis::range("depth", 1.0, 12.0, false, true),
            SweepAxis::list("flag", [json!(false), json!(true)]),
        ];
        let loss = |values: &SettingMap| {
            let [rate, depth] = ["rate", "depth"].map(|key| values[key].as_f64().unwrap());
            (rate / 0.02).log10().powi(2) + ((depth - 9.0) / 4.0).powi(2) + f64::from(values["flag"] == json!(false))
        };
        let tried = search(&axes, 60, loss);
        let mean = |trials: &[(SettingMap, f64)]| trials.iter().map(|it| it.1).sum::<f64>() / trials.len() as f64;
        // A random trial's expected loss is 2.4.
        assert!(mean(&tried[40..]) < 0.8, "{}", mean(&tried[40..]));
    }

    #[test]
    fn a_small_space_is_exhausted_without_repeats() {
        let axes = [SweepAxis::range("depth", 1.0, 6.0, false, true), SweepAxis::list("l1", [json!(0.0), json!(1.0)])];
        assert_eq!(search(&axes, 50, |values| values["depth"].as_f64().unwrap()).len(), 12);
    }
}
