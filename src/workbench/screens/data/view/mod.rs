//! Draws the table: each column with its role, type and statistics, above its distribution and the first rows.

pub mod detected;
mod distribution;
mod expression;
pub mod picker;
mod preview;
mod target_means;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::table::TableView;
use crate::data::ColumnProfile;
use crate::engine::progress::Storage;
use crate::support::units;
use crate::support::warning::Warning;
use crate::workbench::screens::setup::roles::Role;
use crate::workbench::shell::app::State;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::table::{self, Column};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::Zones;

const READ_FAILURE_ADVICE: &str = "Press 2 to change how it is read, under [data], or o to open another file.";

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut Zones) {
    let (table, config) = (&state.table, &state.setup.config);
    let name = table.path.file_name().unwrap_or_default().to_string_lossy();
    let width = area.width - 2;
    if let Some(typed) = &table.expression {
        return expression::draw(buffer, area, table, typed);
    } else if table.row.is_some() {
        return preview::draw_all(buffer, area, table, config, zones);
    } else if table.preview.is_none() {
        let inside = theme::panel(buffer, area, &name, "");
        let lines = match &table.failure {
            Some(error) => text::failure(&error.to_string(), READ_FAILURE_ADVICE, inside.width.min(90)),
            None => vec![reading(table)],
        };
        return text::notice(buffer, inside, lines);
    }
    let mut remarks = match (&table.failure, table.column(table.cursor)) {
        (Some(error), _) => text::wrap(&format!("✗ {error}"), width, theme::FAILURE),
        (None, Some(column)) if !column.warnings.is_empty() => text::warnings(&column.warnings, width),
        (None, Some(_)) => text::warnings(first_few(table.warnings()), width),
        (None, None) => vec![reading(table)],
    };
    // Reserve the same height for warnings on every column, so that moving the cursor does not shift the layout.
    let room = match table.profile {
        Some(_) if table.failure.is_none() => text::warnings(first_few(table.warnings()), width)
            .len()
            .min(usize::from(area.height) / 20)
            .max(table.warnings().len().min(1)),
        _ => remarks.len().min(usize::from(area.height) / 3),
    };
    text::shorten(&mut remarks, room, '!', width);

    let mut top =
        vec![table.name_search.as_ref().map_or_else(|| prompt(state), |line| text::search(line, width)).into()];
    top.extend(
        config.data.filter.iter().map(|filter| Line::from(vec![muted("where "), coloured(filter, theme::BLUE)])),
    );
    let max_list_height = area.height.saturating_sub((room + top.len()) as u16) * 3 / 5;
    let list = (table.fields().len() + 3).min(max_list_height.max(6).into()) as u16;
    let heights = [top.len() as u16, list, room as u16].map(Constraint::Length);
    let [top_rows, list, remark_rows, rest] =
        area.layout(&Layout::vertical([&heights[..], &[Constraint::Fill(1)]].concat()));
    RowWriter::new(buffer, top_rows.inner(Margin::new(1, 0))).lines(top);
    RowWriter::new(buffer, remark_rows.inner(Margin::new(1, 0))).lines(remarks);
    let inside = theme::panel(buffer, list, &text::cut(&name, usize::from(width) / 2), &size(table));
    draw_list(buffer, inside, state, zones);
    // A list that scrolls shows its scroll indicator on the same border.
    let taken = if table.fields().len() < inside.height.into() { 0 } else { 18 };
    if let Some(mut summary) = detected::summary(table, inside.width - taken) {
        summary.spans.insert(0, " ".into());
        summary.push_span(" ");
        let edge = Rect { y: inside.bottom(), height: 1, ..inside };
        RowWriter::new(buffer, edge).line(summary.style(Color::Reset));
    }
    if rest.height >= 4 {
        let widths = [Constraint::Length((area.width * 2 / 5).clamp(30, 56)), Constraint::Fill(1)];
        let [left, right] = rest.layout(&Layout::horizontal(widths));
        distribution::draw(buffer, left, table);
        // The target's means take the place of the first rows, unless there is room for both.
        let fields = table.target_and_current(config);
        let width = match fields {
            None => 0,
            Some(_) if right.width >= 90 => 48,
            Some(_) => right.width,
        };
        let [means, rows] = right.layout(&Layout::horizontal([Constraint::Length(width), Constraint::Fill(1)]));
        if let Some(fields) = fields {
            target_means::draw(buffer, means, table, &fields);
        }
        if !rows.is_empty() {
            preview::draw_first(buffer, rows, table, config, zones);
        }
    }
}

