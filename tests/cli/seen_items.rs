//! Recommendations exclude every item that the user has in the interaction log. A fallback list (popular items, for a
//! user about whom the model knows nothing) is marked as such.

use std::ops::ControlFlow::Continue;

use hothouse::{Config, Recommender};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::Sandbox;

const TRAIN: &str = "train log.csv --user who --item what --value n --device cpu --set model.factors=2";
/// A negative quantity `n` is a returned purchase. The user `ann` returned item `b`, her row for `c` has no date, her
/// row for `d` has no quantity, and she bought `e` last, so it is held out. The user `cy` bought only item `a`, and
/// returned it.
const LOG: &str = "who,what,n,date\nann,a,1,1\nann,b,2,1\nann,b,-2,2\nann,c,1,\nann,d,,2\nann,e,1,3\ncy,a,1,1\ncy,a,-1,1\n\
                   bo,a,1,1\nbo,b,1,1\nbo,c,1,1\nbo,d,1,1\nbo,e,1,1\nbo,f,1,1\ndi,f,1,1\ndi,a,1,2\n";

/// A user, an item, an optional quantity and an optional day.
type Row = (u8, u8, Option<i8>, Option<u8>);

fn csv(rows: &[Row]) -> String {
    let line = |&(user, item, quantity, day): &Row| {
        let [quantity, day] = [quantity.map(|number| number.to_string()), day.map(|number| number.to_string())]
            .map(Option::unwrap_or_default);
        format!("u{user},i{item},{quantity},{day}\n")
    };
    "who,what,n,date\n".to_owned() + &String::from_iter(rows.iter().map(line))
}

