//! What a column of a log is, going by its name and its type.

use super::Role;
use crate::data::{ColumnType, Field};

/// A table with more columns is taken for one of features, whatever they are called.
const WIDEST_LOG: usize = 12;

/// Likeliest first. Names are compared in lower case, with letters and digits alone.
const USERS: &str =
    "user customer visitor client member account shopper buyer reviewer reader listener player session u";
const ITEMS: &str =
    "item product sku stock movie book song track article game video asin isbn artist business venue page i";
const ID_ENDINGS: &str = "id idx index code key no number";
const VALUES: &str = "rating ratings stars quantity qty plays playcount count clicks views weight value";
const TIMES: &str = "timestamp time datetime date ts eventtime createdat";
const TARGETS: &str = "target y label class outcome churn churned survived fraud isfraud default clicked converted";
const LABELS: &str = "title itemname productname itemtitle producttitle description name label";

fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The likeliest of `fields` for one of a log's roles.
pub(super) fn column<'a>(role: Role, fields: impl Iterator<Item = &'a Field>) -> Option<&'a Field> {
    let ranked = fields.filter_map(|field| Some((rank(role, field)?, field)));
    ranked.min_by_key(|ranked| ranked.0).map(|ranked| ranked.1)
}

/// The position of the likeliest target: one that is named as such, else by custom the last column.
pub(super) fn target(fields: &[Field]) -> usize {
    let names: Vec<_> = fields.iter().map(|field| plain(&field.name)).collect();
    let named = TARGETS.split(' ').find_map(|known| names.iter().position(|name| name == known));
    named.or(fields.iter().rposition(|field| field.kind != ColumnType::Time)).unwrap_or(0)
}

pub(super) fn is_log(fields: &[Field]) -> bool {
    let has = |role| column(role, fields.iter()).is_some();
    let is_target = |field: &Field| match plain(&field.name).as_str() {
        "target" | "y" | "class" | "churn" => true,
        name => name == "label" && field.kind != ColumnType::Category,
    };
    fields.len() <= WIDEST_LOG && has(Role::User) && has(Role::Item) && !fields.iter().any(is_target)
}

fn rank(role: Role, field: &Field) -> Option<usize> {
    let name = plain(&field.name);
    let among = |names: &str| names.split(' ').position(|known| known == name);
    let id_of = |things: &str| {
        let with_ending =
            |thing| name.strip_prefix(thing).is_some_and(|rest| ID_ENDINGS.split(' ').any(|it| it == rest));
        // One letter is a name only in `uid` and `iid`.
        let is_bare = |thing: &str| thing == name && thing.len() > 1;
        let first = |test: &dyn Fn(&str) -> bool| things.split(' ').position(test);
        things.split(' ').position(with_ending).map(|at| 2 * at).or(first(&is_bare).map(|at| 2 * at + 1))
    };
    match (role, field.kind) {
        (Role::User, ColumnType::Number | ColumnType::Category) => id_of(USERS),
        (Role::Item, ColumnType::Number | ColumnType::Category) => id_of(ITEMS),
        (Role::Value, ColumnType::Number) => among(VALUES),
        (Role::Time, ColumnType::Time) => among(TIMES).or(Some(usize::MAX)),
        (Role::Time, ColumnType::Number) => among(TIMES),
        (Role::Label, ColumnType::Category) => among(LABELS),
        _ => None,
    }
}
