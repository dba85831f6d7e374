//! Recommender models, trained on a log of user-item interactions. ALS and BPR are written once against the operations
//! in [`device`]. SVD and item neighbours are written against matrix products.

mod advice;
pub mod als;
pub mod bpr;
mod buckets;
pub mod device;
mod evaluation;
mod judge;
mod model;
pub mod neighbors;
mod outline;
mod ratings;
pub mod recommend;
mod rounds;
pub mod stored;
pub mod svd;
mod timed;
mod training;
pub mod transpose;

pub use model::{Factors, Form, Model};
pub use outline::{Lengths, LogOutline, form_of, keeps_best, stored_width};
pub use rounds::{Snapshot, Snapshots};
pub use training::{settle, train, train_from};
