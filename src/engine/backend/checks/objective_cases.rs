//! The self-check cases for the objectives that `cases.rs` does not cover, and for weights, offsets and constraints.
//! `cases.rs` also explains the phrases in the cases' names, such as "by best leaf" for leaf-wise growth.

use super::cases::{BoostingCase, NO_CLASSES};
use super::targets::WeightPattern;
use crate::config::{ClassWeight, Metric, Monotonicity, Objective, OutlierTreatment, RankingMeasure, WeightKind};

impl BoostingCase {
    /// A case with the given objective and every metric that suits it. The model's hash must start with `hash_prefix`.
    pub fn with_objective(name: &'static str, hash_prefix: &'static str, objective: Objective) -> Self {
        use Metric::{Deviance, Mae, Pinball, R2, Ranking, Rmse};
        Self::new(name, hash_prefix, NO_CLASSES).with(|case| {
            case.table_spec.rows = 6000;
            case.config.model.objective = Some(objective);
            case.config.eval.metrics = match objective {
                Objective::AbsoluteError | Objective::Quantile => vec![Pinball, Mae, Rmse, R2],
                Objective::Lambdarank => {
                    vec![
                        Ranking(RankingMeasure::Ndcg, 10),
                        Ranking(RankingMeasure::Map, 5),
                        Ranking(RankingMeasure::Ndcg, 1000),
                    ]
                }
                _ if objective.has_log_link() => vec![Deviance, Mae, Rmse, R2],
                _ => vec![Mae, Rmse, R2],
            };
        })
    }

    /// A case for a test, with no name or expected model hash.
    #[cfg(test)]
    pub fn for_objective(objective: Objective) -> Self {
        Self::with_objective(/* name */ "", /* hash_prefix */ "", objective)
    }

    pub fn weighted(self, weights: WeightPattern) -> Self {
        self.with(|case| case.weights = Some(weights))
    }

    /// Constrains predictions to rise with column 0 and to fall with column 1. The target rises with column 1,
    /// so the constraint on that column changes the trees.
    pub fn with_monotone_constraints(self) -> Self {
        let directions = vec![("column 0".into(), Monotonicity::Rising), ("column 1".into(), Monotonicity::Falling)];
        self.with(|case| case.config.model.monotone = directions)
    }

    /// Sets interaction constraints. Each group is a list of column indices.
    pub fn with_interaction_constraints(self, groups: &[&[usize]]) -> Self {
        let names = |group: &&[usize]| group.iter().map(|column| format!("column {column}")).collect();
        self.with(|case| case.config.model.interactions = groups.iter().map(names).collect())
    }

    /// Lets training choose the regularisation from the data, treats weights as relative, and clips outliers.
    pub fn with_automatic_defaults(self) -> Self {
        self.with(|case| {
            let model = &mut case.config.model;
            model.l2 = None;
            model.min_child_weight = None;
            model.min_category_rows = None;
            model.weight_kind = WeightKind::Relative;
            model.outliers = OutlierTreatment::Clip;
        })
    }

    /// Divides the rows into several pages, which are stored and processed one at a time.
    fn in_pages(self) -> Self {
        self.with(|case| case.page_rows = Some(1100))
    }
}

