# Checks the tree against each commit in RELEASED.
