//! `hothouse explain`

mod json;
mod text;

use std::sync::Arc;

pub use self::json::threshold_json;
pub use self::text::threshold_text;
use super::inspect::watch_on_bar;
use super::{Context, MODEL_HELP, output};
use crate::data;
use crate::error::{Error, Result};
use crate::run::Store;
use crate::text::quote;
use crate::trees::Model;
use crate::trees::explain::{Diagnostics, Effects, Gain, Permutation, SampleFacts, Study, Task, by_gain};

const EXAMPLES: &str = "\
It reads the run's data again, and works on a sample of the validation rows.

Examples:
  hothouse explain last
  hothouse explain last --feature distance --feature carrier
  hothouse explain last --json | jq '.importance[:5]'";

/// Show what a run's trees rely on, and where they err
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    run: String,
    /// Show this feature's effect; repeat it for more [default: the first by gain, or with --json the first 20]
    #[arg(long, value_name = "COL")]
    feature: Vec<String>,
    /// With more than two classes, the one whose score the effects are on [default: the first]
    #[arg(long, value_name = "CLASS", allow_negative_numbers = true)]
    class: Option<String>,
}

struct Report {
    id: Option<String>,
    model: Arc<Model>,
    gains: Vec<Gain>,
    /// Those whose effects are shown.
    shown: Vec<Gain>,
    /// `None` if there are no rows to judge on.
    findings: Option<Findings>,
    warnings: Vec<String>,
}

struct Findings {
    facts: SampleFacts,
    diagnostics: Diagnostics,
    effects: Effects,
    permutation: Permutation,
}

/// Data that cannot be read is a warning, since the model alone has something to say.
pub fn read_study(store: &Store, id: &str, model: &Arc<Model>) -> Result<(Option<Study>, Vec<String>)> {
    match store.study(id, model.clone(), &mut watch_on_bar()) {
        Ok((study, doubts)) => Ok((Some(study), doubts)),
        Err(Error::Input(why)) => Ok((None, vec![format!("the run's data cannot be used: {why}")])),
        Err(error) => Err(error),
    }
}

/// The output whose margin `--class` asks for.
pub fn output_of(model: &Model, class: &str) -> Result<usize> {
    if model.task() != Task::Classes {
        return Err(Error::input(
            "--class is for the softmax objective, and this model has just one margin. Leave it out",
        ));
    }
    let classes: Vec<_> = model.target().classes.iter().map(String::as_str).collect();
    data::position_of(class, &classes)
        .map_err(|hint| Error::input(format!("the model has no class {}. {hint}", quote(class))))
}

fn gain_of(model: &Model, gains: &[Gain], feature: &str) -> Result<Gain> {
    let fields = model.fields();
    let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    let position = data::position_of(feature, &names);
    let name =
        names[position.map_err(|hint| Error::input(format!("the model has no feature {}. {hint}", quote(feature))))?];
    let gain = gains.iter().find(|gain| gain.feature == name).cloned();
    gain.ok_or_else(|| Error::input(format!("no tree splits on {}, so it has no effect", quote(name))))
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let store = context.store()?;
    let (id, model) = (store.find(&args.run).ok(), Arc::new(store.find_model(&args.run)?));
    let gains = by_gain(&model);
    let output = args.class.as_ref().map_or(Ok(0), |class| output_of(&model, class))?;
    let shown = match args.feature.is_empty() {
        true => gains.iter().take(if context.json { 20 } else { 1 }).cloned().collect(),
        false => args.feature.iter().map(|feature| gain_of(&model, &gains, feature)).collect::<Result<_>>()?,
    };
    let (study, mut warnings) = match &id {
        Some(id) => read_study(&store, id, &model)?,
        None => {
            (None, vec!["a model file has no rows to be judged on. Explain its run for more than gains".to_owned()])
        }
    };
    warnings.extend(id.as_ref().and_then(|id| store.threshold_doubt(id)));
    warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    let find = |study: Study| -> Result<_> {
        let permutation = study.permutation(&mut watch_on_bar())?;
        Ok(Findings {
            facts: study.facts(),
            diagnostics: study.diagnostics(),
            effects: study.effects(output),
            permutation,
        })
    };
    let report = Report { findings: study.map(find).transpose()?, id, model, gains, shown, warnings };
    if context.json { output::print_json(&report.json()) } else { output::print(&report.text()) }
}
