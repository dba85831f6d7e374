//! Lists the items nearest to one item, or to each.

use std::iter::once;

use super::destination::Destination;
use super::recommend::table::{list_batch, list_fields};
use super::{Caller, Output, WrittenTable};
use crate::config::DeviceChoice;
use crate::data::Format;
use crate::engine::backend::Session;
use crate::engine::recommenders::recommend::{Entry, List, Recommender};
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::text;
use crate::support::warning::{Warning, WarningKind};

/// How many items the error for an unknown one suggests.
const SUGGESTED_ITEMS: usize = 3;
const BATCH_ITEMS: usize = 4096;

pub struct SimilarRequest {
    /// A run or a model file, as the user named it.
    pub run: String,
    /// `None` is every item.
    pub item: Option<String>,
    /// The maximum number of items to list.
    pub k: usize,
    pub output: Output,
}

pub struct SimilarItems {
    pub table: WrittenTable,
    pub warnings: Vec<Warning>,
}

pub fn similar(store: &Store, request: &SimilarRequest, caller: &dyn Caller) -> Result<SimilarItems> {
    let destination = Destination::new(store, &request.output, &request.run, &[], caller)?;
    let format = destination.table_format()?;
    let recommender = Recommender::new(store.find_recommender(&request.run)?)?;
    let catalogue = recommender.catalogue();
    let Some(typed) = &request.item else {
        let table = write_for_each(&recommender, request.k, &destination, format)?;
        return Ok(SimilarItems { table, warnings: Vec::new() });
    };
    let item = catalogue.find(typed).ok_or_else(|| unknown(typed, &recommender))?;

    let list = recommender.similar(item, request.k)?;
    let why = match catalogue.has_positive_pairs(item) {
        true if recommender.has_reasons() => "no user has both it and another item",
        true => "its vector is zero, or no other wanted item has one",
        false => "it has only returns in training, so the model cannot tell what it is like",
    };
    let warning = list
        .is_empty()
        .then(|| Warning::new(WarningKind::FallbackList, format!("nothing is near {}: {why}", text::quote(typed))));
    if let Some(warning) = &warning {
        caller.warn(warning);
    }
    let batch = list_batch(catalogue, None, &[List { picks: list, is_fallback: false }]);
    let table = destination.write_table(format, &list_fields(catalogue, false), once(Ok(batch)))?;
    Ok(SimilarItems { table, warnings: Vec::from_iter(warning) })
}

fn write_for_each(
    recommender: &Recommender,
    k: usize,
    destination: &Destination,
    format: Format,
) -> Result<WrittenTable> {
    let catalogue = recommender.catalogue();
    let has_cosines = recommender.model().scalars().form.has_user_vectors();
    let session = Session::open(if has_cosines { DeviceChoice::Auto } else { DeviceChoice::Cpu })?;
    let lists = recommender.similar_to_each(k, &session)?.into_iter().map(|picks| List { picks, is_fallback: false });
    let lists = Vec::from_iter(lists);
    let ids = Vec::from_iter((0..lists.len()).map(|item| Some(catalogue.ids.get(item))));
    let mut fields = list_fields(catalogue, true);
    fields[0].name = "for_item".to_owned();
    let batches = ids.chunks(BATCH_ITEMS).zip(lists.chunks(BATCH_ITEMS));
    destination.write_table(format, &fields, batches.map(|(ids, lists)| Ok(list_batch(catalogue, Some(ids), lists))))
}

fn unknown(typed: &str, recommender: &Recommender) -> Error {
    let (advice, items) = match recommender.search_items(typed, SUGGESTED_ITEMS) {
        matching if matching.is_empty() => {
            ("Give an id from the training rows, such as", recommender.search_items("", SUGGESTED_ITEMS))
        }
        matching => ("Items that mention it:", matching),
    };
    let show = |Entry { id, label, .. }: Entry| match label {
        Some(label) => format!("{} ({})", text::quote(&id), text::shorten(&label, 40)),
        None => text::quote(&id),
    };
    let items: Vec<_> = recommender.entries(&items).into_iter().map(show).collect();
    Error::input(format!("the model has no item {}. {advice} {}", text::quote(typed), items.join(", ")))
}
