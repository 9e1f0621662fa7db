"""The quantisers and 4-bit weights against their peers: python -m benchmarks.quantizers [SECTION ...]"""

import argparse
import statistics  # its docstring is the sample text
from functools import partial

import numpy as np

from .measurement import measure_in_subprocess, set_openblas_core_type, time_call
from .workloads import DATA_DIRECTORY, load_workload

MAX_REPEATS = 3
HELD_OUT_ROWS = 5000
LEVEL_COUNT = 3
LANGUAGE_MODEL = "distilbert/distilgpt2"


def load_embeddings(data_directory):
    """Return the training rows and the held-out rows."""
    X = load_workload("minilm", data_directory)
    if X is None:
        raise SystemExit(f"{data_directory} has no minilm.npy")
    X = np.random.default_rng(0).permutation(X)
    print(f"{len(X) - HELD_OUT_ROWS:,} × {X.shape[1]} training rows, and {HELD_OUT_ROWS:,} held out")
    return X[HELD_OUT_ROWS:], X[:HELD_OUT_ROWS]


def prepare_xkmeans(kind, X, codebook_count):
    import xkmeans

    quantizer_class = getattr(xkmeans, kind)
    return lambda seed: quantizer_class(codebook_count, random_state=seed).fit(X).codebooks


def prepare_faiss(kind, X, codebook_count):
    import faiss

    def train_codebooks(seed):
        quantizer = getattr(faiss, kind)(X.shape[1], codebook_count, 8)
        quantizer.cp.seed = seed
        if kind == "ResidualQuantizer":
            quantizer.max_beam_size = 1
        quantizer.train(X)
        codebooks = quantizer.centroids if kind == "ProductQuantizer" else quantizer.codebooks
        return faiss.vector_to_array(codebooks).reshape(codebook_count, 256, -1)

    return train_codebooks


def compute_error(X, codebooks):
    """Return the squared error of greedy encoding in float64, using neither library."""
    residuals = X.astype(float)
    width = codebooks.shape[2]
    for index, centers in enumerate(codebooks.astype(float)):
        start = index * width % X.shape[1]
        part = residuals[:, start : start + width]
        part -= centers[(np.vecdot(centers, centers) - 2 * part @ centers.T).argmin(axis=1)]
    return np.square(residuals).sum()


def compare_training(kind, codebook_counts, training_rows, held_out_rows):
    for count in codebook_counts:
        results = []
        for prepare_call in (prepare_xkmeans, prepare_faiss):
            measurement = measure_in_subprocess(
                partial(prepare_call, kind), training_rows, count, MAX_REPEATS, False
            )
            error = np.median([compute_error(held_out_rows, codebooks) for codebooks in measurement.centers])
            results.append((measurement.median_seconds, error))
        (seconds, error), (peer_seconds, peer_error) = results
        print(
            f"{kind}({count}): {seconds:.2f} s; faiss {peer_seconds:.2f} s, {peer_seconds / seconds:.2f}x, "
            f"with {peer_error / error:.4f} of the error",
            flush=True,
        )


def run_unique(training_rows, held_out_rows):
    from xkmeans import ResidualQuantizer

    X = np.concatenate([training_rows, held_out_rows])
    for balanced in (False, True):
        quantizer, fit_seconds = time_call(
            ResidualQuantizer(LEVEL_COUNT, balanced=balanced, random_state=0).fit, X
        )
        codes, seconds = time_call(quantizer.encode, X)
        unique_codes, unique_seconds = time_call(partial(quantizer.encode, unique=True), X)
        error, unique_error = (np.square(quantizer.decode(each) - X).sum() for each in (codes, unique_codes))
        print(
            f"balanced={balanced}: fit {fit_seconds:.2f} s; encode {seconds:.2f} s, with "
            f"{len(X) - len(np.unique(codes, axis=0)):,} repeated codes; unique {unique_seconds:.2f} s, "
            f"with {unique_error / error:.4f} of the error",
            flush=True,
        )


def load_linear_layers():
    """Yield the weights (outputs, inputs) of each linear layer, and the mean squares of its inputs."""
    import torch
    from transformers import AutoModel, AutoTokenizer
    from transformers.pytorch_utils import Conv1D

    network = AutoModel.from_pretrained(LANGUAGE_MODEL)
    layers = [module for module in network.modules() if isinstance(module, Conv1D)]
    inputs = {}
    for layer in layers:
        layer.register_forward_pre_hook(lambda layer, arguments: inputs.update({layer: arguments[0][0]}))
    tokenizer = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
    with torch.no_grad():
        network(**tokenizer(statistics.__doc__, truncation=True, max_length=1024, return_tensors="pt"))
    for layer in layers:
        yield layer.weight.detach().T.contiguous().numpy(), inputs[layer].square().mean(dim=0).numpy()


def quantize_with_xkmeans(weights, importance):
    from xkmeans import kmeans

    model = kmeans(weights[:, :, None], 16, sample_weight=importance)
    return model.decode(model.labels)[..., 0]


def quantize_with_flash1dkmeans(weights, importance):
    from flash1dkmeans import kmeans_1d

    results = (kmeans_1d(row, 16, sample_weights=importance, random_state=0) for row in weights)
    return np.stack([centers[labels] for centers, labels in results])


def run_weights():
    layers = list(load_linear_layers())
    print(f"{LANGUAGE_MODEL}: {sum(weights.size for weights, _ in layers):,} weights in {len(layers)} layers")
    errors = []
    for quantize in (quantize_with_xkmeans, quantize_with_flash1dkmeans):
        quantize(layers[0][0][:100], layers[0][1])  # compiles
        results = [time_call(quantize, *layer) for layer in layers]
        pairs = zip(layers, results, strict=True)
        errors.append(
            [(np.square(each - weights) @ importance).sum() for (weights, importance), (each, _) in pairs]
        )
        ratios = np.divide(errors[-1], errors[0])
        print(
            f"{quantize.__name__}: {sum(seconds for _, seconds in results):.1f} s, weighted error "
            f"{sum(errors[-1]) / sum(errors[0]):.4f}, from {ratios.min():.4f} to {ratios.max():.4f} by layer",
            flush=True,
        )


SECTIONS = {
    "product": lambda data: compare_training("ProductQuantizer", [48, 24, 8], *load_embeddings(data)),
    "residual": lambda data: compare_training("ResidualQuantizer", [LEVEL_COUNT], *load_embeddings(data)),
    "unique": lambda data: run_unique(*load_embeddings(data)),
    "weights": lambda data: run_weights(),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--data", default=DATA_DIRECTORY, help="the directory of minilm.npy")
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown_sections))}")
    set_openblas_core_type()
    for section in arguments.sections:
        SECTIONS[section](arguments.data)


if __name__ == "__main__":
    main()
