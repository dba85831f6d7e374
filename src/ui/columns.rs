//! The Data screen: each column with its role, type and statistics, above the first rows.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::text::{self, Rows};
use super::theme::{self, muted, strong};
use super::{bars, detected, preview};
use crate::app::{Role, TableView};
use crate::config::Config;
use crate::data::{Cell, ColumnProfile, ColumnType};
use crate::units;

const UNREAD: &str = "Press 2 to change how it is read, under [data], or o to open another file.";

pub fn draw(buffer: &mut Buffer, area: Rect, table: &TableView, config: &Config) {
    let name = table.path.file_name().unwrap_or_default().to_string_lossy();
    let width = area.width - 2;
    let Some(head) = &table.preview else {
        let inside = theme::panel(buffer, area, &name, "");
        let lines = match &table.failure {
            Some(error) => text::failure(&error.to_string(), UNREAD, inside.width.min(90)),
            None => vec![muted("Reading…").into()],
        };
        return text::notice(buffer, inside, lines);
    };
    let mut remarks = match (&table.failure, table.column(table.cursor)) {
        (Some(error), _) => text::wrap(&format!("✗ {error}"), width, theme::FAILURE),
        (None, Some(column)) if !column.warnings.is_empty() => text::warnings(&column.warnings, width),
        _ => text::warnings(table.warnings(), width),
    };
    // The room for warnings is the same on every column, so that moving shifts nothing.
    let room = match table.failure {
        Some(_) => remarks.len().min(usize::from(area.height) / 3),
        None => text::warnings(table.warnings(), width).len().min(usize::from(area.height) / 10),
    };
    text::shorten(&mut remarks, room, '!', width);

    let mut rows = Rows::new(buffer, area);
    let prompt_row = rows.take(1).inner(Margin::new(1, 0));
    let most = rows.left.height.saturating_sub(room as u16) * 7 / 10;
    let list = rows.take((head.fields.len() + 3).min(most.max(6).into()) as u16);
    let (remark_rows, rest) = (rows.take(room as u16).inner(Margin::new(1, 0)), rows.left);
    Rows::new(buffer, prompt_row).line(prompt(table, config));
    Rows::new(buffer, remark_rows).lines(remarks);
    let inside = theme::panel(buffer, list, &text::cut(&name, usize::from(width) / 2), &size(table));
    draw_list(buffer, inside, table, config);
    preview::draw(buffer, rest, head, table.cursor, config);
    if let Some(summary) = detected::summary(table, inside.width).filter(|_| rest.height >= 4) {
        theme::footnote_of(buffer, rest.inner(Margin::new(2, 1)), summary.spans);
    }
}

fn prompt(table: &TableView, config: &Config) -> Vec<Span<'static>> {
    let name = |name: &str| Span::styled(text::cut(name, 30), theme::ACCENT);
    let is_unknown = |name| table.unknown_columns(config).any(|unknown| unknown == name);
    let key = |role| match role {
        Role::Target => Some("Space"),
        Role::User => Some("u"),
        Role::Item => Some("i"),
        _ => None,
    };
    let mut unknown = Role::given(config).into_iter().filter(|given| is_unknown(given.1));
    if let Some((key, name)) = unknown.find_map(|(role, name)| Some((key(role)?, name))) {
        let advice = format!("! There is no column {}. Press {key} on another.", text::cut(name, 24));
        return vec![Span::styled(advice, theme::WARNING)];
    }
    let (data, missing) = (&config.data, Role::missing(config));
    let given = |column: &Option<String>| name(column.as_deref().unwrap_or_default());
    let question = strong(match missing {
        Some(Role::User) => "Which column holds the users? ",
        Some(Role::Item) => "Which column holds the items? ",
        Some(_) => "Which column should it predict? ",
        None if config.model.kind.trains_on_logs() => {
            let other = muted(". Space picks a target.");
            return vec![
                strong("Enter trains to recommend "),
                given(&data.item),
                strong(" to each "),
                given(&data.user),
                other,
            ];
        }
        None => {
            return vec![
                strong("Enter trains a model that predicts "),
                given(&data.target),
                muted(". Space picks another."),
            ];
        }
    });
    match table.current().filter(|field| Role::of(&field.name, config).is_plain()) {
        Some(field) if missing == Some(Role::User) && data.item.is_none() => {
            vec![question, "Enter picks ".into(), name(&field.name), ".".into()]
        }
        Some(field) => vec![question, "Enter picks ".into(), name(&field.name), " and trains.".into()],
        None => vec![question, "Move to it and press Enter.".into()],
    }
}

