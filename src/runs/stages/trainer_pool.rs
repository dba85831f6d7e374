//! Trains several small models at once on one device.
//!
//! A round of a small model is a chain of short steps, which leaves most of a GPU or of a many-core CPU idle. So each
//! trainer in the pool is a thread with its own CUDA stream or Rayon pool, and takes jobs from a common queue.
//! Trees do not depend on the device or on the number of threads, so a model is the same as one that is trained alone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use super::trainer::{FoldTrainer, SharedBins};
use crate::config::Config;
use crate::data::UnsplitRows;
use crate::engine::backend::Session;
use crate::engine::progress::{Observer, Progress, ReadyReport, Round};
use crate::runs::Record;
use crate::support::error::{Error, Result};

const TRAINER_COUNT_VARIABLE: &str = "HOTHOUSE_PARALLEL_FITS";
/// CUDA maps streams onto this many hardware queues by default, so further streams would wait behind each other.
const MAX_GPU_TRAINERS: usize = 8;
/// A model with this many cells (rows times columns) keeps a GPU busy by itself.
const CELLS_PER_GPU: u64 = 100_000_000;
/// A model with this many cells keeps one CPU thread busy, and a larger model keeps proportionally more busy.
const CELLS_PER_THREAD: u64 = 1_500_000;
/// A model that trains in less time than this is not worth starting threads for.
const MIN_SECONDS_FOR_POOL: f64 = 0.02;
/// Each trainer gets at least this multiple of one model's peak memory, which leaves room for deeper trees.
const PEAK_MEMORY_MULTIPLE: u64 = 4;
/// How often a waiting caller looks for a request to stop.
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// A job receives the trainer that runs it, or the error from opening that trainer's session.
type Job = Box<dyn FnOnce(Result<&mut FoldTrainer>) + Send>;

/// The function that a trainer calls for one item.
pub type TrainerWork<Item, Output> = fn(&mut FoldTrainer, Item, &mut dyn Observer) -> Result<Output>;

/// How many trainers to use, and the memory of each.
#[derive(Debug, Clone, Copy)]
pub struct TrainerPoolPlan {
    pub trainer_count: usize,
    bytes_per_trainer: u64,
}

impl TrainerPoolPlan {
    /// Plans at most `max_trainers` trainers. The plan assumes that each model needs as much time and memory as the
    /// model that `run` has trained, on a table of `column_count` columns.
    pub fn based_on_run(
        run: &Record,
        column_count: usize,
        session: &Session,
        config: &Config,
        max_trainers: usize,
    ) -> Result<Self> {
        let row_counts = run.rows.unwrap_or_default();
        let cell_count = (row_counts.train + row_counts.valid) * column_count as u64;
        let is_tuning = run.tune.is_some();
        let useful_trainer_count = if run.seconds.train < MIN_SECONDS_FOR_POOL && !is_tuning {
            1
        } else {
            Self::max_useful_trainers(cell_count, session.is_gpu())
        };
        let (available_bytes, overhead_bytes_per_trainer) =
            (session.available_bytes(config.memory.budget)?, session.concurrent_overhead_bytes());
        let data_fits_on_device = run.streaming.is_none();
        let can_share_device = session.communicator.is_single_rank() && data_fits_on_device;
        let count_that_fits = if can_share_device {
            available_bytes / (PEAK_MEMORY_MULTIPLE * run.memory.peak_bytes + overhead_bytes_per_trainer)
        } else {
            1
        };
        let count = trainer_count_from_environment()?
            .unwrap_or(useful_trainer_count.min(max_trainers))
            .min(count_that_fits as usize)
            .max(1);
        let bytes_per_trainer =
            if count == 1 { available_bytes } else { available_bytes / count as u64 - overhead_bytes_per_trainer };
        Ok(Self { trainer_count: count, bytes_per_trainer })
    }

    /// The number of trainers that keep the device busy, on a table with this many cells. It may be 0.
    pub fn max_useful_trainers(cells: u64, is_gpu: bool) -> usize {
        let (threads, cells) = (rayon::current_num_threads(), cells.max(1));
        if is_gpu {
            ((CELLS_PER_GPU / cells) as usize).min(MAX_GPU_TRAINERS).min(threads)
        } else {
            let threads_per_trainer = cells.div_ceil(CELLS_PER_THREAD) as usize;
            threads / threads_per_trainer
        }
    }

    /// Starts a thread for each trainer, which calls `work` with a session of its own.
    pub fn spawn_trainers<'scope, Output: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        session: &Session,
        work: &'scope (impl Fn(Result<Session>) -> Output + Sync),
    ) -> Vec<ScopedJoinHandle<'scope, Output>> {
        // When several trainers share the CPU, each gets its own Rayon pool. A single trainer uses the global pool, and
        // so do trainers on a GPU, which leave little work for the host.
        let has_own_thread_pools = !session.is_gpu() && self.trainer_count > 1;
        let spawn_trainer = |index: usize| {
            let unopened_session = session.share_among_threads(self.bytes_per_trainer, self.trainer_count);
            // Adding `index` gives the leftover threads to the last trainers, one each.
            let thread_count = ((rayon::current_num_threads() + index) / self.trainer_count).max(1);
            scope.spawn(move || {
                let build_thread_pool = || rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().ok();
                match has_own_thread_pools.then(build_thread_pool).flatten() {
                    Some(pool) => pool.install(|| work(unopened_session.open())),
                    None => work(unopened_session.open()),
                }
            })
        };
        (0..self.trainer_count).map(spawn_trainer).collect()
    }
}

