//! Scores finished trees on the binned table that they were grown on. The trees are evaluated on the training device,
//! so the data is not read again, and the results are the same on every device.

use super::binned::BinnedTable;
use super::booster::Booster;
use super::continuation::EarlierModel;
use super::initial_state::InitialState;
use super::training::build_spec;
use super::tree::Tree;
use super::{outlier_clusters, outliers};
use crate::config::TreeParams;
use crate::data::Dataset;
use crate::engine::progress::Scores;
use crate::support::error::Result;
use crate::support::math;

pub struct TreeScores {
    /// The scores of a constant prediction on the validation rows, or on the training rows if there are none.
    pub baseline: Scores,
    pub train: Scores,
    pub valid: Scores,
}

/// Returns the scores of `trees`, and the validation rows' margins in row-major order. Each margin is the sum of the
/// base score, the trees and the row's offset. It does not include ln(exposure). `params` must be those that grew the
/// trees. In distributed training, every MPI rank must call this.
pub fn score_trees(
    binned: &BinnedTable,
    data: &Dataset,
    params: &TreeParams,
    trees: &[Tree],
) -> Result<(TreeScores, Vec<f64>)> {
    // If training continued from an earlier model (`model.init`), that model's margins are offsets in
    // `data_with_offsets`. The baseline is still a constant prediction, so it is computed without those offsets.
    let earlier_model = binned.earlier_model(data, params)?;
    let continuation_baseline =
        earlier_model.as_ref().map(|_| EarlierModel::constant_prediction_scores(data, params)).transpose()?;
    let data = earlier_model.as_ref().map_or(data, |earlier_model| &earlier_model.data_with_offsets);
    // Extreme targets are clipped as outliers, unless the features explain them.
    let is_explained =
        |extreme_rows: &[usize]| outlier_clusters::features_isolate_rows(binned, data, params, extreme_rows);
    let clipped = outliers::clip(data, params, is_explained)?;
    let initial_state = InitialState::with_clipping(data, params, clipped)?;
    let (spec, _) = build_spec(binned, data, params, &initial_state)?;
    // Clipping is repeated only to get the same base score as in training. The trees are scored on the real labels.
    let labels = initial_state.unclipped_labels.unwrap_or(initial_state.labels);
    let local_rows = data.rank_rows();
    let mut booster = Booster::new(binned, params, &spec, &local_rows, labels)?;
    let mut scores = booster.evaluate_trees(trees)?;
    // The booster's baseline scores the base score alone. An earlier model or class weights move that away from the
    // best constant prediction, so those cases have baselines of their own.
    if let Some(baseline) = continuation_baseline.or(initial_state.baseline_without_class_weights) {
        scores.baseline = baseline;
    }

    let device_margins = local_rows.communicator.gather(&booster.trainer.read_margins(/* is_train */ false)?)?.concat();
    Ok((scores, to_model_margins(&device_margins, data, initial_state.label_shift)))
}

/// Converts a device's margins for the validation rows to the model's. Device margins include ln(exposure) and are
/// relative to `label_shift`, the constant subtracted from every label. This undoes both.
pub(super) fn to_model_margins(device_margins: &[f32], data: &Dataset, label_shift: f64) -> Vec<f64> {
    let exposures = data.exposures.as_ref().map(|exposures| &exposures[data.train_targets.len()..]);
    let margins = device_margins.iter().enumerate().map(|(row, &margin)| {
        let log_exposure = exposures.map_or(0.0, |exposures| math::ln(exposures[row] as f32));
        f64::from(margin) + label_shift - f64::from(log_exposure)
    });
    margins.collect()
}
