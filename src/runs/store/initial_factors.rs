//! Prepares a new run of ALS or BPR that continues from `model.init`. The run gets its own copy of the earlier model,
//! so that it can be resumed and replayed even if the original is deleted.

use std::path::Path;

use crate::config::{Config, HalfLife};
use crate::engine::recommenders::StoredModelKind;
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::files;

const INIT_MODEL_FILE: &str = "init.safetensors";

impl Store {
    /// Copies the earlier model into `folder`, and points `config` at the copy. The number of factors, `alpha` and the
    /// half-life are taken from that model unless they are set.
    pub(super) fn copy_initial_factors(&self, config: &mut Config, folder: &Path) -> Result<()> {
        let Some(init) = config.model.init.as_ref().filter(|_| config.model.kind.is_recommender()) else {
            return Ok(());
        };
        let model = self.find_recommender(&init.to_string_lossy());
        let model = model.map_err(|error| Error::input(format!("model.init: {error}")))?;
        let earlier_params = model.scalars();
        let (earlier_kind, earlier_factor_count) = (earlier_params.model_kind, earlier_params.factor_count);
        if !matches!(earlier_kind, StoredModelKind::ImplicitAls | StoredModelKind::ExplicitAls | StoredModelKind::Bpr) {
            return Err(Error::input("model.init: only ALS and BPR can be continued. Train the other kinds afresh"));
        }
        let explicit_keys = config.explicit_keys();
        let is_unset = |key: &str| explicit_keys.iter().all(|explicit_key| explicit_key != key);
        if is_unset("model.factors") || config.is_automatic("model.factors") {
            config.model.factors = earlier_factor_count as u32;
            config.auto_settings.set_automatic("model.factors", false);
        }
        if (is_unset("model.alpha") || config.is_automatic("model.alpha"))
            && earlier_kind == StoredModelKind::ImplicitAls
        {
            config.model.alpha = earlier_params.alpha;
            config.auto_settings.set_automatic("model.alpha", false);
        }
        if config.data.half_life == HalfLife::Auto {
            config.data.half_life = earlier_params.half_life;
        }
        files::write_private_with(&folder.join(INIT_MODEL_FILE), &mut |out| model.copy_to(out))?;
        config.model.init = Some(INIT_MODEL_FILE.into());
        Ok(())
    }
}
