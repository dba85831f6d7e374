//! Computes the points and weights of Gauss-Legendre quadrature on the interval from 0 to 1, for TreeSHAP's integral.

/// Quadrature points are processed this many at a time. One batch integrates SHAP's polynomial exactly for a
/// root-to-leaf path with up to eight distinct columns.
pub const POINTS: usize = 4;

/// A function's values at one batch of points.
pub type PointValues = [f64; POINTS];

/// Returns `batch_count` batches of [`POINTS`] quadrature points, each batch as `(points, weights)`. The points are the
/// roots of a Legendre polynomial, found by Newton's method and mapped to 0..1.
pub fn gauss_legendre(batch_count: usize) -> Vec<(PointValues, PointValues)> {
    let point_count = batch_count * POINTS;
    let point_and_weight = |index: usize| {
        // Start from the usual cosine approximation to the root, and take eight Newton steps.
        let (mut x, mut derivative) =
            ((std::f64::consts::PI * (index as f64 + 0.75) / (point_count as f64 + 0.5)).cos(), 1.0);
        for _ in 0..8 {
            // Bonnet's recursion gives the value at `x` of the Legendre polynomials of degree `point_count` and of
            // one degree less.
            let degrees = (1..=point_count).map(|degree| degree as f64);
            let (value, previous_value) = degrees.fold((1.0, 0.0), |(value, previous_value), n| {
                (((2.0 * n - 1.0) * x * value - (n - 1.0) * previous_value) / n, value)
            });
            derivative = point_count as f64 * (x * value - previous_value) / (x * x - 1.0);
            x -= value / derivative;
        }
        ((1.0 + x) / 2.0, 1.0 / ((1.0 - x * x) * derivative * derivative))
    };
    let make_batch = |batch: usize| {
        let pairs: [_; POINTS] = std::array::from_fn(|index| point_and_weight(batch * POINTS + index));
        (pairs.map(|(point, _)| point), pairs.map(|(_, weight)| weight))
    };
    (0..batch_count).map(make_batch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_is_exact_up_to_its_degree() {
        for batch_count in [1, 2, 9] {
            let degree = (2 * POINTS * batch_count - 1) as i32;
            let terms =
                gauss_legendre(batch_count).into_iter().flat_map(|(points, weights)| points.into_iter().zip(weights));
            let integral: f64 = terms.map(|(t, weight)| weight * t.powi(degree)).sum();
            // The exact integral of tⁿ from 0 to 1 is 1 / (n + 1).
            assert!((integral * f64::from(degree + 1) - 1.0).abs() < 1e-12, "{batch_count}");
        }
    }
}
