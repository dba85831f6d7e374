//! Runs effects off the drawing thread, and returns their results as events.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, timeout_at};

use super::lineage::ConfigChangeCache;
use super::lookups::OpenModel;
use super::reply::Reply;
use super::studies::OpenStudy;
use super::tables::{self, OpenTable};
use super::{browse, follow, jobs, planning};
use crate::monitor::Monitor;
use crate::runs::{self, Index, Queue, Store};
use crate::service::sweep::{self, SweepRequest};
use crate::service::train::{TrainRequest, launch};
use crate::support::error::{Error, Result};
use crate::workbench::screens::results::analysis::{AnalysisRequest, AnalysisResult};
use crate::workbench::screens::results::lookups::LookupQuery;
use crate::workbench::shell::app::{Effect, Event, TableEvent};

/// How long quitting waits for a save or a launch that is under way.
const QUIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A category of request in which each new request cancels the previous one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum RequestKind {
    Open,
    Table,
    Distributions,
    Rows,
    Expression,
    Follow,
    Compare,
    List,
    LookUp,
    Plan,
    ModelStudy,
    Effects,
    Dependence,
    Evaluation,
    Row,
    Rank,
    TargetMeans,
}

pub struct Tasks {
    store: Store,
    reply: Reply,
    events: mpsc::Receiver<(Event, Arc<AtomicBool>)>,
    cancel_flags: HashMap<RequestKind, Arc<AtomicBool>>,
    /// The tasks that modify something, and so must not be cancelled.
    changes: JoinSet<Option<Event>>,
    sample_requests: mpsc::Sender<()>,
    model: Arc<OpenModel>,
    table: Arc<OpenTable>,
    index: Arc<Mutex<Index>>,
    lineage: Arc<Mutex<ConfigChangeCache>>,
    study: Arc<OpenStudy>,
}

impl Tasks {
    pub fn new(store: Store, index: Index) -> Self {
        let (sender, events) = mpsc::channel(16);
        let reply = Reply { events: sender, is_stale: Arc::default() };
        let (sample_requests, mut requests) = mpsc::channel(1);
        let tasks = Self {
            store,
            reply,
            events,
            cancel_flags: HashMap::new(),
            changes: JoinSet::new(),
            sample_requests,
            model: Arc::default(),
            table: Arc::default(),
            index: Arc::new(Mutex::new(index)),
            lineage: Arc::default(),
            study: Arc::default(),
        };
        spawn_read(tasks.reply.clone(), Event::Failed, move |reply| {
            let mut monitor = Monitor::open();
            while requests.blocking_recv().is_some() {
                reply.send(Event::Sampled(monitor.sample()))?;
            }
            Ok(())
        });
        tasks
    }

