//! Computes SHAP values on the GPU. Each row is explained for one output of the model, such as one class's margin. A
//! thread block explains one tile at a time: a set of rows, one per thread, that are all for the same output.
//!
//! SHAP values are computed as integrals, by Gauss-Legendre quadrature. A pass is one traversal of one tree, for a
//! batch of `POINTS` quadrature points. During a pass, a row has a stack with one frame for each split between the root
//! and the current node.

use bytemuck::{Pod, Zeroable};

use super::driver::{Buffer, ConstPtr, Ptr};
use super::kernels::{ShapKernels, THREADS};
use super::transfer::{PackedArrays, Transfers};
use super::{Cuda, Gpu};
use crate::engine::memory::{Ledger, Purpose};
use crate::engine::trees::explain::shap::quadrature::POINTS;
use crate::engine::trees::explain::shap::traversal::{ShapPass, ShapSplit, ShapVisit};
use crate::engine::trees::explain::{Explainer, ShapDevice};
use crate::engine::trees::forest::EncodedRows;
use crate::support::error::Result;

/// The row index that fills the unused positions in each output's last tile.
pub const NO_ROW: u32 = u32::MAX;
/// The number of `f64`s in a stack frame: a product and a sum for each quadrature point, and the SHAP contribution so
/// far.
pub const FRAME_WORDS: usize = 2 * POINTS + 1;
/// With very deep trees or very many columns, fewer blocks run, so that their working memory stays within this.
const MAX_WORKING_BYTES: u64 = 512 << 20;
const TILE_ROWS: usize = THREADS as usize;

/// An `Explainer` in device memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShapView {
    /// The forest's nodes and their split conditions, as in `ForestView`.
    nodes: ConstPtr<[u32; 4]>,
    conditions: ConstPtr<u32>,
    splits: ConstPtr<ShapSplit>,
    /// The steps of the trees' traversals. Each step enters a split, leaves it, or does both.
    visits: ConstPtr<ShapVisit>,
    passes: ConstPtr<ShapPass>,
    /// Where each output's passes start in `passes`, and then where the last ends.
    pass_starts: ConstPtr<u32>,
    /// Each output's expected margin.
    base_values: ConstPtr<f64>,
    /// The number of features that the trees split on.
    column_count: u32,
    max_depth: u32,
}

/// The rows of one launch, and its working memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShapBatch {
    /// The rows' encoded feature values, in row-major order.
    codes: ConstPtr<u16>,
    /// The result, in row-major order: each row's contributions, followed by the base value.
    contributions: Ptr<f64>,
    /// For each tile, a row index or `NO_ROW` for each thread.
    tile_rows: ConstPtr<u32>,
    /// The output that each tile explains.
    tile_outputs: ConstPtr<u32>,
    /// Each block's working copy of its tile's codes and contributions, indexed by block, then column, then thread.
    block_codes: Ptr<u16>,
    block_contributions: Ptr<f64>,
    /// The stack of frames, indexed by block, then depth, then thread.
    block_frames: Ptr<f64>,
    /// The branch that the row took at each depth. It is indexed as `block_frames` is.
    block_routes: Ptr<u8>,
    tile_count: u32,
    padding: u32,
}

pub struct GpuExplainer {
    gpu: Gpu,
    kernels: ShapKernels,
    view: ShapView,
    /// Holds the arrays that `view` points to.
    _arrays: Buffer<u8>,
    transfers: Transfers,
    /// The maximum number of blocks that the working memory has room for.
    max_blocks: usize,
    /// This and the next three buffers are the blocks' working memory, which [`ShapBatch`] describes.
    block_codes: Buffer<u16>,
    block_contributions: Buffer<f64>,
    block_frames: Buffer<f64>,
    block_routes: Buffer<u8>,
    contributions: Buffer<f64>,
}

