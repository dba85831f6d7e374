//! The viewport of a plot of curves: its scales, visible range and cursor. The Live and Compare views use it.

/// One step of the cursor, as a fraction of the visible range. A step is about one terminal column.
const CURSOR_STEP_FRACTION: f64 = 1.0 / 64.0;
/// Zooming in stops when about this many points are in view.
const MIN_VISIBLE_POINTS: f64 = 6.0;
/// The window of the moving average, in points, at each level of smoothing.
const SMOOTHING_WINDOWS: [usize; 4] = [1, 5, 25, 125];

/// A curve's `(x, score)` points, in ascending order of x. NaN marks an undefined score.
pub type Points = Vec<(f64, f64)>;

#[derive(Debug, Clone, Default)]
pub struct PlotViewport {
    /// An index into the metrics that can be plotted.
    pub metric_index: usize,
    pub is_log_scale: bool,
    /// Whether the x axis is training time in seconds, rather than rounds.
    pub is_x_axis_time: bool,
    /// An index into `SMOOTHING_WINDOWS`.
    smoothing_index: usize,
    /// The fraction of the x axis that is out of view.
    hidden_fraction: f64,
    /// The x coordinate at which the view starts. With `None` the view stays at the right end, and follows a live run.
    start_x: Option<f64>,
    /// The x coordinate of the cursor, if it is shown.
    pub cursor: Option<f64>,
}

/// The x range of the curves, and the positions that the cursor can take.
pub struct CursorTrack {
    /// The lowest and highest x coordinate of the curves.
    pub x_range: [f64; 2],
    /// The x values that the cursor can stop at, in ascending order.
    pub stops: Vec<f64>,
    /// The x coordinate of the best round.
    pub best_x: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ViewportAction {
    /// Moves the cursor this many steps to the right.
    MoveBy(i32),
    NextPoint,
    PreviousPoint,
    /// Moves the cursor to this fraction of the visible range.
    MoveTo(f64),
    /// Moves the cursor to the best round.
    MoveToBest,
    ZoomIn,
    ZoomOut,
}

impl PlotViewport {
    pub fn is_zoomed(&self) -> bool {
        self.hidden_fraction > 0.0
    }

    /// The x range that is in view, out of the curves' full range `[low, high]`.
    pub fn visible_x_range(&self, [low, high]: [f64; 2]) -> [f64; 2] {
        let max_start = low + (high - low) * self.hidden_fraction;
        let start = self.start_x.unwrap_or(max_start).min(max_start).max(low);
        let hidden_on_right = max_start - start;
        [start, high - hidden_on_right]
    }

    /// The moving average's window in points, or `None` if smoothing is off.
    pub fn smoothing_window(&self) -> Option<usize> {
        Some(SMOOTHING_WINDOWS[self.smoothing_index]).filter(|points| *points > 1)
    }

    /// A centred moving average, computed from prefix sums. Unlike a trailing average, it does not shift dips to the
    /// right. Each stretch of defined scores is smoothed separately. Returns `None` if smoothing is off.
    pub fn smooth(&self, points: &[(f64, f64)]) -> Option<Points> {
        let radius = self.smoothing_window()? / 2;
        let smooth_segment = |segment: &[(f64, f64)]| {
            let mut prefix_sums = vec![0.0];
            segment.iter().for_each(|point| prefix_sums.push(prefix_sums[prefix_sums.len() - 1] + point.1));
            let smoothed = segment.iter().enumerate().map(|(index, point)| {
                // Near either end, shrink the window so that it stays centred.
                let radius = radius.min(index).min(segment.len() - 1 - index);
                (point.0, (prefix_sums[index + radius + 1] - prefix_sums[index - radius]) / (2 * radius + 1) as f64)
            });
            smoothed.collect::<Vec<_>>()
        };
        Some(points.chunk_by(|a, b| a.1.is_finite() && b.1.is_finite()).flat_map(smooth_segment).collect())
    }

    /// The point under the cursor, or the last point if there is no cursor. `None` if the curve ends before the cursor.
    pub fn point_at_cursor(&self, points: &[(f64, f64)]) -> Option<(f64, f64)> {
        let last = *points.last()?;
        let Some(cursor) = self.cursor else { return Some(last) };
        points[..points.partition_point(|point| point.0 <= cursor)].last().copied().filter(|_| cursor <= last.0)
    }

    pub fn cycle_smoothing(&mut self) {
        self.smoothing_index = (self.smoothing_index + 1) % SMOOTHING_WINDOWS.len();
    }

    pub fn toggle_x_axis(&mut self) {
        self.is_x_axis_time = !self.is_x_axis_time;
        self.cursor = None;
        self.start_x = None;
    }

    /// Toggles a zoom that hides the first quarter of the curves, where scores change so much that the rest looks
    /// flat.
    pub fn toggle_zoom(&mut self) {
        self.hidden_fraction = if self.is_zoomed() { 0.0 } else { 0.25 };
        self.start_x = None;
        self.cursor = None;
    }

