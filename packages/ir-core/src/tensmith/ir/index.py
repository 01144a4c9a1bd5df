"""Index algebra: canonical polynomials, floor division, and proofs from bounds.

An index expression is a `Sum` of monomials. A monomial is an atom or a product of atoms, and an
atom is anything else: a variable, a quotient, a remainder, a minimum, a value from data. Divisors
are sizes, or constants. Dividing by a size that turns out not to be positive gives an unspecified
value, and never traps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from math import inf

from tensmith.ir import ops
from tensmith.ir.dtype import BOOL, INDEX
from tensmith.ir.errors import TypeCheckError
from tensmith.ir.expr import Apply, Const, Expr, Sum, Var, is_op

Terms = dict[Expr, int]

TRUE, FALSE = Const.of(True, BOOL), Const.of(False, BOOL)
_ZERO = Const.of(0, INDEX)
_PROOF_DEPTH = 4


@functools.lru_cache(maxsize=1024, typed=True)
def constant(value: int) -> Const:
    return Const.of(value, INDEX)


def terms(x: Expr) -> tuple[Terms, int]:
    """The monomials of `x` with their coefficients, and its constant term."""
    if isinstance(x, Sum):
        return dict(zip(x.args, x.coefficients, strict=True)), x.offset
    return ({}, int(x.lo)) if x.lo == x.hi else ({x: 1}, 0)


def factors(monomial: Expr) -> tuple[Expr, ...]:
    return monomial.args if is_op(monomial, ops.MUL) else (monomial,)


def linear(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The sum of `expression * coefficient` over `parts`, plus `offset`."""
    total: Terms = {}
    for part, scale in parts:
        if isinstance(part, Sum):
            offset += scale * part.offset
            for term, c in zip(part.args, part.coefficients, strict=True):
                total[term] = total.get(term, 0) + scale * c
        elif part.lo == part.hi:
            offset += scale * int(part.lo)
        else:
            total[part] = total.get(part, 0) + scale
    kept = [item for item in total.items() if item[1]]
    if not kept:
        return constant(offset)
    if len(kept) == 1 and kept[0][1] == 1 and not offset:
        return kept[0][0]
    for term, c in kept:
        if isinstance(term, Apply) and (joined := _rejoin_digits(term, c, total)) is not None:
            return linear([*kept, *joined], offset)
    kept.sort(key=lambda item: (-item[1], item[0].serial))
    args, coefficients = zip(*kept, strict=True)
    return Sum.intern((args, coefficients, offset), args, coefficients, offset)


def _rejoin_digits(term: Apply, c: int, total: Terms) -> list[tuple[Expr, int]] | None:
    """If `term` is a digit of some `d * (x // d) + x % d` in `total`, what makes that `x`.

    Either digit may have been simplified to the point where only the other still shows `x`.
    """
    for digit in factors(term):
        if not is_op(digit, ops.MOD) and not is_op(digit, ops.FLOORDIV):
            continue
        scale = _without(term, (digit,))
        assert scale is not None
        x, d = digit.args
        if is_op(digit, ops.MOD):
            partner, unit = multiply(scale, multiply(d, floordiv(x, d))), c
        elif isinstance(d, Const) and c % d.value == 0 and any(is_op(t, ops.MOD) for t in total):
            partner, unit = multiply(scale, mod(x, d)), c // d.value
        else:
            continue
        wanted = terms(partner)[0]
        if wanted and all(total.get(t) == unit * k for t, k in wanted.items()):
            return [(term, -c), (partner, -unit), (multiply(scale, x), unit)]
    return None


