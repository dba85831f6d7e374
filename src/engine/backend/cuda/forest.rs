//! Predicts on the GPU with a trained forest. Rows arrive encoded: each feature value is a 16-bit code, which is the
//! index of its category, or of its interval between split thresholds. Code 0 is a missing value.

use bytemuck::{Pod, Zeroable};

use super::driver::{Buffer, ConstPtr};
use super::kernels::ForestKernels;
use super::transfer::{PackedArrays, Transfers};
use super::{Cuda, Gpu};
use crate::engine::memory::{Ledger, Purpose};
use crate::engine::trees::forest::{EncodedRows, Forest, MarginPredictor};
use crate::support::error::Result;

/// A `Forest` in device memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ForestView {
    /// Each is a `FlatNode`, which a kernel loads whole: its column, its left child, where its split condition starts
    /// in `conditions`, and the number of codes listed there.
    nodes: ConstPtr<[u32; 4]>,
    /// What each node adds to the margin if it is a leaf.
    values: ConstPtr<f32>,
    conditions: ConstPtr<u32>,
    /// The index in `nodes` of each tree's root.
    roots: ConstPtr<u32>,
    /// Each output's base score.
    base_scores: ConstPtr<f64>,
    tree_count: u32,
    output_count: u32,
}

pub struct GpuForest {
    gpu: Gpu,
    kernels: ForestKernels,
    view: ForestView,
    /// Kept only for its device buffer, which holds the arrays that `view` points to.
    _arrays: Transfers,
    transfers: Transfers,
    margins: Buffer<f64>,
}

impl Cuda {
    pub fn margin_predictor(&self, ledger: &Ledger, forest: &Forest) -> Result<GpuForest> {
        let gpu = self.for_run(ledger);
        // The arrays are uploaded in one transfer, and each one's offset then becomes a device pointer.
        let mut packed = PackedArrays::default();
        let nodes = packed.add::<[u32; 4]>(bytemuck::cast_slice(&forest.nodes));
        let (values, conditions) = (packed.add(&forest.node_values), packed.add(&forest.conditions));
        let (roots, base) = (packed.add(&forest.roots), packed.add(&forest.base_score));
        let mut arrays = Transfers::new(&gpu)?;
        let device_start = arrays.upload_temporary(&packed)?;
        Ok(GpuForest {
            kernels: gpu.modules.kernels()?,
            view: ForestView {
                nodes: nodes.at_base(device_start),
                values: values.at_base(device_start),
                conditions: conditions.at_base(device_start),
                roots: roots.at_base(device_start),
                base_scores: base.at_base(device_start),
                tree_count: forest.tree_count() as u32,
                output_count: forest.output_count() as u32,
            },
            _arrays: arrays,
            transfers: Transfers::new(&gpu)?,
            margins: gpu.zeroed(Purpose::LabelsAndMargins, 0)?,
            gpu,
        })
    }
}

impl MarginPredictor for GpuForest {
    fn predict_margins(&mut self, encoded_rows: &EncodedRows) -> Result<Vec<f64>> {
        let (rows, outputs) = (encoded_rows.rows(), self.view.output_count as usize);
        self.gpu.grow(&mut self.margins, Purpose::LabelsAndMargins, rows * outputs)?;
        let mut packed = PackedArrays::default();
        let relative_codes = packed.add(&encoded_rows.codes);
        let codes = relative_codes.at_base(self.transfers.upload_temporary(&packed)?);
        let grid = (rows.div_ceil(self.kernels.predict_margins.threads_per_block as usize), outputs);
        let (row_count, codes_per_row) = (rows as u32, encoded_rows.codes_per_row as u32);
        self.kernels.predict_margins.launch(grid, (self.view, codes, row_count, codes_per_row, self.margins.at(0)))?;
        self.margins.read(rows * outputs)
    }
}
