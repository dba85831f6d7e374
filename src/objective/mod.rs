//! The objectives that boosted trees can minimise, one to a file.
//!
//! Each file has a gradient function and an [`ObjectiveDefinition`], which holds the objective's properties for the
//! rest of the program. `kernels/trees/objective.cuh` mirrors each gradient function, with the same operations in the
//! same order.

mod absolute_error;
mod gamma;
mod huber;
mod lambdarank;
mod logistic;
mod poisson;
mod quantile;
mod softmax;
mod squared_error;
mod tweedie;

pub use logistic::Logistic;
use serde_json::{Value, json};

use crate::config::{Metric, Objective};

/// The smallest hessian, so that a row that is predicted with certainty still has some weight.
const MIN_HESSIAN: f32 = 1e-16;

pub trait ObjectiveFunction {
    const DEFINITION: ObjectiveDefinition;

    /// The gradient and the hessian of one row's loss with respect to its margin, before they are multiplied by the
    /// row's weight. `parameter` is the loss function's scalar parameter, such as the quantile (see [`LossParameter`]).
    fn gradient(row: GradientInput, parameter: f32) -> [f32; 2];
}

/// Evaluates `$body` with `$function` as an alias for the type that implements [`ObjectiveFunction`] for `$objective`.
macro_rules! with_objective_function {
    ($objective:expr, $function:ident => $body:expr) => {
        match $objective {
            Objective::SquaredError => {
                use squared_error::SquaredError as $function;
                $body
            }
            Objective::Logistic => {
                use logistic::Logistic as $function;
                $body
            }
            Objective::Softmax => {
                use softmax::Softmax as $function;
                $body
            }
            Objective::AbsoluteError => {
                use absolute_error::AbsoluteError as $function;
                $body
            }
            Objective::Huber => {
                use huber::Huber as $function;
                $body
            }
            Objective::Quantile => {
                use quantile::Quantile as $function;
                $body
            }
            Objective::Poisson => {
                use poisson::Poisson as $function;
                $body
            }
            Objective::Gamma => {
                use gamma::Gamma as $function;
                $body
            }
            Objective::Tweedie => {
                use tweedie::Tweedie as $function;
                $body
            }
            Objective::Lambdarank => {
                use lambdarank::LambdaRank as $function;
                $body
            }
        }
    };
}

pub struct ObjectiveDefinition {
    pub task: Task,
    pub link: Link,
    pub parameter: LossParameter,
    pub leaf_value_method: LeafValueMethod,
    /// The metrics that suit the objective. The first two are the defaults.
    pub suitable_metrics: &'static [Metric],
    /// True if the objective expects a target that may be 0 in most rows, such as the number or the cost of claims.
    pub target_may_be_mostly_zero: bool,
    /// Returns an error message if the objective cannot take this target value. The message says what is wrong, and
    /// then how to fix it.
    pub invalid_target_message: fn(f64) -> Option<&'static str>,
    /// Builds the `objective` JSON of an exported XGBoost model, given the loss's parameter (as text) and the number of
    /// classes.
    pub xgboost_objective_json: fn(&str, usize) -> Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Regression,
    Binary,
    /// A round has one tree for each class.
    Multiclass,
    /// Ordering the rows within each query.
    Ranking,
}

/// How the margin, which is the sum of the trees, relates to the prediction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Identity,
    /// The margin is the log of the prediction for one unit of exposure.
    Log,
    Logit,
    Softmax,
}

/// The source of the loss function's scalar parameter, if it has one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LossParameter {
    None,
    /// The setting `model.quantile`.
    Quantile,
    /// The setting `model.huber_delta`.
    HuberDelta,
    /// The setting `model.tweedie_power`.
    TweediePower,
    /// A Tweedie power that the objective itself fixes: 1 for Poisson, and 2 for gamma.
    FixedTweediePower(f32),
}

