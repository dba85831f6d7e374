//! Uses a recommender to predict a score or rating for each user-item pair in a file.

use std::io;

use super::{PredictRequest, PredictResult, check_distinct_names};
use crate::config::{DeviceChoice, Feedback};
use crate::data::{self, ColumnSelection, ColumnType, Field, InteractionRows, Values};
use crate::engine::backend::Session;
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::recommend::Recommender;
use crate::runs::{Store, missing_final_fit_warning};
use crate::service::FrontEnd;
use crate::service::destination::Destination;
use crate::service::interaction_file::{self, ModelIndices};
use crate::support::error::{Error, Result};
use crate::support::overwrite::FileKind;
use crate::support::warning::{Warning, WarningKind};
use crate::support::{files, text, units};

/// Writes the user, the item, the columns in `request.columns_to_keep` and `prediction` for each row, in order.
pub fn predict_pairs(store: &Store, request: &PredictRequest, front_end: &dyn FrontEnd) -> Result<PredictResult> {
    if request.with_contributions || request.threshold.is_some() {
        return Err(Error::input("--contributions and --threshold are for trees. Leave them out for a recommender"));
    }
    let input = files::expand_home(&request.data);
    let destination = Destination::new(store, &request.output, &request.run, &[&input], front_end)?;
    let format = destination.table_format()?;
    let recommender = Recommender::new(store.find_recommender(&request.run)?)?;
    let mut config = interaction_file::config_or_defaults(store, &request.run, recommender.model())?;
    let mut table =
        interaction_file::open(&input, &mut config, &request.read_overrides, &mut front_end.progress_callback())?;
    destination.refuse_to_overwrite_piped_input(&input, &table)?;
    // Every row is predicted, and only its ids are needed. So no value or rating is read, and no filter is applied.
    config.data.value = None;
    config.data.filter = None;
    config.model.feedback = Feedback::Implicit;
    // Derived columns are computed only if the user or item column is derived, and absent from the file.
    let is_derived = |name: &str| config.data.derive.iter().any(|derivation| derivation.name == name);
    let mut id_column_names = [&config.data.user, &config.data.item].into_iter().flatten();
    if id_column_names.any(|name| !table.has_column(name) && is_derived(name)) {
        table.derive_and_filter(&config.data, &mut front_end.progress_callback())?;
    }
    let rows = InteractionRows::read(&table, &config, &mut front_end.progress_callback())?;

    let mut selection = ColumnSelection::default();
    let mut columns_to_keep = text::split_at_commas(&request.columns_to_keep, |name| table.has_column(name));
    columns_to_keep.retain(|name| !rows.id_column_names.contains(name));
    rows.id_column_names
        .iter()
        .chain(&columns_to_keep)
        .try_for_each(|name| table.select_for_output(&mut selection, name, format))?;
    let fields = [&selection.fields[..], &[Field { name: "prediction".to_owned(), kind: ColumnType::Number }]].concat();
    check_distinct_names(&fields)?;

    // A graph-filter model is the only kind that can score pairs on a GPU.
    let is_graph = recommender.model().scalars().model_kind == StoredModelKind::Graph;
    let session = Session::open(if is_graph { request.device } else { DeviceChoice::Cpu })?;
    let (predictions, unknown_row_count) = score_rows(&recommender, &rows, &session)?;
    let mut warnings = rows.warnings;
    warnings.extend(store.find_run(&request.run).ok().and_then(|id| missing_final_fit_warning(store, &id)));
    if unknown_row_count > 0 {
        let predicts_ratings = recommender.model().scalars().model_kind.predicts_ratings();
        let fallback_text = if predicts_ratings { "the mean rating plus any known bias" } else { "missing" };
        let text = format!(
            "the user or the item is unknown in {}, so the prediction is {fallback_text}",
            units::counted(unknown_row_count, "row")
        );
        warnings.push(Warning::new(WarningKind::UnknownId, text));
    }
    warnings.iter().for_each(|warning| front_end.warn(warning));

    destination.write(FileKind::Table, &mut |out| {
        let mut writer = data::table_writer(out, format, &fields);
        let mut write_result = Ok(());
        let scan_result = table.scan(&selection, &mut |mut batch| {
            batch.columns.push(Values::F32(predictions[batch.first_row as usize..][..batch.rows].to_vec()));
            write_result = writer.write(&batch);
            // An error is the only way to end a scan early.
            if write_result.is_ok() { Ok(()) } else { Err(Error::Interrupted) }
        });
        write_result.and(scan_result.map_err(io::Error::other))?;
        writer.finish()
    })?;
    Ok(PredictResult {
        table: destination.table_result(table.rows()),
        device: session.info().id.clone(),
        threshold: None,
        unseen_category_counts: Vec::new(),
        drift: Vec::new(),
        warnings,
    })
}

/// Returns each row's prediction, and the number of rows whose user or item the model lacks.
fn score_rows(recommender: &Recommender, rows: &InteractionRows, session: &Session) -> Result<(Vec<f32>, u64)> {
    let model_indices = ModelIndices::new(rows, recommender.model())?;
    let (mut predictions, mut known_pairs_with_rows) = (vec![f32::NAN; rows.len()], Vec::new());
    for (row, prediction) in predictions.iter_mut().enumerate() {
        match model_indices.of_row(rows, row) {
            (Some(user), Some(item)) => known_pairs_with_rows.push(([user, item], row)),
            (user, item) => *prediction = recommender.rating_of_unknown_pair(user, item)?.unwrap_or(f64::NAN) as f32,
        }
    }
    // `score_pairs` needs sorted pairs.
    known_pairs_with_rows.sort_unstable();
    let scores =
        recommender.score_pairs(&Vec::from_iter(known_pairs_with_rows.iter().map(|&(pair, _)| pair)), session)?;
    known_pairs_with_rows.iter().zip(scores).for_each(|(&(_, row), score)| predictions[row] = score as f32);
    Ok((predictions, (rows.len() - known_pairs_with_rows.len()) as u64))
}
