//! Starts CUDA in the background while the caller reads its files, since start-up takes a good part of a second.

use std::thread::JoinHandle;

use super::cuda::{self, RetainedContext};
use crate::config::DeviceChoice;

/// While this value exists, opening a session on the chosen device waits only for what is left of CUDA's start-up.
/// Errors are ignored here, because opening the session reports them.
pub struct WarmUp(Option<JoinHandle<Option<RetainedContext>>>);

impl WarmUp {
    pub fn start(choice: DeviceChoice) -> Self {
        let ordinal = match choice {
            DeviceChoice::Cpu | DeviceChoice::Several(_) => return Self(None),
            DeviceChoice::Auto => None,
            DeviceChoice::Cuda(ordinal) => ordinal,
        };
        let start_cuda = move || {
            let (_, mut cards) = cuda::list_gpus().ok()?;
            cards.retain(|card| card.is_supported() && ordinal.is_none_or(|ordinal| ordinal == card.ordinal));
            // With several candidate cards, the session chooses one later, by free memory. So no context is created,
            // and only the driver, which listing the cards has started, is warmed up.
            let [card] = &cards[..] else { return None };
            RetainedContext::new(card).ok()
        };
        Self(std::thread::Builder::new().spawn(start_cuda).ok())
    }
}

impl Drop for WarmUp {
    /// The process must not exit while another thread is inside the driver.
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            drop(thread.join());
        }
    }
}