fn trainer_count_from_environment() -> Result<Option<usize>> {
    let Some(text) = std::env::var(TRAINER_COUNT_VARIABLE).ok().filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let count = text.trim().parse().ok().filter(|count| (1..=256).contains(count));
    count.map(Some).ok_or_else(|| {
        Error::input(format!("{TRAINER_COUNT_VARIABLE} must be a whole number from 1 to 256, not \"{text}\""))
    })
}

#[derive(Default)]
struct JobQueue {
    /// The key is the job's priority and then its number in the order of submission. The lowest key starts first.
    jobs: BTreeMap<(u32, u64), Job>,
    submitted_count: u64,
    is_closed: bool,
}

pub struct TrainerPool {
    pub trainer_count: usize,
    /// The number of cross-validation folds that the table is split into.
    pub fold_count: usize,
    queue: Mutex<JobQueue>,
    queue_changed: Condvar,
    peak_bytes: AtomicU64,
    predicted_bytes: AtomicU64,
}

/// Closes the pool's queue when it is dropped, so that the trainer threads end even if the caller panics.
struct CloseOnDrop<'a>(&'a TrainerPool);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.lock_queue().is_closed = true;
        self.0.queue_changed.notify_all();
    }
}

impl TrainerPool {
    /// Starts the trainers, calls `work`, and waits for the trainers to end.
    pub fn run<T>(rows: &UnsplitRows, session: &Session, plan: TrainerPoolPlan, work: impl FnOnce(&Self) -> T) -> T {
        let pool = &Self {
            trainer_count: plan.trainer_count,
            fold_count: rows.fold_count(),
            queue: Mutex::default(),
            queue_changed: Condvar::new(),
            peak_bytes: AtomicU64::new(0),
            predicted_bytes: AtomicU64::new(0),
        };
        let bins = SharedBins::default();
        let run_jobs = |session: Result<Session>| pool.run_jobs(rows, &session, &bins);
        std::thread::scope(|scope| {
            let _close = CloseOnDrop(pool);
            plan.spawn_trainers(scope, session, &run_jobs);
            work(pool)
        })
    }

