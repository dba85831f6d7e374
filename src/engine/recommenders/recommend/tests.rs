//! Tests recommendation lists, fold-in and lookups, on a random model. User `u` liked items `u` and `u + 3`, and
//! disliked item `u + 5`. A *basket* is a list of liked items, from which fold-in computes a new user's vector.

use super::basket::fold_in;
use super::*;
use crate::engine::recommenders::model::dot;
use crate::engine::recommenders::stored::tests::{NaiveDevice, example_model, save_and_open};
use crate::engine::recommenders::{FactorModel, StoredModelKind};

const MODEL_KINDS: [StoredModelKind; 3] =
    [StoredModelKind::ImplicitAls, StoredModelKind::ExplicitAls, StoredModelKind::Bpr];

struct ModelSize {
    items: usize,
    factors: usize,
}

/// Builds an example model with 12 users, and lets `change` edit it. Returns the model and a recommender for it.
fn recommender(
    kind: StoredModelKind,
    ModelSize { items, factors }: ModelSize,
    change: impl Fn(&mut FactorModel),
) -> (FactorModel, Recommender) {
    let (mut model, interactions) = example_model(kind, /* users */ 12, items, factors);
    change(&mut model);
    let recommender = Recommender::new(save_and_open(&model, &interactions)).unwrap();
    (model, recommender)
}

fn items_of(scored_items: &[ScoredItem]) -> Vec<u32> {
    scored_items.iter().map(|(item, _)| *item).collect()
}

