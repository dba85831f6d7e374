//! Holds the items' ids, display names and popularity in memory, and finds an item from a typed id.

use crate::data::Ids;
use crate::engine::progress::Side;
use crate::engine::recommenders::baselines::RankedItems;
use crate::engine::recommenders::stored::{self, StoredModel};
use crate::support::error::Result;

#[derive(Debug)]
pub struct Catalogue {
    pub ids: Ids,
    /// The items' display names, if the interaction log had them. [`Ids`] is used here as a list of strings.
    pub display_names: Option<Ids>,
    /// Each item's number of users.
    pub popularity: Vec<u32>,
    /// Each item's number of users in the interaction log's last week, if it had times.
    pub recent_popularity: Option<Vec<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Period {
    AllTime,
    /// The last week of the interaction log, or all of it if it had no times.
    Recent,
}

impl Catalogue {
    pub(super) fn read(model: &StoredModel) -> Result<Self> {
        let all_items = model.full_range(Side::Items);
        Ok(Self {
            ids: model.ids(Side::Items, all_items.clone())?,
            display_names: model.display_names(all_items)?,
            popularity: model.popularity()?,
            recent_popularity: model.recent_popularity()?,
        })
    }

    /// The index of the item with this id, or with one of its `id_variants`.
    pub fn find(&self, typed_id: &str) -> Option<u32> {
        let find_exact =
            |id| stored::binary_search_ids(self.ids.len(), id, |item| Ok(self.ids.get(item))).ok().flatten();
        id_variants(typed_id).find_map(find_exact).map(|item| item as u32)
    }

    /// Whether any user's value for the item is positive. An item with none, such as a product whose purchases were all
    /// refunded, has a meaningless vector.
    pub fn has_positive_interactions(&self, item: u32) -> bool {
        self.popularity[item as usize] > 0
    }

    /// The items, ranked by their numbers of users in `period`. `allowed` says whether each item may be listed.
    pub(super) fn by_popularity(&self, period: Period, allowed: Option<&[bool]>) -> RankedItems {
        let user_counts =
            self.recent_popularity.as_ref().filter(|_| period == Period::Recent).unwrap_or(&self.popularity);
        let scores = Vec::from_iter(user_counts.iter().map(|&count| count as f32));
        // All-time popularity breaks ties.
        RankedItems::new(&scores, &self.popularity, allowed)
    }

    /// `None` if the item has no display name.
    pub fn display_name(&self, item: u32) -> Option<&str> {
        Some(self.display_names.as_ref()?.get(item as usize)).filter(|name| !name.is_empty())
    }
}

/// The ids that `typed_id` may stand for, the likeliest first: the text as typed, then without outer spaces, then
/// without the `.0` that a float column adds, then without the leading apostrophe that marks text in a spreadsheet.
pub(super) fn id_variants(typed_id: &str) -> impl Iterator<Item = &str> {
    let trimmed = typed_id.trim();
    let whole_number_parts = trimmed.split_once('.').filter(|(integer_part, fraction)| {
        integer_part.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit())
            && fraction.bytes().all(|byte| byte == b'0')
    });
    [
        Some(typed_id),
        (trimmed != typed_id).then_some(trimmed),
        whole_number_parts.map(|(integer_part, _)| integer_part),
        trimmed.strip_prefix('\''),
    ]
    .into_iter()
    .flatten()
}
