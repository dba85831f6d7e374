//! Guesses the roles of columns from their names and types. The command line, the workbench and the APIs share this
//! code.

use strum::VariantArray;

use crate::config::{Config, InteractionRole, SplitMethod};
use crate::data::{ColumnType, DataStep, Field, ProgressFn, Table};
use crate::support::error::Result;

/// A table with more columns than this is assumed to be a feature table rather than an interaction log, whatever the
/// columns are called.
const MAX_INTERACTION_LOG_COLUMNS: usize = 12;

// The lists of names below hold well-known column names, most likely first. A list that is one string separates them
// with spaces. A column's name is compared with them in lower case, keeping only its letters and digits.
const USER_NAMES: &str =
    "user customer visitor client member account shopper buyer reviewer reader listener player session u";
const ITEM_NAMES: &str =
    "item product sku stock movie book song track article game video asin isbn artist business venue page i";
/// Suffixes that may follow a user or item name, as in `user_id`.
const ID_ENDINGS: &str = "id idx index code key no number";
const VALUE_NAMES: &str = "rating ratings stars quantity qty plays playcount count clicks views weight value";
const RATING_NAMES: [&str; 3] = ["rating", "ratings", "stars"];
/// A column is guessed to be an interaction's value (its rating or strength) only if at most one row in this many lacks
/// a value.
const MIN_ROWS_PER_MISSING_VALUE: u64 = 100;
const TIME_NAMES: &str = "timestamp time datetime date ts eventtime createdat";
/// Name fragments of date columns that describe the user or the item, rather than when the row happened.
const NON_EVENT_DATE_WORDS: &str = "release publication launch expir birth signup regist join";
const TARGET_NAMES: &str =
    "target y label class outcome churn churned survived fraud isfraud default clicked converted";
/// Outcomes that are often the target. One of `OUTCOME_PREFIXES` may come first, as in `is_canceled`.
const OUTCOME_NAMES: &str = "canceled cancelled defaulted attrition exited approved purchased subscribed delayed late died \
                      spam anomaly noshow readmitted response diagnosis";
const OUTCOME_PREFIXES: [&str; 5] = ["", "is", "has", "was", "will"];
/// Amounts that are often the target, but are often features too.
const AMOUNT_NAMES: &str = "saleprice sellingprice price charges salary revenue sales";
/// Names of the column that holds an item's display name ([`InteractionRole::ItemName`]).
const ITEM_DISPLAY_NAMES: &str = "title itemname productname itemtitle producttitle description name label";

fn lowercase_alphanumerics(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Guesses a column for each of an interaction log's roles that `config` leaves unset.
///
/// The user and the item are always guessed. The other roles are optional, and `data.guess` lists those that may be
/// guessed. That list is emptied here, so that a later call does not fill in a role that the user has since cleared.
pub fn fill_interaction_roles(config: &mut Config, fields: &[Field]) {
    let guessable_roles = config.data.guess.replace(Vec::new()).unwrap_or_else(|| InteractionRole::VARIANTS.to_vec());
    let may_use_time = config.split.method.is_none_or(SplitMethod::needs_times) || config.needs_interaction_times();
    for &role in InteractionRole::VARIANTS {
        let should_guess = match role {
            InteractionRole::User | InteractionRole::Item => true,
            InteractionRole::Value | InteractionRole::ItemName => guessable_roles.contains(&role),
            InteractionRole::Time => guessable_roles.contains(&role) && may_use_time,
        };
        if !should_guess || config.data.column_of(role).is_some() {
            continue;
        }
        let names_with_roles: Vec<_> = InteractionRole::VARIANTS
            .iter()
            .filter_map(|&role| config.data.column_of(role))
            .map(lowercase_alphanumerics)
            .collect();
        if let Some(field) = likeliest_column(
            role,
            fields.iter().filter(|field| !names_with_roles.contains(&lowercase_alphanumerics(&field.name))),
        ) {
            config.data.set_column(role, Some(&field.name));
        }
    }
}

/// Finds the column that is likeliest to hold an interaction's value (its rating or strength). Returns its name only if
/// it cannot serve as implicit feedback, because too many rows lack a value or no value is positive. An interaction log
/// often has a rating for only some rows, and leaves the others empty or gives them 0 or -1.
pub fn unusable_value_column(table: &Table, on_progress: ProgressFn) -> Result<Option<String>> {
    let fields = table.fields();
    let Some(field) = likeliest_column(InteractionRole::Value, fields.iter()) else { return Ok(None) };
    let read_specs = [table.column(&field.name, "the value")?.read_spec.clone()];
    let (mut positive, mut non_positive) = (ValueStats::default(), ValueStats::default());
    table.scan_read_specs(&read_specs, &mut |batch| {
        for number in batch.columns[0].floats().filter(|number| !number.is_nan()) {
            let stats = if number > 0.0 { &mut positive } else { &mut non_positive };
            stats.add(number);
        }
        on_progress(DataStep::CheckingRows.progress(batch.first_row, table.rows()))
    })?;
    // A single non-positive value among varied positive ratings, such as 0 beside 1 to 10, means "not rated".
    // Otherwise, as with 0 and 1, the non-positive values are real.
    let non_positive_means_unrated = RATING_NAMES.contains(&lowercase_alphanumerics(&field.name).as_str())
        && positive.varies
        && !non_positive.varies;
    let rows_with_value = positive.row_count + if non_positive_means_unrated { 0 } else { non_positive.row_count };
    let rows_without_value = table.rows().saturating_sub(rows_with_value);
    let is_unusable = positive.row_count == 0 || rows_without_value * MIN_ROWS_PER_MISSING_VALUE > table.rows();
    Ok(is_unusable.then(|| field.name.clone()))
}

/// Whether a column's name, such as `Book-Rating`, says that it holds ratings.
pub fn is_rating_name(name: &str) -> bool {
    let name = lowercase_alphanumerics(name);
    RATING_NAMES.contains(&name.as_str()) || name.ends_with("rating")
}

#[derive(Default)]
struct ValueStats {
    row_count: u64,
    first: Option<f64>,
    /// Whether any value differs from the first.
    varies: bool,
}

impl ValueStats {
    fn add(&mut self, number: f64) {
        let first = *self.first.get_or_insert(number);
        self.row_count += 1;
        self.varies |= number != first;
    }
}

fn likeliest_column<'a>(role: InteractionRole, fields: impl Iterator<Item = &'a Field>) -> Option<&'a Field> {
    let ranked_fields = fields.filter_map(|field| Some((name_rank(role, field)?, field)));
    ranked_fields.min_by_key(|(rank, _)| *rank).map(|(_, field)| field)
}

