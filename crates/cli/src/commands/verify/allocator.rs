//! Keeps glibc from holding on to large buffers. Call these before any other thread starts.

/// Left alone, glibc learns to keep freed buffers of up to 32 MB, and keeps some for every thread.
/// With documents near 16 MB, that is as much again as the run has in use.
pub fn give_back_large_buffers() {
    #[cfg(target_env = "gnu")]
    for setting in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        set(setting, 4 << 20);
    }
}

/// Each job has a new thread, so in time every one of glibc's heaps holds some job's freed batches.
/// This allows one heap for each worker, and four at least.
#[cfg_attr(not(target_env = "gnu"), allow(unused_variables))]
pub fn limit_heaps(workers: usize) {
    #[cfg(target_env = "gnu")]
    set(libc::M_ARENA_MAX, workers.max(4) as libc::c_int);
}

/// Parquet's pages are about 1 MB. Left in glibc's heaps they fragment them, file after file.
pub fn map_pages_apart() {
    #[cfg(target_env = "gnu")]
    set(libc::M_MMAP_THRESHOLD, 1 << 20);
}

#[cfg(target_env = "gnu")]
fn set(setting: libc::c_int, value: libc::c_int) {
    // SAFETY: this takes no pointer, and no other thread is allocating yet.
    unsafe { libc::mallopt(setting, value) };
}
