//! The sizes of streamed ALS's buffers. They follow from the counts of rows and pairs alone, since the
//! plan does not know which rows lie together.

use super::pages::{ALIGNMENT, Run};
use crate::backend::cuda::factors::als::{LONGEST_PIECE, LONGEST_SHORT_ROW};
use crate::backend::cuda::factors::sizes::{GramSizes, LongSizes, LossSizes, TrainerSizes, scoring};
use crate::backend::cuda::factors::solver::LongRow;
use crate::factors::Form;
use crate::memory::{Concession, Footprint, Purpose, Size, Streaming, sizes, streaming};
use crate::progress::Side;

/// An index and a value, by each side.
const PAIR_BYTES: usize = 16;
/// Its start, its penalty, and its place in the order of solving.
const ROW_BYTES: usize = 16;
/// More than follows all of a page's arrays.
const PADDING: usize = 16 * ALIGNMENT;

/// How the side with more rows is cut into pages.
#[derive(Debug, Clone, Copy)]
pub struct Paging {
    pub large: Side,
    pub large_rows: usize,
    pub small_rows: usize,
    pub width: usize,
    pairs: usize,
    is_implicit: bool,
    /// A page ends with the row that brings its [`Paging::weight`] to this.
    pub page_bytes: usize,
}

sizes! {
    /// What the smaller side has beside its factors and the state of its conjugate gradients.
    pub struct SmallSizes {
        penalties: f32,
        rows: LongRow,
        /// The Gram matrix of the larger side, and that of one page.
        large_gram: f32,
        page_gram: f32,
    }
}

/// What is shared out of the room that is left.
pub struct Shares {
    pub scoring: (Size<u32>, Option<Concession>),
    pub buffers: usize,
    pub ring: Size<u8>,
    pub resident: Size<u8>,
}

impl Paging {
    pub fn new([users, items]: [usize; 2], pairs: usize, form: Form, width: usize) -> Self {
        let large = if users >= items { Side::Users } else { Side::Items };
        let (large_rows, small_rows, is_implicit) = (users.max(items), users.min(items), form == Form::ImplicitAls);
        let whole = Self { large, large_rows, small_rows, width, pairs, is_implicit, page_bytes: 0 };
        Self { page_bytes: streaming::page_bytes(whole.weight(large_rows, pairs) as u64) as usize, ..whole }
    }

    pub fn small(&self) -> Side {
        if self.large == Side::Users { Side::Items } else { Side::Users }
    }

    /// The bytes of these rows, but for the lists that depend on how their pairs fall.
    pub fn weight(&self, rows: usize, pairs: usize) -> usize {
        rows * (4 * self.width + ROW_BYTES) + PAIR_BYTES * pairs
    }

    /// The most that those lists take in so many pages. Long rows and their pieces come to under half a byte a pair.
    fn lists(&self, pages: usize, pairs: usize) -> usize {
        size_of::<Run>() * pairs.min(pages * self.small_rows) + pairs / 2 + pages * PADDING
    }

    pub fn most_rows(&self) -> usize {
        self.large_rows.min(self.page_bytes / self.weight(1, 0) + 1)
    }

    fn most_pairs(&self) -> usize {
        self.pairs.min(self.page_bytes / PAIR_BYTES + self.small_rows)
    }

    pub fn buffer_bytes(&self) -> usize {
        let last_row = self.weight(1, self.small_rows);
        (self.page_bytes + last_row + self.lists(1, self.most_pairs())).next_multiple_of(ALIGNMENT)
    }

    fn pages(&self) -> usize {
        self.weight(self.large_rows, self.pairs).div_ceil(self.page_bytes)
    }

    fn all_bytes(&self) -> usize {
        self.weight(self.large_rows, self.pairs) + self.lists(self.pages(), self.pairs)
    }

    /// The larger side has no factors on the device but those of its pages.
    pub fn trainer(&self) -> TrainerSizes {
        TrainerSizes::new(
            self.width,
            if self.large == Side::Users { [0, self.small_rows] } else { [self.small_rows, 0] },
        )
    }

