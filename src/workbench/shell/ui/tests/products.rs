//! Tests the panels of SVD and nearest-neighbour runs, which show the timings of their matrix products.

use super::{LARGE, SMALL, assert_screen_snapshot, render, state_after};
use crate::config::ModelKind;
use crate::engine::progress::{DataPass, MatrixProductsReport, NeighborStats, ProductTime, Progress, Spectrum};
use crate::runs::{JournalEntry, Record};
use crate::workbench::screens::results::lookups::LookupQuery;
use crate::workbench::shell::app::fixtures::*;
use crate::workbench::shell::app::{Event, State};

/// The totals for one matrix product: its number of calls, their time, and the bytes in the operands and result of the
/// largest call.
fn product_time(name: &str, operand_kinds: &str, calls: u64, seconds: f64, bytes: u64) -> ProductTime {
    ProductTime { name: name.into(), operand_kinds: operand_kinds.into(), calls, seconds, bytes }
}

/// Made-up singular values, which converge as the rounds go on.
fn spectrum(round: u32) -> Spectrum {
    let convergence = 1.0 - 0.5_f32.powi(round as i32);
    let singular_values = (1..=32_u8).map(|index| 90.0 * convergence / f32::from(index).sqrt()).collect();
    Spectrum { round, singular_values, explained_variance: Some(0.3 * f64::from(convergence)) }
}

fn live_state_with_reports(
    record: Record,
    earlier_entries: Vec<JournalEntry>,
    reports: impl IntoIterator<Item = Progress>,
) -> State {
    let entries = earlier_entries
        .into_iter()
        .chain(reports.into_iter().map(|progress| JournalEntry { time: time_at(1.0), progress }));
    state_after(state_with_runs(vec![record.clone()]), [Event::RunUpdated(record, entries.collect())], "")
}

fn assert_draws_at_any_size(state: &State) {
    // The test is that drawing does not panic.
    for size in [(1, 1), (40, 12), (60, 20), (61, 17), (300, 90)] {
        assert_eq!(render(state, size).buffer().area.width, size.0);
    }
}

#[test]
fn svd_shows_its_spectrum_and_each_products_time_and_bytes() {
    let times = vec![
        product_time("XV", "sparse × dense", 13, 0.026, 90 << 20),
        product_time("eigen", "on the host", 25, 0.01, 18_432),
        product_time("XᵀY", "sparse × dense", 12, 0.048, 90 << 20),
    ];
    let report =
        |round| MatrixProductsReport { times: times.clone(), spectrum: Some(spectrum(round)), neighbor_stats: None };
    let record = Record { kind: ModelKind::Svd, ..running_factorization_record("0008") };
    let state =
        live_state_with_reports(record, factorization_journal(), (1..=12).map(report).map(Progress::MatrixProducts));
    assert_screen_snapshot("live_svd", &state, SMALL);
    assert_draws_at_any_size(&state);

    let Spectrum { singular_values, explained_variance, .. } = spectrum(12);
    let record =
        Record { kind: ModelKind::Svd, singular_values, explained_variance, ..finished_factorization_record("0008") };
    let lookup_event =
        Event::LookupAnswered("0008".into(), LookupQuery::InitialUser, Ok(lookup_result(&LookupQuery::InitialUser)));
    // The key 5 opens the Results screen.
    let results = state_after(state_after(state_with_runs(vec![record]), [], "5"), [lookup_event], "");
    assert!(render(&results, LARGE).to_string().contains("explained variance 29.99 %"));
    assert_draws_at_any_size(&results);
}

#[test]
fn neighbours_show_their_blocks_and_the_reasons_for_a_recommendation() {
    // The mean similarity of an item's nearest neighbour, of its second nearest, and so on.
    let mean_similarity_by_rank = (1..=100_u8).map(|rank| 0.6 / f32::from(rank).sqrt()).collect();
    let neighbor_stats = Some(NeighborStats {
        items: 12_000,
        // The items are compared a block at a time. A pair of items is found if they share a user.
        blocks: 3,
        found_pairs: 41_000_000,
        kept_pairs: 1_150_000,
        mean_similarity_by_rank,
    });
    let times = vec![
        product_time("XᵀX", "sparse × sparse", 3, 0.03, 140 << 20),
        product_time("top", "of each row", 3, 0.006, 99 << 20),
    ];
    let reports = [
        Progress::MatrixProducts(MatrixProductsReport { times, spectrum: None, neighbor_stats }),
        // In this pass, `rows` and `total_rows` count items.
        Progress::Preparing { pass: DataPass::Comparing, rows: 12_000, total_rows: 40_000, memory: Default::default() },
    ];
    let state = live_state_with_reports(
        Record { kind: ModelKind::Neighbors, ..running_factorization_record("0008") },
        Vec::new(),
        reports,
    );
    assert_screen_snapshot("live_neighbors", &state, SMALL);
    assert_draws_at_any_size(&state);

    let mut answer_with_reasons = lookup_result(&LookupQuery::InitialUser);
    // The reasons for a recommendation are the user's items that led to it, each with its fraction of the score.
    answer_with_reasons.suggestions[0].reasons = answer_with_reasons.history.clone();
    answer_with_reasons.suggestions[0]
        .reasons
        .iter_mut()
        .zip([0.75, 0.25])
        .for_each(|(reason, fraction)| reason.value = fraction);
    let results_screen = state_after(
        state_with_runs(vec![Record { kind: ModelKind::Neighbors, ..finished_factorization_record("0008") }]),
        [],
        "5",
    );
    let results = state_after(
        results_screen,
        [Event::LookupAnswered("0008".into(), LookupQuery::InitialUser, Ok(answer_with_reasons))],
        "",
    );
    assert_screen_snapshot("results_reasons", &results, SMALL);
    assert_draws_at_any_size(&results);
}
