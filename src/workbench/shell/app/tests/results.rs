//! Tests looking up users and items on the Results screen. The fixture's model has users 17 to 19 and items A0 to A5.
//!
//! In the key sequences, `3`, `4` and `5` open Live, Runs and Results. `u` asks for a user's id, `/` searches the
//! items, and `n` and `p` go to the next and previous user. `j` and `k` move down and up, and `h` focuses the user's
//! history. `\n` is Enter and `\x1b` is Esc. Each lookup opens a page on top of `lookups.pages`, and Esc goes back one.

use super::*;

fn lookup_effect(query: LookupQuery) -> [Effect; 1] {
    [Effect::LookUp("0008".to_owned(), query)]
}

fn shown_user_id(state: &State) -> &str {
    let Some(LookupSubject::User { id, .. }) = state.lookups.subject() else { panic!("{:?}", state.lookups) };
    id
}

#[test]
fn lookups_need_a_recommender_with_a_model() {
    let mut state = state_with_runs(vec![running_factorization_record("0008"), finished_record("0009")]);
    // Run 0008 has no model until it finishes.
    assert_eq!(press(&mut state, "5u/n"), []);
    assert_eq!(
        update(&mut state, Event::RunUpdated(finished_factorization_record("0008"), Vec::new())),
        lookup_effect(LookupQuery::InitialUser)
    );
    // Run 0009 has trees, so Results analyses its model and looks nothing up.
    assert_eq!(
        press(&mut state, "4k5u/n"),
        [
            Effect::ListRuns,
            Effect::AnalyseModel(
                "0009".to_owned(),
                crate::workbench::screens::results::analysis::AnalysisRequest::LoadModel
            )
        ]
    );
    // Live still shows run 0008, and Enter there opens its results.
    assert_eq!(press(&mut state, "3\n"), lookup_effect(LookupQuery::InitialUser));
}

#[test]
fn enter_opens_an_item_and_escape_goes_back() {
    assert_eq!(press(&mut results_screen_after("j"), "\n"), lookup_effect(LookupQuery::Item("A3".to_owned())));
    assert_eq!(press(&mut results_screen_after("jhj"), "\n"), lookup_effect(LookupQuery::Item("A1".to_owned())));
    assert_eq!(results_screen_after("j\nj\n").lookups.pages.len(), 3);
    let state = results_screen_after("j\nj\n\x1b\x1b\x1b");
    assert_eq!((shown_user_id(&state), state.lookups.item_at_cursor().unwrap().id.as_str()), ("17", "A3"));
}

#[test]
fn next_and_previous_user_wrap_around_and_need_not_wait_for_an_answer() {
    assert_eq!(
        [
            shown_user_id(&results_screen_after("n")),
            shown_user_id(&results_screen_after("p")),
            shown_user_id(&results_screen_after("u 18 \n"))
        ],
        ["18", "19", "18"]
    );
    assert_eq!(
        press(&mut results_screen_after(""), "nn"),
        [1, 2].map(|position| lookup_effect(LookupQuery::UserAt(position))).concat()
    );
}

#[test]
fn stale_lookup_results_are_ignored() {
    let mut state = results_screen_after("");
    let mut queries = press(&mut state, "/mu");
    // Answer the queries in reverse order, after an answer for another run.
    queries.reverse();
    update(
        &mut state,
        Event::LookupAnswered("0007".to_owned(), LookupQuery::ItemSearch("mu".to_owned()), Err(Error::other("no"))),
    );
    answer_lookups(&mut state, queries);
    assert_eq!(
        (state.lookups.subject(), state.lookups.pages.len()),
        (Some(&LookupSubject::ItemSearch("mu".to_owned())), 2)
    );
    // Type one more letter, `g`. Enter must not open a match for the earlier text, so it looks up `mug` as an item id.
    assert_eq!(press(&mut state, "g\n")[1..], lookup_effect(LookupQuery::Item("mug".to_owned())));
}

#[test]
fn a_search_that_is_cancelled_or_fails_leaves_the_page_as_it_was() {
    assert_eq!(shown_user_id(&results_screen_after("n/mu\x1b")), "18");
    let mut state = results_screen_after("");
    press(&mut state, "n");
    update(&mut state, Event::LookupAnswered("0008".to_owned(), LookupQuery::UserAt(1), Err(Error::other("damaged"))));
    assert!(state.lookups.failure.is_some());
    press(&mut state, "\x1b");
    assert_eq!((shown_user_id(&state), state.lookups.failure.is_none()), ("17", true));
}

#[test]
fn escape_leaves_results_and_keys_depend_on_model_kind() {
    let mut state = state_with_runs(vec![finished_record("0001")]);
    let mut focus_after = |keys| {
        press(&mut state, keys);
        state.pane().focus
    };
    // Esc returns to the screen that Results was opened from. In Runs, Enter opens Live, where Enter opens Results.
    assert_eq!(
        ["5", "\x1b", "\n\n", "\x1b"].map(&mut focus_after),
        [Focus::TreeAnalysis, Focus::Runs, Focus::TreeAnalysis, Focus::Live]
    );
    assert_eq!(results_screen_after("").pane().focus, Focus::Results);
}
