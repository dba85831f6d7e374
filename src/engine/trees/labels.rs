//! The targets and their weights, as a device holds them.

use crate::config::ClassWeight;
use crate::data::{TargetSpec, position_of_name};
use crate::engine::metrics::GroundTruth;
use crate::support::error::{Error, Result};
use crate::support::text::quote;

#[derive(Debug, Clone, Default)]
pub struct Labels {
    /// The training rows' labels and weights. In a regression with the identity link, the best constant prediction is
    /// subtracted from every training and validation label, so that f32 keeps the digits that vary.
    pub train: GroundTruth,
    pub valid: GroundTruth,
    /// What is added to each row's initial margins: its offsets and its log exposure. Row-major, with the training rows
    /// first. Empty if there are neither offsets nor exposures.
    pub offsets: Vec<f32>,
    /// Empty without class weights.
    pub class_weights: Vec<f32>,
    /// True for frequency weights, with which a row of weight 3 counts as three observations when a category
    /// level's observations are counted. If false, the row counts as one.
    pub weights_are_counts: bool,
    /// For LambdaRank, each training query's ideal DCG.
    pub ideal_dcgs: Vec<f32>,
}

impl Labels {
    /// The training rows' labels, or the validation rows'.
    pub fn train_or_valid(&self, is_train: bool) -> &GroundTruth {
        if is_train { &self.train } else { &self.valid }
    }

    pub fn is_weighted(&self) -> bool {
        !self.train.weights.is_empty() || !self.class_weights.is_empty()
    }

    /// The multiplier of a training row's gradient: its weight times its class's weight.
    #[inline(always)]
    pub fn gradient_weight(&self, row: usize) -> f32 {
        // Without row weights or class weights the lists are empty, so the lookups fall back to 1.
        let class_weight = self.class_weights.get(self.train.labels[row] as usize);
        self.train.weights.get(row).unwrap_or(&1.0) * class_weight.unwrap_or(&1.0)
    }

    /// The number of observations that a training row counts as.
    #[inline(always)]
    pub fn observation_count(&self, row: usize) -> u64 {
        let count_for_weight =
            |&weight: &f32| if self.weights_are_counts { weight as u64 } else { u64::from(weight > 0.0) };
        self.train.weights.get(row).map_or(1, count_for_weight)
    }

    /// The initial margins of a range of the data set's rows: each output's base margin plus the row's offset. All the
    /// rows of one output come before those of the next. `None` if there are no offsets.
    pub fn initial_margins_with_offsets(
        &self,
        base_margins: &[f32],
        row_range: std::ops::Range<usize>,
    ) -> Option<Vec<f32>> {
        let output_count = base_margins.len();
        let offsets = self.offsets.get(row_range.start * output_count..row_range.end * output_count)?;
        let margins_of_output = |output: usize| {
            offsets.chunks(output_count).map(move |row_offsets| base_margins[output] + row_offsets[output])
        };
        Some((0..output_count).flat_map(margins_of_output).collect())
    }
}

/// Resolves `model.class_weight` to a weight per class. `class_totals` is each class's total weight in the training
/// rows.
pub fn resolve_class_weights(setting: &ClassWeight, target: &TargetSpec, class_totals: &[f64]) -> Result<Vec<f32>> {
    let to_error = |cause: String| Error::input(format!("model.class_weight: {cause}"));
    let (name, classes) = (quote(&target.name), Vec::from_iter(target.classes.iter().map(String::as_str)));
    match setting {
        _ if classes.is_empty() => {
            Err(to_error(format!("{name} is not trained as classes. Remove it, or weight rows with data.weight")))
        }
        ClassWeight::Balanced => {
            let mean_total = class_totals.iter().sum::<f64>() / class_totals.len() as f64;
            Ok(class_totals.iter().map(|&total| if total > 0.0 { (mean_total / total) as f32 } else { 1.0 }).collect())
        }
        ClassWeight::Positive(weight) if target.objective.is_binary() => Ok(vec![1.0, *weight as f32]),
        ClassWeight::Positive(weight) => Err(to_error(format!(
            "one number weights the positive class, which softmax does not have. Use \"balanced\", or name \
             classes, as in {{ {} = {weight} }}",
            quote(classes[0]),
        ))),
        ClassWeight::Named(named_weights) => {
            let mut weights = vec![1.0; classes.len()];
            for (class, weight) in named_weights {
                let class_index = position_of_name(class, &classes)
                    .map_err(|help| to_error(format!("{name} has no class {}. {help}", quote(class))))?;
                weights[class_index] = *weight as f32;
            }
            Ok(weights)
        }
    }
}
