"""The fused CPU kernel: one compiled call for a whole sequence, and one for its backward pass.

Read it from the top down:

    coverage                what of the reference it implements
    autograd                the boundary with PyTorch: checks, padding and the buffers of a batch
    sequence                the loops over time
    controller, write,      the stages, named as in `equations`,
      links, read             every forward pass beside its backward pass
    layout                  the name, shape and slot of everything that the stages store

The stages are written in the notation of `ablate.models.simd`.
"""
