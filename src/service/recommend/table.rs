//! Converts ranked lists of items to the rows of a table.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::data::{Batch, ColumnType, Field, Values};
use crate::engine::recommenders::recommend::{Catalogue, MAX_REASONS, Reasons, RecommendationList, Recommender};

pub fn make_fields(columns: &[(&str, ColumnType)]) -> Vec<Field> {
    columns.iter().map(|&(name, kind)| Field { name: name.to_owned(), kind }).collect()
}

/// A column of strings, in which `None` is a missing value.
pub fn text_column<'a>(cells: impl IntoIterator<Item = Option<&'a str>>) -> Values {
    let mut levels = IndexSet::<_, FxBuildHasher>::default();
    let code = |cell: Option<&'a str>| cell.map_or(Values::MISSING_CODE, |cell| levels.insert_full(cell).0 as u32);
    let codes = cells.into_iter().map(code).collect();
    Values::Text { codes, levels: levels.into_iter().map(str::to_owned).collect() }
}

/// The columns of a table with a row for each listed item. `label` is the item's display name.
pub fn list_fields(catalogue: &Catalogue, has_users: bool) -> Vec<Field> {
    use ColumnType::{Category, Number};
    let mut columns = Vec::from_iter(has_users.then_some(("user", Category)));
    columns.extend([("rank", Number), ("item", Category), ("score", Number)]);
    columns.extend(catalogue.display_names.is_some().then_some(("label", Category)));
    make_fields(&columns)
}

/// Builds a batch with the columns of [`list_fields`]. `users` is `None` if the table has no user column. Otherwise it
/// has each list's user id, or `None` for a list made from a basket (items given with no user).
pub fn list_batch(catalogue: &Catalogue, users: Option<&[Option<&str>]>, lists: &[RecommendationList]) -> Batch {
    let scored_items = || lists.iter().flat_map(|list| &list.scored_items);
    let mut scores = Vec::new();
    for list in lists {
        // A fallback list is just the most popular items, so it has no scores from the model.
        scores
            .extend(list.scored_items.iter().map(|&(_, score)| if list.is_fallback { f32::NAN } else { score as f32 }));
    }
    let user_by_row = users
        .map(|users| users.iter().zip(lists).flat_map(|(&user, list)| list.scored_items.iter().map(move |_| user)));
    let ranks = lists.iter().flat_map(|list| 1..=list.scored_items.len() as i64);
    let columns = [
        user_by_row.map(text_column),
        Some(Values::I64(ranks.collect())),
        Some(text_column(scored_items().map(|&(item, _)| Some(catalogue.ids.get(item as usize))))),
        Some(Values::F32(scores)),
        catalogue
            .display_names
            .is_some()
            .then(|| text_column(scored_items().map(|&(item, _)| catalogue.display_name(item)))),
    ];
    Batch { first_row: 0, rows: scored_items().count(), columns: columns.into_iter().flatten().collect() }
}

/// The columns that `recommend` writes: [`list_fields`], `reason_fields`, and `fallback`, which marks a list that is
/// just the most popular items.
pub fn recommendation_fields(recommender: &Recommender) -> Vec<Field> {
    let fallback = make_fields(&[("fallback", ColumnType::Boolean)]);
    [list_fields(recommender.catalogue(), /* has_users */ true), reason_fields(recommender), fallback].concat()
}

/// Builds a batch with the columns of [`recommendation_fields`]. `users` has an entry for each list, and `reasons` has
/// an entry for each recommended item.
pub fn recommendation_batch(
    recommender: &Recommender,
    users: &[Option<&str>],
    lists: &[RecommendationList],
    reasons: &[Reasons],
) -> Batch {
    let mut batch = with_reasons(list_batch(recommender.catalogue(), Some(users), lists), recommender, reasons);
    let fallback_flags =
        lists.iter().flat_map(|list| std::iter::repeat_n(i64::from(list.is_fallback), list.scored_items.len()));
    batch.columns.push(Values::I64(fallback_flags.collect()));
    batch
}

/// The columns for *reasons*, which are the items in a user's history that contributed most to a recommendation. The
/// strongest reason gets columns for its id, its fraction of the score and its display name. The other reasons get only
/// an id column. There are no columns if the model gives no reasons.
fn reason_fields(recommender: &Recommender) -> Vec<Field> {
    use ColumnType::{Category, Number};
    let other_reason_names: Vec<_> = (2..=MAX_REASONS).map(|rank| format!("because_{rank}")).collect();
    let mut columns = vec![("because", Category), ("because_share", Number)];
    columns.extend(recommender.catalogue().display_names.is_some().then_some(("because_label", Category)));
    columns.extend(other_reason_names.iter().map(|name| (name.as_str(), Category)));
    if recommender.has_reasons() { make_fields(&columns) } else { Vec::new() }
}

/// Adds [`reason_fields`] to a batch that has a row for each of `reasons`.
fn with_reasons(mut batch: Batch, recommender: &Recommender, reasons: &[Reasons]) -> Batch {
    if !recommender.has_reasons() {
        return batch;
    }
    let catalogue = recommender.catalogue();
    // For each row, its reason at `index`. Index 0 is the strongest reason.
    let reason_by_row = |index: usize| reasons.iter().map(move |row_reasons| row_reasons.get(index));
    let id_column = |index| {
        text_column(reason_by_row(index).map(|reason| reason.map(|&(item, _)| catalogue.ids.get(item as usize))))
    };
    let fractions =
        Values::F32(reason_by_row(0).map(|reason| reason.map_or(f32::NAN, |&(_, fraction)| fraction as f32)).collect());
    let display_names = catalogue.display_names.is_some().then(|| {
        text_column(reason_by_row(0).map(|reason| reason.and_then(|&(item, _)| catalogue.display_name(item))))
    });
    batch.columns.extend([id_column(0), fractions]);
    batch.columns.extend(display_names);
    batch.columns.extend((1..MAX_REASONS).map(id_column));
    batch
}
