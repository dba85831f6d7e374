//! Operations on trained runs: scoring, comparing, explaining and exporting them.

pub(super) mod accuracy;
pub(super) mod compare;
pub(super) mod difference;
pub(super) mod evaluation;
pub(super) mod evaluation_tables;
pub(super) mod explain;
pub(super) mod export;
pub(super) mod lift;
pub(super) mod model_file;
pub(super) mod outside;
pub(super) mod predicted_rows;
pub(super) mod recommender_scores;
pub(super) mod trained_rows;
mod worst_segments;
