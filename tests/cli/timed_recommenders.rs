//! Tests recommenders on a shop's dated orders: time decay, baselines, the test period, `evaluate`, tuning, and
//! continuing a model on newer orders. A "list" is the ranked recommendations for one user, and a "search" is what
//! `tune` does.

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, Sandbox};

const TRAIN: &str = "train orders.csv --device cpu --user customer --item product";
const NEIGHBORS: &str = "--set model.kind=neighbors";

/// Returns the orders of 150 customers in two regions. Each customer orders every four days. A season lasts 24 days,
/// and in each season a region buys a new set of twelve products. Every month has 28 days.
fn orders_csv(days: Range<u64>) -> String {
    let mut text = "customer,product,date,region\n".to_owned();
    for (day, customer) in days.flat_map(|day| (0..150_u64).map(move |customer| (day, customer))) {
        if (day + customer / 2) % 4 == 0 {
            let product_in_season = (day * 150 + customer).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(23) % 12;
            let (region, date) = (customer % 2, format!("2024-{:02}-{:02}", 1 + day / 28, 1 + day % 28));
            text += &format!("c{customer},p{},{date},r{region}\n", 100 * region + 12 * (day / 24) + product_in_season);
        }
    }
    text
}

fn with_orders(day_count: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("orders.csv", orders_csv(0..day_count));
    sandbox
}

fn ndcg(scores: &Value) -> f64 {
    scores["ndcg@10"].as_f64().unwrap_or_else(|| panic!("{scores}"))
}

#[track_caller]
fn assert_close(one: f64, other: f64) {
    assert!((one - other).abs() < 1e-5 * (1.0 + one.abs()), "{one} and {other}");
}

fn items(recommendations: &[Value]) -> Vec<&str> {
    recommendations.iter().map(|row| row["item"].as_str().unwrap()).collect()
}

#[test]
fn validation_chooses_a_half_life_that_follows_the_season() {
    let sandbox = with_orders(72);
    let run = sandbox.json(&format!("{TRAIN} {NEIGHBORS}"));
    assert_eq!(run["split"]["method"], "time");
    let config = sandbox.read("store/runs/0001/config.toml");
    assert!(config.lines().any(|line| line.starts_with("half_life = ") && line.ends_with("d\"")), "{config}");
    // `baseline` has the scores of recommending the most popular items, and `recent_baseline` those of recommending the
    // recently popular ones.
    assert!(ndcg(&run["recent_baseline"]) > ndcg(&run["baseline"]));
    assert_eq!(sandbox.json("replay 0001")["identical"], true);

    let undecayed = sandbox.json(&format!("{TRAIN} {NEIGHBORS} --set data.half_life=off"));
    assert!(undecayed["warnings"].to_string().contains("the recently popular items"), "{undecayed}");
    let difference = &sandbox.json("compare last 0001")["differences"][0];
    assert_close(
        difference["difference"].as_f64().unwrap(),
        ndcg(&run["metrics"]["valid"]) - ndcg(&undecayed["metrics"]["valid"]),
    );
    // `low` is the lower end of the confidence interval, and `resampled` is the unit that was resampled to find it.
    assert!(difference["low"].as_f64().unwrap() > 0.0 && difference["resampled"] == "users", "{difference}");
}

