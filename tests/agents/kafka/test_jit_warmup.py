import subprocess
import sys

from tests.support.kafka.cluster import ROOT


def test_warm_up_compiles_every_kernel_that_the_tasks_use():
    program = """if True:
        import gc, numba
        from agents.jit_warmup import compile_kernels
        from tests.support.kafka.in_memory_broker import InMemoryBroker
        from tests.support.traffic import simulate_log

        def list_signatures():
            kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]
            return {(k.__name__, types) for k in kernels for types in k.signatures}

        compile_kernels()
        warmed_up, broker = list_signatures(), InMemoryBroker(crash_probability=0.02)
        broker.ship_lines(0, simulate_log().splitlines(keepends=True))
        broker.send_batch(0, is_final=True)
        broker.advance_time(40)
        assert warmed_up and broker.read_sessions()
        assert not (missing := list_signatures() - warmed_up), [name for name, _ in missing]
    """
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
