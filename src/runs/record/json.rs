//! A run as `--json` prints it. Scripts depend on the JSON keys, so add keys but never rename or remove one. A key may
//! therefore differ from the name of its field.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Record;
use crate::data::InteractionCounts;

/// The view of a [`Record`] that commands print, independent of how `run.json` stores it.
pub struct RunJson<'a>(pub &'a Record);

impl<'a> RunJson<'a> {
    pub fn list(runs: &'a [Record]) -> Vec<Self> {
        runs.iter().map(Self).collect()
    }
}

impl Serialize for RunJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Every field is named, so that a new one must be either printed here or ignored with `_`.
        let Record {
            format,
            id,
            name,
            tags,
            note,
            status,
            wait_reason,
            resume_count,
            status_before_resume,
            sweep,
            trial,
            swept_values,
            tune,
            is_ensemble,
            kind,
            device,
            device_name,
            device_reason,
            device_uuid,
            device_bytes,
            ranks,
            per_rank,
            data,
            target,
            objective,
            user,
            item,
            split,
            guessed_columns,
            rows,
            split_summary,
            interaction_counts,
            rounds,
            max_rounds,
            best_round,
            ending,
            model_hash,
            final_fit,
            final_fit_percent,
            metrics,
            folds,
            cross_validation,
            out_of_time,
            planned_folds,
            current_fold,
            score_conditions_hash,
            threshold,
            baseline,
            recent_baseline,
            repeat_baseline,
            test_baselines,
            singular_values,
            explained_variance,
            seconds,
            memory,
            streaming,
            histogram_pool: histograms,
            warnings,
            seed,
            explicit_settings,
            data_hash,
            was_data_cached,
            detected_formats,
            version,
            created,
            started,
            ended,
            pid,
            error,
            refit_of,
            imported_from,
            replay_of,
            is_replay_identical,
            replay_agreement,
            replay_tolerance,
            replay_changes,
        } = self.0;
        let mut json = JsonObject(serializer.serialize_map(None)?);
        json.field("format", format)?;
        json.field("id", id)?;
        json.field("name", name)?;
        json.field("tags", tags)?;
        json.field("note", note)?;
        json.field("status", status)?;
        json.optional_field("waiting", wait_reason.as_ref())?;
        json.field("resumes", resume_count)?;
        json.optional_field("resuming", status_before_resume.as_ref())?;
        json.optional_field("sweep", sweep.as_ref())?;
        json.optional_field("trial", trial.as_ref())?;
        json.optional_field("values", (!swept_values.is_empty()).then_some(swept_values))?;
        json.optional_field("tune", tune.as_ref())?;
        json.optional_field("is_ensemble", is_ensemble.then_some(true))?;
        json.field("kind", kind)?;
        json.field("device", device)?;
        json.field("device_name", device_name)?;
        json.field("device_reason", device_reason)?;
        json.field("device_uuid", device_uuid)?;
        json.field("device_bytes", device_bytes)?;
        json.optional_field("ranks", ranks.as_ref())?;
        json.optional_field("per_rank", (!per_rank.is_empty()).then_some(per_rank))?;
        json.field("data", data)?;
        json.field("target", target)?;
        json.field("objective", objective)?;
        json.optional_field("user", user.as_ref())?;
        json.optional_field("item", item.as_ref())?;
        json.optional_field("split", split.as_ref())?;
        json.optional_field("guessed", (!guessed_columns.is_empty()).then_some(guessed_columns))?;
        json.field("rows", rows)?;
        json.optional_field("parts", (!split_summary.is_empty()).then_some(split_summary))?;
        if let Some(InteractionCounts { users, items, pairs, unseen }) = interaction_counts {
            json.field("users", users)?;
            json.field("items", items)?;
            json.field("pairs", pairs)?;
            json.field("unseen", unseen)?;
        }
        json.field("rounds", rounds)?;
        json.field("max_rounds", max_rounds)?;
        json.field("best_round", best_round)?;
        json.field("ending", ending)?;
        json.field("model_hash", model_hash)?;
        json.optional_field("final", final_fit.as_ref())?;
        json.optional_field("final_percent", final_fit_percent.as_ref())?;
        json.field("metrics", metrics)?;
        json.optional_field("folds", (!folds.is_empty()).then_some(folds))?;
        json.optional_field("cross_validation", cross_validation.as_ref())?;
        // The key is named after the setting `eval.latest`.
        json.optional_field("latest", out_of_time.as_ref())?;
        json.optional_field("planned_folds", planned_folds.as_ref())?;
        json.optional_field("current_fold", current_fold.as_ref())?;
        json.optional_field("score_basis", score_conditions_hash.as_ref())?;
        json.optional_field("threshold", threshold.as_ref())?;
        json.field("baseline", baseline)?;
        json.optional_field("recent_baseline", (!recent_baseline.is_empty()).then_some(recent_baseline))?;
        json.optional_field("repeat_baseline", (!repeat_baseline.is_empty()).then_some(repeat_baseline))?;
        json.optional_field("test_baselines", (!test_baselines.is_empty()).then_some(test_baselines))?;
        json.optional_field("singular_values", (!singular_values.is_empty()).then_some(singular_values))?;
        json.optional_field("explained_variance", explained_variance.as_ref())?;
        json.field("seconds", seconds)?;
        json.field("memory", memory)?;
        json.optional_field("streaming", streaming.as_ref())?;
        json.field("histograms", histograms)?;
        json.field("warnings", warnings)?;
        json.field("seed", seed)?;
        json.optional_field("explicit_settings", explicit_settings.as_ref())?;
        json.field("data_hash", data_hash)?;
        json.optional_field("cached", was_data_cached.then_some(true))?;
        json.optional_field("detected", (!detected_formats.is_empty()).then_some(detected_formats))?;
        json.field("version", version)?;
        json.field("created", created)?;
        json.field("started", started)?;
        json.field("ended", ended)?;
        json.optional_field("pid", pid.as_ref())?;
        json.optional_field("error", error.as_ref())?;
        json.optional_field("imported_from", imported_from.as_ref())?;
        json.optional_field("refit_of", refit_of.as_ref())?;
        json.optional_field("replay_of", replay_of.as_ref())?;
        json.optional_field("identical", is_replay_identical.as_ref())?;
        json.optional_field("closeness", replay_agreement.as_ref())?;
        json.optional_field("tolerance", replay_tolerance.as_ref())?;
        json.optional_field("changes", replay_changes.as_ref())?;
        json.0.end()
    }
}

/// A JSON object that is being written.
struct JsonObject<Map>(Map);

impl<Map: SerializeMap> JsonObject<Map> {
    fn field(&mut self, key: &str, value: impl Serialize) -> Result<(), Map::Error> {
        self.0.serialize_entry(key, &value)
    }

    /// Leaves the key out if there is no value.
    fn optional_field(&mut self, key: &str, value: Option<impl Serialize>) -> Result<(), Map::Error> {
        value.map_or(Ok(()), |value| self.field(key, value))
    }
}
