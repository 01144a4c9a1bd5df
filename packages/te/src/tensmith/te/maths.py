"""The scalar functions that have no Python operator."""

from __future__ import annotations

import functools

from tensmith import ir
from tensmith.ir import ops

sqrt = functools.partial(ir.apply, ops.SQRT)
floor = functools.partial(ir.apply, ops.FLOOR)
ceil = functools.partial(ir.apply, ops.CEIL)
round = functools.partial(ir.apply, ops.ROUND)
exp = functools.partial(ir.apply, ops.EXP)
log = functools.partial(ir.apply, ops.LOG)
tanh = functools.partial(ir.apply, ops.TANH)
erf = functools.partial(ir.apply, ops.ERF)
sin = functools.partial(ir.apply, ops.SIN)
cos = functools.partial(ir.apply, ops.COS)
power = functools.partial(ir.apply, ops.POW)
fmod = functools.partial(ir.apply, ops.REM)
