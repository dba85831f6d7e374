//! Writes a recommender's safetensors file directly from the trained matrices, without copying them.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytemuck::cast_slice;
use rayon::prelude::*;

use super::header::{self, CHECKSUM_BLOCK_BYTES, Checksum, ModelScalars, TENSORS, Tensor};
use crate::data::{Ids, Interactions, SparseRows};
use crate::engine::recommenders::baselines::BaselineModel;
use crate::engine::recommenders::transpose::users_per_item;
use crate::engine::recommenders::{LearnedParameters, Model, StoredModelKind};
use crate::support::error::Result;
use crate::support::files;

/// The approximate number of training values sampled by [`basket_item_value`].
const SAMPLED_VALUES: usize = 100_000;

/// Atomically replaces `path` with a model file that only its owner can read. Returns the model's hash, which covers
/// the learned parameters. The hash ignores the items' display names, and the user-item pairs that were not trained on.
/// `interactions` must have its values as they were before any time decay.
pub fn save(path: &Path, model: &Model, interactions: &Interactions) -> Result<String> {
    files::write_private_seekable(path, |file| write(file, model, interactions))
}

fn write(mut file: &File, model: &Model, interactions: &Interactions) -> io::Result<String> {
    let scalars = scalars_of(model, &interactions.train);
    let (popularity, no_item_names) = (users_per_item(&interactions.train, scalars.model_kind), Ids::default());
    let item_names = interactions.item_names.as_ref().unwrap_or(&no_item_names);
    let no_neighbors = SparseRows::from_rows(/* columns */ 0, [[]; 0]);
    let (user_factors, item_factors, neighbors): (&[f32], &[f32], _) = match &model.parameters {
        LearnedParameters::Factors(factors) => (&factors.users.values, &factors.items.values, &no_neighbors),
        LearnedParameters::ItemWeights(weights) => (&[], &[], &weights.matrix),
        LearnedParameters::Graph(filter) => (&[], &filter.singular_vectors.values, &no_neighbors),
        LearnedParameters::Baseline(_) => (&[], &[], &no_neighbors),
    };
    let (decayed_pairs, recent_popularity) =
        (interactions.decayed_pairs(model.half_life), interactions.recent_popularity().unwrap_or_default());
    // A user's history is their training pairs. The buy-again baseline stores each pair's number of interactions in
    // place of its value.
    let (history_values, item_scores): (&[f32], &[f32]) = match &model.parameters {
        LearnedParameters::Baseline(BaselineModel::Popularity(scores)) => (&decayed_pairs.values, scores),
        LearnedParameters::Baseline(BaselineModel::BuyAgain(pair_counts)) => (&pair_counts.values, &[]),
        _ => (&decayed_pairs.values, &[]),
    };
    // A CSR matrix is stored by where each row ends, which is its `starts` without the leading 0. Likewise, a list of
    // strings is stored as their concatenated `text`, and the offset at which each one `ends`.
    let held_out_ends: &[u64] = if interactions.valid.nonzeros() > 0 { &interactions.valid.starts[1..] } else { &[] };
    let tensor_contents: [&[u8]; TENSORS.len()] = TENSORS.map(|(tensor, ..)| match tensor {
        Tensor::UserFactors => cast_slice(user_factors),
        Tensor::ItemFactors => cast_slice(item_factors),
        Tensor::UserIdEnds => cast_slice(&interactions.users.ends),
        Tensor::ItemIdEnds => cast_slice(&interactions.items.ends),
        Tensor::ItemNameEnds => cast_slice(&item_names.ends),
        Tensor::HistoryEnds => cast_slice(&interactions.train.starts[1..]),
        Tensor::HistoryItems => cast_slice(&interactions.train.indices),
        Tensor::HistoryValues => cast_slice(history_values),
        Tensor::HistoryInteractionCounts => {
            cast_slice(interactions.train_interaction_counts.as_deref().unwrap_or_default())
        }
        Tensor::HeldOutEnds => cast_slice(held_out_ends),
        Tensor::HeldOutItems => cast_slice(&interactions.valid.indices),
        Tensor::HeldOutValues => cast_slice(&interactions.valid.values),
        Tensor::RecentPopularity => cast_slice(&recent_popularity),
        Tensor::ItemScores => cast_slice(item_scores),
        Tensor::Popularity => cast_slice(&popularity),
        Tensor::NeighborEnds => cast_slice(&neighbors.starts[1..]),
        Tensor::NeighborItems => cast_slice(&neighbors.indices),
        Tensor::NeighborScores => cast_slice(&neighbors.values),
        Tensor::UserIdText => interactions.users.text.as_bytes(),
        Tensor::ItemIdText => interactions.items.text.as_bytes(),
        Tensor::ItemNameText => item_names.text.as_bytes(),
        // The non-training pairs include the held-out ones. A non-training user is one with no training pair.
        Tensor::NonTrainingEnds => cast_slice(&interactions.non_training_pairs.row_ends),
        Tensor::NonTrainingItems => cast_slice(&interactions.non_training_pairs.items),
        Tensor::NonTrainingUserIdEnds => cast_slice(&interactions.non_training_pairs.non_training_users.ends),
        Tensor::NonTrainingUserIdText => interactions.non_training_pairs.non_training_users.text.as_bytes(),
    });
    let encode_header = |hash: &str| header::encode(&scalars, hash, tensor_contents.map(|bytes| bytes.len() as u64));

    // The header holds the hash, so it is written last. To find how much room to leave for the header, encode it with
    // a placeholder hash of the same length.
    file.seek(SeekFrom::Start(encode_header(&"0".repeat(2 * blake3::OUT_LEN)).len() as u64))?;
    let (write_result, checksums) = rayon::join(
        || tensor_contents.iter().try_for_each(|bytes| files::BackgroundFlushWriter::new(file).write_all(bytes)),
        || {
            tensor_contents
                .map(|bytes| bytes.par_chunks(CHECKSUM_BLOCK_BYTES).map(header::checksum).collect::<Vec<_>>())
        },
    );
    write_result?;
    let hash = model_hash(&scalars, &checksums);
    let header = encode_header(&hash);
    file.write_all(&header::checksum(&header))?;
    checksums.iter().try_for_each(|checksums| file.write_all(checksums.as_flattened()))?;
    file.write_all_at(&header, 0)?;
    Ok(hash)
}

