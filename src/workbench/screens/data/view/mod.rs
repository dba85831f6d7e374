//! Draws the Data screen: a list of the table's columns with their roles, types and statistics. Below the list are the
//! distribution of the column under the cursor, the target's mean grouped by that column, and the table's first rows.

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

use super::table::TableState;
use crate::config::Config;
use crate::data::ColumnProfile;
use crate::engine::progress::BinStorage;
use crate::support::units;
use crate::support::warning::Warning;
use crate::workbench::screens::setup::roles::Role;
use crate::workbench::shell::app::State;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::table::{self, DisplayColumn};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

const READ_FAILURE_ADVICE: &str = "Press 2 to change how it is read, under [data], or o to open another file.";

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) {
    let (table, config) = (&state.table, &state.setup.config);
    let file_name = table.path.file_name().unwrap_or_default().to_string_lossy();
    let width = area.width - 2;
    if let Some(editor) = &table.expression_editor {
        return expression::draw(buffer, area, table, editor);
    } else if table.is_browsing_rows() {
        return preview::draw_all_rows(buffer, area, table, config, zones);
    } else if table.preview.is_none() {
        let inside = theme::draw_panel(buffer, area, &file_name, "");
        let lines = match &table.failure {
            Some(error) => text::failure_lines(&error.to_string(), READ_FAILURE_ADVICE, inside.width.min(90)),
            None => vec![read_progress_line(table)],
        };
        return text::draw_centred_message(buffer, inside, lines);
    }
    let (remarks, remarks_height) = remark_lines_and_height(table, width, area.height);

    let first_line = match &table.name_search {
        Some(search_input) => text::search_field(search_input, width),
        None => instruction_line(state),
    };
    let mut top_lines = vec![Line::from(first_line)];
    top_lines.extend(
        config.data.filter.iter().map(|filter| Line::from(vec![muted("where "), coloured(filter, theme::BLUE)])),
    );
    let max_list_height = area.height.saturating_sub((remarks_height + top_lines.len()) as u16) * 3 / 5;
    // The list needs three more lines, for its headings and its border.
    let list_height = (table.fields().len() + 3).min(max_list_height.max(6).into()) as u16;
    let heights = [top_lines.len() as u16, list_height, remarks_height as u16].map(Constraint::Length);
    let [top_area, list_area, remarks_area, bottom_area] =
        area.layout(&Layout::vertical([&heights[..], &[Constraint::Fill(1)]].concat()));
    RowWriter::new(buffer, top_area.inner(Margin::new(1, 0))).lines(top_lines);
    RowWriter::new(buffer, remarks_area.inner(Margin::new(1, 0))).lines(remarks);
    let title = text::truncate(&file_name, usize::from(width) / 2);
    let inside = theme::draw_panel(buffer, list_area, &title, &dimensions_text(table));
    draw_column_list(buffer, inside, state, zones);
    // The bottom border shows the file's detected properties. If the list scrolls, leave room there for the scroll
    // indicator.
    let indicator_width = if table.fields().len() < inside.height.into() { 0 } else { 18 };
    if let Some(mut summary) = detected::summary_line(table, inside.width - indicator_width) {
        summary.spans.insert(0, " ".into());
        summary.push_span(" ");
        let bottom_border = Rect { y: inside.bottom(), height: 1, ..inside };
        RowWriter::new(buffer, bottom_border).line(summary.style(Color::Reset));
    }
    if bottom_area.height >= 4 {
        draw_bottom_panels(buffer, bottom_area, table, config, zones);
    }
}

/// The lines under the list of columns (an error, warnings, or the progress of reading), and the height to reserve for
/// them.
fn remark_lines_and_height(table: &TableState, width: u16, screen_height: u16) -> (Vec<Line<'static>>, usize) {
    let table_warning_lines = || text::warning_lines(first_warnings(table.warnings()), width);
    let mut remarks = match (&table.failure, table.column_profile(table.column_cursor)) {
        (Some(error), _) => text::wrap(&format!("✗ {error}"), width, theme::FAILURE),
        (None, Some(column)) if !column.warnings.is_empty() => text::warning_lines(&column.warnings, width),
        (None, Some(_)) => table_warning_lines(),
        (None, None) => vec![read_progress_line(table)],
    };
    let is_fully_read = table.profile.is_some() && table.failure.is_none();
    let height = if is_fully_read {
        // Use the same height whichever column the cursor is on, so that moving it does not shift the layout.
        let min_height = usize::from(!table.warnings().is_empty());
        table_warning_lines().len().min(usize::from(screen_height) / 20).max(min_height)
    } else {
        remarks.len().min(usize::from(screen_height) / 3)
    };
    text::limit_lines(&mut remarks, height, text::SHOW_WARNINGS_KEY, width);
    (remarks, height)
}

