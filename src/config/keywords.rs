//! Settings whose value is one of a few words, in any letter case.

use std::fmt;
use std::str::FromStr;

use toml_edit::Value;

use super::value_types::{InvalidValue, ValueType, scalar_text};
use super::{
    DeviceChoice, Feedback, GpuSet, Metric, NegativeSampling, OutlierTreatment, Similarity, SplitColumnUse,
    SplitMethod, ValueTransform, WeightKind,
};

/// The words that a setting accepts, and the value of type `T` that each stands for.
pub struct Keywords<T: 'static> {
    /// Each value with its names: Hothouse's own first, and then any aliases, such as other libraries' names.
    pub names_by_value: &'static [(T, &'static [&'static str])],
}

impl<T> Keywords<T> {
    pub const fn of(names_by_value: &'static [(T, &'static [&'static str])]) -> Self {
        Self { names_by_value }
    }
}

impl<T: Copy + PartialEq> Keywords<T> {
    /// Hothouse's own name for the value.
    pub fn keyword_for(&self, value: T) -> &'static str {
        self.names_by_value.iter().find(|(candidate, _)| *candidate == value).map_or("", |(_, names)| names[0])
    }
}

pub const SIMILARITIES: Keywords<Similarity> = Keywords::of(&[
    (Similarity::Rp3Beta, &["rp3beta", "rp3"]),
    (Similarity::Cosine, &["cosine"]),
    (Similarity::Tfidf, &["tfidf", "tf-idf", "tf_idf"]),
    (Similarity::Bm25, &["bm25"]),
]);

pub const FEEDBACKS: Keywords<Feedback> =
    Keywords::of(&[(Feedback::Implicit, &["implicit"]), (Feedback::Explicit, &["explicit"])]);

pub const NEGATIVE_SAMPLINGS: Keywords<NegativeSampling> =
    Keywords::of(&[(NegativeSampling::Uniform, &["uniform"]), (NegativeSampling::Popular, &["popular"])]);

pub const WEIGHT_KINDS: Keywords<WeightKind> = Keywords::of(&[
    (WeightKind::Relative, &["relative"]),
    (WeightKind::Counts, &["counts"]),
    (WeightKind::Detect, &["detect"]),
]);

pub const OUTLIER_TREATMENTS: Keywords<OutlierTreatment> =
    Keywords::of(&[(OutlierTreatment::Clip, &["clip"]), (OutlierTreatment::Keep, &["keep"])]);

pub const VALUE_TRANSFORMS: Keywords<ValueTransform> = Keywords::of(&[
    (ValueTransform::Raw, &["raw"]),
    (ValueTransform::Log, &["log"]),
    (ValueTransform::Binary, &["binary"]),
]);

pub const SPLIT_METHODS: Keywords<SplitMethod> = Keywords::of(&[
    (SplitMethod::Random, &["random"]),
    (SplitMethod::Stratified, &["stratified"]),
    (SplitMethod::Latest, &["latest"]),
    (SplitMethod::Time, &["time"]),
    (SplitMethod::Group, &["group"]),
    (SplitMethod::None, &["none"]),
]);

/// Whether the column that splits the rows is also a feature. `calendar` uses only parts of a time, such as its
/// weekday.
pub const SPLIT_COLUMN_USES: Keywords<SplitColumnUse> = Keywords::of(&[
    (SplitColumnUse::No, &["no", "false"]),
    (SplitColumnUse::Calendar, &["calendar"]),
    (SplitColumnUse::Yes, &["yes", "true"]),
]);

pub const METRICS: Keywords<Metric> = Keywords::of(&[
    (Metric::Rmse, &["rmse", "l2_root"]),
    (Metric::Mae, &["mae", "l1"]),
    (Metric::R2, &["r2"]),
    (Metric::Pinball, &["pinball", "quantile"]),
    (Metric::Deviance, &["deviance"]),
    (Metric::Logloss, &["logloss", "log_loss", "mlogloss", "binary_logloss", "multi_logloss"]),
    (Metric::Accuracy, &["accuracy"]),
    (Metric::Auc, &["auc", "roc_auc"]),
    (Metric::PrAuc, &["pr_auc", "average_precision"]),
]);

impl<T: Copy + PartialEq + Sync> ValueType for Keywords<T> {
    type Parsed = T;

