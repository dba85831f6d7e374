//! Accumulates each metric over the pages (blocks of rows) of the training set or the validation set.

use super::trainer::{PageState, SharedState};
use crate::engine::metrics::{self, MetricSums};

/// Returns the sums of each metric, in order. Unless `includes_sorting_metrics`, the list ends before the first metric
/// that needs a sort, such as AUC.
pub fn accumulate(
    shared: &SharedState,
    pages: &[PageState],
    is_train: bool,
    includes_sorting_metrics: bool,
    sort_scratch: &mut [u64],
) -> Vec<MetricSums> {
    let margins = pages.iter().filter(|state| state.page.is_train == is_train).map(|state| &state.margins[..]);
    let SharedState { spec, labels, .. } = shared;
    let ground_truth = labels.train_or_valid(is_train);
    let metric_count = ground_truth
        .metric_constants
        .iter()
        .take_while(|constants| {
            let needs_sort = constants.metric.is_rank_based();
            includes_sorting_metrics || !needs_sort
        })
        .count();
    metrics::accumulate_first_metrics(
        metric_count,
        spec.loss,
        spec.trees_per_round(),
        ground_truth,
        &Vec::from_iter(margins),
        sort_scratch,
    )
}
