//! Continues boosting from an earlier model (`model.init`), on different rows.
//!
//! The earlier model's margins become offsets, and new trees are grown from those offsets with their own bins and
//! fitted features (such as target statistics). The two models are then joined. The joined model numbers its features
//! and category levels as the new trees do, and adds the earlier model's other features and levels at the end. So the
//! new trees still match the binned table, and a resumed run can replay them on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Forest;
use super::binned::{AlreadyBinned, BinnedTable};
use super::initial_state::InitialState;
use super::model::{Model, ModelFeature};
use super::tree::{SplitCondition, Tree};
use crate::config::TreeParams;
use crate::data::offsets::add_offsets;
use crate::data::{Dataset, RowUse, TargetSpec, normalise_name, quoted_list};
use crate::engine::progress::Scores;
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

/// The model that training continues from, with its margins for the new data set.
pub struct EarlierModel {
    path: PathBuf,
    model: Model,
    /// Maps the position in the model of each table column that the trees need to its position in the data set.
    column_positions: FxHashMap<usize, usize>,
    /// The data set, with the model's margins added to its offsets. Its features cannot be read.
    pub data_with_offsets: Dataset,
}

impl BinnedTable {
    /// The model that `params` continues from, if any. Every MPI rank must call this method.
    pub(super) fn earlier_model(&self, data: &Dataset, params: &TreeParams) -> Result<Option<Arc<EarlierModel>>> {
        let Some(path) = &params.initial_model else { return Ok(None) };
        let cached_model = self.cached_earlier_model.take().filter(|earlier| earlier.path == *path);
        let earlier = cached_model.map_or_else(|| EarlierModel::load_and_predict(path, data).map(Arc::new), Ok)?;
        self.cached_earlier_model.set(Some(earlier.clone()));
        Ok(Some(earlier))
    }
}

fn model_init_error(cause: String) -> Error {
    Error::input(format!("model.init: {cause}"))
}

impl EarlierModel {
    fn load_and_predict(path: &Path, data: &Dataset) -> Result<Self> {
        let model = Model::read(path)?;
        check_targets(&model.target, &data.target)?;
        let forest = Forest::new(&model);
        let dataset_positions = find_columns(&model, forest.input_columns(), data)?;

        // The margins of the rows that this MPI rank holds.
        let (mut train_margins, mut valid_margins) = (Vec::new(), Vec::new());
        // A scan needs a column, even for a model that uses none.
        let scanned_columns = if dataset_positions.is_empty() { &[0][..] } else { &dataset_positions[..] };
        data.source.scan_columns(scanned_columns, &mut |batch, row_uses| {
            let margins = forest.margins(&forest.encode(&batch.columns[..dataset_positions.len()], batch.rows)?);
            for (margins, row_use) in margins.chunks(forest.output_count()).zip(row_uses) {
                if *row_use != RowUse::Skipped {
                    let destination = if *row_use == RowUse::Valid { &mut valid_margins } else { &mut train_margins };
                    destination.extend_from_slice(margins);
                }
            }
            Ok(())
        })?;
        let rank_rows = data.rank_rows();
        let train_margins_by_rank = rank_rows.communicator.gather(&train_margins)?;
        let valid_margins_by_rank = rank_rows.communicator.gather(&valid_margins)?;
        let mut offsets = Vec::from_iter(train_margins_by_rank.into_iter().chain(valid_margins_by_rank)).concat();
        add_offsets(&mut offsets, data.offsets.as_deref());
        let data_with_offsets = Dataset {
            features: data.features.clone(),
            target: data.target.clone(),
            train_targets: data.train_targets.clone(),
            valid_targets: data.valid_targets.clone(),
            weights: data.weights.clone(),
            exposures: data.exposures.clone(),
            offsets: Some(offsets),
            queries: data.queries.clone(),
            recipe: data.recipe.clone(),
            source: Box::new(AlreadyBinned(rank_rows)),
        };
        let column_positions = forest.input_columns().iter().copied().zip(dataset_positions).collect();
        Ok(Self { path: path.to_owned(), model, column_positions, data_with_offsets })
    }

