//! The screens, one for each tab. Each screen's folder has its state, its key bindings, its event handlers (`update`)
//! and its drawing code (`view`). Its `mod.rs` joins them in a [`Screen`]. Only the views draw, and nothing here does
//! I/O.

pub mod curves;
pub mod data;
mod definition;
pub mod gpu;
pub mod live;
mod pending;
pub mod results;
pub mod runs;
pub mod setup;

pub use definition::{LineEditFn, Pane, Screen, TextField};

/// Declares [`Tab`] from one list, so that no tab can lack a screen or be missing from the header.
macro_rules! tabs {
    ($($(#[$attribute:meta])* $tab:ident => $screen:path,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
        pub enum Tab {
            $($(#[$attribute])* $tab,)*
        }

        impl Tab {
            /// In the order that the header bar shows them.
            pub const ALL: &[Self] = &[$(Self::$tab),*];

            pub fn screen(self) -> &'static Screen {
                match self {
                    $(Self::$tab => &$screen,)*
                }
            }
        }
    };
}

tabs! {
    #[default]
    Data => data::SCREEN,
    Setup => setup::SCREEN,
    Live => live::SCREEN,
    Runs => runs::SCREEN,
    Results => results::SCREEN,
    Gpu => gpu::SCREEN,
}

/// The pane, text field or dialog that has keyboard focus.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    /// The file picker.
    Picker,
    /// The Data tab's list of a table's columns.
    Columns,
    /// The Data tab's full-screen view of a table's rows.
    Rows,
    /// The settings form of the Setup tab.
    Form,
    /// The curves and status of one training run.
    Live,
    Runs,
    /// The trials of a hyperparameter sweep.
    Sweep,
    /// The runs that are queued for a device.
    Queue,
    /// The comparison of several runs.
    Compare,
    /// The Results pane for a recommender, or when there is no model.
    Results,
    /// The Results pane for trees.
    TreeAnalysis,
    Gpu,
    /// The view of the histogram pool: the memory slots that hold a run's gradient histograms.
    Pool,
    FileFilter,
    RunFilter,
    ColumnSearch,
    /// The editor for a row filter or a derived column.
    Expression,
    SettingSearch,
    SettingValue,
    /// The text field that looks up one of a recommender's users or items.
    LookupSearch,
    /// A dialog that asks for one line of text.
    Prompt,
    Menu,
    /// A menu that is filtered by typing.
    MenuSearch,
    /// A dialog that asks for confirmation.
    Confirm,
    /// A dialog of scrollable text.
    TextPage,
}

/// Decides which of the key bindings that all screens share apply to a focus.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FocusKind {
    /// A pane whose arrow keys move a cursor or scroll.
    ListPane,
    /// A pane with no list to move through.
    StaticPane,
    TextField,
    ListDialog,
    ConfirmDialog,
}

impl Focus {
    fn kind(self) -> FocusKind {
        match self {
            Self::Picker
            | Self::Columns
            | Self::Rows
            | Self::Form
            | Self::Pool
            | Self::Runs
            | Self::Sweep
            | Self::Queue
            | Self::Compare
            | Self::Results
            | Self::TreeAnalysis
            | Self::Gpu => FocusKind::ListPane,
            Self::Live => FocusKind::StaticPane,
            Self::FileFilter
            | Self::RunFilter
            | Self::ColumnSearch
            | Self::Expression
            | Self::SettingSearch
            | Self::SettingValue
            | Self::LookupSearch
            | Self::MenuSearch
            | Self::Prompt => FocusKind::TextField,
            Self::Menu | Self::TextPage => FocusKind::ListDialog,
            Self::Confirm => FocusKind::ConfirmDialog,
        }
    }

    pub fn is_pane(self) -> bool {
        matches!(self.kind(), FocusKind::ListPane | FocusKind::StaticPane)
    }

    pub fn has_list_navigation(self) -> bool {
        matches!(self.kind(), FocusKind::ListPane | FocusKind::ListDialog)
    }

    pub fn is_text_field(self) -> bool {
        self.kind() == FocusKind::TextField
    }
}
