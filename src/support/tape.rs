//! Sequential binary serialisation. Values must be read back in the same order and chunks as they were written.

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::error::{Error, Result};

pub trait Recording {
    fn put(&mut self, bytes: &[u8]) -> Result<()>;
}

pub trait Playback {
    /// Fills `bytes` with exactly the bytes of one `put`, or fails with [`Error::Other`].
    fn get(&mut self, bytes: &mut [u8]) -> Result<()>;
}

pub fn put_list<T: Pod>(tape: &mut dyn Recording, values: &[T]) -> Result<()> {
    tape.put(&values.len().to_le_bytes())?;
    tape.put(bytemuck::cast_slice(values))
}

pub fn get_list<T: Pod>(tape: &mut dyn Playback) -> Result<Vec<T>> {
    let mut length = 0_usize.to_le_bytes();
    tape.get(&mut length)?;
    let values = bytemuck::try_zeroed_vec(usize::from_le_bytes(length));
    let mut values = values.map_err(|()| Error::other("the host has no room for a stored list"))?;
    tape.get(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
}

pub fn put_json(tape: &mut dyn Recording, value: &impl Serialize) -> Result<()> {
    put_list(tape, &serde_json::to_vec(value).map_err(|error| Error::other(error.to_string()))?)
}

pub fn get_json<T: DeserializeOwned>(tape: &mut dyn Playback) -> Result<T> {
    serde_json::from_slice(&get_list(tape)?).map_err(|error| Error::other(error.to_string()))
}
