//! `hothouse explain`

mod json;
mod text;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::json::threshold_json;
pub use self::text::threshold_text;
use super::progress_bar::watch_on_bar;
use super::{Context, MODEL_HELP, output};
use crate::data::{self, Labelled, ReadOptions};
use crate::engine::metrics;
use crate::engine::trees::Model;
use crate::engine::trees::explain::{Diagnostics, Effects, Gain, Permutation, SampleFacts, Study, Task, by_gain};
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::text::quote;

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
    #[command(flatten)]
    rows: Rows,
}

struct Report {
    id: Option<String>,
    model: Arc<Model>,
    gains: Vec<Gain>,
    /// The features whose effects are shown.
    shown: Vec<Gain>,
    /// `None` if there are no rows to evaluate on.
    findings: Option<Findings>,
    warnings: Vec<String>,
}

struct Findings {
    facts: SampleFacts,
    diagnostics: Diagnostics,
    effects: Effects,
    permutation: Permutation,
}

#[derive(clap::Args)]
pub struct Rows {
    /// Judge on this labelled file, less any rows that were trained on [default: the run's validation rows]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Override what is detected in that file, as in data.date_order=day_first
    #[arg(long, value_name = "KEY=VALUE", requires = "data")]
    set: Vec<String>,
}

impl Rows {
    /// Loads the rows to evaluate on, and returns any warnings. If the run's own data cannot be read, that is only a
    /// warning, since part of the report needs only the model.
    pub fn study(&self, store: &Store, id: Option<&str>, model: &Arc<Model>) -> Result<(Option<Study>, Vec<String>)> {
        let watch = &mut watch_on_bar();
        let Some(path) = self.data.as_deref().map(files::expand_home) else {
            return match id.map(|id| store.study(id, model.clone(), watch)) {
                Some(Ok((study, doubts))) => Ok((Some(study), doubts)),
                Some(Err(Error::Input(why))) => Ok((None, vec![format!("the run's data cannot be used: {why}")])),
                Some(Err(error)) => Err(error),
                None => Ok((None, vec!["a model file has no rows to be judged on. Give some with --data".to_owned()])),
            };
        };
        let config = id.and_then(|id| store.config(id).ok());
        let asked = config.as_ref().map_or(&[][..], |config| &config.eval.metrics);
        let metric = metrics::resolve(asked, model.target().objective)?[0];
        let settings = store.reading_for(id, model, &path).with(&self.set)?;
        let (options, fields) = (ReadOptions { settings, ..ReadOptions::default() }, model.fields());
        let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
        let mut file = Labelled::open(&path, &options, (model.target(), &model.recipe), &names, watch)?;
        if let Some(id) = id.map(str::to_owned).or_else(|| store.run_of_model(model)) {
            let overlap = store.trained_rows(&id, model, &mut file, watch)?;
            let advice = "Give --data rows that the model has not seen, or leave it out to use the run's own";
            let left_out = overlap.check(&path.display().to_string(), file.outcomes.targets.len(), advice)?;
            file.warnings.extend(left_out);
            file.leave_out(&overlap.rows);
        }
        Ok((Some(Study::of_file(model.clone(), &mut file, metric, watch)?), file.warnings))
    }
}

/// The output whose margin `--class` asks for.
pub fn output_of(model: &Model, class: &str) -> Result<usize> {
    if model.task() != Task::Multiclass {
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
    let (study, mut warnings) = args.rows.study(&store, id.as_deref(), &model)?;
    warnings.extend(id.as_ref().and_then(|id| store.stale_threshold_warning(id)));
    warnings.iter().for_each(output::warn);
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
