"""Makes a stored conversation readable, for `transcript`, the dashboard and reports. No I/O."""
