//! Merges a config into the text of an existing config file, keeping the file's comments, order and formatting.

use toml_edit::{Decor, DocumentMut, Item, RawString, TableLike, Value};

use super::draft::check_format;
use super::{Config, FORMAT_VERSION, SETTINGS, Setting, aliases, key_errors};

/// Returns `old_text`, updated to hold `config`. Fails with the reason if `old_text` is not TOML, is from a newer
/// version, or has a value where the config needs a section.
pub(super) fn merge(config: &Config, old_text: &str) -> Result<String, String> {
    merge_adding_only_if(config, old_text, /* should_add */ &|_| true)
}

/// As [`merge`], but a setting that `old_text` lacks is added only if `should_add` accepts it.
pub(super) fn merge_adding_only_if(
    config: &Config,
    old_text: &str,
    should_add: &dyn Fn(&Setting) -> bool,
) -> Result<String, String> {
    let parse = |text: &str| {
        text.parse::<DocumentMut>().map_err(|error| {
            let newlines = text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n');
            format!("line {} is not valid TOML ({})", newlines.count() + 1, error.message())
        })
    };
    let mut document = parse(old_text)?;
    document.get("format").map_or(Ok(()), check_format)?;
    let new_document = parse(&config.to_toml())?;
    let mut merger =
        Merger { config, new_document: &new_document, kept_keys: Vec::new(), obsolete_lines: String::new() };
    merger.update_table(document.as_table_mut(), /* key_prefix */ "");
    let Merger { kept_keys, obsolete_lines, .. } = merger;

    let heading = take_heading(&mut document);
    document.entry("format").or_insert(new_document["format"].clone());
    // Add the settings that the old text lacks.
    for setting in SETTINGS.iter().filter(|setting| !kept_keys.contains(&setting.key) && should_add(setting)) {
        let Some(value) = find_setting_value(&new_document, setting) else { continue };
        let table: &mut dyn TableLike = match setting.section() {
            "" => document.as_table_mut(),
            section => {
                let item = document.entry(section).or_insert_with(toml_edit::table);
                item.as_table_like_mut().ok_or_else(|| format!("its {section} is not a section"))?
            }
        };
        table.insert(setting.name(), Item::Value(value.clone().decorated(" ", "")));
    }
    let trailing = text_of(Some(document.trailing())).to_owned();
    document.set_trailing(trailing + &obsolete_lines);
    let merged = heading + &document.to_string();
    Ok(if old_text.contains("\r\n") { merged.replace("\r\n", "\n").replace('\n', "\r\n") } else { merged })
}

/// Removes and returns the file's heading, which is the comments at its top, so that it can be put back above any
/// top-level keys that are added. This is needed only if the file starts with a section, and otherwise the result is
/// empty. If the comments contain a blank line, those after the last blank line stay with the section.
fn take_heading(document: &mut DocumentMut) -> String {
    let starts_with_section = document.as_table().get_values().is_empty();
    let sections = document.iter_mut().filter_map(|(_, item)| item.as_table_mut()).filter(|table| !table.is_implicit());
    let Some(first_section) = sections.min_by_key(|table| table.position()).filter(|_| starts_with_section) else {
        return String::new();
    };
    let comments_above = text_of(first_section.decor().prefix()).replace("\r\n", "\n");
    let (heading, section_comment) = comments_above
        .split_at(comments_above.rfind("\n\n").map_or(comments_above.len(), |blank_line_start| blank_line_start + 2));
    first_section.decor_mut().set_prefix(format!("\n{section_comment}"));
    heading.to_owned()
}

/// Updates the entries of the old text to the values in `config`.
struct Merger<'a> {
    config: &'a Config,
    /// `config`, written as TOML.
    new_document: &'a DocumentMut,
    /// The keys of the settings whose entries in the old text have been kept or updated.
    kept_keys: Vec<&'static str>,
    /// Lines that no longer apply, commented out, together with their own comments. They go at the end of the file.
    obsolete_lines: String,
}

