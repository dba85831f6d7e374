//! The command line: parses the arguments, runs the command and returns its exit code. Each command has its own file.

mod annotate;
mod compare;
mod completions_and_man;
mod config_args;
mod console;
mod doctor;
mod evaluate;
mod evaluate_recommender;
mod explain;
mod export;
mod gpus;
mod import;
mod inspect;
mod logging;
mod output;
mod plan;
mod predict;
mod progress_bar;
mod queue;
mod ranks;
mod recommend;
#[cfg(test)]
mod reference;
mod refit;
mod replay;
mod resume;
mod rm;
mod runs;
mod settings;
mod show;
mod similar;
mod stop;
mod sweep;
mod threshold;
mod train;
mod tune;
mod workbench;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::FalseyValueParser;
use clap::{CommandFactory, Parser, Subcommand};

pub use self::compare::comparison_json;
pub use self::explain::explanation_json;
use crate::runs::{RANK_COMMAND, Store, WORKER_COMMAND, run_as_rank_zero, run_detached_worker, save_rank_failure};
use crate::service::export_job::EXPORT_COMMAND;
use crate::support::error::{Error, Result};
use crate::support::verbose_flag::VERBOSE_VARIABLE;

const EXAMPLES: &str = "\
Examples:
  hothouse                                    # open the workbench
  hothouse train sales.csv --target revenue   # train without the workbench
  hothouse predict last new.csv -o out.csv    # score new rows with the latest run
  hothouse replay last                        # train it again and compare

Exit codes: 0 done; 2 bad usage, config or data; 3 the device is missing or the run does not fit;
4 a replay differs; 130 interrupted; 1 anything else.";

/// The usual help of a `RUN` argument.
const RUN_HELP: &str = "A run's id, a unique prefix of it, its name, `last`, or `SWEEP/best`";
/// The help of `RUN` for a command that changes the run, and so does not accept a prefix.
const EXACT_RUN_HELP: &str = "A run's id, its name, `last`, or `SWEEP/best`";
/// The help of `RUN` for a command that also accepts a sweep.
const RUN_OR_SWEEP_HELP: &str = "A run's or a sweep's id or name, `last`, or `SWEEP/best`";
/// The help of `RUN` for a command that also accepts an exported model.
const RUN_OR_MODEL_HELP: &str =
    "A run's id, a unique prefix of it, its name, `last`, `SWEEP/best`, or an exported model file";

/// A terminal workbench for training models on a GPU
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, override_usage = "hothouse [OPTIONS] [SOURCE]\n       hothouse <COMMAND> [OPTIONS]")]
struct Cli {
    /// A config (.toml) or a data file to open in the workbench
    source: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    display: workbench::DisplayArgs,
    #[command(flatten)]
    context: Context,
}

/// The options that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Context {
    /// The folder where runs are stored [default: $HOTHOUSE_STORE, else hothouse in the XDG data folder]
    #[arg(long, global = true, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Print one JSON document on stdout, and nothing else there
    #[arg(long, global = true)]
    json: bool,
    /// Log each step and its time to stderr. Workers log to their run's folder
    #[arg(long, global = true, env = VERBOSE_VARIABLE, hide_env_values = true, value_parser = FalseyValueParser::new())]
    verbose: bool,
    /// The communicator of the MPI job, if `mpirun` or `srun` started this process. This process is then rank 0.
    #[arg(skip)]
    mpi_communicator: Option<crate::cluster::Communicator>,
}

impl Context {
    fn store(&self) -> Result<Store> {
        Store::open(self.store.as_deref())
    }
}

#[derive(Subcommand)]
enum Command {
    Inspect(inspect::Args),
    Plan(plan::Args),
    Train(train::Args),
    Tune(tune::Args),
    Sweep(sweep::Args),
    Runs(runs::Args),
    /// List the sweeps, oldest first
    #[command(after_help = "Example:\n  hothouse sweeps --json")]
    Sweeps,
    Queue(queue::Args),
    Show(show::Args),
    Compare(compare::Args),
    Rename(annotate::Rename),
    Tag(annotate::Tag),
    Note(annotate::Note),
    Stop(stop::Args),
    Resume(resume::Args),
    Rm(rm::Args),
    Replay(replay::Args),
    Refit(refit::Args),
    Evaluate(evaluate::Args),
    Predict(predict::Args),
    Explain(explain::Args),
    Threshold(threshold::Args),
    Recommend(recommend::Args),
    Similar(similar::Args),
    Export(export::Args),
    Import(import::Args),
    Gpus(gpus::Args),
    Doctor(doctor::Args),
    Settings(settings::Args),
    Completions(completions_and_man::Completions),
    Man(completions_and_man::Man),
    // The hidden commands, which Hothouse runs in its own subprocesses.
    #[command(name = WORKER_COMMAND, hide = true)]
    Worker {
        id: String,
    },
    #[command(name = EXPORT_COMMAND, hide = true)]
    ExportWorker {
        job: String,
        path: PathBuf,
    },
    #[command(name = RANK_COMMAND, hide = true)]
    MpiRank {
        id: String,
    },
}

