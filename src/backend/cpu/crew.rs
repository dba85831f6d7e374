//! Shares out steps that last only microseconds, as those of a tree and of BPR do.
//!
//! Waking a thread takes longer than such a step. So the training thread joins a pool, and does
//! its share without a hand-over, and the others look for work a while longer than rayon's would.
//! A thread that is slow to turn up holds nobody back, since the others take its jobs.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

/// How long a thread with nothing to do stays awake.
const PATIENCE: Duration = Duration::from_millis(1);

struct Crew {
    pool: ThreadPool,
    /// For each thread but the first.
    is_awake: Arc<[AtomicBool]>,
}

thread_local! {
    static CREW: OnceCell<Option<Crew>> = const { OnceCell::new() };
}

/// A thread cannot leave a pool, so those of a program that uses the library never join one.
static OWNS_THREADS: AtomicBool = AtomicBool::new(cfg!(test));

/// Says that every thread of this process is Hothouse's own.
pub fn own_all_threads() {
    OWNS_THREADS.store(true, Relaxed);
}

/// Makes this thread the first of a pool for as long as it lives, unless it is in one already.
pub fn enlist() {
    if !OWNS_THREADS.load(Relaxed) {
        return;
    }
    let start = || {
        let threads = rayon::current_num_threads();
        let pool = ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build().ok()?;
        Some(Crew { pool, is_awake: (1..threads).map(|_| AtomicBool::new(false)).collect() })
    };
    CREW.with(|crew| {
        crew.get_or_init(|| rayon::current_thread_index().is_none().then(start).flatten());
    });
}

impl Crew {
    fn rouse(&self) {
        if self.is_awake.iter().all(|is_awake| is_awake.load(Relaxed)) {
            return;
        }
        let flags = Arc::clone(&self.is_awake);
        self.pool.spawn_broadcast(move |thread| {
            let own = thread.index().checked_sub(1).map(|at| &flags[at]);
            if let Some(is_awake) = own.filter(|is_awake| !is_awake.swap(true, Relaxed)) {
                linger(|| false);
                is_awake.store(false, Relaxed);
            }
        });
    }
}

/// Takes whatever work turns up, until `is_over` or until patience runs out.
fn linger(is_over: impl Fn() -> bool) {
    let mut idle_since = Instant::now();
    while !is_over() && idle_since.elapsed() < PATIENCE {
        match rayon::yield_now() {
            Some(Yield::Executed) => idle_since = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
}

/// The length of runs that cut `total` evenly among the threads, within `[least, most]`.
pub fn run_length(total: usize, [least, most]: [usize; 2]) -> usize {
    let runs = total.div_ceil(most).max(1).next_multiple_of(rayon::current_num_threads());
    total.div_ceil(runs).max(least)
}

/// A thread's next job, on a cache line of its own.
#[repr(align(128))]
struct Cursor(AtomicUsize);

/// Each thread starts on its own stretch of the jobs, so from step to step it tends to meet the
/// rows and bins that are in its cache. Then it helps with the others' stretches.
pub fn map<Job: Send, Done: Send>(jobs: Vec<Job>, work: impl Fn(Job) -> Done + Sync) -> Vec<Done> {
    let (count, hands) = (jobs.len(), jobs.len().min(rayon::current_num_threads()));
    if hands <= 1 {
        return jobs.into_iter().map(work).collect();
    }
    CREW.with(|crew| crew.get().into_iter().flatten().for_each(Crew::rouse));
    let places = Vec::from_iter(jobs.into_iter().map(|job| Mutex::new((Some(job), None))));
    let cursors = Vec::from_iter((0..hands).map(|hand| Cursor(AtomicUsize::new(hand * count / hands))));
    let busy = AtomicUsize::new(hands);
    let drain = || {
        let own = rayon::current_thread_index().unwrap_or(0);
        for hand in (own..own + hands).map(|hand| hand % hands) {
            let end = (hand + 1) * count / hands;
            while let Ok(at) = cursors[hand].0.fetch_update(Relaxed, Relaxed, |at| (at < end).then_some(at + 1)) {
                let (job, done) = &mut *places[at].lock().unwrap_or_else(PoisonError::into_inner);
                *done = job.take().map(&work);
            }
        }
        busy.fetch_sub(1, Relaxed);
    };
    rayon::scope(|scope| {
        (1..hands).for_each(|_| scope.spawn(|_| drain()));
        drain();
        linger(|| busy.load(Relaxed) == 0);
    });
    places.into_iter().filter_map(|place| place.into_inner().unwrap_or_else(PoisonError::into_inner).1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_is_done_once_and_the_results_keep_their_order() {
        let check = || {
            enlist();
            for count in [0, 1, 2, 5, 6, 100] {
                let mut visits = vec![0; count];
                let visit = |(at, visits): (usize, &mut u32)| {
                    *visits += 1;
                    at
                };
                assert_eq!(map(visits.iter_mut().enumerate().collect(), visit), Vec::from_iter(0..count));
                assert_eq!(visits, vec![1; count]);
            }
        };
        check();
        ThreadPoolBuilder::new().num_threads(5).build().unwrap().install(check);
    }
}
