//! The Results screen, which shows a model's scores. For boosted trees it adds analyses such as feature importance. For
//! a recommender it adds the recommendations for a user, or the neighbours of an item.

pub mod analysis;
mod keys;
pub mod lookups;
mod update;
mod view;

use super::{Focus, Pane, Screen, TextField, runs};
use crate::workbench::shell::app::State;

pub static SCREEN: Screen = Screen {
    name: "Results",
    keys: &[analysis::keys::KEYS, keys::KEYS, runs::keys::KEYS, runs::keys::SECONDARY_KEYS],
    pane: |state| if state.tree_analysis.has_open_run() { &TREE_ANALYSIS_PANE } else { &LOOKUPS_PANE },
    text_field: |state| state.lookups.search_input.is_some().then_some(&SEARCH_FIELD),
    // The row under the Runs screen's cursor may be a hyperparameter sweep, whose best trial is then shown.
    current_run: |state| state.runs.representative_run(state.runs.current_row()?),
    curve_plot: None,
};

static TREE_ANALYSIS_PANE: Pane = Pane {
    focus: Focus::TreeAnalysis,
    help: "Trees are evaluated on a sample of the validation rows. A feature's gain is how far its splits cut the loss; \
           shuffled is the score lost when its values are shuffled; SHAP is what it adds to one row's margin. \
           Partial dependence is the mean prediction with the feature set to one value in every row. A segment's \
           bias is its mean prediction minus its mean target. Lift is a band's mean target over that of all the rows. \
           A column has drifted if its values differ from training's by more than chance.",
    load: State::load_results,
    cursor: |state| Some(state.tree_analysis.cursor_and_length()),
    can_move_cursor: |state| state.tree_analysis.list_len() > 1,
    draw: |buffer, area, state, _, drawn_layout| view::draw(buffer, area, state, &mut drawn_layout.click_zones),
};

/// The pane for a recommender. It is also shown when the run has no model.
static LOOKUPS_PANE: Pane = Pane {
    focus: Focus::Results,
    help: "The model of the run that was last shown in Live or picked in Runs. A user's history is what the \
           final model was trained on. Their held-out items are shown with the model that was scored on them.",
    load: State::load_results,
    cursor: |state| state.lookups.cursor_and_length(),
    can_move_cursor: keys::is_cursor_on_item,
    draw: |buffer, area, state, _, drawn_layout| view::draw(buffer, area, state, &mut drawn_layout.click_zones),
};

static SEARCH_FIELD: TextField = TextField { focus: Focus::LookupSearch, edit: State::edit_lookup_search };
