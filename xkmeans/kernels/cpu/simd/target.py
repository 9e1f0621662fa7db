"""The vector instructions of the CPU that Numba compiles for."""

from numba.core import config
from numba.core.codegen import get_host_cpu_features
from numpy._core._multiarray_umath import __cpu_features__ as numpy_cpu_features

# LLVM omits `dotprod` from the host's features on Linux, and reports none at all on Apple silicon.
_ARM_FEATURES_BY_NUMPY_NAME = {"ASIMD": "neon", "ASIMDDP": "dotprod"}


def _get_cpu_features() -> frozenset[str]:
    llvm_features = vars(config)["CPU_FEATURES"]  # NUMBA_CPU_FEATURES
    features = set()
    if llvm_features is None:
        llvm_features = get_host_cpu_features()
        features = {name for key, name in _ARM_FEATURES_BY_NUMPY_NAME.items() if numpy_cpu_features.get(key)}
    return frozenset(features | {name[1:] for name in llvm_features.split(",") if name.startswith("+")})


FEATURES = _get_cpu_features()

LANES = 16  # values in a vector; LLVM splits them over as many registers as they need
PANEL_BITS = LANES.bit_length() - 1  # index a panel, which has one center in each lane
REGISTER_LANES = 16 if "avx512bw" in FEATURES else 8 if "avx2" in FEATURES else 4
# Rows scored together: 8 accumulators for AVX-512 and AVX2, and 16 of NEON's 32 registers.
TILE_ROWS = 8 if REGISTER_LANES == 16 else 4
TILE_VALUES = TILE_ROWS * LANES
CACHE_LINE_BYTES = 64

HAS_VNNI = REGISTER_LANES > 4 and ("avx512vnni" if REGISTER_LANES == 16 else "avxvnni") in FEATURES
HAS_INT16_DOT = "avx2" in FEATURES
HAS_NATIVE_INT8_DOT = HAS_VNNI or "dotprod" in FEATURES
# Without VNNI, x86 multiplies bytes at twice the rate of int16, but only into 16-bit sums.
HAS_NARROW_INT8_DOT = HAS_INT16_DOT and not HAS_NATIVE_INT8_DOT
HAS_INT8_DOT = HAS_NATIVE_INT8_DOT or HAS_NARROW_INT8_DOT


def get_tile_rows(bit_width: int) -> int:
    """Rows per tile for numbers of `bit_width` bits. Only AVX-512 has registers for a full float64 tile."""
    return TILE_ROWS // 2 if bit_width == 64 and REGISTER_LANES < 16 else TILE_ROWS


def describe_target() -> str:
    narrow_name = "NEON" if "neon" in FEATURES else "128-bit"
    name = {16: "AVX-512", 8: "AVX2"}.get(REGISTER_LANES, narrow_name)
    return f"Numba, {name} vectors" + (" with int8 dot products" if HAS_NATIVE_INT8_DOT else "")
