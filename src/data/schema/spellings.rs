//! Lists the usual ways to write a categorical column's levels (categories), such as `7.0` for `7`. An exported model
//! needs the list if it can only look up exact strings.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::TrainedLevels;
use super::level_rules::LevelRule;
use super::text;
use crate::data::PreprocessingRecipe;

const MISSING_VALUE_CODE: i64 = 0;
const FIRST_LEVEL_CODE: i64 = 1;

impl PreprocessingRecipe {
    /// Maps each spelling to the code that `predict` gives it in the column `name`. The code is the level's position
    /// plus one, or 0 for a missing value. `missing_markers` are the user's own markers for missing values.
    pub fn codes_by_level_text(
        &self,
        name: &str,
        levels: &[String],
        missing_markers: &[String],
    ) -> IndexMap<String, i64> {
        let known_levels = || FxHashSet::from_iter(levels.iter().cloned());
        let column = self.schema.iter().flat_map(|schema| &schema.columns).find(|column| column.name == name);
        let rule = match column.and_then(|column| TrainedLevels::new(column, known_levels())) {
            Some(trained_levels) => LevelRule::MatchTrainedLevels(Arc::new(trained_levels)),
            None => LevelRule::MatchKnownLevels(Arc::new(known_levels())),
        };
        let mut other_spellings = Vec::from(text::MISSING_MARKERS.map(str::to_owned));
        other_spellings.extend(["true", "True", "TRUE", "false", "False", "FALSE"].map(str::to_owned));
        // pandas writes integers as `7.0` when their column has missing values.
        let integers = levels.iter().filter(|level| level.parse::<i64>().is_ok());
        other_spellings.extend(integers.map(|level| format!("{level}.0")));

        let code_by_level: FxHashMap<&str, i64> = levels.iter().map(String::as_str).zip(FIRST_LEVEL_CODE..).collect();
        let mut code_by_spelling: IndexMap<String, i64> = levels.iter().cloned().zip(FIRST_LEVEL_CODE..).collect();
        for spelling in other_spellings {
            let code = rule
                .level_of(&spelling)
                .map_or(Some(MISSING_VALUE_CODE), |level| code_by_level.get(level.as_ref()).copied());
            if let Some(code) = code {
                code_by_spelling.entry(spelling).or_insert(code);
            }
        }
        code_by_spelling.extend(missing_markers.iter().map(|marker| (marker.clone(), MISSING_VALUE_CODE)));
        code_by_spelling
    }
}
