//! `hothouse plan`: predicts a run's memory use without training.

use super::config_args::ConfigArgs;
use super::progress_bar::reading_progress_bar;
use super::{Context, output};
use crate::engine::backend::DeviceCapacity;
use crate::monitor::Monitor;
use crate::runs::plan::{DataOutline, Plan};
use crate::support::error::Result;
use crate::support::units;

const EXAMPLES: &str = "\
Examples:
  hothouse plan sales.toml
  hothouse plan sales.csv --target revenue --set model.max_depth=12 --set memory.budget=2GiB
  hothouse plan orders.parquet --user customer --item product --exact";

/// Say how much memory a run needs, and whether it fits. Trains nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    config_args: ConfigArgs,
    /// Read all of a large file, to give an exact size instead of a range
    #[arg(long)]
    exact: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let config = args.config_args.config()?;
    let plan = {
        let on_progress = &mut reading_progress_bar();
        if args.exact {
            let capacity = DeviceCapacity::find(config.device, &Monitor::open().sample())?;
            let data_dimensions = DataOutline::read_whole(&config, on_progress)?;
            Plan::new(&config, &data_dimensions, &capacity)
        } else {
            // This reads only a sample of a large file, unless the sample cannot tell whether the run fits.
            Plan::of(&config, on_progress)?
        }
    };
    if context.json { output::print_json(&plan) } else { output::print(&report(&plan)) }?;
    if plan.fits { Ok(()) } else { Err(plan.does_not_fit_error()) }
}

fn report(plan: &Plan) -> String {
    let verdict = if plan.fits { "fits" } else { "does not fit" };
    let (device, needed_text, available_text) =
        (&plan.device, plan.predicted_memory_text(), plan.available_memory_text());
    let headline = format!(
        "The run {verdict} on {device} ({}): it takes {needed_text}, and {available_text}.\n",
        plan.device_name
    );
    let mut lines = vec![headline, memory_table(plan)];
    // If only early stopping ends the run, the estimate of host memory has to assume some number of rounds.
    if let (Some(assumed_rounds), Some(bytes_per_round)) = (plan.host_rounds, plan.host_bytes_per_round) {
        let (assumed_rounds, bytes_per_round) = (units::count(assumed_rounds.into()), units::bytes(bytes_per_round));
        lines.push(format!(
            "Early stopping decides the rounds. The host figure is for {assumed_rounds}, and each further round may \
             add {bytes_per_round}."
        ));
    }
    // A concession is a trade-off of speed for memory.
    lines.extend(plan.concessions.iter().map(|tradeoff| format!("To fit, it will run more slowly: {tradeoff}.")));
    lines.extend(plan.may_exceed_host_memory().then(|| {
        "The host may run short. Lower model.rounds, model.max_depth or data.batch_rows, or allow more memory.".into()
    }));
    // The plan has a range for the predicted bytes only when it was made from a sample of the data.
    let is_from_sample = plan.range.is_some();
    if is_from_sample {
        lines.push("These are the largest figures that a sample allows. --exact reads all of the data.".into());
    }
    lines.join("\n")
}

/// The device memory for each purpose, largest first, followed by the total, the CUDA context and the host memory.
fn memory_table(plan: &Plan) -> String {
    let mut bytes_by_purpose = Vec::from_iter(&plan.parts);
    bytes_by_purpose.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    let row = |name: &str, bytes: u64, remark: &str| vec![format!("  {name}"), units::bytes(bytes), remark.to_owned()];
    let mut rows: Vec<_> =
        bytes_by_purpose.into_iter().map(|(purpose, &bytes)| row(purpose.name(), bytes, "")).collect();
    let total_remark = if plan.fits { "at most" } else { "with every memory saving applied" };
    rows.push(row("total", plan.predicted_bytes, total_remark));
    if plan.context_bytes > 0 {
        rows.push(row("CUDA context", plan.context_bytes, "an estimate, not in the total"));
    }
    let free_text =
        plan.host_available_bytes.map(|bytes| format!(", of {} free", units::bytes(bytes))).unwrap_or_default();
    rows.push(row("host memory", plan.host_bytes, &format!("at most{free_text}")));
    let bytes_column = 1;
    output::align_columns(&rows, /* right_aligned */ &[bytes_column])
}
