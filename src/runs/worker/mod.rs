//! The worker: trains a stored run in this process, from reading its config to saving its model.
//!
//! A run starts with its validation stage, which holds rows out to score the run's first model and choose its number of
//! rounds. Later stages may follow, such as the other cross-validation folds, and the final fit, which trains on every
//! row. A rank is one MPI process of a run on several devices.

mod background_load;
pub(super) mod cache;
pub(super) mod cross_validation;
mod ensemble_stages;
pub(super) mod final_fit;
pub(super) mod gpu_processes;
mod half_life;
pub(super) mod later_stage_data;
pub(super) mod later_stages;
pub(super) mod launch;
mod leakage_check;
pub(super) mod memory_usage;
pub(super) mod out_of_time;
pub(super) mod prepared;
pub(super) mod program;
pub(super) mod ranks;
mod recommender_test_set;
mod recommender_tuning;
pub(super) mod recorder;
pub(super) mod reporter;
pub(super) mod stopping;

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::background_load::BackgroundLoad;
use self::cache::BinCache;
use self::later_stages::LaterStages;
use self::prepared::{LoadedData, PreparedData};
use self::recorder::Recorder;
use self::stopping::StopRequests;
use super::queue::{DeviceLease, DeviceRequest};
use super::retrain::resume;
use super::search::SearchBudget;
use super::store::STOP_FILE;
use super::store::folders::EntryKind;
use super::store::heartbeat::Heartbeat;
use super::tune::CandidateFiles;
use super::{NewRun, Queue, Record, Status, Store, plan, record, sweep};
use crate::cluster::{Communicator, MpiLaunch};
use crate::config::{Config, DeviceChoice};
use crate::data::StepProgress;
use crate::engine::backend::{Session, has_gpu_driver};
use crate::engine::progress::{Observer, Progress, StopReason};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

/// Shows progress on the worker's terminal. While a model trains, it is called from a thread that is not training.
pub trait ProgressDisplay: Send {
    /// No device has enough free capacity yet. `reason` says why, as a clause that can be part of a sentence.
    fn show_waiting(&mut self, _reason: &str) {}

    /// The device is open, and the data is about to be read.
    fn show_device_opened(&mut self, _record: &Record) {}

    /// Called while the data is being read, and between folds.
    fn show_data_progress(&mut self, _progress: StepProgress) {}

    /// Called up to ten times a second, with the most recent report.
    fn show_training_progress(&mut self, _record: &Record, _latest: &Progress) {}

    /// Training has ended, and the model is about to be written.
    fn show_saving(&mut self) {}

    /// Called up to ten times a second while `tune` is searching.
    fn show_tuning(&mut self, _record: &Record) {}

    /// One of a sweep's trials has ended.
    fn show_trial_ended(&mut self, _trial: &Record) {}
}

pub struct NoDisplay;

impl ProgressDisplay for NoDisplay {}

/// How a program that uses the library follows and stops a run.
pub struct TrainingHooks<'a> {
    /// Sees the validation stage's progress on the training thread, and may stop it.
    pub observer: &'a mut dyn Observer,
    pub display: &'a mut dyn ProgressDisplay,
    /// Setting this flag stops the run, just as Ctrl-C stops the `hothouse` command.
    pub stop: Arc<AtomicBool>,
}

pub struct ForegroundResult {
    pub record: Record,
    /// Whether a signal ended the run, rather than its config or `hothouse stop`.
    pub interrupted: bool,
}

impl NewRun {
    /// Trains in the foreground, with its own signal handlers. If the run is rejected before its first round, a new run
    /// is deleted and a resumed run is left unchanged. `communicator` is `Some` if an MPI launcher started this process
    /// as rank 0.
    pub fn train_in_foreground(
        self,
        communicator: Option<&Communicator>,
        display: &mut dyn ProgressDisplay,
    ) -> Result<ForegroundResult> {
        let mut worker = Worker { communicator, ..Worker::in_this_process(&self.store, self.record.clone())? };
        worker
            .train_or_start_ranks(&self.lock.file, display)
            .map_err(|error| launch::undo_launch(&self.store, &self.record, error))?;
        let interrupted = worker.was_stopped_early && worker.was_signalled();
        // The record is read again, since the run may have been renamed during training.
        Ok(ForegroundResult { record: self.store.record(&self.record.id).unwrap_or(worker.record), interrupted })
    }

