//! Checks that each module uses only the layers below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest layer to the highest. `docs/internals/architecture.md` says what each is for.
const LAYERS: &[&str] = &[
    "support",
    "cluster",
    "config",
    "objective",
    "data",
    "engine::memory",
    "engine::metrics",
    "engine::progress",
    "engine::rounds",
    "engine::matrix",
    "engine::trees",
    "engine::recommenders",
    "monitor",
    "engine::backend",
    "runs",
    "service",
    "workbench",
    "workbench::tui",
    "cli",
    "api",
];

/// The position in [`LAYERS`] of the layer that a module path starts with. If two layers match, as `workbench` and
/// `workbench::tui` can, the higher one is returned.
fn layer_of(path: &str) -> Option<usize> {
    let starts_mid_identifier = |rest: &str| rest.starts_with(|next: char| next.is_alphanumeric() || next == '_');
    LAYERS.iter().rposition(|layer| path.strip_prefix(layer).is_some_and(|rest| !starts_mid_identifier(rest)))
}

/// The lines of `code` to check. Comments and the test module are exempt, since they may refer to any layer.
fn checked_lines(code: &str) -> impl Iterator<Item = &str> {
    let before_tests = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    before_tests.lines().filter(|line| !line.trim_start().starts_with("//"))
}

/// The lines of `code` that name `Config` or one of its sections.
fn uses_of_config(code: &str) -> Vec<&str> {
    const TYPES: [&str; 7] =
        ["Config", "DataConfig", "SplitConfig", "ModelConfig", "EvalConfig", "MemoryConfig", "SweepConfig"];
    let names_config_type =
        |line: &&str| line.split(|character: char| !character.is_alphanumeric()).any(|word| TYPES.contains(&word));
    checked_lines(code).filter(names_config_type).collect()
}

/// The lines of `code` that name a layer above `layer`, or a path that is in no single layer, such as `crate::{a, b}`.
fn violations(layer: usize, code: &str) -> Vec<&str> {
    let uses_higher_layer = |line: &&str| {
        line.split("crate::").skip(1).any(|path| layer_of(path).is_none_or(|used_layer| used_layer > layer))
    };
    checked_lines(code).filter(uses_higher_layer).collect()
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_stem().is_some_and(|name| name == "tests" || name == "fixtures") {
            continue;
        }
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

#[test]
fn no_module_uses_a_layer_above_its_own() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut offending_lines = Vec::new();
    for file in source_files(&root) {
        let module = file.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('/', "::");
        // These modules belong to no single layer, since their submodules are in different layers.
        if ["lib", "main", "engine::mod", "workbench::mod"].contains(&module.as_str()) {
            continue;
        }
        let layer = layer_of(&module).unwrap_or_else(|| panic!("add the layer of {module} to LAYERS"));
        let code = fs::read_to_string(&file).unwrap();
        offending_lines.extend(violations(layer, &code).iter().map(|line| format!("{module}: {}", line.trim())));
    }
    assert_eq!(offending_lines, Vec::<String>::new());
}

#[test]
fn a_use_of_a_higher_layer_is_found() {
    let code = "use crate::support::units;\nuse crate::runs::Store;\nuse crate::{cli, config};\n/// [`crate::api`]\n";
    assert_eq!(violations(layer_of("data").unwrap(), code), ["use crate::runs::Store;", "use crate::{cli, config};"]);
}

#[test]
fn the_engine_takes_parameter_structs_and_never_a_config() {
    let engine = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine");
    let mut offending_lines = Vec::new();
    // `backend/checks` is exempt: it holds the self-tests of `hothouse doctor`, which describe whole runs by their
    // configs.
    for file in source_files(&engine).iter().filter(|file| !file.starts_with(engine.join("backend/checks"))) {
        let code = fs::read_to_string(file).unwrap();
        offending_lines.extend(uses_of_config(&code).iter().map(|line| format!("{}: {}", file.display(), line.trim())));
    }
    assert_eq!(offending_lines, Vec::<String>::new());
}

#[test]
fn a_use_of_a_config_is_found() {
    let code = "use crate::config::Metric;\nfn new(model: &ModelConfig) {}\n/// [`Config`]\n";
    assert_eq!(uses_of_config(code), ["fn new(model: &ModelConfig) {}"]);
}
