//! Loads a log of user-item interactions into sparse matrices for training a recommender.

mod assembly;
mod counts;
mod csr_building;
mod distinct_ids;
mod events;
mod grouping;
mod holdout;
mod ids;
mod item_names;
mod likes;
mod load;
mod minimum_counts;
mod non_training_pairs;
mod numbering;
mod overlap;
mod pair_ages;
mod pairs;
mod periods;
mod roles;
mod rows_to_score;
mod sparse;

pub use counts::InteractionCounts;
#[cfg(test)]
pub(super) use counts::{PairCounts, UnseenCounts};
pub use distinct_ids::{ID_COUNT_ERROR_FACTOR, estimate_id_counts};
pub use holdout::interaction_split_method;
pub use ids::Ids;
pub use load::{FinalFitInteractions, LoadedInteractions, load_interactions};
pub use non_training_pairs::NonTrainingPairs;
pub use pair_ages::TrainPairAges;
pub use rows_to_score::InteractionRows;
pub use sparse::SparseRows;

/// An interaction log as sparse matrices. Users are rows and items are columns, each numbered by its position in its
/// [`Ids`].
#[derive(Debug, Clone, PartialEq)]
pub struct Interactions {
    /// The ids of the users that occur in `train`.
    pub users: Ids,
    /// The ids of the items that occur in `train`.
    pub items: Ids,
    /// Each item's display name, empty where it has none.
    pub item_names: Option<Ids>,
    /// The user-item pairs to train on, of which there is at least one. For implicit feedback a value is never 0, and
    /// a negative one is negative feedback.
    pub train: SparseRows,
    /// How many rows of the interaction log were merged into each pair of `train`. The buy-again baseline, which
    /// recommends each user's most frequent items, needs these counts. They are kept only if that baseline is the
    /// model, or if recommending an item that the user already has counts as a hit.
    pub train_interaction_counts: Option<Vec<u32>>,
    /// The age of each training pair. `None` if the interaction log has no times.
    pub train_pair_ages: Option<TrainPairAges>,
    /// The validation pairs, in the same shape as `train`. For implicit feedback it has only the pairs that count as
    /// hits, which means relevant items.
    pub valid: SparseRows,
    /// The pairs that are in the interaction log but not in `train`. As with a training pair, the item is not
    /// recommended to the user, who has already seen it.
    pub non_training_pairs: NonTrainingPairs,
}

/// A user and an item, each by its position among all the users or items that were read.
type Pair = [u32; 2];
