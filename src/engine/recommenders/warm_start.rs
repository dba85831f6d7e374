//! Continues ALS or BPR from an earlier model, on an interaction log that may have new users and items.
//!
//! Training starts from the earlier model's vectors. An item is *unchanged* if the earlier model has it. A user is
//! unchanged if the earlier model was trained on all of that user's training pairs. After training, the vector of each
//! unchanged user or item is interpolated between its earlier value and its trained value. The *blend weight* is the
//! weight of the trained value. It is made as large as possible while the change in the unchanged users' top-ten
//! recommendations stays within a limit.

use rayon::prelude::*;

use super::device::{FactorShape, Trainer};
use super::rating_scale::RatingUnits;
use super::stored::StoredModel;
use super::{Factors, StoredModelKind};
use crate::data::Interactions;
use crate::engine::progress::Side;
use crate::support::error::{Error, Result};

/// The default limit on the fraction of a user's top ten items that may change. If a larger fraction of the user-item
/// pairs is new, that fraction is the limit instead.
const DEFAULT_MAX_CHANGE: f64 = 0.04;
const LIST_LENGTH: usize = 10;
/// The change is measured on at most about this many users.
const SAMPLED_USERS: usize = 4000;
/// The number of halvings in the search for the largest allowed blend weight.
const BISECTIONS: u32 = 5;
/// The earlier model counts as having seen the held-out data if it was trained on more than this fraction of the
/// held-out pairs. Pairs that are also in the training set are not counted.
const MAX_LEAKED_FRACTION: f64 = 0.01;

pub struct WarmStart {
    /// The users' and the items' initial vectors. With explicit feedback, they predict standardised ratings.
    initial_factors: [Factors; 2],
    /// Whether each user is unchanged, and whether each item is. Indexed by `Side`.
    is_unchanged: [Vec<bool>; 2],
    /// The fraction of the training pairs that the earlier model lacks.
    new_pair_fraction: f64,
}

impl WarmStart {
    /// Returns `None` if the earlier model was trained on the interaction log's held-out pairs, which would inflate the
    /// validation scores.
    pub fn new(
        earlier_model: &StoredModel,
        interactions: &Interactions,
        shape: &FactorShape,
        rating_units: RatingUnits,
    ) -> Result<Option<Self>> {
        check_same_kind_and_factor_count(earlier_model, shape)?;
        // For each user, and for each item, its position in the earlier model if it is there.
        let user_positions = earlier_model.positions(Side::Users, &interactions.users)?;
        let item_positions = earlier_model.positions(Side::Items, &interactions.items)?;
        if item_positions.iter().all(Option::is_none) {
            return Err(Error::input("model.init has none of this log's items. Check data.item, or unset model.init"));
        }
        let earlier_train_pairs = earlier_model.histories(earlier_model.full_range(Side::Users))?;
        let was_trained_on = |user: usize, item: u32| {
            user_positions[user].zip(item_positions[item as usize]).is_some_and(|(earlier_user, earlier_item)| {
                let (earlier_items, _) = earlier_train_pairs.row(earlier_user as usize);
                earlier_items.binary_search(&earlier_item).is_ok()
            })
        };
        let (mut held_out_count, mut leaked_count, mut new_pair_count) = (0_u64, 0_u64, 0);
        let mut is_user_unchanged = Vec::new();
        for user in 0..interactions.train.rows() {
            let ((train_items, _), (valid_items, _)) = (interactions.train.row(user), interactions.valid.row(user));
            let known_pair_count = train_items.iter().filter(|&&item| was_trained_on(user, item)).count();
            new_pair_count += train_items.len() - known_pair_count;
            is_user_unchanged.push(known_pair_count == train_items.len());
            for &item in valid_items.iter().filter(|item| train_items.binary_search(item).is_err()) {
                held_out_count += 1;
                leaked_count += u64::from(was_trained_on(user, item));
            }
        }
        if leaked_count as f64 > MAX_LEAKED_FRACTION * held_out_count as f64 {
            return Ok(None);
        }
        Ok(Some(Self {
            initial_factors: [
                initial_vectors(earlier_model, Side::Users, &user_positions, shape, rating_units)?,
                initial_vectors(earlier_model, Side::Items, &item_positions, shape, rating_units)?,
            ],
            is_unchanged: [is_user_unchanged, item_positions.iter().map(Option::is_some).collect()],
            new_pair_fraction: new_pair_count as f64 / interactions.train.nonzeros() as f64,
        }))
    }

    pub fn write_initial_factors(&self, trainer: &mut dyn Trainer) -> Result<()> {
        trainer.write_factors(&self.initial_factors)
    }