    /// The metrics of a constant prediction. A continued run is compared with this baseline, as any other run is.
    /// `data` is the original data set, without the earlier model's margins in its offsets.
    pub fn constant_prediction_scores(data: &Dataset, params: &TreeParams) -> Result<Scores> {
        Ok(InitialState::new(data, params)?.baseline_on_host(data))
    }

    /// A warning if the data has features that the earlier model did not have. The user may have dropped them from the
    /// earlier run for a reason.
    pub fn new_columns_warning(&self) -> Option<Warning> {
        let known_names = FxHashSet::from_iter(self.model.fields().iter().map(|field| normalise_name(&field.name)));
        let is_date_part = |name: &String| self.data_with_offsets.recipe.calendar.iter().any(|part| part.name == *name);
        let names = self.data_with_offsets.features.iter().map(|field| &field.name);
        let new_columns =
            Vec::from_iter(names.filter(|name| !known_names.contains(&normalise_name(name)) && !is_date_part(name)));
        // A LibSVM file lists only the features that occur in it, so new ones are to be expected.
        (!new_columns.is_empty() && !self.data_with_offsets.recipe.is_libsvm()).then(|| {
            let text = format!(
                "the new trees may use {}, which the earlier model did not have. To leave a column out, add it to \
                 data.drop",
                quoted_list(&new_columns)
            );
            Warning::new(WarningKind::Setting, text)
        })
    }

    /// Puts the earlier model's trees before those of `model`, which was trained from the earlier model's margins.
    pub fn join(&self, mut model: Model) -> Result<Model> {
        let mut earlier_trees = self.model.trees_up_to_best_round().to_vec();
        let joined_positions = self.add_fitted_features(&mut model, &earlier_trees);
        let categorical_splits =
            earlier_trees.iter().flat_map(Tree::splits).filter(|split| matches!(split.test, SplitCondition::OneOf(_)));
        let categorical_features = IndexSet::<usize>::from_iter(categorical_splits.map(|split| split.feature as usize));
        for earlier_feature in categorical_features {
            let joined_feature = joined_positions[&earlier_feature];
            let mut all_levels = IndexSet::<String>::from_iter(model.levels(joined_feature).iter().cloned());
            let unchanged_codes = Vec::from_iter(0..all_levels.len() as u32);
            let mut codes_of_earlier_levels = Vec::new();
            for level in &self.model.features[earlier_feature].levels {
                let (code, _) = all_levels.insert_full(level.clone());
                codes_of_earlier_levels.push(code as u32);
            }
            recode_levels(&mut earlier_trees, earlier_feature, &codes_of_earlier_levels, all_levels.len());
            // The new trees keep their codes, but must be told where to send the levels that were just added.
            recode_levels(&mut model.trees, joined_feature, &unchanged_codes, all_levels.len());
            model.features[joined_feature].levels = Vec::from_iter(all_levels);
        }
        for split in earlier_trees.iter_mut().flat_map(|Tree(nodes)| nodes).filter_map(|node| node.split.as_mut()) {
            split.feature = joined_positions[&(split.feature as usize)] as u32;
        }

        // `base` is the base score of each output.
        model.base_score.iter_mut().zip(&self.model.base_score).for_each(|(base, earlier)| *base += earlier);
        model.inherited_rounds = self.model.best_round_with_inherited;
        model.best_round_with_inherited += self.model.best_round_with_inherited;
        model.trees.splice(0..0, earlier_trees);
        model.check().map_err(|cause| {
            model_init_error(format!("the two models cannot be joined, since {cause}. Train a new one"))
        })?;
        Ok(model)
    }