/// Limits the warnings, since a wide table can have thousands.
fn first_few(warnings: &[Warning]) -> &[Warning] {
    &warnings[..warnings.len().min(12)]
}

fn reading(table: &TableView) -> Line<'static> {
    match table.progress {
        _ if table.is_cancelled => {
            Line::styled("Reading was cancelled. Training does not need it; F5 reads it.", theme::WARNING)
        }
        Some(progress) => {
            let share = progress.done as f64 / progress.total.max(1) as f64;
            let status = format!(" {:.0} % · {}", (share * 100.0).floor(), progress.step.label());
            [bars::gauge(share, 20, theme::BLUE).to_vec(), vec![status.into(), muted(" · Esc cancels")]].concat().into()
        }
        None => muted("Reading… Esc cancels.").into(),
    }
}

fn prompt(state: &State) -> Vec<Span<'static>> {
    let (table, config) = (&state.table, &state.setup.config);
    let name = |name: &str| Span::styled(text::cut(name, 30), theme::ACCENT);
    let is_unknown = |name| table.unknown_columns(config).any(|unknown| unknown == name);
    let key = |role| match role {
        Role::Target => Some("Space"),
        Role::User => Some("u"),
        Role::Item => Some("i"),
        _ => None,
    };
    let needed = Role::given(config).into_iter().filter_map(|(role, name)| Some((key(role)?, name)));
    if let Some((key, name)) = needed.into_iter().find(|given| is_unknown(given.1)) {
        let advice = format!("! There is no column {}. Press {key} on another.", text::cut(name, 24));
        return vec![Span::styled(advice, theme::WARNING)];
    }
    let (data, missing) = (&config.data, Role::missing(config));
    let given = |column: &Option<String>| name(column.as_deref().unwrap_or_default());
    let task = |index: Option<usize>| {
        Span::raw(index.and_then(|it| state.task(it)).map(|task| format!(" ({task})")).unwrap_or_default())
    };
    let question = strong(match missing {
        Some(Role::User) => "Which column holds the users? ",
        Some(Role::Item) => "Which column holds the items? ",
        Some(_) => "What should it predict? ",
        None if config.model.kind.is_recommender() => {
            let (item, user, other) = (given(&data.item), given(&data.user), muted(". Space picks a target."));
            return vec![strong("Enter trains to recommend "), item, strong(" to each "), user, other];
        }
        None => {
            let task = task(table.fields().iter().position(|field| Some(&field.name) == data.target.as_ref()));
            return vec![
                strong("Enter trains to predict "),
                given(&data.target),
                task,
                muted(". Space picks another."),
            ];
        }
    });
    match table.current().filter(|field| Role::of(&field.name, config).is_plain()) {
        Some(field) if missing == Some(Role::User) && data.item.is_none() => {
            vec![question, "Enter picks ".into(), name(&field.name), ".".into()]
        }
        Some(field) => {
            let task = task(Some(table.cursor).filter(|_| missing == Some(Role::Target)));
            vec![question, "Enter picks ".into(), name(&field.name), task, " and trains.".into()]
        }
        None => vec![question, "Move to it and press Enter.".into()],
    }
}

fn size(table: &TableView) -> String {
    let columns = units::counted(table.fields().len() as u64, "column");
    match (&table.profile, table.file_rows) {
        (Some(profile), Some(all)) if all != profile.rows => {
            format!("{} of {} × {columns}", units::count(profile.rows), units::counted(all, "row"))
        }
        (Some(profile), _) => format!("{} × {columns}", units::counted(profile.rows, "row")),
        (None, _) => columns,
    }
}

