//! Truncates, pads and wraps text by its width in terminal cells. Control characters are escaped first.

use std::borrow::Cow;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use textwrap::{Options, WordSplitter};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::line_input::LineInput;
use super::theme;

/// The voicing marks of half-width katakana. Terminals disagree on their width.
const VOICING_MARKS: [char; 2] = ['\u{ff9e}', '\u{ff9f}'];
const ZERO_WIDTH_JOINER: char = '\u{200d}';

/// Whether the character selects emoji presentation, a keycap or a skin tone.
fn is_emoji_modifier(character: char) -> bool {
    matches!(character, '\u{fe0f}' | '\u{20e3}' | '\u{1f3fb}'..='\u{1f3ff}')
}

/// Makes text safe to draw. Also simplifies grapheme clusters whose width differs between terminals, which would shift
/// the cells after them.
fn printable(text: &str) -> Cow<'_, str> {
    let text = crate::support::text::printable(text);
    if text.is_ascii()
        || !text.contains(|character: char| {
            is_emoji_modifier(character) || character == ZERO_WIDTH_JOINER || VOICING_MARKS.contains(&character)
        })
    {
        return text;
    }
    let mut simplified = String::new();
    for cluster in text.graphemes(true) {
        if cluster.contains(VOICING_MARKS) {
            simplified.extend(cluster.nfkc());
        } else {
            // Keep a joiner that follows a letter, because in some scripts it is part of the spelling.
            let is_letter = cluster.starts_with(char::is_alphabetic);
            simplified.extend(
                cluster.chars().filter(|&character| {
                    !is_emoji_modifier(character) && (is_letter || character != ZERO_WIDTH_JOINER)
                }),
            );
        }
    }
    Cow::Owned(simplified)
}

pub fn width(text: &str) -> usize {
    printable(text).width()
}

/// The width of the widest text.
pub fn max_width<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> usize {
    texts.into_iter().map(|text| width(text.as_ref())).max().unwrap_or(0)
}

/// As many of `pieces` as fit in `width_in_cells`.
fn take_fitting<'a>(pieces: impl Iterator<Item = &'a str>, width_in_cells: usize) -> Vec<&'a str> {
    let mut total_width = 0;
    pieces
        .take_while(|piece| {
            total_width += piece.width();
            total_width <= width_in_cells
        })
        .collect()
}

/// Truncates text to at most `width_in_cells` wide, ending it with `…` if anything was removed.
pub fn truncate(text: &str, width_in_cells: usize) -> String {
    let text = printable(text);
    match width_in_cells.checked_sub(1) {
        _ if text.width() <= width_in_cells => text.into_owned(),
        Some(free_width) => take_fitting(text.graphemes(true), free_width).concat() + "…",
        None => String::new(),
    }
}

/// As [`truncate`], but keeps the end, which is what tells paths apart.
pub fn truncate_start(text: &str, width_in_cells: usize) -> String {
    let text = printable(text);
    if text.width() <= width_in_cells {
        return text.into_owned();
    }
    take_fitting(text.graphemes(true).rev(), width_in_cells.saturating_sub(1)).into_iter().chain(["…"]).rev().collect()
}

