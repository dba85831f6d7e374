//! The Rust library gives the same models and recommendations as the command line.

use std::ops::ControlFlow::{Break, Continue};

use hothouse::{Config, Model, Recommendation, Recommender};

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox};

fn assert_send_sync(_: &(impl Send + Sync + 'static)) {}

#[test]
fn library_trees_match_the_command_and_the_callback_can_stop_training() {
    let sandbox = Sandbox::with_table().with_real_defaults();
    let run = sandbox.json(QUICK_TRAIN);
    let config = Config::new(sandbox.path("table.csv")).set("data.target", "y").set("device", "cpu");
    let (mut round_numbers, mut valid_rmses) = (Vec::new(), Vec::new());
    let (model, report) = Model::train(&config.clone().set("model.rounds", 8), |round| {
        round_numbers.push(round.number);
        valid_rmses.push(round.valid["rmse"]);
        Continue(())
    })
    .unwrap();
    assert_eq!(round_numbers, Vec::from_iter(1..=8));
    // By default this table is cross-validated in five folds, and the callback gets the rounds of the last fold.
    assert!(
        run["metrics"]["valid"]["rmse"] == report.valid["rmse"]
            && run["folds"][4]["metrics"]["valid"]["rmse"] == valid_rmses[7]
    );
    assert_eq!(
        serde_json::json!([model.model_hash(), report.warnings]),
        serde_json::json!([run["model_hash"], run["warnings"]])
    );
    assert_send_sync(&(Model::from_bytes(b""), report, config.clone()));
    model.save(sandbox.path("model.json")).unwrap();
    assert_eq!(sandbox.read("model.json"), sandbox.read("store/runs/0001/model.json"));

    let stop_at_round_3 = |round: &hothouse::Round| if round.number == 3 { Break(()) } else { Continue(()) };
    let (_, stopped_report) = Model::train(&config, stop_at_round_3).unwrap();
    // Training may run a few more rounds before it sees the request to stop.
    assert!((3..8).contains(&stopped_report.rounds));
    assert!(Recommender::train(&config, stop_at_round_3).unwrap_err().to_string().contains("Model::train"));
}

#[test]
fn library_recommenders_match_the_command() {
    let sandbox = Sandbox::with_log();
    let base_config =
        Config::new(sandbox.path("log.csv")).set("data.user", "who").set("data.item", "what").set("device", "cpu");
    assert!(Model::train(&base_config, |_| Continue(())).unwrap_err().to_string().contains("Recommender::train"));
    // Each kind is paired with a setting that keeps its training short when it is set to 3.
    for (kind, size_setting) in
        [("als", "rounds"), ("bpr", "rounds"), ("svd", "rounds"), ("neighbors", "neighbors"), ("graph", "factors")]
    {
        let line = format!("train log.csv --user who --item what --set model.kind={kind} --set model.{size_setting}=3");
        let config = base_config.clone().set("model.kind", kind).set(&format!("model.{size_setting}"), 3);
        let (trained, _) = Recommender::train(&config, |_| Continue(())).unwrap();
        trained.save(sandbox.path("model.safetensors")).unwrap();
        let recommender = Recommender::load(sandbox.path("model.safetensors")).unwrap();
        assert_send_sync(&recommender);
        assert_eq!(sandbox.json(&line)["model_hash"], recommender.model_hash(), "{kind}");

        let assert_matches_command = |list: Result<Vec<Recommendation>, hothouse::Error>, line: &str| {
            let rows = sandbox.json_array(&format!("{line} -k 3"));
            let items = Vec::from_iter(rows.iter().map(|row| row["item"].as_str().unwrap()));
            assert_eq!(
                Vec::from_iter(list.unwrap().into_iter().map(|recommendation| recommendation.item)),
                items,
                "{kind}: {line}"
            );
        };
        // The log has neither the user "stranger" nor the item "gone".
        assert_matches_command(recommender.for_user("u5", 3), "recommend last --user u5");
        assert_matches_command(recommender.for_user("stranger", 3), "recommend last --user stranger");
        assert_matches_command(recommender.for_basket(&["11", "gone", "12"], 3), "recommend last --items 11,12");
        assert_matches_command(recommender.similar("11", 3), "similar last --item 11");
        assert!(recommender.has_user("u5").unwrap() && !recommender.has_item("gone"));
        assert!(recommender.similar("gone", 3).is_err() && recommender.for_user("u5", 0).unwrap().is_empty());
    }
}

#[test]
fn single_device_operations_refuse_several_devices() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    let config = Config::new(sandbox.path("table.csv")).set("data.target", "y");
    let refusal = |config: Config| Model::train(&config, |_| Continue(())).unwrap_err().to_string();
    assert!(refusal(config.clone().set("ranks", 2)).contains("Unset ranks"));
    for device in ["cuda:all", "cuda:0,1"] {
        for message in [
            refusal(config.clone().set("device", device)),
            hothouse::matrix::Engine::open(device, None).err().unwrap().to_string(),
            sandbox.refused(EXIT_BAD_INPUT, &format!("predict 1 table.csv --device {device}")),
        ] {
            assert!(message.contains("takes one device"), "{message}");
        }
    }
}

#[test]
fn library_folds_and_test_scores_match_the_command() {
    let sandbox = Sandbox::with_table().with_real_defaults();
    let run = sandbox.json(&format!("{QUICK_TRAIN} --set split.folds=3 --set split.test=0.2"));
    let config = Config::new(sandbox.path("table.csv")).set("data.target", "y").set("device", "cpu");
    let config = config.set("model.rounds", 8).set("split.folds", 3).set("split.test", 0.2);
    let (model, report) = Model::train(&config, |_| Continue(())).unwrap();
    assert_eq!(run["model_hash"], model.model_hash());
    assert_eq!(run["metrics"]["test"]["rmse"], report.test["rmse"]);
    assert_eq!(run["cross_validation"]["mean"]["rmse"], report.cross_validation["rmse"]);
}
