"""Lists the paths on which a pod's two containers and its spec agree."""

# The volume with the sandbox's files. Only the helper has it whole.
FILES = "/crenel/files"
# The volume with init's code and Python, which is read-only in the sandbox.
INIT = "/crenel/host"
LOADER, PYTHON = f"{INIT}/lib/ld.so", f"{INIT}/bin/python3"
BYTECODE = f"{INIT}/bytecode"
BLANK = f"{INIT}/blank"
# Takes the place of /sys/class/net, which goes on listing the pod's own interfaces.
INTERFACES = f"{INIT}/interfaces"
# A named pipe. The kubelet starts the sandbox once the helper and its hook have both opened it.
START = f"{INIT}/start"
# The socket at which init gets the relay's stream. It is gone before the command starts.
HANDOVER = f"{INIT}/relay"
# The names of the variables that the cluster has added to the sandbox's container.
ADDED_VARIABLES = "/crenel/run/cluster-variables"

RUN_PYTHON = (LOADER, "--library-path", f"{INIT}/lib", PYTHON, "-I", "-S", "-B", "-X", "utf8")
