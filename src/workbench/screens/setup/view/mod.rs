//! Draws the Setup screen: a form with a row for each setting, beside the current setting's help and the memory plan.

mod plan;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::kinds::differs_from_default;
use super::plan::MemoryPlanState;
use super::roles::Role;
use super::state::Setup;
use crate::config::{Config, Setting, SplitMethod};
use crate::workbench::screens::data::table::TableState;
use crate::workbench::screens::data::view::detected;
use crate::workbench::shell::app::Click;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

const NAME_WIDTH: usize = 20;
/// The value column's width when the form is wide enough to show help beside it.
const VALUE_WIDTH: usize = 28;
const MIN_WIDTH_FOR_INLINE_HELP: u16 = 96;
/// The width of the mark before a setting's name, such as `* ` for a changed value.
const MARK_WIDTH: usize = 2;
/// The columns of the form's top border that are not available for the config file's path.
const TITLE_WIDTH: usize = 16;

pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    setup: &Setup,
    table: &TableState,
    memory_plan: &MemoryPlanState,
    zones: &mut ClickZones,
) {
    let help_width = Constraint::Length((area.width * 2 / 5).min(44));
    let [form, help] = area.layout(&Layout::horizontal([Constraint::Fill(1), help_width]));
    let [help, plan_area] =
        help.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(plan::height(memory_plan, help))]));
    plan::draw(buffer, plan_area, memory_plan);
    let config_path_text = setup
        .config_file
        .as_ref()
        .map(|file| text::truncate_start(&file.to_string_lossy(), usize::from(form.width) - TITLE_WIDTH));
    let inside = theme::draw_panel(buffer, form, "Settings", &config_path_text.unwrap_or_default());
    draw_form(buffer, inside, setup, table, zones);

    let inside =
        theme::draw_panel(buffer, help, setup.current_setting().map_or("The next run", |setting| setting.key), "");
    let mut rows = RowWriter::new(buffer, inside);
    rows.lines(form_problems(setup, table, inside.width));
    rows.lines(match setup.current_setting() {
        Some(setting) => setting_help(setting, &setup.config, inside.width),
        None => next_run_summary(setup, inside.width),
    });
}

fn draw_form(buffer: &mut Buffer, area: Rect, setup: &Setup, table: &TableState, zones: &mut ClickZones) {
    let mut rows = RowWriter::new(buffer, area);
    // The start button is row 0. A search that matches no setting moves the cursor there.
    let is_on_button = setup.cursor == 0;
    let button_style = if is_on_button { theme::ACCENT.reversed() } else { theme::ACCENT };
    let button_text = match setup.trial_count() {
        Some(Ok(trials)) => format!("[ Start a sweep of {} ]", crate::support::units::counted(*trials as u64, "trial")),
        Some(Err(_)) => "[ Start the sweep ]".to_owned(),
        None => "[ Start training ]".to_owned(),
    };
    zones.add(Rect { width: button_text.len() as u16, height: 1, ..area }, Click::Row(0));
    rows.line(match &setup.name_search {
        Some(search_input) => {
            let no_match_note = muted(if is_on_button {
                format!(" no such setting for {}", setup.config.model.kind.name())
            } else {
                String::new()
            });
            [text::search_field(search_input, area.width), vec![no_match_note]].concat()
        }
        None => vec![
            Span::styled(button_text, button_style),
            muted(if setup.config.is_sweep() { "  ~ = swept" } else { "  * marks a change" }),
        ],
    });
    // Leave a blank line.
    rows.take_rows(1);

    let lines = form_lines(setup);
    let has_cursor = |line: &FormLine| matches!(line, FormLine::Setting { row, .. } if *row == setup.cursor);
    let cursor_line = lines.iter().position(has_cursor).unwrap_or(0);
    let visible_range = text::visible_range(cursor_line, lines.len(), rows.remaining.height);
    theme::draw_scroll_indicator(rows.buffer, area, &visible_range, lines.len());
    for line in &lines[visible_range] {
        let (setting, row) = match *line {
            FormLine::Setting { setting, row } => (setting, row),
            FormLine::SectionHeading(section) => {
                rows.line(strong(format!("[{section}]")));
                continue;
            }
        };
        zones.add(Rect { height: 1, ..rows.remaining }, Click::Row(row));
        let is_current = row == setup.cursor;
        rows.list_item(
            setting_line(setting, setup, table, is_current, area.width),
            is_current && setup.value_being_typed.is_none(),
        );
    }
}

