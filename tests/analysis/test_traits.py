"""Every trait of a description is evaluated on the rows, by the definitions in describing-clusters.md."""

import re

import numpy as np
import pandas as pd
import pytest

from xkmeans import kmeans, read_table
from xkmeans.analysis import describe_segments

DEGREE_TRAIT = re.compile(
    r"(very )?(high|low|medium|negative|(?:large|small|medium) negative) (\w+)( \(.*\))?"
)
SHARE_TRAIT = re.compile(r"(\d+)% (\w+)([<=>])(\S+)(?: to (\S+))?")


def make_table(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([60, 400])
    groups = rng.integers(4, size=size)

    def draw_by_group(low, high):
        return rng.uniform(low, high, 4)[groups]

    return pd.DataFrame(
        {
            "skewed": rng.lognormal(draw_by_group(0, 4)),
            "zeros": rng.lognormal(2, 1, size) * (rng.random(size) < draw_by_group(-0.6, 1)),
            "refunds": -rng.lognormal(draw_by_group(0, 4)) * (rng.random(size) < draw_by_group(0, 1.5)),
            "profit": rng.normal(draw_by_group(-4, 4)),
            "capped": rng.normal(draw_by_group(90, 120), 8).clip(max=100),
            "count": rng.poisson(draw_by_group(0, 3) ** 3),
            "flag": rng.random(size) < draw_by_group(-0.3, 1.3),
            "code": 1 + rng.binomial(2, draw_by_group(0, 1)),
            "rating": 1 + rng.binomial(4, draw_by_group(0, 1)),
        },
        dtype=float,
    )


def assert_trait_is_true(trait, inside, outside):
    if trait.startswith("no "):
        assert (inside[trait[3:]] == 0).all()
        assert (outside[trait[3:]] != 0).any()
    elif match := SHARE_TRAIT.fullmatch(trait):
        percentage, name, operator, low, high = match.groups()
        condition = f"{low} <= {name} <= {high or low}" if operator == "=" else f"{name} {operator} {low}"
        share = inside.eval(condition).mean()
        assert abs(100 * share - int(percentage)) < 1
        assert (percentage == "100") == (share == 1)
        assert share - outside.eval(condition).mean() >= 0.2 - 1e-9
    else:
        very, word, name, _ = DEGREE_TRAIT.fullmatch(trait).groups()
        assert name not in ("flag", "code", "rating")
        values, others = inside[name].to_numpy(), outside[name].to_numpy()
        if word == "negative":
            assert np.mean(values < 0) >= 0.95
        elif "negative" in word:
            assert np.median(values) < 0
        else:
            assert values.any()
            assert np.mean(np.append(values, others) > 0) > 0.05
        if word.startswith("medium"):
            low, high = np.quantile(values, [0.05, 0.95], method="averaged_inverted_cdf")
            assert min(np.mean(others < low), np.mean(others > high)) >= 0.2
        else:
            sign = 1 if word in ("high", "small negative") else -1
            exceedance = (1 + sign * np.sign(values[:, None] - others).mean()) / 2
            assert exceedance >= (0.9 if very else 0.665) - 1e-9
            assert np.mean(sign * others < sign * np.median(values)) > 0.5


@pytest.mark.parametrize("seed", range(30))
def test_every_trait_is_true_of_the_rows(seed):
    frame = make_table(seed)
    rng = np.random.default_rng(seed)
    table = read_table(frame, columns=list(rng.choice(frame.columns, rng.integers(3, 6), replace=False)))
    model = kmeans(table, rng.integers(2, 6), algorithm="lloyd", random_state=0)
    for segment in describe_segments(table, model).segments:
        is_inside = model.labels == segment.cluster
        for trait in segment.description.removeprefix("outliers: ").split(", "):
            assert_trait_is_true(trait, frame[is_inside], frame[~is_inside])


def get_descriptions(frame, k):
    table = read_table(frame, columns=list(frame), scale="none")
    return {
        segment.description for segment in describe_segments(table, kmeans(table, k, random_state=0)).segments
    }


def test_column_of_zeros_is_described_as_none():
    spend = np.repeat([100, 300, 500], 100) + np.random.default_rng(0).normal(0, 8, 300)
    frame = pd.DataFrame({"spend": spend, "complaints": np.repeat([0, 6], [270, 30])})
    assert get_descriptions(frame, 3) == {
        "low spend, no complaints",
        "medium spend, no complaints",
        "high spend, 30% complaints=6",
    }


def test_negative_amounts_are_described_by_their_size():
    frame = pd.DataFrame({"refunds": -np.repeat([0, 400, 900], 20) * np.linspace(1, 1.1, 60)})
    assert get_descriptions(frame, 3) == {"no refunds", "medium negative refunds", "large negative refunds"}
