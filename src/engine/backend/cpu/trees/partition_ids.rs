//! The inner loop of partitioning: separates row ids into those that go left and those that go right, with no branch
//! that depends on the data.
//!
//! With AVX2, eight ids are separated by one permutation from a table, as in Gueron and Krasnov (2016), "Fast
//! quicksort implementation using AVX instructions".

use std::ops::Range;

use super::split_evaluator::BLOCK_ROWS;

/// Partitioned ids, in a scratch buffer.
#[derive(Clone, Copy, Default)]
pub struct PartitionedIds<'a> {
    pub left: &'a [u32],
    pub reversed_right: &'a [u32],
}

impl PartitionedIds<'_> {
    pub fn copy_to(self, left: &mut [u32], right: &mut [u32]) {
        left.copy_from_slice(self.left);
        right.iter_mut().zip(self.reversed_right.iter().rev()).for_each(|(destination, &id)| *destination = id);
    }
}

/// Partitions `ids` into `scratch`, which has the same length. Left ids fill it from the front, and right ids from the
/// back. `evaluate` writes whether each id of a block goes left.
pub fn partition_into<'a>(
    ids: &[u32],
    scratch: &'a mut [u32],
    evaluate: impl Fn(&[u32], &mut [bool]),
) -> PartitionedIds<'a> {
    let mut unfilled = 0..ids.len();
    let mut goes_left = [false; BLOCK_ROWS];
    for ids in ids.chunks(BLOCK_ROWS) {
        evaluate(ids, &mut goes_left);
        let placed_count = place_vectors(ids, &goes_left, scratch, &mut unfilled);
        for (&id, &goes_left) in ids.iter().zip(&goes_left).skip(placed_count) {
            scratch[std::hint::select_unpredictable(goes_left, unfilled.start, unfilled.end - 1)] = id;
            unfilled.start += usize::from(goes_left);
            unfilled.end -= usize::from(!goes_left);
        }
    }
    let (left, reversed_right) = scratch.split_at(unfilled.start);
    PartitionedIds { left, reversed_right }
}

/// Places a prefix of `ids` at the two ends of the `unfilled` range of `scratch`, a vector at a time, and narrows that
/// range. Returns the number of ids that it placed.
#[cfg(target_arch = "x86_64")]
fn place_vectors(ids: &[u32], goes_left: &[bool], scratch: &mut [u32], unfilled: &mut Range<usize>) -> usize {
    const LANES: usize = 8;
    /// Multiplying eight bytes of 0 or 1 by this collects them as the bits of the product's top byte.
    const BYTES_TO_BITS: u64 = 0x0102_0408_1020_4080;
    /// For each bit mask of the lanes that go left: those lanes in order, and then the other lanes in reverse order.
    static PERMUTATIONS: [[u32; LANES]; 1 << LANES] = {
        let mut permutations = [[0; LANES]; 1 << LANES];
        let mut mask = 0;
        while mask < permutations.len() {
            let (mut lane, mut left_count) = (0, 0);
            while lane < LANES {
                let goes_left = mask >> lane & 1 == 1;
                let right_count = lane - left_count;
                permutations[mask][if goes_left { left_count } else { LANES - 1 - right_count }] = lane as u32;
                left_count += goes_left as usize;
                lane += 1;
            }
            mask += 1;
        }
        permutations
    };

    // `V3` is the x86-64-v3 instruction set, which includes AVX2.
    let Some(simd) = pulp::x86::V3::try_new() else { return 0 };
    // A permuted vector is stored twice: at the start of `unfilled` for its left ids, and at the end of `unfilled` for
    // its right ids. Later ids overwrite the surplus lanes. The two stores must not overlap, so this stops while
    // `unfilled` still has room for both.
    let vector_count = ids.len().min(unfilled.len().saturating_sub(LANES)) / LANES;
    let (id_vectors, goes_left_vectors) = (&ids.as_chunks::<LANES>().0[..vector_count], goes_left.as_chunks().0);
    let Range { mut start, mut end } = *unfilled;
    *unfilled = simd.vectorize(
        #[inline(always)]
        move || {
            for (&ids, goes_left) in id_vectors.iter().zip(goes_left_vectors) {
                let mask = u64::from_le_bytes(goes_left.map(u8::from)).wrapping_mul(BYTES_TO_BITS) >> 56;
                let permutation = bytemuck::cast(PERMUTATIONS[mask as usize]);
                let permuted_ids: [u32; LANES] =
                    bytemuck::cast(simd.avx2._mm256_permutevar8x32_epi32(bytemuck::cast(ids), permutation));
                scratch[start..start + LANES].copy_from_slice(&permuted_ids);
                scratch[end - LANES..end].copy_from_slice(&permuted_ids);
                let left_count = mask.count_ones() as usize;
                start += left_count;
                end -= LANES - left_count;
            }
            start..end
        },
    );
    vector_count * LANES
}

#[cfg(not(target_arch = "x86_64"))]
fn place_vectors(_: &[u32], _: &[bool], _: &mut [u32], _: &mut Range<usize>) -> usize {
    0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::random::{Purpose, Stream};

    #[test]
    fn partition_is_stable_for_any_length_and_balance() {
        let random_stream = Stream::new(1, Purpose::SyntheticData);
        for length in (0..70).chain([BLOCK_ROWS - 1, BLOCK_ROWS, BLOCK_ROWS + 9, 3 * BLOCK_ROWS + 16]) {
            for left_tenths in [0, 1, 5, 9, 10] {
                let is_left = |id: &u32| random_stream.fork(length as u64).draw((*id).into()) % 10 < left_tenths;
                let (ids, mut scratch) = (Vec::from_iter(0..length as u32), vec![u32::MAX; length]);
                let partitioned = partition_into(&ids, &mut scratch, |ids, goes_left| {
                    goes_left.iter_mut().zip(ids).for_each(|(goes_left, id)| *goes_left = is_left(id));
                });
                let (mut left, mut right) =
                    (vec![0; partitioned.left.len()], vec![0; partitioned.reversed_right.len()]);
                partitioned.copy_to(&mut left, &mut right);
                assert_eq!((left, right), ids.into_iter().partition(is_left), "{length} ids, {left_tenths}/10 left");
            }
        }
    }
}
