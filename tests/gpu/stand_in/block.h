// What CUDA source needs to run on a CPU. It includes no header, so that it compiles quickly.
#define __device__
#define __global__
#define __shared__
#define __launch_bounds__(threads)
#define __ldg(address) (*(address))
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __int_as_float(n) __builtin_bit_cast(float, n)

struct Index { unsigned x; };

extern "C" {
extern Index blockIdx, threadIdx;
extern float scratch[];
void __syncthreads();
float __shfl_xor_sync(unsigned mask, float own, int gap);
}
