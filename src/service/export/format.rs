//! The formats in which a run can be exported.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ExportFormat {
    Config,
    Model,
    Factors,
    Xgboost,
    Onnx,
    Curves,
    Report,
}

impl ExportFormat {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn help(self) -> &'static str {
        match self {
            Self::Config => "Short TOML that trains the same model again, and that `replay` checks anywhere",
            Self::Model => "One file that stands in for the run: JSON for trees, safetensors for a factorization",
            Self::Factors => "Users and items with their ids, biases and vectors, as .parquet, .csv or .jsonl",
            Self::Xgboost => "Trees as XGBoost's JSON, with a schema and a Python scorer for raw rows beside it",
            Self::Onnx => "Trees as one ONNX file that takes the raw columns, for onnxruntime in any language",
            Self::Curves => "The scores of every round, as .csv, .parquet or .jsonl",
            Self::Report => "One HTML page with plots, scores and configs",
        }
    }

    /// Whether one export in this format can hold several runs, or a sweep.
    pub fn takes_several_runs(self) -> bool {
        matches!(self, Self::Curves | Self::Report)
    }
}