#[test]
fn an_interaction_counts_half_after_the_half_life() {
    let sandbox = Sandbox::new();
    sandbox.write("orders.csv", "customer,product,date\na,x,2024-01-01\nb,x,2024-01-15\na,y,2024-01-29\n");
    let train = format!("{TRAIN} --set model.kind=popular --set split.method=none");
    sandbox.ok(&format!("{train} --set data.half_life=2w"));
    let predicted = sandbox.json_array("predict last orders.csv");
    // The orders of `x` are four and two weeks old, so its popularity is 0.25 + 0.5.
    assert_eq!(Vec::from_iter(predicted.iter().map(|row| row["prediction"].as_f64().unwrap())), [0.75, 0.75, 1.0]);

    sandbox.write("orders.csv", "customer,product,time\na,x,1\nb,x,2\na,y,3\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, &format!("{train} --set data.half_life=2w")).contains("not Unix times"));
    sandbox.write("orders.csv", "customer,product\na,x\nb,x\na,y\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, &format!("{train} --set data.half_life=2w")).contains("data.time"));
}

#[test]
fn a_baseline_trained_as_a_model_has_its_baseline_score() {
    let sandbox = with_orders(72);
    for (kind, baseline_key) in
        [("popular", "baseline"), ("buy_again", "repeat_baseline"), ("recent", "recent_baseline")]
    {
        let run = sandbox.json(&format!("{TRAIN} --set model.kind={kind}"));
        assert_eq!(run["metrics"]["valid"], run[baseline_key], "{kind}");
        assert_close(ndcg(&sandbox.json("evaluate last")["metrics"]), ndcg(&run[baseline_key]));
        assert!(!sandbox.json_array("recommend last --user c1").is_empty());
    }
    let fallback = sandbox.json_array("recommend 0001 --user stranger");
    // An item's number is 100 × region + 12 × season + its index in the season, and the last season is season 2.
    let is_in_season = |item: &&str| item[1..].parse::<u32>().unwrap() % 100 >= 24;
    assert!(fallback.len() == 10 && items(&fallback).iter().all(is_in_season), "{fallback:?}");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "similar last --item p1").contains("baseline"));
}

#[test]
fn the_test_period_is_scored_as_a_later_log_would_be() {
    let sandbox = with_orders(72);
    let settings = format!("{NEIGHBORS} --set data.half_life=5d");
    // The test period starts on day 64. `final` describes the last fit, which is on every row of the log.
    let run_with_test_period = sandbox.json(&format!("{TRAIN} {settings} --set split.test_from=2024-03-09"));
    assert_eq!(
        (&run_with_test_period["rows"]["test"], &run_with_test_period["final"]["rows"]),
        (&json!(300), &json!(2700))
    );
    assert_close(
        ndcg(&sandbox.json("evaluate last --test")["metrics"]),
        ndcg(&run_with_test_period["metrics"]["test"]),
    );

    sandbox.write("orders.csv", orders_csv(0..64));
    sandbox.write("later.csv", orders_csv(64..72));
    let earlier_run = sandbox.json(&format!("{TRAIN} {settings}"));
    assert_eq!(earlier_run["metrics"]["valid"], run_with_test_period["metrics"]["valid"]);
    let later_evaluation = sandbox.json("evaluate last later.csv --by region");
    assert_close(ndcg(&later_evaluation["metrics"]), ndcg(&run_with_test_period["metrics"]["test"]));
    assert_close(
        ndcg(&later_evaluation["baselines"]["recent"]),
        ndcg(&run_with_test_period["test_baselines"]["recent"]),
    );
    // `segments` groups the users by region, and `activity` by their numbers of training items.
    for key in ["segments", "activity"] {
        let users = later_evaluation[key].as_array().unwrap().iter().map(|segment| segment["users"].as_u64().unwrap());
        assert_eq!(users.sum::<u64>(), later_evaluation["users"], "{key}");
    }
    assert!(sandbox.ok("evaluate last later.csv").contains("training items"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "evaluate last orders.csv").contains("already seen"));

    // `--lists` scores the lists in a file, and `against` compares them with the run's own.
    sandbox.ok("recommend last --all -o lists.csv");
    let lists_evaluation = sandbox.json("evaluate last later.csv --lists lists.csv");
    assert_eq!(
        (&lists_evaluation["metrics"], &lists_evaluation["against"]["difference"]),
        (&later_evaluation["metrics"], &json!(0.0))
    );
    sandbox.ok("export last --format model -o shop.safetensors");
    assert_eq!(sandbox.json("evaluate shop.safetensors later.csv")["metrics"], later_evaluation["metrics"]);
}

