//! What is done to runs and sweeps: selecting, labelling, comparing, resuming, exporting and deleting.

use super::{RunRow, RunsView, SortKey};
use crate::app::{Choice, Compare, Dialog, Effect, Label, LineInput, Notice, Place, Save, Saved, State, Tab};
use crate::error::{Error, Result};
use crate::run::{Move, Record, Status};
use crate::units;

type Outcome = Result<Option<Effect>>;

impl State {
    /// The sweep that keys such as stop act on, which in a leaderboard is the whole sweep.
    pub fn sweep_at_hand(&self) -> Option<&crate::run::Sweep> {
        match self.screen() {
            Place::Sweep => self.runs.sweep(),
            Place::Runs | Place::Queue => self.runs.current()?.sweep(),
            _ => None,
        }
    }

    /// The id and the status of what stop and resume act on.
    pub(in crate::app) fn work_at_hand(&self) -> Option<(&str, Status)> {
        let sweep = self.sweep_at_hand().map(|sweep| (sweep.id.as_str(), sweep.status));
        sweep.or(self.run_at_hand().map(|run| (run.id.as_str(), run.status)))
    }

    pub(in crate::app) fn open_row(&mut self) -> Outcome {
        if let Some(record) = self.run_at_hand().cloned() {
            return Ok(Some(self.watch(record)));
        }
        if let Some(sweep) = self.sweep_at_hand() {
            self.runs.open(RunsView::Sweep(sweep.id.clone()));
        }
        Ok(None)
    }

    /// Leaves one thing at a time: the typing, the comparison, the selection, the view, the filter.
    pub(in crate::app) fn leave_runs(&mut self) {
        let runs = &mut self.runs;
        let was_typing = std::mem::take(&mut runs.is_typing);
        match runs.compare {
            Some(_) => _ = runs.compare.take_if(|compare| !compare.lens.back()),
            None if !runs.selected.is_empty() && !was_typing => runs.selected.clear(),
            None if runs.view != RunsView::All => runs.open(RunsView::All),
            None => runs.change(|runs| runs.filter = LineInput::default()),
        }
    }

    pub(in crate::app) fn toggle_selected(&mut self) {
        let Some(id) = self.runs.current().map(|row| row.id().to_owned()) else { return };
        match self.runs.selected.iter().position(|held| *held == id) {
            Some(position) => _ = self.runs.selected.remove(position),
            None => self.runs.selected.push(id),
        }
        self.move_cursor(crate::app::cursor::Move::Down);
    }

    pub(in crate::app) fn select_all(&mut self) {
        let all: Vec<_> = self.runs.shown().map(|row| row.id().to_owned()).collect();
        self.runs.selected = if all == self.runs.selected { Vec::new() } else { all };
    }

    pub(in crate::app) fn offer_orders(&mut self) {
        let now = self.runs.order;
        let choice = |key: SortKey| {
            let order = now.by(key);
            Choice::setting(key.words().0, order.words(), move |state| state.sort_runs(key)).ticked(key == now.key)
        };
        self.offer("Sort by", SortKey::ALL.map(choice).into());
    }

    pub(in crate::app) fn sort_runs(&mut self, key: SortKey) {
        self.runs.change(|runs| runs.order = runs.order.by(key));
        self.runs.cursor = 0;
    }

    /// The selection, or with none the row under the cursor and the one below: the run before it,
    /// or the next best. A sweep is stood for by its best trial.
    pub(in crate::app) fn compare(&mut self) -> Outcome {
        let runs = &self.runs;
        let mut rows: Vec<_> = runs.selected.iter().filter_map(|id| runs.find(id)).collect();
        let nearby =
            runs.shown().skip(runs.cursor).take(2).chain(runs.shown().skip(runs.cursor.saturating_sub(1)).take(1));
        for row in nearby {
            if rows.len() < 2 && rows.iter().all(|held| held.id() != row.id()) {
                rows.push(row);
            }
        }
        let mut records = Vec::<Record>::new();
        for record in rows.into_iter().filter_map(|row| runs.leader(row)) {
            records.extend(records.iter().all(|held| held.id != record.id).then(|| record.clone()));
        }
        if records.len() < 2 {
            return Err(Error::input("Select two runs or more with Space, and then press C"));
        }
        Ok(Some(Effect::Compare(self.runs.compare.insert(Compare::new(records)).ids())))
    }

