//! Quantises a fitted feature, such as a target statistic, to at most 256 values, so that a row's value takes one byte.

/// Edges are chosen from about this many rows.
const SAMPLE_ROWS: usize = 16_384;
/// A count feature is the number of training rows that share a row's category level. Each of its bucket edges is about
/// this many times the edge before it.
const COUNT_EDGE_GROWTH: f32 = 1.35;
/// A category level that occurs in at least this many rows is frequent. See [`Buckets::from_counts`].
const MIN_FREQUENT_COUNT: u32 = 16;

/// One feature's values for the training rows.
#[derive(Debug, PartialEq)]
pub struct QuantisedFeature {
    /// The value of each bucket.
    pub bucket_values: Vec<f32>,
    /// The bucket of each row.
    pub row_buckets: Vec<u8>,
}

impl QuantisedFeature {
    /// Whether the rows fall in more than one bucket.
    pub fn varies(&self) -> bool {
        self.row_buckets.iter().any(|bucket| *bucket != self.row_buckets[0])
    }
}

/// The ranges that a feature's values are rounded into.
pub struct Buckets {
    /// The minimum value of each bucket but the first.
    edges: Vec<f32>,
    /// For each bucket, the value that its rows are rounded to.
    pub values: Vec<f32>,
}

impl Buckets {
    /// At most `max_buckets` buckets with similar numbers of rows, each at least `min_width` wide.
    pub fn from_quantiles(row_values: &[f32], max_buckets: usize, min_width: f32) -> Self {
        let mut sorted = Vec::from_iter(row_values.iter().copied().step_by(row_values.len().div_ceil(SAMPLE_ROWS)));
        sorted.sort_unstable_by(f32::total_cmp);
        let min_rows = sorted.len().div_ceil(max_buckets);
        let (mut edges, mut values, mut bucket_start) = (Vec::new(), Vec::new(), 0);
        for index in 1..sorted.len() {
            let has_enough_rows = index - bucket_start >= min_rows;
            let is_wide_enough = sorted[index] - sorted[bucket_start] >= min_width;
            if has_enough_rows && is_wide_enough && sorted[index] > sorted[index - 1] {
                // The midpoint of adjacent floats may round down, but the edge must be above the lower value.
                edges.push(sorted[index - 1].midpoint(sorted[index]).max(sorted[index - 1].next_up()));
                values.push(sorted[bucket_start.midpoint(index - 1)]);
                bucket_start = index;
            }
        }
        values.push(sorted[bucket_start.midpoint(sorted.len() - 1)]);
        Self { edges, values }
    }

    /// Buckets that widen geometrically, for a count feature. `counts` has the number of rows in each level.
    ///
    /// A training row's count leaves out the row itself, so it is one less than the count of a new row with the same
    /// level. Trees can identify a frequent level by its count, so no edge should fall between those two counts.
    pub fn from_counts(mut counts: Vec<u32>) -> Self {
        counts.sort_unstable();
        let max_count = counts.last().copied().unwrap_or(0);
        let (mut edges, mut values, mut bucket_min_count) = (Vec::new(), vec![0.0], 1_u32);
        while bucket_min_count <= max_count && edges.len() < usize::from(u8::MAX) {
            if bucket_min_count >= MIN_FREQUENT_COUNT {
                // The edge will separate `bucket_min_count` from the count below it. That is harmless if no level has
                // `bucket_min_count` rows, so move up to such a count if there is one nearby.
                let mut nearby_counts = bucket_min_count..bucket_min_count.saturating_add(bucket_min_count / 4);
                bucket_min_count =
                    nearby_counts.find(|count| counts.binary_search(count).is_err()).unwrap_or(bucket_min_count);
            }
            edges.push(bucket_min_count as f32 - 0.5);
            values.push(bucket_min_count as f32);
            bucket_min_count =
                ((bucket_min_count as f32 * COUNT_EDGE_GROWTH) as u32).max(bucket_min_count.saturating_add(1));
        }
        Self { edges, values }
    }

    #[inline]
    pub fn bucket(&self, value: f32) -> u8 {
        self.edges.partition_point(|&edge| edge <= value) as u8
    }

    pub fn quantise(&self, row_values: &[f32]) -> QuantisedFeature {
        QuantisedFeature {
            bucket_values: self.values.clone(),
            row_buckets: row_values.iter().map(|&value| self.bucket(value)).collect(),
        }
    }
}