    /// Gives `model` the fitted features that `earlier_trees` use. Returns a map from the position of each of those
    /// trees' features in the earlier model to its position in `model`.
    fn add_fitted_features(&self, model: &mut Model, earlier_trees: &[Tree]) -> FxHashMap<usize, usize> {
        // A model's fitted features follow its table columns. The positions below count from the first fitted feature.
        let (first_fitted_in_earlier, first_fitted_in_joined) =
            (self.model.raw_feature_count(), model.raw_feature_count());
        let used_fitted_positions = earlier_trees
            .iter()
            .flat_map(Tree::splits)
            .filter_map(|split| (split.feature as usize).checked_sub(first_fitted_in_earlier));
        let used_fitted_positions = Vec::from_iter(IndexSet::<usize>::from_iter(used_fitted_positions));
        let (transforms, earlier_positions) =
            self.model.transforms.subset(&used_fitted_positions, &|column| self.column_positions[&column]);
        let mut joined_positions = self.column_positions.clone();
        for (earlier_position, position) in earlier_positions.into_iter().zip(model.transforms.merge(transforms)) {
            joined_positions.insert(first_fitted_in_earlier + earlier_position, first_fitted_in_joined + position);
            let is_new_feature = first_fitted_in_joined + position == model.features.len();
            if is_new_feature {
                let mut field = self.model.field(first_fitted_in_earlier + earlier_position).clone();
                while model.features.iter().any(|existing| existing.field.name == field.name) {
                    field.name += " (earlier)";
                }
                model.features.push(ModelFeature { field, levels: Vec::new(), rule: None });
            }
        }
        joined_positions
    }
}

/// Renumbers the category levels of `feature` in `trees`: level `i` becomes `new_codes[i]`, out of `level_count` levels
/// in all. The other levels are new to these trees, so each split sends them the same way as missing values.
fn recode_levels(trees: &mut [Tree], feature: usize, new_codes: &[u32], level_count: usize) {
    let known_codes = FxHashSet::from_iter(new_codes.iter().copied());
    let unknown_codes = Vec::from_iter((0..level_count as u32).filter(|code| !known_codes.contains(code)));
    let splits = trees.iter_mut().flat_map(|Tree(nodes)| nodes).filter_map(|node| node.split.as_mut());
    for split in splits.filter(|split| split.feature as usize == feature) {
        if let SplitCondition::OneOf(left_levels) = &mut split.test {
            // A tree from a resumed run has been joined before, so it may already list levels past the end of
            // `new_codes`. They are dropped here, and added back below if needed.
            *left_levels = left_levels.iter().filter_map(|&level| new_codes.get(level as usize).copied()).collect();
            if split.missing_left {
                left_levels.extend(&unknown_codes);
            }
            left_levels.sort_unstable();
        }
    }
}

/// Fails unless the two models' margins have the same meaning.
fn check_targets(earlier: &TargetSpec, new: &TargetSpec) -> Result<()> {
    if earlier.objective != new.objective {
        let (earlier, new) = (earlier.objective.name(), new.objective.name());
        return Err(model_init_error(format!(
            "the earlier model's objective is {earlier}, not {new}. Leave model.objective unset"
        )));
    }
    if earlier.classes != new.classes {
        return Err(model_init_error(format!(
            "the earlier model has the classes {}, and these rows have {}. Continue on rows with the same classes, \
             spelled the same and with the same data.positive, or train a new model",
            quoted_list(&earlier.classes),
            quoted_list(&new.classes),
        )));
    }
    if earlier.exposure.is_some() != new.exposure.is_some() || earlier.offset.len() != new.offset.len() {
        return Err(model_init_error(
            "the earlier model was trained without this data.exposure or data.offset. Remove it".into(),
        ));
    }
    Ok(())
}

/// The position among the data's features of each of the model's `needed_columns`.
fn find_columns(model: &Model, needed_columns: &[usize], data: &Dataset) -> Result<Vec<usize>> {
    let names = || data.features.iter().map(|field| field.name.as_str());
    let positions_by_name = FxHashMap::<&str, usize>::from_iter(names().zip(0..));
    let find = |&column: &usize| {
        let (field, name) = (model.field(column), quote(&model.field(column).name));
        let find_by_normalised_name =
            || names().position(|candidate| normalise_name(candidate) == normalise_name(&field.name));
        let Some(position) = positions_by_name.get(field.name.as_str()).copied().or_else(find_by_normalised_name)
        else {
            return Err(model_init_error(format!(
                "the earlier model needs {name}, which is not a feature here. Add the column, take it out of \
                 data.drop, or list it in data.keep"
            )));
        };
        let (earlier, new) = (field.kind, data.features[position].kind);
        if earlier != new {
            return Err(model_init_error(format!(
                "{name} was a {} column for the earlier model, and is a {} column here. Give it the same type",
                earlier.name(),
                new.name(),
            )));
        }
        Ok(position)
    };
    needed_columns.iter().map(find).collect()
}
