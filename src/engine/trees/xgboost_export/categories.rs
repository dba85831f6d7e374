//! The category lists that XGBoost 3.1 and later store in a model. With them, XGBoost matches a data frame's
//! categories by name, whatever their codes are in that frame.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::XgboostInputs;
use crate::data::ColumnType;
use crate::engine::trees::Model;

/// XGBoost's tag for an array of 64-bit signed integers.
const INT64: u8 = 15;
/// The level (category name) given to a constant categorical column. Such a column has no levels in the model, and
/// XGBoost would treat an empty list as a numeric column.
const PLACEHOLDER_LEVEL: &[u8] = b"\x7f";

/// The `cats` entry of a model file. The fields have XGBoost's names.
#[derive(Serialize, Default)]
pub struct Categories {
    /// One list for each column of the matrix. A numeric column's list is empty.
    enc: Vec<CategoryList>,
    /// Where each column starts in `sorted_idx`, and where the last one ends.
    feature_segments: Vec<usize>,
    /// For each column in turn, its category codes, sorted by the categories' names.
    sorted_idx: Vec<usize>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum CategoryList {
    /// Concatenated UTF-8 with offsets, as in Arrow.
    Strings {
        offsets: Vec<usize>,
        values: Vec<i8>,
    },
    Integers {
        r#type: u8,
        values: Vec<i64>,
    },
}

/// The codes that a feature's levels have in the export.
pub struct CategoryCodes {
    /// The levels, in the order of their codes.
    pub levels: Vec<String>,
    /// The garbled names under which XGBoost may look up some levels: see [`CategoryCodes::new`]. Their codes follow
    /// those of the levels.
    aliases: Vec<Vec<u8>>,
    /// For each of the model's levels, its code and that of any alias.
    codes_by_level: Vec<Vec<u32>>,
}

impl CategoryCodes {
    /// XGBoost 3.2 joins a pandas column's categories as UTF-8, and then cuts them apart by their lengths in
    /// characters, so non-ASCII levels reach the model with garbled names. For a feature with such a level, this sorts
    /// the levels as pandas does, and repeats the faulty cut on the full list. Each garbled name becomes an alias of
    /// its level.
    pub fn new(levels: &[String]) -> Self {
        let is_ascii = levels.iter().all(|level| level.is_ascii());
        let order = if is_ascii { (0..levels.len()).collect() } else { argsort(levels) };
        let mut known_names: FxHashSet<_> = levels.iter().map(|level| level.as_bytes().to_vec()).collect();
        let mut joined_bytes = order.iter().flat_map(|&level_index| levels[level_index].bytes());
        let (mut aliases, mut codes_by_level) = (Vec::new(), vec![Vec::new(); levels.len()]);
        for (code, &level_index) in order.iter().enumerate() {
            codes_by_level[level_index].push(code as u32);
            let name_in_xgboost: Vec<u8> = joined_bytes.by_ref().take(levels[level_index].chars().count()).collect();
            if known_names.insert(name_in_xgboost.clone()) {
                codes_by_level[level_index].push((levels.len() + aliases.len()) as u32);
                aliases.push(name_in_xgboost);
            }
        }
        Self { levels: order.iter().map(|&level_index| levels[level_index].clone()).collect(), aliases, codes_by_level }
    }

    /// Maps the model's level indices to their exported codes, including their aliases' codes, in ascending order.
    /// XGBoost needs at least one code, so an empty list gives the code after the last name, which no row has.
    pub fn codes_of(&self, level_indices: &[u32]) -> Vec<u32> {
        if level_indices.is_empty() {
            return vec![(self.levels.len() + self.aliases.len()) as u32];
        }
        let mut codes: Vec<_> =
            level_indices.iter().flat_map(|&index| self.codes_by_level[index as usize].iter().copied()).collect();
        codes.sort_unstable();
        codes
    }
}

impl Categories {
    /// Empty for a model with no categorical columns, as in XGBoost's own files.
    pub fn new(model: &Model, inputs: &XgboostInputs) -> Self {
        let mut feature_by_column = vec![None; inputs.column_count];
        for (feature, &column) in inputs.matrix_columns.iter().enumerate() {
            if model.field(feature).kind == ColumnType::Category {
                feature_by_column[column] = Some(feature);
            }
        }
        let mut categories = Self::default();
        if feature_by_column.iter().all(Option::is_none) {
            return categories;
        }
        categories.feature_segments.push(0);
        for feature in feature_by_column {
            match feature {
                Some(feature) => categories.add_column(&inputs.category_codes[feature]),
                None => categories.enc.push(CategoryList::Strings { offsets: Vec::new(), values: Vec::new() }),
            }
            categories.feature_segments.push(categories.sorted_idx.len());
        }
        categories
    }

    fn add_column(&mut self, CategoryCodes { levels, aliases, .. }: &CategoryCodes) {
        if let Some(values) = parse_integer_levels(levels) {
            self.sorted_idx.extend(argsort(&values));
            self.enc.push(CategoryList::Integers { r#type: INT64, values });
            return;
        }
        let names = levels.iter().map(String::as_bytes).chain(aliases.iter().map(Vec::as_slice));
        let names = names.chain(levels.is_empty().then_some(PLACEHOLDER_LEVEL));
        // XGBoost compares names as signed bytes.
        let names: Vec<&[i8]> = names.map(bytemuck::cast_slice).collect();
        let (mut offsets, mut values) = (vec![0], Vec::new());
        for name in &names {
            values.extend_from_slice(name);
            offsets.push(values.len());
        }
        self.sorted_idx.extend(argsort(&names));
        self.enc.push(CategoryList::Strings { offsets, values });
    }
}

/// The levels as integers, if every level is one. pandas reads such a column as integers, and XGBoost does not match
/// those to strings.
fn parse_integer_levels(levels: &[String]) -> Option<Vec<i64>> {
    if levels.is_empty() {
        return None;
    }
    levels.iter().map(|level| level.parse().ok().filter(|integer: &i64| integer.to_string() == *level)).collect()
}

fn argsort<T: Ord>(values: &[T]) -> Vec<usize> {
    let mut positions: Vec<_> = (0..values.len()).collect();
    positions.sort_by_key(|&position| &values[position]);
    positions
}