    /// Trains on the calling thread of a program that uses the library, with no signal handlers and no bin cache. A run
    /// that stopped early is an error only if it has no model.
    pub fn train_in_process(self, TrainingHooks { observer, display, stop }: TrainingHooks) -> Result<Record> {
        let stop = StopRequests::with_flag(self.store.file_path(&self.record.id, STOP_FILE)?, stop);
        let record = Record { pid: Some(std::process::id()), ..self.record.clone() };
        let mut worker = Worker { observer: Some(observer), ..Worker::new(&self.store, record, stop) };
        let result = worker.train_or_start_ranks(&self.lock.file, display);
        let has_model = worker.record.model_hash.is_some();
        let is_resumed_run = self.record.is_starting_to_resume();
        let new_run_stopped_with_model = !is_resumed_run && worker.record.status == Status::Stopped && has_model;
        match result {
            Err(_) if new_run_stopped_with_model => Ok(worker.record),
            Err(error) => Err(launch::undo_launch(&self.store, &self.record, error)),
            Ok(()) if has_model => Ok(worker.record),
            Ok(()) => Err(Error::Interrupted),
        }
    }
}

/// The entry point of a detached worker, which has inherited the lock of a run or sweep from its parent process.
pub fn run_detached_worker(store: &Store, id: &str) -> Result<()> {
    if store.status(id)? != Status::Queued {
        return Err(Error::input(format!("{id} is not waiting for a worker")));
    }
    rustix::process::setsid().map_err(|error| Error::other(format!("cannot leave the terminal's session: {error}")))?;
    // The heartbeat keeps updating a file in the folder, to show that the worker is alive.
    let _heartbeat = Heartbeat::start(&store.folder(id)?);
    // The parent process waits for this newline, unless it has already exited.
    let signal_ready = || drop(writeln!(std::io::stdout()));
    if EntryKind::of(id) == EntryKind::Sweeps {
        let mut sweep_worker = sweep::SweepWorker::in_this_process(store, store.sweep(id)?)?;
        signal_ready();
        return sweep_worker.run(&mut NoDisplay);
    }
    // Under an MPI launcher, a run can detach only if it has a single rank, which the default communicator stands for.
    let communicator = MpiLaunch::detect().map(|_| Communicator::default());
    let mut worker =
        Worker { communicator: communicator.as_ref(), ..Worker::in_this_process(store, store.record(id)?)? };
    signal_ready();
    // The parent process passed the lock file as standard input.
    worker.train_or_start_ranks(&std::io::stdin(), &mut NoDisplay)
}

/// The entry point of rank 0, when a worker has started the MPI ranks itself.
pub fn run_as_rank_zero(store: &Store, id: &str, communicator: Option<&Communicator>) -> Result<()> {
    if communicator.is_none_or(Communicator::is_single_rank) || store.status(id)? != Status::Queued {
        return Err(Error::input(format!("{id} is not waiting for ranks")));
    }
    // Rank 0 needs its own heartbeat (a file that it keeps updating to show that it is alive), because the ranks go on
    // if the worker that started them is killed.
    let _heartbeat = Heartbeat::start(&store.folder(id)?);
    Worker { communicator, ..Worker::in_this_process(store, store.record(id)?)? }.train_and_record(&mut NoDisplay)
}

impl Record {
    /// Whether the run has been resumed, and has not begun a round since.
    fn is_starting_to_resume(&self) -> bool {
        self.status_before_resume.is_some()
    }

    /// Whether the run has ever begun a round of training, even if that was before a resume.
    fn has_reached_first_round(&self) -> bool {
        self.started.is_some()
    }
}

struct Worker<'a> {
    store: &'a Store,
    record: Record,
    stop: StopRequests,
    /// The run's position in the queue of runs that are waiting for a device.
    queue_position: i64,
    was_stopped_early: bool,
    /// `Some` if an MPI launcher started this process.
    communicator: Option<&'a Communicator>,
    /// The caller's observer, when the run is trained through the library.
    observer: Option<&'a mut dyn Observer>,
}

