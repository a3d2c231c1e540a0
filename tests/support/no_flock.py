"""`python no_flock.py ENOSYS COMMAND...` runs a command whose every flock the kernel refuses."""

import ctypes
import errno
import os
import sys

ALLOW, FAIL = 0x7FFF0000, 0x00050000  # seccomp's actions

if __name__ == "__main__":
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
    flock = seccomp.seccomp_syscall_resolve_name(b"flock")
    assert seccomp.seccomp_rule_add(rules, FAIL | getattr(errno, sys.argv[1]), flock, 0) == 0
    assert seccomp.seccomp_load(rules) == 0
    os.execvp(sys.argv[2], sys.argv[2:])
