//! The kinds of model, each with one [`KindDescriptor`]. Other modules ask the descriptor for the property that they
//! need, rather than testing for a kind.

use serde::{Deserialize, Serialize};

use super::Config;
use super::applicability::Scope;
use super::keywords::Keywords;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelKind {
    #[default]
    Trees,
    Als,
    Bpr,
    Svd,
    /// Item-based nearest neighbours.
    Neighbors,
    /// A graph filter over the user-item graph, like GF-CF.
    Graph,
    /// A baseline that recommends the items with the most users.
    Popular,
    /// A baseline that recommends the items with the most users in the last week.
    Recent,
    /// A baseline that recommends the items that the user has interacted with most often.
    BuyAgain,
}

pub(super) const MODEL_KINDS: Keywords<ModelKind> = Keywords::of(&[
    (ModelKind::Trees, &["trees", "gbtree", "gbdt"]),
    (ModelKind::Als, &["als", "alternatingleastsquares"]),
    (ModelKind::Bpr, &["bpr", "bayesianpersonalizedranking"]),
    (ModelKind::Svd, &["svd", "truncatedsvd", "puresvd"]),
    (ModelKind::Neighbors, &["neighbors", "neighbours", "itemknn"]),
    (ModelKind::Graph, &["graph"]),
    (ModelKind::Popular, &["popular"]),
    (ModelKind::Recent, &["recent", "recently_popular"]),
    (ModelKind::BuyAgain, &["buy_again"]),
]);

/// The help of the setting `model.kind`.
pub(super) const KIND_HELP: &str = "The algorithm: boosted trees for a table, or ALS, BPR, truncated SVD, item neighbours or a graph filter for an interaction log. popular, recent and buy_again are baseline recommenders. Unset, it is trees with a target, and als with a user and an item.";

/// The fixed properties of one kind of model.
pub struct KindDescriptor {
    input: Input,
    output: Output,
    /// Whether one run can train on several MPI ranks.
    pub supports_mpi: bool,
    /// Whether every device trains the same model, to the last bit.
    pub is_identical_on_all_devices: bool,
    pub streaming: StreamingSupport,
    pub diagnostics: Diagnostics,
    /// Whether training reports the time of each matrix product, instead of each phase of a round.
    pub reports_matrix_product_times: bool,
    /// Whether `model.factors` may be 0, which derives the number from the data.
    pub(super) can_derive_factor_count: bool,
    /// The scopes that this kind belongs to. A scope is a group of kinds, and each setting applies to one scope.
    /// `Scope::All` and `Scope::Only` need not be listed.
    pub(super) scopes: &'static [Scope],
    /// Sets the defaults that differ from [`Config::default`].
    pub(super) set_defaults: fn(&mut Config),
}

/// What a kind of model trains on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Input {
    /// Rows of features, with a target.
    Table,
    /// Interactions between users and items.
    Interactions,
}

/// What training produces, which determines the model's file and the commands that take it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Output {
    Trees,
    Recommender,
}

/// Whether data that does not fit on a GPU can be streamed from the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamingSupport {
    Supported,
    /// Holds the explanation that is shown to the user.
    Unsupported(&'static str),
}

/// Which statistics training reports about its own work, besides its scores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Diagnostics {
    /// How training used the memory pool that holds the gradient histograms.
    HistogramPool,
    /// The rows of the interaction matrix (users) and of its transpose (items), bucketed by their number of nonzeros.
    RowBuckets,
    /// The singular values.
    Spectrum,
    /// The similarities between items. They are also shown in place of a learning curve.
    Similarities,
    Nothing,
}

/// The value of `eval.early_stopping` that turns early stopping off. Any other value is the patience, in rounds.
const NO_EARLY_STOPPING: u32 = 0;
/// The value of `model.l2` for a kind that has no L2 penalty. `None` would mean a penalty derived from the data.
const NO_L2_PENALTY: Option<f64> = Some(0.0);

