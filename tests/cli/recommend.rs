//! Tests `recommend` and `similar`. The interaction log has three product groups (shelves) of eight items, and each
//! user buys from one shelf.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, EXIT_UNAVAILABLE, Sandbox, expect_exit, stderr_of};

const SHELVES: [&str; 3] = ["tea", "ink", "oak"];
const TRAIN: &str = "train log.csv --user who --item sku --device cpu --set split.method=none --set data.label=name";
const ALS: &str = "--set model.factors=3 --set model.l2=1 --set model.rounds=12";
const BPR: &str = "--set model.kind=bpr --set model.factors=6 --set model.rounds=150";
const EXPLICIT_RATINGS: &str = "--value stars --set model.feedback=explicit --set model.factors=3 --set model.l2=0.5";
/// In the log, the id of user `u` is `FIRST_USER_ID + u`.
const FIRST_USER_ID: usize = 17850;
const USER_COUNT: usize = 78;
const ITEM_COUNT: usize = 24;

/// Yields (user, shelf, item). User `u` has bought all the items of shelf `u % 3` except two: item `u / 3 % 8` and the
/// one after it. Each shelf has 24 users, and the tea shelf has six more.
fn purchases() -> impl Iterator<Item = (usize, usize, usize)> {
    // The six extra users are 72, 75 and so on up to 87. Leaving out offsets 0 and 1 leaves the two unbought items.
    let pairs = (0..72).chain((72..90).step_by(3)).flat_map(|user| (2..8).map(move |item_offset| (user, item_offset)));
    pairs.map(|(user, item_offset)| (user, user % 3, (user / 3 + item_offset) % 8))
}

fn sandbox_with_trained_model(settings: &str) -> Sandbox {
    let row = |user: usize, shelf: usize, item: usize, stars: u8| {
        format!("{},{1}{item},\"{1}, no. {item}\",{stars}\n", FIRST_USER_ID + user, SHELVES[shelf])
    };
    let rows = purchases().map(|(user, shelf, item)| match settings {
        // For explicit ratings, each five-star purchase comes with a one-star rating of an item on another shelf.
        EXPLICIT_RATINGS => {
            row(user, shelf, item, 5) + &row(user, (shelf + 1 + item % 2) % 3, (item + user / 24) % 8, 1)
        }
        _ => row(user, shelf, item, 5),
    });
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", "who,sku,name,stars\n".to_owned() + &rows.collect::<String>());
    sandbox.ok(&format!("{TRAIN} {settings}"));
    sandbox
}

/// Runs `line`, and returns the ids of the items that it lists, sorted and joined by spaces.
fn sorted_items(sandbox: &Sandbox, line: &str) -> String {
    let mut items: Vec<_> =
        sandbox.json_array(line).iter().map(|row| row["item"].as_str().unwrap().to_owned()).collect();
    items.sort();
    items.join(" ")
}

fn stderr_on_success(sandbox: &Sandbox, line: &str) -> String {
    stderr_of(EXIT_OK, sandbox.command(line).output().unwrap())
}

