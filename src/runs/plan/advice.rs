//! Suggests settings that would make a run fit in memory. Each is checked against the memory plan before it is offered.

use std::cmp::Reverse;

use serde::Serialize;

use super::outline::names_not_in_settings;
use crate::config::{Config, Setting};
use crate::engine::backend::{DataDimensions, DeviceCapacity};
use crate::engine::metrics;
use crate::engine::recommenders::svd::resolved_factors;
use crate::support::error::{Error, Result};
use crate::support::text::shorten;
use crate::support::units;

/// A longer value is shortened in the text of the advice.
const MAX_VALUE_CHARACTERS: usize = 60;
/// The candidate values tried when lowering a count, largest first.
const CANDIDATE_COUNTS: [u32; 17] =
    [65_536, 16_384, 4096, 2048, 1024, 768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 16, 8];
/// The values tried for `data.batch_rows`, largest first.
const BATCH_ROW_CANDIDATES: [u32; 5] = [65_536, 16_384, 4096, 2048, 1024];
const MIN_SUGGESTED_BINS: u32 = 32;
const MEBIBYTE: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Advice {
    pub setting: &'static str,
    /// The new value, written as it would be for `--set`.
    pub value: String,
    /// 0 for a change that makes more memory available instead of using less.
    pub saved_bytes: u64,
    /// The minimum memory that the run needs after the change.
    pub needed_bytes: u64,
    pub changes_model: bool,
    /// The change and its saving, for display.
    pub text: String,
}

impl Advice {
    pub fn apply(&self, config: &mut Config) -> Result<()> {
        set_value(config, self.setting, &self.value)
    }
}

fn set_value(config: &mut Config, key: &str, value: &str) -> Result<()> {
    let setting = Setting::find(key).filter(|setting| setting.why_ignored(config).is_none());
    setting.ok_or_else(|| Error::input(format!("{key} does not apply to this run")))?.set_text(config, value)
}

/// For each setting, the smallest change that makes the run fit. The least harmful changes come first.
pub fn changes_that_fit(config: &Config, data: &DataDimensions, capacity: &DeviceCapacity) -> Vec<Advice> {
    let adviser = Adviser { config, data, capacity };
    let counts_below = |count: u32| CANDIDATE_COUNTS.into_iter().filter(move |&value| value < count);
    let model = &config.model;
    let factor_count = if let DataDimensions::Interactions(interactions) = data {
        resolved_factors(interactions.user_and_item_counts(), &config.svd_params())
    } else {
        0
    };
    // Fewer bins are not suggested for a sparse table. They would change how its columns are bundled, which the plan
    // cannot predict.
    let is_sparse = matches!(data, DataDimensions::Table(table) if table.sparse.feature_count > 0);
    let bin_counts = counts_below(model.max_bins).filter(|&bins| bins >= MIN_SUGGESTED_BINS && !is_sparse);
    let is_depth_unlimited = model.max_depth == 0;
    let depths = (4..=16).rev().filter(|&depth| depth < model.max_depth || is_depth_unlimited);
    let advice = [
        adviser.first_that_fits("data.batch_rows", ModelImpact::KeepsModel, BATCH_ROW_CANDIDATES),
        adviser.cheaper_metrics(),
        adviser.first_that_fits("eval.early_stopping", ModelImpact::ChangesModel, [0]),
        adviser.first_that_fits("model.max_leaves", ModelImpact::ChangesModel, counts_below(model.max_leaves)),
        adviser.first_that_fits("model.max_depth", ModelImpact::ChangesModel, depths),
        adviser.first_that_fits("model.max_bins", ModelImpact::ChangesModel, bin_counts),
        adviser.first_that_fits("model.factors", ModelImpact::ChangesModel, counts_below(factor_count)),
        adviser.first_that_fits("model.neighbors", ModelImpact::ChangesModel, counts_below(model.neighbors)),
        adviser.first_that_fits("model.final_fit", ModelImpact::ChangesModel, [false]),
        adviser.larger_budget(),
        adviser.train_on_cpu(),
        adviser.fewer_columns(),
    ];
    advice.into_iter().flatten().collect()
}

/// Whether a change of settings gives a different model.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ModelImpact {
    KeepsModel,
    ChangesModel,
}

#[derive(Clone, Copy)]
struct Adviser<'a> {
    config: &'a Config,
    data: &'a DataDimensions,
    capacity: &'a DeviceCapacity,
}

