//! The data's outline, meaning the dimensions that the memory plan needs: exact for a small file, and a range estimated
//! from a sample for a large one. A large file is sampled twice, to see how its counts grow with its rows. The full
//! sample has pieces from across the file, and the half sample has every second one of those pieces.

use std::path::Path;

use super::{estimate, largest_outline};
use crate::config::{Config, DataConfig, FileSampling};
use crate::data::{self, ColumnType, LargeFile, ProgressFn, ReadOptions, RowCounts, Table};
use crate::engine::backend::DataDimensions;
use crate::engine::recommenders::InteractionsOutline;
use crate::support::error::{Error, Result};

/// A sample is made of pieces from across the file, each of this many consecutive rows. An interaction log's pieces are
/// longer, since it has few columns and many ids to count.
const TABLE_PIECE_ROWS: usize = 8 << 10;
const INTERACTION_PIECE_ROWS: usize = 32 << 10;
/// If a table has more numeric columns than this, only about this many are read.
const SAMPLED_NUMERIC_COLUMNS: usize = 64;

/// The dimensions of a run's data, or bounds on them.
#[derive(Debug, Clone, PartialEq)]
pub struct DataOutline {
    /// The exact dimensions, or their upper bound.
    pub(super) largest: DataDimensions,
    /// The lower bound, if only a sample was read.
    pub(super) smallest: Option<DataDimensions>,
    /// The numbers of users and items with training pairs, in the half sample and then in the full sample.
    trained_id_counts_by_sample: [[usize; 2]; 2],
}

/// The training and validation files. Each is `None` unless it is large enough to be sampled.
pub(super) struct LargeFiles {
    pub train_and_valid: [Option<LargeFile>; 2],
    piece_rows: usize,
    /// The number of rows of each file that pass `data.filter`, once they have been counted.
    rows_passing_filter: Option<[u64; 2]>,
}

impl LargeFiles {
    pub fn of(config: &Config) -> Result<Self> {
        Self::in_pieces_of(
            config,
            if config.model.kind.uses_interactions() { INTERACTION_PIECE_ROWS } else { TABLE_PIECE_ROWS },
        )
    }

    pub fn in_pieces_of(config: &Config, piece_rows: usize) -> Result<Self> {
        let large_file = |path| LargeFile::detect(path, &ReadOptions::of(config), piece_rows);
        let valid = config.data.valid.as_deref().map(large_file).transpose()?.flatten();
        Ok(Self { train_and_valid: [large_file(&config.data.path)?, valid], piece_rows, rows_passing_filter: None })
    }

    /// Counts the rows that pass the filter, and returns whether they were counted. They are not counted if a large
    /// file is text, because the filter's columns cannot then be read on their own.
    pub fn count_rows_passing_filter(&mut self, config: &Config, on_progress: ProgressFn) -> Result<bool> {
        let has_text_file =
            self.train_and_valid.iter().flatten().any(|large_file| matches!(large_file, LargeFile::Text { .. }));
        if !has_text_file && config.data.filter.is_some() {
            self.rows_passing_filter = count_passing_rows(config, on_progress)?;
        }
        Ok(self.rows_passing_filter.is_some())
    }

    fn sampling(&self, is_halved: bool) -> FileSampling {
        FileSampling { piece_rows: self.piece_rows, skips_alternate_pieces: is_halved }
    }

    /// How many times more rows the training set and the validation set have than their samples.
    fn file_to_sample_ratios(&self, config: &Config, is_halved: bool) -> [f64; 2] {
        let [train, valid] = self
            .train_and_valid
            .each_ref()
            .map(|file| file.as_ref().map_or(1.0, |file| file.file_to_sample_ratio(self.sampling(is_halved))));
        [train, if config.data.valid.is_some() { valid } else { train }]
    }

    /// Reads the full or the half sample, and works out how it relates to the whole of the files.
    fn read_sample(&self, config: &Config, is_halved: bool, on_progress: ProgressFn) -> Result<estimate::Sample> {
        let mut sample_config = config.clone();
        sample_config.data.file_sampling = Some(self.sampling(is_halved));
        let (dimensions, row_counts) = read_dimensions(&sample_config, on_progress)?;
        let size_ratios = self.file_to_sample_ratios(config, is_halved);
        let [train_size_ratio, _] = size_ratios;
        let (mut row_scales, mut candidate_row_count) = (size_ratios, row_counts.read);
        if let Some(passing_in_files) = self.rows_passing_filter
            && let Some(passing_in_sample) = count_passing_rows(&sample_config, on_progress)?
        {
            // These scales already allow for the filter, so the rows that it removes must not lower `kept_fraction`.
            row_scales = std::array::from_fn(|file| passing_in_files[file] as f64 / passing_in_sample[file] as f64);
            candidate_row_count -= row_counts.filtered;
        }
        // The skipped rows include those that the filter removed.
        let kept_fraction = (row_counts.read - row_counts.skipped) as f64 / candidate_row_count as f64;
        Ok(estimate::Sample { dimensions, kept_fraction, row_scales, file_row_scale: train_size_ratio })
    }

