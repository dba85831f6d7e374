//! Queries about a tree model: its scores by segment, its partial dependence, and the explanation of one row. A
//! *segment* is a group of rows with the same value or bin in a column. The scores may be compared with another run's,
//! or computed on another file.

use std::path::PathBuf;

use super::{AnalysisRequest, AnalysisView, TreeAnalysis};
use crate::runs::{Record, WorstSegment, summary};
use crate::support::error::Error;
use crate::workbench::screens::Tab;
use crate::workbench::screens::pending::LatestRequest;
use crate::workbench::shell::app::{Effect, MenuChoice, State};

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct EvaluationQuery {
    /// The file to evaluate on. `None` means the run's held-out rows.
    pub file: Option<PathBuf>,
    /// The column to group the rows by. With `None`, every column is searched for the segments with the worst loss.
    pub segment_column: Option<String>,
    /// The id of a run to score on the same rows.
    pub compared_run_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RowQuery {
    /// The file that has the row. `None` means the run's own data.
    pub file: Option<PathBuf>,
    /// The row's number, from 1.
    pub row: u64,
}

/// Asks for the partial dependence of one of the model's outputs (classes) on one feature column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DependenceQuery {
    pub input_index: usize,
    pub output_index: usize,
}

impl TreeAnalysis {
    /// The request for the current view's query, if the view has one and that request has not been sent already.
    pub(super) fn next_query_request(&mut self) -> Option<AnalysisRequest> {
        self.model.as_ref()?;
        match self.view {
            AnalysisView::Segments | AnalysisView::Lift | AnalysisView::Drift => {
                self.evaluation.request_if_new(self.evaluation_query.clone()).map(AnalysisRequest::Evaluation)
            }
            AnalysisView::Rows => {
                self.explanation.request_if_new(self.chosen_row.clone()?).map(AnalysisRequest::ExplainRow)
            }
            AnalysisView::Features if self.shows_partial_dependence && self.sample_analysis.is_some() => {
                let query = DependenceQuery {
                    input_index: self.feature_gains.get(self.cursor_position())?.input_index,
                    output_index: self.shown_class,
                };
                self.partial_dependence.request_if_new(query).map(AnalysisRequest::PartialDependence)
            }
            _ => None,
        }
    }

    pub(super) fn change_evaluation_query(&mut self, change: impl FnOnce(&mut EvaluationQuery)) {
        change(&mut self.evaluation_query);
        self.evaluation = LatestRequest::default();
        self.segment_to_select = None;
        self.view = AnalysisView::Segments;
        for view in [AnalysisView::Segments, AnalysisView::Lift, AnalysisView::Drift] {
            self.cursors[view as usize] = 0;
        }
    }

    /// Clears one part of the query: the grouping column if set, or else the comparison run, or else the file.
    pub(super) fn clear_one_query_part(&mut self) {
        self.change_evaluation_query(|query| {
            if query.segment_column.take().is_none() && query.compared_run_id.take().is_none() {
                query.file = None;
            }
        });
    }

    /// The segment under the cursor, if the list of the worst segments is in view.
    pub(super) fn worst_segment_at_cursor(&self) -> Option<&WorstSegment> {
        let evaluation = self
            .evaluation
            .response()
            .filter(|_| self.view == AnalysisView::Segments && self.evaluation_query.segment_column.is_none())?;
        evaluation.worst_segments.get(self.cursor_position())
    }

    /// Leaves the list of the worst segments, and shows all the segments of the selected segment's column. The cursor
    /// stays on the selected segment.
    pub(super) fn open_worst_segment(&mut self) {
        let Some(worst) = self.worst_segment_at_cursor() else { return };
        let (column, value) = (worst.column.clone(), worst.segment.value.clone());
        self.change_evaluation_query(|query| query.segment_column = Some(column));
        self.segment_to_select = Some(value);
    }

    /// Moves the cursor to `segment_to_select`, if the segments' scores have arrived.
    pub(super) fn select_awaited_segment(&mut self) {
        let Some(evaluation) = self.evaluation.response() else { return };
        let Some(value) = self.segment_to_select.take() else { return };
        let position = evaluation.segments.iter().position(|segment| segment.value == value);
        self.cursors[AnalysisView::Segments as usize] = position.unwrap_or(0);
    }

    /// The row number of the entry under the cursor, if the list of worst-predicted rows is in view.
    pub(super) fn worst_row_at_cursor(&self) -> Option<u64> {
        let sample_analysis =
            self.sample_analysis.as_ref().filter(|_| self.view == AnalysisView::Rows && self.chosen_row.is_none())?;
        Some(sample_analysis.diagnostics.worst_rows.get(self.cursor_position())?.row)
    }

