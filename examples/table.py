"""From a table to labelled rows and a plot: choose k for 17 melons, then label two more."""

from pathlib import Path

from xkmeans import choose_k, plots, read_table

melons = read_table(Path(__file__).with_name("melons.csv"), label="good")
sweep = choose_k(melons, random_state=0)
print(sweep.reason)
print(melons.centers(sweep.model).round(3))

melons.write_labels(sweep.model, "melons-labelled.csv")
plots.clusters(melons, sweep.model).figure.savefig("melons.png")
print("New melons:", sweep.model.predict({"sugar": [0.45, 0.10], "density": [0.75, 0.30]}))
