//! Prediction intervals, from a run and from its model file.

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox, number};

const TRAIN: &str = "train train.csv --target y --device cpu --set model.rounds=10 --set model.learning_rate=0.5 \
                     --set model.max_depth=2 --set split.folds=2";

/// A number from 0 to 1 that looks random, and depends only on `key`.
fn uniform(key: u64) -> f64 {
    let bits = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((bits ^ (bits >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 40) as f64 / 16_777_216.0
}

/// `y` is `x` plus exponential noise, so it is positive and skewed. The noise is eight times as large where `kind` is
/// `wild`.
fn skewed_csv(rows: std::ops::Range<u64>) -> String {
    let rows = rows.map(|row| {
        let (x, kind, noise_scale) = (row % 5, ["calm", "wild"][row as usize % 2], [1.0, 8.0][row as usize % 2]);
        format!("{x},{kind},{}\n", x as f64 - noise_scale * (1.0 - uniform(row)).ln())
    });
    "x,kind,y\n".to_owned() + &String::from_iter(rows)
}

fn sandbox_with_trained_model() -> Sandbox {
    let sandbox = Sandbox::new().with_real_defaults();
    sandbox.write("train.csv", skewed_csv(1..1201));
    sandbox.write("new.csv", skewed_csv(2000..3000));
    sandbox.ok(TRAIN);
    sandbox
}

fn coverage<'a>(rows: impl IntoIterator<Item = &'a Value>) -> f64 {
    let is_covered = |row: &Value| (number(&row["lower"])..=number(&row["upper"])).contains(&number(&row["y"]));
    let covered = Vec::from_iter(rows.into_iter().map(|row| f64::from(is_covered(row))));
    covered.iter().sum::<f64>() / covered.len() as f64
}

fn interval_width(row: &Value) -> f64 {
    number(&row["upper"]) - number(&row["lower"])
}

#[test]
fn intervals_reach_their_coverage_scale_with_the_noise_and_nest() {
    let sandbox = sandbox_with_trained_model();
    let predict_at_confidence =
        |confidence: &str| sandbox.json_array(&format!("predict last new.csv --keep y,kind --interval {confidence}"));
    let (narrow, wide) = (predict_at_confidence("0.8"), predict_at_confidence("95%"));
    assert!((coverage(&narrow) - 0.8).abs() < 0.05, "{}", coverage(&narrow));
    assert!((coverage(&wide) - 0.95).abs() < 0.03, "{}", coverage(&wide));
    for (inner, outer) in narrow.iter().zip(&wide) {
        let bounds = [&outer["lower"], &inner["lower"], &inner["prediction"], &inner["upper"], &outer["upper"]];
        assert!(bounds.map(number).is_sorted() && number(bounds[0]) >= 0.0, "{bounds:?}");
    }
    // Row 0 is `calm` and row 1 is `wild`.
    assert!(interval_width(&narrow[1]) > 2.0 * interval_width(&narrow[0]), "{} {}", narrow[0], narrow[1]);

    // On average, the intervals are narrower than a constant-width interval with the same coverage of the 1,000 rows.
    let mut errors = Vec::from_iter(wide.iter().map(|row| (number(&row["y"]) - number(&row["prediction"])).abs()));
    errors.sort_by(f64::total_cmp);
    let constant_width = 2.0 * errors[(coverage(&wide) * 1000.0) as usize - 1];
    assert!(wide.iter().map(interval_width).sum::<f64>() / 1000.0 < constant_width);

    let held_out = sandbox.json_array("predict last --held-out --keep y --interval 0.8");
    assert!((coverage(&held_out) - 0.8).abs() < 0.005, "{}", coverage(&held_out));
}

#[test]
fn the_exported_model_has_the_same_intervals_and_the_same_hash() {
    let sandbox = sandbox_with_trained_model();
    sandbox.ok("export last --format model -o model.json");
    let exported: Value = serde_json::from_str(&sandbox.read("model.json")).unwrap();
    assert_eq!(exported["model_hash"], sandbox.json("show last")["model_hash"]);
    let expected = sandbox.ok("predict model.json new.csv --interval 0.9");
    assert!(expected.starts_with("prediction,lower,upper\n"));

    // The run has saved its calibration in `intervals.json`, so it no longer needs its data. If both that file and the
    // data are lost, an interval's width depends only on the prediction, and not on the features.
    std::fs::remove_file(sandbox.path("train.csv")).unwrap();
    assert_eq!(sandbox.ok("predict last new.csv --interval 0.9"), expected);
    sandbox.write("store/runs/0001/intervals.json", "{");
    let report = sandbox.json("predict last new.csv --interval 0.9 -o scored.csv");
    assert!(report["warnings"][0].as_str().unwrap().contains("follow only the prediction"), "{report}");
}

#[test]
fn a_model_without_intervals_says_why() {
    let sandbox = Sandbox::with_table();
    let refusal = |model: &str, confidence: &str| {
        sandbox.refused(EXIT_BAD_INPUT, &format!("predict {model} table.csv --interval {confidence}"))
    };
    sandbox.ok(QUICK_TRAIN);
    assert!(refusal("last", "1").contains("between 0 and 1"));
    assert!(refusal("last", "0.999").contains("at least 999 held-out rows"));
    sandbox.ok(&format!("{QUICK_TRAIN} --set split.method=none"));
    assert!(refusal("last", "0.8").contains("held no rows out"));
    sandbox.ok("export last --format model -o model.json");
    assert!(refusal("model.json", "0.8").contains("no calibration"));
    sandbox.ok("train table.csv --target high --device cpu --set model.rounds=2");
    assert!(refusal("last", "0.8").contains("are for regression"));
}

#[test]
fn evaluate_reports_coverage_and_width_by_segment() {
    let sandbox = sandbox_with_trained_model();
    let rows = sandbox.json_array("predict last new.csv --keep y,kind --interval 0.9");
    let evaluation = sandbox.json("evaluate last new.csv --by kind --interval 0.9");
    assert_eq!(number(&evaluation["interval"]["coverage"]), coverage(&rows));
    for segment in evaluation["segments"].as_array().unwrap() {
        let segment_rows = Vec::from_iter(rows.iter().filter(|row| row["kind"] == segment["value"]));
        let mean_width = segment_rows.iter().copied().map(interval_width).sum::<f64>() / segment_rows.len() as f64;
        assert!((number(&segment["interval"]["width"]) - mean_width).abs() < 1e-6, "{segment}");
        assert_eq!(number(&segment["interval"]["coverage"]), coverage(segment_rows));
    }
    // The text goes on with the decimals of the coverage, which is a percentage.
    assert!(sandbox.ok("evaluate last").contains("80 % intervals cover 80."));
}

/// `y` is a Poisson count whose mean is the exposure `years`, which ranges from 0.05 to 400.
fn poisson_counts_csv(rows: std::ops::Range<u64>) -> String {
    let rows = rows.map(|row| {
        let years = (9.0 * uniform(2 * row) - 3.0).exp();
        // Draw the count by inverting the Poisson distribution function.
        let (mut count, mut probability) = (0.0, (-years).exp());
        let mut remaining_probability = uniform(2 * row + 1) - probability;
        while remaining_probability > 0.0 {
            count += 1.0;
            probability *= years / count;
            remaining_probability -= probability;
        }
        format!("{},{years},{count}\n", row % 3)
    });
    "x,years,y\n".to_owned() + &String::from_iter(rows)
}

#[test]
fn intervals_for_counts_reach_their_coverage_at_every_exposure() {
    let sandbox = Sandbox::new().with_real_defaults();
    sandbox.write("train.csv", poisson_counts_csv(1..2001));
    sandbox.write("new.csv", poisson_counts_csv(3000..6000));
    sandbox.ok(&format!("{TRAIN} --set data.exposure=years"));
    let rows = sandbox.json_array("predict last new.csv --keep y,years --interval 0.8");
    let rows_with_exposure =
        |years: std::ops::Range<f64>| rows.iter().filter(move |row| years.contains(&number(&row["years"])));
    for years in [1.0..7.0, 7.0..50.0, 50.0..500.0] {
        let coverage = coverage(rows_with_exposure(years.clone()));
        assert!((coverage - 0.8).abs() < 0.07, "{years:?}: {coverage}");
    }
    assert!(rows_with_exposure(0.0..0.2).all(|row| number(&row["lower"]) == 0.0));
}

/// The factor by which run `id` multiplies the width of its intervals for new rows. The final fit trains on all rows,
/// so it can be more accurate than the validation models, whose errors calibrated the intervals.
fn final_fit_factor(sandbox: &Sandbox, id: &str) -> f64 {
    let model: Value = serde_json::from_str(&sandbox.ok(&format!("export {id} --format model"))).unwrap();
    number(&model["intervals"]["final_fit_factor"])
}

#[test]
fn intervals_are_narrowed_only_for_a_final_fit_that_should_be_more_accurate() {
    let sandbox = Sandbox::new().with_real_defaults();
    let csv_line = |row: u64| format!("{},{},{}\n", uniform(row), row % 40, (20.0 * uniform(row)).sin());
    sandbox.write("train.csv", "x,shop,y\n".to_owned() + &String::from_iter((0..200).map(csv_line)));
    let factor_with = |settings: &str| {
        sandbox.ok(&format!("{TRAIN} --set model.max_depth=6 {settings}"));
        final_fit_factor(&sandbox, "last")
    };
    let factor = factor_with("--set eval.early_stopping=5");
    assert!((0.85..0.99).contains(&factor), "{factor}");
    assert_eq!(factor_with("--set eval.early_stopping=0"), 1.0);
    assert_eq!(factor_with("--set eval.early_stopping=5 --set model.final_fit=false"), 1.0);
    assert_eq!(factor_with("--set eval.early_stopping=5 --set split.method=group --set split.column=shop"), 1.0);
}

#[test]
fn a_refit_is_calibrated_on_the_rows_that_its_original_held_out() {
    let sandbox = sandbox_with_trained_model();
    // The refits are runs 0002 and 0003. Only 0002 is asked for intervals, and saves them, before 0001 is deleted.
    sandbox.ok("refit 0001");
    sandbox.ok("refit 0001");
    let predict = "predict 0002 new.csv --keep y --interval 0.8";
    let rows = sandbox.json_array(predict);
    assert!((coverage(&rows) - 0.8).abs() < 0.05, "{}", coverage(&rows));

    sandbox.ok("rm 0001");
    assert_eq!(sandbox.json_array(predict), rows);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict 0003 new.csv --interval 0.8").contains("has been deleted"));
}
