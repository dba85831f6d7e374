//! One metric by round, on the training and the validation rows, beside its baselines.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::{Line, Span};

use super::{BUY_AGAIN, baseline_name, score};
use crate::app::Live;
use crate::config::Metric;
use crate::progress::{Round, Scores};
use crate::ui::plot::{self, Axis, Trace};
use crate::ui::text::{self, Rows};
use crate::ui::theme::{self, coloured, muted, strong};
use crate::units;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Train,
    Valid,
}

impl Part {
    const BOTH: [Self; 2] = [Self::Train, Self::Valid];

    fn of(self, round: &Round) -> &Scores {
        if self == Self::Train { &round.train } else { &round.valid }
    }

    fn colour(self) -> Color {
        if self == Self::Train { theme::BLUE } else { theme::ORANGE }
    }
}

struct Baseline {
    name: &'static str,
    mark: &'static str,
    colour: Color,
    value: f64,
}

pub struct Chart<'a> {
    pub live: &'a Live,
    /// A position in the run's metrics.
    pub index: usize,
    pub has_colour: bool,
}

impl Chart<'_> {
    /// `aside` is a chart that has no room of its own, and shows as a strip on the lower edge.
    pub fn draw(&self, buffer: &mut Buffer, area: Rect, aside: Option<Chart>) {
        let (live, metric) = (self.live, self.metric());
        let direction = metric.map(|it| if it.higher_is_better() { "higher is better" } else { "lower is better" });
        let sample = live.shown().sampled_users().filter(|_| self.is_ranking());
        let sample = sample.map(|users| format!("sample of {} users", units::count(users)));
        let details = [live.log_scale.then_some("log scale"), live.is_zoomed.then_some("zoomed"), sample.as_deref()];
        let title = metric.map_or("Curves".into(), Metric::name);
        let room = area.width.saturating_sub(title.len() as u16 + 7);
        let details = details.into_iter().chain([direction]).flatten().map(|detail| vec![detail.to_owned().into()]);
        let detail = text::flow(details, " · ", room).first().map(Line::to_string);
        let inside = theme::panel(buffer, area, &title, &detail.unwrap_or_default());
        if let Some(strip) = aside.and_then(|aside| aside.strip(inside.width / 3)) {
            theme::footnote_of(buffer, inside, strip);
        }
        let Some(y) = self.scale() else {
            return text::notice(buffer, inside, text::wrap(self.why_empty(), inside.width, theme::MUTED));
        };
        let mut rows = Rows::new(buffer, inside);
        rows.lines(self.legend(inside.width));
        self.draw_plot(rows.buffer, rows.left, y);
    }

    pub fn draw_small(&self, buffer: &mut Buffer, area: Rect) {
        let latest = Part::BOTH.into_iter().rev().find_map(|part| self.latest(part));
        let title = self.metric().map(Metric::name).unwrap_or_default();
        let inside = theme::panel(buffer, area, &title, &latest.unwrap_or_default());
        if let Some(y) = self.scale() {
            self.draw_plot(buffer, inside, y);
        }
    }

    fn metric(&self) -> Option<Metric> {
        self.live.shown().metrics().get(self.index).copied()
    }

    fn is_ranking(&self) -> bool {
        matches!(self.metric(), Some(Metric::Ranking(..)))
    }

    /// The first rounds fall so far that they flatten the rest, so zooming leaves them out.
    fn rounds(&self) -> [u32; 2] {
        let last = self.live.shown().round().max(2);
        [if self.live.is_zoomed { last / 4 + 1 } else { 1 }, last]
    }

    /// A factorization has its loss on the training pairs alone, and nothing else on them.
    fn is_scored(&self, part: Part) -> bool {
        !self.live.shown().record.kind.trains_on_logs()
            || (part == Part::Train) == (self.metric() == Some(Metric::Loss))
    }

    /// The rounds that were evaluated; NaN where the score was undefined.
    fn points(&self, part: Part) -> impl DoubleEndedIterator<Item = (f64, f64)> {
        let rounds = if self.is_scored(part) { self.live.shown().rounds.as_slice() } else { &[] };
        rounds
            .iter()
            .filter_map(move |round| Some((round.round.into(), part.of(round).get(self.index)?.unwrap_or(f64::NAN))))
    }

    fn curve(&self, part: Part) -> impl Iterator<Item = (f64, f64)> {
        let [first, _] = self.rounds();
        self.points(part).filter(move |point| point.0 >= first.into())
    }

    fn scores(&self) -> impl Iterator<Item = f64> {
        Part::BOTH.into_iter().flat_map(|part| self.curve(part)).map(|point| point.1)
    }

    fn latest(&self, part: Part) -> Option<String> {
        self.points(part).next_back().map(|point| figure(point.1))
    }

    fn best(&self) -> Option<(f64, f64)> {
        let best = self.live.shown().best_round()?;
        self.points(Part::Valid).rfind(|point| point.0 == f64::from(best))
    }

    fn baselines(&self) -> Vec<Baseline> {
        let Some((ready, metric)) = self.live.shown().ready.as_ref().zip(self.metric()) else { return Vec::new() };
        let both = [
            (baseline_name(metric), "┄", theme::GREY, &ready.baseline),
            (BUY_AGAIN, "╌", theme::PURPLE, &ready.repeat_baseline),
        ];
        let known = |(name, mark, colour, scores): (_, _, _, &Scores)| {
            Some(Baseline { name, mark, colour, value: (*scores.get(self.index)?)? })
        };
        both.into_iter().filter_map(known).collect()
    }

    fn drawn_baselines(&self) -> Vec<Baseline> {
        if self.live.is_zoomed { Vec::new() } else { self.baselines() }
    }

    fn scale(&self) -> Option<Axis> {
        let baselines = self.drawn_baselines().into_iter().map(|baseline| baseline.value);
        Axis::over(self.scores(), self.live.log_scale)?;
        Axis::over(self.scores().chain(baselines), self.live.log_scale)
    }

    fn why_empty(&self) -> &'static str {
        match self.scores().next() {
            None => "Curves show from the first round that is evaluated.",
            Some(_) if self.live.log_scale => "No score is above zero. Press l for a linear scale.",
            Some(_) => "This score is undefined on these rows.",
        }
    }

    fn legend(&self, width: u16) -> Vec<Line<'static>> {
        let latest = |part: Part, mark, name| {
            Some(vec![coloured(mark, part.colour()), Span::raw(name), strong(self.latest(part)?)])
        };
        let best = self.best().map(|(round, value)| {
            let at = format!(" at {}", units::count(round as u64));
            vec![coloured("◆", theme::GREEN), " best ".into(), strong(figure(value)), at.into()]
        });
        let train = latest(Part::Train, if self.has_colour { "━" } else { "╍" }, " train ");
        let mut items = vec![latest(Part::Valid, "━", " valid "), best];
        if self.is_scored(Part::Train) {
            items.insert(0, train);
        }
        items.extend(self.baselines().into_iter().map(|Baseline { name, mark, colour, value }| {
            Some(vec![coloured(format!("{mark} {name} {}", units::score(value)), colour)])
        }));
        // Two to a line in a narrow panel whatever their lengths, so that the plot never jumps.
        let lines = items.chunks(if width < 88 { 2 } else { 4 });
        lines.flat_map(|items| text::flow(items.iter().flatten().cloned(), "  ", u16::MAX)).collect()
    }

    fn draw_plot(&self, buffer: &mut Buffer, area: Rect, y: Axis) {
        let [first, last] = self.rounds();
        let Some(plot) = draw_axes(buffer, area, y, [first, last]) else { return };
        let x = Axis::linear(first.into(), last.into());
        let row_of = |value| Some(plot.bottom() - 1 - (y.place(value, usize::from(plot.height) * 4)? / 4) as u16);
        for (place, Baseline { name, mark, colour, value }) in self.drawn_baselines().into_iter().enumerate() {
            let Some(row) = row_of(value) else { continue };
            // The second name stands left of the first, and its line stops there if they share a row.
            let is_shared = place > 0 && buffer[(plot.x, row)].symbol() == "┄";
            let width = usize::from(plot.width).saturating_sub(if is_shared { 10 } else { 0 });
            let label = if self.is_ranking() && width > name.len() + 4 { format!(" {name} ") } else { String::new() };
            let line = format!("{}{label}{mark}", mark.repeat(width.saturating_sub(label.len() + 1)));
            buffer.set_string(plot.x, row, line, colour);
        }
        let trace = |part: Part| {
            Trace::new(self.curve(part), x, y, plot, part.colour()).dashed(part == Part::Train && !self.has_colour)
        };
        plot::draw_traces(buffer, plot, &Part::BOTH.map(trace));
        let column_of = |round| Some(plot.x + (x.place(round, usize::from(plot.width) * 2)? / 2) as u16);
        let marked = self.best().filter(|point| point.0 >= first.into());
        if let Some((column, row)) = marked.and_then(|(round, value)| column_of(round).zip(row_of(value))) {
            buffer.set_string(column, row, "◆", theme::ACCENT);
        }
    }

    /// The training curve in one line, with its name and its latest value.
    fn strip(&self, width: u16) -> Option<Vec<Span<'static>>> {
        let points: Vec<_> = self.curve(Part::Train).collect();
        let [first, last] = self.rounds();
        let time = Axis::linear(first.into(), last.into());
        let marks = plot::sparkline(&plot::resample(&points, time, width), self.scale()?);
        let name = format!("{} ", self.metric()?.name());
        Some(vec![Span::raw(name), coloured(marks, theme::BLUE), strong(format!(" {}", self.latest(Part::Train)?))])
    }
}

fn figure(value: f64) -> String {
    score(Some(value).filter(|value| !value.is_nan()))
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
