//! Large transfers. Threads fill one pinned buffer while the other is in transit.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::Gpu;
use super::driver::{Buffer, Pinned, Ptr};
use crate::data::Values;
use crate::error::{Error, Result};
use crate::memory::{Purpose, Size};
use crate::slices::carve;
use crate::units;

const PINNED_BYTES: usize = 8 << 20;
const THREAD_BYTES: usize = 256 << 10;

/// How a column's raw values are stored.
#[derive(Clone, Copy)]
#[repr(u32)]
enum ValueType {
    F32,
    F64,
    I64,
    Text,
}

/// A column of raw values within an upload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct UploadedColumn {
    /// The offset of the values in the upload, in bytes.
    values: u64,
    /// When binning, the offset of the cuts or of the levels' bins. When summarising a category, the index of its first
    /// level among the level counts.
    pub table: u64,
    pub table_len: u32,
    /// A `ValueType`.
    value_type: u32,
}

/// Arrays to be laid end to end on the device.
#[derive(Default)]
pub struct Parcel<'a> {
    parts: Vec<&'a [u8]>,
    len: usize,
}

impl<'a> Parcel<'a> {
    /// Gives the array's position, which is relative to the address of the upload.
    pub fn add<T: Pod>(&mut self, values: &'a [T]) -> Ptr<T> {
        let (offset, bytes) = (self.len, bytemuck::cast_slice(values));
        self.len = (offset + bytes.len()).next_multiple_of(32);
        self.parts.extend([bytes, &[0; 32][..self.len - offset - bytes.len()]]);
        Ptr::relative(offset)
    }

    pub fn add_column(&mut self, values: &'a Values, rows: Range<usize>) -> UploadedColumn {
        let (value_type, values) = match values {
            Values::F32(values) => (ValueType::F32, self.add(&values[rows]).offset_bytes()),
            Values::F64(values) => (ValueType::F64, self.add(&values[rows]).offset_bytes()),
            Values::I64(values) => (ValueType::I64, self.add(&values[rows]).offset_bytes()),
            Values::Text { codes, .. } => (ValueType::Text, self.add(&codes[rows]).offset_bytes()),
        };
        UploadedColumn { values, table: 0, table_len: 0, value_type: value_type as u32 }
    }
}

pub struct Transfers {
    gpu: Gpu,
    pinned: [Pinned; 2],
    landing: Option<Buffer<u8>>,
}

impl Transfers {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let pinned = [Pinned::new(&gpu.stream, PINNED_BYTES)?, Pinned::new(&gpu.stream, PINNED_BYTES)?];
        Ok(Self { gpu: gpu.clone(), pinned, landing: None })
    }

    /// What is free, counting the room for parcels.
    pub fn room(&self) -> u64 {
        self.gpu.ledger.free_bytes() + self.landing.as_ref().map_or(0, |landing| landing.len() as u64)
    }

    /// Makes room for parcels of this size.
    pub fn expect(&mut self, size: Size<u8>) -> Result<()> {
        self.landing = Some(self.landing_for(size)?);
        Ok(())
    }

    /// One that is too small is freed before its successor is made.
    fn landing_for(&mut self, size: Size<u8>) -> Result<Buffer<u8>> {
        self.landing.take().filter(|landing| landing.len() >= size.len).map_or_else(|| self.gpu.sized(size), Ok)
    }

    /// Frees the room for parcels.
    pub fn clear(&mut self) {
        self.landing = None;
    }

    /// Gives the parcel's device address, which holds it until the next is sent.
    pub fn send(&mut self, parcel: &Parcel) -> Result<Ptr<u8>> {
        let landing = self.landing_for(Purpose::Staging.of(parcel.len))?;
        self.write(&landing, &parcel.parts)?;
        Ok(self.landing.insert(landing).at(0))
    }

    pub fn upload<T: Pod + Send + Sync>(&mut self, purpose: Purpose, values: &[T]) -> Result<Buffer<T>> {
        self.fill(purpose.of(values.len()), values)
    }

    /// A new buffer that starts with `values`.
    pub fn fill<T: Pod + Send + Sync>(&mut self, size: Size<T>, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.gpu.sized(size)?;
        self.write(&buffer, &[values])?;
        Ok(buffer)
    }

    /// Lays the parts end to end from the start of `buffer`.
    pub fn write<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, parts: &[&[T]]) -> Result<()> {
        self.write_at(buffer, 0, parts)
    }

    pub fn write_at<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, first: usize, parts: &[&[T]]) -> Result<()> {
        let mut pieces = parts.iter().flat_map(|part| part.chunks(THREAD_BYTES / size_of::<T>())).peekable();
        let mut sent = first;
        while pieces.peek().is_some() {
            let (mut load, mut filled) = (Vec::new(), 0);
            while let Some(piece) = pieces.next_if(|piece| (filled + piece.len()) * size_of::<T>() <= PINNED_BYTES) {
                filled += piece.len();
                load.push(piece);
            }
            self.pinned.swap(0, 1);
            let values = bytemuck::cast_slice_mut(&mut self.pinned[0].wait()?[..filled * size_of::<T>()]);
            let targets = carve(values, load.iter().map(|piece| piece.len()));
            targets.into_par_iter().zip(load).for_each(|(target, piece)| target.copy_from_slice(piece));
            buffer.write(sent, values)?;
            self.pinned[0].mark()?;
            sent += filled;
        }
        Ok(())
    }

    /// Many threads copy out of the pinned buffer, since the first touch of each page is the slow part.
    pub fn download(&mut self, buffer: &Buffer<f32>) -> Result<Vec<f32>> {
        let mut values = bytemuck::try_zeroed_vec(buffer.len()).map_err(|()| {
            Error::device(format!("the host has no room for {} of factors", units::bytes(4 * buffer.len() as u64)))
        })?;
        for (first, part) in (0..).step_by(PINNED_BYTES / 4).zip(values.chunks_mut(PINNED_BYTES / 4)) {
            let pinned = bytemuck::cast_slice_mut(&mut self.pinned[0].wait()?[..4 * part.len()]);
            buffer.read_into(first, pinned)?;
            let pieces = part.par_chunks_mut(THREAD_BYTES / 4).zip(pinned.par_chunks(THREAD_BYTES / 4));
            pieces.for_each(|(target, piece)| target.copy_from_slice(piece));
        }
        Ok(values)
    }
}
