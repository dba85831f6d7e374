//! Builds an ONNX graph from expressions on tensors.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Rem, Sub};

use super::proto::{AttributeProto, DataType, GraphProto, NodeProto, TensorProto, ValueInfoProto};

pub const ML_DOMAIN: &str = "ai.onnx.ml";
const ML_OPERATORS: [&str; 2] = ["LabelEncoder", "TreeEnsemble"];

pub struct Graph {
    proto: RefCell<GraphProto>,
    /// The name of each tensor, indexed by its id.
    names: RefCell<Vec<String>>,
    /// The prefix of the intermediate tensors' names. No input's name starts with it.
    prefix: String,
}

/// A value in a graph. Each operation on it adds a node.
#[derive(Clone, Copy)]
pub struct Tensor<'g> {
    pub graph: &'g Graph,
    id: usize,
}

/// A tensor, or a number that becomes a constant.
pub trait Operand<'g> {
    fn into_tensor(self, graph: &'g Graph) -> Tensor<'g>;
}

impl<'g> Operand<'g> for Tensor<'g> {
    fn into_tensor(self, _: &'g Graph) -> Self {
        self
    }
}

impl<'g> Operand<'g> for i64 {
    fn into_tensor(self, graph: &'g Graph) -> Tensor<'g> {
        graph.scalar(TensorProto::integers(&[self]))
    }
}

impl<'g> Operand<'g> for f64 {
    fn into_tensor(self, graph: &'g Graph) -> Tensor<'g> {
        graph.scalar(TensorProto::doubles(&[self]))
    }
}

impl Graph {
    pub fn new(input_names: &[&str]) -> Self {
        let mut prefix = "t_".to_owned();
        while input_names.iter().any(|name| name.starts_with(&prefix)) {
            prefix.push('_');
        }
        let proto = GraphProto { name: "hothouse".to_owned(), ..GraphProto::default() };
        Self { proto: proto.into(), names: RefCell::default(), prefix }
    }

    pub fn into_proto(self) -> GraphProto {
        self.proto.into_inner()
    }

    fn new_tensor(&self, name: Option<&str>) -> Tensor<'_> {
        let mut names = self.names.borrow_mut();
        let id = names.len();
        names.push(name.map_or_else(|| format!("{}{id}", self.prefix), str::to_owned));
        Tensor { graph: self, id }
    }

    /// Declares an input with one value for each row.
    pub fn add_input(&self, name: &str, data_type: DataType) -> Tensor<'_> {
        self.proto.borrow_mut().input.push(ValueInfoProto::with_any_row_count(name, data_type, None));
        self.new_tensor(Some(name))
    }

    /// Declares `tensor` as an output of the graph. It has one value for each row, or `values_per_row` values if that
    /// is given.
    pub fn add_output(&self, name: &str, tensor: Tensor, data_type: DataType, values_per_row: Option<usize>) {
        self.add_node("Identity", &[tensor], Vec::new(), self.new_tensor(Some(name)));
        self.proto.borrow_mut().output.push(ValueInfoProto::with_any_row_count(name, data_type, values_per_row));
    }

    pub fn constant(&self, mut values: TensorProto) -> Tensor<'_> {
        let tensor = self.new_tensor(None);
        values.name = tensor.name();
        self.proto.borrow_mut().initializer.push(values);
        tensor
    }

    fn scalar(&self, mut value: TensorProto) -> Tensor<'_> {
        value.dims.clear();
        self.constant(value)
    }

    /// Adds a node that applies the ONNX operator with this name, and returns its output.
    pub fn apply_operator(&self, operator: &str, inputs: &[Tensor], attributes: Vec<AttributeProto>) -> Tensor<'_> {
        let output = self.new_tensor(None);
        self.add_node(operator, inputs, attributes, output);
        output
    }

    fn add_node(&self, operator: &str, inputs: &[Tensor], attributes: Vec<AttributeProto>, output: Tensor) {
        self.proto.borrow_mut().node.push(NodeProto {
            input: inputs.iter().map(|input| input.name()).collect(),
            output: vec![output.name()],
            op_type: operator.to_owned(),
            attribute: attributes,
            domain: if ML_OPERATORS.contains(&operator) { ML_DOMAIN.to_owned() } else { String::new() },
        });
    }

    /// The matrix that has these vectors as its columns.
    pub fn stack_columns(&self, columns: &[Tensor]) -> Tensor<'_> {
        let axes = self.constant(TensorProto::integers(&[1]));
        let columns =
            Vec::from_iter(columns.iter().map(|&column| self.apply_operator("Unsqueeze", &[column, axes], Vec::new())));
        self.apply_operator("Concat", &columns, vec![AttributeProto::int("axis", 1)])
    }
}

