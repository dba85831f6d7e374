//! Launches the kernels that solve implicit ALS's short and medium rows with tensor cores. A row is a user or an item,
//! and its length is its number of user-item pairs. `kernels/factors/als_tensor.cu` describes the method.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::sizes::ArrangedGramSizes;
use super::solver::{DeviceSlice, HalfStep};
use crate::data::SparseRows;
use crate::engine::backend::cuda::Gpu;
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::kernels::TensorAlsKernels;
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::als::LossCoefficients;
use crate::support::error::Result;

/// The number of short rows that one block solves together: the height of a tensor core's tile.
pub const BATCH_ROWS: usize = 16;

/// The vector lengths that the kernels are compiled for. A narrower vector is padded with zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TensorCoreWidth {
    Narrow = 64,
    Middle = 128,
    Wide = 256,
}

impl TensorCoreWidth {
    /// Returns `None` if the run does not use tensor cores.
    pub fn choose(model_kind: StoredModelKind, width: usize, allows_tensor_cores: bool) -> Option<Self> {
        if model_kind != StoredModelKind::ImplicitAls || !allows_tensor_cores {
            return None;
        }
        [Self::Narrow, Self::Middle, Self::Wide].into_iter().find(|&padded| width <= padded as usize)
    }
}

/// A row whose normal equations are formed on tensor cores, by one block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MediumRow {
    /// The position of its first nonzero (user-item pair), and its number of nonzeros.
    begin: u64,
    length: u32,
    row: u32,
    /// The largest magnitude among the weights that its pairs have in the normal equations, and at least 1.
    max_weight: f32,
    padding: u32,
}

impl MediumRow {
    pub fn from_row_indices(pairs: &SparseRows, rows: &[u32], loss_coefficients: LossCoefficients) -> Vec<Self> {
        let medium_row = |&row: &u32| {
            let range = pairs.entry_range(row as usize);
            let weights = pairs.values[range.clone()].iter().map(|&value| {
                let [weight, ..] = loss_coefficients.for_value(value);
                weight
            });
            let max_weight = weights.fold(1.0, f32::max);
            Self { begin: range.start as u64, length: range.len() as u32, row, max_weight, padding: 0 }
        };
        rows.par_iter().map(medium_row).collect()
    }
}

/// The Gram matrix, copied into the fragment layouts that tensor cores use.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ArrangedGram {
    /// For short rows: the Gram matrix in half precision, laid out as the right operand of a product. Each entry is
    /// stored as an fp16 value and an fp16 rounding error.
    halves: Ptr<[u32; 4]>,
    /// For medium rows: the Gram matrix in the tiles of `kernels/factors/symmetric_matrix.cuh`. A row's normal
    /// equations start from this matrix.
    tiles: Ptr<[f32; 4]>,
    /// The Gram matrix's largest entry.
    max_entry: Ptr<f32>,
}

pub struct TensorCoreSolver {
    width: TensorCoreWidth,
    /// This and the next two buffers hold the arrays of [`ArrangedGram`].
    halves: Buffer<[u32; 4]>,
    tiles: Buffer<[f32; 4]>,
    max_entry: Buffer<f32>,
    kernels: TensorAlsKernels,
}

impl TensorCoreSolver {
    pub fn new(gpu: &Gpu, width: TensorCoreWidth) -> Result<Self> {
        let sizes = ArrangedGramSizes::new(width);
        Ok(Self {
            width,
            halves: gpu.allocate_sized(sizes.halves)?,
            tiles: gpu.allocate_sized(sizes.tiles)?,
            max_entry: gpu.allocate_sized(sizes.max_entry)?,
            kernels: gpu.modules.kernels()?,
        })
    }

    /// Solves the short and the medium rows, and writes their losses in that order.
    pub fn solve(
        &self,
        half_step: HalfStep,
        short_rows: DeviceSlice<u32>,
        medium_rows: DeviceSlice<MediumRow>,
    ) -> Result<()> {
        let kernels = &self.kernels;
        let (solve_short, solve_medium) = match self.width {
            TensorCoreWidth::Narrow => (&kernels.solve_short_batch_64, &kernels.solve_medium_64),
            TensorCoreWidth::Middle => (&kernels.solve_short_batch_128, &kernels.solve_medium_128),
            TensorCoreWidth::Wide => (&kernels.solve_short_batch_256, &kernels.solve_medium_256),
        };
        let gram = ArrangedGram { halves: self.halves.at(0), tiles: self.tiles.at(0), max_entry: self.max_entry.at(0) };
        // One thread writes each element of `halves`.
        let arranging_blocks = self.halves.len() / kernels.arrange_gram.threads_per_block as usize;
        kernels.arrange_gram.launch((arranging_blocks, 1), (half_step, gram, self.width as u32))?;
        solve_short.launch(
            (short_rows.len.div_ceil(BATCH_ROWS), 1),
            (half_step, gram, short_rows.address, short_rows.len as u32),
        )?;
        solve_medium
            .launch((medium_rows.len, 1), (half_step.with_losses_offset_by(short_rows.len), gram, medium_rows.address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Feedback, ModelKind};

    const ALLOWS_TENSOR_CORES: bool = true;

    #[test]
    fn only_implicit_als_up_to_256_factors_uses_tensor_cores() {
        assert_eq!(
            TensorCoreWidth::choose(StoredModelKind::ImplicitAls, /* width */ 64, ALLOWS_TENSOR_CORES),
            Some(TensorCoreWidth::Narrow)
        );
        assert_eq!(
            TensorCoreWidth::choose(StoredModelKind::ImplicitAls, /* width */ 132, ALLOWS_TENSOR_CORES),
            Some(TensorCoreWidth::Wide)
        );
        assert_eq!(TensorCoreWidth::choose(StoredModelKind::ImplicitAls, /* width */ 260, ALLOWS_TENSOR_CORES), None);
        assert_eq!(TensorCoreWidth::choose(StoredModelKind::ExplicitAls, /* width */ 64, ALLOWS_TENSOR_CORES), None);
    }

    #[test]
    fn a_config_from_version_0_1_0_does_not_use_tensor_cores() {
        let choose = |config: &Config| {
            TensorCoreWidth::choose(StoredModelKind::ImplicitAls, 64, config.als_params().allows_tensor_cores)
        };
        let mut config = Config::defaults(ModelKind::Als, Feedback::Implicit);
        assert_eq!(choose(&config), Some(TensorCoreWidth::Narrow));
        // Hothouse 0.1.0 wrote config format 1. Such a config keeps using the kernels that its model was trained with.
        config.migrated_from = Some(1);
        assert_eq!(choose(&config), None);
    }
}
