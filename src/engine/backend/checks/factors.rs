//! Device self-checks for the recommenders: small factorizations that together exercise every kernel at every size.

use super::{Check, RecordedProgress};
use crate::config::{Config, Feedback, Metric, ModelKind, NegativeSampling, RankingMeasure, Similarity};
use crate::data::{Interactions, NonTrainingPairs, SparseRows};
use crate::engine::backend::cpu::Cpu;
use crate::engine::memory::Ledger;
use crate::engine::progress::TrainingOutcome;
use crate::engine::recommenders::device::FactorizationDevice;
use crate::engine::recommenders::{self, LearnedParameters, Model};
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};

/// The largest relative difference allowed between a device's factors and loss and the CPU's.
const TOLERANCE: f64 = 2e-3;
/// A validation metric may differ by more, since a near tie can reorder a recommendation list.
const METRIC_TOLERANCE: f64 = 0.02;

/// A synthetic interaction log with four groups of users, each of which prefers its own group of items. A few users and
/// items have far more user-item pairs than the rest. With implicit feedback some values are negative. With explicit
/// feedback the ratings are high within a user's group and low outside it.
pub fn synthetic_interactions(users: usize, items: usize, feedback: Feedback) -> Interactions {
    let random_stream = Stream::new(1, Purpose::SyntheticData);
    let pairs_of_user = |user: usize, is_validation: bool| {
        let pair = move |item: usize| {
            // Each draw is from 0 to 99.
            let [presence_draw, split_draw, value_draw] =
                [0, 1, 2].map(|rng_index| random_stream.fork(rng_index).fork(user as u64).draw(item as u64) % 100);
            let is_preferred = user % 4 == item % 4;
            let has_busy_user_or_item = user.is_multiple_of(97) || item < 2;
            let percent_present = if has_busy_user_or_item {
                90
            } else if is_preferred {
                30
            } else {
                2
            };
            // One item is always in the user's training pairs, so that no user is empty.
            let is_forced_into_training = item == user % items;
            let is_present = presence_draw < percent_present || is_forced_into_training;
            let value = match feedback {
                Feedback::Explicit => (2 * u64::from(is_preferred) + item as u64 % 2 + value_draw % 2 + 1) as f32,
                Feedback::Implicit if value_draw < 4 && !is_validation && !is_forced_into_training => -1.0,
                Feedback::Implicit => (1 + value_draw % 3) as f32,
            };
            let is_held_out = split_draw < 20 && !is_forced_into_training;
            (is_present && is_held_out == is_validation).then_some((item as u32, value))
        };
        (0..items).filter_map(pair)
    };
    let [train, valid] = [false, true]
        .map(|is_validation| SparseRows::from_rows(items, (0..users).map(|user| pairs_of_user(user, is_validation))));
    let ids = |count: usize| (0..count).map(|id| id.to_string()).collect();
    Interactions {
        users: ids(users),
        items: ids(items),
        item_names: None,
        train,
        train_interaction_counts: None,
        train_pair_ages: None,
        valid,
        non_training_pairs: NonTrainingPairs::default(),
    }
}

pub struct FactorizationCase {
    pub name: String,
    pub config: Config,
    pub user_and_item_counts: [usize; 2],
}

impl FactorizationCase {
    /// `factors` is the number of factors or, for the item-neighbours model, the number of neighbours of each item.
    /// Every setting that matters is spelled out, so that new defaults change nothing here.
    pub fn new(kind: ModelKind, feedback: Feedback, factors: u32) -> Self {
        let mut config = Config::defaults(kind, feedback);
        let Config { model, eval, .. } = &mut config;
        model.factors = factors;
        model.alpha = 3.0;
        model.l2_scaling = 0.5;
        model.cg_steps = 3;
        model.learning_rate = 0.2;
        // Validate on at most 5,000 users, with no early stopping. No case reaches the interval of 1,000 rounds.
        eval.every = 1000;
        eval.early_stopping = 0;
        eval.users = 5000;
        // The parity of `factors` is only a way to cover both of BPR's negative samplers.
        model.negatives = if factors.is_multiple_of(2) { NegativeSampling::Uniform } else { NegativeSampling::Popular };
        let ranking_metrics =
            vec![Metric::Ranking(RankingMeasure::Ndcg, 10), Metric::Ranking(RankingMeasure::Recall, 40)];
        let (name, name_suffix);
        (name, name_suffix, model.rounds, model.l2, eval.metrics) = match (kind, feedback) {
            (ModelKind::Bpr, _) => ("BPR", "factors", 14, Some(0.01), ranking_metrics),
            (ModelKind::Svd, _) => ("SVD", "factors", 6, Some(0.0), ranking_metrics),
            (ModelKind::Neighbors, _) => ("neighbours", "for each item", 1, Some(0.0), ranking_metrics),
            (ModelKind::Graph, _) => ("graph filter", "factors", 1, Some(0.0), ranking_metrics),
            (ModelKind::Als | ModelKind::Trees, Feedback::Implicit) => {
                ("ALS", "factors", 3, Some(60.0), ranking_metrics)
            }
            (ModelKind::Als | ModelKind::Trees, Feedback::Explicit) => {
                ("ALS for ratings", "factors", 3, Some(5.0), vec![Metric::Rmse])
            }
            _ => (kind.name(), "", model.rounds, model.l2, ranking_metrics),
        };
        model.neighbors = factors;
        model.similarity = Similarity::Tfidf;
        model.rp3_alpha = 0.6;
        model.rp3_beta = 0.3;
        model.low_pass = 0.2;
        model.sharpening = 1.5;
        model.sharpening_order = 4;
        model.power_iterations = 8;
        Self { name: format!("{name}, {factors} {name_suffix}"), config, user_and_item_counts: [410, 390] }
    }

