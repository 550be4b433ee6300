"""The kernel that the checks launch, and the values that it must give."""

NAME = "gpuenv_affine"
BLOCKS, THREADS = 4, 64
# Fewer values than threads, so that the bounds test matters.
INPUT = tuple(range(1000, 1250))
OUTPUT = tuple(value * 3 + index for index, value in enumerate(INPUT))

# A driver compiles any PTX that is older than itself, for any GPU from the target on.
# ISA 6.0 is CUDA 9.0's, and sm_50 is Maxwell.
PTX = """\
.version 6.0
.target sm_50
.address_size 64

.visible .entry gpuenv_affine(.param .u64 values, .param .u32 count)
{
    .reg .pred %outside;
    .reg .b32 %block, %width, %thread, %index, %limit, %value;
    .reg .b64 %base, %offset, %address;

    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    ld.param.u32 %limit, [count];
    setp.ge.u32 %outside, %index, %limit;
    @%outside bra DONE;

    ld.param.u64 %base, [values];
    cvta.to.global.u64 %base, %base;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %base, %offset;
    ld.global.u32 %value, [%address];
    mad.lo.u32 %value, %value, 3, %index;
    st.global.u32 [%address], %value;
DONE:
    ret;
}
"""

# The same in CUDA C++. It includes nothing, so NVRTC needs no headers for it.
SOURCE = """\
extern "C" __global__ void gpuenv_affine(unsigned *values, unsigned count)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = values[i] * 3 + i;
}
"""
