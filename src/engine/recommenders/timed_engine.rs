//! Wraps the matrix engine to record the time and bytes of each step of an algorithm.

use std::time::Instant;

use super::device::FactorizationDevice;
use crate::engine::matrix::{Engine, Matrix, Operand};
use crate::engine::memory::{Footprint, Ledger, Purpose};
use crate::engine::progress::ProductTime;
use crate::support::error::Result;

pub struct TimedEngine {
    pub engine: Engine,
    /// The totals for each named step.
    pub times: Vec<ProductTime>,
}

impl TimedEngine {
    pub fn new(device: &dyn FactorizationDevice, ledger: &Ledger) -> Result<Self> {
        Ok(Self { engine: Engine::new(device, ledger, Engine::WORK_SPACE_BYTES)?, times: Vec::new() })
    }

    /// The memory that the engine's workspace for matrix products takes.
    pub fn footprint() -> Footprint {
        Footprint::of(Purpose::Products, Engine::WORK_SPACE_BYTES)
    }

    /// Multiplies into `result`, a dense matrix of the product's shape, so that nothing is allocated. The time is
    /// recorded under `name`.
    pub fn multiply<'a>(
        &mut self,
        name: &str,
        result: &mut Matrix,
        left: impl Into<Operand<'a>>,
        right: impl Into<Operand<'a>>,
    ) -> Result<()> {
        let (left, right, started) = (left.into(), right.into(), Instant::now());
        self.engine.multiply_into(result, left, right)?;
        let operand_kinds = if left.is_sparse() { "sparse × dense" } else { "dense × dense" };
        // In a product such as AᵀA, the matrix is counted only once.
        let right_bytes = if std::ptr::eq(left.matrix, right.matrix) { 0 } else { right.matrix.bytes() };
        self.record_step(name, operand_kinds, started, left.matrix.bytes() + right_bytes + result.bytes());
        Ok(())
    }

    /// Adds one call to the totals of the step `name`, which need not be a matrix product. `operand_kinds` is text such
    /// as `sparse × dense`. `bytes` is the size of the call's operands and result, and the largest of any call is kept.
    pub fn record_step(&mut self, name: &str, operand_kinds: &str, started: Instant, bytes: u64) {
        let seconds = started.elapsed().as_secs_f64();
        match self.times.iter_mut().find(|time| time.name == name) {
            Some(time) => {
                time.calls += 1;
                time.seconds += seconds;
                time.bytes = time.bytes.max(bytes);
            }
            None => self.times.push(ProductTime {
                name: name.into(),
                operand_kinds: operand_kinds.into(),
                calls: 1,
                seconds,
                bytes,
            }),
        }
    }
}
