//! Tests saving, reading and comparing recommender files. Other tests also use its example models and naive ranker.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};

use bytemuck::cast_slice;
use safetensors::SafeTensors;
use tempfile::TempDir;

use super::header::{self, CHECKSUM_BLOCK_BYTES, TENSORS};
use super::*;
use crate::data::{Interactions, NonTrainingPairs};
use crate::engine::matrix::Engine;
use crate::engine::recommenders::device::{Ranker, RankingDevice, ScoredIndex};
use crate::engine::recommenders::{FactorModel, Model, StoredModelKind};
use crate::support::random::mix;

/// Builds a model with random vectors, and its interactions. User `u` liked items `u` and `u + 3`, and disliked item
/// `u + 5`.
pub fn example_model(kind: StoredModelKind, users: usize, items: usize, factors: usize) -> (FactorModel, Interactions) {
    let width = kind.vector_width(factors);
    let random_vectors = |rows: usize, seed: u64, ones_column: Option<usize>, used_columns: usize| {
        let value = |index: usize| match index % width {
            column if Some(column) == ones_column => 1.0,
            column if column < used_columns => (mix(index as u64 * 2 + seed) % 2001) as f32 / 1000.0 - 1.0,
            _ => 0.0,
        };
        Factors { width, values: (0..rows * width).map(value).collect() }
    };
    // A constant column is always 1, and multiplies the other vector's bias. Columns past `used_columns` are padding.
    let (user_ones_column, item_ones_column, used_columns, offset) = match kind {
        StoredModelKind::ExplicitAls => (Some(factors + 1), Some(factors), factors + 2, 3.1),
        StoredModelKind::Bpr => (Some(factors), None, factors + 1, 0.0),
        _ => (None, None, factors, 0.0),
    };
    let pairs = (0..users).map(|user| {
        let pairs =
            [(0, 2.0), (3, 4.0), (5, -1.0)].map(|(item_offset, value)| (((user + item_offset) % items) as u32, value));
        std::collections::BTreeMap::from(pairs)
    });
    let interactions = Interactions {
        users: (0..users).map(|user| user.to_string()).collect(),
        items: (0..items).map(|item| format!("i{item}")).collect(),
        item_names: Some(
            (0..items).map(|item| if item == 1 { String::new() } else { format!("Thé {item}") }).collect(),
        ),
        train: SparseRows::from_rows(items, pairs),
        train_interaction_counts: None,
        train_pair_ages: None,
        valid: SparseRows::from_rows(items, (0..users).map(|_| [])),
        non_training_pairs: Default::default(),
    };
    let (users, items) = (
        random_vectors(users, /* seed */ 0, user_ones_column, used_columns),
        random_vectors(items, /* seed */ 1, item_ones_column, used_columns),
    );
    (
        FactorModel { score_offset: offset, alpha: 5.0, l2: 0.1, ..FactorModel::new(kind, factors, users, items) },
        interactions,
    )
}

/// Saves the model and opens it again. The temporary folder is deleted, but the open file stays readable.
pub fn save_and_open(model: &FactorModel, interactions: &Interactions) -> StoredModel {
    let folder = TempDir::new().unwrap();
    let hash = save(&folder.path().join("model"), &Model::of_factors(model), interactions).unwrap();
    let stored = StoredModel::open(&folder.path().join("model")).unwrap();
    assert_eq!(stored.hash(), hash);
    stored
}

/// Ranks items by scoring every one and sorting.
pub struct NaiveDevice;

impl RankingDevice for NaiveDevice {
    fn ranker<'a>(&self, items: &'a Factors, allowed: Option<&'a [bool]>) -> Result<Box<dyn Ranker + 'a>> {
        Ok(Box::new(NaiveRanker { items, allowed }))
    }

    fn matrix_engine(&self) -> Result<Engine> {
        panic!("a model of factors needs no matrix engine")
    }
}

struct NaiveRanker<'a> {
    items: &'a Factors,
    /// Whether each item may be recommended.
    allowed: Option<&'a [bool]>,
}

