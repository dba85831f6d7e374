//! `hothouse export`: writes a run's config, model or results in a chosen format.

use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use serde_json::json;
use strum::VariantArray;

use super::console::{Console, file_or_stdout, report_written_table};
use super::{Context, RUN_OR_MODEL_HELP, output};
use crate::service::export::{Artifact, ExportFormat, ExportRequest, ExportResult, export};
use crate::service::export_job::ExportJob;
use crate::support::error::Result;

const EXAMPLES: &str = "\
Examples:
  hothouse export last --format config -o sales.toml
  hothouse export last --format model -o sales.json && hothouse predict sales.json new.csv
  hothouse export last --format model -o shop.safetensors && hothouse recommend shop.safetensors --all
  hothouse export last --format xgboost -o sales.json && python sales_scorer.py new.csv
  hothouse export last --format onnx -o sales.onnx
  hothouse export last --format factors -o factors.parquet
  hothouse export last --format curves -o curves.csv
  hothouse export 0003 0007 --format report -o comparison.html";

/// Write a run's config, model, factors, curves or report to a file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = format!("{RUN_OR_MODEL_HELP}. Curves and reports also take several runs, or a sweep"))]
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<String>,
    /// What to write
    #[arg(long, ignore_case = true)]
    format: ExportFormat,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

impl ValueEnum for ExportFormat {
    fn value_variants<'a>() -> &'a [Self] {
        Self::VARIANTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(self.help()))
    }
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let request = ExportRequest { runs: args.runs, format: args.format, output: file_or_stdout(args.output, context) };
    let ExportResult { id, artifact, warnings } = export(&context.store()?, &request, &Console)?;
    let report = match artifact {
        // With no output file, a JSON or TOML document or an HTML page is returned for the command to print.
        Artifact::TomlOrJson(document) => return output::print_document(&document),
        Artifact::Html(page) => return output::print(&page),
        Artifact::WrittenToStdout => return Ok(()),
        Artifact::Table(table) => return report_written_table(&table, json!({ "id": id }), context),
        Artifact::File(path) => {
            output::note(&format!("Wrote {}", path.display()));
            let mut report = json!({ "id": id, "path": path.to_string_lossy() });
            if request.format == ExportFormat::Onnx {
                report["warnings"] = json!(warnings);
            }
            report
        }
        Artifact::Xgboost(files) => {
            output::note(&files.describe());
            json!({ "id": id, "path": files.model, "schema": files.schema, "scorer": files.scorer, "warnings": warnings })
        }
    };
    if context.json { output::print_json(&report) } else { Ok(()) }
}

/// The hidden subcommand through which the workbench (the terminal UI) runs an export in a subprocess.
pub fn run_worker(job_json: &str, path: PathBuf, context: &Context) -> Result<()> {
    output::print_json(&ExportJob::run_as_worker(&context.store()?, job_json, path, &Console))
}
