//! The default tree settings do not depend on units, and are robust to outliers and small groups.

use std::f64::consts::TAU;

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, Sandbox};

/// A seeded linear congruential generator.
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.0 >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    /// A standard normal value, by the Box-Muller transform.
    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (TAU * self.uniform()).cos()
    }
}

fn random_csv(header: &str, seed: u64, rows: usize, mut csv_line: impl FnMut(usize, &mut Random) -> String) -> String {
    let mut random = Random(seed);
    format!("{header}\n") + &(0..rows).map(|row| csv_line(row, &mut random) + "\n").collect::<String>()
}

/// Trains on `train.csv`. Each setting is `KEY=VALUE`.
fn train(sandbox: &Sandbox, settings: &str) -> Value {
    let settings: String = settings.split_whitespace().map(|setting| format!(" --set {setting}")).collect();
    sandbox.json(&format!("train train.csv --target y --device cpu{settings}"))
}

fn valid_score(run: &Value, metric: &str) -> f64 {
    run["metrics"]["valid"][metric].as_f64().unwrap()
}

/// The model's validation loss as a fraction of the best constant's loss.
fn relative_loss(run: &Value, metric: &str) -> f64 {
    valid_score(run, metric) / run["baseline"][metric].as_f64().unwrap()
}

fn last_column(csv: &str) -> Vec<f64> {
    csv.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse().unwrap()).collect()
}

fn predictions(sandbox: &Sandbox, file: &str) -> Vec<f64> {
    last_column(&sandbox.ok(&format!("predict last {file}")))
}

fn max_abs(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn warns_of_outliers(run: &Value) -> bool {
    run["warnings"].to_string().contains("far beyond its other values")
}

/// The positions of the three scales that [`scaled_csv`] takes.
const TARGET_SCALE_INDEX: usize = 0;
const WEIGHT_SCALE_INDEX: usize = 1;
const EXPOSURE_SCALE_INDEX: usize = 2;

/// A table with a positive target `y`, integer weights `w` and exposures `e`, each multiplied by its scale. The column
/// `same` holds the weights' scale in every row, for use as a constant weight.
fn scaled_csv(seed: u64, [target_scale, weight_scale, exposure_scale]: [f64; 3]) -> String {
    random_csv("a,shop,w,same,e,y", seed, 400, |row, random| {
        let (a, shop) = (random.normal(), row % 30);
        let y = (0.5 * a + 0.2 * (shop % 5) as f64 + 0.2 * random.normal()).exp();
        let (w, e) = ((1 + row % 4) as f64, 0.9 + 0.2 * random.uniform());
        format!("{a},s{shop},{:e},{weight_scale:e},{:e},{:e}", w * weight_scale, e * exposure_scale, y * target_scale)
    })
}

/// Trains on [`scaled_csv`] at several scales of the target, the weights or the exposures, as `scale_index` chooses.
/// Checks that the relative loss is the same as at a scale of 1.
fn assert_scale_is_irrelevant(scale_index: usize, settings: &str, metric: &str) {
    let (sandbox, seed) = (Sandbox::new(), settings.bytes().map(u64::from).sum());
    let relative_loss_at = |scale: f64| {
        let mut scales = [1.0; 3];
        scales[scale_index] = scale;
        sandbox.write("train.csv", scaled_csv(seed, scales));
        relative_loss(&train(&sandbox, &format!("{settings} model.rounds=40")), metric)
    };
    let unscaled_loss_ratio = relative_loss_at(1.0);
    assert!(unscaled_loss_ratio < 0.8, "{settings} left {unscaled_loss_ratio} of the loss");
    for scale in [1e-6, 10f64.powf(12.0 * Random(seed).uniform() - 6.0), 1e6] {
        let loss_ratio = relative_loss_at(scale);
        assert!(
            (loss_ratio / unscaled_loss_ratio - 1.0).abs() < 0.01,
            "{settings} left {loss_ratio} at {scale}, and {unscaled_loss_ratio} at 1"
        );
    }
}

/// Each objective, with any setting that it needs, and the metric to judge it by.
const OBJECTIVES: [(&str, &str); 7] = [
    ("squared_error", "rmse"),
    ("absolute_error", "mae"),
    ("huber", "mae"),
    ("quantile model.quantile=0.8", "pinball"),
    ("poisson", "deviance"),
    ("gamma", "deviance"),
    ("tweedie", "deviance"),
];

#[test]
fn the_scale_of_the_target_does_not_change_the_quality() {
    for (objective, metric) in OBJECTIVES {
        assert_scale_is_irrelevant(
            TARGET_SCALE_INDEX,
            &format!("model.objective={objective} data.drop=w,same,e"),
            metric,
        );
    }
}

#[test]
fn the_scale_of_the_weights_does_not_change_the_quality() {
    for (objective, metric) in OBJECTIVES {
        assert_scale_is_irrelevant(
            WEIGHT_SCALE_INDEX,
            &format!("model.objective={objective} data.weight=w data.drop=same,e"),
            metric,
        );
    }
}

#[test]
fn the_unit_of_exposure_does_not_change_the_quality() {
    for objective in ["poisson", "gamma", "tweedie"] {
        let settings = format!("model.objective={objective} data.exposure=e data.drop=w,same");
        assert_scale_is_irrelevant(EXPOSURE_SCALE_INDEX, &settings, "deviance");
    }
}

#[test]
fn constant_weights_give_the_unweighted_model() {
    let sandbox = Sandbox::new();
    for weight in [0.001, 3.0, 7e8] {
        sandbox.write("train.csv", scaled_csv(1, [1.0, weight, 1.0]));
        for target in ["y", "shop"] {
            let command_line = format!("train train.csv --target {target} --device cpu --set model.rounds=5");
            let weighted = sandbox.json(&format!("{command_line} --set data.weight=same"));
            let unweighted = sandbox.json(&format!("{command_line} --set data.drop=same"));
            assert_eq!(weighted["model_hash"], unweighted["model_hash"], "{target} at {weight}");
        }
    }
}

#[test]
fn explicit_l2_and_min_child_weight_are_in_the_units_of_the_weights() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", scaled_csv(1, [1.0, 0.001, 1.0]));
    let weighted = train(&sandbox, "data.weight=same model.rounds=5 model.min_child_weight=0.05 model.l2=0.02");
    let unweighted = train(&sandbox, "data.drop=same model.rounds=5 model.min_child_weight=50 model.l2=20");
    assert_eq!(weighted["model_hash"], unweighted["model_hash"]);
}