const NOT_STREAMED: StreamingSupport = StreamingSupport::Unsupported("Only trees and ALS are streamed from the host");

const TREES: KindDescriptor = KindDescriptor {
    input: Input::Table,
    output: Output::Trees,
    supports_mpi: true,
    is_identical_on_all_devices: true,
    streaming: StreamingSupport::Supported,
    diagnostics: Diagnostics::HistogramPool,
    reports_matrix_product_times: false,
    can_derive_factor_count: false,
    scopes: &[Scope::Trees, Scope::TreesAndBpr, Scope::WithRounds, Scope::WithL2Penalty],
    set_defaults: |_| {},
};

const ALS: KindDescriptor = KindDescriptor {
    input: Input::Interactions,
    output: Output::Recommender,
    supports_mpi: false,
    is_identical_on_all_devices: false,
    streaming: StreamingSupport::Supported,
    diagnostics: Diagnostics::RowBuckets,
    reports_matrix_product_times: false,
    can_derive_factor_count: false,
    scopes: &[
        Scope::Interactions,
        Scope::Als,
        Scope::ImplicitAls,
        Scope::WithFactors,
        Scope::AlsAndBpr,
        Scope::WithRounds,
        Scope::WithL2Penalty,
    ],
    set_defaults: |config| {
        config.model.rounds = 15;
        config.eval.early_stopping = 5;
    },
};

const BPR: KindDescriptor = KindDescriptor {
    input: Input::Interactions,
    output: Output::Recommender,
    supports_mpi: false,
    is_identical_on_all_devices: false,
    streaming: StreamingSupport::Unsupported(
        "BPR is not streamed from the host as ALS is, since every batch of an epoch samples from all the users",
    ),
    diagnostics: Diagnostics::RowBuckets,
    reports_matrix_product_times: false,
    can_derive_factor_count: false,
    scopes: &[
        Scope::Interactions,
        Scope::TreesAndBpr,
        Scope::WithFactors,
        Scope::AlsAndBpr,
        Scope::WithRounds,
        Scope::WithL2Penalty,
    ],
    set_defaults: |config| {
        config.model.rounds = 200;
        config.model.learning_rate = 0.05;
        // Evaluate every 5 rounds, and stop after 40 rounds without improvement.
        config.eval.every = 5;
        config.eval.early_stopping = 40;
    },
};

const SVD: KindDescriptor = KindDescriptor {
    input: Input::Interactions,
    output: Output::Recommender,
    supports_mpi: false,
    is_identical_on_all_devices: false,
    streaming: NOT_STREAMED,
    diagnostics: Diagnostics::Spectrum,
    reports_matrix_product_times: true,
    can_derive_factor_count: true,
    scopes: &[Scope::Interactions, Scope::WithFactors, Scope::WithRounds],
    set_defaults: |config| {
        config.model.rounds = 7;
        // With 0, the number of factors is derived from the data.
        config.model.factors = 0;
        config.model.l2 = NO_L2_PENALTY;
        config.eval.every = 3;
        config.eval.early_stopping = NO_EARLY_STOPPING;
    },
};

const NEIGHBORS: KindDescriptor = KindDescriptor {
    input: Input::Interactions,
    output: Output::Recommender,
    supports_mpi: false,
    is_identical_on_all_devices: false,
    streaming: NOT_STREAMED,
    diagnostics: Diagnostics::Similarities,
    reports_matrix_product_times: true,
    can_derive_factor_count: false,
    scopes: &[Scope::Interactions],
    set_defaults: |config| {
        config.model.rounds = 1;
        config.model.l2 = NO_L2_PENALTY;
        config.eval.early_stopping = NO_EARLY_STOPPING;
    },
};

