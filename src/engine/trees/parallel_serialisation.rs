//! Serialises a model's trees on several threads, for the model's file and for its hash. On one thread, writing the
//! trees as text would take longer than growing them on a GPU, which grows millions of nodes a second.
//!
//! It uses scoped threads, which end with each call, and not rayon's pool, whose threads keep running. A Python program
//! may load or pickle a model and then fork, and the child process would inherit the pool without its threads.

use std::convert::Infallible;
use std::sync::mpsc;
use std::thread;

use super::tree::Tree;

/// A thread serialises this many nodes at a time, rounded up to whole trees. As JSON they take about half a megabyte.
const CHUNK_NODES: usize = 8192;
/// More threads would only wait for the one that writes the file.
const MAX_THREADS: usize = 8;

/// Calls `serialise` on consecutive chunks of the trees, and passes the results to `consume` in order. `consume` runs
/// on the calling thread while the next chunks are being serialised. At most two results for each thread are in memory.
pub fn try_serialise_chunks<Serialised: Send, Failure>(
    trees: &[Tree],
    serialise: impl Fn(&[Tree]) -> Serialised + Sync,
    mut consume: impl FnMut(Serialised) -> Result<(), Failure>,
) -> Result<(), Failure> {
    // A chunk ends with the tree that brings it to `CHUNK_NODES` nodes.
    let mut chunk_node_count = 0;
    let chunks = Vec::from_iter(trees.chunk_by(|Tree(nodes), _next_tree| {
        chunk_node_count += nodes.len();
        let chunk_continues = chunk_node_count < CHUNK_NODES;
        if !chunk_continues {
            chunk_node_count = 0;
        }
        chunk_continues
    }));
    if chunks.len() <= 1 {
        return chunks.into_iter().map(serialise).try_for_each(consume);
    }
    let thread_count = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(chunks.len());
    let (chunks, serialise) = (&chunks, &serialise);
    thread::scope(|scope| {
        let start_thread = |first_chunk: usize| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let thread_chunks = chunks.iter().skip(first_chunk).step_by(thread_count);
            let work =
                move || thread_chunks.map(|&chunk| serialise(chunk)).all(|serialised| sender.send(serialised).is_ok());
            // If the thread cannot start, its channel is closed, and the calling thread serialises its chunks.
            thread::Builder::new().spawn_scoped(scope, work).ok();
            receiver
        };
        let receivers = Vec::from_iter((0..thread_count).map(start_thread));
        for (&chunk, receiver) in chunks.iter().zip(receivers.iter().cycle()) {
            consume(receiver.recv().unwrap_or_else(|_| serialise(chunk)))?;
        }
        Ok(())
    })
}

/// As [`try_serialise_chunks`], for a `consume` that cannot fail.
pub fn serialise_chunks<Serialised: Send>(
    trees: &[Tree],
    serialise: impl Fn(&[Tree]) -> Serialised + Sync,
    mut consume: impl FnMut(Serialised),
) {
    let Ok(()) = try_serialise_chunks(trees, serialise, |serialised| {
        consume(serialised);
        Ok::<(), Infallible>(())
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::trees::tree::TreeNode;

    #[test]
    fn every_tree_is_consumed_once_and_in_order() {
        let leaf = TreeNode { value: 0.0, weight: 1.0, split: None };
        for (tree_count, min_chunk_count) in [(0, 0), (3, 1), (600, 20)] {
            // Each tree has a different number of nodes, which identifies it.
            let trees = Vec::from_iter((1..=tree_count).map(|size| Tree(vec![leaf.clone(); size])));
            let mut chunks = Vec::new();
            let tree_sizes = |chunk: &[Tree]| Vec::from_iter(chunk.iter().map(|Tree(nodes)| nodes.len()));
            serialise_chunks(&trees, tree_sizes, |sizes| chunks.push(sizes));
            assert_eq!(chunks.concat(), Vec::from_iter(1..=tree_count));
            assert!(chunks.len() >= min_chunk_count);
            assert!(chunks.iter().all(|sizes| sizes.iter().sum::<usize>() < CHUNK_NODES + tree_count));
        }
    }
}
