//! The rules that choose the `auto` settings of implicit ALS and BPR from the shape of the interaction log.
//!
//! An interaction log is a table of user-item events. The rules were fitted to hyperparameter sweeps on the validation
//! sets of several public logs. `docs/internals/benchmarks.md` has the rules' scores.
//!
//! With `model.auto_defaults = false` the rules are not used, and each setting has a constant, its *fixed default*.

use super::automatic::AutoSettings;
use super::{Config, ModelKind};

/// The fixed default of BPR's L2 penalty. It is also the largest penalty that `default_bpr_l2` gives.
pub(super) const FIXED_BPR_L2: f64 = 0.01;
const MIN_BPR_L2: f64 = 0.002;

/// The chosen number of factors is a positive multiple of this. It is also the fixed default of `model.factors`.
const FACTOR_STEP: usize = 64;
const MAX_ALS_FACTORS: usize = 256;
/// BPR gains less from more factors than ALS does, and trains for many more rounds.
const MAX_BPR_FACTORS: usize = 128;
// A model gets more than `FACTOR_STEP` factors only if it stays within both of the next two limits. So a large data set
// takes no more time or memory than with the fixed default.
/// The limit on factors × (users + items).
const MAX_FACTOR_VALUES: usize = 20_000_000;
/// The limit on factors × user-item pairs.
const MAX_FACTORS_TIMES_PAIRS: usize = 400_000_000;

const MIN_ALPHA: f64 = 10.0;
const MAX_ALPHA: f64 = 50.0;

/// What the rules know about an interaction log.
#[derive(Debug, Clone, Copy)]
pub struct InteractionMatrixSize {
    pub users: usize,
    pub items: usize,
    /// The number of user-item pairs in training.
    pub pairs: usize,
}

impl InteractionMatrixSize {
    /// The fraction of all possible user-item pairs that are observed.
    fn density(self) -> f64 {
        self.pairs.max(1) as f64 / (self.users as f64 * self.items as f64).max(1.0)
    }

    /// Data with many users and many items has more distinct patterns, and so gains from more factors.
    fn default_factors(self, max_factors: usize) -> u32 {
        let useful_factors = 2 * self.users.min(self.items).isqrt();
        let affordable_factors =
            (MAX_FACTOR_VALUES / (self.users + self.items).max(1)).min(MAX_FACTORS_TIMES_PAIRS / self.pairs.max(1));
        let factors = useful_factors.min(affordable_factors).clamp(FACTOR_STEP, max_factors);
        (factors - factors % FACTOR_STEP) as u32
    }

    /// In sparser data, more unobserved pairs weigh against each observed pair, which therefore needs more confidence.
    fn default_alpha(self) -> f64 {
        (0.8 / self.density().sqrt()).round().clamp(MIN_ALPHA, MAX_ALPHA)
    }

    /// Sparser data needs a smaller penalty. It is rounded to three decimals, to keep the saved config readable.
    fn default_bpr_l2(self) -> f64 {
        let l2 = (4.0 * self.density()).clamp(MIN_BPR_L2, FIXED_BPR_L2);
        (l2 * 1000.0).round() / 1000.0
    }
}

impl Config {
    /// Gives each `auto` setting of a recommender its value. The exception is ALS's `model.l2`, which depends on the
    /// interaction values as well as on `shape`.
    pub fn resolve_automatic_for_interactions(&mut self, shape: InteractionMatrixSize) {
        let is_bpr = self.model.kind == ModelKind::Bpr;
        if self.is_automatic("model.factors") {
            self.model.factors = shape.default_factors(if is_bpr { MAX_BPR_FACTORS } else { MAX_ALS_FACTORS });
        }
        if self.is_automatic("model.alpha") {
            self.model.alpha = shape.default_alpha();
        }
        let is_l2_automatic = self.model.l2.is_none();
        if is_bpr && is_l2_automatic {
            self.model.l2 = Some(if self.model.auto_defaults { shape.default_bpr_l2() } else { FIXED_BPR_L2 });
        }
        self.auto_settings = AutoSettings::NONE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config_from_text;
    use crate::config::{ModelConfig, Preset};

    const SMALL: InteractionMatrixSize = InteractionMatrixSize { users: 600, items: 9_000, pairs: 80_000 };
    const SPARSE: InteractionMatrixSize = InteractionMatrixSize { users: 25_000, items: 40_000, pairs: 400_000 };
    const HUGE: InteractionMatrixSize =
        InteractionMatrixSize { users: 25_000_000, items: 1_000_000, pairs: 200_000_000 };

    fn resolved_model(mut config: Config, shape: InteractionMatrixSize) -> ModelConfig {
        config.resolve_automatic_for_interactions(shape);
        assert_eq!(config_from_text(config.to_toml()).model, config.model);
        config.model
    }

    #[test]
    fn factors_grow_with_the_data_until_training_would_be_slow() {
        let factors =
            |text: &str| [SMALL, SPARSE, HUGE].map(|shape| resolved_model(config_from_text(text), shape).factors);
        assert_eq!(factors("model.kind = 'als'"), [64, 256, 64]);
        assert_eq!(factors("model.kind = 'bpr'"), [64, 128, 64]);
    }

    #[test]
    fn sparser_data_gets_a_higher_alpha_and_a_lower_bpr_penalty() {
        assert_eq!(
            [SMALL, SPARSE, HUGE].map(|shape| resolved_model(config_from_text("model.kind = 'als'"), shape).alpha),
            [10.0, 40.0, 50.0]
        );
        assert_eq!(
            [SMALL, SPARSE].map(|shape| resolved_model(config_from_text("model.kind = 'bpr'"), shape).l2),
            [Some(0.01), Some(0.002)]
        );
    }

    #[test]
    fn rules_are_not_used_for_set_values_explicit_feedback_format_1_or_the_plain_preset() {
        // Config format 1 and the `plain` preset both have the defaults of Hothouse 0.1.0, which had no such rules.
        let with_plain_preset = |text: &str| {
            let mut config = config_from_text(text);
            config.apply_preset(Preset::find("plain").unwrap());
            config
        };
        let als_configs = [
            config_from_text("model = { kind = 'als', factors = 64, alpha = 10 }"),
            config_from_text("model = { kind = 'als', feedback = 'explicit' }"),
            config_from_text("format = 1\nmodel.kind = 'als'"),
            with_plain_preset("model.kind = 'als'"),
        ];
        for model in als_configs.map(|config| resolved_model(config, SPARSE)) {
            assert_eq!((model.factors, model.alpha), (64, 10.0));
        }
        let bpr_configs = [config_from_text("format = 1\nmodel.kind = 'bpr'"), with_plain_preset("model.kind = 'bpr'")];
        for model in bpr_configs.map(|config| resolved_model(config, SPARSE)) {
            assert_eq!((model.factors, model.l2), (64, Some(0.01)));
        }
    }
}
