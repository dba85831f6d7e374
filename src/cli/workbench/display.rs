//! Chooses the display options of the workbench (the terminal UI) from its flags and the environment.

use clap::builder::FalseyValueParser;

use crate::support::error::{Error, Result};
use crate::support::text;
use crate::workbench::shell::app::{DisplayOptions, Theme};

const THEMES: [&str; 4] = ["auto", "dark", "light", "plain"];
/// clap does not read this environment variable, because an invalid value would then make every other command fail too.
const THEME_VARIABLE: &str = "HOTHOUSE_THEME";

#[derive(clap::Args)]
#[command(next_help_heading = "Workbench options")]
pub struct DisplayArgs {
    /// The terminal's background; plain uses no colour [default: $HOTHOUSE_THEME, else auto]
    #[arg(long, value_parser = THEMES)]
    theme: Option<String>,
    /// Draw with ASCII characters alone
    #[arg(long, env = "HOTHOUSE_ASCII", value_parser = FalseyValueParser::new())]
    ascii: bool,
    /// Do not capture the mouse, so that the terminal handles it
    #[arg(long, env = "HOTHOUSE_NO_MOUSE", value_parser = FalseyValueParser::new())]
    no_mouse: bool,
}

impl DisplayArgs {
    pub fn options(&self) -> Result<DisplayOptions> {
        self.options_with_environment(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn options_with_environment(&self, read_variable: &dyn Fn(&str) -> Option<String>) -> Result<DisplayOptions> {
        // COLORFGBG ends with the ANSI number of the terminal's background colour.
        let background = read_variable("COLORFGBG").and_then(|colours| colours.rsplit(';').next()?.parse::<u8>().ok());
        let requested = self.theme.clone().or_else(|| read_variable(THEME_VARIABLE));
        let theme = match (requested.as_deref().unwrap_or("auto"), background) {
            (unknown, _) if !THEMES.contains(&unknown) => {
                let (known, unknown) = (THEMES.join(", "), text::quote(unknown));
                return Err(Error::input(format!("{THEME_VARIABLE} must be one of {known}, not {unknown}")));
            }
            ("dark", _) => Theme::Dark,
            ("light", _) => Theme::Light,
            ("plain", _) => Theme::NoColour,
            _ if read_variable("NO_COLOR").is_some() => Theme::NoColour,
            // ANSI colours 0 to 6 and 8 are dark, and the rest are light.
            (_, Some(0..=6 | 8)) => Theme::Dark,
            (_, Some(7 | 9..=15)) => Theme::Light,
            // The background is unknown, so the theme must be legible on both dark and light.
            _ => Theme::DarkOrLight,
        };
        // Containers often set no locale, or the C locale, even on UTF-8 terminals. So UTF-8 is assumed unless the
        // locale names another encoding.
        let locale =
            ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(read_variable).unwrap_or_default().to_lowercase();
        let is_not_utf8 = locale.split_once('.').is_some_and(|(_, encoding)| !encoding.starts_with("utf"));
        // Plots are drawn with Braille characters, which these terminals cannot show.
        let lacks_braille = read_variable("TERM").is_some_and(|term| term == "linux" || term.starts_with("vt"));
        Ok(DisplayOptions {
            theme,
            is_ascii: self.ascii || is_not_utf8 || lacks_braille,
            is_mouse_disabled: self.no_mouse,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn environment_applies_unless_a_flag_is_given() {
        for (theme_flag, name, value, expected_theme_and_is_ascii) in [
            (None, "LANG", "C", (Theme::DarkOrLight, false)),
            (None, "LANG", "en_GB.UTF-8", (Theme::DarkOrLight, false)),
            (None, "LC_ALL", "de_DE.ISO-8859-1", (Theme::DarkOrLight, true)),
            (None, "TERM", "linux", (Theme::DarkOrLight, true)),
            (None, "COLORFGBG", "0;default;15", (Theme::Light, false)),
            (None, "COLORFGBG", "15;0", (Theme::Dark, false)),
            (None, "NO_COLOR", "1", (Theme::NoColour, false)),
            (Some("light"), "NO_COLOR", "1", (Theme::Light, false)),
            (None, THEME_VARIABLE, "dark", (Theme::Dark, false)),
            (Some("light"), THEME_VARIABLE, "dark", (Theme::Light, false)),
        ] {
            let args = DisplayArgs { theme: theme_flag.map(str::to_owned), ascii: false, no_mouse: false };
            let options =
                args.options_with_environment(&|variable| (variable == name).then(|| value.to_owned())).unwrap();
            assert_eq!((options.theme, options.is_ascii), expected_theme_and_is_ascii, "{name}={value}");
        }
    }
}
