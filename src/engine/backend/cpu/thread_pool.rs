//! A parallel map for steps that last only microseconds, such as those of tree growth and BPR.
//!
//! Waking a sleeping thread takes longer than such a step. So the training thread enters a rayon pool and does
//! some of the work itself, and the other threads poll for work for longer than rayon's default before they sleep. A
//! thread that starts late delays no one, because the others steal its jobs.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPoolBuilder, Yield};

/// How long an idle thread polls for work before it may sleep.
const SPIN_TIME: Duration = Duration::from_millis(1);

/// A rayon pool whose thread 0 is the training thread.
struct ThreadPool {
    pool: rayon::ThreadPool,
    /// Whether each thread, other than thread 0, is polling for work.
    is_polling: Arc<[AtomicBool]>,
}

thread_local! {
    static POOL: OnceCell<Option<ThreadPool>> = const { OnceCell::new() };
}

/// Whether a calling thread may become a member of a rayon pool. A thread can never leave a pool, so this stays false
/// when Hothouse is a library in another program, whose threads it must not take over.
static MAY_ENTER_POOLS: AtomicBool = AtomicBool::new(cfg!(test));

/// Declares that every thread of this process belongs to Hothouse, and so may become a member of a pool.
pub fn allow_threads_to_enter_pools() {
    MAY_ENTER_POOLS.store(true, Relaxed);
}

/// Makes the calling thread the first thread of a new pool for the rest of its life, unless it is already in a
/// pool.
pub fn enter_own_pool() {
    if !MAY_ENTER_POOLS.load(Relaxed) {
        return;
    }
    let start_pool = || {
        let threads = rayon::current_num_threads();
        let pool = ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build().ok()?;
        Some(ThreadPool { pool, is_polling: (1..threads).map(|_| AtomicBool::new(false)).collect() })
    };
    let is_outside_any_pool = rayon::current_thread_index().is_none();
    POOL.with(|cell| {
        cell.get_or_init(|| is_outside_any_pool.then(start_pool).flatten());
    });
}

impl ThreadPool {
    /// Makes every thread that is not already polling for work start to poll.
    fn wake_all(&self) {
        if self.is_polling.iter().all(|is_polling| is_polling.load(Relaxed)) {
            return;
        }
        let is_polling = Arc::clone(&self.is_polling);
        self.pool.spawn_broadcast(move |thread| {
            // Thread 0, the training thread, has no flag.
            let Some(flag_index) = thread.index().checked_sub(1) else { return };
            let was_polling = is_polling[flag_index].swap(true, Relaxed);
            if !was_polling {
                poll_for_work(/* is_done */ || false);
                is_polling[flag_index].store(false, Relaxed);
            }
        });
    }
}

/// Runs rayon's pending jobs, until `is_done` returns true or there have been none for `SPIN_TIME`.
fn poll_for_work(is_done: impl Fn() -> bool) {
    let mut idle_since = Instant::now();
    while !is_done() && idle_since.elapsed() < SPIN_TIME {
        match rayon::yield_now() {
            Some(Yield::Executed) => idle_since = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
}

/// The minimum and maximum number of items that one thread takes at a time.
#[derive(Clone, Copy)]
pub struct ChunkLimits {
    pub min: usize,
    pub max: usize,
}

/// A chunk length within `limits` that divides `item_count` items evenly among the threads.
pub fn chunk_length(item_count: usize, limits: ChunkLimits) -> usize {
    let chunk_count = item_count.div_ceil(limits.max).max(1).next_multiple_of(rayon::current_num_threads());
    item_count.div_ceil(chunk_count).max(limits.min)
}

/// The index of the next job in a thread's range. It has its own cache line, to avoid false sharing.
#[repr(align(128))]
struct Cursor(AtomicUsize);

/// Runs `work` on every job in parallel, and returns the results in the jobs' order.
///
/// Each thread starts on its own contiguous range of the jobs, so from step to step it tends to get the data that are
/// already in its cache. It then steals from the other threads' ranges.
pub fn map<Job: Send, Output: Send>(jobs: Vec<Job>, work: impl Fn(Job) -> Output + Sync) -> Vec<Output> {
    let (job_count, worker_count) = (jobs.len(), jobs.len().min(rayon::current_num_threads()));
    if worker_count <= 1 {
        return jobs.into_iter().map(work).collect();
    }
    POOL.with(|cell| cell.get().into_iter().flatten().for_each(ThreadPool::wake_all));
    // Each slot holds a job until a thread takes it, and then the job's result.
    let slots = Vec::from_iter(jobs.into_iter().map(|job| Mutex::new((Some(job), None))));
    let cursors =
        Vec::from_iter((0..worker_count).map(|worker| Cursor(AtomicUsize::new(worker * job_count / worker_count))));
    let busy_workers = AtomicUsize::new(worker_count);
    let run_jobs = || {
        let thread_index = rayon::current_thread_index().unwrap_or(0);
        for range_owner in (thread_index..thread_index + worker_count).map(|worker| worker % worker_count) {
            let Cursor(next_index) = &cursors[range_owner];
            let end = (range_owner + 1) * job_count / worker_count;
            while let Ok(index) = next_index.fetch_update(Relaxed, Relaxed, |index| (index < end).then_some(index + 1))
            {
                let (job, output) = &mut *slots[index].lock().unwrap_or_else(PoisonError::into_inner);
                *output = job.take().map(&work);
            }
        }
        busy_workers.fetch_sub(1, Relaxed);
    };
    rayon::scope(|scope| {
        (1..worker_count).for_each(|_| scope.spawn(|_| run_jobs()));
        run_jobs();
        poll_for_work(|| busy_workers.load(Relaxed) == 0);
    });
    slots
        .into_iter()
        .map(|slot| slot.into_inner().unwrap_or_else(PoisonError::into_inner))
        .filter_map(|(_, output)| output)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_is_done_once_and_the_results_keep_their_order() {
        let check = || {
            enter_own_pool();
            for count in [0, 1, 2, 5, 6, 100] {
                let mut visits = vec![0; count];
                let visit = |(index, visits): (usize, &mut u32)| {
                    *visits += 1;
                    index
                };
                assert_eq!(map(visits.iter_mut().enumerate().collect(), visit), Vec::from_iter(0..count));
                assert_eq!(visits, vec![1; count]);
            }
        };
        check();
        ThreadPoolBuilder::new().num_threads(5).build().unwrap().install(check);
    }
}
