//! Builds a config from a file and then from flags, with the checks that need to know what was
//! given and where.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use toml_edit::{Document, Item, TableLike, Value};

use super::{Config, FORMAT, Setting, keys};
use crate::error::{Error, Result};
use crate::{files, units};

const MOST_BYTES: u64 = 1 << 20;

pub fn is_config_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

impl Config {
    /// Reads a config file. It may still lack its data or target: see [`Config::check`].
    pub fn load(path: &Path) -> Result<Self> {
        Draft::read(path)?.finish()
    }

    /// Whether there is enough here to start a run.
    pub fn check(&self) -> Result<()> {
        if self.data.path.as_os_str().is_empty() {
            return Err(Error::input("data.path is missing: name the table to train on, under [data]"));
        }
        match self.paths().find(|path| path.to_str().is_none()) {
            Some(path) => {
                Err(Error::input(format!("a config cannot name {}, which is not UTF-8. Rename it", path.display())))
            }
            None => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct Draft {
    config: Config,
    /// What the file set, or else the flags so far. A flag may override the file.
    layer: Vec<Given>,
    /// The keys set by any layer.
    keys: Vec<&'static str>,
}

struct Given {
    setting: &'static Setting,
    spelling: String,
    /// Such as `flights.toml, line 7` or `--set`.
    place: String,
}

impl Draft {
    /// Starts from a config file, or from the defaults for a data file.
    pub fn from_source(source: &Path) -> Result<Self> {
        if is_config_file(source) {
            return Self::read(source);
        }
        let mut draft = Self::default();
        draft.config.data.path = source.to_owned();
        Ok(draft)
    }

    /// Applies `KEY=VALUE`, where the value is TOML and a bare word is a string.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let (key, text) = assignment.split_once('=').ok_or_else(|| {
            Error::input(format!("--set takes KEY=VALUE, such as model.rounds=100, not \"{assignment}\""))
        })?;
        self.give(key.trim(), "--set".to_owned(), |setting, config| setting.assign_text(config, text))
    }

    /// Applies a flag that stands for one setting, taking its text as it is.
    pub fn set_flag(&mut self, flag: &str, key: &str, text: &str) -> Result<()> {
        self.give(key, flag.to_owned(), |setting, config| setting.assign(config, &Value::from(text)))
    }

    pub fn finish(mut self) -> Result<Config> {
        self.end_layer(Path::new("."))?;
        let is_given = |key| self.keys.contains(&key);
        if self.config.model.max_leaves > 0 && is_given("model.max_leaves") && !is_given("model.max_depth") {
            self.config.model.max_depth = 0;
        }
        Ok(self.config)
    }

    fn read(path: &Path) -> Result<Self> {
        let path = files::expand_home(path);
        let text = read_text(&path)?;
        let place = |span: Option<std::ops::Range<usize>>| {
            let before = text.bytes().take(span.map_or(0, |span| span.start));
            format!("{}, line {}", path.display(), before.filter(|byte| *byte == b'\n').count() + 1)
        };
        let document = Document::parse(text.as_str()).map_err(|error| {
            Error::input(format!("{}: this is not valid TOML: {}", place(error.span()), error.message()))
        })?;
        if let Some(format) = document.get("format") {
            check_format(format).map_err(|why| Error::input(format!("{}: {why}", place(format.span()))))?;
        }
        let mut draft = Self::default();
        for (key, span, item) in entries(document.as_table(), "").into_iter().filter(|entry| entry.0 != "format") {
            draft.give(&key, place(span), |setting, config| match item.as_value() {
                Some(value) => setting.assign(config, value),
                None => Err(format!("{} must be {}, not a section", setting.key, setting.range())),
            })?;
        }
        draft.end_layer(files::folder_of(&path))?;
        Ok(draft)
    }

    fn give(
        &mut self,
        key: &str,
        place: String,
        assign: impl FnOnce(&Setting, &mut Config) -> Result<(), String>,
    ) -> Result<()> {
        let refuse = |why| Error::input(format!("{place}: {why}"));
        let setting = keys::look_up(key).map_err(refuse)?;
        // The same flag twice is a script overriding itself; two names for one setting is a mistake.
        if let Some(first) = self.layer.iter().find(|given| given.setting.key == setting.key && given.spelling != key) {
            let (spelling, place) = (&first.spelling, &first.place);
            return Err(refuse(format!("{key} is the same setting as {spelling} ({place}). Keep one of them")));
        }
        assign(setting, &mut self.config).map_err(refuse)?;
        self.keys.push(setting.key);
        self.layer.push(Given { setting, spelling: key.to_owned(), place });
        Ok(())
    }

    fn end_layer(&mut self, folder: &Path) -> Result<()> {
        for Given { setting, spelling, place } in self.layer.drain(..) {
            if let Some(why) = setting.ignored(&self.config) {
                return Err(Error::input(format!("{place}: {spelling} would be ignored, since {why}. Remove one")));
            }
        }
        self.config.resolve_paths(folder);
        Ok(())
    }
}

/// Every key in full, with its place in the text. Unknown sections are opened too, so that the
/// names in a misspelled one can point to the right one.
fn entries<'a>(table: &'a dyn TableLike, section: &str) -> Vec<(String, Option<std::ops::Range<usize>>, &'a Item)> {
    let mut found = Vec::new();
    for (name, item) in table.iter() {
        let is_section = |inner: &&dyn TableLike| {
            section.is_empty() && (keys::is_section(name) || (!inner.is_empty() && Setting::find(name).is_none()))
        };
        match item.as_table_like().filter(is_section) {
            Some(inner) => found.extend(entries(inner, &format!("{name}."))),
            None => found.push((format!("{section}{name}"), table.key(name).and_then(|key| key.span()), item)),
        }
    }
    found
}

fn check_format(format: &Item) -> Result<(), String> {
    match format.as_integer() {
        Some(1..=FORMAT) => Ok(()),
        Some(newer @ 1..) => Err(format!(
            "this config has format {newer}, from a newer Hothouse; this one reads up to {FORMAT}. Upgrade Hothouse"
        )),
        _ => Err(format!("format is the version of the config's layout. Write format = {FORMAT}, or leave it out")),
    }
}

fn read_text(path: &Path) -> Result<String> {
    let refuse = |why: String| Error::input(format!("cannot read the config {}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        refuse(match error.kind() {
            ErrorKind::NotFound => "there is no such file. Check its path".to_owned(),
            _ => error.to_string(),
        })
    })?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(refuse(format!("it is larger than the limit of {}", units::bytes(MOST_BYTES))));
    }
    // This follows a byte order mark, so the UTF-16 that PowerShell writes is read too.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(refuse("it is not UTF-8 text. Save it as UTF-8".to_owned())),
    }
}
