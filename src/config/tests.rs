//! Tests of reading, checking and saving configs.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::support::error::Result;

/// Loads a config file with this text, and applies `key=value` assignments as `--set` does.
pub(super) fn load_with_flags(file_text: impl AsRef<[u8]>, assignments: &[&str]) -> Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.toml");
    fs::write(&path, file_text).unwrap();
    let mut draft = ConfigDraft::from_source(&path)?;
    assignments.iter().try_for_each(|assignment| draft.set(assignment))?;
    draft.finish()
}

/// Loads a config file with this text.
pub(super) fn config_from_text(file_text: impl AsRef<[u8]>) -> Config {
    load_with_flags(file_text, &[]).unwrap()
}

fn setting(key: &str) -> &'static Setting {
    Setting::find(key).unwrap()
}

#[test]
fn aliases_and_loose_spellings_parse_to_the_canonical_config() {
    let canonical = config_from_text(
        "device = 'cuda:1'\n[model]\nobjective = 'logistic'\nrounds = 1000\nl2 = 3.0\nlearning_rate = 0.5\n\
         [eval]\nmetrics = ['auc']\n[memory]\nbudget = 8589934592\n",
    );
    assert_eq!(
        (canonical.device, canonical.model.rounds, canonical.model.l2),
        (DeviceChoice::Cuda(Some(1)), 1000, Some(3.0))
    );
    let loosely_written = "\u{feff}device = 'GPU:1'\r\neval.eval_metric = 'AUC'\r\nmemory = { budget = '8 gib' }\r\n[model]\r\n\
                 objective = 'Binary:Logistic'\r\nn_estimators = 1e3\r\nreg_lambda = 3\r\neta = '.5'\r\n";
    assert_eq!(config_from_text(loosely_written), canonical);
    assert_eq!(
        config_from_text(loosely_written.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
        canonical
    );
}

#[test]
fn errors_name_the_line_and_the_fix() {
    const INPUT_ERROR_EXIT_CODE: u8 = 2;
    for (file_text, expected) in [
        ("[model]\n\nmax_dept = 3", "line 3: unknown setting model.max_dept. The nearest is model.max_depth"),
        (
            "[data]\nrounds = 3",
            "line 2: unknown setting data.rounds. The nearest is model.rounds, which goes under [model]",
        ),
        ("[model]\nearly_stopping_rounds = 3", "eval.early_stopping, which goes under [eval]"),
        ("[model]\nseed = 3", "The nearest is seed, which goes at the top"),
        ("[modle]\nrounds = 3", "line 2: unknown setting modle.rounds. The nearest is model.rounds"),
        ("[model]\nnthread = 3", "Remove this setting: the variable RAYON_NUM_THREADS"),
        ("[[model]]\nrounds = 3", "line 1: model is a section"),
        ("data.target = 'y'\n[model]\nalpha = 0", "use model.l1"),
        ("[model]\neta = 0.1\nlearning_rate = 0.2", "line 3: model.learning_rate is the same setting as model.eta"),
        ("[data]\nvalid = 'v.csv'\n[split]\nvalid = 0.1", "line 4: split.valid would be ignored, since data.valid"),
        ("split.method = 'none'\neval.early_stopping = 5", "line 2: eval.early_stopping would be ignored"),
        ("data = { valid = 'v', train_on_valid = true }\neval.early_stopping = 5", "line 2: eval.early_stopping would"),
        ("[data]\nderive = 'a > b'", "line 2: data.derive must be up to 1,000 names with SQL expressions"),
        ("[sweep]\ntrials = 1e9", "line 2: sweep.trials must be a whole number from 1 to 10,000"),
        ("model.kind = 'nmf'", "model.kind must be trees, als, bpr, svd, neighbors, graph,"),
        ("eval.metrics = ['rmse', 'recall@10']", "eval.metrics cannot be recall@10 for trees"),
        ("data.user = 'u'\neval.metrics = 'rmse'", "line 2: eval.metrics cannot be rmse for als. Use recall@K"),
        ("data.user = 'u'\neval.metrics = 'recall@0'", "coverage@K, with K from 1 to 1,000"),
        ("data.user = 'u'\nmodel.max_depth = 3", "line 2: model.max_depth would be ignored, since the model is als"),
        (
            "data.user = 'u'\nmodel.eta = 1",
            "model.eta would be ignored, since the model is als and it is for trees and",
        ),
        ("data.target = 'y'\ndata.user = 'u'", "line 2: data.user would be ignored, since the model is trees"),
        ("[model]\nalpha = 1\nkind = 'bpr'", "line 2: model.alpha would be ignored, since the model is bpr"),
        ("[model]\nalpha = 1\nfeedback = 'explicit'", "the model is als with explicit feedback"),
        ("model.feedback = 'explicit'\ndata.value_transform = 'log'", "line 2: data.value_transform cannot be log"),
        ("data.user = 'u'\nsplit.method = 'stratified'", "cannot be stratified for als. Use random, latest"),
        ("split.method = 'latest'", "split.method cannot be latest for trees"),
        ("[split]\nvalid_from = 2020-01-01\nvalid = 0.1", "line 3: split.valid would be ignored"),
        ("[split]\nvalid_from = 5\nmethod = 'random'", "line 2: split.valid_from would be ignored"),
        ("model.rounds = 2.5 # many", "model.rounds must be a whole number from 1 to 10,000,000, or auto, not 2.5"),
        ("model.max_leaves = 1", "must be 0, or a whole number from 2"),
        ("model.subsample = 0", "must be a number, above 0 and at most 1, or auto, not 0"),
        ("model.l2 = nan", "model.l2 must be auto or a number"),
        ("model.l2 = inf", "model.l2 must be auto or a number"),
        ("seed = -1", "seed must be a whole number from 0"),
        ("device = 'cuda:x'", "must be auto, cpu, cuda, cuda:N, a list"),
        ("memory.budget = 'lots'", "must be auto or a size such as 8GiB"),
        ("\ndevice = cuda", "line 2: this is not valid TOML"),
        ("novelty = 1\nformat = 3", "line 2: this config has format 3, from a newer Hothouse"),
        (&"#".repeat(2 << 20), "larger than the limit"),
    ] {
        let error = load_with_flags(file_text, &[]).unwrap_err();
        assert!(
            error.exit_code() == INPUT_ERROR_EXIT_CODE && error.to_string().contains(expected),
            "wanted {expected}, got {error}"
        );
    }
}

#[test]
fn only_a_setting_of_the_chosen_model_is_suggested() {
    for kind_flag in ["data.target=y", "data.user=u", "model.kind=bpr"] {
        let config = load_with_flags("", &[kind_flag]).unwrap();
        // Every kind here has rounds, so `model.roudns` always gets a suggestion. The other keys get one only if the
        // kind has a similar setting.
        for key in ["model.roudns", "model.factor", "model.max_dept", "data.usr"] {
            let error = load_with_flags(format!("{key} = 4"), &[kind_flag]).unwrap_err().to_string();
            match error.split_once("The nearest is ") {
                Some((_, rest)) => {
                    assert!(setting(rest.split(',').next().unwrap()).applies(&config), "{kind_flag}: {error}");
                }
                None => assert!(key != "model.roudns" && error.contains("lists them all"), "{kind_flag}: {error}"),
            }
        }
    }
    assert!(load_with_flags("data.usr = 'u'", &[]).unwrap_err().to_string().ends_with("The nearest is data.user"));
}

#[test]
fn a_key_that_is_not_a_misspelling_gets_no_suggestion() {
    for (flag, advice) in [
        ("model.verbosity=0", "--verbose"),
        ("model.n_jobs=4", "RAYON_NUM_THREADS"),
        ("model.zzzzzz=1", "`hothouse settings` lists them all"),
    ] {
        let error = load_with_flags("", &[flag]).unwrap_err().to_string();
        assert!(error.contains(advice) && !error.contains("nearest"), "{error}");
    }
}

#[test]
fn a_recommenders_automatic_defaults_are_described_as_auto() {
    let default = |key: &str| setting(key).default_description(str::to_owned);
    assert!(default("model.factors").starts_with("als auto, explicit als 64, bpr auto"));
    assert_eq!([default("model.alpha"), default("model.l2")], ["auto", "auto"]);
}

#[test]
fn flags_override_the_file() {
    // An empty value, as in `seed=`, resets the setting to its default.
    let flags = ["model.eta=0.5", "data.target=007", "data.drop=a b,[kg]", "eval.metrics=[mae,rmse]", "seed="];
    let config = load_with_flags("seed = 4\nmodel.learning_rate = 0.2", &flags).unwrap();
    assert_eq!((config.model.learning_rate, config.seed), (0.5, Config::default().seed));
    assert_eq!(config.data.target.as_deref(), Some("007"));
    assert_eq!(config.data.drop, ["a b", "[kg]"]);
    assert_eq!(config.eval.metrics, [Metric::Mae, Metric::Rmse]);
    assert!(load_with_flags("split.valid = 0.1", &["data.valid=v.csv"]).is_ok());
    assert!(load_with_flags("data.valid = 'v.csv'", &["split.valid=0.1"]).is_err());
    assert!(load_with_flags("", &["model.eta=1", "model.learning_rate=1"]).is_err());
}

#[test]
fn setting_only_max_leaves_removes_the_depth_limit() {
    // A `max_depth` of 0 means no limit.
    assert_eq!(config_from_text("model.num_leaves = 31").model.max_depth, 0);
    assert_eq!(load_with_flags("model.max_depth = 5", &["model.max_leaves=31"]).unwrap().model.max_depth, 5);
    assert_eq!(load_with_flags("model.max_leaves = 31", &["model.max_leaves="]).unwrap(), Config::default());

    let mut form_config = Config::default();
    setting("model.max_leaves").set_text(&mut form_config, "31").unwrap();
    assert_eq!(form_config.model.max_depth, 0);
    setting("model.max_leaves").set_text(&mut form_config, "").unwrap();
    assert_eq!(form_config, Config::default());
}

#[test]
fn paths_are_relative_to_the_config_file_and_survive_saving_elsewhere() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    fs::create_dir(root.join("configs")).unwrap();
    // A file whose name starts with `demo:` must not be mistaken for a built-in dataset such as `demo:flights`.
    fs::write(root.join("configs/a.toml"), "[data]\npath = '../demo:x.csv'\nvalid = '~/v.csv'").unwrap();
    let config = Config::load(&root.join("configs/a.toml")).unwrap();
    assert_eq!(config.data.path, root.join("demo:x.csv"));
    let home = dirs::home_dir().unwrap();
    assert_eq!(config.data.valid, Some(home.canonicalize().unwrap_or(home).join("v.csv")));
    for relative_path in ["b.toml", "configs/b.toml"] {
        config.save(&root.join(relative_path)).unwrap();
        assert_eq!(Config::load(&root.join(relative_path)).unwrap(), config);
    }
    assert!(fs::read_to_string(root.join("b.toml")).unwrap().contains("path = \"./demo:x.csv\""));

    let folder_config = Config { data: DataConfig { path: root.join("configs"), ..config.data }, ..config };
    folder_config.save(&root.join("configs/inside.toml")).unwrap();
    assert_eq!(Config::load(&root.join("configs/inside.toml")).unwrap(), folder_config);

    config_from_text("data.path = 'demo:flights'").save(&root.join("c.toml")).unwrap();
    assert_eq!(Config::load(&root.join("c.toml")).unwrap().data.path, Path::new("demo:flights"));
}

