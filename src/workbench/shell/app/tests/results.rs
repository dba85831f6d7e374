//! Tests looking up users and items on the Results screen.

use super::*;

fn asked(query: LookupQuery) -> [Effect; 1] {
    [Effect::LookUp("0008".to_owned(), query)]
}

fn user(state: &State) -> &str {
    let Some(LookupSubject::User { id, .. }) = state.lookups.subject() else { panic!("{:?}", state.lookups) };
    id
}

#[test]
fn results_open_once_the_run_has_a_model_and_trees_look_nobody_up() {
    let mut state = with_runs(vec![factorizing("0008"), finished("0009")]);
    assert_eq!(press(&mut state, "5u/n"), []);
    assert_eq!(update(&mut state, Event::RunUpdated(factorized("0008"), Vec::new())), asked(LookupQuery::InitialUser));
    assert_eq!(
        press(&mut state, "4k5u/n"),
        [
            Effect::List,
            Effect::Explain("0009".to_owned(), crate::workbench::screens::results::analysis::AnalysisRequest::Model)
        ]
    );
    assert_eq!(press(&mut state, "3\n"), asked(LookupQuery::InitialUser));
}

#[test]
fn enter_steps_from_either_list_to_an_item_and_escape_retraces_the_steps() {
    assert_eq!(press(&mut browsing("j"), "\n"), asked(LookupQuery::Item("A3".to_owned())));
    assert_eq!(press(&mut browsing("jhj"), "\n"), asked(LookupQuery::Item("A1".to_owned())));
    assert_eq!(browsing("j\nj\n").lookups.pages.len(), 3);
    let state = browsing("j\nj\n\x1b\x1b\x1b");
    assert_eq!((user(&state), state.lookups.current().unwrap().id.as_str()), ("17", "A3"));
}

#[test]
fn steps_between_users_go_round_and_add_up() {
    assert_eq!([user(&browsing("n")), user(&browsing("p")), user(&browsing("u 18 \n"))], ["18", "19", "18"]);
    assert_eq!(press(&mut browsing(""), "nn"), [1, 2].map(|user| asked(LookupQuery::UserAt(user))).concat());
}

#[test]
fn only_the_newest_question_about_this_run_is_answered() {
    let mut state = browsing("");
    let mut questions = press(&mut state, "/mu");
    questions.reverse();
    update(
        &mut state,
        Event::LookupAnswered("0007".to_owned(), LookupQuery::Matches("mu".to_owned()), Err(Error::other("no"))),
    );
    answer_all(&mut state, questions);
    assert_eq!(
        (state.lookups.subject(), state.lookups.pages.len()),
        (Some(&LookupSubject::Matches("mu".to_owned())), 2)
    );
    // Enter must not open a match that was found before the last letter was typed.
    assert_eq!(press(&mut state, "g\n")[1..], asked(LookupQuery::Item("mug".to_owned())));
}

#[test]
fn a_search_that_is_cancelled_or_fails_leaves_the_page_as_it_was() {
    assert_eq!(user(&browsing("n/mu\x1b")), "18");
    let mut state = browsing("");
    press(&mut state, "n");
    update(&mut state, Event::LookupAnswered("0008".to_owned(), LookupQuery::UserAt(1), Err(Error::other("damaged"))));
    assert!(state.lookups.failure.is_some());
    press(&mut state, "\x1b");
    assert_eq!((user(&state), state.lookups.failure.is_none()), ("17", true));
}

#[test]
fn escape_leaves_results_for_where_the_run_is_and_each_kind_has_its_own_keys() {
    let mut state = with_runs(vec![finished("0001")]);
    let mut after = |keys| (press(&mut state, keys), state.pane().focus).1;
    assert_eq!(
        ["5", "\x1b", "\n\n", "\x1b"].map(&mut after),
        [Focus::TreeAnalysis, Focus::Runs, Focus::TreeAnalysis, Focus::Live]
    );
    assert_eq!(browsing("").pane().focus, Focus::Results);
}