impl Cuda {
    pub fn explainer(
        &self,
        ledger: &Ledger,
        Explainer { forest, traversal, base_values }: &Explainer,
    ) -> Result<GpuExplainer> {
        let gpu = self.for_run(ledger);
        let kernels: ShapKernels = gpu.modules.kernels()?;
        let mut packed = PackedArrays::default();
        let (nodes, conditions) =
            (packed.add::<[u32; 4]>(bytemuck::cast_slice(&forest.nodes)), packed.add(&forest.conditions));
        let (splits, visits) = (packed.add(&traversal.splits), packed.add(&traversal.visits));
        let (passes, pass_starts) = (packed.add(&traversal.passes), packed.add(&traversal.pass_starts));
        let base_values = packed.add(base_values);
        let mut transfers = Transfers::new(&gpu)?;
        let arrays = transfers.upload_packed(&packed)?;
        let device_address = arrays.at(0);

        let (columns, max_depth) = (forest.encodings.len(), traversal.max_depth);
        // One thread has a code and a contribution for each column. At each depth it has a frame, and one byte for the
        // branch that its row took there.
        let bytes_per_thread =
            columns * (size_of::<u16>() + size_of::<f64>()) + max_depth * (FRAME_WORDS * size_of::<f64>() + 1);
        let working_bytes = MAX_WORKING_BYTES.min(ledger.free_bytes() / 2) as usize;
        let max_blocks =
            (working_bytes / (TILE_ROWS * bytes_per_thread).max(1)).clamp(1, kernels.explain_rows.resident_blocks);
        let threads = max_blocks * TILE_ROWS;
        Ok(GpuExplainer {
            kernels,
            view: ShapView {
                nodes: nodes.at_base(device_address),
                conditions: conditions.at_base(device_address),
                splits: splits.at_base(device_address),
                visits: visits.at_base(device_address),
                passes: passes.at_base(device_address),
                pass_starts: pass_starts.at_base(device_address),
                base_values: base_values.at_base(device_address),
                column_count: columns as u32,
                max_depth: max_depth as u32,
            },
            _arrays: arrays,
            transfers,
            max_blocks,
            block_codes: gpu.zeroed(Purpose::Buffers, threads * columns)?,
            block_contributions: gpu.zeroed(Purpose::Buffers, threads * columns)?,
            block_frames: gpu.zeroed(Purpose::Buffers, threads * max_depth * FRAME_WORDS)?,
            block_routes: gpu.zeroed(Purpose::Buffers, threads * max_depth)?,
            contributions: gpu.zeroed(Purpose::LabelsAndMargins, 0)?,
            gpu,
        })
    }
}

impl ShapDevice for GpuExplainer {
    fn contributions(&mut self, encoded_rows: &EncodedRows, outputs: &[usize]) -> Result<Vec<f64>> {
        // Each row has a contribution for each column, and then the base value.
        let value_count = outputs.len() * (self.view.column_count as usize + 1);
        self.gpu.grow(&mut self.contributions, Purpose::LabelsAndMargins, value_count)?;
        let (rows_by_tile, output_by_tile) = group_into_tiles(outputs);
        let mut packed = PackedArrays::default();
        let (codes, tile_rows, tile_outputs) =
            (packed.add(&encoded_rows.codes), packed.add(&rows_by_tile), packed.add(&output_by_tile));
        let device_address = self.transfers.upload_temporary(&packed)?;
        let batch = ShapBatch {
            codes: codes.at_base(device_address),
            contributions: self.contributions.at(0),
            tile_rows: tile_rows.at_base(device_address),
            tile_outputs: tile_outputs.at_base(device_address),
            block_codes: self.block_codes.at(0),
            block_contributions: self.block_contributions.at(0),
            block_frames: self.block_frames.at(0),
            block_routes: self.block_routes.at(0),
            tile_count: output_by_tile.len() as u32,
            padding: 0,
        };
        self.kernels.explain_rows.launch((output_by_tile.len().min(self.max_blocks), 1), (self.view, batch))?;
        self.transfers.download_first(&self.contributions, value_count)
    }
}

/// Groups the rows into tiles that each explain one output. `outputs` has the output to explain for each row. Returns
/// the tiles' rows, and each tile's output.
fn group_into_tiles(outputs: &[usize]) -> (Vec<u32>, Vec<u32>) {
    let output_of = |row: &u32| outputs[*row as usize] as u32;
    let mut rows_by_output = Vec::from_iter(0..outputs.len() as u32);
    rows_by_output.sort_by_key(output_of);
    let (mut tile_rows, mut tile_outputs) = (Vec::new(), Vec::new());
    for rows in rows_by_output.chunk_by(|one, other| output_of(one) == output_of(other)) {
        tile_rows.extend_from_slice(rows);
        tile_rows.resize(tile_rows.len().next_multiple_of(TILE_ROWS), NO_ROW);
        tile_outputs.resize(tile_rows.len() / TILE_ROWS, output_of(&rows[0]));
    }
    (tile_rows, tile_outputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_in_one_tile_of_its_own_output() {
        let outputs = Vec::from_iter((0..900).map(|row| [4, 0, 4][row % 3]));
        let (mut rows, tile_outputs) = group_into_tiles(&outputs);
        // Output 0 has 300 rows and output 4 has 600, in tiles of 256.
        assert_eq!(tile_outputs, [0, 0, 4, 4, 4]);
        for (rows, &output) in rows.chunks(TILE_ROWS).zip(&tile_outputs) {
            assert!(rows.iter().all(|&row| row == NO_ROW || outputs[row as usize] == output as usize));
        }
        rows.retain(|&row| row != NO_ROW);
        rows.sort_unstable();
        assert_eq!(rows, Vec::from_iter(0..900));
    }
}