    /// Moves the trained vectors back towards the earlier ones, until at most the fraction `max_change` of the
    /// unchanged users' top ten items is replaced. If `max_change` is `None`, see `DEFAULT_MAX_CHANGE`.
    pub fn limit_change(
        &self,
        trainer: &mut dyn Trainer,
        interactions: &Interactions,
        include_seen: bool,
        max_change: Option<f64>,
    ) -> Result<()> {
        let unchanged_users = Vec::from_iter(
            (0..interactions.train.rows() as u32)
                .filter(|&user| self.is_unchanged[Side::Users as usize][user as usize]),
        );
        let sampled_users =
            Vec::from_iter(unchanged_users.iter().copied().step_by(unchanged_users.len() / SAMPLED_USERS + 1));
        if sampled_users.is_empty() {
            return Ok(());
        }
        let seen_items = |user: u32| {
            let (items, _) = interactions.train.row(user as usize);
            items
        };
        let excluded_items =
            Vec::from_iter(sampled_users.iter().map(|&user| if include_seen { &[][..] } else { seen_items(user) }));
        let trained = trainer.read_factors(/* is_saved_copy */ false)?;
        self.write_initial_factors(trainer)?;
        let old_lists = trainer.top_k(&sampled_users, &excluded_items, LIST_LENGTH)?;
        let listed_count: usize = old_lists.iter().map(Vec::len).sum();
        let max_changed_count =
            max_change.unwrap_or(DEFAULT_MAX_CHANGE.max(self.new_pair_fraction)) * listed_count as f64;

        // Writes the vectors for `blend_weight` to the trainer, and returns whether the change is within the limit.
        let mut try_blend_weight = |blend_weight: f32| -> Result<bool> {
            trainer.write_factors(&self.blend(&trained, blend_weight))?;
            let new_lists = trainer.top_k(&sampled_users, &excluded_items, LIST_LENGTH)?;
            let dropped_counts = old_lists.iter().zip(new_lists).map(|(old_list, new_list)| {
                old_list
                    .iter()
                    .filter(|(old_item, _)| new_list.iter().all(|(new_item, _)| new_item != old_item))
                    .count()
            });
            Ok(dropped_counts.sum::<usize>() as f64 <= max_changed_count)
        };
        if try_blend_weight(1.0)? {
            return Ok(());
        }
        let (mut allowed_weight, mut excessive_weight) = (0.0_f32, 1.0_f32);
        for _ in 0..BISECTIONS {
            let middle = allowed_weight.midpoint(excessive_weight);
            if try_blend_weight(middle)? {
                allowed_weight = middle;
            } else {
                excessive_weight = middle;
            }
        }
        tracing::info!(step = allowed_weight, "limited the change from model.init");
        trainer.write_factors(&self.blend(&trained, allowed_weight))
    }

    /// Returns the trained vectors, with those of unchanged users and items interpolated. A `blend_weight` of 0 gives
    /// the initial vector, and 1 gives the trained one.
    fn blend(&self, trained: &[Factors; 2], blend_weight: f32) -> [Factors; 2] {
        [Side::Users as usize, Side::Items as usize].map(|side| {
            let (initial, mut blended) = (&self.initial_factors[side], trained[side].clone());
            let rows = blended.values.par_chunks_mut(initial.width).enumerate();
            rows.filter(|(row, _)| self.is_unchanged[side][*row]).for_each(|(row, vector)| {
                vector.iter_mut().zip(initial.row(row)).for_each(|(new, old)| *new = old + blend_weight * (*new - old));
            });
            blended
        })
    }
}

fn check_same_kind_and_factor_count(earlier_model: &StoredModel, shape: &FactorShape) -> Result<()> {
    // `scalars` are the fields in the header of the model's file.
    let scalars = earlier_model.scalars();
    if scalars.model_kind != shape.model_kind {
        return Err(Error::input(
            "model.init is another kind of model. Set model.kind and model.feedback as it had them, or unset model.init",
        ));
    }
    if scalars.factor_count != shape.factor_count {
        let factors = scalars.factor_count;
        return Err(Error::input(format!("model.init has {factors} factors. Set model.factors={factors}")));
    }
    Ok(())
}

/// The earlier model's vector for each user or item that it has, and the usual initial vector for each new one.
/// `positions` has each one's position in the earlier model, if it is there.
fn initial_vectors(
    earlier_model: &StoredModel,
    side: Side,
    positions: &[Option<u32>],
    shape: &FactorShape,
    rating_units: RatingUnits,
) -> Result<Factors> {
    let mut earlier_vectors = earlier_model.vectors(side, earlier_model.full_range(side))?;
    if shape.model_kind == StoredModelKind::ExplicitAls {
        // A vector's factors are followed by a column for the user's bias, then one for the item's.
        let bias_column = shape.factor_count + usize::from(side == Side::Items);
        // The stored vectors predict ratings on their original scale. `unscale_vectors` multiplies the predictions by
        // `scale`, so with the reciprocal of the scale it standardises them again.
        let inverse_units = RatingUnits { scale: rating_units.scale.recip(), ..rating_units };
        inverse_units.unscale_vectors(&mut earlier_vectors, shape.factor_count, bias_column);
    }
    let mut values = vec![0.0; positions.len() * earlier_vectors.width];
    values.par_chunks_mut(earlier_vectors.width).zip(positions).enumerate().for_each(|(row, (vector, position))| {
        match position {
            Some(position) => vector.copy_from_slice(earlier_vectors.row(*position as usize)),
            // ALS solves the users first, and a zero vector keeps a new item from affecting them.
            None if shape.model_kind == StoredModelKind::ImplicitAls => {}
            None => shape.fill_initial(side, row, vector),
        }
    });
    Ok(Factors { width: earlier_vectors.width, values })
}
