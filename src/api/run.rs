//! The library's handle to a stored training run or a model file, with operations such as predicting and exporting.

use std::ops::ControlFlow;
use std::path::Path;

use strum::VariantArray;

use super::store::to_json;
use super::{Control, Data, EvaluateOptions, ExplainOptions, Model, PredictOptions, RecommendOptions};
use super::{Round, Store, Table};
use crate::config::DeviceChoice;
use crate::data::{ArrowTable, Binning};
use crate::engine::trees::drift::Drift;
use crate::runs::{RunId, RunJson, summary};
use crate::service::evaluate::{EvaluateRequest, evaluate};
use crate::service::evaluate_recommender::evaluate_recommender;
use crate::service::explain::{EvaluationRows, ExplainRequest, explain};
use crate::service::export::{ExportFormat, ExportRequest, export};
use crate::service::predict::{HeldOutRequest, PredictRequest, PredictorCache, predict_cached, predict_held_out};
use crate::service::recommend::{DEFAULT_LIST_LENGTH, Recipients, RecommendRequest, recommend};
use crate::service::similar::{SimilarRequest, similar};
use crate::service::train::TrainRequest;
use crate::service::{MemoryOutput, Output};
use crate::support::error::{self, Error};
use crate::support::files;
use crate::support::text::quote;

const DEFAULT_EXPLAINED_FEATURE_COUNT: usize = 20;

/// One training of a model, kept in a [`Store`]. It can also wrap a model file, which has no record of its training.
///
/// Each operation does what the `hothouse` command of the same name does. It gives the table that the command writes,
/// or the JSON that the command prints with `--json`. It takes a [`Control`], which is a handle that can stop the
/// operation, and that collects its progress and warnings.
#[derive(Debug, Clone)]
pub struct Run {
    store: Store,
    /// The run's id, or the model file's absolute path.
    reference: String,
    is_file: bool,
    /// The in-memory tables that the run was trained on, if its store is temporary and so has no copies of them.
    tables: Vec<Table>,
    predictor_cache: PredictorCache,
}

impl Run {
    pub(super) fn new(store: &Store, id: String) -> Self {
        Self {
            store: store.clone(),
            reference: id,
            is_file: false,
            tables: Vec::new(),
            predictor_cache: PredictorCache::default(),
        }
    }

    pub(super) fn of_file(store: &Store, path: &str) -> error::Result<Self> {
        let path = files::expand_home(path.as_ref());
        let absolute = std::path::absolute(&path).map_err(|error| Error::io("find", &path, &error))?;
        Ok(Self { is_file: true, ..Self::new(store, absolute.to_string_lossy().into_owned()) })
    }

    /// Keeps `tables` alive with the run, unless the store has copies of them.
    pub(super) fn keeping_tables_alive(self, tables: &[Table]) -> Self {
        if self.store.inner.is_temporary() { Self { tables: tables.to_vec(), ..self } } else { self }
    }

    /// The store that holds the run.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The run's id. `None` for a model file.
    pub fn id(&self) -> Option<&str> {
        (!self.is_file).then_some(&self.reference)
    }

    /// The text that names the run on the command line: its id, or the model file's path.
    pub fn reference(&self) -> &str {
        &self.reference
    }

    /// The run's current record, as `hothouse show --json` prints it.
    pub fn to_json(&self) -> Result<String, Error> {
        to_json(&RunJson(&self.store.inner.record(&self.stored_id()?)?))
    }

    /// The field names and values that `hothouse show` prints.
    pub fn summary(&self) -> Result<Vec<(&'static str, String)>, Error> {
        let record = self.store.inner.record(&self.stored_id()?)?;
        let mut fields = summary::full_fields(&record, &self.store.inner);
        fields.extend(record.warnings.iter().map(|warning| ("warning", warning.to_string())));
        Ok(fields)
    }

    /// Loads the run's boosted trees, which then predict without reading the store.
    pub fn model(&self) -> Result<Model, Error> {
        self.store.inner.find_model(&self.reference).map(Model::new)
    }

