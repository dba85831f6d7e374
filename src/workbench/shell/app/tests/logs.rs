//! Tests the column roles of an interaction log, and changing the kind of model.

use super::*;
use crate::config::ModelKind;

fn opened(csv: &str) -> State {
    let mut state = fresh();
    play(&mut state, table(csv));
    state
}

fn roles(config: &Config) -> String {
    Role::given(config).iter().map(|(role, name)| format!("{role:?}={name}")).collect::<Vec<_>>().join(" ")
}

/// Saves and reloads the config as a worker would. Loading refuses settings that do not suit the kind of model.
#[track_caller]
fn as_stored(config: &Config) -> Config {
    let folder = tempfile::tempdir().unwrap();
    config.save(&folder.path().join("run.toml")).unwrap();
    Config::load(&folder.path().join("run.toml")).unwrap()
}

#[test]
fn roles_are_guessed_only_where_the_names_tell_of_a_log() {
    for (csv, guessed) in [
        (INTERACTIONS_CSV, "User=CustomerID Item=StockCode Value=Quantity Time=InvoiceDate Label=Description"),
        ("userId,movieId,rating,timestamp\n1,2,3.5,99\n", "User=userId Item=movieId Value=rating Time=timestamp"),
        ("session_id,product,User ID,product_id\n1,a,2,3\n", "User=User ID Item=product_id"),
        ("uid,iid,rating\n1,2,good\n", "User=uid Item=iid"),
        ("user_id,item_id,label\n1,2,0\n", ""),
        ("customer_id,age,spend\n1,2,3\n", ""),
        ("u,i,volts\n1,2,3\n", ""),
    ] {
        let config = opened(csv).setup.config;
        assert_eq!((roles(&config).as_str(), config.model.kind.uses_interactions()), (guessed, !guessed.is_empty()));
    }
}

#[test]
fn a_guessed_role_that_is_taken_away_is_not_guessed_again_by_the_run() {
    let mut state = opened("userId,movieId,timestamp\n1,2,99\n");
    let fields = state.table.fields().to_vec();
    state.setup.toggle_role(Role::Time, &fields[2]).unwrap();
    let mut config = as_stored(&state.setup.config);
    crate::data::guess::fill_interaction_roles(&mut config, &fields);
    assert_eq!(roles(&config), "User=userId Item=movieId");
}

#[test]
fn a_guessed_value_that_many_rows_lack_is_taken_back_once() {
    let mut state = opened("user,item,rating\n1,2,4\n1,3,\n");
    update(&mut state, Event::Table(crate::workbench::shell::app::TableEvent::UnusableValue("rating".to_owned())));
    assert_eq!(roles(&state.setup.config), "User=user Item=item");
    state.setup.config.data.value = Some("rating".to_owned());
    update(&mut state, Event::Table(crate::workbench::shell::app::TableEvent::FileRows(2)));
    assert_eq!(roles(&state.setup.config), "User=user Item=item Value=rating");
}

#[test]
fn the_log_demo_trains_on_enter_and_a_table_after_it_is_for_trees_again() {
    let mut state = fresh();
    update(&mut state, Event::Opened(Opened::Data("demo:msweb".into())));
    let config = launched(press(&mut state, "2\n"));
    assert_eq!(roles(&config), "User=user Item=item");
    assert_eq!(config.model, Config::defaults(ModelKind::Als, config.model.feedback).model);
    play(&mut state, table("a,y\n1,2\n"));
    assert_eq!((&state.setup.config.model, state.setup.config.data.user), (&Config::default().model, None));
}

#[test]
fn a_log_with_names_that_tell_nothing_takes_u_and_enter() {
    let mut state = with_table();
    assert_eq!(press(&mut state, "gu\n"), []);
    assert!(problem(&state).contains("column of items"));
    press(&mut state, "jj:value\n");
    assert!(problem(&state).contains("does not hold numbers"));
    assert_eq!(roles(&launched(press(&mut state, ":label\nj:value\nkk\n"))), "User=a Item=b Value=y Label=word");
}

#[test]
fn a_target_and_a_logs_roles_each_wait_while_the_other_is_in_use() {
    let mut state = opened(INTERACTIONS_CSV);
    let before = roles(&state.setup.config);
    press(&mut state, "2/kind\x1bl1gjjj gd");
    assert_eq!(roles(&as_stored(&state.setup.config)), "Target=Quantity Dropped=InvoiceNo");
    assert_eq!(state.setup.config.model, Config::default().model);
    press(&mut state, "Gu");
    assert_eq!((roles(&as_stored(&state.setup.config)), state.setup.config.model.kind), (before, ModelKind::Bpr));
}

#[test]
fn what_was_set_comes_along_to_another_kind_or_else_comes_back_with_its_own() {
    let mut state = opened(INTERACTIONS_CSV);
    press(&mut state, "2/factors\n8\n/rounds\n200\n/l2\n30\n/method\nlatest\n/metrics\nmap@5\n/kind\x1b");
    let als = state.setup.config.clone();

    press(&mut state, "l");
    let bpr = as_stored(&state.setup.config);
    let defaults = Config::defaults(ModelKind::Bpr, bpr.model.feedback);
    assert_eq!((bpr.model.kind, bpr.model.factors, &bpr.eval.metrics), (ModelKind::Bpr, 8, &als.eval.metrics));
    assert_eq!((bpr.model.l2, bpr.eval.every), (defaults.model.l2, defaults.eval.every));
    assert!(matches!(&state.notice, Some(Notice::Done(said)) if said.ends_with("als again: model.l2")));

    press(&mut state, "\ntrees\n");
    let trees = as_stored(&state.setup.config);
    assert_eq!((trees.model.kind, trees.split.method, trees.eval.metrics), (ModelKind::Trees, None, vec![]));

    press(&mut state, "l");
    assert_eq!(state.setup.config, als);
}

#[test]
fn taking_a_role_away_takes_the_settings_that_needed_it() {
    let mut state = opened(INTERACTIONS_CSV);
    press(&mut state, "2/method\ntime\n/feedback\nexplicit\n1");
    assert!(state.setup.config.has_ratings() && state.setup.config.split.method == Some(SplitMethod::Time));
    let config = launched(press(&mut state, "Gk:time\nk:value\n\n"));
    assert_eq!((config.has_ratings(), config.split.method), (false, None));
}

#[test]
fn a_time_takes_the_place_of_the_random_split_of_a_cloned_run() {
    let mut state = opened(INTERACTIONS_CSV);
    press(&mut state, "Gk:time\n2/method\nrandom\n1:time\n");
    assert_eq!((state.setup.config.data.time.as_deref(), state.setup.config.split.method), (Some("InvoiceDate"), None));
}
