from tensmith import ir, tir
from tensmith.targets.cpu.kernel import Workspace

OUT = tir.Buffer("out", (8,), ir.FLOAT32)


def temporary(b, name, size, scope="global"):
    b.store(b.allocate(name, (size,), ir.FLOAT32, scope)[0], 1)


def offsets(workspace, thread):
    """Where each temporary that is not on the stack begins, for one thread."""
    binds = [stmt for stmt in tir.statements(workspace.body) if isinstance(stmt, tir.Bind)]
    known = {workspace.base: ir.const(0, ir.HANDLE), workspace.thread: thread}
    return {bind.buffer.name: ir.substitute(bind.address, known).value for bind in binds}


def test_live_temporaries_follow_one_another_on_cache_lines():
    b = tir.Builder()
    temporary(b, "first", 17)
    temporary(b, "second", 16)
    workspace = Workspace(b.function("f", OUT))
    assert offsets(workspace, 0) == {"first": 0, "second": 128}
    assert (workspace.shared, workspace.private) == (192, 0)


def test_temporaries_that_never_meet_share_their_memory():
    b = tir.Builder()
    for name, size in (("small", 16), ("large", 160)):
        with b.loop("i", 2):
            temporary(b, name, size)
    workspace = Workspace(b.function("f", OUT))
    assert offsets(workspace, 0) == {"small": 0, "large": 0}
    assert workspace.shared == 640


def test_each_thread_has_its_own_part_after_all_that_is_shared():
    b = tir.Builder()
    temporary(b, "before", 16)
    with b.loop("i", 8, "parallel"):
        temporary(b, "own", 2000, "local")
        temporary(b, "on_the_stack", 16, "local")
    temporary(b, "after", 16)
    workspace = Workspace(b.function("f", OUT))
    assert (workspace.shared, workspace.private) == (128, 8000)
    assert offsets(workspace, 3) == {"before": 0, "after": 64, "own": 128 + 3 * 8000}


def test_a_symbolic_size_never_goes_on_the_stack():
    b, n = tir.Builder(), ir.Symbol("n")
    temporary(b, "row", n, "local")
    shared = Workspace(b.function("f", tir.Buffer("x", (n,), ir.FLOAT32))).shared
    assert [ir.substitute(shared, {n: size}).value for size in (0, 1, 17)] == [0, 64, 128]
