//! The library's recommender: training on an interaction log, and recommending items.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use super::training;
use super::{Config, Report, Round, Table};
use crate::config::DeviceChoice;
use crate::data::{ArrowTable, Batch};
use crate::engine::backend::Session;
use crate::engine::recommenders::recommend::{self, DisplayItem, ListBuilder, ListRules, RecommendationList};
use crate::engine::recommenders::stored::StoredModel;
use crate::service::recommend::table::recommendation_fields;
use crate::service::recommend::{all_users_batches, lists_for_users, users_batch};
use crate::support::error::{self, Error};
use crate::support::overwrite::FileKind;
use crate::support::{files, text};

/// ALS, BPR, SVD, item neighbours or a graph filter, trained on an interaction log of users and items.
///
/// It returns the same results as `hothouse recommend` and `hothouse similar`. It runs on the CPU, and can be shared
/// between threads.
///
/// ```
/// use std::ops::ControlFlow::Continue;
/// use hothouse::{Config, Recommender};
///
/// let config = Config::new("demo:msweb").set("data.user", "user").set("data.item", "item");
/// let (recommender, report) = Recommender::train(&config.set("model.kind", "neighbors"), |_| Continue(()))?;
/// assert!(report.valid["ndcg@10"] > report.baseline["ndcg@10"]);
///
/// let best = recommender.for_user("1", 3)?;
/// assert!(best[0].score >= best[2].score);
/// let next = recommender.for_basket(&[&best[0].item], 5)?;
/// assert!(next.iter().all(|other| other.item != best[0].item));
/// # Ok::<(), hothouse::Error>(())
/// ```
pub struct Recommender {
    inner: recommend::Recommender,
    include_seen: bool,
}

/// One item of a list of recommendations or of similar items.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recommendation {
    /// The item's id, as the interaction log spelled it.
    pub item: String,
    /// The item's display name, from the column that `data.label` names.
    pub label: Option<String>,
    /// The model's score or the similarity. It is NaN if `fallback` is set.
    pub score: f64,
    /// Whether this is from a fallback list: the most popular items, given when the model knows nothing of the user.
    pub fallback: bool,
}

/// Ignores the scores of fallback items, which are NaN, so that such items can be equal.
impl PartialEq for Recommendation {
    fn eq(&self, other: &Self) -> bool {
        let has_same_score = self.fallback == other.fallback && (self.fallback || self.score == other.score);
        self.item == other.item && self.label == other.label && has_same_score
    }
}

impl Recommender {
    /// As [`Model::train`](super::Model::train), for a config with `data.user` and `data.item`.
    ///
    /// `on_round` sees the rounds of the validation stage. The final fit on every row follows, unless `on_round`
    /// returns `Break`.
    ///
    /// The model is held in an open temporary file that is already unlinked. The file's space is freed when the
    /// recommender is dropped.
    pub fn train(
        config: &Config,
        mut on_round: impl FnMut(&Round) -> ControlFlow<()>,
    ) -> Result<(Self, Report), Error> {
        let config = config.resolve()?;
        if !config.model.kind.is_recommender() {
            return Err(Error::input("this config is for trees. Use Model::train, or set data.user and data.item"));
        }
        let (model, report) = training::train(&config, &mut on_round, |store, id| store.recommender(id))?;
        Ok((Self::new(model)?, report))
    }

    fn new(model: StoredModel) -> error::Result<Self> {
        let inner = recommend::Recommender::new(model)?;
        // `scalars` are the values in the model file's header.
        Ok(Self { include_seen: inner.model().scalars().include_seen, inner })
    }