#[test]
fn automatic_l2_and_min_child_weight_are_stored_and_survive_folds_replay_and_resume() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", scaled_csv(1, [1.0, 0.001, 1.0]));
    let uninterrupted = train(&sandbox, "data.weight=same split.folds=3 model.rounds=8");
    let stored_config = sandbox.read("store/runs/0001/config.toml");
    assert!(stored_config.contains("l2 = 0.001\n"), "{stored_config}");
    assert!(stored_config.contains("min_child_weight = 0.003\n"), "{stored_config}");
    assert_eq!(sandbox.json("replay last")["identical"], true);
    train(&sandbox, "data.weight=same split.folds=3 model.rounds=4");
    let resumed = sandbox.json("resume last --set model.rounds=8");
    assert_eq!(resumed["model_hash"], uninterrupted["model_hash"]);
    assert_eq!(resumed["folds"], uninterrupted["folds"]);
}

#[test]
fn one_huge_weight_does_not_stop_the_other_rows_from_splitting() {
    let sandbox = Sandbox::new();
    let csv_line = |row, random: &mut Random| {
        let a = random.normal();
        format!("{a},{},{}", if row == 0 { 1e7 } else { 1.0 }, a + 0.1 * random.normal())
    };
    sandbox.write("train.csv", random_csv("a,w,y", 1, 300, csv_line));
    // Only row 0 has the huge weight, so every validation row is made as row 1 is.
    sandbox.write("new.csv", random_csv("a,w,y", 2, 100, |_, random| csv_line(1, random)));
    let run = train(&sandbox, "data.weight=w data.valid=new.csv model.rounds=60");
    assert!(valid_score(&run, "rmse") < 0.25, "{run}");
}

#[test]
fn fractional_weights_are_refused_as_counts() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", scaled_csv(1, [1.0; 3]));
    let refusal = sandbox
        .refused(EXIT_BAD_INPUT, "train train.csv --target y --set data.weight=e --set model.weight_kind=counts");
    assert!(refusal.contains("not whole numbers"), "{refusal}");
}

/// `y` is 2a + b with noise of 0.3, unless `outlier` gives the row another value.
fn csv_with_outliers(seed: u64, rows: usize, outlier: impl Fn(usize) -> Option<f64>) -> String {
    random_csv("a,b,c,y", seed, rows, |row, random| {
        let [a, b, c, noise] = [0; 4].map(|_| random.normal());
        format!("{a},{b},{c},{}", outlier(row).unwrap_or(2.0 * a + b + 0.3 * noise))
    })
}