impl Ranker for NaiveRanker<'_> {
    fn top_k(&mut self, queries: &[f32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        let list = |(query, excluded): (&[f32], &&[u32])| {
            let allowed_items = (0..self.items.rows()).filter(|&item| self.allowed.is_none_or(|allowed| allowed[item]));
            let scored = allowed_items
                .map(|item| (item as u32, self.items.row(item).iter().zip(query).map(|(x, y)| x * y).sum()));
            let mut list: Vec<ScoredIndex> = scored.filter(|(item, _)| !excluded.contains(item)).collect();
            list.sort_by(|a, b| b.1.total_cmp(&a.1));
            list.into_iter().take(k).collect()
        };
        Ok(queries.chunks(self.items.width).zip(excluded).map(list).collect())
    }
}

fn bytes_of(model: &StoredModel) -> Vec<u8> {
    let mut bytes = Vec::new();
    model.copy_to(&mut bytes).unwrap();
    bytes
}

/// Opens these bytes and reads all that they hold.
fn read_everything(bytes: &[u8]) -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    let model = StoredModel::open(file.path())?;
    for side in [Side::Users, Side::Items] {
        model.ids(side, model.full_range(side))?;
        model.vectors(side, model.full_range(side))?;
    }
    model.display_names(model.full_range(Side::Items))?;
    model.histories(model.full_range(Side::Users))?;
    model.popularity().map(drop)
}

#[test]
fn saved_tensors_are_read_back_in_full_and_by_range() {
    // Vectors of 80 bytes straddle the checksum blocks, and the user vectors are read by more than one parallel task.
    let (model, interactions) =
        example_model(StoredModelKind::ExplicitAls, /* users */ 5000, /* items */ 40, /* factors */ 17);
    let stored = save_and_open(&model, &interactions);
    let scalars = ModelScalars {
        model_kind: StoredModelKind::ExplicitAls,
        factor_count: 17,
        score_offset: 3.1,
        alpha: 5.0,
        l2: 0.1,
        basket_item_value: 4.0,
        rating_divisor: 1.0,
        include_seen: false,
        half_life: crate::config::HalfLife::Off,
        min_rating: crate::config::MinRating::Auto,
        graph_filter: None,
    };
    assert_eq!(*stored.scalars(), scalars);
    assert_eq!(stored.vectors(Side::Users, 0..5000).unwrap(), model.users);
    assert_eq!(stored.vectors(Side::Items, 0..40).unwrap(), model.items);
    assert_eq!(stored.ids(Side::Items, 0..40).unwrap(), interactions.items);
    assert_eq!(stored.display_names(0..40).unwrap(), interactions.item_names);
    assert_eq!(stored.histories(0..5000).unwrap(), interactions.train);
    for user in [0, 1, 9, 10, 204, 2047, 2048, 4999] {
        assert_eq!(stored.position(Side::Users, &user.to_string()).unwrap(), Some(user));
        assert_eq!(stored.vectors(Side::Users, user..user + 1).unwrap().values, model.users.row(user));
        assert_eq!(stored.histories(user..user + 1).unwrap().row(0), interactions.train.row(user));
    }
    for unknown in ["", "007", "5000", "é", "99999"] {
        assert_eq!(stored.position(Side::Users, unknown).unwrap(), None);
    }
}

