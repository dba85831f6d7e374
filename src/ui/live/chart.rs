//! One metric by round, on the training and the validation rows, beside its baselines.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::{Line, Span};

use super::{BUY_AGAIN, baseline_name, score};
use crate::app::Live;
use crate::config::Metric;
use crate::progress::{Round, Scores};
use crate::ui::plot::{self, Axis, Plot};
use crate::ui::text::{self, Rows};
use crate::ui::theme::{self, coloured, strong};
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
        let x = Axis::linear(first.into(), last.into()).whole();
        let Some(plot) = Plot::draw(buffer, area, x, y, "round") else { return };
        for Baseline { mark, colour, value, .. } in self.drawn_baselines() {
            plot.level(buffer, value, mark, colour);
        }
        for part in Part::BOTH {
            plot.line(buffer, self.curve(part), part.colour(), part == Part::Train && !self.has_colour);
        }
        if let Some(best) = self.best().filter(|point| point.0 >= first.into()) {
            plot.mark(buffer, best, "◆", theme::ACCENT);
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
