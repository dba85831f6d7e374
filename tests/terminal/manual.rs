//! Runs the shell commands in the manual's pages in a terminal, and checks the manual's links.
//! `python/tests/test_manual.py` runs the manual's Python examples.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{PROGRAM, Sandbox};

const CLUSTER_GUIDE: &str = "docs/guides/clusters.md";
/// Lets Open MPI start ranks as root, and more of them than there are cores.
const MPI_ENVIRONMENT: &str = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
                               OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe";

fn repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(page: &Path) -> String {
    fs::read_to_string(page).unwrap()
}

fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    entries.sort();
    entries
}

/// The Markdown files directly in a folder.
fn pages_in(folder: &Path) -> Vec<PathBuf> {
    Vec::from_iter(
        entries_of(folder).into_iter().filter(|path| path.extension().is_some_and(|extension| extension == "md")),
    )
}

/// The pages of `docs/` and of its folders.
fn all_pages() -> Vec<PathBuf> {
    let docs = repository_path("docs");
    let folders = entries_of(&docs).into_iter().filter(|path| path.is_dir());
    Vec::from_iter(folders.chain([docs]).flat_map(|folder| pages_in(&folder)))
}

/// Runs a page's `sh` blocks in order, in one folder. If the workbench opens, presses `q` to quit it.
fn run_page_commands(page: &Path) {
    let (sandbox, text) = (Sandbox::new(), read(page));
    let program_folder = Path::new(PROGRAM).parent().unwrap().to_str().unwrap();
    for block in text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
        println!("{}:\n{block}", page.display());
        if block.starts_with("cargo ") || block.starts_with("pip ") {
            assert_covered_by_install_script(block);
            continue;
        }
        // `$0` is `program_folder`, so the block finds the binary under test.
        let script = format!("PATH=\"$0:$PATH\" HOME=$PWD\n{MPI_ENVIRONMENT}\n{block}");
        sandbox.open(&["bash", "-o", "pipefail", "-exc", &script, program_folder]).wait_for_script();
    }
}

/// Checks that `.ci/install` covers a block of installation commands, which a test cannot run. That script runs the
/// README's `cargo` lines, and builds the wheel.
fn assert_covered_by_install_script(block: &str) {
    let readme = read(&repository_path("README.md"));
    let script = read(&repository_path(".ci/install"));
    for line in block.lines() {
        let command = line.split('#').next().unwrap().trim();
        match command.split(' ').next().unwrap() {
            "cargo" => assert!(readme.lines().any(|line| line.starts_with(command)), "not in the README: {command}"),
            "maturin" => assert!(script.contains(command), "not in .ci/install: {command}"),
            _ => assert!(command.starts_with("pip install "), "not a step of installing: {command}"),
        }
    }
}

fn run_commands_of_pages_in(folder: &str) {
    let pages = pages_in(&repository_path(folder));
    assert!(!pages.is_empty(), "{folder} has no pages");
    for page in pages.iter().filter(|page| !page.ends_with(CLUSTER_GUIDE)) {
        run_page_commands(page);
    }
}

#[test]
fn the_readme_works() {
    run_page_commands(&repository_path("README.md"));
}

#[test]
fn getting_started_works() {
    run_commands_of_pages_in("docs/getting-started");
}

#[test]
fn the_guides_work() {
    run_commands_of_pages_in("docs/guides");
}

#[test]
fn the_top_level_pages_work() {
    run_commands_of_pages_in("docs");
}

#[test]
#[ignore = "needs MPI"]
fn the_cluster_guide_works() {
    run_page_commands(&repository_path(CLUSTER_GUIDE));
}

/// The targets of a page's links within the repository, each as a file and an anchor, which may be empty.
fn links_of(page: &Path) -> Vec<(PathBuf, String)> {
    let text = read(page);
    // Every second piece between fences is a code block, and is skipped.
    let prose = String::from_iter(text.split("```").step_by(2));
    let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    let resolve = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        (target, anchor.to_owned())
    };
    Vec::from_iter(links.filter(|link| !link.starts_with("https:")).map(resolve))
}

/// The anchor that GitHub gives a Markdown heading.
fn anchor_of(heading: &str) -> String {
    let title = heading.trim_start_matches(['#', ' ']);
    title.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_has_a_target() {
    let root_pages = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(repository_path);
    for page in all_pages().iter().chain(&root_pages) {
        for (target, anchor) in links_of(page) {
            assert!(target.exists(), "{} links to {}, which does not exist", page.display(), target.display());
            let is_linked_heading = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
            let has_heading = anchor.is_empty() || read(&target).lines().any(is_linked_heading);
            assert!(has_heading, "{} links to #{anchor}, which {} lacks", page.display(), target.display());
        }
    }
}

#[test]
fn every_page_is_in_the_contents() {
    let contents_pages = ["README.md", "docs/reference/README.md"].map(repository_path);
    let listed = Vec::from_iter(contents_pages.iter().flat_map(|page| links_of(page)).map(|(target, _)| target));
    for page in all_pages() {
        assert!(listed.contains(&page), "no table of contents lists {}", page.display());
    }
}