#[test]
fn a_saved_config_spells_out_every_default_that_applies_and_no_other() {
    for config in Config::defaults_of_every_model() {
        let saved = config.to_toml();
        let document: toml_edit::DocumentMut = saved.parse().unwrap();
        for setting in SETTINGS.iter().filter(|setting| setting.field.get(&config).is_some()) {
            let section = document.get(setting.section()).unwrap_or(document.as_item());
            assert_eq!(
                section.get(setting.name()).is_some(),
                setting.why_ignored(&config).is_none(),
                "{}",
                setting.key
            );
        }
        assert!(saved.starts_with("format = 2\n"));
        assert_eq!(config_from_text(saved), config);
    }
}

#[test]
fn the_columns_decide_the_model_kind_and_the_kind_decides_the_defaults() {
    let model = |file_text: &str, flags: &[&str]| load_with_flags(file_text, flags).unwrap().model;
    let [trees, als, bpr] =
        [ModelKind::Trees, ModelKind::Als, ModelKind::Bpr].map(|kind| Config::defaults(kind, Feedback::Implicit).model);
    let explicit_als = Config::defaults(ModelKind::Als, Feedback::Explicit).model;
    assert_eq!(model("data.target = 'y'", &[]), trees);
    assert_eq!(model("", &["data.user=u", "data.item=i"]), als);
    assert_eq!(model("data.user = 'u'", &["model.feedback=explicit"]), explicit_als);
    assert_eq!(model("model.kind = 'als'\nmodel.alpha = 3", &["model.alpha=", "model.kind=BPR"]), bpr);
    assert_eq!(model("data.target = 'y'\nmodel.rounds = 3", &["model.rounds=", "data.target=", "data.user=u"]), als);

    let config =
        config_from_text("[model]\niterations = 500\nregularization = 1\nkind = 'bpr'\n[eval]\nmetrics = ['NDCG @ 5']");
    assert_eq!(config.model, ModelConfig { rounds: 500, l2: Some(1.0), ..bpr });
    assert_eq!(config.eval.metrics, [Metric::Ranking(RankingMeasure::Ndcg, 5)]);
}

