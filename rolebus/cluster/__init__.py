"""Many runs on many workers. Temporal hands out run ids, and the ledger holds everything else."""

from rolebus.importing import needing_extra

with needing_extra("cluster", "A cluster"):
    from rolebus.cluster.cluster import Cluster

__all__ = ["Cluster"]
