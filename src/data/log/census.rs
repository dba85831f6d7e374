//! How many users a log names, from that one column.

use super::numbering::IdColumn;
use super::roles::Roles;
use crate::config::Config;
use crate::data::{ColumnType, ReadOptions, Step, Table, Watch};
use crate::error::Result;

/// Those of the training file, in the rows that pass the filter. `None` if the ids are text, since
/// counting those takes about as long as loading the log.
pub fn count_users(config: &Config, watch: Watch) -> Result<Option<usize>> {
    let mut table = Table::open(&config.data.path, &ReadOptions::of(config), watch)?;
    table.apply(&config.data, watch)?;
    let (user, mut ids) = (Roles::of_training(&table, config, false)?.user, IdColumn::default());
    if user.kind() != ColumnType::Number {
        return Ok(None);
    }
    table.scan_picks(std::slice::from_ref(&user.pick), &mut |batch| {
        batch.columns.into_iter().for_each(|values| ids.push(values, &user));
        watch(Step::Log.at(batch.first_row, table.rows()))
    })?;
    Ok(Some(ids.finish().0.len()))
}