fn json_lines(sandbox: &Sandbox, name: &str) -> Vec<Value> {
    sandbox.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_model_kind_finds_the_shelves_and_its_factors_reproduce_its_scores() {
    for settings in [ALS, BPR, EXPLICIT_RATINGS] {
        let sandbox = sandbox_with_trained_model(settings);
        assert_eq!(sorted_items(&sandbox, "recommend last --user 17851 -k 2"), "ink0 ink1", "{settings}");
        assert_eq!(
            sorted_items(&sandbox, "recommend last --items oak0,oak1 oak2,oak5 -k 4"),
            "oak3 oak4 oak6 oak7",
            "{settings}"
        );
        assert_eq!(
            sorted_items(&sandbox, "similar last --item tea3 -k 7"),
            "tea0 tea1 tea2 tea4 tea5 tea6 tea7",
            "{settings}"
        );

        // The export has a row for each user, and then one for each item.
        sandbox.ok("export last --format factors -o factors.jsonl");
        let factors = json_lines(&sandbox, "factors.jsonl");
        assert_eq!((factors.len(), &factors[USER_COUNT]["label"]), (USER_COUNT + ITEM_COUNT, &json!("ink, no. 0")));
        let find = |kind: &str, id: &Value| factors.iter().find(|row| row["kind"] == kind && row["id"] == *id).unwrap();
        for row in sandbox.json_array("recommend last --user 17937 -k 99 --include-seen") {
            let (user, item) = (find("user", &row["user"]), find("item", &row["item"]));
            let number_or_zero = |row: &Value, key: &str| row[key].as_f64().unwrap_or(0.0);
            // No model here has more than six factors.
            let dot: f64 = (0..6)
                .map(|index| format!("factor_{index}"))
                .map(|key| number_or_zero(user, &key) * number_or_zero(item, &key))
                .sum();
            let score =
                number_or_zero(user, "offset") + number_or_zero(user, "bias") + number_or_zero(item, "bias") + dot;
            assert!((score - row["score"].as_f64().unwrap()).abs() < 1e-4, "{settings}: {row} against {score}");
        }
    }
}

#[test]
fn every_user_is_recommended_their_unowned_items_in_every_format() {
    let sandbox = sandbox_with_trained_model(ALS);
    let all = sandbox.json_array("recommend last --all -k 2");
    assert_eq!(all.len(), USER_COUNT * 2);
    for list in all.chunks(2) {
        let user = list[0]["user"].as_str().unwrap().parse::<usize>().unwrap() - FIRST_USER_ID;
        let unowned_items = [0, 1].map(|item_offset| format!("{}{}", SHELVES[user % 3], (user / 3 + item_offset) % 8));
        let listed: BTreeSet<_> = list.iter().map(|row| row["item"].as_str().unwrap().to_owned()).collect();
        assert_eq!((listed, &list[0]["rank"], &list[1]["rank"]), (unowned_items.into(), &json!(1), &json!(2)));
        assert!(list[0]["score"].as_f64().unwrap() >= list[1]["score"].as_f64().unwrap());
    }
    assert!(sandbox.ok("recommend last --all").starts_with("user,rank,item,score,label,fallback\n17850,1,tea"));
    assert!(sandbox.ok("similar last --item ink0").starts_with("rank,item,score,label\n1,ink"));
    assert_eq!(sandbox.json("recommend last --all -k 2 -o all.jsonl")["rows"], 156);
    assert_eq!(json_lines(&sandbox, "all.jsonl"), all);
    sandbox.ok("recommend last --all -k 2 -o all.parquet");
    assert_eq!(sandbox.json("inspect all.parquet --head 1")["head"][0], all[0]);

    // The user has bought 6 of the 24 items.
    assert_eq!(sandbox.json_array("recommend last --user 17850 -k 1000").len(), 18);
    assert_eq!(sorted_items(&sandbox, "recommend last --user 17852 -k 8 --include-seen").matches("oak").count(), 8);
    assert_eq!(sandbox.json_array("similar last --item ink0 -k 1000").len(), 23);
}

#[test]
fn unknown_users_get_the_popular_items_with_a_warning() {
    let sandbox = sandbox_with_trained_model(ALS);
    // `17851.0` and `17851` name the same user. `fallback` marks a list of popular items, given in place of a personal
    // one.
    let unknown_and_known = sandbox.json_array("recommend last --user nobody 17851.0,17851 -k 1");
    assert_eq!(
        unknown_and_known[0],
        json!({ "user": "nobody", "rank": 1, "item": "tea7", "score": null, "label": "tea, no. 7", "fallback": true })
    );
    assert_eq!((unknown_and_known.len(), &unknown_and_known[1]["user"]), (2, &json!("17851")));
    let warnings = stderr_on_success(&sandbox, "recommend last --user 017850 -5");
    assert!(warnings.contains(r#"2 unknown users ("017850", "-5"): listing the most popular"#), "{warnings}");

    assert_eq!(sorted_items(&sandbox, "recommend last --items fig,yew -k 1"), "tea7");
    let warnings = stderr_on_success(&sandbox, "recommend last --items fig,yew,fig");
    assert!(
        warnings.contains(r#"2 unknown items, left out: "fig", "yew""#) && warnings.contains("most popular"),
        "{warnings}"
    );
    assert_eq!(sandbox.ok("recommend last --items fig,ink0,ink0"), sandbox.ok("recommend last --items ink0"));
    assert_eq!(sandbox.json("recommend last --items fig,ink0 -o out.csv")["unknown_items"], json!(["fig"]));
    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, "similar last --item oak")
            .contains(r#"no item "oak". Items that mention it: "oak0""#)
    );
}

#[test]
fn users_and_items_with_only_returns_get_popular_items_and_no_neighbours() {
    let sandbox = Sandbox::new();
    // A negative quantity `n` is a returned purchase. User `c` and item `D` appear only in returns.
    sandbox.write("log.csv", "who,sku,name,n\na,x,,1\na,y,,1\nb,x,,2\nb,z,,1\nb,D,,-1\nc,y,,-1\n");
    sandbox.ok(&format!("{TRAIN} --value n {ALS}"));
    for (line, listed, reason) in [
        ("recommend last --user c", "x z", r#"1 user with only returns in training ("c"): listing the most popular"#),
        ("recommend last --all --only x.txt", "x", r#"1 user with only returns in training ("c")"#),
        ("recommend last --items D", "x y z", "items have only returns in training: listing the most popular"),
        ("similar last --item D", "", r#"nothing is near "D": it has only returns"#),
    ] {
        sandbox.write("x.txt", "x\n");
        assert_eq!(sorted_items(&sandbox, line), listed, "{line}");
        assert!(stderr_on_success(&sandbox, line).contains(reason), "{line}");
    }
    assert_eq!(sorted_items(&sandbox, "similar last --item x"), "y z");
    assert!(!stderr_on_success(&sandbox, "recommend last --user a b").contains("warning"));
}

#[test]
fn item_lists_are_read_in_common_encodings_and_layouts() {
    let sandbox = sandbox_with_trained_model(ALS);
    let utf16: Vec<u8> = "\u{feff}sku\r\ntea0\r\noak4\r\ntea5".encode_utf16().flat_map(u16::to_le_bytes).collect();
    // Each file lists tea0, oak4 and tea5. `--only` limits the recommendations to the items in such a file. User 17850
    // has already bought tea5.
    let list_files: [&[u8]; 7] = [
        b"tea0\noak4\ntea5\n",
        b"\xef\xbb\xbftea0\r\n\r\n oak4 \r\ntea5",
        b"Article num\xc3\xa9ro\rtea0\roak4\rtea5\r",
        b"\"item\",,\n\"tea0\",,\n\"oak4\",,\n,,\ntea5,,\n",
        b"stock;SKU\n3;tea0\n1;oak4\n2;tea5\n",
        b"item,note\ntea0,\noak4,new\ntea5,\n",
        &utf16,
    ];
    for bytes in list_files {
        sandbox.write("list.txt", bytes);
        assert_eq!(sorted_items(&sandbox, "recommend last --user 17850 --only list.txt"), "oak4 tea0", "{bytes:?}");
        assert!(!stderr_on_success(&sandbox, "recommend last --user 17850 --only list.txt").contains("warning"));
    }
    sandbox.write("gone.txt", "tea0\nfig1\n");
    assert_eq!(sorted_items(&sandbox, "recommend last --user 17850 --exclude gone.txt -k 1"), "tea1");
    assert_eq!(sorted_items(&sandbox, "recommend last --user nobody --only list.txt --exclude gone.txt"), "oak4 tea5");
    let warnings = stderr_on_success(&sandbox, "recommend last --all --exclude gone.txt");
    assert!(warnings.contains(r#"gone.txt has 1 unknown item, left out: "fig1""#), "{warnings}");

    sandbox.ok("recommend last --user 17851 -k 2 -o two.parquet");
    assert_eq!(sorted_items(&sandbox, "recommend last --items tea0 --only two.parquet"), "ink0 ink1");
    sandbox.write("empty.txt", "");
    assert!(
        stderr_on_success(&sandbox, "recommend last --all --only empty.txt -o none.parquet").contains("Wrote 0 rows")
    );
    sandbox.write("wide.csv", "a,b\ntea0,1\ntea1,2\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "recommend last --all --only wide.csv").contains("has 2 columns"));
    assert!(
        sandbox.refused(EXIT_BAD_INPUT, "recommend last --all --only missing.txt").contains("cannot read the list")
    );
}

#[test]
fn ids_come_back_as_they_were_written() {
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", "u,i\n007,\"Heat, The\"\n7,価格\n7,-1\n007,-1\nx\x1by,=A1\n");
    sandbox.ok("train log.csv --user u --item i --device cpu --set split.method=none --set model.factors=8");
    assert_eq!(sorted_items(&sandbox, "recommend last --user 007"), "=A1 価格");
    assert_eq!(sorted_items(&sandbox, "recommend last --user 7"), "=A1 Heat, The");
    assert_eq!(sorted_items(&sandbox, "recommend last --items -1 価格"), "=A1 Heat, The");
    let basket = sandbox.command("recommend last --items").arg("Heat, The").output().unwrap();
    let basket = String::from_utf8(expect_exit(EXIT_OK, basket).stdout).unwrap();
    assert!(basket.lines().count() == 4 && !basket.contains("Heat") && basket.contains(",'=A1,"), "{basket}");
    assert!(sandbox.ok("recommend last --all --json").contains(r#""user":"x\u001by""#));
}

#[test]
fn an_exported_model_matches_its_run_and_damage_is_detected() {
    let sandbox = sandbox_with_trained_model(ALS);
    let commands =
        ["recommend RUN --all", "recommend RUN --items ink1", "similar RUN --item oak1", "export RUN --format factors"];
    let outputs_of = |run| commands.map(|command| sandbox.ok(&command.replace("RUN", run)));
    let expected = outputs_of("last");
    sandbox.ok("export last --format model -o shop.safetensors");
    let mut bytes = expect_exit(EXIT_OK, sandbox.command("export last --format model").output().unwrap()).stdout;
    assert_eq!(bytes, fs::read(sandbox.path("shop.safetensors")).unwrap());
    sandbox.ok("rm last");
    assert_eq!(outputs_of("shop.safetensors"), expected);

    sandbox.write("cut.safetensors", &bytes[..bytes.len() / 2]);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "recommend cut.safetensors --all").contains("cut short"));
    // Flip a bit in the user factors.
    bytes[2000] ^= 1;
    sandbox.write("changed.safetensors", bytes);
    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, "export changed.safetensors --format model -o copy")
            .contains("user_factors has changed")
    );
    assert!(!sandbox.path("copy").exists());
}

#[test]
fn mistakes_are_refused_with_their_fix() {
    let sandbox = sandbox_with_trained_model(ALS);
    sandbox.write("list.csv", "tea0\n");
    sandbox.ok("train log.csv --target name --device cpu --set model.rounds=1 --set name=trees");
    let refusals = [
        ("recommend 1", "--user"),
        ("recommend 1 --all --user 1", "cannot be used with"),
        ("recommend 1 --all -k 0", "1 or more"),
        ("recommend 1 --all -o out.txt", ".csv, .parquet or .jsonl"),
        ("recommend 1 --all -o log.csv", "the run's data"),
        ("recommend 1 --all --only list.csv -o list.csv", "being read"),
        ("export 1 --format factors -o log.csv", "the run's data"),
        ("export 1 --format model --json", "-o PATH"),
        ("recommend trees --all", "predict"),
        ("export trees --format factors", "trees"),
        ("similar log.csv --item tea0", "not a"),
    ];
    for (line, advice) in refusals {
        let message = sandbox.refused(EXIT_BAD_INPUT, line);
        assert!(message.contains(advice), "{line}: {message}");
    }
    assert!(sandbox.refused(EXIT_UNAVAILABLE, "recommend 1 --all --device cuda").contains("--device cpu"));
}
