//! `hothouse [SOURCE]`: opens the workbench (the terminal UI) when no command is given.

mod display;

use std::path::{Path, PathBuf};

use clap::CommandFactory;

pub use self::display::DisplayArgs;
use super::{Cli, Context, output};
use crate::support::error::{Error, Result};
use crate::support::text;
use crate::workbench::tui;

/// `source` is a config file or a data file to open.
pub fn run(source: Option<PathBuf>, display: &DisplayArgs, context: &Context) -> Result<()> {
    if let Some(source) = &source {
        refuse_unknown_command(source)?;
    }
    if context.json {
        return Err(Error::input("--json needs a command, such as `hothouse runs --json`"));
    }
    let exit_messages = tui::run(context.store()?, source.as_deref(), display.options()?)?;
    exit_messages.iter().for_each(|line| output::note(line));
    Ok(())
}

/// Fails if `source` is a bare word that names no file, since it is then probably a misspelled command.
pub fn refuse_unknown_command(source: &Path) -> Result<()> {
    let word = source.to_string_lossy();
    if source.exists() || word.contains(['.', '/', ':']) {
        return Ok(());
    }
    let cli = Cli::command();
    let commands = cli.get_subcommands().filter(|command| !command.is_hide_set()).map(clap::Command::get_name);
    let advice = match text::most_similar_word(&word, commands) {
        Some(command) => format!("Did you mean `hothouse {command}`?"),
        None => "`hothouse --help` lists the commands".to_owned(),
    };
    Err(Error::input(format!("\"{word}\" is neither a command nor a file. {advice}")))
}
