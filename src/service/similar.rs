//! Lists the items most similar to one item, or to each item.

use std::iter::once;

use super::destination::Destination;
use super::recommend::table::{list_batch, list_fields};
use super::{FrontEnd, Output, WrittenTable};
use crate::config::DeviceChoice;
use crate::data::OutputFormat;
use crate::engine::backend::Session;
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::recommend::{DisplayItem, RecommendationList, Recommender};
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::text;
use crate::support::warning::{Warning, WarningKind};

/// The error for an unknown item suggests up to this many other items.
const MAX_SUGGESTED_ITEMS: usize = 3;
/// In that error, an item's display name is shortened to this length.
const MAX_DISPLAY_NAME_LENGTH: usize = 40;
const LISTS_PER_BATCH: usize = 4096;

pub struct SimilarRequest {
    /// A run or a model file, as the user named it.
    pub run: String,
    /// The item whose similar items are listed. With `None`, every item gets a list.
    pub item: Option<String>,
    /// The maximum number of items to list.
    pub k: usize,
    pub output: Output,
}

pub struct SimilarItems {
    pub table: WrittenTable,
    pub warnings: Vec<Warning>,
}

pub fn similar(store: &Store, request: &SimilarRequest, front_end: &dyn FrontEnd) -> Result<SimilarItems> {
    let destination = Destination::new(store, &request.output, &request.run, &[], front_end)?;
    let format = destination.table_format()?;
    let recommender = Recommender::new(store.find_recommender(&request.run)?)?;
    let catalogue = recommender.catalogue();
    let Some(requested_id) = &request.item else {
        let table = write_lists_for_all_items(&recommender, request.k, &destination, format)?;
        return Ok(SimilarItems { table, warnings: Vec::new() });
    };
    let item = catalogue.find(requested_id).ok_or_else(|| unknown_item_error(requested_id, &recommender))?;

    let scored_items = recommender.similar_items(item, request.k)?;
    let warning = scored_items.is_empty().then(|| {
        let text =
            format!("nothing is near {}: {}", text::quote(requested_id), why_no_similar_items(&recommender, item));
        Warning::new(WarningKind::FallbackList, text)
    });
    if let Some(warning) = &warning {
        front_end.warn(warning);
    }
    let batch =
        list_batch(catalogue, /* users */ None, &[RecommendationList { scored_items, is_fallback: false }]);
    let table = destination.write_table(format, &list_fields(catalogue, /* has_users */ false), once(Ok(batch)))?;
    Ok(SimilarItems { table, warnings: Vec::from_iter(warning) })
}

fn why_no_similar_items(recommender: &Recommender, item: u32) -> &'static str {
    // Nearest-neighbours and graph models relate items through the users that they have in common. The other models
    // compare the items' vectors.
    let relates_items_through_users =
        matches!(recommender.model().scalars().model_kind, StoredModelKind::Neighbors | StoredModelKind::Graph);
    if !recommender.catalogue().has_positive_interactions(item) {
        // "Returns" are products that were sent back, which have negative values.
        "it has only returns in training, so the model cannot tell what it is like"
    } else if relates_items_through_users {
        "no user has both it and another item"
    } else {
        "its vector is zero, or no other wanted item has one"
    }
}

fn write_lists_for_all_items(
    recommender: &Recommender,
    k: usize,
    destination: &Destination,
    format: OutputFormat,
) -> Result<WrittenTable> {
    let catalogue = recommender.catalogue();
    // Only a matrix factorization can use a GPU here, to find the top cosine similarities.
    let is_factorization = recommender.model().scalars().model_kind.has_user_vectors();
    let session = Session::open(if is_factorization { DeviceChoice::Auto } else { DeviceChoice::Cpu })?;
    let lists = recommender
        .similar_items_for_all(k, &session)?
        .into_iter()
        .map(|scored_items| RecommendationList { scored_items, is_fallback: false });
    let lists = Vec::from_iter(lists);
    let ids = Vec::from_iter((0..lists.len()).map(|item| Some(catalogue.ids.get(item))));
    // The table is laid out as for recommendations, with each list's own item in the user's column.
    let mut fields = list_fields(catalogue, /* has_users */ true);
    fields[0].name = "for_item".to_owned();
    let batches = ids.chunks(LISTS_PER_BATCH).zip(lists.chunks(LISTS_PER_BATCH));
    destination.write_table(format, &fields, batches.map(|(ids, lists)| Ok(list_batch(catalogue, Some(ids), lists))))
}

fn unknown_item_error(requested_id: &str, recommender: &Recommender) -> Error {
    let (advice, items) = match recommender.search_items(requested_id, MAX_SUGGESTED_ITEMS) {
        matching_items if matching_items.is_empty() => {
            // An empty query matches every item.
            ("Give an id from the training rows, such as", recommender.search_items("", MAX_SUGGESTED_ITEMS))
        }
        matching_items => ("Items that mention it:", matching_items),
    };
    let item_text = |DisplayItem { id, display_name, .. }: DisplayItem| match display_name {
        Some(display_name) => {
            format!("{} ({})", text::quote(&id), text::shorten(&display_name, MAX_DISPLAY_NAME_LENGTH))
        }
        None => text::quote(&id),
    };
    let items: Vec<_> = recommender.display_items(&items).into_iter().map(item_text).collect();
    Error::input(format!("the model has no item {}. {advice} {}", text::quote(requested_id), items.join(", ")))
}
