//! Turns a list of kernels' signatures into structs of typed kernels, and loads their PTX modules on first use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::engine::backend::cuda::driver::{Module, Stream};
use crate::support::error::Result;

/// Kernels that are used together. [`kernels!`] implements it.
pub trait KernelSet: Sized {
    /// `suffix` follows each kernel's name.
    fn load(modules: &Modules, suffix: &str) -> Result<Self>;
}

/// The PTX modules loaded so far, by file. The driver takes seconds to compile one for the first time on a machine,
/// so a run loads only those that it needs.
pub struct Modules {
    stream: Stream,
    loaded: RefCell<HashMap<&'static str, Rc<Module>>>,
}

impl Modules {
    pub fn new(stream: &Stream) -> Self {
        Self { stream: stream.clone(), loaded: RefCell::default() }
    }

    pub fn kernels<Set: KernelSet>(&self) -> Result<Set> {
        Set::load(self, "")
    }

    /// For kernels that are compiled once for each of several sizes, as `name_SIZE`.
    pub fn kernels_of_size<Set: KernelSet>(&self, size: usize) -> Result<Set> {
        Set::load(self, &format!("_{size}"))
    }

    pub(super) fn module(&self, file: &'static str, ptx: &str) -> Result<Rc<Module>> {
        if let Some(module) = self.loaded.borrow().get(file) {
            return Ok(module.clone());
        }
        let module = Module::load(&self.stream, ptx)?;
        self.loaded.borrow_mut().insert(file, module.clone());
        Ok(module)
    }
}

/// One entry of [`kernels!`], for the header and for the test against the PTX.
#[cfg(test)]
pub struct Signature {
    pub file: &'static str,
    pub name: String,
    pub threads: u32,
    pub parameters: Vec<Parameter>,
}

#[cfg(test)]
pub struct Parameter {
    pub name: &'static str,
    pub rust_type: &'static str,
    pub size: usize,
    pub alignment: usize,
}

macro_rules! kernels {
    (@suffixes) => { [String::new()] };
    (@suffixes $sizes:ident) => { $sizes.map(|size| format!("_{size}")) };
    ($(pub struct $set:ident $(for $sizes:ident)? {
        $(in $file:ident {
            $($name:ident[$threads:expr $(, $shared:expr)?]($($parameter:ident: $type:ty),* $(,)?);)*
        })*
    })*) => {
        $(
            pub struct $set {
                $($(pub $name: $crate::engine::backend::cuda::driver::Kernel<($($type,)*)>,)*)*
            }

            impl KernelSet for $set {
                fn load(modules: &Modules, suffix: &str) -> $crate::support::error::Result<Self> {
                    $(
                        let ptx = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", stringify!($file), ".ptx"));
                        let $file = modules.module(stringify!($file), ptx)?;
                    )*
                    Ok(Self {
                        $($($name: $file.kernel(&[stringify!($name), suffix].concat(), $threads, 0 $(+ $shared)?)?,)*)*
                    })
                }
            }
        )*

        #[cfg(test)]
        fn signatures() -> Vec<declare::Signature> {
            let mut signatures = Vec::new();
            $(for suffix in kernels!(@suffixes $($sizes)?) {
                $($(signatures.push(declare::Signature {
                    file: stringify!($file),
                    name: [stringify!($name), &suffix].concat(),
                    threads: $threads,
                    parameters: vec![$(declare::Parameter {
                        name: stringify!($parameter),
                        rust_type: stringify!($type),
                        size: size_of::<$type>(),
                        alignment: align_of::<$type>(),
                    }),*],
                });)*)*
            })*
            signatures
        }
    };
}
pub(super) use kernels;
