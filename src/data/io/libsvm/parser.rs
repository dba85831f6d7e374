//! Parses LibSVM lines, such as `label qid:3 1:0.5 7:2 # comment`, into sparse rows.

use crate::support::text::quote;

/// Rows in compressed sparse row (CSR) form. Row `r` has the entries from `row_ends[r - 1]` to `row_ends[r]`,
/// sorted by feature index.
#[derive(Debug, Default, PartialEq)]
pub struct SparseRows {
    pub labels: Vec<f64>,
    /// Each row's `qid`, if it has one.
    pub query_ids: Vec<Option<i64>>,
    pub row_ends: Vec<usize>,
    pub indices: Vec<u32>,
    pub values: Vec<f64>,
}

impl SparseRows {
    pub fn row_count(&self) -> usize {
        self.labels.len()
    }

    pub fn row_entries(&self, row: usize) -> impl Iterator<Item = (u32, f64)> {
        let entries = row.checked_sub(1).map_or(0, |previous| self.row_ends[previous])..self.row_ends[row];
        self.indices[entries.clone()].iter().copied().zip(self.values[entries].iter().copied())
    }

    pub fn append(&mut self, other: Self) {
        self.row_ends.extend(other.row_ends.iter().map(|end| end + self.indices.len()));
        self.labels.extend(other.labels);
        self.query_ids.extend(other.query_ids);
        self.indices.extend(other.indices);
        self.values.extend(other.values);
    }

    /// Parses one line and appends its row. A blank line, a comment or an invalid line adds nothing.
    pub fn push_line(&mut self, line: &str) -> Result<(), String> {
        let mut tokens = line.split('#').next().unwrap_or_default().split_ascii_whitespace().peekable();
        let Some(label) = tokens.next() else { return Ok(()) };
        let label = label.parse().map_err(|_| format!("the label {} is not one number", quote(label)))?;
        let query = match tokens.next_if(|token| token.starts_with("qid:")) {
            Some(token) => {
                Some(token["qid:".len()..].parse().map_err(|_| format!("{} is not qid:number", quote(token)))?)
            }
            None => None,
        };
        let parse_entry = |token: &str| {
            let entry = token.split_once(':').and_then(|(index, value)| index.parse().ok().zip(value.parse().ok()));
            entry.ok_or_else(|| format!("{} is not index:value", quote(token)))
        };
        let mut entries: Vec<(u32, f64)> = tokens.map(parse_entry).collect::<Result<_, _>>()?;
        entries.sort_unstable_by_key(|(index, _)| *index);
        for pair in entries.windows(2) {
            let ((index, _), (next_index, _)) = (pair[0], pair[1]);
            if index == next_index {
                return Err(format!("index {index} has two values"));
            }
        }
        self.labels.push(label);
        self.query_ids.push(query);
        self.indices.extend(entries.iter().map(|(index, _)| index));
        self.values.extend(entries.iter().map(|(_, value)| value));
        self.row_ends.push(self.indices.len());
        Ok(())
    }
}
