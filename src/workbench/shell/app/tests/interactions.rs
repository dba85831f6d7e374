//! Tests the column roles of an interaction log, and changing the kind of model.
//!
//! In the key sequences, `1` and `2` open the Data and Setup tabs, `\n` is Enter and `\x1b` is Esc. In Data, `g` and
//! `G` go to the first and last column, `j` and `k` move down and up, `u` makes a column the user, and `:NAME` gives it
//! the role of that name. In Setup, `/` finds a setting, Enter edits it, and `l` steps to its next choice.

use super::*;
use crate::config::ModelKind;

fn open_csv(csv: &str) -> State {
    let mut state = initial_state();
    apply_events(&mut state, open_table_events(csv));
    state
}

/// Lists the config's roles, such as `User=userId Item=movieId`. `ItemName` is the role of the items' display names.
fn roles_text(config: &Config) -> String {
    Role::assignments(config).iter().map(|(role, name)| format!("{role:?}={name}")).collect::<Vec<_>>().join(" ")
}

/// Saves and reloads the config, as happens when a run starts. Loading rejects settings that do not suit the kind of
/// model.
#[track_caller]
fn saved_and_reloaded(config: &Config) -> Config {
    let folder = tempfile::tempdir().unwrap();
    config.save(&folder.path().join("run.toml")).unwrap();
    Config::load(&folder.path().join("run.toml")).unwrap()
}

#[test]
fn roles_are_guessed_only_from_interaction_column_names() {
    for (csv, expected_roles) in [
        (INTERACTIONS_CSV, "User=CustomerID Item=StockCode Value=Quantity Time=InvoiceDate ItemName=Description"),
        ("userId,movieId,rating,timestamp\n1,2,3.5,99\n", "User=userId Item=movieId Value=rating Time=timestamp"),
        ("session_id,product,User ID,product_id\n1,a,2,3\n", "User=User ID Item=product_id"),
        ("uid,iid,rating\n1,2,good\n", "User=uid Item=iid"),
        ("user_id,item_id,label\n1,2,0\n", ""),
        ("customer_id,age,spend\n1,2,3\n", ""),
        ("u,i,volts\n1,2,3\n", ""),
    ] {
        let config = open_csv(csv).setup.config;
        assert_eq!(
            (roles_text(&config).as_str(), config.model.kind.uses_interactions()),
            (expected_roles, !expected_roles.is_empty())
        );
    }
}

#[test]
fn removed_role_is_not_guessed_again() {
    let mut state = open_csv("userId,movieId,timestamp\n1,2,99\n");
    let fields = state.table.fields().to_vec();
    state.setup.toggle_role(Role::Time, &fields[2]).unwrap();
    let mut config = saved_and_reloaded(&state.setup.config);
    crate::data::guess::fill_interaction_roles(&mut config, &fields);
    assert_eq!(roles_text(&config), "User=userId Item=movieId");
}

#[test]
fn guessed_value_column_with_many_missing_cells_is_cleared_once() {
    let mut state = open_csv("user,item,rating\n1,2,4\n1,3,\n");
    update(
        &mut state,
        Event::Table(crate::workbench::shell::app::TableEvent::UnusableValueColumn("rating".to_owned())),
    );
    assert_eq!(roles_text(&state.setup.config), "User=user Item=item");
    // Once the user has chosen the column by hand, a later event does not clear it again.
    state.setup.config.data.value = Some("rating".to_owned());
    update(&mut state, Event::Table(crate::workbench::shell::app::TableEvent::FileRowCount(2)));
    assert_eq!(roles_text(&state.setup.config), "User=user Item=item Value=rating");
}

#[test]
fn opening_a_table_after_the_recommender_demo_returns_to_trees() {
    let mut state = initial_state();
    update(&mut state, Event::PathOpened(OpenedPath::Data("demo:msweb".into())));
    let config = launched_config(press(&mut state, "2\n"));
    assert_eq!(roles_text(&config), "User=user Item=item");
    assert_eq!(config.model, Config::defaults(ModelKind::Als, config.model.feedback).model);
    apply_events(&mut state, open_table_events("a,y\n1,2\n"));
    assert_eq!((&state.setup.config.model, state.setup.config.data.user), (&Config::default().model, None));
}

