//! The sizes of a GPU's buffers for ALS and BPR.

use super::als::{LONGEST_PIECE, LONGEST_SHORT_ROW, pieces};
use super::bpr::{INBOX_SCALE, INBOX_SPARE, Note, PIECE_NOTES};
use super::gram;
use super::solver::{LongRow, Piece};
use super::streamed::Paging;
use crate::backend::cuda::DeviceClock;
use crate::config::Config;
use crate::factors::bpr::{self, Visit};
use crate::factors::{Form, Lengths, LogOutline, form_of, keeps_best};
use crate::memory::{Concession, Footprint, Purpose, Size, Streams, sizes};

/// In 32-bit words. Larger batches of users score no faster.
const USUAL_SCORING: usize = 8 << 20;
const LOSS_BLOCKS: usize = 256;

sizes! {
    pub struct TrainerSizes {
        users: f32,
        items: f32,
        clock: DeviceClock,
    }
}

impl TrainerSizes {
    pub fn new(width: usize, rows: [usize; 2]) -> Self {
        let [users, items] = rows.map(|rows| Purpose::Factors.of(rows * width));
        Self { users, items, clock: Purpose::Metrics.of(1) }
    }
}

sizes! {
    /// One side of ALS.
    pub struct SideSizes {
        starts: u64,
        indices: u32,
        values: f32,
        penalties: f32,
        short: u32,
        long: LongRow,
        pieces: Piece,
    }
}

impl SideSizes {
    pub fn new(side: &Lengths) -> Self {
        let is_long = |length| usize::from(length > LONGEST_SHORT_ROW);
        let long = side.total(is_long, side.rows.min(side.pairs / LONGEST_SHORT_ROW));
        let pieces = side.total(|length| is_long(length) * pieces(length), long + side.pairs / LONGEST_PIECE);
        Self {
            starts: Purpose::Pairs.of(side.rows + 1),
            indices: Purpose::Pairs.of(side.pairs),
            values: Purpose::Pairs.of(side.pairs),
            penalties: Purpose::Solver.of(side.rows),
            short: Purpose::Solver.of(side.rows - long),
            long: Purpose::Solver.of(long),
            pieces: Purpose::Solver.of(pieces),
        }
    }
}

sizes! {
    /// The arrays of `LongState` in the kernels.
    pub struct LongSizes {
        directions: f32,
        residuals: f32,
        scalars: f32,
        partials: f32,
        partial_losses: f32,
    }
}

impl LongSizes {
    pub fn new(long: usize, pieces: usize, width: usize) -> Self {
        Self {
            residuals: Purpose::Solver.of(long * width),
            directions: Purpose::Solver.of(long * width),
            scalars: Purpose::Solver.of(2 * long),
            partials: Purpose::Solver.of(pieces * width),
            partial_losses: Purpose::Solver.of(pieces),
        }
    }

    /// For the two sides to use in turn.
    pub fn for_both([users, items]: &[SideSizes; 2], width: usize) -> Self {
        Self::new(users.long.len.max(items.long.len), users.pieces.len.max(items.pieces.len), width)
    }
}

sizes! {
    pub struct LossSizes {
        losses: f32,
        totals: f64,
    }
}

impl LossSizes {
    pub fn new(rows: usize) -> Self {
        Self { losses: Purpose::Solver.of(rows), totals: Purpose::Metrics.of(LOSS_BLOCKS) }
    }
}

sizes! {
    pub struct GramSizes {
        product: f32,
        shares: f32,
    }
}

impl GramSizes {
    pub fn new(width: usize, most_rows: usize) -> Self {
        let shares = gram::most_shares(width, most_rows, gram::MOST_BLOCKS);
        Self { product: Purpose::Solver.of(width * width), shares: Purpose::Solver.of(shares * width * width) }
    }
}

sizes! {
    pub struct BprSizes {
        starts: u64,
        indices: u32,
        visits: Visit,
        visitors: f32,
        inboxes: u64,
        notes: Note,
        later_pieces: [u32; 2],
        owed: u64,
        tallies: u64,
        arrivals: u32,
        scales: f32,
        totals: u64,
    }
}