pub fn all() -> Vec<BoostingCase> {
    use Objective::{AbsoluteError, Gamma, Huber, Lambdarank, Poisson, Quantile, Tweedie};
    vec![
        BoostingCase::with_objective("objective: absolute error", "8cd4a1387d83", AbsoluteError),
        BoostingCase::with_objective("objective: Huber, weighted, in pages", "b39851a94483", Huber)
            .weighted(WeightPattern::LogUniform)
            .in_pages(),
        BoostingCase::with_objective("objective: Huber, with 700 leaves", "458a94029c32", Huber).leaf_wise(700).with(
            |case| {
                case.config.model.huber_delta = Some(1.5);
                case.config.model.rounds = 2;
            },
        ),
        BoostingCase::with_objective("objective: quantile, monotone, sparse", "50c3d722cee9", Quantile)
            .with_monotone_constraints()
            .weighted(WeightPattern::SmallIntegers)
            .with(|case| (case.config.model.quantile, case.sparse_column_count) = (Some(0.9), 90)),
        BoostingCase::with_objective("objective: Poisson with exposure", "2e398b1f550f", Poisson).in_pages(),
        BoostingCase::with_objective("objective: gamma, by best leaf", "d2fe58a623f3", Gamma).leaf_wise(30),
        BoostingCase::with_objective("objective: Tweedie, weighted", "6be56e155a1f", Tweedie)
            .weighted(WeightPattern::LogUniform)
            .with(|case| case.config.model.tweedie_power = Some(1.3)),
        BoostingCase::with_objective("objective: LambdaRank", "b3953ae11dde", Lambdarank),
        BoostingCase::with_objective("objective: LambdaRank, weighted, in pages", "811a6ae9db9b", Lambdarank)
            .weighted(WeightPattern::SmallIntegers)
            .in_pages(),
        BoostingCase::with_objective("offset: Poisson with exposure", "bcc495e622bd", Poisson)
            .with(|case| case.offset_column_count = 1),
        BoostingCase::with_objective("offset: Huber", "0a854fd244e7", Huber).with(|case| case.offset_column_count = 1),
        BoostingCase::new("offset: softmax, in pages", "ac6ecee4487d", /* classes */ 3)
            .in_pages()
            .with(|case| (case.table_spec.rows, case.offset_column_count) = (6000, 3)),
        BoostingCase::new("weights over six orders of magnitude", "25dc45b740e4", /* classes */ 2)
            .weighted(WeightPattern::LogUniform)
            .in_pages()
            .with(|case| {
                case.config.eval.metrics.push(Metric::PrAuc);
            }),
        BoostingCase::new("weights for the positive class", "30a8e04ddf11", /* classes */ 2).with(|case| {
            case.config.model.class_weight = Some(ClassWeight::Positive(7.5));
            case.config.eval.metrics.insert(0, Metric::PrAuc);
        }),
        BoostingCase::new("weights that count rows, and balanced classes", "863a93806881", /* classes */ 3)
            .weighted(WeightPattern::SmallIntegers)
            .with(|case| {
                case.table_spec.rows = 6000;
                case.config.model.class_weight = Some(ClassWeight::Balanced);
            }),
        BoostingCase::new("constraints: monotone, with L1", "54dce239f1ce", NO_CLASSES)
            .with_monotone_constraints()
            .with(|case| case.config.model.l1 = 20.0),
        BoostingCase::new("constraints: interactions and columns by node", "f8ae5fb6dccc", /* classes */ 3)
            .with_interaction_constraints(&[&[0, 1, 8], &[1, 2, 3, 7], &[4, 5]])
            .with(|case| (case.table_spec.rows, case.config.model.colsample_node) = (6000, 0.5)),
        BoostingCase::new("constraints: all, by best leaf in 4 slots", "a18963847196", /* classes */ 2)
            .with_monotone_constraints()
            .with_interaction_constraints(&[&[0, 1, 2, 3, 8], &[1, 4, 5, 6, 7]])
            .leaf_wise(40)
            .with(|case| (case.config.model.colsample_node, case.histogram_slots) = (0.4, 4)),
        BoostingCase::new("rare events in small levels", "269e3e22055f", /* classes */ 2).with(|case| {
            case.has_rare_events = true;
            case.config.model.min_child_weight = Some(0.1);
        }),
        BoostingCase::new("automatic: small levels with real effects", "41bb33e055b8", NO_CLASSES)
            .with_automatic_defaults()
            .with(|case| {
                case.table_spec.rows = 6000;
                case.table_spec.numeric_column_count = 1;
                case.table_spec.category_level_counts = &[1500, 700, 40];
            }),
        BoostingCase::new("automatic: rare events in small levels", "bd69c446dc4e", /* classes */ 2)
            .with_automatic_defaults()
            .with(|case| {
                case.has_rare_events = true;
                case.table_spec.category_level_counts = &[3, 1200];
            }),
        BoostingCase::new("automatic: outliers, weighted, in pages", "e3fef373478d", NO_CLASSES)
            .with_automatic_defaults()
            .weighted(WeightPattern::SmallIntegers)
            .in_pages()
            .with(|case| (case.table_spec.rows, case.has_outliers) = (6000, true)),
        BoostingCase::with_objective("automatic: Tweedie, weighted", "ccbef4776682", Tweedie)
            .with_automatic_defaults()
            .weighted(WeightPattern::LogUniform),
    ]
}

#[cfg(test)]
mod tests {
    use crate::config::{OBJECTIVES, Objective};

    /// `hothouse doctor` compares each objective's kernel with the CPU. The cases in `cases.rs` cover squared error,
    /// logistic and softmax.
    #[test]
    fn every_objective_has_a_case() {
        let cases = super::all();
        let covered_elsewhere = [Objective::SquaredError, Objective::Logistic, Objective::Softmax];
        for (objective, _) in
            OBJECTIVES.names_by_value.iter().filter(|(objective, _)| !covered_elsewhere.contains(objective))
        {
            assert!(cases.iter().any(|case| case.config.model.objective == Some(*objective)), "{objective:?}");
        }
    }
}
