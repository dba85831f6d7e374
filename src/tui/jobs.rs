//! The blocking work behind two effects: reading a table, and saving a config.

use std::path::Path;
use std::time::{Duration, Instant};

use super::tasks::Reply;
use crate::app::{Event, Save, Saved, TableNews};
use crate::config::ReadSettings;
use crate::data::{Preview, ReadOptions, Table};
use crate::error::Result;
use crate::files;
use crate::run::Store;

const PREVIEW_ROWS: usize = 60;
const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

pub fn read_table(path: &Path, settings: ReadSettings, reply: &Reply) -> Result<()> {
    let options = ReadOptions { settings, ..ReadOptions::default() };
    let tell = |news| reply.send(Event::Table(news));
    tell(TableNews::Preview(Table::preview(path, &options, PREVIEW_ROWS)?))?;
    let mut told = Instant::now();
    let mut watch = |tick| {
        if told.elapsed() < PROGRESS_PERIOD {
            return reply.check();
        }
        told = Instant::now();
        tell(TableNews::Progress(tick))
    };
    let table = Table::open(path, &options, &mut watch)?;
    // The whole file may have changed a type that its start suggested.
    tell(TableNews::Preview(Preview { fields: table.fields(), head: table.head(PREVIEW_ROWS)? }))?;
    tell(TableNews::Profile(table.profile(&mut watch)?))
}

pub fn save(store: &Store, save: Save) -> Result<Event> {
    let path = files::expand_home(&save.path);
    let save = Save { path: std::path::absolute(&path).unwrap_or(path), ..save };
    if !save.overwrite && save.path.symlink_metadata().is_ok() {
        return Ok(Event::Exists(save));
    }
    match &save.what {
        Saved::Form(config) => config.save(&save.path)?,
        Saved::Run(id) => store.config_to_repeat(id)?.save(&save.path)?,
    }
    Ok(Event::Saved(save))
}