#[test]
fn als_is_compared_with_the_other_kinds() {
    let sandbox = with_orders(40);
    let train = format!("{TRAIN} --set data.half_life=off");
    let als = sandbox.json(&format!("{train} --set model.factors=4 --set model.rounds=2"));
    let neighbors = sandbox.json(&format!("{train} {NEIGHBORS}"));
    // Two runs have the same `score_basis` if their first metric is measured in the same way on the same rows.
    assert_eq!(als["score_basis"], neighbors["score_basis"]);
    let comparison = sandbox.json("compare 0001 0002");
    assert_eq!(comparison["differences"][0]["resampled"], "users", "{comparison}");
    assert!(!comparison["warnings"].to_string().contains("model.feedback"), "{comparison}");
}

#[test]
fn evaluate_warns_if_the_other_run_trained_on_the_later_log() {
    let sandbox = with_orders(32);
    let train = format!("{TRAIN} {NEIGHBORS} --set data.half_life=off");
    sandbox.ok(&train);
    sandbox.ok(&format!("{train} --set model.neighbors=5"));
    sandbox.write("orders.csv", orders_csv(0..40));
    sandbox.ok(&train);
    sandbox.write("later.csv", orders_csv(32..40));
    let warnings = |other_run: &str| {
        sandbox.json(&format!("evaluate 0001 later.csv --against {other_run}"))["warnings"].to_string()
    };
    assert!(!warnings("0002").contains("was trained on"));
    assert!(warnings("0003").contains("0003 was trained on"));
}

#[test]
fn evaluate_warns_of_a_log_that_includes_the_training_rows() {
    let sandbox = with_orders(32);
    sandbox.ok(&format!("{TRAIN} --set model.kind=buy_again"));
    let warnings = |days: Range<u64>| {
        sandbox.write("later.csv", orders_csv(days));
        sandbox.json("evaluate last later.csv")["warnings"].to_string()
    };
    assert!(!warnings(32..40).contains("too good"));
    assert!(warnings(0..40).contains("too good"));
}

#[test]
fn a_gap_and_a_random_test_set_keep_their_rows_from_training() {
    let sandbox = with_orders(40);
    let train = format!("{TRAIN} --set model.kind=popular");
    let run = sandbox.json(&format!("{train} --set split.test=0.1 --set split.gap=2d"));
    assert_eq!(run["parts"]["gap"]["rows"], 150);
    let run = sandbox.json(&format!("{train} --set split.test=0.2 --set split.method=random"));
    let row_counts = ["train", "valid", "test"].map(|part| run["rows"][part].as_u64().unwrap());
    assert!(row_counts.iter().sum::<u64>() == 1500 && row_counts[2] > 200, "{row_counts:?}");
    assert!(run["metrics"]["test"]["recall@10"].is_number());
}

#[test]
fn predict_gives_the_same_scores_as_recommend_for_every_kind() {
    let sandbox = with_orders(24);
    for kind in ["als", "bpr", "neighbors", "graph", "recent"] {
        let factors_flag = if kind == "neighbors" || kind == "recent" { "" } else { "--set model.factors=4" };
        let rounds_flag = if kind == "als" || kind == "bpr" { "--set model.rounds=2" } else { "" };
        sandbox.ok(&format!("{TRAIN} --set model.kind={kind} --set data.half_life=9d {factors_flag} {rounds_flag}"));
        sandbox.ok("recommend last --user c7 c2 -k 3 -o lists.csv");
        let rows = sandbox.json_array("predict last lists.csv --keep score");
        assert_eq!(rows.len(), 6, "{kind}");
        for row in rows {
            let score = row["score"].as_f64().or_else(|| row["score"].as_str()?.parse().ok()).unwrap();
            assert_close(row["prediction"].as_f64().unwrap(), score);
        }
    }
    sandbox.write("pairs.csv", "customer,product\nc1,nothing\n");
    assert_eq!(sandbox.json_array("predict last pairs.csv")[0]["prediction"], Value::Null);
}