impl<'a> Worker<'a> {
    fn new(store: &'a Store, record: Record, stop: StopRequests) -> Self {
        Self {
            store,
            record,
            stop,
            queue_position: DeviceRequest::next_position(),
            was_stopped_early: false,
            communicator: None,
            observer: None,
        }
    }

    /// Installs signal handlers, and records this process as the run's worker.
    fn in_this_process(store: &'a Store, record: Record) -> Result<Self> {
        let stop = StopRequests::install_signal_handlers(store.file_path(&record.id, STOP_FILE)?)?;
        let record = Record { pid: Some(std::process::id()), ..record };
        store.save_record(&record)?;
        Ok(Self::new(store, record, stop))
    }

    /// For a run that stopped early, whether a signal was the cause. If there are several ranks and this process had no
    /// request to stop, another rank must have received the signal.
    fn was_signalled(&self) -> bool {
        let has_several_ranks = self.record.ranks > Some(1);
        let has_no_stop_request = || self.stop.check().is_ok();
        self.stop.is_signalled() || (has_several_ranks && has_no_stop_request())
    }

    /// Trains in this process, unless the config asks for ranks and no MPI launcher has started them. In that case it
    /// starts the ranks, and their rank 0 trains.
    fn train_or_start_ranks(&mut self, lock_file: &dyn AsFd, display: &mut dyn ProgressDisplay) -> Result<()> {
        let (store, record_at_launch) = (self.store, self.record.clone());
        let has_mpi_launcher = self.communicator.is_some();
        let rank_count_to_start = match resume::pending_config(store, &record_at_launch) {
            Ok(config) if !has_mpi_launcher => ranks::rank_count_to_start(&config),
            // If the config cannot be read, training reports that.
            _ => Ok(None),
        };
        let Some(rank_count) = rank_count_to_start.transpose() else { return self.train_and_record(display) };
        let lock_file =
            lock_file.as_fd().try_clone_to_owned().map(File::from).map_err(|error| Error::other(error.to_string()));
        let result = rank_count.and_then(|rank_count| {
            ranks::run_ranks(store, &record_at_launch.id, rank_count, lock_file?, &self.stop, display)
        });
        self.record = store.record_without_liveness_check(&record_at_launch.id)?;
        self.was_stopped_early = self.record.status == Status::Stopped;
        match result {
            Ok(()) => self.record.error.as_ref().map_or(Ok(()), |failure| Err(failure.into())),
            Err(error) => record_final_status(store, &mut self.record, record_at_launch, Err(error)),
        }
    }

    /// Trains, and records the final status whether or not training succeeded.
    fn train_and_record(&mut self, display: &mut dyn ProgressDisplay) -> Result<()> {
        let _span = tracing::info_span!("run", id = self.record.id.as_str()).entered();
        let record_at_launch = self.record.clone();
        let stop_reason = self.train(display);
        self.was_stopped_early = matches!(stop_reason, Ok(StopReason::Stopped) | Err(Error::Interrupted));
        record_final_status(self.store, &mut self.record, record_at_launch, stop_reason)
    }

