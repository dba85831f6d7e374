//! Finished trees back to a node table, so that a device can add them to its margins again.

use super::binning::{Bins, Layout};
use super::node::Node;
use super::number::KeySpace;
use super::tree::{Split, Test, Tree, TreeNode};

pub struct Restorer<'a> {
    layout: &'a Layout,
    columns: &'a [Bins],
    /// Each column's position among the layout's features.
    positions: Vec<Option<u32>>,
    set_words: usize,
}

impl<'a> Restorer<'a> {
    pub fn new(layout: &'a Layout, columns: &'a [Bins]) -> Self {
        let mut positions = vec![None; columns.len()];
        (0..).zip(&layout.features).for_each(|(position, feature)| positions[feature.column as usize] = Some(position));
        Self { layout, columns, positions, set_words: layout.set_words() }
    }

    /// One round's nodes and sets, with as much as a walk reads. `None` if the trees were grown on other bins.
    pub fn table(&self, trees: &[Tree]) -> Option<(Vec<Node>, Vec<u32>)> {
        let count = trees.iter().map(|tree| tree.0.len()).sum();
        let (mut nodes, mut sets) = (vec![Node::default(); count], vec![0; count * self.set_words]);
        // The roots come first, and each tree's other nodes follow in their own order.
        let mut offset = trees.len() - 1;
        for (class, tree) in trees.iter().enumerate() {
            for (at, own) in tree.0.iter().enumerate() {
                let id = if at == 0 { class } else { offset + at };
                if let Some(split) = &own.split {
                    let children =
                        tree.0.get(split.left as usize..)?.first_chunk().filter(|_| split.left as usize > at)?;
                    let child_values = children.each_ref().map(|child: &TreeNode| child.value);
                    let node = self.split(split, &mut sets[id * self.set_words..][..self.set_words])?;
                    nodes[id] = Node { children: offset as u32 + split.left, child_values, ..node };
                }
                nodes[id].value = own.value;
            }
            offset += tree.0.len().checked_sub(1)?;
        }
        Some((nodes, sets))
    }

    fn split(&self, split: &Split, set: &mut [u32]) -> Option<Node> {
        let position = (*self.positions.get(split.feature as usize)?)?;
        let missing = if split.missing_left { Node::MISSING_LEFT } else { 0 };
        let rule = match (&split.test, &self.columns[split.feature as usize]) {
            (Test::Present, Bins::Cuts(cuts)) => missing | (cuts.len() as u32 + 1),
            (Test::AtMost(cut), Bins::Cuts(cuts)) => {
                let below = cuts.partition_point(|other| other.key(KeySpace::Float) < cut.key(KeySpace::Float));
                missing | (below + cuts[below..].iter().position(|other| other == cut)? + 1) as u32
            }
            (Test::OneOf(listed), Bins::Levels(levels)) if listed.iter().all(|&at| (at as usize) < levels.len()) => {
                let bins = listed.iter().map(|level| level + 1).chain(split.missing_left.then_some(0));
                bins.for_each(|bin| set[bin as usize / 32] |= 1 << (bin % 32));
                Node::BY_CATEGORY
            }
            _ => return None,
        };
        let feature = &self.layout.features[position as usize];
        let wide = if feature.width == 2 { Node::WIDE } else { 0 };
        Some(Node {
            location: feature.location,
            rule: rule | wide | Node::SPLITS,
            feature: position,
            ..Node::default()
        })
    }
}
