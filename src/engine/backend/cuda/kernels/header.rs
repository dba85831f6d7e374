//! Writes `kernels/shared.cuh`: the host's constants, enums, structs and kernel signatures, in CUDA C++.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use syn::{Attribute, Expr, Fields, GenericArgument, Item, Lit, Meta, PathArguments, Type};

use super::declare::Signature;
use crate::engine::backend::cuda::factors::{self, bpr, row_groups, tensor, top};
use crate::engine::backend::cuda::matrix::mixed;
use crate::engine::backend::cuda::trees::{
    arguments, gradients, metrics, partition, refit, sparse, speculation, update,
};
use crate::engine::backend::cuda::{shap, sort};
use crate::engine::rounds::PhaseClock;
use crate::engine::trees::explain::shap::{quadrature, traversal};
use crate::engine::trees::node::{Node, Task};
use crate::engine::trees::{binning, fixed_point, lambdarank, random_splits, sort_keys, splitter};

const PREAMBLE: &str = "\
// Generated from the Rust source by `UPDATE_DOCS=1 cargo test --lib kernel_header`. Do not edit it.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

template <class, class> constexpr bool IS_SAME = false;
template <class T> constexpr bool IS_SAME<T, T> = true;
";

/// The enums whose variants are passed to the kernels as `u32`.
const ENUMS: [&str; 4] = ["Objective", "Phase", "ValueType", "MetricTerm"];

/// Each entry is the constant's C type, its name in the kernels, and its value on the host.
macro_rules! constants {
    ($($c_type:ident $name:ident = $value:expr;)*) => {
        [$((stringify!($c_type), stringify!($name), format!("{:?}", $value))),*]
    };
}

