//! Seeded random tables with every kind of column, the same on every machine.

use super::cases::NO_CLASSES;
use crate::config::Objective;
use crate::data::offsets::interleave;
use crate::data::{Batch, BatchSource, ColumnType, Dataset, Field, RowUse, TargetSpec, Values};
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};

/// The seed and the dimensions of a random table.
#[derive(Debug, Clone)]
pub struct TableSpec {
    pub seed: u64,
    pub rows: usize,
    /// The number of numeric columns. They cycle through f32, f64, small integers, and integers too large to be
    /// exact in an f64.
    pub numeric_column_count: usize,
    /// The number of levels of each categorical column. These columns follow the numeric ones.
    pub category_level_counts: &'static [u32],
    /// The number of classes, or [`NO_CLASSES`].
    pub classes: usize,
    /// The number of rows in each batch when the table is scanned.
    pub batch_rows: usize,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub columns: Vec<Values>,
    pub targets: Vec<f64>,
    /// Whether each row is for training, for validation or skipped.
    pub row_uses: Vec<RowUse>,
    pub objective: Objective,
    /// The weights, exposures, offsets and queries have a value for every row, including the skipped rows.
    pub weights: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    /// A column of base margins for each of the model's outputs.
    pub offsets: Option<Vec<Vec<f64>>>,
    pub queries: Option<Vec<u32>>,
    table_spec: TableSpec,
}

/// A random number from 0 to 1.
pub(super) fn uniform(random_stream: Stream, counter: usize) -> f64 {
    // Keep the top 53 bits, which an f64 holds exactly.
    (random_stream.draw(counter as u64) >> 11) as f64 / (1u64 << 53) as f64
}

impl TableSpec {
    pub fn generate_table(&self) -> Table {
        let random_stream = Stream::new(self.seed, Purpose::SyntheticData);
        let (columns, effects): (Vec<_>, Vec<_>) = (0..self.numeric_column_count + self.category_level_counts.len())
            .map(|column| self.generate_column(column, random_stream.fork(column as u64)))
            .unzip();
        let [noise_rng, split_rng] = [1, 2].map(|fork_offset| random_stream.fork(u64::MAX - fork_offset));
        // `effects` has each column's effect on the target of each row. The signal is a row's latent score for a class.
        // It sums the columns' effects, the products of adjacent columns' effects, and noise.
        let signal = |row: usize, class: usize| {
            let effect = |column: usize| effects[(column + class) % effects.len()][row];
            let terms =
                (0..effects.len()).map(|column| effect(column) * (0.5 + effect(column + 1)) / (1 + column % 3) as f64);
            terms.sum::<f64>() + 0.5 * uniform(noise_rng.fork(class as u64), row)
        };
        let target = |row| match self.classes {
            NO_CLASSES => 1000.0 + 10.0 * signal(row, 0),
            classes => (0..classes).max_by(|&a, &b| signal(row, a).total_cmp(&signal(row, b))).unwrap_or(0) as f64,
        };
        let row_use = |row| match uniform(split_rng, row) {
            ..0.78 => RowUse::Train,
            ..0.98 => RowUse::Valid,
            _ => RowUse::Skipped,
        };
        let (targets, row_uses) = (0..self.rows).map(|row| (target(row), row_use(row))).unzip();
        let objective = match self.classes {
            NO_CLASSES => Objective::SquaredError,
            2 => Objective::Logistic,
            _ => Objective::Softmax,
        };
        Table {
            columns,
            targets,
            row_uses,
            objective,
            weights: None,
            exposures: None,
            offsets: None,
            queries: None,
            table_spec: self.clone(),
        }
    }