    pub fn rp3beta_neighbors() -> Self {
        let mut case = Self::new(ModelKind::Neighbors, Feedback::Implicit, 60);
        case.config.model.similarity = Similarity::Rp3Beta;
        Self { name: "neighbours by RP3beta".into(), ..case }
    }

    /// A BPR case that is large enough in two ways for a GPU. Several warps are needed to apply the gradient of one of
    /// the most common items. The busiest users have more (user, positive, negative) triples than a warp has lanes.
    pub fn crowded_bpr() -> Self {
        let mut config = Self::new(ModelKind::Bpr, Feedback::Implicit, 63).config;
        config.model.rounds = 5;
        Self { name: "BPR, crowded".into(), config, user_and_item_counts: [860, 900] }
    }

    /// An ALS case in which the most common items have too many user-item pairs for one thread block of a GPU.
    pub fn als_with_popular_items() -> Self {
        let case = Self::new(ModelKind::Als, Feedback::Implicit, 40);
        Self { name: "ALS, very popular items".into(), user_and_item_counts: [6500, 120], ..case }
    }

    /// An ALS case in which some observed pairs have a lower confidence than an unobserved pair, whose confidence is 1.
    /// Their weight (confidence minus 1) is negative.
    pub fn low_confidence() -> Self {
        let mut case = Self::new(ModelKind::Als, Feedback::Implicit, 72);
        (case.config.model.alpha, case.config.model.l2) = (0.6, Some(8.0));
        Self { name: "ALS, low confidence".into(), ..case }
    }

    /// An ALS case in which some pairs have a very high confidence. A GPU treats those pairs separately: it computes
    /// their terms of the conjugate gradient residual from the fp16 copies of the vectors that its tensor cores use.
    pub fn high_confidence() -> Self {
        let mut case = Self::new(ModelKind::Als, Feedback::Implicit, 6);
        (case.config.model.alpha, case.config.model.l2) = (30.0, Some(600.0));
        Self { name: "ALS, high confidence".into(), ..case }
    }

    /// An ALS case that a GPU trains without tensor cores. They are turned off for a config in version 1 of the file
    /// format, which Hothouse 0.1.0 wrote.
    pub fn without_tensor_cores() -> Self {
        let mut case = Self::new(ModelKind::Als, Feedback::Implicit, 200);
        case.config.migrated_from = Some(1);
        Self { name: "ALS, without tensor cores".into(), ..case }
    }
}

pub fn cases() -> Vec<FactorizationCase> {
    let implicit_cases =
        |kind| [5, 128, 200, 301, 1024].map(|factors| FactorizationCase::new(kind, Feedback::Implicit, factors));
    let explicit_als = [7, 1024].map(|factors| FactorizationCase::new(ModelKind::Als, Feedback::Explicit, factors));
    let other_cases = [(ModelKind::Svd, 5), (ModelKind::Neighbors, 60), (ModelKind::Graph, 4)];
    let other_cases = other_cases.map(|(kind, size)| FactorizationCase::new(kind, Feedback::Implicit, size));
    let bpr = implicit_cases(ModelKind::Bpr).into_iter().chain([FactorizationCase::crowded_bpr()]);
    let special_als = [
        FactorizationCase::als_with_popular_items(),
        FactorizationCase::low_confidence(),
        FactorizationCase::high_confidence(),
        FactorizationCase::without_tensor_cores(),
    ];
    let als = implicit_cases(ModelKind::Als).into_iter().chain(special_als);
    let mut cases = Vec::from_iter(als.chain(explicit_als).chain(bpr).chain(other_cases));
    cases.push(FactorizationCase::rp3beta_neighbors());
    // If a kind of recommender has no case above, and its result can vary between devices, it gets a general case.
    for kind in ModelKind::all().filter(|kind| kind.is_recommender() && !kind.descriptor().is_identical_on_all_devices)
    {
        if cases.iter().all(|case| case.config.model.kind != kind) {
            cases.push(FactorizationCase {
                name: kind.name().into(),
                ..FactorizationCase::new(kind, Feedback::Implicit, 8)
            });
        }
    }
    cases
}

