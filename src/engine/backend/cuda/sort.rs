//! A segmented LSD radix sort of 32-bit or 64-bit keys, 8 bits per pass. All segments have the same length.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Gpu;
use super::driver::{Buffer, Kernel, Ptr};
use super::kernels::SortKernels;
use crate::engine::memory::{Footprint, Purpose, Size};
use crate::support::error::Result;

/// The radix: the number of values that an 8-bit digit can take.
pub const DIGITS: usize = 256;
const WARPS_IN_BLOCK: usize = 8;
/// The target number of chunks over all segments. Each segment is cut into chunks of consecutive keys, and one warp
/// takes each chunk. This many warps roughly fill a GPU.
const TARGET_CHUNKS: usize = 4096;
const MIN_CHUNK_KEYS: usize = 128;

/// One pass of a radix sort.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SortPass {
    /// The number of keys with each digit, indexed by `[segment][digit][chunk]`. One more element follows each digit's
    /// chunks, and holds their total.
    counts: Ptr<u32>,
    /// The number of keys in a segment.
    key_count: u32,
    /// The number of keys in a chunk. One warp takes each chunk.
    chunk_len: u32,
    /// The number of chunks in a segment.
    chunk_count: u32,
    /// The position of the digit's lowest bit.
    shift: u32,
}

type CountKernel<Key> = Kernel<(SortPass, Ptr<Key>)>;
type ScatterKernel<Key> = Kernel<(SortPass, Ptr<Key>, Ptr<Key>)>;

pub trait SortKey: Pod {
    fn kernels(kernels: &SortKernels) -> (&CountKernel<Self>, &ScatterKernel<Self>);
}

impl SortKey for u32 {
    fn kernels(kernels: &SortKernels) -> (&CountKernel<Self>, &ScatterKernel<Self>) {
        (&kernels.sort_count_32, &kernels.sort_scatter_32)
    }
}

impl SortKey for u64 {
    fn kernels(kernels: &SortKernels) -> (&CountKernel<Self>, &ScatterKernel<Self>) {
        (&kernels.sort_count_64, &kernels.sort_scatter_64)
    }
}

/// The sort's kernels and its work space: a second buffer of keys, and the digit counts.
pub struct Sorter<Key> {
    kernels: SortKernels,
    spare_keys: Buffer<Key>,
    counts: Buffer<u32>,
}

impl<Key: SortKey> Sorter<Key> {
    /// Allocates work space for up to `segment_count` segments of up to `keys_per_segment` keys each.
    pub fn new(gpu: &Gpu, purpose: Purpose, segment_count: usize, keys_per_segment: usize) -> Result<Self> {
        let (spare_keys, counts) = Self::sizes(purpose, segment_count, keys_per_segment);
        Ok(Self {
            kernels: gpu.modules.kernels()?,
            spare_keys: gpu.allocate_sized(spare_keys)?,
            counts: gpu.allocate_sized(counts)?,
        })
    }

    /// The device memory that [`Self::new`] allocates.
    pub fn footprint(purpose: Purpose, segment_count: usize, keys_per_segment: usize) -> Footprint {
        let (spare_keys, counts) = Self::sizes(purpose, segment_count, keys_per_segment);
        spare_keys.footprint() + counts.footprint()
    }

    fn sizes(purpose: Purpose, segment_count: usize, keys_per_segment: usize) -> (Size<Key>, Size<u32>) {
        let max_total_chunks =
            (segment_count * keys_per_segment.div_ceil(MIN_CHUNK_KEYS)).min(TARGET_CHUNKS.max(segment_count));
        // Each digit has a count for each chunk, and a total for each segment.
        (
            purpose.buffer_size(segment_count * keys_per_segment),
            purpose.buffer_size(DIGITS * (max_total_chunks + segment_count)),
        )
    }

    /// Sorts, in place, each of `segment_count` consecutive segments of `keys_per_segment` keys.
    pub fn sort(&self, address: Ptr<Key>, segment_count: usize, keys_per_segment: usize) -> Result<()> {
        self.sort_by_bits(address, segment_count, keys_per_segment, 0..8 * size_of::<Key>() as u32)
    }

    /// A stable sort by the given bits. They must span an even number of bytes: passes alternate between the two
    /// buffers, and the keys must end up at `address`.
    pub fn sort_by_bits(
        &self,
        address: Ptr<Key>,
        segment_count: usize,
        keys_per_segment: usize,
        bits: Range<u32>,
    ) -> Result<()> {
        if keys_per_segment == 0 {
            return Ok(());
        }
        let kernels = &self.kernels;
        let (count_kernel, scatter_kernel) = Key::kernels(kernels);
        let chunk_len =
            keys_per_segment.div_ceil((TARGET_CHUNKS / segment_count).max(1)).next_multiple_of(MIN_CHUNK_KEYS);
        let chunk_count = keys_per_segment.div_ceil(chunk_len);
        let grid = (chunk_count.div_ceil(WARPS_IN_BLOCK), segment_count);
        let (mut source, mut destination) = (address, self.spare_keys.at(0));
        for shift in bits.step_by(8) {
            let pass = SortPass {
                counts: self.counts.at(0),
                key_count: keys_per_segment as u32,
                chunk_len: chunk_len as u32,
                chunk_count: chunk_count as u32,
                shift,
            };
            count_kernel.launch(grid, (pass, source))?;
            kernels.sort_scan.launch((DIGITS, segment_count), (pass,))?;
            scatter_kernel.launch(grid, (pass, source, destination))?;
            (source, destination) = (destination, source);
        }
        Ok(())
    }
}
