//! A factorization as one table: the users and then the items, each with its bias and its vector.

use std::ops::Range;

use crate::cli::recommend::table::{fields, text_column};
use crate::data::ColumnType::{Category, Number};
use crate::data::{Batch, Field, Values};
use crate::error::Result;
use crate::factors::Form;
use crate::factors::stored::{StoredModel, Terms};
use crate::progress::Side;

/// A batch holds about this many values of vectors.
const BATCH_VALUES: usize = 8 << 20;

pub fn columns(model: &StoredModel) -> Vec<Field> {
    let names: Vec<_> = (0..model.terms().factors).map(|factor| format!("factor_{factor}")).collect();
    let mut columns = vec![("kind", Category), ("id", Category)];
    columns.extend(model.has_labels().then_some(("label", Category)));
    columns.extend((model.terms().form == Form::ExplicitAls).then_some(("offset", Number)));
    columns.push(("bias", Number));
    columns.extend(names.iter().map(|name| (name.as_str(), Number)));
    fields(&columns)
}

pub fn batches(model: &StoredModel) -> impl ExactSizeIterator<Item = Result<Batch>> {
    let size = BATCH_VALUES / model.terms().width();
    let parts = [Side::Users, Side::Items].into_iter().flat_map(|side| {
        model.all(side).step_by(size).map(move |first| (side, first..model.count(side).min(first + size)))
    });
    parts.collect::<Vec<_>>().into_iter().map(|(side, rows)| batch(model, side, rows))
}

fn batch(model: &StoredModel, side: Side, rows: Range<usize>) -> Result<Batch> {
    let Terms { form, factors, offset, .. } = *model.terms();
    let (ids, vectors) = (model.ids(side, rows.clone())?, model.vectors(side, rows.clone())?);
    let labels = if side == Side::Items { model.labels(rows.clone())? } else { None };
    let kind = if side == Side::Users { "user" } else { "item" };
    let each = || 0..rows.len();
    let column = |column: usize| Values::F32(each().map(|row| vectors.row(row)[column]).collect());
    let label = |row| labels.as_ref().map(|labels| labels.get(row)).filter(|label| !label.is_empty());

    let mut columns = vec![text_column(each().map(|_| Some(kind))), text_column(each().map(|row| Some(ids.get(row))))];
    columns.extend(model.has_labels().then(|| text_column(each().map(label))));
    columns.extend((form == Form::ExplicitAls).then(|| Values::F64(vec![offset; rows.len()])));
    columns.push(match (form, side) {
        (Form::ExplicitAls, Side::Users) | (Form::Bpr, Side::Items) => column(factors),
        (Form::ExplicitAls, Side::Items) => column(factors + 1),
        (Form::ImplicitAls, _) | (Form::Bpr, Side::Users) => Values::F32(vec![0.0; rows.len()]),
    });
    columns.extend((0..factors).map(column));
    Ok(Batch { first_row: rows.start as u64, rows: rows.len(), columns })
}
