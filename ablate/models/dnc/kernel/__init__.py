"""The fused CPU kernel: one compiled call for a whole sequence, and one for its backward pass.

Read it from the top down:

    coverage                  what of the reference it implements
    autograd                  the boundary with PyTorch, and its checks
    passes, geometry,         what is worked out in Python: padding, slots and shares of the batch
      schedule
    weights                   the parameters into packed layers, and their gradients out
    sequence                  the loops over time
    controller, interface,    one stage each, named as in `equations`,
      allocation, lookup,       every forward pass beside its backward pass
      write, links, sharpen, read
    layout                    the name and shape of everything that the stages store

The stages are written in the notation of `ablate.models.simd`.
"""
