//! The public API: thin wrappers that keep the crate's own types private. The only public part that is not here is
//! [`matrix`](crate::engine::matrix).

mod config;
mod control;
mod model;
mod options;
mod recommender;
mod run;
mod store;
mod table;
mod training;

pub use config::Config;
pub use control::{Control, Progress};
pub use model::{Evaluation, Model, Prediction, Value};
pub use options::{EvaluateOptions, ExplainOptions, PredictOptions, RecommendOptions};
pub use recommender::{Recommendation, Recommender};
pub use run::Run;
pub use store::Store;
pub use table::{Data, Table};
pub use training::{Report, Round};