fn constants() -> impl IntoIterator<Item = (&'static str, &'static str, String)> {
    constants! {
        u32 THREADS = super::THREADS;
        u32 TILE_ITEMS = super::TILE_ITEMS;
        u32 TILE = super::TILE;
        u32 PHASES = PhaseClock::PHASES;
        u32 SORT_DIGITS = sort::DIGITS;

        // Binning, and the storage of features. A bundle is several sparse features that share one byte in each row.
        u32 SKIPPED_ROW = binning::SKIPPED_ROW;
        u64 MISSING_KEY = sort_keys::MISSING_KEY;
        u32 SHARED_BINS = binning::SHARED_BINS;
        u32 SPARSE_BIN_ADDRESS = binning::SPARSE_BIN_ADDRESS;
        u32 NO_BUNDLE = binning::NO_BUNDLE;
        u32 SPARSE_LANES = sparse::LANES_PER_FEATURE;
        // The low bits that a fixed-point gradient drops before it is squared.
        u32 SQUARE_SHIFT = fixed_point::SQUARE_SHIFT;
        // The flags of a node.
        u32 HAS_SPLIT = Node::HAS_SPLIT;
        u32 MISSING_LEFT = Node::MISSING_LEFT;
        u32 BY_CATEGORY = Node::BY_CATEGORY;
        u32 TWO_BYTE_BINS = Node::TWO_BYTE_BINS;
        u32 BUILT_FROM_ROWS = Node::BUILT_FROM_ROWS;
        u32 SUBTRACTED = Node::SUBTRACTED;
        // The flags of a task, which expands one node or starts one root.
        u32 USES_SUBTRACTION = Task::USES_SUBTRACTION;
        u32 KEEPS_HISTOGRAMS = Task::KEEPS_HISTOGRAMS;
        u32 IDLE = arguments::DeviceTask::IDLE;
        // Limits and sizes of the kernels that grow trees. Staged data is copied to shared memory.
        u32 MAX_TASKS = arguments::MAX_TASKS;
        u32 CLEAR_CHUNK_WORDS = partition::CLEAR_CHUNK_WORDS;
        u32 MAX_STAGED_NODES = update::MAX_STAGED_NODES;
        u32 MAX_STAGED_ROW_BYTES = update::MAX_STAGED_ROW_BYTES;
        u32 MAX_SPECULATED_NODES = speculation::MAX_SPECULATED_NODES;
        u32 MAX_EXPANSIONS = speculation::MAX_EXPANSIONS;
        // The split search, and its significance tests for a categorical feature's levels that have few rows. The joint
        // test is of all such levels together.
        double MIN_RELATIVE_GAIN = splitter::MIN_RELATIVE_GAIN;
        double CHI_SQUARED_SCALE = splitter::CHI_SQUARED_SCALE;
        double MAX_SCALED_CHI_SQUARED_TERM = splitter::MAX_SCALED_CHI_SQUARED_TERM;
        double SIGNIFICANT_CHI_SQUARED = splitter::SIGNIFICANT_CHI_SQUARED;
        double JOINT_TEST_Z_SCORE = splitter::JOINT_TEST_Z_SCORE;
        double SIZE_FRACTION_AT_ZERO_STRICTNESS = splitter::SIZE_FRACTION_AT_ZERO_STRICTNESS;
        double LEVEL_COUNT_AT_FULL_STRICTNESS = splitter::LEVEL_COUNT_AT_FULL_STRICTNESS;
        double MAX_JOINT_TEST_TERM = splitter::MAX_JOINT_TEST_TERM;
        double MIN_SIGNIFICANT_ROWS = splitter::MIN_SIGNIFICANT_ROWS;
        double LEVEL_COUNT_AT_FULL_EXTRA_WEIGHT = splitter::LEVEL_COUNT_AT_FULL_EXTRA_WEIGHT;
        // A fork is a numbered, independent substream of a node's random numbers.
        u64 THRESHOLD_FORK = random_splits::THRESHOLD_FORK;
        u64 GAIN_NOISE_FORK = random_splits::GAIN_NOISE_FORK;
        double GAIN_NOISE_UNIT = random_splits::GAIN_NOISE_UNIT;
        // Gradients and metrics. An exact sum of floats has `BUCKETS` integer accumulators, each for a range of
        // exponents.
        u32 GRADIENT_ROWS_PER_THREAD = gradients::ROWS_PER_THREAD;
        u32 METRIC_ROWS_PER_THREAD = metrics::ROWS_PER_THREAD;
        u32 BUCKETS = crate::engine::metrics::BUCKETS;
        // LambdaRank.
        u32 TRUNCATION_POSITIONS = lambdarank::TRUNCATION_POSITIONS;
        double GRADIENT_SUM_SCALE = lambdarank::GRADIENT_SUM_SCALE;
        // Refitting finds a quantile of each leaf's residuals one radix digit at a time.
        u32 DIGIT_BITS = refit::DIGIT_BITS;
        u32 DIGITS = refit::DIGITS;
        u32 NONE = refit::NONE;
        // For SHAP: the number of quadrature points that are handled at once, the flags for entering and leaving a
        // split in a tree's traversal, the marker of an unused row, and the size of a stack frame.
        u32 POINTS = quadrature::POINTS;
        u32 ENTERS = traversal::ENTERS;
        u32 EXITS = traversal::EXITS;
        u32 NO_ROW = shap::NO_ROW;
        u32 FRAME_WORDS = shap::FRAME_WORDS;

        // For recommenders, in which a row is a user or an item. A piece is the part of a long sum that one warp
        // computes.
        u32 WARPS_PER_BLOCK = factors::WARPS_PER_BLOCK;
        u32 NO_COLUMN = factors::NO_COLUMN;
        u32 MAX_PIECE_PAIRS = row_groups::MAX_PIECE_PAIRS;
        u32 BATCH_ROWS = tensor::BATCH_ROWS;
        u64 POSITIVE_ITEM_STRIDE = crate::engine::recommenders::bpr::POSITIVE_ITEM_STRIDE;
        u32 PIECE_TERMS = bpr::PIECE_TERMS;
        // The fixed-point scale of BPR's loss.
        float LOSS_UNITS = bpr::LOSS_UNITS;
        // The queries and the items that a thread block scores at once in a top-k search.
        u32 BLOCK_QUERIES = top::BLOCK_QUERIES;
        u32 BLOCK_ITEMS = top::BLOCK_ITEMS;
        // The threads in a block of the product of a sparse matrix and a dense one.
        u32 MIXED_THREADS = mixed::MIXED_THREADS;
    }
}

