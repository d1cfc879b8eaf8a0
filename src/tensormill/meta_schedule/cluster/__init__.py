"""Building and measuring on the workers of a Dask cluster."""

from tensormill.meta_schedule.cluster.dispatch import Cluster, ClusterError
from tensormill.meta_schedule.cluster.remote import ClusterBuilder, ClusterRunner, on_cluster
