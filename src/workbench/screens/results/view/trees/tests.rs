//! Tests the Results views for each task, with a model that is trained and evaluated in the test.
//!
//! In the key sequences, `5` opens Results, `l` and `h` go to the next and the previous view, and `j` moves down. `\n`
//! is Enter and `\x08` is Backspace. The views start with Scores, Features and the analysis of errors (called
//! Threshold for a binary model), and end with Trees. Moving past either end wraps around.

use std::sync::Arc;

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::config::{ConfigDraft, DeviceChoice};
use crate::data;
use crate::engine::backend::Session;
use crate::engine::metrics;
use crate::engine::progress::SilentObserver;
use crate::engine::trees::Model;
use crate::engine::trees::explain::{ModelAnalysis, ThresholdGoal, importance_by_gain};
use crate::support::error::{Error, Result};
use crate::support::random::mix;
use crate::support::text::is_unprintable;
use crate::workbench::screens::results::analysis::{AnalysisRequest, AnalysisResult, SampleAnalysis};
use crate::workbench::shell::app::fixtures::{apply_events, finished_record, press, state_with_runs};
use crate::workbench::shell::app::{Effect, Event, State, update};

/// The settings for each task. `y` is the numeric target, and `high` and `grade` are classes that are derived from it.
const REGRESSION: &[&str] = &["data.target=y", "data.drop=high,grade,query"];
const BINARY: &[&str] = &["data.target=high", "data.drop=y,grade,query"];
const MULTICLASS: &[&str] = &["data.target=grade", "data.drop=y,high,query", "model.objective=softmax"];
const RANKING: &[&str] = &["data.target=grade", "data.drop=y,high", "model.objective=lambdarank", "data.query=query"];

/// The Results tab, with stand-ins for its background jobs.
struct ResultsTabHarness {
    state: State,
    model: Arc<Model>,
    /// The model with the sample of rows that it is analysed on. A test sets this to an error to simulate a missing
    /// data file.
    model_analysis: Result<ModelAnalysis>,
}

impl ResultsTabHarness {
    fn new(settings: &[&str]) -> Self {
        // The text has wide characters and control bytes, which the screen must draw safely.
        let csv_line = |row: u64| {
            let (x, region) = (row * 37 % 101, row % 3);
            let noise = mix(row) % 41;
            let y = x + 30 * region + noise;
            let (region, high) = (["東京都", "a\x1b[2J", ""][region as usize], if y > 120 { "ye\x07s" } else { "no" });
            format!("{x},{region},{y},{high},{},{}\n", y / 15, row / 10)
        };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("table.csv");
        std::fs::write(&path, "x,場所,y,high,grade,query\n".to_owned() + &(0..400).map(csv_line).collect::<String>())
            .unwrap();
        let mut draft = ConfigDraft::from_source(&path).unwrap();
        settings
            .iter()
            .chain(&["model.rounds=6", "model.learning_rate=0.5"])
            .for_each(|setting| draft.set(setting).unwrap());
        let config = draft.finish().unwrap();
        let dataset = data::load(&config, &mut |_| Ok(())).unwrap().dataset;
        let session = Session::open(DeviceChoice::Cpu).unwrap();
        let binned = session.bin(&dataset, &config.tree_params(), &mut SilentObserver).unwrap();
        let (model, ..) =
            session.boost(&binned, &dataset, &config.tree_params(), Default::default(), &mut SilentObserver).unwrap();
        let model = Arc::new(model);
        let metric = metrics::resolve_for_training(&[], model.target().objective).unwrap()[0];
        let model_analysis = ModelAnalysis::new(model.clone(), &dataset, metric, &mut |_| Ok(()));
        let mut harness = Self { state: state_with_runs(vec![finished_record("0001")]), model, model_analysis };
        harness.press("5");
        harness
    }

