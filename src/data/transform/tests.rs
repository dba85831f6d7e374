//! Tests of fitting transforms (target statistics, counts and text features) on small tables in memory.

use super::out_of_fold_sums::HoldoutScheme;
use super::responses::{FixedPointTerms, Responses};
use super::{FittedTransforms, RowDependence, Transforms};
use crate::cluster::{Communicator, run_on_simulated_ranks};
use crate::config::{Monotonicity, Objective, TreeParams};
use crate::data::{
    Batch, BatchSource, ColumnType, Dataset, Field, MpiRankRows, PreprocessingRecipe, RowUse, TargetSpec, Values,
};
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};

const ROWS: usize = 1_500;

/// A reproducible random number below `limit`, which depends only on `seed` and `row`.
fn random(seed: u64, row: usize, limit: u64) -> u64 {
    Stream::new(seed, Purpose::SyntheticData).draw(row as u64) % limit
}

/// A categorical column, in which `level_of` gives the text of each row.
fn category(level_of: impl Fn(usize) -> String) -> Values {
    let mut levels = indexmap::IndexSet::new();
    let codes = (0..ROWS).map(|row| levels.insert_full(level_of(row)).0 as u32).collect();
    Values::Text { codes, levels: levels.into_iter().collect() }
}

fn random_category(seed: u64, level_count: u64) -> Values {
    category(|row| format!("c{}", random(seed, row, level_count)))
}

/// Columns named `a`, `b` and so on, whose rows are all for training.
#[derive(Clone)]
struct TestTable {
    columns: Vec<Values>,
    targets: Vec<f64>,
    row_dependence: RowDependence,
    batch_rows: usize,
    rank_rows: Option<MpiRankRows>,
}

impl BatchSource for TestTable {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        let local_rows = Vec::from_iter(self.rank_rows.as_ref().map_or(0..ROWS, |rank_rows| rank_rows.train.clone()));
        local_rows.chunks(self.batch_rows).try_for_each(|rows| {
            let columns = self.columns.iter().map(|values| values.gather(rows)).collect();
            visit(&Batch { first_row: rows[0] as u64, rows: rows.len(), columns }, &vec![RowUse::Train; rows.len()])
        })
    }

    fn row_dependence(&self) -> Result<RowDependence> {
        Ok(self.row_dependence.clone())
    }

    fn rank_rows(&self) -> Option<MpiRankRows> {
        self.rank_rows.clone()
    }
}

impl TestTable {
    fn new(columns: Vec<Values>, target: impl Fn(usize) -> u64) -> Self {
        let targets = (0..ROWS).map(|row| target(row) as f64).collect();
        Self { columns, targets, row_dependence: RowDependence::Independent, batch_rows: ROWS, rank_rows: None }
    }

    /// The target is the parity of `a + b`, so neither column predicts it alone. `b` holds integers.
    fn with_pure_interaction() -> Self {
        let integers = Values::I64((0..ROWS).map(|row| random(2, row, 10) as i64).collect());
        let columns = vec![random_category(1, 10), integers, random_category(3, 10), random_category(4, 200)];
        Self::new(columns, |row| (random(1, row, 10) + random(2, row, 10)) % 2)
    }

    /// Reviews that all differ. The target is whether one says "superb", ignoring case.
    fn reviews() -> Self {
        let word = |row| ["Superb!", "superb", "awful", "dull"][random(1, row, 4) as usize];
        let text = category(|row| format!("the film was {} w{} w{row}", word(row), random(2, row, 50)));
        Self::new(vec![text], |row| u64::from(random(1, row, 4) < 2))
    }

    fn dataset(&self) -> Dataset {
        let field = |(name, values): (char, &Values)| Field {
            name: name.to_string(),
            kind: if matches!(values, Values::Text { .. }) { ColumnType::Category } else { ColumnType::Number },
        };
        Dataset {
            features: ('a'..).zip(&self.columns).map(field).collect(),
            target: TargetSpec { objective: Objective::SquaredError, ..TargetSpec::default() },
            train_targets: self.targets.clone(),
            valid_targets: Vec::new(),
            weights: None,
            exposures: None,
            offsets: None,
            queries: None,
            recipe: PreprocessingRecipe::default(),
            source: Box::new(self.clone()),
        }
    }

    fn fit(&self, params: &TreeParams) -> FittedTransforms {
        FittedTransforms::new(&self.dataset(), params, /* should_stop */ &|| false).unwrap()
    }

    fn fitted_names(&self, params: &TreeParams) -> Vec<String> {
        let data = self.dataset();
        let fields = self.fit(params).transforms.fields(&data.features, &data.target);
        fields.into_iter().skip(self.columns.len()).map(|field| field.name).collect()
    }

