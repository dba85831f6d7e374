//! The portfolio: the configs that `tune` tries first on a table, written as changes to the default settings.
//!
//! An ensemble gains most from members whose errors differ, and a short search gets only part of the way down the
//! list. So each entry differs as much as possible from the earlier entries, and the costly ones come late. Trying a
//! fixed portfolio before any adaptive search follows Salinas and Erickson, 2024, "TabRepo".

/// Each entry is a name and its changes. `key=value` sets a value, and `key*factor` multiplies the default. A key with
/// no section is in `[model]`. In the names, "statistics" are the target statistics of categorical columns, and "pairs"
/// means trees of depth 2, which model interactions between pairs of columns.
#[rustfmt::skip]
pub const PORTFOLIO: &[(&str, &str)] = &[
    ("defaults",          ""),
    ("shallow",           "max_depth=3 learning_rate*1.5 l2*3"),
    ("random thresholds", "max_depth=8 learning_rate*1.5 random_thresholds=true colsample_node=0.6"),
    ("deep, few columns", "max_depth=10 learning_rate*1.3 colsample_node=0.25 l2*5"),
    ("statistics only",   "max_depth=6 random_strength=1 l2*3 features.max_direct_levels=0 features.min_levels=2"),
    ("no statistics",     "max_depth=7 colsample=0.6 features.statistics=false"),
    ("more bins",         "max_depth=5 max_bins=1024 subsample=1 colsample_node=0.8"),
    ("regularised",       "max_depth=6 l2*40 min_child_rows=20 subsample=0.6 colsample_node=0.25 category_smoothing=50"),
    ("leaf-wise",         "max_depth=16 max_leaves=63 min_child_rows=10 colsample_node=0.35"),
    ("stumps",            "max_depth=1 learning_rate*4 colsample_node=0.7"),
    ("noisy gains",       "max_depth=8 random_strength=3 l2*3 colsample_node=0.7"),
    ("unregularised",     "max_depth=8 l2*0.05 min_child_weight*0.05 subsample=0.7 colsample_node=0.5"),
    ("shallow, random",   "max_depth=4 learning_rate*1.5 random_thresholds=true colsample_node=0.5 subsample=0.7"),
    ("more combinations", "max_depth=6 colsample_node=0.3 l2*3 features.max_combinations=96 features.combination_threshold=1.5"),
    ("slow rate",         "learning_rate*0.4 subsample=0.7 colsample_node=0.3 random_strength=0.5"),
    ("very deep, random", "max_depth=12 learning_rate*2 random_thresholds=true colsample_node=0.5 subsample=1"),
    ("pairs",             "max_depth=2 learning_rate*2 subsample=0.6 colsample_node=0.3 l2*10"),
    ("one-hot",           "max_depth=7 max_one_hot=255 colsample_node=0.5 features.max_direct_levels=4096"),
    ("few bins",          "max_depth=5 max_bins=32 colsample=0.4 colsample_node=1 l2*10"),
    ("many leaves",       "max_depth=20 max_leaves=255 learning_rate*1.3 min_child_rows=3 colsample_node=0.25 random_strength=1"),
    ("more n-grams",      "max_depth=6 colsample_node=0.2 features.max_ngrams=256 features.max_order=1"),
    ("very few columns",  "max_depth=6 colsample_node=0.1 subsample=0.9 min_child_weight*0.3"),
    ("random statistics", "max_depth=9 random_thresholds=true l2*5 features.max_direct_levels=0 features.min_levels=2"),
    ("all columns",       "max_depth=7 learning_rate*0.6 colsample_node=1 subsample=0.5 min_child_rows=5"),
];