const GRAPH: KindDescriptor = KindDescriptor {
    input: Input::Interactions,
    output: Output::Recommender,
    supports_mpi: false,
    is_identical_on_all_devices: false,
    streaming: NOT_STREAMED,
    diagnostics: Diagnostics::Spectrum,
    reports_matrix_product_times: true,
    can_derive_factor_count: false,
    scopes: &[Scope::Interactions, Scope::WithFactors],
    set_defaults: |config| {
        config.model.rounds = 1;
        config.model.factors = 256;
        config.model.l2 = NO_L2_PENALTY;
        config.eval.early_stopping = NO_EARLY_STOPPING;
    },
};

const BASELINE: KindDescriptor = KindDescriptor {
    input: Input::Interactions,
    output: Output::Recommender,
    supports_mpi: false,
    is_identical_on_all_devices: true,
    streaming: NOT_STREAMED,
    diagnostics: Diagnostics::Nothing,
    reports_matrix_product_times: false,
    can_derive_factor_count: false,
    scopes: &[Scope::Interactions],
    set_defaults: |config| {
        config.model.rounds = 1;
        config.model.l2 = NO_L2_PENALTY;
        // Old interactions count as much as new ones.
        config.data.half_life = super::HalfLife::Off;
        config.eval.early_stopping = NO_EARLY_STOPPING;
        config.eval.include_seen = config.model.kind == ModelKind::BuyAgain;
    },
};

impl ModelKind {
    pub fn descriptor(self) -> &'static KindDescriptor {
        match self {
            Self::Trees => &TREES,
            Self::Als => &ALS,
            Self::Bpr => &BPR,
            Self::Svd => &SVD,
            Self::Neighbors => &NEIGHBORS,
            Self::Graph => &GRAPH,
            Self::Popular | Self::Recent | Self::BuyAgain => &BASELINE,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        MODEL_KINDS.names_by_value.iter().map(|(kind, _)| *kind)
    }

    pub fn name(self) -> &'static str {
        MODEL_KINDS.keyword_for(self)
    }

    /// Whether it trains on user-item interactions, rather than a table with a target.
    pub fn uses_interactions(self) -> bool {
        self.descriptor().input == Input::Interactions
    }

    /// Whether the trained model is an ensemble of trees, which predicts rows and can be explained.
    pub fn has_trees(self) -> bool {
        self.descriptor().output == Output::Trees
    }

    /// Whether the trained model recommends items to users.
    pub fn is_recommender(self) -> bool {
        self.descriptor().output == Output::Recommender
    }

    pub(super) fn has_scope(self, scope: Scope) -> bool {
        scope == Scope::All || scope == Scope::Only(self) || self.descriptor().scopes.contains(&scope)
    }
}

#[cfg(test)]
mod tests {
    use serde::de::value::{Error, U32Deserializer};

    use super::*;

    #[test]
    fn the_keyword_table_lists_every_kind() {
        // serde also identifies a variant by its position, so counting up from 0 lists every variant.
        let variant = |position| ModelKind::deserialize(U32Deserializer::<Error>::new(position)).ok();
        let declared: Vec<_> = (0..).map_while(variant).collect();
        assert_eq!(Vec::from_iter(ModelKind::all()), declared, "MODEL_KINDS must list every kind, in the enum's order");
    }

    #[test]
    fn the_help_names_every_kind() {
        let help = KIND_HELP.to_lowercase();
        for (kind, names) in MODEL_KINDS.names_by_value {
            assert!(names.iter().any(|name| help.contains(*name)), "add {kind:?} to KIND_HELP");
        }
    }

    #[test]
    fn only_kinds_that_train_on_interactions_have_interaction_settings() {
        for kind in ModelKind::all() {
            assert_eq!(kind.has_scope(Scope::Interactions), kind.uses_interactions(), "{kind:?}");
        }
    }

    #[test]
    fn a_kind_accepts_its_own_defaults() {
        for config in Config::defaults_of_every_model() {
            for setting in crate::config::SETTINGS {
                assert_eq!(setting.why_value_unsupported(&config), None);
            }
        }
    }
}
