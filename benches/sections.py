"""The sections of compare.py: the jobs that each one runs, and the aims (performance targets) that it checks.

A job measures one system on one case. A peer is a library that Hothouse is compared with.

Of the parsed arguments, `baseline` and `wheel` are the paths of other Hothouse binaries, `adult` is the path of the UCI
Adult table, and `real` is a folder of real data sets. The jobs that need one of them are left out if it is not given.
"""

import itertools
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import aims
import cases
import factor_peers
import hothouse_jobs
import peers
import shap_jobs
import tree_peers
from cases import CASES, Case
from jobs import OLDER_BINARY, PEER_SCRIPT, WHEEL, Job
from results import Figures

# A function that lists a section's jobs. Its first argument is a template job, which has the command line's device,
# threads and repeats, and from which it makes the jobs by `replace`. Its second is all the parsed arguments.
JobLister = Callable[[Job, Namespace], Iterable[Job]]
# For each library, the function that times and scores its training.
PEER_TRAINERS = {"xgboost": tree_peers.xgboost, "lightgbm": tree_peers.lightgbm, "implicit": factor_peers.implicit}


@dataclass(frozen=True)
class Section:
    summary: str
    list_jobs: JobLister
    list_aims: Callable[[Figures], Iterable[aims.Aim]]


def peer_job(job: Job, library: str, measure: Callable[[Job], None]) -> Iterator[Job]:
    """The same case for another library, or nothing if that library is not installed."""
    if peers.is_installed(library):
        yield replace(job, system=library, measure=measure)


def peer_libraries(case: Case, device: str) -> list[str]:
    """The peers that train this case. A recommender's only peer is the library named implicit."""
    if case.kind != "trees":
        return ["implicit"]
    return ["xgboost"] if device == "cuda" else ["xgboost", "lightgbm"]


def training_job(job: Job, case: Case) -> Job:
    return replace(job, case=case, measure=hothouse_jobs.time_training_and_score)


def training_with_peers(job: Job, selected_cases: Iterable[Case]) -> Iterator[Job]:
    for case in selected_cases:
        yield training_job(job, case)
        for library in peer_libraries(case, job.device):
            yield from peer_job(replace(job, case=case), library, PEER_TRAINERS[library])


def hothouse_only(measure: Callable[[Job], None], selected_cases: Iterable[Case]) -> JobLister:
    return lambda job, _: [replace(job, case=case, measure=measure) for case in selected_cases]


def on_cpu(job: Job, threads: int) -> Job:
    # Without `idle_gpu_bytes` (the GPU memory in use before any job ran), the job measures no GPU memory.
    return replace(job, device="cpu", threads=threads, idle_gpu_bytes=None)


def tree_jobs(job: Job, args: Namespace) -> Iterator[Job]:
    yield from training_with_peers(job, cases.TREES)
    for case in cases.TREES if args.slow_peers else []:
        yield from peer_job(replace(job, case=case), "catboost", tree_peers.catboost)


def bpr_jobs(job: Job, args: Namespace) -> Iterator[Job]:
    yield from training_with_peers(job, cases.BPR)
    for case in cases.BPR if args.baseline else []:
        yield replace(job, case=case, system=OLDER_BINARY, binary=args.baseline, measure=hothouse_jobs.time_training)


def shap_jobs_for_case(case: Case, job: Job) -> Iterator[Job]:
    yield replace(job, case=case, measure=shap_jobs.hothouse)
    yield from peer_job(replace(job, case=case), "xgboost", shap_jobs.xgboost)


def sweep_jobs(job: Job, args: Namespace) -> Iterator[Job]:
    if not args.adult:
        return
    job = replace(job, case=cases.SWEEP)
    yield replace(job, measure=hothouse_jobs.time_sweep_and_check)
    if args.baseline:
        yield replace(job, system=OLDER_BINARY, binary=args.baseline, measure=hothouse_jobs.time_sweep)


def first_run_jobs(job: Job, args: Namespace) -> Iterator[Job]:
    """The jobs that time a run while the CUDA driver's cache of compiled kernels is still empty."""
    for case in cases.FIRST_RUNS:
        job = replace(job, case=case, measure=hothouse_jobs.time_first_run)
        yield job
        if args.wheel:
            yield replace(job, system=WHEEL, binary=args.wheel)


def sparse_jobs(job: Job, args: Namespace) -> Iterator[Job]:
    """The peer is LightGBM on the CPU, because on a GPU XGBoost stores every cell of a sparse table."""
    yield training_job(job, cases.SPARSE)
    if args.slow_peers:
        yield from peer_job(replace(job, case=cases.SPARSE), "lightgbm", tree_peers.lightgbm)


