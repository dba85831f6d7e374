//! Matrix factorization by ALS and BPR, written once over the coarse operations in [`device`].

mod advice;
pub mod als;
pub mod bpr;
mod buckets;
pub mod device;
mod evaluation;
mod model;
mod outline;
pub mod recommend;
mod rounds;
pub mod stored;
mod training;
mod transpose;

pub use model::{Factors, Form, Model};
pub use outline::{Lengths, LogOutline, form_of, keeps_best};
pub use rounds::{Snapshot, Snapshots};
pub use training::{train, train_from};
