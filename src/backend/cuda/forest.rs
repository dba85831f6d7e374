//! Scores rows with a finished model.

use bytemuck::{Pod, Zeroable};

use super::driver::{Buffer, Kernel, Module};
use super::kernels::ptx;
use super::transfer::{Parcel, Transfers};
use super::{Cuda, Gpu};
use crate::error::Result;
use crate::memory::{Ledger, Purpose};
use crate::trees::forest::{Coded, Forest, Step, Walker};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Addresses {
    steps: u64,
    values: u64,
    tables: u64,
    roots: u64,
    base: u64,
    trees: u32,
    outputs: u32,
}

const _: () = assert!(size_of::<Addresses>() == 48 && size_of::<Step>() == 16);

pub struct GpuForest {
    gpu: Gpu,
    kernel: Kernel,
    addresses: Addresses,
    /// Holds the arrays that `addresses` points to.
    _arrays: Transfers,
    rows: Transfers,
    margins: Buffer<f64>,
}

impl Cuda {
    pub fn walker(&self, ledger: &Ledger, forest: &Forest) -> Result<GpuForest> {
        let gpu = self.for_run(ledger);
        let mut parcel = Parcel::default();
        let offsets = [
            parcel.add(&forest.steps),
            parcel.add(&forest.values),
            parcel.add(&forest.tables),
            parcel.add(&forest.roots),
            parcel.add(&forest.base),
        ];
        let mut arrays = Transfers::new(&gpu)?;
        let start = arrays.send(&parcel)?;
        let [steps, values, tables, roots, base] = offsets.map(|offset| start + offset);
        let (trees, outputs) = (forest.trees() as u32, forest.outputs() as u32);
        Ok(GpuForest {
            kernel: Module::load(&gpu.stream, ptx!(forest))?.kernel("walk_forest", 256, 0)?,
            addresses: Addresses { steps, values, tables, roots, base, trees, outputs },
            _arrays: arrays,
            rows: Transfers::new(&gpu)?,
            margins: gpu.zeroed(Purpose::Scores, 0)?,
            gpu,
        })
    }
}

impl Walker for GpuForest {
    fn walk(&mut self, coded: &Coded) -> Result<Vec<f64>> {
        let (rows, outputs) = (coded.rows(), self.addresses.outputs as usize);
        self.gpu.grow(&mut self.margins, Purpose::Scores, rows * outputs)?;
        let mut parcel = Parcel::default();
        parcel.add(&coded.codes);
        let codes = self.rows.send(&parcel)?;
        let grid = (rows.div_ceil(self.kernel.threads as usize), outputs);
        let (count, width) = (rows as u32, coded.width as u32);
        self.kernel.launch(grid, &[&self.addresses, &codes, &count, &width, &self.margins.at(0)])?;
        self.margins.read(rows * outputs)
    }
}
