"""Name the clusters of a run whose files are already written."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..api.model_file import load
from ..io.output_directory import open_output_directory
from ..io.paths import get_format
from ..io.shards.labels import escape_formula
from .summary import Summary, add_names
from .writer import write_summary

if TYPE_CHECKING:
    import pandas as pd


def read_summary(directory: Path) -> Summary:
    path = directory / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        return summary | {"files": [Path(name).name for name in summary["files"]]}
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not the summary of a fit: {error!r}") from None


def name_clusters(
    path: Path, names: Mapping[int, str], read_options: dict[str, Any], overwrite: bool
) -> Summary:
    """Add `names` to the model, labels, summary and report in the directory `path`, to all or to none.

    `read_options` override those with which the run read its input, and apply to the labels files.
    """
    if not (path / "summary.json").is_file():
        raise ValueError(f"{path} has no summary.json, so it is not the output directory of a fit.")
    with open_output_directory(path, "fit", overwrite) as directory:
        summary = read_summary(path)
        file_names = [name for name in summary["files"] if (path / name).exists()]
        directory.check_names(file_names)
        model = load(path / "model.npz")
        had_names = bool(model.names)
        model = model.with_names(names)
        summary = add_names(summary, model.names)
        with directory.stage_files() as staging_directory:
            for name in file_names:
                source_path, staged_path = path / name, staging_directory / name
                if name == "model.npz":
                    model.save(staged_path)
                elif name == "summary.json":
                    write_summary(summary, staged_path)
                elif name == "report.html":
                    from .html import write_page

                    figure_paths = [path / name for name in file_names if name.endswith((".png", ".gif"))]
                    write_page(
                        summary, _read_profile(path / "profile.csv", summary), figure_paths, staged_path
                    )
                elif name.startswith("labels.") and get_format(source_path) != "arrays":
                    from ..io.tables.cluster_names import rename_labels, rename_word_labels

                    options = summary.get("read_options", {}) | read_options
                    has_tokens = summary.get("vector") == "vector" and source_path.suffix == ".txt"
                    rename = rename_word_labels if has_tokens else rename_labels
                    rename(source_path, staged_path, model.names, had_names, options)
                else:
                    shutil.copyfile(source_path, staged_path)
    return summary


def _read_profile(path: Path, summary: Summary) -> "pd.DataFrame | None":
    if "findings" not in summary:
        return None
    import pandas as pd

    frame = pd.read_csv(path, dtype={"category": str}, keep_default_na=False)
    frame["category"] = [text[1:] if escape_formula(text[1:]) == text else text for text in frame.category]
    return frame
