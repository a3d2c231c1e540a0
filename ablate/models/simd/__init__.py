"""A toolkit for writing SIMD kernels in Numba. It knows no model.

Read it from the top down:

    layers              linear maps, packed for matrix products that stay in registers
    records             named vectors and matrices that share one buffer
    views, tiles        the notation that kernels are written in
    native, compiler    its bridge to Numba, the host CPU and the disk cache
    runtime             what a call needs around it: buffers and threads
    progress            what a user sees while it compiles

A kernel is a folder of `jit` functions, of which Python calls those marked `entry_point`.
"""