    /// The numeric columns of a wide file that are left unread. A column that the config mentions is always read.
    fn unread_columns(&self, config: &Config) -> Vec<String> {
        let Some(LargeFile::ParquetOrArrow { fields, .. }) =
            self.train_and_valid[0].as_ref().filter(|_| !config.model.kind.uses_interactions())
        else {
            return Vec::new();
        };
        let numeric_names =
            fields.iter().filter(|field| field.kind == ColumnType::Number).map(|field| field.name.as_str());
        let numeric_names = names_not_in_settings(config, numeric_names);
        let stride = (numeric_names.len() / SAMPLED_NUMERIC_COLUMNS).max(1);
        (0..)
            .zip(numeric_names)
            .filter(|(position, _)| position % stride != 0)
            .map(|(_, name)| name.to_owned())
            .collect()
    }
}

/// The column names that do not appear in any setting.
pub(super) fn names_not_in_settings<'a>(config: &Config, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut config = config.clone();
    // A column's name may occur in a path or in the run's name by chance, so clear those.
    (config.data.path, config.data.valid, config.name) = Default::default();
    let settings = config.applicable_settings().map(|setting| setting.value_text(&config).to_lowercase());
    let settings = settings.collect::<Vec<_>>().join("\n");
    let is_mentioned = |name: &str| {
        let is_word_boundary =
            |neighbor: Option<char>| neighbor.is_none_or(|character| !character.is_alphanumeric() && character != '_');
        settings.match_indices(&name.to_lowercase()).any(|(start, mention)| {
            is_word_boundary(settings[..start].chars().next_back())
                && is_word_boundary(settings[start + mention.len()..].chars().next())
        })
    };
    names.filter(|name| !is_mentioned(name)).collect()
}

impl DataOutline {
    /// Estimates the outline from a sample if it can, and otherwise reads all the data.
    pub fn read(config: &Config, on_progress: ProgressFn) -> Result<Self> {
        config.check_data_paths()?;
        Self::from_sample(config, &LargeFiles::of(config)?, on_progress)?
            .map_or_else(|| Self::read_whole(config, on_progress), Ok)
    }

    pub fn read_whole(config: &Config, on_progress: ProgressFn) -> Result<Self> {
        config.check_data_paths()?;
        let (dimensions, _) = read_dimensions(config, on_progress)?;
        Ok(Self::exact(dimensions))
    }

    pub fn exact(dimensions: DataDimensions) -> Self {
        Self { largest: dimensions, smallest: None, trained_id_counts_by_sample: Default::default() }
    }

    /// Estimates an outline from a sample. Returns `None`, so that the whole file must be read, in three cases:
    ///
    /// - The training file is not large.
    /// - The sample fails to load although the file might not, as when the sample has only one class.
    /// - The full sample has target classes that the half sample lacks. The file may then have still more, and each
    ///   class adds a tree to every round.
    pub(super) fn from_sample(
        config: &Config,
        large_files: &LargeFiles,
        on_progress: ProgressFn,
    ) -> Result<Option<Self>> {
        let Some(large_file) = &large_files.train_and_valid[0] else { return Ok(None) };
        let (mut sample_config, unread_columns) = (config.clone(), large_files.unread_columns(config));
        sample_config.data.drop.extend_from_slice(&unread_columns);
        // Disable the minimum counts, because in a sample every user and item looks rare.
        (sample_config.data.min_user_count, sample_config.data.min_item_count) = (0, 0);
        let samples = match run_concurrently(
            |on_progress| large_files.read_sample(&sample_config, /* is_halved */ true, on_progress),
            || large_files.read_sample(&sample_config, /* is_halved */ false, on_progress),
        ) {
            Err(Error::Input(_)) => return Ok(None),
            samples => <[_; 2]>::from(samples?),
        };
        if let (DataDimensions::Table(half_sample), DataDimensions::Table(sample)) =
            (&samples[0].dimensions, &samples[1].dimensions)
            && half_sample.rows.target_class_count != sample.rows.target_class_count
        {
            return Ok(None);
        }
        // The bounds are estimated from the user's own data settings. The filter is left out if the rows that pass it
        // have been counted, because it then adds no uncertainty.
        sample_config.data = DataConfig {
            filter: config.data.filter.clone().filter(|_| large_files.rows_passing_filter.is_none()),
            ..config.data.clone()
        };
        let [smallest, largest] = estimate::dimension_bounds(
            &samples,
            &unread_columns,
            matches!(large_file, LargeFile::Text { .. }),
            &sample_config,
        );
        let sampled_id_counts = samples.map(|sample| {
            if let DataDimensions::Interactions(interactions) = sample.dimensions {
                interactions.user_and_item_counts()
            } else {
                [0; 2]
            }
        });
        Ok(Some(Self { largest, smallest: Some(smallest), trained_id_counts_by_sample: sampled_id_counts }))
    }

