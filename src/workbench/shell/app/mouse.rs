//! Mouse clicks. The drawing code records which `Click` each area of the screen produces.

use crossterm::event::KeyCode;

use super::{Effect, State};
use crate::support::error::Result;
use crate::workbench::screens::Focus;
use crate::workbench::screens::runs::order::SortKey;
use crate::workbench::widgets::cursor::Move;
use crate::workbench::widgets::viewport::ViewportAction;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Click {
    /// Acts as this key press. It comes from a tab, a hint in the footer or the mouse wheel.
    Key(KeyCode),
    /// The index of a row in the focused list.
    Row(usize),
    /// A row and a column in the Data screen's view of the file's rows.
    Cell(usize, usize),
    /// A column heading in the list of runs, which sorts the list.
    Sort(SortKey),
    /// The index of a run in a comparison.
    ComparedRun(usize),
    /// A position on the plot, as a fraction of its width.
    PlotPosition(f64),
    /// One of the views of the Results screen.
    AnalysisView(crate::workbench::screens::results::analysis::AnalysisView),
}

impl State {
    pub(super) fn handle_click(&mut self, click: Click) -> Result<Option<Effect>> {
        self.notice = None;
        let focus = self.focus();
        let is_list_filter = matches!(focus, Focus::FileFilter | Focus::RunFilter | Focus::MenuSearch);
        match click {
            Click::Key(code) => return self.handle_key(code.into()),
            // Other clicks are ignored while text is typed, unless the text filters a list that can be clicked.
            _ if focus.is_text_field() && !is_list_filter => {}
            Click::Row(row) => {
                let was_under_cursor = self.move_cursor(Move::To(row)) == Some(row);
                // A click on a menu choice, or on the row that already has the cursor, acts as Enter. The Data screen's
                // list of columns is an exception, since Enter there starts training.
                if matches!(focus, Focus::Menu | Focus::MenuSearch) || (was_under_cursor && focus != Focus::Columns) {
                    return self.handle_key(KeyCode::Enter.into());
                }
            }
            Click::Cell(row, column) if focus == Focus::Rows && row < self.table.row_count() => {
                self.table.row_cursor = Some(row);
                let column_count = self.table.preview.as_ref().map_or(0, |preview| preview.fields.len());
                Move::To(column).apply(&mut self.table.column_cursor, column_count);
            }
            Click::Cell(..) => {}
            Click::AnalysisView(view) => self.tree_analysis.view = view,
            Click::Sort(key) => self.sort_runs(key),
            Click::ComparedRun(index) => {
                if let Some(compare) = &mut self.runs.compare {
                    compare.focused_run = index.min(compare.runs.len() - 1);
                }
            }
            Click::PlotPosition(fraction) => self.apply_viewport_action(ViewportAction::MoveTo(fraction)),
        }
        Ok(None)
    }
}
