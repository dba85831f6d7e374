//! Measures how closely two models of the same interaction log agree. Their vectors may differ by a rotation, so their
//! scores are compared instead.

use serde::{Deserialize, Serialize};

use super::StoredModel;
use crate::engine::progress::Side;
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::device::RankingDevice;
use crate::engine::recommenders::graph::FilterRanker;
use crate::support::error::Result;
use crate::support::random::mix;

const SAMPLED_USERS: usize = 500;
/// For each sampled user, this many random items are scored, along with up to this many of the user's own items.
const SAMPLED_ITEMS: usize = 20;
const LIST_LENGTH: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ModelAgreement {
    /// The RMS difference between the scores of a fixed sample of user-item pairs, divided by the RMS of those scores
    /// without the model's constant offset. Identical models give 0, and unrelated models about 1.4.
    pub score_difference: f64,
    /// The mean fraction of a sampled user's top ten unseen items that both models list, from 0 to 1.
    pub top_overlap: f64,
}

/// Returns `None` for a baseline model, such as popularity, and for models that differ in their users or items.
pub fn measure_agreement(
    one: &StoredModel,
    other: &StoredModel,
    device: &dyn RankingDevice,
) -> Result<Option<ModelAgreement>> {
    if one.scalars().model_kind.is_baseline()
        || [Side::Users, Side::Items].iter().any(|&side| one.count(side) != other.count(side))
    {
        return Ok(None);
    }
    let history_source = one;
    let (sample, other_sample) =
        (ScoreSample::of(one, history_source, device)?, ScoreSample::of(other, history_source, device)?);
    let item_ids = |model: &StoredModel| model.ids(Side::Items, model.full_range(Side::Items));
    if sample.user_ids != other_sample.user_ids || item_ids(one)? != item_ids(other)? {
        return Ok(None);
    }

    let offset_difference = one.scalars().score_offset - other.scalars().score_offset;
    let paired_scores = || sample.scores_without_offset.iter().zip(&other_sample.scores_without_offset);
    let squared_difference: f64 = paired_scores().map(|(a, b)| (a - b + offset_difference).powi(2)).sum();
    let squared_norm: f64 = paired_scores().map(|(a, b)| (a * a + b * b) / 2.0).sum();
    let overlaps = sample.top_items.iter().zip(&other_sample.top_items).map(|(a, b)| match a.len().max(b.len()) {
        0 => 1.0,
        longer_length => a.iter().filter(|item| b.contains(item)).count() as f64 / longer_length as f64,
    });
    Ok(Some(ModelAgreement {
        score_difference: (squared_difference / squared_norm.max(1e-30)).sqrt(),
        top_overlap: overlaps.sum::<f64>() / sample.top_items.len() as f64,
    }))
}

/// One model's scores and top items for a fixed sample of users.
struct ScoreSample {
    user_ids: Vec<String>,
    /// The score of each sampled user-item pair, without the model's offset.
    scores_without_offset: Vec<f64>,
    /// Each sampled user's top unseen items.
    top_items: Vec<Vec<u32>>,
}

impl ScoreSample {
    /// A user's history is the items that the user has in training. Histories are read from `history_source` rather
    /// than from `model`, so that two models can be scored on the same user-item pairs.
    fn of(model: &StoredModel, history_source: &StoredModel, device: &dyn RankingDevice) -> Result<Self> {
        let (user_count, item_count) = (model.count(Side::Users), model.count(Side::Items));
        let sample_size = user_count.min(SAMPLED_USERS);
        // Evenly spaced users, ending with the last.
        let users = Vec::from_iter((1..=sample_size).map(|ordinal| ordinal * user_count / sample_size - 1));
        let histories =
            users.iter().map(|&user| history_source.histories(user..user + 1)).collect::<Result<Vec<_>>>()?;
        let seen: Vec<_> = histories.iter().map(|history| history.indices.as_slice()).collect();
        // Each pair is an index in `users` and an item.
        let sampled_pairs = (0..sample_size).flat_map(|user_index| {
            let seen_items =
                seen[user_index].iter().step_by(seen[user_index].len() / SAMPLED_ITEMS + 1).map(|&item| item as usize);
            // The random items are hashes of numbers that depend only on the user, so every model gets the same items.
            let first_draw = users[user_index] * SAMPLED_ITEMS;
            let random_items = (first_draw..first_draw + SAMPLED_ITEMS).map(|draw| mix(draw as u64) as usize);
            seen_items.chain(random_items).map(move |item| (user_index, item % item_count))
        });

        let (scores_without_offset, lists) = if model.scalars().model_kind == StoredModelKind::Neighbors {
            let weights = model.item_weights()?;
            let histories: Vec<_> = histories.iter().map(|history| history.row(0)).collect();
            let score = |(user_index, item): (usize, usize)| {
                weights.score_contributions(histories[user_index], item as u32).map(|(_, term)| term).sum()
            };
            (sampled_pairs.map(score).collect(), weights.top_k(&histories, &seen, /* allowed */ None, LIST_LENGTH))
        } else if model.scalars().model_kind == StoredModelKind::Graph {
            let filter = model.graph_filter()?;
            let mut ranker = FilterRanker::new(device.matrix_engine()?, &filter, /* allowed */ None)?;
            let histories: Vec<_> = histories.iter().map(|history| history.row(0)).collect();
            let mut items_to_score = vec![Vec::new(); sample_size];
            sampled_pairs.for_each(|(user_index, item)| items_to_score[user_index].push(item as u32));
            let scores = ranker.scores(&histories, &items_to_score)?.into_iter().flatten().map(f64::from);
            (scores.collect(), ranker.top_k(&histories, &seen, LIST_LENGTH)?)
        } else {
            let (items, mut user_vectors) = (model.vectors(Side::Items, model.full_range(Side::Items))?, Vec::new());
            for &user in &users {
                user_vectors.extend(model.vectors(Side::Users, user..user + 1)?.values);
            }
            let dot = |(user_index, item): (usize, usize)| {
                let terms = user_vectors[user_index * items.width..].iter().zip(items.row(item));
                terms.map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>()
            };
            let lists = device.ranker(&items, /* allowed */ None)?.top_k(&user_vectors, &seen, LIST_LENGTH)?;
            (sampled_pairs.map(dot).collect(), lists)
        };
        Ok(Self {
            user_ids: users.iter().map(|&user| model.id(Side::Users, user)).collect::<Result<_>>()?,
            scores_without_offset,
            top_items: lists.iter().map(|list| list.iter().map(|(item, _)| *item).collect()).collect(),
        })
    }
}
