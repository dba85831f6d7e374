//! Slice helpers: splitting among threads, prefix sums and gathering.

/// Cuts `slice` into consecutive pieces of these lengths, for threads to take one each.
pub fn split_by_lengths<T>(mut slice: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    let piece = |length| {
        let (piece, rest) = std::mem::take(&mut slice).split_at_mut(length);
        slice = rest;
        piece
    };
    lengths.into_iter().map(piece).collect()
}

/// An exclusive prefix sum in place, as a counting sort needs. Returns the total.
pub fn counts_to_starts<T: Copy + Default + std::ops::Add<Output = T>>(counts: &mut [T]) -> T {
    counts.iter_mut().fold(T::default(), |start, count| start + std::mem::replace(count, start))
}

pub fn pick<T: Copy>(values: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&at| values[at]).collect()
}
