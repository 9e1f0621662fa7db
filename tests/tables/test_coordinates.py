"""Latitude and longitude, by great-circle distance."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from xkmeans import kmeans, load, plots, read_table

CORRIDOR = [(40, -105), (40, -95), (40, -85), (40, -75)]
DATE_LINE_ISLANDS = [(-16.8, 180), (-13.8, -172.1), (-21.2, -175.2), (-17.7, 168.3)]
CITY_BLOCKS = [(48.860, 2.340), (48.860, 2.345), (48.863, 2.340), (48.863, 2.345)]


def make_places(centers, deviation=0.6):
    groups = np.arange(400) % len(centers)
    points = np.random.default_rng(0).normal(np.array(centers)[groups], deviation)
    longitudes = (points[:, 1] + 180) % 360 - 180
    return pd.DataFrame(
        {"longitude": longitudes, "latitude": points[:, 0], "truth": np.array(list("ABCD"))[groups]}
    )


def compute_kilometers(places, centers):
    radians = [np.radians(frame[["latitude", "longitude"]]) for frame in (places, centers)]
    return 6371.0088 * haversine_distances(*radians)


@pytest.mark.parametrize(
    ("centers", "deviation"), [(CORRIDOR, 0.6), (DATE_LINE_ISLANDS, 0.6), (CITY_BLOCKS, 0.0003)]
)
def test_clusters_have_centers_in_degrees_and_distances_in_kilometers(centers, deviation):
    places = make_places(centers, deviation)
    table = read_table(places, label="truth")
    model = kmeans(table, 4, random_state=0)
    assert adjusted_rand_score(places.truth, model.labels) >= 0.97
    found = table.centers(model)
    errors = compute_kilometers(pd.DataFrame(centers, columns=["latitude", "longitude"]), found).min(axis=1)
    assert errors.max() < 111 * deviation / 2
    expected = compute_kilometers(places, found)
    np.testing.assert_array_equal(model.labels, expected.argmin(axis=1))
    np.testing.assert_allclose(model.transform(places), expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(model.nearest(places, 2)[1], np.sort(expected)[:, :2], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("columns", "options", "is_geographic"),
    [
        ({"pickup_lat": [1.5, 2], "pickupLng": [3, 170.5]}, {}, True),
        ({"Long": [3, 350.5], "Lat": [1.5, 2], "fare": [9, 4]}, {"exclude": "fare"}, True),
        ({"y": [1.5, 2], "x": [3, 4.5], "fare": [9, 4]}, {"coordinates": "y,x"}, True),
        ({"lat": [1.5, 2], "lon": [3, 4.5], "fare": [9, 4]}, {}, False),
        ({"lat": [150, 200], "long": [3, 4.5]}, {}, False),
        ({"plate": [1.5, 2], "colon": [3, 4.5]}, {}, False),
        ({"lat": [1.5, 2], "lon": [3, 4.5]}, {"scale": "none"}, False),
        ({"lat": [1.5, 2], "lon": [3, 4.5]}, {"coordinates": ""}, False),
    ],
)
def test_default_needs_the_names_and_the_values(columns, options, is_geographic):
    assert read_table(columns, **options).preparation.is_geographic == is_geographic


def test_longitudes_from_0_to_360_keep_that_range():
    table = read_table({"lat": [10.0, 10], "lon": [200.0, 202]})
    assert table.centers(kmeans(table, 1)).lon[0] == pytest.approx(201)


def test_row_with_one_coordinate_gets_no_cluster():
    assert read_table({"lat": [1.5, None, 3], "lon": [3, 4.5, 9]}).usable.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"coordinates": "longitude,latitude"},
            r"'longitude' has -10\d.* in row 1, but must be from -90 to 90",
        ),
        ({"coordinates": "latitude"}, "two columns"),
        ({"coordinates": "latitude,longitude", "categorical": "truth"}, "cannot be combined"),
    ],
)
def test_invalid_coordinates(options, message):
    with pytest.raises(ValueError, match=message):
        read_table(make_places(CORRIDOR), **options)


def test_map_has_the_longitude_on_the_x_axis_and_is_not_split_at_the_date_line():
    table = read_table(make_places(DATE_LINE_ISLANDS))
    ax = plots.clusters(table, kmeans(table, 4, random_state=0))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("longitude", "latitude")
    assert np.ptp(ax.get_xlim()) < 30
    assert ax.xaxis.get_major_formatter()(185, 0) == "−175"


def test_commands_write_degrees_and_kilometers(xkmeans):
    places = make_places(DATE_LINE_ISLANDS).assign(visitors=np.arange(400) * 37 % 100)
    places.to_csv("places.csv", index=False)
    arguments = ("places.csv", "--coordinates", "latitude,longitude", "--label", "truth", "--json")
    summary = xkmeans("fit", *arguments, "-k", 4, "--out", "run")
    assert summary["ari"] >= 0.97
    assert summary["coordinates"] == ["latitude", "longitude"]
    expected = compute_kilometers(places, pd.read_csv("run/centers.csv")).min(axis=1)
    xkmeans("predict", "run", "places.csv", "--out", "new.csv")
    for path in ("run/labels.csv", "new.csv"):
        np.testing.assert_allclose(pd.read_csv(path).distance, expected, rtol=1e-4)
    assert np.mean([cluster["spread"] for cluster in summary["clusters"]]) == pytest.approx(
        expected.mean(), rel=0.2
    )
    assert xkmeans("fit", *arguments, "--init", "run/centers.csv")["sizes"] == summary["sizes"]
    np.testing.assert_array_equal(load("run/model.npz").predict(places), pd.read_csv("new.csv").cluster)
    with zipfile.ZipFile("run/model.npz") as archive, archive.open("header.npy") as header:
        assert json.loads(np.load(header).tobytes())["version"] == 3  # version 2 has no coordinates


def test_table_has_a_short_repr_and_an_escaped_notebook_display():
    columns = {f"x{index}": [1.5, None, index] for index in range(2, 300)}
    table = read_table({"<b>": ["a", "b", "c"], "y": [1.5, 2, 7], **columns})
    assert repr(table).startswith("Table(3 rows, 299 features: y, x2, ")
    assert len(repr(table)) < 200
    assert "<td>x2</td><td>feature; 1 blank filled</td>" in table._repr_html_()
    assert "<td>&lt;b&gt;</td><td>left out: text</td>" in table._repr_html_()
