//! Tests that each key has one meaning, that the command palette finds actions, and that unavailable keys say why.
//!
//! In the key sequences, a digit opens that tab, `:` opens the palette, and `\n` is Enter. `g` and `G` go to the first
//! and the last row.

use std::collections::BTreeMap;

use crossterm::event::KeyCode;

use super::{error_notice, state_with_table};
use crate::config::ModelKind;
use crate::runs::Record;
use crate::workbench::screens::Tab;
use crate::workbench::shell::app::fixtures::{
    apply_events, finished_factorization_record, initial_state, open_table_events, press, runs_screen_after,
    state_with_runs,
};
use crate::workbench::shell::app::keys::{Binding, Scope};
use crate::workbench::shell::app::palette::MOVEMENT_KEYS;
use crate::workbench::shell::app::{Dialog, Effect, Event, update};

/// Every binding that applies on a pane, and not only in a dialog or a text field.
fn pane_bindings() -> impl Iterator<Item = &'static Binding> {
    let state = initial_state();
    // These include the keys that every screen has, which `of_tab` leaves out.
    let initial_bindings = Vec::from_iter(Binding::for_focus(state.tab, state.focus()));
    Tab::ALL.iter().flat_map(|&tab| Binding::of_tab(tab)).chain(initial_bindings).filter(|binding| {
        match binding.scope {
            Scope::Only(focuses) => focuses.iter().any(|focus| focus.is_pane()),
            Scope::AnyList | Scope::AnyPane => true,
        }
    })
}

#[test]
fn a_key_means_the_same_on_every_screen() {
    let mut meanings = BTreeMap::new();
    for binding in pane_bindings() {
        for code in binding.key_codes() {
            let KeyCode::Char(character) = code else { continue };
            if MOVEMENT_KEYS.contains(character) {
                let arrows = [KeyCode::Left, KeyCode::Right, KeyCode::Up, KeyCode::Down];
                assert!(
                    character == ' ' || binding.key_codes().any(|code| arrows.contains(&code)),
                    "{character} must move"
                );
                continue;
            }
            // A key's meaning is the first word of its action's name.
            let meaning = binding.action_name.split(' ').next().unwrap();
            assert!(!meaning.is_empty(), "a binding of {character} has no label");
            assert_eq!(*meanings.entry(character).or_insert(meaning), meaning, "{character} has two meanings");
        }
    }
    assert_eq!(meanings[&'t'], "train");
}

#[test]
fn every_key_acts_or_says_why_it_cannot() {
    for tab in 1..=Tab::ALL.len() {
        for character in ('!'..='~').filter(|character| !MOVEMENT_KEYS.contains(*character)) {
            let mut state = initial_state();
            press(&mut state, &tab.to_string());
            if !Binding::available(&state).flat_map(Binding::key_codes).any(|code| code == KeyCode::Char(character)) {
                press(&mut state, &character.to_string());
                assert!(error_notice(&state).starts_with(character), "{tab} {character}");
            }
        }
    }
    // On the Runs screen, `s` (stop) finds no active run, and `t` (train) belongs to other screens.
    assert!(error_notice(&runs_screen_after("Gs")).contains("Nothing here is training"));
    assert!(error_notice(&runs_screen_after("t")).contains("Data, Setup"));
}

#[test]
fn the_palette_finds_an_action_by_name_on_any_screen() {
    assert_eq!(press(&mut runs_screen_after("G"), ":refit\n"), [Effect::Refit("0001".into())]);
    // From the GPU screen (`6`), part of a name in any case finds "replay".
    assert_eq!(press(&mut runs_screen_after("G6"), ":REPL\n"), [Effect::Replay("0001".into())]);

    let mut state = runs_screen_after("G:evaluate\nnew.csv\n");
    assert_eq!((state.tab, state.tree_analysis.evaluation_query.file.take()), (Tab::Results, Some("new.csv".into())));

    let mut state = initial_state();
    press(&mut state, ":refit\n");
    assert!(state.tab == Tab::Data && error_notice(&state).contains("needs a run"));
}

#[test]
fn pressing_a_role_key_twice_restores_the_config() {
    // These keys toggle the roles item, user, target (Space) and dropped.
    for keys in ["ii", "uu", "  ", "dd"] {
        let mut state = initial_state();
        apply_events(&mut state, open_table_events("a,item_id,word,y\n1,2,x,3\n4,5,z,6\n"));
        press(&mut state, " g");
        let before = state.setup.config.clone();
        press(&mut state, keys);
        assert_eq!(state.setup.config, before, "{keys:?}");
    }
}

#[test]
fn sort_menu_shows_the_current_order() {
    let state = runs_screen_after("O");
    let Some(Dialog::Menu(menu)) = &state.dialog else { panic!("{:?}", state.dialog) };
    let ticked = menu.matching_choices().into_iter().find(|choice| choice.is_ticked).unwrap();
    assert!(ticked.detail.starts_with(state.runs.order.description()), "{}", ticked.detail);
}

#[test]
fn a_model_without_rounds_cannot_be_trained_further() {
    let mut state =
        state_with_runs(vec![Record { kind: ModelKind::Neighbors, ..finished_factorization_record("0001") }]);
    // `R` resumes a run.
    press(&mut state, "R");
    assert!(state.dialog.is_none() && error_notice(&state).contains("more rounds"));
}

#[test]
fn target_means_are_requested_once_per_column() {
    let mut state = state_with_table();
    // Make `y` the target. Its mean is then shown, grouped by the column under the cursor.
    press(&mut state, " ");
    let mut target_means_request_after = |key: char| {
        let effects = update(&mut state, Event::Key(KeyCode::Char(key).into()));
        effects.into_iter().find_map(|effect| match effect {
            Effect::ReadTargetMeans(fields) => Some(fields.map(|field| field.name).join(" by ")),
            _ => None,
        })
    };
    // The second `g` stays on `a`, and `G` goes to the target itself.
    assert_eq!(
        [target_means_request_after('g'), target_means_request_after('g'), target_means_request_after('G')],
        [Some("y by a".to_owned()), None, None]
    );
}

#[test]
fn the_cursor_starts_on_the_likeliest_target() {
    for (header, target_column) in
        [("hotel,is_canceled,adr", 1), ("rooms,SalePrice,area", 1), ("x,z,row_id", 1), ("x,z,w", 2), ("y,price,w", 0)]
    {
        let mut state = initial_state();
        apply_events(&mut state, open_table_events(&format!("{header}\n1,2,3\n4,5,6\n")));
        assert_eq!(state.table.column_cursor, target_column, "{header}");
    }
}
