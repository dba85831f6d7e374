//! `hothouse recommend`

mod item_list;
pub mod table;

use std::iter::once;
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::json;

use self::item_list::ItemList;
use self::table::{recommendation_batch, recommendation_fields};
use super::destination::Destination;
use super::{Context, MODEL_HELP, output};
use crate::config::DeviceChoice;
use crate::data::{self, Batch};
use crate::engine::backend::Session;
use crate::engine::progress::Side;
use crate::engine::recommenders::recommend::{Lister, Recommender, Rules};
use crate::support::error::Result;
use crate::support::{text, units};

const EXAMPLES: &str = "\
Examples:
  hothouse recommend last --user 17850 13047 -k 5
  hothouse recommend last --items 85123A,22423 --only in-stock.txt
  hothouse recommend shop.safetensors --all -o lists.parquet";

const POPULAR: &str = "listing the most popular items, marked as a fallback";

/// With `--all`, a batch has at most about this many rows, and this many values of users' vectors.
const BATCH_ROWS: usize = 1 << 20;
const BATCH_VALUES: usize = 16 << 20;

/// List the best items for known users, for a new basket or for everyone
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("whom").required(true))]
#[command(override_usage = "hothouse recommend <RUN> (--user <ID>... | --items <ID,ID> | --all) [OPTIONS]")]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    run: String,
    /// These users; one that the model does not know gets the popular items
    #[arg(long, group = "whom", value_name = "ID", num_args = 1.., allow_negative_numbers = true)]
    user: Vec<String>,
    /// A new user who has these items
    #[arg(long, group = "whom", value_name = "ID,ID", num_args = 1.., allow_negative_numbers = true)]
    items: Vec<String>,
    /// Every user of the model
    #[arg(long, group = "whom")]
    all: bool,
    /// The most items in a list
    #[arg(short, value_name = "N", default_value = "10", value_parser = list_length, allow_negative_numbers = true)]
    k: usize,
    /// Also list items that the user already has [default for a run with eval.include_seen]
    #[arg(long)]
    include_seen: bool,
    /// List only items that are new to the user, even for a run with eval.include_seen
    #[arg(long, conflicts_with = "include_seen")]
    exclude_seen: bool,
    /// List only the items in this file, one id a line
    #[arg(long, value_name = "FILE")]
    only: Option<PathBuf>,
    /// Never list the items in this file
    #[arg(long, value_name = "FILE")]
    exclude: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N [default: auto with --all, else cpu]
    #[arg(long)]
    device: Option<DeviceChoice>,
    /// A .csv, .parquet or .jsonl file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn list_length(typed: &str) -> Result<usize, &'static str> {
    typed.parse().ok().filter(|k| *k > 0).ok_or("give a whole number, 1 or more")
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let lists: Vec<_> = args.only.iter().chain(&args.exclude).map(PathBuf::as_path).collect();
    let destination = Destination::new(args.output.as_deref(), &args.run, &lists, context)?;
    let format = destination.table_format(context)?;
    let recommender = Recommender::new(context.store()?.find_factors(&args.run)?)?;
    let mut job = Job { recommender: &recommender, notes: Notes::default() };
    job.check_final_fit(&args.run, context)?;
    let mut rules = Rules { allowed: job.allowed(&args, context)?, ..recommender.default_rules(args.k) };
    rules.include_seen = args.include_seen || (rules.include_seen && !args.exclude_seen);

    // Opening a GPU takes longer than ranking for a few users, and neighbours are summed on the host.
    let is_heavy = args.all && !recommender.has_neighbors();
    let session = Session::open(args.device.unwrap_or(if is_heavy { DeviceChoice::Auto } else { DeviceChoice::Cpu }))?;
    let mut lister = recommender.lister(&rules, &|items, allowed| session.ranker(items, allowed))?;
    let fields = recommendation_fields(&recommender);
    let rows = if args.all {
        destination.write_table(format, &fields, all_users_batches(&recommender, &mut lister, args.k))?
    } else if args.items.is_empty() {
        destination.write_table(format, &fields, once(job.users(&args.user, &mut lister)))?
    } else {
        destination.write_table(format, &fields, once(job.basket(&args.items, &mut lister)))?
    };
    job.only_returns(&lister.only_returns)?;
    destination.report_table(rows, json!(job.notes), context)
}

fn all_users_batches(
    recommender: &Recommender,
    lister: &mut Lister,
    k: usize,
) -> impl ExactSizeIterator<Item = Result<Batch>> {
    let model = recommender.model();
    let size = (BATCH_ROWS / k.min(model.count(Side::Items))).clamp(1, BATCH_VALUES / model.terms().width().max(1));
    model.all(Side::Users).step_by(size).map(move |first| {
        let users = first..model.count(Side::Users).min(first + size);
        let ids = model.ids(Side::Users, users.clone())?;
        let ids: Vec<_> = (0..ids.len()).map(|user| Some(ids.get(user))).collect();
        let lists = lister.for_users(once(users.clone()))?;
        Ok(recommendation_batch(recommender, &ids, &lists, &recommender.reasons_for_users(users, &lists)?))
    })
}

struct Job<'a> {
    recommender: &'a Recommender,
    notes: Notes,
}

/// What was said on stderr, for `--json` to repeat.
#[derive(Default, Serialize)]
struct Notes {
    unknown_users: Vec<String>,
    unknown_items: Vec<String>,
    warnings: Vec<String>,
}