    fn train(&mut self, display: &mut dyn ProgressDisplay) -> Result<StopReason> {
        let config = resume::take_pending_config(self.store, &self.record)?;
        if let Some(communicator) = self.communicator.filter(|communicator| !communicator.is_single_rank()) {
            let session = ranks::open_as_rank_zero(communicator, &config, &mut self.record)?;
            self.mark_running()?;
            let (early_load, mut oversized_data) = (None, None);
            return self.train_on(session, config, early_load, &mut oversized_data, display);
        }
        let has_mpi_launcher = self.communicator.is_some();
        let single_process_config = ranks::single_process_config(&config, has_mpi_launcher);
        // The data starts to load in the background while the device opens. The load is cancelled if the run has to
        // wait for a device, or has to check whether it fits, so that it holds no memory meanwhile. In that case the
        // data is loaded again later.
        let early_load = Cell::new(self.start_early_load(&config));
        let cancel_early_load = || drop(early_load.take());
        let lease = self.acquire_device(&single_process_config, &cancel_early_load, display)?;
        let capacity = lease.session.capacity()?;
        let size_check = plan::refuse_early_if_too_large(&single_process_config, &capacity, &mut |_| {
            cancel_early_load();
            self.stop.check()
        });
        let early_load = early_load.into_inner();
        let stop_reason = size_check.and_then(|()| {
            let mut oversized_data = None;
            self.train_on(lease.session, config.clone(), early_load, &mut oversized_data, display).map_err(|error| {
                if self.record.has_reached_first_round() {
                    return error;
                }
                let on_progress = &mut |_| self.stop.check();
                plan::add_memory_advice(error, &single_process_config, oversized_data, &capacity, on_progress)
            })
        });
        // An out-of-memory error lists the GPU's other processes, unless `memory.budget` was the limit.
        let is_limited_by_memory_budget = !self.record.has_reached_first_round()
            && config.memory.budget == Some(capacity.available_bytes(&single_process_config.memory_plan_params()));
        stop_reason.map_err(|error| {
            if is_limited_by_memory_budget {
                error
            } else {
                gpu_processes::add_gpu_processes_to_error(self.store, error, &self.record)
            }
        })
    }

    /// Starts loading the data before the device is open, since a GPU takes a good part of a second to open. `None` if
    /// there is no GPU to wait for, or if the run cannot tell yet what to load or when it will start.
    fn start_early_load(&self, config: &Config) -> Option<BackgroundLoad<LoadedData>> {
        // A hyperparameter search decides from the device's speed whether to cross-validate, and loading needs to know.
        let is_search = self.record.tune.is_some();
        // A library's caller may have put this thread in a thread pool, which the load must then use.
        let has_own_thread_pool = rayon::current_thread_index().is_some();
        let may_have_to_wait = !Queue::of(self.store).is_empty();
        let may_use_gpu = config.device != DeviceChoice::Cpu && has_gpu_driver();
        if !may_use_gpu || is_search || has_own_thread_pool || may_have_to_wait {
            return None;
        }
        let (config, cache) = (config.clone(), self.open_bin_cache().ok()?);
        BackgroundLoad::start(move |on_progress| {
            LoadedData::load(&config, cache, &Communicator::default(), on_progress)
        })
    }

    /// A replay retrains an earlier run to check that its data still gives the same model, so it bypasses the cache of
    /// binned data. So do runs with several ranks, runs started through the library, and hyperparameter searches, which
    /// choose their own folds.
    fn open_bin_cache(&self) -> Result<BinCache> {
        let is_replay = self.record.replay_of.is_some();
        let has_several_ranks = self.communicator.is_some_and(|communicator| !communicator.is_single_rank());
        let is_library_run = self.observer.is_some();
        let is_search = self.record.tune.is_some();
        let bypasses_cache = is_replay || has_several_ranks || is_library_run || is_search;
        if bypasses_cache { Ok(BinCache::disabled()) } else { BinCache::open(self.store) }
    }

