//! Checks the kernels' Rust declarations against the generated header and the committed PTX. No test needs a GPU.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::declare::Parameter;
use super::{header, signatures};
use crate::engine::backend::cuda::driver::find_cubin;

fn kernels_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels").join(path)
}

#[test]
fn the_kernel_header_is_current() {
    let (path, header) = (kernels_path("shared.cuh"), header::generate(&signatures()));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(
        fs::read_to_string(path).is_ok_and(|written| written == header),
        "kernels/shared.cuh is stale: run `UPDATE_DOCS=1 cargo test --lib kernel_header`, then `python kernels/build.py`"
    );
}

#[test]
fn every_module_has_current_machine_code_for_common_cards() {
    for path in kernels_path("ptx").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let archive = fs::read(kernels_path(&format!("cubin/{name}.cubins"))).unwrap();
        let ptx = fs::read_to_string(&path).unwrap();
        for capability in [(7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (12, 0)] {
            let is_elf = find_cubin(&archive, &ptx, capability).is_some_and(|cubin| cubin.starts_with(b"\x7fELF"));
            assert!(is_elf, "{name} has no machine code for {capability:?}: run `python kernels/build.py`");
        }
    }
}

/// What the PTX declares of one kernel.
struct PtxKernelDeclaration {
    /// Each parameter's type, such as `.u32` or `.align 8 .b8 [264]`.
    parameters: Vec<String>,
    /// The most threads per block, if the kernel has launch bounds.
    max_threads: Option<u32>,
}

/// Every kernel in the committed PTX, keyed by the stem of its file's name and by its own name.
fn read_ptx_declarations() -> BTreeMap<(String, String), PtxKernelDeclaration> {
    let mut declarations = BTreeMap::new();
    for path in kernels_path("ptx").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let file = path.file_stem().unwrap().to_str().unwrap();
        // A kernel is declared as `.entry name(parameters) directives { body }`.
        for kernel_text in fs::read_to_string(&path).unwrap().split(".entry ").skip(1) {
            let (name, rest) = kernel_text.split_once('(').unwrap();
            let (parameters, rest) = rest.split_once(')').unwrap();
            let directives = rest.split_once('{').unwrap().0;
            let parameters = parameters.split(',').enumerate().map(|(position, parameter)| {
                parameter.replace(".param", "").replace(&format!("{name}_param_{position}"), "").trim().to_owned()
            });
            let max_threads = directives.split_once(".maxntid ").map(|(_, bounds)| bounds.split(',').next().unwrap());
            let max_threads = max_threads.map(|threads| threads.parse().unwrap());
            declarations.insert(
                (file.to_owned(), name.to_owned()),
                PtxKernelDeclaration { parameters: parameters.collect(), max_threads },
            );
        }
    }
    declarations
}

fn ptx_type(parameter: &Parameter) -> String {
    match parameter.rust_type {
        "u32" | "u64" | "f32" | "f64" => format!(".{}", parameter.rust_type),
        pointer if pointer.contains("Ptr") => ".u64".to_owned(),
        _ => format!(".align {} .b8 [{}]", parameter.alignment, parameter.size),
    }
}

#[test]
fn every_kernel_in_the_ptx_has_the_signature_that_the_host_launches_it_with() {
    let mut unmatched_declarations = read_ptx_declarations();
    for signature in signatures() {
        let name = &signature.name;
        let declaration = unmatched_declarations.remove(&(signature.file.to_owned(), name.clone()));
        let declaration = declaration.unwrap_or_else(|| panic!("{}.ptx has no kernel {name}", signature.file));
        assert_eq!(Vec::from_iter(signature.parameters.iter().map(ptx_type)), declaration.parameters, "{name}");
        assert!(declaration.max_threads.is_none_or(|threads| threads == signature.threads), "{name}'s launch bounds");
    }
    assert!(unmatched_declarations.is_empty(), "the host has no signature for {:?}", unmatched_declarations.keys());
}