fn rows_strategy(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Row>> {
    let (quantity, day) = (prop::option::weighted(0.9, -1..3_i8), prop::option::weighted(0.9, 0..6_u8));
    prop::collection::vec((0..14_u8, 0..10_u8, quantity, day), count)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn recommendations_never_include_a_seen_item(
        log_rows in rows_strategy(50..90),
        valid_rows in rows_strategy(10..20),
        model_setting in prop::sample::select(
            vec!["kind=als", "kind=bpr", "kind=svd", "kind=neighbors", "feedback=explicit"]
        ),
        split in prop::sample::select(vec!["random", "latest", "time", "none", "file"]),
        final_fit in any::<bool>(),
        min_count in 0..3_u32,
    ) {
        let sandbox = Sandbox::new();
        // Users 20 to 22 have every item. They remain after any split, and after rare users and items are dropped, so
        // there is always something to train on.
        let base_rows = (20..23).flat_map(|user| (0..10).map(move |item| (user, item, Some(1), Some(0))));
        let mut all_rows: Vec<Row> = base_rows.chain(log_rows).collect();
        sandbox.write("log.csv", csv(&all_rows));
        sandbox.write("valid.csv", csv(&valid_rows));
        let (setting_key, setting_value) = model_setting.split_once('=').unwrap();
        let mut config = Config::new(sandbox.path("log.csv")).set("device", "cpu")
            .set(&format!("model.{setting_key}"), setting_value);
        config = config.set("data.user", "who").set("data.item", "what").set("data.value", "n");
        config = config.set("model.final_fit", final_fit).set("data.min_user_count", 2 * min_count).set("data.min_item_count", min_count);
        if setting_value != "neighbors" {
            config = config.set("model.rounds", 2).set("model.factors", 2);
        }
        if split == "file" {
            config = config.set("data.valid", sandbox.path("valid.csv").display());
            all_rows.extend(valid_rows);
        } else {
            config = config.set("split.method", split);
        }
        let (recommender, _) = Recommender::train(&config, |_| Continue(())).unwrap();

        for user in 0..14 {
            let has_interacted = |item: &u8| {
                all_rows.iter().any(|&(row_user, row_item, ..)| (row_user, row_item) == (user, *item))
            };
            let unseen_items = (0..10).filter(|item| !has_interacted(item)).map(|item| format!("i{item}"));
            let unseen_items: Vec<_> = unseen_items.filter(|item| recommender.has_item(item)).collect();
            let list = recommender.for_user(&format!("u{user}"), 10).unwrap();
            let are_all_unseen = list.iter().all(|recommendation| unseen_items.contains(&recommendation.item));
            prop_assert!(are_all_unseen, "u{user} got {list:?}");
            // The neighbours model and fallback lists may omit some items. Any other list has every unseen item.
            if setting_value != "neighbors"
                && list.iter().all(|recommendation| !recommendation.fallback)
                && !list.is_empty()
            {
                prop_assert_eq!(list.len(), unseen_items.len());
            }
        }
    }
}

/// Returns the one-letter ids of the items that `rows` recommend to `user`, sorted and concatenated.
fn items_for_user(rows: &[Value], user: &str) -> String {
    let user_rows = rows.iter().filter(|row| row["user"] == user);
    let mut items: Vec<_> = user_rows.map(|row| row["item"].as_str().unwrap()).collect();
    items.sort_unstable();
    items.concat()
}

#[test]
fn returned_held_out_and_incomplete_rows_count_as_seen() {
    for final_fit in [true, false] {
        let sandbox = Sandbox::new();
        sandbox.write("log.csv", LOG);
        sandbox.ok(&format!("{TRAIN} --set model.final_fit={final_fit}"));
        sandbox.ok("export last --format model -o shop.safetensors");
        for model in ["last", "shop.safetensors"] {
            assert_eq!(items_for_user(&sandbox.json_array(&format!("recommend {model} --all")), "ann"), "f");
            let lists = sandbox.json_array(&format!("recommend {model} --user ann cy"));
            assert_eq!(items_for_user(&lists, "ann"), "f");
            assert_eq!(items_for_user(&lists, "cy"), "bcdef");
            assert_eq!(
                items_for_user(&sandbox.json_array(&format!("recommend {model} --user ann --include-seen")), "ann"),
                "abcdef"
            );
        }
    }
}

#[test]
fn a_run_scored_with_seen_items_also_recommends_them() {
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", LOG);
    sandbox.ok(&format!("{TRAIN} --set eval.include_seen=true"));
    assert_eq!(items_for_user(&sandbox.json_array("recommend last --user ann"), "ann"), "abcdef");
    assert_eq!(items_for_user(&sandbox.json_array("recommend last --user ann --exclude-seen"), "ann"), "f");

    let recommender = Recommender::load(sandbox.path("store/runs/0001/model.safetensors")).unwrap();
    assert_eq!(recommender.for_user("ann", 9).unwrap().len(), 6);
    assert_eq!(recommender.include_seen(false).for_user("ann", 9).unwrap().len(), 1);
}

#[test]
fn a_fallback_list_is_marked_and_has_no_scores() {
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", LOG.to_owned() + "ed,a,-1,1\n");
    sandbox.ok(TRAIN);
    for (selection_flags, is_fallback) in
        [("--user di", false), ("--items a", false), ("--user new", true), ("--user ed", true), ("--items zz", true)]
    {
        let first = sandbox.json_array(&format!("recommend last {selection_flags}")).remove(0);
        assert_eq!(first["fallback"], json!(is_fallback), "{selection_flags}");
        assert_eq!(first["score"].is_null(), is_fallback, "{selection_flags}");
    }
    assert_eq!(sandbox.ok("recommend last --user new -k 1"), "user,rank,item,score,fallback\nnew,1,a,,true\n");

    let recommender = Recommender::load(sandbox.path("store/runs/0001/model.safetensors")).unwrap();
    for (user, is_fallback) in [("di", false), ("new", true), ("ed", true)] {
        let first = recommender.for_user(user, 1).unwrap().remove(0);
        assert_eq!(first.fallback, is_fallback, "{user}");
        assert_eq!(first.score.is_nan(), is_fallback, "{user}");
    }
}