    /// Trains on an open device. If the data loads but does not fit there, the data's dimensions are stored in
    /// `oversized_data`, so that the caller can add advice to the error.
    fn train_on(
        &mut self,
        owned_session: Session,
        mut config: Config,
        early_load: Option<BackgroundLoad<LoadedData>>,
        oversized_data: &mut Option<plan::DataOutline>,
        display: &mut dyn ProgressDisplay,
    ) -> Result<StopReason> {
        let session = &owned_session;
        display.show_device_opened(&self.record);
        // This is `None` unless the run is a hyperparameter search.
        let mut search_budget = SearchBudget::start(&self.record);
        config.tune.max_rows_for_folds = search_budget.as_ref().map(|budget| budget.max_rows_for_folds(session));
        // A recommender is tuned before its first model is trained, and trees are tuned after theirs.
        let recommender_search_budget = search_budget.take_if(|_| config.model.kind.uses_interactions());
        let tree_search_budget = search_budget;
        let mut prepared =
            self.load_data_and_resolve_config(session, &mut config, early_load, recommender_search_budget, display)?;

        let Self { store, record, stop, observer, communicator, .. } = self;
        let checkpoint = resume::record_data_and_load_checkpoint(store, record, &mut prepared, &config)?;
        record.warnings.extend(ranks::ignored_ranks_warning(&config, *communicator));
        let may_finalize = final_fit::may_be_finalized(store, record);
        let has_final_fit = may_finalize && config.has_final_fit();
        if let Some(dimensions) = has_final_fit.then(|| prepared.interaction_dimensions()).flatten() {
            final_fit::reserve_memory_for_both_stages(store, record, &config, &dimensions, session)
                .inspect_err(|_| *oversized_data = Some(dimensions.clone()))?;
        }
        store.save_record(record)?;
        ranks::broadcast_checkpoint(&session.communicator, checkpoint.as_ref())?;

        let deadline = tree_search_budget.as_ref().and_then(|budget| budget.first_model_deadline(record, &config));
        let has_later_stages = tree_search_budget.is_some() || later_stages::has_later_stages(record, &config);
        let resume_point = checkpoint.as_ref().map(|checkpoint| checkpoint.round_and_seconds());
        let mut recorder = Recorder::new(store, record, config.clone(), resume_point);
        let (reporter, receiver) = reporter::channel(stop);
        let reporter = reporter.observed_by(observer.as_mut().map(|observer| &mut **observer as &mut dyn Observer));
        let reporter = reporter.with_deadline(deadline);
        let trained_model = std::thread::scope(|scope| {
            let (recorder, stop, display) = (&mut recorder, &*stop, &mut *display);
            scope.spawn(move || {
                recorder.record_progress(&receiver, stop, &mut |record, progress| {
                    display.show_training_progress(record, progress)
                })
            });
            prepared.train(session, &config, checkpoint, reporter)
        });
        let may_be_out_of_memory = matches!(trained_model, Err(Error::Device(_)));
        *oversized_data = may_be_out_of_memory.then(|| prepared.interaction_dimensions()).flatten();
        let trained_model = trained_model?;

        let mut data = prepared.into_later_stage_data();
        display.show_saving();
        if !has_later_stages {
            let _closing_device = owned_session.close_in_background();
            let stop_reason = recorder.save_results(&trained_model)?;
            record.warnings.extend(record.weak_model_warning());
            record.set_final_fit_pending(false);
            return Ok(stop_reason);
        }
        let stop_reason = recorder.save_results(&trained_model)?;
        drop(trained_model);
        if config.model.kind.has_trees() {
            // The later stages must report the same metrics as the first model did, and in the same order.
            config.eval.metrics = record.metrics.train.0.iter().map(|(metric, _)| *metric).collect();
        }
        record.set_final_fit_pending(has_final_fit);
        let mut stages = LaterStages { store, session, stop, display };
        if let Some(budget) = tree_search_budget {
            let is_cancelled = || observer.as_ref().is_some_and(|observer| observer.should_stop());
            // The search's time limit also ends the first model with `Stopped`, but then the search goes ahead.
            let is_stopped_by_user = stop_reason == StopReason::Stopped && (stop.check().is_err() || is_cancelled());
            if is_stopped_by_user {
                return Ok(StopReason::Stopped);
            }
            let was_search_stopped = stages.tune_trees(record, &config, &mut data, &budget, &is_cancelled)?;
            return Ok(if was_search_stopped { StopReason::Stopped } else { StopReason::AllRounds });
        }
        if stop_reason != StopReason::Stopped {
            stages.complete_validation(record, &config, &mut data)?;
            // In a sweep, only the winner gets a final fit and test scores, even if another trial is resumed alone.
            if may_finalize || config.is_ensemble() {
                stages.finalize_run(record, &config, &mut data)?;
            }
        }
        stages.compare_models(record, &config, &mut data)?;
        Ok(stop_reason)
    }