impl Merger<'_> {
    /// Updates or comments out each of the table's entries. `key_prefix` is empty at the top level, and is `model.`
    /// inside `[model]`.
    fn update_table(&mut self, table: &mut dyn TableLike, key_prefix: &str) {
        let mut obsolete_names = Vec::new();
        for (key, item) in table.iter_mut() {
            let full_key = format!("{key_prefix}{}", key.get());
            if let Some(inner) = item.as_table_like_mut().filter(|_| key_errors::is_section(&full_key)) {
                self.update_table(inner, &format!("{full_key}."));
                continue;
            }
            // A file may give one setting twice, under different aliases. Only one of the entries is kept.
            let setting = Setting::find(&full_key).filter(|setting| !self.kept_keys.contains(&setting.key));
            let new_value = setting.and_then(|setting| find_setting_value(self.new_document, setting));
            match setting.zip(new_value) {
                Some((setting, _)) if self.is_unchanged(setting, &full_key, item) => self.kept_keys.push(setting.key),
                Some((setting, new_value)) if alias_preserves_value(&full_key, new_value) => {
                    self.kept_keys.push(setting.key);
                    self.update_setting(setting, item, new_value);
                }
                _ if full_key == "format" => self.replace_value(item, &FORMAT_VERSION.into()),
                _ => {
                    self.comment_out_entry(&full_key, key.leaf_decor(), item);
                    obsolete_names.push(key.get().to_owned());
                }
            }
        }
        obsolete_names.iter().for_each(|name| drop(table.remove(name)));
    }

    /// Whether the file's value already equals the config's, so that its text can be left alone. `key_as_written` may
    /// be an alias of the setting's key.
    fn is_unchanged(&self, setting: &Setting, key_as_written: &str, item: &Item) -> bool {
        let old_value = item.clone().into_value().ok();
        let Some(old_value) = old_value.and_then(|value| aliases::translate_alias_value(key_as_written, value).ok())
        else {
            return false;
        };
        let mut config_with_old_value = self.config.clone();
        setting.assign(&mut config_with_old_value, Some(&old_value)).is_ok() && config_with_old_value == *self.config
    }

    /// Writes `value` to `item`. If `item` is a sub-table, such as `[sweep.values]`, its entries are updated one by
    /// one, to keep their comments.
    fn update_setting(&mut self, setting: &Setting, item: &mut Item, value: &Value) {
        match (item.as_table_mut(), value.as_inline_table()) {
            (Some(table), Some(new_entries)) => {
                for (key, item) in table.iter_mut().filter(|(key, _)| !new_entries.contains_key(key.get())) {
                    self.comment_out_entry(&format!("{}.{}", setting.key, key.get()), key.leaf_decor(), item);
                }
                table.retain(|key, _| new_entries.contains_key(key));
                new_entries
                    .iter()
                    .for_each(|(key, value)| self.replace_value(table.entry(key).or_insert(Item::None), value));
                // Put the entries in the config's order, which matters. In `sweep.values` it affects the random draws,
                // and in `data.derive` a new column can use only the columns before it.
                let position_of = |key: &toml_edit::Key| new_entries.iter().position(|(name, _)| name == key.get());
                table.sort_values_by(|one, _, other, _| position_of(one).cmp(&position_of(other)));
            }
            _ => self.replace_value(item, value),
        }
    }

    /// Overwrites `item`, keeping the spaces and comments around it.
    fn replace_value(&mut self, item: &mut Item, value: &Value) {
        let mut value = value.clone().decorated(" ", "");
        if let Some(old) = item.as_value() {
            value.decor_mut().clone_from(old.decor());
            // A list over several lines may have comments inside it. Keep them by commenting out the old list.
            let list_text = old.clone().decorated("", "").to_string();
            if list_text.contains('\n') && list_text.contains('#') {
                self.comment_out(&list_text);
            }
        }
        *item = Item::Value(value);
    }

    fn comment_out_entry(&mut self, key: &str, decor: &Decor, item: &Item) {
        let comments_above =
            text_of(decor.prefix()).to_owned() + text_of(item.as_table().and_then(|table| table.decor().prefix()));
        self.comment_out(&match item {
            Item::Value(value) => format!("{comments_above}{key} = {}", value.to_string().trim_start()),
            section => format!("{comments_above}[{key}]\n{section}"),
        });
    }

    fn comment_out(&mut self, text: &str) {
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let comment_prefix = if line.starts_with('#') { "" } else { "# " };
            let leading_blank_line = if self.obsolete_lines.is_empty() { "\n" } else { "" };
            self.obsolete_lines += &format!("{leading_blank_line}{comment_prefix}{line}\n");
        }
    }
}

