//! Checks matrix products against an f64 reference, in all 16 combinations: each of the two operands is dense or
//! sparse, and transposed or not.

pub mod operands;

use operands::{HostMatrix, View, describe_product_error};

use super::Check;
use crate::engine::matrix::device::MatrixDevice;
use crate::engine::matrix::{Engine, Matrix, Operand};
use crate::engine::memory::{Ledger, Purpose};
use crate::support::error::{Error, Result};

/// A workspace so small that every operation needs several passes.
pub const SMALL_WORKSPACE_BYTES: u64 = 16 << 10;

pub struct ProductCase {
    pub name: &'static str,
    /// Each shape is the result's rows, the inner dimension and the result's columns.
    shapes: &'static [[usize; 3]],
    /// The fraction of nonzeros in a row of a sparse operand, given the row's index.
    density: fn(usize) -> f64,
    workspace_bytes: u64,
}

pub const CASES: [ProductCase; 4] = [
    ProductCase {
        name: "products: dots, vectors and thin matrices",
        shapes: &[[1, 1, 1], [1, 3000, 1], [70, 300, 1], [1, 37, 50], [130, 70, 20], [3, 300, 131]],
        density: |_| 0.3,
        workspace_bytes: 1 << 20,
    },
    ProductCase {
        name: "products: general and symmetric",
        shapes: &[[65, 33, 65], [256, 36, 256], [250, 18, 121]],
        density: |_| 0.05,
        workspace_bytes: 1 << 20,
    },
    ProductCase {
        name: "products: uneven rows, with little work space",
        shapes: &[[40, 4500, 9], [4500, 40, 6], [5, 90, 600]],
        // In every 19 rows, one is nearly full, one is empty, and the rest are very sparse.
        density: |row| [0.9, 0.0, 0.01][(row % 19).min(2)],
        workspace_bytes: SMALL_WORKSPACE_BYTES,
    },
    ProductCase {
        name: "products: very wide",
        shapes: &[[2, 3, 140_000]],
        density: |row| if row < 3 { 0.7 } else { 0.001 },
        workspace_bytes: SMALL_WORKSPACE_BYTES,
    },
];

pub fn check(device: &dyn MatrixDevice, case: &ProductCase) -> Check {
    let result = TestEngine::new(device, case.workspace_bytes).and_then(|mut test_engine| {
        case.shapes.iter().try_for_each(|&shape| test_engine.check_all_operand_forms(shape, &[&case.density]))
    });
    Check::new(case.name, result.map(|()| None))
}

/// The fraction of nonzeros in a row, given its index.
pub type Density<'a> = &'a (dyn Fn(usize) -> f64 + Sync);

/// A matrix engine, with the ledger that counts its memory. The ledger is used to limit each product to its
/// estimated memory.
pub struct TestEngine {
    pub engine: Engine,
    pub ledger: Ledger,
}

/// A matrix on the host and on the device, and whether it is transposed.
pub struct TestOperand {
    pub on_host: HostMatrix,
    pub on_device: Matrix,
    pub is_transposed: bool,
}

impl TestEngine {
    pub fn new(device: &dyn MatrixDevice, workspace_bytes: u64) -> Result<Self> {
        let ledger = Ledger::new(u64::MAX);
        Ok(Self { engine: Engine::new(device, &ledger, workspace_bytes)?, ledger })
    }

    /// Two random operands of this shape: one stored as it is, and one stored transposed. They are dense if `density`
    /// is `None`.
    pub fn plain_and_transposed(
        &self,
        seed: u64,
        (rows, columns): (usize, usize),
        density: Option<Density>,
    ) -> Result<[TestOperand; 2]> {
        let test_operand = |shape, is_transposed| {
            let host = HostMatrix::random(seed, shape, density);
            Result::<_>::Ok(TestOperand { on_device: host.upload(&self.engine)?, on_host: host, is_transposed })
        };
        Ok([test_operand((rows, columns), false)?, test_operand((columns, rows), true)?])
    }

    /// Checks all 16 combinations at each density. If the result is square, also checks the left operand times its own
    /// transpose.
    pub fn check_all_operand_forms(
        &mut self,
        [rows, inner_size, columns]: [usize; 3],
        densities: &[Density],
    ) -> Result<()> {
        let operands = |test_engine: &Self, density| {
            Result::<_>::Ok((
                test_engine.plain_and_transposed(/* seed */ 1, (rows, inner_size), density)?,
                test_engine.plain_and_transposed(/* seed */ 2, (inner_size, columns), density)?,
            ))
        };
        let is_square = rows == columns;
        let (dense_left, dense_right) = operands(self, /* density */ None)?;
        self.check_combinations(&dense_left, &dense_right, is_square)?;
        for &density in densities {
            let (sparse_left, sparse_right) = operands(self, Some(density))?;
            self.check_combinations(&sparse_left, &dense_right, /* with_own_transpose */ false)?;
            self.check_combinations(&dense_left, &sparse_right, /* with_own_transpose */ false)?;
            self.check_combinations(&sparse_left, &sparse_right, is_square)?;
        }
        Ok(())
    }

    /// Checks each left operand times each right one and, if `with_own_transpose`, times its own transpose.
    fn check_combinations(
        &mut self,
        left_operands: &[TestOperand],
        right_operands: &[TestOperand],
        with_own_transpose: bool,
    ) -> Result<()> {
        for left in left_operands {
            right_operands.iter().try_for_each(|right| self.check_product(left, right, right.is_transposed))?;
            if with_own_transpose {
                self.check_product(left, left, !left.is_transposed)?;
            }
        }
        Ok(())
    }

    /// Checks that the product is correct, stays within its memory estimate, and is exactly repeatable.
    pub fn check_product<'a>(
        &mut self,
        left: &'a TestOperand,
        right: &'a TestOperand,
        is_right_transposed: bool,
    ) -> Result<()> {
        let views = [
            View { matrix: &left.on_host, is_transposed: left.is_transposed },
            View { matrix: &right.on_host, is_transposed: is_right_transposed },
        ];
        let operand = |test_operand: &'a TestOperand, view: View| {
            if view.is_transposed { test_operand.on_device.t() } else { Operand::from(&test_operand.on_device) }
        };
        let (left, right) = (operand(left, views[0]), operand(right, views[1]));
        let mut multiply = || {
            let estimate = self.engine.estimate(left, right)?;
            // Reserving all other memory makes the product fail if it exceeds its estimate. The purpose is arbitrary.
            let _remaining_memory =
                self.ledger.reserve(Purpose::Staging, self.ledger.free_bytes() - estimate.bytes())?;
            HostMatrix::download(&self.engine.multiply(left, right)?)
        };
        let problem = match multiply().and_then(|result| Ok((result, multiply()?))) {
            Ok((result, second_result)) if result.has_same_contents(&second_result) => {
                describe_product_error(views[0], views[1], &result)
            }
            Ok(_) => Some("it did not repeat".to_owned()),
            Err(error) => Some(error.to_string()),
        };
        let transposes = [views[0].is_transposed, views[1].is_transposed];
        problem.map_or(Ok(()), |problem_text| {
            Err(Error::other(format!("{left:?} times {right:?}, transposed {transposes:?}: {problem_text}")))
        })
    }
}