/// Truncates text so that it can still be told apart from `others`. If it shares a long prefix with one of them, most
/// of that prefix is left out. Otherwise this is the same as [`truncate`].
pub fn truncate_distinctly<'a>(text: &str, others: impl IntoIterator<Item = &'a str>, width_in_cells: usize) -> String {
    if width(text) <= width_in_cells {
        return truncate(text, width_in_cells);
    }
    let common_prefix_len = |other: &str| -> usize {
        text.chars()
            .zip(other.chars())
            .take_while(|(own_char, other_char)| own_char == other_char)
            .map(|(own_char, _)| own_char.len_utf8())
            .sum()
    };
    let longest_prefix_len =
        others.into_iter().filter(|other| *other != text).map(common_prefix_len).max().unwrap_or(0);
    let common_prefix = &text[..longest_prefix_len];
    if width(common_prefix) <= width_in_cells / 2 {
        return truncate(text, width_in_cells);
    }
    let head_with_ellipsis = truncate(text, (width_in_cells / 4).max(1));
    let free_width = width_in_cells.saturating_sub(width(&head_with_ellipsis));
    // After the ellipsis, resume at the start of the word that differs. If the shared part of that word is so long that
    // it could push the difference out of view, resume at the first character that differs.
    let word_start = common_prefix.trim_end_matches(char::is_alphanumeric).len();
    let is_shared_part_short = width(&common_prefix[word_start..]) < free_width / 2;
    let rest = &text[if is_shared_part_short { word_start } else { common_prefix.len() }..];
    if width(rest) > free_width {
        return head_with_ellipsis + &truncate(rest, free_width);
    }
    // The rest fits, so show as much of the text's end as there is room for. The extra cell is for the ellipsis that
    // `truncate_start` adds, which is then removed.
    let tail = truncate_start(text, free_width + 1);
    head_with_ellipsis + tail.trim_start_matches('…')
}

/// Formats a table cell as [`table_cell`] does, but truncates the text with [`truncate_distinctly`].
pub fn distinct_table_cell<'a>(text: &str, others: impl IntoIterator<Item = &'a str>, width_in_cells: usize) -> String {
    align_left(&truncate_distinctly(text, others, width_in_cells.saturating_sub(1)), width_in_cells)
}

/// Left-aligns text, cut or padded to exactly `width_in_cells` wide.
pub fn align_left(text: &str, width_in_cells: usize) -> String {
    let text = truncate(text, width_in_cells);
    format!("{text}{}", " ".repeat(width_in_cells.saturating_sub(text.width())))
}

/// Right-aligns text, cut or padded to exactly `width_in_cells` wide.
pub fn align_right(text: &str, width_in_cells: usize) -> String {
    let text = truncate(text, width_in_cells);
    format!("{}{text}", " ".repeat(width_in_cells.saturating_sub(text.width())))
}

/// Formats a table cell that is exactly `width_in_cells` wide, including a trailing space.
pub fn table_cell(text: &str, width_in_cells: usize) -> String {
    align_left(&truncate(text, width_in_cells.saturating_sub(1)), width_in_cells)
}

/// Truncates a styled line to `width_in_cells`.
pub fn truncate_line(line: Line<'_>, width_in_cells: u16) -> Line<'static> {
    let mut free_width = usize::from(width_in_cells);
    let mut spans = Vec::new();
    for span in &line.spans {
        spans.push(Span::styled(truncate(&span.content, free_width), span.style));
        let Some(remaining) = free_width.checked_sub(width(&span.content)) else { break };
        free_width = remaining;
    }
    Line { spans, style: line.style, alignment: line.alignment }
}

/// Wraps text into lines. It breaks at spaces, and inside a word only if it is longer than a line.
pub fn wrap(text: &str, width_in_cells: u16, style: Style) -> Vec<Line<'static>> {
    let options = Options::new(usize::from(width_in_cells).max(2)).word_splitter(WordSplitter::NoHyphenation);
    let mut lines = Vec::new();
    for paragraph in text.lines().map(printable) {
        lines.extend(textwrap::wrap(&paragraph, &options).iter().map(|line| Line::styled(line.to_string(), style)));
    }
    lines
}

/// Wraps `text` beside `label`. The label is padded to `indent` cells and drawn in `style`. `width_in_cells` includes
/// the indent.
pub fn wrap_with_label(label: &str, style: Style, indent: u16, text: &str, width_in_cells: u16) -> Vec<Line<'static>> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    let line = |(label, line): (&str, Line<'static>)| {
        [vec![Span::styled(align_left(label, indent.into()), style)], line.spans].concat().into()
    };
    labels.zip(wrap(text, width_in_cells.saturating_sub(indent), theme::UNSTYLED)).map(line).collect()
}

