//! Counts an interaction log's kept and dropped user-item pairs. The counts are part of a run's record, and therefore
//! a stored format.

use serde::{Deserialize, Serialize};

use crate::config::{Config, MinRating, SplitMethod};
use crate::support::units::counted;
use crate::support::warning::{Warning, WarningKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct InteractionCounts {
    /// The numbers of users and items in the model.
    pub users: u64,
    pub items: u64,
    pub pairs: PairCounts,
    pub unseen: UnseenCounts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct PairCounts {
    pub train: u64,
    pub valid: u64,
    /// Training pairs whose values sum to less than 0, which count as negative feedback.
    pub negative: u64,
    /// Pairs dropped because their values sum to 0.
    pub cancelled: u64,
    /// Pairs dropped because their user or item has fewer pairs than `data.min_user_count` or `data.min_item_count`.
    pub rare: u64,
    /// Validation pairs that also occur in training. They count as relevant items only with `eval.include_seen`.
    pub repeats: u64,
}

/// The users and items that occur in validation but not in training, and their pairs, which are dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct UnseenCounts {
    pub users: u64,
    pub items: u64,
    pub pairs: u64,
}

impl InteractionCounts {
    /// `split` is `None` if a validation file replaces the split, and `SplitMethod::None` if nothing is held out.
    pub(super) fn warnings(&self, config: &Config, split: Option<SplitMethod>) -> Vec<Warning> {
        let Self { pairs, unseen, .. } = self;
        let unseen_counts =
            [(unseen.users, "user"), (unseen.items, "item")].into_iter().filter(|(count, _)| *count > 0);
        let unseen_text = unseen_counts.map(|(count, noun)| counted(count, noun)).collect::<Vec<_>>().join(" and ");
        let excluded_repeats = if config.eval.include_seen || config.predicts_ratings() { 0 } else { pairs.repeats };
        // In each message, `{}` is replaced below by the count of pairs.
        let negative_message = match config.data.min_rating {
            MinRating::AtLeast(rating) => {
                format!("treated {{}} rated below {rating} as not liked. To change that, set data.min_rating")
            }
            _ => "treated {} with a negative sum as negative feedback".to_owned(),
        };
        let counts_and_messages = [
            (pairs.cancelled, "left out {} whose values sum to 0".to_owned()),
            (pairs.negative, negative_message),
            (pairs.rare, "left out {} of users or items below the minimum counts".to_owned()),
            (unseen.pairs, format!("left {{}} out of validation, since training never saw {unseen_text}")),
            (
                excluded_repeats,
                "left {} out of validation as repeats. To count them as hits, set eval.include_seen = true".to_owned(),
            ),
        ];
        let count_warnings = counts_and_messages.into_iter().filter(|(count, _)| *count > 0).map(|(count, message)| {
            Warning::new(WarningKind::SkippedRows, message.replace("{}", &counted(count, "pair")))
        });
        let has_no_validation = pairs.valid == 0 && split != Some(SplitMethod::None);
        let no_validation_warning = has_no_validation
            .then(|| Warning::new(WarningKind::Split, "no pair is left to validate on, so the only score is the loss"));
        let random_split_warning = (config.eval.include_seen && split == Some(SplitMethod::Random)).then(|| {
            Warning::new(WarningKind::Setting, "eval.include_seen finds no repeats in a random split, which keeps each pair on one side. Split by time \
             with data.time, or unset it")
        });
        count_warnings.chain(no_validation_warning).chain(random_split_warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_mentions_users_or_items_only_if_some_are_unseen() {
        let counts =
            InteractionCounts { unseen: UnseenCounts { users: 0, items: 4, pairs: 5 }, ..InteractionCounts::default() };
        let warnings = counts.warnings(&Config::default(), Some(SplitMethod::None));
        assert_eq!(warnings, ["left 5 pairs out of validation, since training never saw 4 items"]);
    }
}
