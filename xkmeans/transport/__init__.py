"""The transport problem: the cheapest labels under limits on the number of rows in each cluster.

Each cluster has a price, and a row belongs to the cluster of least cost plus price. The rows stay on their
backend, which finds each one's few cheapest clusters. The solvers here run on the host, on those candidates.
"""
