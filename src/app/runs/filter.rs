//! Which rows a typed filter lets through.

use std::cmp::Ordering;

use super::RunRow;

/// Every term must hold. A term after `-` must not.
pub struct Filter(Vec<(bool, Term)>);

enum Term {
    /// Part of an id, name, tag, note, kind, status, file, column or device.
    Word(String),
    /// `#best`
    Tag(String),
    /// `rmse<15`
    Score(String, Ordering, f64),
}

impl Filter {
    pub fn new(typed: &str) -> Self {
        let term = |word: &str| {
            let unwanted = word.strip_prefix('-');
            Some(unwanted.unwrap_or(word)).filter(|word| !word.is_empty()).map(|it| (unwanted.is_none(), Term::new(it)))
        };
        Self(typed.to_lowercase().split_whitespace().filter_map(term).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn admits(&self, row: &RunRow) -> bool {
        self.0.iter().all(|(is_wanted, term)| term.holds(row) == *is_wanted)
    }
}

impl Term {
    fn new(word: &str) -> Self {
        let bound = |(sign, side)| {
            let (metric, number) = word.split_once(sign)?;
            Some(Self::Score(metric.to_owned(), side, number.parse().ok()?))
        };
        let score = [('<', Ordering::Less), ('>', Ordering::Greater)].into_iter().find_map(bound);
        let tag = word.strip_prefix('#').map(|tag| Self::Tag(tag.to_owned()));
        score.or(tag).unwrap_or_else(|| Self::Word(word.to_owned()))
    }

    fn holds(&self, row: &RunRow) -> bool {
        match (self, row.record()) {
            (Self::Word(word), _) => words(row).iter().any(|text| text.to_lowercase().contains(word)),
            (Self::Tag(tag), Some(run)) => run.tags.iter().any(|held| held.to_lowercase().starts_with(tag)),
            (Self::Score(name, side, bound), Some(run)) => {
                let mut scores = run.headline().into_iter().chain(run.metrics.valid.0.iter().copied());
                let score = scores.find(|score| score.0.name() == *name).and_then(|score| score.1);
                score.is_some_and(|score| score.partial_cmp(bound) == Some(*side))
            }
            (_, None) => false,
        }
    }
}

fn words(row: &RunRow) -> Vec<&str> {
    let mut words = vec![row.id(), row.name(), row.status().map_or("damaged", |status| status.name())];
    words.extend(row.sweep().map(|_| "sweep"));
    if let Some(run) = row.record() {
        let optional = [&run.note, &run.target, &run.user, &run.item, &run.device, &run.sweep];
        words.extend(optional.into_iter().flatten().chain(&run.tags).map(String::as_str));
        // The folders above a file are much the same for every run.
        words.extend(run.data.rsplit('/').next().into_iter().chain([run.kind.name()]));
    }
    words
}