impl Job<'_> {
    /// Warns if `run` still serves its validation model, as a stopped run and a sweep's losing trial do.
    fn check_final_fit(&mut self, run: &str, context: &Context) -> Result<()> {
        let store = context.store()?;
        if let Some(warning) = store.find(run).ok().and_then(|id| store.missing_final_fit(&id)) {
            self.notes.warn(warning);
        }
        Ok(())
    }

    fn allowed(&mut self, args: &Args, context: &Context) -> Result<Option<Vec<bool>>> {
        if args.only.is_none() && args.exclude.is_none() {
            return Ok(None);
        }
        let store = context.store()?;
        let trained_on = store.find(&args.run).and_then(|id| store.config(&id)).ok().and_then(|run| run.data.item);
        let columns: Vec<_> = trained_on.as_deref().into_iter().chain(["item", "item_id"]).collect();
        let mut allowed = vec![args.only.is_none(); self.recommender.catalogue().ids.len()];
        for (path, is_allowed) in [(&args.only, true), (&args.exclude, false)] {
            let Some(path) = path else { continue };
            self.listed(path, &columns)?.into_iter().for_each(|item| allowed[item as usize] = is_allowed);
        }
        if !allowed.contains(&true) {
            self.notes.warn("--only and --exclude leave no item to recommend".to_owned());
        }
        Ok(Some(allowed))
    }

    fn listed(&mut self, path: &Path, columns: &[&str]) -> Result<Vec<u32>> {
        let (list, name) = (ItemList::read(path, columns, self.recommender.catalogue())?, path.display().to_string());
        if let Some(header) = list.header.filter(|header| !columns.contains(&header.as_str())) {
            output::note(&format!("{name} begins with {}, which is no item: taken as a header", text::quote(&header)));
        }
        self.notes.unknown_items(&name, list.unknown);
        Ok(list.known)
    }

    fn users(&mut self, typed: &[String], lister: &mut Lister) -> Result<Batch> {
        let recommender = self.recommender;
        let mut users = IndexSet::new();
        for id in text::split_at_commas(typed, |id| recommender.find_user(id).is_ok_and(|user| user.is_some())) {
            users.insert(match recommender.find_user(&id)? {
                Some(user) => (recommender.model().id(Side::Users, user)?, Some(user)),
                None => (id, None),
            });
        }
        let unknown: Vec<_> = users.iter().filter(|(_, user)| user.is_none()).map(|(id, _)| id.clone()).collect();
        if !unknown.is_empty() {
            let (count, names) = (units::counted(unknown.len() as u64, "unknown user"), data::list(&unknown));
            self.notes.warn(format!("{count} ({names}): {POPULAR}"));
            self.notes.unknown_users = unknown;
        }

        let known = users.iter().filter_map(|(_, user)| user.map(|user| user..user + 1));
        let mut ranked = lister.for_users(known)?.into_iter();
        let mut lists = Vec::new();
        for (id, user) in &users {
            lists.push(match user {
                Some(_) => ranked.next().unwrap_or_default(),
                None => lister.for_unknown_user(id)?,
            });
        }
        let idle: Vec<_> =
            users.iter().zip(&lists).filter(|(_, list)| list.picks.is_empty()).map(|((id, _), _)| id).collect();
        if !idle.is_empty() {
            self.notes.warn(format!("no item is left to recommend to {}", data::list(&idle)));
        }
        let ids: Vec<_> = users.iter().map(|(id, _)| Some(id.as_str())).collect();
        let mut reasons = Vec::new();
        for ((_, user), list) in users.iter().zip(&lists) {
            reasons.extend(match user {
                Some(user) => recommender.reasons_for_users(*user..user + 1, std::slice::from_ref(list))?,
                None => recommender.reasons_for_basket(&[], list)?,
            });
        }
        Ok(recommendation_batch(recommender, &ids, &lists, &reasons))
    }

    fn only_returns(&mut self, users: &[usize]) -> Result<()> {
        let ids =
            users.iter().map(|&user| self.recommender.model().id(Side::Users, user)).collect::<Result<Vec<_>>>()?;
        if !ids.is_empty() {
            let (count, names) = (units::counted(ids.len() as u64, "user"), data::list(&ids));
            self.notes.warn(format!("{count} with only returns in training ({names}): {POPULAR}"));
        }
        Ok(())
    }

    fn basket(&mut self, typed: &[String], lister: &mut Lister) -> Result<Batch> {
        let catalogue = self.recommender.catalogue();
        let basket = ItemList::of(text::split_at_commas(typed, |id| catalogue.find(id).is_some()), catalogue);
        self.notes.unknown_items("the basket", basket.unknown);
        if basket.known.is_empty() {
            self.notes.warn(format!("the basket has no known item: {POPULAR}"));
        } else if !basket.known.iter().any(|&item| catalogue.is_wanted(item)) {
            self.notes.warn(format!("the basket's items have only returns in training: {POPULAR}"));
        }
        let list = lister.for_basket(&basket.known)?;
        if list.picks.is_empty() {
            self.notes.warn("no item is left to recommend for the basket".to_owned());
        }
        let reasons = self.recommender.reasons_for_basket(&basket.known, &list)?;
        Ok(recommendation_batch(self.recommender, &[None], &[list], &reasons))
    }
}

impl Notes {
    fn warn(&mut self, warning: String) {
        output::warn(&warning);
        self.warnings.push(warning);
    }

    fn unknown_items(&mut self, place: &str, unknown: Vec<String>) {
        let unknown: Vec<_> = unknown.into_iter().collect::<IndexSet<_>>().into_iter().collect();
        if !unknown.is_empty() {
            let count = units::counted(unknown.len() as u64, "unknown item");
            self.warn(format!("{place} has {count}, left out: {}", data::list(&unknown)));
            self.unknown_items.extend(unknown);
        }
    }
}