/// How a leaf gets its value. All but `Newton` use the gradients only to shape the tree, and then refit each leaf to
/// its rows' residuals, as in Friedman, "Greedy Function Approximation: A Gradient Boosting Machine" (2001).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeafValueMethod {
    /// A Newton step: the sum of the gradients over the sum of the hessians.
    Newton,
    Median,
    /// A quantile of the residuals. The loss's parameter says which quantile.
    Quantile,
    /// `median + mean(clamp(residual − median, −delta, delta))`, where `median` is the median residual.
    Huber,
}

/// What a gradient is computed from.
#[derive(Debug, Clone, Copy, Default)]
pub struct GradientInput {
    pub margin: f32,
    /// The row's target.
    pub label: f32,
    /// For [`Task::Multiclass`]: the class whose margin this is.
    pub class: f32,
    /// Values from an earlier pass, for the tasks whose gradients depend on other margins. For [`Task::Multiclass`]
    /// they are the row's largest margin and its softmax denominator. For [`Task::Ranking`] they are the gradient and
    /// the hessian themselves.
    pub precomputed: [f32; 2],
}

impl Objective {
    #[inline(always)]
    pub fn definition(self) -> &'static ObjectiveDefinition {
        with_objective_function!(self, Function => &Function::DEFINITION)
    }

    pub fn task(self) -> Task {
        self.definition().task
    }

    pub fn is_binary(self) -> bool {
        self.task() == Task::Binary
    }

    pub fn is_multiclass(self) -> bool {
        self.task() == Task::Multiclass
    }

    pub fn is_ranking(self) -> bool {
        self.task() == Task::Ranking
    }

    pub fn has_classes(self) -> bool {
        self.is_binary() || self.is_multiclass()
    }

    /// Whether the margin is the prediction itself, in the target's units.
    pub fn is_identity_link_regression(self) -> bool {
        self.task() == Task::Regression && self.definition().link == Link::Identity
    }

    #[inline(always)]
    pub fn has_log_link(self) -> bool {
        self.definition().link == Link::Log
    }

    pub fn refits_leaves(self) -> bool {
        self.definition().leaf_value_method != LeafValueMethod::Newton
    }

    /// Fills `gradients` with each row's `[gradient, hessian]`. `rows.precomputed` may be empty if the task does not
    /// use it. This is inlined, so that each objective's loop is vectorised for the caller's instruction set.
    #[inline(always)]
    pub fn compute_gradients(self, parameter: f32, rows: GradientInputBatch, gradients: &mut [[f32; 2]]) {
        with_objective_function!(self, Function => fill_gradients::<Function>(parameter, rows, gradients));
    }
}

/// The fields of [`GradientInput`] for consecutive rows.
#[derive(Clone, Copy)]
pub struct GradientInputBatch<'a> {
    pub margins: &'a [f32],
    pub labels: &'a [f32],
    pub class: usize,
    pub precomputed: &'a [[f32; 2]],
}

#[inline(always)]
fn fill_gradients<Function: ObjectiveFunction>(parameter: f32, rows: GradientInputBatch, gradients: &mut [[f32; 2]]) {
    let class = rows.class as f32;
    let outputs_and_inputs = gradients.iter_mut().zip(rows.margins.iter().zip(rows.labels));
    match Function::DEFINITION.task {
        Task::Regression | Task::Binary => {
            for (gradient, (&margin, &label)) in outputs_and_inputs {
                *gradient = Function::gradient(GradientInput { margin, label, ..GradientInput::default() }, parameter);
            }
        }
        Task::Multiclass | Task::Ranking => {
            for ((gradient, (&margin, &label)), &precomputed) in outputs_and_inputs.zip(rows.precomputed) {
                *gradient = Function::gradient(GradientInput { margin, label, class, precomputed }, parameter);
            }
        }
    }
}

#[inline(always)]
fn at_least(value: f32, floor: f32) -> f32 {
    if value > floor { value } else { floor }
}

/// Builds the exported JSON for an objective that XGBoost configures with `reg_loss_param`.
fn xgboost_reg_loss_objective(name: &str) -> Value {
    json!({ "name": name, "reg_loss_param": { "scale_pos_weight": "1" } })
}
