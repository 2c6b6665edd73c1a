//! Makes the C libraries from the core's C ABI. A library needs a panic policy, which the core,
//! as a dependency of other people's programs, must not set.
//!
//! The copy that goes inside servers is built with `--cfg freestanding` and leaves out `std`, so it
//! cannot clash with other Rust code there.
#![cfg_attr(freestanding, no_std)]

pub use bsonhash_core::capi;

/// The language demands a handler. A test shows that nothing calls it.
#[cfg(freestanding)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
