//! Draws the histogram pool, in which each slot holds one node's gradient histogram. It shows what each slot held when
//! the pool was fullest in the most recent round.
//!
//! A histogram is *built* from its node's rows, or *subtracted*: found as the parent's histogram minus the sibling's.
//! A full pool *evicts* a histogram to free its slot. A child of that node then cannot use subtraction, so its
//! histogram is built from rows too, which is called a *rebuild*.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::{Line, Span};

use crate::engine::progress::{PoolReport, SlotState};
use crate::support::units;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted};

/// How a slot in one state is drawn.
pub struct SlotMark {
    state: SlotState,
    pub symbol: &'static str,
    pub name: &'static str,
    pub colour: Color,
}

const MARKS: [SlotMark; 6] = [
    SlotMark { state: SlotState::Built, symbol: "■", name: "built", colour: theme::BLUE },
    SlotMark { state: SlotState::Subtracted, symbol: "▣", name: "subtracted", colour: theme::GREEN },
    SlotMark { state: SlotState::Rebuilt, symbol: "◆", name: "rebuilt", colour: theme::ORANGE },
    SlotMark { state: SlotState::TakenByEviction, symbol: "×", name: "evicted", colour: theme::RED },
    SlotMark { state: SlotState::Free, symbol: "□", name: "free", colour: theme::GREY },
    SlotMark { state: SlotState::ReservedUnfilled, symbol: "▫", name: "unused", colour: theme::GREY },
];

pub fn draw(buffer: &mut Buffer, area: Rect, pool: Option<&PoolReport>) {
    let detail = pool.map(|pool| format!("peak {} of {} slots", count_text(pool.peak_slots), count_text(pool.slots)));
    let inside = theme::draw_panel(buffer, area, "Histogram pool", &detail.unwrap_or_default());
    let Some(pool) = pool else {
        return text::draw_centred_message(buffer, inside, vec![muted("Shown after the first round.").into()]);
    };
    // There is one byte for each slot, which is its `SlotState`.
    let states = pool.states.as_bytes();
    let mut legend = legend_lines(states, inside.width).into_iter();
    let counts_by_depth: Vec<String> = pool.histograms_by_depth.iter().map(u32::to_string).collect();
    let (width, height) = (usize::from(inside.width), usize::from(inside.height));

    // If not everything fits, the order of priority is: the grid of slots, the legend's first line, the evictions, and
    // then the rest.
    let mut lines = slot_grid_lines(states, width, height.saturating_sub(2).clamp(1, 3));
    lines.extend(legend.next());
    let evictions = eviction_lines(pool, inside.width, height.saturating_sub(lines.len()));
    lines.extend(legend.take(height.saturating_sub(lines.len() + evictions.len())));
    lines.extend(evictions);
    lines.push(vec![muted("by depth "), Span::raw(counts_by_depth.join(" "))].into());
    lines.push(
        muted(format!("{} per slot · max {} slots", units::bytes(pool.slot_bytes), count_text(pool.max_slots))).into(),
    );
    RowWriter::new(buffer, inside).lines(lines);
}

/// The legend, which lists only the states that occur. `states` has each slot's `SlotState` as a byte.
pub fn legend_lines(states: &[u8], width: u16) -> Vec<Line<'static>> {
    let legend = MARKS.iter().filter(|mark| states.contains(&(mark.state as u8)));
    let legend =
        legend.map(|&SlotMark { symbol, name, colour, .. }| vec![coloured(symbol, colour), muted(format!(" {name}"))]);
    text::flow_into_lines(legend, if width < 60 { " " } else { "  " }, width)
}

pub fn mark_of(state: SlotState) -> SlotMark {
    let unknown = SlotMark { state, symbol: "?", name: "", colour: theme::GREY };
    MARKS.into_iter().find(|mark| mark.state == state).unwrap_or(unknown)
}

pub fn count_text(number: u32) -> String {
    units::count(number.into())
}

fn slot_grid_lines(states: &[u8], width: usize, height: usize) -> Vec<Line<'static>> {
    // Adjacent square symbols touch in many fonts, so space them out if there is room.
    let gap = if states.len() <= width / 2 * (height - 1).max(1) { " " } else { "" };
    let marks_per_row = width / (1 + gap.len());
    let span_for_slots = |slots: &[u8]| {
        // A mark for several slots shows any eviction among them, or else their commonest state.
        let count_in_state = |state: SlotState| slots.iter().filter(|slot| **slot == state as u8).count();
        let chosen_mark = MARKS
            .iter()
            .filter(|mark| count_in_state(mark.state) > 0)
            .max_by_key(|mark| (mark.state == SlotState::TakenByEviction, count_in_state(mark.state)));
        chosen_mark.map_or(Span::raw(format!("?{gap}")), |&SlotMark { symbol, colour, .. }| {
            coloured(format!("{symbol}{gap}"), colour)
        })
    };
    if states.len() <= marks_per_row * height {
        return states.chunks(marks_per_row.max(1)).map(|row| row.chunks(1).map(span_for_slots).collect()).collect();
    }
    // Not every slot fits, so each mark stands for several, and a note after the last mark says how many.
    const SCALE_NOTE_WIDTH: usize = 14;
    let slots_per_mark = states.len().div_ceil((marks_per_row * height).saturating_sub(SCALE_NOTE_WIDTH).max(1));
    let mut cells: Vec<Span> = states.chunks(slots_per_mark).map(span_for_slots).collect();
    cells.extend(format!(" {slots_per_mark} per mark").chars().map(muted));
    cells.chunks(marks_per_row).map(|row| Line::from(row.to_vec())).collect()
}

fn eviction_lines(pool: &PoolReport, width: u16, max_lines: usize) -> Vec<Line<'static>> {
    let evicted = format!("{} evicted", units::count(pool.evictions));
    match (pool.evictions, pool.rebuilds) {
        (0, 0) => vec!["no evictions".into()],
        (_, 0) => vec![format!("{evicted}, none rebuilt").into()],
        (_, rebuilds) => {
            let (rebuilt, time_lost) = (units::count(rebuilds), units::seconds(pool.rebuild_seconds));
            let warning_with_hint =
                |hint| text::warning_lines(&[format!("{evicted}, {rebuilt} rebuilt in {time_lost}: {hint}")], width);
            let full_warning = warning_with_hint("raise memory.histogram_slots or budget");
            if full_warning.len() <= max_lines { full_warning } else { warning_with_hint("add slots") }
        }
    }
}
