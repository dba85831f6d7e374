//! Turns a model's outputs into prediction and probability columns, using the target's class names.

use crate::data::{ColumnType, Field, TargetSpec, Values};
use crate::support::warning::{Warning, WarningKind};

impl Field {
    pub fn unseen_category_warning(&self, row_count: u64) -> Warning {
        let (name, rows) = (crate::support::text::quote(&self.name), crate::support::units::counted(row_count, "row"));
        Warning::new(
            WarningKind::UnseenCategories,
            format!("column {name} has a category unseen in training in {rows}, read as missing"),
        )
    }
}

/// The columns of a table of predictions: `prediction`, and for a classifier `probability_CLASS` for each class.
pub struct PredictionColumns {
    fields: Vec<Field>,
    /// The class names. Empty unless the model is a classifier.
    classes: Vec<String>,
    /// Each class as an integer, if the class names are all integers or all booleans.
    class_values: Option<Vec<i64>>,
}

impl PredictionColumns {
    pub fn new(target: &TargetSpec) -> Self {
        let classes = target.classes.clone();
        // A class name counts as an integer or a boolean only if that value prints as the same text, so 007 and TRUE
        // stay text.
        let as_integer = |class: &String| class.parse().ok().filter(|integer: &i64| integer.to_string() == *class);
        let integers: Option<Vec<_>> = classes.iter().map(as_integer).collect();
        let booleans: Option<Vec<_>> = classes.iter().map(|class| class.parse::<bool>().ok().map(i64::from)).collect();
        let kind = match (&integers, &booleans) {
            (Some(_), _) => ColumnType::Number,
            (_, Some(_)) => ColumnType::Boolean,
            _ => ColumnType::Category,
        };
        let probability_field = |class| Field { name: format!("probability_{class}"), kind: ColumnType::Number };
        let prediction = Field { name: "prediction".to_owned(), kind };
        let fields = std::iter::once(prediction).chain(classes.iter().map(probability_field)).collect();
        Self { fields, classes, class_values: integers.or(booleans) }
    }

    /// The columns for a prediction interval's bounds. They come after the `prediction` column.
    pub fn interval_fields() -> [Field; 2] {
        ["lower", "upper"].map(|name| Field { name: name.to_owned(), kind: ColumnType::Number })
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Builds the output columns. `outputs` is row-major, with one value per row or one probability per class. A row's
    /// predicted class is written as missing if its probabilities are missing.
    pub fn build_columns(&self, outputs: Vec<f64>, predicted_classes: &[usize]) -> Vec<Values> {
        let class_count = self.classes.len();
        if class_count == 0 {
            return vec![Values::F64(outputs)];
        }
        let probability_column =
            |class| Values::F64(outputs.iter().skip(class).step_by(class_count).copied().collect());
        let has_probabilities = |row: usize| !outputs[row * class_count].is_nan();
        let predicted_classes =
            predicted_classes.iter().enumerate().map(|(row, &class)| has_probabilities(row).then_some(class));
        std::iter::once(self.class_column(predicted_classes)).chain((0..class_count).map(probability_column)).collect()
    }

    /// The column of true values: a data set's targets, converted to the type of the `prediction` column.
    pub fn actual_column(&self, targets: &[f64]) -> Values {
        if self.classes.is_empty() {
            return Values::F64(targets.to_vec());
        }
        self.class_column(targets.iter().map(|&class| Some(class as usize)))
    }

    /// Converts class indices to a column of class names, or of the integers that those names spell.
    fn class_column(&self, classes: impl Iterator<Item = Option<usize>>) -> Values {
        match &self.class_values {
            Some(values) => {
                Values::I64(classes.map(|class| class.map_or(Values::MISSING_INTEGER, |class| values[class])).collect())
            }
            None => Values::Text {
                codes: classes.map(|class| class.map_or(Values::MISSING_CODE, |class| class as u32)).collect(),
                levels: self.classes.clone(),
            },
        }
    }
}