    /// Narrows the bounds on an interaction log's dimensions by counting its distinct users and items. A sample
    /// estimates these poorly, yet their factors take most of the memory of a large model. Does nothing for a text
    /// file, where counting takes about as long as loading, or if other settings change which ids are trained on.
    pub(super) fn narrow_by_counting_ids(
        &mut self,
        config: &Config,
        large_files: &LargeFiles,
        on_progress: ProgressFn,
    ) -> Result<()> {
        let (Some(DataDimensions::Interactions(smallest)), DataDimensions::Interactions(largest)) =
            (&mut self.smallest, &mut self.largest)
        else {
            return Ok(());
        };
        let DataConfig { min_user_count, min_item_count, train_on_valid, .. } = config.data;
        if min_user_count.max(min_item_count) > 1
            || train_on_valid
            || matches!(large_files.train_and_valid[0], Some(LargeFile::Text { .. }))
        {
            return Ok(());
        }
        let count_ids = |sampling: Option<FileSampling>, on_progress: ProgressFn| {
            let mut config = config.clone();
            config.data.file_sampling = sampling;
            data::estimate_id_counts(&config, on_progress)
        };
        let count_in_samples = |on_progress: ProgressFn| {
            let in_half_sample = count_ids(Some(large_files.sampling(/* is_halved */ true)), on_progress)?;
            Ok([in_half_sample, count_ids(Some(large_files.sampling(/* is_halved */ false)), on_progress)?])
        };
        let count_in_file = || count_ids(/* sampling */ None, on_progress);
        let distinct_ids = match run_concurrently(count_in_samples, count_in_file) {
            Err(Error::Input(_)) => return Ok(()),
            counts => counts.map(|([in_half_sample, in_sample], in_file)| [in_half_sample, in_sample, in_file])?,
        };
        let [user_bounds, item_bounds] = [0, 1].map(|users_or_items| {
            estimate::trained_id_bounds(
                users_or_items,
                distinct_ids.map(|counts| counts[users_or_items]),
                self.trained_id_counts_by_sample.map(|counts| counts[users_or_items]),
                config,
            )
        });
        for (bound, interactions) in [smallest, largest].into_iter().enumerate() {
            // The outline describes the interaction matrix with one row for each user, and with one for each item.
            let set_id_counts = |outline: &mut InteractionsOutline| {
                outline.by_user.row_count = user_bounds[bound];
                outline.positive_by_user.row_count = user_bounds[bound];
                outline.by_item.row_count = item_bounds[bound];
            };
            set_id_counts(interactions);
            if let Some(final_fit) = &mut interactions.final_fit {
                set_id_counts(final_fit);
            }
        }
        Ok(())
    }

    /// Whether two configs have the same outline, which is true unless they read or split the data differently.
    pub fn is_same_for(one: &Config, other: &Config) -> bool {
        data::loading_settings(one) == data::loading_settings(other)
    }

    pub fn is_sampled(&self) -> bool {
        self.smallest.is_some()
    }

    /// The smallest and the largest that the data may be.
    pub(super) fn bounds(&self) -> [&DataDimensions; 2] {
        [self.smallest.as_ref().unwrap_or(&self.largest), &self.largest]
    }
}

/// Runs both functions concurrently. `quick_task` is short, so it reports no progress and cannot be interrupted.
fn run_concurrently<Quick: Send, Main>(
    quick_task: impl FnOnce(ProgressFn) -> Result<Quick> + Send,
    main_task: impl FnOnce() -> Result<Main>,
) -> Result<(Quick, Main)> {
    let mut quick_result = Err(Error::Interrupted);
    let main_result = std::thread::scope(|scope| {
        scope.spawn(|| quick_result = quick_task(&mut |_| Ok(())));
        main_task()
    })?;
    Ok((quick_result?, main_result))
}

/// Counts the rows of the training and validation files that pass the filter. With no validation file, the first count
/// is repeated. `None` on an input error, which loading will report.
fn count_passing_rows(config: &Config, on_progress: ProgressFn) -> Result<Option<[u64; 2]>> {
    let mut count = |path: &Path| {
        let mut table = Table::open(path, &ReadOptions::of(config), on_progress)?;
        table.derive_and_filter(&config.data, on_progress).map(|_| table.rows() - table.filtered_out_row_count())
    };
    match count(&config.data.path).and_then(|train| Ok([train, config.data.valid.as_deref().map_or(Ok(train), count)?]))
    {
        Err(Error::Input(_)) => Ok(None),
        counts => counts.map(Some),
    }
}

fn read_dimensions(config: &Config, on_progress: ProgressFn) -> Result<(DataDimensions, RowCounts)> {
    let mut config = config.clone();
    // An outline has the default batch size. The memory plan applies `data.batch_rows` itself.
    config.data.batch_rows = None;
    Ok(if config.model.kind.uses_interactions() {
        let loaded = data::load_interactions(&config, on_progress)?;
        (DataDimensions::Interactions(InteractionsOutline::of_run(&loaded)), loaded.row_counts)
    } else {
        let (table, rows) = largest_outline::outline_every_fit(&config, on_progress)?;
        (DataDimensions::Table(table), rows)
    })
}
