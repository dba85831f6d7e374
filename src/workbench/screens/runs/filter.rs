//! The filter language of the list of runs.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::state::RunRow;

/// A row matches if it satisfies every term. A leading `-` negates a term.
pub struct Filter(Vec<FilterClause>);

struct FilterClause {
    term: Term,
    is_negated: bool,
}

enum Term {
    /// A substring of an id, name, tag, note, model kind, status, file name, column name or device.
    Substring(String),
    /// The start of a tag, such as `#best`.
    TagPrefix(String),
    /// A comparison such as `rmse<=15`.
    Score {
        metric_name: String,
        /// The results of comparing the score with `bound` that count as a match: `[Less, Equal]` for `<=`.
        orderings: &'static [Ordering],
        bound: f64,
    },
}

impl Filter {
    pub fn new(query: &str) -> Self {
        let clause = |word: &str| {
            let is_negated = word.starts_with('-');
            let word = word.strip_prefix('-').unwrap_or(word);
            (!word.is_empty()).then(|| FilterClause { term: Term::new(word), is_negated })
        };
        Self(query.to_lowercase().split_whitespace().filter_map(clause).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, row: &RunRow) -> bool {
        self.0.iter().all(|clause| clause.term.matches(row) != clause.is_negated)
    }
}

impl Term {
    fn new(word: &str) -> Self {
        let parse_comparison = |(operator, orderings): (&str, &'static [Ordering])| {
            let (metric, number) = word.split_once(operator)?;
            Some(Self::Score { metric_name: metric.to_owned(), orderings, bound: number.parse().ok()? })
        };
        let operators: [(_, &[_]); 4] =
            [("<", &[Less]), ("<=", &[Less, Equal]), (">", &[Greater]), (">=", &[Greater, Equal])];
        let comparison = operators.into_iter().find_map(parse_comparison);
        let tag = word.strip_prefix('#').map(|tag| Self::TagPrefix(tag.to_owned()));
        comparison.or(tag).unwrap_or_else(|| Self::Substring(word.to_owned()))
    }

    fn matches(&self, row: &RunRow) -> bool {
        match (self, row.record()) {
            (Self::Substring(word), _) => searchable_texts(row).iter().any(|text| text.to_lowercase().contains(word)),
            (Self::TagPrefix(tag), Some(run)) => run.tags.iter().any(|run_tag| run_tag.to_lowercase().starts_with(tag)),
            (Self::Score { metric_name, orderings, bound }, Some(run)) => {
                let score = run
                    .held_out_scores()
                    .0
                    .iter()
                    .find(|(metric, _)| metric.name() == *metric_name)
                    .and_then(|&(_, score)| score);
                score.and_then(|score| score.partial_cmp(bound)).is_some_and(|ordering| orderings.contains(&ordering))
            }
            (_, None) => false,
        }
    }
}

fn searchable_texts(row: &RunRow) -> Vec<&str> {
    // Only a row that could not be read has no status.
    let mut searchable_texts = vec![row.id(), row.name(), row.status().map_or("damaged", |status| status.name())];
    searchable_texts.extend(row.sweep().map(|_| "sweep"));
    if let Some(run) = row.record() {
        // `target`, `user` and `item` are column names.
        let optional_texts = [&run.note, &run.target, &run.user, &run.item, &run.device];
        searchable_texts.extend(optional_texts.into_iter().flatten().chain(&run.tags).map(String::as_str));
        let sweep_id = run.sweep.as_deref();
        searchable_texts.extend(sweep_id);
        // Match only the file name in the data's path, since most runs share the same folders.
        let data_file_name = run.data.rsplit('/').next();
        searchable_texts.extend(data_file_name.into_iter().chain([run.kind.name()]));
    }
    searchable_texts
}
