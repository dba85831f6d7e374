//! Recommends items for the given users, for a basket (a set of items with no known user), or for every user.

mod item_list;
pub mod table;

use std::iter::once;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::Serialize;

use self::item_list::ItemList;
use self::table::{recommendation_batch, recommendation_fields};
use super::destination::Destination;
use super::{FrontEnd, Output, WrittenTable};
use crate::config::DeviceChoice;
use crate::data::{self, Batch};
use crate::engine::backend::Session;
use crate::engine::progress::Side;
use crate::engine::recommenders::recommend::{ListBuilder, ListRules, RecommendationList, Recommender};
use crate::runs::{self, Store};
use crate::support::error::Result;
use crate::support::warning::{Warning, WarningKind};
use crate::support::{text, units};

pub const DEFAULT_LIST_LENGTH: usize = 10;

const FALLBACK_NOTICE: &str = "listing the most popular items, marked as a fallback";

/// When recommending for all users, a batch has at most about this many rows. Each recommended item is a row.
const MAX_BATCH_ROWS: usize = 1 << 20;
/// When recommending for all users, the vectors of a batch's users have at most about this many floats in total.
const MAX_BATCH_VECTOR_FLOATS: usize = 16 << 20;

pub struct RecommendRequest {
    /// A run or a model file, as the user named it.
    pub run: String,
    pub recipients: Recipients,
    /// The maximum number of items in a list. At least 1.
    pub k: usize,
    /// Whether a list may have items that the user has interacted with.
    /// `None` follows the run's `eval.include_seen`.
    pub include_seen: Option<bool>,
    /// A file of items. If it is given, no other item may be listed.
    pub allowed_items_file: Option<PathBuf>,
    /// A file of items that may not be listed.
    pub excluded_items_file: Option<PathBuf>,
    /// `None` chooses a device by the amount of work.
    pub device: Option<DeviceChoice>,
    pub output: Output,
}

impl RecommendRequest {
    /// A request with every option at its default.
    pub fn new(run: String, recipients: Recipients, output: Output) -> Self {
        Self {
            run,
            recipients,
            k: DEFAULT_LIST_LENGTH,
            include_seen: None,
            allowed_items_file: None,
            excluded_items_file: None,
            device: None,
            output,
        }
    }
}

/// The users or the basket to recommend for. Each string in a list may hold several ids, separated by commas.
pub enum Recipients {
    Users(Vec<String>),
    /// A new user who has these items.
    Basket(Vec<String>),
    /// One known user, who has just added these items.
    UserWithBasket(String, Vec<String>),
    AllUsers,
}

pub struct RecommendResult {
    pub table: WrittenTable,
    pub diagnostics: RecommendDiagnostics,
}

/// The warnings, and the ids in the request that the model does not have.
#[derive(Default, Serialize)]
pub struct RecommendDiagnostics {
    pub unknown_users: Vec<String>,
    pub unknown_items: Vec<String>,
    pub warnings: Vec<Warning>,
}

