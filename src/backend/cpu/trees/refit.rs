//! Groups the round's sample by leaf, and takes each leaf's step from its residuals.

use super::trainer::{Rows, Tables};
use super::{carve, update};
use crate::error::Result;
use crate::trees::ranks::best_steps;
use crate::trees::refit::Twigs;

/// `pages` are the training rows', and `grouped` has room for each row's residual and place.
pub fn refit(tables: &mut Tables, pages: &mut [Rows], grouped: &mut [[u32; 2]]) -> Result<()> {
    let twigs = Twigs::tag(&mut tables.nodes);
    let swap = |pages: &mut [Rows]| pages.iter_mut().for_each(|rows| std::mem::swap(&mut rows.margins, &mut rows.tags));
    pages.iter_mut().for_each(|rows| rows.tags.fill(0.0));
    swap(pages);
    update::add_trees(tables, pages);
    swap(pages);

    let Tables { spec, input, labels, nodes, .. } = tables;
    let is_sampled = |place: usize| spec.sample_below.is_none_or(|below| input.row_sample.draw(place as u64) < below);
    let sample = || {
        let rows = pages.iter().flat_map(|rows| rows.page.places().zip(rows.tags.iter().zip(rows.margins.iter())));
        rows.filter(|&(place, _)| is_sampled(place)).map(|(place, (&tag, &margin))| (place, Twigs::of_tag(tag), margin))
    };
    let mut sizes = vec![0; twigs.count()];
    sample().for_each(|(_, twig, _)| sizes[twig] += 1);
    let mut leaves = carve(grouped, sizes.iter().copied());
    sample().for_each(|(place, twig, margin)| {
        sizes[twig] -= 1;
        leaves[twig][sizes[twig]] = [(labels.train.labels[place] - margin).to_bits(), place as u32];
    });
    let steps =
        best_steps(spec, leaves, |row| f32::from_bits(row[0]), |row| labels.train.whole_weight(row[1] as usize))?;
    twigs.settle(nodes, &steps, spec);
    Ok(())
}
