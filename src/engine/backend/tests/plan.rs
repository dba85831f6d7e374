//! Compares the memory plan, or footprint, with the memory that a run actually reserves in its ledger. Also tests runs
//! that are short of memory.

use super::observers::MemoryHog;
use super::on_every_device;
use crate::config::{Config, DeviceChoice};
use crate::data::{Dataset, TrainPairAges};
use crate::engine::backend::checks::cases::{self, BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::{RecordedProgress, factors, train_and_record};
use crate::engine::backend::{DataDimensions, Session, outline_table};
use crate::engine::memory::{Footprint, Ledger, MemoryTradeoff};
use crate::engine::progress::StopReason;
use crate::engine::recommenders::InteractionsOutline;
use crate::engine::rounds::Checkpointing;
use crate::engine::trees::TableOutline;
use crate::engine::trees::device::BoostingDevice;

on_every_device!(
    tree_plans_are_tight_bounds_and_budgets_do_not_change_models,
    recommender_plans_are_tight_bounds_and_budgets_do_not_change_models,
    running_out_of_memory_keeps_the_finished_rounds,
    outgrowing_a_reduced_node_table_names_the_setting_to_lower,
);

/// Opens a session on the same kind of device as `device`.
fn open_session(device: &dyn BoostingDevice) -> Session {
    // Only a GPU queues several rounds at once.
    let is_gpu = device.tuning().rounds_in_flight > 1;
    Session::open(if is_gpu { DeviceChoice::Cuda(None) } else { DeviceChoice::Cpu }).unwrap()
}

fn table_dimensions(data: &Dataset, config: &Config) -> TableOutline {
    outline_table(data, &config.tree_params(), /* on_progress */ &mut |_| Ok(())).unwrap()
}

/// Trains with no budget, with the smallest that the plan allows, and with one in between. Returns the ways in which
/// the plans gave up speed to save memory.
fn check_budgets<Model: PartialEq>(
    session: &Session,
    name: &str,
    data: &DataDimensions,
    config: &Config,
    train: impl Fn(&Config, &mut RecordedProgress) -> Model,
) -> Vec<MemoryTradeoff> {
    let (capacity, mut models, mut tradeoffs) = (session.capacity().unwrap(), Vec::new(), Vec::new());
    // With 0 bytes available, the planner returns its smallest plan.
    let [min_bytes, unconstrained_bytes] = [0, u64::MAX]
        .map(|available_bytes| capacity.footprint(data, &config.memory_plan_params(), available_bytes).bytes());
    for budget in [None, Some(min_bytes), Some(min_bytes.midpoint(unconstrained_bytes))] {
        let (mut config, mut progress_log) = (config.clone(), RecordedProgress::default());
        config.memory.budget = budget;
        let plan = capacity.footprint(
            data,
            &config.memory_plan_params(),
            capacity.available_bytes(&config.memory_plan_params()),
        );
        models.push(train(&config, &mut progress_log));
        let peak_bytes = session.take_peak_bytes();
        // The run makes its own prediction of the peak once it has prepared its data. `plan` was made beforehand.
        let report = progress_log.preparation_report.as_ref().unwrap();
        // The pool of node histograms grows on demand, but a prediction must allow for all of its slots.
        let pool = &progress_log.histogram_pool;
        let unallocated_pool_bytes = u64::from(pool.max_slots - pool.slots) * pool.slot_bytes;
        let peak_with_full_pool = peak_bytes.max(progress_log.memory_usage.total_bytes() + unallocated_pool_bytes);
        let is_within_5_percent_of_peak = |bytes: u64| bytes <= peak_with_full_pool + peak_with_full_pool / 20;
        let description = format!(
            "{name}, budget {budget:?}: peak {peak_bytes}, with a full pool {peak_with_full_pool}, {plan:?}, {:?}",
            progress_log.memory_usage
        );
        assert!(peak_bytes <= report.predicted_bytes && report.predicted_bytes <= plan.bytes(), "{description}");
        assert!(plan.bytes() <= budget.unwrap_or(u64::MAX), "{description}");
        assert!(is_within_5_percent_of_peak(report.predicted_bytes), "{description}");
        // A plan that summarises the columns for binning in several passes may be loose, because it sizes each pass for
        // all of the columns.
        assert!(
            is_within_5_percent_of_peak(plan.bytes()) || plan.tradeoffs.contains(&MemoryTradeoff::MoreSummaryPasses),
            "{description}"
        );
        let warns_of_slowdown = report.warnings.iter().any(|warning| warning.text.contains("the run is slower"));
        assert_eq!(warns_of_slowdown, !plan.tradeoffs.is_empty(), "{description}");
        assert!(budget.is_some() || !warns_of_slowdown, "{description}");
        // Streaming the factors from host memory changes their rounding, so such a model may differ from the one that
        // had no budget. The streaming tests bound that difference.
        let is_streamed = plan.tradeoffs.iter().any(|tradeoff| matches!(tradeoff, MemoryTradeoff::StreamsFactors(_)));
        assert!(is_streamed || models.last() == models.first(), "{description}");
        tradeoffs.extend(plan.tradeoffs);
    }
    tradeoffs
}

fn tree_plans_are_tight_bounds_and_budgets_do_not_change_models(device: &dyn BoostingDevice) {
    // A depth of 0 is no limit.
    let deep_case = |name, depth| {
        BoostingCase::without_hash(name, NO_CLASSES)
            .with(|case| (case.config.model.max_depth, case.config.model.min_child_weight) = (depth, Some(8.0)))
    };
    let (session, mut tradeoffs) = (open_session(device), Vec::new());
    for mut case in cases::all().into_iter().chain([deep_case("depth 20", 20), deep_case("any depth", 0)]) {
        case.table_spec.rows = case.table_spec.rows.min(12_000);
        case.config.model.rounds = 2;
        let data = case.table().dataset();
        let dimensions = DataDimensions::Table(table_dimensions(&data, &case.config));
        let train = |config: &Config, progress_log: &mut RecordedProgress| {
            let (model, _) = session.train(&data, &config.tree_params(), progress_log).unwrap();
            model
        };
        tradeoffs.extend(check_budgets(&session, case.name, &dimensions, &case.config, train));
    }
    assert!(
        tradeoffs.contains(&MemoryTradeoff::MoreSummaryPasses)
            && tradeoffs.contains(&MemoryTradeoff::NoColumnMajorCopy)
    );
    assert!(tradeoffs.iter().any(|tradeoff| matches!(tradeoff, MemoryTradeoff::SmallerHistogramPool { slots: 2, .. })));
    assert_eq!(tradeoffs.contains(&MemoryTradeoff::SmallerUploads), session.capacity().unwrap().is_gpu());
}

fn recommender_plans_are_tight_bounds_and_budgets_do_not_change_models(device: &dyn BoostingDevice) {
    let session = open_session(device);
    for mut config in Config::defaults_of_every_model().filter(|config| config.model.kind.is_recommender()) {
        let (kind, mut interactions) = (
            config.model.kind,
            factors::synthetic_interactions(/* users */ 410, /* items */ 390, config.model.feedback),
        );
        // The baseline models that use repeat counts and recency need these two fields.
        interactions.train_interaction_counts = Some(vec![1; interactions.train.nonzeros()]);
        interactions.train_pair_ages =
            Some(TrainPairAges { ages: vec![0.0; interactions.train.nonzeros()], units_per_day: Some(1.0) });
        config.model.rounds = config.model.rounds.min(3);
        config.model.power_iterations = 1;
        config.eval.every = 1;
        let dimensions = DataDimensions::Interactions(InteractionsOutline::of(&interactions));
        let train = |config: &Config, progress_log: &mut RecordedProgress| {
            let (model, _) = session
                .train_recommender(&interactions, &config.recommender_params(), Checkpointing::default(), progress_log)
                .unwrap();
            model
        };
        check_budgets(&session, kind.name(), &dimensions, &config, train);
    }
}

fn running_out_of_memory_keeps_the_finished_rounds(device: &dyn BoostingDevice) {
    // With one column per tree, a few rounds pass before a tree is large enough to need more of the histogram pool.
    let BoostingCase { table_spec, mut config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    let model = &mut config.model;
    model.rounds = 30;
    model.max_depth = 0;
    model.colsample = 0.1;
    model.min_child_weight = Some(20.0);
    config.eval.every = 100;
    let data = table_spec.generate_table().dataset();
    // `MemoryHog` takes all the free memory after the first round. Try seeds until a run needs more after that.
    let mut interrupted_runs = (0..8).filter_map(|seed| {
        let (config, ledger) = (Config { seed, ..config.clone() }, Ledger::new(1 << 30));
        let (model, outcome) =
            crate::engine::trees::train(device, &ledger, &data, &config.tree_params(), &mut MemoryHog::new(&ledger))
                .unwrap();
        (outcome.stop_reason == StopReason::OutOfMemory).then_some((config, model, outcome))
    });
    let (mut config, model, outcome) = interrupted_runs.next().unwrap();
    assert!(outcome.warnings[0].text.contains("more for histograms") && outcome.rounds < 30, "{outcome:?}");
    config.model.rounds = outcome.rounds;
    let shorter_run = train_and_record(device, &data, &config).unwrap();
    assert!(shorter_run.model == model && shorter_run.outcome.valid == outcome.valid && !outcome.valid.is_empty());
}

/// To save memory, the smallest plan has room for only a limited number of nodes in each tree.
fn outgrowing_a_reduced_node_table_names_the_setting_to_lower(device: &dyn BoostingDevice) {
    let BoostingCase { table_spec, mut config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    config.model.max_depth = 0;
    config.model.l2 = Some(0.0);
    config.model.subsample = 1.0;
    let data = table_spec.generate_table().dataset();
    let plan: Footprint = table_dimensions(&data, &config).footprint(
        device.buffer_sizes(),
        &config.tree_params(),
        /* available_bytes */ 0,
    );
    assert!(plan.tradeoffs.contains(&MemoryTradeoff::SmallerNodeTable { nodes: 4096 }), "{plan:?}");
    config.memory.budget = Some(plan.bytes());
    let refusal = train_and_record(device, &data, &config).err().unwrap();
    // Exit code 3 is a device error, such as running out of memory.
    assert!(refusal.exit_code() == 3 && refusal.to_string().contains("Lower model.max_depth"), "{refusal}");
}
