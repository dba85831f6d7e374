//! Runs effects (the I/O that the workbench's state asks for) off the drawing thread, and returns their results as
//! events.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, timeout_at};

use super::analyses::ModelAnalysisCache;
use super::lookups::RecommenderCache;
use super::reply::ReplySender;
use super::setting_changes::SettingChangeCache;
use super::tables::{self, OpenTable};
use super::{browse, file_actions, planning, store_updates};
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
    /// Opens a path, or a copy of a run's config.
    Open,
    ReadTable,
    Distributions,
    ReadRows,
    PreviewExpression,
    FollowRun,
    CompareRuns,
    ListRuns,
    LookUp,
    MemoryPlan,
    ModelAnalysis,
    FeatureEffects,
    PartialDependence,
    Evaluation,
    RowExplanation,
    CompareTrials,
    TargetMeans,
}

pub struct Tasks {
    store: Store,
    /// The sending end of `events`. Each request gets a clone with its own cancel flag.
    reply: ReplySender,
    /// Each event comes with the cancel flag of the request that sent it.
    events: mpsc::Receiver<(Event, Arc<AtomicBool>)>,
    /// The cancel flag of the newest request of each kind.
    cancel_flags: HashMap<RequestKind, Arc<AtomicBool>>,
    /// The tasks that modify something, and so must not be cancelled.
    write_tasks: JoinSet<Option<Event>>,
    /// Asks the monitor thread for a snapshot of the GPUs and the host.
    snapshot_requests: mpsc::Sender<()>,
    recommender_cache: Arc<RecommenderCache>,
    table: Arc<OpenTable>,
    /// The index of the store's runs, from which listings are made.
    run_index: Arc<Mutex<Index>>,
    setting_change_cache: Arc<Mutex<SettingChangeCache>>,
    analysis_cache: Arc<ModelAnalysisCache>,
}

impl Tasks {
    pub fn new(store: Store, index: Index) -> Self {
        let (sender, events) = mpsc::channel(16);
        let reply = ReplySender { events: sender, is_cancelled: Arc::default() };
        let (snapshot_requests, mut snapshot_request_receiver) = mpsc::channel(1);
        let tasks = Self {
            store,
            reply,
            events,
            cancel_flags: HashMap::new(),
            write_tasks: JoinSet::new(),
            snapshot_requests,
            recommender_cache: Arc::default(),
            table: Arc::default(),
            run_index: Arc::new(Mutex::new(index)),
            setting_change_cache: Arc::default(),
            analysis_cache: Arc::default(),
        };
        spawn_read_task(tasks.reply.clone(), Event::Failed, move |reply| {
            let mut monitor = Monitor::open();
            while snapshot_request_receiver.blocking_recv().is_some() {
                reply.send(Event::MachineSampled(monitor.sample()))?;
            }
            Ok(())
        });
        tasks
    }

