//! Decides which settings, and which of their values, are valid for each kind of model.

use super::{Config, Feedback, Metric, ModelKind, RankingMeasure, SETTINGS, Setting, SplitMethod, ValueTransform};

/// Which kinds of model a setting applies to. In `model_kind.rs`, each kind's descriptor lists the
/// scopes that the kind belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    All,
    /// One kind alone. That kind's descriptor need not list this scope.
    Only(ModelKind),
    Trees,
    /// Every kind that trains on an interaction log.
    Interactions,
    Als,
    /// ALS with implicit feedback.
    ImplicitAls,
    TreesAndBpr,
    /// Kinds that have a number of latent factors.
    WithFactors,
    /// ALS and BPR, which learn factors iteratively and can continue training a saved model.
    AlsAndBpr,
    /// Kinds that train for a number of rounds.
    WithRounds,
    /// Kinds that have an L2 penalty.
    WithL2Penalty,
}

impl Scope {
    /// Whether the settings of this scope apply to the model in `config`.
    pub fn covers(self, config: &Config) -> bool {
        if self == Self::ImplicitAls && config.predicts_ratings() {
            return false;
        }
        config.model.kind.has_scope(self)
    }

    /// The kinds of model that have this scope, in words that complete "it is for …".
    pub fn to_text(self) -> String {
        if self == Self::All {
            return "all".to_owned();
        }
        let names: Vec<_> = ModelKind::all().filter(|kind| kind.has_scope(self)).map(ModelKind::name).collect();
        let kinds = match names.as_slice() {
            [leading @ .., last] if !leading.is_empty() => format!("{} and {last}", leading.join(", ")),
            only => only.concat(),
        };
        if self == Self::ImplicitAls { format!("{kinds} with implicit feedback") } else { kinds }
    }
}

impl Config {
    /// Whether the interaction values are ratings to predict.
    pub fn predicts_ratings(&self) -> bool {
        self.model.kind.has_scope(Scope::Als) && self.model.feedback == Feedback::Explicit
    }

    /// Whether the model cannot be trained without knowing how old each user-item pair is.
    pub fn needs_interaction_times(&self) -> bool {
        self.data.half_life.is_fixed_duration() || self.model.kind == ModelKind::Recent
    }

    /// The model's name in messages, such as `bpr` or `als with explicit feedback`.
    pub fn model_kind_text(&self) -> &'static str {
        if self.predicts_ratings() { "als with explicit feedback" } else { self.model.kind.name() }
    }

    /// Why the config leaves no validation rows. `None` if it leaves some.
    pub(super) fn why_no_validation(&self) -> Option<&'static str> {
        let validation_file = &self.data.valid;
        match validation_file {
            Some(_) if self.data.train_on_valid => Some("data.train_on_valid leaves no validation rows"),
            None if self.split.method == Some(SplitMethod::None) => {
                Some("split.method is none, which leaves no validation rows")
            }
            _ => None,
        }
    }

    /// The settings that apply to this kind of model, in the order of `SETTINGS`.
    pub fn applicable_settings(&self) -> impl Iterator<Item = &'static Setting> {
        // The setting `migrated_from` is listed only for a config that was migrated from an older file format.
        let is_listed = |setting: &&Setting| setting.key != "migrated_from" || self.migrated_from.is_some();
        SETTINGS.iter().filter(|setting| setting.applies(self)).filter(is_listed)
    }

    /// The value that each setting falls back to when it is unset in this config. These are the defaults of this
    /// config's kind of model, except that `model.kind` is the kind that the config's columns imply, and
    /// `model.feedback` is implicit.
    pub(super) fn defaults_with_inferred_kind(&self) -> Self {
        let mut defaults = Self::defaults(self.model.kind, self.model.feedback);
        let has_interaction_columns =
            self.data.target.is_none() && (self.data.user.is_some() || self.data.item.is_some());
        defaults.model.kind = if has_interaction_columns { ModelKind::Als } else { ModelKind::Trees };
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
    pub(super) fn why_value_unsupported(&self, config: &Config) -> Option<String> {
        let (kind, split_method) = (config.model.kind, config.split.method);
        let is_unsupported_metric = |metric: &&Metric| match metric {
            // Trees and recommenders both have these two.
            Metric::Ranking(RankingMeasure::Ndcg | RankingMeasure::Map, _) => false,
            Metric::Ranking(..) | Metric::Loss => !kind.is_recommender(),
            Metric::Rmse | Metric::Mae => kind.is_recommender() && !config.predicts_ratings(),
            _ => kind.is_recommender(),
        };
        let (refused_value, allowed_values) = match self.key {
            "split.method"
                if kind.uses_interactions()
                    && matches!(split_method, Some(SplitMethod::Stratified | SplitMethod::Group)) =>
            {
                (self.value_text(config), "random, latest, time or none")
            }
            // `latest` holds out each user's most recent rows, so it needs an interaction log.
            "split.method" if !kind.uses_interactions() && split_method == Some(SplitMethod::Latest) => {
                (self.value_text(config), "random, stratified, time, group or none")
            }
            "data.value_transform"
                if config.predicts_ratings() && config.data.value_transform != ValueTransform::Raw =>
            {
                (self.value_text(config), "raw, since ratings are predicted as they are")
            }
            // 0 asks for the number of factors to be derived from the data.
            "model.factors" if config.model.factors == 0 && !kind.descriptor().can_derive_factor_count => {
                (self.value_text(config), "1 or more")
            }
            "model.rounds" if config.model.rounds != 1 && !kind.has_scope(Scope::WithRounds) => {
                (self.value_text(config), "1")
            }
            "eval.metrics" => (
                config.eval.metrics.iter().find(is_unsupported_metric)?.name(),
                if !kind.is_recommender() {
                    "rmse, mae, r2, pinball, deviance, logloss, accuracy, auc, pr_auc, ndcg@K or map@K"
                } else if config.predicts_ratings() {
                    "rmse or mae"
                } else {
                    "recall@K, precision@K, ndcg@K, map@K, hit_rate@K, mrr@K, popularity@K or coverage@K"
                },
            ),
            "sweep.values" => return config.why_swept_setting_inapplicable(),
            _ => return None,
        };
        Some(format!("{} cannot be {refused_value} for {}. Use {allowed_values}", self.key, config.model_kind_text()))
    }
}
