//! Exports a matrix factorization as one table: the users and then the items, each with its bias and its factors. An
//! item-to-item nearest-neighbours model has no factors, so its table lists each item's neighbours.

use std::ops::Range;

use crate::data::ColumnType::{Category, Number};
use crate::data::{Batch, Field, Ids, Values};
use crate::engine::matrix::keys::{top_k_key, top_k_of_keys};
use crate::engine::progress::Side;
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::stored::StoredModel;
use crate::service::recommend::table::{make_fields, text_column};
use crate::support::error::{Error, Result};

/// A batch holds about this many floats of the users' or items' vectors.
const VALUES_PER_BATCH: usize = 8 << 20;
/// For a nearest-neighbours model, a batch holds this many items.
const ITEMS_PER_BATCH: usize = 2048;

/// Fails for a model that has neither factors nor neighbours to export.
pub fn check_exportable(model: &StoredModel) -> Result<()> {
    if model.scalars().model_kind.is_baseline() {
        return Err(Error::input("a baseline has no factors. Write its lists with `hothouse recommend RUN --all`"));
    }
    if model.scalars().model_kind == StoredModelKind::Graph {
        return Err(Error::input(
            "a graph filter scores from the whole log, so it has no table of factors. Use --format model, or write its \
             lists with `hothouse recommend RUN --all`",
        ));
    }
    Ok(())
}

/// The table's columns. `kind` is `user` or `item`, `label` is an item's display name, and `offset` is the mean rating.
pub fn table_fields(model: &StoredModel) -> Vec<Field> {
    if model.scalars().model_kind == StoredModelKind::Neighbors {
        return make_fields(&[("item", Category), ("rank", Number), ("neighbor", Category), ("score", Number)]);
    }
    let names: Vec<_> = (0..model.scalars().factor_count).map(|factor| format!("factor_{factor}")).collect();
    let mut columns = vec![("kind", Category), ("id", Category)];
    columns.extend(model.has_item_names().then_some(("label", Category)));
    columns.extend((model.scalars().model_kind == StoredModelKind::ExplicitAls).then_some(("offset", Number)));
    columns.push(("bias", Number));
    columns.extend(names.iter().map(|name| (name.as_str(), Number)));
    make_fields(&columns)
}

pub fn table_batches(model: &StoredModel) -> impl ExactSizeIterator<Item = Result<Batch>> {
    let is_neighbors_model = model.scalars().model_kind == StoredModelKind::Neighbors;
    let sides: &[Side] = if is_neighbors_model { &[Side::Items] } else { &[Side::Users, Side::Items] };
    // A nearest-neighbours model has vectors of length 0, so the division fails and `ITEMS_PER_BATCH` is used.
    let batch_size = VALUES_PER_BATCH.checked_div(model.scalars().vector_width()).unwrap_or(ITEMS_PER_BATCH);
    let batch_ranges = sides.iter().flat_map(|&side| {
        model
            .full_range(side)
            .step_by(batch_size)
            .map(move |first| (side, first..model.count(side).min(first + batch_size)))
    });
    // Any item may be a neighbour, so each batch of a nearest-neighbours model needs the ids of all the items.
    let ids_for_neighbors = is_neighbors_model.then(|| model.ids(Side::Items, model.full_range(Side::Items)));
    batch_ranges.collect::<Vec<_>>().into_iter().map(move |(side, range)| match &ids_for_neighbors {
        Some(ids) => neighbors_batch(model, ids.as_ref().map_err(Clone::clone)?, range),
        None => factors_batch(model, side, range),
    })
}

/// One row of the table of neighbours.
struct NeighborRow {
    item: usize,
    /// The neighbour's position in the item's list, from 1.
    rank: i64,
    neighbor: u32,
    score: f32,
}

fn neighbors_batch(model: &StoredModel, ids: &Ids, items: Range<usize>) -> Result<Batch> {
    let (similarities, mut rows) = (model.neighbors(items.clone())?, Vec::new());
    for (position, item) in items.clone().enumerate() {
        let (neighbors, scores) = similarities.row(position);
        // A key packs a neighbour and its score into one sortable number.
        let keys = neighbors.iter().copied().zip(scores.iter().copied()).map(top_k_key).collect();
        let ranked_neighbors = (1_i64..).zip(top_k_of_keys(keys, neighbors.len()));
        rows.extend(ranked_neighbors.map(|(rank, (neighbor, score))| NeighborRow { item, rank, neighbor, score }));
    }
    let columns = vec![
        text_column(rows.iter().map(|row| Some(ids.get(row.item)))),
        Values::I64(rows.iter().map(|row| row.rank).collect()),
        text_column(rows.iter().map(|row| Some(ids.get(row.neighbor as usize)))),
        Values::F32(rows.iter().map(|row| row.score).collect()),
    ];
    Ok(Batch { first_row: items.start as u64, rows: rows.len(), columns })
}

fn factors_batch(model: &StoredModel, side: Side, rows: Range<usize>) -> Result<Batch> {
    let scalars = model.scalars();
    let (model_kind, factor_count, mean_rating) = (scalars.model_kind, scalars.factor_count, scalars.score_offset);
    let (ids, vectors) = (model.ids(side, rows.clone())?, model.vectors(side, rows.clone())?);
    let display_names = if side == Side::Items { model.display_names(rows.clone())? } else { None };
    let side_name = if side == Side::Users { "user" } else { "item" };
    let row_indices = || 0..rows.len();
    let vector_column = |element: usize| Values::F32(row_indices().map(|row| vectors.row(row)[element]).collect());
    let display_name = |row| {
        display_names
            .as_ref()
            .map(|display_names| display_names.get(row))
            .filter(|display_name| !display_name.is_empty())
    };

    let mut columns = vec![
        text_column(row_indices().map(|_| Some(side_name))),
        text_column(row_indices().map(|row| Some(ids.get(row)))),
    ];
    columns.extend(model.has_item_names().then(|| text_column(row_indices().map(display_name))));
    columns.extend((model_kind == StoredModelKind::ExplicitAls).then(|| Values::F64(vec![mean_rating; rows.len()])));
    // The bias is stored after the factors. In explicit ALS, a user's vector ends with its bias and a constant 1, and
    // an item's with a constant 1 and its bias. In BPR, only the items have a bias.
    columns.push(match (model_kind, side) {
        (StoredModelKind::ExplicitAls, Side::Users) | (StoredModelKind::Bpr, Side::Items) => {
            vector_column(factor_count)
        }
        (StoredModelKind::ExplicitAls, Side::Items) => vector_column(factor_count + 1),
        _ => Values::F32(vec![0.0; rows.len()]),
    });
    columns.extend((0..factor_count).map(vector_column));
    Ok(Batch { first_row: rows.start as u64, rows: rows.len(), columns })
}