    /// Opens a file that [`Recommender::save`] or `hothouse export RUN --format model` wrote.
    /// Each user's data is read from the file on demand.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(StoredModel::open(path.as_ref())?)
    }

    /// Sets whether items that the user has already interacted with can be recommended. The default is the
    /// `eval.include_seen` that the model was trained with. This choice is not saved with the model.
    #[must_use]
    pub fn include_seen(self, include_seen: bool) -> Self {
        Self { include_seen, ..self }
    }

    /// Writes the model's file atomically. It refuses to replace a file that is not a recommender model.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_output_with(path.as_ref(), FileKind::RecommenderModel, &mut |out| self.inner.model().copy_to(out))
    }

    /// A hash of what the model has learned. It equals the `model_hash` of the run that trained the model.
    pub fn model_hash(&self) -> String {
        self.inner.model().hash().to_owned()
    }

    /// Whether the model was trained on this user.
    pub fn has_user(&self, user: &str) -> Result<bool, Error> {
        Ok(self.inner.find_user(user)?.is_some())
    }

    /// Whether the model was trained on this item.
    pub fn has_item(&self, item: &str) -> bool {
        self.inner.catalogue().find(item).is_some()
    }

    /// At most `k` items, best first. Items that the user has interacted with are excluded, unless seen items are
    /// [included](Recommender::include_seen). An unknown user gets a fallback list of the most popular items.
    pub fn for_user(&self, user: &str, k: usize) -> Result<Vec<Recommendation>, Error> {
        let users = [self.user_id_and_index(user)?];
        self.build_recommendations(k, |list_builder| {
            Ok(lists_for_users(list_builder, &users)?.pop().unwrap_or_default())
        })
    }

    /// The recommendations for several users, as the table that `hothouse recommend` writes.
    pub fn for_users(&self, users: &[&str], k: usize) -> Result<Table, Error> {
        let users = users.iter().map(|user| self.user_id_and_index(user)).collect::<error::Result<Vec<_>>>()?;
        self.build_table(k, |list_builder| {
            let lists = lists_for_users(list_builder, &users)?;
            let output_rows = users_batch(&self.inner, &users, &lists)?;
            Ok(vec![output_rows])
        })
    }

    /// As [`Recommender::for_users`], for every user that the model was trained on.
    pub fn for_all_users(&self, k: usize) -> Result<Table, Error> {
        self.build_table(k, |list_builder| all_users_batches(&self.inner, list_builder, k).collect())
    }

    /// As [`Recommender::for_user`], for a new user with this history. Unknown items are ignored. If no item is
    /// known, the most popular items are returned.
    pub fn for_basket(&self, items: &[&str], k: usize) -> Result<Vec<Recommendation>, Error> {
        let item_indices = Vec::from_iter(items.iter().filter_map(|item| self.inner.catalogue().find(item)));
        self.build_recommendations(k, |list_builder| list_builder.for_basket(&item_indices))
    }

    /// As [`Recommender::for_user`], once these items are added to the user's history. An unknown user gets the list of
    /// [`Recommender::for_basket`].
    pub fn for_user_with_basket(&self, user: &str, items: &[&str], k: usize) -> Result<Vec<Recommendation>, Error> {
        let Some(user_index) = self.inner.find_user(user)? else { return self.for_basket(items, k) };
        let item_indices = Vec::from_iter(items.iter().filter_map(|item| self.inner.catalogue().find(item)));
        self.build_recommendations(k, |list_builder| list_builder.for_user_with_basket(user_index, &item_indices))
    }

    /// The score of one user-item pair, as `hothouse predict` gives it. If the user or the item is unknown, a model
    /// that predicts ratings still gives a rating, and other models give `None`.
    pub fn predict(&self, user: &str, item: &str) -> Result<Option<f64>, Error> {
        let user_index = self.inner.find_user(user)?.map(|index| index as u32);
        let item_index = self.inner.catalogue().find(item);
        let (Some(user_index), Some(item_index)) = (user_index, item_index) else {
            return self.inner.rating_of_unknown_pair(user_index, item_index);
        };
        Ok(self.inner.score_pairs(&[[user_index, item_index]], &Session::open(DeviceChoice::Cpu)?)?.pop())
    }

    /// At most `k` other items, nearest first.
    ///
    /// # Errors
    ///
    /// If the model does not have the item.
    pub fn similar(&self, item: &str, k: usize) -> Result<Vec<Recommendation>, Error> {
        let unknown_item_error =
            || Error::input(format!("the model has no item {}. Check it with has_item first", text::quote(item)));
        let item_index = self.inner.catalogue().find(item).ok_or_else(unknown_item_error)?;
        let scored_items = self.inner.similar_items(item_index, k)?;
        Ok(self.to_recommendations(&RecommendationList { scored_items, is_fallback: false }))
    }

    /// Pairs a user's id with the user's index in the model. An unknown user has no index.
    fn user_id_and_index(&self, user: &str) -> error::Result<(String, Option<usize>)> {
        Ok((user.to_owned(), self.inner.find_user(user)?))
    }

    fn build_recommendations(
        &self,
        k: usize,
        build_list: impl FnOnce(&mut ListBuilder) -> error::Result<RecommendationList>,
    ) -> error::Result<Vec<Recommendation>> {
        if k == 0 {
            return Ok(Vec::new());
        }
        Ok(self.to_recommendations(&self.with_list_builder(k, build_list)?))
    }

    fn build_table(
        &self,
        k: usize,
        build_batches: impl FnOnce(&mut ListBuilder) -> error::Result<Vec<Batch>>,
    ) -> error::Result<Table> {
        let batches = if k == 0 { Vec::new() } else { self.with_list_builder(k, build_batches)? };
        ArrowTable::of_batches(&recommendation_fields(&self.inner), &batches).map(Table)
    }

    fn with_list_builder<T>(
        &self,
        k: usize,
        work: impl FnOnce(&mut ListBuilder) -> error::Result<T>,
    ) -> error::Result<T> {
        let session = Session::open(DeviceChoice::Cpu)?;
        let rules = ListRules { k, include_seen: self.include_seen, allowed_items: None };
        let mut list_builder = self.inner.list_builder(&rules, &session)?;
        work(&mut list_builder)
    }

    fn to_recommendations(&self, list: &RecommendationList) -> Vec<Recommendation> {
        let to_recommendation = |DisplayItem { id, display_name, value: score, .. }| {
            let score = if list.is_fallback { f64::NAN } else { score };
            Recommendation { item: id, label: display_name, score, fallback: list.is_fallback }
        };
        self.inner.display_items(&list.scored_items).into_iter().map(to_recommendation).collect()
    }
}

impl fmt::Debug for Recommender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Recommender").field("model_hash", &self.model_hash()).finish_non_exhaustive()
    }
}
