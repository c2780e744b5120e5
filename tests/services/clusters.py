"""initdb takes as long as most tests do, and always makes the same files."""

import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from backends.postgres.admin.cluster import Cluster


@contextmanager
def copying_new_clusters(template: Path):
    """This process runs initdb once for each recipe, and then copies what that made."""
    create, made = Cluster.create, {}

    def create_or_copy(cluster, programs, options, statement):
        recipe = (programs, *options, statement)
        if recipe in made:
            subprocess.run(["cp", "-a", made[recipe], cluster.data], check=True)
        else:
            create(cluster, programs, options, statement)
            subprocess.run(["cp", "-a", cluster.data, copy := f"{template}-{len(made)}"], check=True)
            made[recipe] = copy

    with patch.object(Cluster, "create", create_or_copy):
        yield
