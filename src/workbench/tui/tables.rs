//! Reads the table of the Data screen, and keeps it open for scrolling.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use super::reply::ReplySender;
use crate::config::DataConfig;
use crate::data::{Field, ReadOptions, Table, guess};
use crate::support::error::{Error, Result};
use crate::workbench::screens::data::table::CellBlock;
use crate::workbench::shell::app::{Event, TableEvent};

/// How long a task waits to see whether a newer request cancels it.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(50);
const PREVIEW_ROWS: usize = 60;
const EXPRESSION_PREVIEW_ROWS: usize = 1_000;
/// The table stays open while runs train, so its cache of parsed text is far smaller than a training run's.
const CACHE_BYTES: usize = 256 << 20;

/// The table of the Data screen, shared with the tasks that query it. It is empty until its file has been read.
#[derive(Default)]
pub struct OpenTable(OnceLock<Table>);

fn read_options(data_config: &DataConfig) -> ReadOptions {
    ReadOptions {
        settings: data_config.read_settings.clone(),
        max_cached_bytes: Some(CACHE_BYTES),
        columns_to_skip_if_unreadable: data_config.drop.clone(),
        ..ReadOptions::default()
    }
}

impl OpenTable {
    /// Opens the table, and sends its preview, progress and statistics as each is ready.
    pub fn read(&self, data_config: &DataConfig, reply: &ReplySender) -> Result<()> {
        let send_event = |event| reply.send(Event::Table(event));
        send_event(TableEvent::Preview(Table::preview(&data_config.path, &read_options(data_config), PREVIEW_ROWS)?))?;
        let mut on_progress = reply.throttled(|progress| send_event(TableEvent::Progress(progress)));
        let mut table = Table::open(&data_config.path, &read_options(data_config), &mut on_progress)?;
        // Report a column whose name suggests ratings or quantities, but which is missing in too many rows to be used.
        if let Some(name) = guess::unusable_value_column(&table, &mut on_progress)? {
            send_event(TableEvent::UnusableValueColumn(name))?;
        }
        let derive_and_filter_steps = table.derive_and_filter(data_config, &mut on_progress)?;
        let table = self.0.get_or_init(|| table);
        // Reading the whole file may have changed a type that was inferred from its first rows.
        send_event(TableEvent::Preview(table.to_preview(PREVIEW_ROWS)?))?;
        send_event(TableEvent::FileRowCount(table.rows()))?;
        send_event(TableEvent::ExclusionStats(table.column_exclusion_stats(
            &derive_and_filter_steps,
            /* should_read */ &|_| true,
            &mut on_progress,
        )?))?;
        send_event(TableEvent::Profile(table.profile(&mut on_progress)?))
    }

    pub fn read_cells(&self, block: CellBlock) -> Result<TableEvent> {
        let cells = self.table()?.cells(block.rows.clone(), block.columns.clone())?;
        Ok(TableEvent::Rows(block, cells))
    }

    pub fn distributions(&self, columns: Range<usize>, reply: &ReplySender) -> Result<TableEvent> {
        Ok(TableEvent::Distributions(
            columns.start,
            self.table()?.distributions(columns, &mut |_| reply.check_cancelled())?,
        ))
    }

    /// Computes the mean of the target, `fields[0]`, grouped by the column `fields[1]`.
    pub fn target_means(&self, fields: [Field; 2], reply: &ReplySender) -> Result<TableEvent> {
        // Debounce, so that moving through the columns does not start a scan of the table for each column.
        std::thread::sleep(DEBOUNCE_DELAY);
        reply.check_cancelled()?;
        let means = self.table()?.target_means(&fields, &mut |_| reply.check_cancelled());
        Ok(TableEvent::TargetMeans(fields, means))
    }

    fn table(&self) -> Result<&Table> {
        self.0.get().ok_or(Error::Interrupted)
    }
}

/// Evaluates a filter or a derived column on the table's first rows, to preview it while the user types it.
pub fn preview_expression(data_config: &DataConfig, expression: String, reply: &ReplySender) -> Result<TableEvent> {
    // Debounce, so that fast typing does not open the file for every key.
    std::thread::sleep(DEBOUNCE_DELAY);
    reply.check_cancelled()?;
    let preview = Table::preview_expression(
        &data_config.path,
        &read_options(data_config),
        &data_config.derive,
        &expression,
        EXPRESSION_PREVIEW_ROWS,
    );
    Ok(TableEvent::ExpressionEvaluated(expression, preview))
}
