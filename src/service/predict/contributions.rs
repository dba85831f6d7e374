//! The columns of `--contributions`.

use rayon::prelude::*;

use crate::data::{ColumnType, Field, Values};
use crate::engine::backend::Session;
use crate::engine::trees::explain::{Explainer, ShapDevice, Task};
use crate::engine::trees::{Predictions, Predictor};
use crate::support::error::Result;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// With more features than this, those that no tree uses get no column of zeros.
const MAX_FEATURES: usize = 1_000;
/// The time for one thread to take one row through one visit to a split.
const VISIT_SECONDS: f64 = 5e-9;
const BASE: &str = "base";

#[derive(Clone, Copy)]
enum Term {
    /// An index into the forest's features. The index after the last feature is the base value.
    Column(usize),
    Unused,
}

pub struct Contributions<'a> {
    explainer: Explainer<'a>,
    /// `None` computes them on the CPU.
    gpu: Option<Box<dyn ShapDevice>>,
    terms: Vec<Term>,
    /// The term that the logarithm of the exposure is added to.
    exposure: Option<usize>,
    /// For each output, the term that its offset is added to.
    offsets: Vec<usize>,
    width: usize,
    /// The output whose margin is explained. `None` uses each row's predicted class.
    output: Option<usize>,
    pub fields: Vec<Field>,
    pub warnings: Vec<Warning>,
}

impl<'a> Contributions<'a> {
    pub fn new(Predictor { model, forest }: &'a Predictor, has_exposure: bool, output: Option<usize>) -> Self {
        let (features, used, mut warnings) = (model.fields(), forest.features(), Vec::new());
        let term = |feature| used.binary_search(&feature).map_or(Term::Unused, Term::Column);
        let mut columns: Vec<_> = features.into_iter().enumerate().map(|(at, field)| (field.name, term(at))).collect();
        if columns.len() > MAX_FEATURES.max(used.len()) {
            let unused = units::counted((columns.len() - used.len()) as u64, "feature");
            warnings.push(Warning::new(
                WarningKind::Output,
                format!("the contributions leave out {unused} that no tree uses, whose values would be 0"),
            ));
            columns.retain(|column| matches!(column.1, Term::Column(_)));
        }
        let mut term_named = |name: &String| {
            columns.iter().position(|column| column.0 == *name).unwrap_or_else(|| {
                columns.push((name.clone(), Term::Unused));
                columns.len() - 1
            })
        };
        let exposure = model.target().exposure.as_ref().filter(|_| has_exposure).map(&mut term_named);
        let offsets = model.target().offset.iter().map(term_named).collect();
        if let Some(at) = columns.iter().position(|column| column.0 == BASE) {
            let mut names = (2..).map(|number| format!("{BASE}_{number}"));
            columns[at].0 = names.find(|name| columns.iter().all(|column| column.0 != *name)).unwrap_or_default();
            warnings.push(Warning::new(
                WarningKind::Output,
                format!("the column {BASE} has its contributions in contribution_{}", columns[at].0),
            ));
        }
        columns.push((BASE.to_owned(), Term::Column(used.len())));
        let field = |name| Field { name: format!("contribution_{name}"), kind: ColumnType::Number };
        let (fields, terms) = columns.into_iter().map(|(name, term)| (field(name), term)).unzip();
        let output = if model.task() == Task::Multiclass { output } else { Some(0) };
        Self {
            explainer: Explainer::new(model, forest),
            gpu: None,
            terms,
            exposure,
            offsets,
            width: used.len() + 1,
            output,
            fields,
            warnings,
        }
    }

    /// An estimate of one CPU thread's time for one row.
    pub fn seconds_per_row(&self) -> f64 {
        self.explainer.traversal.visits_per_row() * VISIT_SECONDS
    }

    /// From now on, uses the session's GPU if it has one.
    pub fn compute_on(&mut self, session: &Session) -> Result<()> {
        self.gpu = session.shap_device(&self.explainer)?;
        Ok(())
    }

    pub fn columns(&mut self, predictions: &Predictions, classes: &[usize]) -> Result<Vec<Values>> {
        let _span = tracing::info_span!("contributions").entered();
        let rows = predictions.coded.rows();
        let outputs = self.output.map_or_else(|| classes.to_vec(), |output| vec![output; rows]);
        let all = match &mut self.gpu {
            Some(gpu) => gpu.contributions(&predictions.coded, &outputs)?,
            None => self.explainer.contributions(&predictions.coded, &outputs),
        };
        let all = self.explainer.forest.inputs.attribute(all);
        let column = |(at, term): (usize, &Term)| {
            let mut values = match *term {
                Term::Column(column) => all.iter().skip(column).step_by(self.width).copied().collect(),
                Term::Unused => vec![0.0; rows],
            };
            let exposures = predictions.exposures.iter().flatten().filter(|_| self.exposure == Some(at));
            values.iter_mut().zip(exposures).for_each(|(value, exposure)| *value += exposure.ln());
            if let Some(offsets) = &predictions.offsets {
                for (row, &output) in outputs.iter().enumerate().filter(|(_, output)| self.offsets[**output] == at) {
                    values[row] += offsets[row * self.offsets.len() + output];
                }
            }
            Values::F64(values)
        };
        Ok(self.terms.par_iter().enumerate().map(column).collect())
    }
}
