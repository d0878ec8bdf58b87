//! A buffer that is wiped when dropped.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

/// A fixed-length buffer that is zeroed on drop and never shown by `Debug`.
///
/// `zeroize::Zeroizing` wipes an element at a time, which would cost more than the protocols do.
#[derive(Clone, Default)]
pub struct Secret<T: Pod>(Box<[T]>);

impl<T: Pod> Secret<T> {
    /// A buffer of `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        Self(vec![T::zeroed(); len].into_boxed_slice())
    }

    /// The parts, one after another.
    pub fn concat(parts: &[&[T]]) -> Self {
        Self(parts.concat().into_boxed_slice())
    }

    /// The buffer whose element `i` is `element(i)`.
    pub fn from_fn(len: usize, element: impl FnMut(usize) -> T) -> Self {
        Self((0..len).map(element).collect())
    }

    /// A copy of `bytes`, with the last element padded by zeros.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut copy = Self::zeroed(bytes.len().div_ceil(size_of::<T>()));
        copy.view_mut::<u8>()[..bytes.len()].copy_from_slice(bytes);
        copy
    }

    /// The elements, for an owner who will not wipe them.
    pub fn into_vec(mut self) -> Vec<T> {
        std::mem::take(&mut self.0).into()
    }

    /// The same memory as elements of a type that is no larger.
    pub fn view<U: Pod>(&self) -> &[U] {
        bytemuck::cast_slice(&self.0)
    }

    /// The mutable form of [`Self::view`].
    pub fn view_mut<U: Pod>(&mut self) -> &mut [U] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

impl<T: Pod> From<&[T]> for Secret<T> {
    fn from(values: &[T]) -> Self {
        Self(values.into())
    }
}

impl<T: Pod> From<Vec<T>> for Secret<T> {
    fn from(values: Vec<T>) -> Self {
        Self(values.into())
    }
}

impl<T: Pod> AsRef<[T]> for Secret<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Pod> Deref for Secret<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Pod> DerefMut for Secret<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Pod> Drop for Secret<T> {
    fn drop(&mut self) {
        bytemuck::fill_zeroes(&mut self.0);
        zeroize::optimization_barrier(&*self.0);
    }
}

impl<T: Pod> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({} elements)", self.len())
    }
}
