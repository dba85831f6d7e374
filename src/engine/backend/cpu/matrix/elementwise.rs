//! Changes the values of a row-major dense matrix in place.

use rayon::prelude::*;

use crate::engine::matrix::device::Entry;

/// The values in one parallel task.
const TASK_VALUES: usize = 1 << 16;

pub fn clear(values: &mut [f32]) {
    values.par_chunks_mut(TASK_VALUES).for_each(|values| values.fill(0.0));
}

pub fn set_entries(values: &mut [f32], columns: usize, entries: &[Entry]) {
    for entry in entries {
        values[entry.row as usize * columns + entry.column as usize] = entry.value;
    }
}

pub fn scale_and_add(values: &mut [f32], scale: f32, addends: &[f32]) {
    values.par_chunks_mut(TASK_VALUES).zip(addends.par_chunks(TASK_VALUES)).for_each(|(values, addends)| {
        for (value, addend) in values.iter_mut().zip(addends) {
            *value = scale * *value + addend;
        }
    });
}
