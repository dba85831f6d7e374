//! The workbench's look, from its flags and from what the environment says of the terminal.

use clap::builder::FalseyValueParser;

use crate::app::{Look, Theme};

#[derive(clap::Args)]
#[command(next_help_heading = "Workbench options")]
pub struct LookArgs {
    /// The terminal's background; plain uses no colour
    #[arg(long, env = "HOTHOUSE_THEME", default_value = "auto", value_parser = ["auto", "dark", "light", "plain"])]
    theme: String,
    /// Draw with ASCII characters alone
    #[arg(long, env = "HOTHOUSE_ASCII", value_parser = FalseyValueParser::new())]
    ascii: bool,
    /// Leave the mouse to the terminal
    #[arg(long, env = "HOTHOUSE_NO_MOUSE", value_parser = FalseyValueParser::new())]
    no_mouse: bool,
}

impl LookArgs {
    pub fn look(&self) -> Look {
        self.look_in(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn look_in(&self, variable: &dyn Fn(&str) -> Option<String>) -> Look {
        let background = variable("COLORFGBG").and_then(|both| both.rsplit(';').next()?.parse::<u8>().ok());
        let theme = match (self.theme.as_str(), background) {
            ("dark", _) => Theme::Dark,
            ("light", _) => Theme::Light,
            ("plain", _) => Theme::Plain,
            _ if variable("NO_COLOR").is_some() => Theme::Plain,
            (_, Some(0..=6 | 8)) => Theme::Dark,
            (_, Some(7 | 9..=15)) => Theme::Light,
            _ => Theme::Either,
        };
        // Containers set no locale, or just C, on terminals that speak UTF-8, so only a named encoding counts.
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable).unwrap_or_default().to_lowercase();
        let is_legacy = locale.split_once('.').is_some_and(|(_, encoding)| !encoding.starts_with("utf"));
        let lacks_braille = variable("TERM").is_some_and(|term| term == "linux" || term.starts_with("vt"));
        Look { theme, is_ascii: self.ascii || is_legacy || lacks_braille, leaves_mouse: self.no_mouse }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_decides_what_no_flag_does() {
        for (flag, name, value, expected) in [
            ("auto", "LANG", "C", (Theme::Either, false)),
            ("auto", "LANG", "en_GB.UTF-8", (Theme::Either, false)),
            ("auto", "LC_ALL", "de_DE.ISO-8859-1", (Theme::Either, true)),
            ("auto", "TERM", "linux", (Theme::Either, true)),
            ("auto", "COLORFGBG", "0;default;15", (Theme::Light, false)),
            ("auto", "COLORFGBG", "15;0", (Theme::Dark, false)),
            ("auto", "NO_COLOR", "1", (Theme::Plain, false)),
            ("light", "NO_COLOR", "1", (Theme::Light, false)),
        ] {
            let args = LookArgs { theme: flag.to_owned(), ascii: false, no_mouse: false };
            let look = args.look_in(&|asked| (asked == name).then(|| value.to_owned()));
            assert_eq!((look.theme, look.is_ascii), expected, "{name}={value}");
        }
    }
}
