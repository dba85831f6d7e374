//! Writes `docs/reference/keys.md` from the screens' key bindings.

use indexmap::IndexMap;

use super::screens::{Focus, Tab};
use super::shell::app::keys::{Binding, Scope};
use crate::support::generated_docs::{assert_page_is_current, table_cell};

const INTRODUCTION: &str = "# Keys

The keys of the [workbench](workbench.md), grouped by the tabs that have them. The second column lists the panes in \
which a key works. In the workbench, `?` lists the keys that work at that moment.
";

const FOOTER: &str = "\nThis page is generated from `src/workbench/` by `UPDATE_DOCS=1 cargo test --lib keys_page`.\n";

fn keys_page_text() -> String {
    // The keys that all tabs share are those not limited to certain panes by `Scope::Only`. Some apply only to lists,
    // so take them from a pane that shows a list, such as the GPU tab's.
    let common_keys =
        Binding::for_focus(Tab::Gpu, Focus::Gpu).filter(|binding| !matches!(binding.scope, Scope::Only(_)));
    let mut sections = IndexMap::from([("Every tab".to_owned(), Vec::from_iter(common_keys))]);
    // Every other binding goes in a section whose title lists the tabs that have it.
    for binding in Tab::ALL.iter().flat_map(|&tab| Binding::of_tab(tab)) {
        let is_this_binding = |other: &Binding| std::ptr::eq(other, binding);
        let tabs = Tab::ALL.iter().filter(|&&tab| Binding::of_tab(tab).any(is_this_binding));
        let title = Vec::from_iter(tabs.map(|tab| tab.screen().name)).join(", ");
        let bindings = sections.entry(title).or_default();
        if !bindings.iter().copied().any(is_this_binding) {
            bindings.push(binding);
        }
    }
    let sections = String::from_iter(sections.iter().map(|(title, bindings)| section(title, bindings)));
    format!("{INTRODUCTION}{sections}{FOOTER}")
}

fn section(title: &str, bindings: &[&Binding]) -> String {
    let rows = String::from_iter(bindings.iter().copied().filter(|binding| !binding.help.is_empty()).map(table_row));
    if rows.is_empty() {
        return rows;
    }
    format!("\n## {title}\n\n| Key | Panes | Action |\n|---|---|---|\n{rows}")
}

fn table_row(binding: &Binding) -> String {
    let key = match binding.key_text {
        // An action with no key is reached through the command palette, which `:` opens.
        "" => format!("`:`, then \"{}\"", binding.action_name),
        key_text => format!("`{key_text}`"),
    };
    let panes = match binding.scope {
        Scope::Only(focuses) => Vec::from_iter(focuses.iter().map(pane_name)).join(", "),
        Scope::AnyList => "any list".to_owned(),
        Scope::AnyPane => "all".to_owned(),
    };
    format!("| {} | {panes} | {} |\n", table_cell(&key), table_cell(binding.help))
}

/// The name of the `Focus` variant in lower case, such as `tree analysis` for `TreeAnalysis`.
fn pane_name(focus: &Focus) -> String {
    let mut name = String::new();
    for letter in format!("{focus:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push(' ');
        }
        name.extend(letter.to_lowercase());
    }
    name
}

#[test]
fn the_keys_page_is_current() {
    assert_page_is_current("docs/reference/keys.md", &keys_page_text());
}
