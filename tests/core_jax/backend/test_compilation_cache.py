import os
import subprocess
import sys

SCRIPT = """
import os, pathlib, jax, numpy as np
from core_jax.backend import compilation_cache, runtime

runtime.enable_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

def print_cache_result():
    jax.clear_caches(), events.clear()
    assert jax.jit(lambda x: x + 1)(np.float32(1)).item() == 2
    print("hit" if "/jax/compilation_cache/cache_hits" in events else "miss")

print_cache_result(), print_cache_result()
(path,) = pathlib.Path(os.environ["NGI_JAX_CACHE"]).glob("compiled/*lambda*")
path.write_bytes(path.read_bytes()[:100].ljust(path.stat().st_size, bytes(1)))
print_cache_result(), print_cache_result()
compilation_cache.describe_cpu = lambda: "another CPU"
print_cache_result(), print_cache_result()
path.parent.chmod(0o777)
print_cache_result(), print_cache_result()
"""


def test_an_entry_is_used_only_if_it_is_intact_private_and_for_this_cpu(tmp_path):
    environment = os.environ | {"NGI_JAX_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["miss", "hit"] * 3 + ["miss"] * 2, result.stderr
    assert result.stderr.count("not using the cache") == 1