/// Wraps each warning beside a `!`.
pub fn warning_lines(warnings: &[impl std::fmt::Display], width_in_cells: u16) -> Vec<Line<'static>> {
    let lines = warnings.iter().flat_map(|warning| {
        wrap_with_label("!", theme::STRONG, /* indent */ 2, &warning.to_string(), width_in_cells)
    });
    lines.map(|line| line.style(theme::WARNING)).collect()
}

/// An error message, followed by advice.
pub fn failure_lines(message: &str, advice: &str, width_in_cells: u16) -> Vec<Line<'static>> {
    [wrap(&format!("✗ {message}\n\n"), width_in_cells, theme::FAILURE), wrap(advice, width_in_cells, theme::UNSTYLED)]
        .concat()
}

/// The keyboard key that opens a page with the full text of a screen's warnings.
pub const SHOW_WARNINGS_KEY: char = '!';

/// Keeps at most `max_lines` lines, and if any were removed, ends with a hint that pressing `key` shows the rest.
pub fn limit_lines(lines: &mut Vec<Line<'static>>, max_lines: usize, key: char, width_in_cells: u16) {
    let hint = format!(" ({key} for more)");
    if lines.len() > max_lines {
        lines.truncate(max_lines);
        if let Some(last) = lines.last_mut() {
            *last = truncate_line(last.clone(), width_in_cells.saturating_sub(hint.len() as u16));
            last.push_span(theme::muted(hint));
        }
    }
}

/// Lays out items side by side with `gap` between them. An item that does not fit starts a new line, and is never
/// split.
pub fn flow_into_lines(
    items: impl IntoIterator<Item = Vec<Span<'static>>>,
    gap: &'static str,
    width_in_cells: u16,
) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    for item in items.into_iter().map(Line::from) {
        match lines.last_mut() {
            Some(line) if line.width() + gap.width() + item.width() <= width_in_cells.into() => {
                line.spans.push(theme::muted(gap));
                line.spans.extend(item.spans);
            }
            _ => lines.push(item),
        }
    }
    lines
}

/// The spans of a text input, scrolled so that its cursor is visible.
pub fn input_spans(input: &LineInput, width_in_cells: usize) -> Vec<Span<'static>> {
    if input.is_all_selected() {
        return vec![Span::styled(truncate_start(input.text(), width_in_cells), theme::SELECTED)];
    }
    let mut after = input.text()[input.before_cursor().len()..].graphemes(true);
    let before = truncate_start(input.before_cursor(), width_in_cells.saturating_sub(2));
    let cursor_char = after.next().unwrap_or(" ");
    let rest = truncate(after.as_str(), width_in_cells.saturating_sub(before.width() + width(cursor_char)));
    vec![Span::raw(before), Span::styled(cursor_char.to_owned(), theme::SELECTED), Span::raw(rest)]
}

/// A search field: a slash, followed by the text being typed.
pub fn search_field(input: &LineInput, width_in_cells: u16) -> Vec<Span<'static>> {
    [vec![Span::styled("/ ", theme::ACCENT)], input_spans(input, usize::from(width_in_cells).saturating_sub(2))]
        .concat()
}

/// Draws a centred message, as in an empty panel.
pub fn draw_centred_message(buffer: &mut Buffer, area: Rect, lines: Vec<Line<'_>>) {
    let mut rows = RowWriter::new(buffer, area);
    rows.take_rows(area.height.saturating_sub(lines.len() as u16) / 2);
    lines.into_iter().for_each(|line| rows.line(line.centered()));
}

/// The rows to show of a list that has `length` rows, with the cursor kept near the middle of the visible ones.
pub fn visible_range(cursor: usize, length: usize, height: u16) -> std::ops::Range<usize> {
    let height = usize::from(height);
    let start = cursor.saturating_sub(height / 2).min(length.saturating_sub(height));
    start..length.min(start + height)
}

