//! From what a user typed for `RUN` to a run's id.

use super::Store;
use super::store::id_of;
use crate::error::{Error, Result};
use crate::text;

impl Store {
    /// The id for an id, `last`, a name or a unique prefix of an id. Of runs that share a name, the newest.
    pub fn find(&self, reference: &str) -> Result<String> {
        self.matches(reference)?.pop().ok_or_else(|| self.unknown(reference))
    }

    /// As [`Store::find`], but refuses to pick among runs that share a name.
    pub fn find_only(&self, reference: &str) -> Result<String> {
        match self.matches(reference)?.as_slice() {
            [] => Err(self.unknown(reference)),
            [id] => Ok(id.clone()),
            several => Err(ambiguous(reference, several)),
        }
    }

    fn matches(&self, reference: &str) -> Result<Vec<String>> {
        let mut ids = self.ids()?;
        if reference == "last" {
            return Ok(ids.pop().into_iter().collect());
        }
        if let Some(id) = reference.parse().ok().map(id_of).filter(|id| ids.contains(id)) {
            return Ok(vec![id]);
        }
        let named: Vec<_> =
            self.list()?.runs.into_iter().filter(|run| run.name == reference).map(|run| run.id).collect();
        if !named.is_empty() || reference.is_empty() {
            return Ok(named);
        }
        ids.retain(|id| id.starts_with(reference));
        if ids.len() > 1 { Err(ambiguous(reference, &ids)) } else { Ok(ids) }
    }

    fn unknown(&self, reference: &str) -> Error {
        let runs = self.list().unwrap_or_default().runs;
        let advice = match text::nearest(reference, runs.iter().map(|run| run.name.as_str())) {
            Some(name) => format!("Did you mean {name}?"),
            None if runs.is_empty() => "It has no runs yet: start one with `hothouse train`".to_owned(),
            None => "`hothouse runs` lists them".to_owned(),
        };
        Error::input(format!("there is no run \"{reference}\" in {}. {advice}", self.root().display()))
    }
}

fn ambiguous(reference: &str, ids: &[String]) -> Error {
    let newest = ids[ids.len().saturating_sub(5)..].join(", ");
    let more = if ids.len() > 5 { "…, " } else { "" };
    Error::input(format!("\"{reference}\" matches {} runs ({more}{newest}). Give one id", ids.len()))
}