    /// The values that the trees are trained on, for the fitted feature with this name.
    fn training_values(&self, name: &str) -> Vec<f64> {
        let params = TreeParams::default();
        let column =
            self.columns.len() + self.fitted_names(&params).iter().position(|field_name| field_name == name).unwrap();
        let mut values = Vec::new();
        let mut visit = |batch: &Batch, _: &_, _: &[RowUse]| {
            values.extend(batch.columns[column].floats());
            Ok(())
        };
        self.fit(&params).scan(&self.dataset(), /* observe */ &mut |_, _, _| {}, &mut visit).unwrap();
        values
    }
}

#[test]
fn a_row_never_learns_from_itself_its_group_or_a_later_row() {
    const ROW_COUNT: usize = 30;
    // Row i's response is `1 << i`, so a sum shows exactly which rows are in it.
    let terms = FixedPointTerms { terms_per_row: 2, values: (0..ROW_COUNT).flat_map(|row| [1, 1 << row]).collect() };
    // Each row's key serves as its group in one scheme, and as its time in another.
    let keys = Vec::from_iter((0..ROW_COUNT as i64).map(|row| row * 7 % 6));
    // Returns a function that says whether the statistic of `row` includes the target of `other`.
    let learns_from_predicate = |row_dependence: &RowDependence| {
        let mut source_row_masks = vec![0; ROW_COUNT];
        // Every row is in cell 0. Element 0 of `sums` is the weight, and element 1 is the response.
        let (fold_count, cell_count) = (10, 1);
        HoldoutScheme::new(row_dependence, ROW_COUNT, fold_count).visit_held_out_cell_sums(
            &terms,
            cell_count,
            &[0; ROW_COUNT],
            |row, sums| source_row_masks[row] = sums[1],
        );
        move |row: usize, other: usize| source_row_masks[row] >> other & 1 == 1
    };
    let (learns_by_fold, learns_by_group) = (
        learns_from_predicate(&RowDependence::Independent),
        learns_from_predicate(&RowDependence::Groups(keys.clone())),
    );
    // A row may learn only from the rows whose time is before its cutoff.
    let cutoffs = keys.iter().map(|time| time - 1).collect();
    let learns_in_time_order = learns_from_predicate(&RowDependence::Times { times: keys.clone(), cutoffs });
    for row in 0..ROW_COUNT {
        assert!(!learns_by_fold(row, row));
        assert!((0..ROW_COUNT).filter(|&other| learns_by_fold(row, other)).count() > ROW_COUNT / 2);
        for other in 0..ROW_COUNT {
            assert_eq!(learns_by_group(row, other), keys[row] != keys[other]);
            assert_eq!(learns_in_time_order(row, other), keys[other] < keys[row] - 1);
        }
    }
}

#[test]
fn a_statistic_does_not_leak_the_rows_target() {
    // The first 1,000 rows have levels that decide the target. Each other row has a level of its own.
    let levels = category(|row| format!("c{}", if row < 1_000 { row % 20 } else { row }));
    let table = TestTable::new(vec![levels], |row| if row < 1_000 { row as u64 % 2 } else { random(1, row, 2) });
    let values = table.training_values("target_statistic(a)");
    // Row 0's level always has target 0, and row 1's has target 1. A level with one row must get the overall mean.
    assert!(values[0] < values[1_000] && values[1_000] < values[1]);
    assert!(values[1_000..].iter().all(|value| *value == values[1_000]));
    assert!(table.training_values("count(a)")[1_000..].iter().all(|count| *count == 0.0));
}

#[test]
fn the_target_of_a_row_with_no_weight_changes_no_statistic() {
    let weighted_responses = |ignored_target: u64| {
        let target = |row: usize| if row < 100 { ignored_target } else { row as u64 };
        let mut data = TestTable::new(vec![random_category(1, 10)], target).dataset();
        data.weights = Some((0..ROWS).map(|row| if row < 100 { 0.0 } else { 1.0 }).collect());
        Responses::new(&data).terms.values
    };
    assert!(weighted_responses(0) == weighted_responses(99_999));
}

#[test]
fn a_level_that_is_one_group_has_no_statistic() {
    let mut table = TestTable::new(vec![category(|row| format!("c{}", row / 10))], |row| random(1, row / 10, 2));
    assert_eq!(table.fitted_names(&TreeParams::default()), ["target_statistic(a)"]);
    table.row_dependence = RowDependence::Groups((0..ROWS as i64).map(|row| row / 10).collect());
    assert_eq!(table.fitted_names(&TreeParams::default()), [""; 0]);
    let times = Vec::from_iter((0..ROWS as i64).map(|row| row / 10));
    table.row_dependence = RowDependence::Times { cutoffs: times.clone(), times };
    assert_eq!(table.fitted_names(&TreeParams::default()), [""; 0]);
}