    pub fn small_sizes(&self) -> SmallSizes {
        let gram = Purpose::Solver.of(usize::from(self.is_implicit) * self.width * self.width);
        let rows = self.small_rows;
        SmallSizes {
            penalties: Purpose::Solver.of(rows),
            rows: Purpose::Solver.of(rows),
            large_gram: gram,
            page_gram: gram,
        }
    }

    /// Every row of the smaller side is solved as a long one, whose one partial sum is over all the
    /// pages. After those come the pieces of one page.
    pub fn small_state(&self) -> LongSizes {
        LongSizes::new(self.small_rows, self.small_rows + 2 * self.most_pairs() / LONGEST_PIECE, self.width)
    }

    /// For the long rows of a page.
    pub fn page_state(&self) -> LongSizes {
        let may_be_long = self.small_rows > LONGEST_SHORT_ROW;
        let pairs = usize::from(may_be_long) * self.most_pairs();
        let long = self.most_rows().min(pairs / LONGEST_SHORT_ROW);
        LongSizes::new(long, long + pairs / LONGEST_PIECE, self.width)
    }

    /// For implicit feedback: the most rows whose Gram matrix is taken at once.
    pub fn gram_rows(&self) -> Option<usize> {
        self.is_implicit.then(|| self.small_rows.max(self.most_rows()))
    }

    pub fn losses(&self) -> LossSizes {
        LossSizes::new(self.large_rows + self.small_rows)
    }

    fn fixed(&self) -> Footprint {
        let gram = self.gram_rows().map(|rows| GramSizes::new(self.width, rows).footprint()).unwrap_or_default();
        let states = self.small_state().footprint() + self.page_state().footprint();
        self.trainer().footprint() + self.small_sizes().footprint() + states + self.losses().footprint() + gram
    }

    pub fn share(&self, free_bytes: u64) -> Shares {
        let buffer_bytes = self.buffer_bytes() as u64;
        let least_ring = streaming::buffers(buffer_bytes, 0).0 as u64 * buffer_bytes;
        let spare = free_bytes.saturating_sub(self.fixed().bytes() + least_ring);
        // Users come as vectors, and items a page at a time.
        let items = if self.large == Side::Items { self.most_rows() } else { self.small_rows };
        let scoring = scoring(items + self.width, spare / 4);
        let (buffers, left) = streaming::buffers(buffer_bytes, spare.saturating_sub(scoring.0.bytes()));
        let resident = Purpose::Factors.of(left.min(self.all_bytes() as u64) as usize);
        Shares { scoring, buffers, ring: Purpose::Buffers.of(buffers * self.buffer_bytes()), resident }
    }

    /// The passes over the pages in a round. Users are solved first, so their pass also serves the items' first.
    pub fn passes(&self, cg_steps: u32) -> usize {
        cg_steps as usize + if self.large == Side::Users { 1 } else { 2 }
    }

    pub fn footprint(&self, cg_steps: u32, keeps_best: bool, free_bytes: u64) -> Footprint {
        let Shares { scoring: (scoring, smaller), ring, resident, .. } = self.share(free_bytes);
        let (all, factors, pages) = (self.all_bytes(), 4 * self.width * self.large_rows, self.pages() as u64);
        let streamed = |bytes: usize| (bytes as u128 * (all - resident.len) as u128 / all as u128) as u64;
        // Only one pass needs the pairs by the larger side.
        let by_large = ROW_BYTES * self.large_rows + PAIR_BYTES / 2 * self.pairs;
        let streaming = Streaming {
            pages,
            resident_pages: pages * resident.bytes() / all as u64,
            page_bytes: all as u64 / pages,
            pinned_bytes: factors as u64 + streamed(all - factors),
            round_bytes: streamed(self.passes(cg_steps) * (all - by_large) + by_large),
            bytes_per_second: None,
        };
        let concessions =
            [Some(Concession::StreamsFactors(streaming)), smaller, keeps_best.then_some(Concession::BestOnHost)];
        let shared = scoring.footprint() + ring.footprint() + resident.footprint();
        self.fixed() + shared + concessions.into_iter().map(Footprint::conceding).sum()
    }
}