    /// A prediction for each row. A tree model is cached between calls, and is loaded again if the run's model or
    /// threshold has changed.
    pub fn predict(&self, data: &Data, options: &PredictOptions, control: &Control) -> Result<Table, Error> {
        let (threshold, device) = (checked_threshold(options.threshold)?, parse_device(options.device.as_deref())?);
        collect_table(|output| {
            let request = PredictRequest {
                columns_to_keep: options.keep.clone(),
                with_contributions: options.contributions,
                class: options.class.clone(),
                threshold,
                interval_coverage: options.interval,
                device: device.unwrap_or(DeviceChoice::Auto),
                ..PredictRequest::new(self.reference.clone(), data.path().to_owned(), output)
            };
            predict_cached(&self.store.inner, &request, &self.predictor_cache, control)
        })
    }

    /// The predictions for the run's validation, out-of-fold and test rows, with the data columns that `keep` names.
    pub fn held_out(&self, keep: &[String], control: &Control) -> Result<Table, Error> {
        let run = self.stored_id()?.to_string();
        collect_table(|output| {
            let request = HeldOutRequest {
                run,
                columns_to_keep: keep.to_vec(),
                threshold: None,
                interval_coverage: None,
                output,
            };
            predict_held_out(&self.store.inner, &request, control)
        })
    }

    /// The model's scores on labelled rows, as JSON. With no `data`, the validation rows are used.
    pub fn evaluate(&self, data: Option<&Data>, options: &EvaluateOptions, control: &Control) -> Result<String, Error> {
        if options.test && data.is_some() {
            return Err(Error::input("test scores the run's own test rows, so it takes no data. Give one of them"));
        }
        let request = EvaluateRequest {
            run: self.reference.clone(),
            data: data.map(|data| data.path().to_owned()),
            use_test_set: options.test,
            segment_column: options.by.clone(),
            binning: match options.bins {
                None => Binning::Automatic,
                Some(0) => Binning::EachValue,
                Some(bins) => Binning::Quantiles(bins),
            },
            other_model: options.against.clone(),
            metrics: (!options.metrics.is_empty()).then(|| options.metrics.join(",")),
            ..EvaluateRequest::default()
        };
        if self.store.inner.is_recommender_model(&self.reference) {
            let evaluation = evaluate_recommender(&self.store.inner, &request, control)?;
            control.add_warnings(&evaluation.warnings);
            return to_json(&evaluation);
        }
        let evaluation = evaluate(&self.store.inner, &request, control)?.evaluation;
        control.add_warnings(&evaluation.warnings);
        control.add_warnings(&Drift::warnings(&evaluation.drift));
        to_json(&evaluation)
    }

    /// Feature importance, feature effects and error analysis, as JSON. With no `data`, the validation rows are used.
    pub fn explain(&self, data: Option<&Data>, options: &ExplainOptions, control: &Control) -> Result<String, Error> {
        let request = ExplainRequest {
            run: self.reference.clone(),
            features: options.features.clone(),
            default_feature_count: DEFAULT_EXPLAINED_FEATURE_COUNT,
            class: options.class.clone(),
            rows: EvaluationRows { data: data.map(|data| data.path().to_owned()), read_overrides: Vec::new() },
        };
        to_json(&crate::cli::explanation_json(&explain(&self.store.inner, &request, control)?))
    }

    /// The best items for some users, for every user, or for a basket: a list of items to treat as a user's history.
    pub fn recommend(&self, options: &RecommendOptions, control: &Control) -> Result<Table, Error> {
        let recipients = match (&options.users, &options.basket) {
            (Some(users), Some(items)) => match &users[..] {
                [user] => Recipients::UserWithBasket(user.clone(), items.clone()),
                _ => return Err(Error::input("a basket is added to one user's items. Give one user, or none")),
            },
            (Some(users), None) => Recipients::Users(users.clone()),
            (None, Some(items)) => Recipients::Basket(items.clone()),
            (None, None) => Recipients::AllUsers,
        };
        let k = checked_list_length(options.k.unwrap_or(DEFAULT_LIST_LENGTH))?;
        let device = parse_device(options.device.as_deref())?;
        collect_table(|output| {
            let request = RecommendRequest {
                k,
                include_seen: options.include_seen,
                allowed_items_file: options.only.clone(),
                excluded_items_file: options.exclude.clone(),
                device,
                ..RecommendRequest::new(self.reference.clone(), recipients, output)
            };
            recommend(&self.store.inner, &request, control)
        })
    }