pub fn recommend(store: &Store, request: &RecommendRequest, front_end: &dyn FrontEnd) -> Result<RecommendResult> {
    let _span = tracing::info_span!("recommend").entered();
    let item_files: Vec<_> =
        request.allowed_items_file.iter().chain(&request.excluded_items_file).map(PathBuf::as_path).collect();
    let destination = Destination::new(store, &request.output, &request.run, &item_files, front_end)?;
    let format = destination.table_format()?;
    let recommender = Recommender::new(store.find_recommender(&request.run)?)?;
    let mut job = RecommendJob { recommender: &recommender, front_end, diagnostics: RecommendDiagnostics::default() };
    job.warn_of_missing_final_fit(store, &request.run);
    let mut rules =
        ListRules { allowed_items: job.allowed_items(store, request)?, ..recommender.default_rules(request.k) };
    rules.include_seen = request.include_seen.unwrap_or(rules.include_seen);

    // Opening a GPU takes longer than ranking items for a few users. A nearest-neighbours model is always scored on the
    // CPU.
    let is_worth_gpu = matches!(request.recipients, Recipients::AllUsers) && recommender.can_rank_on_gpu();
    let default_device = if is_worth_gpu { DeviceChoice::Auto } else { DeviceChoice::Cpu };
    let session = Session::open(request.device.unwrap_or(default_device))?;
    let mut list_builder = recommender.list_builder(&rules, &session)?;
    let fields = recommendation_fields(&recommender);
    let table = match &request.recipients {
        Recipients::Users(users) => {
            destination.write_table(format, &fields, once(job.batch_for_users(users, &mut list_builder)))?
        }
        Recipients::Basket(items) => {
            destination.write_table(format, &fields, once(job.batch_for_basket(items, &mut list_builder)))?
        }
        Recipients::UserWithBasket(user, items) => destination.write_table(
            format,
            &fields,
            once(job.batch_for_user_with_basket(user, items, &mut list_builder)),
        )?,
        Recipients::AllUsers => {
            destination.write_table(format, &fields, all_users_batches(&recommender, &mut list_builder, request.k))?
        }
    };
    // A "return" is a product that was sent back, which the interaction log records as a negative value.
    job.warn_of_users_with_only_returns(&list_builder.users_with_only_returns)?;
    Ok(RecommendResult { table, diagnostics: job.diagnostics })
}

/// Builds a recommendation list for each of `users`. A user is given as an id and an index in the model. An unknown
/// user has no index, and gets the most popular items.
pub fn lists_for_users(
    list_builder: &mut ListBuilder,
    users: &[(String, Option<usize>)],
) -> Result<Vec<RecommendationList>> {
    let known_user_ranges = users.iter().filter_map(|(_, user)| user.map(|user| user..user + 1));
    let mut known_users_lists = list_builder.for_users(known_user_ranges)?.into_iter();
    let mut lists = Vec::new();
    for (id, user) in users {
        lists.push(match user {
            Some(_) => known_users_lists.next().unwrap_or_default(),
            None => list_builder.for_unknown_user(id)?,
        });
    }
    Ok(lists)
}

/// The output rows for the lists that [`lists_for_users`] gave. They include any reasons: the items in a user's history
/// that contributed most to each recommendation.
pub fn users_batch(
    recommender: &Recommender,
    users: &[(String, Option<usize>)],
    lists: &[RecommendationList],
) -> Result<Batch> {
    let ids: Vec<_> = users.iter().map(|(id, _)| Some(id.as_str())).collect();
    let mut reasons = Vec::new();
    for ((_, user), list) in users.iter().zip(lists) {
        reasons.extend(match user {
            Some(user) => recommender.reasons_for_users(*user..user + 1, std::slice::from_ref(list))?,
            None => recommender.reasons_for_basket(&[], list)?,
        });
    }
    Ok(recommendation_batch(recommender, &ids, lists, &reasons))
}

/// The output rows for every user, computed one batch of users at a time.
pub fn all_users_batches(
    recommender: &Recommender,
    list_builder: &mut ListBuilder,
    k: usize,
) -> impl ExactSizeIterator<Item = Result<Batch>> {
    let model = recommender.model();
    let rows_per_user = k.min(model.count(Side::Items));
    let max_vectors_per_batch = MAX_BATCH_VECTOR_FLOATS / model.scalars().vector_width().max(1);
    let users_per_batch = (MAX_BATCH_ROWS / rows_per_user).clamp(1, max_vectors_per_batch);
    model.full_range(Side::Users).step_by(users_per_batch).map(move |first_user| {
        let users = first_user..model.count(Side::Users).min(first_user + users_per_batch);
        let ids = model.ids(Side::Users, users.clone())?;
        let ids: Vec<_> = (0..ids.len()).map(|user| Some(ids.get(user))).collect();
        let lists = list_builder.for_users(once(users.clone()))?;
        Ok(recommendation_batch(recommender, &ids, &lists, &recommender.reasons_for_users(users, &lists)?))
    })
}

struct RecommendJob<'a> {
    recommender: &'a Recommender,
    front_end: &'a dyn FrontEnd,
    diagnostics: RecommendDiagnostics,
}

