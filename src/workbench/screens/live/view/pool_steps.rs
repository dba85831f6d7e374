//! The detailed view of the histogram pool: its totals, and its slots after each step of growing one tree.
//!
//! A slot holds one node's histogram, and a *grant* is the allocation of a slot to a node. A *step* is a batch of nodes
//! that are expanded together. When a full pool evicts a node's histogram, a child's histogram cannot be found by
//! subtraction and must be summed from rows, which is called a *rebuild*.

use std::collections::BTreeMap;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::pool::{SlotMark, count_text, legend_lines, mark_of};
use crate::engine::progress::{PoolReport, SlotState};
use crate::support::units;
use crate::workbench::screens::live::pool::{PoolView, SlotUse};
use crate::workbench::shell::app::State;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

/// The slots that are in use after the shown step, by index.
type OccupiedSlots = BTreeMap<usize, SlotUse>;

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) {
    let Some(view) = state.pool_view() else { return };
    // The totals come from the newest progress report, so they keep updating while the tree shown stays fixed.
    let newest_sample = state
        .live
        .as_ref()
        .and_then(|live| live.shown_run().latest_resource_sample.as_ref())
        .unwrap_or(&view.resource_sample);
    let totals = totals_lines(&newest_sample.pool, area.width.saturating_sub(4));
    let heights = [Constraint::Length(totals.len() as u16 + 2), Constraint::Fill(1)];
    let [top, rest] = area.layout(&Layout::vertical(heights));
    let inside = theme::draw_panel(buffer, top, "Histogram pool", &format!("run {}", view.run_id));
    RowWriter::new(buffer, inside).lines(totals);

    let list_width = (area.width * 11 / 20).min(64);
    let [step_area, list_area] =
        rest.layout(&Layout::horizontal([Constraint::Fill(1), Constraint::Length(list_width)]));
    let occupied = view.occupied_slots();
    draw_step(buffer, step_area, view, &occupied);
    draw_slots(buffer, list_area, view, &occupied, zones);
}

fn totals_lines(pool: &PoolReport, width: u16) -> Vec<Line<'static>> {
    let size = format!(
        "{} of at most {} slots, {} each. Peak use: {}",
        count_text(pool.slots),
        count_text(pool.max_slots),
        units::bytes(pool.slot_bytes),
        count_text(pool.peak_slots)
    );
    // `growth` lists each time that the pool was enlarged, with the round and the new number of slots.
    let growth_by_round = pool.growth.chunk_by(|one, next| one.round == next.round).map(|resizes| {
        let sizes: Vec<_> = resizes.iter().map(|resize| count_text(resize.slots)).collect();
        format!("{} in round {}", sizes.join(" → "), count_text(resizes[0].round))
    });
    let evictions = match (pool.evictions, pool.rebuilds) {
        (0, _) => "none".to_owned(),
        (evictions, 0) => format!("{}, and none had to be rebuilt", units::count(evictions)),
        (evictions, rebuilds) => format!(
            "{}, and {} rebuilt, which cost about {}",
            units::count(evictions),
            units::count(rebuilds),
            units::seconds(pool.rebuild_seconds)
        ),
    };
    let entries =
        [("size", size), ("growth", growth_by_round.collect::<Vec<_>>().join(", ")), ("evictions", evictions)];
    entries.iter().flat_map(|(name, value)| text::wrap_with_label(name, theme::MUTED, 10, value, width)).collect()
}

/// The state that the grid shows for a slot. `slot_use` is `None` if the slot is free.
fn state_of(slot_use: Option<&SlotUse>) -> SlotState {
    slot_use.map_or(SlotState::Free, |slot_use| {
        if slot_use.grant.evicts { SlotState::TakenByEviction } else { slot_use.grant.state }
    })
}

