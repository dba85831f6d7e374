//! The CPU back end: the same operations as the CUDA back end, one per file, run on rayon.

mod buffer;
mod crew;
pub mod factors;
mod matrix;
mod prefetch;
pub mod trees;

pub use crew::own_all_threads;

pub struct Cpu;
