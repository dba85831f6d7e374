//! The typed, validated config of a training run. Only this module reads or writes TOML.

mod aliases;
mod applicability;
mod attribute;
mod automatic;
mod changes;
mod constraints;
mod derived;
mod draft;
mod exported;
mod features;
mod final_fit;
mod half_life;
mod interaction_defaults;
mod interaction_roles;
mod key_errors;
mod keywords;
mod layers;
mod merge;
mod metric;
mod migration;
mod min_rating;
mod model;
mod model_kind;
mod name;
mod objective;
mod paths;
mod presets;
mod read_settings;
#[cfg(test)]
mod reference;
mod save;
mod setting;
mod settings_table;
mod split;
mod sweep;
#[cfg(test)]
mod tests;
mod tpe;
mod tree_defaults;
mod trials;
mod tune;
mod types;
mod value_types;

pub use attribute::Attribute;
pub use automatic::AutoSettings;
pub use changes::SettingDifference;
pub use constraints::{ClassWeight, Monotonicity};
pub use derived::{CalendarPart, Derivation};
pub use draft::{ConfigDraft, is_config_file};
pub use exported::{ExportOrigin, ExportedConfig};
pub use features::FeaturesConfig;
pub use half_life::{HalfLife, SECONDS_PER_DAY, parse_duration_seconds};
pub use interaction_defaults::InteractionMatrixSize;
pub use interaction_roles::InteractionRole;
pub use layers::{ConfigLayer, ConfigLayers};
pub use metric::{Metric, RankingMeasure};
pub use min_rating::MinRating;
pub use model::*;
pub use model_kind::{Diagnostics, ModelKind, StreamingSupport};
pub use name::{MAX_NAME_LENGTH, check_name};
pub use objective::{OBJECTIVES, Objective};
pub use presets::{PRESETS, Preset};
pub use read_settings::{
    BadRowPolicy, DATE_ORDERS, DECIMAL_MARKS, DateOrder, DecimalMark, FILE_FORMATS, FileFormat, HEADER_CHOICES,
    QuoteEscape, ReadSettings, SEPARATORS, Separator, ValueParsingRules,
};
pub use setting::Setting;
pub use settings_table::{MAX_ROUNDS, SETTINGS};
pub use split::{OutOfTimeScore, SplitColumnUse, SplitConfig, SplitMethod};
pub use sweep::{MAX_TRIALS, SweepAxis, SweepConfig, SweepMethod};
pub use tpe::propose_trial;
pub use tree_defaults::{ROUNDS_WITHOUT_EARLY_STOPPING, TableShape, UNLIMITED_ROUNDS};
pub use trials::{HALVING_FACTOR, Trial};
pub use tune::{EnsembleMember, SettingMap, TuneConfig};
pub use types::*;

/// The version number of the config file format. Hothouse writes this version, and reads it and all earlier ones.
const FORMAT_VERSION: i64 = 2;
