//! Property tests of every screen with random keys, clicks, events and sizes.
//!
//! Each generator makes all its choices from one integer, `random`, by taking remainders. The divisors are arbitrary.

use crossterm::event::{KeyCode, KeyEvent};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::support::text::is_unprintable;
use crate::support::warning::{Warning, WarningKind};
use crate::workbench::screens::results::lookups::LookupQuery;
use crate::workbench::shell::app::keys::Binding;
use crate::workbench::shell::app::{OpenedPath, TableEvent};

fn arbitrary_key(random: usize) -> Event {
    use KeyCode::{BackTab, Backspace, Delete, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up};
    let special_keys =
        [Enter, Enter, Enter, Esc, Tab, BackTab, Backspace, Delete, Up, Down, Left, Right, Home, End, PageUp, PageDown];
    let keys: Vec<_> = (' '..='~').chain("価\u{301}".chars()).map(KeyCode::Char).chain(special_keys).collect();
    let modifiers = if random.is_multiple_of(29) { KeyModifiers::CONTROL } else { KeyModifiers::NONE };
    Event::Key(KeyEvent::new(keys[random % keys.len()], modifiers))
}

/// A key that is bound in the current state. Such keys reach far more states than arbitrary keys do. Global keys, such
/// as those that switch tabs, are usually left out, so that the test stays on one screen for a while.
fn available_key(state: &State, random: usize) -> Event {
    let bindings = Binding::available(state).filter(|binding| !binding.is_global() || random.is_multiple_of(5));
    let keys: Vec<_> = bindings.flat_map(Binding::key_codes).collect();
    Event::Key(keys.get(random % keys.len().max(1)).copied().unwrap_or(KeyCode::Tab).into())
}

fn arbitrary_mouse_event(random: usize, area: Rect) -> MouseEvent {
    use MouseEventKind::{Down, Drag, ScrollDown, ScrollLeft, ScrollUp};
    let kinds =
        [Down(MouseButton::Left), Down(MouseButton::Left), Drag(MouseButton::Left), ScrollUp, ScrollDown, ScrollLeft];
    mouse_event(
        kinds[random % kinds.len()],
        (random / 7) as u16 % (area.width + 1),
        (random / 11) as u16 % (area.height + 1),
    )
}

fn arbitrary_events(random: usize) -> Vec<Event> {
    // A wide character, an escape sequence, a right-to-left override and a line break.
    let awkward_text = "価\x1b[31m\u{202e}\n".repeat(random % 40);
    let with_awkward_name = |record| Record {
        name: awkward_text.clone(),
        warnings: vec![Warning::new(WarningKind::Unknown, awkward_text.clone()); random % 5],
        ..record
    };
    match random % 22 {
        0 => open_table_events(AWKWARD_CSV),
        1 => vec![Event::Table(TableEvent::Failed(Error::input(awkward_text)))],
        2 => vec![Event::PathOpened(OpenedPath::Config(awkward_text.into(), Box::default()))],
        3 => vec![Event::RunLaunched(Ok(with_awkward_name(running_record("0007"))))],
        4 => vec![Event::RunUpdated(with_awkward_name(running_record("0007")), journal(1..=random as u32 % 150))],
        5 => vec![Event::RunUpdated(with_awkward_name(finished_record("0007")), Vec::new())],
        6 => vec![Event::RunUpdated(Record { max_rounds: 0, ..failed_record("0007") }, Vec::new())],
        7 => machine_sample_events(random as f64, random as u32 % 9).into(),
        8 => vec![Event::Paste(awkward_text)],
        9 => vec![Event::Failed(Error::other(awkward_text))],
        10 => vec![Event::RunsRemoved(vec!["0007".to_owned()])],
        11 => vec![no_driver_event()],
        12 => vec![listing_event()],
        13 => open_table_events(INTERACTIONS_CSV),
        14 => vec![
            Event::RunLaunched(Ok(running_factorization_record("0008"))),
            Event::RunUpdated(running_factorization_record("0008"), factorization_journal()),
        ],
        15 => vec![Event::RunUpdated(with_awkward_name(finished_factorization_record("0008")), Vec::new())],
        16 => vec![Event::LookupAnswered("0008".to_owned(), LookupQuery::InitialUser, Err(Error::other(awkward_text)))],
        17 => {
            let mut listing = listing_with_sweep();
            listing.runs = listing.runs.into_iter().skip(random % 9).map(with_awkward_name).collect();
            listing.runs.iter_mut().for_each(|run| {
                run.swept_values.values_mut().take(1).for_each(|value| *value = awkward_text.clone().into())
            });
            vec![Event::RunsListed(listing)]
        }
        18 => {
            vec![
                Event::ComparedRunUpdated(with_awkward_name(finished_record("0001")), journal(301..=310)),
                Event::RunsRemoved(vec!["s001".to_owned()]),
            ]
        }
        19 => vec![Event::SweepLaunched(Ok(listing_with_sweep().sweeps.remove(0)))],
        20 => vec![Event::Table(TableEvent::ExpressionEvaluated(String::new(), Err(Error::input(awkward_text))))],
        _ => vec![open_folder_event()],
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 36, rng_seed: RngSeed::Fixed(2), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default()
    })]

    #[test]
    fn random_input_never_panics_or_draws_control_bytes(
        initial_screen in 0..6,
        // Each step is a kind of input, a random integer, and the terminal's width and height. The width and the height
        // each come from a wide range, or from a narrow one that starts at the smallest size that can be drawn.
        steps in prop::collection::vec((0..12, 0..10_000_usize, prop_oneof![0..170_u16, 60..74_u16], prop_oneof![0..50_u16, 14..22_u16]), 100),
    ) {
        let mut state = match initial_screen {
            0 => state_after(state_on_live_tab(), open_table_events(AWKWARD_CSV), ""),
            // Cases 13 and 14 of `arbitrary_events` open an interaction log and start a factorization.
            1 => state_after(initial_state(), [13, 14].into_iter().flat_map(arbitrary_events), "3"),
            2 => runs_screen_after("jj\n"),
            3 => comparison_state(),
            4 => state_on_live_tab(),
            _ => results_screen_after(""),
        };
        let (mut buffer, mut layout) = (Buffer::default(), crate::workbench::shell::ui::DrawnLayout::default());
        for (input_kind, random, width, height) in steps {
            // Of the twelve kinds, one sends events, two any key, two the mouse, and seven a key that is bound.
            let events = match input_kind {
                0 => arbitrary_events(random),
                1 | 2 => vec![arbitrary_key(random)],
                3 | 4 => layout.click_zones.click_for(arbitrary_mouse_event(random, buffer.area)).map(Event::Click).into_iter().collect(),
                _ => vec![available_key(&state, random)],
            };
            let effects = apply_events(&mut state, events);
            // Leave some lookups unanswered, as if they were still running.
            answer_lookups(&mut state, if random % 7 == 0 { Vec::new() } else { effects });
            buffer = Buffer::empty(Rect::new(0, 0, width, height));
            layout = crate::workbench::shell::ui::draw(&mut buffer, &state, state.display_options);
            // A replacement character from `display_options::apply` would mean that a panel did not clean its text.
            let is_unclean = |character| is_unprintable(character) || character == '\u{fffd}';
            prop_assert!(!buffer.content.iter().any(|cell| cell.symbol().contains(is_unclean)), "{buffer:?}");
        }
    }
}
