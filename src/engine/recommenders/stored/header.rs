//! Encodes and decodes the safetensors header of a recommender's file: the metadata and the location of each tensor.

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde_json::{Value, json};

use crate::config::{GraphFilterParams, HalfLife, MinRating};
use crate::engine::recommenders::StoredModelKind;

const FORMAT: &str = "hothouse-factors";
pub const VERSION: u32 = 2;
const CHECKSUMS_TENSOR: &str = "checksums";
/// Each block of a tensor has its own checksum, so that a small read can be checked too.
pub const CHECKSUM_BLOCK_BYTES: usize = 16 << 10;
pub type Checksum = [u8; blake3::OUT_LEN];
/// The header has a single checksum, whatever its size.
const HEADER_CHECKSUM_BYTES: u64 = size_of::<Checksum>() as u64;

/// The tensors of a model file. Lists of varying length are concatenated, and an `…Ends` tensor has the offset at which
/// each list ends: `HistoryEnds`, for example, indexes `HistoryItems` and `HistoryValues`.
///
/// - `History…`: each user's training items.
/// - `NonTraining…`: each user's items that are in the interaction log but were not trained on.
/// - `NonTrainingUser…`: the users who are in the interaction log but have no training item.
/// - `ItemName…`: the items' display names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tensor {
    UserFactors,
    ItemFactors,
    UserIdEnds,
    ItemIdEnds,
    ItemNameEnds,
    HistoryEnds,
    NeighborEnds,
    NonTrainingEnds,
    NonTrainingUserIdEnds,
    HeldOutEnds,
    HistoryItems,
    HistoryValues,
    /// For each user-item pair of the histories, the number of times that it occurs in the interaction log.
    HistoryInteractionCounts,
    Popularity,
    NeighborItems,
    NeighborScores,
    NonTrainingItems,
    HeldOutItems,
    HeldOutValues,
    RecentPopularity,
    ItemScores,
    UserIdText,
    ItemIdText,
    ItemNameText,
    NonTrainingUserIdText,
}

impl Tensor {
    /// The tensor's name in the file.
    pub fn name(self) -> &'static str {
        let (_, name, _) = TENSORS[self as usize];
        name
    }

    /// Whether a model of this kind stores the tensor. No model has both vectors and neighbours, and a graph filter has
    /// vectors only for the items.
    pub fn is_stored_for(self, model_kind: StoredModelKind) -> bool {
        match self {
            Self::UserFactors => model_kind.has_user_vectors(),
            Self::ItemFactors => model_kind.has_item_vectors(),
            Self::ItemScores => model_kind == StoredModelKind::Popularity,
            Self::NeighborEnds | Self::NeighborItems | Self::NeighborScores => model_kind == StoredModelKind::Neighbors,
            _ => true,
        }
    }

    /// Whether the tensor only describes the interaction log, and not what was learned. The model's hash leaves such
    /// tensors out, and format version 1 does not have them.
    pub fn describes_log_only(self) -> bool {
        matches!(
            self,
            Self::NonTrainingEnds | Self::NonTrainingItems | Self::NonTrainingUserIdEnds | Self::NonTrainingUserIdText
        ) || matches!(self, Self::HeldOutEnds | Self::HeldOutItems | Self::HeldOutValues)
            || matches!(self, Self::HistoryInteractionCounts | Self::RecentPopularity)
    }
}

/// The tensors in file order, which is also the enum's order. Wider types come first, which keeps every tensor aligned.
pub const TENSORS: [(Tensor, &str, Dtype); 25] = [
    (Tensor::UserFactors, "user_factors", Dtype::F32),
    (Tensor::ItemFactors, "item_factors", Dtype::F32),
    (Tensor::UserIdEnds, "user_id_ends", Dtype::U64),
    (Tensor::ItemIdEnds, "item_id_ends", Dtype::U64),
    (Tensor::ItemNameEnds, "label_ends", Dtype::U64),
    (Tensor::HistoryEnds, "history_ends", Dtype::U64),
    (Tensor::NeighborEnds, "neighbor_ends", Dtype::U64),
    (Tensor::NonTrainingEnds, "seen_ends", Dtype::U64),
    (Tensor::NonTrainingUserIdEnds, "other_user_id_ends", Dtype::U64),
    (Tensor::HeldOutEnds, "held_out_ends", Dtype::U64),
    (Tensor::HistoryItems, "history_items", Dtype::U32),
    (Tensor::HistoryValues, "history_values", Dtype::F32),
    (Tensor::HistoryInteractionCounts, "history_rows", Dtype::U32),
    (Tensor::Popularity, "item_popularity", Dtype::U32),
    (Tensor::NeighborItems, "neighbor_items", Dtype::U32),
    (Tensor::NeighborScores, "neighbor_scores", Dtype::F32),
    (Tensor::NonTrainingItems, "seen_items", Dtype::U32),
    (Tensor::HeldOutItems, "held_out_items", Dtype::U32),
    (Tensor::HeldOutValues, "held_out_values", Dtype::F32),
    (Tensor::RecentPopularity, "item_recent_popularity", Dtype::U32),
    (Tensor::ItemScores, "item_scores", Dtype::F32),
    (Tensor::UserIdText, "user_id_text", Dtype::U8),
    (Tensor::ItemIdText, "item_id_text", Dtype::U8),
    (Tensor::ItemNameText, "label_text", Dtype::U8),
    (Tensor::NonTrainingUserIdText, "other_user_id_text", Dtype::U8),
];

