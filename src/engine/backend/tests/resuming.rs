//! Tests that resuming from a checkpoint gives the same result as an uninterrupted run.

use super::on_every_device;
use crate::config::{Config, Feedback, ModelKind};
use crate::engine::backend::checks::cases::{BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::{RecordedProgress, factors};
use crate::engine::memory::Ledger;
use crate::engine::progress::TrainingOutcome;
use crate::engine::recommenders::{self, FactorSnapshot};
use crate::engine::rounds::{Checkpoint, CheckpointSink, Checkpointing};
use crate::engine::trees;
use crate::support::error::Result;

on_every_device!(trees_resume_from_any_round, factors_resume_from_any_round);

/// Keeps every round's checkpoint, and the final one separately.
struct AllCheckpoints<State> {
    by_round: Vec<Checkpoint<State>>,
    final_checkpoint: Option<Checkpoint<State>>,
}

impl<State> CheckpointSink<State> for AllCheckpoints<State> {
    fn is_due(&self, _device_bytes: u64) -> bool {
        true
    }

    fn save(&mut self, checkpoint: Checkpoint<State>) {
        self.by_round.push(checkpoint);
    }

    fn save_final(&mut self, checkpoint: Checkpoint<State>) {
        self.final_checkpoint = Some(checkpoint);
    }
}

/// Asserts that resuming from every round gives the uninterrupted run's model, and returns that run's outcome.
///
/// A run's final checkpoint omits the trees or factors, because the model already holds them.
/// `restore_state(checkpoint_state, model, best_round)` must put them back into the checkpoint.
fn assert_resumes<State: Clone, Model: PartialEq + Clone>(
    config: &Config,
    train: impl Fn(&Config, Checkpointing<State>) -> Result<(Model, TrainingOutcome)>,
    restore_state: impl Fn(&mut State, Model, u32),
) -> TrainingOutcome {
    let run = |config: &Config, resume_from| {
        let mut checkpoints_sink = AllCheckpoints { by_round: Vec::new(), final_checkpoint: None };
        let (model, outcome) =
            train(config, Checkpointing { resume_from, save_to: Some(&mut checkpoints_sink) }).unwrap();
        let mut final_checkpoint = checkpoints_sink.final_checkpoint.unwrap();
        restore_state(&mut final_checkpoint.state, model.clone(), outcome.best_round);
        (model, outcome, checkpoints_sink.by_round, final_checkpoint)
    };
    let (uninterrupted_model, outcome, mut checkpoints, final_checkpoint) = run(config, None);
    assert_eq!(checkpoints.len() as u32, outcome.rounds - 1);
    // Also resume from the final checkpoint of each shorter run. It differs from the full run's checkpoint, because a
    // run always evaluates its last round.
    let mut shorter_config = config.clone();
    for rounds in 1..outcome.rounds {
        shorter_config.model.rounds = rounds;
        let (.., shorter_run_checkpoint) = run(&shorter_config, None);
        checkpoints.push(shorter_run_checkpoint);
    }
    // Resuming is refused if the checkpoint already has more rounds than the config asks for.
    let refusal = train(&shorter_config, Checkpointing { resume_from: Some(final_checkpoint.clone()), save_to: None })
        .err()
        .unwrap();
    assert!(refusal.to_string().contains("rounds already"), "{refusal}");
    for checkpoint in checkpoints.into_iter().chain([final_checkpoint]) {
        let last_completed_round = checkpoint.position.last.round;
        let (model, resumed_outcome, ..) = run(config, Some(checkpoint));
        assert!(model == uninterrupted_model, "from round {last_completed_round}");
        let summary = |outcome: &TrainingOutcome| {
            (outcome.rounds, outcome.best_round, outcome.stop_reason, outcome.valid.clone())
        };
        assert_eq!(summary(&resumed_outcome), summary(&outcome), "from round {last_completed_round}");
    }
    outcome
}

fn trees_resume_from_any_round(device: &dyn trees::device::BoostingDevice) {
    // A `max_leaves` of 0 means no limit.
    for (classes, max_leaves) in [(NO_CLASSES, 0), (3, 12)] {
        let mut case = BoostingCase::with_class_count(classes);
        case.table_spec.rows = 500;
        case.table_spec.numeric_column_count = 4;
        let Config { model, eval, .. } = &mut case.config;
        model.rounds = 12;
        model.learning_rate = 1.0;
        model.max_leaves = max_leaves;
        eval.every = 2;
        eval.early_stopping = 4;
        let (data, ledger) = (case.table_spec.generate_table().dataset(), Ledger::new(u64::MAX));
        let binned =
            trees::bin_dataset(device, &ledger, &data, &case.config.tree_params(), &mut RecordedProgress::default())
                .unwrap();
        let outcome = assert_resumes(
            &case.config,
            |config, checkpointing| {
                trees::boost(&binned, &data, &config.tree_params(), checkpointing, &mut RecordedProgress::default())
            },
            /* restore_state */ |trees, model, _| *trees = model.into_own_trees(),
        );
        // The run must have stopped early, so that resuming is tested with early stopping too.
        assert!(outcome.best_round < outcome.rounds && outcome.rounds < 12);
    }
}

fn factors_resume_from_any_round(device: &dyn recommenders::device::FactorizationDevice) {
    for (kind, feedback) in [
        (ModelKind::Als, Feedback::Implicit),
        (ModelKind::Als, Feedback::Explicit),
        (ModelKind::Bpr, Feedback::Implicit),
    ] {
        let (mut config, interactions) = (
            factors::FactorizationCase::new(kind, feedback, /* factors */ 4).config,
            factors::synthetic_interactions(/* users */ 60, /* items */ 40, feedback),
        );
        config.model.rounds = 7;
        config.eval.every = 2;
        config.eval.early_stopping = 4;
        let ledger = Ledger::new(u64::MAX);
        assert_resumes(
            &config,
            |config, checkpointing| {
                recommenders::train_with_checkpoints(
                    device,
                    &ledger,
                    &interactions,
                    &config.recommender_params(),
                    checkpointing,
                    &mut RecordedProgress::default(),
                )
            },
            |snapshots, model, round| {
                let model = model.into_factors();
                snapshots.push(FactorSnapshot { round, factors: [model.users, model.items] });
            },
        );
    }
}