impl RecommendJob<'_> {
    /// Warns if `run` never completed its final fit, which retrains on all the pairs. Its only model was then trained
    /// without the validation pairs. That is the case for a stopped run, and for a sweep's losing trial.
    fn warn_of_missing_final_fit(&mut self, store: &Store, run: &str) {
        if let Some(warning) = store.find_run(run).ok().and_then(|id| runs::missing_final_fit_warning(store, &id)) {
            self.warn(warning);
        }
    }

    /// Whether each item may be listed, under `--only` and `--exclude`. `None` allows every item.
    fn allowed_items(&mut self, store: &Store, request: &RecommendRequest) -> Result<Option<Vec<bool>>> {
        if request.allowed_items_file.is_none() && request.excluded_items_file.is_none() {
            return Ok(None);
        }
        let item_column =
            store.find_run(&request.run).and_then(|id| store.config(&id)).ok().and_then(|config| config.data.item);
        let id_column_names: Vec<_> = item_column.as_deref().into_iter().chain(["item", "item_id"]).collect();
        let mut allowed = vec![request.allowed_items_file.is_none(); self.recommender.catalogue().ids.len()];
        for (path, is_allowed) in [(&request.allowed_items_file, true), (&request.excluded_items_file, false)] {
            let Some(path) = path else { continue };
            self.read_item_file(path, &id_column_names)?
                .into_iter()
                .for_each(|item| allowed[item as usize] = is_allowed);
        }
        if !allowed.contains(&true) {
            self.warn(Warning::new(WarningKind::FallbackList, "--only and --exclude leave no item to recommend"));
        }
        Ok(Some(allowed))
    }

    /// Returns the indices of the file's items that the model knows, and warns of the others. `id_column_names` are the
    /// names that the file's column of items may have.
    fn read_item_file(&mut self, path: &Path, id_column_names: &[&str]) -> Result<Vec<u32>> {
        let list = ItemList::read(path, id_column_names, self.recommender.catalogue())?;
        let file_name = path.display().to_string();
        if let Some(header) = list.header.filter(|header| !id_column_names.contains(&header.as_str())) {
            self.front_end.note(&format!(
                "{file_name} begins with {}, which is no item: taken as a header",
                text::quote(&header)
            ));
        }
        self.warn_of_unknown_items(&file_name, list.unknown);
        Ok(list.known)
    }

    fn batch_for_users(&mut self, requested_ids: &[String], list_builder: &mut ListBuilder) -> Result<Batch> {
        let recommender = self.recommender;
        let mut users = IndexSet::new();
        let is_known_id = |id: &str| recommender.find_user(id).is_ok_and(|user| user.is_some());
        for id in text::split_at_commas(requested_ids, is_known_id) {
            // A known user's id is written as the model spells it, which may differ from the request.
            users.insert(match recommender.find_user(&id)? {
                Some(user) => (recommender.model().id(Side::Users, user)?, Some(user)),
                None => (id, None),
            });
        }
        let users = Vec::from_iter(users);
        let unknown_ids: Vec<_> = users.iter().filter(|(_, user)| user.is_none()).map(|(id, _)| id.clone()).collect();
        if !unknown_ids.is_empty() {
            let (count, names) =
                (units::counted(unknown_ids.len() as u64, "unknown user"), data::quoted_list(&unknown_ids));
            self.warn(Warning::new(WarningKind::UnknownId, format!("{count} ({names}): {FALLBACK_NOTICE}")));
            self.diagnostics.unknown_users = unknown_ids;
        }

        let lists = lists_for_users(list_builder, &users)?;
        let users_with_empty_lists: Vec<_> =
            users.iter().zip(&lists).filter(|(_, list)| list.scored_items.is_empty()).map(|((id, _), _)| id).collect();
        if !users_with_empty_lists.is_empty() {
            self.warn(Warning::new(
                WarningKind::FallbackList,
                format!("no item is left to recommend to {}", data::quoted_list(&users_with_empty_lists)),
            ));
        }
        users_batch(recommender, &users, &lists)
    }

    /// Warns about `users`, whose training rows were all product returns (negative values).
    fn warn_of_users_with_only_returns(&mut self, users: &[usize]) -> Result<()> {
        let ids =
            users.iter().map(|&user| self.recommender.model().id(Side::Users, user)).collect::<Result<Vec<_>>>()?;
        if !ids.is_empty() {
            let (count, names) = (units::counted(ids.len() as u64, "user"), data::quoted_list(&ids));
            self.warn(Warning::new(
                WarningKind::FallbackList,
                format!("{count} with only returns in training ({names}): {FALLBACK_NOTICE}"),
            ));
        }
        Ok(())
    }

    fn batch_for_basket(&mut self, item_ids: &[String], list_builder: &mut ListBuilder) -> Result<Batch> {
        let catalogue = self.recommender.catalogue();
        let basket = self.find_basket_items(item_ids);
        if basket.is_empty() {
            self.warn(Warning::new(
                WarningKind::FallbackList,
                format!("the basket has no known item: {FALLBACK_NOTICE}"),
            ));
        } else if !basket.iter().any(|&item| catalogue.has_positive_interactions(item)) {
            self.warn(Warning::new(
                WarningKind::FallbackList,
                format!("the basket's items have only returns in training: {FALLBACK_NOTICE}"),
            ));
        }
        let list = list_builder.for_basket(&basket)?;
        if list.scored_items.is_empty() {
            self.warn(Warning::new(WarningKind::FallbackList, "no item is left to recommend for the basket"));
        }
        let reasons = self.recommender.reasons_for_basket(&basket, &list)?;
        Ok(recommendation_batch(self.recommender, /* users */ &[None], &[list], &reasons))
    }

    /// A user whom the model lacks is treated as a new user with this basket.
    fn batch_for_user_with_basket(
        &mut self,
        user_id: &str,
        item_ids: &[String],
        list_builder: &mut ListBuilder,
    ) -> Result<Batch> {
        let recommender = self.recommender;
        let basket = self.find_basket_items(item_ids);
        let (list, reasons) = match recommender.find_user(user_id)? {
            Some(user) => {
                let list = list_builder.for_user_with_basket(user, &basket)?;
                let reasons = recommender.reasons_for_user_with_basket(user, &basket, &list)?;
                (list, reasons)
            }
            None => {
                let text = format!("user {} is unknown, so the list is for the basket alone", text::quote(user_id));
                self.warn(Warning::new(WarningKind::UnknownId, text));
                self.diagnostics.unknown_users.push(user_id.to_owned());
                let list = list_builder.for_basket(&basket)?;
                let reasons = recommender.reasons_for_basket(&basket, &list)?;
                (list, reasons)
            }
        };
        Ok(recommendation_batch(recommender, &[Some(user_id)], &[list], &reasons))
    }

    /// Returns the indices of the basket's items that the model knows, and warns of the others.
    fn find_basket_items(&mut self, item_ids: &[String]) -> Vec<u32> {
        let catalogue = self.recommender.catalogue();
        let list = ItemList::from_ids(text::split_at_commas(item_ids, |id| catalogue.find(id).is_some()), catalogue);
        self.warn_of_unknown_items("the basket", list.unknown);
        list.known
    }

    fn warn(&mut self, warning: Warning) {
        self.front_end.warn(&warning);
        self.diagnostics.warnings.push(warning);
    }

    fn warn_of_unknown_items(&mut self, source_name: &str, unknown_ids: Vec<String>) {
        let distinct_ids: IndexSet<_> = unknown_ids.into_iter().collect();
        let unknown_ids = Vec::from_iter(distinct_ids);
        if !unknown_ids.is_empty() {
            let count = units::counted(unknown_ids.len() as u64, "unknown item");
            self.warn(Warning::new(
                WarningKind::UnknownId,
                format!("{source_name} has {count}, left out: {}", data::quoted_list(&unknown_ids)),
            ));
            self.diagnostics.unknown_items.extend(unknown_ids);
        }
    }
}
