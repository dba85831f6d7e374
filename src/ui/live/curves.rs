//! One metric by round, on the training and the validation rows.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::score;
use crate::app::{Live, RunView};
use crate::progress::{Round, Scores};
use crate::ui::plot::{self, Axis, Trace};
use crate::ui::text::{self, Rows};
use crate::ui::theme::{self, coloured, muted, strong};
use crate::units;

type Part = fn(&Round) -> &Scores;

const TRAIN: Part = |round| &round.train;
const VALID: Part = |round| &round.valid;

/// The rounds that were evaluated; NaN where the score was undefined.
fn points(run: &RunView, part: Part, metric: usize) -> impl DoubleEndedIterator<Item = (f64, f64)> {
    run.rounds.iter().filter_map(move |round| Some((round.round.into(), part(round).get(metric)?.unwrap_or(f64::NAN))))
}

pub fn draw(buffer: &mut Buffer, area: Rect, live: &Live, has_colour: bool) {
    let (run, index) = (live.shown(), live.metric);
    let metric = run.metrics().get(index);
    let direction = metric.map(|metric| if metric.higher_is_better() { "higher is better" } else { "lower is better" });
    let direction = direction.filter(|_| !(live.log_scale && live.is_zoomed));
    let detail = [live.log_scale.then_some("log scale"), live.is_zoomed.then_some("zoomed"), direction];
    let detail: Vec<_> = detail.into_iter().flatten().collect();
    let inside =
        theme::panel(buffer, area, &metric.map_or("Curves".into(), |metric| metric.name()), &detail.join(" · "));

    // The first rounds fall so far that they flatten the rest, so zooming leaves them out.
    let last = run.round().max(2);
    let first = if live.is_zoomed { last / 4 + 1 } else { 1 };
    let curve = |part| points(run, part, index).filter(|point| point.0 >= first.into());
    let baseline = run.ready.as_ref().and_then(|ready| *ready.baseline.get(index)?);
    let drawn_baseline = baseline.filter(|_| !live.is_zoomed);
    let scores = || [TRAIN, VALID].into_iter().flat_map(curve).map(|point| point.1);
    let Some(y) = Axis::over(scores(), live.log_scale).and(Axis::over(scores().chain(drawn_baseline), live.log_scale))
    else {
        let why = match scores().next() {
            None => "Curves show from the first round that is evaluated.",
            Some(_) if live.log_scale => "No score is above zero. Press l for a linear scale.",
            Some(_) => "This score is undefined on these rows.",
        };
        return text::notice(buffer, inside, text::wrap(why, inside.width, theme::MUTED));
    };
    let best = run.best_round().and_then(|best| points(run, VALID, index).rfind(|point| point.0 == f64::from(best)));
    let mut rows = Rows::new(buffer, inside);
    rows.lines(legend(run, index, best, baseline, has_colour, inside.width));
    let area = rows.left;
    let Some(plot) = draw_axes(buffer, area, y, [first, last]) else { return };

    let x = Axis::linear(first.into(), last.into());
    let row_of = |value| Some(plot.bottom() - 1 - (y.place(value, usize::from(plot.height) * 4)? / 4) as u16);
    if let Some(row) = drawn_baseline.and_then(row_of) {
        buffer.set_string(plot.x, row, "┄".repeat(plot.width.into()), theme::MUTED);
    }
    let train = Trace::new(curve(TRAIN), x, y, plot, theme::BLUE).dashed(!has_colour);
    plot::draw_traces(buffer, plot, &[train, Trace::new(curve(VALID), x, y, plot, theme::ORANGE)]);
    let column_of = |round| Some(plot.x + (x.place(round, usize::from(plot.width) * 2)? / 2) as u16);
    let marked = best.filter(|point| point.0 >= first.into());
    if let Some((column, row)) = marked.and_then(|(round, value)| column_of(round).zip(row_of(value))) {
        buffer.set_string(column, row, "◆", theme::ACCENT);
    }
}

fn legend(
    run: &RunView,
    metric: usize,
    best: Option<(f64, f64)>,
    baseline: Option<f64>,
    has_colour: bool,
    width: u16,
) -> Vec<Line<'static>> {
    let figure = |value: f64| strong(score(Some(value).filter(|value| !value.is_nan())));
    let latest = |part, mark, name, colour| {
        Some(vec![coloured(mark, colour), Span::raw(name), figure(points(run, part, metric).next_back()?.1)])
    };
    let at = |round: f64| Span::raw(format!(" at {}", units::count(round as u64)));
    let items = [
        latest(TRAIN, if has_colour { "━" } else { "╍" }, " train ", theme::BLUE),
        latest(VALID, "━", " valid ", theme::ORANGE),
        best.map(|(round, value)| vec![coloured("◆", theme::GREEN), " best ".into(), figure(value), at(round)]),
        baseline.map(|value| vec![muted(format!("┄ base {}", units::score(value)))]),
    ];
    // Two to a line in a narrow panel whatever their lengths, so that the plot never jumps.
    let lines = items.chunks(if width < 84 { 2 } else { 4 });
    lines.flat_map(|items| text::flow(items.iter().flatten().cloned(), "  ", u16::MAX)).collect()
}

/// Returns the room left for the curves, if there is any.
fn draw_axes(buffer: &mut Buffer, area: Rect, y: Axis, rounds: [u32; 2]) -> Option<Rect> {
    let height = area.height.checked_sub(1).filter(|height| *height >= 2)?;
    let ticks = (height / 4).max(1);
    // Two significant digits of the step between labels, or of the value if that is smaller.
    let step = y.value(1.0 / f64::from(ticks)) - y.value(0.0);
    let figure = |value: f64| match step.min(value.abs()) {
        finest @ 1e-7..1e8 => format!("{value:.*}", (1.0 - finest.log10().floor()).max(0.0) as usize),
        _ => units::score(value),
    };
    let label = |tick: u16| {
        let row = (height - 1) * tick / ticks;
        (row, figure(y.value(f64::from(row) / f64::from(height - 1))))
    };
    let labels: Vec<_> = (0..=ticks).map(label).collect();
    let margin = labels.iter().map(|label| label.1.len()).max()?;
    let width = area.width.checked_sub(margin as u16 + 1).filter(|width| *width >= 4)?;
    let mut rows = Rows::new(buffer, area);
    for row in (0..height).rev() {
        let label = labels.iter().find(|label| label.0 == row);
        rows.line(muted(
            label.map_or_else(|| text::right("│", margin + 1), |label| text::right(&label.1, margin) + "┤"),
        ));
    }
    let first = text::left(&units::count(rounds[0].into()), usize::from(width) / 3);
    let last = text::right(&format!("round {}", units::count(rounds[1].into())), usize::from(width) - first.len());
    rows.line(muted(format!("{} {first}{last}", " ".repeat(margin))));
    Some(Rect { x: area.right() - width, width, height, ..area })
}
