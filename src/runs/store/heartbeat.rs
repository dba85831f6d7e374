//! Shows other machines that a worker (the process that trains a run or a sweep) is alive.
//!
//! On GPFS, Lustre with `localflock` and NFS with `nolock`, a file lock is visible only on the machine that holds it.
//! So a worker also names its machine in a file, and keeps updating that file's modification time.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use crate::cluster::host_name;
use crate::support::files;

const HOST_FILE: &str = "worker.host";
const REFRESH_PERIOD: Duration = Duration::from_secs(2);
/// A worker whose heartbeat is older than this is assumed to be dead. The value allows for slow file servers and clock
/// skew.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Keeps updating the heartbeat file. Dropping this stops the updates and removes the file.
pub struct Heartbeat {
    path: PathBuf,
    /// The file's contents: the host's name, then a process id and time that identify this heartbeat. `None` after
    /// [`Heartbeat::hand_over`].
    file_contents: Option<String>,
    /// Dropping this ends the thread.
    _stop_on_drop: Sender<()>,
}

/// The latest heartbeat in a run's or a sweep's folder.
pub struct LatestHeartbeat {
    pub host: String,
    /// Whether the file was updated within `TIMEOUT`.
    pub is_recent: bool,
}

impl Heartbeat {
    /// Failures are ignored. If the disk is full or read-only, the caller finds out when it writes its own files.
    pub fn start(folder: &Path) -> Self {
        let path = folder.join(HOST_FILE);
        let text = format!("{}\n{} {}\n", host_name(), std::process::id(), chrono::Utc::now().to_rfc3339());
        files::write_private(&path, text.as_bytes()).ok();
        let (stop_on_drop, stop_receiver) = mpsc::channel();
        let folder = folder.to_owned();
        let refresh_until_stopped = move || {
            while stop_receiver.recv_timeout(REFRESH_PERIOD) == Err(RecvTimeoutError::Timeout) {
                refresh_heartbeat(&folder);
            }
        };
        std::thread::Builder::new().name("heartbeat".into()).spawn(refresh_until_stopped).ok();
        Self { path, file_contents: Some(text), _stop_on_drop: stop_on_drop }
    }

    /// Stops updating the file, but leaves it for the heartbeat that is about to replace this one.
    pub fn hand_over(mut self) {
        self.file_contents = None;
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        // Leave the file if it was handed over, or if another heartbeat has overwritten it.
        if self.file_contents.is_some() && fs::read_to_string(&self.path).ok() == self.file_contents {
            fs::remove_file(&self.path).ok();
        }
    }
}

fn refresh_heartbeat(folder: &Path) {
    if let Some(host) = LatestHeartbeat::read(folder).and_then(LatestHeartbeat::other_live_host) {
        // This process was suspended for so long that the run was resumed elsewhere. It must write nothing more.
        writeln!(std::io::stderr(), "error: {host} has taken over {}, so this worker exits", folder.display()).ok();
        signal_hook::low_level::exit(1);
    }
    let file = File::options().write(true).open(folder.join(HOST_FILE));
    file.and_then(|file| file.set_modified(SystemTime::now())).ok();
}

impl LatestHeartbeat {
    pub fn read(folder: &Path) -> Option<Self> {
        // Opening a file makes an NFS client fetch its attributes again, which `stat` alone does not.
        let file = File::open(folder.join(HOST_FILE)).ok()?;
        let host = std::io::read_to_string(&file).ok()?.lines().next()?.to_owned();
        Some(Self { host, is_recent: is_recent(&file.metadata().ok()?) })
    }

    /// The worker's host name, if the worker is alive on another machine.
    pub fn other_live_host(self) -> Option<String> {
        (self.is_recent && self.host != host_name()).then_some(self.host)
    }
}

/// Whether a file was modified within the timeout. A time in the future counts as recent, since it is from a machine
/// whose clock is ahead.
pub fn is_recent(metadata: &fs::Metadata) -> bool {
    metadata.modified().is_ok_and(|time| time.elapsed().unwrap_or_default() < TIMEOUT)
}