#[test]
fn robust_objectives_ignore_five_outliers() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", csv_with_outliers(1, 2000, |row| (row % 400 == 7).then_some(999_999.0)));
    for objective in ["huber", "absolute_error", "quantile model.quantile=0.9", "quantile model.quantile=0.99"] {
        train(&sandbox, &format!("model.objective={objective} model.rounds=100"));
        let largest = max_abs(&predictions(&sandbox, "train.csv"));
        assert!(largest < 15.0, "{objective} predicts {largest}");
    }
}

#[test]
fn robust_objectives_ignore_one_outlier_in_fifty() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", csv_with_outliers(2, 2000, |row| (row % 50 == 7).then_some(-999_999.0)));
    for objective in ["huber", "absolute_error"] {
        train(&sandbox, &format!("model.objective={objective} model.rounds=100"));
        let largest = max_abs(&predictions(&sandbox, "train.csv"));
        assert!(largest < 15.0, "{objective} predicts {largest}");
    }
}

#[test]
fn outliers_do_not_spoil_squared_error_on_new_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("new.csv", csv_with_outliers(2, 3000, |_| None));
    let mixed_outliers = [1e6, -1e4, 1e3, 1e9, 5e5];
    for outliers in [&mixed_outliers[..1], &mixed_outliers] {
        sandbox.write("train.csv", csv_with_outliers(1, 1500, |row| outliers.get(row).copied()));
        train(&sandbox, "split.method=none model.rounds=60");
        let pairs = predictions(&sandbox, "new.csv").into_iter().zip(last_column(&sandbox.read("new.csv")));
        let rmse = mean(&Vec::from_iter(pairs.map(|(predicted, actual)| (predicted - actual).powi(2)))).sqrt();
        assert!(rmse < 0.5, "{outliers:?} give an RMSE of {rmse}");
    }
    // By default, extreme targets are clipped for training. Without the clipping, they do spoil the predictions.
    train(&sandbox, "split.method=none model.rounds=60 model.outliers=keep");
    assert!(max_abs(&predictions(&sandbox, "new.csv")) > 1e4);
}

#[test]
fn an_outlier_does_not_spoil_a_poisson_model() {
    let sandbox = Sandbox::new();
    let csv_line = |row, random: &mut Random| {
        let a = random.uniform();
        format!("{a},{}", if row == 5 { 1e6 } else { (8.0 * a * random.uniform()).floor() })
    };
    sandbox.write("train.csv", random_csv("a,y", 1, 1000, csv_line));
    train(&sandbox, "split.method=none model.objective=poisson model.rounds=60");
    assert!(max_abs(&predictions(&sandbox, "train.csv")) < 8.0);
}

#[test]
fn an_outlier_among_the_validation_rows_is_scored_but_does_not_stop_training() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", csv_with_outliers(1, 1000, |_| None));
    // The last row is the outlier. Its features imply y = -5, so its error grows as the model improves.
    sandbox.write("valid.csv", csv_with_outliers(2, 399, |_| None) + "-2,-1,0,1000000\n");
    let run = train(&sandbox, "data.valid=valid.csv model.rounds=50");
    assert!(run["best_round"].as_u64().unwrap() > 25, "{run}");
    // One error of 1,000,000 among 400 rows gives an RMSE of 50,000.
    assert!((valid_score(&run, "rmse") / 50_000.0 - 1.0).abs() < 1e-4, "{run}");
}

#[test]
fn a_heavy_tailed_target_keeps_its_mean() {
    let sandbox = Sandbox::new();
    // Log-normal, Pareto, and mostly zero with a few large values.
    let distributions: [fn(&mut Random) -> f64; 3] = [
        |random| (2.0 * random.normal()).exp(),
        |random| random.uniform().powf(-1.0 / 1.2),
        |random| if random.uniform() < 0.04 { (7.0 + 1.5 * random.normal()).exp() } else { 0.0 },
    ];
    for (seed, draw_target) in (0..12).zip(distributions.iter().cycle()) {
        let csv_line = |_, random: &mut Random| format!("{},{}", random.normal(), draw_target(random));
        sandbox.write("train.csv", random_csv("a,y", seed, 2000, csv_line));
        train(&sandbox, "split.method=none model.rounds=3");
        let ratio = mean(&predictions(&sandbox, "train.csv")) / mean(&last_column(&sandbox.read("train.csv")));
        assert!((ratio - 1.0).abs() < 0.03, "seed {seed}: the predictions average {ratio} of the target");
    }
}