#[test]
fn a_basket_extends_a_users_history_and_the_similar_command_covers_every_item() {
    let sandbox = with_orders(24);
    for settings in ["--set model.factors=4 --set model.rounds=4", NEIGHBORS] {
        sandbox.ok(&format!("{TRAIN} --set data.half_life=off {settings}"));
        let before = sandbox.json_array("recommend last --user c0 -k 99");
        let added_item = items(&before)[0];
        let after = sandbox.json_array(&format!("recommend last --user c0 --items {added_item},p100,p101 -k 99"));
        assert!(after[0]["user"] == "c0" && !items(&after).contains(&added_item));
        // Customer `c0` is in region 0. The basket's `p100` and `p101` are from region 1, and so is `p102`.
        let score_of_p102 =
            |list: &[Value]| list.iter().find(|row| row["item"] == "p102").and_then(|row| row["score"].as_f64());
        assert!(score_of_p102(&after) > score_of_p102(&before));

        let all_neighbours = sandbox.json_array("similar last --all -k 3");
        let neighbours_of_p5 = Vec::from_iter(all_neighbours.iter().filter(|row| row["for_item"] == "p5"));
        assert_eq!((all_neighbours.len(), neighbours_of_p5.len()), (24 * 3, 3));
        for (row, single_item_row) in neighbours_of_p5.iter().zip(sandbox.json_array("similar last --item p5 -k 3")) {
            assert_close(row["score"].as_f64().unwrap(), single_item_row["score"].as_f64().unwrap());
        }
    }
    assert!(sandbox.refused(EXIT_BAD_INPUT, "recommend last --user c0 c1 --items p1").contains("single id"));
}

#[test]
fn a_low_rating_is_not_a_hit() {
    let sandbox = Sandbox::new();
    sandbox.write("orders.csv", "customer,product,rating\na,x,5\nb,x,4\nb,y,4.5\nb,z,3.5\nc,x,0.5\nc,y,3\nd,y,5\n");
    sandbox.write("later.csv", "customer,product,rating\na,y,0.5\nd,x,4\n");
    let train = format!("{TRAIN} --set model.kind=popular --set data.valid=later.csv");
    let run = sandbox.json(&train);
    // `negative` counts the training pairs that are negative feedback.
    assert_eq!((&run["pairs"]["valid"], &run["pairs"]["negative"]), (&json!(1), &json!(2)));
    assert!(sandbox.read("store/runs/0001/config.toml").contains("min_rating = 3.5"));
    let later_evaluation = sandbox.json("evaluate last later.csv");
    // `unwanted` counts the pairs that were left out because their rating is below `data.min_rating`.
    assert_eq!((&later_evaluation["pairs"], &later_evaluation["left_out"]["unwanted"]), (&json!(1), &json!(1)));
    assert_eq!(sandbox.json(&format!("{train} --set data.min_rating=off"))["pairs"]["valid"], 2);

    // A minimum rating chosen from this log alone would count 3 as liked. The run's own `data.min_rating` must be used
    // instead: 3.5 for run 0001, and none for run 0002.
    sandbox.write("low.csv", "customer,product,rating\na,y,0.5\na,z,3\nd,x,4\n");
    for (id, scored_pair_count) in [("0001", 1), ("0002", 3)] {
        sandbox.ok(&format!("export {id} --format model -o {id}.safetensors"));
        assert_eq!(sandbox.json(&format!("evaluate {id} low.csv"))["pairs"], scored_pair_count);
        assert_eq!(sandbox.json(&format!("evaluate {id}.safetensors low.csv"))["pairs"], scored_pair_count);
    }
}

