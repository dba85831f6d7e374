//! Groups the columns by how they are stored, for display.

use super::{Layout, NO_BUNDLE};
use crate::data::Field;
use crate::engine::progress::{BinStorage, ColumnGroup};

pub fn column_groups(layout: &Layout, fields: &[Field]) -> Vec<ColumnGroup> {
    // A column with no feature in the layout is constant, and training skips it.
    let mut storages = vec![BinStorage::SkippedConstant; fields.len()];
    for feature in &layout.features {
        storages[feature.column as usize] = match (feature.is_sparse(), feature.bundle) {
            (true, NO_BUNDLE) => BinStorage::Sparse,
            (true, _) => BinStorage::Bundled,
            (false, _) => BinStorage::Dense,
        };
    }
    let group = |storage: BinStorage| {
        let members = fields.iter().zip(&storages).filter(move |(_, column_storage)| **column_storage == storage);
        let names = members.clone().take(ColumnGroup::MAX_NAMES).map(|(field, _)| field.name.clone()).collect();
        ColumnGroup { storage, columns: members.count() as u64, names }
    };
    let groups = [BinStorage::Dense, BinStorage::Sparse, BinStorage::Bundled, BinStorage::SkippedConstant].map(group);
    groups.into_iter().filter(|group| group.columns > 0).collect()
}
