# Nomad sees one device group for each GPU model, and the hypervisor chooses the GPUs for each task.
# See docs/reference/placement.md.
deviceSharing:
  - sharesPerGpu: 100
    layout: pooled
