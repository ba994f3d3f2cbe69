# Makes one share 1 GiB on every GPU model, so that a job's `count` is its GPU memory in GiB on any
# node. Use the same config file on every host. See docs/tasks/size-in-gib.md.
deviceSharing:
  - resourceName: nvidia/share
    shareSize: 1GiB
