//! Everything that a run's record says, most telling first.

use ratatui::text::Line;

use super::{score, status};
use crate::run::{Record, Scores};
use crate::ui::{text, theme};
use crate::units::{bytes, count, seconds};

pub fn details(record: &Record, width: u16) -> Vec<Line<'static>> {
    let scores = |scores: &Scores| {
        let each: Vec<_> =
            scores.0.iter().map(|(metric, value)| format!("{} {}", metric.name(), score(*value))).collect();
        (!each.is_empty()).then(|| each.join(" · "))
    };
    let (time, memory) = (record.seconds, record.memory);
    let rows = record.rows.map(|rows| [rows.read, rows.skipped, rows.train, rows.valid].map(count));
    let times = record.model_hash.as_ref().map(|_| [time.load, time.prepare, time.train, time.evaluate].map(seconds));
    let facts = [
        ("target", record.target.as_ref().map(|target| format!("{target} in {}", record.data))),
        ("valid", scores(&record.metrics.valid)),
        ("train", scores(&record.metrics.train)),
        ("baseline", scores(&record.baseline)),
        ("model", record.model_hash.clone()),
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
    lines.extend(status::trouble(record).iter().flat_map(|why| text::wrap(&format!("✗ {why}"), width, theme::FAILURE)));
    for (label, fact) in facts {
        lines.extend(fact.iter().flat_map(|fact| text::labelled(label, theme::MUTED, 9, fact, width)));
    }
    lines.extend(text::warnings(&record.warnings, width));
    lines
}
