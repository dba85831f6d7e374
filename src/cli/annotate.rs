//! `hothouse rename`, `hothouse tag` and `hothouse note`: edit a run's name, tags and note.

use super::{Context, EXACT_RUN_HELP, show};
use crate::support::error::Result;

/// Give a run another name
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse rename last deeper-trees")]
pub struct Rename {
    #[arg(help = EXACT_RUN_HELP)]
    run: String,
    name: String,
}

/// Add tags to a run, or remove them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hothouse tag last baseline q3\n  hothouse runs --tag baseline")]
pub struct Tag {
    #[arg(help = EXACT_RUN_HELP)]
    run: String,
    #[arg(value_name = "TAG", required = true, value_delimiter = ',')]
    tags: Vec<String>,
    /// Remove these tags
    #[arg(long)]
    remove: bool,
}

/// Write a note on a run, replacing any earlier note
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hothouse note last 'Without the leaky column'")]
pub struct Note {
    #[arg(help = EXACT_RUN_HELP)]
    run: String,
    /// Empty text removes the note
    text: String,
}

pub fn rename(args: Rename, context: &Context) -> Result<()> {
    let store = context.store()?;
    show::print(&store.rename(&store.find_run_by_full_id_or_name(&args.run)?, &args.name)?, context)
}

pub fn tag(args: Tag, context: &Context) -> Result<()> {
    let store = context.store()?;
    let record = store.change_tags(&store.find_run_by_full_id_or_name(&args.run)?, |tags| match args.remove {
        true => tags.retain(|tag| args.tags.iter().all(|removed| removed.trim() != tag)),
        false => tags.extend(args.tags),
    })?;
    show::print(&record, context)
}

pub fn note(args: Note, context: &Context) -> Result<()> {
    let store = context.store()?;
    show::print(&store.set_note(&store.find_run_by_full_id_or_name(&args.run)?, &args.text)?, context)
}
