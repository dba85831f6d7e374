//! The embedded PTX, and the block size of each of boosting's kernels. `kernels/build.py` makes the PTX.

use super::driver::{Kernel, Module, Stream};
use crate::error::Result;
use crate::trees::binning::SHARED_BINS;

/// All that a block can have on Turing. `kernels/build.py --check` sees that the kernels declare no more.
const HISTOGRAM_BYTES: u32 = 8 * SHARED_BINS;
const _: () = assert!(HISTOGRAM_BYTES <= 64 << 10);

macro_rules! ptx {
    ($file:ident) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", stringify!($file), ".ptx"))
    };
}
pub(super) use ptx;

macro_rules! kernels {
    ($($file:ident: { $($name:ident($threads:expr $(, $shared:expr)?)),* $(,)? })*) => {
        pub struct Kernels {
            $($(pub $name: Kernel,)*)*
        }

        impl Kernels {
            pub fn load(stream: &Stream) -> Result<Self> {
                $(let $file = Module::load(stream, ptx!($file))?;)*
                Ok(Self { $($($name: $file.kernel(stringify!($name), $threads, 0 $(+ $shared)?)?,)*)* })
            }
        }
    };
}

kernels! {
    summary: { summarise_numbers(256), count_levels(256) }
    binning: { bin_rows(256), copy_to_columns(256) }
    sort: { sort_count_32(256), sort_count_64(256), sort_scan(256), sort_scatter_32(256), sort_scatter_64(256) }
    gradients: {
        normalise_margins(256),
        measure_plain_gradients(256),
        quantise_plain_gradients(256),
        measure_gradients(256),
        quantise_gradients(256),
    }
    ranking: {
        key_by_margin(256),
        key_by_query(256),
        gather_ranked(256),
        sum_lambdas(256),
        place_lambdas(256),
        score_queries(256),
        total_runs(256),
        accumulate_runs(256),
        sum_area(256),
    }
    refit: { tag_leaves(256), count_digits(256), choose_digits(256), sum_pulls(256), settle_leaves(256) }
    partition: { sample_rows(256), open_step(512), partition_rows(256), partition_sparse_rows(256) }
    histogram: {
        schedule_histograms(512),
        sum_narrow(512, HISTOGRAM_BYTES),
        sum_wide(512, HISTOGRAM_BYTES),
        count_narrow(512, HISTOGRAM_BYTES),
        count_wide(512, HISTOGRAM_BYTES),
    }
    sparse: { sum_sparse(256), fill_zeros(256) }
    split: { split_numbers(128), split_bounded_numbers(128), split_categories(256), choose_splits(256), close_nodes(256) }
    update: { add_trees(256) }
    metrics: { open_tallies(32), sum_plain_terms(256), sum_terms(256), divide_by_label(256), count_pairs(256) }
    report: { copy_report(256) }
}

/// The rows that a block divides at a time, as in `kernels/trees/tile.cuh`.
pub const TILE: usize = 2048;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Objective;

    #[test]
    fn the_kernels_have_the_hosts_numbers() {
        let shared_bins = format!("constexpr u32 SHARED_BINS = {SHARED_BINS};");
        assert!(include_str!("../../../kernels/trees/histogram.cu").contains(&shared_bins));
        let (_, list) = include_str!("../../../kernels/trees/tables.cuh").split_once("enum Objective : u32 {").unwrap();
        for (number, name) in list.split_once('}').unwrap().0.split(',').enumerate() {
            let objective: Objective = serde_json::from_value(name.trim().to_lowercase().into()).unwrap();
            assert_eq!(objective as usize, number, "{name}");
        }
    }
}
