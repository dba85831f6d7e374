//! After each round, the MPI ranks exchange their stop requests and their workloads (rows, memory and time spent
//! communicating).

use std::time::{Duration, Instant};

use crate::cluster::ExchangeCosts;
use crate::data::MpiRankRows;
use crate::engine::memory::Ledger;
use crate::engine::progress::{Observer, Progress, RankLoad};
use crate::support::error::Result;

const REPORT_PERIOD: Duration = Duration::from_secs(1);
// The byte offsets within the status that each rank sends.
const STOP_REQUEST_BYTE: usize = 0;
const MEMORY_SHORTAGE_BYTE: usize = 1;
const WORKLOAD_OFFSET: usize = 2;

pub struct RankStatusExchange<'a> {
    rank_rows: &'a MpiRankRows,
    /// The time and bytes that this rank had spent on exchanges before the first round.
    initial_costs: ExchangeCosts,
    rank_loads: Vec<RankLoad>,
    last_report: Option<Instant>,
}

impl<'a> RankStatusExchange<'a> {
    pub fn new(rank_rows: &'a MpiRankRows) -> Self {
        Self {
            rank_rows,
            initial_costs: rank_rows.communicator.exchange_costs(),
            rank_loads: Vec::new(),
            last_report: None,
        }
    }

    /// Gathers every rank's status, and returns whether any rank was asked to stop or is short of host memory. If
    /// another rank is short, `memory_shortage` is set to a message that names that rank.
    pub fn agree_on_stopping(
        &mut self,
        should_stop: bool,
        memory_shortage: &mut Option<String>,
        ledger: &Ledger,
    ) -> Result<bool> {
        let MpiRankRows { communicator, train, valid } = self.rank_rows;
        if communicator.is_single_rank() {
            return Ok(should_stop || memory_shortage.is_some());
        }
        let (costs, initial_costs) = (communicator.exchange_costs(), self.initial_costs);
        // Times are truncated to whole microseconds.
        let seconds = |nanos: u64| (nanos / 1000) as f64 / 1e6;
        let local_load = RankLoad {
            rows: (train.len() + valid.len()) as u64,
            peak_bytes: ledger.usage().peak_bytes,
            wait_seconds: seconds(costs.waiting_nanos - initial_costs.waiting_nanos),
            exchange_seconds: seconds(costs.summing_nanos - initial_costs.summing_nanos),
            exchanged_bytes: costs.summed_bytes - initial_costs.summed_bytes,
        };
        // A status is a byte for a stop request, a byte for a memory shortage, and then the rank's workload.
        let statuses = communicator.gather(
            &[&[u8::from(should_stop), u8::from(memory_shortage.is_some())], bytemuck::bytes_of(&local_load)].concat(),
        )?;
        self.rank_loads =
            statuses.iter().map(|status| bytemuck::pod_read_unaligned(&status[WORKLOAD_OFFSET..])).collect();
        if let Some(rank) = statuses.iter().position(|status| status[MEMORY_SHORTAGE_BYTE] == 1) {
            memory_shortage
                .get_or_insert_with(|| format!("the trees fill rank {rank}'s host memory. Allow it more memory"));
        }
        Ok(memory_shortage.is_some() || statuses.iter().any(|status| status[STOP_REQUEST_BYTE] == 1))
    }

    /// Reports every rank's workload, at most once in each `REPORT_PERIOD`, and always after the last round.
    pub fn report_loads_if_due(&mut self, observer: &mut dyn Observer, is_last_round: bool) {
        if !self.rank_loads.is_empty()
            && (is_last_round || self.last_report.is_none_or(|report_time| report_time.elapsed() >= REPORT_PERIOD))
        {
            observer.report(Progress::Ranks(self.rank_loads.clone()));
            self.last_report = Some(Instant::now());
        }
    }
}