#[test]
fn changing_the_model_kind_keeps_explicit_settings_and_updates_defaults() {
    let mut form_config = config_from_text("split.method = 'stratified'\neval.metrics = 'auc'");
    setting("model.rounds").set_text(&mut form_config, "7").unwrap();
    setting("model.kind").set_text(&mut form_config, "bpr").unwrap();
    assert_eq!(form_config, config_from_text("model.kind = 'bpr'\nmodel.rounds = 7"));
    assert_eq!(setting("split.method").choices(&form_config), ["auto", "random", "latest", "time", "none"]);
    setting("model.rounds").set_text(&mut form_config, "").unwrap();
    assert_eq!(form_config, Config::defaults(ModelKind::Bpr, Feedback::Implicit));
}

#[test]
fn no_name_belongs_to_two_settings() {
    let mut seen = HashSet::new();
    for setting in SETTINGS {
        for name in setting.name_and_aliases() {
            assert!(seen.insert((setting.section(), name)), "{name}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn every_accepted_value_round_trips_through_text_and_toml(
        // Integers, fractions, sizes, text with TOML's special characters, and any short string.
        text in r#"[0-9]{1,12}|0\.[0-9]{1,18}|[0-9]{1,3} ?[kMG]i?B|"?[a-c1 ,#=\[\]'\\é\x1b]{0,8}"?|(?s).{0,6}"#
    ) {
        let defaults = Vec::from_iter(Config::defaults_of_every_model());
        let first_config_using = |setting: &Setting| defaults.iter().find(|config| setting.applies(config)).unwrap();
        for (setting, initial_config) in SETTINGS.iter().map(|setting| (setting, first_config_using(setting))) {
            let mut config = initial_config.clone();
            if setting.set_text(&mut config, &text).is_err() {
                prop_assert_eq!(&config, initial_config);
                continue;
            }
            let mut reparsed = initial_config.clone();
            setting.set_text(&mut reparsed, &setting.value_text(&config)).unwrap();
            // Setting any key of `[split]`, even to its default, turns automatic folds off.
            if setting.section() == "split" && setting.key != "split.folds" {
                reparsed.auto_settings.set_automatic("split.folds", config.auto_settings.contains("split.folds"));
            }
            prop_assert_eq!(&reparsed, &config);
            config.resolve_paths(Path::new("/nowhere"));
            if setting.why_ignored(&config).is_none() {
                prop_assert_eq!(config_from_text(config.to_toml()), config);
            }
        }
    }
}

#[test]
fn a_list_of_gpus_may_be_in_any_order_but_has_no_duplicates() {
    let normalise = |text: &str| text.parse::<DeviceChoice>().ok().map(|device| device.to_string());
    assert_eq!(normalise("cuda:3, cuda:0,63").as_deref(), Some("cuda:0,3,63"));
    assert_eq!(normalise("GPU:ALL").as_deref(), Some("cuda:all"));
    assert_eq!(["cuda:0,0", "cuda:0,64", "cuda:0,", "cpu:0,1"].map(normalise), [const { None }; 4]);
}

#[test]
fn every_field_of_a_section_has_an_entry_in_the_settings_table() {
    const INTERNAL_FIELDS: [&str; 3] = ["data.read_settings", "data.file_sampling", "tune.max_rows_for_folds"];
    let Config { data, split, model, features, eval, memory, sweep, tune, .. } = Config::default();
    let sections: [(&str, &dyn std::fmt::Debug); 8] = [
        ("data", &data),
        ("split", &split),
        ("model", &model),
        ("features", &features),
        ("eval", &eval),
        ("memory", &memory),
        ("sweep", &sweep),
        ("tune", &tune),
    ];
    let mut keys_without_entry = Vec::new();
    for (section_name, section) in sections {
        // The pretty `Debug` format puts each of a struct's own fields on a line, indented by exactly four spaces.
        let text = format!("{section:#?}");
        let fields = text.lines().filter_map(|line| line.strip_prefix("    ")?.split_once(':'));
        let keys = fields.filter(|(name, _)| !name.starts_with(' ')).map(|(name, _)| format!("{section_name}.{name}"));
        keys_without_entry.extend(keys.filter(|key| SETTINGS.iter().all(|setting| setting.key != key)));
    }
    assert_eq!(keys_without_entry, INTERNAL_FIELDS);
}