#[test]
fn predicted_ratings_are_evaluated_as_in_validation() {
    let sandbox = Sandbox::with_log();
    let run = sandbox.json(
        "train log.csv --device cpu --user who --item what --value stars --set model.feedback=explicit \
         --set model.factors=2 --set model.rounds=3",
    );
    let rmse = |scores: &Value| scores["rmse"].as_f64().unwrap();
    let evaluation = sandbox.json("evaluate last");
    assert_close(rmse(&evaluation["metrics"]), rmse(&run["metrics"]["valid"]));
    assert_close(rmse(&evaluation["baseline"]), rmse(&run["baseline"]));
    assert!(sandbox.json("evaluate last log.csv")["warnings"].to_string().contains("too good"));
    sandbox.write("pairs.csv", "who,what\nnobody,nothing\n");
    // An unknown user and item get the mean rating.
    assert_close(sandbox.json_array("predict last pairs.csv")[0]["prediction"].as_f64().unwrap(), 2.5);
}

#[test]
fn tune_keeps_the_best_kind_and_never_sees_the_test_period() {
    let sandbox = with_orders(48);
    let tune = TRAIN.replace("train", "tune") + " --trials 4 --set data.half_life=6d";
    let run = sandbox.json(&format!("{tune} --set split.test_from=2024-02-17"));
    // Returns the kind of model and the score of each of a run's trials.
    let trials = |id: &str| {
        let lines = sandbox.read(&format!("store/runs/{id}/trials.jsonl"));
        let trials = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        Vec::from_iter(trials.map(|trial| (trial["values"]["model.kind"].clone(), trial["score"].as_f64().unwrap())))
    };
    let full_log_trials = trials("0001");
    assert_eq!(
        Vec::from_iter(full_log_trials.iter().map(|(kind, _)| kind.as_str().unwrap())),
        ["als", "neighbors", "graph", "recent"]
    );
    let (best_kind, best_score) = full_log_trials.iter().max_by(|(_, one), (_, other)| one.total_cmp(other)).unwrap();
    assert_eq!((&run["kind"], &run["final"]["rows"]), (best_kind, &json!(1800)));
    assert_close(ndcg(&run["metrics"]["valid"]), *best_score);
    assert!(run["metrics"]["test"]["ndcg@10"].is_number());
    assert_eq!(sandbox.json("replay 0001")["identical"], true);

    // The test period starts on day 44. Without it in the file, the trials must score the same. Run 0002 is the replay.
    sandbox.write("orders.csv", orders_csv(0..44));
    sandbox.ok(&tune);
    assert_eq!(trials("0003"), full_log_trials);
}

#[test]
fn tune_varies_only_the_settings_of_a_kind_that_was_named() {
    let sandbox = with_orders(48);
    let tune = TRAIN.replace("train", "tune");
    let run = sandbox.json(&format!("{tune} {NEIGHBORS} --trials 7 --set model.neighbors=9"));
    let trials = sandbox.read("store/runs/0001/trials.jsonl");
    assert_eq!((&run["kind"], trials.lines().count()), (&json!("neighbors"), 7));
    assert!(trials.contains("model.rp3_beta") && !trials.contains("model.neighbors"), "{trials}");
}

#[test]
fn a_detached_search_returns_before_its_winner_is_trained() {
    let sandbox = with_orders(48);
    let detached = sandbox.json(&(TRAIN.replace("train", "tune") + " --trials 1000 --detach"));
    sandbox.ok("stop last");
    assert!(detached["tune"]["trials"].as_u64() >= Some(1), "{detached:#}");
    // `started` is the time at which the first round of the winner's training began.
    assert!(detached["started"].is_null(), "{detached:#}");
}

#[test]
fn a_stopped_search_is_not_resumed_on_other_data() {
    let sandbox = with_orders(48);
    sandbox.ok(&(TRAIN.replace("train", "tune") + " --trials 1000 --detach"));
    assert_eq!(sandbox.json("stop last")["status"], "stopped");
    sandbox.write("orders.csv", orders_csv(0..52));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "resume last").contains("its data has changed"));
}

