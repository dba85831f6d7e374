//! A chart of one metric on the training and the validation rows, beside its baselines.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::config::Metric;
use crate::engine::progress::Scores;
use crate::runs::summary::{BUY_AGAIN_BASELINE, RECENT_BASELINE, baseline_name};
use crate::support::units;
use crate::workbench::screens::live::state::{DataSplit, LiveState, RunView};
use crate::workbench::widgets::curves::{self, Baseline, Curve, format_score};
use crate::workbench::widgets::plot::{self, Axis};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, strong};
use crate::workbench::widgets::viewport::PlotViewport;
use crate::workbench::widgets::zones::ClickZones;

pub struct MetricChart<'a> {
    run: &'a RunView,
    viewport: &'a PlotViewport,
    /// An index into `run.metrics()`.
    metric_index: usize,
    train: Curve,
    valid: Curve,
}

impl<'a> MetricChart<'a> {
    pub fn new(live: &'a LiveState, metric_index: usize, has_colour: bool) -> Self {
        let (run, viewport) = (live.shown_run(), &live.viewport);
        let curve = |split, colour, is_dashed, best_x| Curve {
            points: run.curve_points(split, metric_index, viewport),
            colour,
            is_dashed,
            best_x,
            // A letter at a curve's end is needed only to tell several runs apart.
            letter: None,
        };
        let train = curve(DataSplit::Train, theme::BLUE, /* is_dashed */ !has_colour, /* best_x */ None);
        Self {
            run,
            viewport,
            metric_index,
            train,
            valid: curve(DataSplit::Valid, theme::ORANGE, /* is_dashed */ false, run.best_round_x(viewport)),
        }
    }

    /// Draws the chart in a panel, with a legend. If `secondary` is given, its training curve is drawn as a sparkline
    /// on the panel's lower border.
    pub fn draw(&self, buffer: &mut Buffer, area: Rect, secondary: Option<MetricChart>, zones: &mut ClickZones) {
        let metric = self.metric();
        let sampled_user_count = self.run.sampled_user_count().filter(|_| matches!(metric, Some(Metric::Ranking(..))));
        let user_sample_text = sampled_user_count.map(|users| format!("sample of {} users", units::count(users)));
        let title = metric.map_or("Curves".into(), Metric::name);
        // The detail follows the title in the top border. The corners, spaces and separator there take 7 columns.
        let max_detail_width = area.width.saturating_sub(title.len() as u16 + 7);
        let detail = curves::title_details(self.viewport, metric, user_sample_text, max_detail_width);
        let inside = theme::draw_panel(buffer, area, &title, &detail);
        if let Some(sparkline_spans) = secondary.and_then(|secondary| secondary.sparkline_spans(inside.width / 3)) {
            theme::draw_styled_footnote(buffer, inside, sparkline_spans);
        }
        let mut rows = RowWriter::new(buffer, inside);
        rows.lines(self.legend(inside.width));
        self.draw_plot(rows.buffer, rows.remaining, zones);
    }

    /// Draws the chart with no legend. Its score is shown beside the title.
    pub fn draw_small(&self, buffer: &mut Buffer, area: Rect, zones: &mut ClickZones) {
        let score_text = self.score_text(&self.valid).or_else(|| self.score_text(&self.train));
        let title = self.metric().map(Metric::name).unwrap_or_default();
        let inside = theme::draw_panel(buffer, area, &title, &score_text.unwrap_or_default());
        self.draw_plot(buffer, inside, zones);
    }

    fn metric(&self) -> Option<Metric> {
        self.run.metrics().get(self.metric_index).copied()
    }

    /// The curve's score at the cursor, or its last score if there is no cursor.
    fn score_text(&self, curve: &Curve) -> Option<String> {
        self.viewport.point_at_cursor(&curve.points).map(|(_, score)| format_score(score))
    }

    fn baselines(&self) -> Vec<Baseline> {
        let Some((ready_report, metric)) = self.run.ready_report.as_ref().zip(self.metric()) else { return Vec::new() };
        // The first baseline is a constant prediction or, for a ranking by a recommender, the most popular items. Only
        // recommenders have the other two: recently popular items, and repeats of the items that a user already has.
        let candidates = [
            (baseline_name(&self.run.record, metric), "┄", theme::GREY, &ready_report.baseline),
            (RECENT_BASELINE, "┈", theme::GREEN, &ready_report.recent_baseline),
            (BUY_AGAIN_BASELINE, "╌", theme::PURPLE, &ready_report.repeat_baseline),
        ];
        let to_baseline = |(name, line_symbol, colour, scores): (_, _, _, &Scores)| {
            Some(Baseline { name, line_symbol, colour, value: (*scores.get(self.metric_index)?)? })
        };
        candidates.into_iter().filter_map(to_baseline).collect()
    }

    fn legend(&self, width: u16) -> Vec<Line<'static>> {
        let curve_entry = |curve: &Curve, name| {
            let mark = coloured(if curve.is_dashed { "╍" } else { "━" }, curve.colour);
            Some(vec![mark, Span::raw(name), strong(self.score_text(curve)?)])
        };
        let best_entry = self.valid.best_point().zip(self.run.best_round()).map(|((_, score), round)| {
            let round_text = format!(" at {}", units::count(round.into()));
            vec![coloured("◆", theme::GREEN), " best ".into(), strong(format_score(score)), round_text.into()]
        });
        let mut entries = vec![curve_entry(&self.valid, " valid "), best_entry];
        if !self.train.points.is_empty() {
            entries.insert(0, curve_entry(&self.train, " train "));
        }
        entries.extend(self.baselines().into_iter().map(|Baseline { name, line_symbol, colour, value }| {
            Some(vec![coloured(format!("{line_symbol} {name} {}", units::significant_digits(value)), colour)])
        }));
        // A narrow panel always has two legend entries on each line, so that the plot does not move as scores change.
        let lines = entries.chunks(if width < 88 { 2 } else { 4 });
        lines
            .flat_map(|line_entries| text::flow_into_lines(line_entries.iter().flatten().cloned(), "  ", u16::MAX))
            .collect()
    }

    fn draw_plot(&self, buffer: &mut Buffer, area: Rect, zones: &mut ClickZones) {
        let (train_and_valid, x_extent) = ([&self.train, &self.valid], self.run.x_extent(self.viewport));
        let plot_area = curves::draw(buffer, area, &train_and_valid, &self.baselines(), self.viewport, x_extent);
        zones.add_plot(plot_area);
    }

    /// The training curve as a sparkline, with the metric's name and its score.
    fn sparkline_spans(&self, width: u16) -> Option<Vec<Span<'static>>> {
        let [from, to] = self.viewport.visible_x_range(self.run.x_extent(self.viewport));
        let points: Vec<_> = self.train.points.iter().copied().filter(|(x, _)| (from..=to).contains(x)).collect();
        let y_axis = Axis::spanning(points.iter().map(|&(_, score)| score), self.viewport.is_log_scale)?;
        let marks = plot::sparkline(&plot::resample(&points, Axis::linear(from, to), width), y_axis);
        let name = format!("{} ", self.metric()?.name());
        Some(vec![Span::raw(name), coloured(marks, theme::BLUE), strong(format!(" {}", self.score_text(&self.train)?))])
    }
}
