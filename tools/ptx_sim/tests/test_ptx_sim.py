"""The interpreter, on PTX that no compiler wrote."""

import numpy as np
import pytest

import ptx_sim

KERNEL = """
.extern .shared .align 16 .b8 pool[];
.visible .entry kernel(.param .u64 words) .maxntid 64 {
    .reg .b32 thread, x, y, slot;  .reg .b64 mine;  .reg .b16 half;  .reg .pred p;
    ld.param.u64 mine, [words];  mov.u32 thread, %tid.x;  mad.wide.u32 mine, thread, 4, mine;
    mov.u32 slot, pool;  mad.lo.u32 slot, thread, 4, slot;  setp.lt.u32 p, thread, 5;
    BODY
    st.global.b32 [mine], x;  ret;
}"""
THREADS = np.arange(64)


def run(body):
    """What each thread has in `x` at the end. At `mine` it finds its number."""
    words = THREADS.astype(np.uint32)
    program = ptx_sim.parse(KERNEL.replace("BODY", body))
    ptx_sim.launch(program, (1, 64, 256), [4096], {4096: words.view(np.uint8)}, set())
    return words


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", 0xFFFFFFFF),
        ("ld.shared.b32 x, [slot];", 0xFFFFFFFF),
        ("shl.b32 x, 1, 32;", 0),
        ("shr.s32 x, -8, 200;", 0xFFFFFFFF),
        ("div.s32 x, -7, 2;", 0xFFFFFFFD),
        ("bfe.s32 x, 0xF00, 8, 4;", 0xFFFFFFFF),
        ("prmt.b32 x, 0x83020100, 0x07060504, 0xB740U;", 0xFF070400),
        ("cvt.rzi.s32.f32 x, 0f7F000000;", 0x7FFFFFFF),
        ("cvt.rzi.s32.f64 x, 0d7FF8000000000000;", 0x80000000),
        ("cvt.rn.f16x2.f32 x, 0f3F800000, 0fC0000000;", 0x3C00C000),
        ("cvt.rn.bf16.s32 half, 0x1010001;  cvt.u32.u16 x, half;", 0x4B81),
        # (1 + 2^-12)^2 is a tie, which the tiny term breaks.
        ("fma.rn.f32 x, 0f3F800800, 0f3F800800, 0f00000001;", 0x3F801001),
        ("rcp.rn.f32 x, 0f40400000;", 0x3EAAAAAB),
        ("rcp.approx.ftz.f32 x, 0f40400000;", 0x3EAAAAAA),
        ("shfl.sync.bfly.b32 x, thread, 17, 31, -1;", THREADS ^ 17),
        ("shfl.sync.idx.b32 x, thread, 3, 31, -1;", THREADS // 32 * 32 + 3),
    ],
)
def test_an_instruction(body, expected):
    np.testing.assert_array_equal(run(body), expected)


def test_threads_that_part_meet_at_a_barrier():
    body = """mov.b32 y, 0;  bra aside;
        back: st.shared.b32 [slot], y;  bar.sync 0;  ld.shared.b32 x, [pool+252];
        add.s32 x, x, y;  bra end;
        aside: setp.eq.u32 p, y, thread;  @p bra back;  add.s32 y, y, 1;  bra aside;
        end:"""
    np.testing.assert_array_equal(run(body), THREADS + 63)


@pytest.mark.parametrize(("newest", "expected"), [(0, THREADS), (1, 0xFFFFFFFF)])
def test_a_copy_lands_when_it_is_awaited(newest, expected):
    body = f"""st.shared.b32 [slot], 0;  cp.async.ca.shared.global [slot], [mine], 4;
        cp.async.commit_group;  cp.async.wait_group {newest};  ld.shared.b32 x, [slot];"""
    np.testing.assert_array_equal(run(body), expected)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("add.rz.f32 x, x, x;", "unknown instruction, add.rz.f32"),
        ("mov.b32 x, %clock;", "unknown operand"),
        ("ld.global.v2.b32 {x, y}, [mine];", "misaligned"),
        ("ld.global.b32 x, [mine+4];", r"out of bounds, in kernel at `ld.global.b32 x, \[mine"),
        ("ld.global.b32 x, [mine+-4];", "out of bounds"),
        ("st.shared.b32 [slot+4], x;", "out of bounds"),
        ("@p bra end;  bar.sync 0;  end:", "divergence"),
        ("@p shfl.sync.bfly.b32 x, x, 1, 31, -1;", "divergence"),
        ("st.shared.b32 [slot], x;  ld.shared.b32 x, [pool];", "race"),
        ("ld.shared.b32 x, [pool];  st.shared.b32 [slot], x;", "race"),
        ("st.shared.b32 [pool], thread;", "race"),
    ],
)
def test_what_is_undefined_is_an_error(body, complaint):
    with pytest.raises(ptx_sim.KernelError, match=complaint):
        run(body)
