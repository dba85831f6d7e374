//! The operations that train and use models, each written once and shared by all the front ends.
//!
//! An operation on a model takes the store, a request and the front end that called it, and returns a typed result
//! that carries its warnings. It prints no messages, and uses standard output only for data whose [`Output`] names no
//! file.

pub mod compare;
mod destination;
pub mod evaluate;
pub mod evaluate_log;
pub mod explain;
pub mod explain_row;
pub mod export;
pub mod export_job;
mod front_end;
pub mod import;
mod log_file;
pub mod predict;
pub mod recommend;
pub mod similar;
pub mod sweep;
pub mod threshold;
pub mod train;
pub mod tune;

pub use destination::{MemoryOutput, Output, StdoutKind, WrittenTable};
pub use front_end::{FrontEnd, WriteProgress};
