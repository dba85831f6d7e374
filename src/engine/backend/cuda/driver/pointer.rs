//! Typed addresses in device memory.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

/// The address of values that a kernel can reach: on the device, or in pinned host memory. The host never reads
/// through it. In a kernel it is a `T*`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ptr<T> {
    pub(super) address: u64,
    _element: PhantomData<T>,
}

/// The same type as [`Ptr`] on the host, but a `const T*` in a kernel.
pub type ConstPtr<T> = Ptr<T>;

impl<T> Ptr<T> {
    /// For an array that does not exist.
    pub const NULL: Self = Self::new(0);

    pub(super) const fn new(address: u64) -> Self {
        Self { address, _element: PhantomData }
    }

    /// The position of an array within a buffer whose own address is not known yet. See [`Ptr::at_base`].
    pub fn relative(offset_bytes: usize) -> Self {
        Self::new(offset_bytes as u64)
    }

    /// The offset in bytes of a [`Ptr::relative`] pointer.
    pub fn offset_bytes(self) -> u64 {
        self.address
    }

    /// Turns a [`Ptr::relative`] pointer into an absolute one, given the address of its buffer.
    pub fn at_base(self, base: Ptr<u8>) -> Self {
        Self::new(base.address + self.address)
    }

    pub fn is_null(&self) -> bool {
        self.address == 0
    }

    pub fn add(self, elements: usize) -> Self {
        Self::new(self.address + (elements * size_of::<T>()) as u64)
    }

    /// Moves the pointer back. The result may lie outside the allocation, which suits a kernel whose indices start at
    /// `elements` rather than 0.
    pub fn wrapping_sub(self, elements: usize) -> Self {
        Self::new(self.address.wrapping_sub((elements * size_of::<T>()) as u64))
    }

    pub fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.address)
    }
}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::NULL
    }
}
