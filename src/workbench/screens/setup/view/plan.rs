//! Draws the memory plan beside the Setup form: the next run's predicted peak memory by purpose, and whether it fits.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::runs::plan::Plan;
use crate::support::units;
use crate::workbench::screens::setup::plan::MemoryPlanState;
use crate::workbench::widgets::bars::{self, Bar};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};

/// The chart has a bar for each purpose, and sums those that do not fit into one last bar. With a single line it would
/// show only that sum, so it needs at least this many.
const MIN_CHART_HEIGHT: u16 = 2;
/// The columns that a panel's border and padding take, and the rows that its border takes.
const BORDER_COLUMNS: u16 = 4;
const BORDER_ROWS: u16 = 2;

/// The panel's preferred height, including its border, within `area`.
pub fn height(plan_state: &MemoryPlanState, area: Rect) -> u16 {
    let width = area.width.saturating_sub(BORDER_COLUMNS);
    let content_height = match &plan_state.plan {
        Some(plan) => {
            let purpose_count = plan.parts.len();
            verdict_lines(plan, width).len() + purpose_count + overhead_lines(plan, width).len()
        }
        None => placeholder_lines(plan_state, width).len(),
    };
    (content_height as u16 + BORDER_ROWS).min(area.height / 2)
}

pub fn draw(buffer: &mut Buffer, area: Rect, plan_state: &MemoryPlanState) {
    let device = plan_state.plan.as_ref().map(|plan| plan.device.as_str());
    let inside = theme::draw_panel(buffer, area, "Memory", device.unwrap_or_default());
    let mut rows = RowWriter::new(buffer, inside);
    let Some(plan) = &plan_state.plan else { return rows.lines(placeholder_lines(plan_state, inside.width)) };
    rows.lines(verdict_lines(plan, inside.width));
    rows.lines_at_bottom(overhead_lines(plan, inside.width));
    let bytes_by_purpose = &plan.parts;
    if rows.remaining.height >= MIN_CHART_HEIGHT.min(bytes_by_purpose.len() as u16) {
        let purpose_bars =
            bytes_by_purpose.iter().map(|(purpose, &bytes)| Bar { name: purpose.name(), value: bytes as f64 });
        bars::draw(rows.buffer, rows.remaining, purpose_bars.collect(), theme::BLUE, |bytes| {
            units::bytes(bytes as u64)
        });
    }
    // The prediction has a range (a lower and an upper bound) only if it was made from a sample of the data.
    let is_estimated_from_sample = plan.range.is_some();
    if is_estimated_from_sample {
        theme::draw_footnote(
            buffer,
            inside,
            if plan_state.read_progress.is_some() { "reading all rows…" } else { "from a sample" },
        );
    }
}

fn placeholder_lines(plan_state: &MemoryPlanState, width: u16) -> Vec<Line<'static>> {
    let message = match (&plan_state.failure, plan_state.read_progress) {
        (Some(error), _) => format!("No plan: {error}"),
        (None, Some(progress)) => {
            format!("{} {} %", progress.step.description(), 100 * progress.done / progress.total.max(1))
        }
        (None, None) if plan_state.is_requested() => "Reading the data…".to_owned(),
        (None, None) => "Choose a target, or a user and an item, to see the plan.".to_owned(),
    };
    text::wrap(&message, width, theme::MUTED)
}

/// Whether the run fits in memory, followed by the first piece of advice and any warnings.
fn verdict_lines(plan: &Plan, width: u16) -> Vec<Line<'static>> {
    let (message, style) = match (plan.fits, plan.is_inconclusive) {
        (true, _) => ("✓ fits", theme::ACCENT),
        (false, true) => ("? may not fit", theme::WARNING),
        (false, false) => ("✗ does not fit", theme::FAILURE),
    };
    let limit_name = if plan.is_budget_the_limit { "budget" } else { "free" };
    let available_text = muted(format!("of {} {limit_name}", units::bytes(plan.available_bytes)));
    let items = [Span::styled(message, style), strong(plan.predicted_memory_text()), available_text];
    let mut lines = text::flow_into_lines(items.map(|item| vec![item]), " ", width);
    match plan.advice.first() {
        // `A` is the key that applies the advice.
        Some(advice) => {
            lines.extend(text::wrap_with_label("A", theme::ACCENT, /* indent */ 2, &advice.text, width))
        }
        None if !plan.fits => {
            lines.extend(text::wrap("No single setting makes it fit: train on fewer rows.", width, theme::UNSTYLED))
        }
        None => {}
    }
    // A concession is a way of saving memory at a cost in speed.
    let slowdown_warning = (!plan.concessions.is_empty()).then(|| format!("Slower: {}", plan.concessions.join("; ")));
    let host_warning = plan.may_exceed_host_memory().then(|| "Host memory may run out".to_owned());
    lines.extend(text::warning_lines(&Vec::from_iter(slowdown_warning.into_iter().chain(host_warning)), width));
    lines
}

/// The memory that is needed besides the run's device buffers: the CUDA context and host memory.
fn overhead_lines(plan: &Plan, width: u16) -> Vec<Line<'static>> {
    let overheads =
        [("context", plan.context_bytes), ("host", plan.host_bytes)].into_iter().filter(|(_, bytes)| *bytes > 0);
    text::flow_into_lines(
        overheads.map(|(name, bytes)| vec![muted(format!("{name} ")), Span::raw(units::bytes(bytes))]),
        "  ",
        width,
    )
}
