//! Starts loading the kernels that a run will need, so that they load while the data is being read.

use super::Cuda;
use super::kernels::{
    AlsKernels, BinningKernels, BprKernels, DenseKernels, MixedKernels, SortKernels, SparseKernels, StartKernels,
    SummaryKernels, TensorAlsKernels, TopKernels, TransposeKernels, TreeKernels,
};
use crate::config::ModelKind;
use crate::support::error::Result;

impl Cuda {
    /// This only saves time: a kernel that is left out here is loaded when it is first needed.
    pub fn preload(&self, kind: ModelKind) -> Result<()> {
        let modules = &self.modules;
        match kind {
            // `SummaryKernels` collect the column statistics from which the bins are chosen.
            ModelKind::Trees => {
                modules.preload::<SummaryKernels>()?;
                modules.preload::<SortKernels>()?;
                modules.preload::<BinningKernels>()?;
                modules.preload::<TreeKernels>()
            }
            // `StartKernels` write the initial factors, and `TopKernels` find each user's top k items.
            ModelKind::Als => {
                modules.preload::<AlsKernels>()?;
                modules.preload::<TensorAlsKernels>()?;
                modules.preload::<DenseKernels>()?;
                modules.preload::<StartKernels>()?;
                modules.preload::<TopKernels>()
            }
            ModelKind::Bpr => {
                modules.preload::<BprKernels>()?;
                modules.preload::<StartKernels>()?;
                modules.preload::<TopKernels>()
            }
            ModelKind::Popular | ModelKind::Recent | ModelKind::BuyAgain => Ok(()),
            // The other kinds are built from matrix products. A mixed product is a sparse matrix times a dense one.
            _ => {
                modules.preload::<DenseKernels>()?;
                modules.preload::<MixedKernels>()?;
                modules.preload::<SparseKernels>()?;
                modules.preload::<TransposeKernels>()
            }
        }
    }
}
