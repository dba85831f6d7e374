//! `hothouse export --format curves` and `--format report`, which take several runs or a sweep.

use serde_json::json;

use crate::cli::destination::Destination;
use crate::cli::{Context, output};
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::overwrite::FileKind;

pub fn curves(references: &[String], destination: &Destination, context: &Context) -> Result<()> {
    let (store, format) = (context.store()?, destination.table_format(context)?);
    let ids = find(&store, references, destination)?;
    let (fields, batches) = store.curves(&ids)?;
    let rows = destination.write_table(format, &fields, batches.into_iter().map(Ok))?;
    destination.report_table(rows, json!({ "id": ids[0] }), context)
}

pub fn report(references: &[String], destination: &Destination, context: &Context) -> Result<()> {
    let store = context.store()?;
    let ids = find(&store, references, destination)?;
    match &destination.path {
        None if context.json => {
            return Err(Error::input("a report is HTML, so with --json it needs a file: add -o PATH"));
        }
        None => output::print(&store.report(&ids)?)?,
        Some(path) => files::write_output(path, FileKind::Report, store.report(&ids)?.as_bytes())?,
    }
    destination.report_file(json!({ "id": ids[0] }), context)
}

fn find(store: &Store, references: &[String], destination: &Destination) -> Result<Vec<String>> {
    let find = |reference: &String| {
        let id = store.find_any(reference)?;
        destination.path.iter().try_for_each(|path| store.refuse_to_overwrite_data(&id, path)).map(|()| id)
    };
    references.iter().map(find).collect()
}
