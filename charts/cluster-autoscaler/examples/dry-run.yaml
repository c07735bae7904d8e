# Runs beside the autoscaler in charge, with roles that can only read. Add your provider's values, and install it
# under a release name of its own.
dryRun: true
