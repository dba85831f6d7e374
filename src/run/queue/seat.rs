//! A worker's way through the queue, to an open device.

use super::schedule::{CPU, Ticket};
use super::{FORMAT, PERIOD, Queue};
use crate::backend::{self, Offer, Session};
use crate::config::{Config, DeviceChoice};
use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::run::plan::{Outline, Plan};
use crate::run::stopping::StopRequests;
use crate::run::{Record, Store};

const RUNS_PER_DEVICE: &str = "HOTHOUSE_RUNS_PER_DEVICE";
/// One run already uses every core. A second lets a quick experiment pass a long one.
const RUNS_PER_CPU: usize = 2;
/// Runs take turns on a GPU, and each has a context in its memory. A few hide each other's loading and saving.
const RUNS_PER_GPU: usize = 4;

pub struct Request<'a> {
    id: &'a str,
    place: i64,
    choice: DeviceChoice,
    /// Each device's name in tickets, and how this process asks for it.
    devices: Vec<(String, DeviceChoice)>,
    /// Why the device is not simply the config's, as a clause.
    reason: Option<String>,
}

/// An open device. Dropping it closes the device, and then gives up the place on it.
pub struct Seat {
    pub session: Session,
    reason: Option<String>,
    _place: Place,
}

struct Place(Queue, String);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.leave(&self.1);
    }
}

impl<'a> Request<'a> {
    /// A place behind all that have been taken so far.
    pub fn place_now() -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    pub fn new(id: &'a str, place: i64, choice: DeviceChoice) -> Self {
        Self { id, place, choice, devices: devices(choice), reason: None }
    }

    /// For the `device` that run `original` trained on, or else any.
    pub fn following(id: &'a str, place: i64, original: &str, device: &str) -> Self {
        let same = Self::new(id, place, device.parse().unwrap_or_default());
        if same.devices.is_empty() {
            let reason = Some(format!("run {original}'s {device} is not available here"));
            return Self { reason, ..Self::new(id, place, DeviceChoice::Auto) };
        }
        Self { reason: Some(format!("run {original} trained there")), ..same }
    }

    fn is_for_gpu(&self) -> bool {
        self.devices.iter().all(|(name, _)| name != CPU)
    }

    /// Waits for a device with room for any of `configs`, telling `waits` each new reason, and opens it.
    pub fn wait(
        self,
        store: &Store,
        configs: &[&Config],
        stop: &StopRequests,
        waits: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<Seat> {
        let place = Place(Queue::of(store), self.id.to_owned());
        // With no such device there is nothing to wait for, and opening it says what is missing.
        let granted = if self.devices.is_empty() { None } else { Some(self.queue(&place.0, configs, stop, waits)?) };
        let chosen = self.devices.iter().find(|(name, _)| self.devices.len() > 1 && Some(name) == granted.as_ref());
        // Several GPUs come here only with one rank, which takes the first.
        let one =
            if let DeviceChoice::Several(gpus) = self.choice { DeviceChoice::Cuda(gpus.first()) } else { self.choice };
        let (session, reason) = match chosen.map(|(_, device)| Session::open(*device)) {
            Some(Ok(session)) => (session, Some("it had the fewest runs and the most room".to_owned())),
            Some(Err(error)) if self.choice != DeviceChoice::Auto => return Err(error),
            _ => (Session::open(one)?, None),
        };
        Ok(Seat { session, reason: self.reason.or(reason), _place: place })
    }

    fn queue(
        &self,
        queue: &Queue,
        configs: &[&Config],
        stop: &StopRequests,
        waits: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<String> {
        let mut own = Ticket {
            format: FORMAT,
            id: self.id.to_owned(),
            pid: std::process::id(),
            place: self.place,
            devices: self.devices.iter().map(|(name, _)| name.clone()).collect(),
            most_runs: runs_per_device()?.unwrap_or(if self.is_for_gpu() { RUNS_PER_GPU } else { RUNS_PER_CPU }),
            ..Ticket::default()
        };
        let mut monitor = None;
        let mut sample = || monitor.get_or_insert_with(Monitor::open).sample();
        let (mut ticket, mut told) = (None, None);
        loop {
            stop.check()?;
            if ticket.is_some() {
                queue.nudge(&mut sample)?;
                ticket = queue.read(self.id);
            }
            // A ticket that someone deleted is entered again.
            if ticket.is_none() {
                ticket = queue.join(&own, &mut sample)?;
            }
            if own.bytes.is_none() && ticket.as_ref().is_some_and(|ticket| ticket.granted.is_none()) {
                own.bytes = Some(most_needed(configs, &Offer::find(self.choice, &sample())?, stop)?);
                ticket = queue.join(&own, &mut sample)?;
            }
            match &ticket {
                Some(Ticket { granted: Some(device), .. }) => return Ok(device.clone()),
                Some(Ticket { reason: Some(reason), .. }) if told.as_ref() != Some(reason) => {
                    waits(told.insert(reason.clone()))?;
                }
                _ => {}
            }
            std::thread::sleep(PERIOD);
        }
    }
}

impl Seat {
    pub fn describe(&self, record: &mut Record) {
        record.note_device(self.session.info().clone());
        record.device_reason = self.reason.clone().or(record.device_reason.take());
    }
}

/// By their plans. Reading the data also tells of a slip in a config now, rather than when its turn comes.
fn most_needed(configs: &[&Config], offer: &Offer, stop: &StopRequests) -> Result<u64> {
    let mut most = 0;
    // With all the room there is, a plan gives up no speed and needs no advice.
    let offer = &Offer { free_bytes: u64::MAX / 2, ..offer.clone() };
    for alike in configs.chunk_by(|one, other| Outline::is_shared(one, other)) {
        let outline = Outline::read(alike[0], &mut |_| stop.check())?;
        most = alike.iter().map(|config| Plan::new(config, &outline, offer).wanted_bytes).fold(most, u64::max);
    }
    Ok(most + offer.context_bytes)
}

/// Those that would do. Asking creates no CUDA context.
fn devices(choice: DeviceChoice) -> Vec<(String, DeviceChoice)> {
    let cards = if choice == DeviceChoice::Cpu {
        Vec::new()
    } else {
        backend::survey().map(|found| found.1).unwrap_or_default()
    };
    let gpus = cards.into_iter().filter(|card| card.is_supported());
    let mut devices = Vec::from_iter(gpus.map(|card| (card.uuid, DeviceChoice::Cuda(Some(card.ordinal)))));
    match choice {
        DeviceChoice::Cuda(Some(_)) => devices.retain(|(_, device)| *device == choice),
        DeviceChoice::Several(gpus) if gpus.first().is_some() => {
            return self::devices(DeviceChoice::Cuda(gpus.first()));
        }
        DeviceChoice::Auto | DeviceChoice::Cpu if devices.is_empty() => devices.push((CPU.into(), DeviceChoice::Cpu)),
        _ => {}
    }
    devices
}

fn runs_per_device() -> Result<Option<usize>> {
    let Some(text) = std::env::var(RUNS_PER_DEVICE).ok().filter(|text| !text.is_empty()) else { return Ok(None) };
    let runs = text.trim().parse().ok().filter(|runs| *runs > 0);
    runs.map(Some)
        .ok_or_else(|| Error::input(format!("{RUNS_PER_DEVICE} must be a whole number above 0, not \"{text}\"")))
}