    pub fn start(&mut self, effect: Effect) {
        let store = self.store.clone();
        let launched = |result| Some(Event::Launched(result));
        let swept = |result| Some(Event::SweepLaunched(result));
        let if_failed = |result: Result<()>| result.err().map(Event::Failed);
        match effect {
            Effect::Open(path) => self.ask(RequestKind::Open, move || browse::open(&path).map(Event::Opened)),
            Effect::Clone(id) => self.ask(RequestKind::Open, move || {
                runs::config_to_clone(&store, &id).map(|config| Event::Cloned(id, config))
            }),
            // Let a listing in progress finish. Otherwise one that is slower than the tick would always be cancelled.
            Effect::List
                if self.cancel_flags.get(&RequestKind::List).is_some_and(|kind| Arc::strong_count(kind) > 1) => {}
            Effect::List => self.list(false),
            Effect::ReadTable(data) => {
                self.close_table();
                let (table, failed) = (self.table.clone(), |error| Event::Table(TableEvent::Failed(error)));
                spawn_read(self.supersede(RequestKind::Table), failed, move |reply| table.read(&data, reply));
            }
            Effect::CancelTable => self.close_table(),
            Effect::ReadDistributions(columns) => {
                self.ask_table(RequestKind::Distributions, |table, reply| table.distributions(columns, reply))
            }
            Effect::ReadRows(block) => self.ask_table(RequestKind::Rows, |table, _| table.rows(block)),
            Effect::ReadTargetMeans(fields) => {
                self.ask_table(RequestKind::TargetMeans, |table, reply| table.target_means(fields, reply));
            }
            Effect::TryExpression(data, text) => {
                self.ask_table(RequestKind::Expression, move |_, reply| tables::try_expression(&data, text, reply));
            }
            Effect::Plan(request) => spawn_read(self.supersede(RequestKind::Plan), planning::failed, |reply| {
                request.map_or(Ok(()), |request| planning::read(*request, reply))
            }),
            Effect::Follow(id) => {
                spawn_read(self.supersede(RequestKind::Follow), Event::Failed, move |reply| {
                    follow::follow(&store, &[id], Event::RunUpdated, reply)
                });
            }
            Effect::Compare(ids) => {
                spawn_read(self.supersede(RequestKind::Compare), Event::Failed, move |reply| {
                    follow::compare(&store, &ids, reply)
                });
            }
            Effect::Rank(ids) => self.ask(RequestKind::Rank, move || follow::rank(&store, ids)),
            Effect::LookUp(id, query) => {
                // Results sends this query first for each model. Drop the cache, since a resumed run has a new model
                // under the same id.
                if query == LookupQuery::InitialUser {
                    self.model = Arc::default();
                }
                let model = self.model.clone();
                spawn_read(self.supersede(RequestKind::LookUp), Event::Failed, move |reply| {
                    let answer = model.answer(&store, &id, &query, reply);
                    reply.send(Event::LookupAnswered(id, query, answer))
                });
            }
            Effect::Explain(id, analysis_request) => {
                let kind = match analysis_request {
                    AnalysisRequest::Model | AnalysisRequest::Sample => RequestKind::ModelStudy,
                    AnalysisRequest::Effects(_) => RequestKind::Effects,
                    AnalysisRequest::Dependence(_) => RequestKind::Dependence,
                    AnalysisRequest::Evaluation(_) => RequestKind::Evaluation,
                    AnalysisRequest::Row(_) => RequestKind::Row,
                };
                let study = self.study.clone();
                spawn_read(self.supersede(kind), Event::Failed, move |reply| {
                    study.answer(&store, &id, analysis_request, reply)
                });
            }
            Effect::SetThreshold(id, threshold) => {
                let saved = Ok(AnalysisResult::ThresholdSaved(threshold));
                self.change(
                    move || runs::set_threshold(&store, &id, threshold).map(|()| Event::AnalysisAnswered(id, saved)),
                    or_failed,
                );
            }
            Effect::Launch(config) => self.change(move || launch(&store, TrainRequest::New(&config)), launched),
            Effect::LaunchTune(config) => self.change(move || launch(&store, TrainRequest::Tune(&config)), launched),
            Effect::Replay(id) => self.change(
                move || launch(&store, TrainRequest::Replay { id: &id, device: None, path_overrides: &[] }),
                launched,
            ),
            Effect::Refit(id) => {
                self.change(move || launch(&store, TrainRequest::Refit { id: &id, device: None }), launched)
            }
            Effect::Resume(id, changes) => self.change(
                move || launch(&store, TrainRequest::Resume { id: &id, device: None, changes: &changes }),
                launched,
            ),
            Effect::LaunchSweep(config) => {
                self.change(move || sweep::launch(&store, SweepRequest::New(&config)), swept)
            }
            Effect::ResumeSweep(id) => self.change(
                move || sweep::launch(&store, SweepRequest::Resume { id: &id, device: None, changes: &[] }),
                swept,
            ),
            Effect::Stop(id) => self.change(move || store.request_stop(&id), if_failed),
            Effect::Reorder(id, to) => self.change(move || Queue::of(&store).reorder(&id, to), if_failed),
            Effect::Label(id, label, text) => self.change(move || jobs::label(&store, &id, label, &text), or_failed),
            Effect::Remove(ids) => {
                // Close the cached model, since a deleted file uses disk space while it is open.
                self.model = Arc::default();
                self.change(move || jobs::remove(&store, ids), or_failed);
            }
            Effect::Save(save) => self.change(move || jobs::save(&store, save), or_failed),
            // While the driver is slow to answer, requests are dropped rather than queued.
            Effect::Sample => self.sample_requests.try_send(()).unwrap_or(()),
            Effect::Edit(_) | Effect::Suspend | Effect::Quit => {}
        }
    }

