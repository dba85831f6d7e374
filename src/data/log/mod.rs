//! A log of who used what, made ready to factorize.

mod counts;
mod ids;
mod sparse;

pub use counts::LogCounts;
pub use ids::Ids;
pub use sparse::SparseRows;

/// Users are rows and items are columns, each numbered by its position in its [`Ids`].
pub struct Log {
    /// Only those with a training pair.
    pub users: Ids,
    pub items: Ids,
    /// A readable name for each item, empty where it has none.
    pub labels: Option<Ids>,
    /// Never empty. For implicit feedback a value is never 0, and a negative one means "not wanted".
    pub train: SparseRows,
    /// The same shape. For implicit feedback it has only the pairs that count as hits.
    pub valid: SparseRows,
}
