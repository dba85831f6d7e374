//! A slow, plain grower. It has no bins, histograms, pool or batches: it tries each split by
//! sorting the node's rows into two lists, and always splits the best leaf next. It shares only the
//! rounding of gradients with the real one, since the last bit of that decides ties.

use crate::backend::checks::table::Table;
use crate::config::{Config, ModelConfig, Objective};
use crate::data::{Part, Values};
use crate::math;
use crate::random::{Purpose, Stream};
use crate::trees::fixed_point::{Gauge, quantise, square};
use crate::trees::{objective, start::Start};

/// A training row's value: a number, or a category's level by order of first occurrence.
type Cell = Option<i128>;

struct Column {
    cells: Vec<Cell>,
    is_category: bool,
}

struct Round<'a> {
    model: &'a ModelConfig,
    columns: Vec<&'a Column>,
    pairs: Vec<[f64; 2]>,
    /// A sampled row's mean hessian, and its mean squared gradient over that.
    row_weight: f64,
    noise: f64,
}

struct Leaf {
    rows: Vec<usize>,
    depth: u32,
    split: Option<(f64, [Vec<usize>; 2])>,
}

/// For each round and class, the value that each sampled training row gets. `margins` gives the
/// real model's margins before a round, so that rows outside the sample need no tree to walk.
pub fn leaf_values(
    table: &Table,
    config: &Config,
    margins: &[Vec<f32>],
    round: u32,
    class: usize,
) -> Vec<(usize, f32)> {
    let data = table.dataset();
    let labels = Start::new(&data, config).unwrap().labels.train.labels;
    let stream = |purpose| Stream::new(config.seed, purpose).fork(round.into());
    let exact: Vec<_> = margins
        .iter()
        .zip(labels)
        .map(|(margins, label)| gradient(data.target.objective, margins, label, class))
        .collect();
    let largest = [0, 1].map(|at| exact.iter().map(|pair| pair[at].abs()).fold(0.0, f32::max).to_bits());
    let scales = Gauge { largest, ..Gauge::default() }.scales();
    let rounding = stream(Purpose::Rounding).fork(class as u64);
    let rounded: Vec<_> = (0..).zip(&exact).map(|(row, &pair)| quantise(pair, scales, rounding.draw(row))).collect();
    let pairs: Vec<_> =
        rounded.iter().map(|pair| [0, 1].map(|at| f64::from(pair[at]) / f64::from(scales[at]))).collect();

    let model = &config.model;
    let is_sampled =
        |&row: &usize| stream(Purpose::RowSample).draw(row as u64) as f64 <= model.subsample * u64::MAX as f64;
    let rows: Vec<_> = (0..pairs.len()).filter(is_sampled).collect();
    let all: Vec<_> = table.columns.iter().map(|values| column(values, &table.parts)).collect();
    let mut chosen: Vec<_> = (0..all.len()).collect();
    chosen.sort_by_key(|&at| stream(Purpose::ColumnSample).fork(class as u64).draw(at as u64));
    chosen.truncate(((all.len() as f64 * model.colsample).round() as usize).max(1));
    chosen.sort();

    let weight: f64 = rows.iter().map(|&row| pairs[row][1]).sum();
    let squares = (1 + rows.iter().map(|&row| square(rounded[row][0])).sum::<u64>()) as f64
        * (16384.0 / f64::from(scales[0])).powi(2);
    let columns = chosen.iter().map(|&at| &all[at]).collect();
    Round { model, columns, pairs, row_weight: weight / rows.len() as f64, noise: squares / weight }.grow(rows)
}

fn gradient(objective: Objective, margins: &[f32], label: f32, class: usize) -> [f32; 2] {
    let top = margins.iter().copied().fold(f32::MIN, f32::max);
    match objective {
        Objective::Logistic => objective::logistic(margins[0], label),
        Objective::Softmax => {
            let total = margins.iter().map(|margin| math::exp(margin - top)).sum();
            objective::softmax(margins[class], label == class as f32, [top, total])
        }
        _ => objective::squared_error(margins[0], label),
    }
}

fn column(values: &Values, parts: &[Part]) -> Column {
    let number = |value: f64| (!value.is_nan()).then_some((value * 1e25) as i128);
    let mut seen = Vec::new();
    let mut cell = |row: usize| match values {
        Values::F32(values) => number(values[row].into()),
        Values::F64(values) => number(values[row]),
        Values::I64(values) => (values[row] != Values::MISSING_INTEGER).then_some(values[row].into()),
        Values::Text { codes, .. } => (codes[row] != Values::MISSING_CODE).then(|| {
            seen.push(codes[row]);
            seen.iter().position(|&code| code == codes[row]).unwrap() as i128
        }),
    };
    let cells = (0..parts.len()).filter(|&row| parts[row] == Part::Train).map(&mut cell).collect();
    Column { cells, is_category: matches!(values, Values::Text { .. }) }
}

fn distinct(cells: impl Iterator<Item = Cell>) -> Vec<Cell> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(cells))
}

