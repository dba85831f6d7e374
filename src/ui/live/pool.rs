//! The histogram pool: what each slot held at the fullest step of the latest round.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::{Line, Span};

use crate::progress::{PoolReport, SlotState};
use crate::ui::text::{self, Rows};
use crate::ui::theme::{self, coloured, muted};
use crate::units;

/// Most telling first: where one mark stands for several slots, it shows the first of these.
const MARKS: [(SlotState, &str, &str, Color); 5] = [
    (SlotState::Evicted, "×", "evicted", theme::RED),
    (SlotState::Built, "■", "built", theme::BLUE),
    (SlotState::Subtracted, "▣", "subtracted", theme::GREEN),
    (SlotState::Unused, "▫", "unused", theme::GREY),
    (SlotState::Free, "□", "free", theme::GREY),
];

pub fn draw(buffer: &mut Buffer, area: Rect, pool: Option<&PoolReport>) {
    let detail = pool.map(|pool| format!("peak {} of {} slots", count(pool.peak), count(pool.slots)));
    let inside = theme::panel(buffer, area, "Histogram pool", &detail.unwrap_or_default());
    let Some(pool) = pool else {
        return text::notice(buffer, inside, vec![muted("Slots show from the first round.").into()]);
    };
    let states = pool.states.as_bytes();
    let legend = MARKS.iter().filter(|mark| states.contains(&(mark.0 as u8)));
    let legend = legend.map(|&(_, mark, name, colour)| vec![coloured(mark, colour), muted(format!(" {name}"))]);
    let mut below = text::flow(legend, " ", inside.width);
    below.extend(advice(pool, inside.width));
    let depths: Vec<String> = pool.by_depth.iter().map(u32::to_string).collect();
    let optional = [
        Line::from(vec![muted("by depth "), Span::raw(depths.join(" "))]),
        muted(format!("{} a slot · may grow to {}", units::bytes(pool.slot_bytes), count(pool.cap))).into(),
    ];
    let width = usize::from(inside.width).max(1);
    let height = usize::from(inside.height);
    let spare = height.saturating_sub(below.len() + states.len().div_ceil(width).min(height / 2));
    below.extend(optional.into_iter().take(spare));

    let mut rows = Rows::new(buffer, inside);
    let grid_rows = height.saturating_sub(below.len()).max(1);
    grid(states, width, grid_rows).into_iter().for_each(|line| rows.line(line));
    rows.at_bottom(below);
}

fn count(number: u32) -> String {
    units::count(number.into())
}

fn grid(states: &[u8], width: usize, height: usize) -> Vec<Line<'static>> {
    // Squares touch in many fonts, so space them out where there is room.
    let gap = if states.len() <= width / 2 * height { " " } else { "" };
    let across = width / (1 + gap.len());
    let mark = |slots: &[u8]| {
        let found = MARKS.iter().find(|mark| slots.contains(&(mark.0 as u8)));
        found.map_or(Span::raw(format!("?{gap}")), |&(_, mark, _, colour)| coloured(format!("{mark}{gap}"), colour))
    };
    if states.len() <= across * height {
        return states.chunks(across.max(1)).map(|row| row.chunks(1).map(mark).collect()).collect();
    }
    const NOTE_WIDTH: usize = 14;
    let each = states.len().div_ceil((across * height).saturating_sub(NOTE_WIDTH).max(1));
    let mut marks: Vec<Span> = states.chunks(each).map(mark).collect();
    marks.extend(format!(" {each} to a mark").chars().map(muted));
    marks.chunks(across).map(|row| Line::from(row.to_vec())).collect()
}

fn advice(pool: &PoolReport, width: u16) -> Vec<Line<'static>> {
    let evicted = format!("{} evicted", units::count(pool.evictions));
    if pool.rebuilds == 0 {
        return vec![Line::from(if pool.evictions == 0 {
            "no evictions".to_owned()
        } else {
            format!("{evicted}, none rebuilt")
        })];
    }
    let hint = format!("! {evicted}, {} rebuilt: raise memory.histogram_slots or budget", units::count(pool.rebuilds));
    text::wrap(&hint, width, theme::WARNING)
}
