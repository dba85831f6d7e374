//! Made-up events, and a way to play them, for the tests of the state and of the screens.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use crossterm::event::KeyCode;
use serde_json::json;

use super::{Effect, Event, Folder, Item, ItemKind, Opened, State, TableNews, start, update};
use crate::config::Metric;
use crate::data::{ReadOptions, Table};
use crate::memory::{Purpose, Usage};
use crate::monitor::recorded::{h100, snapshot};
use crate::progress::{Ending, Pass, Phase, PoolReport, Progress, Ready, Round, Sample};
use crate::run::{Entry, Listing, Record, Status};

/// Wide characters, an escape sequence and a line break, in a name and in cells.
pub const AWKWARD_CSV: &str = "価格,\"no\x1b[2Jte\",same,y\n1.5,東京都,1,0\n,\"two\nlines\",1,1\n12.25,\x07,1,0\n";

pub fn at(seconds: f64) -> DateTime<Utc> {
    DateTime::from_timestamp(1_800_000_000, 0).unwrap() + TimeDelta::milliseconds((seconds * 1e3) as i64)
}

pub fn fresh() -> State {
    with_runs(Vec::new())
}

pub fn with_runs(runs: Vec<Record>) -> State {
    let mut state = start(Listing { runs, damaged: Vec::new() }, None, at(0.0)).0;
    update(&mut state, folder());
    state
}

/// Presses each character, with `\n` for Enter, `\x1b` for Esc and `\x08` for Backspace.
pub fn press(state: &mut State, keys: &str) -> Vec<Effect> {
    let code = |key| match key {
        '\n' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        '\x08' => KeyCode::Backspace,
        key => KeyCode::Char(key),
    };
    keys.chars().flat_map(|key| update(state, Event::Key(code(key).into()))).collect()
}

pub fn play(state: &mut State, events: impl IntoIterator<Item = Event>) -> Vec<Effect> {
    events.into_iter().flat_map(|event| update(state, event)).collect()
}

pub fn folder() -> Event {
    let item = |kind, name: &str, detail: &str| Item {
        kind,
        name: name.to_owned(),
        path: format!("/data/{name}").into(),
        detail: detail.to_owned(),
    };
    let items = vec![
        item(ItemKind::Config, "best.toml", ""),
        item(ItemKind::Data, "Sales.csv", "1.20 MiB"),
        item(ItemKind::Data, "売上\x1b.parquet", "640 B"),
        item(ItemKind::Folder, "old/", ""),
    ];
    Event::Opened(Opened::Folder(Folder { path: "/data".into(), items }))
}

/// What opening a file with this text sends.
pub fn table(csv: &str) -> Vec<Event> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("table.csv");
    std::fs::write(&path, csv).unwrap();
    let profile = Table::open(&path, &ReadOptions::default(), &mut |_| Ok(())).unwrap().profile(&mut |_| Ok(()));
    vec![
        Event::Opened(Opened::Data("/data/table.csv".into())),
        Event::Table(TableNews::Preview(Table::preview(&path, &ReadOptions::default(), 60).unwrap())),
        Event::Table(TableNews::Profile(profile.unwrap())),
    ]
}

/// A run that is going on the first of [`sampled`]'s GPUs.
pub fn running(id: &str) -> Record {
    Record {
        id: id.to_owned(),
        name: "late-flights".to_owned(),
        status: Status::Running,
        device: Some("cuda:0".to_owned()),
        device_name: Some("NVIDIA H100 80GB HBM3".to_owned()),
        device_reason: Some("it has the most free memory".to_owned()),
        device_uuid: Some("GPU-0".to_owned()),
        device_bytes: Some(81_559 << 20),
        data: "/data/flights.parquet".to_owned(),
        target: Some("arr_delay".to_owned()),
        max_rounds: 500,
        version: "0.1.0".to_owned(),
        created: at(0.0),
        started: Some(at(1.0)),
        pid: Some(4242),
        warnings: vec!["9,430 rows have no arr_delay and were skipped".to_owned()],
        ..Record::default()
    }
}

