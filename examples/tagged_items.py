"""Cluster recipes by their ingredients, and compare the clusters with each recipe's category."""

from pathlib import Path

from xkmeans import kmeans, profile, read_tags
from xkmeans.analysis import agreement, distinctive_tags

recipes = read_tags(Path(__file__).with_name("recipes.jsonl"), "tags", label="category")
model = kmeans(recipes, 4, random_state=0)

for cluster, tags in distinctive_tags(recipes, model, most=4).groupby("cluster"):
    print(f"cluster {cluster}: {', '.join(tags.tag)}")
print(profile(model.labels, recipes.categories).groupby("cluster").head(1).round(3).to_string(index=False))
print(agreement(model.labels, recipes.categories))
recipes.write_labels(model, "recipes-labelled.jsonl")