    fn read(&self, value: &Value) -> Result<T, InvalidValue> {
        let word = scalar_text(value)?.trim().to_lowercase();
        match self.names_by_value.iter().find(|(_, names)| names.contains(&word.as_str())) {
            Some((parsed, _)) => Ok(*parsed),
            None => Err(InvalidValue::NotAllowed),
        }
    }

    fn write(&self, parsed: &T) -> Option<Value> {
        Some(self.keyword_for(*parsed).into())
    }

    fn valid_values_text(&self) -> String {
        match self.choices().as_slice() {
            [leading @ .., last] if !leading.is_empty() => format!("{} or {last}", leading.join(", ")),
            only => only.concat(),
        }
    }

    fn choices(&self) -> Vec<&'static str> {
        self.names_by_value.iter().map(|(_, names)| names[0]).collect()
    }
}

/// The value type of one metric: a name in [`METRICS`], or a ranking metric with its cutoff, such as `ndcg@10`.
pub struct MetricType;

impl ValueType for MetricType {
    type Parsed = Metric;

    fn read(&self, value: &Value) -> Result<Metric, InvalidValue> {
        match Metric::try_from(scalar_text(value)?.replace(' ', "").to_lowercase()) {
            Ok(ranking @ Metric::Ranking(..)) => Ok(ranking),
            _ => METRICS.read(value),
        }
    }

    fn write(&self, parsed: &Metric) -> Option<Value> {
        // A matrix factorization always reports its loss, so no config lists it.
        (*parsed != Metric::Loss).then(|| parsed.name().into())
    }

    fn valid_values_text(&self) -> String {
        let (simple_metrics, max_k) =
            (METRICS.choices().join(", "), crate::support::units::count(Metric::MAX_K.into()));
        format!(
            "{simple_metrics}, recall@K, precision@K, ndcg@K, map@K, hit_rate@K, mrr@K, popularity@K or coverage@K, with K from 1 to {max_k}"
        )
    }
}

/// The value type of `device`.
pub struct DeviceChoiceType;

impl ValueType for DeviceChoiceType {
    type Parsed = DeviceChoice;

    fn read(&self, value: &Value) -> Result<DeviceChoice, InvalidValue> {
        scalar_text(value)?.parse().map_err(|_| InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &DeviceChoice) -> Option<Value> {
        Some(parsed.to_string().into())
    }

    fn valid_values_text(&self) -> String {
        "auto, cpu, cuda, cuda:N, a list such as cuda:0,1, or cuda:all".to_owned()
    }

    fn choices(&self) -> Vec<&'static str> {
        vec!["auto", "cpu", "cuda", "cuda:all"]
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase();
        let (kind, gpu_list) = word.split_once(':').map_or((word.as_str(), None), |(kind, list)| (kind, Some(list)));
        let device = match (kind, gpu_list) {
            ("auto", None) => Some(Self::Auto),
            ("cpu", None) => Some(Self::Cpu),
            ("cuda" | "gpu", Some("all")) => Some(Self::SeveralGpus(GpuSet::ALL)),
            ("cuda" | "gpu", Some(list)) if list.contains(',') => {
                // Gives `None` for a GPU number that is repeated, or is too large for the mask.
                let add_gpu = |gpu_mask: u64, gpu: &str| {
                    let bit = 1u64.checked_shl(gpu.trim().trim_start_matches("cuda:").parse().ok()?)?;
                    (gpu_mask & bit == 0).then_some(gpu_mask | bit)
                };
                list.split(',').try_fold(0, add_gpu).map(|gpu_mask| Self::SeveralGpus(GpuSet(gpu_mask)))
            }
            ("cuda" | "gpu", Some(ordinal)) => ordinal.parse().ok().map(|ordinal| Self::Cuda(Some(ordinal))),
            ("cuda" | "gpu", None) => Some(Self::Cuda(None)),
            _ => None,
        };
        device.ok_or_else(|| format!("the device must be {}", DeviceChoiceType.valid_values_text()))
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => formatter.write_str("auto"),
            Self::Cpu => formatter.write_str("cpu"),
            Self::Cuda(None) => formatter.write_str("cuda"),
            Self::Cuda(Some(ordinal)) => write!(formatter, "cuda:{ordinal}"),
            Self::SeveralGpus(gpus) => match gpus.ordinals() {
                Some(ordinals) => {
                    write!(formatter, "cuda:{}", Vec::from_iter(ordinals.iter().map(usize::to_string)).join(","))
                }
                None => formatter.write_str("cuda:all"),
            },
        }
    }
}