    pub(in crate::app) fn ask_for_label(&mut self, label: Label) {
        let Some(run) = self.run_at_hand().cloned() else { return };
        let (what, hint, held) = match label {
            Label::Name => ("Name", "Commands take the name in place of the id.", run.name),
            Label::Tags => ("Tags", "Put commas between them. The filter finds one by #tag.", run.tags.join(", ")),
            Label::Note => ("Note", "What you tried, or what you learnt.", run.note.unwrap_or_default()),
        };
        self.ask(&format!("{what} of run {}", run.id), hint, &held, move |_, text| {
            Ok(Some(Effect::Label(run.id.clone(), label, text.to_owned())))
        });
    }

    pub(in crate::app) fn reorder(&mut self, step: Move) -> Outcome {
        Ok(self.runs.current().map(|row| Effect::Reorder(row.id().to_owned(), step)))
    }

    pub(in crate::app) fn stop(&mut self) -> Outcome {
        let Some((id, status)) = self.work_at_hand().map(|(id, status)| (id.to_owned(), status)) else {
            return Ok(None);
        };
        let is_sweep = self.sweep_at_hand().is_some();
        let news = match self.live.as_mut().filter(|_| self.tab == Tab::Live) {
            Some(live) => {
                (live.is_stopping, live.frozen) = (true, None);
                None
            }
            None if status == Status::Queued => Some(format!("{id} leaves the queue. R puts it back")),
            None if is_sweep => Some(format!("Sweep {id} will stop, and keep its trials. R resumes it")),
            None => Some(format!("Run {id} will stop after this round and keep its model")),
        };
        self.notice = news.map(Notice::Done);
        Ok(Some(Effect::Stop(id)))
    }

    pub(in crate::app) fn resume(&mut self) -> Outcome {
        if let Some(sweep) = self.sweep_at_hand() {
            return Ok(self.launch(Effect::ResumeSweep(sweep.id.clone())));
        }
        let Some(run) = self.run_at_hand().cloned() else { return Ok(None) };
        if run.status != Status::Finished {
            return Ok(self.launch(Effect::Resume(run.id, Vec::new())));
        }
        let stopped_early = run.ending == Some(crate::progress::Ending::EarlyStopping);
        let early = if stopped_early { " It stopped early, so early stopping will be turned off." } else { "" };
        let hint = format!("Run {} has trained {}.{early}", run.id, units::counted(run.rounds.into(), "round"));
        self.ask("Train on, to how many rounds in all?", &hint, &(run.rounds * 2).to_string(), move |state, typed| {
            let rounds = typed.replace(',', "").parse::<u32>().ok().filter(|rounds| *rounds > run.rounds);
            let rounds = rounds.ok_or_else(|| Error::input(format!("Type a whole number above {}", run.rounds)))?;
            let mut changes = vec![format!("model.rounds={rounds}")];
            changes.extend(stopped_early.then(|| "eval.early_stopping=0".to_owned()));
            Ok(state.launch(Effect::Resume(run.id.clone(), changes)))
        });
        Ok(None)
    }

