//! Sends raw batches to the device. Threads fill one pinned buffer while the other is in transit.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::Gpu;
use super::driver::{Buffer, Pinned};
use crate::backend::carve;
use crate::data::Values;
use crate::error::Result;
use crate::memory::Purpose;

const PINNED_BYTES: usize = 8 << 20;
const THREAD_BYTES: usize = 256 << 10;

/// A column within a parcel, as in `kernels/batch.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Column {
    values: u64,
    pub table: u64,
    pub table_len: u32,
    storage: u32,
}

/// Arrays to be laid end to end on the device.
#[derive(Default)]
pub struct Parcel<'a> {
    parts: Vec<&'a [u8]>,
    len: usize,
}

impl<'a> Parcel<'a> {
    /// Gives the array's offset.
    pub fn add<T: Pod>(&mut self, values: &'a [T]) -> u64 {
        let (offset, bytes) = (self.len, bytemuck::cast_slice(values));
        self.len = (offset + bytes.len()).next_multiple_of(32);
        self.parts.extend([bytes, &[0; 32][..self.len - offset - bytes.len()]]);
        offset as u64
    }

    pub fn add_column(&mut self, values: &'a Values) -> Column {
        let (storage, values) = match values {
            Values::F32(values) => (0, self.add(values)),
            Values::F64(values) => (1, self.add(values)),
            Values::I64(values) => (2, self.add(values)),
            Values::Text { codes, .. } => (3, self.add(codes)),
        };
        Column { values, table: 0, table_len: 0, storage }
    }
}

pub struct Uploader {
    gpu: Gpu,
    pinned: [Pinned; 2],
    /// `None` only while it is being replaced by a larger one.
    landing: Option<Buffer<u8>>,
}

impl Uploader {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let pinned = [Pinned::new(&gpu.stream, PINNED_BYTES)?, Pinned::new(&gpu.stream, PINNED_BYTES)?];
        Ok(Self { gpu: gpu.clone(), pinned, landing: None })
    }

    /// Gives the parcel's device address, which holds it until the next is sent.
    pub fn send(&mut self, parcel: &Parcel) -> Result<u64> {
        let landing = match self.landing.take().filter(|landing| landing.len() >= parcel.len) {
            Some(landing) => landing,
            // Batches differ a little in size, and a new buffer waits for the stream.
            None => self.gpu.zeroed(Purpose::Staging, parcel.len + parcel.len / 16)?,
        };
        let mut pieces = parcel.parts.iter().flat_map(|part| part.chunks(THREAD_BYTES)).peekable();
        let mut sent = 0;
        while sent < parcel.len {
            let (mut load, mut filled) = (Vec::new(), 0);
            while let Some(piece) = pieces.next_if(|piece| filled + piece.len() <= PINNED_BYTES) {
                filled += piece.len();
                load.push(piece);
            }
            self.pinned.swap(0, 1);
            let bytes = &mut self.pinned[0].wait()?[..filled];
            let targets = carve(bytes, load.iter().map(|piece| piece.len()));
            targets.into_par_iter().zip(load).for_each(|(target, piece)| target.copy_from_slice(piece));
            landing.write(sent, bytes)?;
            self.pinned[0].mark()?;
            sent += filled;
        }
        Ok(self.landing.insert(landing).at(0))
    }
}