enum FormLine {
    SectionHeading(&'static str),
    /// `row` is the cursor's position when it is on this setting. Headings are not counted.
    Setting {
        setting: &'static Setting,
        row: usize,
    },
}

/// The form's settings, with a heading wherever the section changes.
fn form_lines(setup: &Setup) -> Vec<FormLine> {
    let mut lines = Vec::new();
    let mut previous_section = None;
    for (row, setting) in (1..).zip(setup.settings()) {
        if previous_section.is_some_and(|section| section != setting.section()) {
            lines.push(FormLine::SectionHeading(setting.section()));
        }
        lines.push(FormLine::Setting { setting, row });
        previous_section = Some(setting.section());
    }
    lines
}

fn setting_line(setting: &Setting, setup: &Setup, table: &TableState, is_current: bool, width: u16) -> Line<'static> {
    let free_width = usize::from(width).saturating_sub(NAME_WIDTH + MARK_WIDTH);
    let sweep_values = Some(setup.config.sweep_text(setting)).filter(|values| !values.is_empty());
    let (mark, style) = match (differs_from_default(setting, &setup.config), setting.why_ignored(&setup.config)) {
        _ if sweep_values.is_some() => ("~ ", theme::STRONG.fg(theme::PURPLE)),
        (_, Some(_)) => ("- ", theme::MUTED),
        (true, None) => ("* ", theme::ACCENT),
        (false, None) => ("  ", theme::UNSTYLED),
    };
    let mut spans = vec![Span::styled(mark, style), Span::raw(text::align_left(setting.name(), NAME_WIDTH))];
    let value_width = if width < MIN_WIDTH_FOR_INLINE_HELP { free_width } else { VALUE_WIDTH };
    let value = text::align_left(
        &truncate_value(&sweep_values.unwrap_or_else(|| setting.value_text(&setup.config)), value_width),
        value_width,
    );
    // For a parsing option, such as the separator, this is what was detected in the file.
    let detected_value =
        detected::value_for_setting(table, setting.key).filter(|_| table.matches_config(&setup.config));
    match setup.value_being_typed.as_ref().filter(|_| is_current) {
        Some(input) => spans.extend(text::input_spans(input, free_width)),
        None if detected_value.is_some() && !differs_from_default(setting, &setup.config) => {
            let detected_value = format!(": {}", detected_value.unwrap_or_default());
            spans.extend([
                Span::raw("auto"),
                muted(text::align_left(&detected_value, value_width.saturating_sub("auto".len()))),
            ]);
        }
        None if value.trim().is_empty() => spans.push(muted(text::align_left("–", value_width))),
        None => spans.push(Span::styled(value, style)),
    }
    if width >= MIN_WIDTH_FOR_INLINE_HELP && !(is_current && setup.value_being_typed.is_some()) {
        let first_sentence = setting.help.split_inclusive(". ").next().unwrap_or_default();
        spans.push(muted(format!(" {first_sentence}")));
    }
    spans.into()
}

/// Truncates a value to `width` cells, keeping the end of a path and the start of anything else.
fn truncate_value(value: &str, width: usize) -> String {
    if value.starts_with('/') { text::truncate_start(value, width) } else { text::truncate(value, width) }
}

