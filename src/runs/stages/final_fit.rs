//! The final fit of boosted trees: after validation, the model is trained again on every row but the test set. The
//! final model averages one forest (a whole boosted model) for each of several seeds.

use super::folds::{Folds, Trainers};
use super::trainer_pool::TrainerWork;
use crate::config::{Config, TreeParams};
use crate::data::RowCounts;
use crate::engine::progress::{Observer, Progress, TrainingOutcome};
use crate::engine::trees::Model;
use crate::support::error::{Error, Result};

/// The distance between the averaged forests' seeds, so that runs with neighbouring seeds have no forest in common.
const SEED_SPACING: u64 = 1 << 40;

pub struct FinalTrees {
    pub model: Model,
    /// The number of rows that the model was trained on.
    pub train_row_count: u64,
    /// The outcome of training the last forest.
    pub outcome: TrainingOutcome,
}

/// The number of rounds for each forest of the final fit. It is `best_round`, scaled up for the validation rows that
/// the final fit adds to the training rows. A separate validation file adds none. `rows` has the last fold's counts.
pub fn final_rounds(config: &Config, best_round: u32, rows: RowCounts) -> u32 {
    let has_validation_file = config.data.valid.is_some();
    let added_rows = if has_validation_file { 0 } else { rows.valid };
    config.rounds_scaled_to_rows(best_round, rows.train, rows.train + added_rows)
}

/// Trains the final model of `config`, which must come from [`Config::for_final_fit`]. `observer` sees the rounds of
/// all the seeds, numbered consecutively.
pub fn fit_final(folds: &mut Folds, config: &Config, observer: &mut dyn Observer) -> Result<FinalTrees> {
    let forest_params = params_for_each_seed(config, config.model.final_seeds);
    let equal_weight = 1.0;
    folds.fit_weighted_average(forest_params.into_iter().map(|params| (params, equal_weight)).collect(), observer)
}

/// The parameters of each of `seed_count` forests of `config`, which differ only in their seeds.
pub fn params_for_each_seed(config: &Config, seed_count: u32) -> Vec<TreeParams> {
    let seed = |forest_index: u32| config.seed.wrapping_add(u64::from(forest_index) * SEED_SPACING);
    (0..seed_count).map(|forest_index| TreeParams { seed: seed(forest_index), ..config.tree_params() }).collect()
}

impl Folds<'_> {
    /// Trains a forest on all the rows for each entry of `params_and_weights`, and returns their weighted average.
    pub fn fit_weighted_average(
        &mut self,
        params_and_weights: Vec<(TreeParams, f64)>,
        observer: &mut dyn Observer,
    ) -> Result<FinalTrees> {
        let (forest_params, weights): (Vec<_>, Vec<_>) = params_and_weights.into_iter().unzip();
        let fits = match &mut self.trainers {
            Trainers::CurrentThread(trainer) => {
                let (mut fits, mut earlier_rounds) = (Vec::new(), 0);
                for params in forest_params {
                    fits.push(trainer.fit_all_rows(&params, &mut RoundRenumberer { observer, earlier_rounds })?);
                    earlier_rounds += params.schedule.rounds;
                }
                fits
            }
            Trainers::Pool { pool, priority } => {
                let fit: TrainerWork<TreeParams, _> =
                    |trainer, params, observer| trainer.fit_all_rows(&params, observer);
                pool.map(*priority, forest_params, fit, observer)?
            }
        };
        let (models, mut outcomes): (Vec<_>, Vec<_>) =
            fits.into_iter().map(|(model, outcome, row_count)| (model, (outcome, row_count))).unzip();
        let (outcome, train_row_count) = outcomes.pop().ok_or_else(|| Error::other("the final fit has no forests"))?;
        Ok(FinalTrees { model: Model::average(models.into_iter().zip(weights).collect())?, train_row_count, outcome })
    }
}

/// Passes progress on to `observer`, with the earlier forests' rounds added to each round's number.
struct RoundRenumberer<'a> {
    observer: &'a mut dyn Observer,
    earlier_rounds: u32,
}

impl Observer for RoundRenumberer<'_> {
    fn report(&mut self, mut progress: Progress) {
        if let Progress::Round(round) = &mut progress {
            round.round += self.earlier_rounds;
        }
        self.observer.report(progress);
    }

    fn should_stop(&self) -> bool {
        self.observer.should_stop()
    }
}
