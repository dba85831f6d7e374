//! Early stopping: which round the model keeps, and when to give up looking for a better one.

use crate::config::Metric;
use crate::progress::{Ending, Round};

pub struct Stopping {
    metric: Metric,
    /// 0 is off.
    patience: u32,
    best: Option<(f64, Round)>,
}

impl Stopping {
    pub fn new(metric: Metric, patience: u32) -> Self {
        Self { metric, patience, best: None }
    }

    /// Takes in a round, and says why training ends with it, if it does. `is_last` is for a round
    /// after which no more will be started.
    pub fn ending(&mut self, round: &Round, all_rounds: u32, is_last: bool) -> Option<Ending> {
        match self.is_out_of_patience(round) {
            _ if round.round == all_rounds => Some(Ending::AllRounds),
            true => Some(Ending::EarlyStopping),
            false => is_last.then_some(Ending::Stopped),
        }
    }

    pub fn best_round(&self) -> Option<u32> {
        self.best.as_ref().map(|(_, best)| best.round)
    }

    fn is_out_of_patience(&mut self, round: &Round) -> bool {
        let Some(&Some(score)) = round.valid.first().filter(|_| self.patience > 0) else { return false };
        let loss = if self.metric.higher_is_better() { -score } else { score };
        match &self.best {
            Some((least, best)) if *least <= loss => round.round - best.round >= self.patience,
            _ => {
                self.best = Some((loss, round.clone()));
                false
            }
        }
    }

    /// `None` when there was nothing to choose by, so that every round is kept.
    pub fn into_best(self) -> Option<Round> {
        self.best.map(|(_, round)| round)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(metric: Metric, patience: u32, scores: &[f64]) -> (Option<u32>, Option<u32>) {
        let mut stopping = Stopping::new(metric, patience);
        let mut rounds = (1..).zip(scores).map(|(round, &score)| Round {
            round,
            seconds: 0.0,
            train: vec![],
            valid: vec![Some(score)],
        });
        let last = rounds.find(|round| stopping.is_out_of_patience(round));
        (last.map(|round| round.round), stopping.into_best().map(|round| round.round))
    }

    #[test]
    fn it_keeps_the_first_best_round_in_the_metrics_own_direction() {
        let scores = [0.5, 0.4, 0.4, 0.6, 0.7, 0.1];
        assert_eq!(run(Metric::Rmse, 3, &scores), (Some(5), Some(2)));
        assert_eq!(run(Metric::Auc, 3, &scores), (None, Some(5)));
        assert_eq!(run(Metric::Rmse, 0, &scores), (None, None));
    }
}