pub fn generate(signatures: &[Signature]) -> String {
    let mut header =
        HeaderWriter { items: Vec::new(), declared_structs: BTreeSet::new(), text: PREAMBLE.to_owned() + "\n" };
    collect_items(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut header.items);
    for (c_type, name, value) in constants() {
        writeln!(header.text, "constexpr {c_type} {name} = {value};").unwrap();
    }
    ENUMS.iter().for_each(|name| header.write_enum(name));

    let mut checks_by_file = BTreeMap::<_, String>::new();
    for Signature { file, name, parameters, .. } in signatures {
        let parameters = parameters
            .iter()
            .map(|parameter| header.declaration(&syn::parse_str(parameter.rust_type).unwrap(), parameter.name));
        let parameters = parameters.collect::<Vec<_>>().join(", ");
        let check = format!(" \\\n    static_assert(IS_SAME<decltype({name}), void({parameters})>, \"{name}\");");
        checks_by_file.entry(file).or_default().push_str(&check);
    }
    header.text += "\n// build.py puts each file's macro after its source.";
    for (file, checks) in checks_by_file {
        writeln!(header.text, "\n#define CHECK_SIGNATURES_{file}{checks}").unwrap();
    }
    header.text
}

/// The top-level items of every file under `folder` that contains a `#[repr]`, and so may define a type for the
/// kernels.
fn collect_items(folder: &Path, items: &mut Vec<Item>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            collect_items(&path, items);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = std::fs::read_to_string(&path).unwrap();
            if source.contains("#[repr(") {
                items.extend(syn::parse_file(&source).unwrap().items);
            }
        }
    }
}

struct HeaderWriter {
    /// The Rust items among which the kernels' types are looked up.
    items: Vec<Item>,
    /// The structs that `text` has so far.
    declared_structs: BTreeSet<String>,
    text: String,
}

impl HeaderWriter {
    /// Finds the only type of this name: a type alias, or a struct or enum with a `#[repr]`.
    fn find(&self, name: &str) -> Item {
        let has_name = |item: &&Item| match item {
            Item::Struct(item) => item.ident == name && repr(&item.attrs).is_some(),
            Item::Enum(item) => item.ident == name && repr(&item.attrs).is_some(),
            Item::Type(item) => item.ident == name,
            _ => false,
        };
        let matches: Vec<_> = self.items.iter().filter(has_name).collect();
        assert_eq!(matches.len(), 1, "the kernels need exactly one type called {name} that has a #[repr]");
        matches[0].clone()
    }

    /// Writes the enum, and a macro `FOR_EACH_Name(X)` that applies `X` to each of its variants.
    fn write_enum(&mut self, name: &str) {
        let Item::Enum(item) = self.find(name) else { panic!("{name} is not an enum") };
        writeln!(self.text, "\n{}enum {name} : u32 {{", cpp_comment(&item.attrs, "")).unwrap();
        let mut for_each_macro = format!("#define FOR_EACH_{name}(X)");
        for variant in &item.variants {
            let variant_name = upper_snake_case(&variant.ident.to_string());
            let assignment = variant.discriminant.as_ref().map(|(_, value)| format!(" = {}", cpp_expression(value)));
            writeln!(self.text, "    {variant_name}{},", assignment.unwrap_or_default()).unwrap();
            write!(for_each_macro, " X({variant_name})").unwrap();
        }
        writeln!(self.text, "}};\n{for_each_macro}").unwrap();
    }

    /// Returns a C++ declaration, such as `const float* values` or `u32 largest[2]`.
    fn declaration(&mut self, rust_type: &Type, name: &str) -> String {
        match rust_type {
            Type::Array(array) => self.declaration(&array.elem, &format!("{name}[{}]", cpp_expression(&array.len))),
            other => format!("{} {name}", self.c_type(other)),
        }
    }

