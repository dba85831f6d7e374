//! Kernel arguments, laid out as in `kernels/trees/tables.cuh`. A `u64` is a device address unless it
//! says otherwise, and is 0 for an array that the run does not have.

use bytemuck::{Pod, Zeroable};

use crate::trees::binning::{Feature, Group, Page};
use crate::trees::fixed_point::Gauge;
use crate::trees::node::{Node, Task};
use crate::trees::spec::Rules;

/// Records that only kernels look inside.
pub type Candidate = [u64; 6];
pub const SCHEDULE_BYTES: usize = 53_256;

/// What every page shares.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tables {
    pub features: u64,
    pub groups: u64,
    /// Which of the features are categories.
    pub categories: u64,
    pub round: u64,
    pub mask: u64,
    pub gauges: u64,
    pub nodes: u64,
    pub sets: u64,
    pub candidates: u64,
    pub schedule: u64,
    pub clock: u64,
    pub class_weights: u64,
    pub rules: Rules,
    pub constraints: ConstraintsView,
    /// Not an address.
    pub sample_below: u64,
    pub feature_count: u32,
    pub bins: u32,
    pub slot_len: u32,
    pub set_words: u32,
    /// In a round.
    pub trees: u32,
    pub lanes: u32,
    pub objective: u32,
    pub weights_are_counts: u32,
    pub parameter: f32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ConstraintsView {
    pub slopes: u64,
    pub groups: u64,
    pub longest_step: f64,
    /// Not an address.
    pub highest_draw: u64,
    pub group_words: u32,
    pub is_bounded: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TruthView {
    pub labels: u64,
    pub weights: u64,
    pub weight_scale: f32,
    pub unused: u32,
}

/// Arrays by class or lane hold one whole class or lane after another.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PageView {
    pub bins: u64,
    pub starts: u64,
    pub entries: u64,
    pub columns: u64,
    pub truth: TruthView,
    pub margins: u64,
    pub gradients: u64,
    pub norms: u64,
    pub order: u64,
    pub sample: u64,
    pub sample_size: u64,
    pub ranges: u64,
    pub first: u32,
    pub rows: u32,
    pub padded_rows: u32,
    pub unused: u32,
}

impl PageView {
    pub fn of_bins(page: &Page, bins: u64) -> Self {
        let [first, rows, padded_rows] = [page.first, page.rows, page.padded_rows()].map(|count| count as u32);
        Self { bins, first, rows, padded_rows, ..Self::default() }
    }
}

/// The fixed part of a `RoundInput`, with each stream as its key.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RoundHead {
    pub row_sample: u64,
    pub rounding: u64,
    pub node_sample: u64,
    pub probe: [u32; 2],
    pub first_place: u64,
}

/// A [`Task`] with its slots as addresses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceTask {
    slots: [u64; 2],
    fields: [u32; 6],
}

impl DeviceTask {
    pub fn new(task: &Task, slot_addresses: &[u64]) -> Self {
        let slots = task.slots.map(|slot| slot_addresses[slot as usize]);
        Self { slots, fields: [task.parent, task.children, task.class, task.depth, task.flags, 0] }
    }
}

/// A step's tasks, on the device.
#[derive(Clone, Copy)]
pub struct Step {
    pub tasks: u64,
    pub count: u32,
    pub is_roots: bool,
}

const _: () = {
    assert!(size_of::<Feature>() == 36 && size_of::<Group>() == 28 && size_of::<Gauge>() == 56);
    assert!(size_of::<Node>() == 128 && size_of::<DeviceTask>() == 40 && size_of::<RoundHead>() == 40);
    assert!(size_of::<Tables>() == 272 && size_of::<PageView>() == 128);
};
