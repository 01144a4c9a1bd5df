import dataclasses
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from tensmith import runtime


def test_results_stay_valid_after_later_calls_and_without_the_model(model, example):
    short_lived = runtime.Model(model.artifact)
    cases = [example(length) for length in (3, 3000, 0, 1, 3, *range(300))]
    results = [short_lived(ids, x)[0] for ids, x, _ in cases]
    del short_lived
    for result, (_, _, expected) in zip(results, cases, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4)


def test_many_threads_call_one_model(model, example):
    def check(length):
        ids, x, expected = example(length)
        for _ in range(10):
            np.testing.assert_allclose(model(ids, x)[0], expected, rtol=1e-3)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(check, [1, 20_000, 17, 5000] * 8))


def test_profile_has_a_row_for_each_kernel(model):
    rows = model.profile({"ids": [0, 1], "x": [[1, 2], [3, 4]]}, repeat=2)
    assert [(x.name, x.nodes) for x in rows] == [(x.name, x.nodes) for x in model.artifact.kernels]
    assert all(row.seconds >= 0 for row in rows)
    assert [row.flops for row in rows if row.nodes == ("negate",)] == [4]


@pytest.fixture
def script(model, stored):
    """What some code prints, in a process of its own where `infer()` is a threaded inference."""
    prelude = """
        import os, sys, threading
        import numpy as np
        from tensmith import runtime
        load = lambda: runtime.load(sys.argv[1], threads=3)
        inputs = np.zeros(100_000, np.int64), np.ones((100_000, 2), np.float32)
        model = load()
        infer = lambda: int(model(*inputs)[1].sum())
    """

    def run(code):
        command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(code), stored]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


def test_running_imports_no_other_part_of_tensmith(script):
    printed = script("""
        print(infer(), "ml_dtypes" in sys.modules)
        print(*{name.split(".")[1] for name in sys.modules if name.startswith("tensmith.")})
    """)
    assert printed == ["-200000", "False", "runtime"]


def test_an_element_type_that_numpy_lacks_is_read(script, model, tmp_path):
    spec = runtime.TensorSpec("x", np.dtype(ml_dtypes.bfloat16), (2,))
    dataclasses.replace(model.artifact, inputs=(spec,)).save(path := tmp_path / "m.tsm")
    assert script(f"print(runtime.read({str(path)!r}).inputs[0])") == ["bfloat16[2]"]


def test_a_child_of_fork_starts_workers_of_its_own(script):
    printed = script("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        infer()
        if os.fork() == 0:
            print(infer(), len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        print(os.wait()[1], infer())
    """)
    assert printed == ["-200000", "3", "0", "-200000"]


def test_the_interpreter_exits_while_other_threads_are_inferring(script):
    printed = script("""
        def forever():
            while infer():
                pass
        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        print(infer())
    """)
    assert printed == ["-200000"]


def test_the_interpreter_exits_while_other_threads_are_using_a_device(script, opencl):
    printed = script("""
        model = runtime.load(sys.argv[1].replace("version_1", "version_3"))
        infer = lambda: model([0], [[1, 2]], [3], None)[1].size
        def forever():
            while infer():
                pass
        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        print(sum(infer() for _ in range(20)))
    """)
    assert printed == ["60"]


def test_released_models_leave_no_memory_or_threads_behind(script):
    pages, threads = script("""
        def after(loads):
            for _ in range(loads):
                load()(*inputs)
            resident = int(open("/proc/self/statm").read().split()[1])
            return np.array([resident, len(os.listdir("/proc/self/task"))])
        print(*(-after(20) + after(200)))
    """)
    assert int(pages) * 4096 < 2 << 20
    assert threads == "0"


def test_inputs_may_be_given_by_keyword(model, example):
    ids, x, _ = example(3)
    np.testing.assert_equal(model(ids, x=x), model(ids, x))
    with pytest.raises(runtime.InputError, match="'ids' is given by position and by name"):
        model(ids, ids=ids)