impl BprSizes {
    pub fn new(wanted: &Lengths, items: usize, width: usize) -> Self {
        let waves = bpr::wave_count(wanted.pairs, items);
        let [visits, busiest_wave] = bpr::visit_counts(wanted, items);
        let notes = (INBOX_SCALE * (2 * wanted.pairs) as f64 / waves as f64) as usize + INBOX_SPARE * items;
        Self {
            starts: Purpose::Pairs.of(wanted.rows + 1),
            indices: Purpose::Pairs.of(wanted.pairs),
            visits: Purpose::Solver.of(visits),
            visitors: Purpose::Solver.of(busiest_wave * width),
            inboxes: Purpose::Solver.of(items + 1),
            notes: Purpose::Solver.of(notes),
            later_pieces: Purpose::Solver.of(notes / PIECE_NOTES),
            owed: Purpose::Solver.of(items * width / 2),
            tallies: Purpose::Solver.of(items),
            arrivals: Purpose::Solver.of(items),
            scales: Purpose::Solver.of(items),
            totals: Purpose::Metrics.of(2),
        }
    }
}

/// Room for a batch of users' lists. The least holds one user who has every item and asks for them all.
pub fn scoring(items: usize, free_bytes: u64) -> (Size<u32>, Option<Concession>) {
    let words = USUAL_SCORING.min((free_bytes / 8) as usize).max(4 * items + 16);
    (Purpose::Metrics.of(words), (words < USUAL_SCORING).then_some(Concession::SmallerScoring))
}

/// What ranking takes when the items come from the host.
pub fn ranker(items: usize, width: usize, free_bytes: u64) -> Footprint {
    let held = Purpose::Factors.of::<f32>(items * width);
    let (work, concession) = scoring(items, free_bytes.saturating_sub(held.bytes()));
    held.footprint() + work.footprint() + Footprint::conceding(concession)
}

/// What ALS holds in core, before it scores anything.
fn in_core(sides: [&Lengths; 2], form: Form, width: usize) -> Footprint {
    let ([users, items], sides) = (sides.map(|side| side.rows), sides.map(SideSizes::new));
    let gram = (form == Form::ImplicitAls).then(|| GramSizes::new(width, users.max(items)).footprint());
    let shared = LongSizes::for_both(&sides, width).footprint() + LossSizes::new(users + items).footprint();
    TrainerSizes::new(width, [users, items]).footprint()
        + sides.iter().map(SideSizes::footprint).chain(gram).sum()
        + shared
}

/// ALS streams if it cannot fit otherwise, and needs less that way.
pub fn paging(sides: [&Lengths; 2], form: Form, width: usize, free_bytes: u64) -> Option<Paging> {
    let least = in_core(sides, form, width).bytes() + scoring(sides[1].rows, 0).0.bytes();
    let paging = || Paging::new(sides.map(|side| side.rows), sides[0].pairs, form, width);
    (least > free_bytes).then(paging).filter(|paging| paging.footprint(0, false, 0).bytes() < least)
}

pub fn footprint(log: &LogOutline, config: &Config, streams: Streams, free_bytes: u64) -> Footprint {
    let (form, keeps_best, sides) =
        (form_of(config), keeps_best(config, log.valid_pairs > 0), [&log.users, &log.items]);
    let (width, items) = (form.width(config.model.factors as usize), log.items.rows);
    let trainer = TrainerSizes::new(width, log.rows());
    let mut held = match form {
        Form::Bpr => trainer.footprint() + BprSizes::new(&log.wanted, items, width).footprint(),
        _ => match paging(sides, form, width, free_bytes).filter(|_| streams != Streams::Never) {
            Some(paging) => return paging.footprint(config.model.cg_steps, keeps_best, free_bytes),
            None => in_core(sides, form, width),
        },
    };
    let (work, concession) = scoring(items, free_bytes.saturating_sub(held.bytes()));
    held = held + work.footprint() + Footprint::conceding(concession);
    let keep = |held: Footprint, side: Size<f32>| match held.bytes().saturating_add(side.bytes()) <= free_bytes {
        true => held + Footprint::of(Purpose::Best, side.bytes()),
        false => held + Footprint::conceding(Some(Concession::BestOnHost)),
    };
    [trainer.users, trainer.items].into_iter().filter(|_| keeps_best).fold(held, keep)
}