#[test]
fn a_small_group_of_extreme_targets_is_learned_but_a_lone_outlier_is_clipped() {
    let sandbox = Sandbox::new();
    sandbox.write("new.csv", "a,shop\n0,big\n0,s1\n");
    for outlier in [None, Some(1e9)] {
        let csv_line = |row: usize, random: &mut Random| {
            let (a, noise) = (random.normal(), 0.3 * random.normal());
            match (row, outlier) {
                (0..5, _) => format!("{a},big,{}", 1000.0 + noise),
                (5, Some(outlier)) => format!("{a},s0,{outlier}"),
                _ => format!("{a},s{},{}", row % 20, a + noise),
            }
        };
        sandbox.write("train.csv", random_csv("a,shop,y", 1, 1000, csv_line));
        let run = train(&sandbox, "split.method=none model.rounds=120");
        assert_eq!(warns_of_outliers(&run), outlier.is_some());
        let predicted = predictions(&sandbox, "new.csv");
        assert!((predicted[0] - 1000.0).abs() < 20.0, "{predicted:?}");
        assert!(predicted[1].abs() < 1.0, "{predicted:?}");
    }
}

#[test]
fn a_table_of_twenty_rows_still_learns() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", random_csv("a,y", 1, 20, |row, _| format!("{row},{}.5", 1 + row / 5 * 3)));
    for (objective, metric) in OBJECTIVES {
        let run = train(&sandbox, &format!("model.objective={objective} split.method=none model.rounds=60"));
        let loss_ratio = run["metrics"]["train"][metric].as_f64().unwrap() / run["baseline"][metric].as_f64().unwrap();
        assert!(loss_ratio < 0.6, "{objective} left {loss_ratio} of the loss");
    }
}

#[test]
fn a_rare_class_is_still_learned() {
    let sandbox = Sandbox::new();
    let csv_line = |row, random: &mut Random| format!("{},{row},{}", random.normal(), u8::from(row >= 990));
    sandbox.write("train.csv", random_csv("a,b,y", 1, 1000, csv_line));
    assert!(valid_score(&train(&sandbox, "model.rounds=60"), "auc") > 0.99);
}

#[test]
fn rare_category_levels_are_learned() {
    let sandbox = Sandbox::new();
    let mut effect_generator = Random(7);
    let effects = [0; 60].map(|_| 3.0 * effect_generator.normal());
    let csv_line = |row: usize, random: &mut Random| {
        let x = random.normal();
        format!("s{},{x},{}", row % 60, effects[row % 60] + x + 0.3 * random.normal())
    };
    sandbox.write("train.csv", random_csv("shop,x,y", 1, 600, csv_line));
    let rmse = valid_score(&train(&sandbox, ""), "rmse");
    assert!(rmse < 0.5, "{rmse}");
    // Each shop has only 10 rows, so a minimum of 11 stops the model from learning any of them.
    let rmse_with_min_rows = valid_score(&train(&sandbox, "model.min_category_rows=11 model.rounds=50"), "rmse");
    assert!(rmse_with_min_rows > 2.0, "{rmse_with_min_rows}");
}

#[test]
fn a_column_of_meaningless_ids_is_not_memorised() {
    let sandbox = Sandbox::new();
    for (rows_per_id, is_classification) in [(1, false), (2, false), (5, false), (8, false), (3, true)] {
        let csv_line = |row: usize, random: &mut Random| {
            let x = random.normal();
            let y = x + (0.5 * x).exp() * random.normal();
            format!("id{},{x},{}", row / rows_per_id, if is_classification { f64::from(y > 1.0) } else { y })
        };
        sandbox.write("train.csv", random_csv("id,x,y", 3, 5000, csv_line));
        let metric = if is_classification { "logloss" } else { "rmse" };
        let training_loss = |settings| train(&sandbox, settings)["metrics"]["train"][metric].as_f64().unwrap();
        let ratio = training_loss("split.method=none model.rounds=40")
            / training_loss("split.method=none model.rounds=40 data.drop=id");
        assert!(ratio > 0.98, "ids of {rows_per_id} rows cut the training loss to {ratio}");
    }
}
