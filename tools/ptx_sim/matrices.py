"""The tensor cores.

Whatever the type, a fragment is made of tiles of 8 rows of 16 bytes. A tile takes one register, and
lane 4 * row + n has the row's nth word.
"""

from __future__ import annotations

import numpy as np

from ptx_sim.memory import require
from ptx_sim.program import TYPES, Array
from ptx_sim.threads import WARP, WARPGROUP, Threads, instruction

_FACTOR = r"(b?f16|tf32|[su]8)"


@instruction(r"ldmatrix\.sync\.aligned\.m8n8\.x[124](\.trans)?\.shared\.b16", WARP)
def _load_tiles(t: Threads, transposed: str, d: list[str], a: list[str]) -> None:
    gives_row = t.who % WARP < 8 * len(d)
    rows = t.shared.load(t.who[gives_row], t.address(a)[gives_row], 16, alone=False)
    tiles = rows.view(np.uint16).reshape(-1, len(d), 8, 8)
    for name, tile in zip(d, tiles.swapaxes(0, 1), strict=True):
        t.put(name, t.spread((tile.swapaxes(1, 2) if transposed else tile).reshape(-1, 2)))


def _numbers(data: Array, kind: str) -> Array:
    """As float64, in which products are exact. Of tf32 the low bits are dropped."""
    if kind == "tf32":
        data = data.view(np.uint32) >> 13 << 13
    return data.view(TYPES[kind]).astype(float)


def _factor(t: Threads, names: list[str], kind: str, down: int) -> Array:
    """[warp, row, k], from tiles that go `down` the rows first, and then along k."""
    words = np.stack([t.get(x, "b32")[t.who] for x in names]).reshape(
        -1, down, len(t.who) // WARP, 8, 4
    )
    rows = np.ascontiguousarray(words.transpose(2, 1, 3, 0, 4))
    return _numbers(rows.reshape(len(rows), 8 * down, -1), kind)


def _accumulate(t: Threads, d: list[str], sums: Array, product: Array, kind: str) -> None:
    """Of each 8 columns of a warp's 16 rows, a lane has two neighbours in each of two rows."""
    parts = product.reshape(-1, 2, 8, len(d) // 4, 4, 2).transpose(3, 1, 5, 0, 2, 4)
    total = sums + parts.reshape(len(d), -1)
    results = (total.astype(np.int64) if kind == "s32" else total).astype(TYPES[kind])
    for name, result in zip(d, results, strict=True):
        t.put(name, t.spread(result))


@instruction(
    rf"mma\.sync\.aligned\.m16n8k(\d+)\.row\.col\.([fs]32)\.{_FACTOR}\.{_FACTOR}\.\2", WARP
)
def _warp_product(
    t: Threads, depth: str, kind: str, a_kind: str, b_kind: str, *operands: list[str]
) -> None:
    d, a, b, c = operands
    left, right = _factor(t, a, a_kind, 2), _factor(t, b, b_kind, 1)
    require(left.shape[2] == right.shape[2] == int(depth), "fragments of the wrong size")
    sums = np.stack([t.get(x, kind)[t.who] for x in c])
    _accumulate(t, d, sums, left @ right.swapaxes(1, 2), kind)


def _chunks(descriptors: Array, rows: int, is_k_major: bool) -> Array:
    """[warpgroup, chunk]: the addresses of a matrix's pieces of 16 bytes, in the order of its rows.

    A matrix that is not K-major is taken as its transpose, whose 16 rows are the values of k.
    """
    descriptors = descriptors.reshape(-1, WARPGROUP, 1)
    require(descriptors == descriptors[:, :1], "descriptors that differ within a warpgroup")
    word = descriptors[:, :1]
    require(word & 0x3FFFC000C000C000 == 0, "a base offset or reserved bits in a descriptor")
    start, leading, stride = ((word >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    span = np.array([1, 8, 4, 2])[word >> 62 & 3]  # the chunks in a row of the swizzle's pattern
    row, chunk = np.indices((rows, 2) if is_k_major else (16, rows // 8))
    if not is_k_major:
        leading, stride = np.where(span == 1, [stride, leading], [leading, stride])
    require(start >> 7 & span - 1 == 0, "a start within a swizzle's pattern, with no base offset")
    plain = start + row // 8 * stride + (row % 8 * span + chunk % span) * 16
    plain += chunk // span * leading
    return np.asarray(plain ^ (plain >> 7 & span - 1) << 4).reshape(len(word), -1)


@instruction(
    rf"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k(\d+)\.([fs]32)\.{_FACTOR}\.{_FACTOR}", WARPGROUP
)
def _group_product(
    t: Threads, n: str, k: str, kind: str, a_kind: str, b_kind: str, d: list[str], *rest: str
) -> None:
    """The tiles are read now and again when it is awaited, and must be the same."""
    a, b, keeps, *options = rest
    a_sign, b_sign, a_flip, b_flip = (*map(int, options), *(1, 1, 0, 0)[len(options) :])
    require(t.has_fenced[t.who], "a wgmma with no wgmma.fence before it")
    require(isinstance(a, str), "a factor in registers is not simulated")
    require(int(k) * TYPES[a_kind].itemsize == 32 and int(n) == 2 * len(d), "a wrong shape")
    places = [
        _chunks(t.get(descriptor, "s64")[t.who], rows, not flip)
        for descriptor, rows, flip in ((a, 64, a_flip), (b, int(n), b_flip))
    ]
    addresses = np.hstack(places).ravel()
    who = np.repeat(t.who[::WARPGROUP], len(addresses) // len(places[0]))
    data = t.shared.load_by_proxy(who, addresses)

    def finish(due: Array) -> None:
        now = t.shared.load_by_proxy(who[due[who]], addresses[due[who]])
        require(now == data[due[who]], "a tile was overwritten while a wgmma read it")

    def matrix(chunks: Array, kind: str, flip: int) -> Array:
        values = _numbers(np.ascontiguousarray(chunks), kind)
        if flip:
            return values.reshape(len(values), int(k), -1).swapaxes(1, 2)
        return values.reshape(len(values), -1, int(k))

    left, right = np.split(data.reshape(len(places[0]), -1, 16), [places[0].shape[1]], 1)
    product = matrix(left, a_kind, a_flip) @ matrix(right, b_kind, b_flip).swapaxes(1, 2)
    sums = np.stack([t.bits(x) for x in d]).view(TYPES[kind])
    sums = np.where(t.get(keeps, "pred"), sums, 0)[:, t.who]
    _accumulate(t, d, sums, product * (a_sign * b_sign), kind)
    t.busy |= dict.fromkeys(d, t.products.issue(t.active, finish))


@instruction(r"wgmma\.fence\.sync\.aligned", WARPGROUP)
def _fence_registers(t: Threads) -> None:
    t.has_fenced |= t.active


@instruction(r"wgmma\.commit_group\.sync\.aligned", WARPGROUP)
def _commit_products(t: Threads) -> None:
    t.products.commit(t.active)


@instruction(r"wgmma\.wait_group\.sync\.aligned", WARPGROUP)
def _await_products(t: Threads, newest: str) -> None:
    t.products.wait(t.active, int(newest))
