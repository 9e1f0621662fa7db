"""k-means, written once against the Array API. It touches rows only through `DataSource` and `Block`."""
