//! The devices that train: each implements the operations that the algorithms ask for.

mod checks;
mod cpu;
mod cuda;
mod session;
#[cfg(test)]
mod tests;

pub use checks::Check;
pub use cuda::{Card, survey};
pub use session::{DeviceInfo, Session};

/// Cuts `slice` into consecutive pieces of these lengths, for threads to take one each.
fn carve<T>(mut slice: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    let piece = |length| {
        let (piece, rest) = std::mem::take(&mut slice).split_at_mut(length);
        slice = rest;
        piece
    };
    lengths.into_iter().map(piece).collect()
}
