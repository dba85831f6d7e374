//! Which settings, and which of their values, go with which kind of model.

use super::words::KINDS;
use super::{Config, Feedback, Measure, Metric, ModelKind, SETTINGS, Setting, SplitMethod, ValueTransform};

/// The models that a setting applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    All,
    Trees,
    Logs,
    Als,
    ImplicitAls,
    Bpr,
    Svd,
    TreesAndBpr,
    Factors,
    Neighbors,
    Rounds,
    Penalised,
}

impl Scope {
    pub fn covers(self, config: &Config) -> bool {
        let kind = config.model.kind;
        match self {
            Self::All => true,
            Self::Trees => kind == ModelKind::Trees,
            Self::Logs => kind.trains_on_logs(),
            Self::Als => kind == ModelKind::Als,
            Self::ImplicitAls => kind == ModelKind::Als && !config.has_ratings(),
            Self::Bpr => kind == ModelKind::Bpr,
            Self::Svd => kind == ModelKind::Svd,
            Self::TreesAndBpr => matches!(kind, ModelKind::Trees | ModelKind::Bpr),
            Self::Factors => matches!(kind, ModelKind::Als | ModelKind::Bpr | ModelKind::Svd),
            Self::Neighbors => kind == ModelKind::Neighbors,
            Self::Rounds => kind != ModelKind::Neighbors,
            Self::Penalised => !kind.is_made_of_products(),
        }
    }

    /// Completes "it is for …".
    pub fn words(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Trees => "trees",
            Self::Logs => "als, bpr, svd and neighbors",
            Self::Als => "als",
            Self::ImplicitAls => "als with implicit feedback",
            Self::Bpr => "bpr",
            Self::Svd => "svd",
            Self::TreesAndBpr => "trees and bpr",
            Self::Factors => "als, bpr and svd",
            Self::Neighbors => "neighbors",
            Self::Rounds => "trees, als, bpr and svd",
            Self::Penalised => "trees, als and bpr",
        }
    }
}

impl ModelKind {
    pub fn name(self) -> &'static str {
        KINDS.word_for(self)
    }

    /// Whether the model is computed from matrix products. Such models are quick to train, and keep no checkpoints.
    pub fn is_made_of_products(self) -> bool {
        matches!(self, Self::Svd | Self::Neighbors)
    }

    /// Whether the model trains on a log of users and items, rather than on a table with a target.
    pub fn trains_on_logs(self) -> bool {
        self != Self::Trees
    }
}

impl Config {
    /// Whether a log's values are ratings to predict.
    pub fn has_ratings(&self) -> bool {
        self.model.kind == ModelKind::Als && self.model.feedback == Feedback::Explicit
    }

    /// Such as `bpr` or `als with explicit feedback`.
    pub fn model_words(&self) -> &'static str {
        if self.has_ratings() { "als with explicit feedback" } else { self.model.kind.name() }
    }

    /// Why no rows validate, if none do.
    pub(super) fn lacks_validation(&self) -> Option<&'static str> {
        match self.data.valid {
            Some(_) if self.data.train_on_valid => Some("data.train_on_valid leaves no validation rows"),
            None if self.split.method == Some(SplitMethod::None) => {
                Some("split.method is none, which leaves no validation rows")
            }
            _ => None,
        }
    }

    /// The settings that apply to this kind of model, in the table's order.
    pub fn settings(&self) -> impl Iterator<Item = &'static Setting> {
        let is_relevant = |setting: &&Setting| setting.key != "migrated_from" || self.migrated_from.is_some();
        SETTINGS.iter().filter(|setting| setting.applies(self)).filter(is_relevant)
    }

    /// What each setting would be if it alone were not set.
    pub(super) fn unset(&self) -> Self {
        let mut defaults = Self::defaults(self.model.kind, self.model.feedback);
        let is_log = self.data.target.is_none() && (self.data.user.is_some() || self.data.item.is_some());
        defaults.model.kind = if is_log { ModelKind::Als } else { ModelKind::Trees };
        defaults.model.feedback = Feedback::Implicit;
        defaults
    }
}

impl Setting {
    /// Whether the kind of model in `config` has this setting.
    pub fn applies(&self, config: &Config) -> bool {
        self.scope.covers(config)
    }

    /// Why the kind of model in `config` cannot take this setting's value, if it cannot.
    pub(super) fn unsuited(&self, config: &Config) -> Option<String> {
        let (kind, method) = (config.model.kind, config.split.method);
        let is_foreign = |metric: &&Metric| match metric {
            Metric::Ranking(Measure::Ndcg | Measure::Map, _) => false,
            Metric::Ranking(..) | Metric::Loss => !kind.trains_on_logs(),
            Metric::Rmse | Metric::Mae => kind.trains_on_logs() && !config.has_ratings(),
            _ => kind.trains_on_logs(),
        };
        let (value, fix) = match self.key {
            "split.method"
                if kind.trains_on_logs() && matches!(method, Some(SplitMethod::Stratified | SplitMethod::Group)) =>
            {
                (self.text(config), "random, latest, time or none")
            }
            "split.method" if !kind.trains_on_logs() && method == Some(SplitMethod::Latest) => {
                (self.text(config), "random, stratified, time, group or none")
            }
            "data.value_transform" if config.has_ratings() && config.data.value_transform != ValueTransform::Raw => {
                (self.text(config), "raw, since ratings are predicted as they are")
            }
            "model.factors" if config.model.factors == 0 && kind != ModelKind::Svd => (self.text(config), "1 or more"),
            "model.rounds" if config.model.rounds != 1 && kind == ModelKind::Neighbors => (self.text(config), "1"),
            "eval.metrics" => (
                config.eval.metrics.iter().find(is_foreign)?.name(),
                match kind {
                    ModelKind::Trees => {
                        "rmse, mae, r2, pinball, deviance, logloss, accuracy, auc, pr_auc, ndcg@K or map@K"
                    }
                    _ if config.has_ratings() => "rmse or mae",
                    _ => "recall@K, precision@K, ndcg@K, map@K or coverage@K",
                },
            ),
            "sweep.values" => return config.foreign_axis(),
            _ => return None,
        };
        Some(format!("{} cannot be {value} for {}. Use {fix}", self.key, config.model_words()))
    }
}
