"""The images that only the cluster needs."""

import shutil
import sys
from pathlib import Path

from support.backends import make_image, make_skeleton

# What the system image's containers see of the machine: its programs, and the tests' Python.
SYSTEM_FOLDERS = sorted({"/usr", sys.prefix, sys.base_prefix})


def pause_image(engine):
    """Makes the image whose process holds a pod's namespaces."""
    files = {"bin/busybox": Path(shutil.which("busybox")).resolve()}
    sleep = ['CMD ["/bin/busybox", "sleep", "999999999"]']
    return make_image(engine, "crenel-test-pause", files, {}, sleep)


def load_system(cluster, engine):
    """Gives the cluster an image with all of this machine's programs, and returns its name."""
    changes = [f'LABEL shown="{" ".join(SYSTEM_FOLDERS)}"']
    image = make_skeleton(engine, "crenel-test-system", changes)
    return cluster.load(engine, image, SYSTEM_FOLDERS)