pub fn train_and_record(
    device: &dyn FactorizationDevice,
    interactions: &Interactions,
    config: &Config,
) -> Result<(Model, TrainingOutcome, RecordedProgress)> {
    let mut progress_log = RecordedProgress::default();
    let ledger = Ledger::new(config.memory.budget.unwrap_or(u64::MAX));
    recommenders::train(device, &ledger, interactions, &config.recommender_params(), &mut progress_log)
        .map(|(model, outcome)| (model, outcome, progress_log))
}

pub fn check(device: &dyn FactorizationDevice, case: &FactorizationCase) -> Check {
    Check::new(&case.name, find_problem(device, case))
}

fn find_problem(
    device: &dyn FactorizationDevice,
    FactorizationCase { config, user_and_item_counts: [users, items], .. }: &FactorizationCase,
) -> Result<Option<String>> {
    let interactions = synthetic_interactions(*users, *items, config.model.feedback);
    let (model, outcome, _) = train_and_record(device, &interactions, config)?;
    let (repeated_model, ..) = train_and_record(device, &interactions, config)?;
    if repeated_model != model {
        return Ok(Some("the same seed gave another model".into()));
    }
    let (reference, reference_outcome, _) = train_and_record(&Cpu, &interactions, config)?;
    // Training gives a warning if the model does not beat the popularity baseline. That is a problem, except with
    // popularity-sampled negatives, which teach the model to ignore popularity.
    let must_beat_baseline = config.model.kind != ModelKind::Bpr || config.model.negatives == NegativeSampling::Uniform;
    let warning = outcome.warnings.first().filter(|_| must_beat_baseline).map(ToString::to_string);
    Ok(describe_disagreement((&model, &outcome), (&reference, &reference_outcome), "on the CPU").or(warning))
}

/// Describes how a model differs from the reference, if it does beyond the tolerances. `where_trained` is a phrase
/// about the reference for the message, such as "on the CPU".
pub fn describe_disagreement(
    (model, outcome): (&Model, &TrainingOutcome),
    (reference, reference_outcome): (&Model, &TrainingOutcome),
    where_trained: &str,
) -> Option<String> {
    let relative_errors = match (&model.parameters, &reference.parameters) {
        (LearnedParameters::Factors(actual), LearnedParameters::Factors(expected)) => {
            vec![
                relative_error(&actual.users.values, &expected.users.values),
                relative_error(&actual.items.values, &expected.items.values),
            ]
        }
        (LearnedParameters::ItemWeights(actual), LearnedParameters::ItemWeights(expected))
            if actual.matrix.indices == expected.matrix.indices =>
        {
            vec![relative_error(&actual.matrix.values, &expected.matrix.values)]
        }
        (LearnedParameters::Graph(actual), LearnedParameters::Graph(expected)) => {
            vec![relative_error(&actual.singular_vectors.values, &expected.singular_vectors.values)]
        }
        // Both models are of the same kind, so only item weights with different neighbours reach this arm.
        _ => return Some(format!("the neighbours are not those found {where_trained}")),
    };
    let scores_agree = |actual: &[Option<f64>], expected: &[Option<f64>], tolerance: f64| {
        let is_near = |(actual, expected): (&Option<f64>, &Option<f64>)| {
            actual
                .zip(*expected)
                .map_or(actual == expected, |(actual, expected)| (actual - expected).abs() <= tolerance * expected)
        };
        actual.len() == expected.len() && actual.iter().zip(expected).all(is_near)
    };
    if let Some(relative_error) =
        relative_errors.into_iter().find(|relative_error| !(0.0..=TOLERANCE).contains(relative_error))
    {
        Some(format!("the factors differ by {:.2} % from those trained {where_trained}", 100.0 * relative_error))
    } else if !scores_agree(&outcome.train, &reference_outcome.train, TOLERANCE)
        || !scores_agree(&outcome.valid, &reference_outcome.valid, METRIC_TOLERANCE)
    {
        let scores =
            |outcome: &TrainingOutcome| Vec::from_iter(outcome.valid.iter().chain(&outcome.train).flatten().copied());
        Some(format!("it scored {:?}, but {:?} {where_trained}", scores(outcome), scores(reference_outcome)))
    } else {
        None
    }
}

/// The Euclidean norm of the difference, divided by the norm of `reference`.
pub fn relative_error(values: &[f32], reference: &[f32]) -> f64 {
    let sum_of_squares = |term: fn(f32, f32) -> f32| {
        values.iter().zip(reference).map(|(&a, &b)| f64::from(term(a, b)).powi(2)).sum::<f64>()
    };
    (sum_of_squares(|value, reference| value - reference) / sum_of_squares(|_, reference| reference)).sqrt()
}