pub fn finished(id: &str) -> Record {
    let scores = json!({"train": {"rmse": 11.5, "mae": 8.25}, "valid": {"rmse": 15.75, "mae": null}});
    let mut record = Record {
        status: Status::Finished,
        rounds: 300,
        best_round: Some(250),
        ending: Some(Ending::EarlyStopping),
        model_hash: Some("9f2c".repeat(16)),
        metrics: serde_json::from_value(scores).unwrap(),
        pid: None,
        ..running(id)
    };
    (record.seconds.train, record.memory.peak_bytes) = (3.0, 1100 << 20);
    record
}

fn usage(histogram_mebibytes: u64) -> Usage {
    let parts = [
        (Purpose::Bins, 640),
        (Purpose::Histograms, histogram_mebibytes),
        (Purpose::Gradients, 80),
        (Purpose::Rows, 76),
        (Purpose::Scores, 40),
        (Purpose::Nodes, 2),
    ];
    let parts = BTreeMap::from(parts.map(|(purpose, mebibytes)| (purpose, mebibytes << 20)));
    Usage { peak_bytes: parts.values().sum(), parts, budget_bytes: 78 << 30 }
}

/// A journal whose validation score is best at round 250, and is undefined from 100 to 119.
pub fn journal(rounds: std::ops::RangeInclusive<u32>) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut add = |seconds, progress| entries.push(Entry { time: at(seconds), progress });
    if *rounds.start() == 1 {
        let memory =
            Usage { parts: BTreeMap::from([(Purpose::Staging, 200 << 20)]), peak_bytes: 200 << 20, ..usage(0) };
        add(0.2, Progress::Preparing { pass: Pass::Binning, rows: 120_000, of: 336_776, memory });
    }
    for round in rounds {
        if round == 1 {
            let (metrics, baseline) = (vec![Metric::Rmse, Metric::Mae], vec![Some(44.5), Some(28.0)]);
            add(1.0, Progress::Ready(Ready { metrics, baseline, predicted_bytes: 1240 << 20, ..Ready::default() }));
        }
        let number = f64::from(round);
        let (seconds, train) = (number / 100.0, 10.0 + 1000.0 / (number + 30.0));
        let valid = Some(train + number / 78.4).filter(|_| !(100..120).contains(&round));
        let (train, valid) = (vec![Some(train), Some(train / 2.0)], vec![valid, valid.map(|valid| valid / 2.0)]);
        add(1.0 + seconds, Progress::Round(Round { round, seconds, train, valid }));
        if round % 20 == 0 {
            let pool = PoolReport {
                slots: 64,
                cap: 64,
                slot_bytes: 4 << 20,
                peak: 64,
                evictions: 12,
                rebuilds: 2,
                states: "bs".repeat(22) + "xxuu" + &".".repeat(16),
                by_depth: vec![1, 2, 4, 8, 16, 32, 48],
            };
            let phases = vec![
                (Phase::Gradient, 7e-4),
                (Phase::Histogram, 58e-4),
                (Phase::Partition, 24e-4),
                (Phase::Split, 11e-4),
            ];
            add(
                1.0 + seconds,
                Progress::Sample(Sample { round, memory: usage(u64::from(round).min(256)), pool, phases }),
            );
        }
    }
    entries
}

pub fn sampled(seconds: f64, gpus: u32) -> [Event; 2] {
    [Event::Tick(at(seconds)), Event::Sampled(snapshot(gpus, |index| Ok(h100(index))))]
}

/// Live, with run 0007 at round 300.
pub fn watching() -> State {
    let mut state = with_runs(vec![running("0007")]);
    update(&mut state, Event::Followed(running("0007"), journal(1..=300)));
    play(&mut state, (1..=4).flat_map(|second| sampled(second.into(), 1)));
    state
}
