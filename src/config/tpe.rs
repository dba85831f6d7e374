//! Proposes a search's next trial from the results so far, with a tree-structured Parzen estimator (Bergstra et al.,
//! 2011, "Algorithms for Hyper-Parameter Optimization").
//!
//! The trials are divided into the best-scoring ones (the good group) and the rest (the bad group), and each group gets
//! a kernel density over the search space. Candidates are drawn from the good density, and the one with the highest
//! ratio of the two densities is proposed. The kernels are multivariate, as in Falkner et al., 2018, "BOHB", so that
//! settings which work together stay together.

use toml_edit::Value;

use super::sweep::{AxisValues, SweepAxis};
use super::trials::{random_fraction, toml_to_json};
use super::tune::{SettingMap, json_to_toml};
use super::value_types::toml_text;
use crate::support::random::{Purpose, Stream};

/// Until this many trials have finished, trials are drawn uniformly at random.
const STARTUP_TRIALS: usize = 8;
const GOOD_FRACTION: f64 = 0.15;
const MAX_GOOD_TRIALS: usize = 20;
const CANDIDATE_COUNT: u64 = 24;
/// The number of uniform random points to try if there are no candidates yet, or if they all repeat earlier trials.
const FALLBACK_DRAWS: u64 = 500;
/// A kernel's standard deviation, as a fraction of the axis's range.
const BANDWIDTH: f64 = 0.14;
/// On an axis of listed values, the probability that a kernel draws a value uniformly, instead of the value at its
/// centre.
const LIST_RESAMPLE_PROBABILITY: f64 = 0.3;

/// A point in the search space: its position along each axis (swept setting), in [0, 1]. A position is `None` if
/// the trial has no value for the setting, or a value that the axis cannot place, such as one missing from its list.
type Point = Vec<Option<f64>>;

impl SweepAxis {
    /// An axis from `low` to `high`, inclusive.
    pub fn over_range(key: &'static str, low: f64, high: f64, is_logarithmic: bool, is_integer: bool) -> Self {
        Self { key, axis_values: AxisValues::Range { low, high, is_logarithmic, is_integer } }
    }

    /// `values` must not be empty.
    pub fn over_list(key: &'static str, values: impl IntoIterator<Item = serde_json::Value>) -> Self {
        let value_texts: indexmap::IndexSet<_> =
            values.into_iter().map(|value| toml_text(&json_to_toml(&value))).collect();
        Self { key, axis_values: AxisValues::List(value_texts.into_iter().collect()) }
    }

    fn value_at(&self, position: f64) -> serde_json::Value {
        parse_as_json(&self.axis_values.value_at_fraction(position))
    }

    fn position_of(&self, value: &serde_json::Value) -> Option<f64> {
        match self.axis_values {
            AxisValues::List(ref list) => list
                .iter()
                .position(|item| parse_as_json(item) == *value)
                // Each listed value owns an equal interval of the axis, and is placed at its middle.
                .map(|index| (index as f64 + 0.5) / list.len() as f64),
            AxisValues::Range { low, high, is_logarithmic, is_integer } => {
                // An integer n stands for the interval from n to n + 1.
                let (value, end) =
                    if is_integer { (value.as_f64()? + 0.5, high + 1.0) } else { (value.as_f64()?, high) };
                let value = value.clamp(low, end);
                Some(if is_logarithmic { (value / low).ln() / (end / low).ln() } else { (value - low) / (end - low) })
            }
        }
    }