/// The errors and warnings for the form, including the value being typed.
fn form_problems(setup: &Setup, table: &TableState, width: u16) -> Vec<Line<'static>> {
    let error_lines = |error: &dyn std::fmt::Display| text::wrap(&format!("✗ {error}\n\n"), width, theme::FAILURE);
    let config = match setup.config_with_typed_value() {
        Ok(config) => config,
        Err(error) => return error_lines(&error),
    };
    if let Some(read_error) = table.failure.as_ref().filter(|_| table.matches_config(&config)) {
        return error_lines(read_error);
    }
    if let Some(Err(sweep_error)) = setup.trial_count() {
        return error_lines(sweep_error);
    }
    let problems = table.unknown_columns(&config).map(|name| format!("The table has no column {name}."));
    let ignored_reason = setup.current_setting().and_then(|setting| setting.why_ignored(&config));
    let has_cutoff_time = config.split.valid_from.is_some();
    let needs_times = config.split.method.is_some_and(SplitMethod::needs_times) || has_cutoff_time;
    let has_validation_file = config.data.valid.is_some();
    let recommender_requirements = [
        (config.predicts_ratings() && config.data.value.is_none(), "Explicit feedback needs ratings: set data.value."),
        (needs_times && config.data.time.is_none() && !has_validation_file, "This split needs data.time."),
    ];
    let recommender_requirements =
        recommender_requirements.into_iter().filter(|(is_unmet, _)| *is_unmet && config.model.kind.uses_interactions());
    let problems = problems.chain(recommender_requirements.map(|(_, message)| message.to_owned()));
    let warnings: Vec<_> = problems.chain(ignored_reason.map(|reason| format!("Ignored, since {reason}."))).collect();
    let mut lines = text::warning_lines(&warnings, width);
    lines.extend((!warnings.is_empty()).then(Line::default));
    lines
}

fn setting_help(setting: &Setting, config: &Config, width: u16) -> Vec<Line<'static>> {
    let mut lines = text::wrap(setting.help, width, theme::UNSTYLED);
    let default = Some(setting.default_text(config)).filter(|text| !text.is_empty()).unwrap_or("not set".to_owned());
    for (heading, description) in [
        ("Allowed values", setting.valid_values_text()),
        ("Default", default),
        ("Also called", setting.aliases.join(", ")),
    ] {
        if !description.is_empty() {
            lines.extend([Line::default(), muted(heading).into()]);
            lines.extend(text::wrap(&description, width, theme::UNSTYLED));
        }
    }
    lines
}

fn next_run_summary(setup: &Setup, width: u16) -> Vec<Line<'static>> {
    let (config, data) = (&setup.config, &setup.config.data);
    let [target, user, item] =
        [&data.target, &data.user, &data.item].map(|name| text::truncate(name.as_deref().unwrap_or_default(), 60));
    let next_step = match Role::first_missing_required(config) {
        _ if !setup.has_data() => "There is no data yet. Press o to open a file, a demo or a saved config.".to_owned(),
        Some(Role::Target) => "There is no target yet. Press 1 to pick one from the columns.".to_owned(),
        Some(_) => "A recommender needs a user and an item. Press 1 to pick them from the columns.".to_owned(),
        None if config.is_sweep() => {
            format!("Enter starts a {} search. t trains a single run instead.", config.sweep.resolved_method().name())
        }
        None if config.model.kind.is_recommender() => {
            format!("Enter trains {} to recommend {item} to each {user}.", config.model_kind_text())
        }
        None => format!("Enter trains a model that predicts {target}."),
    };
    let mut lines = text::wrap(&next_step, width, theme::STRONG);
    let swept_settings: Vec<_> = config.sweep.values.iter().filter_map(|swept| Setting::find(swept.key)).collect();
    if !swept_settings.is_empty() {
        lines.extend([Line::default(), muted("Swept").into()]);
    }
    for setting in swept_settings {
        lines.push(vec![Span::raw(format!("{} ", setting.name())), strong(config.sweep_text(setting))].into());
    }
    lines.extend([Line::default(), muted("Changed from the defaults").into()]);
    let changed: Vec<_> = setup
        .config
        .applicable_settings()
        .filter(|setting| setting.key != "sweep.values" && differs_from_default(setting, &setup.config))
        .collect();
    for setting in &changed {
        let value = truncate_value(
            &setting.value_text(&setup.config),
            usize::from(width).saturating_sub(setting.key.len() + 1),
        );
        lines.push(vec![Span::raw(format!("{} ", setting.key)), strong(value)].into());
    }
    lines.extend(changed.is_empty().then(|| "nothing".into()));
    lines
}
