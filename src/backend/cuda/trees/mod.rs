//! Boosting's operations on a GPU.

mod binning;
mod gradients;
mod histogram;
mod metrics;
mod partition;
mod ranking;
mod refit;
mod report;
mod split;
mod state;
mod summary;
mod tables;
mod trainer;
mod truth;
mod update;

use super::{Cuda, Gpu, driver, kernels, sort, transfer};
use crate::error::Result;
use crate::memory::Ledger;
use crate::trees::binning::{Layout, Page};
use crate::trees::device::{Binner, Device, Habits, Summariser, SummaryShape};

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
