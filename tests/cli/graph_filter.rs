//! Tests the graph-filter recommender (GF-CF and BSPM) from the command line: its recommendations, the items that it
//! gives as reasons for them, its similar items and its model file.

use std::fmt::Write;

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, EXIT_REPLAY_DIFFERS, Sandbox, json_of};

const TRAIN: &str = "train log.csv --user user --item item --device cpu --set model.kind=graph --set model.factors=2";

/// Twelve users drink teas, and twelve drink coffees. Each has four of their group's six items.
fn sandbox_with_drinks() -> Sandbox {
    let mut interactions = "user,item\n".to_owned();
    for user in 0..24 {
        let group = if user < 12 { "tea" } else { "coffee" };
        for step in 0..4 {
            writeln!(interactions, "u{user},{group}{}", (user + step) % 6).unwrap();
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", interactions);
    sandbox
}

/// One column of a JSON array of rows. Numbers have four decimals, and a missing cell is `-`.
fn column_as_text(rows: &Value, name: &str) -> Vec<String> {
    let cell = |row: &Value| match &row[name] {
        Value::Number(number) => format!("{:.4}", number.as_f64().unwrap()),
        other => other.as_str().unwrap_or("-").to_owned(),
    };
    rows.as_array().unwrap().iter().map(cell).collect()
}

fn sorted(mut cells: Vec<String>) -> Vec<String> {
    cells.sort();
    cells
}

/// A user's scores are rP + 0.3 rF, where r is the user's row of the interaction matrix, P is the linear filter and F
/// is the low-pass filter.
///
/// Every user has 4 items and every item has 8 users, so P for two items is their number of shared users divided by 32.
/// A group's six items form a ring, in which items that are 1, 2 and 3 places apart share 6, 4 and 4 users. The two
/// singular vectors correspond to the two groups, so F is 1/6 for two items of one group.
#[test]
fn scores_reasons_and_similar_items_match_a_hand_calculation() {
    let sandbox = sandbox_with_drinks();
    sandbox.ok(&format!("{TRAIN} --set split.method=none --set model.sharpening=0 --set model.low_pass=0.3"));
    sandbox.ok("export last --format model -o graph.safetensors");
    for model in ["last", "graph.safetensors"] {
        let for_user = sandbox.json(&format!("recommend {model} --user u0 -k 2"));
        assert_eq!(sorted(column_as_text(&for_user, "item")), ["tea4", "tea5"]);
        // The score is (6 + 4 + 4 + 4) / 32 + 0.3 × 4 / 6, of which the adjacent item gives 6 / 32 + 0.3 / 6.
        assert_eq!(column_as_text(&for_user, "score"), ["0.7625"; 2]);
        // `because` is the user's item that adds most to the score, and `because_share` is its share of the score.
        assert_eq!(sorted(column_as_text(&for_user, "because")), ["tea0", "tea3"]);
        assert_eq!(column_as_text(&for_user, "because_share"), ["0.3115"; 2]);

        let for_basket = sandbox.json(&format!("recommend {model} --items tea3,tea2,tea1,tea0 -k 2"));
        assert_eq!(for_basket[0]["item"], for_user[0]["item"]);
        assert_eq!(for_basket[0]["score"], for_user[0]["score"]);
        assert_eq!(for_basket[0]["because"], for_user[0]["because"]);

        let similar = sandbox.json(&format!("similar {model} --item coffee0 -k 2"));
        assert_eq!(sorted(column_as_text(&similar, "item")), ["coffee1", "coffee5"]);
        assert_eq!(column_as_text(&similar, "score"), ["0.2375"; 2]);
    }
}

#[test]
fn the_final_model_recommends_to_every_user_and_obeys_the_recommend_flags() {
    let sandbox = sandbox_with_drinks();
    let run = sandbox.json(TRAIN);
    // The final fit trains on all 96 interactions, including those that validation held out.
    assert_eq!(run["final"]["rows"], 96);
    assert!(run["metrics"]["valid"]["ndcg@10"].as_f64().unwrap() > 0.6, "{run:#}");

    let recommendations = sandbox.json("recommend last --all -k 2");
    assert_eq!(recommendations.as_array().unwrap().len(), 48);
    for row in recommendations.as_array().unwrap() {
        let user: u32 = row["user"].as_str().unwrap()[1..].parse().unwrap();
        let group = if user < 12 { "tea" } else { "coffee" };
        assert!(row["item"].as_str().unwrap().starts_with(group), "{row}");
        assert!(row["because"].as_str().unwrap().starts_with(group), "{row}");
    }

    sandbox.write("only.txt", "tea0\ntea5\n");
    assert_eq!(column_as_text(&sandbox.json("recommend last --user u0 --only only.txt"), "item"), ["tea5"]);
    assert_eq!(column_as_text(&sandbox.json("recommend last --user u0 --include-seen -k 99"), "item").len(), 12);
    assert_eq!(column_as_text(&sandbox.json("recommend last --user nobody -k 1"), "because"), ["-"]);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "export last --format factors").contains("--format model"));
}

#[test]
fn the_model_hash_depends_on_the_filter_settings_and_the_interactions() {
    let sandbox = sandbox_with_drinks();
    let hash = |settings: &str| sandbox.json(&format!("{TRAIN} {settings}"))["model_hash"].clone();
    let default_hash = hash("");
    assert_eq!(sandbox.json("replay last")["identical"], true);
    for setting in ["low_pass=0.5", "sharpening=0.5", "sharpening_order=4"] {
        assert_ne!(hash(&format!("--set model.{setting}")), default_hash, "{setting}");
    }

    sandbox.write("log.csv", sandbox.read("log.csv") + "u0,coffee0\n");
    let replay = json_of(EXIT_REPLAY_DIFFERS, sandbox.command("replay 0001 --json").output().unwrap());
    // `score_difference` is the relative RMS difference between the two models' scores. It is 0 for identical models.
    assert!((0.001..0.5).contains(&replay["closeness"]["score_difference"].as_f64().unwrap()), "{replay:#}");
}
