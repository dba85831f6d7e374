//! The units of an interaction log's ratings or quantities do not change what the defaults learn.

use std::ops::ControlFlow::Continue;

use hothouse::{Config, Recommender, Report};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::Sandbox;

/// Each of sixty users gives 1 to 5 stars to about half of forty items. A user likes the items whose number has the
/// same parity as their own, and items 0 to 19 get an extra star. Every rating is multiplied by `scale`.
fn write_ratings(sandbox: &Sandbox, seed: u64, scale: f64) {
    let mut state = seed;
    let mut random_below = |count: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % count
    };
    let mut csv = "who,what,v\n".to_owned();
    for (user, item) in (0..60).flat_map(|user| (0..40).map(move |item| (user, item))) {
        let is_liked = user % 2 == item % 2;
        if random_below(4) < if is_liked { 3 } else { 1 } {
            let stars = 1 + 2 * u64::from(is_liked) + u64::from(item < 20) + random_below(2);
            csv += &format!("{user},{item},{:e}\n", stars as f64 * scale);
        }
    }
    sandbox.write("log.csv", csv);
}

fn train(seed: u64, scale: f64, settings: &[(&str, &str)]) -> (Recommender, Report) {
    let sandbox = Sandbox::new();
    write_ratings(&sandbox, seed, scale);
    let base_settings =
        [("data.user", "who"), ("data.item", "what"), ("data.value", "v"), ("device", "cpu"), ("model.factors", "4")];
    let config = base_settings
        .iter()
        .chain(settings)
        .fold(Config::new(sandbox.path("log.csv")), |config, (key, value)| config.set(key, value));
    Recommender::train(&config, |_| Continue(())).unwrap()
}

const EXPLICIT_FEEDBACK: (&str, &str) = ("model.feedback", "explicit");

fn is_within_a_percent(one: f64, other: f64) -> bool {
    (one / other - 1.0).abs() < 0.01
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn scaling_the_ratings_scales_the_error_and_the_predictions(seed in any::<u64>(), exponent in -6.0..6.0_f64) {
        let (unscaled_model, unscaled_report) = train(seed, 1.0, &[EXPLICIT_FEEDBACK]);
        prop_assert!(unscaled_report.valid["rmse"] < 0.9 * unscaled_report.baseline["rmse"]);
        for scale in [1e-6, 0.2, 10_f64.powf(exponent), 1e6] {
            let (scaled_model, report) = train(seed, scale, &[EXPLICIT_FEEDBACK]);
            prop_assert!(is_within_a_percent(report.valid["rmse"] / scale, unscaled_report.valid["rmse"]), "{scale}");
            let top_scores = |model: &Recommender| [model.for_user("1", 1), model.for_basket(&["2", "4"], 1)].map(|list| list.unwrap()[0].score);
            for (score, unscaled_score) in top_scores(&scaled_model).into_iter().zip(top_scores(&unscaled_model)) {
                prop_assert!(is_within_a_percent(score / scale, unscaled_score), "{scale}: {score} against {unscaled_score}");
            }
        }
    }

    #[test]
    fn scaling_the_quantities_does_not_change_the_ranking_quality(seed in any::<u64>(), exponent in -6.0..6.0_f64) {
        let (_, unscaled_report) = train(seed, 1.0, &[]);
        for scale in [1e-6, 10_f64.powf(exponent), 1e6] {
            let (_, report) = train(seed, scale, &[]);
            prop_assert!(is_within_a_percent(report.valid["ndcg@10"], unscaled_report.valid["ndcg@10"]), "{scale}");
        }
    }
}

#[test]
fn setting_l2_turns_off_the_automatic_scaling_of_ratings() {
    let hash = |settings: &[(&str, &str)]| train(/* seed */ 1, /* scale */ 0.2, settings).0.model_hash();
    let fixed_l2_hash = hash(&[EXPLICIT_FEEDBACK, ("model.l2", "10")]);
    assert_eq!(fixed_l2_hash, hash(&[EXPLICIT_FEEDBACK, ("data.value_scale", "1")]));
    assert_ne!(fixed_l2_hash, hash(&[EXPLICIT_FEEDBACK]));
}

/// A config with `format = 1` is one that Hothouse 0.1.0 wrote. It keeps that version's behaviour.
#[test]
fn a_format_1_config_leaves_the_value_column_unscaled_and_has_no_final_fit() {
    for feedback in ["implicit", "explicit"] {
        let sandbox = Sandbox::new();
        write_ratings(&sandbox, /* seed */ 1, /* scale */ 0.2);
        sandbox.write("old.toml", "format = 1\n[data]\npath = 'log.csv'\nuser = 'who'\nitem = 'what'\nvalue = 'v'\n");
        let run = sandbox.json(&format!("train old.toml --set model.factors=4 --set model.feedback={feedback}"));
        let settings = [
            ("model.feedback", feedback),
            ("data.value_scale", "1"),
            ("model.final_fit", "false"),
            ("model.auto_defaults", "false"),
        ];
        assert_eq!(run["model_hash"], train(/* seed */ 1, /* scale */ 0.2, &settings).0.model_hash(), "{feedback}");
    }
}

#[test]
fn the_scale_that_a_run_chose_is_in_its_config() {
    let sandbox = Sandbox::new();
    write_ratings(&sandbox, /* seed */ 1, /* scale */ 3600.0);
    sandbox
        .ok("train log.csv --user who --item what --value v --device cpu --set model.factors=2 --set model.rounds=1");
    let config = sandbox.ok("export last --format config");
    // The scale is the 10th percentile of the training values, which is 2 stars × 3600.
    assert!(config.contains("value_scale = 7200.0"), "{config}");
}
