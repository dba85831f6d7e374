//! Recognises the layouts in which a single JSON object holds a whole table.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use serde_json::{Map, Value};

use crate::data::names::quoted_list;
use crate::data::schema::text::strip_typed_number_tag;
use crate::support::text::quote;

/// Extracts the table's records. An object with no recognised layout is a table of one row.
pub fn rows_of(document: Value, warnings: &mut Vec<String>) -> Result<Vec<Value>, String> {
    let Value::Object(mut fields) = document else { return Ok(vec![document]) };
    // pandas' "split" layout: `{"columns": [...], "data": [[...], ...]}`. A numeric column name has already been
    // turned into a string, and may start with a tag character that marks it as a number. The tag is stripped.
    if let (Some(Value::Array(names)), Some(Value::Array(rows))) = (fields.get("columns"), fields.get("data"))
        && let Some(names) =
            names.iter().map(|name| name.as_str().map(strip_typed_number_tag)).collect::<Option<Vec<_>>>()
        && rows.iter().all(Value::is_array)
    {
        let mut seen_names = FxHashSet::default();
        if let Some(name) = names.iter().find(|name| !seen_names.insert(**name)) {
            return Err(format!("it has two columns named {}. Rename one of them", quote(name)));
        }
        return rows.iter().zip(1..).map(|(row, row_number)| row_to_record(&names, row, row_number)).collect();
    }
    let holds_records = |value: &Value| value.as_array().and_then(|items| items.first()).is_some_and(Value::is_object);
    let record_list_keys: Vec<_> =
        fields.iter().filter(|(_, value)| holds_records(value)).map(|(key, _)| key.clone()).collect();
    match &record_list_keys[..] {
        [] if fields.values().all(Value::is_array) => rows_from_column_lists(fields),
        [] if fields.values().all(Value::is_object) => Ok(rows_from_nested_objects(fields, warnings)),
        [] => Ok(vec![Value::Object(fields)]),
        [only_key] => Ok(if let Some(Value::Array(rows)) = fields.remove(only_key) { rows } else { Vec::new() }),
        _ => {
            Err(format!("it has several lists of records ({}). Save just one of them", quoted_list(&record_list_keys)))
        }
    }
}

fn row_to_record(names: &[&str], row: &Value, row_number: usize) -> Result<Value, String> {
    let cells = row.as_array().filter(|cells| cells.len() == names.len());
    let cells = cells.ok_or_else(|| format!("row {row_number} does not have one cell for each of the columns"))?;
    Ok(names.iter().copied().zip(cells.iter().cloned()).collect())
}

/// Reads one list per column, as in `{"a": [1, 2], "b": [3, 4]}`.
fn rows_from_column_lists(columns: Map<String, Value>) -> Result<Vec<Value>, String> {
    let length = |column: &Value| column.as_array().map_or(0, Vec::len);
    let row_count = columns.values().map(length).max().unwrap_or(0);
    if let Some((name, _)) = columns.iter().find(|(_, column)| length(column) != row_count) {
        return Err(format!(
            "its list {} is shorter than the others. Give each a value for every row",
            quoted_list(&[name])
        ));
    }
    Ok((0..row_count)
        .map(|row| columns.iter().map(|(name, column)| (name.clone(), column[row].clone())).collect())
        .collect())
}

/// Reads pandas' default layout, `{"a": {"0": 1, "1": 2}}`, or rows keyed by id, `{"7": {"a": 1}, "9": {"a": 2}}`.
/// Either the outer keys or the inner keys identify the rows, and the other keys name the columns. If the inner keys
/// are all integers, they identify the rows. Failing that, the outer keys do if they are all integers. If neither set
/// is all integers, the larger set identifies the rows, with a warning.
fn rows_from_nested_objects(outer: Map<String, Value>, warnings: &mut Vec<String>) -> Vec<Value> {
    let has_integer_keys = |object: &Map<String, Value>| object.keys().all(|key| key.parse::<u64>().is_ok());
    // Only the first inner object is examined.
    let inner_with_text_keys = outer.values().find_map(Value::as_object).filter(|inner| !has_integer_keys(inner));
    let outer_keys_are_rows =
        inner_with_text_keys.is_some_and(|inner| has_integer_keys(&outer) || outer.len() > inner.len());
    if let Some(inner) = inner_with_text_keys.filter(|_| !has_integer_keys(&outer)) {
        let row_labels = Vec::from_iter(if outer_keys_are_rows { outer.keys() } else { inner.keys() });
        warnings.push(format!(
            "the keys {} are read as row labels, and left out. If they are columns, save the table as a list \
             of records",
            quoted_list(&row_labels)
        ));
    }
    if outer_keys_are_rows {
        return outer.into_values().collect();
    }
    let mut rows = IndexMap::<String, Map<String, Value>>::new();
    for (name, column) in outer {
        let Value::Object(cells) = column else { continue };
        for (row_label, cell) in cells {
            rows.entry(row_label).or_default().insert(name.clone(), cell);
        }
    }
    rows.into_values().map(Value::Object).collect()
}
