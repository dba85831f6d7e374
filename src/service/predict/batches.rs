//! Predicts a table with boosted trees, a batch at a time. One batch is encoded (converted to the numeric rows that the
//! trees read) while the previous batch is predicted, so a GPU and the CPU work at the same time.

use std::sync::mpsc;

use crate::data::{Batch, ColumnSelection, Table, Values};
use crate::engine::trees::forest::{EncodedRows, MarginPredictor};
use crate::engine::trees::{Predictions, Predictor};
use crate::support::error::{Error, Result};

/// For a smaller table, starting a thread would take longer than it saves.
const MIN_PIPELINED_ROWS: u64 = 10_000;

pub struct PredictedBatch {
    /// The model's input columns, as chosen by [`Predictor::select_inputs`]: features, offsets and exposure.
    pub inputs: Vec<Values>,
    /// The other selected columns, which are only copied to the output. Even if there are none, this gives the batch's
    /// first row and its number of rows.
    pub passed_through: Batch,
    pub predictions: Predictions,
    /// Each row's predicted class. Empty if the model predicts a number.
    pub predicted_classes: Vec<usize>,
}

/// Predicts a table's rows in order. The first `input_count` columns of `selection` are those that
/// [`Predictor::select_inputs`] chose.
pub fn predict_batches(
    predictor: &Predictor,
    table: &Table,
    selection: &ColumnSelection,
    input_count: usize,
    margin_predictor: &mut dyn MarginPredictor,
    on_batch: &mut dyn FnMut(PredictedBatch) -> Result<()>,
) -> Result<()> {
    let mut predict = |mut batch: Batch, encoded_rows: EncodedRows| {
        let passed_through_columns = batch.columns.split_off(input_count);
        let predictions = predictor.predict_encoded(&batch, encoded_rows, margin_predictor)?;
        let predicted_classes = predictor.model.choose_classes(&predictions.values);
        let passed_through = Batch { columns: passed_through_columns, ..batch };
        on_batch(PredictedBatch { passed_through, inputs: batch.columns, predictions, predicted_classes })
    };
    if table.rows() < MIN_PIPELINED_ROWS {
        return table.scan(selection, &mut |batch| {
            let encoded_rows = predictor.encode(&batch)?;
            predict(batch, encoded_rows)
        });
    }

    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let encoding_thread = scope.spawn(move || {
            table.scan(selection, &mut |batch| {
                let encoded_rows = predictor.encode(&batch)?;
                // The receiver is gone only if predicting has failed, and that error is the one returned.
                sender.send((batch, encoded_rows)).map_err(|_| Error::Interrupted)
            })
        });
        for (batch, encoded_rows) in receiver {
            predict(batch, encoded_rows)?;
        }
        encoding_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