/// Draws what the step changed, the grid of all slots after it, and a bar for the slots held at each depth.
fn draw_step(buffer: &mut Buffer, area: Rect, view: &PoolView, occupied: &OccupiedSlots) {
    // Only the first steps of a very large tree are recorded. `untraced_steps` counts the rest.
    let step_count = count_text(view.steps().len() as u32 + view.resource_sample.pool.untraced_steps);
    let title = format!("Step {} of {step_count}", count_text(view.step_index as u32 + 1));
    let inside = theme::draw_panel(buffer, area, &title, &format!("round {}", count_text(view.resource_sample.round)));
    if view.resource_sample.pool.untraced_steps > 0 {
        theme::draw_footnote(buffer, inside, &format!("first {} recorded", count_text(view.steps().len() as u32)));
    }
    let Some(step) = view.steps().get(view.step_index) else { return };
    let depths = step.granted.iter().map(|grant| grant.depth);
    let depth_text = match (depths.clone().min().unwrap_or(0), depths.max().unwrap_or(0)) {
        (min_depth, max_depth) if min_depth == max_depth => format!("depth {min_depth}"),
        (min_depth, max_depth) => format!("depths {min_depth} to {max_depth}"),
    };
    let eviction_count = step.granted.iter().filter(|grant| grant.evicts).count();
    let slot_counts = [(step.granted.len(), "granted"), (step.freed.len(), "freed"), (eviction_count, "evicted")];
    let changes = slot_counts
        .into_iter()
        .filter(|&(slot_count, _)| slot_count > 0)
        .map(|(slot_count, verb)| vec![Span::raw(format!("{} {verb}", count_text(slot_count as u32)))]);
    let mut rows = RowWriter::new(buffer, inside);
    rows.lines(text::flow_into_lines(std::iter::once(vec![strong(depth_text)]).chain(changes), " · ", inside.width));

    let states: Vec<_> = (0..view.slot_count()).map(|slot| state_of(occupied.get(&slot)) as u8).collect();
    let legend = legend_lines(&states, inside.width);
    let mut slot_count_by_depth = BTreeMap::<u32, u32>::new();
    occupied.values().for_each(|slot_use| *slot_count_by_depth.entry(slot_use.grant.depth).or_default() += 1);
    // The grid and the bars share the height that is left after the legend, a blank line and the bars' heading.
    let spare_height = rows.remaining.height.saturating_sub(legend.len() as u16 + 2);
    let bars_height = (slot_count_by_depth.len() as u16).min(spare_height / 2);
    let grid = rows.take_rows(spare_height - bars_height);
    let used_grid_height = draw_grid(rows.buffer, grid, view, occupied);
    // Give back the lines that the grid did not use.
    rows.remaining = Rect {
        y: grid.y + used_grid_height,
        height: rows.remaining.height + grid.height - used_grid_height,
        ..rows.remaining
    };
    rows.lines(legend);
    rows.take_rows(1);
    rows.line(muted("slots held, by depth"));
    let max_slot_count = slot_count_by_depth.values().copied().max().unwrap_or(1);
    // The depth and the count beside each bar take 11 columns.
    let bar_width = usize::from(inside.width).saturating_sub(11);
    // If not every depth fits, show the deepest, since those are the ones that change.
    let hidden_depth_count = slot_count_by_depth.len().saturating_sub(rows.remaining.height.into());
    for (depth, slots) in slot_count_by_depth.iter().skip(hidden_depth_count) {
        let bar = coloured(bars::bar_text(f64::from(*slots) / f64::from(max_slot_count), bar_width), theme::BLUE);
        rows.line(vec![Span::raw(format!("{depth:>3} ")), bar, Span::raw(format!(" {}", count_text(*slots)))]);
    }
}

/// Draws a mark for each slot, scrolled to the cursor. Returns the number of lines used.
fn draw_grid(buffer: &mut Buffer, area: Rect, view: &PoolView, occupied: &OccupiedSlots) -> u16 {
    let has_room_for_gaps = view.slot_count() <= usize::from(area.width / 2) * usize::from(area.height);
    let (gap, marks_per_row) = if has_room_for_gaps { (" ", area.width / 2) } else { ("", area.width) };
    let marks_per_row = usize::from(marks_per_row.max(1));
    let mark = |slot: usize| {
        let SlotMark { symbol, colour, .. } = mark_of(state_of(occupied.get(&slot)));
        let style = if slot == view.slot_cursor { theme::SELECTED } else { theme::UNSTYLED.fg(colour) };
        [Span::styled(symbol, style), Span::raw(gap)]
    };
    let visible_range =
        text::visible_range(view.slot_cursor / marks_per_row, view.slot_count().div_ceil(marks_per_row), area.height);
    let line = |row: usize| {
        (row * marks_per_row..view.slot_count().min((row + 1) * marks_per_row)).flat_map(mark).collect::<Line>()
    };
    RowWriter::new(buffer, area).lines(visible_range.clone().map(line).collect());
    visible_range.len() as u16
}

/// Draws a table with a line for each slot.
fn draw_slots(buffer: &mut Buffer, area: Rect, view: &PoolView, occupied: &OccupiedSlots, zones: &mut ClickZones) {
    let inside = theme::draw_panel(buffer, area, "Slots", "* changed in this step");
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(muted(" slot  node parent depth state"));
    let visible_range = text::visible_range(view.slot_cursor, view.slot_count(), rows.remaining.height);
    theme::draw_scroll_indicator(rows.buffer, inside, &visible_range, view.slot_count());
    zones.add_rows(rows.remaining, visible_range.clone());
    for slot in visible_range {
        let Some(&SlotUse { grant, is_new, evicted_node }) = occupied.get(&slot) else {
            rows.list_item(muted(format!(" {slot:>4} {:>18} □ free", "")), slot == view.slot_cursor);
            continue;
        };
        let SlotMark { symbol, name, colour, .. } = mark_of(grant.state);
        let (change_marker, parent) =
            (if is_new { '*' } else { ' ' }, grant.parent.map_or("–".to_owned(), |id| id.to_string()));
        let line = vec![
            Span::raw(format!("{change_marker}{slot:>4} {:>5} {parent:>6} {:>5} ", grant.node, grant.depth)),
            coloured(symbol, colour),
            Span::raw(format!(" {name}")),
            coloured(evicted_node.map(|node| format!(" × {node}")).unwrap_or_default(), theme::RED),
        ];
        rows.list_item(line, slot == view.slot_cursor);
    }
}
