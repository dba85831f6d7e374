//! Slice helpers: splitting among threads, prefix sums and gathering.

/// Cuts `slice` into consecutive pieces of these lengths, so that each thread can take one.
pub fn split_by_lengths<T>(mut slice: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    let take_piece = |length| {
        let (piece, rest) = std::mem::take(&mut slice).split_at_mut(length);
        slice = rest;
        piece
    };
    lengths.into_iter().map(take_piece).collect()
}

/// An exclusive prefix sum in place, as a counting sort needs. Returns the total.
pub fn exclusive_prefix_sum<T: Copy + Default + std::ops::Add<Output = T>>(counts: &mut [T]) -> T {
    counts.iter_mut().fold(T::default(), |start, count| start + std::mem::replace(count, start))
}

/// The values at these positions, in the order of the positions.
pub fn gather<T: Copy>(values: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| values[position]).collect()
}

/// Cuts sorted items into at most `max_groups` consecutive groups of similar length, keeping equal items together.
pub fn similar_sized_groups<T>(mut items: &[T], max_groups: usize, are_equal: impl Fn(&T, &T) -> bool) -> Vec<&[T]> {
    let groups_of_equals: Vec<_> = items.chunk_by(&are_equal).take(max_groups + 1).collect();
    if groups_of_equals.len() <= max_groups {
        return groups_of_equals;
    }
    let mut groups = Vec::new();
    while !items.is_empty() {
        let target_length = items.len().div_ceil(max_groups - groups.len());
        let mut group_length = 0;
        for equal_items in items.chunk_by(&are_equal) {
            // A common value, such as zero, would overfill a group by itself, so it starts a new one.
            let needs_own_group = equal_items.len() > target_length;
            if group_length >= target_length || (group_length > 0 && needs_own_group) {
                break;
            }
            group_length += equal_items.len();
        }
        groups.push(&items[..group_length]);
        items = &items[group_length..];
    }
    groups
}

#[cfg(test)]
mod tests {
    #[test]
    fn groups_are_even_and_keep_equals_together() {
        let groups = |items: &[u8], max_groups| {
            Vec::from_iter(super::similar_sized_groups(items, max_groups, u8::eq).into_iter().map(<[u8]>::to_vec))
        };
        assert_eq!(groups(&[1, 2, 3, 4, 5, 6], 3), [[1, 2], [3, 4], [5, 6]]);
        assert_eq!(groups(&[1, 2, 2, 2, 2, 2, 3, 4], 3), [vec![1], vec![2; 5], vec![3, 4]]);
        assert_eq!(groups(&[1, 1, 1, 2], 3), [vec![1; 3], vec![2]]);
    }
}
