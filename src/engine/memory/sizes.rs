//! The sizes of buffers that are not yet allocated. A back end states each buffer's [`Size`] once: the allocator
//! makes the buffer from it, and the memory plan adds it to a [`Footprint`].

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Add;

use super::{Ledger, Purpose, StreamingStats};
use crate::support::error::Result;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The length, element type and purpose of a buffer.
#[derive(Debug, Clone, Copy)]
pub struct Size<T> {
    pub purpose: Purpose,
    pub len: usize,
    _element: PhantomData<T>,
}

impl Purpose {
    /// The size of a buffer of `len` elements for this purpose.
    pub fn buffer_size<T>(self, len: usize) -> Size<T> {
        Size { purpose: self, len, _element: PhantomData }
    }
}

impl<T> Size<T> {
    pub fn bytes(&self) -> u64 {
        (self.len as u64).saturating_mul(size_of::<T>() as u64)
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::of(self.purpose, self.bytes())
    }
}

/// Declares a struct of [`Size`]s whose `footprint` adds up every one, so that none can be forgotten.
macro_rules! sizes {
    ($(#[$struct_attribute:meta])* pub struct $name:ident { $($(#[$field_attribute:meta])* $field:ident: $element:ty,)* }) => {
        $(#[$struct_attribute])*
        pub struct $name {
            $($(#[$field_attribute])* pub $field: $crate::engine::memory::Size<$element>,)*
        }

        impl $name {
            pub fn footprint(&self) -> $crate::engine::memory::Footprint {
                [$(self.$field.footprint()),*].into_iter().sum()
            }
        }
    };
}
pub(crate) use sizes;

/// The memory held at one moment, by purpose, and the trade-offs of speed for memory that keep it that small.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Footprint {
    pub bytes_by_purpose: BTreeMap<Purpose, u64>,
    pub tradeoffs: Vec<MemoryTradeoff>,
}

impl Footprint {
    pub fn of(purpose: Purpose, bytes: u64) -> Self {
        Self { bytes_by_purpose: BTreeMap::from_iter((bytes > 0).then_some((purpose, bytes))), tradeoffs: Vec::new() }
    }

    pub fn of_tradeoff(tradeoff: Option<MemoryTradeoff>) -> Self {
        Self { bytes_by_purpose: BTreeMap::new(), tradeoffs: Vec::from_iter(tradeoff) }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_by_purpose.values().fold(0, |sum, &bytes| sum.saturating_add(bytes))
    }

    pub fn streaming(&self) -> Option<StreamingStats> {
        self.tradeoffs.iter().find_map(|tradeoff| match *tradeoff {
            MemoryTradeoff::StreamsBins(streaming) | MemoryTradeoff::StreamsFactors(streaming) => Some(streaming),
            _ => None,
        })
    }

    /// Fails if the whole footprint does not fit in the memory that `ledger` has free now, with the same error that
    /// allocating it would give.
    pub fn check_fits_in(&self, ledger: &Ledger) -> Result<()> {
        let usage = ledger.usage();
        let check_and_add = |pending_bytes, (&purpose, &bytes)| {
            usage.check_fits(purpose, pending_bytes, bytes).map(|()| pending_bytes + bytes)
        };
        self.bytes_by_purpose.iter().try_fold(0, check_and_add).map(drop)
    }

    /// The peak of two stages that share no buffers. The result has the trade-offs of `self`, or those of `other` if
    /// `self` has none.
    pub fn max_with(self, other: Self) -> Self {
        let bytes_by_purpose =
            if self.bytes() >= other.bytes() { self.bytes_by_purpose } else { other.bytes_by_purpose };
        Self { bytes_by_purpose, tradeoffs: if self.tradeoffs.is_empty() { other.tradeoffs } else { self.tradeoffs } }
    }

    /// The peak of this footprint and an `earlier` one that is freed before this one is allocated. If the earlier one
    /// is larger, the difference is added under [`Purpose::Staging`]. The result has the trade-offs of both.
    pub fn peak_with_earlier(self, earlier: Self) -> Self {
        let excess = Self::of(Purpose::Staging, earlier.bytes().saturating_sub(self.bytes()));
        Self { bytes_by_purpose: excess.bytes_by_purpose, tradeoffs: earlier.tradeoffs } + self
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        for (purpose, bytes) in other.bytes_by_purpose {
            let total = self.bytes_by_purpose.entry(purpose).or_default();
            *total = total.saturating_add(bytes);
        }
        other.tradeoffs.into_iter().for_each(|tradeoff| tradeoff.add_once_to(&mut self.tradeoffs));
        self
    }
}

impl std::iter::Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(footprints: I) -> Self {
        footprints.fold(Self::default(), Add::add)
    }
}

/// A way of using less memory at some cost in speed. The model stays the same, except for rounding where noted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryTradeoff {
    /// The data is summarised a few columns at a time, and so is read more often.
    MoreSummaryPasses,
    /// Batches go to the GPU in smaller pieces.
    SmallerUploads,
    /// There is no column-major copy of the rows' bin indices.
    NoColumnMajorCopy,
    /// The pool of node histograms has fewer slots (one per histogram) than it could use.
    SmallerHistogramPool { slots: u32, preferred_slots: u32 },
    /// The node table has room for only this many nodes per tree. Unlike the other trade-offs, this one ends the run if
    /// a tree does need more.
    SmallerNodeTable { nodes: usize },
    /// A recommender scores fewer users at a time.
    SmallerScoringBatches,
    /// The best round's factors are kept in host memory.
    BestFactorsOnHost,
    /// Item-item similarities are computed for fewer items at a time.
    SmallerSimilarityBlocks,
    /// The rows' bin indices stay in host memory, and are copied to the GPU one page (block of rows) at a time.
    StreamsBins(StreamingStats),
    /// The factors and the user-item pairs stay in host memory, and are copied to the GPU one page at a time. Sums are
    /// then taken in another order, so the factors differ in their last digits.
    StreamsFactors(StreamingStats),
}

impl MemoryTradeoff {
    pub(super) fn add_once_to(self, tradeoffs: &mut Vec<Self>) {
        if !tradeoffs.contains(&self) {
            tradeoffs.push(self);
        }
    }

    /// One warning that lists all of a run's trade-offs.
    pub fn warning(tradeoffs: &[Self]) -> Option<Warning> {
        let clauses: Vec<_> = tradeoffs.iter().map(Self::to_string).collect();
        (!tradeoffs.is_empty()).then(|| {
            Warning::new(
                WarningKind::Performance,
                format!("to fit in memory, the run is slower but trains the same model: {}", clauses.join("; ")),
            )
        })
    }
}

impl fmt::Display for MemoryTradeoff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::MoreSummaryPasses => formatter.write_str("the data is summarised a few columns at a time"),
            Self::SmallerUploads => formatter.write_str("batches go to the GPU in smaller pieces"),
            Self::NoColumnMajorCopy => formatter.write_str("there is no second copy of the bins"),
            Self::SmallerHistogramPool { slots, preferred_slots } => {
                let [slots, preferred_slots] = [slots, preferred_slots].map(|count| units::count(count.into()));
                write!(formatter, "the histogram pool has {slots} slots, not {preferred_slots}")
            }
            Self::SmallerNodeTable { nodes } => {
                write!(formatter, "a tree that needs over {} nodes will end the run", units::count(nodes as u64))
            }
            Self::SmallerScoringBatches => formatter.write_str("users are scored in smaller batches"),
            Self::SmallerSimilarityBlocks => formatter.write_str("items are compared in smaller blocks"),
            Self::StreamsBins(streaming) => write!(formatter, "of the bins, {streaming}"),
            Self::StreamsFactors(streaming) => {
                write!(formatter, "of the factors and pairs, {streaming}, which changes only their rounding")
            }
            Self::BestFactorsOnHost => formatter.write_str("the best round's factors are kept on the host"),
        }
    }
}
