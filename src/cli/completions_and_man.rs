//! `hothouse completions` and `hothouse man`, both made from the same definitions as `--help`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::roff::{Roff, roman};

use super::{Cli, output};
use crate::support::error::{Error, Result};
use crate::support::overwrite::FileKind;
use crate::support::{files, units};

const PROGRAM_NAME: &str = "hothouse";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  hothouse completions bash > ~/.local/share/bash-completion/completions/hothouse
  hothouse completions zsh > ~/.zfunc/_hothouse
  hothouse completions fish > ~/.config/fish/completions/hothouse.fish";

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = COMPLETION_EXAMPLES)]
pub struct Completions {
    /// The shell that the script is for
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse man ~/.local/share/man/man1 && man hothouse-train")]
pub struct Man {
    /// The folder to write them in, which is made if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn completions(args: Completions) -> Result<()> {
    // clap_complete would offer the hidden commands too, so build a copy of the CLI without them.
    let cli = Cli::command();
    let mut visible_cli = clap::Command::new(PROGRAM_NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .args(cli.get_arguments().cloned())
        .subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut visible_cli, PROGRAM_NAME, &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

pub fn man(args: Man) -> Result<()> {
    let folder = files::expand_home(&args.folder);
    std::fs::create_dir_all(&folder).map_err(|error| Error::io("make", &folder, &error))?;
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let commands = Vec::from_iter(cli.get_subcommands().filter(|command| !command.is_hide_set()).chain([&cli]));
    for command in &commands {
        let footer = format!("Hothouse {}", env!("CARGO_PKG_VERSION"));
        let page = clap_mangen::Man::new((*command).clone().after_help(None)).source(footer);
        files::write_output_with(&folder.join(page.get_filename()), FileKind::ManPage, &mut |out| {
            page.render(out).and_then(|()| write_examples(command, out))
        })?;
    }
    output::note(&format!("Wrote {} to {}", units::counted(commands.len() as u64, "page"), folder.display()));
    Ok(())
}

/// Writes a command's `after_help` as the EXAMPLES section. This is not left to clap_mangen, which would join the lines
/// into one paragraph.
fn write_examples(command: &clap::Command, out: &mut dyn Write) -> io::Result<()> {
    let (mut roff, after_help) = (Roff::new(), command.get_after_help().map(ToString::to_string).unwrap_or_default());
    // In roff, `SH` starts a section, and `nf` and `fi` turn the joining of lines off and on.
    roff.control("SH", ["EXAMPLES"]);
    let is_examples_heading = |line: &str| line.starts_with("Example");
    for line in after_help.lines().filter(|line| !is_examples_heading(line)) {
        match line.strip_prefix("  ") {
            Some(example) => roff.control("nf", []).text([roman(example)]).control("fi", []),
            None => roff.text([roman(line)]),
        };
    }
    roff.to_writer(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Splits a line into arguments as a shell would, up to the end of the first command.
    fn split_arguments(line: &str) -> Vec<&str> {
        // The pieces at odd positions were inside single quotes.
        let pieces = line.split('\'').enumerate();
        let arguments = pieces
            .flat_map(|(position, piece)| if position % 2 == 1 { vec![piece] } else { piece.split(' ').collect() });
        arguments.filter(|word| !word.is_empty()).take_while(|word| !["|", ">", "&&", "#"].contains(word)).collect()
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let cli = Cli::command();
        for command in cli.get_subcommands().filter(|command| !command.is_hide_set()).chain([&cli]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples =
                Vec::from_iter(help.lines().filter(|line| line.starts_with("  hothouse")).map(split_arguments));
            assert!(examples.iter().any(|arguments| arguments.contains(&command.get_name())), "{}", command.get_name());
            for example in examples {
                Cli::command().try_get_matches_from(&example).unwrap_or_else(|error| panic!("{example:?}: {error}"));
            }
        }
    }
}
