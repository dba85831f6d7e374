//! Named starting points, which trade time and memory against score.

use super::{Config, ModelKind, Setting};
use crate::error::{Error, Result};

pub struct Preset {
    pub name: &'static str,
    pub help: &'static str,
    trees: &'static [(&'static str, &'static str)],
    als: &'static [(&'static str, &'static str)],
    bpr: &'static [(&'static str, &'static str)],
    svd: &'static [(&'static str, &'static str)],
    neighbors: &'static [(&'static str, &'static str)],
}

pub static PRESETS: &[Preset] = &[
    Preset {
        name: "default",
        help: "Undoes any other preset",
        trees: &[],
        als: &[],
        bpr: &[],
        svd: &[],
        neighbors: &[],
    },
    Preset {
        name: "quick",
        help: "A first look: few rounds of a small model",
        trees: &[("model.rounds", "100"), ("model.learning_rate", "0.3"), ("eval.early_stopping", "10")],
        als: &[("model.rounds", "5"), ("model.factors", "32")],
        bpr: &[("model.rounds", "40"), ("model.factors", "32")],
        svd: &[("model.rounds", "3")],
        neighbors: &[("model.neighbors", "50")],
    },
    Preset {
        name: "thorough",
        help: "Many rounds of a larger model, ended by early stopping",
        trees: &[
            ("model.rounds", "5000"),
            ("model.learning_rate", "0.03"),
            ("model.subsample", "0.8"),
            ("model.colsample", "0.8"),
            ("eval.early_stopping", "150"),
        ],
        als: &[("model.rounds", "40"), ("model.factors", "128")],
        bpr: &[("model.rounds", "800"), ("model.factors", "128"), ("eval.early_stopping", "100")],
        svd: &[("model.rounds", "30")],
        neighbors: &[("model.neighbors", "500")],
    },
    Preset {
        name: "small",
        help: "A model that is small to keep and quick to serve",
        trees: &[("model.rounds", "200"), ("model.max_depth", "4"), ("model.max_bins", "64")],
        als: &[("model.factors", "16")],
        bpr: &[("model.factors", "16")],
        svd: &[("model.factors", "16")],
        neighbors: &[("model.neighbors", "20")],
    },
];

impl Preset {
    pub fn find(name: &str) -> Result<&'static Self> {
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            Error::input(format!("there is no preset \"{name}\". Choose from {}", names.join(", ")))
        })
    }

    /// Settings that only other presets touch go back to their defaults, so presets never mix.
    pub fn apply(&self, config: &mut Config) {
        let kind = config.model.kind;
        let undone = PRESETS.iter().flat_map(|preset| preset.values(kind)).map(|&(key, _)| (key, ""));
        for (key, text) in undone.chain(self.values(kind).iter().copied()) {
            if let Some(setting) = Setting::find(key) {
                setting.assign(config, setting.value_of(text).as_ref()).ok();
            }
        }
        if config.model.max_leaves > 0 && config.model.max_depth == Config::default().model.max_depth {
            config.model.max_depth = 0;
        }
    }

    fn values(&self, kind: ModelKind) -> &'static [(&'static str, &'static str)] {
        match kind {
            ModelKind::Trees => self.trees,
            ModelKind::Als => self.als,
            ModelKind::Bpr => self.bpr,
            ModelKind::Svd => self.svd,
            ModelKind::Neighbors => self.neighbors,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Feedback;

    #[test]
    fn every_value_of_a_preset_is_taken_and_the_default_undoes_it() {
        for kind in [ModelKind::Trees, ModelKind::Als, ModelKind::Bpr, ModelKind::Svd, ModelKind::Neighbors] {
            let mut config = Config::defaults(kind, Feedback::Implicit);
            for preset in PRESETS {
                preset.apply(&mut config);
                for (key, text) in preset.values(kind) {
                    let setting = Setting::find(key).unwrap();
                    assert!(setting.applies(&config) && setting.text(&config) == *text, "{} {key}", preset.name);
                }
            }
            Preset::find("Default").unwrap().apply(&mut config);
            assert_eq!(config, Config::defaults(kind, Feedback::Implicit));
        }
    }
}
