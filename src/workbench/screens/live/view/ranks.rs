//! Draws each MPI rank's device, memory, and time spent waiting for the other ranks.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::runs::RankRecord;
use crate::support::units;
use crate::workbench::widgets::text::RowWriter;
use crate::workbench::widgets::theme::{self, muted};

/// The panel's height, including borders. It is 0 if space is short. The caller then draws the ranks in place of
/// another panel.
pub fn height(ranks: &[RankRecord], available_height: u16) -> u16 {
    if ranks.is_empty() || available_height < 26 {
        0
    } else {
        (ranks.len().min(usize::from(available_height / 5)) + 2) as u16
    }
}

pub fn draw(buffer: &mut Buffer, area: Rect, ranks: &[RankRecord]) {
    let Some(first_rank) = ranks.first().filter(|_| area.height > 2) else { return };
    let available_height = usize::from(area.height - 2);
    let mut listed_ranks = Vec::from_iter(ranks.iter().enumerate());
    // An exchange is a sum across all the ranks (an allreduce). The first rank's totals are the ones shown.
    let [exchanged_bytes_text, exchange_time_text] =
        [units::bytes(first_rank.load.exchanged_bytes), units::seconds(first_rank.load.exchange_seconds)];
    let mut detail = ranks.len().to_string();
    if listed_ranks.len() > available_height {
        // If there are too many ranks to show, list the slowest, which are the ones that wait least.
        listed_ranks.sort_by(|(_, one), (_, other)| one.load.wait_seconds.total_cmp(&other.load.wait_seconds));
        detail += &format!(" · the {available_height} slowest");
    }
    let inside = theme::draw_panel(buffer, area, "Ranks", &detail);
    theme::draw_footnote(buffer, inside, &format!("{exchanged_bytes_text} exchanged in {exchange_time_text}"));
    let rank_number_width = (ranks.len() - 1).to_string().len();
    let line = |(rank_number, rank): (usize, &RankRecord)| {
        let RankRecord { rank_device: placement, load: workload } = rank;
        let (rows, peak_memory) = (units::counted(workload.rows, "row"), units::bytes(workload.peak_bytes));
        let workload_text = format!(
            "{:<7} {peak_memory:>9}  waited {:>7} {rows:>16}  ",
            placement.device,
            units::seconds(workload.wait_seconds)
        );
        let location_text = format!("{} · {}", placement.host, placement.device_name);
        Line::from(vec![
            muted(format!("{rank_number:>rank_number_width$} ")),
            workload_text.into(),
            muted(location_text),
        ])
    };
    RowWriter::new(buffer, inside).lines(listed_ranks.into_iter().take(available_height).map(line).collect::<Vec<_>>());
}
