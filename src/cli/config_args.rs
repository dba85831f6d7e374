//! The arguments that say what to train: a config file or a data file, and flags that override its settings.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::config::{Config, ConfigDraft, PRESETS, Preset};
use crate::support::error::Result;

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// A config (.toml), a data file, or demo:flights, demo:penguins or demo:msweb
    source: PathBuf,
    /// The column to predict
    #[arg(long, value_name = "COL")]
    target: Option<String>,
    /// For an interaction log: the column of user IDs
    #[arg(long, value_name = "COL")]
    user: Option<String>,
    /// For an interaction log: the column of item IDs
    #[arg(long, value_name = "COL")]
    item: Option<String>,
    /// For an interaction log: a column of quantities or ratings
    #[arg(long, value_name = "COL")]
    value: Option<String>,
    /// auto, cpu, cuda, cuda:N, or for trees several GPUs: cuda:0,1 or cuda:all
    #[arg(long)]
    device: Option<String>,
    /// Start from a set of model settings, which --set overrides
    #[arg(long, ignore_case = true, value_parser = presets())]
    preset: Option<String>,
    /// Override one of `hothouse settings`. VALUE is TOML, and a bare word is a string
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigArgs {
    /// Builds the config. `--set` overrides the preset, and the other flags are applied last.
    pub fn config(&self) -> Result<Config> {
        let mut draft = ConfigDraft::from_source(&self.source)?;
        draft.preset = self.preset.as_deref().map(Preset::find).transpose()?;
        self.set.iter().try_for_each(|assignment| draft.set(assignment))?;
        for (flag, key, flag_value) in [
            ("--target", "data.target", &self.target),
            ("--device", "device", &self.device),
            ("--user", "data.user", &self.user),
            ("--item", "data.item", &self.item),
            ("--value", "data.value", &self.value),
        ] {
            if let Some(flag_value) = flag_value {
                draft.set_from_flag(flag, key, flag_value)?;
            }
        }
        draft.finish()
    }
}

fn presets() -> PossibleValuesParser {
    PossibleValuesParser::new(PRESETS.iter().map(|preset| PossibleValue::new(preset.name).help(preset.help)))
}
