# Offers every GPU whole, as nomad-device-nvidia does, so that jobs that ask for device "nvidia/gpu"
# run unchanged. To share some GPUs, add a rule for them above this one. See docs/tasks/migrate.md.
deviceSharing:
  - layout: whole