/// Draws the distribution of the column under the cursor on the left. On the right, draws the target's mean grouped by
/// that column, and a preview of the table's first rows. The preview is left out if there is no room for both.
fn draw_bottom_panels(buffer: &mut Buffer, area: Rect, table: &TableState, config: &Config, zones: &mut ClickZones) {
    let widths = [Constraint::Length((area.width * 2 / 5).clamp(30, 56)), Constraint::Fill(1)];
    let [left, right] = area.layout(&Layout::horizontal(widths));
    distribution::draw(buffer, left, table);
    // This is `None` if the target's mean cannot be grouped by the column under the cursor.
    let target_and_grouping_fields = table.target_and_cursor_fields(config);
    let means_width = match target_and_grouping_fields {
        None => 0,
        Some(_) if right.width >= 90 => 48,
        Some(_) => right.width,
    };
    let [means_area, rows_area] =
        right.layout(&Layout::horizontal([Constraint::Length(means_width), Constraint::Fill(1)]));
    if let Some(target_and_grouping_fields) = target_and_grouping_fields {
        target_means::draw(buffer, means_area, table, &target_and_grouping_fields);
    }
    if !rows_area.is_empty() {
        preview::draw_first_rows(buffer, rows_area, table, config, zones);
    }
}

/// The first few warnings. A wide table can have thousands.
fn first_warnings(warnings: &[Warning]) -> &[Warning] {
    &warnings[..warnings.len().min(12)]
}

fn read_progress_line(table: &TableState) -> Line<'static> {
    match table.read_progress {
        _ if table.is_read_cancelled => {
            Line::styled("Reading was cancelled. You can still train; F5 reads again.", theme::WARNING)
        }
        Some(progress) => {
            let fraction = progress.done as f64 / progress.total.max(1) as f64;
            let status = format!(" {:.0} % · {}", (fraction * 100.0).floor(), progress.step.description());
            [bars::gauge(fraction, 20, theme::BLUE).to_vec(), vec![status.into(), muted(" · Esc cancels")]]
                .concat()
                .into()
        }
        None => muted("Reading… Esc cancels.").into(),
    }
}

/// The top line, which tells the user what to choose next, or what Enter will train.
fn instruction_line(state: &State) -> Vec<Span<'static>> {
    let (table, config) = (&state.table, &state.setup.config);
    let name_span = |name: &str| Span::styled(text::truncate(name, 30), theme::ACCENT);
    let is_absent_from_table = |name| table.unknown_columns(config).any(|unknown| unknown == name);
    let key_for_role = |role| match role {
        Role::Target => Some("Space"),
        Role::User => Some("u"),
        Role::Item => Some("i"),
        _ => None,
    };
    // The columns that the config names as the target, user or item, each with the key that assigns that role.
    let required_columns =
        Role::assignments(config).into_iter().filter_map(|(role, name)| Some((key_for_role(role)?, name)));
    if let Some((key, name)) = required_columns.into_iter().find(|&(_, name)| is_absent_from_table(name)) {
        let advice = format!("! There is no column {}. Press {key} on another.", text::truncate(name, 24));
        return vec![Span::styled(advice, theme::WARNING)];
    }
    let (data, missing_role) = (&config.data, Role::first_missing_required(config));
    let optional_name_span = |column: &Option<String>| name_span(column.as_deref().unwrap_or_default());
    // The learning task, such as " (regression)", if the column with this index were the target.
    let task_span = |target_index: Option<usize>| {
        Span::raw(
            target_index
                .and_then(|index| state.task_text_for_target(index))
                .map(|task| format!(" ({task})"))
                .unwrap_or_default(),
        )
    };
    let question = strong(match missing_role {
        Some(Role::User) => "Which column holds the users? ",
        Some(Role::Item) => "Which column holds the items? ",
        Some(_) => "What should it predict? ",
        None if config.model.kind.is_recommender() => {
            let (item, user, hint) =
                (optional_name_span(&data.item), optional_name_span(&data.user), muted(". Space picks a target."));
            return vec![strong("Enter trains to recommend "), item, strong(" to each "), user, hint];
        }
        None => {
            let task = task_span(table.fields().iter().position(|field| Some(&field.name) == data.target.as_ref()));
            return vec![
                strong("Enter trains to predict "),
                optional_name_span(&data.target),
                task,
                muted(". Space picks another."),
            ];
        }
    });
    let field_without_role = table.field_at_cursor().filter(|field| Role::of_column(&field.name, config).is_unchosen());
    match field_without_role {
        // Enter does not start training yet, since the item column must be chosen next.
        Some(field) if missing_role == Some(Role::User) && data.item.is_none() => {
            vec![question, "Enter picks ".into(), name_span(&field.name), ".".into()]
        }
        Some(field) => {
            let task = task_span(Some(table.column_cursor).filter(|_| missing_role == Some(Role::Target)));
            vec![question, "Enter picks ".into(), name_span(&field.name), task, " and trains.".into()]
        }
        None => vec![question, "Move to it and press Enter.".into()],
    }
}

fn dimensions_text(table: &TableState) -> String {
    let columns = units::counted(table.fields().len() as u64, "column");
    match (&table.profile, table.unfiltered_row_count) {
        (Some(profile), Some(file_row_count)) if file_row_count != profile.rows => {
            format!("{} of {} × {columns}", units::count(profile.rows), units::counted(file_row_count, "row"))
        }
        (Some(profile), _) => format!("{} × {columns}", units::counted(profile.rows, "row")),
        (None, _) => columns,
    }
}