/// The position of the most likely target: a column with a typical target name, or else the last column that is neither
/// a time nor an id.
pub fn likeliest_target_position(fields: &[Field]) -> usize {
    let names: Vec<_> = fields.iter().map(|field| lowercase_alphanumerics(&field.name)).collect();
    let known_name_position =
        TARGET_NAMES.split(' ').find_map(|known_name| names.iter().position(|name| name == known_name));
    let is_outcome = |name: &String| {
        let is_known =
            |rest: &str| TARGET_NAMES.split(' ').chain(OUTCOME_NAMES.split(' ')).any(|known_name| known_name == rest);
        OUTCOME_PREFIXES.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(is_known))
    };
    let has_target_affix =
        |name: &String| name.starts_with("target") || name.ends_with("target") || name.ends_with("label");
    let is_id = |field: &Field| field.name.to_lowercase().rsplit(['_', ' ', '.']).next() == Some("id");
    let fallback_position =
        fields.iter().rposition(|field| field.kind != ColumnType::Time && !is_id(field)).unwrap_or(0);
    // An amount such as a price is chosen only if the fallback column is numeric, since a last column of booleans or
    // classes is the likelier target.
    let amount_position =
        AMOUNT_NAMES.split(' ').find_map(|known_name| names.iter().position(|name| name == known_name));
    let amount_position = amount_position.filter(|_| fields[fallback_position].kind == ColumnType::Number);
    known_name_position
        .or(names.iter().position(is_outcome))
        .or(names.iter().position(has_target_affix))
        .or(amount_position)
        .unwrap_or(fallback_position)
}

/// Whether the columns look like a log of user-item interactions, rather than a table with a target.
pub fn is_interaction_log(fields: &[Field]) -> bool {
    let has_column_for = |role| likeliest_column(role, fields.iter()).is_some();
    let is_target = |field: &Field| match lowercase_alphanumerics(&field.name).as_str() {
        "target" | "y" | "class" | "churn" => true,
        // A text column called `label` may hold the items' display names.
        name => name == "label" && field.kind != ColumnType::Category,
    };
    fields.len() <= MAX_INTERACTION_LOG_COLUMNS
        && has_column_for(InteractionRole::User)
        && has_column_for(InteractionRole::Item)
        && !fields.iter().any(is_target)
}

/// How well a column's name suits `role`, where 0 is best. `None` if the column cannot have that role.
fn name_rank(role: InteractionRole, field: &Field) -> Option<usize> {
    let name = lowercase_alphanumerics(&field.name);
    let rank_among = |names: &str| names.split(' ').position(|known_name| known_name == name);
    // `entity_names` is `USER_NAMES` or `ITEM_NAMES`. Each of its names has two consecutive ranks: the first for the
    // name with an ID ending, such as `userid`, and the second for the bare name, such as `user`.
    let rank_as_id = |entity_names: &str| {
        let has_id_ending =
            |entity| name.strip_prefix(entity).is_some_and(|rest| ID_ENDINGS.split(' ').any(|ending| ending == rest));
        // A single letter counts only with a suffix, as in `uid` and `iid`.
        let is_bare_name = |entity: &str| entity == name && entity.len() > 1;
        let rank_with_ending = entity_names.split(' ').position(has_id_ending).map(|index| 2 * index);
        let rank_as_bare_name = entity_names.split(' ').position(is_bare_name).map(|index| 2 * index + 1);
        rank_with_ending.or(rank_as_bare_name)
    };
    match (role, field.kind) {
        (InteractionRole::User, ColumnType::Number | ColumnType::Category) => rank_as_id(USER_NAMES),
        (InteractionRole::Item, ColumnType::Number | ColumnType::Category) => rank_as_id(ITEM_NAMES),
        (InteractionRole::Value, ColumnType::Number) => rank_among(VALUE_NAMES),
        (InteractionRole::Time, _) if NON_EVENT_DATE_WORDS.split(' ').any(|fragment| name.contains(fragment)) => None,
        // A time column with an unknown name is still a candidate, but it ranks last.
        (InteractionRole::Time, ColumnType::Time) => rank_among(TIME_NAMES).or(Some(usize::MAX)),
        (InteractionRole::Time, ColumnType::Number) => rank_among(TIME_NAMES),
        (InteractionRole::ItemName, ColumnType::Category) => rank_among(ITEM_DISPLAY_NAMES),
        _ => None,
    }
}
