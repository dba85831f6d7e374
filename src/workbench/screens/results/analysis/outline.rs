//! Shows one tree as an outline: an indented list of its nodes, whose branches can be folded (collapsed) and unfolded.

use std::collections::BTreeSet;

use super::{AnalysisView, TreeAnalysis};
use crate::engine::trees::Model;
use crate::support::error::Error;
use crate::support::units;
use crate::workbench::shell::app::State;
use crate::workbench::widgets::cursor::wrapping_step;

/// Branches shallower than this depth start unfolded, which is enough to fill a small screen.
const UNFOLDED_DEPTH: usize = 3;

#[derive(Debug, Default)]
pub struct TreeOutline {
    /// The index of the shown tree, among the model's trees up to its best round.
    pub tree_index: usize,
    /// Whether every branch starts unfolded, whatever its depth.
    is_all_unfolded: bool,
    /// The nodes that started unfolded and that the user has folded, or the reverse.
    toggled_nodes: BTreeSet<usize>,
}

/// One line of the outline.
pub struct OutlineRow {
    /// The node's index in the tree.
    pub node: usize,
    /// The parent node, and whether this is its left child. `None` for the root.
    pub parent: Option<(usize, bool)>,
    pub depth: usize,
    pub is_folded: bool,
}

impl TreeOutline {
    /// The visible nodes, depth first and left before right.
    pub fn visible_nodes(&self, model: &Model) -> Vec<OutlineRow> {
        let Some(tree) = model.trees_up_to_best_round().get(self.tree_index) else { return Vec::new() };
        let nodes = &tree.0;
        let mut rows = Vec::new();
        let mut stack = vec![(/* node */ 0, /* parent */ None, /* depth */ 0)];
        while let Some((node, parent, depth)) = stack.pop() {
            let starts_unfolded = self.is_all_unfolded || depth < UNFOLDED_DEPTH;
            let is_unfolded = starts_unfolded != self.toggled_nodes.contains(&node);
            let left_child = nodes[node].split.as_ref().map(|split| split.left as usize);
            rows.push(OutlineRow { node, parent, depth, is_folded: left_child.is_some() && !is_unfolded });
            if let Some(left_child) = left_child.filter(|_| is_unfolded) {
                // The right child's index follows the left's. It is pushed first, so that it is listed second.
                stack.push((left_child + 1, Some((node, /* is_left */ false)), depth + 1));
                stack.push((left_child, Some((node, /* is_left */ true)), depth + 1));
            }
        }
        rows
    }
}

impl TreeAnalysis {
    pub fn tree_count(&self) -> usize {
        self.model.as_ref().map_or(0, |model| model.trees_up_to_best_round().len())
    }

    /// Folds or unfolds the branch under the cursor.
    pub(super) fn toggle_branch(&mut self) {
        let branch = self
            .model
            .as_ref()
            .and_then(|model| self.outline.visible_nodes(model).into_iter().nth(self.cursor_position()));
        let Some(OutlineRow { node, .. }) = branch else { return };
        let was_toggled = self.outline.toggled_nodes.remove(&node);
        if !was_toggled {
            self.outline.toggled_nodes.insert(node);
        }
    }

    pub(super) fn toggle_all_branches(&mut self) {
        self.outline.is_all_unfolded ^= true;
        self.show_tree(self.outline.tree_index);
    }

    pub(super) fn show_adjacent_tree(&mut self, is_forward: bool) {
        self.show_tree(wrapping_step(self.outline.tree_index, self.tree_count(), is_forward));
    }

    fn show_tree(&mut self, tree_index: usize) {
        self.outline = TreeOutline { tree_index, toggled_nodes: BTreeSet::new(), ..self.outline };
        self.cursors[AnalysisView::Trees as usize] = 0;
    }
}

impl State {
    pub(super) fn ask_for_tree_number(&mut self) {
        let tree_count = self.tree_analysis.tree_count();
        let range = format!("from 1 to {}", units::count(tree_count as u64));
        self.open_prompt(
            "Go to tree",
            &format!("A number {range}."),
            /* initial_text */ "",
            move |state, typed| {
                let number = typed.replace(',', "").parse().ok().filter(|number| (1..=tree_count).contains(number));
                let tree_number = number.ok_or_else(|| Error::input(format!("Type a number {range}")))?;
                state.tree_analysis.show_tree(tree_number - 1);
                Ok(None)
            },
        );
    }
}
