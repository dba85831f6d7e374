//! The runs that check the other objectives, weights and constraints.

use super::cases::Case;
use super::goals::Weights;
use crate::config::{ClassWeight, Measure, Metric, Monotonicity, Objective, Outliers, WeightKind};

impl Case {
    /// With every metric that suits the objective.
    pub fn of(name: &'static str, hash: &'static str, objective: Objective) -> Self {
        use Metric::{Deviance, Mae, Pinball, R2, Ranking, Rmse};
        Self::new(name, hash, 0).with(|case| {
            case.recipe.rows = 6000;
            case.config.model.objective = Some(objective);
            case.config.eval.metrics = match objective {
                Objective::AbsoluteError | Objective::Quantile => vec![Pinball, Mae, Rmse, R2],
                Objective::Lambdarank => {
                    vec![Ranking(Measure::Ndcg, 10), Ranking(Measure::Map, 5), Ranking(Measure::Ndcg, 1000)]
                }
                _ if objective.has_log_link() => vec![Deviance, Mae, Rmse, R2],
                _ => vec![Mae, Rmse, R2],
            };
        })
    }

    pub fn weighted(self, weights: Weights) -> Self {
        self.with(|case| case.weights = Some(weights))
    }

    /// The target rises with column 1, so that column's falling constraint is active.
    pub fn monotone(self) -> Self {
        let slopes = vec![("column 0".into(), Monotonicity::Rising), ("column 1".into(), Monotonicity::Falling)];
        self.with(|case| case.config.model.monotone = slopes)
    }

    pub fn interacting(self, groups: &[&[usize]]) -> Self {
        let names = |group: &&[usize]| group.iter().map(|column| format!("column {column}")).collect();
        self.with(|case| case.config.model.interactions = groups.iter().map(names).collect())
    }

    /// Uses the data-dependent defaults.
    pub fn automatic(self) -> Self {
        self.with(|case| {
            let model = &mut case.config.model;
            model.l2 = None;
            model.min_child_weight = None;
            model.min_category_rows = None;
            model.weight_kind = WeightKind::Relative;
            model.outliers = Outliers::Clip;
        })
    }

    fn in_pages(self) -> Self {
        self.with(|case| case.page_rows = Some(1100))
    }
}

pub fn all() -> Vec<Case> {
    use Objective::{AbsoluteError, Gamma, Huber, Lambdarank, Poisson, Quantile, Tweedie};
    vec![
        Case::of("objective: absolute error", "8cd4a1387d83", AbsoluteError),
        Case::of("objective: Huber, weighted, in pages", "b39851a94483", Huber)
            .weighted(Weights::Distribution)
            .in_pages(),
        Case::of("objective: Huber, with 700 leaves", "458a94029c32", Huber).leaf_wise(700).with(|case| {
            case.config.model.huber_delta = Some(1.5);
            case.config.model.rounds = 2;
        }),
        Case::of("objective: quantile, monotone, sparse", "50c3d722cee9", Quantile)
            .monotone()
            .weighted(Weights::Counts)
            .with(|case| (case.config.model.quantile, case.sparse_columns) = (Some(0.9), 90)),
        Case::of("objective: Poisson with exposure", "2e398b1f550f", Poisson).in_pages(),
        Case::of("objective: gamma, by best leaf", "d2fe58a623f3", Gamma).leaf_wise(30),
        Case::of("objective: Tweedie, weighted", "6be56e155a1f", Tweedie)
            .weighted(Weights::Distribution)
            .with(|case| case.config.model.tweedie_power = Some(1.3)),
        Case::of("objective: LambdaRank", "b3953ae11dde", Lambdarank),
        Case::of("objective: LambdaRank, weighted, in pages", "811a6ae9db9b", Lambdarank)
            .weighted(Weights::Counts)
            .in_pages(),
        Case::of("offset: Poisson with exposure", "bcc495e622bd", Poisson).with(|case| case.offset_columns = 1),
        Case::of("offset: Huber", "0a854fd244e7", Huber).with(|case| case.offset_columns = 1),
        Case::new("offset: softmax, in pages", "ac6ecee4487d", 3)
            .in_pages()
            .with(|case| (case.recipe.rows, case.offset_columns) = (6000, 3)),
        Case::new("weights over six orders of magnitude", "25dc45b740e4", 2)
            .weighted(Weights::Distribution)
            .in_pages()
            .with(|case| {
                case.config.eval.metrics.push(Metric::PrAuc);
            }),
        Case::new("weights for the positive class", "30a8e04ddf11", 2).with(|case| {
            case.config.model.class_weight = Some(ClassWeight::Positive(7.5));
            case.config.eval.metrics.insert(0, Metric::PrAuc);
        }),
        Case::new("weights that count rows, and balanced classes", "863a93806881", 3).weighted(Weights::Counts).with(
            |case| {
                case.recipe.rows = 6000;
                case.config.model.class_weight = Some(ClassWeight::Balanced);
            },
        ),
        Case::new("constraints: monotone, with L1", "54dce239f1ce", 0)
            .monotone()
            .with(|case| case.config.model.l1 = 20.0),
        Case::new("constraints: interactions and columns by node", "f8ae5fb6dccc", 3)
            .interacting(&[&[0, 1, 8], &[1, 2, 3, 7], &[4, 5]])
            .with(|case| (case.recipe.rows, case.config.model.colsample_node) = (6000, 0.5)),
        Case::new("constraints: all, by best leaf in 4 slots", "a18963847196", 2)
            .monotone()
            .interacting(&[&[0, 1, 2, 3, 8], &[1, 4, 5, 6, 7]])
            .leaf_wise(40)
            .with(|case| (case.config.model.colsample_node, case.histogram_slots) = (0.4, 4)),
        Case::new("rare events in small levels", "269e3e22055f", 2).with(|case| {
            case.has_rare_events = true;
            case.config.model.min_child_weight = Some(0.1);
        }),
        Case::new("automatic: small levels with real effects", "41bb33e055b8", 0).automatic().with(|case| {
            case.recipe.rows = 6000;
            case.recipe.numbers = 1;
            case.recipe.categories = &[1500, 700, 40];
        }),
        Case::new("automatic: rare events in small levels", "bd69c446dc4e", 2).automatic().with(|case| {
            case.has_rare_events = true;
            case.recipe.categories = &[3, 1200];
        }),
        Case::new("automatic: outliers, weighted, in pages", "e3fef373478d", 0)
            .automatic()
            .weighted(Weights::Counts)
            .in_pages()
            .with(|case| (case.recipe.rows, case.has_outliers) = (6000, true)),
        Case::of("automatic: Tweedie, weighted", "ccbef4776682", Tweedie).automatic().weighted(Weights::Distribution),
    ]
}

#[cfg(test)]
mod tests {
    use crate::config::OBJECTIVES;

    /// `doctor` compares each objective's kernel with the CPU. The cases in `cases.rs` cover the first three.
    #[test]
    fn every_objective_has_a_case() {
        let cases = super::all();
        for (objective, _) in OBJECTIVES.names_by_value.iter().filter(|(objective, _)| *objective as u32 > 2) {
            assert!(cases.iter().any(|case| case.config.model.objective == Some(*objective)), "{objective:?}");
        }
    }
}
