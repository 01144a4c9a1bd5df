"""Where temporaries lie: in a launch's workspace, or in the shared memory of a block."""

from __future__ import annotations

from tensmith import ir, tir

_LARGEST_PRIVATE = 1 << 16
_ALIGNMENT, _TILE_ALIGNMENT = 16, 1024
"""A tile's banks are permuted by the bits of its addresses, which repeat after that many bytes."""


class Workspace:
    """The buffers that outlast a launch, and the statements of a kernel that use them."""

    def __init__(self, kernel: tir.Function) -> None:
        self._offsets: dict[tir.Buffer, ir.Dim] = {}
        self.size: ir.Dim = 0
        self.steps: list[tir.Stmt] = []
        self._collect(kernel.body)
        self.pool = tir.Buffer("workspace", (self.size,), ir.UINT8)

    def _collect(self, stmt: tir.Stmt) -> None:
        if isinstance(stmt, tir.Allocate) and stmt.buffer.scope == "global":
            self._offsets[stmt.buffer] = self.size
            self.size = ir.as_dim(self.size + ir.aligned(stmt.buffer.type.bytes))
            self._collect(stmt.body)
        elif isinstance(stmt, tir.Seq) and not any(isinstance(x, tir.Let) for x in stmt.parts):
            for part in stmt.parts:
                self._collect(part)
        elif not isinstance(stmt, tir.Block) or 0 not in stmt.buffer.shape:
            self.steps.append(stmt)

    def place(self, body: tir.Stmt) -> tir.Stmt:
        used = [x for x in tir.captured(body) if isinstance(x, tir.Buffer) and x in self._offsets]
        return tir.seq([*(tir.Bind(x, self.pool.address(self._offsets[x])) for x in used), body])


def _is_ring(stmt: tir.Stmt) -> bool:
    while isinstance(stmt, tir.Allocate) and stmt.buffer.scope == "shared":
        stmt = stmt.body
    return isinstance(stmt, tir.Marked) and isinstance(stmt.mark, tir.Pipeline)


class SharedMemory:
    """Shared buffers are stacked, so those whose scopes do not overlap use the same bytes."""

    def __init__(self, body: tir.Stmt, target: ir.Target) -> None:
        self._spans: dict[tir.Buffer, range] = {}
        self._stack(body, 0)
        self.size = max((span.stop for span in self._spans.values()), default=0)
        if self.size > target.shared_bytes:
            sizes = ", ".join(f"{x.name}: {len(span):,}" for x, span in self._spans.items())
            raise tir.VerifyError(
                f"a block needs {self.size:,} bytes of shared memory ({sizes}), "
                f"and the limit is {target.shared_bytes:,}"
            )

    def _stack(self, stmt: tir.Stmt, top: int) -> None:
        if isinstance(stmt, tir.Allocate):
            buffer, size = stmt.buffer, stmt.buffer.type.bytes
            if buffer.scope == "shared" and isinstance(size, int):
                top += -top % (_TILE_ALIGNMENT if _is_ring(stmt) else _ALIGNMENT)
                self._spans[buffer] = range(top, top := top + size)
            elif not buffer.is_private or not isinstance(size, int) or size > _LARGEST_PRIVATE:
                raise tir.VerifyError(
                    f"`{buffer}` is allocated within a launch, so it must be shared, or be local "
                    f"with a fixed size of at most {_LARGEST_PRIVATE:,} bytes"
                )
        for child in tir.children(stmt):
            self._stack(child, top)

    def overlap(self, a: tir.Buffer, b: tir.Buffer) -> bool:
        if a not in self._spans or b not in self._spans:
            return a is b
        first, second = self._spans[a], self._spans[b]
        return first.start < second.stop and second.start < first.stop

    def place(self, body: tir.Stmt) -> tir.Stmt:
        pool = tir.Buffer("shared", (self.size,), ir.UINT8, "shared")

        def visit(stmt: tir.Stmt) -> tir.Stmt:
            if isinstance(stmt, tir.Allocate) and stmt.buffer in self._spans:
                return visit(stmt.body)
            return tir.rebuild(stmt, visit)

        binds = [tir.Bind(x, pool.address(span.start)) for x, span in self._spans.items()]
        return tir.Allocate(pool, tir.seq([*binds, visit(body)])) if binds else body