    pub(in crate::app) fn offer_exports(&mut self) {
        let ids = match (self.screen(), &self.runs.compare) {
            (Place::Compare, Some(compare)) => compare.ids(),
            (Place::Runs | Place::Sweep, _) if !self.runs.selected.is_empty() => self.runs.selected.clone(),
            _ => self.work_at_hand().map(|work| work.0.to_owned()).into_iter().collect(),
        };
        let (title, stem) = match &ids[..] {
            [id] => (format!("Export {id}"), format!("{}-{id}", self.runs.find(id).map_or("run", RunRow::name))),
            _ => (format!("Export {} runs", ids.len()), "comparison".to_owned()),
        };
        let mut formats = vec![
            ("report", "html", "One HTML page with the plots, settings and scores"),
            ("curves", "csv", "Every round's scores, as CSV, Parquet or JSON Lines"),
        ];
        let only = if let [id] = &ids[..] { self.runs.find(id).and_then(RunRow::record) } else { None };
        formats.extend(match only.filter(|run| run.model_hash.is_some()).map(|run| run.kind.trains_on_logs()) {
            Some(false) => vec![
                ("model", "json", "One file that predict takes in place of the run"),
                ("xgboost", "json", "XGBoost's JSON, with a Python scorer for raw rows"),
            ],
            Some(true) => vec![
                ("model", "safetensors", "One file that recommend takes in place of the run"),
                ("factors", "parquet", "Users and items with their ids and vectors"),
                ("lists", "csv", "The ten best new items for every user"),
            ],
            None => Vec::new(),
        });
        let choice = |(format, ending, detail): (&'static str, &'static str, &str)| {
            let what = Saved::Export(ids.clone(), format);
            let name = file_name(&if format == "report" { stem.clone() } else { format!("{stem}-{format}") }, ending);
            Choice::setting(format, detail, move |state| state.ask_for_file(format, what.clone(), name.clone()))
        };
        self.offer(&title, formats.into_iter().map(choice).collect());
    }

    /// A name that lacks an ending gets that of the one on offer.
    pub(in crate::app) fn ask_for_file(&mut self, noun: &str, what: Saved, offered: String) {
        let hint = "A relative path starts at the folder you ran hothouse in.";
        let example = offered.clone();
        self.ask(&format!("Save the {noun} as"), hint, &offered, move |_, name| {
            if name.is_empty() || name.ends_with('/') {
                return Err(Error::input(format!("Type a file name, such as {example}")));
            }
            let has_ending = match what {
                Saved::Export(..) => std::path::Path::new(name).extension().is_some(),
                // Only a .toml file is opened as a config.
                _ => crate::config::is_config_file(name.as_ref()),
            };
            let ending = example.rfind('.').filter(|_| !has_ending).map_or("", |dot| &example[dot..]);
            Ok(Some(Effect::Save(Save {
                what: what.clone(),
                path: format!("{name}{ending}").into(),
                overwrite: false,
            })))
        });
    }

    pub(in crate::app) fn ask_to_delete(&mut self) -> Outcome {
        let runs = &self.runs;
        let mut rows: Vec<_> = runs.selected.iter().filter_map(|id| runs.find(id)).collect();
        rows.extend(runs.current().filter(|_| runs.selected.is_empty()));
        if let Some(going) = rows.iter().find(|row| row.is_active()) {
            return Err(Error::input(format!("{} is still going. Stop it first, with s", going.id())));
        }
        let trials: usize = rows.iter().filter_map(|row| row.sweep()).map(|sweep| runs.trials(sweep).count()).sum();
        let trials = units::counted(trials as u64, "trial");
        let ids: Vec<_> = rows.iter().map(|row| row.id().to_owned()).collect();
        let what = match rows[..] {
            [] => return Ok(None),
            [RunRow::Sweep(sweep)] => format!("sweep {} ({}), its {trials} and their models", sweep.id, sweep.name),
            [RunRow::Readable(run)] => format!("run {} ({}) and its model", run.id, run.name),
            [damaged] if crate::run::is_sweep(damaged.id()) => format!("sweep {}, but not its trials", damaged.id()),
            [damaged] => format!("run {} and its model", damaged.id()),
            _ => {
                let has_sweep = rows.iter().any(|row| row.sweep().is_some());
                let with = if has_sweep { format!(", with {trials},") } else { String::new() };
                format!(
                    "the {} that are selected ({}){with} and their models",
                    ids.len(),
                    crate::text::shorten(&ids.join(", "), 100)
                )
            }
        };
        let question = format!("Delete {what}? This cannot be undone.");
        self.dialog = Some(Dialog::Confirm { question, yes: Effect::Remove(ids) });
        Ok(None)
    }
}

/// A run's name is free text, and must not lead out of the current folder.
pub fn file_name(name: &str, ending: &str) -> String {
    format!("{}.{ending}", name.replace(|letter: char| !letter.is_alphanumeric() && letter != '_', "-"))
}
