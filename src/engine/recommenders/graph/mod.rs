//! A graph filter, which smooths a user's row of the interaction log over the graph of items and then sharpens the
//! result. Its settings cover GF-CF (Shen et al., 2021, "How Powerful is Graph Convolution for Recommendation?") and
//! BSPM (Choi, Hong, Park and Cho, 2023, "Blurring-Sharpening Process Models for Collaborative Filtering").
//!
//! With R the users × items matrix of interactions, and Dᵤ and D the diagonal matrices of its row and column sums:
//!
//! - R̃ = Dᵤ^−½ R D^−½ is the normalised matrix, and P = R̃ᵀR̃ is the linear filter.
//! - V's columns are the leading right singular vectors of R̃, and F = D^−½ V Vᵀ D^½ is the ideal low-pass filter.
//! - A user's row r is smoothed to h = rP + β rF, where β is `model.low_pass`.
//! - The scores are h Σ (−sP)^j / j!, for j from 0 to the order of the sharpening, where s is `model.sharpening`. This
//!   is the Taylor series of h exp(−sP).
//!
//! Only V is learned. P and F are items × items, and are never formed.

mod filter;
mod interactions;
mod ranker;
mod sizes;

use std::time::Instant;

pub use filter::GraphFilter;
pub use interactions::InteractionGraph;
pub use ranker::FilterRanker;

use self::sizes::GraphFilterSizes;
use super::evaluator::RunEvaluator;
use super::rating_scale::RatingUnits;
use super::svd::subspace::Subspace;
use super::training::report_memory;
use super::{
    Algorithm, DeviceBudget, Factors, InteractionsOutline, LearnedParameters, StoredModelKind, TrainingInput,
    evaluation,
};
use crate::config::{GraphParams, Metric, RecommenderParams};
use crate::engine::matrix::Engine;
use crate::engine::memory::{Footprint, Ledger};
use crate::engine::progress::{MatrixProductsReport, Observer, Progress, TrainingOutcome};
use crate::support::error::{Error, Result};

pub struct GraphFiltering(pub GraphParams);

impl Algorithm for GraphFiltering {
    /// All the work counts as one round, so a run that is stopped during its SVD keeps no model.
    fn train(&self, input: TrainingInput) -> Result<(LearnedParameters, TrainingOutcome)> {
        let TrainingInput { device, ledger, interactions, params, observer, .. } = input;
        let started = Instant::now();
        let metrics = evaluation::resolve_metrics_without_loss(&params.metrics, StoredModelKind::Graph)?;
        let graph = InteractionGraph::new(&interactions.train);
        if graph.edge_count() == 0 {
            return Err(Error::input("no training pair has a positive value, so the graph is empty. Check data.value"));
        }
        let sizes = GraphFilterSizes::new([graph.user_count(), graph.item_count()], graph.edge_count(), self.0.factors);
        let has_validation_pairs = interactions.valid.nonzeros() > 0;
        let list_length = evaluation::largest_k(&metrics).filter(|_| has_validation_pairs);
        let footprint = sizes.footprint(list_length, ledger.free_bytes());
        ledger.record_memory_tradeoffs(footprint.tradeoffs.iter().copied());
        // V is found by subspace iteration on R̃, which `graph.by_user` holds.
        let subspace = Subspace::new(device, ledger, &graph.by_user, sizes.svd_rank, params.seed)?;
        let prepare_seconds = started.elapsed().as_secs_f64();

        let mut evaluator =
            RunEvaluator::new(interactions, &metrics, params, StoredModelKind::Graph, RatingUnits::NONE);
        observer.report(Progress::Ready(
            evaluator.build_ready_report(footprint.bytes(), Vec::from_iter(ledger.take_tradeoff_warning())),
        ));
        let started = Instant::now();
        let (vectors, mut products_report) = self.compute_singular_vectors(subspace, ledger, observer)?;
        let filter = GraphFilter { params: self.0.filter, graph, svd_rank: sizes.svd_rank, singular_vectors: vectors };
        let train_seconds = started.elapsed().as_secs_f64();

        // The ranker is created on first use, since an interaction log with no validation pairs needs none.
        let mut ranker = None;
        let mut rank_items = |users: &[u32], excluded: &[&[u32]], k| {
            let ranker = match &mut ranker {
                Some(ranker) => ranker,
                missing_ranker => {
                    let engine = Engine::new(device, ledger, Engine::WORK_SPACE_BYTES)?;
                    missing_ranker.insert(FilterRanker::new(engine, &filter, /* allowed */ None)?)
                }
            };
            let histories: Vec<_> = users.iter().map(|&user| interactions.train.row(user as usize)).collect();
            ranker.top_k(&histories, excluded, k)
        };
        let outcome = evaluator.finish_single_round(train_seconds, &mut rank_items, observer)?;
        if let Some(ranker) = ranker {
            products_report.times.extend_from_slice(ranker.times());
            observer.report(Progress::MatrixProducts(products_report));
            report_memory(ledger, /* round */ 1, /* phases */ Vec::new(), observer);
        }
        Ok((LearnedParameters::Graph(filter), TrainingOutcome { prepare_seconds, ..outcome }))
    }

    fn footprint(&self, outline: &InteractionsOutline, params: &RecommenderParams, budget: DeviceBudget) -> Footprint {
        // An error is ignored here, because training reports unsuitable metrics.
        let metrics: Vec<Metric> =
            evaluation::resolve_metrics(&params.metrics, StoredModelKind::Graph).unwrap_or_default();
        let list_length = evaluation::largest_k(&metrics).filter(|_| outline.valid_pairs > 0);
        GraphFilterSizes::new(outline.user_and_item_counts(), outline.positive_by_user.pair_count, self.0.factors)
            .footprint(list_length, budget.free_bytes)
    }

    fn words_per_user_or_item(&self, outline: &InteractionsOutline) -> usize {
        let sizes =
            GraphFilterSizes::new(outline.user_and_item_counts(), outline.positive_by_user.pair_count, self.0.factors);
        // V is held twice, since ranking copies it.
        let vector_words = 2 * sizes.items * sizes.vector_width();
        // Each edge is held twice (by user and by item), as a 32-bit index and a 32-bit value.
        let edge_words = 4 * sizes.edges;
        (vector_words + edge_words).div_ceil((sizes.users + sizes.items).max(1))
    }

    fn tuning_advice(&self) -> &'static str {
        "another model.low_pass, model.factors or model.sharpening"
    }
}

impl GraphFiltering {
    /// Runs the SVD's power iterations, and frees `subspace`. Returns V, and the last progress report, which has the
    /// singular values and the timings of the matrix products.
    fn compute_singular_vectors(
        &self,
        mut subspace: Subspace,
        ledger: &Ledger,
        observer: &mut dyn Observer,
    ) -> Result<(Factors, MatrixProductsReport)> {
        let mut products_report = MatrixProductsReport::default();
        report_memory(ledger, /* round */ 1, /* phases */ Vec::new(), observer);
        for iteration in 1..=self.0.power_iterations {
            if observer.should_stop() {
                return Err(Error::Interrupted);
            }
            let (spectrum, _) = subspace.iterate(iteration)?;
            products_report = MatrixProductsReport {
                times: subspace.timed_engine.times.clone(),
                spectrum: Some(spectrum),
                neighbor_stats: None,
            };
            observer.report(Progress::MatrixProducts(products_report.clone()));
        }
        Ok((subspace.item_factors()?, products_report))
    }
}