def _interval_product(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _monomial(atoms: Iterable[Expr]) -> Expr:
    args = tuple(sorted(atoms, key=lambda atom: atom.serial))
    if len(args) <= 1:
        return args[0] if args else constant(1)
    lo, hi = functools.reduce(_interval_product, [(atom.lo, atom.hi) for atom in args])
    return Apply.of(ops.MUL, args, INDEX, lo, hi)


def _without(monomial: Expr, atoms: Iterable[Expr]) -> Expr | None:
    """`monomial` divided by `atoms`, if each of them is one of its factors."""
    left = list(factors(monomial))
    for atom in atoms:
        if atom not in left:
            return None
        left.remove(atom)
    return _monomial(left)


def multiply(a: Expr, b: Expr) -> Expr:
    (left, a0), (right, b0) = terms(a), terms(b)
    parts = [(t, c * b0) for t, c in left.items()] + [(t, c * a0) for t, c in right.items()]
    for s, c in left.items():
        parts += [(_monomial(factors(s) + factors(t)), c * k) for t, k in right.items()]
    return linear(parts, a0 * b0)


def floordiv(x: Expr, d: Expr) -> Expr:
    return _divmod(x, d)[0]


def mod(x: Expr, d: Expr) -> Expr:
    return _divmod(x, d)[1]


@functools.lru_cache(maxsize=4096)
def _divmod(x: Expr, d: Expr) -> tuple[Expr, Expr]:
    if d.lo != d.hi:
        return _divmod_by_expression(x, d)
    if d.lo < 0:
        quotient, remainder = _divmod_by_constant(-x, -int(d.lo))
        return quotient, -remainder
    return _divmod_by_constant(x, int(d.lo)) if d.lo else (_ZERO, _ZERO)


def _split_multiples(x: Expr, d: int) -> tuple[Expr, Expr]:
    """`q` and `r` with `x = d * q + r`, where `q` takes the terms that `d` divides."""
    parts, offset = terms(x)
    whole = linear([(t, c // d) for t, c in parts.items() if c % d == 0], offset // d)
    rest = linear([(t, c) for t, c in parts.items() if c % d], offset % d)
    if -inf < rest.lo and rest.hi < inf and (carry := int(rest.lo // d)) == rest.hi // d != 0:
        return whole + carry, rest - carry * d
    return whole, rest


def _divmod_by_constant(x: Expr, d: int) -> tuple[Expr, Expr]:
    whole, rest = _split_multiples(x, d)
    if rest.lo >= 0 and rest.hi < d:
        return whole, rest
    parts, offset = terms(rest)
    # (g * a + b) // (g * e) is a // e when b is a digit below g.
    for g in sorted({math.gcd(c, d) for c in parts.values()} - {1}, reverse=True):
        high, low = _split_multiples(rest, g)
        if low.lo >= 0 and low.hi < g:
            quotient, remainder = _divmod_by_constant(high, d // g)
            return whole + quotient, remainder * g + low
    divisor = constant(d)
    quotient, remainder = (
        _quotient(rest, divisor),
        Apply.of(ops.MOD, (rest, divisor), INDEX, 0, d - 1),
    )
    if list(parts.values()) == [1]:
        [atom] = parts
        if is_op(atom, ops.FLOORDIV) and isinstance(inner := atom.args[1], Const):
            quotient = (atom.args[0] + offset * inner.value) // (inner.value * d)
    # c * (y % m) leaves the same remainder as c * y, when d divides c * m.
    unwrapped = linear(
        [
            (
                t.args[0]
                if is_op(t, ops.MOD) and isinstance(m := t.args[1], Const) and c * m.value % d == 0
                else t,
                c,
            )
            for t, c in parts.items()
        ],
        offset,
    )
    if unwrapped is not rest:
        remainder = unwrapped % d
    return whole + quotient, remainder


def _quotient(x: Expr, d: Expr) -> Expr:
    least, most = max(d.lo, 1), max(d.hi, 1)
    lo = x.lo if x.lo == -inf else x.lo // least if x.lo < 0 else 0 if most == inf else x.lo // most
    hi = x.hi if x.hi == inf else x.hi // least if x.hi >= 0 else -1
    return Apply.of(ops.FLOORDIV, (x, d), INDEX, lo, hi)


def _divmod_by_expression(x: Expr, d: Expr) -> tuple[Expr, Expr]:
    monomials, offset = terms(d)
    if d.hi <= 0:
        raise TypeCheckError(f"an index can only be divided by a size, and {d} is not positive")
    lead, scale = max(monomials.items(), key=lambda item: (len(factors(item[0])), item[0].serial))
    whole = linear(
        (cofactor, c // scale)
        for term, c in terms(x)[0].items()
        if c % scale == 0 and (cofactor := _without(term, factors(lead))) is not None
    )
    rest = x - multiply(whole, d)
    if rest is _ZERO or (is_nonnegative(rest) and is_nonnegative(d - rest - 1)):
        return whole, rest
    if len(monomials) > 1 or offset:
        whole, rest = _ZERO, x
    return whole + _quotient(rest, d), Apply.of(ops.MOD, (rest, d), INDEX, 0, d.hi - 1)


def extremum(op: ops.Op, a: Expr, b: Expr) -> Expr:
    """The MIN or MAX of two indices."""
    if is_nonnegative(gap := b - a):
        return linear([(a if op is ops.MIN else b, 1)])
    if is_nonnegative(-gap):
        return linear([(b if op is ops.MIN else a, 1)])
    pick = min if op is ops.MIN else max
    if isinstance(a, Const) or (not isinstance(b, Const) and b.serial < a.serial):
        a, b = b, a
    return Apply.of(op, (a, b), INDEX, pick(a.lo, b.lo), pick(a.hi, b.hi))


def xor(a: Expr, b: Expr) -> Expr:
    """Of two bounded indices that are not negative. It permutes memory banks."""
    if min(a.lo, b.lo) < 0 or max(a.hi, b.hi) == inf:
        raise TypeCheckError(f"the xor of the indices {a} and {b} has no bounds; cast them first")
    if a.lo == a.hi and b.lo == b.hi:
        return constant(int(a.lo) ^ int(b.lo))
    if a.hi == 0 or b.hi == 0:
        return a + b
    return Apply.of(ops.XOR, (a, b), INDEX, 0, (1 << int(max(a.hi, b.hi)).bit_length()) - 1)


def divisor(x: Expr) -> int:
    """The greatest number that is known to divide `x`. It is 0 for 0."""
    parts, offset = terms(x)
    return math.gcd(offset, *parts.values())


def nonnegative(x: Expr) -> Expr:
    """The condition `0 <= x`: the one form of every inequality between indices."""
    if is_nonnegative(x):
        return TRUE
    if is_nonnegative(-1 - x):
        return FALSE
    # 0 <= g * a + b is 0 <= a when b is a digit below g. This frees conditions from vector lanes.
    for g in sorted({abs(c) for c in terms(x)[0].values()} - {1}, reverse=True):
        high, low = _split_multiples(x, g)
        if low.lo >= 0 and low.hi < g:
            return nonnegative(high)
    return Apply.of(ops.LE, (_ZERO, x), BOOL)


def is_zero(x: Expr) -> Expr:
    """The condition `x == 0`: the one form of every equation between indices."""
    parts, offset = terms(x)
    if not parts:
        return FALSE if offset else TRUE
    if offset % math.gcd(*parts.values()) or is_nonnegative(x - 1) or is_nonnegative(-1 - x):
        return FALSE
    if parts[min(parts, key=lambda term: term.serial)] < 0:
        x = -x
    return Apply.of(ops.EQ, (x, _ZERO), BOOL)


def is_nonnegative(x: Expr, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `x >= 0` can be proven. False means only that it could not."""
    if x.lo >= 0 or x.hi < 0 or not depth:
        return x.lo >= 0
    # Replace the youngest monomial that has a symbolic bound by that bound, and try again.
    for term, c in sorted(terms(x)[0].items(), key=lambda item: -item[0].serial):
        if (verdict := _eliminate(x, term, c, depth - 1)) is not None:
            return verdict
    return False


def _eliminate(x: Expr, term: Expr, c: int, depth: int) -> bool | None:
    def holds_with(bound: Expr) -> bool:
        return is_nonnegative(linear([(x, 1), (term, -c), (bound, c)]), depth)

    if is_op(term, ops.MIN) or is_op(term, ops.MAX):
        needs_both = is_op(term, ops.MIN) == (c > 0)
        return (all if needs_both else any)(map(holds_with, term.args))
    if is_op(term, ops.FLOORDIV) and term.hi == inf:
        (y, d), rest = term.args, linear([(x, 1), (term, -c)])
        if c == -1:  # y // d <= rest
            return is_nonnegative((rest + 1) * d - y - 1, depth)
        if isinstance(d, Const):  # y - d < d * (y // d) <= y
            return is_nonnegative(rest * d + (y if c < 0 else y - d + 1) * c + d - 1, depth)
    if c < 0 and term.lo >= 0:
        for atom in factors(term):
            limit = atom.args[1] if is_op(atom, ops.MOD) else None
            limit = (
                atom.extent if isinstance(atom, Var) and isinstance(atom.extent, Expr) else limit
            )
            cofactor = _without(term, (atom,))
            if limit is not None and limit.free and cofactor is not None and cofactor.lo >= 0:
                return holds_with(cofactor * (limit - 1))
    return None


def stride(x: Expr, var: Var) -> Expr | None:
    """How much `x` grows when `var` grows by one, or None if `x` is not linear in `var`."""
    parts = []
    for term, c in terms(x)[0].items():
        if var in term.free:
            cofactor = _without(term, (var,))
            if cofactor is None or var in cofactor.free:
                return None
            parts.append((cofactor, c))
    return linear(parts)
