//! FNV-1a-64, vectorised where the CPU allows, with the same result everywhere.
//!
//! [`fnv1a_64`] picks the fastest kernel at run time. [`Kernel`] names each one,
//! for tests and benchmarks.

#[cfg(vector_kernels)]
mod algorithm;
#[cfg(x86_kernels)]
mod avx2;
#[cfg(x86_kernels)]
mod avx512;
#[cfg(neon_kernel)]
mod neon;
#[cfg(vector_kernels)]
mod simd;
#[cfg(vector_kernels)]
mod tables;

use core::ffi::CStr;
use core::hash::Hasher;

#[cfg(neon_kernel)]
use self::neon::Neon;
#[cfg(x86_kernels)]
use self::{avx2::Avx2, avx512::Avx512};

const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;

/// No kernel has a lower cutoff, so shorter input does not pay for choosing one.
const LOWEST_CUTOFF: usize = 96;

/// FNV-1a-64 of `bytes`.
///
/// ```
/// assert_eq!(bsonhash::fnv1a_64(b"foobar"), 0x8594_4171_f739_67e8);
/// ```
#[inline]
pub fn fnv1a_64(bytes: &[u8]) -> u64 {
    #[inline(never)]
    fn with_best_kernel(bytes: &[u8]) -> u64 {
        Kernel::best().hash(bytes)
    }

    if bytes.len() < LOWEST_CUTOFF {
        byte_loop(OFFSET_BASIS, bytes)
    } else {
        with_best_kernel(bytes)
    }
}

/// Continues `hash` over `bytes`, one at a time.
#[inline]
fn byte_loop(hash: u64, bytes: &[u8]) -> u64 {
    let mut hasher = ::fnv::FnvHasher::with_key(hash);
    hasher.write(bytes);
    hasher.finish()
}

/// One implementation of FNV-1a-64. Holding a value proves that this CPU can run it.
///
/// ```
/// use bsonhash::fnv::{Kernel, fnv1a_64};
///
/// let bytes = [7; 1000];
/// for kernel in Kernel::available() {
///     assert_eq!(kernel.hash(&bytes), fnv1a_64(&bytes), "{:?}", kernel.name());
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Backend);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Backend {
    #[cfg(x86_kernels)]
    Avx512(Avx512),
    #[cfg(x86_kernels)]
    Avx2(Avx2),
    #[cfg(neon_kernel)]
    Neon(Neon),
    Scalar,
}

impl Kernel {
    /// The kernel that [`fnv1a_64`] uses on this CPU.
    #[inline]
    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Backend::Scalar))
    }

    /// Every kernel that this CPU can run, fastest first. The last is always `scalar`.
    #[inline]
    pub fn available() -> impl Iterator<Item = Self> {
        let backends = [
            #[cfg(x86_kernels)]
            Avx512::detect().map(Backend::Avx512),
            #[cfg(x86_kernels)]
            Avx2::detect().map(Backend::Avx2),
            #[cfg(neon_kernel)]
            Some(Backend::Neon(Neon)),
            Some(Backend::Scalar),
        ];
        backends.into_iter().flatten().map(Self)
    }

    /// `avx512`, `avx2`, `neon` or `scalar`.
    pub fn name(self) -> &'static CStr {
        match self.0 {
            #[cfg(x86_kernels)]
            Backend::Avx512(_) => c"avx512",
            #[cfg(x86_kernels)]
            Backend::Avx2(_) => c"avx2",
            #[cfg(neon_kernel)]
            Backend::Neon(_) => c"neon",
            Backend::Scalar => c"scalar",
        }
    }

    /// FNV-1a-64 of `bytes`, as [`fnv1a_64`] computes it where this kernel is the
    /// best: input too short to gain from vectors goes to the byte loop.
    #[inline]
    pub fn hash(self, bytes: &[u8]) -> u64 {
        if bytes.len() < self.cutoff() {
            byte_loop(OFFSET_BASIS, bytes)
        } else {
            self.hash_without_cutoff(bytes)
        }
    }

    /// The same value as [`hash`](Self::hash), but short input goes to the vector
    /// code too. That is slower, and lets tests and fuzzers reach it.
    #[inline]
    pub fn hash_without_cutoff(self, bytes: &[u8]) -> u64 {
        match self.0 {
            #[cfg(x86_kernels)]
            Backend::Avx512(simd) => simd.hash(bytes),
            #[cfg(x86_kernels)]
            Backend::Avx2(simd) => simd.hash(bytes),
            #[cfg(neon_kernel)]
            Backend::Neon(simd) => simd.hash(bytes),
            Backend::Scalar => byte_loop(OFFSET_BASIS, bytes),
        }
    }

    #[inline]
    fn cutoff(self) -> usize {
        match self.0 {
            #[cfg(x86_kernels)]
            Backend::Avx512(_) => Avx512::CUTOFF,
            #[cfg(x86_kernels)]
            Backend::Avx2(_) => Avx2::CUTOFF,
            #[cfg(neon_kernel)]
            Backend::Neon(_) => Neon::CUTOFF,
            Backend::Scalar => usize::MAX,
        }
    }
}
