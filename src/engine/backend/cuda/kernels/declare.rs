//! Turns a list of kernels' signatures into structs of typed kernels, and loads their modules on first use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::engine::backend::cuda::driver::{LoadingModule, Module, ModuleCode, Stream};
use crate::support::error::{Error, Result};

/// Kernels that are used together. The [`kernels!`] macro implements this trait.
pub trait KernelSet: Sized {
    /// The name and the compiled code of each file that holds these kernels.
    const FILES: &'static [(&'static str, ModuleCode)];

    /// Looks up the kernels in `modules`. `suffix`, such as `_8` for a size, is appended to each kernel's name.
    fn load(modules: &Modules, suffix: &str) -> Result<Self>;
}

/// The CUDA modules that have been requested, by file name. For a card with no embedded machine code, the driver has to
/// compile each module on first use. So a run loads only those that it needs, each on a thread of its own.
pub struct Modules {
    stream: Stream,
    loading: RefCell<HashMap<&'static str, LoadingModule>>,
    loaded: RefCell<HashMap<&'static str, Rc<Module>>>,
}

impl Modules {
    pub fn new(stream: &Stream) -> Self {
        Self { stream: stream.clone(), loading: RefCell::default(), loaded: RefCell::default() }
    }

    /// Starts loading a set's modules in the background.
    pub fn preload<Set: KernelSet>(&self) -> Result<()> {
        let mut loading = self.loading.borrow_mut();
        for &(file, code) in Set::FILES {
            if !loading.contains_key(file) && !self.loaded.borrow().contains_key(file) {
                loading.insert(file, LoadingModule::start(&self.stream, code)?);
            }
        }
        Ok(())
    }

    /// Waits for every module that is being loaded.
    pub fn finish_loading(&self) -> Result<()> {
        for (file, module) in self.loading.take() {
            self.loaded.borrow_mut().insert(file, module.finish()?);
        }
        Ok(())
    }

    pub fn kernels<Set: KernelSet>(&self) -> Result<Set> {
        self.preload::<Set>()?;
        Set::load(self, "")
    }

    /// Loads kernels that are compiled once for each of several vector sizes, under the names `name_SIZE`.
    pub fn kernels_of_size<Set: KernelSet>(&self, size: usize) -> Result<Set> {
        self.preload::<Set>()?;
        Set::load(self, &format!("_{size}"))
    }

    /// Waits for a module that has been preloaded.
    pub(super) fn module(&self, file: &'static str) -> Result<Rc<Module>> {
        let mut loaded = self.loaded.borrow_mut();
        if let Some(module) = self.loading.borrow_mut().remove(file) {
            loaded.insert(file, module.finish()?);
        }
        loaded.get(file).cloned().ok_or_else(|| Error::other(format!("the kernels of {file}.ptx were not loaded")))
    }
}

/// One entry of [`kernels!`], used to generate `kernels/shared.cuh` and to check the PTX.
#[cfg(test)]
pub struct Signature {
    pub file: &'static str,
    pub name: String,
    /// The number of threads in a block.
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

/// Declares structs that implement [`KernelSet`]. Each kernel is written as `name[threads per block](parameters)`, with
/// optional bytes of dynamic shared memory after the threads. `for SIZES` marks a set that is compiled once for each
/// size in the array `SIZES`. `in file { ... }` groups the kernels of `file.cu`.
macro_rules! kernels {
    (@suffixes) => { [String::new()] };
    (@suffixes $sizes:ident) => { $sizes.map(|size| format!("_{size}")) };
    ($(pub struct $set:ident $(for $sizes:ident)? {
        $(in $file:ident {
            $($name:ident[$threads:expr $(, $shared_bytes:expr)?]($($parameter:ident: $type:ty),* $(,)?);)*
        })*
    })*) => {
        $(
            pub struct $set {
                $($(pub $name: $crate::engine::backend::cuda::driver::Kernel<($($type,)*)>,)*)*
            }

            impl KernelSet for $set {
                const FILES: &'static [(&'static str, $crate::engine::backend::cuda::driver::ModuleCode)] = &[$((
                    stringify!($file),
                    $crate::engine::backend::cuda::driver::ModuleCode {
                        ptx: include_str!(
                            concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", stringify!($file), ".ptx")
                        ),
                        cubin_archive: include_bytes!(
                            concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/cubin/", stringify!($file), ".cubins")
                        ),
                    },
                )),*];

                fn load(modules: &Modules, suffix: &str) -> $crate::support::error::Result<Self> {
                    $(let $file = modules.module(stringify!($file))?;)*
                    Ok(Self {
                        $($($name: $file.kernel(&[stringify!($name), suffix].concat(), $threads, 0 $(+ $shared_bytes)?)?,)*)*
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