    pub fn start(&mut self, effect: Effect) {
        let store = self.store.clone();
        let to_launched_event = |result| Some(Event::RunLaunched(result));
        let to_sweep_event = |result| Some(Event::SweepLaunched(result));
        let event_if_failed = |result: Result<()>| result.err().map(Event::Failed);
        match effect {
            Effect::OpenPath(path) => {
                self.spawn_request(RequestKind::Open, move || browse::open(&path).map(Event::PathOpened))
            }
            Effect::CloneConfig(id) => self.spawn_request(RequestKind::Open, move || {
                runs::config_to_clone(&store, &id).map(|config| Event::ConfigCloned(id, config))
            }),
            // A timer requests the list of runs regularly. Let a listing that is in progress finish, since otherwise
            // one that takes longer than the timer's period would always be cancelled.
            Effect::ListRuns if self.is_in_progress(RequestKind::ListRuns) => {}
            Effect::ListRuns => self.list_runs(/* must_send */ false),
            Effect::ReadTable(data) => {
                self.close_table();
                let (table, to_failure_event) = (self.table.clone(), |error| Event::Table(TableEvent::Failed(error)));
                spawn_read_task(self.supersede_request(RequestKind::ReadTable), to_failure_event, move |reply| {
                    table.read(&data, reply)
                });
            }
            Effect::CancelTableRead => self.close_table(),
            Effect::ReadDistributions(columns) => {
                self.spawn_table_request(RequestKind::Distributions, |table, reply| table.distributions(columns, reply))
            }
            Effect::ReadRows(block) => {
                self.spawn_table_request(RequestKind::ReadRows, |table, _| table.read_cells(block))
            }
            Effect::ReadTargetMeans(fields) => {
                self.spawn_table_request(RequestKind::TargetMeans, |table, reply| table.target_means(fields, reply));
            }
            Effect::PreviewExpression(data, text) => {
                self.spawn_table_request(RequestKind::PreviewExpression, move |_, reply| {
                    tables::preview_expression(&data, text, reply)
                });
            }
            Effect::PlanMemory(request) => {
                // A request of `None` only cancels the previous request.
                spawn_read_task(self.supersede_request(RequestKind::MemoryPlan), planning::failure_event, |reply| {
                    request.map_or(Ok(()), |request| planning::read_plan_inputs(*request, reply))
                })
            }
            Effect::FollowRun(id) => {
                spawn_read_task(self.supersede_request(RequestKind::FollowRun), Event::Failed, move |reply| {
                    store_updates::follow(&store, &[id], Event::RunUpdated, reply)
                });
            }
            Effect::Compare(ids) => {
                spawn_read_task(self.supersede_request(RequestKind::CompareRuns), Event::Failed, move |reply| {
                    store_updates::compare(&store, &ids, reply)
                });
            }
            Effect::CompareTrials(ids) => {
                self.spawn_request(RequestKind::CompareTrials, move || store_updates::compare_with_first(&store, ids))
            }
            Effect::LookUp(id, query) => {
                // `InitialUser` is the first query whenever the Results screen opens a model. Drop the cache then,
                // since a resumed run has a new model under the same id.
                if query == LookupQuery::InitialUser {
                    self.recommender_cache = Arc::default();
                }
                let recommender_cache = self.recommender_cache.clone();
                spawn_read_task(self.supersede_request(RequestKind::LookUp), Event::Failed, move |reply| {
                    let answer = recommender_cache.answer(&store, &id, &query, reply);
                    reply.send(Event::LookupAnswered(id, query, answer))
                });
            }
            Effect::AnalyseModel(id, analysis_request) => {
                let kind = match analysis_request {
                    AnalysisRequest::LoadModel | AnalysisRequest::AnalyseRowSample => RequestKind::ModelAnalysis,
                    AnalysisRequest::FeatureEffects(_) => RequestKind::FeatureEffects,
                    AnalysisRequest::PartialDependence(_) => RequestKind::PartialDependence,
                    AnalysisRequest::Evaluation(_) => RequestKind::Evaluation,
                    AnalysisRequest::ExplainRow(_) => RequestKind::RowExplanation,
                };
                let analysis_cache = self.analysis_cache.clone();
                spawn_read_task(self.supersede_request(kind), Event::Failed, move |reply| {
                    analysis_cache.answer(&store, &id, analysis_request, reply)
                });
            }
            Effect::SetThreshold(id, threshold) => {
                let saved_result = Ok(AnalysisResult::ThresholdSaved(threshold));
                self.spawn_write_task(
                    move || {
                        runs::set_threshold(&store, &id, threshold).map(|()| Event::AnalysisAnswered(id, saved_result))
                    },
                    event_or_failure,
                );
            }
            Effect::Launch(config) => {
                self.spawn_write_task(move || launch(&store, TrainRequest::New(&config)), to_launched_event)
            }
            Effect::LaunchTune(config) => {
                self.spawn_write_task(move || launch(&store, TrainRequest::Tune(&config)), to_launched_event)
            }
            Effect::Replay(id) => self.spawn_write_task(
                move || launch(&store, TrainRequest::Replay { id: &id, device: None, path_overrides: &[] }),
                to_launched_event,
            ),
            Effect::Refit(id) => self.spawn_write_task(
                move || launch(&store, TrainRequest::Refit { id: &id, device: None }),
                to_launched_event,
            ),
            Effect::Resume(id, changes) => self.spawn_write_task(
                move || launch(&store, TrainRequest::Resume { id: &id, device: None, changes: &changes }),
                to_launched_event,
            ),
            Effect::LaunchSweep(config) => {
                self.spawn_write_task(move || sweep::launch(&store, SweepRequest::New(&config)), to_sweep_event)
            }
            Effect::ResumeSweep(id) => self.spawn_write_task(
                move || sweep::launch(&store, SweepRequest::Resume { id: &id, device: None, changes: &[] }),
                to_sweep_event,
            ),
            Effect::Stop(id) => self.spawn_write_task(move || store.request_stop(&id), event_if_failed),
            Effect::ReorderQueue(id, movement) => {
                self.spawn_write_task(move || Queue::of(&store).reorder(&id, movement), event_if_failed)
            }
            Effect::SetRunLabel(id, kind, text) => {
                self.spawn_write_task(move || file_actions::set_run_label(&store, &id, kind, &text), event_or_failure)
            }
            Effect::RemoveRuns(ids) => {
                // Close the cached model, since a deleted file uses disk space while it is open.
                self.recommender_cache = Arc::default();
                self.spawn_write_task(move || file_actions::remove_runs(&store, ids), event_or_failure);
            }
            Effect::Save(request) => {
                self.spawn_write_task(move || file_actions::save(&store, request), event_or_failure)
            }
            // While the GPU driver is slow to answer, requests are dropped rather than queued.
            Effect::SampleMachine => self.snapshot_requests.try_send(()).unwrap_or(()),
            // The event loop handles these itself.
            Effect::EditConfig(_) | Effect::Suspend | Effect::Quit => {}
        }
    }