    /// The highest peak memory of any single model. A run's memory plan is also for a single model, so the two can be
    /// compared.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Relaxed)
    }

    /// The most memory that was planned for any one model.
    pub fn predicted_bytes(&self) -> u64 {
        self.predicted_bytes.load(Relaxed)
    }

    /// Does `work` for every item, and returns the results in order. Jobs with a lower `priority` start first.
    /// `observer` may stop them, and is told the total number of rounds that they have trained.
    pub fn map<Item: Send + 'static, Output: Send + 'static>(
        &self,
        priority: u32,
        items: Vec<Item>,
        work: TrainerWork<Item, Output>,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Output>> {
        let (group, item_count) = (Arc::new(JobGroup::default()), items.len());
        let (sender, receiver) = mpsc::channel();
        for (position, item) in items.into_iter().enumerate() {
            let (sender, group) = (sender.clone(), group.clone());
            let job: Job = Box::new(move |trainer| {
                if !group.is_abandoned.load(Relaxed) {
                    let result = trainer.and_then(|trainer| {
                        let result = work(trainer, item, &mut &*group);
                        group.peak_bytes.fetch_max(trainer.session.take_peak_bytes(), Relaxed);
                        result
                    });
                    sender.send((position, result)).ok();
                }
            });
            self.submit(priority, job);
        }
        drop(sender);

        let results = self.wait_for_results(&group, &receiver, item_count, observer);
        group.is_abandoned.store(true, Relaxed);
        self.peak_bytes.fetch_max(group.peak_bytes.load(Relaxed), Relaxed);
        results
    }

    fn submit(&self, priority: u32, job: Job) {
        let mut queue = self.lock_queue();
        queue.submitted_count += 1;
        let order_key = (priority, queue.submitted_count);
        queue.jobs.insert(order_key, job);
        self.queue_changed.notify_one();
    }

    /// Collects the outputs of `group`'s jobs, and meanwhile passes their progress on to `observer`. Each job sends its
    /// item's position with its result. The first error ends the wait.
    fn wait_for_results<Output>(
        &self,
        group: &JobGroup,
        receiver: &Receiver<(usize, Result<Output>)>,
        job_count: usize,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Output>> {
        let mut outputs = BTreeMap::new();
        while outputs.len() < job_count {
            match receiver.recv_timeout(POLL_PERIOD) {
                Ok((position, result)) => drop(outputs.insert(position, result?)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::other("a training thread failed")),
            }
            if let Some(ready) = group.largest_ready_report.lock().unwrap_or_else(PoisonError::into_inner).take() {
                self.predicted_bytes.fetch_max(ready.predicted_bytes, Relaxed);
                observer.report(Progress::Ready(ready));
            }
            // The jobs' total number of rounds is reported as the number of a round that has no scores.
            let round = group.total_rounds.load(Relaxed);
            observer.report(Progress::Round(Round { round, seconds: 0.0, train: Vec::new(), valid: Vec::new() }));
            if outputs.len() < job_count && observer.should_stop() {
                return Err(Error::Interrupted);
            }
        }
        Ok(outputs.into_values().collect())
    }

    /// The loop of one trainer's thread.
    fn run_jobs(&self, rows: &UnsplitRows, session: &Result<Session>, bins: &SharedBins) {
        let mut trainer =
            session.as_ref().map(|session| FoldTrainer::for_pool(self.trainer_count, bins, rows, session));
        while let Some(job) = self.next_job() {
            job(trainer.as_mut().map_err(|error| Error::clone(error)));
        }
    }

    /// Waits for a job. `None` once the queue is closed.
    fn next_job(&self) -> Option<Job> {
        let wait_result =
            self.queue_changed.wait_while(self.lock_queue(), |queue| queue.jobs.is_empty() && !queue.is_closed);
        wait_result.unwrap_or_else(PoisonError::into_inner).jobs.pop_first().map(|(_, job)| job)
    }

    fn lock_queue(&self) -> MutexGuard<'_, JobQueue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The state that is shared by the jobs of one call to [`TrainerPool::map`].
#[derive(Default)]
struct JobGroup {
    /// The rounds that the jobs have trained in all.
    total_rounds: AtomicU32,
    peak_bytes: AtomicU64,
    /// A job sends a `Ready` report, with its predicted memory, just before its first round. Of the reports not yet
    /// passed to the caller's observer, this is the one that predicts the most memory.
    largest_ready_report: Mutex<Option<ReadyReport>>,
    /// Set once the caller no longer waits, so that the remaining jobs stop.
    is_abandoned: AtomicBool,
}

impl Observer for &JobGroup {
    fn report(&mut self, progress: Progress) {
        if matches!(progress, Progress::Round(_)) {
            self.total_rounds.fetch_add(1, Relaxed);
        } else if let Progress::Ready(ready) = progress {
            let mut largest_report = self.largest_ready_report.lock().unwrap_or_else(PoisonError::into_inner);
            *largest_report =
                largest_report.take().into_iter().chain([ready]).max_by_key(|ready| ready.predicted_bytes);
        }
    }

    fn should_stop(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{ConfigDraft, DeviceChoice};
    use crate::engine::progress::SilentObserver;
    use crate::runs::resolve_tree_defaults;
    use crate::runs::stages::{Folds, fit_final};

    fn assert_pool_matches_one_cpu_session(device: DeviceChoice) {
        let mut draft = ConfigDraft::from_source("demo:penguins".as_ref()).unwrap();
        ["data.target=species", "model.rounds=5", "model.final_seeds=4"]
            .iter()
            .for_each(|setting| draft.set(setting).unwrap());
        let mut config = draft.finish().unwrap();
        let rows = UnsplitRows::read(&config, &mut |_| Ok(())).unwrap();
        resolve_tree_defaults(&rows.build_last_fold().unwrap(), &mut config);

        let train = |device: DeviceChoice, trainer_count: usize| {
            Folds::with_trainers(
                &rows,
                &Session::open(device).unwrap(),
                TrainerPoolPlan { trainer_count, bytes_per_trainer: 1 << 30 },
                |folds| {
                    // The later configs reuse the binned folds, and the device memory that the earlier ones freed.
                    [(4, 0), (0, 7), (2, 0)].map(|(max_depth, max_leaves)| {
                        let mut config = config.clone();
                        (config.model.max_depth, config.model.max_leaves) = (max_depth, max_leaves);
                        let validation =
                            folds.validate(&config, /* last_fold */ None, &mut |_| {}, &mut SilentObserver).unwrap();
                        let final_fit =
                            fit_final(folds, &config.for_final_fit(/* rounds */ 3), &mut SilentObserver).unwrap();
                        (validation.folds, validation.held_out.margins, final_fit.model.hash())
                    })
                },
            )
        };
        assert_eq!(train(device, /* trainer_count */ 4), train(DeviceChoice::Cpu, /* trainer_count */ 1));
    }

    #[test]
    fn a_cpu_pool_trains_the_same_models_as_one_session() {
        assert_pool_matches_one_cpu_session(DeviceChoice::Cpu);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn a_pool_matches_one_cpu_session_on_a_gpu() {
        assert_pool_matches_one_cpu_session(DeviceChoice::Cuda(None));
    }
}
