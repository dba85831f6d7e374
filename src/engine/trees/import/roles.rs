//! An imported model's file does not record which columns are the target, weight, query and so on. Those are the
//! columns' *roles*. This module lets the user assign them, or copies them from another model.

use crate::config::Setting;
use crate::data::TargetSpec;
use crate::data::imported_model_input::{Library, sort_classes};
use crate::engine::trees::Model;
use crate::engine::trees::tree::Tree;
use crate::objective::{Link, Task};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The settings that assign roles. `data.positive` (the positive class) and `data.drop` (the columns that are not
/// features) are treated as roles too, since the model's file lacks them as well.
const ROLE_KEYS: [&str; 7] =
    ["data.target", "data.weight", "data.exposure", "data.offset", "data.query", "data.positive", "data.drop"];

/// Splits a `KEY=VALUE` setting into its key and its value. `None` unless the key is one of `ROLE_KEYS`.
fn parse_role(setting: &str) -> Option<(&'static str, &str)> {
    let (key, value) = setting.split_once('=')?;
    // The user may have typed an alias of the key.
    let key = Setting::find(key.trim())?.key;
    ROLE_KEYS.contains(&key).then_some((key, value))
}

fn unquote(text: &str) -> String {
    text.trim().trim_matches('"').to_owned()
}

fn parse_names(list: &str) -> Vec<String> {
    list.trim_matches(['[', ']']).split(',').map(unquote).collect()
}

impl Model {
    /// Whether XGBoost or LightGBM trained the model. Only such a model records an import origin.
    pub fn is_imported(&self) -> bool {
        self.recipe.origin.is_some()
    }

    /// Applies the `KEY=VALUE` settings that assign roles to columns, and ignores the others. A model trained by
    /// Hothouse already has its roles, and is returned unchanged.
    pub fn with_column_roles(mut self, settings: &[String]) -> Result<Self> {
        let (Some(origin), target) = (&mut self.recipe.origin, &mut self.target) else { return Ok(self) };
        let (objective_definition, output_count) = (target.objective.definition(), self.base_score.len());
        for (key, value) in settings.iter().filter_map(|setting| parse_role(setting)) {
            match key {
                "data.target" => target.name = unquote(value),
                "data.weight" => target.weight = Some(unquote(value)),
                "data.exposure" if objective_definition.link == Link::Log => target.exposure = Some(unquote(value)),
                "data.query" if objective_definition.task == Task::Ranking => target.query = Some(unquote(value)),
                "data.positive" if objective_definition.task == Task::Binary => origin.positive = Some(unquote(value)),
                "data.drop" => origin.other_columns.extend(parse_names(value)),
                "data.offset" if parse_names(value).len() == output_count => {
                    target.offset = parse_names(value);
                    // In XGBoost, an offset (`base_margin`) replaces the base score, which is `self.base`.
                    if origin.library == Library::Xgboost {
                        self.base_score.fill(0.0);
                    }
                }
                "data.offset" => {
                    let column_count_text = units::counted(output_count as u64, "column");
                    return Err(Error::input(format!(
                        "--set: this model's data.offset has {column_count_text}. Name that many"
                    )));
                }
                _ => {
                    let objective = target.objective.name();
                    return Err(Error::input(format!("--set: {key} does not apply to a {objective} model. Remove it")));
                }
            }
        }
        let role_columns =
            [&target.weight, &target.exposure, &target.query].into_iter().flatten().chain([&target.name]);
        // `other_columns` lists the columns that are not features, and a column that has a role is one of them.
        origin.other_columns.extend(role_columns.chain(&target.offset).cloned());
        Ok(self)
    }

    /// Makes an imported model predict the same `target` as another model, with its classes in the same order, so that
    /// the two can be compared. A model trained by Hothouse is returned unchanged.
    pub fn aligned_to_target(mut self, target: &TargetSpec) -> Result<Self> {
        let Some(origin) = &mut self.recipe.origin else { return Ok(self) };
        let model_target = &mut self.target;
        if (model_target.objective.task(), model_target.classes.len())
            != (target.objective.task(), target.classes.len())
        {
            return Err(Error::input(format!(
                "the model from {} has the objective {}, which does not predict the same kind of target as {}. Compare \
                 two models of one target",
                origin.library.name(),
                model_target.objective.name(),
                target.objective.name(),
            )));
        }
        model_target.name = target.name.clone();
        model_target.classes = target.classes.clone();
        model_target.weight = target.weight.clone();
        model_target.query = target.query.clone();
        let has_no_offset_or_exposure = model_target.offset.is_empty() && model_target.exposure.is_none();
        if model_target.objective.definition().link == Link::Log && has_no_offset_or_exposure {
            model_target.exposure = target.exposure.clone();
        }
        // The other library numbered the classes in sorted order, unless the user has named the positive class.
        let mut library_classes = Vec::from_iter(target.classes.iter().map(String::as_str));
        sort_classes(&mut library_classes);
        let positive_class = origin.positive.take_if(|positive_class| target.classes.contains(positive_class));
        // The positive class must be the second of the two.
        if positive_class.is_some_and(|positive_class| library_classes.first() == Some(&positive_class.as_str())) {
            library_classes.reverse();
        }
        let library_index = |class: &String| {
            library_classes.iter().position(|other| *other == class.as_str()).unwrap_or(library_classes.len())
        };
        self.reorder_classes(&Vec::from_iter(target.classes.iter().map(library_index)));
        // With no settings, this only adds the columns that now have roles to the list of non-feature columns.
        self.with_column_roles(&[])
    }

    /// Warns if this imported model has no offset but was probably trained with one. `other_target` is the target of
    /// the model that this one is compared with, and an offset is likely if that target has one. If that target has an
    /// exposure but no offset, only an XGBoost model gets the warning. An exposure has the same effect as LightGBM's
    /// `init_score`, but not as XGBoost's `base_margin`, which also replaces the base score.
    pub fn missing_offset_warning(&self, other_target: &TargetSpec) -> Option<Warning> {
        let library = self.recipe.origin.as_ref()?.library;
        let is_offset_likely =
            !other_target.offset.is_empty() || (other_target.exposure.is_some() && library == Library::Xgboost);
        (is_offset_likely && self.target.offset.is_empty()).then(|| {
            let text = format!(
                "the model from {} is scored with no offset, so its score is wrong if it was trained with base_margin \
                 or init_score. To give it one, add --set data.offset=COLUMN",
                library.name()
            );
            Warning::new(WarningKind::NotComparable, text)
        })
    }

    /// Puts the classes in a new order. `order[i]` is the current position of the class that moves to position `i`.
    fn reorder_classes(&mut self, order: &[usize]) {
        if order.is_sorted() {
            return;
        }
        // A binary model has one margin, and negating its base score and its trees swaps the two classes.
        if self.output_count() == 1 {
            self.base_score[0] = -self.base_score[0];
            self.trees.iter_mut().flat_map(|Tree(nodes)| nodes).for_each(|node| node.value = -node.value);
        } else {
            self.base_score = order.iter().map(|&class| self.base_score[class]).collect();
            let rounds = self.trees.chunks(order.len());
            self.trees = rounds.flat_map(|round| order.iter().map(|&class| round[class].clone())).collect();
        }
    }

    /// The `KEY=VALUE` settings that [`Model::with_column_roles`] does not use. They are expected to be options for
    /// reading a data file.
    pub fn non_role_settings(&self, settings: &[String]) -> Vec<String> {
        let is_not_a_role = |setting: &&String| !self.is_imported() || parse_role(setting).is_none();
        settings.iter().filter(is_not_a_role).cloned().collect()
    }
}
