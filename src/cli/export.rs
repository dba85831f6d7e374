//! `hothouse export`

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::{Context, RUN_HELP, output};
use crate::error::{Error, Result};
use crate::files;

const EXAMPLES: &str = "\
Examples:
  hothouse export last --format config -o sales.toml
  hothouse export last --format model -o sales.json && hothouse predict sales.json new.csv";

/// Write a run's config or model to a file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = RUN_HELP)]
    run: String,
    /// What to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Every setting, as TOML that trains the same model again
    Config,
    /// One JSON file that `predict` takes in place of a run
    Model,
    /// Reserved for later versions.
    #[value(hide = true, name = "xgboost", aliases = ["factors", "curves", "report"])]
    Later,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    let id = store.find(&args.run)?;
    let is_stdout = |path: &&Path| matches!(path.to_str(), Some("-" | "/dev/stdout"));
    let path = args.output.as_deref().filter(|path| !is_stdout(path)).map(files::expand_home);
    match (args.format, &path) {
        (Format::Later, _) => {
            return Err(Error::input("that --format is not supported in this version. Choose config or model"));
        }
        (Format::Config, None) if context.json => {
            return Err(Error::input("a config is TOML, so with --json it needs a file: add -o PATH"));
        }
        (Format::Config, None) => output::print_document(&store.config_to_repeat(&id)?.to_toml())?,
        (Format::Config, Some(path)) => store.config_to_repeat(&id)?.save(path)?,
        (Format::Model, None) => output::print_document(&String::from_utf8_lossy(&store.model(&id)?.to_json()?))?,
        (Format::Model, Some(path)) => {
            store.config(&id)?.refuse_to_overwrite_data(path)?;
            files::write_output(path, &store.model(&id)?.to_json()?)?;
        }
    }
    if let Some(path) = path {
        output::note(&format!("Wrote {}", path.display()));
        if context.json {
            output::print_json(&serde_json::json!({ "id": id, "path": path.to_string_lossy() }))?;
        }
    }
    Ok(())
}
