"""What the GPU benchmark times, and which implementations it compares on each case."""

from dataclasses import dataclass

MILLION = 10**6
DATA_KINDS = ("blobs", "topics", "patches")
LLOYD_SHAPES = [  # (b, n, d) and k, the quickest first
    ((1, MILLION, 64), 64),
    ((1, MILLION, 128), 1000),
    ((32, 65536, 128), 256),
    ((1, MILLION, 128), 4096),
    ((1, MILLION, 768), 4096),
    ((1, 10 * MILLION, 96), 16384),
]
ATTENTION_SHAPE = ((32, 75600, 128), 1000)
QUANTIZATION_SHAPE = ((96, 65536, 8), 256)
INDEX_SHAPE = ((1, 10 * MILLION, 96), 65536)
HOST_SHAPES = [
    ((1, n, 64), k) for n, k in [(2**12, 16), (2**14, 64), (2**16, 256), (2**18, 256), (MILLION, 1024)]
]

LLOYD_IMPLEMENTATIONS = ("xkmeans", "flashlib", "flash-kmeans")
# For each suite: the implementation under test, and then those whose fastest time it is compared with.
SUITES = {
    "same work": LLOYD_IMPLEMENTATIONS,
    "attention": LLOYD_IMPLEMENTATIONS,
    "attention, warm": LLOYD_IMPLEMENTATIONS,
    "quantization": LLOYD_IMPLEMENTATIONS,
    "default fit": ("xkmeans", "e-means"),
    "index": ("xkmeans", "e-means"),
    "host rows": ("xkmeans from the host", "xkmeans on the CPU"),
}
# The least speedup in geometric mean, and on any one case.
TARGETS = {
    "same work": (2.0, 1.0),
    "attention": (2.0, 2.0),
    "attention, warm": (1.0, 1.0),
    "default fit": (2.0, 2.0),
    "index": (4.0, 4.0),
}


@dataclass
class Case:
    suite: str
    data_kind: str
    shape: tuple[int, int, int]
    k: int
    iteration_count: int | None = 20  # from the same centers; None for each library's default fit
    dtype: str = "float16"
    warm_start_iterations: int = 0  # run, untimed, on slightly different rows to give the first centers

    @property
    def name(self):
        sizes = self.shape[1:] if self.shape[0] == 1 else self.shape
        return f"{self.suite}: {self.data_kind} {' × '.join(f'{size:,}' for size in sizes)}, k={self.k:,}"


def list_cases():
    cases = [Case("same work", kind, *shape) for shape in LLOYD_SHAPES for kind in DATA_KINDS]
    cases += [Case("attention", kind, *ATTENTION_SHAPE, 50, "bfloat16") for kind in DATA_KINDS]
    cases += [Case("attention, warm", kind, *ATTENTION_SHAPE, 2, "bfloat16", 50) for kind in DATA_KINDS]
    cases += [Case("quantization", "topics", *QUANTIZATION_SHAPE)]
    single_shapes = [shape for shape in LLOYD_SHAPES if shape[0][0] == 1]
    cases += [Case("default fit", kind, *shape, None) for shape in single_shapes for kind in DATA_KINDS]
    cases += [Case("index", "topics", *INDEX_SHAPE, None)]
    return cases + [Case("host rows", "topics", *shape, dtype="float32") for shape in HOST_SHAPES]
