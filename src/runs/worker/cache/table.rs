//! Writes and reads the part of a cache entry that describes a loaded table: its metadata, targets, weights and so on.
//! The raw feature values are not cached, and stay in the data files.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::config::{Config, SplitMethod};
use crate::data::{
    self, Batch, BatchSource, Dataset, DetectedProperty, Field, LoadedDataset, NonzeroVisitor, PreprocessingRecipe,
    RowCounts, RowIds, RowUse, SplitSummary, TargetSpec,
};
use crate::support::binary_io::{BinaryRead, BinaryWrite, get_json, get_list, put_json, put_list};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// The fields of a [`LoadedDataset`] that are stored as JSON. The per-row lists follow in binary.
#[derive(Serialize, Deserialize)]
struct CachedTableHeader {
    #[serde(rename = "rows")]
    row_counts: RowCounts,
    #[serde(rename = "parts")]
    split_summary: SplitSummary,
    #[serde(rename = "hash")]
    data_hash: String,
    #[serde(rename = "split")]
    split_method: Option<SplitMethod>,
    #[serde(rename = "folds")]
    fold_count: u32,
    #[serde(rename = "latest")]
    out_of_time_column: Option<String>,
    #[serde(rename = "positive")]
    positive_class: Option<String>,
    #[serde(rename = "detected")]
    detected_formats: Vec<DetectedProperty>,
    #[serde(flatten, with = "crate::support::warning::with_kinds")]
    warnings: Vec<Warning>,
    /// The data paths that `warnings` may mention. A copy of the data at another path must not use this entry, since
    /// the warnings would name the wrong file.
    #[serde(rename = "mentioned")]
    mentioned_paths: Vec<String>,
    features: Vec<Field>,
    target: TargetSpec,
    recipe: PreprocessingRecipe,
}

/// An estimate of the number of bytes that [`write()`] writes.
pub fn estimate_bytes(data: &Dataset) -> u64 {
    let float_columns = [&data.weights, &data.exposures, &data.offsets]
        .into_iter()
        .flatten()
        .chain([&data.train_targets, &data.valid_targets]);
    let float_bytes = 8 * float_columns.map(Vec::len).sum::<usize>();
    let query_id_bytes = 4 * data.queries.as_ref().map_or(0, Vec::len);
    let valid_row_id_bytes = 8 * data.valid_targets.len();
    let header_bytes = 64 * data.features.len();
    (float_bytes + query_id_bytes + valid_row_id_bytes + header_bytes) as u64
}

fn data_paths(config: &Config) -> impl Iterator<Item = String> {
    std::iter::once(&config.data.path).chain(&config.data.valid).map(|path| path.display().to_string())
}

/// Whether a warning may name a data file. If there is a validation file then any warning may, because every
/// warning about that file starts with its path.
fn may_name_file(warning: &Warning, config: &Config) -> bool {
    warning.kind == WarningKind::FileLayout || config.data.valid.is_some()
}

pub fn write(writer: &mut dyn BinaryWrite, loaded: &LoadedDataset, config: &Config) -> Result<()> {
    let LoadedDataset {
        dataset,
        row_counts,
        split_summary,
        data_hash,
        split_method,
        fold_count,
        valid_row_ids,
        out_of_time_column,
        positive_class,
        detected_formats,
        warnings,
    } = loaded;
    let Dataset {
        features,
        target,
        train_targets,
        valid_targets,
        weights,
        exposures,
        offsets,
        queries,
        recipe,
        source: _,
    } = dataset;
    let header = CachedTableHeader {
        row_counts: *row_counts,
        split_summary: split_summary.clone(),
        data_hash: data_hash.clone(),
        split_method: *split_method,
        fold_count: *fold_count,
        out_of_time_column: out_of_time_column.clone(),
        positive_class: positive_class.clone(),
        detected_formats: detected_formats.clone(),
        warnings: warnings.clone(),
        mentioned_paths: data_paths(config)
            .filter(|_| warnings.iter().any(|warning| may_name_file(warning, config)))
            .collect(),
        features: features.clone(),
        target: target.clone(),
        recipe: recipe.clone(),
    };
    put_json(writer, &header)?;
    let [weights, exposures, offsets] = [weights, exposures, offsets].map(|list| list.as_deref().unwrap_or_default());
    [train_targets, valid_targets, weights, exposures, offsets]
        .into_iter()
        .try_for_each(|list| put_list::<f64>(writer, list))?;
    put_list(writer, queries.as_deref().unwrap_or_default())?;
    put_list(writer, &valid_row_ids.row_numbers)?;
    put_list(writer, valid_row_ids.groups.as_deref().unwrap_or_default())
}

pub fn read(reader: &mut dyn BinaryRead, config: &Config) -> Result<LoadedDataset> {
    fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
        Some(list).filter(|list| !list.is_empty())
    }
    let CachedTableHeader {
        row_counts,
        split_summary,
        data_hash,
        split_method,
        fold_count,
        out_of_time_column,
        positive_class,
        detected_formats,
        warnings,
        mentioned_paths,
        features,
        target,
        recipe,
    } = get_json(reader)?;
    if !mentioned_paths.iter().all(|stored_path| data_paths(config).any(|path| path == *stored_path)) {
        return Err(Error::other("the entry's warnings are about another copy of the data"));
    }
    let dataset = Dataset {
        features,
        target,
        recipe,
        train_targets: get_list(reader)?,
        valid_targets: get_list(reader)?,
        weights: non_empty(get_list(reader)?),
        exposures: non_empty(get_list(reader)?),
        offsets: non_empty(get_list(reader)?),
        queries: non_empty(get_list(reader)?),
        source: Box::new(LazySource { config: config.clone(), data_hash: data_hash.clone(), source: OnceLock::new() }),
    };
    let valid_row_ids = RowIds { row_numbers: get_list(reader)?, groups: non_empty(get_list(reader)?) };
    Ok(LoadedDataset {
        dataset,
        row_counts,
        split_summary,
        data_hash,
        split_method,
        fold_count,
        valid_row_ids,
        out_of_time_column,
        positive_class,
        detected_formats,
        warnings,
    })
}

/// A source of features that opens the data files lazily, only if they are needed, for example to bin them differently.
struct LazySource {
    config: Config,
    /// The hash of the data that the cache entry was made from.
    data_hash: String,
    source: OnceLock<Box<dyn BatchSource>>,
}

impl LazySource {
    fn open(&self) -> Result<&dyn BatchSource> {
        if let Some(source) = self.source.get() {
            return Ok(source.as_ref());
        }
        let loaded = data::load(&self.config, &mut |_| Ok(()))?;
        if loaded.data_hash != self.data_hash {
            let path = self.config.data.path.display();
            return Err(Error::input(format!(
                "{path} changed during the run. Start again once it has stopped changing"
            )));
        }
        Ok(self.source.get_or_init(|| loaded.dataset.source).as_ref())
    }
}

impl BatchSource for LazySource {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        self.open()?.scan(visit)
    }

    fn scan_nonzeros(&self, visit: &mut NonzeroVisitor) -> Result<()> {
        self.open()?.scan_nonzeros(visit)
    }

    fn scan_columns(&self, columns: &[usize], visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        self.open()?.scan_columns(columns, visit)
    }

    fn row_dependence(&self) -> Result<data::transform::RowDependence> {
        self.open()?.row_dependence()
    }

    fn warnings(&self) -> Vec<Warning> {
        self.source.get().map(|source| source.warnings()).unwrap_or_default()
    }
}