    /// Loads the data, and writes into `config` the settings that are chosen from it. If a recommender is being tuned,
    /// this also runs the search, and replaces `config` with the best trial's.
    fn load_data_and_resolve_config(
        &mut self,
        session: &Session,
        config: &mut Config,
        early_load: Option<BackgroundLoad<LoadedData>>,
        recommender_search_budget: Option<SearchBudget>,
        display: &mut dyn ProgressDisplay,
    ) -> Result<PreparedData> {
        let mut prepared = match early_load {
            Some(load) => PreparedData::finish_loading(load, &self.stop, display)?,
            None => PreparedData::load(config, self.open_bin_cache()?, &session.communicator, &self.stop, display)?,
        };
        let Self { store, record, stop, observer, .. } = self;
        prepared.choose_half_life(config, session, stop)?;
        // A resumed run does not repeat the search if the search's winner had already begun to train.
        let search_budget = recommender_search_budget.filter(|_| !record.has_reached_first_round());
        if let Some((budget, loaded_interactions)) = search_budget.zip(prepared.loaded_interactions()) {
            let is_cancelled = || observer.as_ref().is_some_and(|observer| observer.should_stop());
            let mut stages = LaterStages { store, session, stop, display: &mut *display };
            *config = stages.tune_recommender(record, config, loaded_interactions, &budget, &is_cancelled)?;
            // The winner may transform the interactions' values differently, and that is done during loading.
            if config.data.value_transform != loaded_interactions.data_config.value_transform {
                prepared = PreparedData::load(config, BinCache::disabled(), &session.communicator, stop, display)?;
            }
        }
        prepared.resolve_config(config);
        Ok(prepared)
    }

    /// `before_waiting` is called if no device is free at once.
    fn acquire_device(
        &mut self,
        config: &Config,
        before_waiting: &dyn Fn(),
        display: &mut dyn ProgressDisplay,
    ) -> Result<DeviceLease> {
        let Self { store, record, stop, queue_position, .. } = self;
        let id = record.id.clone();
        let request = match record.device_to_reuse(config) {
            Some((earlier_run_id, device)) => {
                DeviceRequest::for_same_device_as(&id, *queue_position, earlier_run_id, device)
            }
            None => DeviceRequest::new(&id, *queue_position, config.device),
        };
        let lease = request.before_waiting(before_waiting).wait_and_open(store, &[config], stop, &mut |reason| {
            display.show_waiting(reason);
            record.wait_reason = Some(reason.to_owned());
            store.save_record(record)
        })?;
        lease.record_device(record);
        self.mark_running().map(|()| lease)
    }

    /// Marks the run as running, once its device is open.
    fn mark_running(&mut self) -> Result<()> {
        (self.record.status, self.record.wait_reason) = (Status::Running, None);
        self.record.ranks = self.communicator.map(|communicator| communicator.rank_count() as u32);
        self.store.save_record(&self.record)
    }
}

/// Records how a run ended. If a resumed run ended before it began a round, `record_at_launch` is restored.
pub(super) fn record_final_status(
    store: &Store,
    record: &mut Record,
    record_at_launch: Record,
    stop_reason: Result<StopReason>,
) -> Result<()> {
    let was_stopped = stop_reason.map(|stop_reason| stop_reason == StopReason::Stopped);
    let (status, result) = Status::from_result(was_stopped);
    // `record.ending` is why training ended, and is set when the model is saved. A run that was stopped with a model
    // stays `Stopped`, even if a device error followed.
    let was_stopped_with_model = record.ending == Some(StopReason::Stopped);
    let status =
        if was_stopped_with_model && matches!(result, Err(Error::Device(_))) { Status::Stopped } else { status };
    if record.is_starting_to_resume() {
        *record = record_at_launch;
        // This restores the status that the run had before it was resumed.
        record.mark_worker_gone();
    } else {
        (record.status, record.wait_reason, record.ended) = (status, None, Some(record::now()));
        record.compare_replay_with_original();
        record.warn_of_missing_final_fit();
    }
    record.error = result.as_ref().err().map(Into::into);
    record.warnings.iter().for_each(Warning::log);
    tracing::info!(status = record.status.name(), rounds = record.rounds, "ended");
    result.and(store.save_record(record))?;
    // A search keeps the files of its trials until the run is recorded as finished, since resuming it needs them.
    let is_search = record.tune.is_some();
    if is_search && record.status == Status::Finished {
        CandidateFiles::new(store, &record.id)?.remove_all();
    }
    Ok(())
}
