//! Finds the segments (subsets of the rows) in which a model's loss is significantly higher than in the other rows.
//!
//! Each value or bin of each feature defines a candidate segment. With so many candidates, some look bad by luck, so
//! each is tested with a Bonferroni correction: if the loss depends on no feature, the chance of listing any segment is
//! at most 5 %.

use rayon::prelude::*;

use crate::data::{Binning, Field, Segment, Values, segments};
use crate::engine::metrics::{JackknifeEstimate, ScoredRows};
use crate::support::slices::gather;

const FALSE_ALARM_RATE: f64 = 0.05;
/// A segment is tested only if it has this many rows, and leaves this many outside it.
const MIN_ROWS: usize = 20;
/// A segment with more of the rows than this is nearly the whole table, so it does not say where the errors are.
const MAX_FRACTION_OF_ROWS: f64 = 0.75;
/// A segment's mean loss must be more than this many times that of the other rows. This excludes a difference that is
/// only rounding error.
const MIN_LOSS_RATIO: f64 = 1.01;
const MAX_LISTED: usize = 10;
const MAX_LISTED_PER_COLUMN: usize = 3;

pub(super) struct HighLossSegment {
    pub column: String,
    pub segment: Segment,
    /// The segment's mean loss divided by that of the other rows.
    pub loss_ratio: f64,
    /// The segment's fraction of the total loss.
    pub loss_fraction: f64,
    /// A lower confidence bound on the excess loss, which is the segment's mean loss minus that of the other rows.
    excess_lower_bound: f64,
}

/// Returns the segments, worst first. `losses` and each of `columns` have a value for each of `rows`.
pub(super) fn find(rows: ScoredRows, losses: &[f64], columns: &[(Field, Values)]) -> Vec<HighLossSegment> {
    let Some(overall_loss) = JackknifeEstimate::mean(losses, rows.weights) else { return Vec::new() };
    // Rows of the same query or group count as one observation in the margin of error.
    let overall_loss = overall_loss.grouped(rows.query_or_group_ids);
    let is_testable = |segment: &Segment| {
        let (size, total) = (segment.rows.len(), losses.len());
        size.min(total - size) >= MIN_ROWS && size as f64 <= MAX_FRACTION_OF_ROWS * total as f64
    };
    let testable_segments = |(field, values): &(Field, Values)| {
        Vec::from_iter(segments(values, field.kind, Binning::Automatic).into_iter().filter(is_testable))
    };
    let candidates: Vec<Vec<Segment>> = columns.par_iter().map(testable_segments).collect();
    let test_count = candidates.iter().map(Vec::len).sum::<usize>().max(2);
    // The false alarm rate is divided among the tests. Each test is one-sided, so it uses one end of a two-sided
    // interval with twice its share of that rate.
    let confidence = 1.0 - 2.0 * FALSE_ALARM_RATE / test_count as f64;
    let Some(overall_margin_of_error) = overall_loss.margin_of_error(confidence) else { return Vec::new() };
    let total_weight: f64 = (0..losses.len()).map(|row| rows.weight(row)).sum();

    let test_significance = |field: &Field, segment: Segment| {
        let weights = rows.weights.map(|weights| gather(weights, &segment.rows));
        let groups = rows.query_or_group_ids.map(|groups| gather(groups, &segment.rows));
        let segment_loss =
            JackknifeEstimate::mean(&gather(losses, &segment.rows), weights.as_deref())?.grouped(groups.as_deref());
        let weight_fraction = segment.rows.iter().map(|&row| rows.weight(row)).sum::<f64>() / total_weight;
        let other_rows_loss = (overall_loss.value - weight_fraction * segment_loss.value) / (1.0 - weight_fraction);
        // The other rows are fewer than all the rows, so their margin of error is the overall one, scaled up.
        let other_rows_margin_of_error = overall_margin_of_error / (1.0 - weight_fraction).sqrt();
        let margin_of_error = segment_loss.margin_of_error(confidence)?.hypot(other_rows_margin_of_error);
        let excess_lower_bound = segment_loss.value - other_rows_loss - margin_of_error;
        let is_significant = excess_lower_bound > 0.0 && segment_loss.value > MIN_LOSS_RATIO * other_rows_loss;
        is_significant.then(|| HighLossSegment {
            column: field.name.clone(),
            segment,
            loss_ratio: segment_loss.value / other_rows_loss.max(f64::MIN_POSITIVE),
            loss_fraction: weight_fraction * segment_loss.value / overall_loss.value,
            excess_lower_bound,
        })
    };
    let keep_worst = |mut high_loss_segments: Vec<HighLossSegment>, max_count: usize| {
        high_loss_segments.sort_by(|one, other| other.excess_lower_bound.total_cmp(&one.excess_lower_bound));
        high_loss_segments.truncate(max_count);
        high_loss_segments
    };
    let search_column = |((field, _), segments): (&(Field, Values), Vec<Segment>)| {
        keep_worst(
            segments.into_iter().filter_map(|segment| test_significance(field, segment)).collect(),
            MAX_LISTED_PER_COLUMN,
        )
    };
    keep_worst(columns.par_iter().zip(candidates).flat_map_iter(search_column).collect(), MAX_LISTED)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Cell, ColumnType};
    use crate::support::random::{Purpose, Stream};

    /// Searches ten random columns, each with eight distinct values. The errors are `factor` times as large where the
    /// first column is 3.
    fn high_loss_segments(seed: u64, factor: f64) -> Vec<HighLossSegment> {
        let stream = Stream::new(seed, Purpose::SyntheticData);
        let value = |column: u64, row: u64| (stream.fork(column).draw(row) % 8) as i64;
        let columns = Vec::from_iter((0..10).map(|column| {
            let field = Field { name: format!("c{column}"), kind: ColumnType::Number };
            (field, Values::I64((0..800).map(|row| value(column, row)).collect()))
        }));
        // The columns use random streams 0 to 9, so stream 99 makes the errors independent of them.
        let error =
            |row| f64::from(stream.fork(99).centred_uniform(row)) * if value(0, row) == 3 { factor } else { 1.0 };
        find(ScoredRows::default(), &Vec::from_iter((0..800).map(|row| error(row).powi(2))), &columns)
    }

    #[test]
    fn a_segment_with_larger_errors_is_found() {
        let worst = &high_loss_segments(/* seed */ 1, /* factor */ 2.0)[0];
        assert_eq!((worst.column.as_str(), &worst.segment.value), ("c0", &Cell::Integer(3)));
        // Errors that are twice as large give about four times the squared loss.
        assert!((3.0..5.0).contains(&worst.loss_ratio), "{}", worst.loss_ratio);
    }

    #[test]
    fn a_segment_of_nearly_every_row_is_not_listed() {
        let listed_count = |high_loss_row_count: i64| {
            let field = Field { name: "is_hard".to_owned(), kind: ColumnType::Number };
            let values = Values::I64((0..800_i64).map(|row| i64::from(row < high_loss_row_count)).collect());
            let losses = Vec::from_iter((0..800_i64).map(|row| if row < high_loss_row_count { 1.0 } else { 0.1 }));
            find(ScoredRows::default(), &losses, &[(field, values)]).len()
        };
        assert_eq!([listed_count(400), listed_count(720)], [1, 0]);
    }

    #[test]
    fn noise_alone_seldom_gives_a_segment() {
        let alarms = (0..100).filter(|&seed| !high_loss_segments(seed, /* factor */ 1.0).is_empty()).count();
        assert!(alarms <= 5, "{alarms}");
    }
}
