//! LibSVM text as ordinary columns: `label`, `qid` if there is one, and `f1`, `f2` and so on.

mod parser;

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::parser::SparseLines;
use super::bad_rows::BadRowCount;
use super::convert::reread;
use super::csv::Decoded;
use super::source::{Column, MAX_COLUMNS, Opened, Opening, Pick, Reading, Source, too_wide};
use super::text::DecimalMark;
use super::{ColumnType, Values, Watch};
use crate::error::{Error, Result};

const LABEL: usize = 0;
const QUERY: usize = 1;
const FIRST_FEATURE: usize = 2;
/// Bounds a part once its zeros are filled in.
const PART_CELLS: usize = 4 << 20;

/// Most of the whole lines at the top are rows, and the first is one.
pub fn recognises(top: &[u8]) -> bool {
    let top = String::from_utf8_lossy(top);
    // The last word may be cut short.
    let top = top.trim_end_matches(|character: char| !character.is_ascii_whitespace() && top.len() > 1 << 10);
    let mut rows = SparseLines::default();
    let mut faults = 0;
    for line in top.split(['\n', '\r']).take(100) {
        faults += usize::from(rows.push(line).is_err());
        if faults > rows.labels.len() {
            return false;
        }
    }
    !rows.indices.is_empty()
}

pub fn open(text: &Decoded, opening: &Opening, watch: Watch) -> Result<Opened> {
    let name = text.content.name();
    let mut bad_rows = BadRowCount::new(opening.settings().bad_rows, name, "line");
    let mut stretches = Vec::new();
    text.lines(opening.extent, watch, |lines| {
        let parse = |lines: &[(u64, &str)]| {
            let mut rows = SparseLines::default();
            let faults: Vec<_> =
                lines.iter().filter_map(|(place, line)| Some((*place, rows.push(line).err()?))).collect();
            (rows, faults)
        };
        for (rows, faults) in lines.par_chunks(1 << 12).map(parse).collect::<Vec<_>>() {
            faults.iter().try_for_each(|(place, reason)| bad_rows.add(*place, reason))?;
            stretches.push(rows);
        }
        Ok(())
    })?;
    let indices = || stretches.iter().flat_map(|rows| &rows.indices).map(|&index| index as usize);
    let (Some(lowest), Some(highest)) = (indices().min(), indices().max()) else {
        return Err(Error::input(format!("{name} has no index:value pairs. If it is not LibSVM, set data.format")));
    };
    let features = lowest.min(1)..highest + 1;
    if features.len() >= MAX_COLUMNS {
        return Err(too_wide(name, features.len() + 1));
    }
    let mut columns = vec![column("label".to_owned(), LABEL)];
    if stretches.iter().flat_map(|rows| &rows.queries).any(Option::is_some) {
        let mut query = column("qid".to_owned(), QUERY);
        query.pick.reading = Reading::Integer(DecimalMark::Point);
        query.warnings.push("column \"qid\" numbers the queries. data.drop leaves it out".to_owned());
        columns.push(query);
    }
    columns.extend(features.map(feature));

    let part_rows = PART_CELLS / columns.len();
    let cut = |(stretch, rows): (usize, &SparseLines)| {
        let rows = rows.labels.len();
        (0..rows).step_by(part_rows).map(move |start| ((stretch, start), part_rows.min(rows - start)))
    };
    let (starts, parts) = stretches.iter().enumerate().flat_map(cut).unzip();
    let mut opened = Opened::new(SparseFile { stretches, starts }, parts, columns);
    opened.absent = Some(absent);
    opened.skip(&bad_rows);
    Ok(opened)
}

fn column(name: String, position: usize) -> Column {
    let pick = Pick { position, reading: Reading::Double(DecimalMark::Point) };
    Column { name, pick, survey: None, lossless: true, warnings: Vec::new() }
}

fn feature(index: usize) -> Column {
    column(format!("f{index}"), FIRST_FEATURE + index)
}

/// A feature that a file never mentions is zero throughout.
fn absent(name: &str) -> Option<Column> {
    name.strip_prefix('f')?
        .parse::<u32>()
        .ok()
        .map(|index| feature(index as usize))
        .filter(|column| column.name == name)
}

struct SparseFile {
    stretches: Vec<SparseLines>,
    /// Each part's stretch, and its first row there.
    starts: Vec<(usize, usize)>,
}

impl Source for SparseFile {
    fn read(&self, part: usize, rows: Range<usize>, picks: &[Pick]) -> Result<Vec<Cow<'_, Values>>> {
        let (stretch, start) = self.starts[part];
        let (lines, rows) = (&self.stretches[stretch], start + rows.start..start + rows.end);
        let mut dense: FxHashMap<_, _> = picks.iter().map(|pick| (pick.position, vec![0.0; rows.len()])).collect();
        for (place, row) in rows.clone().enumerate() {
            let entries = lines.row(row).map(|(index, value)| (FIRST_FEATURE + index as usize, value));
            for (position, value) in entries.chain([(LABEL, lines.labels[row])]) {
                if let Some(column) = dense.get_mut(&position) {
                    column[place] = value;
                }
            }
        }
        let query = |query: &Option<i64>| query.unwrap_or(Values::MISSING_INTEGER);
        let read = |pick: &Pick| {
            let values = match pick.position {
                QUERY => Values::I64(lines.queries[rows.clone()].iter().map(query).collect()),
                position => Values::F64(dense[&position].clone()),
            };
            Cow::Owned(reread(values, ColumnType::Number, &pick.reading))
        };
        Ok(picks.iter().map(read).collect())
    }
}