    /// The answers that the background job would give to this request.
    fn results_for(&self, effect: &Effect) -> Vec<Result<AnalysisResult>> {
        match (effect, &self.model_analysis) {
            (Effect::AnalyseModel(_, AnalysisRequest::LoadModel), _) => {
                vec![Ok(AnalysisResult::Model(self.model.clone(), importance_by_gain(&self.model)))]
            }
            (Effect::AnalyseModel(..), Err(error)) => vec![Err(error.clone())],
            (Effect::AnalyseModel(_, AnalysisRequest::FeatureEffects(output)), Ok(model_analysis)) => {
                vec![Ok(AnalysisResult::FeatureEffects(model_analysis.effects(*output)))]
            }
            (Effect::AnalyseModel(_, AnalysisRequest::AnalyseRowSample), Ok(model_analysis)) => {
                let sample_analysis = SampleAnalysis {
                    sample_summary: model_analysis.sample_summary(),
                    warnings: Vec::new(),
                    diagnostics: model_analysis.diagnostics(),
                };
                vec![
                    Ok(AnalysisResult::SampleAnalysis(sample_analysis.into())),
                    model_analysis.permutation_importance(&mut |_| Ok(())).map(AnalysisResult::PermutationImportance),
                ]
            }
            (Effect::AnalyseModel(_, AnalysisRequest::PartialDependence(query)), Ok(model_analysis)) => {
                vec![Ok(AnalysisResult::PartialDependence(
                    *query,
                    model_analysis.partial_dependence(query.input_index, query.output_index),
                ))]
            }
            (Effect::SetThreshold(_, threshold), _) => vec![Ok(AnalysisResult::ThresholdSaved(*threshold))],
            _ => Vec::new(),
        }
    }

    /// Presses keys, answering each key's requests before the next. Returns all the requests.
    fn press(&mut self, keys: &str) -> Vec<Effect> {
        let mut requests = Vec::new();
        for key in keys.chars() {
            let mut pending_effects = press(&mut self.state, &key.to_string());
            while let Some(effect) = pending_effects.pop() {
                let events = self
                    .results_for(&effect)
                    .into_iter()
                    .map(|result| Event::AnalysisAnswered("0001".to_owned(), result));
                pending_effects.extend(apply_events(&mut self.state, events));
                requests.push(effect);
            }
        }
        requests
    }

    fn screen(&self, width: u16, height: u16) -> String {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        crate::workbench::shell::ui::draw(&mut buffer, &self.state, self.state.display_options);
        buffer.content.iter().map(|cell| cell.symbol()).collect()
    }

    #[track_caller]
    fn assert_shows(&self, text: &str) {
        let screen = self.screen(80, 24);
        assert!(screen.contains(text), "no {text:?} in {screen}");
    }
}

#[test]
fn the_data_is_read_once_and_only_for_a_view_that_needs_it() {
    let mut harness = ResultsTabHarness::new(REGRESSION);
    assert_eq!(harness.press("h"), []);
    harness.assert_shows("Tree 1 of");
    let expected = [AnalysisRequest::AnalyseRowSample, AnalysisRequest::FeatureEffects(0)]
        .map(|request| Effect::AnalyseModel("0001".to_owned(), request));
    // Wrap around from Trees to Scores, and go on through Features and Residuals to Calibration.
    assert_eq!(harness.press("llll"), expected);
    let evaluation = Effect::AnalyseModel("0001".to_owned(), AnalysisRequest::Evaluation(Default::default()));
    // Go once through all the views. The only new request is for the evaluation that Segments and Lift share.
    assert_eq!(harness.press("llllllll"), [evaluation]);
    harness.assert_shows("80 validation rows");
}

#[test]
fn a_threshold_is_previewed_before_it_is_saved() {
    let mut harness = ResultsTabHarness::new(BINARY);
    // `%` opens the menu of goals for the threshold. Choose recall, and enter 7, which is out of range.
    harness.press("ll%j\n7\n");
    harness.assert_shows("give 0 to 1");
    // The prompt is still open, so this makes it 70%.
    assert_eq!(harness.press("0%\n"), []);
    harness.assert_shows("for recall of at least 70 %");
    harness.assert_shows("not saved");
    let requests = harness.press("\n");
    assert!(matches!(&requests[..], [Effect::SetThreshold(_, Some(saved_threshold))]
            if saved_threshold.goal == Some(ThresholdGoal::Recall(0.7))));
    // `j` lowers the threshold, and Esc discards that change.
    harness.press("j");
    assert!(
        harness.state.tree_analysis.shown_threshold().value
            < harness.state.tree_analysis.saved_threshold.unwrap().value
    );
    update(&mut harness.state, Event::Key(KeyCode::Esc.into()));
    harness.assert_shows("saved: predict uses it");
}

