//! Operations on trained runs: scoring, comparing, explaining and exporting them.

pub(super) mod accuracy;
pub(super) mod compare;
pub(super) mod evaluation;
pub(super) mod explain;
pub(super) mod export;
pub(super) mod trained_rows;
