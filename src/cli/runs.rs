//! `hothouse runs`

use chrono::Local;

use super::{Context, output, show};
use crate::error::Result;
use crate::run::Record;
use crate::units;

pub fn run(context: &Context) -> Result<()> {
    let store = context.store()?;
    let listing = store.list()?;
    for (id, error) in &listing.damaged {
        output::note(&format!("warning: run {id} is left out: {error}"));
    }
    if context.json {
        return output::print_json(&listing.runs);
    }
    if listing.runs.is_empty() {
        return output::print(&format!("No runs in {}. `hothouse train` starts one", store.root().display()));
    }
    let header =
        ["id", "name", "kind", "status", "device", "rounds", "score", "time", "created"].map(String::from).to_vec();
    let rows: Vec<_> = std::iter::once(header).chain(listing.runs.iter().map(row)).collect();
    output::print(&output::columns(&rows, &[5, 7]))
}

fn row(run: &Record) -> Vec<String> {
    vec![
        run.id.clone(),
        run.name.clone(),
        run.kind.name().to_owned(),
        run.status.name().to_owned(),
        run.device.clone().unwrap_or_default(),
        format!("{}/{}", run.rounds, run.max_rounds),
        show::headline(run).unwrap_or_default(),
        units::seconds(run.seconds.train),
        run.created.with_timezone(&Local).format("%Y-%m-%d %H:%M").to_string(),
    ]
}
