// The C++ runtime reads this hint, which glibc has only from 2.32. Zero, "there may be threads", is
// always a safe answer, and our copy is not exported.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
char __libc_single_threaded = 0;