fn size(table: &TableView) -> String {
    let columns = format!("{} columns", units::count(table.fields().len() as u64));
    match (&table.profile, table.progress) {
        (Some(profile), _) => format!("{} rows × {columns}", units::count(profile.rows)),
        _ if table.failure.is_some() => columns,
        (None, Some(tick)) => format!("{columns} · {} {} %", tick.step.label(), tick.done * 100 / tick.of.max(1)),
        (None, None) => format!("{columns} · reading…"),
    }
}

pub fn role_style(role: Role) -> Style {
    match role {
        Role::Target | Role::User | Role::Item => theme::ACCENT,
        Role::Value | Role::Time | Role::Label => theme::PLAIN.fg(theme::BLUE),
        Role::Dropped | Role::Unused => theme::MUTED,
        Role::Categorical => theme::PLAIN.fg(theme::PURPLE),
        Role::Feature => theme::PLAIN,
    }
}

fn draw_list(buffer: &mut Buffer, area: Rect, table: &TableView, config: &Config) {
    let fields = table.fields();
    let longest = fields.iter().map(|field| text::width(&field.name)).max().unwrap_or(0);
    let name_width = longest.clamp(6, usize::from(area.width) / 4) + 1;
    let is_wide = area.width >= 116;
    let gauge_width = if is_wide { 10 } else { 0 };
    let line = |[flag, name, role, kind, missing, distinct, mean, range]: [&str; 8],
                style: Style,
                gauge: Vec<Span<'static>>| {
        let mut line = Line::from(vec![
            Span::styled(text::left(flag, 2), theme::WARNING),
            Span::styled(format!("{}{role:<12}{kind:<9}{missing:>7} ", text::left(name, name_width)), style),
        ]);
        line.extend(gauge);
        let more = if is_wide { format!("{distinct:>10}{mean:>12} ") } else { String::new() };
        line.push_span(Span::styled(format!("{more} {range}"), style));
        line
    };
    let no_gauge = || vec![Span::raw(" ".repeat(gauge_width))];
    let mut rows = Rows::new(buffer, area);
    rows.line(line(["", "column", "role", "type", "missing", "distinct", "mean", "range"], theme::MUTED, no_gauge()));
    let shown = text::window(table.cursor, fields.len(), rows.left.height);
    theme::scrolled(rows.buffer, area, &shown, fields.len());
    for index in shown {
        let (field, column) = (&fields[index], table.column(index));
        let role = Role::of(&field.name, config);
        let all_rows = table.profile.as_ref().map_or(1, |profile| profile.rows.max(1));
        let share = column.map_or(0.0, |column| column.missing as f64 / all_rows as f64);
        let [missing, distinct, mean, range] = column.map(|column| figures(column, share)).unwrap_or_default();
        let flag = if column.is_some_and(|column| !column.warnings.is_empty()) { "!" } else { "" };
        let gauge = if share > 0.0 { bars::gauge(share, gauge_width, theme::ORANGE).to_vec() } else { no_gauge() };
        let cells = [flag, &field.name, role_name(role), type_name(field.kind), &missing, &distinct, &mean, &range];
        rows.item(line(cells, role_style(role), gauge), index == table.cursor);
    }
}

fn figures(column: &ColumnProfile, missing_share: f64) -> [String; 4] {
    let missing = match missing_share * 100.0 {
        0.0 => "–".to_owned(),
        ..0.05 => "<0.1 %".to_owned(),
        percent => format!("{:.1} %", if percent < 100.0 { percent.min(99.9) } else { percent }),
    };
    let distinct = format!("{}{}", if column.distinct_exact { "" } else { "~" }, units::count(column.distinct));
    // Days are enough where the times are on different ones.
    let day = |cell: &Cell| cell.to_string().split(' ').next().unwrap_or_default().to_owned();
    let by_day = column.kind == ColumnType::Time && day(&column.min) != day(&column.max);
    let end = |cell| if by_day { day(cell) } else { preview::brief(cell) };
    let range = match column.min {
        Cell::Missing if column.kind == ColumnType::Category => {
            format!("{distinct} level{}", if column.distinct == 1 { "" } else { "s" })
        }
        Cell::Missing => String::new(),
        _ => format!("{} to {}", end(&column.min), end(&column.max)),
    };
    [missing, distinct, column.mean.map(units::score).unwrap_or_default(), range]
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Feature => "feature",
        Role::Categorical => "categorical",
        Role::Dropped => "dropped",
        Role::Target => "◆ target",
        Role::User => "◆ user",
        Role::Item => "◆ item",
        Role::Value => "value",
        Role::Time => "time",
        Role::Label => "label",
        Role::Unused => "unused",
    }
}

fn type_name(kind: ColumnType) -> &'static str {
    match kind {
        ColumnType::Number => "number",
        ColumnType::Category => "category",
        ColumnType::Time => "time",
        ColumnType::Boolean => "boolean",
    }
}
