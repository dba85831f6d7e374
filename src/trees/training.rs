//! A run from start to end: bin the table, then size the pool, boost, and make the model.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::binning::{Bins, Layout, Page, Preparer, column_groups};
use super::booster::Booster;
use super::constraints::Constraints;
use super::device::{BinnedRows, Device, Habits};
use super::growth::{Grower, Shape};
use super::model::{Model, ModelFeature};
use super::spec::{Rules, Spec, node_bytes};
use super::start::Start;
use super::tree::Tree;
use crate::config::{Config, Metric};
use crate::data::{Dataset, Field};
use crate::error::Result;
use crate::memory::Ledger;
use crate::metrics::{self, fails_baseline};
use crate::progress::{Observer, Outcome, Progress, Ready, Scores};
use crate::rounds::Continuity;

/// What a checkpoint holds: the trees so far, round by round.
pub type Grown = Vec<Tree>;

/// A table binned on a device. It depends on the data, its parts and `model.max_bins` alone.
pub struct Binned {
    ledger: Ledger,
    habits: Habits,
    columns: Vec<Bins>,
    layout: Layout,
    pages: Vec<Page>,
    rows: Box<dyn BinnedRows>,
    warnings: Vec<String>,
    /// Waiting for batches, and the rest of binning. The first run to use the table takes them.
    durations: Cell<[Duration; 2]>,
}

impl Binned {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }
}

pub fn train(
    device: &dyn Device,
    ledger: &Ledger,
    data: &Dataset,
    config: &Config,
    observer: &mut dyn Observer,
) -> Result<(Model, Outcome)> {
    boost(&bin(device, ledger, data, config, observer)?, data, config, Continuity::default(), observer)
}

pub fn bin(
    device: &dyn Device,
    ledger: &Ledger,
    data: &Dataset,
    config: &Config,
    observer: &mut dyn Observer,
) -> Result<Binned> {
    let (started, habits) = (Instant::now(), device.habits());
    // Now, so that a slip in the settings is refused before the long passes.
    metrics::resolve(&config.eval.metrics, data.target.objective)?;
    Constraints::new(&config.model, data, &Layout::default())?;
    let mut preparer = Preparer::new(data, ledger, observer)?;
    let (columns, packing) = preparer.summarise(device, config.model.max_bins as usize)?;
    let layout = Layout::packed(&columns, &packing);
    let pages = Page::divide(data.train_targets.len(), data.valid_targets.len(), habits.page_rows);
    let rows = preparer.bin(device, &columns, &layout, &pages)?;
    let Preparer { reading, mut warnings, .. } = preparer;
    warnings.extend(data.source.warnings());
    let durations = Cell::new([reading, started.elapsed().saturating_sub(reading)]);
    Ok(Binned { ledger: ledger.clone(), habits, columns, layout, pages, rows, warnings, durations })
}

