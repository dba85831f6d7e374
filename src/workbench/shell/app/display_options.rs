//! Display options for the terminal: the theme, ASCII drawing and mouse capture.

use super::{MenuChoice, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct DisplayOptions {
    pub theme: Theme,
    /// Whether to draw with ASCII only, in place of braille and box-drawing characters.
    pub is_ascii: bool,
    /// Whether mouse capture is off, so that the terminal selects text as usual.
    pub is_mouse_disabled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Theme {
    /// The background is unknown, so the colours are readable on both dark and light.
    #[default]
    DarkOrLight,
    Dark,
    Light,
    NoColour,
}

impl DisplayOptions {
    /// Whether curves can be told apart by their colour.
    pub fn has_colour(self) -> bool {
        self.theme != Theme::NoColour
    }
}

impl State {
    pub(super) fn open_display_menu(&mut self) {
        let current_options = self.display_options;
        let with_theme = |theme| DisplayOptions { theme, ..current_options };
        // Each entry is a label, a description, and the options that result from choosing it.
        let entries = [
            ("dark", "Brighter colours, for a dark background", with_theme(Theme::Dark)),
            ("light", "Deeper colours, for a light background", with_theme(Theme::Light)),
            ("either", "Colours for any background", with_theme(Theme::DarkOrLight)),
            ("plain", "No colour", with_theme(Theme::NoColour)),
            match current_options.is_ascii {
                true => (
                    "Unicode",
                    "Draw with braille and box characters",
                    DisplayOptions { is_ascii: false, ..current_options },
                ),
                false => {
                    ("ASCII", "Draw with ASCII characters only", DisplayOptions { is_ascii: true, ..current_options })
                }
            },
            match current_options.is_mouse_disabled {
                true => (
                    "mouse on",
                    "Click and scroll in the workbench",
                    DisplayOptions { is_mouse_disabled: false, ..current_options },
                ),
                false => (
                    "mouse off",
                    "Let the terminal select text",
                    DisplayOptions { is_mouse_disabled: true, ..current_options },
                ),
            },
        ];
        let choice = |(label, detail, display_options): (&str, &str, DisplayOptions)| {
            MenuChoice::without_effect(label, detail, move |state| state.display_options = display_options)
                .ticked(display_options == current_options)
        };
        self.open_menu("Display", entries.map(choice).into());
    }
}
