"""From a plan to machine code, through LLVM. Each lane of a register holds one sample.

arithmetic   the instructions of each elementwise operation
kernels      the loops of one kernel
lanes        moving rows between torch's tensors and the lanes
driver       the loops over time
machine      compiling, the cache on disk, and calling
"""