#[test]
fn a_threshold_is_chosen_by_the_costs_of_the_errors() {
    let threshold = |costs: &str| {
        let mut harness = ResultsTabHarness::new(BINARY);
        // In the menu of goals (`%`), choose costs. They are those of a false positive and of a false negative.
        harness.press(&format!("ll%jjj\n{costs}\n"));
        harness.state.tree_analysis.unsaved_threshold.unwrap().value
    };
    assert!(threshold("1,50") < threshold("50,1"));
}

#[test]
fn partial_dependence_follows_the_cursor() {
    let mut harness = ResultsTabHarness::new(REGRESSION);
    // In Features, `v` switches to partial dependence.
    harness.press("lv");
    harness.assert_shows("Partial dependence · x");
    let points = harness.state.tree_analysis.partial_dependence.response().unwrap();
    assert!(points[0].prediction < points[points.len() - 1].prediction);
    let requests_for_next_feature = harness.press("j");
    assert_eq!(requests_for_next_feature.len(), 1);
}

#[test]
fn a_tree_can_be_expanded_collapsed_and_chosen_by_number() {
    let mut harness = ResultsTabHarness::new(MULTICLASS);
    // In Trees, `n` shows the next tree, `a` expands every node, and `/` asks for a tree's number.
    harness.press("hn");
    // The second tree belongs to class 1.
    harness.assert_shows("adds to score of 1");
    harness.press("a");
    let visible_node_count =
        |harness: &ResultsTabHarness| harness.state.tree_analysis.outline.visible_nodes(&harness.model).len();
    let second_tree_nodes = &harness.model.trees_up_to_best_round()[1].0;
    assert_eq!(visible_node_count(&harness), second_tree_nodes.len());
    harness.press("/0\n");
    harness.assert_shows("Type a number from 1 to");
    // Replace the 0 with 5 and accept it. The second Enter collapses the root.
    harness.press("\x085\n\n");
    harness.assert_shows("Tree 5 of");
    assert_eq!(visible_node_count(&harness), 1);
}

#[test]
fn gains_are_shown_while_the_data_is_missing_and_enter_retries_reading_it() {
    let mut harness = ResultsTabHarness::new(REGRESSION);
    let model_analysis = std::mem::replace(&mut harness.model_analysis, Err(Error::input("table.csv does not exist")));
    harness.press("l");
    ["Importance", " %", "table.csv does not exist"].into_iter().for_each(|text| harness.assert_shows(text));
    harness.model_analysis = model_analysis;
    harness.press("\n");
    harness.assert_shows("mean SHAP of 80 rows");
}

#[test]
fn random_keys_and_screen_sizes_never_panic_or_draw_a_control_byte() {
    let keys: Vec<_> = "llljjGgkOvnpa\n\x1b".chars().collect();
    for (task_index, settings) in (0..).zip([REGRESSION, BINARY, MULTICLASS, RANKING]) {
        let mut harness = ResultsTabHarness::new(settings);
        for random_bits in (0..150).map(|step| mix(1000 * task_index + step) as usize) {
            // The random key may leave Results, so `5` opens it again.
            harness.press(&format!("{}5", keys[random_bits % keys.len()]));
            // Draw at a small size, and at a random larger one.
            let sizes = [(60, 14), (60 + (random_bits >> 8) % 110, 14 + (random_bits >> 16) % 36)];
            for screen in sizes.map(|(width, height)| harness.screen(width as u16, height as u16)) {
                assert!(!screen.contains(|character| is_unprintable(character) || character == '\u{fffd}'), "{screen}");
            }
        }
    }
}

#[test]
fn the_scores_include_the_test_set_and_cross_validation() {
    let mut record = finished_record("0001");
    record.metrics.test = serde_json::from_value(serde_json::json!({ "rmse": 16.5 })).unwrap();
    record.cross_validation =
        serde_json::from_value(serde_json::json!({ "mean": { "rmse": 15 }, "std": { "rmse": 0.25 } })).ok();
    let mut harness = ResultsTabHarness { state: state_with_runs(vec![record]), ..ResultsTabHarness::new(REGRESSION) };
    harness.press("5");
    ["valid       test", "15.750     16.500", "rmse 15.000 ± 0.25000"]
        .into_iter()
        .for_each(|text| harness.assert_shows(text));
}
