//! The manual's commands, taken from its pages and typed into a terminal, and its links.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Home, PROGRAM};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a page's `sh` blocks in order, in one folder. A workbench that opens is left with `q`.
fn follow(page: &str) {
    let (home, text) = (Home::new(), fs::read_to_string(in_repository(page)).unwrap());
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let folder = Path::new(PROGRAM).parent().unwrap().to_str().unwrap();
    let (building, using): (Vec<_>, Vec<_>) = blocks.partition(|block| block.starts_with("cargo "));
    // Cargo cannot build inside its own test, so `.ci/install` runs those lines. It reads only the README.
    assert!(
        building.iter().flat_map(|block| block.lines()).all(|line| page == "README.md" && line.starts_with("cargo "))
    );
    assert!(!using.is_empty());
    for block in using {
        let script = format!("PATH=\"$0:$PATH\" HOME=$PWD\n{block}");
        home.open(&["bash", "-o", "pipefail", "-exc", &script, folder]).see_through();
    }
}

#[test]
fn the_readme_works() {
    follow("README.md");
}

#[test]
fn the_tutorial_works() {
    follow("docs/tutorial.md");
}

#[test]
fn the_page_for_users_of_other_libraries_works() {
    follow("docs/migrating.md");
}

#[test]
fn every_page_is_in_the_readme_and_every_link_leads_somewhere() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    let files = in_repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|ending| ending == "md")));
    for name in pages.iter().map(|page| page.file_name().unwrap().to_str().unwrap()) {
        assert!(readme.contains(&format!("(docs/{name})")), "the README does not list {name}");
    }
    let anchor_of = |heading: &str| {
        let kept =
            heading.trim_start_matches(['#', ' ']).replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    for page in pages.iter().chain([&in_repository("README.md")]) {
        let text = fs::read_to_string(page).unwrap();
        let prose = String::from_iter(text.split("```").step_by(2));
        let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor);
            let is_there =
                if anchor.is_empty() { target.exists() } else { fs::read_to_string(target).is_ok_and(has_heading) };
            assert!(is_there, "{}: {link}", page.display());
        }
    }
}
