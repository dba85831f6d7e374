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
        if let Some(new_dot) = dot.filter(|_| dot != previous) {
            // At the start of the curve or after a gap, this draws only the new dot.
            connect_dots(&mut strokes, previous.unwrap_or(new_dot), new_dot);
        }
        previous = dot;
    }
    strokes
}

/// Extends the strokes to cover a straight line from one dot to the next.
fn connect_dots(strokes: &mut [Stroke], (from_column, from_height): Dot, (to_column, to_height): Dot) {
    let slope = (to_height as f64 - from_height as f64) / to_column.saturating_sub(from_column).max(1) as f64;
    let mut previous_height = from_height;
    // The first dot's column is already drawn, so skip it unless both dots are in that column.
    let first_column = (from_column + 1).min(to_column);
    for (column, stroke) in strokes.iter_mut().enumerate().take(to_column + 1).skip(first_column) {
        let height = (to_height as f64 - slope * (to_column - column) as f64 + 0.5) as usize;
        // Start one dot from the previous height, in the line's direction. This keeps a gentle slope one dot thick.
        let start_height =
            previous_height + usize::from(height > previous_height) - usize::from(height < previous_height);
        let (low, high) = stroke.unwrap_or((height, height));
        *stroke = Some((low.min(start_height).min(height), high.max(start_height).max(height)));
        previous_height = height;
    }
}