    pub(super) fn choose_row_to_explain(&mut self, query: Option<RowQuery>) {
        self.chosen_row = query;
        self.view = AnalysisView::Rows;
        self.cursors[AnalysisView::Rows as usize] = 0;
    }

    pub(super) fn step_chosen_row(&mut self, step: i64) {
        let moved = |query: RowQuery| RowQuery { row: query.row.saturating_add_signed(step).max(1), ..query };
        self.choose_row_to_explain(self.chosen_row.clone().map(moved));
    }
}

impl State {
    /// Opens a view of Results for the current run, from any screen.
    pub fn show_analysis(&mut self, view: AnalysisView) -> Option<Effect> {
        let previous_focus = self.pane().focus;
        self.tab = Tab::Results;
        // The Results tab opens the run that the previous pane was showing, and may need I/O to load it.
        let effect = self.load_results(Some(previous_focus));
        self.tree_analysis.view = view;
        effect
    }

    pub fn ask_for_file_to_evaluate(&mut self) {
        let hint = "A table with the target and the columns that the run trained on. Leave it empty for the run's \
                    held-out rows.";
        self.open_prompt("Evaluate on", hint, /* initial_text */ "", |state, typed| {
            let effect = state.show_analysis(AnalysisView::Segments);
            state.tree_analysis.change_evaluation_query(|query| query.file = (!typed.is_empty()).then(|| typed.into()));
            Ok(effect)
        });
    }

    pub fn ask_for_row_to_explain(&mut self) {
        let hint = "Its number from 1, not counting the header, in the run's data or the file that is evaluated.";
        self.open_prompt("Explain row", hint, /* initial_text */ "", |state, typed| {
            let row = typed.replace(',', "").parse::<u64>().ok().filter(|row| *row > 0);
            let row = row.ok_or_else(|| Error::input("Type a row's number, such as 12"))?;
            let effect = state.show_analysis(AnalysisView::Rows);
            let file = state.tree_analysis.evaluation_query.file.clone();
            state.tree_analysis.choose_row_to_explain(Some(RowQuery { file, row }));
            Ok(effect)
        });
    }

    /// Opens a menu of columns to group the rows by. It lists the model's columns, and can prompt for any other.
    pub(super) fn open_segment_column_menu(&mut self) {
        let Some(model) = &self.tree_analysis.model else { return };
        // The features that the trees split on come first. `names` is a set, so they are not listed twice.
        let used_features = self.tree_analysis.feature_gains.iter().map(|gain| gain.feature.clone());
        let model_columns = model.fields().into_iter().map(|field| field.name).chain([model.target().name.clone()]);
        let choice = |name: String| {
            let segment_column = Some(name.clone());
            MenuChoice::without_effect(&name, /* detail */ "", move |state| {
                state.tree_analysis.change_evaluation_query(|query| query.segment_column.clone_from(&segment_column))
            })
        };
        let names = indexmap::IndexSet::<String>::from_iter(used_features.chain(model_columns));
        let mut choices = Vec::from_iter(names.into_iter().map(choice));
        choices.push(MenuChoice::without_effect("another column…", /* detail */ "", |state| {
            state.open_prompt(
                "Score by the column",
                "Any column of the table, such as one that was dropped.",
                /* initial_text */ "",
                |state, typed| {
                    state.tree_analysis.change_evaluation_query(|query| {
                        query.segment_column = (!typed.is_empty()).then(|| typed.to_owned())
                    });
                    Ok(None)
                },
            );
        }));
        self.open_searchable_menu("Score by", choices);
    }

    /// The other runs that have a tree model of the same target column.
    pub(super) fn comparable_runs(&self) -> impl Iterator<Item = &Record> {
        let current = self.current_run();
        self.runs.records().filter(move |run| {
            let has_same_target = current.is_some_and(|current| current.id != run.id && current.target == run.target);
            has_same_target && run.kind.has_trees() && run.model_hash.is_some()
        })
    }

    pub(super) fn open_comparison_menu(&mut self) {
        let choice = |run: &Record| {
            let score =
                run.primary_score().map(|(metric, score)| format!("{} {}", metric.name(), summary::score_text(score)));
            let compared_run_id = Some(run.id.to_string());
            MenuChoice::without_effect(&format!("{} {}", run.id, run.name), &score.unwrap_or_default(), move |state| {
                state.tree_analysis.change_evaluation_query(|query| query.compared_run_id.clone_from(&compared_run_id));
            })
        };
        let choices = self.comparable_runs().map(choice).collect();
        self.open_searchable_menu("Compare each segment with", choices);
    }
}