fn scalars_of(model: &Model, train: &SparseRows) -> ModelScalars {
    // Every header has fields for a matrix factorization's hyperparameters, and the hash covers them. Other kinds of
    // model fill those fields with neutral values.
    let neutral_scalars = |model_kind: StoredModelKind| ModelScalars {
        model_kind,
        factor_count: 0,
        score_offset: 0.0,
        alpha: 1.0,
        l2: 0.0,
        basket_item_value: basket_item_value(train, model_kind).into(),
        rating_divisor: 1.0,
        include_seen: model.include_seen,
        half_life: model.half_life,
        min_rating: model.min_rating,
        graph_filter: None,
    };
    match &model.parameters {
        LearnedParameters::Factors(factor_model) => ModelScalars {
            factor_count: factor_model.factor_count,
            score_offset: factor_model.score_offset,
            alpha: factor_model.alpha,
            l2: factor_model.l2,
            rating_divisor: factor_model.rating_divisor,
            ..neutral_scalars(factor_model.model_kind)
        },
        LearnedParameters::ItemWeights(_) => neutral_scalars(StoredModelKind::Neighbors),
        LearnedParameters::Baseline(baseline) => neutral_scalars(baseline.model_kind()),
        LearnedParameters::Graph(filter) => ModelScalars {
            factor_count: filter.svd_rank,
            graph_filter: Some(filter.params),
            ..neutral_scalars(StoredModelKind::Graph)
        },
    }
}

fn model_hash(scalars: &ModelScalars, checksums: &[Vec<Checksum>; TENSORS.len()]) -> String {
    // These numbers are part of the hash, so they must never change.
    let kind_code = match scalars.model_kind {
        StoredModelKind::ImplicitAls => 0,
        StoredModelKind::ExplicitAls => 1,
        StoredModelKind::Bpr => 2,
        StoredModelKind::Svd => 3,
        StoredModelKind::Neighbors => 4,
        StoredModelKind::Graph => 5,
        StoredModelKind::Popularity => 6,
        StoredModelKind::BuyAgain => 7,
    };
    let mut hasher = blake3::Hasher::new();
    hasher.update(cast_slice(&[kind_code, scalars.factor_count as u64]));
    hasher.update(cast_slice(&[scalars.score_offset, scalars.alpha, scalars.l2, scalars.basket_item_value]));
    // A divisor of 1 is left out, so that an unscaled model has the same hash as in format version 1.
    if scalars.rating_divisor != 1.0 {
        hasher.update(&scalars.rating_divisor.to_le_bytes());
    }
    if let Some(filter) = scalars.graph_filter {
        hasher.update(cast_slice(&[filter.low_pass_weight, filter.sharpening, filter.sharpening_order.into()]));
    }
    for ((tensor, ..), checksums) in TENSORS.iter().zip(checksums) {
        let affects_hash = match tensor {
            Tensor::ItemNameEnds | Tensor::ItemNameText => false,
            // These kinds of model compute their scores from the training values.
            Tensor::HistoryValues => {
                matches!(
                    scalars.model_kind,
                    StoredModelKind::Neighbors | StoredModelKind::Graph | StoredModelKind::BuyAgain
                )
            }
            _ => tensor.is_stored_for(scalars.model_kind) && !tensor.describes_log_only(),
        };
        if affects_hash {
            hasher.update(&(checksums.len() as u64).to_le_bytes()).update(checksums.as_flattened());
        }
    }
    hasher.finalize().to_hex().to_string()
}

/// The interaction value assumed for the items of a basket, which is a list of liked items given at prediction time. It
/// is the top rating for explicit ALS, and otherwise the median positive training value.
fn basket_item_value(train: &SparseRows, model_kind: StoredModelKind) -> f32 {
    if model_kind.predicts_ratings() {
        return train.values.par_iter().copied().max_by(f32::total_cmp).unwrap_or(1.0);
    }
    let sample = train.values.iter().step_by(train.nonzeros() / SAMPLED_VALUES + 1);
    let mut positive_values: Vec<_> = sample.copied().filter(|value| *value > 0.0).collect();
    positive_values.sort_unstable_by(f32::total_cmp);
    positive_values.get(positive_values.len() / 2).copied().unwrap_or(1.0)
}
