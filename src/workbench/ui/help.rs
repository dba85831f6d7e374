//! The help page: a screen's keys, and how to read it.

use ratatui::text::Line;

use super::{text, theme};
use crate::workbench::app::{Binding, Place};

pub fn lines(screen: Place, width: u16) -> Vec<Line<'static>> {
    let keys = |everywhere: bool| {
        let keys = Binding::at(screen).filter(|key| key.is_everywhere() == everywhere && !key.help.is_empty());
        keys.flat_map(|key| text::labelled(key.name, theme::ACCENT, 7, key.help, width)).collect()
    };
    [keys(false), text::wrap(purpose(screen), width, theme::PLAIN), keys(true)].join(&Line::default())
}

fn purpose(screen: Place) -> &'static str {
    match screen {
        Place::Picker => "Pick a demo, a file or a folder of parts to train on, or a saved config.",
        Place::Columns => {
            "For trees, choose the column to predict: the others are features, unless you drop them. For \
             recommendations, choose a log's user and item. A feature's group is how its bins are stored; ~ marks \
             an estimate, until a run has binned the table."
        }
        Place::Rows => "Every row that the filter keeps. The top line has the cell under the cursor in full.",
        Place::Form => {
            "The settings of the next run. A value is checked as you type it, and an empty one is the default."
        }
        Place::Live => {
            "One run, going or ended. ◆ marks its best round, base is the score of a constant prediction, and \
             popular that of the most popular items. Ranking curves are scored on at most eval.users users, and the \
             final scores on more. The ledger is the memory that the run has allocated, and the prediction is the most that it will; NVML \
             and resident memory are measured from outside, and so include the runtime's own."
        }
        Place::Pool => {
            "Each slot holds one node's histogram. A child takes over its parent's slot, and only the lighter child is summed \
             from rows. A full pool evicts the slot that has waited longest, and that node's children are then rebuilt."
        }
        Place::Runs => {
            "Every run and sweep, with its first metric on the validation rows. A sweep shows its best trial's."
        }
        Place::Sweep => {
            "A sweep's trials, best first, and each swept setting against the score: ◆ is the best trial and ○ the one \
             under the cursor. Stop, resume and export act on the whole sweep, and other keys on the trial."
        }
        Place::Queue => {
            "What trains now, then what waits for a device with room. The queue moves on with no workbench open."
        }
        Place::Compare => {
            "Each run's curve ends in its letter, and ◆ marks its best round. The legend has the scores there, or at the \
             cursor. The table lists only the settings that differ."
        }
        Place::Insight => {
            "Trees are judged on a sample of the validation rows. A feature's gain is what its splits won in training; \
             shuffled is the score lost when its values are shuffled; SHAP is what it adds to one row's margin."
        }
        Place::Results => {
            "The model of the run that was last shown in Live or picked in Runs. A user's history is what a recommender \
             was trained on, so it lacks their held-out items, which may be among the recommendations."
        }
        _ => "Each GPU as NVML reports it, and the host. Watching takes no GPU memory.",
    }
}
