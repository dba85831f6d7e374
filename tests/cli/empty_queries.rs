//! In learning to rank, an empty query is one with no relevant row. Empty queries are left out of NDCG and MAP, and
//! their number is reported.

use serde_json::json;

use crate::support::Sandbox;
use crate::trained_rows::uniform;

const TRAIN: &str = "train train.csv --target grade --set data.query=query --device cpu";

/// A table with five rows per query, and a feature that is noise. Every tenth query has one relevant row.
fn queries_csv(query_ids: impl Iterator<Item = usize>) -> String {
    let line = |row: usize| format!("q{},{:.5},{}\n", row / 5, uniform(row, 0), u8::from(row.is_multiple_of(50)));
    "query,x,grade\n".to_owned() + &query_ids.flat_map(|query| 5 * query..5 * query + 5).map(line).collect::<String>()
}

fn sandbox_with_queries() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", queries_csv(0..400));
    sandbox.write("all.csv", queries_csv(400..700));
    sandbox.write("relevant.csv", queries_csv((400..700).step_by(10)));
    sandbox.write("empty.csv", queries_csv(401..410));
    sandbox
}

#[test]
fn a_run_scores_as_if_the_empty_queries_were_not_there() {
    let sandbox = sandbox_with_queries();
    let [all_queries_run, relevant_queries_run] = ["all", "relevant"]
        .map(|file| sandbox.json(&format!("{TRAIN} --set model.rounds=10 --set data.valid={file}.csv")));
    assert_eq!(all_queries_run["metrics"]["valid"], relevant_queries_run["metrics"]["valid"]);
    // The baseline ranks at random. With one relevant row in five, its NDCG is the mean of 1 / log2(rank + 1).
    assert!((all_queries_run["baseline"]["ndcg@10"].as_f64().unwrap() - 0.589_69).abs() < 1e-4);
    assert_eq!(all_queries_run["parts"]["valid"]["queries"], json!({"scored": 30, "empty": 270}));
    assert!(sandbox.ok("show 1").contains("30 queries scored, 270 with no relevant row left out"));

    let evaluated = sandbox.json("evaluate 1 all.csv");
    assert_eq!(evaluated["metrics"], all_queries_run["metrics"]["valid"]);
    assert_eq!(evaluated["queries"], json!({"scored": 30, "empty": 270}));
}

#[test]
fn scores_are_undefined_if_no_query_has_a_relevant_row() {
    let sandbox = sandbox_with_queries();
    let run = sandbox.json(&format!("{TRAIN} --set model.rounds=4 --set data.valid=empty.csv"));
    assert_eq!(run["metrics"]["valid"], json!({"ndcg@10": null, "map@10": null}));
    assert!(run["warnings"].to_string().contains("have no query with a relevant row"));
}

/// A config with `format = 1` keeps the behaviour of Hothouse 0.1.0. Each expected pair is the number of rounds that
/// 0.1.0 trained, and its best round.
#[test]
fn a_format_1_config_stops_at_its_original_round() {
    let sandbox = sandbox_with_queries();
    for (file, expected) in [("all", json!([15, 5])), ("empty", json!([11, 1]))] {
        let data = format!("path = 'train.csv'\nvalid = '{file}.csv'\ntarget = 'grade'\nquery = 'query'");
        sandbox.write("old.toml", format!("format = 1\n[data]\n{data}\n[eval]\nearly_stopping = 10"));
        let run = sandbox.json("train old.toml");
        assert_eq!(json!([run["rounds"], run["best_round"]]), expected, "{file}");
    }
}