    pub async fn next(&mut self) -> Event {
        loop {
            let event = tokio::select! {
                Some((event, is_cancelled)) = self.events.recv() => Some(event).filter(|_| !is_cancelled.load(Relaxed)),
                Some(task_result) = self.write_tasks.join_next() => {
                    // List the runs again, since a listing that began before the change would show the old state.
                    self.list_runs(/* must_send */ true);
                    task_result.ok().flatten()
                }
            };
            if let Some(event) = event {
                return event;
            }
        }
    }

    /// Waits up to `QUIT_TIMEOUT` for the tasks that modify something. Returns their events, and whether any of them
    /// is still unfinished.
    pub async fn finish(mut self) -> (Vec<Event>, bool) {
        let (deadline, mut events) = (Instant::now() + QUIT_TIMEOUT, Vec::new());
        while let Ok(Some(task_result)) = timeout_at(deadline, self.write_tasks.join_next()).await {
            events.extend(task_result.ok().flatten());
        }
        (events, !self.write_tasks.is_empty())
    }

    /// Whether the newest request of this kind is still running or has undelivered events. The task and each event hold
    /// a clone of the request's cancel flag, so the flag's reference count shows this.
    fn is_in_progress(&self, kind: RequestKind) -> bool {
        self.cancel_flags.get(&kind).is_some_and(|flag| Arc::strong_count(flag) > 1)
    }

    /// Cancels the previous request of this kind, and returns the `ReplySender` for a new one.
    fn supersede_request(&mut self, kind: RequestKind) -> ReplySender {
        let is_cancelled = Arc::<AtomicBool>::default();
        if let Some(older_flag) = self.cancel_flags.insert(kind, is_cancelled.clone()) {
            older_flag.store(true, Relaxed);
        }
        ReplySender { is_cancelled, ..self.reply.clone() }
    }

    /// Without `must_send`, the listing is sent only if it has changed.
    fn list_runs(&mut self, must_send: bool) {
        let (store, index, setting_changes) =
            (self.store.clone(), self.run_index.clone(), self.setting_change_cache.clone());
        spawn_read_task(self.supersede_request(RequestKind::ListRuns), Event::Failed, move |reply| {
            store_updates::send_listing(&store, &index, &setting_changes, must_send, reply)
        });
    }

    /// Drops the Data screen's table, and cancels the requests that read it.
    fn close_table(&mut self) {
        self.table = Arc::default();
        for kind in
            [RequestKind::ReadTable, RequestKind::Distributions, RequestKind::ReadRows, RequestKind::TargetMeans]
        {
            self.supersede_request(kind);
        }
    }

    fn spawn_table_request(
        &mut self,
        kind: RequestKind,
        work: impl FnOnce(&OpenTable, &ReplySender) -> Result<TableEvent> + Send + 'static,
    ) {
        let table = self.table.clone();
        spawn_read_task(self.supersede_request(kind), Event::Failed, move |reply| {
            reply.send(Event::Table(work(&table, reply)?))
        });
    }

    fn spawn_request(&mut self, kind: RequestKind, work: impl FnOnce() -> Result<Event> + Send + 'static) {
        spawn_read_task(self.supersede_request(kind), Event::Failed, |reply| reply.send(work()?));
    }

    /// Runs `work`, which modifies something and is never cancelled.
    fn spawn_write_task<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        to_event: fn(Result<T>) -> Option<Event>,
    ) {
        self.write_tasks.spawn(async move { to_event(run_blocking(work).await) });
    }
}

fn event_or_failure(result: Result<Event>) -> Option<Event> {
    Some(result.unwrap_or_else(Event::Failed))
}

/// A panic in `work` becomes an error, and the workbench goes on.
async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.unwrap_or_else(|panic| Err(Error::other(format!("a bug in Hothouse: {panic}"))))
}

/// Runs `work`, which modifies nothing and so can be cancelled. It sends its events through `reply`. If it fails,
/// `to_failure_event` makes the event that reports the error.
fn spawn_read_task(
    reply: ReplySender,
    to_failure_event: fn(Error) -> Event,
    work: impl FnOnce(&ReplySender) -> Result<()> + Send + 'static,
) {
    tokio::spawn(async move {
        let task_reply = reply.clone();
        if let Err(error) = run_blocking(move || work(&task_reply)).await {
            reply.send_async(to_failure_event(error)).await;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts tasks in a temporary store, and returns the error message of the first event.
    fn next_error_message(start: impl AsyncFnOnce(&mut Tasks)) -> String {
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
    fn newer_request_discards_older_queued_result() {
        let message = next_error_message(async |tasks| {
            tasks.supersede_request(RequestKind::Open).send_async(Event::Failed(Error::other("older"))).await;
            tasks.spawn_request(RequestKind::Open, || Err(Error::other("newer")));
        });
        assert_eq!(message, "newer");
    }

    #[test]
    fn a_task_that_panics_is_reported() {
        let message =
            next_error_message(async |tasks| tasks.spawn_request(RequestKind::Open, || panic!("out of range")));
        assert!(message.contains("a bug in Hothouse") && message.contains("out of range"), "{message}");
    }
}