    /// The `k` items nearest to `item`.
    pub fn similar(&self, item: &str, k: usize, control: &Control) -> Result<Table, Error> {
        let k = checked_list_length(k)?;
        collect_table(|output| {
            let request = SimilarRequest { run: self.reference.clone(), item: Some(item.to_owned()), k, output };
            similar(&self.store.inner, &request, control)
        })
    }

    /// Exports the run to a file, in a format that `hothouse export --format` takes.
    pub fn export(&self, format: &str, path: &Path, control: &Control) -> Result<(), Error> {
        self.export_to(format, Output::File(path.to_owned()), control)
    }

    /// Exports the run to a table in memory. `format` is `curves` (each round's scores) or `factors` (embeddings).
    pub fn export_table(&self, format: &str, control: &Control) -> Result<Table, Error> {
        if !matches!(parse_format(format)?, ExportFormat::Curves | ExportFormat::Factors) {
            return Err(Error::input(format!("an export as {format} is not a table. Write it to a file")));
        }
        collect_table(|output| self.export_to(format, output, control))
    }

    /// Repeats the training as a new run. In the new run's record, `identical` says whether the two models match.
    pub fn replay(
        &self,
        control: &Control,
        mut on_round: impl FnMut(&Round) -> ControlFlow<()>,
    ) -> Result<Self, Error> {
        let request = TrainRequest::Replay { id: &self.stored_id()?, device: None, path_overrides: &[] };
        Ok(self.store.train_from_request(request, control, &mut on_round)?.keeping_tables_alive(&self.tables))
    }

    /// Continues training the run with changed settings. Each change is a key and a value, as for
    /// [`Config::set`](super::Config::set).
    pub fn resume(
        &self,
        changes: &[(String, String)],
        control: &Control,
        mut on_round: impl FnMut(&Round) -> ControlFlow<()>,
    ) -> Result<Self, Error> {
        let to_assignment = |(name, value): &(String, String)| {
            format!("{}={value}", super::Config::full_key(name).unwrap_or_else(|| name.clone()))
        };
        let assignments = Vec::from_iter(changes.iter().map(to_assignment));
        let request = TrainRequest::Resume { id: &self.stored_id()?, device: None, changes: &assignments };
        Ok(self.store.train_from_request(request, control, &mut on_round)?.keeping_tables_alive(&self.tables))
    }

    fn export_to(&self, format: &str, output: Output, control: &Control) -> error::Result<()> {
        let request = ExportRequest { runs: vec![self.reference.clone()], format: parse_format(format)?, output };
        export(&self.store.inner, &request, control).map(drop)
    }

    /// The run's id in the store. Fails for a model file.
    fn stored_id(&self) -> error::Result<RunId> {
        if self.is_file {
            let path = &self.reference;
            return Err(Error::input(format!("{path} is a model file, which has no record or data. Open its run")));
        }
        self.store.inner.find_run_by_full_id_or_name(&self.reference)
    }
}

/// Runs `operation` with an in-memory output, and returns the table that it wrote.
fn collect_table<T>(operation: impl FnOnce(Output) -> error::Result<T>) -> error::Result<Table> {
    let memory = MemoryOutput::default();
    operation(Output::Memory(memory.clone()))?;
    ArrowTable::of_ipc_bytes(memory.take()).map(Table)
}

pub(super) fn parse_device(device: Option<&str>) -> error::Result<Option<DeviceChoice>> {
    device.map(str::parse).transpose().map_err(|why| Error::input(format!("device: {why}")))
}

fn parse_format(name: &str) -> error::Result<ExportFormat> {
    ExportFormat::VARIANTS.iter().copied().find(|format| format.name() == name).ok_or_else(|| {
        let names = Vec::from_iter(ExportFormat::VARIANTS.iter().map(|format| format.name()));
        Error::input(format!("there is no export format {}. Use one of {}", quote(name), names.join(", ")))
    })
}

fn checked_threshold(threshold: Option<f64>) -> error::Result<Option<f64>> {
    match threshold {
        Some(value) if !(0.0..=1.0).contains(&value) => {
            Err(Error::input(format!("a threshold is a probability from 0 to 1, not {value}")))
        }
        _ => Ok(threshold),
    }
}

fn checked_list_length(k: usize) -> error::Result<usize> {
    if k == 0 { Err(Error::input("k is the length of a list, so it must be at least 1")) } else { Ok(k) }
}
