//! Draws how a matrix factorization bucketed its users and items by length.
//!
//! Each user, or each item, is a *row* of a sparse matrix, whose nonzeros are the user-item *pairs*. A row's *length*
//! is its number of nonzeros. A bucket holds the rows whose lengths are from its `shortest` to its `longest`.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Span;

use crate::engine::progress::{ReadyReport, RowBucket, Side};
use crate::support::units;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted};

/// A table of users or items that is at least this wide has unabbreviated counts and a bar.
const MIN_WIDTH_FOR_BARS: u16 = 34;
const PERCENTAGE_WIDTH: usize = 5;

pub fn draw(buffer: &mut Buffer, area: Rect, ready_report: Option<&ReadyReport>) {
    let inside = theme::draw_panel(buffer, area, "Rows by length", "and share of pairs");
    let buckets = ready_report.map_or(&[][..], |ready_report| &ready_report.buckets);
    if buckets.is_empty() {
        let message =
            if ready_report.is_some() { "This run's rows are not bucketed." } else { "Shown once the data is read." };
        return text::draw_centred_message(buffer, inside, vec![muted(message).into()]);
    }
    // The users' buckets get one table, and the items' buckets another.
    let buckets_by_side: Vec<_> = buckets.chunk_by(|a, b| a.side == b.side).collect();
    let spacing = if inside.width < 60 { 2 } else { 4 };
    let areas = Layout::horizontal(vec![Constraint::Fill(1); buckets_by_side.len()]).spacing(spacing).split(inside);
    for (area, buckets_of_side) in areas.iter().zip(buckets_by_side) {
        draw_bucket_table(buffer, *area, &merge_buckets(buckets_of_side, usize::from(area.height.saturating_sub(1))));
    }
    // Very long rows are cut into several pieces for processing. `work_units` counts a bucket's pieces.
    let buckets_with_cut_rows = buckets.iter().filter(|bucket| bucket.work_units > bucket.rows);
    let cut_row_count: u64 = buckets_with_cut_rows.clone().map(|bucket| bucket.rows).sum();
    let piece_count: u64 = buckets_with_cut_rows.map(|bucket| bucket.work_units).sum();
    if cut_row_count > 0 {
        let note = format!("{} longest cut into {} pieces", units::count(cut_row_count), units::count(piece_count));
        theme::draw_footnote(buffer, inside, &note);
    }
}

/// Merges the adjacent buckets that hold the fewest pairs, until at most `max_buckets` buckets remain.
fn merge_buckets(buckets: &[RowBucket], max_buckets: usize) -> Vec<RowBucket> {
    let mut buckets = buckets.to_vec();
    while buckets.len() > max_buckets
        && let Some(index) =
            (1..buckets.len()).min_by_key(|&index| buckets[index - 1].nonzeros + buckets[index].nonzeros)
    {
        let (next_bucket, merged_bucket) = (buckets.remove(index), &mut buckets[index - 1]);
        merged_bucket.longest = next_bucket.longest;
        merged_bucket.rows += next_bucket.rows;
        merged_bucket.nonzeros += next_bucket.nonzeros;
    }
    buckets
}

fn draw_bucket_table(buffer: &mut Buffer, area: Rect, buckets: &[RowBucket]) {
    let Some(first) = buckets.first() else { return };
    let is_wide = area.width >= MIN_WIDTH_FOR_BARS;
    let count_text = if is_wide { units::count } else { short_count };
    let total_nonzeros = buckets.iter().map(|bucket| bucket.nonzeros).sum::<u64>().max(1) as f64;
    let max_nonzeros = buckets.iter().map(|bucket| bucket.nonzeros).max().unwrap_or(0) as f64;
    let length_range_text = |bucket: &RowBucket| match [bucket.shortest, bucket.longest].map(count_text) {
        [shortest, longest] if shortest == longest => shortest,
        [shortest, longest] => format!("{shortest}–{longest}"),
    };
    let column_width = |cell: &dyn Fn(&RowBucket) -> String| {
        buckets.iter().map(|bucket| text::width(&cell(bucket))).fold(5, usize::max)
    };
    let length_width = column_width(&length_range_text).max("length".len());
    let row_count_width = column_width(&|bucket| count_text(bucket.rows)) + 1;
    let bar_width = usize::from(area.width).saturating_sub(length_width + row_count_width + PERCENTAGE_WIDTH);
    let leading_cells = |length: &str, row_count: &str| {
        text::align_left(length, length_width) + &text::align_right(row_count, row_count_width)
    };
    let mut writer = RowWriter::new(buffer, area);
    let side = if first.side == Side::Users { "users" } else { "items" };
    writer.line(muted(
        leading_cells("length", side)
            + &if bar_width > 0 { text::align_right("pairs", bar_width + PERCENTAGE_WIDTH) } else { String::new() },
    ));
    for bucket in buckets {
        let bar = bars::bar_text(bucket.nonzeros as f64 / max_nonzeros, bar_width.saturating_sub(3));
        let bar = if is_wide { format!("  {bar}") } else { String::new() };
        writer.line(vec![
            Span::raw(leading_cells(&length_range_text(bucket), &count_text(bucket.rows))),
            coloured(text::align_left(&bar, bar_width), theme::GREEN),
            Span::raw(format!("{:3.0} %", 100.0 * bucket.nonzeros as f64 / total_nonzeros)),
        ]);
    }
}

/// `999`, `12k` or `25M`.
fn short_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_500 => format!("{}k", (count + 500) / 1000),
        _ => format!("{}M", (count + 500_000) / 1_000_000),
    }
}
