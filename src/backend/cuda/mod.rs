//! The CUDA back end: a file per operation, each launching the kernels of its twin in `kernels/`.

mod binning;
mod driver;
mod gradients;
mod histogram;
mod kernels;
mod metrics;
mod partition;
mod report;
mod sort;
mod split;
mod state;
mod summary;
mod tables;
mod trainer;
mod update;
mod upload;

use std::rc::Rc;

use bytemuck::Pod;
pub use driver::{Card, survey};

use crate::error::Result;
use crate::memory::{Ledger, Purpose};
use crate::trees::binning::{Layout, Page};
use crate::trees::device::{Binner, Device, Habits, Summariser, SummaryShape};
use driver::{Buffer, Stream};
use kernels::Kernels;

pub struct Cuda {
    stream: Stream,
    kernels: Rc<Kernels>,
}

impl Cuda {
    pub fn open(card: &Card) -> Result<Self> {
        let stream = Stream::open(card)?;
        Ok(Self { kernels: Rc::new(Kernels::load(&stream)?), stream })
    }

    /// Less a margin for graphs, and for the driver's rounding of each allocation.
    pub fn free_bytes(&self) -> Result<u64> {
        Ok(self.stream.free_bytes()?.saturating_sub(128 << 20))
    }

    fn for_run(&self, ledger: &Ledger) -> Gpu {
        Gpu { stream: self.stream.clone(), kernels: self.kernels.clone(), ledger: ledger.clone() }
    }
}

impl Device for Cuda {
    fn habits(&self) -> Habits {
        // Each step of best-first growth is a round trip, which costs more than a few wrong guesses.
        Habits { rounds_in_flight: 4, lookahead: 0.5, page_rows: 1 << 30 }
    }

    fn summariser(&self, ledger: &Ledger, shape: SummaryShape) -> Result<Box<dyn Summariser>> {
        Ok(Box::new(summary::CudaSummariser::new(self.for_run(ledger), shape)?))
    }

    fn binner(&self, ledger: &Ledger, layout: &Layout, pages: &[Page]) -> Result<Box<dyn Binner>> {
        Ok(Box::new(binning::CudaBinner::new(self.for_run(ledger), layout, pages)?))
    }
}

/// The device as one run sees it: with that run's ledger.
#[derive(Clone)]
struct Gpu {
    stream: Stream,
    kernels: Rc<Kernels>,
    ledger: Ledger,
}

impl Gpu {
    fn zeroed<T: Pod>(&self, purpose: Purpose, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(&self.stream, &self.ledger, purpose, len)
    }

    fn holding<T: Pod>(&self, purpose: Purpose, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.zeroed(purpose, values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// Makes `buffer` at least `len` long, keeping what it holds.
    fn grow<T: Pod>(&self, buffer: &mut Buffer<T>, purpose: Purpose, len: usize) -> Result<()> {
        if len > buffer.len() {
            let larger = self.zeroed(purpose, len.max(2 * buffer.len()))?;
            larger.copy_from(buffer)?;
            *buffer = larger;
        }
        Ok(())
    }
}
