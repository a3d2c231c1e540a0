"""The fused CPU kernel: one compiled call for a whole sequence, and one for its backward pass.

Read it from the top down:

    autograd                  the boundary with PyTorch, and its checks
    job, plan, schedule       what is worked out in Python: padding, slots and shares of the batch
    sequence                  the loops over time
    controller, interface,    one stage each, named as in `equations`,
      allocation, lookup,       every forward pass beside its backward pass
      write, links, sharpen, read
    layout                    the name and shape of everything that the stages store
    products, weights         matrix products, and weights packed for them
    tiles, functions,         the SIMD notation that the stages are written in
      loops, views, records
    native, compiler          its bridge to Numba, the host CPU and the disk cache
"""
