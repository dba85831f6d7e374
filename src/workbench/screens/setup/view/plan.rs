//! The memory plan beside the Setup form.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::runs::plan::Plan;
use crate::support::units;
use crate::workbench::screens::setup::plan::PlanView;
use crate::workbench::widgets::bars::{self, Bar};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};

/// With fewer rows than this, the bars would only say "the rest".
const MIN_BARS: u16 = 2;

/// The panel's preferred height, including its border, within `area`.
pub fn height(view: &PlanView, area: Rect) -> u16 {
    let width = area.width.saturating_sub(4);
    let content_height = match &view.plan {
        Some(plan) => verdict(plan, width).len() + plan.parts.len() + outside_ledger(plan, width).len(),
        None => waiting(view, width).len(),
    };
    (content_height as u16 + 2).min(area.height / 2)
}

pub fn draw(buffer: &mut Buffer, area: Rect, view: &PlanView) {
    let device = view.plan.as_ref().map(|plan| plan.device.as_str());
    let inside = theme::panel(buffer, area, "Memory", device.unwrap_or_default());
    let mut rows = RowWriter::new(buffer, inside);
    let Some(plan) = &view.plan else { return rows.lines(waiting(view, inside.width)) };
    rows.lines(verdict(plan, inside.width));
    rows.at_bottom(outside_ledger(plan, inside.width));
    if rows.remaining.height >= MIN_BARS.min(plan.parts.len() as u16) {
        let parts = plan.parts.iter().map(|(purpose, &bytes)| Bar { name: purpose.name(), value: bytes as f64 });
        bars::draw(rows.buffer, rows.remaining, parts.collect(), theme::BLUE, |bytes| units::bytes(bytes as u64));
    }
    if plan.range.is_some() {
        theme::footnote(buffer, inside, if view.reading.is_some() { "reading all of it…" } else { "from a sample" });
    }
}

fn waiting(view: &PlanView, width: u16) -> Vec<Line<'static>> {
    let message = match (&view.failure, view.reading) {
        (Some(error), _) => format!("No plan: {error}"),
        (None, Some(progress)) => {
            format!("{} {} %", progress.step.label(), 100 * progress.done / progress.total.max(1))
        }
        (None, None) if view.is_requested() => "Reading the data…".to_owned(),
        (None, None) => "The plan shows once the data has its roles.".to_owned(),
    };
    text::wrap(&message, width, theme::MUTED)
}

fn verdict(plan: &Plan, width: u16) -> Vec<Line<'static>> {
    let (message, style) = match (plan.fits, plan.is_inconclusive) {
        (true, _) => ("✓ fits", theme::ACCENT),
        (false, true) => ("? may not fit", theme::WARNING),
        (false, false) => ("✗ does not fit", theme::FAILURE),
    };
    let limit = if plan.is_budget_the_limit { "budget" } else { "free" };
    let room = muted(format!("of {} {limit}", units::bytes(plan.available_bytes)));
    let items = [Span::styled(message, style), strong(plan.predicted_text()), room];
    let mut lines = text::flow(items.map(|item| vec![item]), " ", width);
    match plan.advice.first() {
        Some(advice) => lines.extend(text::labelled("A", theme::ACCENT, 2, &advice.text, width)),
        None if !plan.fits => {
            lines.extend(text::wrap("No one setting mends it: train on fewer rows.", width, theme::PLAIN))
        }
        None => {}
    }
    let slower = (!plan.concessions.is_empty()).then(|| format!("Slower: {}", plan.concessions.join("; ")));
    let short = plan.is_host_short().then(|| "The host may run short".to_owned());
    lines.extend(text::warnings(&Vec::from_iter(slower.into_iter().chain(short)), width));
    lines
}

/// The memory outside the ledger: the CUDA context and host memory.
fn outside_ledger(plan: &Plan, width: u16) -> Vec<Line<'static>> {
    let figures = [("context", plan.context_bytes), ("host", plan.host_bytes)].into_iter().filter(|it| it.1 > 0);
    text::flow(
        figures.map(|(name, bytes)| vec![muted(format!("{name} ")), Span::raw(units::bytes(bytes))]),
        "  ",
        width,
    )
}