/// The scalar parameters of a [`crate::engine::recommenders::Model`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ModelScalars {
    /// The kind of model, which decides the tensors that are stored. Its key in the file is `form`.
    pub model_kind: StoredModelKind,
    pub factor_count: usize,
    /// Added to every score. It is the mean rating for explicit feedback, and otherwise 0.
    pub score_offset: f64,
    /// Implicit ALS multiplies a pair's value by this to get its confidence.
    pub alpha: f64,
    pub l2: f64,
    /// The interaction value assumed for each item of a basket, which is a list of liked items given at prediction
    /// time.
    pub basket_item_value: f64,
    /// What the ratings were divided by for training.
    pub rating_divisor: f64,
    /// Whether items that a user already has may be recommended.
    pub include_seen: bool,
    /// The half-life with which the stored training values were decayed by age.
    pub half_life: HalfLife,
    /// Which ratings counted as liked. It is `Auto` if the file does not say.
    pub min_rating: MinRating,
    /// Present if, and only if, the kind is [`StoredModelKind::Graph`].
    pub graph_filter: Option<GraphFilterParams>,
}

impl ModelScalars {
    /// The number of floats stored for each user or item, including any bias and padding.
    pub fn vector_width(&self) -> usize {
        self.model_kind.vector_width(self.factor_count)
    }
}

/// Where a tensor is, in bytes from the start of the file.
#[derive(Debug, Clone, Copy, Default)]
pub struct TensorSpan {
    pub start: u64,
    pub bytes: u64,
    /// The file offset of the checksum of the tensor's first block.
    pub checksums_offset: u64,
}

#[derive(Debug, Clone)]
pub struct RecommenderHeader {
    pub scalars: ModelScalars,
    /// The model's hash, which identifies its learned parameters.
    pub hash: String,
    pub user_count: usize,
    pub item_count: usize,
    /// Indexed by [`Tensor`]. A tensor that the file lacks has an empty span.
    pub spans: [TensorSpan; TENSORS.len()],
    /// The file offset of the header's own checksum. The block checksums follow it.
    pub header_checksum_offset: u64,
    pub file_bytes: u64,
}