#[test]
fn lists_follow_their_rules_and_scores_include_the_offset() {
    let (model, recommender) = recommender(StoredModelKind::ExplicitAls, ModelSize { items: 8, factors: 3 }, |_| {});
    let listed_items = |include_seen, allowed_items| {
        let rules = ListRules { k: usize::MAX, include_seen, allowed_items };
        let lists = recommender.list_builder(&rules, &NaiveDevice).unwrap().for_users([4..6, 1..2]).unwrap();
        // The lists are those of users 4, 5 and 1. The example model adds an offset of 3.1 to every score.
        for (item, score) in &lists[2].scored_items {
            assert!((score - 3.1 - dot(model.users.row(1), model.items.row(*item as usize))).abs() < 1e-5);
        }
        let mut items = items_of(&lists[2].scored_items);
        items.sort_unstable();
        items
    };
    let (with_seen, without_seen) = (true, false);
    assert_eq!(listed_items(without_seen, None), [0, 2, 3, 5, 7]);
    assert_eq!(listed_items(with_seen, None), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(listed_items(without_seen, Some((0..8).map(|item| item < 3).collect())), [0, 2]);
    assert!(listed_items(with_seen, Some(vec![false; 8])).is_empty());
}

#[test]
fn only_items_that_some_user_liked_are_listed_as_popular() {
    // Items 3 to 11 have two users each, and items 0 to 2 and 12 to 14 have one. The rest have only dislikes, or
    // nothing.
    let (_, recommender) = recommender(StoredModelKind::Bpr, ModelSize { items: 20, factors: 2 }, |_| {});
    let popular =
        |rules| recommender.list_builder(&rules, &NaiveDevice).unwrap().for_unknown_user("new").unwrap().scored_items;
    assert_eq!(popular(ListRules { k: 2, ..ListRules::default() }), [(3, 2.0), (4, 2.0)]);
    let allowed_items = Some((0..20).map(|item| item > 10).collect());
    assert_eq!(items_of(&popular(ListRules { k: 9, allowed_items, include_seen: false })), [11, 12, 13, 14]);
}

/// Each loss is written out pair by pair, and central differences check that its gradient is 0 at the fold-in vector.
#[test]
fn fold_in_minimises_the_loss_of_each_kind_of_model() {
    for kind in MODEL_KINDS {
        let item_count = if kind == StoredModelKind::Bpr { 60 } else { 5000 };
        let basket = [2, 7, item_count - 1];
        let (model, recommender) = recommender(kind, ModelSize { items: item_count as usize, factors: 5 }, |_| {});
        let scalars = recommender.model().scalars();
        // With ratings, the user's bias is learned as well as the five factors.
        let learned_columns = if kind == StoredModelKind::ExplicitAls { 6 } else { 5 };
        let loss = |vector: &[f32]| {
            let score = |item: u32| model.score_offset + dot(vector, model.items.row(item as usize));
            let scores_outside_basket = || (0..item_count).filter(|item| !basket.contains(item)).map(score);
            let penalty = model.l2 * dot(&vector[..learned_columns], &vector[..learned_columns]);
            let basket_scores = basket.map(score).into_iter();
            match kind {
                StoredModelKind::ImplicitAls => {
                    basket_scores
                        // The confidence is alpha (5) times the value given to each item of the basket (4).
                        .map(|basket_score| 5.0 * 4.0 * (1.0 - basket_score).powi(2))
                        .chain(scores_outside_basket().map(|other| other * other))
                        .sum::<f64>()
                        + penalty
                }
                StoredModelKind::ExplicitAls => {
                    basket_scores.map(|basket_score| (4.0 - basket_score).powi(2)).sum::<f64>() + penalty
                }
                _ => {
                    let pairs = basket_scores.flat_map(|basket_score| {
                        scores_outside_basket().map(move |other| (other - basket_score).exp().ln_1p())
                    });
                    // The mean over the 3 items in the basket and the 57 outside it.
                    pairs.sum::<f64>() / (3.0 * 57.0) + penalty / 2.0
                }
            }
        };
        let vector = fold_in(scalars, &model.items, &recommender.item_gram_cache, (&basket, &[4.0; 3])).unwrap();
        // The remaining columns are constants and padding, which are the same for every user.
        assert_eq!(vector[learned_columns..], model.users.row(0)[learned_columns..], "{kind:?}");
        for column in 0..learned_columns {
            let step_size = 1.0 / 1024.0_f32;
            let [loss_below, loss_above] = [-1.0_f32, 1.0].map(|direction| {
                let mut moved = vector.clone();
                moved[column] += direction * step_size;
                loss(&moved)
            });
            assert!(
                (loss_above - loss_below).abs() / f64::from(2.0 * step_size) < 1e-3,
                "{kind:?} slopes in column {column}: {loss_below} {loss_above}"
            );
        }
    }
}

#[test]
fn baskets_share_one_gram_matrix() {
    let (_, recommender) = recommender(StoredModelKind::ImplicitAls, ModelSize { items: 8, factors: 3 }, |_| {});
    let rules = ListRules { k: 10, ..ListRules::default() };
    let scored_items = |recommender: &Recommender| {
        recommender.list_builder(&rules, &NaiveDevice).unwrap().for_basket(&[3]).unwrap().scored_items
    };
    let first_list = scored_items(&recommender);
    let gram = recommender.item_gram_cache.get().expect("the first basket keeps the Gram matrix");

    // Changing the cached matrix changes the list only if the next basket uses the cache.
    let doubled_gram = OnceLock::from(gram + gram);
    assert_ne!(scored_items(&Recommender { item_gram_cache: doubled_gram, ..recommender }), first_list);
}

#[test]
fn degenerate_models_give_finite_lists_for_a_basket() {
    let changes: [fn(&mut FactorModel); 3] =
        [|model| model.l2 = 0.0, |model| model.alpha = 1e-3, |model| model.items.values.fill(0.0)];
    for (kind, change) in MODEL_KINDS.into_iter().flat_map(|kind| changes.map(|change| (kind, change))) {
        let (_, recommender) = recommender(kind, ModelSize { items: 3, factors: 16 }, change);
        let rules = ListRules { k: 10, ..ListRules::default() };
        let mut list_builder = recommender.list_builder(&rules, &NaiveDevice).unwrap();
        let list = list_builder.for_basket(&[2, 0, 2]).unwrap().scored_items;
        assert!(matches!(list[..], [(1, score)] if score.is_finite()), "{kind:?}: {list:?}");
        assert_eq!(list_builder.for_basket(&[0, 1, 2]).unwrap().scored_items, []);
    }
}

#[test]
fn similar_items_are_ranked_by_cosine_without_biases() {
    // Each item has two factors and then a bias. The model pads each vector to four floats.
    let rows =
        [[3.0, 0.0, 9.0], [0.0, 0.0, 9.0], [-1.0, 0.0, 9.0], [1e-30, 0.0, -9.0], [3.0, 4.0, 0.0], [0.0, 2.0, 9.0]];
    let values: Vec<f32> = rows.iter().flat_map(|row| [row[0], row[1], row[2], 0.0]).collect();
    let (_, recommender) = recommender(StoredModelKind::Bpr, ModelSize { items: 6, factors: 2 }, |model| {
        model.items.values = values.clone()
    });
    assert_eq!(recommender.similar_items(0, 10).unwrap(), [(3, 1.0), (4, 0.6), (5, 0.0), (2, -1.0)]);
    assert_eq!(items_of(&recommender.similar_items(4, 1).unwrap()), [5]);
    assert_eq!(recommender.similar_items(1, 10).unwrap(), []);
}

#[test]
fn other_spellings_of_an_id_are_found_and_never_match_a_different_id() {
    let (model, mut interactions) =
        example_model(StoredModelKind::Bpr, /* users */ 7, /* items */ 7, /* factors */ 2);
    interactions.users = ["7", "-3", "=x", "007", "1.5", "7.0", "17850"].into_iter().collect();
    interactions.items = interactions.users.clone();
    let recommender = Recommender::new(save_and_open(&model, &interactions)).unwrap();
    // Each id as a user might enter it, and the position that it should find.
    let found = [("17850.0", 6), (" 17850.00 ", 6), ("7.0", 5), ("007", 3), ("-3.0", 1), ("'=x", 2)];
    let unknown = ["07", "17850.5", "1.50", "", ".0", "=X"].map(|entered_id| (entered_id, None));
    for (entered_id, position) in
        found.map(|(entered_id, position)| (entered_id, Some(position))).into_iter().chain(unknown)
    {
        assert_eq!(recommender.find_user(entered_id).unwrap(), position, "{entered_id}");
        assert_eq!(recommender.catalogue().find(entered_id), position.map(|item| item as u32), "{entered_id}");
    }
}

#[test]
fn a_model_can_be_browsed() {
    let (_, recommender) = recommender(StoredModelKind::ImplicitAls, ModelSize { items: 20, factors: 2 }, |_| {});
    // Item 10 has the id `i10` and the display name `Thé 10`, and so on. Only item 1 has no display name.
    assert_eq!(items_of(&recommender.search_items("1 THÉ", 3)), [10, 11, 12]);
    assert_eq!(items_of(&recommender.search_items("i1", 3)), [1, 10, 11]);

    let UserLookup::User { id, history, item_count, recommended, has_only_returns: false } =
        recommender.look_up_user("1.0", 2, &NaiveDevice).unwrap()
    else {
        panic!("user 1 is known");
    };
    let entry = |id: &str, display_name: Option<&str>, value| DisplayItem {
        id: id.into(),
        display_name: display_name.map(Into::into),
        value,
        reasons: Vec::new(),
    };
    assert_eq!(history, [entry("i4", Some("Thé 4"), 4.0), entry("i1", None, 2.0)]);
    assert_eq!((id.as_str(), item_count, recommended.len()), ("1", 3, 2));
    let popular = vec![entry("i3", Some("Thé 3"), 2.0)];
    assert_eq!(recommender.look_up_user("new", 1, &NaiveDevice).unwrap(), UserLookup::UnknownUser { popular });
}

#[test]
fn users_and_items_with_only_returns_ignore_their_vectors() {
    for kind in MODEL_KINDS {
        let (model, mut interactions) =
            example_model(kind, /* users */ 3, /* items */ 4, /* factors */ 2);
        // A returned purchase has a negative value. User 1 and item 3 have only returns.
        let pairs = [vec![(0, 1.0), (1, 1.0)], vec![(0, -1.0), (3, -2.0)], vec![(0, 1.0), (2, 1.0), (3, -1.0)]];
        interactions.train = crate::data::SparseRows::from_rows(4, pairs);
        let recommender = Recommender::new(save_and_open(&model, &interactions)).unwrap();
        let rules = ListRules { k: 9, ..ListRules::default() };
        let mut list_builder = recommender.list_builder(&rules, &NaiveDevice).unwrap();
        let lists = list_builder.for_users([2..3, 0..2]).unwrap();
        let similar_item_counts = [0, 3].map(|item| recommender.similar_items(item, 9).unwrap().len());
        if kind == StoredModelKind::ExplicitAls {
            assert_eq!(
                (list_builder.users_with_only_returns.len(), similar_item_counts),
                (0, [3, 3]),
                "a low rating is still a rating"
            );
            continue;
        }
        assert_eq!((&list_builder.users_with_only_returns[..], similar_item_counts), (&[1][..], [2, 0]));
        // The lists are those of users 2, 0 and 1.
        assert!(lists[2].is_fallback);
        assert_eq!(lists[2].scored_items, [(1, 1.0), (2, 1.0)]);
        assert_eq!(list_builder.for_basket(&[3]).unwrap().scored_items, [(0, 2.0), (1, 1.0), (2, 1.0)]);
        let mut expected = list_builder.for_basket(&[1]).unwrap().scored_items;
        expected.retain(|(item, _)| *item != 3);
        assert_eq!(list_builder.for_basket(&[3, 1]).unwrap().scored_items, expected);

        let rules = ListRules { k: 9, include_seen: true, allowed_items: Some(vec![true, false, true, true]) };
        let lists = recommender.list_builder(&rules, &NaiveDevice).unwrap().for_users(std::iter::once(1..2)).unwrap();
        assert_eq!(lists, [RecommendationList { scored_items: vec![(0, 2.0), (2, 1.0)], is_fallback: true }]);
        let lookup = recommender.look_up_user("1", 9, &NaiveDevice).unwrap();
        assert!(matches!(lookup, UserLookup::User { has_only_returns: true, .. }), "{lookup:?}");
    }
}