#[test]
fn user_and_item_can_be_chosen_by_hand() {
    let mut state = state_with_table();
    // Makes the first column the user, and tries to train with no item column.
    assert_eq!(press(&mut state, "gu\n"), []);
    assert!(error_notice(&state).contains("column of items"));
    press(&mut state, "jj:value\n");
    assert!(error_notice(&state).contains("does not hold numbers"));
    // Makes `word` the display name and `y` the value. Enter on `b` then makes it the item, and trains.
    assert_eq!(
        roles_text(&launched_config(press(&mut state, ":label\nj:value\nkk\n"))),
        "User=a Item=b Value=y ItemName=word"
    );
}

#[test]
fn roles_survive_switching_between_trees_and_recommenders() {
    let mut state = open_csv(INTERACTIONS_CSV);
    let before = roles_text(&state.setup.config);
    // Steps to the next kind (BPR). Then Space chooses a target, which switches to trees, and `d` drops a column.
    press(&mut state, "2/kind\x1bl1gjjj gd");
    assert_eq!(roles_text(&saved_and_reloaded(&state.setup.config)), "Target=Quantity Dropped=InvoiceNo");
    assert_eq!(state.setup.config.model, Config::default().model);
    // Choosing a user column switches back to a recommender.
    press(&mut state, "Gu");
    assert_eq!(
        (roles_text(&saved_and_reloaded(&state.setup.config)), state.setup.config.model.kind),
        (before, ModelKind::Bpr)
    );
}

#[test]
fn settings_carry_over_or_are_restored_when_the_kind_changes() {
    let mut state = open_csv(INTERACTIONS_CSV);
    press(&mut state, "2/factors\n8\n/rounds\n200\n/l2\n30\n/method\nlatest\n/metrics\nmap@5\n/kind\x1b");
    let als = state.setup.config.clone();

    // Steps from ALS to BPR.
    press(&mut state, "l");
    let bpr = saved_and_reloaded(&state.setup.config);
    let defaults = Config::defaults(ModelKind::Bpr, bpr.model.feedback);
    assert_eq!((bpr.model.kind, bpr.model.factors, &bpr.eval.metrics), (ModelKind::Bpr, 8, &als.eval.metrics));
    assert_eq!((bpr.model.l2, bpr.eval.every), (defaults.model.l2, defaults.eval.every));
    // The notice lists the settings that will come back when the kind is ALS again.
    assert!(matches!(&state.notice, Some(Notice::Done(message)) if message.ends_with("als again: model.l2")));

    press(&mut state, "\ntrees\n");
    let trees = saved_and_reloaded(&state.setup.config);
    assert_eq!((trees.model.kind, trees.split.method, trees.eval.metrics), (ModelKind::Trees, None, vec![]));

    // Steps from trees back to ALS.
    press(&mut state, "l");
    assert_eq!(state.setup.config, als);
}

#[test]
fn removing_a_role_clears_dependent_settings() {
    let mut state = open_csv(INTERACTIONS_CSV);
    press(&mut state, "2/method\ntime\n/feedback\nexplicit\n1");
    assert!(state.setup.config.predicts_ratings() && state.setup.config.split.method == Some(SplitMethod::Time));
    // Removes the time and value roles by choosing them again, and then trains.
    let config = launched_config(press(&mut state, "Gk:time\nk:value\n\n"));
    assert_eq!((config.predicts_ratings(), config.split.method), (false, None));
}

#[test]
fn giving_the_time_role_clears_a_random_split() {
    let mut state = open_csv(INTERACTIONS_CSV);
    // Removes the guessed time role, chooses a random split, and gives the role again.
    press(&mut state, "Gk:time\n2/method\nrandom\n1:time\n");
    assert_eq!((state.setup.config.data.time.as_deref(), state.setup.config.split.method), (Some("InvoiceDate"), None));
}
