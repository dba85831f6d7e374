//! Simulates MPI ranks with threads and channels, so that tests can run without MPI.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use super::{Communicator, Transport};
use crate::support::error::{Error, Result};

struct ChannelTransport {
    to_ranks: Vec<Sender<Vec<i64>>>,
    from_ranks: Mutex<Vec<Receiver<Vec<i64>>>>,
}

impl Transport for ChannelTransport {
    fn sum(&self, words: &mut [i64]) -> Result<()> {
        self.to_ranks.iter().for_each(|sender| drop(sender.send(words.to_vec())));
        words.fill(0);
        for receiver in self.from_ranks.lock().unwrap().iter() {
            let received = receiver.recv().map_err(|_| Error::other("a rank has died"))?;
            assert_eq!(received.len(), words.len());
            words.iter_mut().zip(received).for_each(|(word, addend)| *word = word.wrapping_add(addend));
        }
        Ok(())
    }
}

/// Runs `work` on `weights.len()` ranks, and returns each rank's result. A rank's fraction of the rows is proportional
/// to its weight. Every rank ends with [`Communicator::finish`], as in a real job. Each rank has its own rayon pool,
/// because a rank blocks inside its pool while it waits for the other ranks.
pub fn run_on_simulated_ranks<T: Send>(
    weights: &[u32],
    work: impl Fn(&Communicator) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    // There is a channel from every rank to every rank, itself included. `senders[from][to]` feeds `inboxes[to][from]`.
    let mut senders = vec![Vec::new(); weights.len()];
    let new_inbox = |_| {
        Vec::from_iter(senders.iter_mut().map(|rank_senders| {
            let (sender, receiver) = mpsc::channel();
            rank_senders.push(sender);
            receiver
        }))
    };
    let inboxes = Vec::from_iter((0..weights.len()).map(new_inbox));
    std::thread::scope(|scope| {
        let start_rank = |(rank, (rank_senders, inbox))| {
            let transport = ChannelTransport { to_ranks: rank_senders, from_ranks: Mutex::new(inbox) };
            let communicator = Communicator::new(Arc::new(transport), rank, weights.to_vec());
            let work = &work;
            scope.spawn(move || {
                let result =
                    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| work(&communicator));
                communicator.finish(result.as_ref().err());
                result
            })
        };
        let rank_threads = Vec::from_iter(senders.into_iter().zip(inboxes).enumerate().map(start_rank));
        rank_threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