/// `data` is what was binned.
pub fn boost(
    binned: &Binned,
    data: &Dataset,
    config: &Config,
    continuity: Continuity<Grown>,
    observer: &mut dyn Observer,
) -> Result<(Model, Outcome)> {
    let started = Instant::now();
    let Binned { ledger, habits, columns, layout, pages, .. } = binned;
    let train_rows = data.train_targets.len();
    let Start { target, loss, metrics, base, margins, labels, rarity, baseline, warnings } = Start::new(data, config)?;
    let mut warnings = [binned.warnings.clone(), warnings].concat();

    let shape = Shape::new(&config.model, base.len(), train_rows, habits.lookahead).over(layout.features.len());
    let spec = Spec {
        loss,
        start: margins,
        lanes: shape.lanes,
        metrics,
        rules: Rules::new(&config.model).with_rarity(rarity),
        constraints: Constraints::new(&config.model, data, layout)?,
        sample_below: (config.model.subsample < 1.0).then_some((config.model.subsample * u64::MAX as f64) as u64),
        max_tasks: shape.max_tasks(),
    };
    let mut trainer = binned.rows.trainer(&spec, &labels)?;
    drop(labels);
    let slot_bytes = 8 * spec.rules.slot_len(layout) as u64;
    let room = shape.room(
        config.memory.histogram_slots,
        slot_bytes,
        node_bytes(layout, pages.len(), loss.objective),
        ledger.free_bytes(),
    );
    let usage = ledger.usage();
    let predicted_bytes = usage.peak_bytes.max(usage.bytes() + room.most_bytes);
    trainer.reserve(0, room.first_nodes)?;
    let plans_ahead = habits.rounds_in_flight > 1 && shape.can_plan_ahead(&room);
    let mut booster = Booster {
        config,
        spec: &spec,
        layout,
        columns,
        train_rows,
        // A round that waits for the device at each step is over before the next could be queued.
        rounds_in_flight: if plans_ahead { habits.rounds_in_flight } else { 1 },
        ledger,
        device: trainer,
        grower: Grower::new(shape, room.pool_cap, plans_ahead),
    };

    let before = booster.evaluate()?;
    let baseline =
        baseline.unwrap_or_else(|| booster.scores(if before.valid.is_empty() { &before.train } else { &before.valid }));
    warnings.extend(undefined_metrics(&spec.metrics, &baseline, config, !before.valid.is_empty()));
    observer.report(Progress::Ready(Ready {
        metrics: spec.metrics.clone(),
        baseline: baseline.clone(),
        groups: column_groups(layout, &data.features),
        predicted_bytes,
        warnings,
        ..Ready::default()
    }));
    let [reading, binning] = binned.durations.take();
    let preparing = binning + started.elapsed();

    let boosted = booster.run(continuity, observer)?;
    let feature = |(field, bins): (&Field, &Bins)| ModelFeature {
        field: field.clone(),
        levels: if let Bins::Levels(levels) = bins { levels.clone() } else { Vec::new() },
    };
    let features = data.features.iter().zip(columns).map(feature).collect();
    let model = Model {
        target,
        features,
        base,
        best_round: boosted.best.round,
        trees: boosted.trees,
        recipe: data.recipe.clone(),
        threshold: None,
        spellings: config.data.reading.spellings(),
    };
    let mut warnings = Vec::from_iter(boosted.warning);
    if model.kept_trees().iter().all(|tree| tree.0.len() == 1) && !layout.features.is_empty() {
        warnings.push(
            "no tree found a split, so the model predicts a constant. \
             Lower model.min_child_weight, model.min_child_rows or model.min_gain, or add rows"
                .into(),
        );
    } else if !layout.features.is_empty() && fails_baseline(spec.metrics[0], &boosted.best.valid, &baseline) {
        warnings.push(format!(
            "the model's validation {} is no better than a constant's. Lower model.learning_rate, raise model.l2, \
             or look for features that tell more",
            spec.metrics[0].name()
        ));
    }
    let outcome = Outcome {
        rounds: boosted.rounds,
        best_round: boosted.best.round,
        ending: boosted.ending,
        train: boosted.best.train,
        valid: boosted.best.valid,
        baseline,
        repeat_baseline: Vec::new(),
        read_seconds: reading.as_secs_f64(),
        prepare_seconds: preparing.as_secs_f64(),
        train_seconds: boosted.train_seconds,
        evaluate_seconds: boosted.evaluate_seconds,
        warnings,
    };
    Ok((model, outcome))
}

fn undefined_metrics(metrics: &[Metric], baseline: &Scores, config: &Config, validates: bool) -> Vec<String> {
    let undefined = metrics.iter().zip(baseline).enumerate().filter(|(_, (_, score))| score.is_none());
    let warn = |(position, (metric, _)): (usize, (&Metric, _))| {
        let effect = if position == 0 && validates && config.eval.early_stopping > 0 {
            ", so training cannot stop early"
        } else {
            ""
        };
        let part = if validates { "validation" } else { "training" };
        format!("{} is undefined because the {part} rows {}{effect}", metric.name(), metrics::why_undefined(*metric))
    };
    undefined.map(warn).collect()
}