    /// A column's values, and each value's effect on the target. Two columns in three have missing values.
    fn generate_column(&self, column: usize, random_stream: Stream) -> (Values, Vec<f64>) {
        let [missing_rng, missing_effect_rng, level_effect_rng] = [1, 2, 3].map(|index| random_stream.fork(index));
        let missing_fraction = [0.1, 0.0, 0.4][column % 3];
        let draw = |row| (uniform(missing_rng, row) >= missing_fraction).then(|| uniform(random_stream, row));
        let draws: Vec<_> = (0..self.rows).map(draw).collect();
        let missing_effect = uniform(missing_effect_rng, 0) - 0.5;
        let is_categorical = column >= self.numeric_column_count;
        if is_categorical {
            let level_count = self.category_level_counts[column - self.numeric_column_count];
            // Squaring the draw makes low codes common and high codes rare.
            let code = |draw: &Option<f64>| {
                draw.map_or(Values::MISSING_CODE, |draw| (draw * draw * f64::from(level_count)) as u32)
            };
            let codes: Vec<_> = draws.iter().map(code).collect();
            let effects = codes.iter().map(|&code| uniform(level_effect_rng, code as usize) - 0.5).collect();
            return (
                Values::Text { codes, levels: (0..level_count).map(|level| format!("level {level}")).collect() },
                effects,
            );
        }
        let floats = draws.iter().map(|draw| draw.map_or(f64::NAN, |draw| 8.0 * draw - 3.0));
        let integers = |min: i64, span: f64| {
            Values::I64(
                draws
                    .iter()
                    .map(|draw| draw.map_or(Values::MISSING_INTEGER, |draw| min + (draw * span) as i64))
                    .collect(),
            )
        };
        let values = match column % 4 {
            NO_CLASSES => Values::F32(floats.map(|value| value as f32).collect()),
            1 => Values::F64(floats.collect()),
            2 => integers(-3, 9.0),
            _ => integers(1 << 60, 700.0),
        };
        (values, draws.iter().map(|draw| draw.map_or(missing_effect, |draw| draw - 0.5)).collect())
    }
}

impl Table {
    /// The values of the rows that have the first of `selected_uses`, then of those that have the second, and so on.
    fn select_rows<T: Copy>(&self, values: &[T], selected_uses: &[RowUse]) -> Vec<T> {
        let rows_with_use =
            |selected_use| values.iter().zip(&self.row_uses).filter(move |(_, row_use)| *row_use == selected_use);
        selected_uses.iter().flat_map(rows_with_use).map(|(&value, _)| value).collect()
    }

    /// Every row, whatever it is used for.
    pub fn batch(&self) -> Batch {
        Batch { first_row: 0, rows: self.row_uses.len(), columns: self.columns.clone() }
    }

    pub fn dataset(&self) -> Dataset {
        const TRAIN_THEN_VALID: [RowUse; 2] = [RowUse::Train, RowUse::Valid];
        let field = |(column, values): (usize, &Values)| Field {
            name: format!("column {column}"),
            kind: if matches!(values, Values::Text { .. }) { ColumnType::Category } else { ColumnType::Number },
        };
        Dataset {
            features: self.columns.iter().enumerate().map(field).collect(),
            target: TargetSpec {
                name: "y".into(),
                objective: self.objective,
                classes: (0..self.table_spec.classes).map(|class| class.to_string()).collect(),
                ..TargetSpec::default()
            },
            train_targets: self.select_rows(&self.targets, &[RowUse::Train]),
            valid_targets: self.select_rows(&self.targets, &[RowUse::Valid]),
            weights: self.weights.as_ref().map(|values| self.select_rows(values, &TRAIN_THEN_VALID)),
            exposures: self.exposures.as_ref().map(|values| self.select_rows(values, &TRAIN_THEN_VALID)),
            offsets: self.offsets.as_ref().map(|columns| {
                interleave(&Vec::from_iter(columns.iter().map(|values| self.select_rows(values, &TRAIN_THEN_VALID))))
            }),
            queries: self.queries.as_ref().map(|values| self.select_rows(values, &TRAIN_THEN_VALID)),
            recipe: crate::data::PreprocessingRecipe::default(),
            source: Box::new(self.clone()),
        }
    }
}

impl BatchSource for Table {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        for (first_row, row_uses) in
            (0..).step_by(self.table_spec.batch_rows).zip(self.row_uses.chunks(self.table_spec.batch_rows))
        {
            let rows = Vec::from_iter(first_row..first_row + row_uses.len());
            let columns = self.columns.iter().map(|values| values.gather(&rows)).collect();
            visit(&Batch { first_row: first_row as u64, rows: row_uses.len(), columns }, row_uses)?;
        }
        Ok(())
    }
}
