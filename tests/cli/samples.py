"""Small inputs in every format, and readers of an output directory."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLES = Path(__file__).parents[2] / "examples"
MELONS = EXAMPLES / "melons.csv"
WATERMELON = EXAMPLES / "watermelon.csv"
RECIPES = EXAMPLES / "recipes.jsonl"


def make_documents(row_count=30, dimension=4):
    """Three separate groups of unequal size in `emb`, and a numeric column that is unrelated to them."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat([0, 1, 2], [row_count // 2, row_count // 3, row_count // 6]))
    vectors = (9 * np.eye(3, dimension)[groups] + rng.normal(size=(row_count, dimension))).round(3)
    return pd.DataFrame(
        {
            "id": np.arange(row_count) + 100,
            "n_tokens": rng.integers(50, 500, row_count),
            "emb": vectors.tolist(),
            "topic": [f"t{group}" for group in groups],
        }
    )


def write_table(frame, path):
    """Write `frame` in the format of the suffix. A path without one becomes a directory of Parquet shards."""
    path = Path(path)
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif path.suffix == ".parquet":
        frame.to_parquet(path, index=False)
    elif path.suffix == ".arrow":
        frame.to_feather(path)
    else:
        path.mkdir(exist_ok=True)
        for index, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
            frame.iloc[rows].to_parquet(path / f"part{index}.parquet", index=False)
    return path


def read_labels(directory):
    """The concatenated labels files of an output directory."""
    readers = {
        ".csv": pd.read_csv,
        ".jsonl": lambda path: pd.read_json(path, lines=True),
        ".parquet": pd.read_parquet,
        ".arrow": pd.read_feather,
        ".npy": lambda path: pd.DataFrame({"cluster": np.load(path)}),
    }
    paths = sorted(Path(directory).glob("labels.*"))
    return pd.concat([readers[path.suffix](path) for path in paths], ignore_index=True)


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_bytes())


def read_files(directory):
    """The content of each file of a directory, by name, without the hidden manifest."""
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*") if path.is_file()}
