//! A test that generates `docs/reference/commands.md` from the same definitions as `--help`, and checks that the file
//! is current.

use clap::{Arg, Command, CommandFactory};

use super::Cli;
use crate::support::generated_docs::{assert_page_is_current, table_cell};

const INTRODUCTION: &str = "# Commands

Every command, with its options and examples, as `hothouse COMMAND --help` prints them. \
[The command line](command-line.md) describes what the commands share: names of runs, output files, JSON, \
environment variables and exit codes.
";

const FOOTER: &str = "\nThis page is generated from `src/cli/` by `UPDATE_DOCS=1 cargo test --lib commands_page`.\n";

fn page() -> String {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let commands = Vec::from_iter(cli.get_subcommands().filter(|command| !command.is_hide_set()));

    let mut page = format!("{INTRODUCTION}\n| Command | Purpose |\n|---|---|\n");
    for command in &commands {
        let (name, about) = (command.get_name(), command.get_about().map(ToString::to_string).unwrap_or_default());
        page += &format!("| [`{name}`](#{name}) | {} |\n", table_cell(&about));
    }
    page += "\nWith no command, `hothouse [SOURCE]` opens the [workbench](workbench.md). ";
    page += "Every command takes these options:\n";
    page += &argument_table(cli.get_arguments().filter(|argument| argument.is_global_set()));
    page.extend(commands.into_iter().map(command_section));
    page + FOOTER
}

fn command_section(command: &Command) -> String {
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let mut section = format!("\n## {}\n\n{about}\n", command.get_name());
    section += &argument_table(command.get_arguments().filter(|argument| !argument.is_global_set()));
    if let Some(examples) = command.get_after_help() {
        section += &format!("\n```text\n{examples}\n```\n");
    }
    section
}

/// A Markdown table of the visible arguments, or an empty string if there are none.
fn argument_table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let shown = arguments.filter(|argument| !argument.is_hide_set() && argument.get_id().as_str() != "help");
    let rows = String::from_iter(shown.map(argument_row));
    if rows.is_empty() {
        return rows;
    }
    format!("\n| Argument | Meaning |\n|---|---|\n{rows}")
}

fn argument_row(argument: &Arg) -> String {
    // clap displays an argument by its long flag if it has one, so the short flag must then be added.
    let short_flag = argument.get_short().filter(|_| argument.get_long().is_some());
    let short_flag = short_flag.map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let mut help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let names = Vec::from_iter(values.iter().filter(|value| !value.is_hide_set()).map(|value| value.get_name()));
        if !names.is_empty() {
            help += &format!(" (one of `{}`)", names.join("`, `"));
        }
        if let Some(default) = argument.get_default_values().first() {
            help += &format!(" (default `{}`)", default.to_string_lossy());
        }
    }
    format!("| `{}` | {} |\n", table_cell(&format!("{short_flag}{argument}")), table_cell(&help))
}

#[test]
fn the_commands_page_is_current() {
    assert_page_is_current("docs/reference/commands.md", &page());
}
