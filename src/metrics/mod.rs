//! Scores, from sums that do not depend on the order of the rows.