#[test]
fn ids_and_a_shuffled_target_give_nothing_to_learn() {
    let mut table = TestTable::with_pure_interaction();
    table.columns.push(category(|row| format!("id{row}")));
    table.targets = (0..ROWS).map(|row| random(9, row, 2) as f64).collect();
    let fitted = table.fit(&TreeParams::default());
    // Column 4 is the ids. The trees do not see a hidden column's own values.
    assert!(fitted.is_hidden(4));
    assert!(fitted.transforms.source_columns().iter().all(|sources| sources.len() == 1 && sources[0] != 4));
}

#[test]
fn a_pure_interaction_is_found_unless_a_constraint_forbids_it() {
    let (table, feature_name) = (TestTable::with_pure_interaction(), "target_statistic(a × b)".to_owned());
    let values = table.training_values(&feature_name);
    assert!(values.iter().zip(&table.targets).all(|(value, target)| (*value > 0.0) == (*target == 1.0)));

    let monotone = TreeParams { monotone: vec![("b".into(), Monotonicity::Rising)], ..TreeParams::default() };
    assert!(table.fit(&monotone).transforms.source_columns().iter().all(|sources| !sources.contains(&1)));
    let groups = vec![vec!["a".into(), "c".into()], vec!["b".into(), "c".into()]];
    assert!(!table.fitted_names(&TreeParams { interactions: groups, ..TreeParams::default() }).contains(&feature_name));
}

#[test]
fn an_unseen_level_gets_the_overall_mean_and_no_count() {
    let table = TestTable::new(vec![random_category(1, 300)], |row| random(1, row, 300) % 3);
    let transforms = table.fit(&TreeParams::default()).transforms;
    let new_rows = Values::Text { codes: vec![0, 1, 2], levels: ["c0", "new", "c2"].map(String::from).to_vec() };
    let mean_and_count_features = [0, 1];
    let output = transforms.apply(&mean_and_count_features, &|_| &new_rows);
    let [means, counts] = mean_and_count_features.map(|feature| Vec::from_iter(output.features[feature].floats()));
    assert!(means[0] < -0.8 && means[1].abs() < 0.2 && means[2] > 0.8, "{means:?}");
    assert_eq!(counts[1], 0.0);
    // Column 0 has one row with an unseen level.
    assert_eq!(output.rows_with_unseen_level, [(0, 1)]);
}

#[test]
fn free_text_gets_ngrams_without_duplicates_and_a_score() {
    let table = TestTable::reviews();
    let names = table.fitted_names(&TreeParams::default());
    assert_eq!(names[0], "contains(a; \" superb \")");
    assert!(!names.iter().any(|name| name.contains("was superb") || name.contains("\"uper\"")), "{names:?}");
    assert_eq!(table.training_values(&names[0]), table.targets);
    assert!(names.contains(&"word_score(a)".to_owned()));

    let fitted = table.fit(&TreeParams::default());
    let new_rows = Values::Text { codes: vec![0, 1], levels: vec!["SUPERB, really".into(), "so dull".into()] };
    let first_and_last_features = [0, names.len() - 1];
    for feature in fitted.transforms.apply(&first_and_last_features, &|_| &new_rows).features {
        let values = Vec::from_iter(feature.floats());
        assert!(values[0] > values[1]);
    }
    assert_eq!(table.fitted_names(&TreeParams { text_columns: Some(Vec::new()), ..TreeParams::default() }), [""; 0]);
}

#[test]
fn transforms_survive_json_and_do_not_depend_on_threads_batches_or_mpi_ranks() {
    for table in [TestTable::with_pure_interaction(), TestTable::reviews()] {
        let params = TreeParams::default();
        let baseline = table.fit(&params);
        let reloaded: Transforms = serde_json::from_slice(&serde_json::to_vec(&baseline.transforms).unwrap()).unwrap();
        assert!(reloaded == baseline.transforms && reloaded.are_valid_for(table.columns.len()));
        assert!(!reloaded.are_valid_for(/* column_count */ 0));

        let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
        assert!(pool.install(|| TestTable { batch_rows: 77, ..table.clone() }.fit(&params)) == baseline);
        let on_rank = |communicator: &Communicator| {
            let valid_rows = 0;
            let rank_rows = Some(MpiRankRows::new(communicator, [ROWS, valid_rows], /* ranking_queries */ None)?);
            FittedTransforms::new(
                &TestTable { rank_rows, ..table.clone() }.dataset(),
                &params,
                /* should_stop */ &|| false,
            )
        };
        // There are two MPI ranks, which share the rows in the ratio 1 to 2.
        assert!(run_on_simulated_ranks(&[1, 2], on_rank).into_iter().all(|fitted| fitted.unwrap() == baseline));
    }
}