#[test]
fn pairs_not_trained_on_are_read_back_and_do_not_change_the_hash() {
    let (model, mut interactions) =
        example_model(StoredModelKind::Bpr, /* users */ 2, /* items */ 7, /* factors */ 2);
    let without_non_training_pairs = save_and_open(&model, &interactions);
    // User 0 has no such pair, user 1 has items 0 and 2, and `ed`, who is not in the model, has item 5.
    interactions.non_training_pairs = NonTrainingPairs {
        non_training_users: ["ed"].into_iter().collect(),
        row_ends: vec![0, 2, 3],
        items: vec![0, 2, 5],
    };
    let with_non_training_pairs = save_and_open(&model, &interactions);
    assert_eq!(with_non_training_pairs.non_training_items(0..2).unwrap(), [vec![], vec![0, 2]]);
    assert_eq!(with_non_training_pairs.items_of_non_training_user("ed").unwrap(), Some(vec![5]));
    assert_eq!(with_non_training_pairs.items_of_non_training_user("1").unwrap(), None);
    assert_eq!(with_non_training_pairs.hash(), without_non_training_pairs.hash());

    // The model's items are 0 to 6.
    interactions.non_training_pairs.items[1] = 7;
    assert!(save_and_open(&model, &interactions).non_training_items(1..2).unwrap_err().to_string().contains("damaged"));
}

#[test]
fn a_dislike_adds_no_popularity_but_a_low_rating_does() {
    for (kind, popularity) in
        [(StoredModelKind::Bpr, [1, 1, 0, 1, 1, 0, 0]), (StoredModelKind::ExplicitAls, [1, 1, 0, 1, 1, 1, 1])]
    {
        let (model, interactions) = example_model(kind, /* users */ 2, /* items */ 7, /* factors */ 2);
        assert_eq!(save_and_open(&model, &interactions).popularity().unwrap(), popularity);
    }
}

#[test]
fn the_file_is_private_and_standard_safetensors() {
    let ((model, mut interactions), folder) =
        (example_model(StoredModelKind::Bpr, /* users */ 9, /* items */ 7, /* factors */ 4), TempDir::new().unwrap());
    interactions.item_names = None;
    let path = folder.path().join("model");
    save(&path, &Model::of_factors(&model), &interactions).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    let (bytes, stored) = (fs::read(&path).unwrap(), StoredModel::open(&path).unwrap());
    let items = SafeTensors::deserialize(&bytes).unwrap().tensor("item_factors").unwrap();
    // Each of the 7 items has 4 factors and a bias, padded to 8 floats.
    assert_eq!((items.shape(), items.data()), (&[7, 8][..], cast_slice(&model.items.values)));
    assert_eq!((bytes_of(&stored), stored.display_names(0..7).unwrap()), (bytes, None));
}

#[test]
fn the_hash_covers_only_what_affects_recommendations() {
    let hash = |change: fn(&mut FactorModel, &mut Interactions)| {
        let (mut model, mut interactions) =
            example_model(StoredModelKind::ImplicitAls, /* users */ 9, /* items */ 7, /* factors */ 4);
        change(&mut model, &mut interactions);
        save_and_open(&model, &interactions).hash().to_owned()
    };
    let original = hash(|_, _| {});
    assert_eq!(hash(|_, interactions| interactions.item_names = None), original);
    assert_eq!(hash(|_, interactions| interactions.valid = interactions.train.clone()), original);
    let changes: [fn(&mut FactorModel, &mut Interactions); 7] = [
        |model, _| model.users.values[35] += 1.0,
        |model, _| model.items.values[0] += 1.0,
        |model, _| model.score_offset = 1.0,
        |model, _| model.alpha = 1.0,
        |model, _| model.l2 = 1.0,
        |_, interactions| interactions.train.indices[2] = 6,
        |_, interactions| interactions.items.text = interactions.items.text.replace('i', "j"),
    ];
    changes.into_iter().for_each(|change| assert_ne!(hash(change), original));
}

