//! Seeded random tables with every kind of column, the same on every machine.

use crate::config::Objective;
use crate::data::offsets::interleave;
use crate::data::{Batch, BatchSource, ColumnType, Dataset, Field, RowUse, Target, Values};
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};

#[derive(Debug, Clone)]
pub struct Recipe {
    pub seed: u64,
    pub rows: usize,
    /// The number of numeric columns. They cycle through f32, f64, small integers, and integers too large for an
    /// f64.
    pub numbers: usize,
    /// The levels of each category.
    pub categories: &'static [u32],
    /// 0 for a numeric target.
    pub classes: usize,
    pub batch_rows: usize,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub columns: Vec<Values>,
    pub targets: Vec<f64>,
    pub parts: Vec<RowUse>,
    pub objective: Objective,
    /// Like the targets, these have a value for every row.
    pub weights: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    pub offsets: Option<Vec<Vec<f64>>>,
    pub queries: Option<Vec<u32>>,
    recipe: Recipe,
}

pub(super) fn uniform(stream: Stream, counter: usize) -> f64 {
    (stream.draw(counter as u64) >> 11) as f64 / (1u64 << 53) as f64
}

impl Recipe {
    pub fn table(&self) -> Table {
        let stream = Stream::new(self.seed, Purpose::Checks);
        let (columns, effects): (Vec<_>, Vec<_>) = (0..self.numbers + self.categories.len())
            .map(|column| self.column(column, stream.fork(column as u64)))
            .unzip();
        let [noise, split] = [1, 2].map(|back| stream.fork(u64::MAX - back));
        let signal = |row: usize, class: usize| {
            let effect = |column: usize| effects[(column + class) % effects.len()][row];
            let terms =
                (0..effects.len()).map(|column| effect(column) * (0.5 + effect(column + 1)) / (1 + column % 3) as f64);
            terms.sum::<f64>() + 0.5 * uniform(noise.fork(class as u64), row)
        };
        let target = |row| match self.classes {
            0 => 1000.0 + 10.0 * signal(row, 0),
            classes => (0..classes).max_by(|&a, &b| signal(row, a).total_cmp(&signal(row, b))).unwrap_or(0) as f64,
        };
        let part = |row| match uniform(split, row) {
            ..0.78 => RowUse::Train,
            ..0.98 => RowUse::Valid,
            _ => RowUse::Skipped,
        };
        let (targets, parts) = (0..self.rows).map(|row| (target(row), part(row))).unzip();
        let objective = match self.classes {
            0 => Objective::SquaredError,
            2 => Objective::Logistic,
            _ => Objective::Softmax,
        };
        Table {
            columns,
            targets,
            parts,
            objective,
            weights: None,
            exposures: None,
            offsets: None,
            queries: None,
            recipe: self.clone(),
        }
    }

    /// The values, and what each adds to the target. Two columns in three have missing values.
    fn column(&self, column: usize, stream: Stream) -> (Values, Vec<f64>) {
        let missing_share = [0.1, 0.0, 0.4][column % 3];
        let draw = |row| (uniform(stream.fork(1), row) >= missing_share).then(|| uniform(stream, row));
        let draws: Vec<_> = (0..self.rows).map(draw).collect();
        let if_missing = uniform(stream.fork(2), 0) - 0.5;
        if let Some(&levels) = column.checked_sub(self.numbers).map(|category| &self.categories[category]) {
            let code =
                |draw: &Option<f64>| draw.map_or(Values::MISSING_CODE, |draw| (draw * draw * f64::from(levels)) as u32);
            let codes: Vec<_> = draws.iter().map(code).collect();
            let effects = codes.iter().map(|&code| uniform(stream.fork(3), code as usize) - 0.5).collect();
            return (
                Values::Text { codes, levels: (0..levels).map(|level| format!("level {level}")).collect() },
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
            0 => Values::F32(floats.map(|value| value as f32).collect()),
            1 => Values::F64(floats.collect()),
            2 => integers(-3, 9.0),
            _ => integers(1 << 60, 700.0),
        };
        (values, draws.iter().map(|draw| draw.map_or(if_missing, |draw| draw - 0.5)).collect())
    }
}

impl Table {
    fn of_parts<T: Copy>(&self, values: &[T], parts: &[RowUse]) -> Vec<T> {
        let of_part = |selected_part| values.iter().zip(&self.parts).filter(move |(_, part)| *part == selected_part);
        parts.iter().flat_map(of_part).map(|(&value, _)| value).collect()
    }

    /// Every row, whatever its part.
    pub fn batch(&self) -> Batch {
        Batch { first_row: 0, rows: self.parts.len(), columns: self.columns.clone() }
    }

    pub fn dataset(&self) -> Dataset {
        const BOTH: [RowUse; 2] = [RowUse::Train, RowUse::Valid];
        let field = |(column, values): (usize, &Values)| Field {
            name: format!("column {column}"),
            kind: if matches!(values, Values::Text { .. }) { ColumnType::Category } else { ColumnType::Number },
        };
        Dataset {
            features: self.columns.iter().enumerate().map(field).collect(),
            target: Target {
                name: "y".into(),
                objective: self.objective,
                classes: (0..self.recipe.classes).map(|class| class.to_string()).collect(),
                ..Target::default()
            },
            train_targets: self.of_parts(&self.targets, &[RowUse::Train]),
            valid_targets: self.of_parts(&self.targets, &[RowUse::Valid]),
            weights: self.weights.as_ref().map(|values| self.of_parts(values, &BOTH)),
            exposures: self.exposures.as_ref().map(|values| self.of_parts(values, &BOTH)),
            offsets: self
                .offsets
                .as_ref()
                .map(|columns| interleave(&Vec::from_iter(columns.iter().map(|values| self.of_parts(values, &BOTH))))),
            queries: self.queries.as_ref().map(|values| self.of_parts(values, &BOTH)),
            recipe: crate::data::Recipe::default(),
            source: Box::new(self.clone()),
        }
    }
}

impl BatchSource for Table {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        for (first, parts) in (0..).step_by(self.recipe.batch_rows).zip(self.parts.chunks(self.recipe.batch_rows)) {
            let rows = Vec::from_iter(first..first + parts.len());
            let columns = self.columns.iter().map(|values| values.gather(&rows)).collect();
            visit(&Batch { first_row: first as u64, rows: parts.len(), columns }, parts)?;
        }
        Ok(())
    }
}
