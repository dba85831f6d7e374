//! The larger side: its factors on the host, and its pages on their way through the GPU.

use std::ops::Range;

use rayon::prelude::*;

use super::pages::{self, Page};
use super::sizes::{Paging, Shares};
use crate::backend::cuda::driver::{Buffer, Pinned, Ptr, Ring, Route};
use crate::backend::cuda::transfer::Transfers;
use crate::backend::cuda::{Gpu, check_host_room};
use crate::error::Result;
use crate::factors::als::AlsSide;
use crate::memory::Streaming;

/// What a pass reads beside the factors.
#[derive(Clone, Copy)]
pub struct Needs {
    pub by_small: bool,
    /// Such a pass solves the pages' rows, and so sends their factors back.
    pub by_large: bool,
}

impl Needs {
    fn of(self, page: &Page) -> Range<usize> {
        page.bounds[usize::from(!self.by_small)]..page.bounds[1 + usize::from(self.by_large)]
    }
}

enum Home {
    /// At this byte.
    Resident(usize),
    /// With all but its factors.
    Streamed(Pinned),
}

pub struct Pager {
    /// First, so that its copies end before anything is freed.
    ring: Ring,
    gpu: Gpu,
    /// Between rounds they are all here, those of the resident pages too.
    factors: Pinned,
    row_bytes: usize,
    resident: Buffer<u8>,
    pages: Vec<(Page, Home)>,
}

impl Pager {
    /// The factors are yet to be set.
    pub fn new(gpu: &Gpu, transfers: &mut Transfers, paging: &Paging, shares: &Shares, side: &AlsSide) -> Result<Self> {
        let (ring, resident) = (gpu.sized(shares.ring)?, gpu.sized(shares.resident)?);
        let rows = pages::cut(paging, &side.pairs).into_par_iter();
        let packed: Vec<_> = rows.map(|rows| pages::pack(paging, side, rows)).collect();
        let places = pages::residences(&Vec::from_iter(packed.iter().map(|(page, _)| page.bounds[2])), resident.len());
        let row_bytes = 4 * paging.width;
        check_host_room((paging.large_rows * row_bytes) as u64)?;
        let house = |((page, bytes), place): ((Page, Vec<u8>), Option<usize>)| {
            if let Some(at) = place {
                return transfers
                    .write_at(&resident, at + page.bounds[0], &[&bytes])
                    .map(|()| (page, Home::Resident(at)));
            }
            let mut pinned = Pinned::new(&gpu.stream, bytes.len())?;
            copy(&bytes, pinned.wait()?);
            Ok((page, Home::Streamed(pinned)))
        };
        Ok(Self {
            pages: packed.into_iter().zip(places).map(house).collect::<Result<_>>()?,
            factors: Pinned::new(&gpu.stream, paging.large_rows * row_bytes)?,
            ring: Ring::new(&gpu.stream, ring, shares.buffers)?,
            gpu: gpu.clone(),
            row_bytes,
            resident,
        })
    }

    /// For a round of these passes.
    pub fn streaming(&self, passes: &[Needs]) -> Streaming {
        let streamed = self.pages.iter().filter(|(_, home)| matches!(home, Home::Streamed(_))).map(|(page, _)| page);
        let sent =
            |page: &Page| passes.iter().map(|needs| self.place(page).len() + needs.of(page).len()).sum::<usize>();
        let pairs: usize = streamed.clone().map(|page| page.bounds[2] - page.bounds[0]).sum();
        Streaming {
            pages: self.pages.len() as u64,
            resident_pages: (self.pages.len() - streamed.clone().count()) as u64,
            page_bytes: (self.pages.iter().map(|(page, _)| page.bounds[2]).sum::<usize>() / self.pages.len()) as u64,
            pinned_bytes: (self.factors.len() + pairs) as u64,
            round_bytes: streamed.map(sent).sum::<usize>() as u64,
            bytes_per_second: None,
        }
    }

    /// Of a page's factors, among all of them.
    fn place(&self, page: &Page) -> Range<usize> {
        page.rows.start * self.row_bytes..page.rows.end * self.row_bytes
    }

    /// `work` is given each page in order, with its address.
    pub fn pass(&self, needs: Needs, mut work: impl FnMut(&Page, Ptr<u8>) -> Result<()>) -> Result<()> {
        for (page, home) in &self.pages {
            let give_back = |route: &Route| route.download(0, &self.factors, self.place(page));
            match home {
                &Home::Resident(at) => {
                    work(page, self.resident.at(at))?;
                    if needs.by_large {
                        self.ring.return_from(&self.resident, at..at + page.bounds[0], give_back)?;
                    }
                }
                Home::Streamed(pairs) => {
                    let (wanted, first) = (needs.of(page), page.bounds[0]);
                    self.ring.send(|route| {
                        route.upload(0, &self.factors, self.place(page))?;
                        route.upload(wanted.start, pairs, wanted.start - first..wanted.end - first)
                    })?;
                    self.ring.receive(|address| work(page, address))?;
                    if needs.by_large {
                        self.ring.return_last(give_back)?;
                    }
                }
            }
        }
        self.ring.send_after_returns()
    }

    /// Waits for the factors to come back. Gives all the bytes that have gone to the GPU.
    pub fn finish(&self) -> Result<u64> {
        self.ring.finish().map(|()| self.ring.received_bytes())
    }

    pub fn factors(&self) -> Result<&[f32]> {
        self.factors.read()
    }

    /// Where kernels can read them, at the speed of the bus.
    pub fn address(&self) -> Ptr<f32> {
        self.factors.at(0).cast()
    }

    pub fn set_factors(&mut self, set: impl FnOnce(&mut [f32])) -> Result<()> {
        self.gpu.stream.finish()?;
        set(bytemuck::cast_slice_mut(self.factors.wait()?));
        for (page, home) in &self.pages {
            if let &Home::Resident(at) = home {
                let route = Route::direct(&self.gpu.stream, &self.resident, at..at + page.bounds[0])?;
                route.upload(0, &self.factors, self.place(page))?;
            }
        }
        Ok(())
    }
}

/// On many threads, since the first touch of each page of memory is the slow part.
pub fn copy<T: Copy + Send + Sync>(from: &[T], to: &mut [T]) {
    to.par_chunks_mut(1 << 19).zip(from.par_chunks(1 << 19)).for_each(|(to, from)| to.copy_from_slice(from));
}
