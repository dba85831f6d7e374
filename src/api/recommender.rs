//! A model of a log, and its lists of items.

use std::fmt;
use std::iter::once;
use std::ops::ControlFlow;
use std::path::Path;

use super::training::Relay;
use super::{Config, Report, Round};
use crate::backend::Session;
use crate::config::DeviceChoice;
use crate::error::{self, Error};
use crate::factors::recommend::{self, Entry, Lister, Pick, Rules};
use crate::factors::stored::{self, StoredModel};
use crate::overwrite::FileKind;
use crate::rounds::Continuity;
use crate::{data, files, text};

/// ALS, BPR, SVD or item neighbours, trained on a log of users and items.
///
/// It lists what `hothouse recommend` and `hothouse similar` do, on the CPU, and can be shared between threads.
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
pub struct Recommender(recommend::Recommender);

/// One item of a list.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Recommendation {
    /// Its id, as the log spelled it.
    pub item: String,
    /// From `data.label`.
    pub label: Option<String>,
    /// The model's score or the similarity. In a list of the popular items, the number of users.
    pub score: f64,
}

impl Recommender {
    /// As [`Model::train`](super::Model::train), for a config with `data.user` and `data.item`.
    ///
    /// The model is held in a file with no name, in the folder for temporary files.
    pub fn train(
        config: &Config,
        mut on_round: impl FnMut(&Round) -> ControlFlow<()>,
    ) -> Result<(Self, Report), Error> {
        let config = config.resolve()?;
        if !config.model.kind.trains_on_logs() {
            return Err(Error::input("this config is for trees. Use Model::train, or set data.user and data.item"));
        }
        let folder = tempfile::tempdir().map_err(|error| Error::io("write in", &std::env::temp_dir(), &error))?;
        let (session, loaded) = (Session::open(config.device)?, data::load_log(&config, &mut |_| Ok(()))?);
        let mut relay = Relay::new(&mut on_round, &loaded.warnings);
        let (model, outcome) = session.factorize_from(&loaded.log, &config, Continuity::default(), &mut relay)?;
        let path = folder.path().join("model.safetensors");
        stored::save(&path, &model, &loaded.log)?;
        Ok((Self::load(path)?, relay.finish(&session, &config, loaded.split, &outcome)))
    }

    /// Opens a file that [`Recommender::save`] or `hothouse export RUN --format model` wrote.
    /// Users are read from it as they are asked for.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        StoredModel::open(path.as_ref()).and_then(recommend::Recommender::new).map(Self)
    }

    /// Writes the model's file, which appears whole or not at all. It does not replace a file of another kind.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_whole(path.as_ref(), FileKind::RecommenderModel, &mut |out| self.0.model().copy_to(out))
    }

    /// A run's `model_hash`, which covers what decides recommendations and nothing else.
    pub fn model_hash(&self) -> String {
        self.0.model().hash().to_owned()
    }

    /// Whether it was trained on this user.
    pub fn has_user(&self, user: &str) -> Result<bool, Error> {
        Ok(self.0.find_user(user)?.is_some())
    }

    /// Whether it was trained on this item.
    pub fn has_item(&self, item: &str) -> bool {
        self.0.catalogue().find(item).is_some()
    }

    /// At most `k` items that the user does not have yet, best first. An unknown user gets the most popular.
    pub fn for_user(&self, user: &str, k: usize) -> Result<Vec<Recommendation>, Error> {
        match self.0.find_user(user)? {
            Some(user) => self.list(k, |lister| Ok(lister.for_users(once(user..user + 1))?.concat())),
            None => self.for_basket(&[], k),
        }
    }

    /// The same for a new user who has these items. Unknown ones are left out, and with none left
    /// the list is of the most popular.
    pub fn for_basket(&self, items: &[&str], k: usize) -> Result<Vec<Recommendation>, Error> {
        let known = Vec::from_iter(items.iter().filter_map(|item| self.0.catalogue().find(item)));
        self.list(k, |lister| lister.for_basket(&known))
    }

    /// At most `k` other items, nearest first.
    ///
    /// # Errors
    ///
    /// If the model does not have the item.
    pub fn similar(&self, item: &str, k: usize) -> Result<Vec<Recommendation>, Error> {
        let unknown = || Error::input(format!("the model has no item {}. Ask has_item first", text::quote(item)));
        Ok(self.named(&self.0.similar(self.0.catalogue().find(item).ok_or_else(unknown)?, k)?))
    }

    fn list(
        &self,
        k: usize,
        pick: impl FnOnce(&mut Lister) -> error::Result<Vec<Pick>>,
    ) -> error::Result<Vec<Recommendation>> {
        if k == 0 {
            return Ok(Vec::new());
        }
        let (session, rules) = (Session::open(DeviceChoice::Cpu)?, Rules { k, ..Rules::default() });
        let mut lister = self.0.lister(&rules, &|items, allowed| session.ranker(items, allowed))?;
        Ok(self.named(&pick(&mut lister)?))
    }

    fn named(&self, picks: &[Pick]) -> Vec<Recommendation> {
        let named = |Entry { id, label, value, .. }| Recommendation { item: id, label, score: value };
        self.0.entries(picks).into_iter().map(named).collect()
    }
}

impl fmt::Debug for Recommender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Recommender").field("model_hash", &self.model_hash()).finish_non_exhaustive()
    }
}
