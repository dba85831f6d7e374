//! Converts finished trees back to a node table (the array of `Node`s that a device traverses), so that the device can
//! add saved trees to its margins, as when a run resumes.

use super::binning::{Bins, Layout};
use super::node::Node;
use super::sort_keys::KeySpace;
use super::tree::{Split, SplitCondition, Tree, TreeNode};

pub struct NodeTableBuilder<'a> {
    layout: &'a Layout,
    /// Each column's cuts or category levels.
    bins_by_column: &'a [Bins],
    /// Each column's position among the layout's features. `None` for a column that the layout does not store.
    feature_position_by_column: Vec<Option<u32>>,
    /// The number of 32-bit words in each node's category set, which has a bit for each bin that goes left.
    category_set_words: usize,
}

impl<'a> NodeTableBuilder<'a> {
    pub fn new(layout: &'a Layout, bins_by_column: &'a [Bins]) -> Self {
        let mut positions = vec![None; bins_by_column.len()];
        (0..).zip(&layout.features).for_each(|(position, feature)| positions[feature.column as usize] = Some(position));
        Self {
            layout,
            bins_by_column,
            feature_position_by_column: positions,
            category_set_words: layout.category_set_words(),
        }
    }

    /// One round's nodes and category sets, with only the fields that tree traversal reads. `None` if a split
    /// does not match `bins_by_column`, because its tree was grown on differently binned data.
    pub fn node_table(&self, trees: &[Tree]) -> Option<(Vec<Node>, Vec<u32>)> {
        let max_nodes: usize = trees.iter().map(|tree| tree.0.len()).sum();
        // The roots come first. As in training, if both children of a split are leaves, they get no `Node`s, and
        // their values are only in the parent's `child_values`.
        // Each entry of `node_queue` is a tree and the index of one of its nodes. Entry `i` becomes `nodes[i]`.
        let mut node_queue = Vec::from_iter(trees.iter().map(|tree| (tree, 0)));
        let (mut nodes, mut category_sets) = (Vec::new(), Vec::new());
        while let Some(&(tree, index)) = node_queue.get(nodes.len()) {
            let (tree_node, mut node): (&TreeNode, _) = (tree.0.get(index)?, Node::default());
            category_sets.resize(category_sets.len() + self.category_set_words, 0);
            if let Some(split) = &tree_node.split {
                let left_index = Some(split.left as usize).filter(|&left| left > index && left < tree.0.len())?;
                let children: &[TreeNode; 2] = tree.0[left_index..].first_chunk()?;
                node = self.to_split_node(split, &mut category_sets[nodes.len() * self.category_set_words..])?;
                node.child_values = children.each_ref().map(|child| child.value);
                if children.iter().any(|child| child.split.is_some()) {
                    let left_child_id = node_queue.len() as u32;
                    node.first_child_id = left_child_id;
                    node_queue.extend([(tree, left_index), (tree, left_index + 1)]);
                }
            }
            nodes.push(Node { value: tree_node.value, ..node });
            // A damaged tree may reach one node by many paths.
            if nodes.len() > max_nodes {
                return None;
            }
        }
        Some((nodes, category_sets))
    }

    /// For a split by category, also sets the bits in `category_set` of the bins that go left. Bin 0 is for missing
    /// values.
    fn to_split_node(&self, split: &Split, category_set: &mut [u32]) -> Option<Node> {
        // `Split::feature` indexes all the columns, whereas `Node::feature` indexes only those that the layout stores.
        let column = split.feature as usize;
        let position = (*self.feature_position_by_column.get(column)?)?;
        let missing_flag = if split.missing_left { Node::MISSING_LEFT } else { 0 };
        // For a numeric split, the low bits are the last bin that goes left. Cut `i` is the upper bound of bin `i + 1`.
        let bin_and_flags = match (&split.test, &self.bins_by_column[column]) {
            // Every value that is present goes left, up to the last bin.
            (SplitCondition::Present, Bins::Cuts(cuts)) => missing_flag | (cuts.len() as u32 + 1),
            (SplitCondition::AtMost(cut), Bins::Cuts(cuts)) => {
                let cuts_below =
                    cuts.partition_point(|other| other.sort_key(KeySpace::Float) < cut.sort_key(KeySpace::Float));
                // Large integer cuts can be equal as floats, so search the remaining cuts for the exact one.
                let cut_index = cuts_below + cuts[cuts_below..].iter().position(|other| other == cut)?;
                missing_flag | (cut_index + 1) as u32
            }
            (SplitCondition::OneOf(left_levels), Bins::Levels(levels)) => {
                // A model that was continued from `model.init` may also list levels that occur only in the earlier
                // model's data. Those have no bin.
                let left_levels = left_levels.iter().filter(|&&level| (level as usize) < levels.len());
                let bins = left_levels.map(|level| level + 1).chain(split.missing_left.then_some(0));
                bins.for_each(|bin| category_set[bin as usize / 32] |= 1 << (bin % 32));
                Node::BY_CATEGORY
            }
            _ => return None,
        };
        let feature = &self.layout.features[position as usize];
        let two_byte_flag = if feature.bin_index_bytes == 2 { Node::TWO_BYTE_BINS } else { 0 };
        Some(Node {
            packed_bin_address: feature.packed_bin_address,
            bin_and_flags: bin_and_flags | two_byte_flag | Node::HAS_SPLIT,
            feature: position,
            ..Node::default()
        })
    }
}