pub fn role_style(role: Role) -> Style {
    match role {
        Role::Target | Role::User | Role::Item => theme::ACCENT,
        Role::Dropped | Role::AutoDropped | Role::Unassigned => theme::MUTED,
        Role::Categorical => theme::UNSTYLED.fg(theme::PURPLE),
        Role::Feature => theme::UNSTYLED,
        _ => theme::UNSTYLED.fg(theme::BLUE),
    }
}

fn draw_column_list(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) {
    let (table, config) = (&state.table, &state.setup.config);
    let fields = table.fields();
    let role_of = table.role_lookup(config);
    let role = |index: usize| role_of(&fields[index]);
    let styled = |index: usize, text: String| Span::styled(text, role_style(role(index)));
    let statistic_cell = |index: usize, format: &dyn Fn(&ColumnProfile) -> String| {
        styled(index, table.column_profile(index).map(format).unwrap_or_default())
    };
    let derivation = |index: usize| config.data.derive.iter().find(|derived| derived.name == fields[index].name);
    // A table can be very wide, so only the names near the cursor are measured to choose `name_width`. The list is
    // divided into chunks, so that the width changes only when the cursor enters another chunk.
    const CHUNK_LEN: usize = 500;
    const CHUNK_OVERLAP: usize = 100;
    let chunk_start = table.column_cursor / CHUNK_LEN * CHUNK_LEN;
    let nearby_names =
        fields.iter().skip(chunk_start.saturating_sub(CHUNK_OVERLAP)).take(CHUNK_LEN + 2 * CHUNK_OVERLAP);
    let nearby_names = nearby_names.map(|field| field.name.as_str());
    let name_width = text::max_width(nearby_names.clone()).clamp(6, (usize::from(area.width) / 3).clamp(6, 48));
    let name_cell = |index: usize| {
        let marker = match table.column_profile(index).is_some_and(|column| !column.warnings.is_empty()) {
            true => Span::styled("! ", theme::WARNING),
            false => coloured(if derivation(index).is_some() { "= " } else { "  " }, theme::BLUE),
        };
        vec![marker, styled(index, text::truncate_distinctly(&fields[index].name, nearby_names.clone(), name_width))]
    };
    let role_cell = |index: usize| {
        let mark = if matches!(role(index), Role::Target | Role::User | Role::Item) { "◆ " } else { "" };
        styled(index, format!("{mark}{}", role(index).name()))
    };
    let missing_text =
        |column: &ColumnProfile| distribution::percent_text(column.missing as f64 / table.row_count().max(1) as f64);
    let range_cell = |index: usize| match derivation(index) {
        Some(derived) => coloured(format!("= {}", derived.expression), theme::BLUE),
        None => statistic_cell(index, &distribution::range_text),
    };

    let sparkline_width = if area.width >= 116 { 24 } else { 12 };
    // The arguments are the heading, the width, a drop priority and the cell for each row of the list. On a narrow
    // screen, the column with the highest drop priority is hidden first.
    let display_columns = vec![
        DisplayColumn::new("  column", name_width + 2, 0, name_cell),
        DisplayColumn::new("role", 11, 0, role_cell),
        DisplayColumn::new("type", 8, 0, |index| styled(index, fields[index].kind.name().to_owned())),
        DisplayColumn::new("missing", 7, 1, |index| statistic_cell(index, &missing_text)).right_aligned(),
        DisplayColumn::new("spread", sparkline_width, 2, |index| {
            distribution::sparkline(table.distribution(index), sparkline_width)
        })
        .without_highlight(),
        DisplayColumn::new("distinct", 16, 5, |index| statistic_cell(index, &distribution::distinct_count_text))
            .right_aligned(),
        DisplayColumn::new("mean", 10, 6, |index| {
            statistic_cell(index, &|column| column.mean.map(units::significant_digits).unwrap_or_default())
        })
        .right_aligned(),
        DisplayColumn::new("range", 14, 4, range_cell).with_max_width(200),
    ];

    table::draw(buffer, area, display_columns, (table.column_cursor, fields.len()), zones);
}

/// A sentence on how training stores the bins of the feature under the cursor.
pub fn bin_storage_lines(state: &State, width: u16) -> Vec<Line<'static>> {
    let Some((field, (storage, is_reported_by_run))) =
        state.table.field_at_cursor().zip(state.bin_storage(state.table.column_cursor))
    else {
        return Vec::new();
    };
    let storage_text = match storage {
        BinStorage::Dense => "stored dense",
        BinStorage::Sparse => "stored sparse",
        BinStorage::Bundled => "bundled with other features",
        BinStorage::SkippedConstant => "ignored, since it is constant",
    };
    let verb = if is_reported_by_run { "is" } else { "will probably be" };
    text::wrap(&format!("\nIn training, {} {verb} {storage_text}.", field.name), width, theme::UNSTYLED)
}
