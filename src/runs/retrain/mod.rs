//! Training from an earlier run: resuming it, replaying it, refitting it on all rows, or cloning its config.

pub(super) mod clone;
pub(super) mod refit;
pub(super) mod replay;
pub(super) mod resume;
