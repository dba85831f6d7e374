//! Downsamples a curve to one vertical stroke for each column of braille dots (min-max decimation). A stroke spans the
//! lowest and the highest point in its column, so no spike is lost however many points there are.

/// The column of a dot, and its height above the bottom.
type Dot = (usize, usize);
/// The lowest and the highest dot in a column.
type Stroke = Option<(usize, usize)>;

/// One stroke for each of `width` columns of dots. A `None` in `dots` is a gap in the curve.
pub fn strokes(dots: impl Iterator<Item = Option<Dot>>, width: usize) -> Vec<Stroke> {
    let mut strokes = vec![None; width];
    let mut previous = None;
    for dot in dots {
        if let Some(to) = dot.filter(|_| dot != previous) {
            connect_dots(&mut strokes, previous.unwrap_or(to), to);
        }
        previous = dot;
    }
    strokes
}

fn connect_dots(strokes: &mut [Stroke], from: Dot, to: Dot) {
    let slope = (to.1 as f64 - from.1 as f64) / to.0.saturating_sub(from.0).max(1) as f64;
    let mut previous = from.1;
    for (column, stroke) in strokes.iter_mut().enumerate().take(to.0 + 1).skip((from.0 + 1).min(to.0)) {
        let height = (to.1 as f64 - slope * (to.0 - column) as f64 + 0.5) as usize;
        // Start one dot past the previous height, which keeps a gentle slope one dot thick.
        let start = previous + usize::from(height > previous) - usize::from(height < previous);
        let (low, high) = stroke.unwrap_or((height, height));
        *stroke = Some((low.min(start).min(height), high.max(start).max(height)));
        previous = height;
    }
}
