//! The details of a run's record, most important first.

use ratatui::text::Line;

use super::status;
use crate::data::LogCounts;
use crate::runs::{Record, Scores};
use crate::support::units::{bytes, count, seconds};
use crate::workbench::widgets::run_labels::{BUY_AGAIN, baselines, score};
use crate::workbench::widgets::{text, theme};

pub fn details(record: &Record, width: u16) -> Vec<Line<'static>> {
    let scores = |scores: &Scores| {
        let each: Vec<_> =
            scores.0.iter().map(|(metric, value)| format!("{} {}", metric.name(), score(*value))).collect();
        (!each.is_empty()).then(|| each.join(" · "))
    };
    let (time, memory) = (record.seconds, record.memory);
    let rows = record.rows.map(|rows| [rows.read, rows.skipped, rows.train, rows.valid].map(count));
    let times = record.model_hash.as_ref().map(|_| [time.load, time.prepare, time.train, time.evaluate].map(seconds));
    let usual = baselines(record).first().copied();
    let swept = record.values.keys().map(|key| format!("{key} {}", record.value_text(key))).collect::<Vec<_>>();
    let objective = record.objective.map(|objective| format!(" ({})", objective.name())).unwrap_or_default();
    let kind = format!("{}{objective}", record.kind.name());
    let facts = [
        ("note", record.note.clone()),
        ("tags", Some(record.tags.join(", ")).filter(|tags| !tags.is_empty())),
        ("waiting", record.waiting.clone()),
        (
            "trial",
            record
                .sweep
                .as_ref()
                .zip(record.trial)
                .map(|(sweep, trial)| format!("{trial} of {sweep}: {}", swept.join(" · "))),
        ),
        ("model", columns(record).map(|columns| format!("{kind} on {columns} in {}", record.data))),
        ("split", record.split_words()),
        ("folds", record.cross_validation.as_ref().map(|folds| folds.words())),
        ("test", scores(&record.metrics.test)),
        (if record.planned_folds.is_some() { "last fold" } else { "valid" }, scores(&record.metrics.valid)),
        (
            "latest",
            scores(&record.metrics.latest)
                .zip(record.latest.as_ref())
                .map(|(scores, latest)| format!("{scores}, on {}", latest.words())),
        ),
        ("threshold", record.threshold_words()),
        ("train", scores(&record.metrics.train)),
        (usual.map_or("", |usual| usual.0), usual.and_then(|usual| scores(usual.1))),
        (BUY_AGAIN, scores(&record.repeat_baseline)),
        ("log", record.log.map(log)),
        ("hash", record.model_hash.clone()),
        ("device", status::device(record)),
        (
            "rounds",
            record
                .best_round
                .map(|best| format!("{} trained, {} kept", count(record.rounds.into()), count(best.into()))),
        ),
        (
            "rows",
            rows.map(|[read, skipped, train, valid]| {
                format!("{read} read, {skipped} skipped, {train} train, {valid} valid")
            }),
        ),
        (
            "time",
            times.map(|[load, prepare, train, evaluate]| {
                format!("load {load}, prepare {prepare}, train {train}, evaluate {evaluate}")
            }),
        ),
        (
            "memory",
            memory
                .predicted_bytes
                .map(|predicted| format!("peak {}, predicted {}", bytes(memory.peak_bytes), bytes(predicted))),
        ),
        (
            "created",
            Some(format!(
                "{} UTC, by Hothouse {}, with seed {}",
                record.created.format("%F %R"),
                record.version,
                record.seed
            )),
        ),
    ];
    let mut lines = status::verdict(record, width);
    lines.extend(
        status::failure_message(record).iter().flat_map(|why| text::wrap(&format!("✗ {why}"), width, theme::FAILURE)),
    );
    for (label, fact) in facts {
        lines.extend(fact.iter().flat_map(|fact| text::labelled(label, theme::MUTED, 10, fact, width)));
    }
    for (number, rank) in record.per_rank.iter().enumerate() {
        lines.extend(text::labelled(&format!("rank {number}"), theme::MUTED, 10, &rank.words(), width));
    }
    lines.extend(text::warnings(&record.warnings, width));
    lines.extend(record.parts.each().next().map(|_| Line::default()));
    lines.extend(parts(record, width));
    lines.extend(record.folds.first().map(|_| Line::default()));
    for fold in &record.folds {
        let valid = fold.parts.valid.as_ref().map(|valid| format!(", on {}", valid.words())).unwrap_or_default();
        let words = format!("{} at round {}{valid}", scores(&fold.metrics.valid).unwrap_or_default(), fold.best_round);
        lines.extend(text::labelled(&format!("fold {}", fold.fold), theme::MUTED, 10, &words, width));
    }
    lines
}

/// Each part's rows, dates and positives.
pub fn parts(record: &Record, width: u16) -> Vec<Line<'static>> {
    record
        .parts
        .each()
        .flat_map(|(name, facts)| text::labelled(name, theme::MUTED, 10, &facts.words(), width))
        .collect()
}

/// The target, or the user and the item.
fn columns(record: &Record) -> Option<String> {
    record.target.clone().or_else(|| Some(format!("{} × {}", record.user.as_ref()?, record.item.as_ref()?)))
}

fn log(LogCounts { users, items, pairs, unseen, .. }: LogCounts) -> String {
    let [users, items, train, valid] = [users, items, pairs.train, pairs.valid].map(count);
    let unseen = match [unseen.users, unseen.items].map(count) {
        [users, items] if unseen.pairs > 0 => format!("; {users} users and {items} items unseen in training"),
        _ => String::new(),
    };
    format!("{users} users, {items} items, {train} train pairs, {valid} valid{unseen}")
}
