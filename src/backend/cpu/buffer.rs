//! Host memory that is booked in the ledger for as long as it lives.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::memory::{Ledger, Purpose, Reservation, Size};
use crate::units;

pub struct Buffer<T> {
    values: Vec<T>,
    _reservation: Reservation,
}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(ledger: &Ledger, purpose: Purpose, len: usize) -> Result<Self> {
        let bytes = (len * size_of::<T>()) as u64;
        let reservation = ledger.reserve(purpose, bytes)?;
        let values = bytemuck::try_zeroed_vec(len).map_err(|()| {
            let (size, purpose) = (units::bytes(bytes), purpose.name());
            Error::device(format!(
                "the host refused {size} for {purpose}. Free some memory, or train on fewer rows or columns"
            ))
        })?;
        Ok(Self { values, _reservation: reservation })
    }

    pub fn sized(ledger: &Ledger, size: Size<T>) -> Result<Self> {
        Self::zeroed(ledger, size.purpose, size.len)
    }

    pub fn into_vec(self) -> Vec<T> {
        self.values
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}