pub fn role_style(role: Role) -> Style {
    match role {
        Role::Target | Role::User | Role::Item => theme::ACCENT,
        Role::Dropped | Role::LeftOut | Role::Unused => theme::MUTED,
        Role::Categorical => theme::PLAIN.fg(theme::PURPLE),
        Role::Feature => theme::PLAIN,
        _ => theme::PLAIN.fg(theme::BLUE),
    }
}

fn draw_list(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut Zones) {
    let (table, config) = (&state.table, &state.setup.config);
    let fields = table.fields();
    let role_of = table.roles(config);
    let role = |at: usize| role_of(&fields[at]);
    let styled = |at: usize, text: String| Span::styled(text, role_style(role(at)));
    let figure =
        |at: usize, of: &dyn Fn(&ColumnProfile) -> String| styled(at, table.column(at).map(of).unwrap_or_default());
    let derived = |at: usize| config.data.derive.iter().find(|derived| derived.name == fields[at].name);
    // Only the names near the cursor are measured to choose the column's width.
    let nearby = fields.iter().skip((table.cursor / 500 * 500).saturating_sub(100)).take(700);
    let nearby = nearby.map(|field| field.name.as_str());
    let name_width = text::widest(nearby.clone()).clamp(6, (usize::from(area.width) / 3).clamp(6, 48));
    let name = |at: usize| {
        let flag = match table.column(at).is_some_and(|column| !column.warnings.is_empty()) {
            true => Span::styled("! ", theme::WARNING),
            false => coloured(if derived(at).is_some() { "= " } else { "  " }, theme::BLUE),
        };
        vec![flag, styled(at, text::cut_among(&fields[at].name, nearby.clone(), name_width))]
    };
    let role_cell = |at: usize| {
        let mark = if matches!(role(at), Role::Target | Role::User | Role::Item) { "◆ " } else { "" };
        styled(at, format!("{mark}{}", role(at).name()))
    };
    let missing = |column: &ColumnProfile| distribution::percent(column.missing as f64 / table.rows().max(1) as f64);
    let range = |at: usize| match derived(at) {
        Some(derived) => coloured(format!("= {}", derived.expression), theme::BLUE),
        None => figure(at, &distribution::range),
    };

    let strip = if area.width >= 116 { 24 } else { 12 };
    let columns = vec![
        Column::new("  column", name_width + 2, 0, name),
        Column::new("role", 11, 0, role_cell),
        Column::new("type", 8, 0, |at| styled(at, fields[at].kind.name().to_owned())),
        Column::new("missing", 7, 1, |at| figure(at, &missing)).right(),
        Column::new("spread", strip, 2, |at| distribution::strip(table.distribution(at), strip)).picture(),
        Column::new("distinct", 16, 5, |at| figure(at, &distribution::distinct)).right(),
        Column::new("mean", 10, 6, |at| figure(at, &|it| it.mean.map(units::score).unwrap_or_default())).right(),
        Column::new("range", 14, 4, range).up_to(200),
    ];

    table::draw(buffer, area, columns, (table.cursor, fields.len()), zones);
}

/// How the trees store the bins of the feature under the cursor.
pub fn storage(state: &State, width: u16) -> Vec<Line<'static>> {
    let Some((field, (storage, is_known))) = state.table.current().zip(state.group(state.table.cursor)) else {
        return Vec::new();
    };
    let how = match storage {
        Storage::Dense => "stored dense",
        Storage::Sparse => "stored sparse",
        Storage::Bundled => "bundled with other features",
        Storage::SetAside => "set aside, since it has one value",
    };
    let verb = if is_known { "is" } else { "will probably be" };
    text::wrap(&format!("\nIn training, {} {verb} {how}.", field.name), width, theme::PLAIN)
}