impl Adviser<'_> {
    /// The first of `values` that makes the run fit.
    fn first_that_fits(
        self,
        key: &'static str,
        impact: ModelImpact,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Option<Advice> {
        values.into_iter().find_map(|value| self.try_value(key, value.to_string(), impact))
    }

    /// The advice to give `setting` this value, if that makes the run fit.
    fn try_value(self, setting: &'static str, value: String, impact: ModelImpact) -> Option<Advice> {
        let mut changed_config = self.config.clone();
        set_value(&mut changed_config, setting, &value).ok()?;
        // Pass 0 as the free memory, so that the planner returns its smallest plan.
        let [bytes_before, needed_bytes] = [self.config, &changed_config]
            .map(|config| self.capacity.footprint(self.data, &config.memory_plan_params(), 0).bytes());
        if needed_bytes > self.capacity.available_bytes(&changed_config.memory_plan_params()) {
            return None;
        }
        let saved_bytes = bytes_before.saturating_sub(needed_bytes);
        let saving_text = match saved_bytes {
            0 => "makes room".to_owned(),
            saved => format!("saves {}", units::bytes(saved)),
        };
        let text = format!("{setting} = {} {saving_text}", shorten(&value, MAX_VALUE_CHARACTERS));
        Some(Advice {
            setting,
            value,
            saved_bytes,
            needed_bytes,
            changes_model: impact == ModelImpact::ChangesModel,
            text,
        })
    }

    /// Suggests dropping the metrics that need memory to sort the rows.
    fn cheaper_metrics(self) -> Option<Advice> {
        let DataDimensions::Table(table) = self.data else { return None };
        let configured_metrics = metrics::resolve_for_training(&self.config.eval.metrics, table.rows.objective).ok()?;
        let cheap_metrics: Vec<_> =
            configured_metrics.iter().filter(|metric| !metric.is_rank_based()).map(|metric| metric.name()).collect();
        // The first metric chooses the best round, so dropping it changes the model.
        let impact = if configured_metrics.first()?.is_rank_based() {
            ModelImpact::ChangesModel
        } else {
            ModelImpact::KeepsModel
        };
        self.first_that_fits("eval.metrics", impact, (!cheap_metrics.is_empty()).then(|| cheap_metrics.join(",")))
    }

    /// Suggests a `memory.budget` large enough for full speed, or else all of the device's available memory.
    fn larger_budget(self) -> Option<Advice> {
        let mut unlimited_config = self.config.clone();
        unlimited_config.memory.budget = None;
        let params = unlimited_config.memory_plan_params();
        let full_speed_bytes = self.capacity.footprint(self.data, &params, u64::MAX).bytes();
        let mebibytes = full_speed_bytes.div_ceil(MEBIBYTE).min(self.capacity.available_bytes(&params) / MEBIBYTE);
        self.try_value("memory.budget", format!("{mebibytes}MiB"), ModelImpact::KeepsModel)
    }

    /// Suggests training on the CPU instead of the GPU.
    fn train_on_cpu(self) -> Option<Advice> {
        let cpu_capacity = self.capacity.cpu_alternative()?;
        let is_device_independent = self.config.model.kind.descriptor().is_identical_on_all_devices;
        let impact = if is_device_independent { ModelImpact::KeepsModel } else { ModelImpact::ChangesModel };
        Adviser { capacity: &cpu_capacity, ..self }.try_value("device", cpu_capacity.id.clone(), impact)
    }

    /// Suggests dropping as few columns as possible, starting with those that have the most bins.
    fn fewer_columns(self) -> Option<Advice> {
        let DataDimensions::Table(table) = self.data else { return None };
        // Reversed, so that of two columns with equally many bins the later is dropped first.
        let mut columns: Vec<_> = table.columns.iter().rev().collect();
        columns.sort_by_key(|column| Reverse(column.bin_count));
        // A column that some setting mentions is never dropped.
        let droppable_names = names_not_in_settings(self.config, columns.iter().map(|column| column.name.as_str()));
        let advice_for_dropping = |count: usize| {
            let dropped_names =
                self.config.data.drop.iter().map(String::as_str).chain(droppable_names[..count].iter().copied());
            self.try_value(
                "data.drop",
                serde_json::to_string(&Vec::from_iter(dropped_names)).ok()?,
                ModelImpact::ChangesModel,
            )
        };
        // Binary search for the fewest columns to drop, always keeping at least one.
        let counts = Vec::from_iter(1..=droppable_names.len().min(columns.len().saturating_sub(1)));
        let count = *counts.get(counts.partition_point(|&count| advice_for_dropping(count).is_none()))?;
        let advice = advice_for_dropping(count)?;
        Some(Advice {
            text: format!("{}, with {} fewer", advice.text, units::counted(count as u64, "column")),
            ..advice
        })
    }
}
