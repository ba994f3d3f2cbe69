# One share is 1 GiB on every model, so a job's `count` is its memory in GiB wherever it lands.
# The same file serves every host.
deviceSharing:
  - resourceName: nvidia/share
    shareSize: 1GiB