/// Runs the `hothouse` command with this process's arguments.
///
/// Call this only as the entire body of a program's `main`. It takes over signals and the terminal, may end the
/// process, and starts workers and ranks by running the same program again with arguments of its own.
pub fn main() -> ExitCode {
    main_with(&Vec::from_iter(std::env::args_os()))
}

/// As [`main`], with these arguments, of which the first is the program's name. If this process's executable is not the
/// `hothouse` command (it may be Python), first [register](crate::Program::register) how to start subprocesses.
pub fn main_with(arguments: &[OsString]) -> ExitCode {
    // Every thread of this process belongs to Hothouse, so any of them may join a rayon pool, which it can never leave.
    crate::engine::backend::allow_threads_to_enter_pools();
    crate::support::out_of_memory::install_exit_handlers();
    run(arguments).unwrap_or_else(report_error)
}

fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let cli = parse(arguments)?;
    logging::start(&cli)?;
    // Every command first joins the MPI job, if there is one. A rank that a background worker started also saves any
    // error in the store, where that worker reads it.
    let Some(Command::MpiRank { id }) = &cli.command else { return ranks::join_mpi_and_dispatch(cli) };
    let (store, id) = (cli.context.store()?, id.clone());
    ranks::join_mpi_and_dispatch(cli).inspect_err(|error| save_rank_failure(&store, &id, error))
}

fn report_error(error: Error) -> ExitCode {
    let prefix = if error == Error::Interrupted { "" } else { "error: " };
    output::note(&format!("{prefix}{error}"));
    ExitCode::from(error.exit_code())
}

fn parse(arguments: &[OsString]) -> Result<Cli> {
    Cli::try_parse_from(arguments).or_else(|error| {
        if !error.use_stderr() {
            // Not an error, but the text of --help or --version.
            error.exit();
        }
        // clap takes a misspelled command for SOURCE, and then reports the next argument as the error.
        let lenient_matches = Cli::command().ignore_errors(true).try_get_matches_from(arguments).ok();
        if let Some(source) = lenient_matches.as_ref().and_then(|matches| matches.get_one::<PathBuf>("source")) {
            // This fails if SOURCE is a bare word that names no file.
            workbench::refuse_unknown_command(source)?;
        }
        settings::refuse_setting_given_as_flag(
            &error,
            lenient_matches.as_ref().and_then(|matches| matches.subcommand_name()),
        )?;
        // clap's message quotes user input, so print it through our own output, which filters control characters.
        Err(Error::input(error.to_string().trim_start_matches("error: ").trim_end()))
    })
}

fn dispatch(Cli { source, command, display, context }: Cli) -> Result<ExitCode> {
    let Some(command) = command else {
        return workbench::run(source, &display, &context).map(|()| ExitCode::SUCCESS);
    };
    if let Some(source) = source {
        return Err(Error::input(format!("put the command first, and {} after it", source.display())));
    }
    match command {
        Command::Inspect(args) => inspect::run(args, &context)?,
        Command::Plan(args) => plan::run(args, &context)?,
        Command::Train(args) => train::run(args, &context)?,
        Command::Tune(args) => tune::run(args, &context)?,
        Command::Sweep(args) => sweep::run(args, &context)?,
        Command::Runs(args) => runs::run(args, &context)?,
        Command::Sweeps => sweep::list(&context)?,
        Command::Queue(args) => queue::run(args, &context)?,
        Command::Show(args) => show::run(args, &context)?,
        Command::Compare(args) => compare::run(args, &context)?,
        Command::Rename(args) => annotate::rename(args, &context)?,
        Command::Tag(args) => annotate::tag(args, &context)?,
        Command::Note(args) => annotate::note(args, &context)?,
        Command::Stop(args) => stop::run(args, &context)?,
        Command::Resume(args) => resume::run(args, &context)?,
        Command::Rm(args) => rm::run(args, &context)?,
        Command::Replay(args) => return replay::run(args, &context),
        Command::Import(args) => import::run(args, &context)?,
        Command::Refit(args) => refit::run(args, &context)?,
        Command::Evaluate(args) => evaluate::run(args, &context)?,
        Command::Predict(args) => predict::run(args, &context)?,
        Command::Explain(args) => explain::run(args, &context)?,
        Command::Threshold(args) => threshold::run(args, &context)?,
        Command::Recommend(args) => recommend::run(args, &context)?,
        Command::Similar(args) => similar::run(args, &context)?,
        Command::Export(args) => export::run(args, &context)?,
        Command::Gpus(args) => gpus::run(args, &context)?,
        Command::Doctor(args) => return doctor::run(args, &context),
        Command::Settings(args) => settings::run(args, &context)?,
        Command::Completions(args) => completions_and_man::completions(args)?,
        Command::Man(args) => completions_and_man::man(args)?,
        Command::Worker { id } => run_detached_worker(&context.store()?, &id)?,
        Command::ExportWorker { job, path } => export::run_worker(&job, path, &context)?,
        Command::MpiRank { id } => run_as_rank_zero(&context.store()?, &id, context.mpi_communicator.as_ref())?,
    }
    Ok(ExitCode::SUCCESS)
}