#[test]
fn any_changed_byte_or_truncation_is_refused() {
    let (model, interactions) =
        example_model(StoredModelKind::Bpr, /* users */ 3, /* items */ 7, /* factors */ 2);
    let bytes = bytes_of(&save_and_open(&model, &interactions));
    read_everything(&bytes).unwrap();
    let input_error_code = 2;
    for index in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[index] ^= 1 << (index % 8);
        assert_eq!(read_everything(&changed).unwrap_err().exit_code(), input_error_code, "byte {index}");
        assert_eq!(read_everything(&bytes[..index]).unwrap_err().exit_code(), input_error_code, "cut at {index}");
    }
    assert!(read_everything(&bytes[..bytes.len() - 1]).unwrap_err().to_string().contains("cut short"));
    assert!(read_everything(b"user,item\n1,2\n").unwrap_err().to_string().contains("not a Hothouse factorization"));

    let mut newer = bytes;
    let version_key = br#""version":""#;
    let index = newer.windows(version_key.len()).position(|window| window == version_key).unwrap();
    newer[index + version_key.len()] = b'3';
    assert!(read_everything(&newer).unwrap_err().to_string().contains("version 3, from a newer Hothouse"));
}

#[test]
fn inconsistent_tensors_with_valid_checksums_are_refused() {
    let faults: [fn(&mut FactorModel, &mut Interactions); 6] = [
        // Unsorted items.
        |_, interactions| interactions.train.indices.swap(0, 1),
        // Unsorted row offsets.
        |_, interactions| interactions.train.starts[1] = 8,
        // An id that ends past the end of the text.
        |_, interactions| interactions.users.ends[2] = u64::MAX,
        // A display name that ends in the middle of its `é`.
        |_, interactions| interactions.item_names.as_mut().unwrap().ends[0] = 3,
        // Too few item ids.
        |_, interactions| interactions.items.ends.truncate(1),
        // A number of factors that does not match the vectors' width.
        |model, _| model.factor_count = 9,
    ];
    for fault in faults {
        let ((mut model, mut interactions), folder) = (
            example_model(StoredModelKind::Bpr, /* users */ 3, /* items */ 7, /* factors */ 2),
            TempDir::new().unwrap(),
        );
        fault(&mut model, &mut interactions);
        save(&folder.path().join("model"), &Model::of_factors(&model), &interactions).unwrap();
        assert!(read_everything(&fs::read(folder.path().join("model")).unwrap()).is_err());
    }
}

/// Only the last block of each tensor is written, so the 50 GB file takes next to no space.
#[test]
fn the_last_user_is_read_from_past_four_billion_values() {
    let (users, pairs, id_text_bytes) = (40_000_000_u64, 4_400_000_000_u64, 4_500_000_000_u64);
    let vector: Vec<f32> = (0..128).map(|column| column as f32).collect();
    let (id_ends, history_ends) = ([id_text_bytes - 4, id_text_bytes], [pairs - 2, pairs]);
    // Each tensor's length in bytes, and its last bytes. There are 3 items, and a vector takes 512 bytes.
    let lengths_and_tails: [(u64, &[u8]); TENSORS.len()] = TENSORS.map(|(tensor, ..)| match tensor {
        Tensor::UserFactors => (users * 512, cast_slice(&vector)),
        Tensor::ItemFactors => (3 * 512, cast_slice(&vector)),
        Tensor::UserIdEnds => (users * 8, cast_slice(&id_ends)),
        Tensor::ItemIdEnds => (3 * 8, cast_slice(&[1_u64, 2, 3])),
        Tensor::HistoryEnds => (users * 8, cast_slice(&history_ends)),
        Tensor::HistoryItems => (pairs * 4, cast_slice(&[0_u32, 2])),
        Tensor::HistoryValues => (pairs * 4, cast_slice(&[1.5_f32, 2.5])),
        Tensor::Popularity => (3 * 4, cast_slice(&[1_u32, 2, 3])),
        Tensor::UserIdText => (id_text_bytes, &b"last"[..]),
        Tensor::ItemIdText => (3, &b"abc"[..]),
        _ => (0, &[][..]),
    });
    let scalars = ModelScalars {
        model_kind: StoredModelKind::ImplicitAls,
        factor_count: 128,
        score_offset: 0.0,
        alpha: 1.0,
        l2: 1.0,
        basket_item_value: 1.0,
        rating_divisor: 1.0,
        include_seen: false,
        half_life: crate::config::HalfLife::Off,
        min_rating: crate::config::MinRating::Auto,
        graph_filter: None,
    };
    let encoded = header::encode(&scalars, /* hash */ "", lengths_and_tails.map(|(bytes, _)| bytes));
    // The first 8 bytes are the header's length.
    let Ok(header) = header::decode(&encoded[8..]) else { panic!("the header was refused") };

    let folder = TempDir::new().unwrap();
    let file = File::create(folder.path().join("model")).unwrap();
    file.set_len(header.file_bytes).unwrap();
    file.write_all_at(&encoded, 0).unwrap();
    file.write_all_at(&header::checksum(&encoded), header.header_checksum_offset).unwrap();
    for (span, (bytes, tail)) in header.spans.iter().zip(lengths_and_tails).filter(|(span, _)| span.bytes > 0) {
        let start = (bytes - 1) / CHECKSUM_BLOCK_BYTES as u64 * CHECKSUM_BLOCK_BYTES as u64;
        let block = [&vec![0; (bytes - start) as usize - tail.len()], tail].concat();
        file.write_all_at(&block, span.start + start).unwrap();
        file.write_all_at(&header::checksum(&block), span.checksums_offset + header::checksum_bytes(start)).unwrap();
    }

    let (model, last_user) = (StoredModel::open(&folder.path().join("model")).unwrap(), users as usize - 1);
    assert_eq!(model.vectors(Side::Users, last_user..last_user + 1).unwrap().values, vector);
    assert_eq!(model.id(Side::Users, last_user).unwrap(), "last");
    assert_eq!(model.histories(last_user..last_user + 1).unwrap().row(0), (&[0, 2][..], &[1.5, 2.5][..]));
    assert_eq!(model.position(Side::Items, "c").unwrap(), Some(2));
    // 2^25 vectors of 128 floats are 2^32 values, so an offset that wrapped at 32 bits would read `wrapped_user`
    // instead of the last user. Nothing was written there, so the checksum fails.
    let wrapped_user = last_user % (1 << 25);
    assert!(model.vectors(Side::Users, wrapped_user..wrapped_user + 1).is_err());
}