/// Whether `value` keeps its meaning when written under `key_as_written`. Under some aliases a value is read
/// differently: for example, `eval_metric` reorders a list. Such a value must be written under the setting's own key.
fn alias_preserves_value(key_as_written: &str, value: &Value) -> bool {
    aliases::translate_alias_value(key_as_written, value.clone())
        .is_ok_and(|translated| translated.to_string() == value.to_string())
}

fn find_setting_value<'a>(document: &'a DocumentMut, setting: &Setting) -> Option<&'a Value> {
    let section = if setting.section().is_empty() { document.as_item() } else { document.get(setting.section())? };
    section.get(setting.name())?.as_value()
}

fn text_of(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Config {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("run.toml"), text).unwrap();
        Config::load(&folder.path().join("run.toml")).unwrap()
    }

    /// A hand-formatted config, with a comment in every position that can have one.
    const OLD_TEXT: &str = "# Heading\n\nseed = 1_000 # lucky\nmemory = { budget = '8 gib' } # roomy\neval.every = 2 # dotted\n\n\
        # The rows\n[data] # of 2024\npath = 'demo:flights'\ntarget = 'y'\n# Leaks\ndrop = [\n  'a', # first\n  'b',\n]\n\n\
        [model]\n# Slow and steady\neta = 1e-2 # tuned\nmax_depth = 3 # shallow\n\n\
        # Search\n[sweep.values]\nmodel.l2 = [1, 2] # penalty\n'model.l1' = [0, 1] # sparsity\n\n# The end\n";

    #[test]
    fn merging_keeps_every_comment_and_parses_as_the_new_config() {
        let new_configs = [
            OLD_TEXT.to_owned(),
            OLD_TEXT.replace("max_depth = 3", "max_depth = 9").replace("'b'", "'c'").replace("[0, 1]", "[0, 5]"),
            "data.path = 'demo:msweb'\ndata.user = 'u'\ndata.item = 'i'".to_owned(),
            "data.target = 'y'\nsweep.values = { 'model.eta' = { log = [0.1, 1] }, 'model.l1' = [0, 1] }".to_owned(),
        ];
        for (config, old) in new_configs
            .iter()
            .flat_map(|text| [OLD_TEXT.to_owned(), OLD_TEXT.replace('\n', "\r\n")].map(|old| (read(text), old)))
        {
            let merged = merge(&config, &old).unwrap();
            assert_eq!(read(&merged), config, "{merged}");
            for comment in OLD_TEXT.lines().filter_map(|line| Some(&line[line.find('#')?..])) {
                assert_eq!(merged.matches(comment).count(), 1, "{comment} in\n{merged}");
            }
            assert!(merged.starts_with("# Heading"), "{merged}");
            assert_eq!(merge(&config, &merged).unwrap(), merged);
        }
    }

    #[test]
    fn unchanged_lines_keep_their_formatting() {
        let mut config = read(OLD_TEXT);
        config.model.max_depth = 9;
        let merged = merge(&config, OLD_TEXT).unwrap();
        // The old lines must appear in the same order. The `memory` line is exempt, since it gains the section's other
        // settings.
        let mut merged_lines = merged.lines();
        for line in
            OLD_TEXT.replace("max_depth = 3", "max_depth = 9").lines().filter(|line| !line.starts_with("memory"))
        {
            assert!(merged_lines.any(|merged_line| merged_line == line), "{line} in\n{merged}");
        }
    }

    #[test]
    fn saving_over_an_old_format_or_an_alias_keeps_the_meaning_of_the_new_config() {
        let config = read("eval.metrics = ['auc', 'logloss']");
        for old in ["format = 1\neval.eval_metric = ['auc', 'logloss']", "eval.metric = 'auc'"] {
            assert_eq!(read(&merge(&config, old).unwrap()), config, "{old}");
        }
    }

    #[test]
    fn a_heading_stays_above_a_config_that_starts_with_a_section() {
        let merged = merge(&read(OLD_TEXT), "# Heading\n\n# The rows\n[data]\ntarget = 'y'\n").unwrap();
        assert!(
            merged.starts_with("# Heading\n\nformat = 2\n") && merged.contains("\n\n# The rows\n[data]\n"),
            "{merged}"
        );
    }
}