    /// Clears the cursor, or the zoom if there is no cursor. Returns false if there was neither.
    pub fn clear_cursor_or_zoom(&mut self) -> bool {
        self.start_x = None;
        if self.cursor.take().is_some() {
            return true;
        }
        let was_zoomed = self.is_zoomed();
        self.hidden_fraction = 0.0;
        was_zoomed
    }

    pub fn apply_action(&mut self, action: ViewportAction, track: &CursorTrack) {
        let ([view_start, view_end], stops) = (self.visible_x_range(track.x_range), &track.stops);
        let Some(last_index) = stops.len().checked_sub(1) else { return };
        // These three closures return the index in `stops` of the stop nearest to `x`, after it, and before it.
        let nearest_index = |x: f64| {
            let after = stops.partition_point(|stop| *stop < x).min(last_index);
            let is_previous_nearer = after > 0 && x - stops[after - 1] < stops[after] - x;
            if is_previous_nearer { after - 1 } else { after }
        };
        let index_after = |x: f64| stops.partition_point(|stop| *stop <= x).min(last_index);
        let index_before = |x: f64| stops.partition_point(|stop| *stop < x).saturating_sub(1);
        let stop_index = match (action, self.cursor) {
            (ViewportAction::ZoomIn, _) => return self.scale_visible_range(0.5, track),
            (ViewportAction::ZoomOut, _) => return self.scale_visible_range(2.0, track),
            (ViewportAction::MoveTo(fraction), _) => nearest_index(view_start + fraction * (view_end - view_start)),
            (ViewportAction::MoveToBest, _) => nearest_index(track.best_x.unwrap_or(view_end)),
            // The first move only shows the cursor: at the best round if that is in view, or else at the right edge.
            (_, None) => {
                nearest_index(track.best_x.filter(|best| (view_start..=view_end).contains(best)).unwrap_or(view_end))
            }
            (ViewportAction::NextPoint, Some(cursor)) => index_after(cursor),
            (ViewportAction::PreviousPoint, Some(cursor)) => index_before(cursor),
            (ViewportAction::MoveBy(steps), Some(cursor)) => {
                let index = nearest_index(cursor + f64::from(steps) * CURSOR_STEP_FRACTION * (view_end - view_start));
                // Always move by at least one point.
                if steps > 0 { index.max(index_after(cursor)) } else { index.min(index_before(cursor)) }
            }
        };
        let cursor = stops[stop_index];
        self.cursor = Some(cursor);
        // Scroll just far enough to keep the cursor in view.
        let view_width = view_end - view_start;
        self.start_x = Some(view_start.min(cursor).max(cursor - view_width));
    }

    fn scale_visible_range(&mut self, factor: f64, track: &CursorTrack) {
        let min_fraction = (MIN_VISIBLE_POINTS / track.stops.len() as f64).min(1.0);
        let visible_fraction = ((1.0 - self.hidden_fraction) * factor).clamp(min_fraction, 1.0);
        self.hidden_fraction = 1.0 - visible_fraction;
        // Centre the view on the cursor, if there is one.
        self.start_x =
            self.cursor.map(|cursor| cursor - (track.x_range[1] - track.x_range[0]) * visible_fraction / 2.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursor_rests_on_points_and_stays_in_view() {
        let track = CursorTrack {
            x_range: [0.0, 6400.0],
            stops: (1..=640).map(|index| f64::from(index * 10)).collect(),
            best_x: Some(5000.0),
        };
        let mut viewport = PlotViewport::default();
        let mut cursor_and_range_after = |action| {
            viewport.apply_action(action, &track);
            (viewport.cursor.unwrap(), viewport.visible_x_range(track.x_range))
        };
        assert_eq!(cursor_and_range_after(ViewportAction::MoveBy(-1)), (5000.0, [0.0, 6400.0]));
        assert_eq!(cursor_and_range_after(ViewportAction::MoveBy(-10)).0, 4000.0);
        assert_eq!(cursor_and_range_after(ViewportAction::NextPoint).0, 4010.0);
        assert_eq!(cursor_and_range_after(ViewportAction::ZoomIn).1, [2410.0, 5610.0]);
        assert_eq!(cursor_and_range_after(ViewportAction::MoveTo(0.0)).0, 2410.0);
        assert_eq!(cursor_and_range_after(ViewportAction::MoveBy(-1)), (2360.0, [2360.0, 5560.0]));
        assert_eq!(cursor_and_range_after(ViewportAction::ZoomOut).1, [0.0, 6400.0]);
    }

    #[test]
    fn smoothing_is_off_by_default_and_keeps_gaps() {
        let points: Points = (0..).map(f64::from).zip([0.0, 0.0, 10.0, 0.0, 0.0, f64::NAN, 7.0]).collect();
        let mut viewport = PlotViewport::default();
        assert_eq!(viewport.smooth(&points), None);
        viewport.cycle_smoothing();
        let smoothed = viewport.smooth(&points).unwrap();
        assert!(smoothed[2].1 == 2.0 && smoothed[5].1.is_nan() && smoothed[6].1 == 7.0, "{smoothed:?}");
    }
}
