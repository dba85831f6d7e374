//! BPR's waves.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::sizes::BprSizes;
use super::{Modules, PAIRS, WARPS, size};
use crate::backend::cuda::Gpu;
use crate::backend::cuda::driver::{Buffer, Kernel};
use crate::backend::cuda::transfer::Transfers;
use crate::config::Negatives;
use crate::error::Result;
use crate::factors::Lengths;
use crate::factors::bpr::{Bpr, Visit};
use crate::factors::device::Shape;
use crate::random::Stream;

/// As in `kernels/factors/bpr.cu`.
const LOSS_UNITS: f64 = 65_536.0;

/// Laid out, and explained, in `kernels/factors/bpr.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arguments {
    starts: u64,
    indices: u64,
    users: u64,
    items: u64,
    owed: u64,
    tallies: u64,
    scales: u64,
    totals: u64,
    clock: u64,
    popular_pairs: u64,
    learning_rate: f32,
    l2: f32,
    item_count: u32,
    width: u32,
    constant: u32,
    unused: u32,
}

const _: () = assert!(size_of::<Arguments>() == 104);

pub struct CudaBpr {
    arguments: Arguments,
    /// Wave after wave, each longest first so that none starts late and holds the wave up.
    visits: Buffer<Visit>,
    wave_starts: Vec<usize>,
    totals: Buffer<u64>,
    visit_users: Kernel,
    move_items: Kernel,
    stop_clock: Kernel,
    _pointed_to: ([Buffer<u64>; 3], Buffer<u32>, Buffer<f32>),
}

impl CudaBpr {
    pub fn new(
        gpu: &Gpu,
        modules: &Modules,
        transfers: &mut Transfers,
        shape: Shape,
        bpr: &Bpr,
        factors: &[Buffer<f32>; 2],
        clock: u64,
    ) -> Result<Self> {
        let (width, items) = (shape.width(), shape.rows[1]);
        let sizes = BprSizes::new(&Lengths::of(&bpr.pairs), items, width);
        let mut waves = bpr.waves.clone();
        waves.par_iter_mut().for_each(|visits| visits.sort_by_key(|visit| Reverse(visit.triples)));
        let mut wave_starts = vec![0];
        waves.iter().for_each(|visits| wave_starts.push(wave_starts[wave_starts.len() - 1] + visits.len()));
        let visits = gpu.sized(sizes.visits)?;
        transfers.write(&visits, &Vec::from_iter(waves.iter().map(Vec::as_slice)))?;

        // Room for twice the expected touches and some, each pulling the same way by 8.
        let scales: Vec<_> = bpr.touches.iter().map(|touches| (1 << 28) as f32 / (2.0 * touches + 64.0)).collect();
        let starts = transfers.fill(sizes.starts, &bpr.pairs.starts)?;
        let indices = transfers.fill(sizes.indices, &bpr.pairs.indices)?;
        let (owed, tallies) = (gpu.sized(sizes.owed)?, gpu.sized(sizes.tallies)?);
        let (scales, totals) = (transfers.fill(sizes.scales, &scales)?, gpu.sized(sizes.totals)?);
        let arguments = Arguments {
            starts: starts.at(0),
            indices: indices.at(0),
            users: factors[0].at(0),
            items: factors[1].at(0),
            owed: owed.at(0),
            tallies: tallies.at(0),
            scales: scales.at(0),
            totals: totals.at(0),
            clock,
            popular_pairs: if bpr.negatives == Negatives::Popular { indices.len() as u64 } else { 0 },
            learning_rate: bpr.learning_rate,
            l2: bpr.l2,
            item_count: items as u32,
            width: width as u32,
            constant: shape.factors as u32,
            unused: 0,
        };
        Ok(Self {
            arguments,
            visits,
            wave_starts,
            totals,
            visit_users: modules.bpr.kernel(&format!("visit_users_{}", PAIRS[size(width)]), 32 * WARPS as u32, 0)?,
            move_items: modules.bpr.kernel("move_items", 256, 0)?,
            stop_clock: modules.bpr.kernel("stop_clock", 32, 0)?,
            _pointed_to: ([starts, owed, tallies], indices, scales),
        })
    }

    pub fn visit_users(&self, wave: usize, stream: Stream) -> Result<()> {
        let (first, count) = (self.wave_starts[wave], self.wave_starts[wave + 1] - self.wave_starts[wave]);
        // Several times the blocks that fit at once, so that those with long visits hold up no others.
        let blocks = count.div_ceil(WARPS).min(8 * self.visit_users.resident_blocks);
        self.visit_users.launch((blocks, 1), &[&self.arguments, &self.visits.at(first), &(count as u32), &stream.key()])
    }

    pub fn move_items(&self) -> Result<()> {
        let blocks = self.arguments.item_count.div_ceil(self.move_items.threads / 32);
        self.move_items.launch((blocks as usize, 1), &[&self.arguments])
    }

    /// Waits for the epoch, and gives its total loss and its triples.
    pub fn take_totals(&self) -> Result<(f64, u64)> {
        self.stop_clock.launch((1, 1), &[&self.arguments.clock])?;
        let totals = self.totals.read(2)?;
        self.totals.fill(0..2, 0)?;
        Ok((totals[0] as f64 / LOSS_UNITS, totals[1]))
    }
}