#[test]
fn a_resumed_search_has_the_confidence_intervals_of_an_uninterrupted_one() {
    let sandbox = with_orders(48);
    let tune = TRAIN.replace("train", "tune") + " --trials 6 --set data.half_life=6d";
    let uninterrupted = sandbox.json(&tune);
    // `close_trials` counts the trials that are within noise of the best one.
    assert!(uninterrupted["tune"]["close_trials"].is_u64(), "{uninterrupted:#}");

    sandbox.ok(&format!("{tune} --detach"));
    // On a fast machine the search may have finished by now.
    if sandbox.json("stop last")["status"] == "stopped" {
        sandbox.ok("resume last");
    }
    let resumed = sandbox.json("show last");
    assert_eq!(resumed["model_hash"], uninterrupted["model_hash"]);
    for field in ["against_defaults", "close_trials"] {
        assert_eq!(resumed["tune"][field], uninterrupted["tune"][field], "{field}");
    }
    // For resuming, a search saves each trial's score in a file. It deletes these files when it finishes.
    assert!(!sandbox.path("store/runs/0002/trial-1.bin").exists());
}

#[test]
fn a_continued_model_learns_new_users_and_keeps_the_other_lists_steady() {
    let sandbox = with_orders(40);
    let train = format!("{TRAIN} --set model.rounds=4");
    sandbox.ok(&format!("{train} --set model.factors=4 --set data.half_life=5d"));
    let new_day = "newcomer,p12,2024-02-13,r0\nnewcomer,novelty,2024-02-13,r0\n";
    sandbox.write("orders.csv", orders_csv(0..41) + new_day);
    // These customers have no order on the new day.
    let inactive_customers =
        Vec::from_iter((0..150).filter(|customer| customer / 2 % 4 != 0).map(|customer| format!("c{customer}")));
    let lists = |run: &str| sandbox.json_array(&format!("recommend {run} --user {}", inactive_customers.join(",")));
    let before = lists("0001");
    // Returns the fraction of run 0001's recommendations that the given run no longer makes.
    let changed_fraction = |run: &str| {
        let after = lists(run);
        let is_still_recommended =
            |old: &&Value| after.iter().any(|new| (&new["user"], &new["item"]) == (&old["user"], &old["item"]));
        1.0 - before.iter().filter(is_still_recommended).count() as f64 / before.len() as f64
    };

    let run = sandbox.json(&format!("{train} --set model.init=0001"));
    // Run 0001 was trained on the pairs that are now held out, so validation scores a model trained from scratch.
    assert!(run["warnings"].to_string().contains("trained afresh"), "{run}");
    assert!(changed_fraction("0002") < 0.05, "{}", changed_fraction("0002"));
    // The newcomer gets a personal list, not the fallback list for unknown users.
    assert_eq!(sandbox.json_array("recommend 0002 --user newcomer")[0]["fallback"], false);
    sandbox.ok(&format!("{train} --set model.factors=4 --set data.half_life=5d --set seed=1"));
    assert!(changed_fraction("0003") > changed_fraction("0002"));

    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, &format!("{train} --set model.init=0001 --set model.factors=8"))
            .contains("factors=4")
    );
    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, &format!("{train} --set model.init=0001 --set model.kind=bpr"))
            .contains("another kind")
    );
    sandbox.ok("rm 0001");
    assert_eq!(sandbox.json("replay 0002")["identical"], true);
}

#[test]
fn tuning_a_continued_model_keeps_its_factor_count() {
    let sandbox = with_orders(40);
    sandbox.ok(&format!("{TRAIN} --set model.rounds=2 --set model.factors=4"));
    let tune = TRAIN.replacen("train", "tune", 1);
    let tuned = sandbox.json(&format!("{tune} --set model.rounds=2 --set model.init=0001 --trials 4"));
    assert!(!tuned["search"].to_string().contains("model.factors"), "{tuned:#}");
    assert!(sandbox.read("store/runs/0002/config.toml").contains("factors = 4"));
}