/// Fills an area from the top, dropping whatever does not fit.
pub struct RowWriter<'a> {
    pub buffer: &'a mut Buffer,
    pub remaining: Rect,
}

impl<'a> RowWriter<'a> {
    pub fn new(buffer: &'a mut Buffer, area: Rect) -> Self {
        Self { buffer, remaining: area }
    }

    /// Removes up to `height` rows from the top of the remaining area, and returns them.
    pub fn take_rows(&mut self, height: u16) -> Rect {
        let area = Rect { height: height.min(self.remaining.height), ..self.remaining };
        self.remaining.y += area.height;
        self.remaining.height -= area.height;
        area
    }

    pub fn line<'b>(&mut self, line: impl Into<Line<'b>>) {
        let row = self.take_rows(1);
        truncate_line(line.into(), row.width).render(row, self.buffer);
    }

    pub fn lines(&mut self, lines: Vec<Line<'_>>) {
        lines.into_iter().for_each(|line| self.line(line));
    }

    /// Draws a line of a list, highlighted if the cursor is on it.
    pub fn list_item<'b>(&mut self, line: impl Into<Line<'b>>, is_current: bool) {
        let row = Rect { height: self.remaining.height.min(1), ..self.remaining };
        self.line(line);
        if is_current {
            self.buffer.set_style(row, theme::SELECTED);
        }
    }

    /// Draws `lines` at the bottom of the remaining area, which shrinks to end above them.
    pub fn lines_at_bottom(&mut self, lines: Vec<Line<'_>>) {
        let height = self.remaining.height.min(u16::try_from(lines.len()).unwrap_or(u16::MAX));
        self.remaining.height -= height;
        RowWriter::new(self.buffer, Rect { y: self.remaining.bottom(), height, ..self.remaining }).lines(lines);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_are_padded_and_cut_by_cells() {
        assert_eq!(
            [align_left("価格", 6), align_left("価格表示", 6), align_right("é", 3)],
            ["価格  ", "価格… ", "  é"]
        );
        assert_eq!(truncate_start("/data/価格.csv", 8), "…格.csv");
        assert_eq!(align_left("a\x1bb", 9), r"a\u{1b}b ");
    }

    #[test]
    fn clusters_of_ambiguous_width_are_simplified() {
        let clusters = ["ｶ\u{ff9e}ｷ\u{ff9e}", "❤\u{fe0f}x", "👩\u{200d}👧", "👍\u{1f3fd}"];
        assert_eq!(clusters.map(|text| align_left(text, 5)), ["\u{30ac}\u{30ae} ", "❤x   ", "👩👧 ", "👍   "]);
    }

    #[test]
    fn long_names_keep_the_words_that_differ() {
        let names =
            ["Do_you_consider_yourself_a_fan_of_films", "Do_you_consider_yourself_a_good_cook_at_home", "Do_it"];
        assert_eq!(
            names.map(|name| truncate_distinctly(name, names, 16)),
            ["Do_…fan_of_films", "Do_…good_cook_a…", "Do_it"]
        );
        assert_eq!(truncate_distinctly("a_name_like_no_other_here", names, 10), "a_name_li…");
    }

    #[test]
    fn wrapping_loses_nothing() {
        let lines = wrap("no file /a/very/long/path here\nnext", 10, Style::new());
        let lines: Vec<String> = lines.iter().map(Line::to_string).collect();
        assert_eq!(lines, ["no file", "/a/very/lo", "ng/path", "here", "next"]);
    }

    #[test]
    fn wrapping_counts_cells_and_spells_out_control_characters() {
        let lines = wrap("価格価格 \x1b[2J\n\nend", 7, Style::new());
        let lines: Vec<String> = lines.iter().map(Line::to_string).collect();
        assert_eq!(lines, ["価格価", "格", r"\u{1b}[", "2J", "", "end"]);
    }
}
