//! Display options for the terminal: the theme, ASCII drawing and mouse capture.

use super::{Choice, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct DisplayOptions {
    pub theme: Theme,
    pub is_ascii: bool,
    /// Whether mouse capture is off, so that the terminal selects text as usual.
    pub leaves_mouse: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Theme {
    /// The background is unknown, so the colours are readable on both dark and light.
    #[default]
    Either,
    Dark,
    Light,
    Plain,
}

impl DisplayOptions {
    /// Whether curves can be told apart by their colour.
    pub fn has_colour(self) -> bool {
        self.theme != Theme::Plain
    }
}

impl State {
    pub(super) fn open_display_menu(&mut self) {
        let now = self.look;
        let themed = |theme| DisplayOptions { theme, ..now };
        let looks = [
            ("dark", "Brighter colours, for a dark background", themed(Theme::Dark)),
            ("light", "Deeper colours, for a light background", themed(Theme::Light)),
            ("either", "Colours that read on both", themed(Theme::Either)),
            ("plain", "No colour", themed(Theme::Plain)),
            match now.is_ascii {
                true => ("Unicode", "Draw with braille and box characters", DisplayOptions { is_ascii: false, ..now }),
                false => ("ASCII", "Draw with ASCII characters alone", DisplayOptions { is_ascii: true, ..now }),
            },
            match now.leaves_mouse {
                true => {
                    ("mouse on", "Click and scroll in the workbench", DisplayOptions { leaves_mouse: false, ..now })
                }
                false => ("mouse off", "Let the terminal select text", DisplayOptions { leaves_mouse: true, ..now }),
            },
        ];
        let choice = |(label, detail, look): (&str, &str, DisplayOptions)| {
            Choice::setting(label, detail, move |state| state.look = look).ticked(look == now)
        };
        self.offer("Look", looks.map(choice).into());
    }
}