    pub async fn next(&mut self) -> Event {
        loop {
            let event = tokio::select! {
                Some((event, is_stale)) = self.events.recv() => Some(event).filter(|_| !is_stale.load(Relaxed)),
                Some(ended) = self.changes.join_next() => {
                    // List the runs again, since a listing that began before the change would show the old state.
                    self.list(true);
                    ended.ok().flatten()
                }
            };
            if let Some(event) = event {
                return event;
            }
        }
    }

    /// Waits up to `QUIT_TIMEOUT` for pending changes. Returns their events, and whether any are still unfinished.
    pub async fn finish(mut self) -> (Vec<Event>, bool) {
        let (deadline, mut events) = (Instant::now() + QUIT_TIMEOUT, Vec::new());
        while let Ok(Some(ended)) = timeout_at(deadline, self.changes.join_next()).await {
            events.extend(ended.ok().flatten());
        }
        (events, !self.changes.is_empty())
    }

    fn supersede(&mut self, kind: RequestKind) -> Reply {
        let is_stale = Arc::<AtomicBool>::default();
        if let Some(older) = self.cancel_flags.insert(kind, is_stale.clone()) {
            older.store(true, Relaxed);
        }
        Reply { is_stale, ..self.reply.clone() }
    }

    fn list(&mut self, must_send: bool) {
        let (store, index, lineage) = (self.store.clone(), self.index.clone(), self.lineage.clone());
        spawn_read(self.supersede(RequestKind::List), Event::Failed, move |reply| {
            follow::list(&store, &index, &lineage, must_send, reply)
        });
    }

    fn close_table(&mut self) {
        self.table = Arc::default();
        for kind in [RequestKind::Table, RequestKind::Distributions, RequestKind::Rows, RequestKind::TargetMeans] {
            self.supersede(kind);
        }
    }

    fn ask_table(
        &mut self,
        kind: RequestKind,
        work: impl FnOnce(&OpenTable, &Reply) -> Result<TableEvent> + Send + 'static,
    ) {
        let table = self.table.clone();
        spawn_read(self.supersede(kind), Event::Failed, move |reply| reply.send(Event::Table(work(&table, reply)?)));
    }

    fn ask(&mut self, kind: RequestKind, work: impl FnOnce() -> Result<Event> + Send + 'static) {
        spawn_read(self.supersede(kind), Event::Failed, |reply| reply.send(work()?));
    }

    fn change<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        to_event: fn(Result<T>) -> Option<Event>,
    ) {
        self.changes.spawn(async move { to_event(blocking(work).await) });
    }
}

fn or_failed(result: Result<Event>) -> Option<Event> {
    Some(result.unwrap_or_else(Event::Failed))
}

/// A panic in `work` becomes an error, and the workbench goes on.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.unwrap_or_else(|panic| Err(Error::other(format!("a bug in Hothouse: {panic}"))))
}

fn spawn_read(reply: Reply, failed: fn(Error) -> Event, work: impl FnOnce(&Reply) -> Result<()> + Send + 'static) {
    tokio::spawn(async move {
        let task_reply = reply.clone();
        if let Err(error) = blocking(move || work(&task_reply)).await {
            reply.deliver(failed(error)).await;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next event's message, from tasks in a store of their own.
    fn next_message(start: impl AsyncFnOnce(&mut Tasks)) -> String {
        let folder = tempfile::tempdir().unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let store = Store::open(Some(folder.path())).unwrap();
            let mut tasks = Tasks::new(store.clone(), Index::new(&store));
            start(&mut tasks).await;
            match tasks.next().await {
                Event::Failed(error) => error.to_string(),
                other => panic!("{other:?}"),
            }
        })
    }

    #[test]
    fn an_answer_already_on_its_way_loses_to_a_newer_request() {
        let message = next_message(async |tasks| {
            tasks.supersede(RequestKind::Open).deliver(Event::Failed(Error::other("older"))).await;
            tasks.ask(RequestKind::Open, || Err(Error::other("newer")));
        });
        assert_eq!(message, "newer");
    }

    #[test]
    fn a_task_that_panics_is_reported() {
        let message = next_message(async |tasks| tasks.ask(RequestKind::Open, || panic!("out of range")));
        assert!(message.contains("a bug in Hothouse") && message.contains("out of range"), "{message}");
    }
}
