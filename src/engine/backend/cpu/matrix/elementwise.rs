//! Changes the values of a row-major dense matrix in place.

use rayon::prelude::*;

use crate::engine::matrix::device::Entry;

/// The number of values in one parallel task.
const VALUES_PER_TASK: usize = 1 << 16;

pub fn clear(values: &mut [f32]) {
    values.par_chunks_mut(VALUES_PER_TASK).for_each(|values| values.fill(0.0));
}

pub fn set_entries(values: &mut [f32], columns: usize, entries: &[Entry]) {
    for entry in entries {
        values[entry.row as usize * columns + entry.column as usize] = entry.value;
    }
}

/// `values = scale × values + addends`.
pub fn scale_and_add(values: &mut [f32], scale: f32, addends: &[f32]) {
    values.par_chunks_mut(VALUES_PER_TASK).zip(addends.par_chunks(VALUES_PER_TASK)).for_each(|(values, addends)| {
        for (value, addend) in values.iter_mut().zip(addends) {
            *value = scale * *value + addend;
        }
    });
}