impl Round<'_> {
    fn grow(&self, rows: Vec<usize>) -> Vec<(usize, f32)> {
        let mut leaves = vec![self.leaf(rows, 0)];
        while self.model.max_leaves == 0 || leaves.len() < self.model.max_leaves as usize {
            let gain = |leaf: &Leaf| leaf.split.as_ref().map_or(0.0, |split| split.0);
            let most = leaves.iter().map(gain).fold(0.0, f64::max);
            let Some(best) = leaves.iter().position(|leaf| most > 0.0 && gain(leaf) == most) else { break };
            let Leaf { depth, split, .. } = leaves.remove(best);
            leaves.extend(split.unwrap().1.map(|rows| self.leaf(rows, depth + 1)));
        }
        let value = |rows: &[usize]| {
            let [gradient, hessian] = self.sum(rows);
            (-self.shrink(gradient) / (hessian + self.model.l2.unwrap()) * self.model.learning_rate) as f32
        };
        leaves.iter().flat_map(|leaf| leaf.rows.iter().map(|&row| (row, value(&leaf.rows)))).collect()
    }

    fn leaf(&self, rows: Vec<usize>, depth: u32) -> Leaf {
        let mut split: Option<(f64, [Vec<usize>; 2])> = None;
        for column in self.columns.iter().filter(|_| self.model.max_depth == 0 || depth < self.model.max_depth) {
            let (choices, trust) = self.choices(column, &rows);
            for goes_left in choices {
                let (left, right): (Vec<_>, Vec<_>) =
                    rows.iter().partition(|&&row| goes_left.contains(&column.cells[row]));
                let gain = (self.score(&left) + self.score(&right) - self.score(&rows)) * trust;
                let to_beat = split.as_ref().map_or(self.model.min_gain + 1e-10 * self.score(&rows), |split| split.0);
                if self.is_enough(&left) && self.is_enough(&right) && gain > to_beat {
                    split = Some((gain, [left, right]));
                }
            }
        }
        Leaf { rows, depth, split }
    }

    /// Each set of values that may go left, and the share of its gain that counts.
    fn choices(&self, column: &Column, rows: &[usize]) -> (Vec<Vec<Cell>>, f64) {
        let values = distinct(rows.iter().map(|&row| column.cells[row]));
        if !column.is_category {
            let present: Vec<_> = values.into_iter().filter(Option::is_some).collect();
            let lowest = (1..=present.len()).map(|count| present[..count].to_vec());
            return (lowest.flat_map(|low| [low.clone(), [low, vec![None]].concat()]).collect(), 1.0);
        }
        if distinct(column.cells.iter().copied()).iter().flatten().count() <= self.model.max_one_hot as usize {
            return (values.into_iter().map(|value| vec![value]).collect(), 1.0);
        }
        let [gradient, hessian] = self.sum(rows);
        let level = |value: Cell| {
            let [own_gradient, weight] =
                self.sum(&Vec::from_iter(rows.iter().copied().filter(|&row| column.cells[row] == value)));
            (value, own_gradient - gradient / hessian * weight, weight)
        };
        let least_weight = f64::from(self.model.min_category_rows) * self.row_weight;
        let mut levels: Vec<_> = values.into_iter().map(level).filter(|level| level.2 >= least_weight).collect();
        let rank = |&(_, excess, weight): &(Cell, f64, f64)| {
            (excess / (weight + self.model.category_smoothing * self.row_weight)) as f32
        };
        levels.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap());
        let spread: f64 =
            levels.iter().map(|(_, excess, weight)| (excess * excess / (weight * self.noise) * 1024.0).floor()).sum();
        let trust = 1.0 - levels.len().saturating_sub(2) as f64 * 1024.0 / (spread + 1.0);
        let ranked: Vec<_> = levels.iter().map(|level| level.0).collect();
        let sizes = 1..=ranked.len().min(self.model.max_category_set as usize);
        let lowest = sizes.clone().map(|size| ranked[..size].to_vec());
        (lowest.chain(sizes.map(|size| ranked[ranked.len() - size..].to_vec())).collect(), trust.max(0.0))
    }

    fn is_enough(&self, rows: &[usize]) -> bool {
        rows.len() >= self.model.min_child_rows.max(1) as usize && self.sum(rows)[1] >= self.model.min_child_weight
    }

    /// Exact, since each term is an integer of at most 30 bits times one power of two.
    fn sum(&self, rows: &[usize]) -> [f64; 2] {
        [0, 1].map(|at| rows.iter().map(|&row| self.pairs[row][at]).sum())
    }

    fn shrink(&self, gradient: f64) -> f64 {
        gradient.signum() * (gradient.abs() - self.model.l1).max(0.0)
    }

    fn score(&self, rows: &[usize]) -> f64 {
        let [gradient, hessian] = self.sum(rows);
        self.shrink(gradient).powi(2) / (hessian + self.model.l2.unwrap())
    }
}