impl<'g> Tensor<'g> {
    fn name(self) -> String {
        self.graph.names.borrow()[self.id].clone()
    }

    /// Applies the ONNX operator with this name to this tensor alone.
    pub fn unary(self, operator: &str) -> Self {
        self.graph.apply_operator(operator, &[self], Vec::new())
    }

    /// Applies the ONNX operator with this name to this tensor and `other`.
    pub fn binary(self, operator: &str, other: impl Operand<'g>) -> Self {
        self.graph.apply_operator(operator, &[self, other.into_tensor(self.graph)], Vec::new())
    }

    pub fn equals(self, other: impl Operand<'g>) -> Self {
        self.binary("Equal", other)
    }

    /// Takes `if_true` where this tensor of booleans is true, and `if_false` elsewhere.
    pub fn if_else(self, if_true: impl Operand<'g>, if_false: impl Operand<'g>) -> Self {
        self.graph.apply_operator(
            "Where",
            &[self, if_true.into_tensor(self.graph), if_false.into_tensor(self.graph)],
            Vec::new(),
        )
    }

    pub fn cast(self, data_type: DataType) -> Self {
        self.graph.apply_operator("Cast", &[self], vec![AttributeProto::int("to", data_type as i64)])
    }

    /// One column of a matrix.
    pub fn column(self, position: i64) -> Self {
        self.graph.apply_operator(
            "Gather",
            &[self, position.into_tensor(self.graph)],
            vec![AttributeProto::int("axis", 1)],
        )
    }

    /// The entries of `table` at the positions that this tensor holds.
    pub fn gather_from(self, table: TensorProto) -> Self {
        self.graph.constant(table).binary("Gather", self)
    }

    /// Divides integers, rounding down. ONNX's `Div` rounds towards zero, so the remainder is subtracted first. ONNX's
    /// `Mod` gives a remainder that is never negative.
    pub fn floor_div(self, divisor: i64) -> Self {
        (self - self % divisor) / divisor
    }

    /// Looks up each string in `entries`, which must not be empty. A string that is not there maps to `default`.
    pub fn look_up_strings(self, entries: impl IntoIterator<Item = (String, i64)>, default: i64) -> Self {
        let (keys, values) = entries.into_iter().unzip();
        self.add_label_encoder(AttributeProto::strings("keys_strings", keys), values, default)
    }

    /// Looks up each integer in `entries`. An integer that is not there maps to `default`.
    pub fn look_up_integers(self, entries: impl IntoIterator<Item = (i64, i64)>, default: i64) -> Self {
        // The operator needs at least one key, so an entry that changes no result is added.
        let (keys, values) = entries.into_iter().chain([(i64::MIN, default)]).unzip();
        self.add_label_encoder(AttributeProto::ints("keys_int64s", keys), values, default)
    }

    fn add_label_encoder(self, keys: AttributeProto, values: Vec<i64>, default: i64) -> Self {
        let (values, default) =
            (AttributeProto::ints("values_int64s", values), AttributeProto::int("default_int64", default));
        self.graph.apply_operator("LabelEncoder", &[self], vec![keys, values, default])
    }

    /// Whether each whole string matches an RE2 pattern.
    pub fn matches_regex(self, pattern: String) -> Self {
        self.graph.apply_operator("RegexFullMatch", &[self], vec![AttributeProto::string("pattern", pattern)])
    }
}

/// Implements Rust's arithmetic operators as ONNX nodes.
macro_rules! arithmetic {
    ($($trait:ident $method:ident $operator:literal),*) => {$(
        impl<'g, T: Operand<'g>> $trait<T> for Tensor<'g> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary($operator, other)
            }
        }
    )*};
}

arithmetic!(Add add "Add", Sub sub "Sub", Mul mul "Mul", Div div "Div", Rem rem "Mod");
