//! Computes the target's mean for each value of another column, for a first look at a table.

use super::{Binning, Cell, ColumnType, DataStep, Field, ProgressFn, Table, Values, segments};
use crate::support::error::Result;

/// A larger table is sampled down to about this many rows.
const SAMPLE_ROWS: u64 = 50_000;
/// A numeric column is divided into at most this many quantile bins.
const MAX_BINS: usize = 12;

#[derive(Debug, Clone, PartialEq)]
pub struct TargetMeans {
    /// For a categorical target, each mean is the fraction of rows that are in this class. The class is the rarer one
    /// if there are two, and otherwise the commonest.
    pub class: Option<String>,
    pub groups: Vec<GroupMean>,
    pub is_sampled: bool,
}

/// The target's mean in one group of rows.
#[derive(Debug, Clone, PartialEq)]
pub struct GroupMean {
    /// The value of the grouping column that this group's rows share, or the name of their bin, such as `18 to 25`.
    pub value: Cell,
    /// The column's minimum and maximum in this group.
    pub range: [Cell; 2],
    /// The number of rows that have a target.
    pub row_count: usize,
    pub mean: f64,
}

impl Table {
    /// `fields` are the target, and then the column by which the rows are grouped. That column is binned if it holds
    /// numbers or times with many distinct values.
    pub fn target_means(&self, fields: &[Field; 2], on_progress: ProgressFn) -> Result<TargetMeans> {
        let [_, grouping_field] = fields;
        let selection = self.select_fields(fields, "for the target's means", on_progress)?;
        let sampling_interval = self.rows().div_ceil(SAMPLE_ROWS).max(1);
        let (mut targets, mut grouping_values) = (Vec::new(), Vec::new());
        self.scan(&selection, &mut |batch| {
            let sampled_rows = batch.sample_row_indices(sampling_interval);
            targets.push(batch.columns[0].gather(&sampled_rows));
            grouping_values.push(batch.columns[1].gather(&sampled_rows));
            on_progress(DataStep::Profiling.progress(batch.first_row, self.rows()))
        })?;
        if targets.is_empty() {
            return Ok(TargetMeans { class: None, groups: Vec::new(), is_sampled: false });
        }

        let (class, targets) = targets_as_numbers(&Values::concat(&targets));
        let binning =
            if grouping_field.kind == ColumnType::Time { Binning::Automatic } else { Binning::Quantiles(MAX_BINS) };
        let mut groups = Vec::new();
        for segment in segments(&Values::concat(&grouping_values), grouping_field.kind, binning) {
            let known_targets =
                Vec::from_iter(segment.rows.iter().map(|&row| targets[row]).filter(|target| target.is_finite()));
            if !known_targets.is_empty() {
                let mean = known_targets.iter().sum::<f64>() / known_targets.len() as f64;
                let range = segment.range.unwrap_or_else(|| [segment.value.clone(), segment.value.clone()]);
                groups.push(GroupMean { value: segment.value, range, row_count: known_targets.len(), mean });
            }
        }
        if grouping_field.kind == ColumnType::Category {
            groups.sort_by_key(|group| std::cmp::Reverse(group.row_count));
        }
        Ok(TargetMeans { class, groups, is_sampled: sampling_interval > 1 })
    }
}

/// Converts the targets to numbers, with NaN for missing values. A categorical target becomes 1 for one class and 0 for
/// the others, and that class's name is returned too.
fn targets_as_numbers(targets: &Values) -> (Option<String>, Vec<f64>) {
    let Values::Text { codes, .. } = targets else { return (None, targets.floats().collect()) };
    let mut classes = segments(targets, ColumnType::Category, Binning::EachValue);
    classes.retain(|class| class.value != Cell::Missing);
    classes.sort_by_key(|class| class.rows.len());
    let mut numbers = vec![f64::NAN; codes.len()];
    classes.iter().flat_map(|class| &class.rows).for_each(|&row| numbers[row] = 0.0);
    let measured_class = if classes.len() == 2 { classes.first() } else { classes.last() };
    measured_class.iter().flat_map(|class| &class.rows).for_each(|&row| numbers[row] = 1.0);
    (measured_class.map(|class| class.value.to_string()), numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_categorical_target_gives_the_fraction_of_its_rarer_class() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("table.csv");
        std::fs::write(&path, "fate,town\nleft,a\nkept,a\n,a\nkept,b\nkept,b\nkept,b\n").unwrap();
        let table = Table::open(&path, &Default::default(), &mut |_| Ok(())).unwrap();
        let means = table.target_means(&table.fields().try_into().unwrap(), &mut |_| Ok(())).unwrap();
        let groups = Vec::from_iter(means.groups.iter().map(|group| (group.row_count, group.mean)));
        assert_eq!((means.class.as_deref(), groups), (Some("left"), vec![(3, 0.0), (2, 0.5)]));
    }
}
