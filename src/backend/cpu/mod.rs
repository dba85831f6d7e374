//! The CPU back end: the same operations as the CUDA one, a file each, on rayon.

mod buffer;
pub mod factors;
mod matrix;
pub mod trees;

pub struct Cpu;
