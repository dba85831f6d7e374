//! The ids of runs and sweeps. Users may refer to a run by its name, by a prefix of its id or as `last`, but a `RunId`
//! or a `SweepId` is always a full id, because only the store creates them. Each id dereferences to its text, which is
//! also the name of the run's or sweep's folder.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::store::folders::EntryKind;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub(super) fn new(id: impl Into<String>) -> Self {
                Self(id.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, text: &&str) -> bool {
                self.0 == *text
            }
        }

        #[cfg(test)]
        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self::new(id)
            }
        }
    };
}

id_type! {
    /// Such as `0007`.
    RunId
}

id_type! {
    /// Such as `s001`.
    SweepId
}

/// The id of either a run or a sweep.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EntryId {
    Run(RunId),
    Sweep(SweepId),
}

impl EntryId {
    pub(super) fn new(id: String) -> Self {
        match EntryKind::of(&id) {
            EntryKind::Runs => Self::Run(RunId(id)),
            EntryKind::Sweeps => Self::Sweep(SweepId(id)),
        }
    }
}

impl Deref for EntryId {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Run(id) => id,
            Self::Sweep(id) => id,
        }
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self)
    }
}
