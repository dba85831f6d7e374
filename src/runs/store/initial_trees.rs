//! Prepares a run that adds trees to the earlier model that `model.init` names. The run gets its own copy of that
//! model, so that it can be resumed and replayed even if the original is deleted.

use std::path::Path;

use crate::config::{CalendarPart, Config, ReadSettings};
use crate::data::{ColumnType, normalise_name};
use crate::engine::trees::{Forest, Model};
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::text::quote;

/// The copy's name says which run it came from, as in `init-0007.json`.
const COPY_PREFIX: &str = "init-";

impl Store {
    /// Copies the earlier model into `folder`, points `config` at the copy, and fills in unset settings from
    /// that model.
    pub(super) fn copy_initial_trees(&self, config: &mut Config, folder: &Path) -> Result<()> {
        let Some(init) = config.model.init.as_ref().filter(|_| config.model.kind.has_trees()) else { return Ok(()) };
        // This is a run's id or name, or the path of a model file.
        let reference = init.to_string_lossy().into_owned();
        let init_error = |error: Error| Error::input(format!("model.init: {error}"));
        let mut model = self.find_model(&reference).map_err(init_error)?;
        if model.is_imported() {
            return Err(Error::input(format!(
                "model.init: {reference} was trained by another library, so it cannot be continued. To build on it, add \
                 its raw scores to the table, and name that column in data.offset"
            )));
        }
        // The copy has neither the decision threshold nor the calibration of the prediction intervals.
        (model.threshold, model.intervals) = (None, None);
        let file_name = init.file_name().map(|name| name.to_string_lossy().into_owned());
        let copy_name = match self.find_run(&reference) {
            Ok(id) => format!("{COPY_PREFIX}{id}.json"),
            // A model file that is itself such a copy, as in a replay, keeps its name.
            Err(_) => file_name
                .filter(|name| name.starts_with(COPY_PREFIX))
                .unwrap_or_else(|| format!("{COPY_PREFIX}model.json")),
        };
        inherit_settings(&model, config).map_err(init_error)?;
        files::write_private(&folder.join(&copy_name), &model.to_json()?)?;
        config.model.init = Some(copy_name.into());
        Ok(())
    }
}

/// Fills in unset settings so that the data has the same target and columns as the earlier model.
fn inherit_settings(model: &Model, config: &mut Config) -> Result<()> {
    let (target, data) = (model.target(), &mut config.data);
    data.target.get_or_insert_with(|| target.name.clone());
    let objective = *config.model.objective.get_or_insert(target.objective);
    if objective == target.objective {
        config.model.quantile = config.model.quantile.or(target.quantile);
        config.model.tweedie_power = config.model.tweedie_power.or(target.tweedie_power);
        // `data.positive` names the positive class, which is the last of a binary model's classes.
        data.positive =
            data.positive.take().or(target.classes.last().filter(|_| target.objective.is_binary()).cloned());
    }
    data.exposure = data.exposure.take().or(target.exposure.clone());
    data.query = data.query.take().or(target.query.clone());
    if data.offset.is_empty() {
        data.offset.clone_from(&target.offset);
    }
    inherit_missing_markers(model.parsing_rules.clone().into(), &mut data.read_settings);

    // The earlier model's derived columns come first, and then any new ones from the config.
    let mut derived_columns = model.recipe.derive.clone();
    for derivation in std::mem::take(&mut data.derive) {
        match derived_columns.iter().find(|earlier| earlier.name == derivation.name) {
            None => derived_columns.push(derivation),
            Some(earlier) if earlier.expression == derivation.expression => {}
            Some(earlier) => {
                return Err(Error::input(format!(
                    "the earlier model derives {} as {}. Give the new expression another name",
                    quote(&derivation.name),
                    quote(&earlier.expression),
                )));
            }
        }
    }
    data.derive = derived_columns;

    // Each column that the earlier trees use must exist again, with the same type.
    for &column in Forest::new(model).input_columns() {
        let field = model.field(column);
        let is_listed = data.categorical.iter().any(|name| normalise_name(name) == normalise_name(&field.name));
        if field.kind == ColumnType::Category && !is_listed {
            data.categorical.push(field.name.clone());
        }
        // A calendar feature is one part of a date column, such as its day of the week.
        if let Some(calendar_feature) = model.recipe.calendar.iter().find(|feature| feature.name == field.name) {
            let parts = data.calendar.as_deref().unwrap_or(&CalendarPart::DEFAULTS);
            if !parts.contains(&calendar_feature.part) {
                data.calendar = Some([parts, &[calendar_feature.part]].concat());
            }
        }
    }
    Ok(())
}

/// Copies the earlier model's missing-value markers, such as `NA`, so that the same cells are read as missing again. A
/// marker that `read_settings` already lists as missing or as not missing is left as it is.
fn inherit_missing_markers(mut earlier: ReadSettings, read_settings: &mut ReadSettings) {
    let is_unlisted =
        |marker: &String| !read_settings.missing.contains(marker) && !read_settings.not_missing.contains(marker);
    earlier.missing.retain(is_unlisted);
    earlier.not_missing.retain(is_unlisted);
    read_settings.missing.append(&mut earlier.missing);
    read_settings.not_missing.append(&mut earlier.not_missing);
}