#[test]
fn agreement_compares_scores_rather_than_vectors() {
    let (model, interactions) =
        example_model(StoredModelKind::ImplicitAls, /* users */ 60, /* items */ 200, /* factors */ 4);
    let compare = |change: fn(&mut FactorModel, &mut Interactions)| {
        let (mut other, mut other_interactions) = example_model(
            StoredModelKind::ImplicitAls,
            /* users */ 60,
            /* items */ 200,
            /* factors */ 4,
        );
        change(&mut other, &mut other_interactions);
        measure_agreement(
            &save_and_open(&model, &interactions),
            &save_and_open(&other, &other_interactions),
            &NaiveDevice,
        )
        .unwrap()
    };
    let all_negated =
        compare(|model, _| model.users.values.iter_mut().chain(&mut model.items.values).for_each(|x| *x = -*x));
    assert_eq!(all_negated, Some(ModelAgreement { score_difference: 0.0, top_overlap: 1.0 }));

    // Each score s becomes 2s, so the difference is |s − 2s| / √((s² + 4s²) / 2) = √0.4.
    let doubled = compare(|model, _| model.users.values.iter_mut().for_each(|x| *x *= 2.0)).unwrap();
    assert!((doubled.score_difference - 0.4_f64.sqrt()).abs() < 1e-9 && doubled.top_overlap == 1.0);

    // Negates the vectors of 30 of the 60 users.
    let half_negated = compare(|model, _| model.users.values[..30 * 4].iter_mut().for_each(|x| *x = -*x)).unwrap();
    assert_eq!(half_negated.top_overlap, 0.5);
    assert_eq!(compare(|_, interactions| interactions.items.text = interactions.items.text.replace('i', "j")), None);
    assert_eq!(
        compare(|model, interactions| (*model, *interactions) = example_model(
            StoredModelKind::ImplicitAls,
            /* users */ 61,
            /* items */ 200,
            /* factors */ 4
        )),
        None
    );
}