def whole_command_jobs(job: Job, _: Namespace) -> Iterator[Job]:
    """The jobs that time a whole process: `hothouse train`, and a Python script that does the same with a peer."""
    for case in (CASES[name] for name in cases.MIN_COMMAND_SPEED_UPS):
        yield training_job(job, case)
        script_library = "xgboost" if case.kind == "trees" else "implicit"
        if peers.is_installed(script_library):
            yield replace(job, case=case, system=PEER_SCRIPT, measure=peers.time_peer_script)


def preparing_jobs(job: Job, _: Namespace) -> Iterator[Job]:
    """The jobs that time preparation: from rows in host memory to the first round."""
    yield from training_with_peers(job, [*cases.TREE_PREPARATION, cases.ALS_PREPARATION])
    for case in cases.TREE_PREPARATION:
        yield from peer_job(replace(job, case=case), "catboost", tree_peers.catboost_preparation_only)


def cpu_jobs(selected_cases: list[Case]) -> JobLister:
    def list_jobs(job: Job, args: Namespace) -> Iterator[Job]:
        for threads, case in itertools.product(args.cpu_threads, selected_cases):
            yield from training_with_peers(on_cpu(job, threads), [cases.at_cpu_size(case.name, threads)])

    return list_jobs


def identical_trees_jobs(job: Job, _: Namespace) -> Iterator[Job]:
    """Trains each tree case, cut down to suit a CPU, on both devices, so that the models' hashes can be compared."""
    job = replace(job, repeats=1, measure=hothouse_jobs.time_training)
    for case in cases.TREES if job.device == "cuda" else []:
        yield replace(job, case=cases.at_cpu_size(case.name, threads_or_device="cuda"))
        yield replace(on_cpu(job, job.threads), case=cases.at_cpu_size(case.name, threads_or_device="cpu"))


SECTIONS = {
    "trees": Section("training six tables, beside XGBoost", tree_jobs, aims.trees),
    "als": Section("training ALS, beside implicit", lambda job, _: training_with_peers(job, cases.ALS), aims.als),
    "bpr": Section("training BPR, beside implicit and --baseline", bpr_jobs, aims.bpr),
    "shap": Section(
        "SHAP values on --device, beside XGBoost", lambda job, _: shap_jobs_for_case(cases.SHAP, job), aims.shap
    ),
    "shap-cpu": Section(
        "SHAP values on the CPU, beside XGBoost",
        lambda job, _: shap_jobs_for_case(cases.SHAP_ON_CPU, job),
        aims.shap_on_cpu,
    ),
    "sweep": Section("64 trials with five folds on --adult, beside --baseline", sweep_jobs, aims.sweep),
    "first-run": Section("the first run with an empty driver cache, also from --wheel", first_run_jobs, aims.first_run),
    "metrics": Section(
        "the cost of the default metrics in every round",
        hothouse_only(hothouse_jobs.time_training, [cases.DEPTH_6, cases.SCORED_EVERY_ROUND]),
        aims.metrics,
    ),
    "leaf-wise": Section(
        "LightGBM's usual settings, beside depth 6",
        hothouse_only(hothouse_jobs.time_training, [cases.DEPTH_6, cases.LEAF_WISE]),
        aims.leaf_wise,
    ),
    "sparse": Section("training on 100,000 sparse columns", sparse_jobs, aims.sparse),
    "saving": Section(
        "saving large tree models, beside training them",
        hothouse_only(hothouse_jobs.time_training, cases.LARGE_MODELS),
        aims.saving,
    ),
    "command": Section("from Parquet to a saved model, beside peer_script.py", whole_command_jobs, aims.command),
    "text-ids": Section(
        "loading interactions with text ids, beside integer ids",
        hothouse_only(hothouse_jobs.time_training, [cases.INTEGER_IDS, cases.TEXT_IDS]),
        aims.text_ids,
    ),
    "cpu-trees": Section("smaller tables on --cpu-threads cores", cpu_jobs(cases.TREES), aims.cpu_trees),
    "cpu-factors": Section("smaller ALS and BPR on --cpu-threads cores", cpu_jobs(cases.ALS_AND_BPR), aims.cpu_factors),
    "identical": Section(
        "whether the smaller tables give the same trees on both devices", identical_trees_jobs, aims.identical
    ),
    "preparing": Section("from rows in memory to the first round, beside the peers", preparing_jobs, aims.preparing),
    "growth": Section(
        "a round on 10 and on 100 million rows",
        hothouse_only(hothouse_jobs.time_rounds, cases.ROW_SCALING),
        aims.growth,
    ),
    "real": Section(
        "flights, claims and gowalla-als, from the files in --real",
        lambda job, args: training_with_peers(job, cases.REAL if args.real else []),
        aims.real,
    ),
}
