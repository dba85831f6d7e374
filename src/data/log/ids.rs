//! Many short texts, stored end to end.

/// Ids are in order of length and then of bytes, which for whole numbers is their own order, so one
/// can be found in a stored model without reading the rest. Labels follow their items' order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ids {
    pub text: String,
    /// Where each one ends in `text`.
    pub ends: Vec<u64>,
}

impl Ids {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, position: usize) -> &str {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..self.ends[position] as usize]
    }
}

impl<Id: AsRef<str>> FromIterator<Id> for Ids {
    fn from_iter<Each: IntoIterator<Item = Id>>(each: Each) -> Self {
        let mut ids = Self::default();
        for id in each {
            ids.text.push_str(id.as_ref());
            ids.ends.push(ids.text.len() as u64);
        }
        ids
    }
}
