//! Reads a column that groups rows, such as a query id. Groups are numbered by first appearance, so results do not
//! depend on how the ids are spelled.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::data::io::source::Column;
use crate::data::schema::convert::to_floats;
use crate::data::{Cell, DataStep, ProgressFn, Table, Values};
use crate::support::error::Result;

/// The group of a row whose cell is missing.
pub const NO_GROUP: u32 = Values::MISSING_CODE;

#[derive(Default)]
pub struct Groups {
    /// The group of each row of the file, or [`NO_GROUP`].
    pub group_by_row: Vec<u32>,
    /// Each group's value in the column, indexed by the group's number.
    pub values: Vec<Cell>,
}

impl Groups {
    pub fn read(table: &Table, column: &Column, on_progress: ProgressFn) -> Result<Self> {
        // Read as text if parsing numbers would merge distinct ids, such as 007 and 7.
        let read_spec =
            if column.parses_losslessly { column.read_spec.clone() } else { column.as_category().read_spec };
        let mut groups = Self::default();
        // Each distinct value gets a u64 key that is the same in all batches. A number's key is its bits. A text's key
        // is its position in the order of first appearance, because each batch has its own dictionary codes for text.
        let (mut group_by_key, mut key_by_text) = (FxHashMap::default(), FxHashMap::default());
        table.scan_read_specs(std::slice::from_ref(&read_spec), &mut |batch| {
            let values = &batch.columns[0];
            let cell_at = |row| Cell::of(values, row, read_spec.parse_as.kind());
            match values {
                Values::I64(integers) => {
                    let keys =
                        integers.iter().map(|&integer| (integer != Values::MISSING_INTEGER).then_some(integer as u64));
                    groups.add_rows(keys, &mut group_by_key, cell_at);
                }
                Values::Text { codes, levels } => {
                    let key_of = |level: &String| {
                        let next_key = key_by_text.len() as u64;
                        *key_by_text.entry(level.clone()).or_insert(next_key)
                    };
                    let key_by_code: Vec<_> = levels.iter().map(key_of).collect();
                    groups.add_rows(
                        codes.iter().map(|&code| key_by_code.get(code as usize).copied()),
                        &mut group_by_key,
                        cell_at,
                    );
                }
                _ => {
                    // Adding 0.0 turns -0.0 into 0.0, so that the two are one group.
                    let keys = to_floats(values).map(|number| (!number.is_nan()).then(|| (number + 0.0).to_bits()));
                    groups.add_rows(keys, &mut group_by_key, cell_at);
                }
            }
            on_progress(DataStep::GroupingRows.progress(batch.first_row + batch.rows as u64, table.rows()))
        })?;
        Ok(groups)
    }

    /// Records the group of each row of a batch, and creates a group for each new key. A missing cell's key is `None`.
    fn add_rows<Key: Hash + Eq>(
        &mut self,
        keys: impl Iterator<Item = Option<Key>>,
        group_by_key: &mut FxHashMap<Key, u32>,
        cell_at: impl Fn(usize) -> Cell,
    ) {
        for (row, key) in keys.enumerate() {
            let add_group = || {
                self.values.push(cell_at(row));
                self.values.len() as u32 - 1
            };
            let group = key.map_or(NO_GROUP, |key| *group_by_key.entry(key).or_insert_with(add_group));
            self.group_by_row.push(group);
        }
    }
}

/// Renumbers the rows' groups from 0, in order of first appearance. This closes the gaps left by removed rows.
pub fn renumber_groups(groups: &mut [u32]) {
    let mut new_numbers = vec![NO_GROUP; groups.iter().max().map_or(0, |max_group| *max_group as usize + 1)];
    let mut unused_numbers = 0..;
    for group in groups {
        if new_numbers[*group as usize] == NO_GROUP {
            new_numbers[*group as usize] = unused_numbers.next().unwrap_or(NO_GROUP);
        }
        *group = new_numbers[*group as usize];
    }
}
