"""A toolkit for writing SIMD kernels in Numba. It knows no model.

Read it from the top down:

    layers, products          linear maps, packed for matrix products that stay in registers
    records                   named vectors and matrices that share one buffer
    views, loops,             the notation that kernels are written in
      functions, tiles
    native, compiler          its bridge to Numba, the host CPU and the disk cache
    buffers, threads,         what a call needs around it
      denormals
    progress, loading         what a user sees while it compiles

A kernel is a folder of `jit` functions, of which Python calls those marked `entry_point`.
"""
