//! What factorization asks of a device.

use crate::error::Result;

/// An item and its dot product with a query.
pub type Scored = (u32, f32);

/// Finds the best items for vectors, among the items that it was made with.
pub trait Ranker {
    /// `queries` are rows as wide as the items', and each has an ascending list of items to leave
    /// out. A list is best first, of equal scores the lower item first, and is never padded.
    fn top(&mut self, queries: &[f32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<Scored>>>;
}
