//! Writes `docs/reference/keys.md` from the screens' tables of keys.

use super::screens::{Focus, Tab};
use super::shell::app::keys::{Binding, Scope};
use crate::support::generated::{assert_page_is_current, table_cell};

const INTRODUCTION: &str = "# Keys

The keys of each tab of the [workbench](workbench.md). A key that is listed more than once acts on whatever the tab \
is showing. In the workbench, `?` lists the keys that work at that moment.
";

const FOOTER: &str = "\nThis page is generated from `src/workbench/` by `UPDATE_DOCS=1 cargo test --lib keys_page`.\n";

fn page() -> String {
    let list_bindings = Binding::for_focus(Tab::Gpu, Focus::Gpu);
    let common_bindings = list_bindings.filter(|binding| !matches!(binding.scope, Scope::Only(_)));
    let mut page = INTRODUCTION.to_owned() + &section("Every tab", common_bindings);
    for &tab in Tab::ALL {
        page += &section(tab.screen().name, Binding::of_tab(tab));
    }
    page + FOOTER
}

fn section(title: &str, bindings: impl Iterator<Item = &'static Binding>) -> String {
    let rows = String::from_iter(bindings.filter(|binding| !binding.help.is_empty()).map(row));
    if rows.is_empty() {
        return rows;
    }
    format!("\n## {title}\n\n| Key | Action |\n|---|---|\n{rows}")
}

fn row(binding: &Binding) -> String {
    let key = match binding.name {
        "" => format!("`:`, then \"{}\"", binding.label),
        name => format!("`{name}`"),
    };
    format!("| {} | {} |\n", table_cell(&key), table_cell(binding.help))
}

#[test]
fn the_keys_page_is_current() {
    assert_page_is_current("docs/reference/keys.md", &page());
}
