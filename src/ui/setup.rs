//! The Setup screen: a form made from the settings table.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::text::{self, Rows};
use super::theme::{self, muted, strong};
use crate::app::Setup;
use crate::config::{SETTINGS, Setting};

const NAME_WIDTH: usize = 20;
const COLUMN_WIDTH: u16 = 44;

pub fn draw(buffer: &mut Buffer, area: Rect, setup: &Setup) {
    let help_width = Constraint::Length((area.width * 2 / 5).min(56));
    let [form, help] = area.layout(&Layout::horizontal([Constraint::Fill(1), help_width]));
    let file =
        setup.file.as_ref().map(|file| text::cut_start(&file.to_string_lossy(), usize::from(form.width) * 2 / 3));
    let inside = theme::panel(buffer, form, "Settings", &file.unwrap_or_default());
    draw_form(buffer, inside, setup);
    let inside = theme::panel(buffer, help, setup.setting().map_or("The next run", |setting| setting.key), "");
    let lines = match setup.setting() {
        Some(setting) => explain(setting, setup, inside.width),
        None => summary(setup, inside.width),
    };
    Rows::new(buffer, inside).lines(lines);
}

fn draw_form(buffer: &mut Buffer, area: Rect, setup: &Setup) {
    let mut rows = Rows::new(buffer, area);
    let button = if setup.cursor == 0 { theme::ACCENT.reversed() } else { theme::ACCENT };
    rows.line(vec![Span::styled("[ Start training ]", button), muted("  * differs from the default")]);
    rows.take(1);

    let mut lines: Vec<(Line, bool)> = Vec::new();
    let mut section = "";
    for (index, setting) in SETTINGS.iter().enumerate() {
        if setting.section() != section {
            section = setting.section();
            lines.push((Line::styled(format!("[{section}]"), theme::STRONG), false));
        }
        let is_current = index + 1 == setup.cursor;
        lines.push((field(setting, setup, is_current, area.width.min(2 * COLUMN_WIDTH)), is_current));
    }
    let cursor = lines.iter().position(|line| line.1).unwrap_or(0);
    let shown = text::window(cursor, lines.len(), rows.left.height);
    let below = lines.len() - shown.end;
    for (line, is_current) in lines.drain(shown) {
        rows.item(line, is_current && setup.editing.is_none());
    }
    theme::more_below(buffer, area, below);
}

fn is_changed(setting: &Setting, setup: &Setup) -> bool {
    setting.text(&setup.config) != setting.default_text()
}

fn field(setting: &Setting, setup: &Setup, is_current: bool, width: u16) -> Line<'static> {
    let room = usize::from(width).saturating_sub(NAME_WIDTH + 2);
    let (mark, style) = match (is_changed(setting, setup), setting.ignored(&setup.config)) {
        (_, Some(_)) => ("- ", theme::MUTED),
        (true, None) => ("* ", theme::ACCENT),
        (false, None) => ("  ", theme::PLAIN),
    };
    let mut spans = vec![Span::styled(mark, style), Span::raw(text::left(setting.name(), NAME_WIDTH))];
    match (setup.editing.as_ref().filter(|_| is_current), setting.text(&setup.config)) {
        (Some(line), _) => spans.extend(text::typed(line, room)),
        (None, value) if value.is_empty() => spans.push(muted("–")),
        (None, value) => spans.push(Span::styled(text::cut_start(&value, room), style)),
    }
    spans.into()
}

fn explain(setting: &Setting, setup: &Setup, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Err(error) = setup.as_typed() {
        lines.extend(text::wrap(&format!("✗ {error}\n\n"), width, theme::FAILURE));
    }
    if let Some(why) = setting.ignored(&setup.config) {
        lines.extend(text::wrap(&format!("! Ignored, since {why}.\n\n"), width, theme::WARNING));
    }
    lines.extend(text::wrap(setting.help, width, theme::PLAIN));
    let default = Some(setting.default_text()).filter(|text| !text.is_empty()).unwrap_or("not set".to_owned());
    for (heading, fact) in
        [("Takes", setting.range()), ("Default", default), ("Also called", setting.aliases.join(", "))]
    {
        if !fact.is_empty() {
            lines.extend([Line::default(), muted(heading).into()]);
            lines.extend(text::wrap(&fact, width, theme::PLAIN));
        }
    }
    lines
}

fn summary(setup: &Setup, width: u16) -> Vec<Line<'static>> {
    let advice = match (setup.has_data(), &setup.config.data.target) {
        (false, _) => "There is no data yet. Press o to open a file, a demo or a saved config.".to_owned(),
        (true, None) => "There is no target yet. Press 1 to pick one from the columns.".to_owned(),
        (true, Some(target)) => format!("Enter trains a model that predicts {}.", text::cut(target, 60)),
    };
    let mut lines = text::wrap(&advice, width, theme::STRONG);
    lines.extend([Line::default(), muted("Changed from the defaults").into()]);
    let changed: Vec<_> = SETTINGS.iter().filter(|setting| is_changed(setting, setup)).collect();
    for setting in &changed {
        let value =
            text::cut_start(&setting.text(&setup.config), usize::from(width).saturating_sub(setting.key.len() + 1));
        lines.push(vec![Span::raw(format!("{} ", setting.key)), strong(value)].into());
    }
    lines.extend(changed.is_empty().then(|| "nothing".into()));
    lines
}
