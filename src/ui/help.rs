//! The help page: what a screen is for, and its keys.

use ratatui::text::Line;

use super::{text, theme};
use crate::app::{Binding, Place};

pub fn lines(screen: Place, width: u16) -> Vec<Line<'static>> {
    let mut lines = text::wrap(purpose(screen), width, theme::PLAIN);
    for everywhere in [false, true] {
        let keys = Binding::at(screen).filter(|key| key.is_everywhere() == everywhere && !key.help.is_empty());
        lines.push(Line::default());
        lines.extend(keys.flat_map(|key| text::labelled(key.name, theme::ACCENT, 7, key.help, width)));
    }
    lines
}

fn purpose(screen: Place) -> &'static str {
    match screen {
        Place::Picker => "Pick a demo, a CSV or Parquet file to train on, or a saved config.",
        Place::Columns => "Choose the column to predict. Every other column is a feature, unless you drop it.",
        Place::Form => {
            "The settings of the next run. A value is checked as you type it, and an empty one is the default."
        }
        Place::Live => {
            "One run, going or ended. ◆ marks its best round, and the baseline is the score of a constant prediction. \
             The ledger is the memory that the run has allocated, and the prediction is the most that it will; NVML \
             and resident memory are measured from outside, and so include the runtime's own."
        }
        Place::Runs => "Every run in the store, newest first, with its first metric on the validation rows.",
        _ => "Each GPU as NVML reports it, and the host. Watching takes no GPU memory.",
    }
}