pub enum HeaderError {
    NotHothouse,
    /// The file has this format version, which is newer than `VERSION`.
    NewerVersion(u64),
    Damaged(&'static str),
}

/// Encodes everything that precedes the tensors. `tensor_bytes` has their sizes, in the order of [`TENSORS`].
pub fn encode(scalars: &ModelScalars, hash: &str, tensor_bytes: [u64; TENSORS.len()]) -> Vec<u8> {
    let ModelScalars {
        model_kind,
        factor_count,
        score_offset,
        alpha,
        l2,
        basket_item_value,
        rating_divisor,
        include_seen,
        half_life,
        min_rating,
        graph_filter,
    } = scalars;
    let mut header = json!({ "__metadata__": {
        "format": FORMAT, "version": VERSION.to_string(), "model_hash": hash, "form": model_kind,
        "factors": factor_count.to_string(), "offset": score_offset.to_string(), "alpha": alpha.to_string(),
        "l2": l2.to_string(), "basket_value": basket_item_value.to_string(),
        "rating_scale": rating_divisor.to_string(), "include_seen": include_seen.to_string(),
        "half_life": half_life.to_string(),
    }});
    match min_rating {
        MinRating::Auto => {}
        MinRating::Off => header["__metadata__"]["min_rating"] = "off".into(),
        MinRating::AtLeast(rating) => header["__metadata__"]["min_rating"] = rating.to_string().into(),
    }
    if let Some(GraphFilterParams { low_pass_weight, sharpening, sharpening_order }) = graph_filter {
        let metadata = &mut header["__metadata__"];
        metadata["low_pass"] = low_pass_weight.to_string().into();
        metadata["sharpening"] = sharpening.to_string().into();
        metadata["sharpening_order"] = sharpening_order.to_string().into();
    }
    let mut data_offset = 0;
    let mut add_tensor = |name: &str, dtype: Dtype, bytes: u64, width: Option<usize>| {
        let count = bytes / (dtype.bitsize() as u64 / 8);
        let shape = width.map_or(vec![count], |width| vec![count / width as u64, width as u64]);
        header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": [data_offset, data_offset + bytes] });
        data_offset += bytes;
    };
    for ((tensor, name, dtype), bytes) in
        TENSORS.into_iter().zip(tensor_bytes).filter(|((tensor, ..), _)| tensor.is_stored_for(*model_kind))
    {
        add_tensor(
            name,
            dtype,
            bytes,
            matches!(tensor, Tensor::UserFactors | Tensor::ItemFactors).then(|| scalars.vector_width()),
        );
    }
    let total_checksum_bytes = HEADER_CHECKSUM_BYTES + tensor_bytes.into_iter().map(checksum_bytes).sum::<u64>();
    add_tensor(CHECKSUMS_TENSOR, Dtype::U8, total_checksum_bytes, Some(size_of::<Checksum>()));

    let mut json = header.to_string().into_bytes();
    // Pad with spaces, so that the tensors start at a multiple of 64 bytes. The JSON follows its 8-byte length.
    json.resize((8 + json.len()).next_multiple_of(64) - 8, b' ');
    [&(json.len() as u64).to_le_bytes()[..], &json].concat()
}

/// `json` is the header without its first eight bytes, which give its length.
pub fn decode(json: &[u8]) -> Result<RecommenderHeader, HeaderError> {
    const UNREADABLE: HeaderError = HeaderError::Damaged("its header cannot be read");
    let header: Value = serde_json::from_slice(json).map_err(|_| UNREADABLE)?;
    let metadata = &header["__metadata__"];
    if metadata["format"] != FORMAT {
        return Err(HeaderError::NotHothouse);
    }
    match parse(&metadata["version"]).ok_or(UNREADABLE)? {
        version if version > u64::from(VERSION) => Err(HeaderError::NewerVersion(version)),
        _ => parse_header(metadata, &serde_json::from_slice(json).map_err(|_| UNREADABLE)?, 8 + json.len() as u64)
            .ok_or(HeaderError::Damaged("its tensors do not fit together")),
    }
}

/// `data_start` is the file offset of the first tensor. Returns `None` if the header is incomplete or inconsistent.
fn parse_header(metadata: &Value, tensors: &Metadata, data_start: u64) -> Option<RecommenderHeader> {
    let is_version_1 = parse::<u32>(&metadata["version"])? < 2;
    let scalars = parse_scalars(metadata, is_version_1)?;
    // The limit keeps arithmetic on file offsets from overflowing.
    let file_bytes = data_start.checked_add(tensors.data_len() as u64).filter(|bytes| *bytes < 1 << 62)?;
    let header_checksum_offset = data_start + tensors.info(CHECKSUMS_TENSOR)?.data_offsets.0 as u64;

    let (mut spans, mut next_checksum_offset) =
        ([TensorSpan::default(); TENSORS.len()], header_checksum_offset + HEADER_CHECKSUM_BYTES);
    // A later version may add tensors. Unknown tensors and their checksums are skipped.
    for name in tensors.offset_keys().into_iter().filter(|name| name != CHECKSUMS_TENSOR) {
        let (start, end) = tensors.info(&name)?.data_offsets;
        let span = TensorSpan {
            start: data_start + start as u64,
            bytes: (end - start) as u64,
            checksums_offset: next_checksum_offset,
        };
        if let Some(index) = TENSORS.iter().position(|(_, known_name, _)| *known_name == name) {
            spans[index] = span;
        }
        next_checksum_offset += checksum_bytes(span.bytes);
    }

    let shapes = TENSORS.map(|(_, name, dtype)| Some(&tensors.info(name).filter(|info| info.dtype == dtype)?.shape));
    let row_count = |tensor: Tensor| shapes[tensor as usize]?.first().copied();
    let (user_count, item_count, pair_count) =
        (row_count(Tensor::UserIdEnds)?, row_count(Tensor::ItemIdEnds)?, row_count(Tensor::HistoryItems)?);
    let non_training_user_count = row_count(Tensor::NonTrainingUserIdEnds).unwrap_or(0);
    let is_list_as_long_as = |shape: &[usize], other: Tensor| shape == row_count(other).as_slice();
    // Where a shape of `[0]` is allowed, the tensor is optional and may be empty.
    let has_valid_shapes = TENSORS.iter().zip(shapes).all(|((tensor, ..), shape)| {
        if !tensor.is_stored_for(scalars.model_kind) || (is_version_1 && tensor.describes_log_only()) {
            return shape.is_none();
        }
        shape.is_some_and(|shape| match tensor {
            Tensor::UserFactors => *shape == [user_count, scalars.vector_width()],
            Tensor::ItemFactors => *shape == [item_count, scalars.vector_width()],
            Tensor::NeighborItems | Tensor::NeighborScores => is_list_as_long_as(shape, Tensor::NeighborItems),
            Tensor::UserIdEnds | Tensor::HistoryEnds => *shape == [user_count],
            Tensor::ItemIdEnds | Tensor::Popularity | Tensor::NeighborEnds | Tensor::ItemScores => {
                *shape == [item_count]
            }
            Tensor::ItemNameEnds | Tensor::RecentPopularity => *shape == [item_count] || *shape == [0],
            Tensor::HistoryInteractionCounts => *shape == [pair_count] || *shape == [0],
            Tensor::HeldOutEnds => *shape == [user_count] || *shape == [0],
            Tensor::HeldOutItems | Tensor::HeldOutValues => is_list_as_long_as(shape, Tensor::HeldOutItems),
            Tensor::HistoryItems | Tensor::HistoryValues => *shape == [pair_count],
            Tensor::NonTrainingEnds => *shape == [user_count + non_training_user_count] || *shape == [0],
            Tensor::NonTrainingItems | Tensor::NonTrainingUserIdEnds | Tensor::NonTrainingUserIdText => {
                shape.len() == 1
            }
            Tensor::UserIdText | Tensor::ItemIdText | Tensor::ItemNameText => shape.len() == 1,
        })
    });
    let hash = metadata["model_hash"].as_str()?.to_owned();
    let has_valid_counts = [user_count, item_count].iter().all(|count| (1..=u32::MAX as usize).contains(count));
    let checksums_end_the_file = next_checksum_offset == file_bytes;
    (has_valid_shapes && has_valid_counts && checksums_end_the_file).then_some(RecommenderHeader {
        scalars,
        hash,
        user_count,
        item_count,
        spans,
        header_checksum_offset,
        file_bytes,
    })
}

/// `None` if a value is missing or invalid.
fn parse_scalars(metadata: &Value, is_version_1: bool) -> Option<ModelScalars> {
    let number = |key: &str| parse::<f64>(&metadata[key]).filter(|number| number.is_finite());
    let model_kind: StoredModelKind = serde_json::from_value(metadata["form"].clone()).ok()?;
    let graph_filter = match model_kind {
        StoredModelKind::Graph => Some(GraphFilterParams {
            low_pass_weight: number("low_pass")?,
            sharpening: number("sharpening")?,
            sharpening_order: parse(&metadata["sharpening_order"])
                .filter(|order| *order <= GraphFilterParams::MAX_SHARPENING_ORDER)?,
        }),
        _ => None,
    };
    let factor_count: u16 = parse(&metadata["factors"])?;
    let has_factors = factor_count > 0;
    if has_factors != model_kind.has_item_vectors() {
        return None;
    }
    Some(ModelScalars {
        model_kind,
        factor_count: factor_count.into(),
        score_offset: number("offset")?,
        alpha: number("alpha")?,
        l2: number("l2")?,
        basket_item_value: number("basket_value")?,
        rating_divisor: if is_version_1 { 1.0 } else { number("rating_scale").filter(|scale| *scale > 0.0)? },
        include_seen: !is_version_1 && parse::<bool>(&metadata["include_seen"])?,
        half_life: if is_version_1 { HalfLife::Off } else { parse(&metadata["half_life"])? },
        min_rating: match metadata["min_rating"].as_str() {
            None => MinRating::Auto,
            Some("off") => MinRating::Off,
            Some(_) => MinRating::AtLeast(number("min_rating")?),
        },
        graph_filter,
    })
}

/// The total size of the block checksums that cover `bytes` bytes of a tensor.
pub fn checksum_bytes(bytes: u64) -> u64 {
    bytes.div_ceil(CHECKSUM_BLOCK_BYTES as u64) * size_of::<Checksum>() as u64
}

pub fn checksum(block: &[u8]) -> Checksum {
    blake3::hash(block).into()
}

/// Parses a metadata value. safetensors allows only strings there, so numbers are stored as text.
fn parse<Number: std::str::FromStr>(text: &Value) -> Option<Number> {
    text.as_str()?.parse().ok()
}
