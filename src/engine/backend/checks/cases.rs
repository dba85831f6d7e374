//! Small boosting runs that check a device. Together they use every kernel, and each has its expected model hash.

use super::objective_cases;
use super::table::{Table, TableSpec};
use super::targets::WeightPattern;
use crate::config::{Config, EvalConfig, Metric, ModelConfig, ModelKind, OutlierTreatment, WeightKind};

/// The class count that stands for regression.
pub const NO_CLASSES: usize = 0;

/// A random table with a config to train on it.
pub struct BoostingCase {
    pub name: &'static str,
    /// The first digits of the expected model hash, which is the same on every device.
    pub hash_prefix: &'static str,
    pub table_spec: TableSpec,
    /// The number of mostly-zero columns to add to the table.
    pub sparse_column_count: usize,
    pub weights: Option<WeightPattern>,
    /// Whether only about one row in a hundred is positive.
    pub has_rare_events: bool,
    /// Whether a few rows have a target far beyond the others.
    pub has_outliers: bool,
    /// The number of offset (base margin) columns: 0, or one for each of the model's outputs.
    pub offset_column_count: usize,
    pub config: Config,
    /// The maximum number of node histograms held at once (one in each slot), or 0 for the default. This limit and
    /// `page_rows` apply only to the device under test, and not to the CPU run that it is compared with.
    pub histogram_slots: u32,
    /// The maximum number of rows in a page. A page is a range of rows that are stored and processed together.
    pub page_rows: Option<usize>,
    /// Whether a GPU uses the kernels for millions of rows, which interleave the work on a level's nodes.
    pub interleaves_nodes: bool,
}

impl BoostingCase {
    /// `classes` is a class count or [`NO_CLASSES`]. Every setting is spelled out, so that new defaults do not change
    /// the hashes.
    pub fn new(name: &'static str, hash_prefix: &'static str, classes: usize) -> Self {
        let model = ModelConfig {
            kind: ModelKind::Trees,
            objective: None,
            rounds: 4,
            learning_rate: 0.3,
            max_depth: 5,
            max_leaves: 0,
            max_bins: 256,
            l1: 0.0,
            l2: Some(1.0),
            min_gain: 0.0,
            min_child_weight: Some(1.0),
            min_child_rows: 1,
            subsample: 0.8,
            colsample: 0.8,
            random_thresholds: false,
            random_strength: 0.0,
            max_one_hot: 4,
            max_category_set: 64,
            category_smoothing: 10.0,
            min_category_rows: Some(5),
            weight_kind: WeightKind::Detect,
            outliers: OutlierTreatment::Keep,
            ..ModelConfig::default()
        };
        let metrics = match classes {
            NO_CLASSES => vec![Metric::Rmse, Metric::Mae],
            2 => vec![Metric::Logloss, Metric::Auc, Metric::Accuracy],
            _ => vec![Metric::Logloss, Metric::Accuracy],
        };
        Self {
            name,
            hash_prefix,
            table_spec: TableSpec {
                seed: 1,
                rows: 12_000,
                numeric_column_count: 7,
                category_level_counts: &[3, 40, 400],
                classes,
                batch_rows: 5000,
            },
            config: Config {
                seed: 7,
                features: crate::config::FeaturesConfig::off(),
                model,
                eval: EvalConfig { metrics, early_stopping: 0, every: 1, ..EvalConfig::default() },
                ..Config::default()
            },
            sparse_column_count: 0,
            weights: None,
            has_rare_events: false,
            has_outliers: false,
            offset_column_count: 0,
            histogram_slots: 0,
            page_rows: None,
            interleaves_nodes: false,
        }
    }

    /// A case that has no expected model hash.
    pub fn without_hash(name: &'static str, classes: usize) -> Self {
        Self::new(name, /* hash_prefix */ "", classes)
    }

    /// A case for a test, with no name or expected model hash.
    #[cfg(test)]
    pub fn with_class_count(classes: usize) -> Self {
        Self::without_hash(/* name */ "", classes)
    }

    pub fn table(&self) -> Table {
        let table =
            self.table_spec.generate_table().with_sparse_columns(self.sparse_column_count, /* common_value */ 0.0);
        let table = if self.has_rare_events { table.with_rare_events() } else { table };
        let table = table.with_objective(self.config.model.objective).with_weights(self.weights);
        let table = table.with_offsets(self.offset_column_count);
        if self.has_outliers { table.with_outliers() } else { table }
    }