    /// Samples a position from the kernel at `centre`, or uniformly from the axis if there is no centre.
    fn sample(&self, centre: Option<f64>, random_stream: Stream) -> f64 {
        // Each `draw_index` gives an independent number in [0, 1).
        let uniform = |draw_index| random_fraction(random_stream, draw_index);
        match (centre, &self.axis_values) {
            (Some(centre), AxisValues::List(_)) if uniform(1) >= LIST_RESAMPLE_PROBABILITY => centre,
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
                // The probability of resampling is spread evenly over the axis. The remaining probability lies in the
                // interval of the centre's value, which is `1 / value_count` wide.
                let value_count = list.len() as f64;
                let is_centre_value = (centre * value_count).floor() == (position * value_count).floor();
                LIST_RESAMPLE_PROBABILITY
                    + if is_centre_value { (1.0 - LIST_RESAMPLE_PROBABILITY) * value_count } else { 0.0 }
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

/// The kernel density estimate at `positions`: the mean of the points' kernels and of a uniform prior.
fn kernel_density(axes: &[SweepAxis], points: &[Point], positions: &[f64]) -> f64 {
    let kernel = |point: &Point| -> f64 {
        axes.iter()
            .zip(point)
            .zip(positions)
            .map(|((axis, &centre), &position)| axis.density(centre, position))
            .product()
    };
    let prior_density = 1.0;
    (prior_density + points.iter().map(kernel).sum::<f64>()) / (1 + points.len()) as f64
}

/// Proposes the setting values of a trial. `results` has the finished trials' values and losses, with a loss of
/// infinity for a failed trial. `pending` has the values of the unfinished trials. No combination of values is proposed
/// twice, so this returns `None` once a small search space is exhausted.
pub fn propose_trial(
    axes: &[SweepAxis],
    results: &[(&SettingMap, f64)],
    pending: &[&SettingMap],
    seed: u64,
    trial_number: u32,
) -> Option<SettingMap> {
    let random_stream = Stream::new(seed, Purpose::AdaptiveTrials).fork(trial_number.into());
    let mut results_by_loss = results.to_vec();
    results_by_loss.sort_by(|(_, loss), (_, other_loss)| loss.total_cmp(other_loss));
    let point_of =
        |values: &SettingMap| -> Point { axes.iter().map(|axis| axis.position_of(values.get(axis.key)?)).collect() };
    let points = Vec::from_iter(results_by_loss.iter().map(|(values, _)| point_of(values)));
    let good_count = ((GOOD_FRACTION * points.len() as f64).ceil() as usize).min(MAX_GOOD_TRIALS);
    let (good_points, bad_points) = points.split_at(good_count);

    let sample_positions = |candidate_index: u64, centre_point: Option<&Point>| -> Vec<f64> {
        let random_stream = random_stream.fork(candidate_index);
        let centre = |axis_index: usize| centre_point.and_then(|point| point[axis_index]);
        axes.iter()
            .enumerate()
            .map(|(index, axis)| axis.sample(centre(index), random_stream.fork(index as u64)))
            .collect()
    };
    let mut candidates = Vec::new();
    if results.len() >= STARTUP_TRIALS {
        for candidate_index in 0..CANDIDATE_COUNT {
            // The candidate is centred on a random good point. The index may also be one past the last good point.
            // The candidate then has no centre, and is drawn from the uniform prior.
            let centre_index = (random_stream.draw(candidate_index) % (good_count as u64 + 1)) as usize;
            let positions = sample_positions(candidate_index, good_points.get(centre_index));
            let density_ratio =
                kernel_density(axes, good_points, &positions) / kernel_density(axes, bad_points, &positions);
            candidates.push((density_ratio, positions));
        }
        candidates.sort_by(|(ratio, _), (other_ratio, _)| other_ratio.total_cmp(ratio));
    }
    let fallback_draws = (CANDIDATE_COUNT..CANDIDATE_COUNT + FALLBACK_DRAWS)
        .map(|candidate_index| sample_positions(candidate_index, None));
    let values_at = |positions: Vec<f64>| -> SettingMap {
        axes.iter().zip(positions).map(|(axis, position)| (axis.key.to_owned(), axis.value_at(position))).collect()
    };
    let is_new = |values: &SettingMap| {
        results.iter().all(|(earlier, _)| *earlier != values) && pending.iter().all(|earlier| *earlier != values)
    };
    candidates.into_iter().map(|(_, positions)| positions).chain(fallback_draws).map(values_at).find(is_new)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn search(axes: &[SweepAxis], trials: u32, loss: impl Fn(&SettingMap) -> f64) -> Vec<(SettingMap, f64)> {
        let mut history: Vec<(SettingMap, f64)> = Vec::new();
        for trial_number in 1..=trials {
            let results = Vec::from_iter(history.iter().map(|(values, loss)| (values, *loss)));
            let Some(values) = propose_trial(axes, &results, &[], 0, trial_number) else { break };
            history.push((values.clone(), loss(&values)));
        }
        history
    }

    #[test]
    fn later_trials_are_far_better_than_random_ones() {
        let axes = [
            SweepAxis::over_range("rate", 0.001, 1.0, /* is_logarithmic */ true, /* is_integer */ false),
            SweepAxis::over_range("depth", 1.0, 12.0, /* is_logarithmic */ false, /* is_integer */ true),
            SweepAxis::over_list("flag", [json!(false), json!(true)]),
        ];
        let loss = |values: &SettingMap| {
            let [rate, depth] = ["rate", "depth"].map(|key| values[key].as_f64().unwrap());
            (rate / 0.02).log10().powi(2) + ((depth - 9.0) / 4.0).powi(2) + f64::from(values["flag"] == json!(false))
        };
        let history = search(&axes, 60, loss);
        let mean =
            |trials: &[(SettingMap, f64)]| trials.iter().map(|(_, loss)| loss).sum::<f64>() / trials.len() as f64;
        // A random trial's expected loss is 2.4.
        assert!(mean(&history[40..]) < 0.8, "{}", mean(&history[40..]));
    }

    #[test]
    fn a_small_space_is_exhausted_without_repeats() {
        let axes = [
            SweepAxis::over_range("depth", 1.0, 6.0, /* is_logarithmic */ false, /* is_integer */ true),
            SweepAxis::over_list("l1", [json!(0.0), json!(1.0)]),
        ];
        let (depth_count, l1_count) = (6, 2);
        assert_eq!(search(&axes, 50, |values| values["depth"].as_f64().unwrap()).len(), depth_count * l1_count);
    }
}
