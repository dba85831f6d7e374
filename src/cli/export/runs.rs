//! `hothouse export --format curves` and `--format report`, which take several runs or a sweep.

use serde_json::json;

use crate::cli::destination::Destination;
use crate::cli::{Context, output};
use crate::error::{Error, Result};
use crate::run::Export;

pub fn write(references: &[String], export: Export, destination: &Destination, context: &Context) -> Result<()> {
    let store = context.store()?;
    let ids = references.iter().map(|reference| store.find_any(reference)).collect::<Result<Vec<_>>>()?;
    let facts = json!({ "id": ids[0], "ids": ids });
    match (export, &destination.path) {
        (Export::Curves, path) => {
            path.iter().try_for_each(|path| ids.iter().try_for_each(|id| store.refuse_to_overwrite_data(id, path)))?;
            let (format, (fields, batches)) = (destination.table_format(context)?, store.curves(&ids)?);
            let rows = destination.write_table(format, &fields, batches.into_iter().map(Ok))?;
            destination.report_table(rows, facts, context)
        }
        (Export::Report, None) if context.json => {
            Err(Error::input("a report is HTML, so with --json it needs a file: add -o PATH"))
        }
        (Export::Report, None) => output::print(&store.report(&ids)?),
        (Export::Report, Some(path)) => {
            store.export(&ids, export, path)?;
            destination.report_file(facts, context)
        }
    }
}