    /// The case after `change` has modified it.
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn leaf_wise(self, max_leaves: u32) -> Self {
        let unlimited_depth = 0;
        self.with(|case| (case.config.model.max_depth, case.config.model.max_leaves) = (unlimited_depth, max_leaves))
    }
}

/// Every boosting case. `hothouse doctor` shows their names, in which:
///
/// - "by level" is depth-wise growth, and "by best leaf" is leaf-wise growth.
/// - "12,000 levels" is a number of categories.
/// - "counted" means that histograms also count rows, which `min_child_rows` needs.
/// - "in pages" means that `page_rows` divides the rows into several pages.
/// - "noise" is `random_strength`.
/// - "none left out" means that neither rows nor columns are subsampled.
pub fn all() -> Vec<BoostingCase> {
    let mut cases = vec![
        BoostingCase::new("squared error, by level", "41612d7b79fc", NO_CLASSES),
        BoostingCase::new("squared error, by best leaf", "5755ab0338ba", NO_CLASSES).leaf_wise(40),
        BoostingCase::new("logistic, by level", "bac6a346a330", /* classes */ 2),
        BoostingCase::new("logistic, by best leaf", "ba5daf566b7c", /* classes */ 2).leaf_wise(40),
        BoostingCase::new("softmax, by level", "753a99baf518", /* classes */ 3),
        BoostingCase::new("softmax, by best leaf", "50f9279b4fbd", /* classes */ 3).leaf_wise(20),
        BoostingCase::new("200 leaves with a depth limit and counted rows", "e98268569a7f", /* classes */ 2)
            .leaf_wise(200)
            .with(|case| {
                case.config.model.max_depth = 10;
                case.config.model.min_child_rows = 20;
                case.config.model.rounds = 2;
            }),
        // A GPU grows these trees without counting rows, and regrows a tree if one of its leaves may have too few rows.
        BoostingCase::new("by best leaf, with few small leaves", "805232f72793", /* classes */ 2).leaf_wise(12).with(
            |case| {
                case.config.model.min_child_rows = 20;
                case.config.model.rounds = 30;
            },
        ),
        BoostingCase::new("by best leaf, counted, with weights of 0", "9ea5d3313a88", NO_CLASSES).leaf_wise(12).with(
            |case| {
                case.config.model.min_child_rows = 20;
                case.weights = Some(WeightPattern::SmallIntegers);
            },
        ),
        // In the first round, small nodes with the same labels have exactly equal gains.
        BoostingCase::new("by best leaf, with equal gains", "8355a77a7dd1", /* classes */ 2).leaf_wise(180).with(
            |case| {
                case.table_spec.rows = 3000;
                case.config.model.min_child_weight = Some(0.1);
                case.config.model.rounds = 2;
            },
        ),
        BoostingCase::new("deep trees in 4 histogram slots", "82b1111acefe", NO_CLASSES).with(|case| {
            case.config.model.max_depth = 12;
            case.config.model.min_child_weight = Some(40.0);
            case.histogram_slots = 4;
        }),
        BoostingCase::new("best leaf in 4 histogram slots", "de5b9b68d71f", /* classes */ 3).leaf_wise(20).with(
            |case| {
                case.config.seed = 8;
                case.histogram_slots = 4;
            },
        ),
        BoostingCase::new("L1, minimum gain and counted rows", "50ec6d031cf1", /* classes */ 2).with(|case| {
            let model = &mut case.config.model;
            model.l1 = 0.5;
            model.l2 = Some(0.0);
            model.min_gain = 2.0;
            model.min_child_rows = 150;
        }),
        BoostingCase::new("70 columns, in pages", "7dc6693813d5", /* classes */ 2).with(|case| {
            case.table_spec.numeric_column_count = 67;
            case.table_spec.rows = 6000;
            case.page_rows = Some(1100);
        }),
        BoostingCase::new("600 columns", "76301c729a3b", NO_CLASSES).with(|case| {
            case.table_spec.numeric_column_count = 600;
            case.table_spec.category_level_counts = &[];
            case.table_spec.rows = 2000;
            case.config.model.max_depth = 4;
            case.config.model.rounds = 2;
        }),
        BoostingCase::new("1,024 bins and 12,000 levels", "3fc2fcc20e8d", NO_CLASSES).with(|case| {
            case.table_spec.rows = 60_000;
            case.table_spec.numeric_column_count = 12;
            case.table_spec.category_level_counts = &[12_000, 3000];
            let model = &mut case.config.model;
            model.max_bins = 1024;
            model.min_category_rows = Some(1);
            model.max_category_set = 256;
            model.min_child_rows = 2;
            model.max_depth = 4;
            model.rounds = 3;
        }),
        BoostingCase::new("sparse and bundled columns", "d8cbc654c5fb", NO_CLASSES).with(|case| {
            case.table_spec.rows = 12_000;
            case.sparse_column_count = 90;
        }),
        BoostingCase::new("sparse columns, counted, in pages", "73c40d46a413", /* classes */ 3).leaf_wise(20).with(
            |case| {
                case.table_spec.rows = 3000;
                case.sparse_column_count = 90;
                case.page_rows = Some(1100);
                case.config.model.min_child_rows = 5;
                case.histogram_slots = 4;
            },
        ),
        BoostingCase::new("random thresholds, sparse and counted, in 4 slots", "24341305f5fc", NO_CLASSES)
            .leaf_wise(30)
            .with(|case| {
                case.table_spec.rows = 3000;
                case.sparse_column_count = 90;
                case.config.model.random_thresholds = true;
                case.config.model.min_child_rows = 5;
                case.histogram_slots = 4;
            }),
        // There are enough columns that each of a GPU's thread blocks has to scan several batches of columns.
        BoostingCase::new("8,400 sparse columns, with noise and constraints", "24d8ee4aa353", NO_CLASSES)
            .with_monotone_constraints()
            .with(|case| {
                case.table_spec.rows = 400;
                case.table_spec.category_level_counts = &[];
                case.sparse_column_count = 8400;
                let model = &mut case.config.model;
                model.rounds = 2;
                model.max_depth = 3;
                model.random_strength = 1.0;
                model.colsample_node = 0.7;
            }),
        BoostingCase::new("random strength, in pages", "36b0d71c8be8", /* classes */ 3).with(|case| {
            case.table_spec.rows = 3000;
            case.config.model.random_strength = 3.0;
            case.page_rows = Some(1100);
        }),
        BoostingCase::new("random thresholds and strength, monotone", "3ec489c5bd32", /* classes */ 2)
            .with_monotone_constraints()
            .with(|case| {
                case.table_spec.rows = 3000;
                case.config.model.random_thresholds = true;
                case.config.model.random_strength = 1.0;
                case.config.model.colsample_node = 0.7;
            }),
        BoostingCase::new("20 classes", "af71fb28449c", /* classes */ 20).with(|case| {
            case.table_spec.rows = 4000;
            case.table_spec.numeric_column_count = 3;
            case.config.model.max_depth = 3;
            case.config.model.rounds = 2;
        }),
        BoostingCase::new("400,000 rows, none left out", "50b55274bb51", /* classes */ 2).with(|case| {
            case.table_spec.rows = 400_000;
            case.table_spec.numeric_column_count = 2;
            case.table_spec.category_level_counts = &[9];
            case.table_spec.batch_rows = 150_000;
            case.config.model.subsample = 1.0;
            case.config.model.colsample = 1.0;
            case.config.model.rounds = 2;
        }),
        BoostingCase::new("interleaved nodes, by level", "518fcd9f6688", /* classes */ 2).with(|case| {
            case.table_spec.rows = 150_000;
            case.config.model.rounds = 2;
            case.interleaves_nodes = true;
        }),
        BoostingCase::new("interleaved nodes, by best leaf, in pages", "e5a49548c82f", /* classes */ 3)
            .leaf_wise(12)
            .with(|case| {
                case.table_spec.rows = 100_000;
                case.table_spec.numeric_column_count = 3;
                case.table_spec.category_level_counts = &[];
                case.page_rows = Some(50_000);
                case.config.model.rounds = 2;
                case.interleaves_nodes = true;
            }),
        // With one tree in a round, a GPU plans the steps itself, so some steps are idle.
        BoostingCase::new("interleaved nodes, with few small leaves", "805232f72793", /* classes */ 2)
            .leaf_wise(12)
            .with(|case| {
                case.config.model.min_child_rows = 20;
                case.config.model.rounds = 30;
                case.interleaves_nodes = true;
            }),
    ];
    cases.extend(objective_cases::all());
    cases
}