    /// Returns the C++ name of a type. If it is a struct that the header lacks so far, also writes its definition.
    fn c_type(&mut self, rust_type: &Type) -> String {
        let segment = match rust_type {
            // Behind a pointer, an array such as `[u32; 2]` is one of CUDA's vector types, such as `uint2`.
            Type::Array(array) => {
                let element = self.c_type(&array.elem).replace("u32", "uint").replace("u64", "ulonglong");
                return element + &cpp_expression(&array.len);
            }
            Type::Path(path) => path.path.segments.last().unwrap(),
            _ => panic!("a kernel cannot take this kind of type"),
        };
        let name = segment.ident.to_string();
        // The only generic types that a kernel takes are the pointers `Ptr<T>` and `ConstPtr<T>`.
        if let PathArguments::AngleBracketed(generics) = &segment.arguments
            && let Some(GenericArgument::Type(target)) = generics.args.first()
        {
            let qualifier = if name == "ConstPtr" { "const " } else { "" };
            return format!("{qualifier}{}*", self.c_type(target));
        }
        match name.as_str() {
            "u8" | "u16" | "u32" | "u64" | "i64" => name,
            "i8" => "signed char".to_owned(),
            "i32" => "int".to_owned(),
            "f32" => "float".to_owned(),
            "f64" => "double".to_owned(),
            _ => match self.find(&name) {
                Item::Type(alias) => self.c_type(&alias.ty),
                Item::Struct(syn::ItemStruct { fields: Fields::Unnamed(newtype), .. }) => {
                    self.c_type(&newtype.unnamed[0].ty)
                }
                Item::Struct(item) => {
                    self.write_struct(&item);
                    name
                }
                _ => panic!("pass the enum {name} as a u32"),
            },
        }
    }

    fn write_struct(&mut self, item: &syn::ItemStruct) {
        if !self.declared_structs.insert(item.ident.to_string()) {
            return;
        }
        let mut fields = String::new();
        for field in &item.fields {
            let declaration = self.declaration(&field.ty, &field.ident.as_ref().unwrap().to_string());
            writeln!(fields, "{}    {declaration};", cpp_comment(&field.attrs, "    ")).unwrap();
        }
        let repr = repr(&item.attrs).unwrap();
        let alignment = repr.split_once("align").map(|(_, bytes)| format!("alignas{} ", bytes.trim()));
        let (comment, alignment) = (cpp_comment(&item.attrs, ""), alignment.unwrap_or_default());
        writeln!(self.text, "\n{comment}struct {alignment}{} {{\n{fields}}};", item.ident).unwrap();
    }
}

fn upper_snake_case(camel_case: &str) -> String {
    let letters = camel_case.char_indices().flat_map(|(offset, letter)| {
        let starts_word = offset > 0 && letter.is_uppercase();
        starts_word.then_some('_').into_iter().chain(letter.to_uppercase())
    });
    letters.collect()
}

/// What is between the brackets of `#[repr(...)]`.
fn repr(attributes: &[Attribute]) -> Option<String> {
    let repr = attributes.iter().find(|attribute| attribute.path().is_ident("repr"))?;
    Some(repr.meta.require_list().ok()?.tokens.to_string())
}

/// The doc comment, as C++ comment lines.
fn cpp_comment(attributes: &[Attribute], indent: &str) -> String {
    let line = |attribute: &Attribute| match &attribute.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => Some(format!("{indent}//{}\n", cpp_expression(&doc.value))),
        _ => None,
    };
    attributes.iter().filter_map(line).collect()
}

/// Translates a string literal, a whole number, a shared constant, or a sum or product of those, into C++ text.
fn cpp_expression(value: &Expr) -> String {
    match value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => text.value(),
        Expr::Lit(syn::ExprLit { lit: Lit::Int(number), .. }) => number.base10_digits().to_owned(),
        Expr::Path(path) => path.path.segments.last().unwrap().ident.to_string(),
        Expr::Binary(binary) => {
            let operator = match binary.op {
                syn::BinOp::Add(_) => "+",
                syn::BinOp::Mul(_) => "*",
                _ => panic!("the header supports only sums and products"),
            };
            format!("{} {operator} {}", cpp_expression(&binary.left), cpp_expression(&binary.right))
        }
        _ => panic!("the header does not support this kind of expression"),
    }
}
