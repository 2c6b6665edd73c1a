// glibc 2.34 moved these functions and gave them a new version. Asking for the original ones lets
// a module built on a new system load on an old one.
#pragma once

#if defined(__x86_64__)
__asm__(".symver dlsym, dlsym@GLIBC_2.2.5");
__asm__(".symver dladdr1, dladdr1@GLIBC_2.3.3");
#endif
